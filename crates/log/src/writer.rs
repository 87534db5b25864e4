//! A log's file: its creation, the handing out of chunks, and the writing out of unmapped ones.

mod live;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{FallocateFlags, FlockOperation};
use rustix::io::Errno;
use rustix::process::Resource;
use warplight_core::Identity;
use warplight_core::config::Storage;
use zerocopy::IntoBytes;

pub use self::live::Cap;
use crate::clock::{self, Ticker};
use crate::descriptor::Descriptor;
use crate::format::{
    self, BLOCK, CHUNK_HEAD_WORDS, COMMITTED_WORD, ChunkHead, MAX_CHUNK, Preamble, RecordHead, Status,
};
use crate::storage::Allowance;
use crate::tail::Tail;
use crate::{FAILED_EXTENSION, LOG_EXTENSION, Mapping, Undisturbed, suits_mappings};

/// Chunks shrink as streams multiply, so that all open chunks together stay near this size.
const OPEN_CHUNK_BYTES: usize = 4 << 20;

static ZEROS: [u8; MAX_CHUNK] = [0; MAX_CHUNK];

/// The log of one process image. After its first failure it stops growing and counts what it drops.
pub struct Log {
    header: Mapping,
    mapped: bool,
    page: usize,
    streams: AtomicU32,
    disk: Mutex<Disk>,
    /// Set in a live log.
    cap: Option<Cap>,
}

struct Disk {
    descriptor: Descriptor,
    allowance: Allowance,
    /// Set while an unmapped log has one.
    tail: Option<Tail>,
    unwritten: Vec<Unwritten>,
    layout: live::Layout,
}

/// A chunk of an unmapped log, and how many of its words are in the file.
struct Unwritten {
    memory: Arc<Mapping>,
    offset: u64,
    written: usize,
    /// A write has failed, so later records would sit behind a hole.
    holed: bool,
}

impl Log {
    /// Starts a log in `folder`.
    pub fn create(
        folder: &Path,
        identity: Identity,
        ticker: Ticker,
        storage: &Storage,
        cap: Option<Cap>,
    ) -> io::Result<Self> {
        let _ = fs::create_dir(folder);
        let named = |extension: &str| folder.join(identity.id()).with_extension(extension);
        let attempt = || {
            let (descriptor, path) = (Descriptor::create(named("new"))?, named(LOG_EXTENSION));
            let log = Self::start(descriptor, &path, identity, ticker, storage, cap)?;
            log.disk().descriptor.rename(&path)?;
            Ok(log)
        };
        attempt().inspect_err(|_| drop(fs::remove_file(named("new"))))
    }

    fn start(
        mut descriptor: Descriptor,
        path: &Path,
        identity: Identity,
        ticker: Ticker,
        storage: &Storage,
        cap: Option<Cap>,
    ) -> io::Result<Self> {
        let page = rustix::param::page_size().max(BLOCK);
        let file = descriptor.file()?;
        check_size_limit(page as u64)?;
        // ext2 and ext3 pass for ext4 but cannot reserve, and some sandboxes cannot map.
        let shared =
            (!storage.never_map && suits_mappings(file)).then(|| reserve(file, 0, page).ok()).flatten();
        let mut preamble = Preamble {
            magic: format::MAGIC,
            version: if cap.is_some() { format::LIVE_VERSION } else { format::VERSION },
            header_bytes: page as u32,
            mapped: shared.is_some().into(),
            cycle_counter: (ticker == Ticker::CycleCounter).into(),
            identity,
            check: 0,
        };
        preamble.check = preamble.expected_check();
        let mut bytes = preamble.as_bytes().to_vec();
        bytes.resize(page, 0);
        write_at(file, &bytes, 0)?;
        // The header's mapping keeps this lock until the image is gone, whatever is closed.
        let _ = rustix::fs::flock(file, FlockOperation::NonBlockingLockShared);
        let mapped = shared.is_some();
        let (tail, header) = match shared {
            Some(header) => (None, header),
            None => match Tail::create(storage.local.as_deref(), &identity.id(), path, &bytes) {
                Some((tail, header)) => (Some(tail), header),
                None => (None, Mapping::anonymous(page)?),
            },
        };
        let log = Self {
            mapped,
            header,
            page,
            streams: AtomicU32::new(0),
            disk: Mutex::new(Disk {
                descriptor,
                allowance: Allowance::new(storage.reserve),
                tail,
                unwritten: Vec::new(),
                layout: Default::default(),
            }),
            cap,
        };
        let kept = log.cap.as_ref().and_then(|cap| cap.keep.time);
        log.set(Status::KeepNanos, kept.unwrap_or_default().as_nanos() as u64);
        log.set(Status::Length, page as u64);
        log.flush();
        Ok(log)
    }

