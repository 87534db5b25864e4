//! Reading the stack of a thread that keeps running.
//!
//! A copy of its frames may be half of one stack and half of the next. So two copies are taken, one straight after
//! the other, and only the outer frames on which they agree are believed.

use super::walk::{Runtime, Stack};
use crate::memory::{Remote, Snapshot};

const ATTEMPTS: usize = 4;
const WARY_SAMPLES: u32 = 20;

#[derive(Default)]
pub struct OtherThread {
    /// The memory that the last walk needed, and the part of it that held frames.
    blocks: Vec<u64>,
    frame_blocks: Vec<u64>,
    /// For how many more samples a third copy is taken.
    wary_for: u32,
}

impl OtherThread {
    /// `is_same_thread` checks that the state still belongs to the thread.
    pub fn stack(
        &mut self,
        runtime: &Runtime,
        remote: Remote,
        state: u64,
        is_same_thread: impl Fn(&mut Snapshot) -> bool,
    ) -> Option<Stack> {
        for attempt in 1..=ATTEMPTS {
            let mut memory = Snapshot::take(remote, &self.blocks);
            let frames_again = Snapshot::take(remote, &self.frame_blocks);
            if !is_same_thread(&mut memory) {
                return None;
            }
            let first = runtime.walk(&mut memory, state);
            self.blocks = memory.used_blocks();
            let copied_ahead = std::mem::replace(&mut self.frame_blocks, memory.take_frame_blocks());
            if attempt == 1
                && self.frame_blocks.iter().any(|block| copied_ahead.binary_search(block).is_err())
            {
                continue;
            }
            let mut confirm = |stack: Stack, frames: &Snapshot| {
                memory.update(frames);
                agreed(stack, &runtime.walk(&mut memory, state)?)
            };
            let mut common = first.and_then(|first| confirm(first, &frames_again));
            // Frames that change within microseconds are now and then torn alike in two copies.
            let has_moved = common.as_ref().is_none_or(|stack| stack.lacks_inner);
            self.wary_for = if has_moved { WARY_SAMPLES } else { self.wary_for.saturating_sub(1) };
            if self.wary_for > 0 {
                common = common.and_then(|stack| confirm(stack, &Snapshot::take(remote, &self.frame_blocks)));
            }
            if common.is_some() {
                return common;
            }
        }
        None
    }
}

/// `None` if they have no frame in common.
fn agreed(mut first: Stack, second: &Stack) -> Option<Stack> {
    let mut kept = 0;
    for (a, b) in first.frames.iter().rev().zip(second.frames.iter().rev()) {
        if (a.address, a.code, a.signature) != (b.address, b.code, b.signature) {
            break;
        }
        kept += 1;
        // The function has moved on, so what it had called is in doubt.
        if a.offset != b.offset {
            break;
        }
    }
    let doubtful = first.frames.len() - kept;
    first.frames.drain(..doubtful);
    first.lacks_inner |= doubtful > 0;
    (kept > 0 || doubtful == 0).then_some(first)
}
