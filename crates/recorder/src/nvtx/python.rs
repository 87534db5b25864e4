//! Ranges for the Python package, which has no copy of NVTX.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

use super::calls::{self, Narrow};
use super::fast_path;

/// As NVTX's push, `name` is null or a C string.
#[unsafe(no_mangle)]
pub extern "C" fn warplight_push(name: *const c_char) -> c_int {
    fast_path::push_narrow(Narrow(name))
}

#[unsafe(no_mangle)]
pub extern "C" fn warplight_pop() -> c_int {
    fast_path::pop()
}

/// As NVTX's start, `name` is null or a C string.
#[unsafe(no_mangle)]
pub extern "C" fn warplight_start(name: *const c_char) -> u64 {
    calls::start(Narrow(name))
}

#[unsafe(no_mangle)]
pub extern "C" fn warplight_end(id: u64) {
    calls::end(id);
}
