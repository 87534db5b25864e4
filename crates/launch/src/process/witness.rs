//! A second process that only notes the signals that it gets.
//!
//! Nothing tells a process whether a signal was sent to it alone, to its group, or to each process of its
//! job. In the last two cases the program has had the signal too, and so has this process.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::c_int;
use rustix::time::{ClockId, clock_gettime};

/// Only a witness that somebody has stopped takes this long.
const TIMEOUT: Duration = Duration::from_secs(1);
/// The launcher asks with the last real-time signal, which is taken after all others that wait.
const QUESTION: c_int = 64;
/// In place of a signal's number: all that came before the question has been sent.
const ANSWERED: i64 = 0;

pub struct Witness {
    pub pid: u32,
    socket: UnixStream,
    unanswered: u32,
}

pub struct Sighting {
    pub number: c_int,
    /// By [`now`].
    pub time: Duration,
}

pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Witness {
    pub fn start(command: &[OsString]) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self { pid: process::start(command, theirs)?, socket, unanswered: 0 })
    }

    /// The signals that processes have sent it since the last call.
    pub fn sightings(&mut self) -> Vec<Sighting> {
        crate::signals::send(self.pid, QUESTION);
        self.unanswered += 1;
        let (mut found, mut record) = (Vec::new(), [[0; 8]; 2]);
        while self.unanswered > 0 && self.socket.read_exact(record.as_flattened_mut()).is_ok() {
            match record.map(i64::from_ne_bytes) {
                [ANSWERED, _] => self.unanswered -= 1,
                [number, time] => {
                    found.push(Sighting { number: number as c_int, time: Duration::from_nanos(time as u64) });
                }
            }
        }
        found
    }

    pub fn leave_group(&self) {
        // SAFETY: the call takes only numbers.
        unsafe { libc::setpgid(self.pid as libc::pid_t, 0) };
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        crate::signals::send(self.pid, libc::SIGKILL);
        #[cfg(target_os = "linux")]
        // SAFETY: a null status is allowed.
        unsafe {
            libc::waitpid(self.pid as libc::pid_t, std::ptr::null_mut(), libc::__WALL)
        };
    }
}

#[cfg(not(target_os = "linux"))]
mod process {
    use super::*;

    pub fn start(_: &[OsString], _: UnixStream) -> io::Result<u32> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(target_os = "linux")]
mod process {
    use std::ffi::CStr;
    use std::fs::File;
    use std::io::Write;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::FileExt;

    use warplight_core::procfs::Stat;

    use super::*;
    use crate::signals;

    const NAME: &CStr = c"signal-witness";

    pub fn start(command: &[OsString], socket: UnixStream) -> io::Result<u32> {
        let (title, launcher) = (title(command), std::process::id() as libc::pid_t);
        // SAFETY: with no flags this is a fork, and the child allocates nothing and never returns. It has
        // no exit signal either, which hides it from `wait`: that can still say that no child is left.
        match unsafe { libc::syscall(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                if let Some((address, text)) = &title
                    && let Ok(memory) = File::options().write(true).open("/proc/self/mem")
                {
                    let _ = memory.write_all_at(text, *address);
                }
                run(launcher, socket)
            }
            pid => Ok(pid as u32),
        }
    }

    /// Where the command line lies in memory, and what to put there. `pkill -f` then picks the witness
    /// when it picks the program, and not when it picks only the launcher.
    fn title(command: &[OsString]) -> Option<(u64, Vec<u8>)> {
        let std::ops::Range { start, end } = Stat::read("self")?.command_line?;
        let mut text = NAME.to_bytes_with_nul().to_vec();
        for word in command {
            text.extend(word.as_bytes());
            text.push(0);
        }
        text.resize(end.checked_sub(start + 1)? as usize, 0);
        Some((start, text))
    }

    fn run(launcher: libc::pid_t, mut socket: UnixStream) -> ! {
        let all = signals::set_of(signals::all());
        // SAFETY: the calls take numbers and live locals, and zeros are a valid `siginfo_t`.
        unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            libc::prctl(libc::PR_SET_NAME, NAME.as_ptr());
            // This hides its executable, by which `pidof PATH` and `killall PATH` would pick it with the launcher.
            libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            for descriptor in 0..=2 {
                libc::close(descriptor);
            }
            while libc::getppid() == launcher {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                let number = libc::sigwaitinfo(&all, &mut info);
                if number > 0 && info.si_code <= 0 {
                    let number = if info.si_pid() == launcher { ANSWERED } else { number.into() };
                    let record = [number, now().as_nanos() as i64].map(i64::to_ne_bytes);
                    let _ = socket.write_all(record.as_flattened());
                }
            }
            libc::_exit(0)
        }
    }
}
