//! The bytes of a log.
//!
//! A log is little-endian 64-bit words: a header, then chunks laid end to end.
//!
//! ```text
//! log      | header | chunk | chunk | chunk | ...       each a multiple of 4096 bytes
//! header   | Preamble, fixed at creation | ... | Status words, from byte 2048 |
//! chunk    | magic, size | stream, sequence | check | committed | record | record | unused |
//! record   | kind:8 words:16 check:16 aux:24 | body | text, padded with zeros |
//! ```
//!
//! A *stream* is a series of chunks with one writer at a time, so its records are in order. A
//! record never spans chunks. The writer stores a record and then, with one release-store, the
//! chunk's *committed* word; a death between the two leaves a record that nobody reads. A chunk's
//! header is complete before [`Status::Length`] covers it, so anything but a chain of valid chunks
//! below that length is damage.
//!
//! A range is logged whole, when it ends. Until then it is in the [table of open ranges](crate::open_ranges).
//!
//! Every record has its own check because a reader must keep all that precedes a damaged byte. It
//! costs a rotate and an exclusive-or a word. It catches any change within one byte, and all but about one
//! in 65,536 of other changes.
//!
//! Writing a byte costs more than looking for it, and programs repeat their ranges. So a record whose
//! body is a time may be written as one word, a *repeat*: kind 255, in place of its length the word
//! at which an equal record starts in the same chunk, and as `aux` how many ticks later this one is.
//!
//! The format grows by new record kinds and status words, which older readers pass over.
//!
//! # A cap
//!
//! A log with a cap reuses the space of its oldest chunks, so that it can be written for ever:
//!
//! - Chunks lie in any order, with gaps. A chunk's header is zeroed before its space is reused, and
//!   [`Status::KeptSince`] moves before that.
//! - Each chunk can be read with only the facts, which are never reused. Facts that keep coming, such as
//!   clock readings, go to [`PASSING_STREAM`], which is.
//!
//! An [excerpt](crate::Excerpt) is a copy of one, in the same format, that says which stretch is meant.
//!
//! # Versions
//!
//! Only version 3 is written. Version 1 has no cap and no table: it logs each push, pop, start and end by
//! itself. Version 2 always has a cap.

use std::sync::atomic::Ordering::{Acquire, Release};

use warplight_core::Identity;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::word::Word;

pub const VERSION: u32 = 3;
pub const MAGIC: [u8; 8] = *b"WARPLOG\n";
/// The unit of chunk sizes and offsets.
pub const BLOCK: usize = 4096;
/// The longest text in a record. A writer cuts longer ones and counts them.
pub const MAX_TEXT: usize = 64 * 1024;
/// The stream of [facts](crate::records), which a reader takes in before any event.
pub const FACTS_STREAM: u32 = 0;
/// In a log with a cap, the stream of facts that are kept only as long as events are.
pub const PASSING_STREAM: u32 = 1;
/// In [`Status::StoppedBy`], the error number that stands for a window's size limit. No write gives it.
pub const WINDOW_TOO_LARGE: i32 = libc::E2BIG;
pub(crate) const TABLE_STREAM: u32 = u32::MAX;

pub(crate) const MAX_CHUNK: usize = 256 * 1024;
pub const CHUNK_HEAD_WORDS: usize = 4;
pub(crate) const COMMITTED_WORD: usize = 3;
pub(crate) const STATUS_OFFSET: usize = 2048;
const CHUNK_MAGIC: u64 = 0x4b4e_4843;

/// The part of the header that never changes.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Preamble {
    pub magic: [u8; 8],
    pub version: u32,
    /// Where the first chunk starts: the writer's page size.
    pub header_bytes: u32,
    /// 1 if chunks are mappings of the file, or its [tail](crate::tail) has been brought in. 0 if they are
    /// written out at intervals.
    pub mapped: u32,
    /// 1 if ticks come from the cycle counter, 0 if from `CLOCK_MONOTONIC`.
    pub cycle_counter: u16,
    /// 1 if the log has a cap. It is 0 in versions 1 and 2.
    pub capped: u16,
    pub identity: Identity,
    pub check: u64,
}

