//! NVTX, injected directly and not through CUPTI, so that it needs no GPU and outlives a CUPTI fault.
//!
//! `tables` fills each NVTX copy's function tables with the functions of `calls`. Those turn C
//! arguments into an [`Event`] for the calling thread's state, in `thread`. Pushes and pops try `fast_path` first.

mod calls;
mod events;
mod fast_path;
mod local;
mod nccl;
mod payload;
mod python;
mod registry;
mod scope;
mod slots;
mod strings;
mod tables;
mod thread;

use std::sync::Mutex;

use warplight_log::records::Attributes;

pub use self::calls::STREAM_NAMER;
pub use self::registry::without_early_names;
use crate::list::PerOwner;
use crate::recorder::Recorder;
use crate::stacks::PushedRange;

/// A push, start or mark, as the program described it.
#[derive(Clone, Copy, Default)]
struct Event<'a> {
    name: &'a [u8],
    /// With the `aux` bits of their record.
    attributes: Option<(u32, Attributes)>,
}

/// Those of the calling thread, outermost first.
pub fn pushed_ranges() -> Vec<PushedRange> {
    local::with_thread(Vec::new(), |thread| thread.pushed_ranges())
}

/// What the threads of one process share.
struct Shared {
    /// Held while adding to what forked children inherit. Readers need no lock.
    registering: Mutex<strings::Recent>,
    slots: slots::Pool,
}

impl Shared {
    /// A forked child has a recorder of its own, and so gets its own of these.
    fn of(recorder: &Recorder) -> &'static Self {
        static SHARED: PerOwner<Shared> = PerOwner::new();
        SHARED.get(std::ptr::from_ref(recorder).addr(), || {
            registry::log_inherited(recorder);
            let cap_bytes = recorder.config.mode.keep().map(|keep| keep.bytes);
            Self { registering: Mutex::default(), slots: slots::Pool::new(cap_bytes) }
        })
    }
}

/// Tells the compiler to lay the branch that calls it out of the way.
#[cold]
#[inline]
fn unlikely() {}
