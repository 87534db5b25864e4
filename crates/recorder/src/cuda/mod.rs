//! CUDA tracing through CUPTI's activity records.
//!
//! `choose` subscribes to the best CUPTI, `setup` turns the records on, `callbacks` is what CUPTI
//! calls, `sink` copies records to the log, and `flush` is the thread that makes CUPTI deliver them.
//! `call_stacks` gives calls their stacks, and `memory` follows allocations.
//! `devices` and `takeover` find out why records do not come.
//!
//! No callback may take the loader's lock, since a library constructor may be waiting for it. That
//! rules out `dlopen`, `dlsym`, the standard library's threads and thread-locals with destructors.

mod buffers;
mod call_stacks;
mod callbacks;
mod choose;
mod clock;
mod counters;
mod devices;
mod flush;
mod gate;
mod memory;
mod recent;
mod requests;
mod setup;
mod sink;
mod sizing;
mod takeover;
mod threads;
mod totals;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};
use std::time::Instant;

use warplight_cupti::Cupti;
use warplight_cupti::driver::Driver;

use crate::list::List;
use crate::process;
use crate::recorder::Recorder;

/// At most one: CUPTI is dead in the children of a process that has started it.
static TRACER: List<Tracer> = List::new();

struct Tracer {
    recorder: &'static Recorder,
    cupti: Cupti,
    driver: Option<Driver>,
    began: Instant,
    buffers: buffers::Buffers,
    call_stacks: Option<call_stacks::CallStacks>,
    /// Idle sinks. A delivery takes one out, so that no lock of ours is held across a CUPTI call.
    sinks: Mutex<Vec<sink::Sink>>,
    requests: requests::Requests,
    devices: Mutex<devices::Devices>,
    clock: clock::CuptiClock,
    memory: memory::MemoryState,
    /// `cudaProfilerStart` holds the window open, and has ever been called.
    holds_window: AtomicBool,
    asked_for_window: AtomicBool,
    /// The latest correlation id of a call inside a window.
    last_wanted_call: AtomicU32,
    /// When a call that must leave a record last returned, on the monotonic clock.
    last_canary: AtomicI64,
    /// `cuInit` has finished.
    ready: AtomicBool,
    /// Records have stopped coming, and the cause is in the log.
    explained: AtomicBool,
    /// Another profiler has CUPTI's buffers or its clock.
    taken_over: AtomicBool,
    /// A context is being released, and CUPTI held back some records when the release began.
    is_release_early: AtomicBool,
}

/// Begins tracing in a process whose `cuInit` is over. One that has yet to come loads the recorder by itself.
pub fn join_if_started() {
    if tracer().is_none()
        && let Some(driver) = Driver::existing()
        && driver.count().is_ok()
    {
        callbacks::InitializeInjection();
        if let Some(tracer) = tracer() {
            tracer.describe_late(driver);
            tracer.on_ready();
        }
    }
}

/// The tracer of this very process. A forked child must not call its parent's CUPTI.
fn tracer() -> Option<&'static Tracer> {
    let recorder = process::started()?;
    TRACER.iter().next().filter(|tracer| std::ptr::eq(tracer.recorder, recorder))
}
