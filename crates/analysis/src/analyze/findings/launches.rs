//! Idle time that the CPU causes: by launching too slowly, or by being busy with something else.

use warplight_core::text::{counted, duration, with_commas};

use super::super::cpu::{Cpu, Hold, Thread};
use super::super::idle::Gap;
use super::super::names::Name;
use super::super::sampled::{Doing, Seen};
use super::super::sweep::overlap;
use super::lines::{MIN_SAMPLES, Stacks};
use super::stalls::SLOW_NS;
use super::{Draft, EXAMPLES, LAUNCH_GAP_NS, Ledger, Sum, View};

/// A stretch is launch-bound if the GPU waits for this many launches in a row,
const MIN_WAITS: usize = 8;
/// and for this share of the time.
const MIN_IDLE_SHARE: f64 = 0.25;
const BRIEF_NS: i64 = 100_000;

/// The gaps in which the GPU waited for a launch, in runs, each with whether it is launch-bound.
fn runs<'a>(view: &'a View<'a>) -> impl Iterator<Item = (&'a [Gap], bool)> {
    let is_plain = |gap: &Gap| gap.length() <= LAUNCH_GAP_NS && !gap.stalled;
    let joins = move |a: &Gap, b: &Gap| is_plain(a) && is_plain(b) && b.start - a.end <= LAUNCH_GAP_NS;
    view.gaps().chunk_by(joins).map(|run| {
        let starved =
            || run.iter().filter(|gap| gap.starved && !view.timeline.shape(view.idle.op(gap)).in_graph);
        let (Some(first), Some(last)) = (starved().next(), starved().next_back()) else {
            return (run, false);
        };
        let idle: i64 = starved().map(Gap::length).sum();
        let length = last.end - first.start;
        (run, starved().count() >= MIN_WAITS && idle as f64 >= MIN_IDLE_SHARE * length as f64)
    })
}

pub fn launch_bound(view: &View<'_>) -> Option<Draft> {
    let (mut stretches, mut ranges, mut waits, mut work) = (Sum::default(), Ledger::default(), 0, 0.0);
    let mut stacks = Stacks::default();
    for (run, _) in runs(view).filter(|(_, is_bound)| *is_bound) {
        let mut idle = 0.0;
        let stretch = (run.first()?.start, view.idle.op(run.last()?).end);
        for gap in run.iter().filter(|gap| gap.starved) {
            let (time, op) = (overlap(view.idle.wait_for_launch(gap), view.window) as f64, view.idle.op(gap));
            let [phase, operator] = view.site_of(op);
            ranges.add(phase.or(operator), time, stretch);
            stacks.add_time(op.stack, time);
            (idle, waits, work) = (idle + time, waits + 1, work + op.duration() as f64);
        }
        stretches.add(idle, stretch);
    }
    let mut evidence = vec![format!(
        "In {} the GPU waited for {} launches{}: on average {} of waiting for {} of work.",
        counted(stretches.count, "stretch", "stretches"),
        with_commas(waits),
        view.per_step(waits),
        duration(stretches.time / waits as f64),
        duration(work / waits as f64),
    )];
    let top = ranges.top();
    // Naming a few of very many operators would point at the wrong place.
    let named: f64 = top.iter().map(|(_, sum)| sum.time).sum();
    if top.iter().any(|(range, _)| range.is_some()) && named >= stretches.time / 2.0 {
        let each = top.iter().map(|(range, sum)| format!("{} {}", sum.shown(), view.location(*range)));
        evidence.push(format!(
            "By where the launches were made, the waiting was {}.",
            each.collect::<Vec<_>>().join(", ")
        ));
    }
    let advice = if view.share_in_graphs() > 0.0 {
        "These launches lie outside the program's graphs. Find out why they were left out (in PyTorch, \
         `TORCH_LOGS=graph_breaks,cudagraphs`), or give each more work with a larger batch. Profiling slows launches, so \
         check the gain without it."
    } else {
        "Capture these stretches in a CUDA graph (in PyTorch, `torch.compile(mode=\"reduce-overhead\")` or \
         `torch.cuda.graph`), or give each launch more work with a larger batch. Profiling slows launches, \
         so check the gain without it."
    };
    Some(Draft {
        title: "The CPU launches work more slowly than the GPU finishes it".into(),
        saving: stretches.time,
        evidence,
        advice,
        source: view.source(&stacks),
        place: ranges.total().place,
    })
}

/// Visits the parts of some gaps in which the launching thread was not held up by CUDA.
pub fn each_pause<'a, 'b>(
    view: &View<'a>,
    gaps: impl Iterator<Item = &'b Gap>,
    mut visit: impl FnMut(&Gap, &'a Cpu, usize, i64, i64),
) {
    for gap in gaps {
        let ((from, to), op) = (view.clipped(gap), view.idle.op(gap));
        let Some((cpu, thread)) = view.timeline.launcher(op) else { continue };
        cpu.threads[thread].split(from, to.min(op.called), |stall, from, to| {
            if stall.is_none_or(|stall| stall.hold == Hold::Slow && stall.end - stall.start < SLOW_NS) {
                visit(gap, cpu, thread, from, to);
            }
        });
    }
}

/// Where the CPU was during those parts.
pub fn whereabouts<'a>(
    view: &View<'_>,
    gaps: impl Iterator<Item = &'a Gap>,
    mut visit: impl FnMut(&Gap, Option<Name>, &Thread, i64, i64),
) {
    each_pause(view, gaps, |gap, cpu, thread, from, to| {
        cpu.whereabouts(thread, from, to, |range, from, to| {
            visit(gap, range, &cpu.threads[thread], from, to)
        });
    });
}

