//! What a report lacks, and why.

use std::collections::{BTreeMap, BTreeSet};

use warplight_analysis::text::{counted, duration, for_terminal, with_commas};
use warplight_cupti::Version;
use warplight_host::causes::{self, Cause};
use warplight_host::facts::DriverFacts;
use warplight_report::tables::{ApiCall, Graph, Kernel, Mark, Memcpy, Memset, Range, Synchronization};
use warplight_report::{Ending, Exit, Process, Report, Run, Scan, folder};

use crate::console;

/// How many processes a message names before it only counts them.
const NAMED: usize = 3;

pub fn has_gpu_work(report: &Report) -> bool {
    report.rows::<Kernel>() + report.rows::<Memcpy>() + report.rows::<Memset>() + report.rows::<Graph>() > 0
}

pub fn has_nvtx(report: &Report) -> bool {
    report.rows::<Range>() + report.rows::<Mark>() > 0
}

/// The problems that the launcher and the processes recorded, one for each kind.
pub fn recorded_causes(report: &Report) -> Vec<Cause> {
    let mut found: Vec<Cause> = report
        .runs
        .iter()
        .flat_map(|run| &run.problems)
        .chain(&report.survey().missing_ranks)
        .map(|it| Cause::new(&it.id, &it.detail, None))
        .collect();
    // The launchers of a job's ranks tend to have the same problem.
    let mut seen = std::collections::HashSet::new();
    found.retain(|cause| seen.insert((cause.id.clone(), cause.evidence.clone())));
    let mut by_id: BTreeMap<&str, (Vec<&Process>, Vec<&str>)> = BTreeMap::new();
    for process in &report.processes {
        for problem in &process.problems {
            let (processes, details) = by_id.entry(&problem.id).or_default();
            if processes.last().is_none_or(|last| last.id != process.id) {
                processes.push(process);
            }
            // The other processes' details differ in little but their numbers.
            details.extend((processes.len() == 1).then_some(problem.detail.as_str()));
        }
    }
    for (id, (processes, details)) in by_id {
        let driver = processes[0].cuda.as_ref().and_then(|cuda| cuda.driver_version);
        found.push(Cause::new(id, format!("{}: {}", who(&processes), details.join("; ")), driver));
    }
    found
}

