//! Everything about one GPU, from its work to its figures and findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use warplight_report::{Process, Report, Result};

use super::condition::Readings;
use super::filters::filtered_out;
use super::findings::{self, View};
use super::idle::Idle;
use super::model::{Breakdown, Cause, CpuRun, Estimate, Gpu, StepTime, StepTimes};
use super::process_groups::ProcessGroup;
use super::steps::{Choice, Launch, Step, Steps, Work};
use super::stretches::Stretches;
use super::sweep::{overlap, sweep};
use super::tally::Moments;
use super::timeline::LoadedTimeline;
use super::work::{Kind, Op};
use super::worth::Worth;
use super::{Progress, pattern};

/// Less GPU time than this is too little to judge.
pub const MIN_WINDOW_NS: i64 = 200_000;

/// Why some findings were not looked for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    Replayed,
    Time,
    Shared,
    Calls,
    Ranges,
    Steps,
    Outside,
    Unexplained,
    Device,
}

impl Lack {
    pub fn words(self) -> &'static str {
        match self {
            Self::Replayed => {
                "`warplight kernels` stalls the program, so only the kernels were judged, not the time between. \
                 `warplight profile` records that."
            }
            Self::Time => "There is too little GPU work to judge.",
            Self::Shared => {
                "Several ranks share one GPU, so their work is counted together and they are not compared."
            }
            Self::Calls => {
                "Most GPU work has no recorded launch call, so idle time has no cause, and launches, \
                 synchronisation and allocation were not judged."
            }
            Self::Ranges => {
                "There are no ranges and the launches do not repeat, so warm-up is not set apart and slow steps were not looked for. \
                 Put each step in an NVTX range."
            }
            Self::Steps => {
                "No range repeats like a step, so warm-up is not set apart and slow steps were not looked for. \
                 Name one with --step."
            }
            Self::Outside => {
                "Over a quarter of the GPU work lies outside the steps, and was not judged. --whole includes it."
            }
            Self::Unexplained => {
                "Work often waited to start for no reason that the trace shows. \
                 Another process may have shared the GPU, or events may be missing."
            }
            Self::Device => {
                "The trace does not describe the GPU, so grid sizes and occupancy were not judged."
            }
        }
    }
}

