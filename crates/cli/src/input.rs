//! Opening what the user names as input.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use warplight_core::RankSet;
use warplight_core::text::{counted, duration, for_terminal};
use warplight_core::units::parse_duration;
use warplight_host::recording;
use warplight_output::notes;
use warplight_report::{Alignment, Filter, KnownExits, Process, Report, Result, folder};

use crate::console;

const SHOWN_PROCESSES: usize = 16;

/// The inputs of a command that reads reports.
#[derive(clap::Args)]
pub struct Inputs {
    /// Reports, Nsight Systems SQLite exports, PyTorch's or JAX's traces (.json, .json.gz, .json.zst) or folders of them
    #[arg(required = true, value_name = "INPUT")]
    pub names: Vec<PathBuf>,
    /// Only events that start this long after the recording began, or later. Ranges are cut at the edge
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Filters")]
    pub from: Option<Duration>,
    /// Only events that start before this long after the recording began
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Filters")]
    pub to: Option<Duration>,
    /// Only what happens inside this NVTX range, and the GPU work launched there. It may end in *, and be repeated
    #[arg(long, value_name = "[DOMAIN:]NAME", help_heading = "Filters")]
    range: Vec<String>,
    /// Only these processes
    #[arg(long, value_name = "PID,...", value_delimiter = ',', help_heading = "Filters")]
    process: Vec<u32>,
    /// Only these ranks, such as 0,8-15
    #[arg(long, alias = "ranks", value_name = "LIST", help_heading = "Filters")]
    rank: Vec<RankSet>,
    /// Only the work of these GPUs. Events on the CPU stay
    #[arg(long, value_name = "N,...", value_delimiter = ',', help_heading = "Filters")]
    device: Vec<u32>,
    /// Take PyTorch's per-call suffixes, such as ", op_id = 7" and ", seq = 3", off the names of ranges
    #[arg(long, help_heading = "Filters")]
    fold: bool,
    /// Installed packages whose lines count as your own, such as vllm
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', alias = "own-package")]
    own_packages: Vec<String>,

    /// How to put several hosts on one timeline: by matching NCCL collectives where there are any, or by wall clock alone
    #[arg(long, value_enum, default_value = "nccl", ignore_case = true)]
    align: Align,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Align {
    Nccl,
    Wall,
}

impl Inputs {
    pub fn open(&self) -> anyhow::Result<Vec<Report>> {
        self.open_as_timelines_of(usize::MAX)
    }

    /// Makes one timeline of each `together` inputs in turn.
    pub fn open_as_timelines_of(&self, together: usize) -> anyhow::Result<Vec<Report>> {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or_default()) {
            bail!("--to must be later than --from");
        }
        let mut reports: Vec<Report> =
            self.names.iter().map(|name| open(name, &KnownExits::default())).collect::<Result<_>>()?;
        for (reports, names) in reports.chunks_mut(together).zip(self.names.chunks(together)) {
            drop_copies(reports, names)?;
            match self.align {
                Align::Nccl if reports.len() == 1 => {}
                Align::Nccl => Report::combine(reports, Alignment::Collectives),
                Align::Wall => Report::combine(reports, Alignment::WallClock),
            }
        }
        let nanoseconds = |time: Duration| time.as_nanos() as i64;
        let filter = Filter {
            from_ns: self.from.map(nanoseconds),
            to_ns: self.to.map(nanoseconds),
            pids: self.process.clone(),
            ranks: self.ranks(&reports),
            devices: self.device.clone(),
            ranges: self.range.clone(),
            fold: self.fold,
            own_packages: self.own_packages.clone(),
        };
        // An empty or partial table would pass a slip of the finger off as an answer.
        self.check_present(&reports)?;
        let mut found = vec![false; self.range.len()];
        for report in &mut reports {
            found.iter_mut().zip(report.restrict(&filter)?).for_each(|(found, here)| *found |= here);
        }
        if reports.iter().all(|report| report.processes.is_empty()) && !filter.ranks.is_empty() {
            bail!("no process matches both --process and --rank");
        }
        if let Some((name, _)) = self.range.iter().zip(found).find(|(_, found)| !found) {
            bail!("no NVTX range is named {name}; `warplight stats -r nvtx_sum` lists them");
        }
        Ok(reports)
    }

