//! CUDA calls that hold up the launching thread until the GPU runs dry.

use foldhash::HashMap;
use warplight_core::text::{bytes, counted};
use warplight_report::stacks::StackId;

use super::super::cpu::{Cpu, Hold, Stall};
use super::super::names::Name;
use super::super::steps::median;
use super::super::work::Kind;
use super::lines::Stacks;
use super::{Draft, Ledger, Site, Sum, View};

/// A call that should return at once is slow from here on.
pub const SLOW_NS: i64 = 1_000_000;
/// An allocation this many times slower than its like is doing something else, such as starting a library.
const ONE_OFF_FACTOR: f64 = 20.0;
/// A synchronisation this soon after a copy's launch belongs to it.
const AFTER_COPY_NS: i64 = 200_000;

/// Visits the stalls in the window of each thread that launches work on this GPU.
fn each_thread(view: &View<'_>, mut visit: impl FnMut(&Cpu, usize, &[Stall])) {
    let mut used = vec![false; view.timeline.lanes.values.len()];
    view.ops.iter().for_each(|op| used[op.lane as usize] = true);
    let lanes = view.timeline.lanes.values.iter().zip(used).filter(|(_, used)| *used);
    let mut threads: Vec<_> =
        lanes.filter_map(|(lane, _)| Some((lane.process as usize, lane.thread? as usize))).collect();
    threads.sort_unstable();
    threads.dedup();
    for (process, thread) in threads {
        let (cpu, (from, to)) = (&view.timeline.cpus[process], view.window);
        let stalls = &cpu.threads[thread].stalls;
        let stalls = &stalls[stalls.partition_point(|stall| stall.end <= from)..];
        visit(cpu, thread, &stalls[..stalls.partition_point(|stall| stall.start < to)]);
    }
}

/// Work that was already queued is late for a reason of its own, so that idle time does not count.
fn idle_during(view: &View<'_>, from: i64, to: i64) -> i64 {
    view.idle.starved_between(from.max(view.window.0), to.min(view.window.1))
}

/// A test of whether a stall is slow for a reason of its own, and not the loop's usual cost.
fn one_offs(view: &View<'_>, stalls: &[Stall]) -> impl Fn(&Stall) -> bool + use<> {
    let mut times: HashMap<(Name, Hold), Vec<f64>> = HashMap::default();
    for stall in stalls.iter().filter(|stall| stall.hold != Hold::Slow) {
        times.entry((stall.call, stall.hold)).or_default().push((stall.end - stall.start) as f64);
    }
    let limit = |hold: Hold, times: Vec<f64>| match view.steps {
        _ if !view.repeats(times.len() as u64) => 0.0,
        None if hold == Hold::Allocation => ONE_OFF_FACTOR * median(times),
        _ => f64::INFINITY,
    };
    let limits: HashMap<_, f64> = times.into_iter().map(|(key, times)| (key, limit(key.1, times))).collect();
    move |stall| {
        let length = stall.end - stall.start;
        let is_unusual = || limits.get(&(stall.call, stall.hold)).is_some_and(|&limit| length as f64 > limit);
        length >= SLOW_NS && (stall.hold == Hold::Slow || is_unusual())
    }
}

pub fn slow_calls(view: &View<'_>) -> Option<Draft> {
    let mut calls = Ledger::default();
    let mut stacks = Stacks::default();
    each_thread(view, |cpu, thread, stalls| {
        let is_one_off = one_offs(view, stalls);
        for stall in stalls.iter().filter(|stall| is_one_off(stall)) {
            let idle = idle_during(view, stall.start, stall.end);
            if idle > 0 {
                stacks.add_time(stall.stack, idle as f64);
                calls.add((stall.call, cpu.site(thread, stall.start)), idle as f64, (stall.start, stall.end));
            }
        }
    });
    let line = |&((call, site), sum): &((Name, Site), Sum)| {
        let (call, site, count) = (view.name(call), view.site(site), counted(sum.count, "call", "calls"));
        format!("{call}{site}: idle for {} during {count}.", sum.shown())
    };
    let total = calls.total();
    Some(Draft {
        title: "The GPU waits during a few very slow CUDA calls".into(),
        saving: total.time,
        evidence: calls.top().iter().map(line).collect(),
        advice: "The first use of a library, kernel or memory pool is slow, and is paid once. If that is what these are, \
                 warm up first and look at what follows (`--from`, or `profile --delay`). If they recur, look for \
                 kernels being compiled or loaded, and for other threads or processes holding the driver.",
        source: view.source(&stacks),
        place: total.place,
    })
}

