//! What only a live log does: reusing its chunks, and keeping a board.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::config::Keep;
use zerocopy::IntoBytes;

use super::{Disk, Log, check_size_limit, reserve, reserve_blocks, snapshot, write_at};
use crate::board::{PREVIOUS_WORD, SLOT_WORDS, Slot};
use crate::descriptor::Descriptor;
use crate::format::{BOARD_STREAM, CHUNK_HEAD_WORDS, ChunkHead, FACTS_STREAM, Status, WINDOW_TOO_LARGE};
use crate::ring::{Extent, Limits, Retired, Ring};
use crate::{Mapping, Undisturbed, Windows, clock};

/// How long a live log that found no room waits before it tries again.
const RETRY_NS: i64 = 1_000_000_000;

/// The limit of a log that reuses its chunks.
pub struct Cap {
    pub keep: Keep,
    /// A window that waits to be saved keeps its chunks, until the log has this size.
    pub windows: Option<Windows>,
    pub window_limit: u64,
}

#[derive(Default)]
pub(super) struct Layout {
    ring: Ring,
    boards: Vec<Board>,
}

struct Board {
    memory: &'static Mapping,
    offset: u64,
    /// In an unmapped log, what the file holds.
    written: Vec<u64>,
}

impl Cap {
    fn keep_from(&self) -> i64 {
        self.windows.as_ref().and_then(Windows::unsaved_since).unwrap_or(i64::MAX)
    }

    /// The most that one of this many streams may hold open, so that the past gets most of the room.
    pub(super) fn share(&self, streams: usize) -> usize {
        (self.keep.bytes / (4 * streams.max(8) as u64)) as usize
    }
}