/// The gaps in which the program did something else than launch.
fn long_gaps<'a>(view: &'a View<'a>) -> impl Iterator<Item = &'a Gap> {
    let gaps = runs(view).filter(|(_, is_bound)| !is_bound).flat_map(|(run, _)| run);
    // A brief pause after a synchronisation is that finding's.
    gaps.filter(|gap| view.idle.op(gap).called - gap.start > if gap.stalled { BRIEF_NS } else { 0 })
}

pub fn cpu_bound(view: &View<'_>) -> Option<Draft> {
    let (mut ranges, mut operators, mut in_slow_steps) = (Ledger::default(), Ledger::default(), 0.0);
    let mut pauses = Sum::default();
    let gaps = long_gaps(view).inspect(|gap| pauses.add(gap.length() as f64, view.clipped(gap)));
    whereabouts(view, gaps, |gap, range, thread, from, to| {
        ranges.add(range, (to - from) as f64, view.clipped(gap));
        thread.operators.split(from, to, &mut |operator, from, to| {
            operator
                .into_iter()
                .for_each(|operator| operators.add((range, operator), (to - from) as f64, (from, to)));
        });
        let is_slow =
            |steps: &super::Steps| steps.steady_at(from).is_some_and(|at| steps.is_slow(&steps.steady()[at]));
        in_slow_steps += if view.steps.is_some_and(is_slow) { (to - from) as f64 } else { 0.0 };
    });
    let (total, top, operators) = (ranges.total(), ranges.top(), operators.ranked());
    let &(worst, most) = top.first().filter(|_| in_slow_steps < 0.8 * total.time)?;
    let mut evidence = vec![format!(
        "The GPU had nothing queued {}{}, for up to {}.",
        counted(pauses.count, "time", "times"),
        view.per_step(pauses.count),
        duration(pauses.largest),
    )];
    for &(range, sum) in top.iter().filter(|_| top.iter().any(|(range, _)| range.is_some())) {
        let main = operators.iter().find(|((of, _), _)| *of == range);
        let main =
            main.filter(|((_, operator), part)| Some(*operator) != range && part.time >= 0.5 * sum.time);
        let detail =
            main.map(|&((_, operator), part)| format!(", {} of it in {}", part.shown(), view.name(operator)));
        evidence.push(format!(
            "The CPU spent {} {}{}.",
            sum.shown(),
            view.location(range),
            detail.unwrap_or_default()
        ));
    }
    let (mut seen, mut next_launches) = (Seen::default(), Stacks::default());
    each_pause(view, long_gaps(view), |gap, cpu, thread, from, to| {
        seen.add(cpu.samples_of(thread), from, to);
        next_launches.add_time(view.idle.op(gap).stack, (to - from) as f64);
    });
    let mut stacks =
        if seen.has_samples(MIN_SAMPLES) { Stacks::of_samples(&seen, |_| true) } else { Stacks::default() };
    let lines = view.lines(&stacks);
    let shown = lines.iter().take(EXAMPLES).filter(|(_, time)| *time >= total.time / 20.0);
    evidence.extend(shown.map(|&(line, _)| view.what_it_did(&seen, line)));
    if lines.is_empty()
        && let Some(&(line, _)) = view.lines(&next_launches).first()
    {
        let next = view.line_name(line);
        evidence.push(format!(
            "No sample names a line of yours there. Most of the waiting ends with the launch at {next}."
        ));
        stacks = next_launches;
    }

    let worst = if most.time >= 0.5 * total.time { worst } else { None };
    let title = match (worst, lines.first().filter(|(_, time)| *time >= 0.5 * total.time)) {
        (Some(range), _) => format!("The GPU waits while the CPU is in {}", view.name(range)),
        (None, Some(&(line, time))) => {
            format!("The GPU waits {} in {}", view.time_a_step(time), view.line_name(line))
        }
        (None, None) => "The GPU waits while the CPU does other work".into(),
    };
    let is_loading = |doing: &Doing| {
        let mut frames = view.timeline.stacks.outwards(doing.stack);
        frames.any(|(_, frame)| frame.file.ends_with("torch/utils/data/_utils/fetch.py"))
    };
    let advice = if worst
        .is_some_and(|range| view.timeline.names.text(range).contains("_SingleProcessDataLoaderIter"))
        || seen.time_where(is_loading) >= 0.5 * total.time
    {
        "The loader runs in the main process. Give it workers (`DataLoader(num_workers=4, pin_memory=True)`), so that \
         the next batch is made while the GPU works on this one."
    } else if worst.is_some() || !lines.is_empty() {
        "Overlap that work with the GPU's: launch first and do it afterwards, or move it to another thread or process \
         (for input, more loader workers and prefetching). Otherwise make it cheaper."
    } else {
        "Find out what the CPU does there: put it in NVTX ranges, or for Python record with the sampler on. Then overlap \
         it with the GPU's work: launch first and do it afterwards, or move it to another thread or process."
    };
    Some(Draft {
        title,
        saving: total.time,
        evidence,
        advice,
        source: view.source(&stacks),
        place: total.place,
    })
}
