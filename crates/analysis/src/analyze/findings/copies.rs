//! Copies that are slower, smaller or less hidden than they could be.

use warplight_core::tables::labels::Direction;
use warplight_core::text::{bytes, counted, duration, with_commas};
use warplight_report::stacks::SourceLine;

use super::super::names::Name;
use super::super::sweep::Usage;
use super::super::work::{Kind, Shape, Transfer};
use super::lines::Stacks;
use super::{Draft, Ledger, Sum, View};

/// Below this, starting a copy costs more than moving its bytes.
const TINY_BYTES: u64 = 64 << 10;
const MIN_TINY_COPIES: u64 = 20;
const MIN_TINY_PER_STEP: u64 = 4;
/// A prefetch moves unified memory in pieces of this size, and a fault in smaller ones.
const PREFETCH_BYTES: u64 = 2 << 20;
/// Every program must move its data. Where kernels are the story, well-made copies have to cost this much.
const MIN_EXPOSED_SHARE: f64 = 0.1;

fn tiny_size(kind: Kind) -> Option<u64> {
    match kind {
        Kind::Copy(copy) if (1..=TINY_BYTES).contains(&copy.bytes) && !copy.migration => Some(copy.bytes),
        _ => None,
    }
}

/// Whether tiny copies are a finding of their own. A few of them count among the others.
fn has_many_tiny(view: &View<'_>) -> bool {
    let tiny = view.shapes().filter(|(shape, _)| tiny_size(shape.kind).is_some());
    let steps = view.steps.map_or(0, |steps| steps.steady().len() as u64);
    tiny.map(|(_, usage)| usage.count).sum::<u64>() >= MIN_TINY_COPIES.max(MIN_TINY_PER_STEP * steps)
}

/// Copies of one kind, by direction.
struct Found {
    total: Sum,
    evidence: Vec<String>,
    /// That of the copies which cost most.
    direction: Option<Direction>,
    source: Vec<(SourceLine, f64)>,
}

/// `cost` says how much of such copies' time could be won, and `words` what that time is.
fn by_direction(
    view: &View<'_>,
    wanted: fn(&Transfer) -> bool,
    cost: fn(&Usage) -> f64,
    words: &str,
) -> Found {
    let (mut directions, many_tiny) = (Ledger::default(), has_many_tiny(view));
    let transfer = |shape: &Shape| match shape.kind {
        kind if many_tiny && tiny_size(kind).is_some() => None,
        Kind::Copy(copy) if wanted(&copy) => Some(copy),
        _ => None,
    };
    let transfers = || view.shapes().filter_map(|(shape, usage)| Some((shape.name, transfer(shape)?, usage)));
    transfers().for_each(|(name, _, usage)| directions.add(name, cost(usage), usage.longest));
    let direction_of =
        |wanted: Name| transfers().find(|(name, ..)| *name == wanted).map(|(_, copy, _)| copy.direction);
    let line = |&(direction, sum): &(_, Sum)| {
        let (mut count, mut size, mut time) = (0, 0.0, 0.0);
        for (_, copy, usage) in transfers().filter(|(name, ..)| *name == direction) {
            (count, size, time) =
                (count + usage.count, size + copy.bytes as f64 * usage.count as f64, time + usage.total);
        }
        format!(
            "{}: {}{} moved {} at {}/s, {words} {}. The average copy is {}.",
            direction_of(direction).unwrap_or_default().label(),
            counted(count, "copy", "copies"),
            view.per_step(count),
            bytes(size),
            bytes(size / time.max(1.0) * 1e9),
            sum.shown(),
            bytes(size / count as f64),
        )
    };
    let top = directions.top();
    let direction = top.first().and_then(|&(name, _)| direction_of(name));
    let source =
        view.source_of_shapes(|shape, usage| if transfer(shape).is_some() { cost(usage) } else { 0.0 });
    Found { total: directions.total(), evidence: top.iter().map(line).collect(), direction, source }
}

