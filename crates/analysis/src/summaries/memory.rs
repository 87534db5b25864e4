//! `memory_sum` and `memory_line_sum`: each process's peak on each GPU, and what was live then.

use warplight_report::{Report, Result};

use crate::memory::{self, Holder, Peak, ProcessPeak, peaks};
use crate::table::{Cell, Table, TimeUnit};

fn notes(reports: &[Report], peaks: &[ProcessPeak<'_>]) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for it in peaks {
        notes.extend(memory::notes(it.report, it.process, &it.peak)?);
    }
    if peaks.is_empty() {
        notes.push(
            "The input has no allocations of GPU memory. A PyTorch trace needs `profile_memory=True`.".into(),
        );
    }
    for report in reports {
        notes.extend(memory::post_mortems(report)?.iter().map(memory::PostMortem::in_words));
    }
    Ok(notes)
}

pub fn by_process(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let peaks = peaks(reports)?;
    let rows = peaks.iter().map(|it| (it.peak, it.device, it.process.pid)).collect();
    let mut table = Table::new(
        "Peak (MB),Peak At ({}),Reserved (MB),Device,Pid",
        unit.symbol(),
        rows,
        move |&(peak, device, pid): &(Peak, u32, u32)| {
            let reserved = peak.reserved.map_or(Cell::Empty, |bytes| Cell::megabytes(bytes as f64));
            vec![
                Cell::megabytes(peak.bytes as f64),
                unit.whole(peak.moment.0.max(0).into()),
                reserved,
                Cell::Id(device),
                Cell::Id(pid),
            ]
        },
    );
    table.notes = notes(reports, &peaks)?;
    Ok(table)
}

pub fn by_line(reports: &[Report], _: TimeUnit) -> Result<Table> {
    let (peaks, mut rows) = (peaks(reports)?, Vec::new());
    for &ProcessPeak { report, process, device, peak } in &peaks {
        let holders = memory::holders(report, (process, device), (i64::MIN, peak.moment), Some(peak.bytes))?;
        rows.extend(holders.into_iter().map(|holder| (holder, peak.bytes, device, process.pid)));
    }
    let headings = "Peak (%),Live (MB),Allocations,Device,Pid,File,Line,Function";
    let mut table = Table::new(headings, "", rows, |(Holder { line, bytes, count }, peak, device, pid)| {
        vec![
            Cell::share((*bytes).into(), (*peak).into()),
            Cell::megabytes(*bytes as f64),
            if *count == 0 { Cell::Empty } else { Cell::Integer((*count).into()) },
            Cell::Id(*device),
            Cell::Id(*pid),
            Cell::text(&line.file),
            line.line.map_or(Cell::Empty, Cell::Id),
            Cell::text(&line.function),
        ]
    });
    table.notes = notes(reports, &peaks)?;
    Ok(table)
}
