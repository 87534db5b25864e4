//! Chains of short or memory-bound kernels that come again and again on one stream.

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::kernel_classes::is_tiled;
use warplight_core::text::{counted, duration, shortened};

use super::super::names::{Name, gist};
use super::super::sweep::Usage;
use super::super::work::{Kind, Op, Shape};
use super::lines::Stacks;
use super::{Draft, EXAMPLES, Sum, View};

/// A kernel is short if its launches of one shape average no more than this.
const SHORT_NS: f64 = 10_000.0;
const MIN_LINKS: usize = 3;
/// A longer run is cut here, and searched for a pattern.
const MAX_RUN: usize = 4096;
/// No more than this many different chains are kept.
const MAX_CHAINS: usize = 10_000;
const SHOWN_LINKS: usize = 4;

/// A short kernel, with the GPU's wait for it.
type Link<'a> = (Name, &'a Op, i64);

/// The time that it could win, its first kernel, and that time by the stacks of its links.
type Chain<'a> = (Sum, &'a Op, Stacks);

#[derive(Default)]
struct Chains<'a> {
    found: HashMap<Vec<Name>, Chain<'a>>,
    names: Vec<Name>,
    borders: Vec<usize>,
}

impl<'a> Chains<'a> {
    /// Takes a finished run. One that is a pattern over and over counts as that pattern.
    fn take(&mut self, run: &mut Vec<Link<'a>>, view: &View<'_>) {
        if run.len() >= MIN_LINKS {
            let period = self.period(run).map_or(run.len(), |period| period * MIN_LINKS.div_ceil(period));
            for chain in run.chunks_exact(period) {
                self.add(chain, view);
            }
        }
        run.clear();
    }

