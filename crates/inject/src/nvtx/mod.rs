//! NVTX, injected directly and not through CUPTI, so that it needs no GPU and outlives a CUPTI fault.
//!
//! `tables` fills each NVTX copy's function tables with the functions of `calls`. Those turn C
//! arguments into an [`Event`] for the calling thread's state, in `thread`.

mod calls;
mod live;
mod local;
mod payload;
mod registry;
mod scope;
mod strings;
mod tables;
mod thread;
mod windowing;

use std::sync::Mutex;

pub use live::idle::forget_parent;
pub use registry::log_inherited;
pub use scope::admits;
use warplight_core::config::Trigger;
use warplight_log::records::Attributes;

use crate::recorder::Recorder;

/// A push, start or mark, as the program described it.
#[derive(Clone, Copy, Default)]
struct Event<'a> {
    name: &'a [u8],
    /// With the `aux` bits of their record.
    attributes: Option<(u32, Attributes)>,
}

/// NVTX's part of a recorder.
pub struct Shared {
    trigger: Option<windowing::TriggerRange>,
    unlogged: Mutex<windowing::UnloggedStarts>,
    /// Held while adding to what forked children inherit. Readers need no lock.
    registering: Mutex<strings::Recent>,
    slots: live::Pool,
}

impl Shared {
    pub fn new(trigger: &Trigger) -> Self {
        Self {
            trigger: windowing::TriggerRange::new(trigger),
            unlogged: Mutex::default(),
            registering: Mutex::default(),
            slots: live::Pool::new(),
        }
    }
}

/// At exit, logs the open ranges that began outside a window and have lasted into one.
pub fn log_waiting(recorder: &'static Recorder) {
    if recorder.windows.is_some() && recorder.live.is_none() {
        local::with_thread((), thread::Thread::log_all_waiting);
    }
}
