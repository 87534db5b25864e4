//! Gathering what an export must say about itself to be read back rightly.

use foldhash::HashMap;
use warplight_analysis::analyze::filters;
use warplight_core::select;
use warplight_core::tables::Range;
use warplight_report::export_notes::{ExportNotes, PartialRange, ProcessNotes};
use warplight_report::{Result, Window};

use super::{Export, Source};

/// The notes of all processes, in pieces of text.
pub fn pieces(export: &Export<'_>) -> Result<Vec<String>> {
    let mut notes = ExportNotes::default();
    let mut parts = HashMap::default();
    for sources in export.sources.chunk_by(|a, b| std::ptr::eq(a.report, b.report)) {
        let mut filters = filters::for_export(sources[0].report)?;
        for source in sources {
            let process = source.process;
            let mut own = of_process(source, export.origin_ns)?;
            own.filter = filters.remove(process.id.as_str());
            for time in own.filter.iter_mut().flat_map(|filter| filter.times_mut()) {
                *time = time.saturating_sub(export.origin_ns);
            }
            if let Some(file) = &process.imported_from {
                let next = parts.len();
                own.part = Some(parts.entry((file, &process.merged_part)).or_insert(next).to_string());
            }
            notes.0.insert(source.pid, own);
        }
    }
    Ok(notes.to_pieces())
}

fn of_process(source: &Source<'_>, origin_ns: i64) -> Result<ProcessNotes> {
    let Source { report, process, .. } = *source;
    let time = |since_epoch: i64| since_epoch.saturating_sub(origin_ns);
    let mut partial_ranges = Vec::new();
    let is_filtered = report.filter().drops_events() || process.export_filter.is_some();
    if is_filtered || process.windows.is_some() || process.unfinished_ranges > 0 {
        report.scan_process(process, select!(Range { start_ns, duration_ns, cut, unfinished }), |batch| {
            for range in batch.rows() {
                if range.cut || range.unfinished {
                    partial_ranges.push(PartialRange {
                        start_ns: time(range.start_ns),
                        duration_ns: range.duration_ns,
                        cut: range.cut,
                        unfinished: range.unfinished,
                    });
                }
            }
        })?;
    }
    let moved = |window: &Window| Window { start_ns: time(window.start_ns), end_ns: window.end_ns.map(time) };
    let windows = process.windows.as_ref().map(|windows| windows.iter().map(moved).collect());
    let offset_ns = report.clock(process).map_or(0, |clock| clock.offset_ns);
    Ok(ProcessNotes {
        host: process.host.clone(),
        pid: process.pid,
        instance: process.instance.clone(),
        rank: process.rank,
        devices: process.devices.clone(),
        shift_ns: process.export_shift_ns.unwrap_or(0).saturating_add(offset_ns),
        windows,
        partial_ranges,
        losses: process.losses,
        ..ProcessNotes::default()
    })
}
