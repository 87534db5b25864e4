//! Which ranges own a launch. Every command and export goes by this rule.
//!
//! A range owns the calls that begin inside it on its thread, and the GPU work that they launch. PyTorch
//! runs a backward pass on threads of its own while the caller of `backward()` waits, so the calls of
//! those threads count as the waiting thread's too. No other thread's do.

use std::collections::BTreeMap;

use warplight_core::names::{AUTOGRAD_THREAD, is_launch};
use warplight_core::select;
use warplight_core::tables::{ApiCall, Range};

use crate::table_reader::TableReader;
use crate::{Process, Result};

/// On an autograd thread, backward operators outnumber the other outermost ones by more than this.
const BACKWARD_RATIO: u64 = 4;

/// Whether a range from `start` to `end` holds a call that began at `called`.
#[inline]
pub fn holds((start, end): (i64, i64), called: i64) -> bool {
    (start..end).contains(&called)
}

/// A process's autograd threads, and the thread that waits for them.
#[derive(Clone, Debug, Default)]
pub struct Autograd {
    threads: Vec<u32>,
    waiter: Option<u32>,
}

#[derive(Default)]
struct Seen {
    /// Counts of outermost operators.
    backward: u64,
    forward: u64,
    has_ranges: bool,
    /// It has a range that says so, or PyTorch's range for a step.
    calls_backward: bool,
    launches: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    BackwardOperator,
    Operator,
    AroundBackward,
    Other,
}

impl Autograd {
    pub fn new(threads: Vec<u32>, waiter: u32) -> Self {
        Self { threads, waiter: Some(waiter) }
    }

    pub(crate) fn of(tables: &TableReader, process: &Process) -> Result<Self> {
        let mut seen: BTreeMap<u32, Seen> = BTreeMap::new();
        tables.scan(process, select!(Range { name, thread, depth }), |batch| {
            let mut roles = vec![None; batch.texts.len()];
            let mut rows = batch.rows().peekable();
            while let Some(id) = rows.peek().map(|range| range.thread) {
                let thread = seen.entry(id).or_default();
                while let Some(range) = rows.next_if(|range| range.thread == id) {
                    let role =
                        *roles[range.name.index()].get_or_insert_with(|| Role::of(&batch.texts[range.name]));
                    thread.has_ranges = true;
                    thread.backward += u64::from(range.depth == 0 && role == Role::BackwardOperator);
                    thread.forward += u64::from(range.depth == 0 && role == Role::Operator);
                    thread.calls_backward |= role == Role::AroundBackward;
                }
            }
        })?;
        let named = process.threads.iter().filter(|it| it.name.starts_with(AUTOGRAD_THREAD)).map(|it| it.id);
        let by_work =
            seen.iter().filter(|(_, it)| it.backward > BACKWARD_RATIO * it.forward).map(|(id, _)| *id);
        let threads: Vec<u32> = named.chain(by_work).filter(|&id| id != process.pid).collect();
        if threads.is_empty() {
            return Ok(Self::default());
        }
        tables.scan(process, select!(ApiCall { name, thread }), |batch| {
            let mut known = vec![None; batch.texts.len()];
            for call in batch.rows() {
                if *known[call.name.index()].get_or_insert_with(|| is_launch(&batch.texts[call.name])) {
                    seen.entry(call.thread).or_default().launches += 1;
                }
            }
        })?;
        // No trace says who waits. It is the thread that does the forward pass.
        let others = seen.iter().filter(|(id, it)| it.has_ranges && !threads.contains(id));
        let likeliest = others
            .max_by_key(|&(&id, it)| (it.launches > 0, it.calls_backward, id == process.pid, it.launches));
        Ok(Self { waiter: likeliest.map(|(id, _)| *id), threads })
    }

    /// The other thread whose ranges own this one's calls, if there is one.
    #[inline]
    pub fn waiter_of(&self, thread: u32) -> Option<u32> {
        if self.threads.contains(&thread) { self.waiter } else { None }
    }
}

/// Whether a range or an operator has the name of a step of PyTorch's backward pass.
pub(crate) fn is_backward_operator(name: &str) -> bool {
    Role::of(name) == Role::BackwardOperator
}

impl Role {
    fn of(name: &str) -> Self {
        let word = name.split(',').next().unwrap_or(name).trim_end_matches(|c: char| c.is_ascii_digit());
        let is_node = word.ends_with("Backward") && word != "Backward" && !word.contains(' ');
        if is_node || name.starts_with("autograd::engine::") || name.starts_with("torch::autograd::") {
            Self::BackwardOperator
        } else if name.starts_with("aten::") {
            Self::Operator
        } else if name.starts_with("ProfilerStep#") || name.contains("backward") || name.contains("Backward")
        {
            Self::AroundBackward
        } else {
            Self::Other
        }
    }
}