/// The likeliest reason why a run that traced CUDA has no GPU work. It is taken out of `causes` if
/// it is among them.
pub fn empty_gpu_lane(report: &Report, run: &Run, causes: &mut Vec<Cause>) -> Cause {
    let started: Vec<&Process> = report.processes.iter().filter(|process| process.cuda.is_some()).collect();
    let explains = |cause: &Cause| causes::entry(&cause.id).is_some_and(|entry| entry.empties_gpu_lane);
    // A process with no log at all may be the one that started CUDA.
    let unseen = report.processes.iter().any(|process| process.command.is_empty());
    if let Some(index) =
        causes.iter().position(explains).filter(|_| !started.is_empty() || unseen || !run.problems.is_empty())
    {
        return causes.remove(index);
    }
    let facts = DriverFacts::gather();
    if started.is_empty() {
        let failure = run.exit.filter(|exit| *exit != Exit::Code(0)).map(describe_exit);
        let command = if run.container { "the container" } else { &run.command };
        let cause = Cause::of_unstarted_cuda(&facts, command, failure.as_deref());
        if run.ended_by.is_some() && cause.id == "launcher-error" {
            return Cause::new("window-missed", "warplight ended the program before it called cuInit", None);
        }
        return match run.chosen_ranks.as_ref().filter(|_| cause.id == "cuda-not-started") {
            Some(list) => Cause {
                evidence: format!(
                    "only processes with a rank in `--ranks {list}` record, and none such called cuInit"
                ),
                ..cause
            },
            None => cause,
        };
    }
    if run.windows.as_ref().is_some_and(Vec::is_empty) {
        return Cause::new("window-missed", "no capture window ever opened", None);
    }
    let cut: Vec<&Process> =
        started.iter().copied().filter(|process| process.ending == Ending::Cut).collect();
    if !cut.is_empty()
        && run.windows.as_ref().is_none_or(|windows| windows.iter().any(|window| window.end_ns.is_none()))
    {
        let evidence = format!("{} ended before CUPTI had delivered any GPU work", who(&cut));
        let mut cause = Cause::new("killed-before-flush", evidence, None);
        if causes.iter().any(|other| other.id == "cupti-flush-unsafe") {
            cause.fix = "let it exit normally, or use a later CUPTI, which can be flushed".into();
        }
        return cause;
    }
    let zero_times: u64 =
        started.iter().map(|process| process.losses.zero_time + process.losses.cupti_dropped).sum();
    let driver = started[0].cuda.as_ref().and_then(|cuda| cuda.driver_version);
    match (zero_times, launches(report)) {
        (1.., _) => Cause::new("cupti-error", "every GPU record was dropped or had no times", driver),
        (0, 0)
            if report.rows::<ApiCall>() == 0
                && started.iter().flat_map(|it| &it.cuda).all(|cuda| cuda.cuinit_ns.is_none()) =>
        {
            Cause::of_failed_cuinit(&facts)
        }
        (0, 0) if run.windows.is_some() => {
            let cause = Cause::new("window-missed", "nothing was launched while a window was open", None);
            crate::live::with_own_fix(cause, run)
        }
        (0, 0) => Cause::of_idle_gpu(&facts),
        (0, launches) => {
            let evidence = format!(
                "CUPTI saw {} and gave no GPU record, as an old one does",
                counted(launches, "launch call", "launch calls")
            );
            Cause::new("tool-older-than-driver", evidence, driver)
        }
    }
}

fn launches(report: &Report) -> u64 {
    let mut count = 0;
    let _ = report.scan::<ApiCall>(Scan::of(&["name", "result"]), |_, batch| {
        let is_launch = |call: &&ApiCall| call.result == 0 && batch.texts[call.name].contains("Launch");
        count += batch.rows.iter().filter(is_launch).count() as u64;
    });
    count
}

/// A line for each way in which processes were cut short and yet lost nothing.
pub fn harmless_endings(report: &Report) -> Vec<String> {
    endings(report, true)
}

fn lost_nothing(process: &Process) -> bool {
    let traced_cuda = process.cuda.as_ref().is_some_and(|cuda| cuda.cupti_path.is_some());
    process.ending == Ending::Cut && process.mapped_log && !traced_cuda && process.problems.is_empty()
}

/// As the workers of Python's pools do, which leave by `_exit`.
fn ended_normally(process: &Process) -> bool {
    lost_nothing(process) && process.unfinished_ranges == 0 && !matches!(process.exit, Some(Exit::Signal(_)))
}

fn endings(report: &Report, harmless: bool) -> Vec<String> {
    let mut by_fate: BTreeMap<String, Vec<&Process>> = BTreeMap::new();
    let incomplete = report.processes.iter().filter(|process| process.complete_up_to_ns.is_some());
    for process in incomplete.filter(|process| lost_nothing(process) == harmless && !ended_normally(process))
    {
        by_fate.entry(fate(report, process)).or_default().push(process);
    }
    let mut lines = Vec::new();
    for (fate, processes) in by_fate {
        let earliest = processes.iter().filter_map(|process| process.complete_up_to_ns).min();
        let time = duration(earliest.unwrap_or(0).saturating_sub(report.origin_ns()).max(0) as f64);
        let or_later = if processes.len() > 1 { " or later" } else { "" };
        lines.push(format!("{}: complete up to {time}{or_later} ({fate})", who(&processes)));
    }
    lines
}

