//! The newest part of an unmapped log, kept where a kill cannot take it.
//!
//! An unmapped log reaches its file at intervals, which is what lets other hosts read it. Its header
//! and its open chunks are meanwhile mappings of a *tail*, a file in local memory. After the header come
//! slots: a page that holds a [`Label`], and then room for one chunk. A slot is used again once its chunk is
//! in the log, so a tail stays small.
//! A writer that exits removes its tail. After any other end, whoever comes next on that host copies
//! the tail into the log, which is then as whole as a mapped one.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, Mode, OFlags, StatVfs};
use warplight_core::Liveness;
use zerocopy::IntoBytes;

use crate::descriptor::Descriptor;
use crate::disk::{reserve_blocks, write_zeros};
use crate::format::{CHUNK_HEAD_WORDS, ChunkHead, MAX_CHUNK, Preamble, STATUS_OFFSET, Status};
use crate::storage::{free_bytes, free_in};
use crate::{Lock, LogReader, Mapping, check_size_limit, suits_mappings};

/// They are fixed, because a later reader has other variables than the writer had.
const ROOTS: [&str; 2] = ["/dev/shm", "/tmp"];
/// Data loaders and NCCL need shared memory too. With less than this free, the other root comes first.
const AMPLE: u64 = 1 << 30;
const EXTENSION: &str = "tail";
/// The bytes of a tail's header that hold its log's path.
const LOG_PATH: std::ops::Range<usize> = 1024..STATUS_OFFSET;
/// A tail whose log is not where it was may yet be claimed, by a reader of the renamed report.
const KEPT_UNCLAIMED: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Tail {
    descriptor: Descriptor,
    path: PathBuf,
    page: u64,
    length: u64,
    /// By a chunk's offset in the log, that of its slot.
    used: BTreeMap<u64, u64>,
    /// Each slot's offset, and the size of chunk that it holds.
    free: Vec<(u64, usize)>,
}

/// The offset in the log of a slot's chunk, or 0 if it has none, and then the chunk's size.
type Label = [u64; 2];

impl Tail {
    /// Gives the tail and its header, unless no local folder will do.
    pub fn create(chosen: Option<&Path>, id: &str, log: &Path, header: &[u8]) -> Option<(Self, Mapping)> {
        let mut header = header.to_vec();
        let log = log.as_os_str().as_bytes();
        if log.len() < LOG_PATH.len() {
            header[LOG_PATH][..log.len()].copy_from_slice(log);
        }
        let attempt = |folder: &Path| -> io::Result<(Self, Mapping)> {
            let path = folder.join(id).with_extension(EXTENSION);
            let (descriptor, page) = (Descriptor::create(path.clone())?, header.len() as u64);
            let mut tail =
                Self { descriptor, path, page, length: 0, used: BTreeMap::new(), free: Vec::new() };
            let file = tail.descriptor.file()?;
            if !suits_mappings(file) {
                return Err(io::ErrorKind::Unsupported.into());
            }
            // The header's mapping keeps this lock until the image is gone.
            rustix::fs::flock(file, FlockOperation::LockShared)?;
            tail.grow(header.len())?;
            let mapping = Mapping::shared(tail.descriptor.file()?, 0, header.len())?;
            tail.descriptor.file()?.write_all_at(&header, 0)?;
            Ok((tail, mapping))
        };
        let usual = roots_by_choice().into_iter().filter_map(make_own_folder);
        chosen.map(Path::to_owned).into_iter().chain(usual).find_map(|folder| attempt(&folder).ok())
    }

    /// Zeroed memory for the chunk at this offset of the log.
    pub fn map(&mut self, offset: u64, bytes: usize) -> io::Result<Mapping> {
        let slot = match self.free.iter().position(|&(_, size)| size == bytes) {
            Some(index) => {
                let (slot, _) = self.free.swap_remove(index);
                write_zeros(self.descriptor.file()?, slot + self.page, bytes)?;
                slot
            }
            None => {
                let (slot, size) = (self.length, self.page as usize + bytes);
                self.grow(size)?;
                slot
            }
        };
        self.used.insert(offset, slot);
        let file = self.descriptor.file()?;
        file.write_all_at([offset, bytes as u64].as_bytes(), slot)?;
        Mapping::shared(file, slot + self.page, bytes)
    }

