//! The client's signals. They are blocked, and one thread takes them. Only POSIX calls are used,
//! since the client may be a Mac.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;

use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTTIN, SIGUSR1, SIGUSR2, SIGWINCH, c_int};
pub use warplight_launch::signals::{ENDING, die_of};
use warplight_launch::signals::{is_ignored, set_of};

/// What a terminal sends to all of its foreground group.
const FROM_TERMINAL: [c_int; 3] = [SIGHUP, SIGINT, SIGQUIT];
/// The signals that a Mac numbers differently: the number here, and Linux's.
const RENUMBERED: [(c_int, c_int); 4] = [(SIGUSR1, 10), (SIGUSR2, 12), (libc::SIGBUS, 7), (libc::SIGSYS, 31)];

pub struct Blocked(libc::sigset_t);

impl Blocked {
    /// Must come before any thread starts. What `nohup` and the like have ignored stays ignored.
    pub fn begin() -> Self {
        let forwarded = ENDING.into_iter().chain([SIGUSR1, SIGUSR2, SIGALRM]);
        let watched = set_of(forwarded.filter(|&number| !is_ignored(number)).chain([SIGWINCH, SIGCONT]));
        mask(libc::SIG_BLOCK, &watched);
        // Reading the terminal from the background then fails, where it would have stopped us.
        mask(libc::SIG_BLOCK, &set_of([SIGTTIN]));
        Self(watched)
    }

    pub fn next(&self) -> c_int {
        let mut number = 0;
        // SAFETY: the set and the number are live.
        while unsafe { libc::sigwait(&self.0, &mut number) } != 0 {}
        number
    }
}

/// Keeps Ctrl-C from ending `ssh`, which must still bring the report back. With a terminal it has to
/// stay in our process group, to ask for passwords.
pub fn shield(ssh: &mut Command, has_terminal: bool) {
    if !has_terminal {
        ssh.process_group(0);
    }
    let deaf = if has_terminal { &FROM_TERMINAL[..] } else { &[] };
    // SAFETY: the closure makes only calls that are safe between fork and exec. The signals are both
    // blocked and ignored, because a wrapper's shell undoes the one and a multiplexing ssh the other.
    unsafe {
        ssh.pre_exec(move || {
            mask(libc::SIG_SETMASK, &set_of(deaf.iter().copied()));
            deaf.iter().for_each(|&number| _ = libc::signal(number, libc::SIG_IGN));
            Ok(())
        })
    };
}

pub fn to_linux(number: c_int) -> c_int {
    RENUMBERED.iter().find(|(here, _)| *here == number).map_or(number, |(_, linux)| *linux)
}

pub fn from_linux(number: c_int) -> c_int {
    RENUMBERED.iter().find(|(_, linux)| *linux == number).map_or(number, |(here, _)| *here)
}

fn mask(how: c_int, set: &libc::sigset_t) {
    // SAFETY: the set is live, and the old one is not asked for.
    unsafe { libc::pthread_sigmask(how, set, null_mut()) };
}
