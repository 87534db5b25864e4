//! Totals by name, over the whole run and for a steady step, each with how sure it is.

use std::collections::{BTreeMap, BTreeSet};

use warplight_core::select;
use warplight_core::tables::Selection;
use warplight_counters::outcome::COUNTED;
use warplight_report::stacks::{LineId, SourceLine};
use warplight_report::{Report, Result};

use super::cpu::{Cpu, Span, Thread};
use super::model::{Estimate, KernelRow, LineRow, RangeRow, Tally};
use super::names::Name;
use super::steps::{Launch, Steps};
use super::timeline::LoadedTimeline;
use super::work::{Kind, Op};
use crate::numbering::Numbering;
use crate::stacked::MAX_SAMPLES_A_ROW;

/// Fewer launches than this are outliers, and not a size of their own.
const MIN_OF_A_SIZE: f64 = 3.0;

/// The mean and spread of a stream of values.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    count: f64,
    sum: f64,
    /// Of the distances from the mean.
    squares: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        self.add_many(value, 1.0);
    }

    fn add_many(&mut self, value: f64, times: f64) {
        self.absorb(Self { count: times, sum: value * times, squares: 0.0 });
    }

    fn absorb(&mut self, other: Self) {
        if self.count > 0.0 && other.count > 0.0 {
            let apart = other.sum / other.count - self.sum / self.count;
            self.squares += apart.powi(2) * self.count * other.count / (self.count + other.count);
        }
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
    }

    /// The standard error of the sum, widened where there are few values to tell it from.
    fn error(&self) -> f64 {
        let freedom = (self.count - 1.0).max(1.0);
        (self.squares / freedom * self.count).sqrt() * (1.0 + 1.0 / freedom)
    }

    pub fn mean(&self) -> Estimate {
        Estimate { value: self.sum / self.count.max(1.0), error: self.error() / self.count.max(1.0) }
    }

    pub fn total(&self) -> Estimate {
        Estimate { value: self.sum, error: self.error() }
    }
}

/// The durations of one shape, by half octave. One grid can serve problems of several sizes, as
/// attention's does, and the distance between those is not noise.
#[derive(Clone, Default)]
struct Sizes(Vec<(u32, Moments)>);

impl Sizes {
    fn add(&mut self, duration: i64) {
        let size = u128::from(duration.unsigned_abs()).pow(2).max(1).ilog2();
        let place = self.0.binary_search_by_key(&size, |known| known.0).unwrap_or_else(|place| {
            self.0.reserve_exact(1);
            self.0.insert(place, (size, Moments::default()));
            place
        });
        self.0[place].1.add(duration as f64);
    }

    /// Of their sum. Communication waits for others, so all its spread is noise.
    fn variance(&self, kind: Kind) -> f64 {
        let mut left: f64 = self.0.iter().map(|(_, moments)| moments.count).sum();
        let (mut variance, mut group) = (0.0, Moments::default());
        for neighbours in self.0.chunk_by(|a, b| b.0 == a.0 + 1 || kind == Kind::Communication) {
            if group.count.min(left) >= MIN_OF_A_SIZE {
                variance += std::mem::take(&mut group).error().powi(2);
            }
            for &(_, moments) in neighbours {
                group.absorb(moments);
                left -= moments.count;
            }
        }
        variance + group.error().powi(2)
    }
}

/// The values of one name, in order of time.
#[derive(Default)]
struct Series {
    each: Moments,
    longest: i64,
    steps: Moments,
    count_in_steps: u64,
    /// The latest step, and its sum so far.
    open: Option<(usize, f64)>,
}

impl Series {
    fn add(&mut self, step: Option<usize>, value: i64) {
        self.each.add(value as f64);
        self.longest = self.longest.max(value);
        if let Some(step) = step {
            self.open.take_if(|open| open.0 != step).into_iter().for_each(|(_, sum)| self.steps.add(sum));
            self.open.get_or_insert((step, 0.0)).1 += value as f64;
            self.count_in_steps += 1;
        }
    }

    /// Errors add in full, since ranks that wait for each other do not vary apart.
    fn add_to(mut self, tally: &mut Tally, steps: Option<&Steps>) {
        tally.count += self.each.count as u64;
        tally.longest = tally.longest.max(self.longest);
        tally.whole += self.each.total();
        tally.outside_steps += self.each.sum - self.steps.sum - self.open.map_or(0.0, |(_, sum)| sum);
        if let (Some(steps), Some((_, sum))) = (steps, self.open) {
            let count = steps.steady().len() as f64;
            self.steps.add(sum);
            self.steps.add_many(0.0, count - self.steps.count);
            tally.per_step += self.steps.mean();
            tally.count_per_step += self.count_in_steps as f64 / count;
        }
    }
}

