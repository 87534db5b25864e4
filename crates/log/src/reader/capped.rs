//! Reading a capped log, whose writer may be reusing its chunks meanwhile.

use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use zerocopy::IntoBytes;

use super::{Chunk, Damage, LogReader};
use crate::format::{self, BLOCK, CHUNK_HEAD_WORDS, COMMITTED_WORD, ChunkHead, Status, TABLE_STREAM};
use crate::ring::{self, Medium};

impl LogReader {
    pub fn is_capped(&self) -> bool {
        self.preamble.capped == 1 || self.preamble.version == 2
    }

    /// Whether this is a finished copy of part of a capped log, which no process writes.
    pub fn is_excerpt(&self) -> bool {
        self.is_capped() && self.status(Status::CopiedAt) != 0
    }

    /// The real time from which a capped log's events are both there and wanted.
    pub fn wanted_since(&self) -> i64 {
        let (active, age) = (self.status(Status::ActiveAt), self.status(Status::KeepNanos));
        self.status(Status::KeptSince)
            .max(if age == 0 { 0 } else { active.saturating_sub(age) })
            .cast_signed()
    }

    /// Reads the status words again.
    pub fn refresh(&mut self) -> io::Result<()> {
        self.file.read_exact_at(self.header.as_mut_bytes(), 0)
    }

    pub(crate) fn refresh_one(&mut self, status: Status) -> io::Result<()> {
        self.file.read_exact_at(self.header[status.word()].as_mut_bytes(), status.word() as u64 * 8)
    }

    /// Reads a chunk's words, and says whether it was still there.
    pub(crate) fn read_unless_reused(&self, chunk: Chunk, buffer: &mut Vec<u64>) -> io::Result<bool> {
        buffer.resize(chunk.words, 0);
        ring::read_unless_reused(&self.file, chunk.offset, (chunk.stream, chunk.sequence), buffer)
    }

    /// The chunks by stream and in order. Here, space that is no chunk is only a gap.
    pub(super) fn index_capped(&mut self) -> io::Result<Vec<Chunk>> {
        let size = self.file.metadata()?.len();
        let (mut offset, mut chunks) = (u64::from(self.preamble.header_bytes), Vec::new());
        while offset < size {
            let Some((head, committed)) = self.head_at(offset)? else {
                offset = self.after_any_hole(offset + BLOCK as u64).unwrap_or(size);
                continue;
            };
            let room = CHUNK_HEAD_WORDS..=head.bytes / 8;
            let decoded = |word| format::decode_committed(word).filter(|words| room.contains(words));
            // The writer may have been in the middle of that word.
            let words = match decoded(committed) {
                None => self.head_at(offset)?.and_then(|(_, committed)| decoded(committed)),
                words => words,
            };
            let present = (self.file_size_covering(offset + head.bytes as u64, size)? - offset) as usize / 8;
            match words {
                None => self.note(Damage::Corrupt { at: offset }),
                Some(words) if words > present => self.note(Damage::Truncated { at: size }),
                Some(_) => {}
            }
            let words = words.unwrap_or(CHUNK_HEAD_WORDS).min(present);
            let (stream, sequence) = (head.stream, head.sequence);
            chunks.extend((stream != TABLE_STREAM).then_some(Chunk { stream, sequence, offset, words }));
            offset += head.bytes as u64;
        }
        chunks.sort_unstable_by_key(|chunk| (chunk.stream, chunk.sequence));
        let is_after_hole = |pair: &&[Chunk]| {
            pair[0].stream == pair[1].stream && pair[0].sequence.wrapping_add(1) != pair[1].sequence
        };
        // A stream loses its chunks oldest first. An excerpt may have been too slow for one.
        if let Some(pair) = chunks.windows(2).find(is_after_hole)
            && !self.is_excerpt()
        {
            self.note(Damage::Corrupt { at: pair[1].offset });
        }
        if (self.preamble.mapped == 1 || self.is_excerpt()) && size < self.status(Status::Length) {
            self.note(Damage::Truncated { at: size });
        }
        Ok(chunks)
    }

    /// Gives the file system back the space of the events that the writer has finished with. Call it only
    /// while the writer may not reuse them, and only once they are saved elsewhere.
    #[cfg(target_os = "linux")]
    pub fn release_events(&mut self, path: &std::path::Path) -> io::Result<()> {
        use rustix::fs::{Mode, OFlags};
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = rustix::fs::open(path, flags, Mode::empty())?.into();
        for pair in self.index_capped()?.windows(2) {
            let done = pair[0].stream > format::PASSING_STREAM && pair[0].stream == pair[1].stream;
            let Some((head, _)) = self.head_at(pair[0].offset)?.filter(|_| done) else { continue };
            crate::disk::punch(&file, pair[0].offset, head.bytes)?;
        }
        Ok(())
    }

    /// A chunk's header and its committed word.
    pub(super) fn head_at(&self, offset: u64) -> io::Result<Option<(ChunkHead, u64)>> {
        let mut words = [0_u64; CHUNK_HEAD_WORDS];
        let present = self.file.read_words(offset, &mut words)?;
        Ok(ChunkHead::decode(&words).filter(|_| present).map(|head| (head, words[COMMITTED_WORD])))
    }

    /// The size of a file that may have grown since it was `known`, as far as `end` matters.
    fn file_size_covering(&self, end: u64, known: u64) -> io::Result<u64> {
        Ok(if end <= known { known } else { self.file.metadata()?.len().max(known) })
    }

    fn after_any_hole(&self, offset: u64) -> Option<u64> {
        match rustix::fs::seek(&self.file, SeekFrom::Data(offset)) {
            Err(rustix::io::Errno::NXIO) => None,
            found => Some(found.unwrap_or(offset) / BLOCK as u64 * BLOCK as u64),
        }
    }
}