impl Progress {
    /// Gives the process that launched most of its work, and that process's steps.
    pub(super) fn study(
        &mut self,
        (input, report): (usize, &Report),
        group: &ProcessGroup<'_>,
        timeline: &LoadedTimeline,
        gpu: usize,
    ) -> Result<(usize, Option<Steps>)> {
        let ops = &timeline.gpus[gpu][..];
        let (mut counts, mut traced) = (vec![0_usize; timeline.cpus.len()], 0);
        for op in ops {
            let lane = timeline.lane(op);
            counts[lane.process as usize] += 1;
            // A page that moves on demand needs no call.
            let needs_none = || matches!(timeline.shape(op).kind, Kind::Copy(copy) if copy.migration);
            traced += usize::from(lane.thread.is_some() || needs_none());
        }
        let owner = (0..counts.len()).rev().max_by_key(|&process| counts[process]).unwrap_or(0);
        let (process, devices) = &group.members[owner];
        let number = devices.iter().find(|(_, place)| *place == gpu).map_or(0, |(device, _)| *device);
        let device = process.device(number);
        let readings = Readings::of(report, process, number)?;
        let filtered_out = filtered_out(timeline, gpu);
        let (steps, error) = self.in_launch_order(timeline, owner, ops, &filtered_out);

        let span = (ops[0].start, ops.iter().map(|op| op.end).max().unwrap_or(0));
        let steady =
            steps.as_ref().and_then(|it| Some((it.steady().first()?.start, it.steady().last()?.end)));
        let window = steady.map_or(span, |(from, to)| (from.clamp(span.0, span.1), to.clamp(span.0, span.1)));
        let (mut swept, idle) =
            (sweep(timeline, ops, span, window), Idle::explain(timeline, ops, window, &filtered_out));
        swept.leave_out(&filtered_out, span, window);
        let whole = Breakdown { parts: swept.whole, idle: idle.whole };
        let steady = Breakdown { parts: swept.in_window, idle: idle.in_window };

        let busy_in = |&Step { start, end, filtered_out, .. }: &Step| {
            overlap((start, end), span)
                - idle.between(start, end)
                - idle.doubtful.between(start, end)
                - filtered_out
        };
        let times = steps.as_ref().map(|steps| step_times(steps, busy_in));
        let busy_in_steps = times.as_ref().map(|times| times.all.iter().map(|step| step.busy).sum::<i64>());

        let has_ranges = timeline.cpus[owner].threads.iter().any(|thread| !thread.spans.is_empty());
        let has_kernels = timeline.shapes.values.iter().any(|shape| matches!(shape.kind, Kind::Kernel(_)));
        let on_this_gpu =
            group.members.iter().zip(&counts).filter(|&(_, &count)| 10 * count >= counts[owner]);
        let is_shared = on_this_gpu.filter_map(|((it, _), _)| it.rank).any(|rank| Some(rank) != process.rank);
        let lacks = [
            (Lack::Replayed, self.is_replayed),
            (Lack::Time, steady.recorded() < MIN_WINDOW_NS),
            (Lack::Shared, is_shared),
            (Lack::Calls, 2 * traced < ops.len()),
            (
                if has_ranges { Lack::Steps } else { Lack::Ranges },
                steps.is_none() && !matches!(self.choice, Choice::None),
            ),
            (Lack::Outside, busy_in_steps.is_some_and(|busy| busy < whole.busy() / 4 * 3)),
            (
                Lack::Unexplained,
                2 * traced >= ops.len()
                    && timeline.cpus[owner].without_record.is_empty()
                    && steady.idle[Cause::Unknown] > steady.recorded() / 20,
            ),
            (Lack::Device, has_kernels && device.is_none_or(|device| device.sms == 0)),
        ];
        let place = self.gpus.len();
        for (lack, _) in lacks.into_iter().filter(|&(_, applies)| applies) {
            self.notes.entry(lack).or_default().push(place);
            if matches!(lack, Lack::Replayed | Lack::Time) {
                break;
            }
        }
        if steady.recorded() >= MIN_WINDOW_NS {
            let (steps, usage) = (steps.as_ref(), &swept.usage);
            let view = View {
                timeline,
                ops,
                idle: &idle,
                window,
                steady,
                steps,
                usage,
                device,
                readings: &readings,
            };
            let holds = |id| !self.is_replayed || findings::OF_KERNELS.contains(&id);
            self.findings.extend(findings::of_gpu(&view, place).into_iter().filter(|it| holds(it.id)));
        }
        self.communication.add_gpu(timeline, if self.is_replayed { &[] } else { ops }, process);

        let mut idle_by_range = Vec::new();
        for (&range, &time) in &idle.by_range {
            range.into_iter().for_each(|range| self.tallies.range(timeline, range).idle += time[0] as f64);
            idle_by_range.push((range.map(|range| timeline.names.text(range).to_owned()), time));
        }
        idle_by_range.sort_unstable_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        let mut busy = Moments::default();
        times.iter().flat_map(StepTimes::steady).for_each(|step| busy.add(step.busy as f64));
        self.gpus.push(Gpu {
            label: String::new(),
            input,
            host: process.host.clone(),
            device: number,
            pid: process.pid,
            rank: process.rank,
            name: device.map(|device| device.name.clone()).filter(|name| !name.is_empty()),
            is_replayed: self.is_replayed,
            span,
            whole,
            window,
            steady,
            idle_by_range,
            condition: readings.condition(span, window, times.as_ref()),
            steps: times,
            slice_ns: swept.slice_ns,
            slices: swept.slices,
            busy: Estimate { value: whole.busy() as f64, error },
            busy_per_step: busy.mean(),
            worth: Worth::of(timeline, ops, window, device),
        });
        Ok((owner, steps))
    }

