//! Time by whole stacks, for a flame graph.

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::tables::labels::ThreadState;
use warplight_report::stacks::Stacks;
use warplight_report::{Report, Result};

use crate::analyze::idle_by_stack;
use crate::stacked::{Times, each_operation, each_sample, leaf_of_state};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// The GPU work that each stack launched.
    Gpu,
    /// The GPU's idle time, by what the launching thread did meanwhile.
    Idle,
    /// The time of all threads.
    Wall,
    /// Their time on a core.
    Cpu,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FlameFrame {
    pub name: String,
    pub file: String,
    pub line: Option<u32>,
}

#[derive(Default)]
pub struct Flame {
    pub frames: Vec<FlameFrame>,
    /// Nanoseconds by stack. A stack is places in `frames`, outermost first.
    pub times: BTreeMap<Vec<u32>, i64>,
    places: HashMap<FlameFrame, u32>,
}

impl Flame {
    pub fn of(reports: &[Report], weight: Weight) -> Result<Self> {
        let mut flame = Self::default();
        for report in reports {
            if weight == Weight::Idle {
                idle_by_stack(report, |stacks, times| flame.add(stacks, times))?;
                continue;
            }
            let (mut stacks, mut times) = (Stacks::default(), Times::default());
            if weight == Weight::Gpu {
                for process in &report.processes {
                    let ids = stacks.load(report, process)?;
                    each_operation(report, process, &ids, |name, work, stack| {
                        times.add(stack, name, work.end_ns.saturating_sub(work.start_ns));
                    })?;
                }
            } else {
                each_sample(report, &mut stacks, |_, samples| {
                    let state = samples.row.state;
                    if weight == Weight::Wall || state == ThreadState::Running {
                        let leaf = leaf_of_state(state, &samples.texts[samples.row.blocked_on]);
                        let call = if leaf.is_empty() { samples.call } else { None };
                        times.add(samples.stack, call.unwrap_or(&leaf), samples.time_ns);
                    }
                })?;
            }
            flame.add(&stacks, times);
        }
        Ok(flame)
    }

    fn add(&mut self, stacks: &Stacks, times: Times) {
        // In order, so that the same input gives the same numbers.
        for (stack, leaves) in BTreeMap::from_iter(times.0) {
            let mut path = Vec::new();
            for frame in stacks.frames_of(stack) {
                let name = if frame.domain.is_empty() {
                    frame.name.to_string()
                } else {
                    format!("{}:{}", frame.domain, frame.name)
                };
                path.push(self.place(FlameFrame { name, file: frame.file.to_string(), line: frame.line }));
            }
            if path.is_empty() {
                path.push(self.place(FlameFrame { name: "[no stack]".into(), ..FlameFrame::default() }));
            }
            for (name, time_ns) in BTreeMap::from_iter(leaves).into_iter().filter(|(_, time)| *time > 0) {
                let mut whole = path.clone();
                if !name.is_empty() {
                    whole.push(self.place(FlameFrame { name, ..FlameFrame::default() }));
                }
                let sum = self.times.entry(whole).or_default();
                *sum = sum.saturating_add(time_ns);
            }
        }
    }

    fn place(&mut self, frame: FlameFrame) -> u32 {
        *self.places.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() as u32 - 1
        })
    }
}
