//! Finding the program's loop from its ranges, and telling warm-up from the steady state.

use warplight_core::patterns::RangePattern;

use super::cpu::{Cpu, Span, Thread};
use super::names::{Names, counters, is_instance_of, sounds_like_a_layer, sounds_like_a_step};
use super::stretches::Stretches;
use super::work::Op;

/// A step is slow if it passes the median by this share, and by this many deviations.
const SLOW_SHARE: f64 = 0.25;
const SLOW_DEVIATIONS: f64 = 5.0;
/// How many of a range's periods are looked at to judge whether it is regular.
const SAMPLES: usize = 200;

/// When a piece of work was launched, and its place among its GPU's.
pub type Launch = (i64, u32);

/// Which range marks a step.
#[derive(Clone, Debug, Default)]
pub enum Choice {
    #[default]
    Any,
    /// This one if it would do, so that ranks and runs agree.
    Preferably(String),
    /// The user's, which may end in `*`.
    Only(String),
    /// The whole run is one.
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The work launched from here until `next` is the step's.
    pub began: i64,
    pub next: i64,
    /// When both the CPU and the GPU had done with what came before, and with this step.
    pub start: i64,
    pub end: i64,
    /// The time between those that a filter takes out.
    pub filtered_out: i64,
    /// As its name or payload gives it, or else counting from 1.
    pub number: u32,
    /// Work that it waited for has no record, so its length is not known.
    pub is_doubtful: bool,
}

impl Step {
    pub fn duration(&self) -> i64 {
        self.end - self.start - self.filtered_out
    }
}

#[derive(Clone)]
pub struct Steps {
    pub range: String,
    pub thread: usize,
    /// At least two, unless the range was asked for or is PyTorch's.
    pub all: Vec<Step>,
    /// How many of the first are not steady. At least one is.
    pub warm_up: usize,
    pub typical: Typical,
}

/// A median, and a deviation that outliers do not sway.
#[derive(Clone, Copy, Debug, Default)]
pub struct Typical {
    pub median: f64,
    pub deviation: f64,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    let count = values.len();
    if count == 0 {
        return 0.0;
    }
    let (below, &mut upper, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    if count % 2 == 1 { upper } else { below.iter().copied().fold(f64::MIN, f64::max).midpoint(upper) }
}

impl Typical {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let middle = median(values.clone().collect());
        // The factor makes it the standard deviation of normal data.
        Self { median: middle, deviation: 1.4826 * median(values.map(|it| (it - middle).abs()).collect()) }
    }

    fn of_steps(steps: &[Step]) -> Self {
        Self::of(steps.iter().map(|step| step.duration() as f64))
    }

    pub fn finds_slow(&self, step: &Step) -> bool {
        let margin = (SLOW_SHARE * self.median).max(SLOW_DEVIATIONS * self.deviation);
        !step.is_doubtful && step.duration() as f64 - self.median > margin
    }
}

/// What steps are made of.
#[derive(Clone, Copy)]
pub enum Work<'a> {
    /// A GPU's, with its launches in order.
    Gpu { ops: &'a [Op], launches: &'a [Launch] },
    /// With no GPU, the time from a process's first range to its last.
    Cpu((i64, i64)),
}

impl Work<'_> {
    fn between(self, from: i64, to: i64) -> f64 {
        match self {
            Self::Gpu { launches, .. } => {
                let before = |time: i64| launches.partition_point(|launch| launch.0 < time);
                before(to).saturating_sub(before(from)) as f64
            }
            Self::Cpu(_) => (to - from) as f64,
        }
    }

    fn all(self) -> f64 {
        match self {
            Self::Gpu { launches, .. } => launches.len() as f64,
            Self::Cpu((from, to)) => (to - from).max(1) as f64,
        }
    }
}

/// What a process's ranges show about those that cannot be its steps.
pub struct Signs {
    has_profiler_step: bool,
    /// How many layers it runs, where they share a name or none comes twice.
    layers: usize,
}

