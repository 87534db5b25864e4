//! Removing the capped logs of ended processes, so that a job that keeps replacing its workers stays
//! bounded too. What tells of a crash goes last.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use warplight_core::config::Keep;
use warplight_log::format::Status;
use warplight_report::logs::{self, JobLog, RawFiles, WriterState};

use super::registry::{Kind, Session};
use super::window;

/// However small they are, no more logs from before the window stay than this.
const MOST_OLD: usize = 1000;
/// The logs from inside the window may take this many times what the live ones may.
const WINDOW_FACTOR: u64 = 3;

pub struct Pruner {
    folder: PathBuf,
    keep: Keep,
    /// Set if a window may need them.
    session: Option<Session>,
    ended: HashMap<PathBuf, Ended>,
    /// The most processes that were alive at once.
    most_live: usize,
    largest: u64,
    /// The time of the job's last event, from which the window counts back.
    active: i64,
}

#[derive(Clone, Copy)]
struct Ended {
    manner: Manner,
    last_seen: i64,
    bytes: u64,
}

/// What is greater stays longer.
type SortKey = fn(&Ended) -> (Manner, i64);

/// From the least like a crash to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Manner {
    Exited,
    /// Or it left by `_exit`, as the workers of Python's pools do.
    Killed,
    KilledInsideRange,
}

impl Pruner {
    pub fn new(folder: PathBuf, keep: Keep, session: Option<Session>) -> Self {
        let session = session.filter(|session| session.about.kind == Kind::OnDemand);
        Self { folder, keep, session, ended: HashMap::new(), most_live: 1, largest: 0, active: 0 }
    }

    /// Gives the number of logs that it has removed.
    pub fn look(&mut self) -> u64 {
        self.refresh();
        let surplus = self.surplus();
        if surplus.is_empty() {
            return 0;
        }
        let turn = self.session.as_ref().map(|session| session.turn(Duration::ZERO)).transpose();
        if turn.is_err() || self.session.as_ref().is_some_and(window::is_pending) {
            return 0;
        }
        let mut removed = 0;
        for path in surplus {
            removed += u64::from(fs::remove_file(path).is_ok());
        }
        self.remove_samplers_of_removed();
        removed
    }

    /// A process with a sampler of its own has two logs, whose names differ only in their times.
    fn remove_samplers_of_removed(&self) {
        let files = RawFiles::of_running_job(&self.folder);
        let process_of = |path: &PathBuf| Some(path.file_name()?.to_str()?.rsplit_once('-')?.0.to_owned());
        let left: HashSet<String> = files.logs.iter().filter_map(process_of).collect();
        let orphans =
            files.samplers.into_iter().filter(|path| process_of(path).is_some_and(|it| !left.contains(&it)));
        for log in orphans.filter_map(JobLog::open).filter(|log| log.state() >= WriterState::Exited) {
            let _ = fs::remove_file(log.path);
        }
    }

    fn refresh(&mut self) {
        let (mut live, known) = (0, std::mem::take(&mut self.ended));
        for path in logs::paths(&self.folder) {
            if let Some(&ended) = known.get(&path) {
                self.ended.insert(path, ended);
                continue;
            }
            let Some(log) = JobLog::open(path) else { continue };
            let bytes = fs::metadata(&log.path).map_or(0, |it| it.blocks() * 512);
            self.largest = self.largest.max(bytes);
            self.active = self.active.max(log.time(Status::ActiveAt).unwrap_or(0));
            let manner = match log.state() {
                WriterState::Exited => Manner::Exited,
                WriterState::Killed if log.reader.open_ranges().is_ok_and(|it| it.is_empty()) => {
                    Manner::Killed
                }
                WriterState::Killed => Manner::KilledInsideRange,
                _ => {
                    live += 1;
                    continue;
                }
            };
            let last_seen = log.last_seen();
            self.ended.insert(log.path, Ended { manner, last_seen, bytes });
        }
        self.most_live = self.most_live.max(live);
    }

    fn surplus(&self) -> Vec<&PathBuf> {
        let mut all: Vec<(&PathBuf, &Ended)> = self.ended.iter().collect();
        let mut staying: HashSet<&PathBuf> = HashSet::new();
        // The latest processes stay at any age, and so do the latest crashes and the largest.
        let orders: [SortKey; 3] = [
            |log| (Manner::Exited, log.last_seen),
            |log| (log.manner, log.last_seen),
            |log| (log.manner.min(Manner::Killed), log.bytes as i64),
        ];
        for order in orders {
            all.sort_unstable_by_key(|(_, log)| Reverse((order(log), log.last_seen)));
            staying.extend(all.iter().take(self.most_live).map(|(path, _)| *path));
        }

        let from = self.keep.time.map_or(i64::MAX, |time| self.active - time.as_nanos() as i64);
        let in_window = self.keep.bytes.saturating_mul(WINDOW_FACTOR * self.most_live as u64);
        // With a limit in time, the limit in bytes is seldom reached, and the largest log stands for it.
        let each =
            self.keep.time.map_or(self.keep.bytes, |_| self.keep.bytes.min(self.largest.max(16 << 20)));
        let in_all = each.saturating_mul(self.most_live as u64);
        all.sort_unstable_by_key(|(path, log)| {
            Reverse((staying.contains(path), log.last_seen >= from, log.manner, log.last_seen))
        });
        let (mut total, mut surplus) = (0, Vec::new());
        for (index, (path, log)) in all.into_iter().enumerate() {
            let fits = match log.last_seen >= from {
                true => total + log.bytes <= in_window,
                false => total + log.bytes <= in_all && index < MOST_OLD,
            };
            if fits || staying.contains(path) {
                total += log.bytes;
            } else {
                surplus.push(path);
            }
        }
        surplus
    }
}
