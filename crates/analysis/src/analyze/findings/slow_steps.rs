//! Steady steps that take much longer than the others.

use warplight_core::text::{counted, duration, with_commas};

use super::super::names::step_name;
use super::super::sampled::Seen;
use super::super::steps::{Step, Steps, median};
use super::launches::whereabouts;
use super::lines::Stacks;
use super::{Draft, Ledger, MIN_SHARE, View};

/// Steps that cost little in all are mentioned only if one takes this many times the usual.
const FAR_SLOWER: f64 = 1.5;

pub fn slow_steps(view: &View<'_>) -> Option<Draft> {
    let steps = view.steps?;
    let usual = steps.typical.median;
    let slow = || steps.steady().iter().enumerate().filter(|(_, step)| steps.is_slow(step));
    let (_, worst) = slow().max_by_key(|(place, step)| (step.duration(), std::cmp::Reverse(*place)))?;
    let (count, saving) = (slow().count(), slow().map(|(_, step)| step.duration() as f64 - usual).sum());
    if (worst.duration() as f64) < FAR_SLOWER * usual && saving < MIN_SHARE * view.steady.recorded() as f64 {
        return None;
    }
    let mut evidence = vec![format!(
        "{} of {} steady steps of {} took longer than the usual {}. The worst, number {}, took {}.",
        with_commas(count),
        with_commas(steps.steady().len()),
        step_name(&steps.range),
        duration(usual),
        worst.number,
        duration(worst.duration() as f64),
    )];
    let places: Vec<usize> = slow().map(|(place, _)| place).collect();
    if count >= 3
        && places.windows(3).all(|three| three[1] - three[0] == three[2] - three[1])
        && places[1] - places[0] > 1
    {
        evidence.push(format!("They come every {} steps.", with_commas(places[1] - places[0])));
    }
    evidence.extend(what_grew(view, worst, worst.duration() as f64 - usual));
    Some(Draft {
        title: format!("{} much slower than the rest", counted(count as u64, "step is", "steps are")),
        saving,
        evidence,
        advice: "Look at what only those steps do. Usual causes are logging, checkpoints and evaluation, a loader that \
                 runs dry, garbage collection, and recompiling or tuning for a new input shape.",
        source: view.source(&extra_by_stack(view, steps)),
        place: (worst.start, worst.end),
    })
}

/// How much more work each stack launched in the slow steps than in as many usual ones, and how much longer the
/// GPU waited for it.
fn extra_by_stack(view: &View<'_>, steps: &Steps) -> Stacks {
    let mut stacks = Stacks::default();
    let (slow, usual): (Vec<&Step>, Vec<&Step>) = steps.steady().iter().partition(|step| steps.is_slow(step));
    let of_usual = -(slow.len() as f64) / usual.len().max(1) as f64;
    for (chosen, weight) in [(slow, 1.0), (usual, of_usual)] {
        let (mut seen, mut next_launches) = (Seen::default(), Stacks::default());
        for step in chosen {
            let [first, last] =
                [step.start, step.end].map(|time| view.ops.partition_point(|op| op.start < time));
            for op in &view.ops[first..last] {
                stacks.add_time(op.stack, weight * op.duration() as f64);
            }
            for gap in view.idle.within((step.start, step.end)) {
                let (from, to, op) = (gap.start.max(step.start), gap.end.min(step.end), view.idle.op(gap));
                seen.add(view.timeline.samples_of_launcher(op), from, to);
                next_launches.add_time(op.stack, (to - from) as f64);
            }
        }
        let sampled = Stacks::of_samples(&seen, |_| true);
        let idle = if view.lines(&sampled).is_empty() { next_launches } else { sampled };
        for (stack, sum) in idle.ranked() {
            stacks.add_time(stack, weight * sum.time);
        }
    }
    stacks
}

/// Whether the extra time was idle or work, and whose.
fn what_grew(view: &View<'_>, worst: &Step, extra: f64) -> Option<String> {
    let steps = view.steps?.steady();
    let idle = |step: &Step| view.idle.between(step.start, step.end) as f64;
    let more_idle = idle(worst) - median(steps.iter().map(idle).collect());
    if more_idle >= extra / 2.0 {
        let mut ranges = Ledger::default();
        let gaps = view.idle.within((worst.start, worst.end)).iter();
        whereabouts(view, gaps, |_, range, _, from, to| ranges.add(range, (to - from) as f64, (from, to)));
        let most =
            ranges.top().first().filter(|(_, sum)| sum.time >= more_idle / 2.0).and_then(|(range, _)| *range);
        let whose = most.map(|range| format!(", mostly while the CPU was in {}", view.name(range)));
        return Some(format!(
            "In it the GPU was idle {} longer than usual{}.",
            duration(more_idle),
            whose.unwrap_or_default()
        ));
    }
    let usual = || steps.iter().filter(|step| view.steps.is_some_and(|steps| !steps.is_slow(step)));
    let (mut kernels, weight) = (Ledger::default(), -1.0 / usual().count() as f64);
    for (step, weight) in usual().map(|step| (step, weight)).chain([(worst, 1.0)]) {
        let [first, last] = [step.start, step.end].map(|time| view.ops.partition_point(|op| op.start < time));
        for op in &view.ops[first..last] {
            kernels.add(view.timeline.shape(op).name, weight * op.duration() as f64, (op.start, op.end));
        }
    }
    let ((name, most), all) = (*kernels.ranked().first()?, kernels.total());
    if most.time >= extra / 2.0 {
        return Some(format!("In it {} ran {} longer than usual.", view.kernel(name), most.shown()));
    }
    (all.time >= extra / 2.0).then(|| {
        format!("In it the kernels ran {} longer than usual, and no one of them stands out.", all.shown())
    })
}