impl Signs {
    /// Whether what comes this many times is likely to come once for each layer.
    pub fn fits_layers(&self, count: usize) -> bool {
        self.layers > 0 && 3 * count > 2 * self.layers
    }

    pub fn of(cpu: &Cpu, names: &Names) -> Self {
        let all = || cpu.threads.iter().flat_map(Thread::ranges);
        let (mut numbered, mut plain) = (Vec::new(), Vec::new());
        for spans in all().filter(|spans| spans.len() >= 3) {
            let name = names.text(spans[0].name);
            if name.contains(|c: char| c.is_ascii_digit()) || !sounds_like_a_layer(name) {
                continue;
            }
            if name.split(|c: char| !c.is_alphabetic()).any(|word| word == "N") {
                numbered.push(spans.len());
            } else if !spans[0].is_operator {
                plain.push(spans.len());
            }
        }
        Self {
            has_profiler_step: all().any(|spans| spans[0].is_profiler_step),
            layers: numbered.into_iter().min().or(plain.into_iter().max()).unwrap_or(0),
        }
    }
}

impl Steps {
    pub fn find(
        cpu: &Cpu,
        names: &Names,
        work: Work<'_>,
        choice: &Choice,
        filtered_out: &Stretches,
    ) -> Option<Self> {
        let signs = Signs::of(cpu, names);
        let ranges = cpu
            .threads
            .iter()
            .enumerate()
            .flat_map(|(place, it)| it.ranges().map(move |spans| (place, spans)));
        let judged = ranges.filter_map(|(thread, spans)| {
            let name = names.text(spans[0].name);
            let spans = match choice {
                Choice::Only(wanted) => chosen(&cpu.threads[thread], spans, name, wanted)?,
                _ if spans.len() > 1 || spans[0].is_profiler_step => spans,
                _ => return None,
            };
            Some((Candidate::new(spans, work)?.merit(name, choice, &signs)?, thread, spans))
        });
        let (_, thread, spans) = judged.max_by(|(a, ..), (b, ..)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
        let mut all = Candidate::new(spans, work)?.steps(cpu, &cpu.threads[thread]);
        if all.len() < if matches!(choice, Choice::Only(_)) || spans[0].is_profiler_step { 1 } else { 2 } {
            return None;
        }
        if let Work::Gpu { ops, launches } = work {
            let tails = wait_for_the_gpu(&mut all, ops, launches);
            let is_in_a_phase =
                |time| cpu.threads[thread].phases.at(time).is_some_and(|name| name != spans[0].name);
            shorten_last(&mut all, tails, is_in_a_phase);
        }
        Some(Self::new(names.text(spans[0].name), thread, all, cpu, filtered_out))
    }

    /// Sets the warm-up apart from at least one step.
    pub fn new(range: &str, thread: usize, mut all: Vec<Step>, cpu: &Cpu, filtered_out: &Stretches) -> Self {
        // A step starts when the GPU has done with the one before, so that one's launches count too.
        let mut since = all[0].began;
        for step in &mut all {
            step.filtered_out = filtered_out.between(step.start, step.end);
            step.is_doubtful = cpu.first_without_record(since - 1, step.next).is_some();
            since = step.began;
        }
        let late = Typical::of_steps(&all[all.len() / 2..]);
        let warm_up = all[..all.len() / 2].iter().take_while(|step| late.finds_slow(step)).count();
        let typical = Typical::of_steps(&all[warm_up..]);
        Self { range: range.to_owned(), thread, all, warm_up, typical }
    }

    pub fn steady(&self) -> &[Step] {
        &self.all[self.warm_up..]
    }

    /// The place among the steady steps of the one that the CPU was in.
    pub fn steady_at(&self, time: i64) -> Option<usize> {
        let place = self.steady().partition_point(|step| step.next <= time);
        self.steady().get(place).filter(|step| step.began <= time).map(|_| place)
    }

    /// Too few steps say nothing of what is usual.
    pub fn is_slow(&self, step: &Step) -> bool {
        self.steady().len() >= 4 && self.typical.finds_slow(step)
    }
}

/// The instances of a range that the user means: all of `step N`, or the one that was `step 7`.
fn chosen<'a>(thread: &Thread, spans: &'a [Span], name: &str, wanted: &str) -> Option<&'a [Span]> {
    if RangePattern(wanted).matches_whole(name) {
        return Some(spans);
    } else if !is_instance_of(wanted, name) {
        return None;
    }
    // A domain's name comes first, and may hold a number too.
    let number = counters(wanted)?[1];
    let place = spans.iter().position(|span| thread.counters_of(span).is_some_and(|it| it[1] == number))?;
    Some(&spans[place..=place])
}

