//! Visiting the samples that a report's filter keeps, and telling whose they are.

use foldhash::HashMap;
use warplight_core::select;
use warplight_core::tables::{ColumnSet, Sample, Texts};

use crate::parquet::Wanted;
use crate::{Process, Report, Result};

impl Report {
    /// What has rows of samples: samplers, and imported processes.
    pub fn sample_owners(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().chain(&self.samplers).filter(|owner| owner.stored::<Sample>().rows > 0)
    }

    /// Whether a pid in that owner's samples means the same as it does to this process.
    pub fn shares_pids(&self, owner: &Process, process: &Process) -> bool {
        let Some(sampler) = owner.sampler else { return owner.id == process.id };
        let namespace = |it: &Process| Some(it.instance.as_ref()?.split_once('-')?.0.to_owned());
        let is_another_ranks =
            self.job_ranks().is_some() && owner.rank.zip(process.rank).is_some_and(|(a, b)| a != b);
        owner.host == process.host
            && self.tables.folder_of(owner) == self.tables.folder_of(process)
            && if sampler.in_process { namespace(owner) == namespace(process) } else { !is_another_ranks }
    }

    /// By pid, the processes that an owner may have sampled. Of several images the last one counts.
    pub fn sampled_by(&self, owner: &Process) -> HashMap<u32, &Process> {
        let shared = self.processes.iter().filter(|process| self.shares_pids(owner, process));
        shared.map(|process| (process.pid, process)).collect()
    }

    /// Gives each row cut to the filter's times and ranges. The children of a chosen rank count as its own.
    pub fn scan_samples(&self, owner: &Process, mut visit: impl FnMut(&Sample, &Texts)) -> Result<()> {
        let (compiled, filter) = (&self.compiled_filter, self.filter());
        let window = compiled.window.clone().unwrap_or(i64::MIN..i64::MAX);
        let processes = self.sampled_by(owner);
        let is_chosen = |row: &Sample| {
            let is_of_rank = || processes.contains_key(&row.pid) || processes.contains_key(&row.parent_pid);
            (filter.pids.is_empty() || filter.pids.contains(&row.pid))
                && (filter.ranks.is_empty() || is_of_rank())
        };
        for part in self.tables.parts::<Sample>(owner) {
            self.tables.read::<Sample>(owner, part, Wanted::at_any_time(ColumnSet::ALL), &mut |batch| {
                for row in batch.rows.iter().filter(|row| is_chosen(row)) {
                    let Some(row) = row.within(window.start, window.end) else { continue };
                    if filter.ranges.is_empty() {
                        visit(&row, &batch.texts);
                    } else if let Some(inside) = processes.get(&row.pid).and_then(|it| compiled.inside(it)) {
                        for (from, to) in inside.stretches_of(row.thread, row.start_ns, row.end_ns()) {
                            if let Some(part) = row.within(from, to) {
                                visit(&part, &batch.texts);
                            }
                        }
                    }
                }
            })?;
        }
        Ok(())
    }

    /// Whether a sampler has seen a process with this pid, whatever a filter may say.
    pub fn has_sampled(&self, pid: u32) -> Result<bool> {
        let mut found = false;
        for sampler in &self.samplers {
            self.tables.scan(sampler, select!(Sample { pid } => pid), |batch| {
                found |= batch.rows().any(|it| it == pid)
            })?;
        }
        Ok(found)
    }
}
