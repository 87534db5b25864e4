//! `rank_sum` and `host_clocks`: a job's ranks side by side, and how its hosts were aligned.

use std::collections::BTreeMap;

use warplight_core::kernel_classes::is_communication;
use warplight_core::select;
use warplight_core::tables::Kernel;
use warplight_report::{Basis, Report, Result};

use crate::table::{Cell, Table, TimeUnit};

#[derive(Default)]
struct Tally {
    processes: u64,
    kernels: u64,
    compute: i128,
    communication: i128,
    incomplete: bool,
}

pub fn ranks(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    // Processes that have no rank come last, one row for each host.
    let mut tallies: BTreeMap<(bool, Option<u32>, String), Tally> = BTreeMap::new();
    for report in reports {
        for process in &report.processes {
            let tally =
                tallies.entry((process.rank.is_none(), process.rank, process.host.clone())).or_default();
            tally.processes += 1;
            tally.incomplete |= process.cuda.is_some() && process.complete_up_to_ns.is_some();
            report.scan_process(process, select!(Kernel { name, duration_ns }), |batch| {
                let mut known = vec![None; batch.texts.len()];
                for kernel in batch.rows() {
                    let slot = &mut known[kernel.name.index()];
                    if *slot.get_or_insert_with(|| is_communication(&batch.texts[kernel.name])) {
                        tally.communication += i128::from(kernel.duration_ns);
                    } else {
                        tally.compute += i128::from(kernel.duration_ns);
                    }
                }
                tally.kernels += batch.rows().len() as u64;
            })?;
        }
    }
    let headings = "Rank,Processes,Kernels,Compute Time ({}),NCCL Time ({}),Complete,Host";
    Ok(Table::new(headings, unit.symbol(), tallies.into_iter().collect(), move |((_, rank, host), tally)| {
        vec![
            rank.map_or(Cell::Empty, Cell::Id),
            Cell::Integer(tally.processes.into()),
            Cell::Integer(tally.kernels.into()),
            unit.whole(tally.compute),
            unit.whole(tally.communication),
            Cell::text(if tally.incomplete { "no" } else { "yes" }),
            Cell::text(host),
        ]
    }))
}

pub fn clocks(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let clocks = reports.iter().flat_map(|report| report.alignment().clocks.iter().cloned()).collect();
    let headings = "Offset ({}),Uncertainty ({}),Method,Collectives,Ranks,Against,Host";
    Ok(Table::new(headings, unit.symbol(), clocks, move |clock| {
        let (method, matched) = match clock.basis {
            Basis::Reference => ("reference", Cell::Empty),
            Basis::Collectives(matched) => ("nccl", Cell::Integer(matched as i128)),
            Basis::WallClock => ("wall", Cell::Empty),
        };
        vec![
            unit.whole(clock.offset_ns.into()),
            clock.uncertainty_ns.map_or(Cell::Empty, |bound| unit.whole(bound.into())),
            Cell::text(method),
            matched,
            Cell::Text(clock.ranks.to_string()),
            Cell::text(&clock.against),
            Cell::text(&clock.host),
        ]
    }))
}
