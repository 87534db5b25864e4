//! Kernels whose launch shape leaves much of the GPU unused.

use warplight_core::kernel_classes::{is_of_a_library, is_tiled};
use warplight_core::text::{bytes, counted, duration};
use warplight_report::Device;
use warplight_report::stacks::SourceLine;

use super::super::names::Name;
use super::super::sweep::Usage;
use super::super::work::{Geometry, Kind, Shape};
use super::{Draft, Ledger, Sum, View};
use crate::occupancy::{Limiter, theoretical};

/// A shorter kernel is bound by latency, whatever its shape.
const MIN_KERNEL_NS: f64 = 10_000.0;
const LOW_OCCUPANCY_PERCENT: f64 = 25.0;

/// The time to be won, a sentence for each of the first kernels, and the lines that launch them.
type Underused = (Sum, Vec<(Name, String)>, Vec<(SourceLine, f64)>);

/// `judge` gives the share of the GPU that a shape uses, if that is too little, and words for it.
fn underused(
    view: &View<'_>,
    judge: impl Fn(&Device, &str, &Geometry) -> Option<(f64, String)>,
) -> Option<Underused> {
    let device = view.device.filter(|device| device.sms > 0)?;
    let mut kernels = Ledger::default();
    let judge_shape = |shape: &Shape, usage: &Usage| match shape.kind {
        Kind::Kernel(geometry) if usage.total >= MIN_KERNEL_NS * usage.count as f64 => {
            let (used, words) = judge(device, view.timeline.names.text(shape.name), &geometry)?;
            Some((usage.alone * (1.0 - used), words))
        }
        _ => None,
    };
    let judged = || {
        view.shapes().filter_map(|(shape, usage)| {
            let (saving, words) = judge_shape(shape, usage)?;
            Some((shape.name, usage, saving, words))
        })
    };
    judged().for_each(|(name, usage, saving, _)| kernels.add(name, saving, usage.longest));
    let line = |&(kernel, _): &(Name, Sum)| {
        let own = || judged().filter(|(name, ..)| *name == kernel);
        let (count, total) =
            own().fold((0, 0.0), |(count, total), (_, usage, ..)| (count + usage.count, total + usage.total));
        let (.., words) = own().max_by(|a, b| a.2.total_cmp(&b.2))?;
        let launches = counted(count, "launch", "launches");
        Some((kernel, format!("{}: {words}; {} in {launches}.", view.kernel(kernel), duration(total))))
    };
    let source =
        view.source_of_shapes(|shape, usage| judge_shape(shape, usage).map_or(0.0, |(saving, _)| saving));
    Some((kernels.total(), kernels.top().iter().filter_map(line).collect(), source))
}

fn subject(view: &View<'_>, lines: &[(Name, String)], of_one: &str, of_many: &str) -> String {
    match lines {
        [(only, _)] => format!("{} {of_one}", view.kernel(*only)),
        _ => format!("Some kernels {of_many}"),
    }
}

pub fn small_grids(view: &View<'_>) -> Option<Draft> {
    let (total, lines, source) = underused(view, |device, _, geometry| {
        let words = || format!("{} for {} SMs", counted(geometry.blocks, "block", "blocks"), device.sms);
        let used = geometry.blocks as f64 / f64::from(device.sms);
        (geometry.blocks > 0 && used <= 0.5).then(|| (used, words()))
    })?;
    Some(Draft {
        title: subject(
            view,
            &lines,
            "has too few blocks to fill the GPU",
            "have too few blocks to fill the GPU",
        ),
        saving: total.time,
        evidence: lines.into_iter().map(|(_, line)| line).collect(),
        advice: "A block runs on one SM, and nothing else used the others. Split the work into more, smaller blocks (for a \
                 reduction or a thin matrix, along the long side), raise the batch size, or run independent launches \
                 on several streams.",
        source,
        place: total.place,
    })
}

pub fn low_occupancy(view: &View<'_>) -> Option<Draft> {
    let (total, lines, source) = underused(view, |device, name, geometry| {
        // With one wave, every block is resident already.
        let found = theoretical(device, geometry)
            .filter(|it| it.percent <= LOW_OCCUPANCY_PERCENT && it.waves > 1.0)?;
        // Tiled kernels trade occupancy for registers and shared memory on purpose, and a library's is not
        // the user's to change.
        if is_of_a_library(name) || is_tiled(name) && found.percent >= LOW_OCCUPANCY_PERCENT {
            return None;
        }
        let limit = match found.limiter {
            Limiter::Registers => format!("{} registers a thread", geometry.registers_per_thread),
            Limiter::SharedMemory => {
                format!("{} of shared memory a block", bytes(geometry.shared_bytes_per_block as f64))
            }
            Limiter::Warps | Limiter::Blocks => format!("blocks of {} threads", geometry.threads_per_block),
        };
        Some((
            found.percent / 100.0,
            format!("{:.0}% theoretical occupancy, limited by {limit}", found.percent),
        ))
    })?;
    Some(Draft {
        title: subject(view, &lines, "fits few warps on an SM", "fit few warps on an SM"),
        saving: total.time,
        evidence: lines.into_iter().map(|(_, line)| line).collect(),
        advice: "This costs time only if the kernel waits on latency; `warplight kernels` shows whether it does. If so, ease \
                 the limit: `__launch_bounds__` for registers, smaller tiles for shared memory, or larger blocks.",
        source,
        place: total.place,
    })
}
