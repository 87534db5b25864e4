//! Looking after the logs of a running job. A process that is killed cannot say when, nor let go of
//! a capture window, and the launcher is not the parent of most of them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warplight_log::format::Status;
use warplight_log::{Liveness, LogReader, tail};

pub const INTERVAL: Duration = Duration::from_millis(200);

pub struct Watch {
    last_look: Instant,
    ended: HashSet<PathBuf>,
    has_seen_a_log: bool,
}

impl Watch {
    pub fn new() -> Self {
        Self { last_look: Instant::now(), ended: HashSet::new(), has_seen_a_log: false }
    }

    pub fn has_seen_a_log(&self) -> bool {
        self.has_seen_a_log
    }

    /// Stamps the logs of live processes, and gives the count of holds that newly ended ones have left.
    pub fn look(&mut self, report: &Path) -> u64 {
        if self.last_look.elapsed() < INTERVAL {
            return 0;
        }
        self.last_look = Instant::now();
        let mut holds = 0;
        // A flight recorder removes old logs, and may go through workers for days.
        let paths: HashSet<PathBuf> = super::log_paths(report).collect();
        self.has_seen_a_log |= !paths.is_empty();
        self.ended.retain(|path| paths.contains(path));
        for path in paths {
            let Some(log) = (!self.ended.contains(&path)).then(|| LogReader::open(&path).ok()).flatten()
            else {
                continue;
            };
            crate::kernels::waiting::look(&log);
            match log.preamble().identity.liveness() {
                Liveness::OtherHost => drop(self.ended.insert(path)),
                // A log is also abandoned by an exec, which leaves the pid alive.
                liveness if liveness == Liveness::Ended || log.is_abandoned() => {
                    // Other hosts can read it whole only after this.
                    tail::bring_home(&path);
                    holds += LogReader::open(&path).unwrap_or(log).status(Status::Holds);
                    self.ended.insert(path);
                }
                _ => drop(log.mark_alive(&path)),
            }
        }
        holds
    }
}