    fn grow(&mut self, bytes: usize) -> io::Result<()> {
        check_size_limit(self.length + bytes as u64)?;
        let file = self.descriptor.file()?;
        if !has_room(&rustix::fs::fstatvfs(file)?) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        reserve_blocks(file, self.length, bytes)?;
        self.length += bytes as u64;
        Ok(())
    }

    /// For a chunk that is in the log, and that nobody will touch again.
    pub fn release(&mut self, offset: u64, bytes: usize) -> io::Result<()> {
        let Some(slot) = self.used.remove(&offset) else { return Ok(()) };
        self.free.push((slot, bytes));
        self.descriptor.file()?.write_all_at([0, bytes as u64].as_bytes(), slot)
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A new folder for one job's local files. Readers find the tails in it, so a container can be given it.
pub fn make_job_folder(run: &str) -> Option<PathBuf> {
    let mut folders = roots_by_choice().into_iter().filter_map(make_own_folder).map(|own| own.join(run));
    let made = folders.find(|folder| fs::create_dir(folder).is_ok())?;
    remove_unclaimed(made.parent()?);
    Some(made)
}

/// Removes what jobs that were killed with their launchers have left, and no reader on this host has claimed.
fn remove_unclaimed(own: &Path) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    for job in entries(own).filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()) {
        // The folder is named by its launcher's host, pid and time.
        let name = job.file_name().unwrap_or_default().to_string_lossy();
        let has_launcher = name.rsplit('-').nth(1).is_some_and(|pid| Path::new("/proc").join(pid).exists());
        if has_launcher || !is_expired(&job) {
            continue;
        }
        for place in entries(&job).map(|entry| entry.path()) {
            if is_expired(&place) && open_if_ended(&place).is_some() {
                let _ = fs::remove_file(place);
            }
        }
        let _ = fs::remove_dir(&job);
    }
}

fn is_expired(path: &Path) -> bool {
    let age = fs::symlink_metadata(path).and_then(|it| it.modified()).map(|time| time.elapsed());
    matches!(age, Ok(Ok(age)) if age > KEPT_UNCLAIMED)
}

pub(crate) fn own_folder() -> Option<PathBuf> {
    roots_by_choice().into_iter().find_map(make_own_folder)
}

pub(crate) fn is_in_own_folder(path: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    ROOTS.iter().any(|root| path.parent() == Some(&folder_of(root, user)))
}

fn roots_by_choice() -> [&'static str; 2] {
    let [memory, disk] = ROOTS;
    if free_in(Path::new(memory)).is_some_and(|free| free >= AMPLE) { ROOTS } else { [disk, memory] }
}

/// Tails leave a small file system three quarters of its size.
fn has_room(disk: &StatVfs) -> bool {
    free_bytes(disk) >= (disk.f_blocks.saturating_mul(disk.f_frsize) / 4 * 3).min(AMPLE / 4)
}

fn folder_of(root: &str, user: u32) -> PathBuf {
    Path::new(root).join(format!("warplight-local-{user}"))
}

fn is_private(folder: &Path, user: u32) -> bool {
    fs::symlink_metadata(folder).is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o077 == 0)
}

fn make_own_folder(root: &str) -> Option<PathBuf> {
    let disk = rustix::fs::statvfs(root).ok()?;
    if !has_room(&disk) || !suits_mappings(&File::open(root).ok()?) {
        return None;
    }
    let user = rustix::process::geteuid().as_raw();
    let folder = folder_of(root, user);
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    is_private(&folder, user).then_some(folder)
}

/// The folders that may hold a user's tails.
fn folders(user: u32) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for own in ROOTS.map(|root| folder_of(root, user)).into_iter().filter(|own| is_private(own, user)) {
        let entries = fs::read_dir(&own).into_iter().flatten().flatten();
        found.extend(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()));
        found.push(own);
    }
    found
}

/// Completes the log at `path`, if its writer has ended on this host and left a tail.
pub fn complete_log(path: &Path) {
    let Ok(log) = LogReader::open(path) else { return };
    let identity = log.preamble().identity;
    if log.preamble().mapped == 1 || log.is_excerpt() || identity.liveness() == Liveness::OtherHost {
        return;
    }
    let mut users = vec![rustix::process::geteuid().as_raw()];
    users.extend(fs::metadata(path).map(|it| it.uid()));
    users.dedup();
    for folder in users.into_iter().flat_map(folders) {
        let place = folder.join(identity.id()).with_extension(EXTENSION);
        if let Some(tail) = open_if_ended(&place)
            && tail.preamble().as_bytes() == log.preamble().as_bytes()
            && copy(&tail, path).is_ok()
        {
            let _ = fs::remove_file(place);
        }
    }
}

