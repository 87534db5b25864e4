//! The library that the CUDA driver and NVTX load into a profiled program.
//!
//! It is a guest. No panic leaves it, it prints nothing, it installs no signal handler, and after
//! any fault of its own the program runs on unrecorded. Faults go into the log for the summary.

mod cuda;
mod destination;
mod flusher;
mod launch_scope;
mod list;
mod nvtx;
mod panics;
mod process;
mod python;
mod recorder;
mod ring;
mod sampling;
mod stacks;
mod thread_table;
mod threads;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use warplight_log::Undisturbed;

/// This crate's folder. The CLI's build script compiles it again there, as a shared library.
pub const SOURCE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");

/// Runs the body of a function that C calls. A panic is logged, and gives `fallback`.
#[inline(always)]
fn guard<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        if let Some(recorder) = process::started() {
            panics::log(recorder);
        }
        fallback
    })
}

/// As [`guard`], for a body that makes system calls.
fn guard_slow<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    let _undisturbed = Undisturbed::begin();
    guard(fallback, body)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