impl Preamble {
    pub(crate) fn expected_check(&self) -> u64 {
        let (words, _) = self.as_bytes().as_chunks::<8>();
        let covered = &words[..words.len() - 1];
        let words = covered.iter().map(|word| u64::from_le_bytes(*word));
        words.fold(CHECK_SEED, mix)
    }
}

/// The header's changing words. They need no room in a chunk, so they work on a full disk. Times
/// are `CLOCK_REALTIME` nanoseconds, and 0 for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The end of the last chunk, in bytes.
    Length = 0,
    /// When the process began an orderly exit.
    ExitedAt = 1,
    /// When the log stopped growing, and the error number that stopped it.
    StoppedAt = 2,
    StoppedBy = 3,
    /// In an unmapped log, every record from before this time is in the file.
    WrittenUpTo = 4,
    /// CUPTI has delivered every record from before this time. 0 while CUDA is not traced.
    CudaUpTo = 5,
    /// Records that found no room in the log.
    Dropped = 6,
    /// Records that CUPTI says it dropped.
    CuptiDropped = 7,
    /// Texts cut to [`MAX_TEXT`].
    CutTexts = 8,
    /// Pops with no push.
    Unmatched = 9,
    /// Calls abandoned because they interrupted one of ours, or because ours panicked.
    Abandoned = 10,
    /// CUPTI buffers whose walk ended early, at an incomplete or unknown record.
    UnreadBuffers = 11,
    /// When the launcher last saw the process alive. It alone writes this, and only to a mapped log.
    SeenAt = 12,
    /// How many holds the process has on a capture window.
    Holds = 13,
    /// The offset of the newest chunk of the table of open ranges.
    LastTableChunk = 17,
    /// When [`Status::CudaUpTo`] last moved on. Behind a long queue of work it lags, and yet keeps moving.
    CudaMovedAt = 25,
    /// In a sampler's log, every sample from before this time is there.
    SampledUpTo = 27,
    /// NCCL's payloads that were too short for their schemas.
    BadPayloads = 28,

    // Those of logs with a cap.
    /// Every record written since this time is still there.
    KeptSince = 14,
    /// About when the last event was recorded.
    ActiveAt = 15,
    /// How far back from there events are wanted, in nanoseconds. 0 is as far as there are any.
    KeepNanos = 16,
    /// When a range last broke a rule of `--snapshot-on`, which rule, and its nanoseconds.
    SlowAt = 18,
    SlowRule = 19,
    SlowLasted = 20,
    /// When an excerpt was made. Its stretch runs from [`Status::KeptSince`] to [`Status::Until`].
    CopiedAt = 21,
    Until = 22,
    /// One more than the number of the window that the stretch is, if it is one.
    Window = 23,
    /// 1 if the writer was still running when the excerpt was made.
    Outlived = 24,
    /// The error number that kept a flight recorder from growing to its limit.
    HeldBackBy = 26,

    // Those of `kernels`.
    /// How many launches have had their counters read.
    Counted = 29,
    /// Since when the process has been waiting for a GPU's counters, and what for. 0 if it is not.
    WaitingSince = 30,
    WaitingFor = 31,

    /// It changes when the facts have more to say of which GPUs the process uses.
    GpuFacts = 32,
}

impl Status {
    /// The status words, and after them those of [`crate::collectives`].
    pub(crate) const ROOM: usize = Self::OWN_WORDS + crate::collectives::WORDS;
    const OWN_WORDS: usize = 33;
    pub(crate) const COLLECTIVES: std::ops::Range<usize> =
        STATUS_OFFSET / 8 + Self::OWN_WORDS..STATUS_OFFSET / 8 + Self::ROOM;
    /// The words that count what was lost.
    pub const LOSSES: [Self; 7] = [
        Self::BadPayloads,
        Self::Dropped,
        Self::CuptiDropped,
        Self::CutTexts,
        Self::Unmatched,
        Self::Abandoned,
        Self::UnreadBuffers,
    ];

    pub fn word(self) -> usize {
        STATUS_OFFSET / 8 + self as usize
    }
}

pub(crate) const CHECK_SEED: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
pub(crate) fn mix(sum: u64, word: u64) -> u64 {
    sum.rotate_left(7) ^ word
}