/// A thread that had not waited would have been ahead by the time that the GPU worked meanwhile. That
/// lead, and no more, could have covered the idle time that followed.
fn in_loop(view: &View<'_>, hold: Hold) -> Option<(Sum, Vec<String>, Stacks)> {
    let mut by_stack = Ledger::default();
    let (mut savings, mut held) = (Ledger::default(), Ledger::default());
    each_thread(view, |cpu, thread, stalls| {
        let is_one_off = one_offs(view, stalls);
        let mut stalls = stalls.iter().filter(|stall| stall.hold == hold && !is_one_off(stall)).peekable();
        // What is left of the lead, and the call that lost it. A wait that finds the GPU empty loses none.
        let mut lost: Option<(i64, (Name, Site), StackId)> = None;
        while let Some(stall) = stalls.next() {
            let (length, next) = (stall.end - stall.start, stalls.peek().map_or(i64::MAX, |next| next.start));
            let during = idle_during(view, stall.start, stall.end);
            if during > 0 || idle_during(view, stall.end, stall.end + 1_000) > 0 {
                let (own, key) = (length - during, (stall.call, cpu.site(thread, stall.start)));
                held.add(key, length as f64, (stall.start, stall.end));
                savings.add(key, during as f64, (stall.start, stall.end));
                by_stack.add((stall.call, stall.stack), during as f64, (0, 0));
                lost = lost.filter(|&(lead, ..)| lead > 2 * own).or(Some((own, key, stall.stack)));
            }
            if let Some((lead, key, stack)) = &mut lost
                && *lead > 0
            {
                let covered = idle_during(view, stall.end, next).min(*lead);
                savings.add(*key, covered as f64, (stall.start, stall.end + covered));
                by_stack.add((key.0, *stack), covered as f64, (0, 0));
                *lead -= covered;
            }
        }
    });
    let mut counts: HashMap<Name, u64> = HashMap::default();
    held.0.iter().for_each(|((call, _), sum)| *counts.entry(*call).or_default() += sum.count);
    savings.0.retain(|(call, _), _| view.repeats(counts[call]));
    let line = |&(key, saving): &((Name, Site), Sum)| {
        format!(
            "{}{}, {}{}: the CPU was held for {}, and the GPU idled {} during and after.{}",
            view.name(key.0),
            view.site(key.1),
            counted(held.0[&key].count, "time", "times"),
            view.per_step(held.0[&key].count),
            held.0[&key].shown(),
            saving.shown(),
            awaited_copy(view, held.0[&key].place.0).filter(|_| hold == Hold::Sync).unwrap_or_default(),
        )
    };
    let mut stacks = Stacks::default();
    for ((_, stack), sum) in by_stack.ranked().into_iter().filter(|((call, _), _)| view.repeats(counts[call]))
    {
        stacks.add_time(stack, sum.time);
    }
    (!savings.0.is_empty()).then(|| (savings.total(), savings.top().iter().map(line).collect(), stacks))
}

/// The copy that a call which began at this time made, or that was launched just before it.
fn awaited_copy(view: &View<'_>, called: i64) -> Option<String> {
    let near = view.ops.iter().filter(|op| (called - AFTER_COPY_NS..=called).contains(&op.called));
    let Kind::Copy(copy) = view.timeline.shape(near.max_by_key(|op| op.called)?).kind else { return None };
    Some(format!(" The longest waits for a {} copy of {}.", copy.direction.label(), bytes(copy.bytes as f64)))
}

pub fn sync_in_loop(view: &View<'_>) -> Option<Draft> {
    let (total, evidence, stacks) = in_loop(view, Hold::Sync)?;
    Some(Draft {
        title: "Synchronisation in the loop keeps the CPU from running ahead".into(),
        saving: total.time,
        evidence,
        advice: "Keep values on the GPU and read them back less often, or a step later. Copy through pinned memory without \
                 blocking, and order streams with events. In PyTorch the usual causes are `.item()`, `.cpu()`, `.to()` \
                 and branching on a tensor; `torch.cuda.set_sync_debug_mode(\"warn\")` shows each.",
        source: view.source(&stacks),
        place: total.place,
    })
}

pub fn allocation_in_loop(view: &View<'_>) -> Option<Draft> {
    let (total, evidence, stacks) = in_loop(view, Hold::Allocation)?;
    Some(Draft {
        title: "Memory is allocated, freed or pinned inside the loop".into(),
        saving: total.time,
        evidence,
        advice: "Set buffers up once and reuse them, or take them from a pool (`cudaMallocAsync`). In PyTorch, do not call \
                 `empty_cache()` in the loop, and if sizes vary set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.",
        source: view.source(&stacks),
        place: total.place,
    })
}
