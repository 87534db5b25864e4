//! The launcher's signals. It installs no handler: it blocks them and takes them one at a time.
#![allow(unsafe_code)]

use std::process::ExitCode;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, c_int};
use warplight_report::Exit;

/// Signals that ask a program to end.
pub const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// Up to this number, two of a signal that wait together count as one.
pub const LAST_STANDARD: c_int = 31;

/// Rust ignores SIGPIPE before `main`, so how we found it must be noted earlier still.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
#[used]
#[cfg(target_os = "linux")]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(is_ignored(SIGPIPE), Ordering::Relaxed);
    }
    note
};

#[derive(Clone, Copy)]
pub struct Signals {
    watched: libc::sigset_t,
    original_mask: libc::sigset_t,
    child_was_ignored: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Received {
    pub number: c_int,
    /// `None` if it came from the kernel, as a terminal's do.
    pub sender: Option<u32>,
}

impl Signals {
    /// Blocks every signal but the two that stop a background job at its terminal. A real fault still
    /// ends the launcher, and a file size limit is a plain error.
    pub fn block() -> Self {
        let watched = set_of(all().filter(|number| ![SIGTTIN, SIGTTOU].contains(number)));
        let (child_was_ignored, mut original_mask) = (is_ignored(SIGCHLD), set_of([]));
        // SAFETY: the sets are live locals. An ignored SIGCHLD would throw away exit statuses.
        unsafe {
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &watched, &mut original_mask);
        }
        Self { watched, original_mask, child_was_ignored }
    }

    /// In the program's process, just before its exec: everything as the launcher found it.
    pub fn restore(&self) {
        let ignored =
            [(SIGCHLD, self.child_was_ignored), (SIGPIPE, PIPE_WAS_IGNORED.load(Ordering::Relaxed))];
        // SAFETY: ignoring needs no handler, and the set is live.
        unsafe {
            for (number, _) in ignored.into_iter().filter(|(_, ignored)| *ignored) {
                libc::signal(number, libc::SIG_IGN);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &self.original_mask, null_mut());
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn next(&self, _: Duration) -> Option<Received> {
        let _ = self.watched;
        unreachable!("only Linux launches programs")
    }

    #[cfg(target_os = "linux")]
    pub fn next(&self, time_limit: Duration) -> Option<Received> {
        let time_limit =
            libc::timespec { tv_sec: time_limit.as_secs() as _, tv_nsec: time_limit.subsec_nanos().into() };
        // SAFETY: zeros are a valid `siginfo_t`, and a signal that a process sent has a pid.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let number = libc::sigtimedwait(&self.watched, &mut info, &time_limit);
            (number > 0)
                .then(|| Received { number, sender: (info.si_code <= 0).then(|| info.si_pid() as u32) })
        }
    }

    /// Stops the launcher as Ctrl-Z does, if `program_is_stopped`. Returns once it has been continued.
    pub fn stop_if(&self, program_is_stopped: impl Fn() -> bool) {
        let stop = set_of([SIGTSTP]);
        // SAFETY: the calls take only numbers and a live local.
        unsafe {
            // It waits while it is blocked, and a SIGCONT that comes after the check cancels it.
            libc::raise(SIGTSTP);
            if !program_is_stopped() {
                // Ignoring a signal discards it.
                libc::signal(SIGTSTP, libc::signal(SIGTSTP, libc::SIG_IGN));
                return;
            }
            libc::sigprocmask(libc::SIG_UNBLOCK, &stop, null_mut());
            libc::sigprocmask(libc::SIG_BLOCK, &stop, null_mut());
        }
    }

    /// Lets a further Ctrl-C or SIGTERM end the launcher. Any reader can finish its work.
    pub fn allow_interruption(&self) {
        while self.next(Duration::ZERO).is_some() {}
        // SAFETY: the set is a live local.
        unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([SIGINT, SIGTERM, SIGTSTP]), null_mut()) };
    }
}

pub fn send(pid: u32, number: c_int) {
    // SAFETY: the call takes only numbers.
    unsafe { libc::kill(pid as libc::pid_t, number) };
}

pub fn send_to_group(group: u32, number: c_int) {
    // SAFETY: the call takes only numbers.
    unsafe { libc::killpg(group as libc::pid_t, number) };
}

/// The group of `pid`, if that is not ours. Like a session, a group whose leader is outside our PID
/// namespace has the id 0, which rustix's calls cannot return.
pub fn other_group(pid: u32) -> Option<u32> {
    // SAFETY: the calls take only numbers.
    let (group, own) = unsafe { (libc::getpgid(pid as libc::pid_t), libc::getpgrp()) };
    (group > 0 && group != own).then_some(group as u32)
}

pub fn leads_group() -> bool {
    // SAFETY: the calls take no argument.
    unsafe { libc::getpgrp() == libc::getpid() }
}

pub fn all() -> impl Iterator<Item = c_int> {
    let standard = 1..=LAST_STANDARD;
    #[cfg(target_os = "linux")]
    let standard = standard.chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    standard
}

pub fn leads_session() -> bool {
    // SAFETY: the calls take only numbers.
    unsafe { libc::getsid(0) == libc::getpid() }
}

/// Ends as the program did, but with no core dump to overwrite the program's.
pub fn die_of(number: c_int) {
    // SAFETY: these take only numbers and a live local, and the default action needs no handler.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        #[cfg(not(target_os = "linux"))]
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(number, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of([number]), null_mut());
        libc::raise(number);
    }
}

pub fn is_ignored(number: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and a null new action changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn set_of(numbers: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeros are an empty set, which is a live local.
    unsafe {
        let mut set = std::mem::zeroed();
        for number in numbers {
            libc::sigaddset(&mut set, number);
        }
        set
    }
}

/// Ends as a program did, or gives the status to end with.
pub fn exit_like(exit: Exit) -> ExitCode {
    match exit {
        Exit::Code(code) => (code as u8).into(),
        Exit::Signal(number) => {
            die_of(number);
            (128 + number as u8).into()
        }
    }
}
