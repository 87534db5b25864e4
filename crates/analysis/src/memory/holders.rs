//! The memory that is live at one moment, by the line that allocated it.

use std::cmp::Reverse;

use foldhash::HashMap;
use warplight_core::select;
use warplight_core::tables::{Allocation, ApiCall, Frame};
use warplight_report::stacks::{LineId, SourceLine, StackId, Stacks};
use warplight_report::{Process, Report, Result};

use super::levels::{Moment, change};
use crate::stacked::lack_of_line;

/// What stands for the function of memory whose allocation is not in the recording.
pub const BEFORE_RECORDING: &str = "(before the recording)";

#[derive(Clone)]
pub struct Holder {
    /// Without a line, its function says why.
    pub line: SourceLine,
    pub bytes: i64,
    pub count: u64,
}

impl Holder {
    pub fn has_line(&self) -> bool {
        !self.line.file.is_empty()
    }
}

struct Event {
    /// Its address or, where the trace has none, its size.
    key: u64,
    time: i64,
    change: i64,
    order: u32,
    /// Its stack in an import, and otherwise its call's correlation id.
    origin: u32,
}

/// What was allocated from the time `since` on, and is live at `moment`. Largest first. With `total`, the rest of that is a
/// holder too.
pub fn holders(
    report: &Report,
    (process, device): (&Process, u32),
    (since, moment): (i64, Moment),
    total: Option<i64>,
) -> Result<Vec<Holder>> {
    let mut stacks = Stacks::default();
    let ids = stacks.load(report, process)?;
    let mut live = live_at(report, process, device, moment)?;
    live.retain(|event| event.time >= since);
    if process.imported_from.is_none() && process.stored::<Frame>().rows > 0 {
        take_stacks_of_calls(report, process, &mut live)?;
    }
    let mut by_line: HashMap<std::result::Result<LineId, &str>, (i64, u64)> = HashMap::default();
    for event in live {
        let stack: StackId = ids.get(Some(event.origin));
        let (bytes, count) = by_line.entry(stacks.line_of(stack).ok_or(lack_of_line(stack))).or_default();
        *bytes = bytes.saturating_add(event.change);
        *count += 1;
    }
    let known = by_line.values().fold(0_i64, |sum, (bytes, _)| sum.saturating_add(*bytes));
    if let Some(rest @ 1..) = total.map(|total| total.saturating_sub(known)) {
        by_line.insert(Err(BEFORE_RECORDING), (rest, 0));
    }
    let holder = |(line, (bytes, count))| {
        let line = match line {
            Ok(line) => stacks.line(line).clone(),
            Err(lack) => SourceLine { function: String::from(lack), ..SourceLine::default() },
        };
        Holder { line, bytes, count }
    };
    let mut all: Vec<Holder> = by_line.into_iter().map(holder).collect();
    all.sort_by(|a, b| (Reverse(a.bytes), &a.line).cmp(&(Reverse(b.bytes), &b.line)));
    Ok(all)
}

fn live_at(report: &Report, process: &Process, device: u32, moment: Moment) -> Result<Vec<Event>> {
    let (mut events, mut orders) = (Vec::new(), 0..u32::MAX);
    let columns =
        select!(Allocation { start_ns, name, device, address, bytes, memory_kind, correlation, stack });
    report.scan_unfiltered(process, columns, |batch| {
        for (row, order) in batch.rows().zip(&mut orders) {
            let (time, change) =
                (row.start_ns.saturating_sub(report.origin_ns()), change(batch.texts, row.name, row.bytes));
            if row.device.unwrap_or(0) == device
                && row.memory_kind.is_on_gpu()
                && (time, order) <= moment
                && change != 0
            {
                let key = if row.address == 0 { change.unsigned_abs() } else { row.address };
                let origin =
                    if process.imported_from.is_some() { row.stack.unwrap_or(0) } else { row.correlation };
                events.push(Event { key, time, change, order, origin });
            }
        }
    })?;
    events.sort_unstable_by_key(|event| (event.key, event.time, event.order));
    // The live ones gather at the front. A release ends the latest with its key.
    let mut live = 0;
    for place in 0..events.len() {
        if events[place].change > 0 {
            events.swap(live, place);
            live += 1;
        } else if live > 0 && events[live - 1].key == events[place].key {
            live -= 1;
        }
    }
    events.truncate(live);
    events.shrink_to_fit();
    Ok(events)
}

/// Replaces each correlation id by its call's stack, or by 0.
fn take_stacks_of_calls(report: &Report, process: &Process, live: &mut [Event]) -> Result<()> {
    live.sort_unstable_by_key(|event| event.origin);
    let mut found = vec![0; live.len()];
    report.scan_unfiltered(process, select!(ApiCall { start_ns, correlation, stack }), |batch| {
        for call in batch.rows() {
            let Some(stack) = call.stack else { continue };
            let first = live.partition_point(|event| event.origin < call.correlation);
            for place in (first..live.len()).take_while(|&place| live[place].origin == call.correlation) {
                // Ids wrap, so a later call may have this one again.
                if found[place] == 0 || call.start_ns.saturating_sub(report.origin_ns()) <= live[place].time {
                    found[place] = stack;
                }
            }
        }
    })?;
    for (event, stack) in live.iter_mut().zip(found) {
        event.origin = stack;
    }
    Ok(())
}