    /// Whether records reach the file as they are appended. If not, call [`Log::flush`] regularly.
    pub fn is_mapped(&self) -> bool {
        self.mapped
    }

    pub fn get(&self, status: Status) -> u64 {
        self.status(status).load(Acquire)
    }

    pub fn set(&self, status: Status, value: u64) {
        self.status(status).store(value, Release);
    }

    pub fn add(&self, status: Status, count: u64) {
        self.status(status).fetch_add(count, Relaxed);
    }

    fn status(&self, status: Status) -> &AtomicU64 {
        &self.header.words()[status.word()]
    }

    pub(crate) fn new_stream_id(&self) -> u32 {
        self.streams.fetch_add(1, Relaxed)
    }

    /// The next chunk of a stream, with room for a record of `words`. A stream's chunks start at a
    /// page and double, so a quiet thread costs little.
    pub(crate) fn new_chunk(&self, stream: u32, sequence: u32, words: usize) -> Option<Arc<Mapping>> {
        if self.get(Status::StoppedAt) != 0 && !self.cap.as_ref().is_some_and(|cap| self.resumes(cap)) {
            return None;
        }
        let streams = self.streams.load(Relaxed) as usize;
        let share = self.cap.as_ref().map_or(usize::MAX, |cap| cap.share(streams));
        let share = share.min(OPEN_CHUNK_BYTES / streams);
        let grown = (BLOCK << sequence.min(16)).min(share).min(MAX_CHUNK);
        let least = (CHUNK_HEAD_WORDS + words) * 8;
        let head = ChunkHead { bytes: grown.max(least).next_multiple_of(self.page), stream, sequence };
        let chunk = match &self.cap {
            None => self.extend(head),
            Some(cap) => self.turn(cap, head, least),
        };
        let chunk = chunk.inspect_err(|error| self.stop(error)).ok()?;
        chunk.populate();
        Some(chunk)
    }

    fn extend(&self, head: ChunkHead) -> io::Result<Arc<Mapping>> {
        let mut disk = self.disk();
        let offset = self.get(Status::Length);
        let end = offset + head.bytes as u64;
        check_size_limit(end)?;
        disk.leave_room(end)?;
        let file = disk.descriptor.file()?;
        let chunk = if self.mapped {
            Arc::new(reserve(file, offset, head.bytes)?)
        } else {
            write_at(file, head.encode().as_bytes(), offset)?;
            let memory = Arc::new(disk.chunk_memory(offset, head.bytes)?);
            disk.write_later(&memory, offset);
            memory
        };
        for (slot, word) in chunk.words().iter().zip(head.encode()) {
            slot.store(word, Relaxed);
        }
        self.set(Status::Length, end);
        Ok(chunk)
    }

    /// Takes back a chunk that its stream has finished with.
    pub(crate) fn retire(&self, chunk: &Arc<Mapping>) {
        if self.mapped {
            return;
        }
        let mut disk = self.disk();
        if let Some(index) = disk.unwritten.iter().position(|open| Arc::ptr_eq(&open.memory, chunk)) {
            let mut finished = disk.unwritten.swap_remove(index);
            self.write_out(&mut disk.descriptor, &mut finished);
            let bytes = chunk.words().len() * 8;
            if disk.tail.as_mut().is_some_and(|tail| tail.release(finished.offset, bytes).is_err()) {
                disk.tail = None;
            }
        }
    }

    /// For a process that is exiting, and from now on flushes after every record.
    pub fn remove_tail(&self) {
        self.disk().tail = None;
    }

    /// Puts everything appended so far into the file. A mapped log has nothing to do.
    pub fn flush(&self) {
        if self.mapped {
            return;
        }
        let _undisturbed = Undisturbed::begin();
        let mut disk = self.disk();
        let now = clock::realtime();
        let Disk { descriptor, unwritten, layout, .. } = &mut *disk;
        let boards = layout.read_boards();
        for chunk in unwritten {
            self.write_out(descriptor, chunk);
        }
        if let Err(error) = layout.write_boards(descriptor, boards) {
            self.stop(&error);
        }
        self.set(Status::WrittenUpTo, now as u64);
        let status = snapshot(&self.header.words()[Status::Length.word()..][..Status::ROOM]);
        let offset = format::STATUS_OFFSET as u64;
        if let Err(error) = descriptor.file().and_then(|file| write_at(file, status.as_bytes(), offset)) {
            self.stop(&error);
        }
    }