/// By the time in which such copies were all that the GPU did.
fn unhidden(view: &View<'_>, wanted: fn(&Transfer) -> bool) -> Found {
    by_direction(view, wanted, |usage| usage.alone, "with no kernel running for")
}

impl Found {
    fn into_draft(self, title: impl Into<String>, advice: &'static str) -> Draft {
        Draft {
            title: title.into(),
            saving: self.total.time,
            evidence: self.evidence,
            advice,
            source: self.source,
            place: self.total.place,
        }
    }

    fn goes_to_the_host(&self) -> bool {
        matches!(
            self.direction,
            Some(Direction::DeviceToHost | Direction::ArrayToHost | Direction::UnifiedDeviceToHost)
        )
    }

    fn is_worth_mentioning(&self, view: &View<'_>) -> bool {
        !view.is_compute_bound() || self.total.time >= MIN_EXPOSED_SHARE * view.steady.recorded() as f64
    }
}

fn is_on_demand(copy: &Transfer) -> bool {
    copy.migration && copy.bytes < PREFETCH_BYTES
}

pub fn pageable(view: &View<'_>) -> Option<Draft> {
    let found = unhidden(view, |copy| copy.pageable);
    let advice = if found.goes_to_the_host() {
        "Such a copy is staged through a driver buffer and blocks the CPU. Copy into a pinned buffer that you reuse \
         (`cudaMallocHost`; in PyTorch, `torch.empty(..., pin_memory=True).copy_(x, non_blocking=True)`), and read it later."
    } else {
        "Such a copy is staged through a driver buffer and blocks the CPU. Use pinned memory (`cudaMallocHost`; in \
         PyTorch, `pin_memory=True` and `non_blocking=True`), and copy on another stream while kernels run."
    };
    Some(found.into_draft("Copies use pageable host memory", advice))
}

pub fn exposed(view: &View<'_>) -> Option<Draft> {
    let found =
        unhidden(view, |copy| copy.migration && !is_on_demand(copy) || copy.with_host && !copy.pageable);
    let advice = if found.goes_to_the_host() {
        "Copy this result on a second stream while the next is computed, reduce it on the GPU first, or move a smaller type."
    } else {
        "Copy the next piece on a second stream while this one is computed, keep data on the GPU between uses, \
         or move a smaller type."
    };
    let title = "Copies to and from the host do not overlap with kernels";
    found.is_worth_mentioning(view).then(|| found.into_draft(title, advice))
}

pub fn on_device(view: &View<'_>) -> Option<Draft> {
    let mut found = unhidden(view, |copy| !copy.migration && !copy.with_host && !copy.pageable);
    let mut memsets = Sum::default();
    for (_, usage) in view.shapes().filter(|(shape, _)| shape.kind == Kind::Memset) {
        memsets.absorb(Sum {
            count: usage.count,
            time: usage.alone,
            largest: usage.alone,
            place: usage.longest,
        });
    }
    let (title, advice) = if memsets.time > found.total.time {
        found.total.place = memsets.place;
        found.source =
            view.source_of_shapes(|shape, usage| if shape.kind == Kind::Memset { usage.alone } else { 0.0 });
        (
            "Memsets take the GPU's time",
            "Clear less or less often, or let the first kernel that writes the buffer overwrite it.",
        )
    } else if found.direction == Some(Direction::PeerToPeer) {
        let advice = "Start them earlier on a stream of their own, or send less. `nvidia-smi topo -m` shows whether the GPUs share a fast link.";
        ("Copies between GPUs do not overlap with kernels", advice)
    } else {
        let advice = "Write results in place or swap the buffers. In PyTorch, look for `clone()`, `copy_()` and `contiguous()`.";
        ("Device-to-device copies take the GPU's time", advice)
    };
    if memsets.time > found.total.time / 20.0 {
        let count = counted(memsets.count, "memset", "memsets");
        found.evidence.push(format!(
            "{count}{} ran with no kernel for {}.",
            view.per_step(memsets.count),
            memsets.shown()
        ));
        found.total.time += memsets.time;
    }
    found.is_worth_mentioning(view).then(|| found.into_draft(title, advice))
}

