//! What NVML shows: clocks that are held down, a GPU that is slower than its peers, and SMs with nothing to do.

use warplight_core::metrics::{Metric, THROTTLE_REASONS};
use warplight_core::text::{duration, percent};

use super::super::model::{Finding, Gpu};
use super::super::steps::median;
use super::super::work::Kind;
use super::{Draft, View};
use crate::health::{Reading, mean};

/// A GPU lags if it computes this much longer than its peers.
const MIN_LAG: f64 = 1.03;
/// A GPU is busy if it computes for this share of the time, and its SMs idle if they are active for less of that.
const BUSY: f64 = 0.5;
const IDLE_SMS: f64 = 0.3;

pub fn throttled(view: &View<'_>) -> Option<Draft> {
    let (health, window) = (&view.readings.health, view.window);
    let reasons = health.throttling(window);
    let &(main, reason, _) = reasons.first().filter(|_| health.covers(Metric::SmClock, window))?;
    let is_held = |clock: &Reading| {
        THROTTLE_REASONS.iter().any(|&(metric, _)| {
            let flags = health.readings(metric);
            flags
                .binary_search_by_key(&clock.start, |flag| flag.start)
                .is_ok_and(|place| flags[place].value > 0.0)
        })
    };
    let (held, free): (Vec<Reading>, Vec<Reading>) =
        health.readings(Metric::SmClock).iter().copied().partition(is_held);
    let slow = mean(held.iter().copied(), window)?;
    // The highest clock that a card lists can be far above any that it reaches.
    let reached = free.iter().map(|clock| clock.value).reduce(f64::max).filter(|&clock| clock > slow);
    let fast = reached.or(health.mean(Metric::SmClockMax, window))?;
    let time = |clocks: &[Reading]| clocks.iter().map(|clock| clock.weight(window)).sum::<f64>();
    let share = time(&held) / (time(&held) + time(&free));
    let basis = if reached.is_some() { "when nothing held it" } else { "at most" };
    let mut evidence = vec![format!(
        "For {} of the time its SMs ran at {slow:.0} MHz, against {fast:.0} MHz {basis}.",
        percent(share)
    )];
    let shares: Vec<String> =
        reasons.iter().map(|(_, reason, share)| format!("{reason} {}", percent(*share))).collect();
    evidence.push(format!("The reasons, by their share of the time: {}.", shares.join(", ")));
    if let Some((_, hottest)) = health.extremes(Metric::Temperature, window) {
        evidence.push(format!("It reached {hottest:.0} °C."));
    }
    if let Some((watts, limit)) = health.watts(window).zip(health.mean(Metric::PowerLimit, window)) {
        evidence.push(format!("It drew {watts:.0} W, with a limit of {limit:.0} W."));
    }
    let lowest =
        held.iter().filter(|clock| clock.weight(window) > 0.0).min_by(|a, b| a.value.total_cmp(&b.value))?;
    let saving = view.steady.computing() as f64 * share * (1.0 - slow / fast);
    Some(Draft {
        title: format!("The GPU is throttled by {reason}"),
        saving: view.as_far_as_the_cpu_allows(saving, &mut evidence),
        evidence,
        advice: match main {
            Metric::PowerCap => {
                "Dense matrix work often reaches the limit. Compare it with the card's default (`nvidia-smi -q -d POWER`); an \
                 administrator can raise it with `nvidia-smi -pl`. Lower precision does more for each joule."
            }
            Metric::Thermal => {
                "Have the cooling checked: fans, airflow, dust and the room's temperature. On a cluster, leave this node out meanwhile."
            }
            _ => {
                "The hardware itself is slowing the card. Have its power supply, cables and cooling checked, and on a cluster leave this node out meanwhile."
            }
        },
        source: Vec::new(),
        place: (lowest.start.max(window.0), lowest.end.min(window.1)),
    })
}

