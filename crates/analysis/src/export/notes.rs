//! Gathering what an export must say about itself to be read back rightly.

use warplight_report::export_notes::{ExportFilter, ExportNotes, PartialRange, ProcessNotes};
use warplight_report::tables::Range;
use warplight_report::{Report, Result, Scan, Window};

use super::{Export, Source};
use crate::analyze::filters::{self, LeftOut};

/// The notes of all processes, in pieces of text.
pub fn pieces(export: &Export<'_>) -> Result<Vec<String>> {
    let mut notes = ExportNotes::default();
    for sources in export.sources.chunk_by(|a, b| std::ptr::eq(a.report, b.report)) {
        let left_out = filters::left_out(sources[0].report)?;
        for source in sources {
            let own = of_process(source, &left_out, export.origin_ns)?;
            if own != ProcessNotes::default() {
                notes.0.insert(source.pid, own);
            }
        }
    }
    Ok(notes.to_pieces())
}

fn of_process(source: &Source<'_>, left_out: &LeftOut<'_>, origin_ns: i64) -> Result<ProcessNotes> {
    let Source { report, process, .. } = *source;
    let time = |since_epoch: i64| since_epoch.saturating_sub(origin_ns);
    let mut filter = filter(report, process.export_filter.as_ref());
    if let Some(filter) = &mut filter
        && let Some(stretches) = left_out.get(process.id.as_str())
    {
        filter.left_out = stretches.iter().map(|&(gpu, start, end)| (gpu, time(start), time(end))).collect();
    }
    let mut partial_ranges = Vec::new();
    if filter.is_some() || process.windows.is_some() || process.unfinished_ranges > 0 {
        let scan = Scan::of(&["start_ns", "duration_ns", "cut", "unfinished"]);
        report.scan_process::<Range>(process, scan, |batch| {
            for &Range { start_ns, duration_ns, cut, unfinished, .. } in &batch.rows {
                if cut || unfinished {
                    partial_ranges.push(PartialRange {
                        start_ns: time(start_ns),
                        duration_ns,
                        cut,
                        unfinished,
                    });
                }
            }
        })?;
    }
    let moved = |window: &Window| Window { start_ns: time(window.start_ns), end_ns: window.end_ns.map(time) };
    let windows = process.windows.as_ref().map(|windows| windows.iter().map(moved).collect());
    Ok(ProcessNotes { filter, windows, partial_ranges, losses: process.losses })
}

/// The report's filter, after that of an export which it was read from.
fn filter(report: &Report, earlier: Option<&ExportFilter>) -> Option<ExportFilter> {
    let own = report.filter();
    let flags: Vec<String> =
        earlier.map(|it| it.flags.clone()).into_iter().chain(filters::flags(own)).collect();
    if flags.is_empty() {
        return None;
    }
    let drops_launched_work = own.from_ns.is_some() || own.to_ns.is_some() || !own.devices.is_empty();
    Some(ExportFilter {
        flags: flags.join(" "),
        by_range: !own.ranges.is_empty() || earlier.is_some_and(|it| it.by_range),
        drops_launched_work: drops_launched_work || earlier.is_some_and(|it| it.drops_launched_work),
        left_out: Vec::new(),
    })
}
