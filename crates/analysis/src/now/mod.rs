//! What each process of a running job is doing, read from its log, and which of them differ.

pub mod compare;
mod finished;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use warplight_core::{Identity, Liveness};
use warplight_log::clock;
pub use warplight_log::collectives::Entered;
use warplight_log::format::Status;
use warplight_report::Result;
use warplight_report::logs::{self, JobLog, RawFiles, WriterState};
use warplight_report::present::{self, Observer, Present, SampledMetrics, SampledThread};

/// CUPTI's records lag by a flush interval and the queue of work. If none of them comes for this long,
/// the GPU is not finishing something.
const OVERDUE_NS: i64 = 2_000_000_000;

pub struct Process {
    pub identity: Identity,
    pub state: WriterState,
    /// The moment that `present` is of: now, or the last sign of one that has ended or is silent.
    pub as_of: i64,
    /// How long CUPTI has delivered nothing complete, if that is too long.
    pub gpu_overdue_ns: Option<i64>,
    pub uses_cuda: bool,
    /// Its log has been converted and removed, so `present` is empty.
    pub is_converted: bool,
    pub present: Present,
    /// The one that it last entered on each communicator, the latest first.
    pub collectives: Vec<Entered>,
}

impl Process {
    pub fn rank(&self) -> Option<u32> {
        self.identity.rank.try_into().ok()
    }

    fn look(log: &mut JobLog, observer: &mut Observer) -> Result<Self> {
        let state = log.state();
        let present = observer.look(&mut log.reader, &log.path)?;
        // Another host's clock may be ahead of ours.
        let as_of = log.last_seen().max(if state.is_alive() { clock::realtime() } else { 0 });
        let is_remote = log.identity().liveness() == Liveness::OtherHost;
        let heard = if is_remote { log.time(Status::WrittenUpTo).unwrap_or(as_of) } else { as_of };
        let lag = log.time(Status::CudaUpTo).map(|time| heard - time);
        let is_moving = log.time(Status::CudaMovedAt).is_some_and(|time| heard - time <= OVERDUE_NS);
        Ok(Self {
            identity: *log.identity(),
            state,
            as_of,
            gpu_overdue_ns: lag
                .filter(|&lag| lag > OVERDUE_NS && !is_moving && state == WriterState::Running),
            uses_cuda: lag.is_some(),
            is_converted: false,
            collectives: log.reader.collectives(),
            present,
        })
    }
}

/// Follows a job. A log with no cap is read through once, and after that only as it grows.
#[derive(Default)]
pub struct JobObserver(HashMap<PathBuf, Observer>);

/// The latest sample of each thread of a job, by host, pid and id.
pub fn sampled_threads(reports: &[PathBuf]) -> Vec<SampledThread> {
    let mut threads: Vec<SampledThread> = live_samplers(reports)
        .flat_map(|mut log| present::sampled_threads(&mut log.reader).unwrap_or_default())
        .collect();
    threads.sort_by_key(|thread| {
        (thread.host.clone(), thread.pid, thread.id, std::cmp::Reverse(thread.sampled_ns))
    });
    threads.dedup_by_key(|thread| (thread.host.clone(), thread.pid, thread.id));
    threads
}

/// The latest metrics of each GPU of a job.
pub fn sampled_metrics(reports: &[PathBuf]) -> Vec<SampledMetrics> {
    let mut gpus: Vec<SampledMetrics> = live_samplers(reports)
        .flat_map(|mut log| present::latest_metrics(&mut log.reader).unwrap_or_default())
        .collect();
    gpus.sort_by_key(|gpu| std::cmp::Reverse(gpu.sampled_ns));
    gpus
}

fn live_samplers(reports: &[PathBuf]) -> impl Iterator<Item = JobLog> {
    let samplers = reports.iter().flat_map(|report| RawFiles::of_running_job(report).samplers);
    samplers.filter_map(JobLog::open).filter(|log| log.state().is_alive())
}

impl JobObserver {
    /// The processes that record into these reports, by rank and then by age.
    pub fn look(&mut self, reports: &[PathBuf]) -> Result<Vec<Process>> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut processes = Vec::new();
        for mut log in reports.iter().flat_map(|report| logs::all(report)) {
            let mut observer = earlier.remove(&log.path).unwrap_or_default();
            processes.push(Process::look(&mut log, &mut observer)?);
            if !log.reader.is_capped() {
                self.0.insert(log.path, observer);
            }
        }
        // An unmapped log does not show that an exec has ended it, but the next image's log does.
        processes.sort_by_key(|process| std::cmp::Reverse(process.identity.began_ns));
        let mut seen = HashSet::new();
        processes.retain(|Process { identity: it, .. }| {
            seen.insert((it.host, it.pid_namespace, it.pid, it.forked_at))
        });
        processes.extend(finished::ranks(reports, &processes));
        processes.sort_by_key(|process| (process.rank(), process.identity.began_ns));
        Ok(processes)
    }
}
