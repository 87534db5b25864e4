//! NVTX, injected directly and not through CUPTI, so that it needs no GPU and outlives a CUPTI fault.
//!
//! `tables` fills each NVTX copy's function tables with the functions of `calls`. Those turn C
//! arguments into an [`Event`] for the calling thread's state, in `thread`.

mod calls;
mod events;
mod local;
mod payload;
mod registry;
mod scope;
mod slots;
mod strings;
mod tables;
mod thread;

use std::sync::Mutex;

pub use registry::{domain_name, log_inherited};
pub use scope::admits;
use warplight_core::config::Mode;
use warplight_log::records::Attributes;


/// A push, start or mark, as the program described it.
#[derive(Clone, Copy, Default)]
struct Event<'a> {
    name: &'a [u8],
    /// With the `aux` bits of their record.
    attributes: Option<(u32, Attributes)>,
}

/// NVTX's part of a recorder.
pub struct Shared {
    /// Held while adding to what forked children inherit. Readers need no lock.
    registering: Mutex<strings::Recent>,
    slots: slots::Pool,
}

impl Shared {
    pub fn new(mode: &Mode) -> Self {
        Self { registering: Mutex::default(), slots: slots::Pool::new(mode.keep().map(|keep| keep.bytes)) }
    }
}

