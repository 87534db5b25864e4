//! Ranges as a person wants them: by their share of the run, with their tails, and their slowest instances.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use warplight_core::select;
use warplight_core::tables::{ApiCall, Range, Text};
use warplight_report::{Process, Report, Result, Window};

use super::sums::{FOLDED_RANGES, folded_label, range_label};
use crate::groups::{Detail, Group};
use crate::table::{Cell, Table, TimeUnit};

const SLOWEST_OF_EACH: usize = 10;
/// Names past this many compete for one set of rows.
const MAX_NAMES: usize = 10_000;

/// The recorded time of the processes that have ranges, within the filter.
pub fn run_length(reports: &[Report]) -> Result<i128> {
    let mut length = 0;
    for report in reports {
        for process in report.processes.iter().filter(|process| process.stored::<Range>().rows > 0) {
            length += recorded(report, process, beginning(report, process)?);
        }
    }
    Ok(length)
}

/// Another profiler's file does not say when its capture began, which may be long after its clock's origin.
fn beginning(report: &Report, process: &Process) -> Result<i64> {
    if process.imported_from.is_none() {
        return Ok(process.began_ns);
    }
    let mut first = process.ended_ns;
    report.scan_unfiltered(process, select!(Range { start_ns } => start_ns), |batch| {
        first = batch.rows().fold(first, i64::min)
    })?;
    report.scan_unfiltered(process, select!(ApiCall { start_ns } => start_ns), |batch| {
        first = batch.rows().fold(first, i64::min)
    })?;
    Ok(first)
}

fn recorded(report: &Report, process: &Process, began_ns: i64) -> i128 {
    let filter = report.filter();
    let edge = |time: Option<i64>| time.map(|time| time.saturating_add(report.origin_ns()));
    let from = began_ns.max(edge(filter.from_ns).unwrap_or(i64::MIN));
    let to = process.ended_ns.min(edge(filter.to_ns).unwrap_or(i64::MAX));
    let stretches = match &process.windows {
        _ if !filter.ranges.is_empty() => report.times_in_ranges(process),
        Some(windows) => {
            windows.iter().map(|&Window { start_ns, end_ns }| (start_ns, end_ns.unwrap_or(to))).collect()
        }
        None => vec![(from, to)],
    };
    stretches.iter().map(|&(start, end)| i128::from(end.min(to).saturating_sub(start.max(from)).max(0))).sum()
}

pub fn readable(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let (groups, run) = (FOLDED_RANGES.groups(reports, Detail::Full)?, run_length(reports)?);
    let headings = "Run (%),Total Time ({}),Instances,Avg ({}),Med ({}),P90 ({}),P99 ({}),Min ({}),Max ({}),StdDev ({}),Style,Range";
    Ok(Table::new(
        headings,
        unit.symbol(),
        groups,
        move |&Group { ref name, style, count, total, spread }| {
            let [mean, median, min, max, deviation] = unit.statistics(total as f64 / count as f64, spread);
            vec![
                Cell::share(total, run),
                unit.whole(total),
                Cell::Integer(count.into()),
                mean,
                median,
                unit.whole(spread.p90.into()),
                unit.whole(spread.p99.into()),
                min,
                max,
                deviation,
                Cell::text(style.label()),
                Cell::text(name),
            ]
        },
    ))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Instance {
    duration_ns: i64,
    start_ns: Reverse<i64>,
    pid: u32,
    thread: u32,
    name: String,
}

/// `nvtx_slowest`: the slowest instances of each range.
pub fn slowest(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let origin_ns = reports.iter().map(Report::origin_ns).min().unwrap_or(0);
    let mut places: HashMap<String, usize> = HashMap::default();
    let mut heaps: Vec<BinaryHeap<Reverse<Instance>>> = vec![BinaryHeap::new()];
    for report in reports {
        report.scan(select!(Range { name, domain, thread, start_ns, duration_ns }), |process, batch| {
            let mut known: HashMap<(Text, Text), usize> = HashMap::default();
            for row in batch.rows() {
                let place = *known.entry((row.domain, row.name)).or_insert_with(|| {
                    let label = folded_label(batch.texts, row.domain, row.name);
                    if places.len() < MAX_NAMES && !places.contains_key(&label) {
                        places.insert(label.clone(), heaps.len());
                        heaps.push(BinaryHeap::new());
                    }
                    places.get(&label).copied().unwrap_or(0)
                });
                let heap = &mut heaps[place];
                if heap.len() == SLOWEST_OF_EACH {
                    if heap.peek().is_some_and(|Reverse(fastest)| fastest.duration_ns >= row.duration_ns) {
                        continue;
                    }
                    heap.pop();
                }
                heap.push(Reverse(Instance {
                    duration_ns: row.duration_ns,
                    start_ns: Reverse(row.start_ns.saturating_sub(origin_ns)),
                    pid: process.pid,
                    thread: row.thread,
                    name: range_label(batch.texts, row.domain, row.name),
                }));
            }
        })?;
    }
    let mut rows = Vec::from_iter(heaps.into_iter().flatten());
    rows.sort_unstable();
    let headings = format!("Duration ({{}}),Start ({}),Pid,Tid,Range", unit.of_moments().symbol());
    Ok(Table::new(&headings, unit.symbol(), rows, move |Reverse(row)| {
        let (duration, start) =
            (unit.whole(row.duration_ns.into()), unit.of_moments().whole(row.start_ns.0.into()));
        vec![duration, start, Cell::Id(row.pid), Cell::Id(row.thread), Cell::text(&row.name)]
    }))
}
