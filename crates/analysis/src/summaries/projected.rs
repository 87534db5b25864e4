//! `nvtx_gpu_proj_sum`: ranges by the GPU work that they launched.

use foldhash::HashMap;
use warplight_core::tables::labels::Style;
use warplight_core::tables::{Range, Texts};
use warplight_report::{Report, Result};

use super::sums::{folded_label, range_label};
use crate::captured;
use crate::distribution::Distribution;
use crate::projection::{Launches, Projected, project};
use crate::table::{Cell, Table, TimeUnit};

const HEADINGS: &str = "Range,Style,Total Proj Time ({}),Total Range Time ({}),Range Instances,Proj Avg ({}),\
    Proj Med ({}),Proj Min ({}),Proj Max ({}),Proj StdDev ({}),Total GPU Ops,Avg GPU Ops,Avg Range Lvl,Avg Num Child";

#[derive(Default)]
struct Tally {
    count: u64,
    projected: i128,
    own: i128,
    operations: u64,
    levels: u64,
    children: u64,
    lengths: Distribution,
}

pub fn table(reports: &[Report], unit: TimeUnit, folds: bool) -> Result<Table> {
    let mut places: HashMap<(String, Style), u32> = HashMap::default();
    let mut tallies: HashMap<u32, Tally> = HashMap::default();
    for (report, process) in
        reports.iter().flat_map(|report| report.processes.iter().map(move |process| (report, process)))
    {
        let tag = |texts: &Texts, range: &Range| {
            let next = places.len() as u32;
            let label = if folds { folded_label } else { range_label };
            *places.entry((label(texts, range.domain, range.name), range.style)).or_insert(next)
        };
        let launches = Launches::of(report, process)?;
        project(report, process, &launches, tag, |range| {
            if !range.is_recursive {
                tallies.entry(range.tag).or_default().add(&range);
            }
        })?;
        captured::each_range(report, process, &launches, |range| {
            let next = places.len() as u32;
            let tag =
                *places.entry((format!("{}:{}", range.domain, range.name), Style::PushPop)).or_insert(next);
            if let Some(gpu) = range.whole() {
                // It takes no time on the CPU when the graph is launched.
                let (level, streams) = (range.level, &[]);
                let projected = Projected {
                    tag,
                    start_ns: 0,
                    end_ns: 0,
                    level,
                    children: 0,
                    is_recursive: false,
                    gpu,
                    streams,
                };
                tallies.entry(tag).or_default().add(&projected);
            }
        })?;
    }
    let row = |(key, place)| {
        let mut tally = tallies.remove(&place)?;
        let spread = std::mem::take(&mut tally.lengths).spread();
        Some((key, tally, spread))
    };
    let mut rows: Vec<_> = places.into_iter().filter_map(row).collect();
    rows.sort_unstable_by(|a, b| (b.1.projected, &a.0).cmp(&(a.1.projected, &b.0)));
    Ok(Table::new(HEADINGS, unit.symbol(), rows, move |((name, style), tally, spread)| {
        let mean = |total: f64| total / tally.count as f64;
        let totals = [unit.whole(tally.projected), unit.whole(tally.own), Cell::Integer(tally.count.into())];
        let means = [tally.operations, tally.levels, tally.children]
            .map(|total| Cell::Decimal(mean(total as f64), 1));
        let (statistics, operations) =
            (unit.statistics(mean(tally.projected as f64), *spread), Cell::Integer(tally.operations.into()));
        [&[Cell::text(name), Cell::text(style.label())][..], &totals, &statistics, &[operations], &means]
            .concat()
    }))
}

impl Tally {
    fn add(&mut self, range: &Projected<'_, u32>) {
        let length = range.gpu.end_ns.saturating_sub(range.gpu.start_ns);
        self.count += 1;
        self.projected += i128::from(length);
        self.own += i128::from(range.end_ns.saturating_sub(range.start_ns));
        self.operations += range.gpu.operations;
        self.levels += u64::from(range.level);
        self.children += u64::from(range.children);
        self.lengths.add(length);
    }
}
