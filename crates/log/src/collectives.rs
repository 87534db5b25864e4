//! The collective that a process last entered on each communicator. It is in the log's header, after the status
//! words, so that it is there outside capture windows and in a process that hangs.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A communicator's id with its bits flipped, its count of collectives, their order among all, and its last size.
const ENTRY_WORDS: usize = 4;
const ENTRIES: usize = 48;
/// The first counts the collectives of all communicators.
pub(crate) const WORDS: usize = 1 + ENTRIES * ENTRY_WORDS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entered {
    /// 0 if NCCL gives no id.
    pub communicator: u64,
    /// 0 before the first.
    pub sequence: u64,
    /// The number of a [`Kind`](warplight_core::collectives::Kind).
    pub kind: u8,
    pub message_bytes: u64,
}

/// A communicator's entry, which is made if there is room.
pub(crate) fn entry(words: &[AtomicU64], communicator: u64) -> Option<&[AtomicU64; ENTRY_WORDS]> {
    words[1..].as_chunks::<ENTRY_WORDS>().0.iter().find(|[id, ..]| {
        if id.load(Acquire) == 0 {
            let _ = id.compare_exchange(0, !communicator, Release, Acquire);
        }
        id.load(Acquire) == !communicator
    })
}

/// Gives the collective's number on its communicator, unless there are too many of those.
pub(crate) fn enter(words: &[AtomicU64], communicator: u64, kind: u8, message_bytes: u64) -> Option<u64> {
    let all = &words[0];
    let [_, count, order, bytes] = entry(words, communicator)?;
    // NCCL lets only one thread use a communicator at a time, and the order need not be exact.
    let (sequence, turn) = (count.load(Relaxed) + 1, all.load(Relaxed) + 1);
    all.store(turn, Relaxed);
    order.store(turn << 8 | u64::from(kind), Relaxed);
    bytes.store(message_bytes, Relaxed);
    count.store(sequence, Release);
    Some(sequence)
}

/// The latest first.
pub(crate) fn entered(words: &[u64]) -> Vec<Entered> {
    let mut entries: Vec<[u64; ENTRY_WORDS]> = words[1..].as_chunks().0.to_vec();
    entries.retain(|[id, ..]| *id != 0);
    entries.sort_unstable_by_key(|[_, _, order, _]| std::cmp::Reverse(*order));
    let entered = |[id, sequence, order, message_bytes]: [u64; ENTRY_WORDS]| Entered {
        communicator: !id,
        sequence,
        kind: order as u8,
        message_bytes,
    };
    entries.into_iter().map(entered).collect()
}