/// Moves each step's start and end to when the GPU had done with what was launched before. Gives how long each
/// goes on after that.
pub fn wait_for_the_gpu(steps: &mut [Step], ops: &[Op], launches: &[Launch]) -> Vec<f64> {
    let (mut pending, mut done) = (launches.iter().peekable(), i64::MIN);
    let mut done_by = |time: i64| {
        while let Some(&(_, op)) = pending.next_if(|(called, _)| *called < time) {
            done = done.max(ops[op as usize].end);
        }
        done
    };
    let mut tails = Vec::with_capacity(steps.len());
    for step in steps {
        step.start = done_by(step.began).max(step.began);
        let done = done_by(step.next).max(step.start);
        step.end = done.max(step.next);
        tails.push((step.end - done) as f64);
    }
    tails
}

/// A last step stays open until its profiler is stopped, however much later that is. It then gets the
/// usual time after its GPU work, unless the program says what it did meanwhile.
fn shorten_last(steps: &mut [Step], mut tails: Vec<f64>, is_in_a_phase: impl Fn(i64) -> bool) {
    let (Some((last, others @ [_, ..])), Some(tail)) = (steps.split_last_mut(), tails.pop()) else { return };
    let excess = tail - median(tails);
    if excess > SLOW_SHARE * Typical::of_steps(others).median
        && !is_in_a_phase(last.end - (tail / 2.0) as i64)
    {
        last.end -= excess as i64;
    }
}

/// The instances of a range on one thread.
struct Candidate<'a> {
    /// Its whole, outermost instances.
    instances: Vec<&'a Span>,
    work: Work<'a>,
    /// How much work there is from one start to the next.
    usual_work: f64,
    /// The share of those periods that are near the usual.
    regularity: f64,
    /// The share of the time from its first start to its last end that is inside it.
    cover: f64,
}

impl<'a> Candidate<'a> {
    fn new(spans: &'a [Span], work: Work<'a>) -> Option<Self> {
        let mut instances: Vec<&Span> = spans.iter().filter(|span| span.is_whole).collect();
        // Neighbours may overlap a little, where a trace has rounded their times.
        instances.dedup_by(|next, kept| next.start.midpoint(next.end) < kept.end);
        let (first, last) = (instances.first()?.start, instances.last()?.end);
        let inside: f64 = instances.iter().map(|span| (span.end - span.start) as f64).sum();
        // Neighbours are taken in a row, since a stride could fall in with a pattern.
        let skipped = instances.len().saturating_sub(SAMPLES) / 2;
        let periods = instances[skipped..].windows(2).take(SAMPLES);
        let mut amounts: Vec<f64> = periods.map(|pair| work.between(pair[0].start, pair[1].start)).collect();
        amounts.extend((instances.len() == 1).then(|| work.between(first, last)));
        let usual_work = median(amounts.clone());
        let regular = amounts.iter().filter(|&amount| (amount - usual_work).abs() <= 0.2 * usual_work);
        Some(Self {
            work,
            usual_work,
            regularity: regular.count() as f64 / amounts.len() as f64,
            cover: inside / (last - first).max(1) as f64,
            instances,
        })
    }

