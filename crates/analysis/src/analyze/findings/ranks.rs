//! Communication that nothing hides, and the rank that makes the others wait in it.

use std::collections::{BTreeMap, BTreeSet};

use warplight_core::text::{counted, duration, with_commas};
use warplight_report::Process;
use warplight_report::stacks::SourceLine;

use super::super::model::{Activity, Finding, Gpu};
use super::super::names::{Name, Names, line_name};
use super::super::steps::{Typical, median};
use super::super::timeline::LoadedTimeline;
use super::super::work::{Kind, Op};
use super::{Draft, EXAMPLES, Ledger, Sum, View};
use crate::collectives::{Member, Participant, matched};

pub const STRAGGLER: &str = "straggler";
/// Ranks whose recordings began at different times are tried this many collectives out of step.
const MAX_SHIFT: isize = 8;
/// How many collectives are compared to find that shift.
const SAMPLES: usize = 500;
const MIN_MATCHED: usize = 3;
/// The share of all the waiting that one rank must cause.
const MIN_BLAME: f64 = 0.65;

#[derive(Clone, Copy)]
pub struct Collective {
    pub name: Name,
    pub start: i64,
    pub end: i64,
    /// A place among the lines that launch collectives.
    pub line: Option<u32>,
}

/// The communication kernels of every GPU, in two lists that match.
#[derive(Default)]
pub struct Communication {
    pub(super) times: Vec<Vec<Collective>>,
    pub(super) participants: Vec<Participant>,
    names: Names,
    lines: Vec<SourceLine>,
}

impl Communication {
    /// `owner` launched most of the GPU's work.
    pub fn add_gpu(&mut self, timeline: &LoadedTimeline, ops: &[Op], owner: &Process) {
        let (mut times, mut kernels, mut places) = (Vec::new(), Vec::new(), BTreeMap::new());
        for op in ops.iter().filter(|op| timeline.shape(op).kind == Kind::Communication) {
            let lane = timeline.lane(op);
            let cpu = &timeline.cpus[lane.process as usize];
            let start_ns = op.start.saturating_add(cpu.origin_ns);
            let from = cpu.collectives.partition_point(|kernel| kernel.start_ns < start_ns);
            let mut at_that_time =
                cpu.collectives[from..].iter().take_while(|kernel| kernel.start_ns == start_ns);
            let Some(kernel) =
                at_that_time.find(|it| (it.stream, it.duration_ns) == (lane.stream, op.duration()))
            else {
                continue;
            };
            let line = timeline.stacks.line_of(op.stack).map(|line| {
                *places.entry(line).or_insert_with(|| {
                    self.lines.push(timeline.stacks.line(line).clone());
                    self.lines.len() as u32 - 1
                })
            });
            let name = self.names.number(timeline.names.text(timeline.shape(op).name));
            times.push(Collective { name, start: op.start, end: op.end, line });
            kernels.push(kernel.clone());
        }
        self.times.push(times);
        let rank = owner.rank.filter(|_| timeline.gpus.len() == 1);
        self.participants.push(Participant { rank, is_whole: owner.windows.is_none(), kernels });
    }

    /// The first few of these lines.
    pub(super) fn source(&self, ranked: impl Iterator<Item = (Option<u32>, f64)>) -> Vec<(SourceLine, f64)> {
        ranked
            .filter_map(|(line, time)| Some((self.lines[line? as usize].clone(), time)))
            .take(EXAMPLES)
            .collect()
    }

    /// Visits each collective that several GPUs took part in: by communicator and order, or else by the kernels' times.
    fn each_match(&self, mut visit: impl FnMut(&mut [(usize, Collective)])) {
        let known = matched(&self.participants);
        for members in &known {
            let kind = self.participants[members[0].0].kernels[members[0].1].details.kind;
            if kind.is_some_and(|kind| kind.ends_together()) {
                visit(
                    &mut members
                        .iter()
                        .map(|&(gpu, place)| (gpu, self.times[gpu][place]))
                        .collect::<Vec<_>>(),
                );
            }
        }
        let known: BTreeSet<Member> = known.into_iter().flatten().collect();
        let mut by_name: BTreeMap<Name, BTreeMap<usize, Vec<Collective>>> = BTreeMap::new();
        for (gpu, all) in self.times.iter().enumerate() {
            for (_, it) in all.iter().enumerate().filter(|(place, _)| !known.contains(&(gpu, *place))) {
                by_name.entry(it.name).or_default().entry(gpu).or_default().push(*it);
            }
        }
        by_name.values().for_each(|ranks| each_match(ranks, &mut visit));
    }
}

