//! Why a recording lacks what it should have.

use std::collections::BTreeMap;

use warplight_core::tables::{ApiCall, Synchronization};
use warplight_core::text::counted;
use warplight_core::{CauseId, select};
use warplight_cupti::Version;
use warplight_report::losses::who;
use warplight_report::{Ending, Exit, Problem, Process, Report, Run, Window};

use crate::causes::Cause;
use crate::facts::DriverFacts;

/// The problems that the launcher and the processes recorded, one for each kind.
pub fn recorded_causes(report: &Report) -> Vec<Cause> {
    let mut found: Vec<Cause> = report
        .runs
        .iter()
        .flat_map(|run| &run.problems)
        .chain(&report.alignment().missing_ranks)
        .map(|it| Cause::new(it.id, &it.detail, None))
        .collect();
    // The launchers of a job's ranks tend to have the same problem.
    let mut seen = std::collections::HashSet::new();
    found.retain(|cause| seen.insert((cause.id, cause.evidence.clone())));
    found.extend(by_kind(report.processes.iter().map(|process| (process, &process.problems))));
    found
}

/// The problems that cost only stacks or samples, one for each kind.
pub fn stack_causes(report: &Report) -> Vec<Cause> {
    let mut found = by_kind(report.processes.iter().map(|process| (process, &process.stack_problems)));
    let known: Vec<CauseId> = report.processes.iter().flat_map(|it| &it.problems).map(|it| it.id).collect();
    for problem in
        report.samplers.iter().flat_map(|sampler| sampler.stack_problems.iter().chain(&sampler.problems))
    {
        if !known.contains(&problem.id) && found.iter().all(|cause| cause.id != problem.id) {
            found.push(Cause::new(problem.id, format!("the sampler: {}", problem.detail), None));
        }
    }
    found
}

fn by_kind<'a>(all: impl Iterator<Item = (&'a Process, &'a Vec<Problem>)>) -> Vec<Cause> {
    let mut found = Vec::new();
    let mut by_id: BTreeMap<&str, (Vec<&Process>, Vec<&str>)> = BTreeMap::new();
    for (process, problems) in all {
        for problem in problems {
            let (processes, details) = by_id.entry(problem.id.as_str()).or_default();
            if processes.last().is_none_or(|last| last.id != process.id) {
                processes.push(process);
            }
            // The other processes' details differ in little but their numbers.
            details.extend((processes.len() == 1).then_some(problem.detail.as_str()));
        }
    }
    for (id, (processes, details)) in by_id {
        let driver = processes[0].cuda.as_ref().and_then(|cuda| cuda.driver_version);
        found.push(Cause::new(
            CauseId::parse(id),
            format!("{}: {}", who(&processes), details.join("; ")),
            driver,
        ));
    }
    found
}

/// The likeliest reason why a run that traced CUDA has no GPU work. It is taken out of `causes` if
/// it is among them.
pub fn empty_gpu_lane(report: &Report, run: &Run, causes: &mut Vec<Cause>) -> Cause {
    let started: Vec<&Process> = report.processes.iter().filter(|process| process.cuda.is_some()).collect();
    let explains = |cause: &Cause| cause.id.entry().is_some_and(|entry| entry.empties_gpu_lane);
    // A process with no log at all may be the one that started CUDA.
    let unseen = report.processes.iter().any(|process| process.command.is_empty());
    if let Some(index) = causes.iter().position(explains)
        && (!started.is_empty() || unseen || !run.problems.is_empty())
    {
        return causes.remove(index);
    }
    let facts = DriverFacts::gather();
    if started.is_empty() {
        let failure = run.exit.filter(|exit| *exit != Exit::Code(0)).map(|exit| exit.to_string());
        let command = if run.container { "the container" } else { &run.command };
        let cause = Cause::of_unstarted_cuda(&facts, command, failure.as_deref());
        if run.ended_by.is_some() && cause.id == CauseId::LauncherError {
            return Cause::new(
                CauseId::WindowMissed,
                "warplight ended the program before it called cuInit",
                None,
            );
        }
        return match run.chosen_ranks.as_ref().filter(|_| cause.id == CauseId::CudaNotStarted) {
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
        return Cause::new(CauseId::WindowMissed, "no capture window ever opened", None);
    }
    let ended_in_window = |process: &Process| {
        let holds_end = |window: &Window| {
            window.end_ns.is_none_or(|end| (window.start_ns..end).contains(&process.ended_ns))
        };
        run.windows.as_ref().is_none_or(|windows| windows.iter().any(holds_end))
    };
    let cut: Vec<&Process> = started
        .iter()
        .copied()
        .filter(|process| process.ending == Ending::Cut && ended_in_window(process))
        .collect();
    if !cut.is_empty() {
        let evidence = format!("{} ended before CUPTI had delivered any GPU work", who(&cut));
        let mut cause = Cause::new(CauseId::KilledBeforeFlush, evidence, None);
        if causes.iter().any(|other| other.id == CauseId::CuptiFlushUnsafe) {
            cause.fix = "let it exit normally, or use a later CUPTI, which can be flushed".into();
        }
        return cause;
    }
    let zero_times: u64 =
        started.iter().map(|process| process.losses.zero_time + process.losses.cupti_dropped).sum();
    let driver = started[0].cuda.as_ref().and_then(|cuda| cuda.driver_version);
    match (zero_times, launches(report)) {
        (1.., _) => Cause::new(CauseId::CuptiError, "every GPU record was dropped or had no times", driver),
        (0, 0)
            if report.rows::<ApiCall>() == 0
                && started.iter().flat_map(|it| &it.cuda).all(|cuda| cuda.cuinit_ns.is_none()) =>
        {
            Cause::of_failed_cuinit(&facts)
        }
        (0, 0) if run.windows.is_some() => {
            let cause =
                Cause::new(CauseId::WindowMissed, "nothing was launched while a window was open", None);
            with_own_fix(cause, run)
        }
        (0, 0) => Cause::of_idle_gpu(&facts),
        (0, launches) => {
            let evidence = format!(
                "CUPTI saw {} and gave no GPU record, as an old one does",
                counted(launches, "launch call", "launch calls")
            );
            Cause::new(CauseId::ToolOlderThanDriver, evidence, driver)
        }
    }
}

/// A session's window or a snapshot begins with its run, and owes nothing to the flags that `missed` names.
fn with_own_fix(missed: Cause, run: &Run) -> Cause {
    match run.windows.as_deref() {
        Some([only]) if only.start_ns == run.began_ns => Cause {
            fix: "record while the program is at work; `warplight now` shows what it is doing".into(),
            ..missed
        },
        _ => missed,
    }
}

fn launches(report: &Report) -> u64 {
    let mut count = 0;
    let _ = report.scan(select!(ApiCall { name, result }), |_, batch| {
        let launches =
            batch.rows().filter(|call| call.result == 0 && batch.texts[call.name].contains("Launch"));
        count += launches.count() as u64;
    });
    count
}

/// Set if a release of CUPTI could not be asked for all records.
pub fn untraced(report: &Report) -> Option<&'static str> {
    let versions = report.processes.iter().filter_map(|process| process.cuda.as_ref()?.cupti_version);
    let is_affected = versions.map(Version).any(Version::sync_records_stall_streams);
    (is_affected && report.has_gpu_work() && report.rows::<Synchronization>() == 0).then_some(
        "CUPTI 12.8 can stall streams when it traces synchronisation, so the table `syncs` is empty and \
         `analyze` sees no waits between streams",
    )
}
