//! An analysis as JSON. `docs/analyze.md` describes the keys, which only grow.

use serde::Serialize;
use warplight_analysis::analyze::model::{
    Activity, Analysis, Breakdown, Cause, CpuRun, Finding, Gpu, StepTimes,
};
use warplight_analysis::analyze::roofline::{Point, Roofline};

use warplight_analysis::analyze::worth::Worth;

use crate::json::{Object, pretty};

pub fn json(analysis: &Analysis) -> String {
    let (headline, sentence) = analysis.verdict();
    let mut roofline = Vec::new();
    for of_gpu in &analysis.rooflines {
        roofline.extend(of_gpu.points.iter().map(|point| PointJson::new(of_gpu, point)));
    }
    pretty(&AnalysisJson {
        verdict: format!("{headline}. {sentence}"),
        gpus: analysis.gpus.iter().map(GpuJson::new).collect(),
        cpu: analysis.cpu.as_ref().map(CpuJson::new),
        findings: analysis.findings.iter().map(|finding| FindingJson::new(analysis, finding)).collect(),
        roofline,
        notes: &analysis.notes,
    })
}

#[derive(Serialize)]
struct AnalysisJson<'a> {
    verdict: String,
    gpus: Vec<GpuJson<'a>>,
    cpu: Option<CpuJson<'a>>,
    findings: Vec<FindingJson<'a>>,
    roofline: Vec<PointJson<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct BreakdownJson {
    breakdown: Object<&'static str, i64>,
    idle: Object<&'static str, i64>,
}

impl BreakdownJson {
    fn new(times: &Breakdown) -> Self {
        Self {
            breakdown: Activity::ALL
                .into_iter()
                .map(|activity| (activity.key(), times.parts[activity]))
                .collect(),
            idle: Cause::ALL.into_iter().map(|cause| (cause.key(), times.idle[cause])).collect(),
        }
    }
}

#[derive(Serialize)]
struct GpuJson<'a> {
    label: &'a str,
    device: u32,
    name: Option<&'a str>,
    host: &'a str,
    pid: u32,
    rank: Option<u32>,
    start_ns: i64,
    span_ns: i64,
    busy_ns: i64,
    #[serde(flatten)]
    times: BreakdownJson,
    cpu_idle_by_range: Vec<IdleInRange<'a>>,
    communication_overlap_percent: Option<f64>,
    work: WorkJson<'a>,
    peak_memory_bytes: Option<i64>,
    watts: Option<f64>,
    joules_per_step: Option<f64>,
    sm_clock_mhz: Option<f64>,
    steps: Option<StepsJson<'a>>,
}

#[derive(Serialize)]
struct WorkJson<'a> {
    kernel_ns_by_kind: Object<&'static str, i64>,
    flop_per_second: Option<f64>,
    peak_flop_per_second: Option<f64>,
    percent_of_peak: Option<f64>,
    covered_percent: f64,
    roofline_from_shapes: Vec<PointJson<'a>>,
}

impl<'a> WorkJson<'a> {
    fn new(worth: &'a Worth) -> Self {
        let points =
            |roofline: &'a Roofline| roofline.points.iter().map(move |point| PointJson::new(roofline, point));
        Self {
            kernel_ns_by_kind: worth
                .by_kind
                .iter()
                .map(|(kind, time)| (kind.name(), time.round() as i64))
                .collect(),
            flop_per_second: worth.flops_per_second(),
            peak_flop_per_second: worth.main_peak.map(|(_, peak)| peak),
            percent_of_peak: worth.share_of_peak().map(|share| 100.0 * share),
            covered_percent: 100.0 * worth.covered_share(),
            roofline_from_shapes: worth.roofline.iter().flat_map(points).collect(),
        }
    }
}

#[derive(Serialize)]
struct IdleInRange<'a> {
    range: Option<&'a str>,
    idle_ns: i64,
}

#[derive(Serialize)]
struct SteadyJson {
    start_ns: i64,
    span_ns: i64,
    #[serde(flatten)]
    times: BreakdownJson,
}

impl<'a> GpuJson<'a> {
    fn new(gpu: &'a Gpu) -> Self {
        let steady = SteadyJson {
            start_ns: gpu.window.0,
            span_ns: gpu.steady.parts.total(),
            times: BreakdownJson::new(&gpu.steady),
        };
        let by_range = gpu
            .idle_by_range
            .iter()
            .map(|(range, [whole, _])| IdleInRange { range: range.as_deref(), idle_ns: *whole });
        Self {
            label: &gpu.label,
            device: gpu.device,
            name: gpu.name.as_deref(),
            host: &gpu.host,
            pid: gpu.pid,
            rank: gpu.rank,
            start_ns: gpu.span.0,
            span_ns: gpu.whole.parts.total(),
            busy_ns: gpu.whole.busy(),
            times: BreakdownJson::new(&gpu.whole),
            cpu_idle_by_range: by_range.collect(),
            communication_overlap_percent: gpu.whole.overlap_percent(),
            work: WorkJson::new(&gpu.worth),
            peak_memory_bytes: gpu.condition.peak.map(|peak| peak.bytes),
            watts: gpu.condition.watts,
            joules_per_step: gpu.condition.joules_per_step,
            sm_clock_mhz: gpu.condition.sm_clock_mhz,
            steps: gpu.steps.as_ref().map(|steps| StepsJson::new(steps, Some(steady))),
        }
    }
}

