//! GPU work and samples, each with its stack.

use foldhash::HashMap;
use warplight_core::tables::labels::ThreadState;
use warplight_core::tables::{ApiCall, Frame, Operation, Sample, Texts};
use warplight_core::{for_each_gpu_table, select};
use warplight_report::stacks::{StackId, StackIds, Stacks};
use warplight_report::{Process, Report, Result};

use crate::projection::Launches;

/// Visits each piece of a process's GPU work with its name.
pub fn each_operation(
    report: &Report,
    process: &Process,
    ids: &StackIds,
    mut visit: impl FnMut(&str, &Operation, StackId),
) -> Result<()> {
    let has_stacks = process.stored::<Frame>().rows > 0;
    let launches = if has_stacks { Launches::of(report, process)? } else { Launches::default() };
    for_each_gpu_table!(Work => {
        report.scan_process(process, Operation::columns::<Work>().and(select!(Work { name } => name)), |batch| {
            for (work, name) in batch.rows() {
                visit(&batch.texts[name], &work, ids.get(launches.stack_of(&work)));
            }
        })?;
    });
    Ok(())
}

/// What stands for the function of a stack that has no line, so that a table's rows still add up to the whole.
pub fn lack_of_line(stack: StackId) -> &'static str {
    if stack == StackId::default() { "(no stack)" } else { "(no line of your own)" }
}

/// Such as `running` or `blocked (sleep)`.
pub fn state_in_words(state: ThreadState, blocked_on: &str) -> String {
    if blocked_on.is_empty() { state.label().into() } else { format!("{} ({blocked_on})", state.label()) }
}

/// Idle pools of threads would bury the rest, so a blocked thread counts only if it is the main one or has a line.
pub fn is_of_interest(row: &Sample, stacks: &Stacks, stack: StackId) -> bool {
    row.state != ThreadState::Blocked || row.thread == row.pid || stacks.line_of(stack).is_some()
}

/// Some samples of one row that have the same stack.
pub struct Samples<'a> {
    pub row: &'a Sample,
    pub texts: &'a Texts,
    pub stack: StackId,
    /// The CUDA call that the thread was running in.
    pub call: Option<&'a str>,
    pub time_ns: i64,
    pub count: u32,
}

/// Visits the samples that are [of interest](is_of_interest). Nothing shows a running thread's native frames, so
/// inside a CUDA call it takes that call's stack.
pub fn each_sample(
    report: &Report,
    stacks: &mut Stacks,
    mut visit: impl FnMut(&Stacks, Samples<'_>),
) -> Result<()> {
    for owner in report.sample_owners() {
        let ids = stacks.load(report, owner)?;
        let mut calls: HashMap<u32, Calls> = HashMap::default();
        if owner.sampler.is_some() {
            for (pid, process) in report.sampled_by(owner) {
                calls.insert(pid, Calls::load(report, process, stacks)?);
            }
        }
        let stacks = &*stacks;
        report.scan_samples(owner, |row, texts| {
            let stack = ids.get(row.stack);
            if !is_of_interest(row, stacks, stack) {
                return;
            }
            let mut rest =
                Samples { row, texts, stack, call: None, time_ns: row.duration_ns, count: row.samples };
            if let Some(calls) = calls.get(&row.pid)
                && matches!(row.state, ThreadState::Running | ThreadState::Runnable)
            {
                for number in 0..row.samples.min(MAX_SAMPLES_A_ROW) {
                    let Some(call) = calls.at(row.thread, row.instant(number)) else { continue };
                    // A sample's instant is known only roughly, so the two must agree on the line.
                    if row.stack.is_none() || stacks.line_of(stack) == stacks.line_of(call.stack) {
                        let time_ns = row.instant(number + 1) - row.instant(number);
                        let name = Some(calls.names[call.name as usize].as_str());
                        visit(stacks, Samples { stack: call.stack, call: name, time_ns, count: 1, ..rest });
                        rest.time_ns -= time_ns;
                        rest.count -= 1;
                    }
                }
            }
            if rest.count > 0 || row.samples == 0 {
                visit(stacks, rest);
            }
        })?;
    }
    Ok(())
}

/// A sampler puts no more samples than this in a row.
pub(crate) const MAX_SAMPLES_A_ROW: u32 = 10_000;

struct StackedCall {
    thread: u32,
    start_ns: i64,
    end_ns: i64,
    stack: StackId,
    name: u32,
}

/// A process's calls that have a stack, by thread and then by time.
#[derive(Default)]
struct Calls {
    all: Vec<StackedCall>,
    names: Vec<String>,
}

impl Calls {
    fn load(report: &Report, process: &Process, stacks: &mut Stacks) -> Result<Self> {
        let (ids, mut calls) = (stacks.load(report, process)?, Self::default());
        report.scan_process(
            process,
            select!(ApiCall { name, thread, start_ns, duration_ns, stack }),
            |batch| {
                let mut names = vec![None; batch.texts.len()];
                for row in batch.rows().filter(|row| row.stack.is_some()) {
                    let name = *names[row.name.index()].get_or_insert_with(|| {
                        calls.names.push(batch.texts[row.name].to_owned());
                        calls.names.len() as u32 - 1
                    });
                    let (start_ns, end_ns) = (row.start_ns, row.start_ns.saturating_add(row.duration_ns));
                    calls.all.push(StackedCall {
                        thread: row.thread,
                        start_ns,
                        end_ns,
                        stack: ids.get(row.stack),
                        name,
                    });
                }
            },
        )?;
        calls.all.sort_unstable_by_key(|call| (call.thread, call.start_ns));
        Ok(calls)
    }

    fn at(&self, thread: u32, time: i64) -> Option<&StackedCall> {
        let after = self.all.partition_point(|call| (call.thread, call.start_ns) <= (thread, time));
        self.all[..after].last().filter(|call| call.thread == thread && time < call.end_ns)
    }
}

/// Nanoseconds by stack, and by what ends it: a kernel, a call or a state.
#[derive(Default)]
pub(crate) struct Times(pub HashMap<StackId, HashMap<String, i64>>);

impl Times {
    pub fn add(&mut self, stack: StackId, leaf: &str, time_ns: i64) {
        let leaves = self.0.entry(stack).or_default();
        match leaves.get_mut(leaf) {
            Some(known) => *known = known.saturating_add(time_ns),
            None => drop(leaves.insert(leaf.to_owned(), time_ns)),
        }
    }
}

/// It is empty for a thread that runs.
pub(crate) fn leaf_of_state(state: ThreadState, blocked_on: &str) -> String {
    match state {
        ThreadState::Running | ThreadState::Unknown => String::new(),
        _ => format!("[{}]", state_in_words(state, blocked_on)),
    }
}