#[derive(Default)]
pub struct Tallies {
    pub kernels: BTreeMap<String, KernelRow>,
    pub ranges: BTreeMap<String, RangeRow>,
    pub lines: BTreeMap<SourceLine, LineRow>,
}

impl Tallies {
    /// Gives the standard error of the time of all the work together.
    pub fn add_work(
        &mut self,
        timeline: &LoadedTimeline,
        ops: &[Op],
        launches: &[Launch],
        steps: Option<&Steps>,
    ) -> f64 {
        let mut names = Numbering::default();
        // For each shape, its name's place in `by_name`. This spares a hash for each launch.
        let name_places: Vec<usize> =
            timeline.shapes.values.iter().map(|shape| names.number(shape.name) as usize).collect();
        let mut by_name: Vec<Option<(Series, f64, Kind)>> = names.values.iter().map(|_| None).collect();
        // One kernel's different sizes are not noise, so its spread is taken shape by shape.
        let mut by_shape = vec![Sizes::default(); timeline.shapes.values.len()];
        let (mut pending, mut place) = (steps.map_or(&[][..], Steps::steady), 0);
        for op in launches.iter().map(|&(_, op)| &ops[op as usize]) {
            while pending.first().is_some_and(|step| step.next <= op.called) {
                (pending, place) = (&pending[1..], place + 1);
            }
            let step = pending.first().filter(|step| step.began <= op.called).map(|_| place);
            let (series, ..) = by_name[name_places[op.shape as usize]]
                .get_or_insert_with(|| (Series::default(), 0.0, timeline.shape(op).kind));
            series.add(step, op.duration());
            by_shape[op.shape as usize].add(op.duration());
        }
        let mut of_all = 0.0;
        for (place, shape) in timeline.shapes.values.iter().enumerate() {
            let own = by_shape[place].variance(shape.kind);
            if let Some((_, variance, _)) = &mut by_name[name_places[place]] {
                *variance += own;
            }
            of_all += own;
        }
        for (&name, totals) in names.values.iter().zip(by_name) {
            let Some((series, variance, kind)) = totals else { continue };
            let row = self.kernels.entry(timeline.names.text(name).to_owned()).or_default();
            let error = row.time.whole.error + variance.sqrt();
            series.add_to(&mut row.time, steps);
            row.time.whole.error = error;
            row.computes = matches!(kind, Kind::Kernel(_) | Kind::Graph);
        }
        f64::sqrt(of_all)
    }

    pub fn add_cpu_time(&mut self, timeline: &LoadedTimeline, cpu: &Cpu, steps: Option<&Steps>) {
        self.add_sampled_lines(timeline, cpu, steps);
        for spans in cpu.threads.iter().flat_map(Thread::ranges) {
            let mut series = Series::default();
            for span in outermost(spans) {
                series.add(steps.and_then(|steps| steps.steady_at(span.start)), span.end - span.start);
            }
            series.add_to(&mut self.range(timeline, spans[0].name).cpu, steps);
        }
    }

    /// Gives each range the work that it [owns](warplight_report::ownership).
    pub fn add_gpu_time(
        &mut self,
        timeline: &LoadedTimeline,
        ops: &[Op],
        launches: &[Launch],
        steps: Option<&Steps>,
    ) {
        let mut by_thread: BTreeMap<(u32, usize), Launched> = BTreeMap::new();
        let op = |launch: &Launch| &ops[launch.1 as usize];
        for run in launches.chunk_by(|a, b| op(a).lane == op(b).lane) {
            let Some((cpu, own)) = timeline.launcher(op(&run[0])) else { continue };
            for thread in [Some(own), cpu.threads[own].waiter].into_iter().flatten() {
                if !cpu.threads[thread].spans.is_empty() {
                    let launched = by_thread.entry((timeline.lane(op(&run[0])).process, thread)).or_default();
                    run.iter().for_each(|launch| launched.add(op(launch)));
                }
            }
        }
        for ((process, thread), launched) in by_thread {
            for spans in timeline.cpus[process as usize].threads[thread].ranges() {
                let (mut series, mut first) = (Series::default(), 0);
                for span in outermost(spans) {
                    first = launched.count_before(span.start, first);
                    let last = launched.count_before(span.end, first);
                    let time = launched.time_of_first(last) - launched.time_of_first(first);
                    series.add(steps.and_then(|steps| steps.steady_at(span.start)), time as i64);
                }
                series.add_to(&mut self.range(timeline, spans[0].name).gpu, steps);
            }
        }
    }

