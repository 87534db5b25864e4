//! What the sampler saw of a process and its workers, and what that says of some stretches of time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::names::AUTOGRAD_THREAD;
use warplight_core::select;
use warplight_core::tables::labels::ThreadState;
use warplight_core::tables::{Sample, Throttle};
use warplight_report::stacks::{StackId, StackIds, Stacks};
use warplight_report::{Process, Report, Result};

use super::names::{Name, Names};

/// What a thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Doing {
    pub stack: StackId,
    pub state: ThreadState,
    pub blocked_on: Name,
}

/// One thread's rows, in order. Their times count from the beginning of the recording.
#[derive(Default)]
pub struct Rows(Vec<(Sample, Doing)>);

impl Rows {
    pub fn within(&self, from: i64, to: i64) -> impl Iterator<Item = &(Sample, Doing)> {
        let later = &self.0[self.0.partition_point(|(row, _)| row.end_ns() <= from)..];
        later.iter().take_while(move |(row, _)| row.start_ns < to)
    }
}

#[derive(Default)]
pub struct Sampled {
    /// By id.
    pub threads: BTreeMap<u32, Rows>,
    /// By pid and id, the threads of its children.
    pub workers: BTreeMap<(u32, u32), Rows>,
    /// The ids of PyTorch's autograd threads.
    pub autograd: Vec<u32>,
    /// Their times count as the rows' do.
    pub throttles: Vec<Throttle>,
    /// How many cores the job may use, if that is known.
    pub cores: Option<u32>,
}

impl Sampled {
    /// `own_ids` are those of the process's own stacks.
    pub fn load(
        report: &Report,
        process: &Process,
        own_ids: &StackIds,
        stacks: &mut Stacks,
        names: &mut Names,
    ) -> Result<Self> {
        let (mut sampled, origin_ns) = (Self::default(), report.origin_ns());
        for owner in report.sample_owners().filter(|owner| report.shares_pids(owner, process)) {
            let loaded = owner.sampler.map(|_| stacks.load(report, owner)).transpose()?;
            let ids = loaded.as_ref().unwrap_or(own_ids);
            let mut has_process = false;
            report.scan_samples(owner, |row, texts| {
                let stack = ids.get(row.stack);
                let rows = if row.pid == process.pid {
                    has_process = true;
                    if texts[row.name].starts_with(AUTOGRAD_THREAD) && !sampled.autograd.contains(&row.thread)
                    {
                        sampled.autograd.push(row.thread);
                    }
                    sampled.threads.entry(row.thread).or_default()
                } else if row.parent_pid == process.pid && crate::stacked::is_of_interest(row, stacks, stack)
                {
                    sampled.workers.entry((row.pid, row.thread)).or_default()
                } else {
                    return;
                };
                let doing =
                    Doing { stack, state: row.state, blocked_on: names.number(&texts[row.blocked_on]) };
                rows.0.push((Sample { start_ns: row.start_ns.saturating_sub(origin_ns), ..*row }, doing));
            })?;
            // A launcher's sampler and the process's own may both have seen it, and only one of them is to count.
            if has_process && (sampled.cores.is_none() || owner.sampler.is_some_and(|it| it.in_process)) {
                sampled.cores = owner.sampler.map(|sampler| sampler.cores);
                sampled.throttles.clear();
                report.scan_process(
                    owner,
                    select!(Throttle { start_ns, duration_ns, throttled_ns, quota_cores }),
                    |batch| {
                        sampled.throttles.extend(batch.rows().map(|row| Throttle {
                            start_ns: row.start_ns.saturating_sub(origin_ns),
                            duration_ns: row.duration_ns,
                            throttled_ns: row.throttled_ns,
                            quota_cores: row.quota_cores,
                            ..Throttle::default()
                        }));
                    },
                )?;
            }
        }
        for rows in sampled.threads.values_mut().chain(sampled.workers.values_mut()) {
            rows.0.sort_by_key(|(row, _)| row.start_ns);
        }
        Ok(sampled)
    }
}

/// The samples that fell into some stretches of time.
#[derive(Default)]
pub struct Seen {
    weights: HashMap<Doing, f64>,
    /// The length of all the stretches.
    pub time: f64,
    pub samples: u64,
    /// An import's rows are no samples, and say exactly when each stack was open.
    is_exact: bool,
}

impl Seen {
    pub fn add(&mut self, rows: Option<&Rows>, from: i64, to: i64) {
        self.time += (to - from).max(0) as f64;
        self.add_samples(rows, from, to);
    }

    /// For a further thread in the same stretch.
    pub fn add_samples(&mut self, rows: Option<&Rows>, from: i64, to: i64) {
        for (row, doing) in rows.into_iter().flat_map(|rows| rows.within(from, to)) {
            let weight = row.weight_in(from, to);
            if weight > 0 {
                *self.weights.entry(*doing).or_default() += weight as f64;
                self.samples += row.taken_in(from, to).len() as u64;
                self.is_exact |= row.samples == 0;
            }
        }
    }

    /// Whether it rests on at least this many samples, or needs none.
    pub fn has_samples(&self, least: u64) -> bool {
        self.is_exact || self.samples >= least
    }

    /// The stretches' time, shared out as the samples are. In order, so that sums come out the same each time.
    pub fn times(&self) -> Vec<(Doing, f64)> {
        let mut times: Vec<(Doing, f64)> =
            self.weights.iter().map(|(&doing, &weight)| (doing, weight)).collect();
        times.sort_unstable_by_key(|(doing, _)| *doing);
        if !self.is_exact {
            let scale = self.time / times.iter().map(|(_, weight)| weight).sum::<f64>();
            for (_, time) in &mut times {
                *time *= scale;
            }
        }
        times
    }

    pub fn time_where(&self, wanted: impl Fn(&Doing) -> bool) -> f64 {
        self.times().into_iter().filter(|(doing, _)| wanted(doing)).map(|(_, time)| time).sum()
    }
}
