//! Reads that the kernel makes for us, and that therefore cannot fault.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Memory;

/// The memory of a process, which may be this one.
#[derive(Clone, Copy)]
pub struct Remote {
    pub pid: u32,
}

impl Remote {
    pub fn of_this_process() -> Self {
        Self { pid: std::process::id() }
    }

    /// Whether the kernel forbids us to read the process at all.
    pub fn is_refused(self) -> bool {
        let first_byte = 0..1;
        let refusal = self.copy(&[first_byte], &mut [0]).err().map(|error| error.kind());
        refusal == Some(io::ErrorKind::PermissionDenied)
    }

    /// Copies up to 1024 stretches end to end, and gives the number of bytes before the first that is unreadable.
    pub(super) fn copy(self, stretches: &[Range<u64>], into: &mut [u8]) -> io::Result<usize> {
        let vector = |stretch: &Range<u64>| libc::iovec {
            iov_base: stretch.start as *mut libc::c_void,
            iov_len: (stretch.end - stretch.start) as usize,
        };
        let remote: Vec<libc::iovec> = stretches.iter().map(vector).collect();
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        // SAFETY: the kernel writes only to `into`, and checks the other addresses itself.
        let copied = unsafe {
            libc::process_vm_readv(self.pid.cast_signed(), &local, 1, remote.as_ptr(), remote.len() as _, 0)
        };
        if copied >= 0 {
            return Ok(copied as usize);
        }
        let error = io::Error::last_os_error();
        // Emulators lack the call, and the default filter of Docker 20.10 refuses it but allows the file.
        match error.raw_os_error() {
            Some(libc::ENOSYS | libc::EPERM) => self.copy_from_file(stretches, into),
            _ => Err(error),
        }
    }

    fn copy_from_file(self, stretches: &[Range<u64>], into: &mut [u8]) -> io::Result<usize> {
        let file = File::open(format!("/proc/{}/mem", self.pid))?;
        let mut copied = 0;
        for stretch in stretches {
            let length = (stretch.end - stretch.start) as usize;
            if file.read_exact_at(&mut into[copied..copied + length], stretch.start).is_err() {
                break;
            }
            copied += length;
        }
        Ok(copied)
    }
}

impl Memory for Remote {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        let stretch = address..address.checked_add(into.len() as u64)?;
        (self.copy(&[stretch], into).ok()? == into.len()).then_some(())
    }
}
