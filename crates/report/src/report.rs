//! An open report, and scanning its tables.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use warplight_core::progress::Progress;

use crate::batch::{AnyBatch, Batcher};
use crate::convert::Snapshot;
use crate::filter::Sieve;
use crate::folder::{self, PROCESSES};
use crate::import::{self, PassedOver, Scratch};
use crate::inventory::Inventory;
use crate::job::{self, RECEIPTS, Roll};
use crate::parquet::read_part;
use crate::recovery::{Failures, recover};
use crate::survey::Source;
use crate::tables::{GpuWork, Graph, Kernel, Mark, Memcpy, Memset, Range};
use crate::threads::join;
use crate::unconverted::{self, Unconverted};
use crate::{Alignment, Batch, Error, Filter, HostClock, KnownExits, Process, Result, Row, Run, Survey};

pub struct Report {
    folder: PathBuf,
    /// By rank, and then in the order in which they began. Their times, like those of runs and of
    /// rows, are on the job's common [clock](Self::clock).
    pub processes: Vec<Process>,
    pub runs: Vec<Run>,
    /// The entries of a folder that add nothing to the report.
    pub passed_over: Vec<PassedOver>,
    /// By process id, the logs that are read in place.
    logs: HashMap<String, Snapshot>,
    /// By process id, the folders of tables that are not in `folder`.
    homes: HashMap<String, PathBuf>,
    /// The ids in their own folders of processes that needed another here, as a snapshot's may.
    stored_ids: HashMap<String, String>,
    /// Holds the tables of imported traces.
    _scratch: Option<Scratch>,
    pub(crate) origin_ns: i64,
    sieve: Sieve,
    pub(crate) sources: Vec<Source>,
    /// By process id, if its job ran on several hosts.
    pub(crate) clocks: HashMap<String, Arc<HostClock>>,
    pub(crate) survey: Survey,
}

/// What is known about the logs of an input that is being opened.
struct Reading<'a> {
    known: &'a KnownExits,
    failures: Failures,
    progress: Progress<'a>,
}

impl Reading<'_> {
    fn unconverted(&self, folder: &Path) -> Result<Vec<Unconverted>> {
        unconverted::read(folder, self.known, &self.failures, self.progress)
    }
}

/// What a scan needs. Both parts only save work: a scan may give more than they ask for.
#[derive(Clone, Copy, Default)]
pub struct Scan<'a> {
    /// The columns to fill. With none named, all are.
    pub columns: &'a [&'a str],
    /// Given the first and last start in a stretch of rows, whether to read it.
    pub starts: Option<&'a dyn Fn(i64, i64) -> bool>,
}

impl<'a> Scan<'a> {
    pub fn of(columns: &'a [&'a str]) -> Self {
        Self { columns, starts: None }
    }

    pub(crate) fn wants(&self, column: &str) -> bool {
        self.columns.is_empty() || self.columns.contains(&column)
    }

    pub(crate) fn wants_starts(&self, first: i64, last: i64) -> bool {
        self.starts.is_none_or(|wanted| wanted(first, last))
    }
}

impl Report {
    /// Opens a report by its folder or by the name that made it. It writes nothing there: logs are read in place.
    /// Another profiler's trace, or a folder of traces and reports, opens as one report. A rank's [folder](job)
    /// opens as that rank's share of the report around it.
    pub fn open(name: &Path, progress: Progress<'_>) -> Result<Self> {
        Self::open_with(name, &Reading { known: &KnownExits::default(), failures: Failures::new(), progress })
    }

    /// As [`Report::open`], after converting the logs that ended processes have left.
    pub fn recover_and_open(name: &Path, known: &KnownExits, progress: Progress<'_>) -> Result<Self> {
        let failures = recover(name, known, progress)?;
        Self::open_with(name, &Reading { known, failures, progress })
    }

    fn open_with(name: &Path, reading: &Reading<'_>) -> Result<Self> {
        if let Some(report) = job::report_around(name) {
            return Self::open_seat(report, name, reading);
        }
        let mut report = match folder::find(name) {
            Some(folder) => Self::open_own(folder, reading)?,
            None => Self::open_other(name, reading)?,
        };
        Self::combine(std::slice::from_mut(&mut report), Alignment::Collectives);
        Ok(report)
    }

    pub fn has_gpu_work(&self) -> bool {
        self.rows::<Kernel>() + self.rows::<Memcpy>() + self.rows::<Memset>() + self.rows::<Graph>() > 0
    }

    pub fn has_nvtx(&self) -> bool {
        self.rows::<Range>() + self.rows::<Mark>() > 0
    }

