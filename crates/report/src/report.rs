//! An open report: its processes, its launchers and its timeline. `open` makes one, and `scan` reads its rows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use warplight_core::for_each_gpu_table;
use warplight_core::tables::{Mark, Range, Row};

use crate::filter::CompiledFilter;
use crate::import::{self, PassedOver, Scratch};
use crate::job::JobRanks;
use crate::ownership::Autograd;
use crate::table_reader::TableReader;
use crate::timeline::Source;
use crate::{Filter, HostClock, JobAlignment, Process, Result, Run};

pub struct Report {
    /// By rank, and then in the order in which they began. Their times, like those of runs and of
    /// rows, are on the job's common [clock](Self::clock).
    pub processes: Vec<Process>,
    /// What sampled those processes and the others of the job. Each has rows of its own.
    pub samplers: Vec<Process>,
    pub runs: Vec<Run>,
    /// The entries of a folder that add nothing to the report.
    pub passed_over: Vec<PassedOver>,
    pub(crate) tables: TableReader,
    /// Holds the tables of imported traces.
    pub(crate) scratch: Option<Scratch>,
    pub(crate) origin_ns: i64,
    pub(crate) compiled_filter: CompiledFilter,
    pub(crate) sources: Vec<Source>,
    pub(crate) alignment: JobAlignment,
}

impl Report {
    pub(crate) fn new(tables: TableReader, mut processes: Vec<Process>, runs: Vec<Run>) -> Self {
        processes.sort_by_key(|process| (process.rank, process.began_ns, process.pid));
        let samplers = processes.extract_if(.., |process| process.sampler.is_some()).collect();
        let mut report = Self {
            processes,
            samplers,
            runs,
            passed_over: Vec::new(),
            tables,
            scratch: None,
            origin_ns: 0,
            compiled_filter: CompiledFilter::default(),
            sources: Vec::new(),
            alignment: JobAlignment::default(),
        };
        report.update_origin();
        report
    }

    /// Adds a launcher whose file was not there yet, so that times count as they will for later readers.
    pub fn add_run(&mut self, run: &Run) {
        match self.runs.iter_mut().find(|known| known.id == run.id) {
            // A flight recorder's launcher leaves a file while it runs.
            Some(unfinished) if unfinished.exit.is_none() => *unfinished = run.clone(),
            Some(_) => {}
            None => {
                self.runs.push(run.clone());
                self.update_origin();
            }
        }
    }

    /// An input whose processes were all copies keeps the origin that it had.
    pub(crate) fn update_origin(&mut self) {
        let of_runs = self.runs.iter().map(|run| run.began_ns);
        let beginning = of_runs.chain(self.processes.iter().map(|process| process.began_ns)).min();
        self.origin_ns = beginning.unwrap_or(self.origin_ns);
    }

    /// When the recording began, in nanoseconds since the Unix epoch. Times shown to people count from here.
    pub fn origin_ns(&self) -> i64 {
        self.origin_ns
    }

    /// The report's folder or, for anything else, the file or folder that was named.
    pub fn folder(&self) -> &Path {
        &self.tables.folder
    }

    /// The input without its extensions, to name other files after.
    pub fn stem(&self) -> PathBuf {
        import::stem(&self.tables.folder)
    }

    /// How a process's times were brought onto the timeline, if its job ran on several hosts.
    pub fn clock(&self, process: &Process) -> Option<&HostClock> {
        self.tables.clocks.get(&process.id).map(Arc::as_ref)
    }

    /// Set if a launcher for each rank of a job recorded it.
    pub fn job_ranks(&self) -> Option<&JobRanks> {
        self.sources.first()?.job_ranks.as_ref()
    }

    /// Whether this process's rows come from its log, and so are in no Parquet file yet.
    pub fn is_read_in_place(&self, process: &Process) -> bool {
        self.tables.logs.contains_key(&process.id)
    }

    /// The rows that the processes hold, whatever a filter may leave of them.
    pub fn rows<R: Row>(&self) -> u64 {
        self.processes.iter().map(|process| process.stored::<R>().rows).sum()
    }

    pub fn has_nvtx(&self) -> bool {
        self.rows::<Range>() + self.rows::<Mark>() > 0
    }

    /// The rows of all kinds of GPU work, whatever a filter may leave of them.
    pub fn gpu_work_rows(&self) -> u64 {
        let mut rows = 0;
        for_each_gpu_table!(Work => { rows += self.rows::<Work>() });
        rows
    }

    pub fn has_gpu_work(&self) -> bool {
        self.gpu_work_rows() > 0
    }

    /// Of inputs that were [combined](Self::combine), the first has the alignment of all.
    pub fn alignment(&self) -> &JobAlignment {
        &self.alignment
    }

    /// No filter changes the answer.
    pub fn autograd(&self, process: &Process) -> Result<Autograd> {
        Autograd::of(&self.tables, process)
    }

    /// Narrows the list of processes, and every later scan. Says for each of the filter's ranges whether
    /// the remaining processes have one.
    pub fn restrict(&mut self, filter: &Filter) -> Result<&[bool]> {
        self.processes.retain(|process| {
            (filter.pids.is_empty() || filter.pids.contains(&process.pid))
                && (filter.ranks.is_empty() || process.rank.is_some_and(|rank| filter.ranks.contains(&rank)))
        });
        self.compiled_filter = CompiledFilter::new(filter, self.origin_ns, &self.processes, &self.tables)?;
        Ok(&self.compiled_filter.found_ranges)
    }

    pub fn filter(&self) -> &Filter {
        &self.compiled_filter.filter
    }

    /// When any thread of a process is inside the ranges that the filter names, in order.
    pub fn times_in_ranges(&self, process: &Process) -> Vec<(i64, i64)> {
        let times = self.compiled_filter.inside(process).into_iter().flat_map(|inside| &inside.times);
        times.map(|&(_, start, end)| (start, end)).collect()
    }
}
