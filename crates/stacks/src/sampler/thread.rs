//! One sampled thread: its state by the kernel's files, and its current run of equal samples.

use std::fs;

use warplight_core::procfs::Stat;
use warplight_core::tables::labels::ThreadState;

use super::activity::{Activity, Wait};
use super::proc_file::ProcFile;
use crate::python::{self, OtherThread};

/// A thread is often named just after it starts, so its name is read again at intervals that double up to this.
const MAX_NAME_INTERVAL_NS: i64 = 2_000_000_000;
const MAX_UNCHARGED_DELAY_NS: u64 = 200_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    pub state: ThreadState,
    pub blocked_on: String,
    pub stack: u32,
}

pub struct Run {
    pub observation: Observation,
    pub first: i64,
    pub last: i64,
    pub samples: u32,
}

pub enum Change {
    /// It is blocked, and has not run since the last look.
    None,
    Running,
    Runnable,
    Blocked(Wait),
    Ended,
}

pub struct Thread {
    /// Its folder in `/proc`, from the pid on.
    folder: String,
    /// As its own PID namespace counts.
    pub own_id: u32,
    pub name: String,
    pub seen_at: i64,
    name_due: i64,
    schedstat: ProcFile,
    syscall: ProcFile,
    /// False once that file has proved to be missing or forbidden.
    may_read_syscall: bool,
    /// Its time on a core, its time waiting for one, and its count of turns.
    counters: Option<[u64; 3]>,
    /// The waiting for a core that no sample stands for yet. The kernel adds a wait only when it is over.
    uncharged_delay: u64,
    last_look: i64,
    pub python: Option<(python::ThreadState, OtherThread)>,
    pub latest: Option<Observation>,
    pub run: Option<Run>,
}

impl Thread {
    pub fn new(pid: u32, id: u32, own_id: u32, keeps_files: bool, now: i64) -> Self {
        let folder = format!("{pid}/task/{id}");
        let file = |name: &str| ProcFile::new(format!("/proc/{folder}/{name}"), keeps_files);
        Self {
            own_id,
            name: String::new(),
            seen_at: now,
            name_due: now,
            schedstat: file("schedstat"),
            syscall: file("syscall"),
            may_read_syscall: true,
            counters: None,
            uncharged_delay: 0,
            last_look: now,
            python: None,
            latest: None,
            run: None,
            folder,
        }
    }

    /// Forgets what an `exec` has made untrue.
    pub fn restart(&mut self, now: i64) {
        self.seen_at = now;
        self.name_due = now;
        self.may_read_syscall = true;
        self.python = None;
        self.latest = None;
        self.update_name(now);
    }

    pub fn update_name(&mut self, now: i64) {
        if now >= self.name_due
            && let Ok(name) = fs::read(format!("/proc/{}/comm", self.folder))
        {
            self.name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
            self.name_due = now + (now - self.seen_at).min(MAX_NAME_INTERVAL_NS);
        }
    }

    pub fn look(&mut self, now: i64, may_read: bool) -> Change {
        let elapsed = (now - std::mem::replace(&mut self.last_look, now)).max(0).cast_unsigned();
        let counters = self.read_counters();
        let before = std::mem::replace(&mut self.counters, counters);
        let is_waiting =
            |latest: &Observation| matches!(latest.state, ThreadState::Blocked | ThreadState::Gil);
        if let Some((counters, before)) = counters.zip(before) {
            if counters == before && self.latest.as_ref().is_some_and(is_waiting) {
                self.uncharged_delay = 0;
                return Change::None;
            }
            let delay = self.uncharged_delay.saturating_add(counters[1].saturating_sub(before[1]));
            self.uncharged_delay = delay.min(MAX_UNCHARGED_DELAY_NS);
        }
        match self.activity(may_read) {
            Activity::Running if elapsed > 0 && self.uncharged_delay >= elapsed => {
                self.uncharged_delay -= elapsed;
                Change::Runnable
            }
            Activity::Running => Change::Running,
            Activity::Blocked(wait) => Change::Blocked(wait),
            Activity::Ended => Change::Ended,
        }
    }

    /// Whether it is blocked just as it was, so that its stack has not changed.
    pub fn is_still_in(&mut self, wait: Wait) -> bool {
        self.activity(true) == Activity::Blocked(wait)
    }

    /// `None` where the kernel keeps none.
    fn read_counters(&mut self) -> Option<[u64; 3]> {
        let mut buffer = [0; 96];
        let mut numbers = self.schedstat.read(&mut buffer).ok()?.split_whitespace();
        let mut next = || numbers.next()?.parse().ok();
        Some([next()?, next()?, next()?]).filter(|counters| *counters != [0; 3])
    }

    fn activity(&mut self, may_read: bool) -> Activity {
        let mut buffer = [0; 256];
        if may_read && self.may_read_syscall {
            match self.syscall.read(&mut buffer).map(Activity::parse) {
                Ok(Some(activity)) => return activity,
                _ => self.may_read_syscall = false,
            }
        }
        match Stat::read(&self.folder) {
            Some(stat) if stat.is_running => Activity::Running,
            Some(stat) if !stat.is_dead => Activity::Blocked(Wait::default()),
            _ => Activity::Ended,
        }
    }
}