    fn open_own(folder: PathBuf, reading: &Reading<'_>) -> Result<Self> {
        let roll = Roll::of(&folder)?;

        // A part that is listed first has a log or a JSON file afterwards, whoever is converting it.
        let inventory = Inventory::take(&folder)?;
        let unconverted = reading.unconverted(&folder)?;
        let mut processes = folder::processes(&folder)?;
        let known = processes.iter().chain(unconverted.iter().map(|(process, _)| process));
        let orphans = inventory.without_json(&known.map(|process| &*process.id).collect())?;
        processes.extend(orphans);
        let runs = folder::runs(&folder)?;
        let sources = vec![Source::new(&folder, roll, &runs)];
        Ok(Self { sources, ..Self::of_own(folder, processes, unconverted, runs)? })
    }

    fn open_seat(report: &Path, seat: &Path, reading: &Reading<'_>) -> Result<Self> {
        let unconverted = reading.unconverted(seat)?;
        let process = |receipt: &PathBuf| {
            let id = receipt.file_name().unwrap_or_default().to_string_lossy();
            folder::read_json(&folder::json(&report.join(PROCESSES), &id))
        };
        let processes = folder::files(&seat.join(RECEIPTS))?.iter().map(process).collect::<Result<_>>()?;
        Self::of_own(report.to_owned(), processes, unconverted, Vec::new())
    }

    fn of_own(
        folder: PathBuf,
        mut processes: Vec<Process>,
        unconverted: Vec<Unconverted>,
        runs: Vec<Run>,
    ) -> Result<Self> {
        if let Some(process) = processes.iter().find(|process| process.id.contains('/')) {
            return Err(Error::damaged(&folder, format!("a process has the id {:?}", process.id)));
        }
        let mut known: HashSet<String> = processes.iter().map(|process| process.id.clone()).collect();
        let mut logs = HashMap::new();
        for (process, snapshot) in unconverted {
            if known.insert(process.id.clone()) {
                logs.extend(snapshot.map(|snapshot| (process.id.clone(), snapshot)));
                processes.push(process);
            }
        }
        Ok(Self { logs, ..Self::of(folder, processes, runs) })
    }