/// The first word of a record.
#[derive(Clone, Copy)]
pub(crate) struct RecordHead(pub u64);

impl RecordHead {
    pub const REPEAT: u8 = 255;
    pub const MAX_AUX: u64 = 0xff_ffff;
    const CHECK_BITS: u64 = 0xffff << 24;

    #[inline(always)]
    pub fn new(kind: u8, words: usize, aux: u32) -> Self {
        Self(u64::from(kind) | (words as u64) << 8 | u64::from(aux) << 40)
    }

    /// The head with the check of a record whose later words mix to `sum`.
    #[inline(always)]
    pub fn sealed(self, sum: u64) -> u64 {
        let bare = self.bare();
        // Folding the sum would give a text of one repeated letter the check of zeros.
        bare | (mix(sum, bare).wrapping_mul(CHECK_SEED) >> 48) << 24
    }

    #[inline(always)]
    pub fn bare(self) -> u64 {
        self.0 & !Self::CHECK_BITS
    }

    /// For a repeat, where the record that it repeats starts.
    pub fn original(self) -> Option<usize> {
        (self.kind() == Self::REPEAT).then_some(usize::from((self.0 >> 8) as u16))
    }

    pub fn kind(self) -> u8 {
        self.0 as u8
    }

    /// The record's length, this word included.
    pub fn words(self) -> usize {
        if self.kind() == Self::REPEAT { 1 } else { usize::from((self.0 >> 8) as u16) }
    }

    pub fn aux(self) -> u32 {
        (self.0 >> 40) as u32
    }
}

/// The fixed words of a chunk's header.
#[derive(Clone, Copy, Debug)]
pub struct ChunkHead {
    pub bytes: usize,
    pub stream: u32,
    pub sequence: u32,
}

impl ChunkHead {
    pub fn encode(self) -> [u64; CHUNK_HEAD_WORDS] {
        let first = CHUNK_MAGIC | (self.bytes as u64) << 32;
        let second = u64::from(self.stream) | u64::from(self.sequence) << 32;
        let check = mix(mix(CHECK_SEED, first), second);
        [first, second, check, encode_committed(CHUNK_HEAD_WORDS)]
    }

    pub fn decode(words: &[u64; CHUNK_HEAD_WORDS]) -> Option<Self> {
        let head = Self {
            bytes: (words[0] >> 32) as usize,
            stream: words[1] as u32,
            sequence: (words[1] >> 32) as u32,
        };
        let sized = (BLOCK..=MAX_CHUNK).contains(&head.bytes) && head.bytes.is_multiple_of(BLOCK);
        (sized && head.encode()[..COMMITTED_WORD] == words[..COMMITTED_WORD]).then_some(head)
    }
}

/// A count of words beside its complement, so that damage cannot pass for a shorter chunk.
#[inline(always)]
pub(crate) fn encode_committed(words: usize) -> u64 {
    words as u64 | u64::from(!(words as u32)) << 32
}

pub(crate) fn decode_committed(word: u64) -> Option<usize> {
    let words = word as u32 as usize;
    (encode_committed(words) == word).then_some(words)
}

/// Publishes the records in a chunk's first `used` words.
#[inline(always)]
pub fn commit<W: Word>(chunk: &[W], used: usize) {
    chunk[COMMITTED_WORD].set(encode_committed(used), Release);
}

/// How many of a chunk's words another thread may read.
pub fn committed<W: Word>(chunk: &[W]) -> usize {
    decode_committed(chunk[COMMITTED_WORD].get(Acquire)).unwrap_or(0)
}

/// A text's whole words, and what is left of it padded to a word.
#[inline(always)]
pub(crate) fn words_of(text: &[u8]) -> (&[[u8; 8]], Option<u64>) {
    let (whole, rest) = text.as_chunks::<8>();
    let last = (!rest.is_empty()).then(|| match text.last_chunk::<8>() {
        Some(last) => u64::from_le_bytes(*last) >> (64 - 8 * rest.len()),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    });
    (whole, last)
}

/// The bits of a windows file's state word that count its edges.
pub(crate) const EDGES: u64 = 0xff_ffff;

#[inline(always)]
pub(crate) fn edges_of(state: u64) -> u32 {
    (state & EDGES) as u32
}
