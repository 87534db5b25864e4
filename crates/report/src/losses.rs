//! The ways in which a report may not be the whole truth, as data.

use std::collections::BTreeMap;

use warplight_core::text::{for_terminal, with_commas};

use crate::{Ending, Exit, Losses, Process, Report};

pub struct ReportLosses<'a> {
    /// Processes that ended alike are together.
    pub cut_short: Vec<CutShort<'a>>,
    /// The sums over all processes.
    pub counts: Losses,
    /// Ended processes that a flight recorder removed.
    pub removed_processes: u64,
    pub unfinished_ranges: u64,
}

/// Processes whose events may be missing after some time.
pub struct CutShort<'a> {
    pub how: How,
    pub lost: Lost,
    /// The earliest of their times, counted from the report's origin.
    pub complete_up_to_ns: i64,
    pub processes: Vec<&'a Process>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum How {
    /// It exited, but its recording had stopped before.
    StoppedEarly,
    StillRunning,
    /// It left no end mark, on another host or in another PID namespace.
    OutOfSight,
    EndedByLauncher,
    Signal(i32),
    /// By `_exit` or `exec`.
    SkippedExitHandlers,
    /// One of the last two.
    KilledOrSkipped,
}

/// What a process that has ended took with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lost {
    Nothing,
    /// What its unmapped log had not yet written out.
    LastMoments,
    CudaRecords,
    Unknown,
}

impl Report {
    pub fn losses(&self) -> ReportLosses<'_> {
        let mut groups: BTreeMap<(How, Lost), Vec<&Process>> = BTreeMap::new();
        let mut counts = Losses::default();
        for process in &self.processes {
            counts.add(&process.losses);
            if process.complete_up_to_ns.is_some() && !ended_normally(process) {
                groups.entry((self.how_cut_short(process), lost_by(process))).or_default().push(process);
            }
        }
        let cut_short = groups.into_iter().map(|((how, lost), processes)| {
            let earliest = processes.iter().filter_map(|process| process.complete_up_to_ns).min();
            let complete_up_to_ns = earliest.unwrap_or(0).saturating_sub(self.origin_ns()).max(0);
            CutShort { how, lost, complete_up_to_ns, processes }
        });
        ReportLosses {
            cut_short: cut_short.collect(),
            counts,
            removed_processes: self.runs.iter().map(|run| run.removed_processes).sum(),
            unfinished_ranges: self.processes.iter().map(|process| process.unfinished_ranges).sum(),
        }
    }

    fn how_cut_short(&self, process: &Process) -> How {
        let is_our_signal = || self.runs.iter().any(|run| run.ended_by.is_some() && run.exit == process.exit);
        match (process.ending, process.exit) {
            (Ending::Exited, _) => How::StoppedEarly,
            (Ending::Running, _) => How::StillRunning,
            (Ending::Unknown, _) => How::OutOfSight,
            (Ending::Cut, Some(Exit::Signal(_))) if is_our_signal() => How::EndedByLauncher,
            (Ending::Cut, Some(Exit::Signal(number))) => How::Signal(number),
            (Ending::Cut, Some(Exit::Code(_))) => How::SkippedExitHandlers,
            (Ending::Cut, None) => How::KilledOrSkipped,
        }
    }
}

fn lost_by(process: &Process) -> Lost {
    let traced_cuda = process.cuda.as_ref().is_some_and(|cuda| cuda.cupti_path.is_some());
    if process.ending != Ending::Cut {
        Lost::Unknown
    } else if process.mapped_log && !traced_cuda && process.problems.is_empty() {
        Lost::Nothing
    } else if !process.mapped_log && process.losses.log_dropped == 0 {
        Lost::LastMoments
    } else if process.cuda.is_some() {
        Lost::CudaRecords
    } else {
        Lost::Unknown
    }
}

/// As the workers of Python's pools do, which leave by `_exit`.
fn ended_normally(process: &Process) -> bool {
    lost_by(process) == Lost::Nothing
        && process.unfinished_ranges == 0
        && !matches!(process.exit, Some(Exit::Signal(_)))
}

/// A few processes by name, and the count of the rest.
pub fn who(processes: &[&Process]) -> String {
    const NAMED: usize = 3;
    let one = |process: &&Process| {
        let command = for_terminal(if process.command.is_empty() { "process" } else { &process.command });
        let host = for_terminal(&process.host);
        let rank = process.rank.map(|rank| format!("rank {rank} on {host}, ")).unwrap_or_default();
        format!("{command} ({rank}pid {})", process.pid)
    };
    let named = processes.iter().take(NAMED).map(one).collect::<Vec<_>>().join(", ");
    match processes.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {} more", with_commas(more)),
    }
}