    fn of(folder: PathBuf, mut processes: Vec<Process>, runs: Vec<Run>) -> Self {
        processes.sort_by_key(|process| (process.rank, process.began_ns, process.pid));
        let (logs, homes, _scratch, origin_ns, sieve, sources, clocks, survey) = Default::default();
        let mut report = Self {
            folder,
            processes,
            runs,
            passed_over: Vec::new(),
            logs,
            homes,
            stored_ids: HashMap::new(),
            _scratch,
            origin_ns,
            sieve,
            sources,
            clocks,
            survey,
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

    fn open_other(name: &Path, reading: &Reading<'_>) -> Result<Self> {
        let import::Imported { mut processes, scratch, reports, passed_over } =
            import::import(name, reading.progress)?;
        let mut homes: HashMap<String, PathBuf> =
            processes.iter().map(|process| (process.id.clone(), scratch.path().to_owned())).collect();
        let (mut runs, mut logs, mut sources) = (Vec::<Run>::new(), HashMap::new(), Vec::new());
        let mut stored_ids = HashMap::new();
        for (number, folder) in reports.into_iter().enumerate() {
            let mut report = Self::open_own(folder, reading)?;
            for mut process in report.processes {
                let log = report.logs.remove(&process.id);
                if homes.contains_key(&process.id) {
                    let unique = format!("{}/{number}", process.id);
                    stored_ids.insert(unique.clone(), std::mem::replace(&mut process.id, unique));
                }
                logs.extend(log.map(|log| (process.id.clone(), log)));
                homes.insert(process.id.clone(), report.folder.clone());
                processes.push(process);
            }
            let new_runs: Vec<Run> =
                report.runs.into_iter().filter(|run| runs.iter().all(|it| it.id != run.id)).collect();
            runs.extend(new_runs);
            sources.extend(report.sources);
        }
        let whole = Self::of(name.to_owned(), processes, runs);
        let mut report =
            Self { logs, homes, stored_ids, sources, passed_over, _scratch: Some(scratch), ..whole };
        Self::drop_copies(&mut [&mut report])?;
        Ok(report)
    }

    /// Narrows the list of processes, and every later scan. Says for each of the filter's ranges whether
    /// the remaining processes have one.
    pub fn restrict(&mut self, filter: &Filter) -> Result<&[bool]> {
        self.processes.retain(|process| {
            (filter.pids.is_empty() || filter.pids.contains(&process.pid))
                && (filter.ranks.is_empty() || process.rank.is_some_and(|rank| filter.ranks.contains(&rank)))
        });
        self.sieve = Sieve::new(filter, self)?;
        Ok(&self.sieve.found_ranges)
    }

    pub fn filter(&self) -> &Filter {
        &self.sieve.filter
    }

    /// When any thread of a process is inside the ranges that the filter names, in order.
    pub fn times_in_ranges(&self, process: &Process) -> Vec<(i64, i64)> {
        let times = self.sieve.inside(process).into_iter().flat_map(|inside| &inside.times);
        times.map(|&(_, start, end)| (start, end)).collect()
    }

    /// The count and the time of the GPU work that other threads launched during the filter's ranges.
    pub fn work_of_other_threads(&self) -> Result<(u64, i64)> {
        let mut sum = (0, 0);
        for process in &self.processes {
            for add in [
                Self::add_others::<Kernel>,
                Self::add_others::<Memcpy>,
                Self::add_others::<Memset>,
                Self::add_others::<Graph>,
            ] {
                add(self, process, &mut sum)?;
            }
        }
        Ok(sum)
    }

    fn add_others<R: GpuWork>(&self, process: &Process, (count, time): &mut (u64, i64)) -> Result<()> {
        let Some(inside) = self.sieve.inside(process).filter(|it| !it.other_calls.is_empty()) else {
            return Ok(());
        };
        self.scan_left_out::<R>(process, |row| {
            if inside.other_calls.binary_search(&row.correlation()).is_ok() {
                *count += 1;
                *time = time.saturating_add(row.span().2 - row.span().1);
            }
        })
    }

    /// Visits the GPU work that the filter drops, with its times, device and correlation id.
    pub fn scan_left_out<R: GpuWork>(&self, process: &Process, mut visit: impl FnMut(&R)) -> Result<()> {
        if !self.sieve.drops_rows() {
            return Ok(());
        }
        let inside = self.sieve.inside(process);
        self.scan_unfiltered::<R>(
            process,
            Scan::of(&["start_ns", "duration_ns", "device", "correlation"]),
            |batch| {
                batch
                    .rows
                    .iter()
                    .filter(|row| !self.sieve.passes(inside, &row.location()))
                    .for_each(&mut visit);
            },
        )
    }

    /// When the recording began, in nanoseconds since the Unix epoch. Times shown to people count from here.
    pub fn origin_ns(&self) -> i64 {
        self.origin_ns
    }

    /// The report's folder or, for anything else, the file or folder that was named.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The input without its extensions, to name other files after.
    pub fn stem(&self) -> PathBuf {
        import::stem(&self.folder)
    }

    /// How a process's times were brought onto the timeline, if its job ran on several hosts.
    pub fn clock(&self, process: &Process) -> Option<&HostClock> {
        self.clocks.get(&process.id).map(Arc::as_ref)
    }

    /// Of inputs that were [combined](Self::combine), the first has the survey of all.
    pub fn survey(&self) -> &Survey {
        &self.survey
    }

    /// Set if a launcher for each rank of a job recorded it.
    pub fn roll(&self) -> Option<&Roll> {
        self.sources.first()?.roll.as_ref()
    }

    pub(crate) fn home(&self, process: &Process) -> &Path {
        self.homes.get(&process.id).unwrap_or(&self.folder)
    }

    pub(crate) fn stored_id<'a>(&'a self, process: &'a Process) -> &'a str {
        self.stored_ids.get(&process.id).unwrap_or(&process.id)
    }

    /// Whether this process's rows come from its log, and so are in no Parquet file yet.
    pub fn is_read_in_place(&self, process: &Process) -> bool {
        self.logs.contains_key(&process.id)
    }

    /// The rows that the processes hold, whatever a filter may leave of them.
    pub fn rows<R: Row>(&self) -> u64 {
        self.processes.iter().map(|process| process.stored::<R>().rows).sum()
    }

    /// The rows that a scan gives.
    pub fn count<R: Row>(&self) -> Result<u64> {
        if !self.sieve.drops_rows() {
            return Ok(self.rows::<R>());
        }
        let mut count = 0;
        self.scan::<R>(Scan::of(&["start_ns"]), |_, batch| count += batch.rows.len() as u64).map(|()| count)
    }

    /// Visits every row of a table, in no particular order.
    pub fn scan<R: Row>(&self, scan: Scan<'_>, mut visit: impl FnMut(&Process, &Batch<R>)) -> Result<()> {
        self.processes
            .iter()
            .try_for_each(|process| self.scan_process(process, scan, |batch| visit(process, batch)))
    }

    /// Shares a table's rows among `workers`, each on a thread of its own if there is enough to do.
    pub fn scan_in_parallel<'a, R: Row, W: Send + 'a>(
        &self,
        columns: &[&str],
        workers: impl Iterator<Item = &'a mut W>,
        visit: impl Fn(&mut W, &Batch<R>) + Sync,
    ) -> Result<()> {
        let parts: Vec<_> =
            self.processes.iter().flat_map(|it| self.parts::<R>(it).map(move |part| (it, part))).collect();
        let next = AtomicUsize::new(0);
        let work = |worker: &mut W| {
            let mut mine = std::iter::from_fn(|| parts.get(next.fetch_add(1, Relaxed)));
            mine.try_for_each(|&(process, part)| {
                self.scan_part(process, part, Scan::of(columns), |batch| visit(worker, batch))
            })
        };
        let mut workers = workers.take(parts.len());
        let here = workers.next();
        thread::scope(|scope| {
            let spawn = |worker| thread::Builder::new().spawn_scoped(scope, || work(worker)).ok();
            let others: Vec<_> = workers.filter_map(spawn).collect();
            here.map(work).into_iter().chain(others.into_iter().map(join)).collect()
        })
    }

    pub fn scan_process<R: Row>(
        &self,
        process: &Process,
        scan: Scan<'_>,
        mut visit: impl FnMut(&Batch<R>),
    ) -> Result<()> {
        self.parts::<R>(process).try_for_each(|part| self.scan_part(process, part, scan, &mut visit))
    }

    /// A log that is read in place is one part.
    fn parts<R: Row>(&self, process: &Process) -> std::ops::Range<u32> {
        let stored = process.stored::<R>();
        0..if self.is_read_in_place(process) { (stored.rows > 0).into() } else { stored.parts }
    }

    fn scan_part<R: Row>(
        &self,
        process: &Process,
        part: u32,
        scan: Scan<'_>,
        mut visit: impl FnMut(&Batch<R>),
    ) -> Result<()> {
        let for_the_filter = self.sieve.columns::<R>().filter(|_| !scan.columns.is_empty());
        let columns: Vec<&str> =
            for_the_filter.map(|column| column as &str).chain(scan.columns.iter().copied()).collect();
        let starts =
            |first, last| scan.wants_starts(first, last) && self.sieve.wants_starts::<R>(first, last);
        self.read_aligned::<R>(process, part, Scan { columns: &columns, starts: Some(&starts) }, |batch| {
            self.sieve.apply(process, batch);
            visit(batch);
        })
    }

    pub(crate) fn scan_unfiltered<R: Row>(
        &self,
        process: &Process,
        scan: Scan<'_>,
        mut visit: impl FnMut(&Batch<R>),
    ) -> Result<()> {
        self.parts::<R>(process)
            .try_for_each(|part| self.read_aligned(process, part, scan, |batch| visit(batch)))
    }

    /// Gives rows on the job's common clock.
    fn read_aligned<R: Row>(
        &self,
        process: &Process,
        part: u32,
        scan: Scan<'_>,
        mut visit: impl FnMut(&mut Batch<R>),
    ) -> Result<()> {
        let offset_ns = self.clock(process).map_or(0, |clock| clock.offset_ns);
        let starts = |first: i64, last: i64| {
            scan.wants_starts(first.saturating_add(offset_ns), last.saturating_add(offset_ns))
        };
        self.read::<R>(process, part, Scan { starts: Some(&starts), ..scan }, |batch| {
            if offset_ns != 0 && scan.wants("start_ns") {
                for start in batch.rows.iter_mut().map(R::start_mut) {
                    *start = start.saturating_add(offset_ns);
                }
            }
            visit(batch);
        })
    }

    fn read<R: Row>(
        &self,
        process: &Process,
        part: u32,
        scan: Scan<'_>,
        mut visit: impl FnMut(&mut Batch<R>),
    ) -> Result<()> {
        let mut parts = part..part + 1;
        let mut checksums = process.checksums.get(R::TABLE).cloned().unwrap_or_default();
        if let Some(log) = self.logs.get(&process.id) {
            let mut sink = |mut batch: Box<dyn AnyBatch>| {
                (&mut *batch as &mut dyn Any).downcast_mut().map(&mut visit);
                Ok(())
            };
            match log.decode(Batcher::new(|table| table == R::INDEX, &mut sink), &mut |_| {}) {
                // The writer has ended since the report was opened, and its log has been converted.
                Err(Error::Read { error, .. }) if error.kind() == std::io::ErrorKind::NotFound => {
                    let json = folder::json(&self.home(process).join(PROCESSES), self.stored_id(process));
                    if !json.exists() {
                        // A flight recorder has removed it instead.
                        return Ok(());
                    }
                    let mut converted: Process = folder::read_json(&json)?;
                    parts = 0..converted.stored::<R>().parts;
                    checksums = converted.checksums.remove(R::TABLE).unwrap_or_default();
                }
                outcome => return outcome.map(drop),
            }
        }
        parts.try_for_each(|part| {
            let path = folder::part(self.home(process), R::TABLE, self.stored_id(process), part);
            read_part(&path, checksums.get(part as usize).copied(), &scan, &mut visit)
        })
    }
}
