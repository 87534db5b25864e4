//! Handing out chunks: at the end of the file or, under a cap, in the place of old ones.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::config::{Keep, Mode};

use super::{Disk, Log, Unwritten, errno};
use crate::disk::{reserve, reserve_blocks};
use crate::format::{BLOCK, CHUNK_HEAD_WORDS, ChunkHead, FACTS_STREAM, MAX_CHUNK, Status, WINDOW_TOO_LARGE};
use crate::ring::{self, Extent, Limits, Medium};
use crate::{Mapping, Windows, check_size_limit, clock};

/// Chunks shrink as streams multiply, so that all open chunks together stay near this size.
const OPEN_CHUNK_BYTES: usize = 4 << 20;
/// How long a log with a cap that found no room waits before it tries again.
const RETRY_NS: i64 = 1_000_000_000;

/// The limit of a log that reuses its chunks.
pub struct Cap {
    pub keep: Keep,
    /// A window that waits to be saved keeps its chunks, until the log has `window_limit` bytes.
    pub windows: Option<Windows>,
    pub window_limit: u64,
}

impl Cap {
    /// `None` if logs have no cap in this mode. `windows` is the job's file of those.
    pub fn of(mode: &Mode, windows: Option<&Path>) -> io::Result<Option<Self>> {
        let Some(keep) = mode.keep() else { return Ok(None) };
        let window_limit = match *mode {
            Mode::OnDemand { window_limit } => window_limit,
            _ => u64::MAX,
        };
        Ok(Some(Self { keep, windows: windows.map(Windows::open).transpose()?, window_limit }))
    }

    fn keep_from(&self) -> i64 {
        self.windows.as_ref().and_then(Windows::unsaved_since).unwrap_or(i64::MAX)
    }
}

impl Log {
    /// The next chunk of a stream, with room for a record of `words`. A stream's chunks start at a
    /// page and double, so a quiet thread costs little.
    pub(crate) fn new_chunk(&self, stream: u32, sequence: u32, words: usize) -> Option<Arc<Mapping>> {
        if !self.takes_chunks() {
            return None;
        }
        let share = self.share_of_one(self.streams.load(Relaxed) as usize);
        let grown = (BLOCK << sequence.min(16)).min(share).min(MAX_CHUNK);
        let least = (CHUNK_HEAD_WORDS + words) * 8;
        let head = ChunkHead { bytes: grown.max(least).next_multiple_of(self.page), stream, sequence };
        match self.replace_open_chunk(head, least) {
            Ok(chunk) => {
                chunk.populate();
                Some(chunk)
            }
            Err(error) => {
                self.stop(&error);
                None
            }
        }
    }

    /// The most that one of this many streams may hold open. Under a cap, the past gets most of the room.
    pub(super) fn share_of_one(&self, streams: usize) -> usize {
        let of_cap = self.cap.as_ref().map_or(u64::MAX, |cap| cap.keep.bytes / (4 * streams.max(8) as u64));
        (OPEN_CHUNK_BYTES / streams).min(of_cap as usize)
    }

    /// A log with a cap that has stopped tries again, but not within the same window, whose report says up
    /// to when it is complete.
    pub(super) fn takes_chunks(&self) -> bool {
        let stopped = self.get(Status::StoppedAt).cast_signed();
        if let Some(cap) = &self.cap
            && stopped != 0
            && stopped < cap.keep_from().min(clock::realtime() - RETRY_NS)
        {
            self.set(Status::StoppedAt, 0);
        }
        self.get(Status::StoppedAt) == 0
    }

