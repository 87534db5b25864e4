//! What `kernels` says on standard error: what was counted, what was not and why, and the fix.

use std::collections::BTreeSet;
use std::path::Path;

use warplight_analysis::kernels::Launches;
use warplight_core::CauseId;
use warplight_core::text::{counted, duration, for_terminal, shortened};
use warplight_counters::{Request, outcome, sets};
use warplight_host::causes::Cause;
use warplight_host::machine::{Cuda, Gpu, Machine, Module, System};
use warplight_host::recording;
use warplight_report::{Report, Run};

use crate::console::{self, say};

const LISTED: usize = 12;
/// A shorter wait is only the queue's own bookkeeping.
const NOTICEABLE_NS: i64 = 100_000_000;

pub fn print(
    report: &Report,
    run: &Run,
    shown: &Path,
    launches: &Launches<'_>,
    request: &Request,
    required: bool,
) {
    let (ending, took) =
        (run.exit.map(|exit| exit.to_string()), duration((run.ended_ns - run.began_ns) as f64));
    say(format_args!(
        "\nwarplight: {} {} after {took}",
        for_terminal(&run.command),
        ending.unwrap_or_default()
    ));
    notes(launches, request);
    let waits =
        launches.selected.iter().map(|launch| launch.row.queued_ns).filter(|&wait| wait > NOTICEABLE_NS);
    if let waited @ 1.. = waits.sum::<i64>() {
        say(format_args!("  waited    {} for the GPU's counters", duration(waited as f64)));
    }
    // Counters are logged as they are read, so only a trace can be cut short.
    if launches.count(outcome::TRACED) > 0 || report.processes.iter().any(|it| it.losses.log_dropped > 0) {
        warplight_output::notes::losses::lines(&report.losses())
            .iter()
            .for_each(|line| say(format_args!("  losses    {line}")));
    }

    let mut causes = recording::recorded_causes(report);
    let severity = if required { "error" } else { "warning" };
    if launches.selected.is_empty() {
        let watched = report.processes.iter().flat_map(|it| &it.cuda).any(|cuda| cuda.cuinit_ns.is_some());
        if let Some(place) = causes.iter().position(|it| it.id == CauseId::CountersFailed) {
            console::cause(format_args!("\n{severity}: no launch was selected: "), &causes.remove(place));
        } else if watched {
            say(format_args!("\n{severity}: no launch was selected: {}", why_none(launches, request)));
        } else {
            let cause = recording::empty_gpu_lane(report, run, &mut causes);

            console::cause(format_args!("\n{severity}: no launch was selected: "), &cause);
        }
    }
    let complete = launches.count(outcome::COUNTED) == launches.selected.len() as u64;
    for cause in causes {
        let headline = if complete || cause.id == CauseId::QueueNotShared { "warning" } else { severity };
        console::cause(format_args!("\n{headline}: "), &narrowed(cause, run));
    }
    crate::closing::sign_off(report, shown, |shown| format!("warplight kernels -i {shown} --page details"));
}

