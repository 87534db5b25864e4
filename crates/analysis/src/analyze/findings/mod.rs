//! The catalogue of findings. Each looks at one GPU's steady state, and bounds the time to be won.

mod arithmetic;
mod collectives;
mod copies;
mod fusion;
mod health;
mod kernels;
mod launches;
mod lines;
mod memory;
mod queues;
mod ranks;
mod slow_steps;
mod stalls;
mod threads;

use std::hash::Hash;

use foldhash::HashMap;
use warplight_core::text::{duration, with_commas};
use warplight_report::Device;
use warplight_report::stacks::SourceLine;

pub use self::collectives::of_collectives;
pub use self::health::slow_clock;
pub use self::ranks::{Communication, STRAGGLER, straggler};
use super::condition::Readings;
use super::cpu::Cpu;
use super::idle::{Gap, Idle};
use super::model::{Breakdown, Finding};
use super::names::{Name, quoted_kernel};
use super::steps::Steps;
use super::sweep::Usage;
use super::timeline::LoadedTimeline;
use super::work::{Op, Shape};

/// A finding that could win less than this share of the time is not worth a reader's.
const MIN_SHARE: f64 = 0.05;
/// But for slow steps and retried allocations, which hurt more than their sum says.
const MIN_SHARE_OF_SLOW_STEPS: f64 = 0.01;
/// And for the waits of work that is already queued, which are hard to win back.
const MIN_SHARE_IN_QUEUES: f64 = 0.1;
/// A gap longer than this is the program doing something, not the cost of a launch.
const LAUNCH_GAP_NS: i64 = 500_000;
/// How many places, kernels or chains a finding names.
const EXAMPLES: usize = 3;

/// With this share of the time in kernels, the rest is not the story.
pub const COMPUTE_BOUND: f64 = 0.8;

const SLOW_STEPS: &str = "slow-steps";
pub const RETRIES: &str = "allocation-retries";
/// It costs no time, until it ends the job.
const MEMORY_GROWTH: &str = "memory-growth";
const STREAM_WAITS: &str = "stream-waits";
const LAUNCH_GAPS: &str = "launch-gaps";
pub const MIGRATIONS: &str = "page-migrations";

/// Those that say why the CPU is late. One that explains this share of `cpu-bound` takes its place.
const OF_THREADS: [&str; 3] = ["starved-loader", "gil-contention", "too-few-cores"];
const EXPLAINS: f64 = 0.7;

type Detector = fn(&View<'_>) -> Option<Draft>;

/// On equal savings the earlier comes first.
const CATALOGUE: [(&str, Detector); 27] = [
    (SLOW_STEPS, slow_steps::slow_steps),
    (OF_THREADS[0], threads::starved_loader),
    (OF_THREADS[1], threads::gil_contention),
    (OF_THREADS[2], threads::too_few_cores),
    ("launch-bound", launches::launch_bound),
    ("cpu-bound", launches::cpu_bound),
    ("slow-calls", stalls::slow_calls),
    ("sync-in-loop", stalls::sync_in_loop),
    (RETRIES, memory::retries),
    ("allocation-in-loop", stalls::allocation_in_loop),
    ("pageable-copies", copies::pageable),
    ("tiny-copies", copies::tiny),
    ("exposed-copies", copies::exposed),
    ("device-copies", copies::on_device),
    (MIGRATIONS, copies::migrations),
    (STREAM_WAITS, queues::stream_waits),
    (LAUNCH_GAPS, queues::launch_gaps),
    ("exposed-communication", ranks::exposed_communication),
    ("fusible-chain", fusion::fusible_chains),
    ("fp32-without-tensor-cores", arithmetic::fp32_work),
    ("memory-bound-chain", fusion::memory_bound_chains),
    ("matrix-shape", arithmetic::matrix_shapes),
    ("small-grid", kernels::small_grids),
    ("low-occupancy", kernels::low_occupancy),
    ("throttled", health::throttled),
    ("idle-sms", health::idle_sms),
    (MEMORY_GROWTH, memory::growth),
];

/// Those that do not depend on the time between kernels.
pub const OF_KERNELS: [&str; 2] = ["small-grid", "low-occupancy"];

/// One GPU, as the detectors see it.
pub struct View<'a> {
    pub timeline: &'a LoadedTimeline,
    /// All its work, in order of start.
    pub ops: &'a [Op],
    pub idle: &'a Idle<'a>,
    pub window: (i64, i64),
    pub steady: Breakdown,
    pub steps: Option<&'a Steps>,
    pub usage: &'a [Usage],
    pub device: Option<&'a Device>,
    pub readings: &'a Readings<'a>,
}