/// Does so for every tail in this user's own folders. It is for a host with no launcher.
pub fn complete_all_logs() {
    let user = rustix::process::geteuid().as_raw();
    // A job's folder is left out: a container chooses the paths in its tails.
    for own in ROOTS.map(|root| folder_of(root, user)).into_iter().filter(|own| is_private(own, user)) {
        for place in fs::read_dir(own).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let Some(tail) = open_if_ended(&place) else { continue };
            let log = tail.header.as_bytes()[LOG_PATH].split(|&byte| byte == 0).next().unwrap_or_default();
            complete_log(Path::new(OsStr::from_bytes(log)));
            if is_expired(&place) {
                let _ = fs::remove_file(place);
            }
        }
    }
}

fn open_if_ended(place: &Path) -> Option<LogReader> {
    if !fs::symlink_metadata(place).ok()?.is_file() {
        return None;
    }
    let mut tail = LogReader::open(place).ok()?;
    let identity = tail.preamble().identity;
    // A forked child holds its parent's lock, and an exec keeps its pid.
    let has_ended = identity.liveness() == Liveness::Ended || tail.lock() == Lock::Free;
    (has_ended && tail.refresh().is_ok()).then_some(tail)
}

/// A log that a container's user made is theirs, in a folder that is ours. A copy then takes its place.
fn open_to_complete(log: &Path) -> io::Result<File> {
    let open = |access| rustix::fs::open(log, access | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    match open(OFlags::WRONLY) {
        Err(rustix::io::Errno::ACCESS) => {}
        opened => return Ok(opened?.into()),
    }
    let mut theirs = File::from(open(OFlags::RDONLY)?);
    check_size_limit(theirs.metadata()?.len())?;
    let name = log.file_stem().unwrap_or_default().display();
    let draft = log.with_file_name(format!(".{name}-{}.draft", std::process::id()));
    let mut ours = File::create_new(&draft)?;
    // Between two files, `io::copy` calls `copy_file_range`, and the recorder would need glibc 2.27.
    let theirs: &mut dyn io::Read = &mut theirs;
    if let Err(error) = io::copy(theirs, &mut ours).and_then(|_| fs::rename(&draft, log)) {
        let _ = fs::remove_file(draft);
        return Err(error);
    }
    Ok(ours)
}

/// Any part of this can be done twice, or stop half way, and leave a sound log.
fn copy(tail: &LogReader, log: &Path) -> io::Result<()> {
    let log = open_to_complete(log)?;
    // A log that has stopped has no room for more, and needs only its counts of what was dropped.
    if tail.status(Status::StoppedAt) != 0 {
        return log.write_all_at(&tail.header.as_bytes()[STATUS_OFFSET..], STATUS_OFFSET as u64);
    }
    check_size_limit(tail.status(Status::Length))?;
    let page = u64::from(tail.preamble().header_bytes);
    let (mut slot, mut label): (u64, Label) = (page, [0; 2]);
    while tail.file.read_exact_at(label.as_mut_bytes(), slot).is_ok()
        && let [offset, bytes] = label
        && (1..=MAX_CHUNK as u64).contains(&bytes)
    {
        let mut chunk = vec![0_u64; bytes as usize / 8];
        tail.file.read_exact_at(chunk.as_mut_bytes(), slot + page)?;
        slot += page + bytes;
        if let Some((head, records)) = chunk.split_first_chunk::<CHUNK_HEAD_WORDS>()
            && (page..tail.status(Status::Length)).contains(&offset)
            && ChunkHead::decode(head).is_some()
        {
            log.write_all_at(records.as_bytes(), offset + size_of_val(head) as u64)?;
            log.write_all_at(head.as_bytes(), offset)?;
        }
    }
    if log.metadata()?.len() < tail.status(Status::Length) {
        log.set_len(tail.status(Status::Length))?;
    }
    let mut header = *tail.header;
    header[Status::SeenAt.word()] = std::mem::take(&mut header[Status::WrittenUpTo.word()]);
    header.as_mut_bytes()[LOG_PATH].fill(0);
    let mut preamble = Preamble { mapped: 1, ..*tail.preamble() };
    preamble.check = preamble.expected_check();
    header.as_mut_bytes()[..size_of::<Preamble>()].copy_from_slice(preamble.as_bytes());
    log.write_all_at(header.as_bytes(), 0)
}
