//! What one GPU's kernels were for, and how near its peaks they ran. It rests on shapes, and not on counters.

use std::collections::BTreeMap;

use warplight_core::kernel_classes::{KernelKind, Precision};
use warplight_core::text::{flop_rate, percent};
use warplight_report::Device;

use super::roofline::{Point, Roofline};
use super::timeline::LoadedTimeline;
use super::work::{Kind, Op};
use crate::operators::peaks::Peaks;
use crate::operators::{Cost, Variant};

const MAX_POINTS: usize = 30;

/// Of the steady state.
#[derive(Default)]
pub struct Worth {
    /// The kernels' time, longest first.
    pub by_kind: Vec<(KernelKind, f64)>,
    pub flops: f64,
    /// The time of the operators that have those FLOPs.
    pub covered_ns: f64,
    /// How long the FLOPs would take at the peak, if the GPU and their arithmetic are known.
    pub at_peak_ns: Option<f64>,
    /// The arithmetic that takes most of the time, and its peak.
    pub main_peak: Option<(Precision, f64)>,
    pub roofline: Option<Roofline>,
}

/// The calls of one operator with one shape.
pub(super) struct Computation<'a> {
    pub variant: &'a Variant,
    pub cost: &'a Cost,
    pub precision: Option<Precision>,
    pub calls: f64,
    pub time_ns: f64,
    pub flops: f64,
    pub work: Vec<&'a Op>,
}

impl Computation<'_> {
    pub fn label(&self) -> String {
        let shapes = self.variant.shapes.replace(", []", "").replace("[], ", "");
        format!(
            "{} {}",
            self.variant.name,
            shapes.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(&shapes)
        )
    }

    pub fn point(&self, peaks: &Peaks) -> Option<Point> {
        let precision = self.precision?;
        Some(Point {
            kernel: self.label(),
            launches: self.calls.round() as u64,
            time_ns: self.time_ns,
            operations: self.flops,
            bytes: self.cost.bytes.filter(|&bytes| bytes > 0.0)? * self.calls,
            kind: precision.name().into(),
            peak: peaks.flops_per_second(precision)?,
        })
    }
}

/// Those that have FLOPs, longest first.
pub(super) fn computations<'a>(
    timeline: &'a LoadedTimeline,
    work: impl Iterator<Item = &'a Op>,
) -> Vec<Computation<'a>> {
    let operators = &timeline.operators;
    let mut found: BTreeMap<(u32, Option<Precision>), Computation<'_>> = BTreeMap::new();
    for op in work {
        let Some(call) = operators.calls.get(op.operator as usize).filter(|call| call.gpu_ns > 0) else {
            continue;
        };
        let Some((cost, flops)) =
            operators.cost(call).and_then(|cost| Some((cost, cost.flops.filter(|&it| it > 0.0)?)))
        else {
            continue;
        };
        let (variant, precision) = (operators.variant_of(call), operators.precision(call));
        let new = || Computation {
            variant,
            cost,
            precision,
            calls: 0.0,
            time_ns: 0.0,
            flops: 0.0,
            work: Vec::new(),
        };
        let (own, share) = (
            found.entry((call.variant, precision)).or_insert_with(new),
            op.duration() as f64 / call.gpu_ns as f64,
        );
        own.calls += share;
        own.time_ns += op.duration() as f64;
        own.flops += share * flops;
        own.work.push(op);
    }
    let mut all: Vec<Computation<'_>> = found.into_values().filter(|it| it.time_ns > 0.0).collect();
    all.sort_by(|a, b| b.time_ns.total_cmp(&a.time_ns));
    all
}

