//! Where the next chunk of a log with a cap goes: into a gap, at the end, or over the oldest chunks. Also how
//! a reader tells that a chunk was reused under it.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use zerocopy::IntoBytes;

use crate::format::{CHUNK_HEAD_WORDS, ChunkHead, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub offset: u64,
    pub bytes: u64,
}

/// A chunk that its stream has finished with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retired {
    pub extent: Extent,
    /// In real time. Nothing in it was written later.
    pub at: i64,
}

/// What a ring must and may let go of.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub bytes: u64,
    /// Chunks retired before this time are no longer wanted.
    pub stale_before: i64,
    /// Chunks retired from this time on stay, whatever the size.
    pub keep_from: i64,
}

impl Limits {
    pub const NONE: Self = Self { bytes: u64::MAX, stale_before: i64::MIN, keep_from: i64::MIN };
}

/// Chunks leave in the order in which they were retired, so one time says how far back a log is whole.
#[derive(Default)]
pub(crate) struct Ring {
    /// By stream.
    open: BTreeMap<u32, Extent>,
    retired: VecDeque<Retired>,
    retired_bytes: u64,
    /// Lengths by offset. No two touch.
    gaps: BTreeMap<u64, u64>,
}

impl Ring {
    /// Makes `extent` the open chunk of `stream`. One that is never opened stays for good.
    pub fn open(&mut self, stream: u32, extent: Extent) {
        self.open.insert(stream, extent);
    }

    pub fn retire(&mut self, stream: u32, at: i64) {
        if let Some(extent) = self.open.remove(&stream) {
            self.retired_bytes += extent.bytes;
            self.retired.push_back(Retired { extent, at });
        }
    }

    /// Finds room of `least` to `wanted` bytes in a file of `length`, and adds the chunks that must go
    /// to `evicted`. The file passes its limit only if no chunk can go.
    pub fn place(
        &mut self,
        (least, wanted): (u64, u64),
        length: u64,
        limits: Limits,
        evicted: &mut Vec<Retired>,
    ) -> Extent {
        while self.retired.front().is_some_and(|oldest| oldest.at < limits.stale_before)
            || self.retired_bytes > limits.bytes
        {
            if !self.evict(limits, evicted) {
                break;
            }
        }
        let at_the_end = Extent { offset: length, bytes: wanted };
        loop {
            // Taking any gap at all would grind the file into ever smaller chunks.
            if let Some(extent) = self.take_gap(least.max(wanted / 2 + 1), wanted) {
                return extent;
            }
            if length + wanted <= limits.bytes {
                return at_the_end;
            }
            if !self.evict(limits, evicted) {
                return self.take_gap(least, wanted).unwrap_or(at_the_end);
            }
        }
    }

    pub fn free(&mut self, Extent { mut offset, mut bytes }: Extent) {
        bytes += self.gaps.remove(&(offset + bytes)).unwrap_or(0);
        if let Some((&before, &length)) = self.gaps.range(..offset).next_back()
            && before + length == offset
        {
            (offset, bytes) = (before, length + bytes);
        }
        self.gaps.insert(offset, bytes);
    }

    fn evict(&mut self, limits: Limits, evicted: &mut Vec<Retired>) -> bool {
        let Some(oldest) = self.retired.pop_front_if(|oldest| oldest.at < limits.keep_from) else {
            return false;
        };
        self.retired_bytes -= oldest.extent.bytes;
        self.free(oldest.extent);
        evicted.push(oldest);
        true
    }

    fn take_gap(&mut self, least: u64, wanted: u64) -> Option<Extent> {
        let (&offset, &room) = self.gaps.iter().find(|(_, room)| **room >= least)?;
        self.gaps.remove(&offset);
        let bytes = room.min(wanted);
        if bytes < room {
            self.gaps.insert(offset + bytes, room - bytes);
        }
        Some(Extent { offset, bytes })
    }
}

