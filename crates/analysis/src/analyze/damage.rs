//! Signs that a trace's GPU records cannot all be believed.

use warplight_core::names::is_launch;
use warplight_core::tables::MAX_STREAM_OVERLAP_NS;
use warplight_core::text::{counted, duration, with_commas};

use super::timeline::LoadedTimeline;
use super::work::{Kind, Op};
use crate::numbering::Numbering;
use crate::projection::{Call, Launches};

/// A GPU's clock may be this far from the CPU's in a sound trace.
const SKEW_NS: i64 = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum CallRole {
    Launch,
    GraphLaunch,
    BeginCapture,
    EndCapture,
    Other,
}

impl CallRole {
    pub fn of(call: &str) -> Self {
        if call.contains("GraphLaunch") {
            Self::GraphLaunch
        } else if is_launch(call) {
            Self::Launch
        } else if call.contains("StreamBeginCapture") {
            Self::BeginCapture
        } else if call.contains("StreamEndCapture") {
            Self::EndCapture
        } else {
            Self::Other
        }
    }
}

/// A set of correlation ids, which mostly come in runs.
#[derive(Default)]
struct Ids {
    /// For each block of 64 ids, its place in `words`.
    blocks: Numbering<u32>,
    /// One bit for each id of a block.
    words: Vec<u64>,
}

impl Ids {
    #[inline]
    fn word(&mut self, id: u32) -> &mut u64 {
        let place = self.blocks.number(id / 64) as usize;
        if place == self.words.len() {
            self.words.push(0);
        }
        &mut self.words[place]
    }

    /// Says whether it is new.
    #[inline]
    fn insert(&mut self, id: u32) -> bool {
        let word = self.word(id);
        let is_new = *word & bit(id) == 0;
        *word |= bit(id);
        is_new
    }

    #[inline]
    fn remove(&mut self, id: u32) {
        *self.word(id) &= !bit(id);
    }

    fn contains(&self, id: u32) -> bool {
        self.blocks.find(id / 64).is_some_and(|place| self.words[place as usize] & bit(id) != 0)
    }
}

fn bit(id: u32) -> u64 {
    1 << (id % 64)
}

/// Matches one process's launch calls with the records of their work.
#[derive(Default)]
pub struct Unmatched {
    pub launches: u64,
    waiting: Ids,
    of_graphs: Ids,
    /// When a stream capture began, with true, or ended. A launch into one runs nothing.
    captures: Vec<(i64, bool)>,
}

impl Unmatched {
    #[inline]
    pub fn add_call(&mut self, call: &Call, result: u32, role: CallRole) {
        match role {
            CallRole::Other => {}
            _ if result != 0 => {}
            CallRole::BeginCapture | CallRole::EndCapture => {
                self.captures.push((call.start_ns, role == CallRole::BeginCapture))
            }
            _ if call.correlation == 0 => {}
            CallRole::Launch | CallRole::GraphLaunch => {
                self.launches += u64::from(self.waiting.insert(call.correlation));
                if role == CallRole::GraphLaunch {
                    self.of_graphs.insert(call.correlation);
                }
            }
        }
    }

    #[inline]
    pub fn add_work(&mut self, correlation: u32) {
        self.waiting.remove(correlation);
    }

    /// Older traces do not mark a graph's kernels.
    #[inline]
    pub fn is_of_a_graph(&self, correlation: u32) -> bool {
        self.of_graphs.contains(correlation)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.words.iter().all(|&word| word == 0)
    }

    /// When the launches with no record were made, since the epoch.
    pub fn times(mut self, launches: &Launches) -> Vec<i64> {
        if self.is_empty() {
            return Vec::new();
        }
        self.captures.sort_unstable();
        let is_captured = |time: i64| match self.captures.partition_point(|edge| edge.0 <= time) {
            0 => self.captures.first().is_some_and(|&(_, begins)| !begins),
            after => self.captures[after - 1].1,
        };
        let calls = launches.calls().iter().filter(|call| self.waiting.contains(call.correlation));
        calls.map(|call| call.start_ns).filter(|&time| !is_captured(time)).collect()
    }
}

/// Counted over all the inputs.
#[derive(Default)]
pub struct Damage {
    launches: u64,
    without_record: u64,
    before_their_launch: u64,
    earliest_by: i64,
    overruns: u64,
}

impl Damage {
    pub fn add(&mut self, timeline: &LoadedTimeline) {
        for cpu in &timeline.cpus {
            self.launches += cpu.launches;
            self.without_record += cpu.without_record.len() as u64;
        }
        timeline.gpus.iter().for_each(|ops| self.add_work(timeline, ops));
    }

    fn add_work(&mut self, timeline: &LoadedTimeline, ops: &[Op]) {
        // For each lane, when its latest kernel ends.
        let mut ends = vec![i64::MIN; timeline.lanes.values.len()];
        for op in ops {
            if op.called - op.start > SKEW_NS && timeline.lane(op).thread.is_some() {
                self.before_their_launch += 1;
                self.earliest_by = self.earliest_by.max(op.called - op.start);
            }
            let shape = timeline.shape(op);
            if matches!(shape.kind, Kind::Kernel(_)) && !shape.in_graph {
                let before = std::mem::replace(&mut ends[op.lane as usize], op.end);
                self.overruns += u64::from(before > op.end + MAX_STREAM_OVERLAP_NS);
            }
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.without_record > 0 {
            notes.push(format!(
                "{} of {} {} no kernel record. The GPU may have been at work after each, so that idle time is given no cause.",
                with_commas(self.without_record),
                counted(self.launches, "launch", "launches"),
                if self.without_record == 1 { "has" } else { "have" },
            ));
        }
        if self.before_their_launch > 0 {
            notes.push(format!(
                "{} up to {} before being launched, which is impossible. The trace's clocks for the GPU and the CPU \
                 disagree, so the causes of idle time are doubtful.",
                counted(self.before_their_launch, "kernel or copy starts", "kernels and copies start"),
                duration(self.earliest_by as f64),
            ));
        }
        if self.overruns > 0 {
            notes.push(format!(
                "{} the next kernel of the same stream, which is impossible. Busy time may be too high.",
                counted(self.overruns, "kernel outlasts", "kernels outlast"),
            ));
        }
        notes
    }
}
