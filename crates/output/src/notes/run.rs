//! How a run went and what it recorded, in words.

use std::collections::{BTreeMap, BTreeSet};

use warplight_core::RankSet;
use warplight_core::select;
use warplight_core::tables::{ApiCall, Graph, Kernel, Mark, Memcpy, Memset, Range, Sample};
use warplight_core::text::{counted, duration, for_terminal, long_duration};
use warplight_report::job::JobRanks;
use warplight_report::{Busy, EndedBy, Process, Report, Result, Run};

/// With more samplers than this, the summary does not read them all.
const SAMPLERS: usize = 64;
/// A sampler that reached less than this share of its rate has slowed itself, or was held back.
const SLOWED: f64 = 0.7;

pub fn contents(report: &Report, run: &Run) -> String {
    let counts = [
        (report.rows::<Kernel>(), "kernel", "kernels"),
        (report.rows::<Graph>(), "graph launch", "graph launches"),
        (report.rows::<Memcpy>(), "copy", "copies"),
        (report.rows::<Memset>(), "memset", "memsets"),
        (report.rows::<ApiCall>(), "API call", "API calls"),
        (report.rows::<Range>(), "range", "ranges"),
        (report.rows::<Mark>(), "mark", "marks"),
    ];
    let present: Vec<String> = counts
        .iter()
        .filter(|(count, ..)| *count > 0)
        .map(|&(count, one, many)| counted(count, one, many))
        .collect();
    if present.is_empty() {
        return "nothing".into();
    }
    let windows = run
        .windows
        .as_ref()
        .map(|windows| format!(", in {}", counted(windows.len() as u64, "window", "windows")));
    format!(
        "{} from {}{}",
        present.join(", "),
        counted(report.processes.len() as u64, "process", "processes"),
        windows.unwrap_or_default()
    )
}

/// What the samplers saw, if anything.
pub fn sampled_line(report: &Report) -> Result<Option<String>> {
    let (mut samples, mut time, mut threads) = (0_u64, 0.0, BTreeSet::new());
    let samplers: Vec<&Process> =
        report.samplers.iter().filter(|it| it.stored::<Sample>().rows > 0).collect();
    if samplers.len() > SAMPLERS {
        return Ok(Some(format!("by {}", counted(samplers.len() as u64, "sampler", "samplers"))));
    }
    for sampler in samplers {
        report.scan_process(sampler, select!(Sample { pid, thread, samples, duration_ns }), |batch| {
            for row in batch.rows() {
                samples += u64::from(row.samples);
                time += row.duration_ns as f64;
                threads.insert((&sampler.host, row.pid, row.thread));
            }
        })?;
    }
    let processes: BTreeSet<_> = threads.iter().map(|(host, pid, _)| (host, pid)).collect();
    let mut line = format!(
        "{} of {} in {}",
        counted(samples, "sample", "samples"),
        counted(threads.len() as u64, "thread", "threads"),
        counted(processes.len() as u64, "process", "processes"),
    );
    let aim = report.samplers.iter().filter_map(|it| it.sampler).map(|it| it.frequency).max().unwrap_or(0);
    let rate = samples as f64 / time * 1e9;
    if rate < SLOWED * f64::from(aim) {
        line += &format!(", at {rate:.0} a second and not {aim}, for lack of CPU time");
    }
    Ok((samples > 0).then_some(line))
}

pub fn why_ended(reason: EndedBy) -> String {
    let when = match reason {
        EndedBy::Duration => "`--duration` had passed",
        EndedBy::CaptureRange => "the last capture range had closed",
    };
    format!("warplight sent its signal once {when}; `--kill none` lets the program run on")
}

/// For the summary of a flight recorder that has ended: how much of the run its report holds.
pub fn kept_line(report: &Report, run: &Run) -> Option<String> {
    let kept = |process: &Process| Some(process.ended_ns - process.windows.as_ref()?.first()?.start_ns);
    let spans = || report.processes.iter().filter_map(kept).filter(|_| run.windows.is_none());
    let (least, most) = (long_duration(spans().min()?), long_duration(spans().max()?));
    Some(if least == most {
        format!("the last {most}")
    } else {
        format!("the last {least} to {most}, by process")
    })
}

/// The first line of a job's summary: who ran, and how each ended.
pub fn headline(report: &Report, job_ranks: &JobRanks, own: &Run) -> String {
    let unfinished = job_ranks.unfinished();
    let mut by_ending: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for (exit, rank) in report.runs.iter().filter_map(|run| run.exit.zip(run.rank)) {
        by_ending.entry(exit.to_string()).or_default().push(rank);
    }
    let ending = |(how, ranks): (String, Vec<u32>)| {
        let how = if ranks.len() > 1 { how.replace("was ", "were ") } else { how };
        format!("{} {how}", RankSet::from_iter(ranks).in_words())
    };
    // A container has a host name of its own, so processes count only where their launcher left no run.
    let lost = report.processes.iter().filter(|it| it.rank.is_some_and(|rank| unfinished.contains(rank)));
    let of_processes = lost.map(|process| &process.host);
    let hosts: BTreeSet<&String> = report.runs.iter().map(|run| &run.host).chain(of_processes).collect();
    let longest = report.runs.iter().map(|run| run.ended_ns.saturating_sub(run.began_ns)).max();
    format!(
        "{} ran as {} on {} for {}: {}",
        for_terminal(&own.command),
        counted(job_ranks.joined.len(), "rank", "ranks"),
        counted(hosts.len() as u64, "host", "hosts"),
        duration(longest.unwrap_or(0) as f64),
        by_ending.into_iter().map(ending).collect::<Vec<_>>().join(", ")
    )
}

/// How busy the ranks kept their GPUs: the two ends, which show a straggler, and the middle.
pub fn gpu_line(report: &Report) -> Option<String> {
    let share = |gpu: &Busy| 100.0 * gpu.busy_ns as f64 / gpu.span_ns.max(1) as f64;
    let all =
        report.runs.iter().flat_map(|run| run.gpus.iter().map(move |gpu| (share(gpu), run, gpu.device)));
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.rank.cmp(&b.1.rank)));
    let one = |(share, run, device): &(f64, &Run, u32)| {
        format!("{share:.1}% (rank {}, GPU {device} of {})", run.rank.unwrap_or(0), for_terminal(&run.host))
    };
    match &all[..] {
        [] => None,
        [only] => Some(format!("busy {}", one(only))),
        [least, .., most] => {
            let median = all[(all.len() - 1) / 2].0.midpoint(all[all.len() / 2].0);
            Some(format!("busy from {} to {}; median {median:.1}%", one(least), one(most)))
        }
    }
}