pub fn idle_sms(view: &View<'_>) -> Option<Draft> {
    let (health, window) = (&view.readings.health, view.window);
    let active =
        health.mean(Metric::SmActive, window).filter(|_| health.covers(Metric::SmActive, window))? / 100.0;
    let computing = view.steady.computing() as f64;
    let busy = computing / view.steady.recorded() as f64;
    if busy < BUSY || active > IDLE_SMS * busy {
        return None;
    }
    let mut evidence = vec![format!(
        "Kernels run {} of the time, but an SM is active only {} of it on average.",
        percent(busy),
        percent(active)
    )];
    let kernels = view.shapes().filter(|(shape, _)| matches!(shape.kind, Kind::Kernel(_)));
    let (largest, usage) = kernels.max_by(|a, b| a.1.total.total_cmp(&b.1.total))?;
    evidence.push(format!("The largest is {}, with {}.", view.kernel(largest.name), duration(usage.total)));
    Some(Draft {
        title: "The GPU is busy, but most of its SMs are idle".into(),
        saving: view.as_far_as_the_cpu_allows(computing * (1.0 - active / busy), &mut evidence),
        evidence,
        advice: "Its kernels have too few blocks to fill it, or a few blocks run long after the rest. Use larger batches, or run \
                 independent work on several streams. `warplight kernels` says why for each kernel.",
        source: view.source_of_shapes(
            |shape, usage| if matches!(shape.kind, Kind::Kernel(_)) { usage.total } else { 0.0 },
        ),
        place: usage.longest,
    })
}

/// The GPU with the lowest clock, if others of its model have a higher one and compute the same in less time.
pub fn slow_clock(gpus: &[Gpu]) -> Option<Finding> {
    let clocks =
        || gpus.iter().enumerate().filter_map(|(place, gpu)| Some((place, gpu, gpu.condition.sm_clock_mhz?)));
    let peers_of = |place: usize| {
        clocks().filter(move |&(other, gpu, _)| other != place && gpu.name == gpus[place].name)
    };
    let share = |gpu: &Gpu| gpu.steady.computing() as f64 / gpu.steady.recorded().max(1) as f64;
    let usual_share = median(clocks().map(|(_, gpu, _)| share(gpu)).collect());
    // A GPU with little to do lowers its clock by itself.
    let (place, gpu, clock) =
        clocks().filter(|(_, gpu, _)| share(gpu) >= usual_share).min_by(|a, b| a.2.total_cmp(&b.2))?;
    let usual_clock = median(peers_of(place).map(|(.., clock)| clock).collect());
    let peers_share = median(peers_of(place).map(|(_, gpu, _)| share(gpu)).collect());
    if usual_clock <= clock || share(gpu) < MIN_LAG * peers_share {
        return None;
    }
    let (length, computing) = (gpu.steady.recorded(), gpu.steady.computing() as f64);
    let mut evidence = vec![
        format!("Its SMs run at {clock:.0} MHz, against {usual_clock:.0} MHz elsewhere."),
        format!(
            "It computes {} of the time, against {} elsewhere.",
            percent(share(gpu)),
            percent(peers_share)
        ),
    ];
    evidence.extend(gpu.condition.throttled_by.map(|reason| format!("It is throttled by {reason}.")));
    let draft = Draft {
        title: format!("{} lags because its clock is lower", gpu.label),
        saving: (computing * (1.0 - clock / usual_clock)).min(computing - peers_share * length as f64),
        evidence,
        advice: "The whole job goes at this GPU's pace. Compare `nvidia-smi -q -d CLOCK,POWER,TEMPERATURE` with another node's, \
                 and leave this node out until its cooling or its limits have been mended.",
        source: Vec::new(),
        place: gpu
            .steps
            .as_ref()
            .and_then(|steps| steps.all.last())
            .map_or(gpu.window, |step| (step.start, step.start + step.duration)),
    };
    draft.into_finding("slow-clock", place, length)
}