    /// The length of the pattern that a run repeats at least twice, by the Knuth-Morris-Pratt table.
    fn period(&mut self, run: &[Link<'_>]) -> Option<usize> {
        self.borders.clear();
        self.borders.push(0);
        let mut border = 0;
        for link in &run[1..] {
            while border > 0 && run[border].0 != link.0 {
                border = self.borders[border - 1];
            }
            border += usize::from(run[border].0 == link.0);
            self.borders.push(border);
        }
        Some(run.len() - border).filter(|period| 2 * period <= run.len())
    }

    /// Fused, a chain would take at least as long as its longest kernel.
    fn add(&mut self, chain: &[Link<'a>], view: &View<'_>) {
        let unhidden = |op: &Op| {
            let usage = &view.usage[op.shape as usize];
            op.duration() as f64 * usage.alone / usage.total.max(1.0)
        };
        let (all, longest) = chain
            .iter()
            .map(|link| unhidden(link.1))
            .fold((0.0, 0.0), |(all, longest), it| (all + it, it.max(longest)));
        let waits: i64 = chain[1..].iter().map(|link| link.2).sum();
        self.names.clear();
        self.names.extend(chain.iter().map(|link| link.0));
        if self.found.len() < MAX_CHAINS && !self.found.contains_key(&self.names) {
            self.found.insert(self.names.clone(), (Sum::default(), chain[0].1, Stacks::default()));
        }
        if let Some((sum, _, stacks)) = self.found.get_mut(&self.names) {
            let saving = all - longest + waits as f64;
            for link in chain {
                stacks.add_time(link.1.stack, saving / chain.len() as f64);
            }
            sum.add(saving, (chain[0].1.start, chain[chain.len() - 1].1.end));
        }
    }
}

/// What fusing would save. Only kernels that are not short have much traffic.
#[derive(Clone, Copy, PartialEq)]
enum Gain {
    Launches,
    Traffic,
}

fn is_short(usage: &Usage) -> bool {
    usage.total <= SHORT_NS * usage.count as f64
}

pub fn fusible_chains(view: &View<'_>) -> Option<Draft> {
    let is_link =
        |shape: &Shape, usage: &Usage| is_short(usage) && !is_tiled(view.timeline.names.text(shape.name));
    Some(Draft {
        title: "Chains of short kernels repeat, and could be fused".into(),
        advice: "Each pays for a launch and a trip to memory. Fuse them with `torch.compile`, `cupy.fuse`, Triton or by \
                 hand. Where one operation runs over many small tensors, use its batched form (`foreach=True` or \
                 `fused=True` in PyTorch's optimisers).",
        ..chains(view, is_link, Gain::Launches)?
    })
}

pub fn memory_bound_chains(view: &View<'_>) -> Option<Draft> {
    let mut draft =
        chains(view, |shape, _| view.timeline.traits(shape).kind.is_memory_bound(), Gain::Traffic)?;
    Some(Draft {
        title: "Memory-bound kernels follow each other, and could be fused".into(),
        saving: view.as_far_as_the_cpu_allows(draft.saving, &mut draft.evidence),
        advice: "Each writes to memory what the next reads back. Put those lines under `torch.compile`, or use a fused \
                 operator such as `F.rms_norm`, or `fused=True` in an optimiser.",
        ..draft
    })
}

/// The draft lacks its words.
fn chains(view: &View<'_>, is_link: impl Fn(&Shape, &Usage) -> bool, gain: Gain) -> Option<Draft> {
    let (mut chains, mut runs) = (Chains::default(), BTreeMap::<(u32, u32), Vec<Link<'_>>>::new());
    let is_link = |(shape, usage): (&Shape, &Usage)| {
        usage.count > 0 && matches!(shape.kind, Kind::Kernel(_)) && is_link(shape, usage)
    };
    let links: Vec<bool> = view.timeline.shapes.values.iter().zip(view.usage).map(is_link).collect();
    if !links.contains(&true) {
        return None;
    }
    let mut step_ends = view.steps.iter().flat_map(|steps| steps.steady()).map(|step| step.end).peekable();
    for (op, gap, wait) in view.work() {
        let (shape, lane, is_link) =
            (view.timeline.shape(op), view.timeline.lane(op), links[op.shape as usize]);
        // Nothing can be fused across a step's end, a long pause, or a point where the CPU needed a result.
        let mut is_apart = gap.is_some_and(|gap| gap.stalled || wait == 0);
        while step_ends.next_if(|&end| end <= op.start).is_some() {
            is_apart = true;
        }
        let run = runs.entry((lane.process, lane.stream)).or_default();
        if is_apart || !is_link || run.len() == MAX_RUN {
            chains.take(run, view);
        }
        run.extend(is_link.then_some((shape.name, op, if gain == Gain::Launches { wait } else { 0 })));
    }
    runs.values_mut().for_each(|run| chains.take(run, view));
    let mut found: Vec<_> = chains.found.iter().filter(|(_, (sum, ..))| view.repeats(sum.count)).collect();
    if gain == Gain::Traffic {
        found.retain(|(names, (sum, ..))| sum.time > SHORT_NS * (names.len() - 1) as f64 * sum.count as f64);
    }
    found.sort_unstable_by(|(a, (of_a, ..)), (b, (of_b, ..))| of_b.time.total_cmp(&of_a.time).then(a.cmp(b)));
    let (_, (most, ..)) = found.first()?;
    let line = |(names, (sum, first, _)): &(&Vec<Name>, &Chain<'_>)| {
        let (site, times) = (view.site([view.site_of(first)[0], None]), counted(sum.count, "time", "times"));
        format!(
            "{} kernels{site}, {times}, up to {}: {}.",
            names.len(),
            duration(sum.time),
            spelled(view, names)
        )
    };
    let mut stacks = Stacks::default();
    for (stack, sum) in found.iter().flat_map(|(_, (.., stacks))| stacks.ranked()) {
        stacks.add_time(stack, sum.time);
    }
    let shown = found.iter().take(EXAMPLES).filter(|(_, (sum, ..))| sum.time >= most.time / 20.0);
    Some(Draft {
        title: String::new(),
        saving: found.iter().map(|(_, (sum, ..))| sum.time).sum(),
        evidence: shown.map(line).collect(),
        advice: "",
        source: view.source(&stacks),
        place: most.place,
    })
}

/// Such as `` `add` ×2 → `relu` → … ``.
fn spelled(view: &View<'_>, names: &[Name]) -> String {
    let link = |same: &[Name]| {
        let name = super::super::quoted(&shortened(gist(view.timeline.names.text(same[0])), 36));
        if same.len() > 1 { format!("{name} ×{}", same.len()) } else { name }
    };
    let mut links: Vec<String> = names.chunk_by(Name::eq).take(SHOWN_LINKS + 1).map(link).collect();
    links.iter_mut().skip(SHOWN_LINKS).for_each(|link| *link = "…".into());
    links.join(" → ")
}