impl Worth {
    pub(super) fn of(
        timeline: &LoadedTimeline,
        ops: &[Op],
        window: (i64, i64),
        device: Option<&Device>,
    ) -> Self {
        let [first, last] = [window.0, window.1].map(|time| ops.partition_point(|op| op.start < time));
        let work = &ops[first..last.max(first)];
        let mut by_shape = vec![0.0; timeline.shapes.values.len()];
        work.iter().for_each(|op| by_shape[op.shape as usize] += op.duration() as f64);
        let mut by_kind = KernelKind::ALL.map(|kind| (kind, 0.0));
        for (shape, time) in timeline.shapes.values.iter().zip(by_shape) {
            if matches!(shape.kind, Kind::Kernel(_) | Kind::Communication) {
                by_kind[timeline.traits(shape).kind as usize].1 += time;
            }
        }
        let mut worth = Self {
            by_kind: by_kind.into_iter().filter(|(_, time)| *time > 0.0).collect(),
            ..Self::default()
        };
        worth.by_kind.sort_by(|a, b| b.1.total_cmp(&a.1));

        let all = computations(timeline, work.iter());
        worth.flops = all.iter().map(|it| it.flops).sum();
        worth.covered_ns = all.iter().map(|it| it.time_ns).sum();
        if let Some((device, peaks)) = device.and_then(|device| Some((device, Peaks::of(device)?))) {
            worth.compare(&all, device, &peaks);
        }
        worth
    }

    fn compare(&mut self, all: &[Computation<'_>], device: &Device, peaks: &Peaks) {
        let mut times: BTreeMap<Precision, (f64, f64)> = BTreeMap::new();
        for it in all {
            if let Some((precision, peak)) =
                it.precision.and_then(|it| Some((it, peaks.flops_per_second(it)?)))
            {
                let (taken, at_peak) = times.entry(precision).or_default();
                *taken += it.time_ns;
                *at_peak += it.flops / peak * 1e9;
            }
        }
        let (taken, at_peak) = times.values().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        // A share of a peak for a small part of the work would pass for that of all.
        if taken > 0.0 && taken >= 0.9 * self.covered_ns {
            self.at_peak_ns = Some(at_peak * self.covered_ns / taken);
            let main = times.iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0)).map(|(precision, _)| *precision);
            self.main_peak = main.and_then(|main| Some((main, peaks.flops_per_second(main)?)));
        }
        let points: Vec<Point> = all.iter().filter_map(|it| it.point(peaks)).take(MAX_POINTS).collect();
        if !points.is_empty() {
            let (device, bytes_per_second) = (device.name.clone(), peaks.bytes_per_second);
            self.roofline = Some(Roofline { device, bytes_per_second, points, is_from_shapes: true });
        }
    }

    pub fn kernel_ns(&self) -> f64 {
        self.by_kind.iter().map(|(_, time)| time).sum()
    }

    pub fn flops_per_second(&self) -> Option<f64> {
        (self.covered_ns > 0.0).then(|| self.flops / self.covered_ns * 1e9)
    }

    pub fn share_of_peak(&self) -> Option<f64> {
        self.at_peak_ns.map(|at_peak| at_peak / self.covered_ns)
    }

    pub fn covered_share(&self) -> f64 {
        (self.covered_ns / self.kernel_ns().max(1.0)).min(1.0)
    }

    /// `window_ns` is the length of the steady state.
    pub fn in_words(&self, window_ns: f64) -> String {
        let Some(rate) = self.flops_per_second() else {
            return "FLOP/s needs operators' shapes: record with `--pytorch autograd-shapes-nvtx`, or give torch.profiler \
                    `record_shapes=True`.".into();
        };
        let reach =
            format!("By their shapes, matrix products, convolutions and attention reach {}", flop_rate(rate));
        let cover = format!("They take {} of the kernels' time", percent(self.covered_share()));
        match self.at_peak_ns.zip(self.main_peak) {
            Some((at_peak, (precision, peak))) => format!(
                "{reach}, {} of the dense peak ({} in {}). {cover}, so over all the time the GPU reaches {} of it.",
                percent(at_peak / self.covered_ns),
                flop_rate(peak),
                precision.name(),
                percent(at_peak / window_ns),
            ),
            None => format!("{reach}. {cover}. The peak of this GPU in their arithmetic is not known."),
        }
    }
}
