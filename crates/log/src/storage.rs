//! The room on a disk that logs must leave free for the program.
#![forbid(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::StatVfs;
use rustix::io::Errno;
use warplight_core::config::Storage;

/// The most that a launcher reserves, and what is reserved with no launcher.
const LARGEST_RESERVE: u64 = 4 << 30;
const DEFAULT_RESERVE: u64 = 256 << 20;
/// A log may always have this much, so that it can say who wrote it and why it stopped.
const ALWAYS_ALLOWED: u64 = 32 << 10;
/// This many logs can grow at once between their looks at the free space, and leave the reserve whole.
const WRITERS: u64 = 256;
/// Even inside the reserve, a log may have one part in this many of what is free.
const SMALL_LOG_SHARE: u64 = 64;
const MOST_BETWEEN_LOOKS: u64 = 16 << 20;

/// The reserve of a job that begins now: the user's figure, or half of what is free. Every process is
/// told this one figure, since each taking half of what it finds would leave nothing. For jobs that
/// follow each other, it is never less than the disk's own.
pub fn reserve_in(folder: &Path) -> Option<u64> {
    if let Some(given) = Storage::from_environment().reserve {
        return Some(given);
    }
    let least = default_reserve(&rustix::fs::statvfs(folder).ok()?);
    Some((free_in(folder)? / 2).clamp(least, LARGEST_RESERVE))
}

/// Whether a file can grow by this much and leave the reserve whole.
pub fn has_room(storage: &Storage, file: &File, bytes: u64) -> bool {
    match rustix::fs::fstatvfs(file) {
        Ok(disk) if disk.f_blocks != 0 => {
            let reserve = storage.reserve.unwrap_or_else(|| default_reserve(&disk));
            free_bytes(&disk) >= reserve.saturating_add(bytes)
        }
        _ => true,
    }
}

/// `None` if the file system does not say.
pub fn free_in(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    (disk.f_blocks != 0).then(|| free_bytes(&disk))
}

pub(crate) fn free_bytes(disk: &StatVfs) -> u64 {
    disk.f_bavail.saturating_mul(disk.f_frsize)
}

/// The reserve of a process that was told none.
fn default_reserve(disk: &StatVfs) -> u64 {
    (disk.f_blocks.saturating_mul(disk.f_frsize) / 4).min(DEFAULT_RESERVE)
}

/// Keeps one log out of the reserve, which is for the program's own files and for the conversion.
pub(crate) struct Allowance {
    reserve: Option<u64>,
    /// The length at which to look at the free space again. On a network that takes a round trip.
    next_look: u64,
}

impl Allowance {
    pub fn new(reserve: Option<u64>) -> Self {
        Self { reserve, next_look: ALWAYS_ALLOWED }
    }

    pub fn check(&mut self, file: &File, length: u64) -> io::Result<()> {
        if length < self.next_look {
            return Ok(());
        }
        let spare = match rustix::fs::fstatvfs(file) {
            Ok(disk) if disk.f_blocks != 0 => {
                let reserve = self.reserve.unwrap_or_else(|| default_reserve(&disk)).max(length / 2);
                match free_bytes(&disk).checked_sub(reserve) {
                    Some(spare) => spare,
                    None if length < free_bytes(&disk) / SMALL_LOG_SHARE => 0,
                    None => return Err(Errno::NOSPC.into()),
                }
            }
            _ => u64::MAX,
        };
        self.next_look = length + (spare / WRITERS).min(MOST_BETWEEN_LOOKS);
        Ok(())
    }
}
