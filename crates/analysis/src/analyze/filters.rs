//! What filters mean for an analysis: those of the command, and those with which an input was exported.

use std::collections::BTreeSet;

use foldhash::HashMap;
use warplight_report::{ExportFilter, Filter, Report, Result};

use super::process_groups::{ProcessGroup, process_groups};
use super::quoted;
use super::stretches::Stretches;
use super::timeline::LoadedTimeline;

/// How many numbers of a list are shown.
const SHOWN: usize = 16;

/// The flags that make a filter, if it filters anything.
fn flags(filter: &Filter) -> Option<String> {
    let list = |flag: &str, numbers: &[u32]| {
        let numbers: BTreeSet<&u32> = numbers.iter().collect();
        let shown: Vec<String> = numbers.iter().take(SHOWN).map(|number| number.to_string()).collect();
        let more = if numbers.len() > SHOWN { ",…" } else { "" };
        (!shown.is_empty()).then(|| format!("{flag} {}{more}", shown.join(",")))
    };
    let time = |flag: &str, time: Option<i64>| time.map(|time| format!("{flag} {}", time as f64 / 1e9));
    let plain = [
        time("--from", filter.from_ns),
        time("--to", filter.to_ns),
        list("--process", &filter.pids),
        list("--rank", &filter.ranks),
        list("--device", &filter.devices),
    ];
    let ranges = filter.ranges.iter().map(|range| format!("--range {}", quoted(range)));
    let flags: Vec<String> = plain.into_iter().flatten().chain(ranges).collect();
    (!flags.is_empty()).then(|| flags.join(" "))
}

/// The page and the JSON travel without their command line.
pub fn note(reports: &[Report]) -> Option<String> {
    let own = reports.first()?.filter();
    let mut sentences = Vec::from_iter(flags(own).map(|flags| format!("This is filtered, by {flags}.")));
    let processes = reports.iter().flat_map(|report| &report.processes);
    if let Some(exported) = processes.filter_map(|process| process.export_filter.as_ref()).next() {
        sentences.push(format!("The input was exported with {}.", exported.flags));
    }
    if reports.iter().any(is_by_range) {
        sentences.push("Other work, and the time outside the ranges, count as neither busy nor idle.".into());
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn is_by_range(report: &Report) -> bool {
    let mut exported = report.processes.iter().filter_map(|process| process.export_filter.as_ref());
    !report.filter().ranges.is_empty() || exported.any(|filter| filter.by_range)
}

/// By process id, what an export must say of the report's filter, and of any that it was exported with
/// before. Times count from the epoch.
pub fn for_export(report: &Report) -> Result<HashMap<&str, ExportFilter>> {
    let own = report.filter();
    let mut by_process = HashMap::default();
    for process in &report.processes {
        let earlier = process.export_filter.as_ref();
        let flags: Vec<String> = earlier.map(|it| it.flags.clone()).into_iter().chain(flags(own)).collect();
        if !flags.is_empty() {
            let filter = ExportFilter {
                flags: flags.join(" "),
                by_range: !own.ranges.is_empty() || earlier.is_some_and(|it| it.by_range),
                drops_events: own.drops_events() || earlier.is_some_and(|it| it.drops_events),
                ..ExportFilter::default()
            };
            by_process.insert(process.id.as_str(), filter);
        }
    }
    if by_process.values().any(|filter| filter.drops_events) {
        for group in process_groups(report)?.iter().filter(|group| group.gpus > 0) {
            add_times(report, group, &mut by_process)?;
        }
    }
    Ok(by_process)
}

/// The time that is [filtered out](filtered_out) on a GPU goes to the first process that used it.
fn add_times(
    report: &Report,
    group: &ProcessGroup<'_>,
    by_process: &mut HashMap<&str, ExportFilter>,
) -> Result<()> {
    let timeline = LoadedTimeline::load(report, group)?;
    let since_epoch = |time: i64| time.saturating_add(report.origin_ns());
    let mut is_done = vec![false; group.gpus];
    for ((process, gpus), cpu) in group.members.iter().zip(&timeline.cpus) {
        let Some(filter) = by_process.get_mut(process.id.as_str()) else { continue };
        filter.without_record = cpu.without_record.iter().copied().map(since_epoch).collect();
        for &(device, gpu) in gpus {
            if is_done[gpu] || timeline.gpus[gpu].is_empty() {
                continue;
            }
            is_done[gpu] = true;
            for (start, end) in filtered_out(&timeline, gpu).within(i64::MIN, i64::MAX) {
                filter.left_out.push((device, since_epoch(start), since_epoch(end)));
            }
        }
    }
    Ok(())
}

/// The time between a GPU's work that a filter by range makes neither busy nor idle: when the GPU did other
/// work, and when the CPU was outside the ranges.
pub(super) fn filtered_out(timeline: &LoadedTimeline, gpu: usize) -> Stretches {
    let ops = &timeline.gpus[gpu];
    let has_ranges = timeline.cpus.iter().any(|cpu| cpu.in_ranges.is_some());
    if !has_ranges && timeline.left_out_by_export[gpu].is_empty() {
        return Stretches::default();
    }
    let others = Stretches::of(timeline.other_work[gpu].clone());
    let by_export = Stretches::of(timeline.left_out_by_export[gpu].clone());
    let mut found = Vec::new();
    let mut free = ops[0].start;
    for op in ops {
        let launched = op.called.min(op.start).max(free);
        found.extend(by_export.within(free, op.start));
        found.extend(others.within(free, launched));
        // Work that is queued behind other work waits for all of that.
        found.extend(others.within(launched, op.start).last().map(|(_, end)| (launched, end)));
        if let Some(in_ranges) = &timeline.cpus[timeline.lane(op).process as usize].in_ranges {
            in_ranges.each_outside(free, launched, |from, to| found.push((from, to)));
        }
        free = free.max(op.end);
    }
    Stretches::of(found)
}