pub fn exposed_communication(view: &View<'_>) -> Option<Draft> {
    let percent = view.steady.overlap_percent()?;
    let mut kernels = Ledger::default();
    let communication = || view.shapes().filter(|(shape, _)| shape.kind == Kind::Communication);
    communication().for_each(|(shape, usage)| kernels.add(shape.name, usage.alone, usage.longest));
    let (exposed, hidden) = (view.steady.parts[Activity::Exposed], view.steady.parts[Activity::Overlapped]);
    let mut evidence = vec![format!(
        "Compute overlapped {percent:.0}% of {} of communication.",
        duration((exposed + hidden) as f64)
    )];
    for (name, sum) in kernels.top() {
        let count =
            communication().filter(|(shape, _)| shape.name == name).map(|(_, usage)| usage.count).sum();
        let function = view.kernel(name);
        let launches = counted(count, "launch", "launches");
        evidence.push(format!("{function}: {} exposed in {launches}{}.", sum.shown(), view.per_step(count)));
    }
    let advice = if shares_the_compute_stream(view) {
        evidence.push("It runs on the same stream as the compute kernels, so nothing can overlap it.".into());
        "Move it to a stream of its own and run independent work meanwhile, for example the next micro-batch, or send \
         less. A collective's time includes waiting for the last rank to join, so compare the ranks too."
    } else {
        "Start each collective earlier and wait for it later (`async_op=True`, DDP's `bucket_cap_mb`, FSDP's \
         prefetching), or send less. A collective's time includes waiting for the last rank to join, so compare the ranks too."
    };
    Some(Draft {
        title: "Communication is not hidden behind compute".into(),
        saving: exposed as f64,
        evidence,
        advice,
        source: view.source_of_shapes(
            |shape, usage| if shape.kind == Kind::Communication { usage.alone } else { 0.0 },
        ),
        place: kernels.total().place,
    })
}

/// Whether most communication is on the stream that computes most.
fn shares_the_compute_stream(view: &View<'_>) -> bool {
    let (mut compute, mut communication) = (Ledger::default(), Ledger::default());
    let mut by_lane = vec![[0.0; 2]; view.timeline.lanes.values.len()];
    for (op, ..) in view.work() {
        match view.timeline.shape(op).kind {
            Kind::Kernel(_) => by_lane[op.lane as usize][0] += op.duration() as f64,
            Kind::Communication => by_lane[op.lane as usize][1] += op.duration() as f64,
            _ => {}
        }
    }
    for (lane, [computing, communicating]) in view.timeline.lanes.values.iter().zip(by_lane) {
        compute.add((lane.process, lane.stream), computing, view.window);
        communication.add((lane.process, lane.stream), communicating, view.window);
    }
    let main = compute.ranked().first().filter(|(_, sum)| sum.time > 0.0).map(|&(stream, _)| stream);
    main.is_some_and(|main| communication.0[&main].time > communication.total().time / 2.0)
}

