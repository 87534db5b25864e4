//! The agent's system calls: a pseudo-terminal, waiting on descriptors, and signals.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::termios::{self, InputModes, OptionalActions, OutputModes, Winsize};

use crate::wire::Size;

const F_SETSIG: libc::c_int = 10;

pub struct Pty {
    pub master: File,
    /// Held open, so that the master never reads as closed while the command could still write.
    pub slave: File,
}

impl Pty {
    pub fn open(size: Size) -> io::Result<Self> {
        let open =
            |path: &OsStr| File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path);
        let master = open("/dev/ptmx".as_ref())?;
        // SAFETY: the descriptor is open. The name is in a static buffer, and we have only one thread.
        let name = unsafe {
            let unlocked = libc::unlockpt(master.as_raw_fd()) == 0;
            let name = libc::ptsname(master.as_raw_fd());
            (unlocked && !name.is_null())
                .then(|| CStr::from_ptr(name))
                .ok_or_else(io::Error::last_os_error)?
        };
        let pty = Self { slave: open(OsStr::from_bytes(name.to_bytes()))?, master };
        // The user's own terminal puts a carriage return before each newline.
        let mut mode = termios::tcgetattr(&pty.slave)?;
        mode.output_modes -= OutputModes::ONLCR;
        mode.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&pty.slave, OptionalActions::Now, &mode)?;
        pty.resize(size);
        Ok(pty)
    }

    pub fn resize(&self, size: Size) {
        let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = termios::tcsetwinsize(&self.master, size);
    }

    pub fn foreground(&self) -> Option<i32> {
        // SAFETY: the descriptor is open.
        Some(unsafe { libc::tcgetpgrp(self.master.as_raw_fd()) }).filter(|&group| group > 0)
    }
}

/// Makes the command lead a session, with `pty` as its terminal. That must outlive the spawn.
pub fn in_own_session(command: &mut Command, pty: Option<&Pty>) {
    let terminal = pty.map(|pty| pty.slave.as_raw_fd());
    // SAFETY: the closure makes only system calls, which take only numbers.
    unsafe {
        command.pre_exec(move || {
            libc::setsid();
            terminal.map(|terminal| libc::ioctl(terminal, libc::TIOCSCTTY as _, 0));
            Ok(())
        })
    };
}

pub fn signal(pid: u32, number: i32) {
    // SAFETY: the call takes only numbers.
    unsafe { libc::kill(pid as libc::pid_t, number) };
}

/// Signals a group as a terminal does, from the kernel. The launcher passes on what a process sends
/// it, so after `killpg` its program would get each Ctrl-C twice. A pipe that has become readable
/// makes the kernel send any signal to any group.
pub fn signal_as_terminal(group: i32, number: i32) {
    let through_pipe = || {
        let (reader, mut writer) = io::pipe().ok()?;
        let requests = [(libc::F_SETOWN, -group), (F_SETSIG, number), (libc::F_SETFL, libc::O_ASYNC)];
        // SAFETY: the descriptor is open, and these requests take only numbers.
        let armed = requests
            .iter()
            .all(|&(what, value)| unsafe { libc::fcntl(reader.as_raw_fd(), what, value) } != -1);
        let sent = armed && writer.write_all(b"!").is_ok();
        // First, because the writer's closing would be a second signal.
        drop(reader);
        sent.then_some(())
    };
    if through_pipe().is_none() {
        // SAFETY: the call takes only numbers.
        unsafe { libc::killpg(group, number) };
    }
}

pub fn set_blocking(file: impl AsFd, blocking: bool) -> io::Result<()> {
    let mut remote = fcntl_getfl(&file)?;
    remote.set(OFlags::NONBLOCK, !blocking);
    Ok(fcntl_setfl(&file, remote)?)
}

/// Waits until one of them can be read or written without waiting, or has closed.
pub fn wait(to_read: &[RawFd], to_write: &[RawFd], time_limit: Duration) {
    let watch = |events| move |&fd: &RawFd| libc::pollfd { fd, events, revents: 0 };
    let mut watched: Vec<_> =
        to_read.iter().map(watch(libc::POLLIN)).chain(to_write.iter().map(watch(libc::POLLOUT))).collect();
    // SAFETY: the list is live, and of that length.
    unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, time_limit.as_millis() as _) };
}
