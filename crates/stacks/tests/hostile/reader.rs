//! Reads any bytes as the memory of a Python process. The tests and the fuzzer share it.

use std::sync::{Arc, Mutex, OnceLock};

use warplight_core::Identity;
use warplight_core::config::{Mode, Storage};
use warplight_log::clock::Ticker;
use warplight_log::{Log, Stream};
use warplight_stacks::memory::Memory;
use warplight_stacks::python::layout::{Layout, RELEASES};
use warplight_stacks::python::{Codes, Runtime, Stack};
use warplight_stacks::tree::{Facts, Tree};

/// The address of `PyCode_Type`, which many words of the memory then hold.
pub const CODE_TYPE: u64 = 8;

pub struct Bytes(pub Vec<u8>);

impl Memory for Bytes {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.0.get(usize::try_from(address).ok()?..)?.get(..into.len())?);
        Some(())
    }
}

/// Each byte gives a word. Most are addresses in the memory, since random words would end every walk at once.
pub fn memory_of(script: &[u8]) -> Bytes {
    let word = |&byte: &u8| match byte {
        0..64 => CODE_TYPE,
        64..80 => 0,
        80..240 => u64::from(byte - 80) * 8,
        240..250 => u64::MAX >> (7 * (byte - 240)),
        _ => 0x64 | u64::from(byte) << 8,
    };
    Bytes(script.iter().map(word).flat_map(u64::to_ne_bytes).collect())
}

fn facts() -> Facts {
    static FACTS: OnceLock<Facts> = OnceLock::new();
    let create = || {
        let folder = tempfile::tempdir().unwrap();
        let identity = Identity::of_this_process();
        let log = Log::create(folder.path(), identity, Ticker::Monotonic, &Storage::default(), None).unwrap();
        Arc::new(Mutex::new(Stream::new(Arc::new(log))))
    };
    FACTS.get_or_init(create).clone()
}

/// Walks and names the frames of a thread whose state is at address 0, as each release would have them.
pub fn python(memory: &mut Bytes) -> Vec<Stack> {
    let mut tree = Tree::new(facts(), &Mode::KeepAll, false);
    let mut stacks = Vec::new();
    for (minor, is_free_threaded) in RELEASES {
        let runtime = Runtime { layout: Layout::of(minor, is_free_threaded).unwrap(), code_type: CODE_TYPE };
        if let Some(stack) = runtime.walk(memory, 0) {
            Codes::default().describe(&runtime, memory, &stack, &mut tree);
            stacks.push(stack);
        }
    }
    stacks
}
