//! Growing a file and writing to it, in ways that raise no signal.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::FallocateFlags;

use crate::format::MAX_CHUNK;
use crate::{Mapping, check_size_limit};

static ZEROS: [u8; MAX_CHUNK] = [0; MAX_CHUNK];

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

pub(crate) fn reserve(file: &File, offset: u64, bytes: usize) -> io::Result<Mapping> {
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

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    check_size_limit(offset + bytes.len() as u64)?;
    file.write_all_at(bytes, offset)
}
