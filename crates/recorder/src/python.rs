//! What the Python package calls, to record a process that is already running.
#![allow(unsafe_code)]

use std::ffi::c_int;

use crate::{cuda, guard_slow, nvtx, process, sampling};

/// Starts recording as the environment now says, and traces CUDA if it has been started. Gives 0 if there is no log.
#[unsafe(no_mangle)]
pub extern "C" fn warplight_attach() -> c_int {
    guard_slow(None, || {
        let recorder = nvtx::without_early_names(process::start_again)?;
        sampling::start(recorder);
        cuda::join_if_started();
        Some(1)
    })
    .unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn warplight_close_window() {
    guard_slow((), || {
        if let Some(recorder) = process::started() {
            recorder.release_window(false);
        }
    });
}
