//! Who wrote a log, in enough detail to prove later that the writer has ended.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::process::Pid;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::procfs::{self, Stat};

/// One process image. Unknown values are zero, and texts are padded with zeros.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Identity {
    pub pid: u32,
    pub parent_pid: u32,
    /// Negative outside a multi-rank job.
    pub rank: i64,
    /// When this image began to record, in nanoseconds since the Unix epoch.
    pub began_ns: i64,
    /// When the process was forked, in the kernel's ticks since boot.
    pub forked_at: u64,
    pub pid_namespace: u64,
    pub time_namespace: u64,
    pub boot_id: [u8; 40],
    pub host: [u8; 64],
    pub command: [u8; 256],
}

/// What can be proved about a process from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Running,
    Ended,
    /// It ran on this kernel, in another PID namespace.
    OtherNamespace,
    /// It ran on another machine, or before a reboot.
    OtherHost,
}

impl Identity {
    pub fn of_this_process() -> Self {
        let rank = crate::ranks::of_this_process().map(i64::from);
        let program = std::env::args_os().next().unwrap_or_default();
        let command = Path::new(&program).file_name().unwrap_or_default();
        Self {
            pid: std::process::id(),
            parent_pid: std::os::unix::process::parent_id(),
            rank: rank.unwrap_or(-1),
            began_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64,
            forked_at: Stat::read("self").map_or(0, |stat| stat.forked_at),
            pid_namespace: namespace("pid"),
            time_namespace: namespace("time"),
            boot_id: boot_id(),
            host: padded(rustix::system::uname().nodename().to_bytes()),
            command: padded(command.as_bytes()),
        }
    }

    /// A child of this process, as far as [`Identity::liveness`] cares.
    pub fn of_child(pid: u32) -> Self {
        let forked_at = Stat::read(pid).map_or(0, |stat| stat.forked_at);
        Self { pid, forked_at, ..Self::of_this_process() }
    }

    /// What tells it from other processes with its host and pid, if that is known.
    pub fn instance(&self) -> Option<String> {
        (self.forked_at != 0).then(|| format!("{:x}-{:x}", self.pid_namespace, self.forked_at))
    }

    pub fn to_bytes(&self) -> &[u8] {
        self.as_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::read_from_bytes(bytes).ok()
    }

    /// Whether a signal or a debugger has stopped it, as far as can be seen from here.
    pub fn is_stopped(&self) -> bool {
        self.liveness() == Liveness::Running && Stat::read(self.pid).is_some_and(|stat| stat.is_stopped)
    }

    pub fn host(&self) -> String {
        unpadded(&self.host)
    }

    pub fn command(&self) -> String {
        unpadded(&self.command)
    }

    /// A file name that no other image has, even one with the same pid.
    pub fn id(&self) -> String {
        let host = self.host().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        format!("{host}-{}-{:x}", self.pid, self.began_ns)
    }

    pub fn liveness(&self) -> Liveness {
        if self.boot_id[0] == 0 || self.boot_id != boot_id() {
            return Liveness::OtherHost;
        }
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        let ours = self.pid_namespace != 0 && self.pid_namespace == namespace("pid");
        let Some(pid) = pid.filter(|_| ours) else {
            return Liveness::OtherNamespace;
        };
        if rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH) {
            return Liveness::Ended;
        }
        // A time namespace shifts the fork times that /proc shows.
        let comparable = self.forked_at != 0 && self.time_namespace == namespace("time");
        if !procfs::is_ours() {
            return Liveness::Running;
        }
        match Stat::read(self.pid) {
            Some(stat) if stat.is_dead || comparable && stat.forked_at != self.forked_at => Liveness::Ended,
            _ => Liveness::Running,
        }
    }
}

fn namespace(kind: &str) -> u64 {
    fs::metadata(format!("/proc/self/ns/{kind}")).map_or(0, |meta| meta.ino())
}

fn boot_id() -> [u8; 40] {
    padded(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default())
}

pub fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
}

fn unpadded(text: &[u8]) -> String {
    String::from_utf8_lossy(text).trim_end_matches('\0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_has_ended_only_where_that_can_be_proved() {
        let me = Identity::of_this_process();
        assert_eq!(me.liveness(), Liveness::Running);
        let reused_pid = Identity { forked_at: me.forked_at + 1, ..me };
        assert_eq!(reused_pid.liveness(), Liveness::Ended);
        let contained = Identity { pid_namespace: 1, ..reused_pid };
        assert_eq!(contained.liveness(), Liveness::OtherNamespace);
        let remote = Identity { boot_id: [b'x'; 40], ..reused_pid };
        assert_eq!(remote.liveness(), Liveness::OtherHost);
    }

    #[test]
    fn an_id_is_a_plain_file_name_whatever_the_host_is_called() {
        let me = Identity { host: padded(b"../a b.c"), pid: 7, began_ns: 255, ..Identity::of_this_process() };
        assert_eq!(me.id(), "___a_b_c-7-ff");
    }
}
