//! Reading the stack of a thread that keeps running.
//!
//! A copy of its frames may be half of one stack and half of the next. So two copies are taken, one straight after
//! the other, and only the outer frames on which they agree are believed.

use super::walk::{Runtime, Stack};
use crate::memory::{Remote, Snapshot};

const ATTEMPTS: usize = 4;

#[derive(Default)]
pub struct OtherThread {
    /// The memory that the last walk needed.
    blocks: Vec<u64>,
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
            let mut first = Snapshot::take(remote, &self.blocks);
            let mut second = Snapshot::take(remote, &self.blocks);
            if !is_same_thread(&mut first) {
                return None;
            }
            let walked = runtime.walk(&mut first, state);
            self.blocks = first.used_blocks();
            if (first.has_missed && attempt == 1) || walked.is_none() {
                continue;
            }
            let common = walked.zip(runtime.walk(&mut second, state)).and_then(|(a, b)| agreed(a, &b));
            // Frames that change within microseconds are now and then torn alike in two copies.
            let common = match common {
                Some(moving) if moving.lacks_inner => {
                    let third = runtime.walk(&mut Snapshot::take(remote, &self.blocks), state);
                    third.and_then(|third| agreed(moving, &third))
                }
                other => other,
            };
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