/// A log's file, as words at byte offsets. Each call is a system call, and so is ordered with the others.
pub trait Medium {
    /// False if the file ends first.
    fn read_words(&self, offset: u64, words: &mut [u64]) -> io::Result<bool>;
    fn write_words(&self, offset: u64, words: &[u64]) -> io::Result<()>;
}

impl Medium for File {
    fn read_words(&self, offset: u64, words: &mut [u64]) -> io::Result<bool> {
        if offset > i64::MAX as u64 - size_of_val(words) as u64 {
            return Ok(false);
        }
        match self.read_exact_at(words.as_mut_bytes(), offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn write_words(&self, offset: u64, words: &[u64]) -> io::Result<()> {
        crate::check_size_limit(offset + size_of_val(words) as u64)?;
        self.write_all_at(words.as_bytes(), offset)
    }
}

/// Says that the past is shorter before it is, so that a reader never misses a record unawares.
pub fn announce_reuse(file: &impl Medium, evicted: &[Retired]) -> io::Result<()> {
    let Some(newest) = evicted.last() else { return Ok(()) };
    file.write_words(Status::KeptSince.word() as u64 * 8, &[newest.at as u64])?;
    for gone in evicted {
        // On a full disk this fails only for a chunk that was punched out, and so has no header left.
        let _ = file.write_words(gone.extent.offset, &[0; CHUNK_HEAD_WORDS]);
    }
    Ok(())
}

/// Fills `words` from the chunk at `offset`, and says whether it was still that stream's chunk afterwards.
pub fn read_unless_reused(
    file: &impl Medium,
    offset: u64,
    (stream, sequence): (u32, u32),
    words: &mut [u64],
) -> io::Result<bool> {
    let mut head = [0; CHUNK_HEAD_WORDS];
    if !file.read_words(offset, words)? || !file.read_words(offset, &mut head)? {
        return Ok(false);
    }
    Ok(ChunkHead::decode(&head).is_some_and(|head| (head.stream, head.sequence) == (stream, sequence)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LIMITS: Limits = Limits { bytes: 1000, stale_before: i64::MIN, keep_from: i64::MAX };

    /// Gives each stream in turn a chunk of that size, and returns the file's length and what was evicted.
    fn fill(requests: &[(u32, u64)], limits: impl Fn(i64) -> Limits) -> (u64, Vec<Retired>) {
        let (mut ring, mut length, mut evicted) = (Ring::default(), 0, Vec::new());
        let mut held: Vec<Extent> = Vec::new();
        for (&(stream, bytes), now) in requests.iter().zip(0..) {
            ring.retire(stream, now);
            let before = evicted.len();
            let extent = ring.place((1, bytes), length, limits(now), &mut evicted);
            held.retain(|extent| evicted[before..].iter().all(|gone| gone.extent != *extent));
            let end = extent.offset + extent.bytes;
            assert!(
                held.iter().all(|other| other.offset >= end || other.offset + other.bytes <= extent.offset)
            );
            held.push(extent);
            ring.open(stream, extent);
            length = length.max(end);
        }
        (length, evicted)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn chunks_never_overlap_nor_pass_the_limit_and_leave_in_order(
            requests in prop::collection::vec((0_u32..8, 1_u64..=32), 1..2000),
        ) {
            let (length, evicted) = fill(&requests, |_| LIMITS);
            prop_assert!(length <= LIMITS.bytes);
            prop_assert!(evicted.is_sorted_by_key(|gone| gone.at));
        }
    }

    #[test]
    fn a_limit_in_time_stops_the_file_growing() {
        let (length, evicted) = fill(&[(0, 10); 500], |now| Limits { stale_before: now - 5, ..LIMITS });
        assert_eq!((length, evicted.last().unwrap().at), (70, 493));
    }

    #[test]
    fn a_window_that_waits_to_be_saved_outgrows_the_limit() {
        let (length, evicted) = fill(&[(0, 10); 500], |_| Limits { keep_from: 200, ..LIMITS });
        assert_eq!((length, evicted.last().unwrap().at), (3010, 199));
    }
}
