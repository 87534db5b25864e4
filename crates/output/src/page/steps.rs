//! The time of each step, as bars. Heights are percentages.

use askama::Template;
use warplight_analysis::analyze::model::{Gpu, StepTime, StepTimes};
use warplight_core::text::{duration, with_commas};

use super::axis::time_ticks;
use super::text::{Prose, label};
use super::{Drawn, Section};

const MAX_CHARTS: usize = 4;
const MAX_BARS: usize = 200;
const MAX_GPU_BARS: usize = 512;
const MAX_TICKS: usize = 6;

#[derive(Template)]
#[template(path = "steps.html")]
struct Steps {
    hint: Prose,
    has_captions: bool,
    charts: Vec<Chart>,
    ticks: Vec<(f64, String)>,
    has_slow: bool,
    has_warm_up: bool,
    has_clipped: bool,
}

struct Chart {
    label: String,
    bars: Vec<Bar>,
    hint: String,
}

struct Bar {
    class: &'static str,
    /// What it stands for, and what is written under it if there is room.
    name: String,
    tick: Option<u32>,
    is_clipped: bool,
    height: f64,
    time: String,
    busy_height: f64,
    busy: String,
}

pub fn section(drawn: &Drawn<'_>) -> Option<Section> {
    let hint = Prose::new(&drawn.analysis.steps_in_words()?);
    let charted = charted(drawn);
    // Warm-up can take a thousand times longer, and is cut off rather than flatten the rest.
    let longest = |steps: &[StepTime]| steps.iter().map(|step| step.duration).max().unwrap_or(0) as f64;
    let heights = charted.iter().map(|(_, steps)| longest(&steps.all).min(2.0 * longest(steps.steady())));
    let medians = drawn.analysis.gpus.iter().filter_map(|gpu| Some(gpu.steps.as_ref()?.median.value));
    let top = 1.05 * heights.chain(medians).fold(1.0, f64::max);
    let mut charts = Vec::from_iter(of_every_gpu(&drawn.analysis.gpus, top));
    charts.extend(charted.iter().map(|(whose, steps)| chart(whose, steps, top)));
    Some(Section::of(Steps {
        hint,
        has_captions: drawn.analysis.gpus.len() > 1,
        has_clipped: charts.iter().flat_map(|chart| &chart.bars).any(|bar| bar.is_clipped),
        charts,
        ticks: time_ticks(0.0, top, 5.0)
            .into_iter()
            .map(|(time, label)| (100.0 * time / top, label))
            .collect(),
        has_slow: charted.iter().flat_map(|(_, steps)| &steps.all).any(|step| step.is_slow),
        has_warm_up: charted.iter().any(|(_, steps)| steps.warm_up > 0),
    }))
}

/// Whose steps get a chart. The GPUs that findings point to come before the others.
fn charted<'a>(drawn: &Drawn<'a>) -> Vec<(&'a str, &'a StepTimes)> {
    let analysis = drawn.analysis;
    let mut places = drawn.places.clone();
    places.retain(|&place| analysis.gpus[place].steps.is_some());
    places.sort_by_key(|&place| !analysis.findings.iter().any(|finding| finding.gpus[0] == place));
    places.truncate(MAX_CHARTS);
    places.sort_unstable();
    let gpus = places.iter().map(|&place| &analysis.gpus[place]);
    let of_gpus = gpus.filter_map(|gpu| Some((gpu.label.as_str(), gpu.steps.as_ref()?)));
    of_gpus.chain(analysis.cpu_steps().map(|steps| ("CPU", steps))).collect()
}

fn chart(whose: &str, steps: &StepTimes, top: f64) -> Chart {
    let each = steps.all.len().div_ceil(MAX_BARS);
    let mut bars = Vec::new();
    for (group, first) in steps.all.chunks(each).zip((0..).step_by(each)) {
        let Some((step, place)) = group.iter().zip(first..).max_by_key(|(step, _)| step.duration) else {
            continue;
        };
        let class = if place < steps.warm_up {
            "early"
        } else if step.is_slow {
            "slow"
        } else {
            ""
        };
        let bar = Bar::new(
            format!("Step {}", step.number),
            step.number,
            step.duration as f64,
            step.busy as f64,
            top,
        );
        bars.push(Bar { class, ..bar });
    }
    let (first, last) = (steps.all[0].number, steps.all[steps.all.len() - 1].number);
    Chart::new(label(whose), bars, format!("Steps {first} to {last}"), each)
}

/// A bar for each GPU's median step, since only a few get a chart of their own.
fn of_every_gpu(gpus: &[Gpu], top: f64) -> Option<Chart> {
    let stepping: Vec<(&Gpu, f64)> =
        gpus.iter().filter_map(|gpu| Some((gpu, gpu.steps.as_ref()?.median.value))).collect();
    if stepping.len() < 2 {
        return None;
    }
    let each = stepping.len().div_ceil(MAX_GPU_BARS);
    let bar = |group: &[(&Gpu, f64)]| {
        let &(gpu, median) = group.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Bar::new(
            label(&gpu.label),
            gpu.rank.unwrap_or(gpu.device),
            median,
            gpu.busy_per_step.value,
            top,
        ))
    };
    let bars = stepping.chunks(each).filter_map(bar).collect();
    Some(Chart::new(
        "The median step of every GPU".into(),
        bars,
        format!("{} GPUs", with_commas(stepping.len())),
        each,
    ))
}

impl Bar {
    fn new(name: String, number: u32, time: f64, busy: f64, top: f64) -> Self {
        Self {
            class: "",
            name,
            tick: Some(number),
            is_clipped: time > top,
            height: 100.0 * time.min(top) / top,
            time: duration(time),
            busy_height: 100.0 * (busy / time.max(1.0)).min(1.0),
            busy: duration(busy),
        }
    }
}

impl Chart {
    /// A bar is the longest of `each`.
    fn new(label: String, mut bars: Vec<Bar>, mut hint: String, each: usize) -> Self {
        let apart = bars.len().div_ceil(MAX_TICKS).max(1);
        for (place, bar) in bars.iter_mut().enumerate() {
            if place % apart != 0 {
                bar.tick = None;
            }
        }
        if each > 1 {
            hint += &format!("; a bar is the longest of {}", with_commas(each));
        }
        Self { label, bars, hint }
    }
}
