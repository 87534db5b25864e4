//! What a reader must know of the inputs as a whole, beside what a single GPU lacks.

use warplight_core::tables::ApiCall;
use warplight_core::text::{counted, duration};
use warplight_report::{Losses, Report};

use super::filters;
use super::model::Analysis;

pub fn of_inputs(reports: &[Report], analysis: &Analysis) -> Vec<String> {
    [no_work, unused_time, lost_work, impossible_times, missing_ranks, off_the_roofline]
        .into_iter()
        .filter_map(|note| note(reports, analysis))
        .collect()
}

fn no_work(reports: &[Report], analysis: &Analysis) -> Option<String> {
    if !analysis.gpus.is_empty() || !analysis.counted.is_empty() {
        return None;
    } else if reports.iter().any(Report::has_gpu_work) {
        return Some("The input has GPU work, but the filters leave none of it.".into());
    }
    let calls: u64 = reports.iter().map(Report::rows::<ApiCall>).sum();
    (calls > 0).then(|| {
        format!(
            "It has {}. If the program did use the GPU, that was not recorded, and `warplight doctor` on its \
             machine may say why.",
            counted(calls, "CUDA call", "CUDA calls")
        )
    })
}

/// A busy span can be a sliver of a run that spent its time elsewhere.
fn unused_time(reports: &[Report], analysis: &Analysis) -> Option<String> {
    let ([report], gpus) = (reports, &analysis.gpus) else { return None };
    let length = report.processes.iter().map(|it| it.ended_ns.saturating_sub(report.origin_ns())).max()?;
    let span = gpus.iter().map(|gpu| gpu.span.1).max()? - gpus.iter().map(|gpu| gpu.span.0).min()?;
    let is_whole =
        report.processes.iter().all(|process| process.windows.is_none()) && filters::note(reports).is_none();
    (is_whole && span < length / 2 && length - span > 1_000_000_000).then(|| {
        let (span, length) = (duration(span as f64), duration(length as f64));
        format!(
            "The GPU work spans {span} of a {length} recording. The time before and after it is not analysed."
        )
    })
}

/// The page and the JSON travel without the terminal's warnings.
fn lost_work(reports: &[Report], analysis: &Analysis) -> Option<String> {
    let has_holes = |it: &Losses| {
        [it.log_dropped, it.cupti_dropped, it.zero_time, it.inverted_time, it.unread_buffers] != [0; 5]
    };
    let mut processes = reports.iter().flat_map(|report| &report.processes);
    (!analysis.gpus.is_empty() && processes.any(|process| has_holes(&process.losses)))
        .then(|| "The recording lost some events, so some of the idle time may have been work.".into())
}

fn impossible_times(reports: &[Report], _: &Analysis) -> Option<String> {
    let count: u64 =
        reports.iter().flat_map(|report| &report.processes).map(|it| it.losses.impossible_time).sum();
    (count > 0)
        .then(|| format!("{} left out for impossible times.", counted(count, "record was", "records were")))
}

fn missing_ranks(reports: &[Report], _: &Analysis) -> Option<String> {
    reports.iter().any(|report| !report.alignment().missing_ranks.is_empty()).then(|| {
        "Some of the job's ranks are missing or incomplete, and the others may have waited for one of those.".into()
    })
}

fn off_the_roofline(_: &[Report], analysis: &Analysis) -> Option<String> {
    let is_drawn =
        |name: &str| analysis.rooflines.iter().flat_map(|it| &it.points).any(|point| point.kernel == name);
    let left_out = analysis.counted.iter().filter(|(name, _)| !is_drawn(name)).count() as u64;
    (left_out > 0).then(|| match analysis.rooflines[..] {
        [] => {
            "There is no roofline. It needs the counters of `warplight kernels --set detailed`, and a kernel \
               with both arithmetic and DRAM traffic."
                .into()
        }
        _ => format!(
            "{} not on the roofline, for want of counted arithmetic or DRAM traffic.",
            counted(left_out, "kernel is", "kernels are")
        ),
    })
}

pub fn malformed_shapes(count: u64) -> Option<String> {
    (count > 0).then(|| {
        format!("{} malformed shapes, and so no FLOPs.", counted(count, "operator has", "operators have"))
    })
}