struct Draft {
    title: String,
    saving: f64,
    evidence: Vec<String>,
    advice: &'static str,
    source: Vec<(SourceLine, f64)>,
    place: (i64, i64),
}

impl Draft {
    /// Unset if it is too small to mention.
    fn into_finding(self, id: &'static str, gpu: usize, length: i64) -> Option<Finding> {
        let Self { title, saving, evidence, advice, source, place } = self;
        let saving = saving.min(length as f64);
        let share = saving / length as f64;
        let least = match id {
            SLOW_STEPS | RETRIES => MIN_SHARE_OF_SLOW_STEPS,
            MEMORY_GROWTH => 0.0,
            STREAM_WAITS | LAUNCH_GAPS => MIN_SHARE_IN_QUEUES,
            _ => MIN_SHARE,
        };
        (share >= least).then(|| Finding {
            id,
            title,
            saving,
            share,
            evidence,
            advice,
            source,
            gpus: vec![gpu],
            place,
        })
    }
}

pub fn of_gpu(view: &View<'_>, gpu: usize) -> Vec<Finding> {
    let found = |&(id, detect): &(&'static str, Detector)| {
        detect(view)?.into_finding(id, gpu, view.steady.recorded())
    };
    let mut findings: Vec<Finding> = CATALOGUE.iter().filter_map(found).collect();
    // With nothing queued ahead every small delay on the CPU shows, and the synchronisation is the cause.
    let of_sync =
        findings.iter().find(|finding| finding.id == "sync-in-loop").map_or(0.0, |finding| finding.saving);
    let of_threads = findings.iter().filter(|finding| OF_THREADS.contains(&finding.id));
    let explained = of_threads.map(|finding| finding.saving).fold(0.0, f64::max);
    findings.retain(|finding| {
        finding.id != "cpu-bound" || 2.0 * finding.saving > of_sync && explained < EXPLAINS * finding.saving
    });
    findings
}

/// One finding of each kind, with the figures of the GPU that has most to win.
pub fn merged(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by(|a, b| b.saving.total_cmp(&a.saving));
    let mut merged: Vec<Finding> = Vec::new();
    for finding in findings {
        match merged.iter_mut().find(|known| known.id == finding.id) {
            Some(known) => known.gpus.extend(finding.gpus),
            None => merged.push(finding),
        }
    }
    merged.iter_mut().for_each(|finding| finding.gpus[1..].sort_unstable());
    merged
}

