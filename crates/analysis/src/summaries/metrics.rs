//! `gpu_metric_sum`: what NVML said of each GPU.

use std::collections::BTreeSet;

use warplight_report::{Report, Result};

use crate::health::{ALL_TIME, Health, sampled_gpus};
use crate::table::{Cell, Table, TimeUnit};

pub fn table(reports: &[Report], _: TimeUnit) -> Result<Table> {
    let mut gpus = Vec::new();
    for report in reports {
        gpus.extend(sampled_gpus(report)?.into_iter().map(|(process, device)| (report, process, device)));
    }
    let do_numbers_differ =
        gpus.iter().map(|(.., device)| device).collect::<BTreeSet<_>>().len() == gpus.len();
    let mut rows = Vec::new();
    for (report, process, device) in gpus {
        let label = match process.rank {
            _ if do_numbers_differ => Cell::Id(device),
            Some(rank) => Cell::Text(format!("{device} of rank {rank}")),
            None => Cell::Text(format!("{device} of pid {}", process.pid)),
        };
        let health = Health::of(report, process, device)?;
        for &metric in health.0.keys() {
            let Some((least, most)) = health.extremes(metric, ALL_TIME) else { continue };
            let figures = [health.mean(metric, ALL_TIME).unwrap_or(most), least, most]
                .map(|value| Cell::Decimal(value, 1));
            rows.push(
                [&figures[..], &[Cell::text(metric.unit()), label.clone(), Cell::text(metric.name())]]
                    .concat(),
            );
        }
    }
    let is_empty = rows.is_empty();
    let mut table = Table::new("Avg,Min,Max,Unit,Device,Metric", "", rows, Vec::clone);
    if is_empty {
        table.notes.push("The input has no samples of NVML. `warplight profile` takes them of a GPU that is in use for about a second or more.".into());
    }
    Ok(table)
}
