//! Visiting the rows of a report that its filter keeps. They come in batches, and in no particular order.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use warplight_core::tables::{Batch, ColumnSet, Frame, Operation, Row, Rows, Select};
use warplight_core::{for_each_gpu_table, select};

use crate::filter::Location;
use crate::parquet::Wanted;
use crate::stacks::{StackIds, Stacks};
use crate::threads::join;
use crate::{Process, Report, Result};

impl Report {
    pub fn scan<R: Row, T, F: Fn(&R) -> T>(
        &self,
        select: Select<R, F>,
        visit: impl FnMut(&Process, Rows<'_, R, F>),
    ) -> Result<()> {
        self.scan_between(select, &|_, _| true, visit)
    }

    /// As [`Self::scan`], but it may skip the groups of rows whose first and last start `starts` refuses.
    pub fn scan_between<R: Row, T, F: Fn(&R) -> T>(
        &self,
        select: Select<R, F>,
        starts: &dyn Fn(i64, i64) -> bool,
        mut visit: impl FnMut(&Process, Rows<'_, R, F>),
    ) -> Result<()> {
        let wanted = Wanted { columns: select.columns, starts };
        for process in &self.processes {
            self.read_process(process, wanted, &mut |batch| visit(process, select.view(batch)))?;
        }
        Ok(())
    }

    pub fn scan_process<R: Row, T, F: Fn(&R) -> T>(
        &self,
        process: &Process,
        select: Select<R, F>,
        mut visit: impl FnMut(Rows<'_, R, F>),
    ) -> Result<()> {
        self.read_process(process, Wanted::at_any_time(select.columns), &mut |batch| {
            visit(select.view(batch))
        })
    }

    /// As [`Self::scan_process`], with the rows that the filter drops too.
    pub fn scan_unfiltered<R: Row, T, F: Fn(&R) -> T>(
        &self,
        process: &Process,
        select: Select<R, F>,
        visit: impl FnMut(Rows<'_, R, F>),
    ) -> Result<()> {
        self.tables.scan(process, select, visit)
    }

    /// Gives a process's rows with all their columns.
    pub fn scan_whole<R: Row>(&self, process: &Process, mut visit: impl FnMut(&Batch<R>)) -> Result<()> {
        self.read_process(process, Wanted::at_any_time(ColumnSet::ALL), &mut visit)
    }

    /// Visits all the GPU work of a process, of whatever kind.
    pub fn scan_operations(&self, process: &Process, mut visit: impl FnMut(Operation)) -> Result<()> {
        for_each_gpu_table!(Work => {
            self.scan_process(process, Operation::columns::<Work>(), |batch| batch.rows().for_each(&mut visit))?;
        });
        Ok(())
    }

    /// Visits the GPU work of a process that the filter drops.
    pub fn scan_left_out(&self, process: &Process, mut visit: impl FnMut(Operation)) -> Result<()> {
        let filter = &self.compiled_filter;
        if !filter.drops_rows() {
            return Ok(());
        }
        let inside = filter.inside(process);
        for_each_gpu_table!(Work => {
            self.tables.scan(process, Operation::columns::<Work>(), |batch| {
                let left_out = batch.rows().filter(|work| !filter.passes(inside, &Location::of_work(work)));
                left_out.for_each(&mut visit);
            })?;
        });
        Ok(())
    }

    /// Shares a table's rows among `workers`, each on a thread of its own if there is enough to do.
    pub fn scan_in_parallel<'a, R: Row, T, F: Fn(&R) -> T + Sync, W: Send + 'a>(
        &self,
        select: Select<R, F>,
        workers: impl Iterator<Item = &'a mut W>,
        visit: impl Fn(&mut W, Rows<'_, R, F>) + Sync,
    ) -> Result<()> {
        let mut parts = Vec::new();
        for process in &self.processes {
            parts.extend(self.tables.parts::<R>(process).map(|part| (process, part)));
        }
        let next = AtomicUsize::new(0);
        let work = |worker: &mut W| {
            while let Some(&(process, part)) = parts.get(next.fetch_add(1, Relaxed)) {
                let wanted = Wanted::at_any_time(select.columns);
                self.read_part(process, part, wanted, &mut |batch| visit(worker, select.view(batch)))?;
            }
            Ok(())
        };
        let mut workers = workers.take(parts.len());
        let here = workers.next();
        thread::scope(|scope| {
            let spawn = |worker| thread::Builder::new().spawn_scoped(scope, || work(worker)).ok();
            let others: Vec<_> = workers.filter_map(spawn).collect();
            here.map(work).into_iter().chain(others.into_iter().map(join)).collect()
        })
    }

    /// How many rows a scan gives.
    pub fn count<R: Row>(&self) -> Result<u64> {
        if !self.compiled_filter.drops_rows() {
            return Ok(self.rows::<R>());
        }
        let mut count = 0;
        self.scan(Select::new(ColumnSet::NONE, |_: &R| ()), |_, batch| count += batch.rows().len() as u64)?;
        Ok(count)
    }

    /// The numbers of the GPUs on which a process has work.
    pub fn devices_used(&self, process: &Process) -> Result<BTreeSet<u32>> {
        let mut used = BTreeSet::new();
        let mut last = None;
        for_each_gpu_table!(Work => {
            self.scan_process(process, select!(Work { device } => device), |batch| {
                for device in batch.rows() {
                    if last != Some(device) {
                        last = Some(device);
                        used.insert(device);
                    }
                }
            })?;
        });
        Ok(used)
    }

    /// The count and the time of the GPU work that other threads launched during the filter's ranges.
    pub fn work_of_other_threads(&self) -> Result<(u64, i64)> {
        let mut count = 0;
        let mut time = 0_i64;
        for process in &self.processes {
            let Some(inside) = self.compiled_filter.inside(process).filter(|it| !it.other_calls.is_empty())
            else {
                continue;
            };
            self.scan_left_out(process, |work| {
                if inside.other_calls.binary_search(&work.correlation).is_ok() {
                    count += 1;
                    time = time.saturating_add(work.end_ns - work.start_ns);
                }
            })?;
        }
        Ok((count, time))
    }

    fn read_process<R: Row>(
        &self,
        process: &Process,
        wanted: Wanted<'_>,
        visit: &mut dyn FnMut(&Batch<R>),
    ) -> Result<()> {
        self.tables.parts::<R>(process).try_for_each(|part| self.read_part(process, part, wanted, visit))
    }

    fn read_part<R: Row>(
        &self,
        process: &Process,
        part: u32,
        wanted: Wanted<'_>,
        visit: &mut dyn FnMut(&Batch<R>),
    ) -> Result<()> {
        let filter = &self.compiled_filter;
        let columns = wanted.columns.union(filter.columns::<R>());
        let starts = |first, last| (wanted.starts)(first, last) && filter.wants_starts::<R>(first, last);
        self.tables.read(process, part, Wanted { columns, starts: &starts }, &mut |batch| {
            filter.apply(process, batch);
            visit(batch);
        })
    }
}

impl Stacks {
    /// Adds the stacks of a process or a sampler.
    pub fn load(&mut self, report: &Report, owner: &Process) -> Result<StackIds> {
        let mut ids = StackIds::default();
        for part in report.tables.parts::<Frame>(owner) {
            report.tables.read::<Frame>(owner, part, Wanted::at_any_time(ColumnSet::ALL), &mut |batch| {
                for row in &batch.rows {
                    self.add(&mut ids, row, &batch.texts, &report.filter().own_packages);
                }
            })?;
        }
        Ok(ids)
    }
}