/// A line for each way in which the tables may not be the whole truth.
pub fn losses(report: &Report) -> Vec<String> {
    let mut lines = endings(report, false);
    let mut counts = warplight_report::Losses::default().described();
    for process in &report.processes {
        counts
            .iter_mut()
            .zip(process.losses.described())
            .for_each(|(total, (count, _))| total.0 = total.0.saturating_add(count));
    }
    lines.extend(
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{what}: {}", with_commas(count))),
    );
    let removed: u64 = report.runs.iter().map(|run| run.removed_processes).sum();
    if removed > 0 {
        lines.push(format!("ended processes removed to stay within `--keep-last`: {}", with_commas(removed)));
    }
    let unfinished: u64 = report.processes.iter().map(|process| process.unfinished_ranges).sum();
    if unfinished > 0 {
        lines.push(format!(
            "ranges still open at the end, kept and marked unfinished: {}",
            with_commas(unfinished)
        ));
    }
    lines
}

/// Set if a release of CUPTI could not be asked for all records.
pub fn untraced(report: &Report) -> Option<&'static str> {
    let versions = report.processes.iter().filter_map(|process| process.cuda.as_ref()?.cupti_version);
    let is_affected = versions.map(Version).any(Version::sync_records_stall_streams);
    (is_affected && has_gpu_work(report) && report.rows::<Synchronization>() == 0).then_some(
        "CUPTI 12.8 can stall streams when it traces synchronisation, so the table `syncs` is empty and \
         `analyze` sees no waits between streams",
    )
}

fn fate(report: &Report, process: &Process) -> String {
    let is_our_signal = report.runs.iter().any(|run| run.ended_by.is_some() && run.exit == process.exit);
    let how = match (process.ending, process.exit) {
        (Ending::Exited, _) => return "recording stopped early".into(),
        (Ending::Running, _) => return "still running".into(),
        (Ending::Unknown, _) => {
            return "no end mark; it ran on another host or in another PID namespace".into();
        }
        (Ending::Cut, Some(Exit::Signal(_))) if is_our_signal => "was ended by warplight".into(),
        (Ending::Cut, Some(exit @ Exit::Signal(_))) => describe_exit(exit),
        (Ending::Cut, Some(_)) => "left by _exit or exec".into(),
        (Ending::Cut, None) => "was killed, or left by _exit or exec".into(),
    };
    if lost_nothing(process) {
        format!("{how}; no finished range was lost")
    } else if !process.mapped_log && process.losses.log_dropped == 0 {
        format!("{how}; its last moments were only in its host's memory, and are lost")
    } else if process.cuda.is_some() {
        format!("{how}; CUDA records after that were not yet flushed")
    } else {
        how
    }
}

pub fn describe_exit(exit: Exit) -> String {
    const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM";
    match exit {
        Exit::Code(code) => format!("exited with {code}"),
        Exit::Signal(number) => match SIGNALS.split(' ').zip(1..).find(|(_, known)| *known == number) {
            Some((name, _)) => format!("was killed by SIG{name}"),
            None => format!("was killed by signal {number}"),
        },
    }
}

fn who(processes: &[&Process]) -> String {
    let one = |process: &&Process| {
        let command = warplight_analysis::text::for_terminal(if process.command.is_empty() {
            "process"
        } else {
            &process.command
        });
        let host = warplight_analysis::text::for_terminal(&process.host);
        let rank = process.rank.map(|rank| format!("rank {rank} on {host}, ")).unwrap_or_default();
        format!("{command} ({rank}pid {})", process.pid)
    };
    let named = processes.iter().take(NAMED).map(one).collect::<Vec<_>>().join(", ");
    match processes.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {} more", with_commas(more)),
    }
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
    for line in harmless_endings(report).into_iter().chain(losses(report)).chain(crate::clocks::lines(report))
    {
        console::say(format_args!("note: {line}"));
    }
    if let Some(line) = untraced(report) {
        console::say(format_args!("note: {line}"));
    }
    for cause in recorded_causes(report) {
        console::cause("warning: ", &cause);
    }
}
