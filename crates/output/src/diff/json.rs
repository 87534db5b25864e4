//! A comparison as JSON. `docs/analyze.md` describes the keys, which only grow.

use serde::Serialize;
use warplight_analysis::analyze::model::Activity;
use warplight_analysis::diff::{Change, Diff};

use super::word;
use crate::json::{Object, pretty};

pub fn json(diff: &Diff) -> String {
    pretty(&DiffJson {
        per: if diff.step.is_some() { "step" } else { "run" },
        step_range: diff.step.as_deref(),
        before: RunJson::new(diff, 0),
        after: RunJson::new(diff, 1),
        gpu_time: ChangeJson::new(&diff.gpu_time),
        elapsed: ChangeJson::new(&diff.elapsed),
        kernels: diff.kernels.iter().map(NamedChange::new).collect(),
        ranges_gpu: diff.ranges_on_gpu.iter().map(NamedChange::new).collect(),
        ranges_cpu: diff.ranges_on_cpu.iter().map(NamedChange::new).collect(),
        lines_gpu: diff.lines_on_gpu.iter().map(NamedChange::new).collect(),
        lines_cpu: diff.lines_on_cpu.iter().map(NamedChange::new).collect(),
        memory: diff.memory.map(|[before_bytes, after_bytes]| MemoryJson {
            before_bytes,
            after_bytes,
            percent: diff.memory_percent().map(|percent| (percent * 100.0).round() / 100.0),
        }),
        notes: &diff.notes,
    })
}

#[derive(Serialize)]
struct DiffJson<'a> {
    per: &'static str,
    step_range: Option<&'a str>,
    before: RunJson,
    after: RunJson,
    gpu_time: ChangeJson,
    elapsed: ChangeJson,
    kernels: Vec<NamedChange<'a>>,
    ranges_gpu: Vec<NamedChange<'a>>,
    ranges_cpu: Vec<NamedChange<'a>>,
    lines_gpu: Vec<NamedChange<'a>>,
    lines_cpu: Vec<NamedChange<'a>>,
    memory: Option<MemoryJson>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct MemoryJson {
    before_bytes: i64,
    after_bytes: i64,
    percent: Option<f64>,
}

#[derive(Serialize)]
struct RunJson {
    gpus: usize,
    steps: usize,
    warm_up: usize,
    breakdown: Object<&'static str, i64>,
    outside_steps_ns: i64,
}

impl RunJson {
    /// `run` is 0 for before and 1 for after.
    fn new(diff: &Diff, run: usize) -> Self {
        let (steps, warm_up) = diff.steps[run];
        let parts = Activity::ALL.into_iter().zip(diff.parts);
        Self {
            gpus: diff.gpus[run],
            steps,
            warm_up,
            breakdown: parts.map(|(activity, times)| (activity.key(), times[run].round() as i64)).collect(),
            outside_steps_ns: diff.outside[run] as i64,
        }
    }
}

#[derive(Serialize)]
struct ChangeJson {
    change: &'static str,
    before_ns: i64,
    after_ns: i64,
    percent: Option<f64>,
    noise_ns: i64,
}

impl ChangeJson {
    fn new(change: &Change) -> Self {
        Self {
            change: word(change.verdict()),
            before_ns: change.before.value.round() as i64,
            after_ns: change.after.value.round() as i64,
            percent: change.percent().map(|percent| (percent * 100.0).round() / 100.0),
            noise_ns: change.noise().round() as i64,
        }
    }
}

#[derive(Serialize)]
struct NamedChange<'a> {
    name: &'a str,
    #[serde(flatten)]
    change: ChangeJson,
    before_count: f64,
    after_count: f64,
}

impl<'a> NamedChange<'a> {
    fn new((name, change): &'a (String, Change)) -> Self {
        let [before_count, after_count] = change.counts;
        Self { name, change: ChangeJson::new(change), before_count, after_count }
    }
}
