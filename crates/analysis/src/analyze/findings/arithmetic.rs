//! Matrix products and convolutions that could run faster: on tensor cores, or in a better shape.

use warplight_core::kernel_classes::{KernelKind, Precision};
use warplight_core::text::{duration, flop_rate, percent, with_commas};

use super::super::names::quoted;
use super::super::sweep::Usage;
use super::super::work::Shape;
use super::super::worth::computations;
use super::lines::Stacks;
use super::{Draft, EXAMPLES, Ledger, Sum, View};
use crate::operators::peaks::{Peaks, has_tensor_cores};

/// How much faster tensor cores are taken to be, on a GPU whose peaks are not known.
const USUAL_GAIN: f64 = 8.0;
/// A shorter call is bound by latency, whatever its shape.
const MIN_CALL_NS: f64 = 20_000.0;
/// Under this share of its roof a shape is far from it.
const FAR: f64 = 0.4;
/// Tensor cores want rows of whole multiples of this many bytes.
const ALIGNMENT_BYTES: u64 = 16;

pub fn fp32_work(view: &View<'_>) -> Option<Draft> {
    let device = view.device.filter(|device| has_tensor_cores(device))?;
    let rate = |precision| Peaks::of(device)?.flops_per_second(precision);
    let peaks = rate(Precision::Single).zip(rate(Precision::Half));
    let share_won = 1.0 - peaks.map_or(1.0 / USUAL_GAIN, |(single, half)| single / half);
    let cost = |shape: &Shape, usage: &Usage| {
        let traits = view.timeline.traits(shape);
        let multiplies = matches!(traits.kind, KernelKind::Matrix | KernelKind::Convolution);
        if multiplies && traits.precision == Some(Precision::Single) { usage.alone } else { 0.0 }
    };
    let mut kernels = Ledger::default();
    for (shape, usage) in view.shapes().filter(|(shape, usage)| cost(shape, usage) > 0.0) {
        kernels.add(shape.name, usage.alone, usage.longest);
    }
    let total = kernels.total();
    let mut evidence =
        vec![format!("Matrix products and convolutions ran for {} in plain FP32.", total.shown())];
    evidence.extend(peaks.map(|(single, half)| {
        format!(
            "This GPU does {} that way, and {} in 16 bits on its tensor cores.",
            flop_rate(single),
            flop_rate(half)
        )
    }));
    evidence
        .extend(kernels.top().iter().map(|(name, sum)| format!("{}: {}.", view.kernel(*name), sum.shown())));
    let advice = if device.compute_capability[0] >= 8 {
        "Allow TF32 with `torch.set_float32_matmul_precision(\"high\")`, or use mixed precision with \
         `torch.autocast(\"cuda\", torch.bfloat16)`. Both round more, so check the results."
    } else {
        "Use mixed precision: `torch.autocast(\"cuda\", torch.float16)` with a `GradScaler`, and `channels_last` for \
         convolutions. It rounds more, so check the results."
    };
    Some(Draft {
        title: "FP32 work could run on tensor cores".into(),
        saving: view.as_far_as_the_cpu_allows(share_won * total.time, &mut evidence),
        evidence,
        advice,
        source: view.source_of_shapes(cost),
        place: total.place,
    })
}

pub fn matrix_shapes(view: &View<'_>) -> Option<Draft> {
    let peaks = Peaks::of(view.device?)?;
    let (mut far, mut total, mut stacks) = (Vec::new(), Sum::default(), Stacks::default());
    for it in computations(view.timeline, view.work().map(|(op, ..)| op)) {
        let Some((point, sizes)) = it.point(&peaks).zip(it.cost.matrix) else { continue };
        let reached = point.rate() / point.peak.min(point.intensity() * peaks.bytes_per_second);
        if reached >= FAR || it.time_ns < MIN_CALL_NS * it.calls {
            continue;
        }
        for op in &it.work {
            total.add(op.duration() as f64 * (1.0 - reached), (op.start, op.end));
            stacks.add_time(op.stack, op.duration() as f64 * (1.0 - reached));
        }
        let multiple = ALIGNMENT_BYTES / u64::from(it.precision?.element_bytes());
        let odd = sizes[1..].iter().find(|&&size| size > 1 && size % multiple != 0);
        let hint = odd
            .map(|odd| format!(" {} is no multiple of {multiple}.", with_commas(*odd)))
            .unwrap_or_default();
        let (name, rate, time) = (quoted(&point.kernel), flop_rate(point.rate()), duration(it.time_ns));
        far.push(format!(
            "{name}: {rate}, {} of its roof in {}, for {time}.{hint}",
            percent(reached),
            point.kind
        ));
    }
    far.truncate(EXAMPLES);
    Some(Draft {
        title: "Some matrix shapes run far below their roof".into(),
        saving: view.as_far_as_the_cpu_allows(total.time, &mut far),
        evidence: far,
        advice: "Pad the sizes to multiples of 8, or better of 64, as with a vocabulary. Join thin or small products into \
                 one larger or batched one, or raise the batch size.",
        source: view.source(&stacks),
        place: total.place,
    })
}
