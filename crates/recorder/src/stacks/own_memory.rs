//! Reading this process's memory: directly where it is known to be there, and otherwise through the kernel.
#![allow(unsafe_code)]

use std::ops::Range;

use warplight_stacks::memory::{Memory, Remote};

/// Nothing is mapped in the first page, so a null pointer with an offset falls there.
const LOWEST_ADDRESS: u64 = 4096;

pub struct OwnMemory {
    direct: Range<u64>,
}

impl OwnMemory {
    pub fn checked() -> Self {
        Self { direct: 0..0 }
    }

    /// # Safety
    /// Every read within `direct` must be of mapped memory, for as long as this lives.
    pub unsafe fn direct_within(direct: Range<u64>) -> Self {
        Self { direct: direct.start.max(LOWEST_ADDRESS)..direct.end }
    }
}

impl Memory for OwnMemory {
    #[inline(always)]
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        if address < self.direct.start || address.checked_add(into.len() as u64)? > self.direct.end {
            return read_checked(address, into);
        }
        // SAFETY: whoever made this vouches for the source, and `into` is a separate, live buffer.
        unsafe { std::ptr::copy_nonoverlapping(address as *const u8, into.as_mut_ptr(), into.len()) };
        Some(())
    }
}

#[cold]
fn read_checked(address: u64, into: &mut [u8]) -> Option<()> {
    Remote::of_this_process().read(address, into)
}
