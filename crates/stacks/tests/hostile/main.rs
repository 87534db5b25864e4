//! No garbage in a process's memory makes the readers of stacks panic or hang.
#![cfg(target_os = "linux")]

mod reader;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warplight_stacks::memory::{Memory, Remote};
use warplight_stacks::native::{Binary, Registers, Target, Unwinder};
use warplight_stacks::python::layout::Layout;
use warplight_stacks::python::{OtherThread, Runtime};

#[test]
fn a_cycle_of_frames_gives_a_stack_that_is_marked_as_cut() {
    let (layout, frame, code) = (Layout::of(9, false).unwrap(), 1024, 2048);
    let mut memory = reader::Bytes(vec![0; 4096]);
    let words = [
        (layout.thread_frame, frame),
        (frame + layout.frame_previous, frame),
        (frame + layout.frame_code, code),
        (code + layout.object_type, reader::CODE_TYPE as u32),
    ];
    for (address, word) in words {
        memory.0[address as usize..][..4].copy_from_slice(&word.to_ne_bytes());
    }
    let stack = &reader::python(&mut memory)[0];
    assert_eq!((stack.frames.len(), stack.lacks_outer), (2048, true));
}

#[test]
fn a_thread_whose_frame_is_at_the_end_of_the_address_space_has_no_stack() {
    let runtime = Runtime { layout: Layout::of(13, false).unwrap(), code_type: reader::CODE_TYPE };
    let state = vec![u64::MAX; 64];
    let stack =
        OtherThread::default().stack(&runtime, Remote::of_this_process(), state.as_ptr() as u64, |_| true);
    assert_eq!(stack, None);
}

struct ThisProcess;

impl Memory for ThisProcess {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        Remote::of_this_process().read(address, into)
    }
}

impl Target for ThisProcess {
    fn is_loaded(&mut self, binary: &Binary) -> bool {
        binary.is_loaded_in(self)
    }

    fn ends_at(&self, _: &Binary) -> bool {
        false
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn garbage_gives_pythons_stacks_of_bounded_depth(script in prop::collection::vec(any::<u8>(), 200..400)) {
        prop_assert!(reader::python(&mut reader::memory_of(&script)).iter().all(|it| it.frames.len() <= 2048));
    }

    /// The words of the stack point into this program's code, or at the stack itself.
    #[test]
    fn garbage_gives_native_stacks_of_bounded_depth(words in prop::collection::vec((any::<bool>(), 0_u64..40_000), 1..60)) {
        let code = reader::python as *const () as u64;
        let mut stack = vec![0_u64; words.len()];
        let start = stack.as_ptr() as u64;
        for (word, &(is_code, offset)) in stack.iter_mut().zip(&words) {
            *word = if is_code { code + offset } else { start + offset % 64 * 8 };
        }
        let registers = Registers { instruction: code + words[0].1, stack: start, frame: stack.last().copied() };
        let walked = Unwinder::new(Remote::of_this_process()).walk(&mut ThisProcess, registers);
        prop_assert!(walked.frames.len() <= 512);
        std::hint::black_box(stack);
    }
}
