//! Any bytes as a raw log: opening the report and reading its rows must neither panic nor hang.
#![no_main]

#[path = "../crates/report/tests/hostile/readers.rs"]
#[allow(dead_code, reason = "each target uses one reader")]
mod readers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    readers::log(bytes);
});