impl<'a> View<'a> {
    /// The gaps that begin in the window, or last into it.
    fn gaps(&self) -> &'a [Gap] {
        self.idle.within(self.window)
    }

    /// A gap's part in the window.
    fn clipped(&self, gap: &Gap) -> (i64, i64) {
        (gap.start.max(self.window.0), gap.end.min(self.window.1))
    }

    fn is_compute_bound(&self) -> bool {
        self.steady.computing() as f64 >= COMPUTE_BOUND * self.steady.recorded() as f64
    }

    /// Where the GPU often runs dry, faster kernels win only the time by which it lagged behind its launches.
    fn as_far_as_the_cpu_allows(&self, saving: f64, evidence: &mut Vec<String>) -> f64 {
        if self.idle.starved_between(self.window.0, self.window.1) < self.steady.recorded() / 10 {
            return saving;
        }
        let (mut lag, mut busy_since) = (0, self.window.0);
        for gap in self.gaps().iter().filter(|gap| gap.starved) {
            lag += (gap.start - self.ops[gap.next as usize - 1].called.max(busy_since)).max(0);
            busy_since = gap.end;
        }
        let last = self.work().last().map_or(self.window.1, |(op, ..)| op.called);
        let lag = (lag + (self.window.1 - last.max(busy_since)).max(0)) as f64;
        if lag < saving {
            evidence.push(format!(
                "The CPU is slow too. Once it keeps ahead, this could win {}.",
                duration(saving)
            ));
        }
        saving.min(lag)
    }

    /// The share of the kernels and copies that run as nodes of graphs.
    fn share_in_graphs(&self) -> f64 {
        let count = |only_graphs: bool| {
            self.shapes()
                .filter(|(shape, _)| shape.in_graph || !only_graphs)
                .map(|it| it.1.count)
                .sum::<u64>()
        };
        count(true) as f64 / count(false).max(1) as f64
    }

    /// The work that starts in the window, each with the gap that it ends if that is short and is the
    /// cost of launching it.
    fn work(&self) -> impl Iterator<Item = (&'a Op, Option<&'a Gap>, i64)> {
        let [first, last] =
            [self.window.0, self.window.1].map(|time| self.ops.partition_point(|op| op.start < time));
        let mut gaps = self.gaps().iter().peekable();
        (first..last).map(move |place| {
            while gaps.next_if(|gap| (gap.next as usize) < place).is_some() {}
            let gap = gaps.next_if(|gap| gap.next as usize == place);
            let length = gap.map_or(0, Gap::length);
            (&self.ops[place], gap, if length <= LAUNCH_GAP_NS { length } else { 0 })
        })
    }

    fn shapes(&self) -> impl Iterator<Item = (&'a Shape, &'a Usage)> {
        self.timeline.shapes.values.iter().zip(self.usage).filter(|(_, usage)| usage.count > 0)
    }

    fn name(&self, name: Name) -> String {
        self.timeline.names.quoted(name)
    }

    fn kernel(&self, name: Name) -> String {
        quoted_kernel(self.timeline.names.text(name))
    }

    /// Such as ``in `forward` ``, or that it is in no range.
    fn location(&self, range: Option<Name>) -> String {
        range.map_or("outside any range".into(), |range| format!("in {}", self.name(range)))
    }

    /// Such as ``  in `forward` (`aten::item`)``, with a space before it, or nothing.
    fn site(&self, [phase, operator]: Site) -> String {
        match (phase, operator) {
            (Some(phase), Some(operator)) => format!(" in {} ({})", self.name(phase), self.name(operator)),
            _ => phase.or(operator).map(|range| format!(" in {}", self.name(range))).unwrap_or_default(),
        }
    }

    fn site_of(&self, op: &Op) -> Site {
        let site = |(cpu, thread): (&Cpu, usize)| cpu.site(thread, op.called);
        self.timeline.launcher(op).map(site).unwrap_or_default()
    }

    /// Such as `` (12 a step)``, or nothing.
    fn per_step(&self, count: u64) -> String {
        let rate = self
            .steps
            .filter(|steps| steps.steady().len() > 1)
            .map(|steps| count as f64 / steps.steady().len() as f64)
            .filter(|&rate| rate >= 0.9);
        rate.map(|rate| format!(" ({} a step)", with_commas(rate.round()))).unwrap_or_default()
    }

    /// Whether so many of something make it part of the loop.
    fn repeats(&self, count: u64) -> bool {
        count >= 5 || self.steps.is_some_and(|steps| count >= (steps.steady().len() as u64 - 1).max(2))
    }
}

type Site = [Option<Name>; 2];

/// Some time, with how many pieces it came in and the largest of them.
#[derive(Clone, Copy, Default)]
struct Sum {
    time: f64,
    count: u64,
    largest: f64,
    place: (i64, i64),
}

impl Sum {
    fn add(&mut self, time: f64, place: (i64, i64)) {
        self.absorb(Self { time, count: 1, largest: time, place });
    }

    fn absorb(&mut self, other: Self) {
        if other.largest > self.largest || self.count == 0 {
            (self.largest, self.place) = (other.largest, other.place);
        }
        self.time += other.time;
        self.count += other.count;
    }

    fn shown(&self) -> String {
        duration(self.time)
    }
}

struct Ledger<K>(HashMap<K, Sum>);

impl<K> Default for Ledger<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Copy + Hash + Ord> Ledger<K> {
    fn add(&mut self, key: K, time: f64, place: (i64, i64)) {
        self.0.entry(key).or_default().add(time, place);
    }

    fn ranked(&self) -> Vec<(K, Sum)> {
        let mut all: Vec<(K, Sum)> = self.0.iter().map(|(&key, &sum)| (key, sum)).collect();
        all.sort_unstable_by(|a, b| b.1.time.total_cmp(&a.1.time).then(a.0.cmp(&b.0)));
        all
    }

    /// Its place is that of the largest entry.
    fn total(&self) -> Sum {
        let (ranked, mut total) = (self.ranked(), Sum::default());
        ranked.iter().for_each(|&(_, sum)| total.absorb(sum));
        Sum { place: ranked.first().map_or(total.place, |(_, sum)| sum.place), ..total }
    }

    /// The few entries that matter beside the largest.
    fn top(&self) -> Vec<(K, Sum)> {
        let mut top = self.ranked();
        let least = top.first().map_or(0.0, |(_, sum)| sum.time / 20.0);
        top.truncate(EXAMPLES);
        top.retain(|(_, sum)| sum.time >= least);
        top
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_every_finding() {
        let page = include_str!("../../../../../docs/analyze.md");
        for id in super::CATALOGUE.map(|(id, _)| id).into_iter().chain([super::STRAGGLER]) {
            assert!(page.contains(&format!("| `{id}` |")), "{id}");
        }
    }
}
