//! Time by whole stacks, for a flame graph.

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::tables::labels::ThreadState;
use warplight_report::stacks::{StackId, Stacks};
use warplight_report::{Report, Result};

use crate::analyze::idle_by_stack;
use crate::stacked::{each_operation, each_sample, state_in_words};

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

/// Nanoseconds by stack, and by what ends it: a kernel, a call or a state.
#[derive(Default)]
pub(crate) struct Times(HashMap<StackId, HashMap<String, i64>>);

impl Times {
    pub fn add(&mut self, stack: StackId, leaf: &str, time_ns: i64) {
        let leaves = self.0.entry(stack).or_default();
        match leaves.get_mut(leaf) {
            Some(known) => *known = known.saturating_add(time_ns),
            None => drop(leaves.insert(leaf.to_owned(), time_ns)),
        }
    }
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

/// It is empty for a thread that runs.
pub(crate) fn leaf_of_state(state: ThreadState, blocked_on: &str) -> String {
    match state {
        ThreadState::Running | ThreadState::Unknown => String::new(),
        _ => format!("[{}]", state_in_words(state, blocked_on)),
    }
}