#[derive(Serialize)]
struct CpuJson<'a> {
    pid: u32,
    rank: Option<u32>,
    start_ns: i64,
    span_ns: i64,
    by_range: Vec<TimeInRange<'a>>,
    steps: Option<StepsJson<'a>>,
}

#[derive(Serialize)]
struct TimeInRange<'a> {
    range: Option<&'a str>,
    time_ns: i64,
}

impl<'a> CpuJson<'a> {
    fn new(cpu: &'a CpuRun) -> Self {
        let by_range =
            cpu.by_range.iter().map(|(range, time)| TimeInRange { range: range.as_deref(), time_ns: *time });
        Self {
            pid: cpu.pid,
            rank: cpu.rank,
            start_ns: cpu.window.0,
            span_ns: cpu.recorded(),
            by_range: by_range.collect(),
            steps: cpu.steps.as_ref().map(|steps| StepsJson::new(steps, None)),
        }
    }
}

#[derive(Serialize)]
struct StepsJson<'a> {
    range: &'a str,
    count: usize,
    warm_up: usize,
    median_ns: i64,
    durations_ns: Vec<i64>,
    numbers: Vec<u32>,
    slow: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steady: Option<SteadyJson>,
}

impl<'a> StepsJson<'a> {
    fn new(steps: &'a StepTimes, steady: Option<SteadyJson>) -> Self {
        Self {
            range: &steps.range,
            count: steps.all.len(),
            warm_up: steps.warm_up,
            median_ns: steps.median.value.round() as i64,
            durations_ns: steps.all.iter().map(|step| step.duration).collect(),
            numbers: steps.all.iter().map(|step| step.number).collect(),
            slow: (0..steps.all.len()).filter(|&place| steps.all[place].is_slow).collect(),
            steady,
        }
    }
}

#[derive(Serialize)]
struct FindingJson<'a> {
    id: &'a str,
    title: &'a str,
    saving_ns: i64,
    saving_per_step_ns: Option<i64>,
    saving_percent: f64,
    upper_bound: bool,
    gpus: &'a [usize],
    evidence: &'a [String],
    advice: &'a str,
    source: Vec<SourceJson<'a>>,
    start_ns: i64,
    end_ns: i64,
}

#[derive(Serialize)]
struct SourceJson<'a> {
    file: &'a str,
    line: Option<u32>,
    function: &'a str,
    ns: i64,
}

impl<'a> FindingJson<'a> {
    fn new(analysis: &Analysis, finding: &'a Finding) -> Self {
        let source = finding.source.iter().map(|(line, time)| SourceJson {
            file: &line.file,
            line: line.line,
            function: &line.function,
            ns: time.round() as i64,
        });
        Self {
            source: source.collect(),
            id: finding.id,
            title: &finding.title,
            saving_ns: finding.saving.round() as i64,
            saving_per_step_ns: analysis.saving_per_step(finding).map(|time| time.round() as i64),
            saving_percent: (finding.share * 1e4).round() / 100.0,
            upper_bound: true,
            gpus: &finding.gpus,
            evidence: &finding.evidence,
            advice: finding.advice,
            start_ns: finding.place.0,
            end_ns: finding.place.1,
        }
    }
}

#[derive(Serialize)]
struct PointJson<'a> {
    kernel: &'a str,
    gpu: &'a str,
    launches: u64,
    duration_ns: i64,
    arithmetic: &'a str,
    flop_per_byte: f64,
    flop_per_second: f64,
    peak_flop_per_second: f64,
    peak_bytes_per_second: f64,
    percent_of_roof: f64,
}

impl<'a> PointJson<'a> {
    fn new(roofline: &'a Roofline, point: &'a Point) -> Self {
        Self {
            kernel: &point.kernel,
            gpu: &roofline.device,
            launches: point.launches,
            duration_ns: point.time_ns.round() as i64,
            arithmetic: &point.kind,
            flop_per_byte: point.intensity(),
            flop_per_second: point.rate(),
            peak_flop_per_second: point.peak,
            peak_bytes_per_second: roofline.bytes_per_second,
            percent_of_roof: roofline.percent_of_roof(point),
        }
    }
}
