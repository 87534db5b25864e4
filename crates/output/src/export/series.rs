//! Values over time, as the events of counter tracks under each GPU.

use warplight_analysis::health::{ALL_TIME, Health, sampled_gpus};
use warplight_analysis::memory::Levels;
use warplight_core::metrics::Metric;
use warplight_core::tables::Allocation;

use super::events::{Event, Kind, Place};
use super::{Export, Result, Source};

pub fn walk(export: &Export<'_>, mut visit: impl FnMut(&Source<'_>, &Event<'_>) -> Result<()>) -> Result<()> {
    let mut point = |source: &Source<'_>, device: u32, metric: Metric, time: i64, value: f64| {
        let row =
            Allocation { start_ns: source.report.origin_ns().saturating_add(time), ..Allocation::default() };
        visit(
            source,
            &Event::of(&row, Kind::Counter(value), Place::Counter(device, metric), metric.name(), [&[], &[]]),
        )
    };
    for source in export.sources.iter().filter(|source| source.process.stored::<Allocation>().rows > 0) {
        let filter = source.report.filter();
        let (from, to) = (
            filter.from_ns.unwrap_or(ALL_TIME.0),
            filter.to_ns.map_or(ALL_TIME.1, |to| to.saturating_sub(1)),
        );
        for (device, levels) in Levels::of(source.report, source.process)? {
            for ((time, _), bytes) in levels.between((from, to)).skip(usize::from(filter.from_ns.is_none())) {
                point(source, device, Metric::Allocated, time, bytes as f64 / 1e6)?;
            }
        }
    }
    for report in export.reports {
        for (process, device) in sampled_gpus(report)? {
            let Some(source) = export.source_of(process) else { continue };
            for (metric, readings) in Health::of(report, process, device)?.0 {
                readings.iter().try_for_each(|it| point(source, device, metric, it.start, it.value))?;
            }
        }
    }
    Ok(())
}