    /// Refuses a process, rank or GPU that no input has. Of a stretch of ranks, one is enough.
    fn check_present(&self, reports: &[Report]) -> anyhow::Result<()> {
        let processes = || reports.iter().flat_map(|report| &report.processes);
        let (pids, ranks): (BTreeSet<u32>, BTreeSet<Option<u32>>) =
            processes().map(|it| (it.pid, it.rank)).unzip();
        let is_sampled = |pid: u32| reports.iter().any(|report| report.has_sampled(pid).unwrap_or(false));
        let pid = self.process.iter().find(|&&pid| !pids.contains(&pid) && !is_sampled(pid));
        let pid = pid.map(|pid| format!("the pid {pid}"));
        let is_absent =
            |&&(first, last): &&(u32, u32)| ranks.range(Some(first)..=Some(last)).next().is_none();
        let rank = self.rank.iter().flat_map(RankSet::stretches).find(is_absent);
        if let Some(absent) = pid.or(rank.map(|(first, _)| format!("the rank {first}"))) {
            let present: Vec<String> = processes().take(SHOWN_PROCESSES).map(pid_and_rank).collect();
            bail!("no process matches {absent}; the first ones are: {}", present.join(", "));
        }
        if !self.device.is_empty() {
            let gpus = reports.iter().map(devices_used).collect::<Result<Vec<_>>>()?;
            let used: BTreeSet<u32> = gpus.into_iter().flatten().collect();
            if let Some(device) = self.device.iter().find(|device| !used.contains(device)) {
                bail!("no GPU of the number {device} did any work; those that did are {used:?}");
            }
        }
        Ok(())
    }

    /// Those that were asked for and are there.
    fn ranks(&self, reports: &[Report]) -> Vec<u32> {
        let present = reports.iter().flat_map(|report| &report.processes).filter_map(|process| process.rank);
        present.filter(|&rank| self.rank.iter().any(|wanted| wanted.contains(rank))).collect()
    }
}

/// Events that several inputs hold count once. Naming one input twice is the way to count it twice.
fn drop_copies(reports: &mut [Report], names: &[PathBuf]) -> Result<()> {
    let mut seen = BTreeSet::new();
    let mut distinct = Vec::new();
    for (report, name) in reports.iter_mut().zip(names) {
        if std::path::absolute(report.folder()).is_ok_and(|path| !seen.insert(path)) {
            console::say(format_args!("note: {} is named twice, and counts twice", name.display()));
        } else {
            distinct.push(report);
        }
    }
    if distinct.len() > 1 { Report::drop_copies(&mut distinct) } else { Ok(()) }
}

fn devices_used(report: &Report) -> Result<BTreeSet<u32>> {
    let mut used = BTreeSet::new();
    for process in &report.processes {
        used.append(&mut report.devices_used(process)?);
    }
    Ok(used)
}

fn pid_and_rank(process: &Process) -> String {
    format!("pid {} ({})", process.pid, process.rank.map_or("no rank".into(), |rank| format!("rank {rank}")))
}

pub fn open(name: &Path, known: &KnownExits) -> Result<Report> {
    let label =
        if name.exists() && !folder::is_report(name) { "importing" } else { "converting the recording" };
    console::with_progress(label, |progress| Report::recover_and_open(name, known, progress))
}

/// What someone reading a report's figures must know about them.
pub fn warn_reader(report: &Report) {
    if folder::awaits_window(report.folder()) {
        console::say(
            "warning: a session's window has yet to be saved into this report; `warplight stop` does that",
        );
    }
    for entry in &report.passed_over {
        let (name, reason) = (entry.path.to_string_lossy(), &entry.reason);
        console::say(format_args!("note: passed over {}: {}", for_terminal(&name), for_terminal(reason)));
    }
    let exported = |process: &Process| {
        let file = process.imported_from.as_deref()?;
        Some(format!("{file} was exported with {}", process.export_filter.as_ref()?.flags))
    };
    for line in report.processes.iter().filter_map(exported).collect::<BTreeSet<_>>() {
        console::say(format_args!("note: {}", for_terminal(&line)));
    }
    if let Ok((count @ 1.., time)) = report.work_of_other_threads() {
        console::say(format_args!(
            "note: left out {} ({}) that other threads launched during those ranges",
            counted(count, "kernel or copy", "kernels and copies"),
            duration(time as f64)
        ));
    }
    let losses = report.losses();
    for line in [
        notes::losses::harmless_endings(&losses),
        notes::losses::lines(&losses),
        notes::clocks::lines(report),
    ]
    .concat()
    {
        console::say(format_args!("note: {line}"));
    }
    if let Some(line) = recording::untraced(report) {
        console::say(format_args!("note: {line}"));
    }
    for cause in recording::stack_causes(report) {
        console::cause("note: ", &cause);
    }
    for cause in recording::recorded_causes(report) {
        console::cause("warning: ", &cause);
    }
}
