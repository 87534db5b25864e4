//! Looking after the logs of a running job. A process that is killed cannot say when, nor let go of
//! a capture window, and the launcher is not the parent of most of them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warplight_core::Liveness;
use warplight_log::format::Status;
use warplight_report::logs::{self, JobLog};

use super::counting::Counting;
use super::health::Health;
use crate::process::tree::ProcessTree;

pub const INTERVAL: Duration = Duration::from_millis(200);

pub struct Watch {
    last_look: Instant,
    ended: HashSet<PathBuf>,
    has_seen_a_log: bool,
    counting: Counting,
}

impl Watch {
    pub fn new() -> Self {
        Self {
            last_look: Instant::now(),
            ended: HashSet::new(),
            has_seen_a_log: false,
            counting: Counting::default(),
        }
    }

    pub fn has_seen_a_log(&self) -> bool {
        self.has_seen_a_log
    }

    /// Stamps the logs of live processes, and gives the count of holds that newly ended ones have left.
    pub fn look(&mut self, report: &Path, tree: &ProcessTree, mut health: Option<&mut Health>) -> u64 {
        if self.last_look.elapsed() < INTERVAL {
            return 0;
        }
        self.last_look = Instant::now();
        let mut holds = 0;
        // A flight recorder removes old logs, and may go through workers for days.
        let paths: HashSet<PathBuf> = logs::paths(report).into_iter().collect();
        self.has_seen_a_log |= !paths.is_empty();
        self.ended.retain(|path| paths.contains(path));
        for path in paths {
            if self.ended.contains(&path) {
                continue;
            }
            let Some(mut log) = JobLog::open_as_it_is(path) else { continue };
            let is_alive = log.state().is_alive();
            if is_alive {
                self.counting.look(&log.reader);
            }
            if log.identity().liveness() == Liveness::OtherHost {
                self.ended.insert(log.path);
            } else if is_alive {
                let _ = log.reader.mark_alive(&log.path);
                if let Some(health) = &mut health {
                    health.look_at(&mut log);
                }
            } else {
                // Opening it again completes it from its tail. Other hosts can read it whole only after that.
                let log = JobLog::open(log.path.clone()).unwrap_or(log);
                holds += log.reader.status(Status::Holds);
                if let Some(health) = &mut health {
                    health.forget(&log.path);
                }
                self.ended.insert(log.path);
            }
        }
        if let Some(health) = health {
            health.sample(tree);
        }
        holds
    }
}
