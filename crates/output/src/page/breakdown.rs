//! Where the time went, and why the GPU was idle.

use askama::Template;
use warplight_analysis::analyze::model::{Activity, Cause, CpuRun, Gpu, Scope};
use warplight_core::text::{duration, percent};

use super::text::label;
use super::{Drawn, Section};

const IDLE_RANGES: usize = 6;
const CPU_RANGES: usize = 12;
/// A narrower part of a stack has no room for its figure.
const ROOM_FOR_FIGURE: f64 = 4.5;

#[derive(Template)]
#[template(path = "breakdown.html")]
struct Breakdown {
    heading: &'static str,
    all_gpus: usize,
    is_dense: bool,
    /// Each GPU's label and its parts.
    stacks: Vec<(String, Vec<Part>)>,
    legend: Vec<Part>,
    /// Charts, each with its title.
    idle: Vec<(&'static str, Vec<Bar>)>,
}

#[derive(Template)]
#[template(path = "cpu_breakdown.html")]
struct CpuBreakdown {
    bars: Vec<Bar>,
}

/// One activity's time. Widths are percentages.
struct Part {
    class: usize,
    words: &'static str,
    width: f64,
    time: String,
    share: String,
}

impl Part {
    fn has_room(&self) -> bool {
        self.width >= ROOM_FOR_FIGURE
    }
}

struct Bar {
    name: String,
    width: f64,
    time: String,
    share: String,
}

impl Bar {
    /// A bar of `full` time would fill the chart, and its share is of the `span`.
    fn new(name: &str, time: f64, full: f64, span: f64) -> Self {
        Self {
            name: label(name),
            width: 100.0 * time / full,
            time: duration(time),
            share: percent(time / span),
        }
    }
}

/// The activities that took any time.
fn parts(span: f64, time_of: impl Fn(Activity) -> f64) -> Vec<Part> {
    let mut parts = Vec::new();
    for activity in Activity::ALL {
        let time = time_of(activity);
        if time > 0.0 {
            parts.push(Part {
                class: activity as usize,
                words: activity.words(),
                width: 100.0 * time / span,
                time: duration(time),
                share: percent(time / span),
            });
        }
    }
    parts
}

pub fn of_gpus(drawn: &Drawn<'_>, scope: Scope) -> Section {
    let analysis = drawn.analysis;
    let span = drawn.mean(|gpu| gpu.over(scope).parts.total());
    let all_idle = drawn.mean(|gpu| gpu.over(scope).parts[Activity::Idle]);
    let bars = |mut times: Vec<(&str, f64)>| -> Vec<Bar> {
        times.retain(|(_, time)| *time > 0.0);
        times.sort_by(|a, b| b.1.total_cmp(&a.1));
        times.into_iter().map(|(name, time)| Bar::new(name, time, all_idle, span)).collect()
    };
    let causes = Cause::ALL.map(|cause| (cause.words(), drawn.mean(|gpu| gpu.over(scope).idle[cause])));
    let ranges = analysis.idle_ranges(IDLE_RANGES, scope).into_iter();
    let ranges = ranges.map(|range| (range, drawn.mean(|gpu| gpu.idle_in(range, scope))));
    let mut idle = vec![
        ("Why the GPU was idle", bars(causes.into())),
        ("What the CPU was doing meanwhile", bars(ranges.collect())),
    ];
    idle.retain(|(_, bars)| !bars.is_empty());

    let stack = |gpu: &Gpu| {
        let times = gpu.over(scope).parts;
        (label(&gpu.label), parts(times.total() as f64, |activity| times[activity] as f64))
    };
    Section::of(Breakdown {
        heading: analysis.heading(scope),
        all_gpus: analysis.gpus.len(),
        is_dense: drawn.is_dense(),
        stacks: drawn.gpus().map(stack).collect(),
        legend: parts(span, |activity| drawn.mean(|gpu| gpu.over(scope).parts[activity])),
        idle,
    })
}

pub fn of_cpu(cpu: &CpuRun) -> Section {
    let span = cpu.recorded().max(1) as f64;
    let ranges = cpu.by_range.iter().take(CPU_RANGES);
    let bars = ranges.map(|(range, time)| {
        Bar::new(range.as_deref().unwrap_or("Outside any range"), *time as f64, span, span)
    });
    Section::of(CpuBreakdown { bars: bars.collect() })
}
