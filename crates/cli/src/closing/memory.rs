//! The closing summary's words on GPU memory and health.

use warplight_analysis::health::{ALL_TIME, Health, sampled_gpus};
use warplight_analysis::memory::{self, Levels};
use warplight_core::tables::{Allocation, AllocationFailure};
use warplight_core::text::{bytes, counted, duration};
use warplight_output::grid::Align::{Left, Right};
use warplight_output::grid::Grid;
use warplight_report::{Exit, Report, Result, Run};

use crate::console::say;

/// With more, the summary would take too long.
const MAX_ALLOCATIONS: u64 = 1_000_000;
const MAX_GPUS: usize = 8;

pub fn print_lines(report: &Report) -> Result<()> {
    let mut lines = Vec::from_iter(peak(report)?);
    lines.extend(retries(report)?);
    if !lines.is_empty() {
        say(format_args!("  memory    {}", lines.join("\n            ")));
    }
    let gpus = if report.job_ranks().is_some() { Vec::new() } else { sampled_gpus(report)? };
    let mut lines = Vec::new();
    for &(process, device) in gpus.iter().take(MAX_GPUS) {
        match Health::of(report, process, device)?.in_words(ALL_TIME) {
            words if words.is_empty() => {}
            words if gpus.len() == 1 => lines.push(words),
            words => lines.push(format!("GPU {device}: {words}")),
        }
    }
    if !lines.is_empty() {
        say(format_args!("  health    {}", lines.join("\n            ")));
    }
    Ok(())
}

fn peak(report: &Report) -> Result<Option<String>> {
    if report.rows::<Allocation>() > MAX_ALLOCATIONS {
        return Ok(None);
    }
    let peaks = memory::peaks(std::slice::from_ref(report))?;
    let Some(top) = peaks.first() else { return Ok(None) };
    let mut line = format!("{} at the peak", bytes(top.peak.bytes as f64));
    if peaks.len() > 1 {
        let who = top.process.rank.map_or(format!("pid {}", top.process.pid), |rank| format!("rank {rank}"));
        line += &format!(", of {who} on GPU {}", top.device);
    }
    if let Some(library) = memory::pool_of(report, top.process)? {
        line += &format!(", as segments of {library}'s pool and not tensors");
    }
    Ok(Some(line))
}

fn retries(report: &Report) -> Result<Option<String>> {
    let (mut count, mut time) = (0, 0.0);
    for process in report.processes.iter().filter(|it| it.stored::<AllocationFailure>().rows > 0) {
        let mut failures = memory::failures(report, process, &Levels::of(report, process)?)?;
        failures.dedup_by_key(|failure| failure.overcome_at);
        for (start, end) in failures.iter().filter_map(|failure| Some((failure.time, failure.overcome_at?))) {
            count += 1;
            time += (end - start) as f64;
        }
    }
    let allocations = counted(count, "allocation", "allocations");
    Ok((count > 0)
        .then(|| format!("{allocations} failed at first, and trying again took {}", duration(time))))
}

/// A program that has ended well has coped with the failure.
pub fn print_post_mortems(report: &Report, run: &Run) -> Result<()> {
    let lead = if run.exit.is_none_or(|exit| exit == Exit::Code(0)) { "note" } else { "error" };
    let grid = Grid::new(2, [(Right, 9), (Left, 0)]);
    for found in memory::post_mortems(report)? {
        say(format_args!("\n{lead}: out of GPU memory: {}", found.headline()));
        for (size, whose) in found.rows() {
            say(grid.line(&[size, whose]));
        }
    }
    Ok(())
}
