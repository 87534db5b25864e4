//! Reading what the test kernels left in their reports.

use warplight_core::tables::{ApiCall, Counter, Kernel, Range, Row};
use warplight_report::{Report, Result};

use crate::machine::{GpuTest, Problem};

pub fn problems(report: &Report) -> Vec<Problem> {
    let of_runs = report.runs.iter().flat_map(|run| &run.problems);
    let all = of_runs.chain(report.processes.iter().flat_map(|process| &process.problems));
    all.map(|it| Problem { id: it.id, detail: it.detail.clone() }).collect()
}

pub fn has_a_counter(report: &Report) -> Result<bool> {
    Ok(rows::<Counter>(report)?.iter().any(|counter| counter.value.is_some_and(|value| value > 0.0)))
}

/// Counts each GPU's kernels, and measures how they lie beside their launch calls and ranges.
pub fn place_kernels(report: &Report, gpus: &mut [GpuTest]) -> Result<()> {
    let (kernels, calls, mut ranges) =
        (rows::<Kernel>(report)?, rows::<ApiCall>(report)?, rows::<Range>(report)?);
    ranges.sort_by_key(|range| range.start_ns);
    // Each GPU has one range, even if its test failed.
    for (device, gpu) in (0..).zip(gpus) {
        for kernel in kernels.iter().filter(|kernel| kernel.device == device) {
            gpu.recorded += 1;
            let call = calls.iter().find(|call| call.correlation == kernel.correlation);
            let Some((call, range)) = call.zip(ranges.get(device as usize)) else {
                gpu.without_call += 1;
                continue;
            };
            gpu.kernel_misplaced_ns = gpu.kernel_misplaced_ns.max(call.start_ns - kernel.start_ns);
            let range_end = range.start_ns + range.duration_ns;
            gpu.kernel_misplaced_ns =
                gpu.kernel_misplaced_ns.max(kernel.start_ns + kernel.duration_ns - range_end);
            let outside = (range.start_ns - call.start_ns).max(call.start_ns + call.duration_ns - range_end);
            gpu.call_misplaced_ns = gpu.call_misplaced_ns.max(outside);
            gpu.on_other_thread += u64::from(call.thread != range.thread);
        }
    }
    Ok(())
}

fn rows<R: Row>(report: &Report) -> Result<Vec<R>> {
    let mut all = Vec::new();
    for process in &report.processes {
        report.scan_whole::<R>(process, |batch| all.extend_from_slice(&batch.rows))?;
    }
    Ok(all)
}