    /// For a run with no GPU work. The first process that has steps stands for it, or else the longest.
    pub(super) fn study_cpu(&mut self, process: &Process, timeline: &LoadedTimeline) -> Option<Steps> {
        let cpu = &timeline.cpus[0];
        let extents =
            || cpu.threads.iter().enumerate().filter_map(|(place, thread)| Some((place, thread.extent()?)));
        let (longest, extent) = extents().max_by_key(|(_, (from, to))| to - from)?;
        let steps = Steps::find(cpu, &timeline.names, Work::Cpu(extent), &self.choice, &Stretches::default());
        let (thread, window) = match &steps {
            Some(steps) => (steps.thread, (steps.steady()[0].start, steps.all.last()?.end)),
            None => (longest, extent),
        };
        let is_better = |known: &CpuRun| {
            known.steps.is_none() && (steps.is_some() || extent.1 - extent.0 > known.span.1 - known.span.0)
        };
        if self.cpu.as_ref().is_none_or(is_better) {
            let mut times: BTreeMap<Option<&str>, i64> = BTreeMap::new();
            let mut add = |from, to| {
                cpu.whereabouts(thread, from, to, |range, from, to| {
                    *times.entry(range.map(|range| timeline.names.text(range))).or_default() += to - from;
                });
            };
            Stretches::of(cpu.holes.clone()).each_outside(window.0, window.1, &mut add);
            let mut by_range: Vec<_> =
                times.into_iter().map(|(range, time)| (range.map(str::to_owned), time)).collect();
            by_range.sort_by_key(|(_, time)| Reverse(*time));
            let steps = steps.as_ref().map(|steps| step_times(steps, |_| 0));
            self.cpu =
                Some(CpuRun { pid: process.pid, rank: process.rank, span: extent, window, steps, by_range });
        }
        steps
    }

    /// Gives the steps, and the standard error of the time of all the work.
    fn in_launch_order(
        &mut self,
        timeline: &LoadedTimeline,
        owner: usize,
        ops: &[Op],
        filtered_out: &Stretches,
    ) -> (Option<Steps>, f64) {
        let mut launches: Vec<Launch> = ops.iter().zip(0..).map(|(op, place)| (op.called, place)).collect();
        launches.sort_unstable();
        let steps = Steps::find(
            &timeline.cpus[owner],
            &timeline.names,
            Work::Gpu { ops, launches: &launches },
            &self.choice,
            filtered_out,
        );
        let steps = steps
            .or_else(|| pattern::find_steps(timeline, owner, ops, &launches, &self.choice, filtered_out));
        if let (Choice::Any, Some(steps)) = (&self.choice, &steps) {
            self.choice = Choice::Preferably(steps.range.clone());
        }
        self.tallies.add_gpu_time(timeline, ops, &launches, steps.as_ref());
        self.tallies.add_launching_lines(timeline, ops, &launches, steps.as_ref());
        let error = self.tallies.add_work(timeline, ops, &launches, steps.as_ref());
        (steps, error)
    }
}

fn step_times(steps: &Steps, busy: impl Fn(&Step) -> i64) -> StepTimes {
    let time = |(place, step): (usize, &Step)| StepTime {
        start: step.start,
        duration: step.duration(),
        number: step.number,
        busy: busy(step),
        is_slow: place >= steps.warm_up && steps.is_slow(step),
    };
    // A median is about a quarter less sure than a mean, and a few steps say little of their spread.
    let count = steps.steady().len() as f64;
    let error = 1.25 * steps.typical.deviation / count.sqrt() * (1.0 + 1.0 / (count - 1.0).max(1.0));
    let mut durations = Moments::default();
    steps.steady().iter().for_each(|step| durations.add(step.duration() as f64));
    StepTimes {
        mean: durations.mean(),
        range: steps.range.clone(),
        all: steps.all.iter().enumerate().map(time).collect(),
        warm_up: steps.warm_up,
        median: Estimate { value: steps.typical.median, error },
    }
}
