//! The CPU quota of the job's cgroup, and how long it has held the job back.

use std::fs;
use std::path::{Path, PathBuf};

use warplight_core::tables::{Texts, Throttle};

use super::SECOND;
use super::output::Output;

/// The kernel's usual period for a quota.
const INTERVAL_NS: i64 = SECOND / 10;

pub struct Cgroup {
    folder: PathBuf,
    quota_cores: f64,
    /// When it was last looked at, and its throttled time then.
    last: Option<(i64, i64)>,
}

impl Cgroup {
    /// Of this process's cgroup and those around it, the one with the smallest quota. `None` if none has one.
    pub fn of_this_process() -> Option<Self> {
        let mut limited = Vec::new();
        for line in fs::read_to_string("/proc/self/cgroup").ok()?.lines() {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let root = match controllers {
                "" => "/sys/fs/cgroup",
                _ if controllers.split(',').any(|name| name == "cpu") => "/sys/fs/cgroup/cpu",
                _ => continue,
            };
            // A container may have its own cgroup mounted as the root, under its host's path.
            for inside in Path::new(path.trim_start_matches('/')).ancestors() {
                let folder = Path::new(root).join(inside);
                limited.extend(quota_cores(&folder).map(|quota_cores| Self {
                    folder,
                    quota_cores,
                    last: None,
                }));
            }
        }
        limited.into_iter().min_by(|a, b| a.quota_cores.total_cmp(&b.quota_cores))
    }

    pub fn look(&mut self, now: i64, output: &mut Output) {
        if self.last.is_some_and(|(then, _)| (0..INTERVAL_NS).contains(&(now - then))) {
            return;
        }
        let Some(total) = self.throttled_ns() else { return };
        if let Some((then, before)) = self.last.replace((now, total))
            && total > before
            && now > then
        {
            let mut texts = Texts::default();
            let row = Throttle {
                start_ns: then,
                duration_ns: now - then,
                name: texts.add(b"CPU quota used up"),
                throttled_ns: total - before,
                quota_cores: self.quota_cores,
            };
            output.log.append(row, &texts);
        }
    }

    fn throttled_ns(&self) -> Option<i64> {
        let stat = fs::read_to_string(self.folder.join("cpu.stat")).ok()?;
        stat.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_usec", time) => time.parse::<i64>().ok()?.checked_mul(1000),
            ("throttled_time", time) => time.parse().ok(),
            _ => None,
        })
    }
}

/// By the files of cgroup version 2, or else those of version 1.
fn quota_cores(folder: &Path) -> Option<f64> {
    let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
    let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
    let mut numbers = text.split_whitespace().map(|number| number.parse::<f64>().ok());
    Some(numbers.next()?? / numbers.next()??).filter(|&cores| cores > 0.0)
}
