//! Why a GPU was idle. Each gap ends when some work starts, and that work's launch tells the story.

use foldhash::HashMap;

use super::cpu::{Cpu, Hold};
use super::model::{Cause, Causes};
use super::names::Name;
use super::stretches::Stretches;
use super::sweep::overlap;
use super::timeline::LoadedTimeline;
use super::work::Op;
use crate::numbering::Numbering;

/// Launched work that starts within this is not waiting for anything.
const PROMPT_NS: i64 = 20_000;
/// No more of a gap than this is put down to launch latency, unless the call itself was slow.
const MAX_LATENCY_NS: i64 = 100_000;
/// Work that starts this long before its launch call has a wrong time.
const MAX_SKEW_NS: i64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Gap {
    pub start: i64,
    /// When the next work starts, unless what follows is not judged.
    pub end: i64,
    /// The length of all the gaps before it.
    before: i64,
    /// The place of the work that ends it.
    pub next: u32,
    /// That work had not been launched when the gap began, or only just.
    pub starved: bool,
    /// Its thread spent part of the gap in a synchronisation or allocation.
    pub stalled: bool,
    /// Why it did not start soon after its launch, if it did not.
    pub delay: Option<Cause>,
}

impl Gap {
    pub fn length(&self) -> i64 {
        self.end - self.start
    }
}

pub struct Idle<'a> {
    ops: &'a [Op],
    /// In order, without those in which the GPU may have worked.
    pub gaps: Vec<Gap>,
    /// Those others: between capture windows, and after launches that have no record.
    pub doubtful: Stretches,
    pub whole: Causes,
    pub in_window: Causes,
    /// Where the CPU was during [`Cause::Cpu`], in the whole span and in the window.
    pub by_range: HashMap<Option<Name>, [i64; 2]>,
    window: (i64, i64),
}

impl<'a> Idle<'a> {
    pub fn explain(
        timeline: &LoadedTimeline,
        ops: &'a [Op],
        window: (i64, i64),
        filtered_out: &Stretches,
    ) -> Self {
        let (doubtful, whole, in_window, by_range) = Default::default();
        let gaps = Vec::with_capacity(ops.len());
        let mut idle = Self { ops, gaps, doubtful, whole, in_window, by_range, window };
        let mut streams = Numbering::default();
        let stream_of_lane: Vec<u32> =
            timeline.lanes.values.iter().map(|lane| streams.number((lane.process, lane.stream))).collect();
        // For each stream, when its latest work was launched.
        let mut latest = vec![i64::MIN; streams.values.len()];
        let mut last = &ops[0];
        for (place, op) in ops.iter().enumerate() {
            let lane = timeline.lane(op);
            let previous =
                std::mem::replace(&mut latest[stream_of_lane[op.lane as usize] as usize], op.called);
            if op.start <= last.end {
                last = if op.end >= last.end { op } else { last };
                continue;
            }
            filtered_out.each_outside(last.end, op.start, |start, end| {
                let cpu = &timeline.cpus[lane.process as usize];
                let (cause, from) =
                    doubt(cpu, lane.thread.is_some(), last, op).unwrap_or((Cause::Unknown, end));
                let from = from.clamp(start, end);
                if start < from {
                    let (before, next) =
                        (idle.gaps.last().map_or(0, |gap| gap.before + gap.length()), place as u32);
                    let gap =
                        Gap { start, end: from, before, next, starved: false, stalled: false, delay: None };
                    idle.add_gap(timeline, gap, last, previous);
                }
                if from < end {
                    idle.add(cause, from, end);
                    idle.doubtful.push(from, end);
                }
            });
            last = op;
        }
        idle
    }

    /// `previous` is when the stream's work before this was launched.
    fn add_gap(&mut self, timeline: &LoadedTimeline, mut gap: Gap, last: &Op, previous: i64) {
        let (op, stream) = (self.op(&gap), timeline.lane(self.op(&gap)).stream);
        match timeline.launcher(op) {
            Some((cpu, thread)) => {
                let launched = self.follow_launch(cpu, thread, op, &mut gap);
                // Queued work that starts only after another stream's was waiting for it.
                let follows_another = launched == gap.start && timeline.lane(last).stream != stream;
                let waits = || follows_another || cpu.told_to_wait(stream, thread, previous, op.called);
                gap.delay = self.queued(launched, gap.end, waits);
            }
            None if gap.length() <= PROMPT_NS => self.add(Cause::Launch, gap.start, gap.end),
            None => {
                gap.delay = Some(Cause::Unknown);
                self.add(Cause::Unknown, gap.start, gap.end);
            }
        }
        self.gaps.push(gap);
    }