/// What someone reading the figures must know about them.
pub fn notes(launches: &Launches<'_>, request: &Request) {
    let some = |count| counted(count, "launch", "launches");
    let with_counters = || launches.selected.iter().filter(|launch| launch.outcome == outcome::COUNTED);
    if let count @ 1.. = launches.count(outcome::COUNTED) {
        let passes: BTreeSet<u32> = with_counters().map(|launch| launch.row.passes).collect();
        let up_to = if passes.len() > 1 { "up to " } else { "" };
        let passes = counted(passes.last().copied().unwrap_or(0).into(), "pass", "passes");
        say(format_args!(
            "  counted   {}, in {up_to}{passes} each; clocks were not locked, nor caches flushed",
            some(count)
        ));
    }
    if let count @ 1.. = launches.count(outcome::TRACED) {
        say(format_args!(
            "  traced    {}: these are not counters, but durations and what follows from the shape",
            some(count)
        ));
    }
    if let count @ 1.. = launches.count(outcome::FAILED) {
        say(format_args!("  failed    {} could not be counted", some(count)));
    }
    for ((why, name), &count) in launches.skipped.iter().take(LISTED) {
        let name = shortened(name, 60);
        let line = match &**why {
            outcome::GRAPH => format!(
                "{}: kernels in a graph cannot be replayed",
                counted(count, "graph launch", "graph launches")
            ),
            outcome::CAPTURED => format!("{} of {name}: a stream capture was under way", some(count)),
            outcome::NCCL => {
                format!("{} of {name}: a replayed collective would wait for its peers for ever", some(count))
            }
            outcome::GREEN_CONTEXT => format!("{} of {name}: a green context has no counters", some(count)),
            outcome::GPU_BUSY => format!(
                "{} of {name}: the GPU's earlier work did not finish in time, as a persistent kernel does not",
                some(count)
            ),
            _ => format!("{} of {name}: it cannot be replayed", some(count)),
        };
        say(format_args!("  skipped   {line}"));
    }
    if launches.skipped.len() > LISTED {
        say(format_args!(
            "            and {} more kernels, which --json lists",
            launches.skipped.len() - LISTED
        ));
    }
    let values = launches.selected.iter().flat_map(|launch| &launch.metrics).filter(|it| it.value.is_none());
    let absent: BTreeSet<&str> =
        values.map(|it| &*it.metric).filter(|it| request.metrics.iter().any(|name| name == it)).collect();
    absent.iter().for_each(|name| say(format_args!("  absent    {name}: this GPU gave no number for it")));

    // Only `-i` can ask for what the run did not.
    let is_recorded = |name: &str| match sets::source_of(name) {
        Some(section) => with_counters().any(|launch| launch.has(section)),
        None => sets::computed(name).is_some() || with_counters().any(|launch| launch.find(name).is_some()),
    };
    let sections =
        request.sections.iter().filter(|section| !with_counters().any(|launch| launch.has(section)));
    let missing: Vec<String> = sections
        .map(|section| format!("--section {}", section.id))
        .chain(
            request.metrics.iter().filter(|name| !is_recorded(name)).map(|name| format!("--metrics {name}")),
        )
        .collect();
    if !missing.is_empty() && with_counters().next().is_some() {
        say(format_args!("  missing   the run did not collect {}", for_terminal(&missing.join(" "))));
    }
}

fn why_none(launches: &Launches<'_>, request: &Request) -> String {
    let filters = [
        (!request.names.is_empty(), "-k"),
        (request.skip > 0 || request.skip_before_match > 0, "the launches to skip"),
        (request.count == Some(0), "-c"),
        (!request.inside.is_empty() || !request.outside.is_empty(), "the NVTX ranges"),
        (request.wait_for_start, "--profile-from-start"),
        (!request.devices.is_empty(), "--devices"),
    ];
    let given: Vec<&str> = filters.into_iter().filter_map(|(given, flag)| given.then_some(flag)).collect();
    match (&given[..], launches.skipped.is_empty()) {
        ([], true) => "the program launched no kernel".into(),
        ([], false) if launches.skipped.keys().all(|(why, _)| **why != *outcome::GRAPH) => {
            "every launch had to be skipped; `warplight profile` can time them".into()
        }
        ([], false) => {
            "every launch had to be skipped; turn graphs off, or time them with `warplight profile`".into()
        }
        _ => format!(
            "check {} against the kernels that `warplight profile --stats` lists{}",
            given.join(", "),
            name_hint(request)
        ),
    }
}

/// The commonest reason for `-k` to match nothing.
pub fn name_hint(request: &Request) -> &'static str {
    let whole = request.names.iter().any(|name| !name.text.starts_with("regex:"));
    if whole { "; `-k NAME` must be the whole name, and `-k regex:PART` matches a part" } else { "" }
}

/// `doctor`'s own fix for a refusal, where the job ran on this machine as it is.
fn narrowed(cause: Cause, run: &Run) -> Cause {
    if cause.id != CauseId::CountersAdminOnly || run.container {
        return cause;
    }
    let cuda = Cuda { init_seconds: Some(0.0), gpus: vec![Gpu::default()], ..Cuda::default() };
    let machine = Machine { system: System::gather(), module: Module::gather(), cuda, ..Machine::default() };
    let is_refusal = |found: &Cause| {
        found.id.as_str().starts_with("counters-")
            || found.id.as_str().starts_with("grant-")
            || found.id == CauseId::CapabilityNotEffective
    };
    match machine.causes().into_iter().find(is_refusal) {
        Some(found) => Cause { evidence: format!("{}; {}", cause.evidence, found.evidence), ..found },
        None => cause,
    }
}