    /// Gives each line the work that it launched.
    pub fn add_launching_lines(
        &mut self,
        timeline: &LoadedTimeline,
        ops: &[Op],
        launches: &[Launch],
        steps: Option<&Steps>,
    ) {
        let mut by_line: BTreeMap<LineId, Series> = BTreeMap::new();
        for op in launches.iter().map(|&(_, op)| &ops[op as usize]) {
            if let Some(line) = timeline.stacks.line_of(op.stack) {
                by_line
                    .entry(line)
                    .or_default()
                    .add(steps.and_then(|steps| steps.steady_at(op.called)), op.duration());
            }
        }
        for (line, series) in by_line {
            series.add_to(&mut self.line(timeline, line).gpu, steps);
        }
    }

    /// Gives each line the samples of the threads that make calls.
    fn add_sampled_lines(&mut self, timeline: &LoadedTimeline, cpu: &Cpu, steps: Option<&Steps>) {
        let threads: BTreeSet<u32> = cpu.threads.iter().map(|thread| thread.sampled_as).collect();
        for rows in threads.iter().filter_map(|id| cpu.sampled.threads.get(id)) {
            // For each line, its samples and the sum of their weights' squares, which is the variance of chance.
            let mut by_line: BTreeMap<LineId, (Series, f64)> = BTreeMap::new();
            for (row, doing) in rows.within(i64::MIN, i64::MAX) {
                let Some(line) = timeline.stacks.line_of(doing.stack) else { continue };
                let (series, variance) = by_line.entry(line).or_default();
                let parts = row.samples.clamp(1, MAX_SAMPLES_A_ROW);
                let weight = row.duration_ns / i64::from(parts);
                for number in 0..parts {
                    let taken = if row.samples == 0 { row.start_ns } else { row.instant(number) };
                    series.add(steps.and_then(|steps| steps.steady_at(taken)), weight);
                }
                *variance += f64::from(row.samples) * (weight as f64).powi(2);
            }
            for (line, (series, variance)) in by_line {
                let tally = &mut self.line(timeline, line).cpu;
                series.add_to(tally, steps);
                tally.whole.error += variance.sqrt();
            }
        }
    }

    fn line(&mut self, timeline: &LoadedTimeline, line: LineId) -> &mut LineRow {
        // Two runs are often from two copies of a project.
        let line = timeline.stacks.line(line);
        self.lines.entry(SourceLine { file: line.short_file.clone(), ..line.clone() }).or_default()
    }

    pub fn range(&mut self, timeline: &LoadedTimeline, name: Name) -> &mut RangeRow {
        self.ranges.entry(timeline.names.text(name).to_owned()).or_default()
    }
}

/// The instances of a range that no other of them encloses, so that recursion counts once.
fn outermost(spans: &[Span]) -> impl Iterator<Item = &Span> {
    let mut end = i64::MIN;
    spans.iter().filter(move |span| {
        let is_enclosed = span.end <= end && span.start < end;
        end = end.max(span.end);
        !is_enclosed
    })
}

/// The launches whose counters were read, by name.
pub fn counted_launches(reports: &[Report]) -> Result<BTreeMap<String, KernelRow>> {
    let mut kernels: BTreeMap<String, Series> = BTreeMap::new();
    for report in reports {
        report.scan(select!(Selection { name, duration_ns, outcome }), |_, batch| {
            for row in batch.rows().filter(|row| &batch.texts[row.outcome] == COUNTED) {
                kernels.entry(batch.texts[row.name].to_owned()).or_default().add(None, row.duration_ns);
            }
        })?;
    }
    let row = |(name, series): (String, Series)| {
        let mut row = KernelRow { computes: true, ..KernelRow::default() };
        series.add_to(&mut row.time, None);
        (name, row)
    };
    Ok(kernels.into_iter().map(row).collect())
}

/// Each launch's time, with the GPU time of all the launches up to it.
#[derive(Default)]
struct Launched(Vec<(i64, f64)>);

impl Launched {
    fn add(&mut self, op: &Op) {
        self.0.push((op.called, self.0.last().map_or(0.0, |last| last.1) + op.duration() as f64));
    }

    /// How many came before this time, given that `known` did. The answer is mostly near that.
    fn count_before(&self, time: i64, known: usize) -> usize {
        const NEAR: usize = 16;
        let rest = &self.0[known..];
        let candidates = if rest.get(NEAR).is_some_and(|it| it.0 >= time) { &rest[..NEAR] } else { rest };
        known + candidates.partition_point(|it| it.0 < time)
    }

    fn time_of_first(&self, count: usize) -> f64 {
        self.0[..count].last().map_or(0.0, |last| last.1)
    }
}