    /// Accounts for the gap up to the launch of the work that ends it, and gives that time.
    fn follow_launch(&mut self, cpu: &Cpu, thread: usize, op: &Op, gap: &mut Gap) -> i64 {
        let mut launched = op.called.clamp(gap.start, gap.end);
        gap.starved = op.called > gap.start - PROMPT_NS / 4;
        cpu.threads[thread].split(gap.start, launched, |stall, from, to| {
            let cause = match stall.map(|stall| stall.hold) {
                Some(Hold::Sync) => Cause::Sync,
                Some(Hold::Allocation) => Cause::Allocation,
                _ => Cause::Cpu,
            };
            self.add(cause, from, to);
            gap.stalled |= cause != Cause::Cpu;
            if cause == Cause::Cpu {
                cpu.whereabouts(thread, from, to, |range, from, to| {
                    let [whole, in_window] = self.by_range.entry(range).or_default();
                    *whole += to - from;
                    *in_window += overlap((from, to), self.window);
                });
            }
        });
        let stalls = &cpu.threads[thread].stalls;
        if let Ok(own) = stalls.binary_search_by_key(&op.called, |stall| stall.start) {
            let (blocks, returned) =
                (stalls[own].hold == Hold::Sync, stalls[own].end.clamp(launched, gap.end));
            self.add(if blocks { Cause::Sync } else { Cause::Launch }, launched, returned);
            gap.stalled |= blocks;
            gap.starved |= returned > launched;
            launched = returned;
        }
        launched
    }

    fn queued(&mut self, from: i64, to: i64, waits: impl FnOnce() -> bool) -> Option<Cause> {
        if to - from > PROMPT_NS && waits() {
            self.add(Cause::StreamWait, from, to);
            return Some(Cause::StreamWait);
        }
        let due = to.min(from + MAX_LATENCY_NS);
        self.add(Cause::Launch, from, due);
        self.add(Cause::Unknown, due, to);
        (due < to).then_some(Cause::Unknown)
    }

    fn add(&mut self, cause: Cause, from: i64, to: i64) {
        self.whole[cause] += to - from;
        self.in_window[cause] += overlap((from, to), self.window);
    }

    pub fn op(&self, gap: &Gap) -> &'a Op {
        &self.ops[gap.next as usize]
    }

    /// The gaps that touch a stretch of time.
    pub fn within(&self, (from, to): (i64, i64)) -> &[Gap] {
        let later = &self.gaps[self.gaps.partition_point(|gap| gap.end <= from)..];
        &later[..later.partition_point(|gap| gap.start < to)]
    }

    pub fn between(&self, from: i64, to: i64) -> i64 {
        let until = |time: i64| {
            let last = self.gaps[..self.gaps.partition_point(|gap| gap.start < time)].last();
            last.map_or(0, |gap| gap.before + gap.length().min(time - gap.start))
        };
        (until(to) - until(from)).max(0)
    }

    /// The part of a gap that an earlier launch would have filled.
    pub fn wait_for_launch(&self, gap: &Gap) -> (i64, i64) {
        match (gap.starved, gap.delay) {
            (false, _) => (gap.start, gap.start),
            (true, None) => (gap.start, gap.end),
            (true, Some(_)) => (gap.start, self.op(gap).called.clamp(gap.start, gap.end)),
        }
    }

    /// The idle time in a stretch that earlier launches would have filled.
    pub fn starved_between(&self, from: i64, to: i64) -> i64 {
        self.within((from, to)).iter().map(|gap| overlap(self.wait_for_launch(gap), (from, to))).sum()
    }
}

/// From when on the GPU may have been at work between `last` and `op`, and what to call that time.
fn doubt(cpu: &Cpu, is_traced: bool, last: &Op, op: &Op) -> Option<(Cause, i64)> {
    if cpu.has_hole_in(last.called, op.start) && op.called > last.end {
        Some((Cause::Unrecorded, last.end))
    } else if is_traced && op.called - op.start > MAX_SKEW_NS {
        Some((Cause::Unknown, last.end))
    } else {
        Some((Cause::Unknown, cpu.first_without_record(last.called, op.start)?))
    }
}
