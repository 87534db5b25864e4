//! The ranges that were open when a CUDA graph was captured, on the GPU each time that the graph runs.

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::select;
use warplight_core::tables::labels::FrameKind;
use warplight_core::tables::{Frame, Range, Stream};
use warplight_report::ownership::holds;
use warplight_report::stacks::{StackFrame, Stacks};
use warplight_report::{Process, Report, Result};

use crate::projection::{Extent, Launches};

/// A launch's time and id, and a range's number on its thread and its name.
type Key<'a> = (Option<i64>, u32, Option<u32>, &'a str);

/// One range of the capture, in one launch of the graph.
pub struct CapturedRange<'a> {
    pub domain: &'a str,
    pub name: &'a str,
    /// How many of the capture's ranges enclose it.
    pub level: u32,
    pub streams: BTreeMap<Stream, Extent>,
}

impl CapturedRange<'_> {
    pub fn whole(&self) -> Option<Extent> {
        self.streams.values().copied().reduce(Extent::with)
    }
}

/// It leaves out a range if one of its name holds the launch, since that one has the work already.
pub fn each_range(
    report: &Report,
    process: &Process,
    launches: &Launches,
    mut visit: impl FnMut(&CapturedRange<'_>),
) -> Result<()> {
    let mut has_ranges = false;
    report.scan_process(process, select!(Frame { kind } => kind), |batch| {
        has_ranges |= batch.rows().any(|kind| kind == FrameKind::Range);
    })?;
    if !has_ranges {
        return Ok(());
    }
    let mut stacks = Stacks::default();
    let ids = stacks.load(report, process)?;
    let mut found: BTreeMap<Key<'_>, CapturedRange<'_>> = BTreeMap::new();
    report.scan_operations(process, |work| {
        let frames = stacks.outwards(ids.get(work.stack)).map(|(_, frame)| frame);
        let ranges: Vec<&StackFrame> = frames.take_while(|frame| frame.kind == FrameKind::Range).collect();
        for (level, range) in (0..).zip(ranges.into_iter().rev()) {
            let called = launches.call_of(&work).map(|call| call.start_ns);
            let new = || CapturedRange {
                domain: &range.domain,
                name: &range.name,
                level,
                streams: BTreeMap::new(),
            };
            let captured =
                found.entry((called, work.correlation, range.instance, &range.name)).or_insert_with(new);
            let own = Extent { start_ns: work.start_ns, end_ns: work.end_ns, operations: 1 };
            captured.streams.entry(work.stream).and_modify(|known| *known = known.with(own)).or_insert(own);
        }
    })?;

    let mut namesakes: HashMap<String, Vec<(i64, i64)>> =
        found.values().map(|range| (range.name.to_owned(), Vec::new())).collect();
    report.scan_process(process, select!(Range { name, start_ns, duration_ns }), |batch| {
        for range in batch.rows() {
            if let Some(times) = namesakes.get_mut(&batch.texts[range.name]) {
                times.push((range.start_ns, range.start_ns.saturating_add(range.duration_ns)));
            }
        }
    })?;
    for times in namesakes.values_mut() {
        times.sort_unstable();
    }
    for ((called, ..), range) in &found {
        let times = &namesakes[range.name];
        let is_held = |called: i64| {
            times[..times.partition_point(|it| it.0 <= called)]
                .last()
                .is_some_and(|&latest| holds(latest, called))
        };
        if !called.is_some_and(is_held) {
            visit(range);
        }
    }
    Ok(())
}
