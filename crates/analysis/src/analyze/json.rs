//! An analysis as JSON. `docs/analyze.md` describes the keys, which only grow.

use serde_json::{Map, Value, json};

use super::model::{Activity, Analysis, Breakdown, Cause, CpuRun, Finding, Gpu, StepTimes};
use super::roofline::Roofline;

impl Analysis {
    pub fn json(&self) -> String {
        let (headline, sentence) = self.verdict();
        crate::render::pretty(&json!({
            "verdict": format!("{headline}. {sentence}"),
            "gpus": self.gpus.iter().map(gpu).collect::<Value>(),
            "cpu": self.cpu.as_ref().map(cpu),
            "findings": self.findings.iter().map(|it| finding(it, self.saving_per_step(it))).collect::<Value>(),
            "roofline": self.rooflines.iter().flat_map(points).collect::<Value>(),
            "notes": self.notes,
        }))
    }
}

fn parts(breakdown: &Breakdown) -> Map<String, Value> {
    Activity::ALL.into_iter().map(|it| (it.key().into(), breakdown.parts[it].into())).collect()
}

fn causes(breakdown: &Breakdown) -> Map<String, Value> {
    Cause::ALL.into_iter().map(|it| (it.key().into(), breakdown.idle[it].into())).collect()
}

fn gpu(gpu: &Gpu) -> Value {
    let range = |(range, [time, _]): &(Option<String>, [i64; 2])| json!({"range": range, "idle_ns": time});
    json!({
        "label": gpu.label,
        "device": gpu.device,
        "name": gpu.name,
        "host": gpu.host,
        "pid": gpu.pid,
        "rank": gpu.rank,
        "start_ns": gpu.span.0,
        "span_ns": gpu.whole.parts.total(),
        "busy_ns": gpu.whole.busy(),
        "breakdown": parts(&gpu.whole),
        "idle": causes(&gpu.whole),
        "cpu_idle_by_range": gpu.idle_by_range.iter().map(range).collect::<Value>(),
        "communication_overlap_percent": gpu.whole.overlap_percent(),
        "steps": gpu.steps.as_ref().map(|times| {
            let mut steps = steps(times);
            steps["steady"] = json!({
                "start_ns": gpu.window.0,
                "span_ns": gpu.steady.parts.total(),
                "breakdown": parts(&gpu.steady),
                "idle": causes(&gpu.steady),
            });
            steps
        }),
    })
}

fn cpu(cpu: &CpuRun) -> Value {
    json!({
        "pid": cpu.pid,
        "rank": cpu.rank,
        "start_ns": cpu.window.0,
        "span_ns": cpu.recorded(),
        "by_range": cpu.by_range.iter().map(|(range, time)| json!({"range": range, "time_ns": time})).collect::<Value>(),
        "steps": cpu.steps.as_ref().map(steps),
    })
}

fn steps(steps: &StepTimes) -> Value {
    let slow = steps.all.iter().enumerate().filter(|(_, step)| step.is_slow).map(|(place, _)| place);
    json!({
        "range": steps.range,
        "count": steps.all.len(),
        "warm_up": steps.warm_up,
        "median_ns": steps.median.value.round() as i64,
        "durations_ns": steps.all.iter().map(|step| step.duration).collect::<Value>(),
        "numbers": steps.all.iter().map(|step| step.number).collect::<Value>(),
        "slow": slow.collect::<Value>(),
    })
}

fn finding(finding: &Finding, per_step: Option<f64>) -> Value {
    json!({
        "id": finding.id,
        "title": finding.title,
        "saving_ns": finding.saving.round() as i64,
        "saving_per_step_ns": per_step.map(|time| time.round() as i64),
        "saving_percent": (finding.share * 1e4).round() / 100.0,
        "upper_bound": true,
        "gpus": finding.gpus,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "start_ns": finding.place.0,
        "end_ns": finding.place.1,
    })
}

fn points(roofline: &Roofline) -> impl Iterator<Item = Value> {
    roofline.points.iter().map(|point| {
        json!({
            "kernel": point.kernel,
            "gpu": roofline.device,
            "launches": point.launches,
            "duration_ns": point.time_ns.round() as i64,
            "arithmetic": point.kind,
            "flop_per_byte": point.intensity(),
            "flop_per_second": point.rate(),
            "peak_flop_per_second": point.peak,
            "peak_bytes_per_second": roofline.bytes_per_second,
            "percent_of_roof": roofline.percent_of_roof(point),
        })
    })
}
