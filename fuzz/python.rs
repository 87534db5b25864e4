//! Any bytes as the memory of a Python process: walking and naming its frames must neither panic nor hang.
#![no_main]

#[path = "../crates/stacks/tests/hostile/reader.rs"]
mod reader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    reader::python(&mut reader::memory_of(bytes));
});