/// A kernel that touches a page which is elsewhere stalls until it has come, so no kernel hides these.
pub fn migrations(view: &View<'_>) -> Option<Draft> {
    let found = by_direction(view, is_on_demand, |usage| usage.total, "in");
    let pages =
        view.shapes().filter(|(shape, _)| matches!(shape.kind, Kind::Copy(copy) if is_on_demand(&copy)));
    let count = counted(pages.map(|(_, usage)| usage.count).sum(), "migration", "migrations");
    let advice = "Each page is fetched only once something has faulted on it. Prefetch the data with `cudaMemPrefetchAsync` \
                  before it is needed, or use `cudaMalloc` and copy it yourself.";
    Some(found.into_draft(format!("Unified memory moves on demand, in {count}"), advice))
}

pub fn tiny(view: &View<'_>) -> Option<Draft> {
    has_many_tiny(view).then_some(())?;
    let (mut sites, mut size, mut moving, mut waiting) = (Ledger::default(), 0.0, 0.0, 0.0);
    let mut stacks = Stacks::default();
    for (op, _, gap) in view.work() {
        let Some(bytes) = tiny_size(view.timeline.shape(op).kind) else { continue };
        let usage = &view.usage[op.shape as usize];
        let unhidden = usage.alone / usage.count.max(1) as f64;
        stacks.add_time(op.stack, unhidden + gap as f64);
        sites.add(view.site_of(op), unhidden + gap as f64, (op.start - gap, op.end));
        (size, moving, waiting) = (size + bytes as f64, moving + op.duration() as f64, waiting + gap as f64);
    }
    let total = sites.total();
    let mut evidence = vec![format!(
        "{}{} of {} on average. They took {}, and the gaps before them {}.",
        counted(total.count, "copy", "copies"),
        view.per_step(total.count),
        bytes(size / total.count as f64),
        duration(moving),
        duration(waiting),
    )];
    let mut directions = Ledger::default();
    for (shape, usage) in view.shapes().filter(|(shape, _)| tiny_size(shape.kind).is_some()) {
        directions.add(shape.name, usage.count as f64, usage.longest);
    }
    let ranked = directions.ranked();
    let direction =
        |name| view.timeline.names.text(name).trim_start_matches("[CUDA memcpy ").trim_end_matches(']');
    evidence[0] += &match ranked[..] {
        [(only, _)] => format!(" All are {}.", direction(only)),
        _ => {
            let each = ranked
                .iter()
                .map(|&(name, sum)| format!("{} are {}", with_commas(sum.time), direction(name)));
            format!(" {}.", each.collect::<Vec<_>>().join(", "))
        }
    };
    let advice = match direction(ranked.first()?.0) {
        "Host-to-Device" => {
            "Gather them into one buffer and copy that, keep the values on the GPU, or pass scalars as kernel arguments."
        }
        "Device-to-Host" => {
            "Gather the values in one buffer on the GPU and copy that, or read them less often."
        }
        _ => {
            "Keep the small tensors in one flat buffer, or copy them in one call (in PyTorch, `torch._foreach_copy_`, and for \
              DDP `gradient_as_bucket_view=True` and `broadcast_buffers=False`)."
        }
    };
    let located = sites.top().into_iter().filter(|(site, _)| *site != [None; 2]);
    evidence.extend(located.map(|(site, sum)| {
        format!("{}{} cost {}.", counted(sum.count, "copy", "copies"), view.site(site), sum.shown())
    }));
    Some(Draft {
        title: "Many tiny copies".into(),
        saving: total.time,
        evidence,
        advice,
        source: view.source(&stacks),
        place: total.place,
    })
}