    /// More is better. Unset if it cannot be a step.
    fn merit(&self, name: &str, choice: &Choice, signs: &Signs) -> Option<([bool; 7], f64)> {
        let (count, first, last) = (self.instances.len(), self.instances[0], self.instances.last()?);
        let held = self.work.between(first.start, last.end) / self.work.all();
        let is_named =
            count > 1 && !first.is_operator && self.cover >= 0.5 && held >= 0.2 && sounds_like_a_step(name);
        let held_by_usual = held.min(count as f64 * self.usual_work / self.work.all());
        let is_regular = count >= 3 && self.regularity >= 0.7 && held_by_usual >= 0.6;
        let is_layer = || sounds_like_a_layer(name) || signs.fits_layers(count);
        // An operator comes regularly from layer to layer too, but then with other kernels and sizes.
        let may_mark =
            || !first.is_operator || !signs.has_profiler_step && count >= 5 && self.repeats_its_work();
        let would_do = self.usual_work > 0.0
            && (first.is_profiler_step || is_named || is_regular && !is_layer() && may_mark());
        let is_wanted = match choice {
            Choice::None => return None,
            Choice::Any => would_do.then_some(false)?,
            Choice::Preferably(wanted) => would_do.then_some(name == wanted)?,
            Choice::Only(_) => (count > 1 || held > 0.0).then_some(true)?,
        };
        let size = if first.is_operator { -(count as f64) } else { self.cover * held };
        let is_epoch = name.to_ascii_lowercase().contains("epoch");
        let (is_pytorchs, repeats) = (first.is_profiler_step, count > 1);
        Some((
            [
                is_wanted,
                is_pytorchs && repeats,
                is_named,
                is_pytorchs,
                repeats,
                !first.is_operator,
                !is_epoch,
            ],
            size,
        ))
    }

    /// Whether its late periods begin with the very same work.
    fn repeats_its_work(&self) -> bool {
        let Work::Gpu { ops, launches } = self.work else { return false };
        let work = |pair: &[&Span]| {
            let launches = &launches[launches.partition_point(|launch| launch.0 < pair[0].start)..];
            let launches = launches.iter().take_while(|launch| launch.0 < pair[1].start).take(SAMPLES);
            launches.map(|&(_, op)| ops[op as usize].shape).collect::<Vec<_>>()
        };
        let periods: Vec<_> = self.instances.windows(2).rev().take(8).map(work).collect();
        periods.windows(2).filter(|pair| pair[0] != pair[1]).count() <= periods.len() / 8 * 2
    }

    /// The number in each instance's name or payload that rises from one to the next, if there is one.
    fn numbers(&self, thread: &Thread) -> Option<Vec<u32>> {
        let counters: Vec<[u32; 2]> =
            self.instances.iter().map(|span| thread.counters_of(span)).collect::<Option<_>>()?;
        let rises = |&which: &usize| counters.is_sorted_by(|a, b| a[which] < b[which]);
        let which = [0, 1].into_iter().find(rises)?;
        Some(counters.iter().map(|pair| pair[which]).collect())
    }

    /// Each runs from one start to the next, so that what lies between the ranges counts too.
    fn steps(&self, cpu: &Cpu, thread: &Thread) -> Vec<Step> {
        let (share_needed, numbers) = (if self.cover >= 0.8 { 0.5 } else { 0.9 }, self.numbers(thread));
        let step = |(place, span): (usize, &&Span)| {
            let began = span.start;
            let next = self
                .instances
                .get(place + 1)
                .map(|next| next.start)
                .filter(|&next| !cpu.has_hole_in(began, next));
            // With no next start, the range must itself hold a step's work.
            let holds_a_step = || self.work.between(began, span.end) >= share_needed * self.usual_work;
            let next = next.or_else(|| holds_a_step().then_some(span.end))?;
            let number = numbers.as_ref().map_or(place as u32 + 1, |numbers| numbers[place]);
            Some(Step { began, next, start: began, end: next, filtered_out: 0, number, is_doubtful: false })
        };
        self.instances.iter().enumerate().filter_map(step).collect()
    }
}