    fn write_out(&self, descriptor: &mut Descriptor, chunk: &mut Unwritten) {
        let words = chunk.memory.words();
        let committed = words[COMMITTED_WORD].load(Acquire);
        let end = format::decode_committed(committed).unwrap_or(0);
        if end <= chunk.written {
            return;
        }
        let at = |word: usize| chunk.offset + word as u64 * 8;
        if !chunk.holed {
            let outcome = descriptor.file().and_then(|file| {
                chunk.memory.write_to(chunk.written..end, file, at(chunk.written))?;
                write_at(file, committed.as_bytes(), at(COMMITTED_WORD))
            });
            chunk.holed = outcome.inspect_err(|error| self.stop(error)).is_err();
        }
        if chunk.holed {
            self.add(Status::Dropped, count_records(&snapshot(&words[chunk.written..end])));
        }
        chunk.written = end;
    }

    fn stop(&self, error: &io::Error) {
        if self.get(Status::StoppedAt) == 0 {
            let safe = if self.mapped { clock::realtime() as u64 } else { self.get(Status::WrittenUpTo) };
            self.set(Status::StoppedBy, errno(error) as u64);
            self.set(Status::StoppedAt, safe);
        }
    }

    fn disk(&self) -> MutexGuard<'_, Disk> {
        self.disk.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Disk {
    /// For a chunk of an unmapped log. A tail that lacked one chunk would hide a loss, so it goes.
    fn chunk_memory(&mut self, offset: u64, bytes: usize) -> io::Result<Mapping> {
        if let Some(Ok(memory)) = self.tail.as_mut().map(|tail| tail.map(offset, bytes)) {
            return Ok(memory);
        }
        self.tail = None;
        Mapping::anonymous(bytes)
    }

    fn write_later(&mut self, memory: &Arc<Mapping>, offset: u64) {
        self.unwritten.push(Unwritten {
            memory: memory.clone(),
            offset,
            written: CHUNK_HEAD_WORDS,
            holed: false,
        });
    }

    fn leave_room(&mut self, length: u64) -> io::Result<()> {
        self.allowance.check(self.descriptor.file()?, length)
    }
}

/// The name of the empty file that stands for the log that a process could not start.
pub fn failure_name(identity: &Identity, error: &io::Error) -> String {
    format!("{}.{FAILED_EXTENSION}{}", identity.id(), errno(error))
}

/// Fails if a file may not reach `length`. Trying would raise SIGXFSZ, which ends a program.
pub fn check_size_limit(length: u64) -> io::Result<()> {
    match rustix::process::getrlimit(Resource::Fsize).current {
        Some(limit) if length > limit => Err(Errno::FBIG.into()),
        _ => Ok(()),
    }
}

pub(crate) fn reserve_blocks(file: &File, offset: u64, bytes: usize) -> io::Result<()> {
    Ok(rustix::io::retry_on_intr(|| {
        rustix::fs::fallocate(file, FallocateFlags::empty(), offset, bytes as u64)
    })?)
}

#[cfg(target_os = "linux")]
pub(crate) fn punch(file: &File, offset: u64, bytes: usize) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, flags, offset, bytes as u64))?)
}

fn reserve(file: &File, offset: u64, bytes: usize) -> io::Result<Mapping> {
    reserve_blocks(file, offset, bytes)?;
    // One write makes the page cache's pages in bulk. On ext4 that is up to four times cheaper than
    // letting the mapping's faults make them one by one.
    write_zeros(file, offset, bytes)?;
    Mapping::shared(file, offset, bytes)
}

pub(crate) fn write_zeros(file: &File, offset: u64, bytes: usize) -> io::Result<()> {
    for start in (0..bytes).step_by(MAX_CHUNK) {
        file.write_all_at(&ZEROS[..MAX_CHUNK.min(bytes - start)], offset + start as u64)?;
    }
    Ok(())
}

fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    check_size_limit(offset + bytes.len() as u64)?;
    file.write_all_at(bytes, offset)
}

fn snapshot(words: &[AtomicU64]) -> Vec<u64> {
    words.iter().map(|word| word.load(Relaxed)).collect()
}

fn count_records(words: &[u64]) -> u64 {
    let next = |&at: &usize| Some(at + RecordHead(words[at]).words()).filter(|&next| next < words.len());
    std::iter::successors(Some(0), next).count() as u64
}

fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}
