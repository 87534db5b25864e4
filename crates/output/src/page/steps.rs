//! The time of each step, as bars. Heights are percentages.

use askama::Template;
use warplight_analysis::analyze::model::{StepTime, StepTimes};
use warplight_core::text::{duration, with_commas};

use super::axis::time_ticks;
use super::text::{Prose, label};
use super::{Drawn, Section};

const MAX_CHARTS: usize = 4;
const MAX_BARS: usize = 200;

#[derive(Template)]
#[template(path = "steps.html")]
struct Steps {
    hint: Prose,
    has_captions: bool,
    charts: Vec<Chart>,
    ticks: Vec<(f64, String)>,
    has_slow: bool,
    has_warm_up: bool,
}

struct Chart {
    label: String,
    bars: Vec<Bar>,
    /// The numbers of its first and last step.
    first: u32,
    last: u32,
    /// Set if there are so many steps that a bar is the longest of several.
    steps_in_a_bar: Option<String>,
}

struct Bar {
    class: &'static str,
    number: u32,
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
    let top = 1.05 * heights.fold(1.0, f64::max);
    Some(Section::of(Steps {
        hint,
        has_captions: drawn.analysis.gpus.len() > 1,
        charts: charted.iter().map(|(whose, steps)| chart(whose, steps, top)).collect(),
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
        let (time, busy) = (step.duration as f64, step.busy as f64);
        bars.push(Bar {
            class,
            number: step.number,
            height: 100.0 * time.min(top) / top,
            time: duration(time),
            busy_height: 100.0 * busy / time.max(1.0),
            busy: duration(busy),
        });
    }
    Chart {
        label: label(whose),
        bars,
        first: steps.all[0].number,
        last: steps.all[steps.all.len() - 1].number,
        steps_in_a_bar: (each > 1).then(|| with_commas(each)),
    }
}