    fn replace_open_chunk(&self, head: ChunkHead, least: usize) -> io::Result<Arc<Mapping>> {
        let mut disk = self.disk();
        disk.ring.retire(head.stream, clock::realtime());
        let (memory, offset) = self.claim(&mut disk, head, least)?;
        if self.is_capped() && head.stream != FACTS_STREAM {
            disk.ring.open(head.stream, Extent { offset, bytes: size_of_val(memory.words()) as u64 });
        }
        let memory = Arc::new(memory);
        if !self.mapped {
            disk.unwritten.push(Unwritten {
                memory: memory.clone(),
                offset,
                written: CHUNK_HEAD_WORDS,
                holed: false,
            });
        }
        drop(disk);
        // The file's table of open ranges must never be older than its oldest record.
        if self.get(Status::KeptSince) > self.get(Status::WrittenUpTo) {
            self.flush();
        }
        Ok(memory)
    }

    /// Finds room for a chunk of at least `least` bytes, and gives its memory and its offset.
    pub(super) fn claim(&self, disk: &mut Disk, head: ChunkHead, least: usize) -> io::Result<(Mapping, u64)> {
        let Some(cap) = &self.cap else {
            return self.claim_within(Limits::NONE, u64::MAX, disk, head, least);
        };
        let age = cap.keep.time.map(|time| time.as_nanos() as i64);
        let limits = Limits {
            bytes: cap.keep.bytes,
            stale_before: age.map_or(i64::MIN, |age| self.get(Status::ActiveAt).cast_signed() - age),
            keep_from: cap.keep_from(),
        };
        let most = if limits.keep_from == i64::MAX { u64::MAX } else { cap.window_limit };
        // A disk that has filled up is one more limit.
        self.claim_within(limits, most, disk, head, least).or_else(|error| {
            if cap.windows.is_none() {
                self.set(Status::HeldBackBy, errno(&error) as u64);
            }
            self.claim_within(Limits { bytes: self.get(Status::Length), ..limits }, most, disk, head, least)
        })
    }

    /// The file never grows past `most`.
    fn claim_within(
        &self,
        limits: Limits,
        most: u64,
        disk: &mut Disk,
        head: ChunkHead,
        least: usize,
    ) -> io::Result<(Mapping, u64)> {
        let length = self.get(Status::Length);
        let mut evicted = Vec::new();
        let extent = disk.ring.place((least as u64, head.bytes as u64), length, limits, &mut evicted);
        if let Some(newest) = evicted.last() {
            self.set(Status::KeptSince, newest.at as u64);
        }
        let grows = extent.offset == length;
        let mut attempt = || {
            ring::announce_reuse(disk.descriptor.file()?, &evicted)?;
            if grows {
                disk.check_growth(length + extent.bytes, most)?;
            }
            self.start_chunk(disk, extent.offset, ChunkHead { bytes: extent.bytes as usize, ..head }, grows)
        };
        let memory = attempt();
        match (&memory, grows) {
            (Ok(_), true) => self.set(Status::Length, length + extent.bytes),
            (Err(_), false) => disk.ring.free(extent),
            _ => {}
        }
        Ok((memory?, extent.offset))
    }

    fn start_chunk(&self, disk: &mut Disk, offset: u64, head: ChunkHead, grows: bool) -> io::Result<Mapping> {
        let file = disk.descriptor.file()?;
        let memory = match (self.mapped, grows) {
            (true, true) => reserve(file, offset, head.bytes)?,
            (true, false) => {
                // Whoever saved a window may have punched its chunks out.
                reserve_blocks(file, offset, head.bytes)?;
                Mapping::shared(file, offset, head.bytes)?
            }
            (false, _) => disk.chunk_memory(offset, head.bytes)?,
        };
        disk.descriptor.file()?.write_words(offset, &head.encode())?;
        if !self.mapped {
            for (slot, word) in memory.words().iter().zip(head.encode()) {
                slot.store(word, Relaxed);
            }
        }
        Ok(memory)
    }
}

impl Disk {
    fn check_growth(&mut self, length: u64, most: u64) -> io::Result<()> {
        if length > most {
            return Err(io::Error::from_raw_os_error(WINDOW_TOO_LARGE));
        }
        check_size_limit(length)?;
        self.allowance.check(self.descriptor.file()?, length)
    }
}
