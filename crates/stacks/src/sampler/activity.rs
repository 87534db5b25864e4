//! What `/proc/TID/syscall` says of a thread.

use std::fs;

use crate::native::Registers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// On a core, or waiting for one.
    Running,
    Blocked(Wait),
    /// It only waits to be reaped.
    Ended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    /// The system call's number and its first argument. Outside a call the number is negative.
    call: Option<(i64, u64)>,
    stack: u64,
    instruction: u64,
}

impl Activity {
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number = match words.next()? {
            "running" => return Some(Self::Running),
            number => number.parse().ok()?,
        };
        let hexadecimal = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let instruction = hexadecimal(words.next_back()?)?;
        let stack = hexadecimal(words.next_back()?)?;
        let call = Some((number, words.next().and_then(hexadecimal).unwrap_or(0)));
        Some(if stack == 0 { Self::Ended } else { Self::Blocked(Wait { call, stack, instruction }) })
    }
}

impl Wait {
    /// The address of the futex that the thread sleeps on.
    pub fn futex(&self) -> Option<u64> {
        self.call.filter(|(number, _)| *number == libc::SYS_futex).map(|(_, address)| address)
    }

    pub fn registers(&self) -> Option<Registers> {
        self.call?;
        Some(Registers { instruction: self.instruction, stack: self.stack, frame: None })
    }

    /// What it waits for, in a word or three. It names no file.
    pub fn describe(&self, pid: u32) -> String {
        let Some((number, first)) = self.call else { return String::new() };
        let words = match number {
            ..0 => "page fault",
            libc::SYS_futex => "lock",
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => "sleep",
            libc::SYS_ppoll | libc::SYS_pselect6 | libc::SYS_epoll_pwait => "poll",
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll | libc::SYS_select | libc::SYS_epoll_wait => "poll",
            #[cfg(target_arch = "x86_64")]
            libc::SYS_pause => "signal",
            libc::SYS_rt_sigtimedwait | libc::SYS_rt_sigsuspend => "signal",
            libc::SYS_wait4 | libc::SYS_waitid => "child process",
            libc::SYS_ioctl => "driver",
            libc::SYS_accept | libc::SYS_accept4 | libc::SYS_connect => "connection",
            libc::SYS_recvfrom | libc::SYS_recvmsg => "read from socket",
            libc::SYS_sendto | libc::SYS_sendmsg => "write to socket",
            libc::SYS_read | libc::SYS_readv | libc::SYS_pread64 => {
                return format!("read from {}", kind_of(pid, first));
            }
            libc::SYS_write | libc::SYS_writev | libc::SYS_pwrite64 => {
                return format!("write to {}", kind_of(pid, first));
            }
            libc::SYS_openat
            | libc::SYS_newfstatat
            | libc::SYS_getdents64
            | libc::SYS_fsync
            | libc::SYS_fdatasync => "file system",
            libc::SYS_flock | libc::SYS_fcntl => "file lock",
            libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_madvise => "memory mapping",
            _ => return format!("system call {number}"),
        };
        words.into()
    }
}

fn kind_of(pid: u32, descriptor: u64) -> &'static str {
    let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).unwrap_or_default();
    let kinds =
        [("pipe:", "pipe"), ("socket:", "socket"), ("anon_inode:", "event"), ("/dev/pts/", "terminal")];
    let found =
        kinds.iter().find(|(start, _)| target.as_os_str().as_encoded_bytes().starts_with(start.as_bytes()));
    found.map_or("file", |(_, kind)| kind)
}
