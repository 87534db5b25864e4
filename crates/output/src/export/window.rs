//! How many events an export would hold, and a stretch of time that holds fewer.

use warplight_core::tables::{Row, Shape};
use warplight_core::{for_each_table, select};
use warplight_report::{Report, Result};

/// Visits the starts of the rows whose shape is wanted, counted from their recording's origin.
fn scan_starts(reports: &[Report], wanted: fn(Shape) -> bool, mut visit: impl FnMut(i64)) -> Result<()> {
    for report in reports {
        for_each_table!(Event => {
            if wanted(Event::TABLE.shape) {
                report.scan(select!(Event { start_ns }), |_, batch| {
                    batch.rows().for_each(|row| visit(row.start_ns.saturating_sub(report.origin_ns())));
                })?;
            }
        });
    }
    Ok(())
}

fn is_on_timeline(shape: Shape) -> bool {
    shape != Shape::Measurement
}

pub fn count_events(reports: &[Report]) -> Result<u64> {
    let mut count = 0;
    scan_starts(reports, is_on_timeline, |_| count += 1)?;
    Ok(count)
}

/// The first and last start of the first `events` events, counting from the first GPU work if there is any.
/// Like the filters, they count from the start of each recording.
pub fn first_window(reports: &[Report], events: usize) -> Result<Option<(i64, i64)>> {
    let (events, mut from) = (events.max(1), None::<i64>);
    scan_starts(
        reports,
        |shape| shape == Shape::GpuWork,
        |start| from = Some(from.map_or(start, |from| from.min(start))),
    )?;
    let keep_earliest = |starts: &mut Vec<i64>| {
        if starts.len() > events {
            starts.select_nth_unstable(events);
            starts.truncate(events);
        }
    };
    let mut starts = Vec::new();
    scan_starts(reports, is_on_timeline, |start| {
        starts.extend(Some(start).filter(|&start| Some(start) >= from));
        if starts.len() / 2 > events {
            keep_earliest(&mut starts);
        }
    })?;
    keep_earliest(&mut starts);
    Ok(starts.iter().copied().min().zip(starts.iter().copied().max()))
}