/// A collective ends at about the same moment on every rank, so the rank on which it is shortest came
/// last. That holds however the hosts' clocks differ.
pub fn straggler(gpus: &[Gpu], communication: &Communication) -> Option<Finding> {
    let (mut blame, mut matched) = (Ledger::default(), 0_u64);
    let mut by_line = Ledger::default();
    communication.each_match(|members| {
        let length = |(_, it): &(usize, Collective)| (it.end - it.start) as f64;
        members.sort_by(|a, b| length(a).total_cmp(&length(b)));
        let (last, own) = members[0];
        let wait = median(members[1..].iter().map(length).collect()) - length(&members[0]);
        if (gpus[last].window.0..=gpus[last].window.1).contains(&own.start) {
            blame.add(last, wait, (own.start - wait as i64, own.end));
            by_line.add((last, own.line), wait, (0, 0));
            matched += 1;
        }
    });
    let &(late, Sum { time, count, largest, place }) = blame.top().first()?;
    if time < MIN_BLAME * blame.total().time || (count as usize) < MIN_MATCHED {
        return None;
    }
    let others: Vec<&Gpu> = (0..gpus.len())
        .filter(|&it| it != late && !communication.times[it].is_empty())
        .map(|it| &gpus[it])
        .collect();
    // Ranks can differ in their warm-up, and so in the length of their steady state.
    let scale = |gpu: &Gpu| gpus[late].steady.recorded() as f64 / gpu.steady.recorded().max(1) as f64;
    let usual = |activities: &[Activity]| {
        median(others.iter().map(|gpu| scale(gpu) * time_in(gpu, activities)).collect())
    };
    let label = &gpus[late].label;
    let mut evidence = vec![format!(
        "{label} joined last in {} of {} collectives. The others waited {} for it, and up to {} at once.",
        with_commas(count),
        with_commas(matched),
        duration(time),
        duration(largest),
    )];
    let computing = [Activity::Compute, Activity::Overlapped];
    let excess =
        [("computed", &computing[..]), ("was idle", &[Activity::Idle]), ("copied", &[Activity::Copies])]
            .map(|(verb, activities)| (verb, time_in(&gpus[late], activities), usual(activities)));
    let (verb, own, usual_time) = excess.into_iter().max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)))?;
    if own - usual_time >= time / 2.0 {
        evidence.push(format!(
            "It {verb} for {}, against {} elsewhere.",
            duration(own),
            duration(usual_time)
        ));
    }
    let of_late = by_line.ranked().into_iter().filter(|((gpu, _), _)| *gpu == late);
    let source = communication.source(of_late.map(|((_, line), sum)| (line, sum.time)));
    evidence
        .extend(source.first().map(|(line, _)| format!("It came late most of all at {}.", line_name(line))));
    let draft = Draft {
        title: format!("The others wait for {label}"),
        // Waiting that compute hides costs nothing.
        saving: time.min(usual(&[Activity::Exposed])),
        evidence,
        advice: "If it computes longer, balance the work (batch contents, sequence lengths, shards) and check that GPU's \
                 clocks. If it idles longer, look at its CPU: logging, data loading, core binding. `--rank` or `--device` \
                 analyses it alone.",
        source,
        place,
    };
    draft.into_finding(STRAGGLER, late, gpus[late].steady.recorded())
}

fn time_in(gpu: &Gpu, activities: &[Activity]) -> f64 {
    activities.iter().map(|&activity| gpu.steady.parts[activity] as f64).sum()
}

/// Visits each launch of one kernel that several GPUs took part in.
fn each_match(ranks: &BTreeMap<usize, Vec<Collective>>, mut visit: impl FnMut(&mut [(usize, Collective)])) {
    let Some((&first, reference)) = ranks.iter().next() else { return };
    let aligned: Vec<_> =
        ranks.iter().skip(1).filter_map(|(&gpu, own)| Some((gpu, own, alignment(reference, own)?))).collect();
    let mut members = Vec::new();
    for (place, &collective) in reference.iter().enumerate() {
        members.clear();
        members.push((first, collective));
        members.extend(aligned.iter().filter_map(|&(gpu, own, (shift, offset))| {
            let theirs = *own.get(place.checked_add_signed(shift)?)?;
            let longer = (theirs.end - theirs.start).max(collective.end - collective.start) as f64;
            let apart = ((theirs.end - collective.end) as f64 - offset).abs();
            (apart <= (longer / 4.0).max(50_000.0)).then_some((gpu, theirs))
        }));
        if members.len() > 1 {
            visit(&mut members);
        }
    }
}

/// The shift of places at which two ranks' collectives end most steadily together, and their clocks' offset.
fn alignment(reference: &[Collective], own: &[Collective]) -> Option<(isize, f64)> {
    let needed = (reference.len().min(own.len()).min(SAMPLES) * 2 / 3).max(MIN_MATCHED);
    let fit = |shift: isize| {
        let pairs = reference.iter().enumerate().take(SAMPLES);
        let offsets = pairs
            .filter_map(|(place, it)| Some((own.get(place.checked_add_signed(shift)?)?.end - it.end) as f64));
        (offsets.clone().count() >= needed).then(|| (shift, Typical::of(offsets)))
    };
    let fits = (-MAX_SHIFT..=MAX_SHIFT).filter_map(fit);
    let best = fits.min_by_key(|(shift, typical)| (typical.deviation as i64, shift.abs()));
    best.map(|(shift, typical)| (shift, typical.median))
}
