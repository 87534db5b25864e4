//! Memory mappings, seen as atomic words so that sharing them takes no further `unsafe`.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{self, MapFlags, ProtFlags};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Whole pages of readable and writable memory.
pub struct Mapping {
    start: *mut c_void,
    bytes: usize,
}

// SAFETY: the memory is reached only through atomics, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeroed private memory. Unlike an allocation, its failure does not abort.
    pub fn anonymous(bytes: usize) -> io::Result<Self> {
        let anywhere = std::ptr::null_mut();
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { mm::mmap_anonymous(anywhere, bytes, READ_WRITE, MapFlags::PRIVATE) }?;
        Ok(Self { start, bytes })
    }

    /// A part of `file`, whose blocks must exist: touching a hole on a full disk raises SIGBUS.
    pub(crate) fn shared(file: &File, offset: u64, bytes: usize) -> io::Result<Self> {
        let anywhere = std::ptr::null_mut();
        // SAFETY: as in `anonymous`. Other processes may write the pages, which atomics allow.
        let start = unsafe { mm::mmap(anywhere, bytes, READ_WRITE, MapFlags::SHARED, file, offset) }?;
        Ok(Self { start, bytes })
    }

    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the pages are aligned, initialised, and mapped until `self` is dropped.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes / 8) }
    }

    /// Writes some of the words to a file, with no copy on the way.
    pub(crate) fn write_to(&self, words: Range<usize>, file: &File, offset: u64) -> io::Result<()> {
        let words = &self.words()[words];
        crate::check_size_limit(offset + size_of_val(words) as u64)?;
        // SAFETY: the bytes are those of live words, and only the kernel reads them.
        file.write_all_at(
            unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) },
            offset,
        )
    }

    /// Takes all the page faults in one call. Kernels before 5.14 take them one by one later.
    pub(crate) fn populate(&self) {
        #[cfg(target_os = "linux")]
        self.advise(mm::Advice::LinuxPopulateWrite);
    }

    /// Makes a forked child see zeros here, even after a raw `clone`. It needs Linux 4.14.
    pub fn wipe_on_fork(&self) {
        #[cfg(target_os = "linux")]
        self.advise(mm::Advice::LinuxWipeOnFork);
    }

    /// Moves contents that will not change again out of memory and into `file`, at the same
    /// address. Readers on other threads never notice.
    pub fn move_to(&self, file: &File) -> io::Result<()> {
        crate::check_size_limit(self.bytes as u64)?;
        let words = self.words().iter();
        let bytes: Vec<u8> = words.flat_map(|word| word.load(Ordering::Relaxed).to_ne_bytes()).collect();
        file.write_all_at(&bytes, 0)?;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: this atomically replaces our own pages with ones of equal contents and rights.
        unsafe { mm::mmap(self.start, self.bytes, READ_WRITE, flags, file, 0) }?;
        Ok(())
    }

    /// Gives back the memory. What [`Mapping::move_to`] has not put in a file reads as zeros afterwards.
    pub fn evict(&self) {
        #[cfg(target_os = "linux")]
        self.advise(mm::Advice::LinuxDontNeed);
    }

    #[cfg(target_os = "linux")]
    fn advise(&self, advice: mm::Advice) {
        // SAFETY: the range is ours and stays mapped, and atomics are valid with any contents.
        let _ = unsafe { mm::madvise(self.start, self.bytes, advice) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no borrow from `words` outlives `self`.
        let _ = unsafe { mm::munmap(self.start, self.bytes) };
    }
}

const TMPFS: u32 = 0x0102_1994;
const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
const OVERLAY: u32 = 0x794c_7630;
const BTRFS: u32 = 0x9123_683e;
const ZFS: u32 = 0x2fc1_2fc1;

fn file_system(file: &File) -> u32 {
    rustix::fs::fstatfs(file).map_or(0, |fs| fs.f_type as u32)
}

/// Whether `file` is on a file system that reserves blocks and never stalls a page fault on a network.
pub fn suits_mappings(file: &File) -> bool {
    match file_system(file) {
        TMPFS | EXT4 | XFS => true,
        OVERLAY => is_on_ext4(file),
        _ => false,
    }
}

/// Whether `file` is on a local file system where even overwriting it may need room. On a full one, a
/// write through a mapping raises SIGBUS.
pub fn copies_on_write(file: &File) -> bool {
    [BTRFS, ZFS, OVERLAY].contains(&file_system(file)) && !suits_mappings(file)
}

/// An overlay hides the type of its upper layer, which may be btrfs or ZFS. It does show a file's
/// flags, and only ext4 sets the one for extents.
#[cfg(target_os = "linux")]
fn is_on_ext4(file: &File) -> bool {
    const EXTENTS: u32 = 0x8_0000;
    rustix::fs::ioctl_getflags(file).is_ok_and(|flags| flags.bits() & EXTENTS != 0)
}

#[cfg(not(target_os = "linux"))]
fn is_on_ext4(_: &File) -> bool {
    false
}
