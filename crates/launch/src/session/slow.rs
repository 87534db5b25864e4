//! `--snapshot-on`: the launcher's watch for ranges that run long.
//!
//! A process notes in its log's header that such a range has ended. One that does not end is found on
//! the log's table of open ranges.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use warplight_core::config::SlowRule;
use warplight_core::progress::ProgressDisplay;
use warplight_core::shell;
use warplight_core::text::long_duration;
use warplight_log::format::Status;
use warplight_log::{clock, storage};
use warplight_report::KnownExits;
use warplight_report::logs::{self, JobLog};
use warplight_report::present::Observer;

use super::registry::Description;
use super::snapshot;
use crate::claim::Output;
use crate::plan::SessionPlan;

/// How long past its limit a range gets to end, so that a snapshot holds it whole if it can.
const GRACE: Duration = Duration::from_secs(1);
const OPEN_RANGES_TICK: Duration = Duration::from_millis(500);

pub struct SlowRangeWatcher {
    about: Description,
    rules: Vec<SlowRule>,
    interval: Duration,
    left: u32,
    last_saved: Option<Instant>,
    last_open_ranges_look: Instant,
    /// By log, when the last slow range that was dealt with ended.
    ended: HashMap<PathBuf, i64>,
    /// By log, thread and name: the overdue ranges that have been dealt with.
    overdue: HashSet<(PathBuf, u32, String)>,
    /// The time between snapshots kept them from having their own.
    passed_over: u64,
    /// What the snapshots leave free for the program.
    reserve: u64,
}

impl SlowRangeWatcher {
    pub fn new(plan: &SessionPlan, about: Description) -> Self {
        Self {
            reserve: storage::reserve_in(Path::new(&about.report)).unwrap_or(0),
            about,
            rules: plan.mode.slow_rules().to_vec(),
            interval: plan.snapshot_interval,
            left: plan.snapshot_limit,
            last_saved: None,
            last_open_ranges_look: Instant::now(),
            ended: HashMap::new(),
            overdue: HashSet::new(),
            passed_over: 0,
        }
    }

    pub fn look(&mut self) {
        if self.left == 0 {
            return;
        }
        let is_due = self.last_saved.is_none_or(|saved| saved.elapsed() >= self.interval);
        // A range that hangs between two snapshots is still there when the next is due.
        let reads_open_ranges = is_due && self.last_open_ranges_look.elapsed() >= OPEN_RANGES_TICK;
        let (mut ended, mut overdue, mut reasons) = (HashMap::new(), HashSet::new(), Vec::new());
        for mut log in logs::all(Path::new(&self.about.logs)) {
            if let Some(at) = log.time(Status::SlowAt) {
                let is_new = self.ended.get(&log.path) != Some(&at);
                let rule =
                    if is_new { self.rules.get(log.reader.status(Status::SlowRule) as usize) } else { None };
                let lasted = long_duration(log.reader.status(Status::SlowLasted).cast_signed());
                reasons.extend(rule.map(|rule| format!("{} took {lasted} in {}", rule.range, log.who())));
                ended.insert(log.path.clone(), at);
            }
            if reads_open_ranges && log.state().is_alive() {
                reasons.extend(self.find_overdue(&mut log, &mut overdue));
            }
        }
        self.ended = ended;
        if reads_open_ranges {
            (self.overdue, self.last_open_ranges_look) = (overdue, Instant::now());
        }
        match reasons.first() {
            Some(reason) if is_due => self.save(reason),
            Some(_) => self.passed_over += 1,
            None => {}
        }
    }

    fn find_overdue(&self, log: &mut JobLog, found: &mut HashSet<(PathBuf, u32, String)>) -> Option<String> {
        let threads = Observer::open_ranges(&mut log.reader, &log.path).ok()?;
        // An unmapped log tells only of the moment at which it was written.
        let now = log.time(Status::WrittenUpTo).unwrap_or_else(clock::realtime);
        let mut reason = None;
        for (thread, range) in
            threads.iter().flat_map(|thread| thread.ranges.iter().map(|it| (thread.id, it)))
        {
            let open_ns = now - range.began_ns;
            let is_broken = |rule: &SlowRule| {
                open_ns > (rule.limit + GRACE).as_nanos() as i64
                    && rule.matches(range.domain.as_bytes(), range.name.as_bytes())
            };
            if self.rules.iter().any(is_broken) {
                let key = (log.path.clone(), thread, range.name.clone());
                if !self.overdue.contains(&key) {
                    reason = Some(format!(
                        "{} has been open for {} in {}",
                        range.name,
                        long_duration(open_ns),
                        log.who()
                    ));
                }
                found.insert(key);
            }
        }
        reason
    }

    fn save(&mut self, reason: &str) {
        let attempt = || -> Result<PathBuf> {
            let about = &self.about;
            let logs = logs::paths(Path::new(&about.logs));
            let needed: u64 = logs.iter().flat_map(|log| log.metadata()).map(|it| it.len()).sum();
            let has_room = |free| free >= self.reserve + needed;
            ensure!(storage::free_in(Path::new(&about.logs)).is_none_or(has_room), "the disk is too full");
            let output =
                Output::claim(&snapshot::beside(Path::new(&about.report)), about.run.pid, false.into())?;
            let saved = snapshot::take(&[about.logs.clone().into()], Some(about.run.clone()), output, None)?;
            saved.convert(&KnownExits::default(), ProgressDisplay::HIDDEN)?;
            Ok(saved.shown)
        };
        let reason = warplight_core::text::for_terminal(reason);
        match attempt() {
            Ok(shown) => {
                self.left -= 1;
                let others = match std::mem::take(&mut self.passed_over) {
                    0 => String::new(),
                    count => format!(" (and at least {count} more since the last snapshot)"),
                };
                let last = if self.left == 0 { ", the last that --snapshot-limit allows" } else { "" };
                log::info!("{reason}{others}; saved {}{last}", shell::quote_path(&shown));
            }
            Err(error) => log::warn!("{reason}, and its snapshot failed: {error:#}"),
        }
        self.last_saved = Some(Instant::now());
    }
}
