//! The user's lines that a finding is about.

use warplight_core::tables::labels::{FrameKind, ThreadState};
use warplight_core::text::{duration, with_commas};
use warplight_report::stacks::{LineId, SourceLine, StackId};

use super::super::names::{line_name, quoted};
use super::super::sampled::{Doing, Seen};
use super::super::sweep::Usage;
use super::super::work::{Op, Shape};
use super::{Ledger, View};
use crate::stacked::state_in_words;

const MAX_LINES: usize = 10;
/// A line with less than this share of the largest one's time is left out.
const MIN_SHARE: f64 = 0.01;
/// Fewer samples than this name a line only by chance.
pub const MIN_SAMPLES: u64 = 3;

/// Time by stack.
pub type Stacks = Ledger<StackId>;

impl Stacks {
    pub fn add_time(&mut self, stack: StackId, time: f64) {
        if stack != StackId::default() {
            self.add(stack, time, (0, 0));
        }
    }

    pub fn of_samples(seen: &Seen, wanted: impl Fn(&Doing) -> bool) -> Self {
        let mut stacks = Self::default();
        for (doing, time) in seen.times().into_iter().filter(|(doing, _)| wanted(doing)) {
            stacks.add_time(doing.stack, time);
        }
        stacks
    }
}

impl View<'_> {
    /// Largest first.
    pub(super) fn lines(&self, stacks: &Stacks) -> Vec<(LineId, f64)> {
        let mut lines = Ledger::default();
        for (stack, sum) in stacks.ranked() {
            if let Some(line) = self.timeline.stacks.line_of(stack) {
                lines.add(line, sum.time, (0, 0));
            }
        }
        let ranked = lines.ranked();
        let least = ranked.first().map_or(0.0, |(_, sum)| MIN_SHARE * sum.time).max(1.0);
        ranked
            .into_iter()
            .take(MAX_LINES)
            .filter(|(_, sum)| sum.time >= least)
            .map(|(line, sum)| (line, sum.time))
            .collect()
    }

    pub(super) fn source(&self, stacks: &Stacks) -> Vec<(SourceLine, f64)> {
        self.lines(stacks)
            .into_iter()
            .map(|(line, time)| (self.timeline.stacks.line(line).clone(), time))
            .collect()
    }

    /// The lines that launched some work. `cost` is that of all a shape's work, which shares it by its duration.
    pub(super) fn source_of_shapes(&self, cost: impl Fn(&Shape, &Usage) -> f64) -> Vec<(SourceLine, f64)> {
        if self.timeline.stacks.is_empty() {
            return Vec::new();
        }
        let shapes = self.timeline.shapes.values.iter().zip(self.usage);
        let rate = |(shape, usage): (&Shape, &Usage)| {
            if usage.total > 0.0 { cost(shape, usage) / usage.total } else { 0.0 }
        };
        let rates: Vec<f64> = shapes.map(rate).collect();
        let mut stacks = Stacks::default();
        for op in self.work().map(|(op, ..)| op).filter(|op: &&Op| rates[op.shape as usize] > 0.0) {
            stacks.add_time(op.stack, rates[op.shape as usize] * op.duration() as f64);
        }
        self.source(&stacks)
    }

    pub(super) fn line_name(&self, line: LineId) -> String {
        line_name(self.timeline.stacks.line(line))
    }

    /// Such as `31 ms a step`, or without steps `620 ms`.
    pub(super) fn time_a_step(&self, time: f64) -> String {
        match self.steps.map(|steps| steps.steady().len()) {
            Some(count @ 2..) => format!("{} a step", duration(time / count as f64)),
            _ => duration(time),
        }
    }

    /// The innermost Python function of most of these stacks, with its time.
    pub(super) fn main_function(&self, stacks: &Stacks) -> Option<(String, f64)> {
        let mut functions = Ledger::default();
        for (stack, sum) in stacks.ranked() {
            let mut frames = self.timeline.stacks.outwards(stack).map(|(_, frame)| frame);
            if let Some(frame) = frames.find(|frame| frame.kind == FrameKind::Python && frame.line.is_some())
            {
                functions.add(&*frame.name, sum.time, (0, 0));
            }
        }
        functions.ranked().first().map(|(name, sum)| (quoted(name), sum.time))
    }

    /// A sentence on what a thread did at one line.
    pub(super) fn what_it_did(&self, seen: &Seen, line: LineId) -> String {
        let is_there = |doing: &Doing| self.timeline.stacks.line_of(doing.stack) == Some(line);
        let (time, mut states) = (seen.time_where(is_there), Ledger::default());
        for (doing, time) in seen.times().into_iter().filter(|(doing, _)| is_there(doing)) {
            states.add((doing.state, doing.blocked_on), time, (0, 0));
        }
        let mut words = format!("It was at {} for {}", self.line_name(line), duration(time));
        if let Some(&((state, blocked_on), _)) =
            states.ranked().first().filter(|(_, sum)| sum.time >= time / 2.0)
            && state != ThreadState::Unknown
        {
            words += &format!(", mostly {}", state_in_words(state, self.timeline.names.text(blocked_on)));
        }
        if let Some((function, part)) = self.main_function(&Stacks::of_samples(seen, is_there))
            && part >= time / 2.0
            && function != quoted(&self.timeline.stacks.line(line).function)
        {
            words += &format!(", inside {function}");
        }
        words + &basis(seen, time) + "."
    }
}

/// Such as ` (57 of 60 samples)`, or nothing for a trace.
pub fn basis(seen: &Seen, time: f64) -> String {
    if seen.samples == 0 {
        return String::new();
    }
    let part = (seen.samples as f64 * time / seen.time).round();
    format!(" ({} of {} samples)", with_commas(part), with_commas(seen.samples))
}
