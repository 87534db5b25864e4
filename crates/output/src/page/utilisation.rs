//! Each GPU's utilisation over time. Places and widths are percentages of the chart.

use askama::Template;
use warplight_analysis::analyze::model::{Activity, Gpu, Parts};
use warplight_core::text::{duration, percent};

use super::axis::time_ticks;
use super::text::label;
use super::{Drawn, Section};

/// With more steps, their starts are not marked.
const MAX_MARKED_STEPS: usize = 60;
/// Pins stand at least this many pixels apart.
const PIN_WIDTH: usize = 23;
/// How many stretches of a lane have values to hover over.
const STRIPS: usize = 40;

#[derive(Template)]
#[template(path = "utilisation.html")]
struct Utilisation {
    has_findings: bool,
    is_dense: bool,
    lanes: Vec<Lane>,
    ticks: Vec<(f64, String)>,
}

struct Lane {
    label: String,
    left: f64,
    width: f64,
    slices: f64,
    /// Each activity's class and outline.
    areas: Vec<(usize, String)>,
    /// Where it ends.
    warm_up: Option<f64>,
    step_starts: Vec<f64>,
    /// Each as a length in CSS, with its finding's number.
    pins: Vec<(String, usize)>,
    strips: Vec<String>,
}

pub fn section(drawn: &Drawn<'_>) -> Section {
    let findings = &drawn.analysis.findings;
    let from = drawn.gpus().map(|gpu| gpu.span.0).min().unwrap_or(0);
    let to = drawn.gpus().map(|gpu| gpu.span.1).max().unwrap_or(0);
    let across = |time: i64| 100.0 * (time.clamp(from, to) - from) as f64 / (to - from).max(1) as f64;
    let mut lanes = Vec::new();
    for (&place, gpu) in drawn.places.iter().zip(drawn.gpus()) {
        let own = findings.iter().zip(1..).filter(|(finding, _)| finding.gpus[0] == place);
        let pins = own.map(|(finding, number)| (across(finding.place.0.midpoint(finding.place.1)), number));
        let marked =
            gpu.steps.iter().filter(|steps| steps.all.len() <= MAX_MARKED_STEPS && !drawn.is_dense());
        let has_warm_up = gpu.steps.as_ref().is_some_and(|steps| steps.warm_up > 0);
        lanes.push(Lane {
            label: label(&gpu.label),
            left: across(gpu.span.0),
            width: across(gpu.span.1) - across(gpu.span.0),
            slices: (gpu.span.1 - gpu.span.0) as f64 / gpu.slice_ns as f64,
            areas: areas(gpu),
            strips: strips(gpu),
            warm_up: has_warm_up.then(|| across(gpu.window.0)),
            step_starts: marked.flat_map(|steps| &steps.all).map(|step| across(step.start)).collect(),
            pins: side_by_side(pins.collect()),
        });
    }
    let ticks =
        time_ticks(from as f64, to as f64, 7.0).into_iter().map(|(time, label)| (across(time as i64), label));
    Section::of(Utilisation {
        has_findings: !findings.is_empty(),
        is_dense: drawn.is_dense(),
        lanes,
        ticks: ticks.collect(),
    })
}

/// The lane's width is not known here, so the browser works the places out.
fn side_by_side(mut pins: Vec<(f64, usize)>) -> Vec<(String, usize)> {
    pins.sort_by(|a, b| a.0.total_cmp(&b.0));
    let place = |index: usize| {
        let past = |other: usize| format!("{:.2}% + {}px", pins[other].0, PIN_WIDTH * (index - other));
        let least: Vec<String> = (0..=index).map(past).collect();
        let most = PIN_WIDTH * (pins.len() - 1 - index);
        (format!("min(100% - {most}px,max({}))", least.join(",")), pins[index].1)
    };
    (0..pins.len()).map(place).collect()
}

fn strips(gpu: &Gpu) -> Vec<String> {
    let count = STRIPS.min(gpu.slices.len());
    let strip = |place: usize| {
        let [first, end] = [place, place + 1].map(|place| place * gpu.slices.len() / count);
        let slices = &gpu.slices[first..end];
        let all: i64 = slices.iter().map(Parts::total).sum();
        let idle: i64 = slices.iter().map(|slice| slice[Activity::Idle]).sum();
        let start = gpu.span.0 + gpu.slice_ns * first as i64;
        format!("{}: {} busy", duration(start as f64), percent((all - idle) as f64 / all.max(1) as f64))
    };
    (0..count).map(strip).collect()
}

/// Stacked areas, the tallest first so that the others cover it.
fn areas(gpu: &Gpu) -> Vec<(usize, String)> {
    let mut areas = Vec::new();
    for top in (0..Activity::Idle as usize).rev().filter(|&top| gpu.whole.parts[Activity::ALL[top]] > 0) {
        let level = |slice: &Parts| {
            let below: i64 = Activity::ALL[..=top].iter().map(|&activity| slice[activity]).sum();
            100 - (100.0 * below as f64 / slice.total().max(1) as f64).round() as i64
        };
        let runs = gpu.slices.chunk_by(|a, b| level(a) == level(b));
        let outline: String = runs.map(|run| format!("V{}h{}", level(&run[0]), run.len())).collect();
        areas.push((top, format!("M0 100{outline}V100z")));
    }
    areas
}