impl Log {
    /// More slots for open ranges. There are none in an ordinary log, or on a full disk.
    pub fn new_slots(&self) -> impl Iterator<Item = Slot<'static>> + use<> {
        let words = self.new_board().map_or(&[][..], Mapping::words);
        words.as_chunks::<SLOT_WORDS>().0.iter().skip(1).map(Slot)
    }

    fn new_board(&self) -> Option<&'static Mapping> {
        let _undisturbed = Undisturbed::begin();
        let cap = self.cap.as_ref().filter(|cap| self.resumes(cap))?;
        let mut disk = self.disk();
        let count = disk.layout.boards.len();
        let bytes = (self.page << (count / 4).min(4)).min(cap.share(1)).next_multiple_of(self.page);
        let head = ChunkHead { bytes, stream: BOARD_STREAM, sequence: count as u32 };
        let previous = self.get(Status::LastBoard);
        let attempt = |disk: &mut Disk| {
            let (memory, offset) = self.claim(cap, disk, head, self.page)?;
            let mut first = vec![0; memory.words().len()];
            first[..CHUNK_HEAD_WORDS].copy_from_slice(&snapshot(&memory.words()[..CHUNK_HEAD_WORDS]));
            first[PREVIOUS_WORD] = previous;
            write_at(disk.descriptor.file()?, first.as_bytes(), offset)?;
            Ok((memory, offset, first))
        };
        let (memory, offset, first) = attempt(&mut disk).inspect_err(|error| self.stop(error)).ok()?;
        let memory = &*Box::leak(Box::new(memory));
        memory.words()[PREVIOUS_WORD].store(previous, Relaxed);
        disk.layout.boards.push(Board {
            memory,
            offset,
            written: if self.mapped { Vec::new() } else { first },
        });
        self.set(Status::LastBoard, offset);
        Some(memory)
    }

    /// Whether the log takes chunks. One that has stopped tries again, but not within the same window,
    /// whose report says up to when it is complete.
    pub(super) fn resumes(&self, cap: &Cap) -> bool {
        let stopped = self.get(Status::StoppedAt).cast_signed();
        if stopped != 0 && stopped < cap.keep_from().min(clock::realtime() - RETRY_NS) {
            self.set(Status::StoppedAt, 0);
        }
        self.get(Status::StoppedAt) == 0
    }

    /// The next chunk of a stream, of at least `least` bytes.
    pub(super) fn turn(&self, cap: &Cap, head: ChunkHead, least: usize) -> io::Result<Arc<Mapping>> {
        let mut disk = self.disk();
        disk.layout.ring.retire(head.stream, clock::realtime());
        let (memory, offset) = self.claim(cap, &mut disk, head, least)?;
        if head.stream != FACTS_STREAM {
            disk.layout.ring.open(head.stream, Extent { offset, bytes: memory.words().len() as u64 * 8 });
        }
        let memory = Arc::new(memory);
        if !self.mapped {
            disk.write_later(&memory, offset);
        }
        drop(disk);
        // The file's board must never be older than its oldest record.
        if self.get(Status::KeptSince) > self.get(Status::WrittenUpTo) {
            self.flush();
        }
        Ok(memory)
    }

    fn claim(&self, cap: &Cap, disk: &mut Disk, head: ChunkHead, least: usize) -> io::Result<(Mapping, u64)> {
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
                self.set(Status::HeldBackBy, super::errno(&error) as u64);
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
        let (length, mut evicted) = (self.get(Status::Length), Vec::new());
        let extent = disk.layout.ring.place((least as u64, head.bytes as u64), length, limits, &mut evicted);
        let (Extent { offset, bytes }, grows) = (extent, extent.offset == length);
        let head = ChunkHead { bytes: bytes as usize, ..head }.encode();
        let mut attempt = || {
            self.forget(&mut disk.descriptor, &evicted)?;
            if grows {
                if offset + bytes > most {
                    return Err(io::Error::from_raw_os_error(WINDOW_TOO_LARGE));
                }
                check_size_limit(offset + bytes)?;
                disk.leave_room(offset + bytes)?;
            }
            let file = disk.descriptor.file()?;
            let memory = match (self.mapped, grows) {
                (true, true) => reserve(file, offset, bytes as usize)?,
                // Whoever saved a window may have punched its chunks out.
                (true, false) => reserve_blocks(file, offset, bytes as usize)
                    .and_then(|()| Mapping::shared(file, offset, bytes as usize))?,
                (false, _) => disk.chunk_memory(offset, bytes as usize)?,
            };
            write_at(disk.descriptor.file()?, head.as_bytes(), offset)?;
            if !self.mapped {
                memory.words().iter().zip(head).for_each(|(slot, word)| slot.store(word, Relaxed));
            }
            Ok(memory)
        };
        let memory = attempt();
        match (&memory, grows) {
            (Ok(_), true) => self.set(Status::Length, offset + bytes),
            (Err(_), false) => disk.layout.ring.free(extent),
            _ => {}
        }
        memory.map(|memory| (memory, offset))
    }

    /// Says that the past is shorter before it is, so that a reader never misses a record unawares.
    fn forget(&self, descriptor: &mut Descriptor, evicted: &[Retired]) -> io::Result<()> {
        let Some(newest) = evicted.last() else { return Ok(()) };
        self.set(Status::KeptSince, newest.at as u64);
        let file = descriptor.file()?;
        if !self.mapped {
            write_at(file, newest.at.as_bytes(), Status::KeptSince.word() as u64 * 8)?;
        }
        // On a full disk this fails only for a chunk that was punched out, and so has no header left.
        evicted.iter().for_each(|gone| drop(write_at(file, &[0; CHUNK_HEAD_WORDS * 8], gone.extent.offset)));
        Ok(())
    }
}

impl Layout {
    /// The boards as they are. Take this before writing out the chunks and write it after them: a range
    /// that ends meanwhile is then in both, and never in neither.
    pub fn read_boards(&self) -> Vec<Vec<u64>> {
        let steady = |board: &Board| {
            let (mut first, second) = (snapshot(board.memory.words()), snapshot(board.memory.words()));
            for (first, second) in first.chunks_mut(SLOT_WORDS).zip(second.chunks(SLOT_WORDS)) {
                if first != second {
                    first.fill(0);
                }
            }
            first
        };
        self.boards.iter().map(steady).collect()
    }

    pub fn write_boards(&mut self, descriptor: &mut Descriptor, contents: Vec<Vec<u64>>) -> io::Result<()> {
        for (board, words) in self.boards.iter_mut().zip(contents) {
            if board.written != words {
                write_at(descriptor.file()?, words.as_bytes(), board.offset)?;
                board.written = words;
            }
        }
        Ok(())
    }
}
