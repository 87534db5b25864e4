//! A log's file: its creation, its status words, and the writing out of an unmapped one.

mod chunks;
mod table;

use std::fs::{self};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::FlockOperation;
use warplight_core::Identity;
use warplight_core::config::Storage;
use zerocopy::IntoBytes;

pub use self::chunks::Cap;
use crate::clock::{self, Ticker};
use crate::descriptor::Descriptor;
use crate::disk::{reserve, write_at};
use crate::format::{self, BLOCK, COMMITTED_WORD, Preamble, RecordHead, Status};
use crate::ring::Ring;
use crate::storage::Allowance;
use crate::tail::Tail;
use crate::word::copy_of;
use crate::{FAILED_EXTENSION, LOG_EXTENSION, Mapping, Undisturbed, check_size_limit, suits_mappings};

/// The log of one process image. After its first failure it stops growing and counts what it drops.
pub struct Log {
    header: Mapping,
    mapped: bool,
    page: usize,
    streams: AtomicU32,
    disk: Mutex<Disk>,

    cap: Option<Cap>,
}

struct Disk {
    descriptor: Descriptor,
    allowance: Allowance,
    /// Set while an unmapped log has one.
    tail: Option<Tail>,
    unwritten: Vec<Unwritten>,
    ring: Ring,
    table: table::Table,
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
        Self::create_with_extension(folder, LOG_EXTENSION, identity, ticker, storage, cap)
    }

    pub fn create_with_extension(
        folder: &Path,
        extension: &str,
        identity: Identity,
        ticker: Ticker,
        storage: &Storage,
        cap: Option<Cap>,
    ) -> io::Result<Self> {
        let _ = fs::create_dir(folder);
        let named = |extension: &str| folder.join(identity.id()).with_extension(extension);
        let attempt = || {
            let (descriptor, path) = (Descriptor::create(named("new"))?, named(extension));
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
            version: format::VERSION,
            header_bytes: page as u32,
            mapped: shared.is_some().into(),
            cycle_counter: (ticker == Ticker::CycleCounter).into(),
            capped: cap.is_some().into(),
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
                ring: Ring::default(),
                table: table::Table::default(),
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

    pub fn is_capped(&self) -> bool {
        self.cap.is_some()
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

    /// Gives the collective's number on its communicator, unless there are too many of those.
    #[inline]
    pub fn enter_collective(&self, communicator: u64, kind: u8, message_bytes: u64) -> Option<u64> {
        crate::collectives::enter(
            &self.header.words()[Status::COLLECTIVES],
            communicator,
            kind,
            message_bytes,
        )
    }

    pub fn join_communicator(&self, communicator: u64) {
        crate::collectives::entry(&self.header.words()[Status::COLLECTIVES], communicator);
    }

    fn status(&self, status: Status) -> &AtomicU64 {
        &self.header.words()[status.word()]
    }

    pub(crate) fn new_stream_id(&self) -> u32 {
        self.streams.fetch_add(1, Relaxed)
    }

    /// Takes back a chunk that its stream has finished with.
    pub(crate) fn write_out_finished(&self, chunk: &Arc<Mapping>) {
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
        let Disk { descriptor, unwritten, table, .. } = &mut *disk;
        let open_ranges = table.copy();
        for chunk in unwritten {
            self.write_out(descriptor, chunk);
        }
        if let Err(error) = table.write(descriptor, open_ranges) {
            self.stop(&error);
        }
        self.set(Status::WrittenUpTo, now as u64);
        let status = copy_of(&self.header.words()[Status::Length.word()..][..Status::ROOM]);
        let offset = format::STATUS_OFFSET as u64;
        if let Err(error) = descriptor.file().and_then(|file| write_at(file, status.as_bytes(), offset)) {
            self.stop(&error);
        }
    }

    fn write_out(&self, descriptor: &mut Descriptor, chunk: &mut Unwritten) {
        let words = chunk.memory.words();
        let end = format::committed(words);
        if end <= chunk.written {
            return;
        }
        let at = |word: usize| chunk.offset + word as u64 * 8;
        if !chunk.holed {
            let outcome = descriptor.file().and_then(|file| {
                chunk.memory.write_to(chunk.written..end, file, at(chunk.written))?;
                write_at(file, format::encode_committed(end).as_bytes(), at(COMMITTED_WORD))
            });
            chunk.holed = outcome.inspect_err(|error| self.stop(error)).is_err();
        }
        if chunk.holed {
            self.add(Status::Dropped, count_records(&copy_of(&words[chunk.written..end])));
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
}

/// The name of the empty file that stands for the log that a process could not start.
pub fn failure_name(identity: &Identity, error: &io::Error) -> String {
    format!("{}.{FAILED_EXTENSION}{}", identity.id(), errno(error))
}

fn count_records(words: &[u64]) -> u64 {
    let next = |&at: &usize| Some(at + RecordHead(words[at]).words()).filter(|&next| next < words.len());
    std::iter::successors(Some(0), next).count() as u64
}

fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}
