//! Copying a stretch of a capped log into a file that stands still, without stopping its writer.
#![forbid(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use warplight_core::Identity;
use zerocopy::IntoBytes;

use crate::format::{
    self, BLOCK, CHUNK_HEAD_WORDS, COMMITTED_WORD, ChunkHead, MAX_CHUNK, Preamble, Status, TABLE_STREAM,
};
use crate::open_ranges::{OpenRange, PREVIOUS_WORD, SLOT_WORDS};
use crate::{LogReader, check_size_limit, clock};

/// How often to start again when the writer has reused all that was wanted.
const ATTEMPTS: usize = 8;

/// What to copy. Times are real time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Excerpt {
    pub from: i64,
    pub until: i64,
    /// Set if the stretch is that window of a session. If not, it moves up to what the log still holds.
    pub window: Option<u32>,
    /// The writer is still running.
    pub alive: bool,
    /// [`Status::LOSSES`] as they were before the stretch.
    pub earlier_losses: [u64; Status::LOSSES.len()],
    /// The copy is to be a recording of its own, which began with the stretch.
    pub stands_alone: bool,
}

impl Excerpt {
    /// Fills `file`, and gives the identity that it has.
    pub fn copy(mut self, log: &mut LogReader, file: &File) -> io::Result<Identity> {
        let mut copy = Copy { file, length: BLOCK as u64, last_table_chunk: 0 };
        let mut kept_since = copy.contents(log)?;
        for _ in 1..ATTEMPTS {
            if self.window.is_some() || kept_since < self.until {
                break;
            }
            (self.until, copy.length, copy.last_table_chunk) = (clock::realtime(), BLOCK as u64, 0);
            file.set_len(0)?;
            kept_since = copy.contents(log)?;
        }
        let from = if self.window.is_some() { self.from } else { self.from.max(kept_since) };

        let mut preamble = Preamble { header_bytes: BLOCK as u32, ..*log.preamble() };
        if self.stands_alone {
            preamble.identity.began_ns = preamble.identity.began_ns.max(from);
        }
        preamble.check = preamble.expected_check();
        let mut header = *log.header;
        header.as_mut_bytes()[..size_of::<Preamble>()].copy_from_slice(preamble.as_bytes());
        for (status, before) in Status::LOSSES.iter().zip(self.earlier_losses) {
            header[status.word()] = log.status(*status).saturating_sub(before);
        }
        let stopped = log.status(Status::StoppedAt);
        for (status, value) in [
            (Status::Length, copy.length),
            (Status::LastTableChunk, copy.last_table_chunk),
            (Status::KeptSince, from as u64),
            (Status::KeepNanos, 0),
            (Status::CopiedAt, clock::realtime() as u64),
            (Status::Until, self.until as u64),
            (Status::Window, self.window.map_or(0, |window| u64::from(window) + 1)),
            (Status::Outlived, self.alive.into()),
            (
                Status::StoppedAt,
                if (from..self.until).contains(&stopped.cast_signed()) { stopped } else { 0 },
            ),
        ] {
            header[status.word()] = value;
        }
        check_size_limit(copy.length)?;
        file.write_all_at(header.as_bytes(), 0)?;
        file.set_len(copy.length)?;
        Ok(preamble.identity)
    }
}

struct Copy<'a> {
    file: &'a File,
    length: u64,
    last_table_chunk: u64,
}

impl Copy<'_> {
    /// Gives the time from which the copy is whole. The open ranges go first, so that a range that ends
    /// meanwhile is found twice, which a reader can tell, and not lost.
    fn contents(&mut self, log: &mut LogReader) -> io::Result<i64> {
        log.refresh()?;
        self.table(&log.open_ranges()?)?;
        let chunks = log.index()?;
        log.refresh()?;
        let mut words = Vec::new();
        for chunk in chunks {
            if log.read_unless_reused(chunk, &mut words)? {
                self.chunk(chunk.stream, chunk.sequence, words.len(), &mut words)?;
            } else {
                log.refresh_one(Status::KeptSince)?;
            }
        }
        Ok(log.status(Status::KeptSince).cast_signed())
    }

    fn table(&mut self, ranges: &[OpenRange]) -> io::Result<()> {
        for (ranges, sequence) in ranges.chunks(MAX_CHUNK / 8 / SLOT_WORDS - 1).zip(0..) {
            let mut words = vec![0; SLOT_WORDS];
            words[PREVIOUS_WORD] = std::mem::replace(&mut self.last_table_chunk, self.length);
            words.extend(ranges.iter().flat_map(|range| range.words));
            self.chunk(TABLE_STREAM, sequence, CHUNK_HEAD_WORDS, &mut words)?;
        }
        Ok(())
    }

    fn chunk(&mut self, stream: u32, sequence: u32, committed: usize, words: &mut [u64]) -> io::Result<()> {
        let bytes = (words.len() * 8).next_multiple_of(BLOCK);
        words[..CHUNK_HEAD_WORDS].copy_from_slice(&ChunkHead { bytes, stream, sequence }.encode());
        words[COMMITTED_WORD] = format::encode_committed(committed);
        check_size_limit(self.length + bytes as u64)?;
        self.file.write_all_at(words.as_bytes(), self.length)?;
        self.length += bytes as u64;
        Ok(())
    }
}
