//! Telling whether another rank's launcher is alive.
//!
//! On the same kernel, its lock says so at once. Locks do not reach across hosts on every file system,
//! so from elsewhere it is alive if a counter is seen to change. No two hosts' clocks are compared.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use warplight_core::Identity;
use warplight_report::job::{self, JobRanks};

use super::launchers::hash;

const FILE: &str = "pulse";
const BEAT: Duration = Duration::from_secs(1);
/// How long a rank may take to join, or go without a beat.
pub const TIMEOUT: Duration = Duration::from_secs(10);
pub const POLL: Duration = Duration::from_millis(100);
/// Each rank that finishes looks for a live one, so at first it looks at only a few.
const FIRST_FEW: usize = 4;

/// Beats until it is dropped.
pub struct Heartbeat {
    path: PathBuf,
    _locked: File,
    _running: Sender<()>,
}

impl Heartbeat {
    pub fn start(rank_dir: &Path) -> io::Result<Self> {
        let path = rank_dir.join(FILE);
        let file = File::create_new(&path)?;
        let kernel = file.try_lock().ok().and_then(|()| kernel()).unwrap_or_default();
        // Closing a file is what makes a network file system pass a write on.
        let beat = {
            let path = path.clone();
            move |count: u64| {
                File::options().write(true).open(&path)?.write_all(format!("{kernel} {count:012}").as_bytes())
            }
        };
        beat(0)?;
        let (running, stopped) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let counts = (1..).take_while(|_| stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout));
            counts.for_each(|count| _ = beat(count));
        })?;
        Ok(Self { path, _locked: file, _running: running })
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn kernel() -> Option<String> {
    let boot_id = Identity::of_this_process().boot_id;
    (boot_id[0] != 0).then(|| hash(&String::from_utf8_lossy(&boot_id)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Alive(u32),
    AllGone,
    TooEarly,
}

/// Listens to the ranks that have not finished.
pub struct Listener {
    began: Instant,
    kernel: Option<String>,
    /// What each heartbeat first read, and when.
    first: HashMap<u32, (String, Instant)>,
}

impl Listener {
    pub fn new() -> Self {
        Self { began: Instant::now(), kernel: kernel(), first: HashMap::new() }
    }

    /// Starts at the ranks after `own`, which are the likeliest to be on this host.
    pub fn listen(&mut self, job_ranks: &JobRanks, own: u32) -> Verdict {
        let mut unfinished: Vec<u32> = job_ranks.unfinished().iter().collect();
        unfinished.sort_unstable_by_key(|rank| rank.wrapping_sub(own));
        let mut room = if self.began.elapsed() < 2 * BEAT { FIRST_FEW } else { usize::MAX };
        let mut verdict = Verdict::AllGone;
        for rank in unfinished {
            match self.is_alive(&job::rank_dir(&job_ranks.rank_dirs, rank).join(FILE), rank) {
                Some(true) => return Verdict::Alive(rank),
                Some(false) => {}
                None if room == 1 => return Verdict::TooEarly,
                None => (verdict, room) = (Verdict::TooEarly, room - 1),
            }
        }
        verdict
    }

    fn is_alive(&mut self, path: &Path, rank: u32) -> Option<bool> {
        let now = fs::read_to_string(path).unwrap_or_default();
        if self.kernel.as_ref().is_some_and(|kernel| now.starts_with(kernel)) {
            return Some(
                File::open(path)
                    .is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock))),
            );
        }
        let (first, since) = self.first.entry(rank).or_insert_with(|| (now.clone(), Instant::now()));
        if now != *first && !now.is_empty() {
            return Some(true);
        }
        (since.elapsed() > TIMEOUT).then_some(false)
    }
}

/// A rank of the job in this report whose launcher is alive.
pub fn live_rank(report: &Path) -> Option<u32> {
    let mut listener = Listener::new();
    loop {
        match listener.listen(&JobRanks::of(report).ok()??, 0) {
            Verdict::Alive(rank) => return Some(rank),
            Verdict::AllGone => return None,
            Verdict::TooEarly => thread::sleep(POLL),
        }
    }
}
