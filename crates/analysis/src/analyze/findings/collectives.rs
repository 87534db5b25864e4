//! Collectives that are too small, or far slower than others of the same run.

use std::collections::BTreeMap;

use warplight_core::text::{bytes, counted, duration};
use warplight_report::collectives::CollectiveKernel;

use super::super::model::{Activity, Finding, Gpu};
use super::super::names::quoted;
use super::{Communication, Draft, Ledger};
use crate::collectives::transfer_times;

pub const SMALL_COLLECTIVES: &str = "small-collectives";
pub const SLOW_COLLECTIVES: &str = "slow-collectives";
/// Below this a collective's time is mostly latency.
const SMALL_BYTES: i64 = 1 << 20;
const MANY: u64 = 20;
const MANY_A_STEP: u64 = 8;
const FAR_SLOWER: f64 = 3.0;

/// A kernel in its GPU's steady state, whose size is known.
struct Transfer<'a> {
    gpu: usize,
    place: usize,
    kernel: &'a CollectiveKernel,
    bytes: i64,
    /// Without its waiting for other ranks.
    time: f64,
}

impl Transfer<'_> {
    fn key(&self) -> (&str, &str, i64) {
        (&self.kernel.operation, &self.kernel.details.group, self.bytes)
    }

    /// In GB/s. It is that of the bus where the group's size is known.
    fn bandwidth(&self) -> f64 {
        let details = &self.kernel.details;
        self.bytes as f64 / self.time
            * details.kind.and_then(|kind| kind.bus_factor(details.ranks)).unwrap_or(1.0)
    }

    fn in_words(&self) -> String {
        let (operation, group, size) = self.key();
        let group = if group.is_empty() { String::new() } else { format!(" in group {}", quoted(group)) };
        format!("{} of {}{group}", quoted(operation), bytes(size as f64))
    }
}

pub fn of_collectives(gpus: &[Gpu], communication: &Communication) -> Vec<Finding> {
    let all = transfers(gpus, communication);
    let best = best_bandwidths(&all);
    let mut findings = Vec::new();
    for own in all.chunk_by(|a, b| a.gpu == b.gpu) {
        let (place, gpu) = (own[0].gpu, &gpus[own[0].gpu]);
        let drafts = [
            (SMALL_COLLECTIVES, small(own, gpu, communication)),
            (SLOW_COLLECTIVES, slow(own, &best, communication)),
        ];
        for (id, draft) in drafts {
            // What compute hides costs nothing.
            let draft = draft
                .map(|it| Draft { saving: it.saving.min(gpu.steady.parts[Activity::Exposed] as f64), ..it });
            findings.extend(draft.and_then(|draft| draft.into_finding(id, place, gpu.steady.recorded())));
        }
    }
    findings
}

/// With one rank's view, the shortest of its kind stands for a collective's transfer.
fn transfers<'a>(gpus: &[Gpu], communication: &'a Communication) -> Vec<Transfer<'a>> {
    let (mut all, mut unmatched) = (Vec::new(), Vec::new());
    for (gpu, times) in transfer_times(&communication.participants).into_iter().enumerate() {
        for (place, (kernel, transfer)) in
            communication.participants[gpu].kernels.iter().zip(times).enumerate()
        {
            let is_steady =
                (gpus[gpu].window.0..gpus[gpu].window.1).contains(&communication.times[gpu][place].start);
            if let Some(bytes) = kernel.details.bytes().filter(|&bytes| bytes > 0 && is_steady) {
                unmatched.extend(transfer.is_none().then_some(all.len()));
                all.push(Transfer {
                    gpu,
                    place,
                    kernel,
                    bytes,
                    time: transfer.unwrap_or(kernel.duration_ns).max(1) as f64,
                });
            }
        }
    }
    unmatched.sort_by(|&a, &b| all[a].key().cmp(&all[b].key()).then(all[a].time.total_cmp(&all[b].time)));
    for pair in unmatched.windows(2) {
        if all[pair[0]].key() == all[pair[1]].key() {
            all[pair[1]].time = all[pair[0]].time;
        }
    }
    all
}

fn small(own: &[Transfer<'_>], gpu: &Gpu, communication: &Communication) -> Option<Draft> {
    let (mut kinds, mut lines) = (Ledger::default(), Ledger::default());
    for it in own.iter().filter(|it| {
        it.bytes < SMALL_BYTES && it.kernel.details.kind.is_some_and(|kind| !kind.is_between_two())
    }) {
        let launch = communication.times[it.gpu][it.place];
        kinds.add(it.key(), it.time, (launch.start, launch.end));
        lines.add(launch.line, it.time, (0, 0));
    }
    let (total, steps) = (kinds.total(), gpu.steps.as_ref().map_or(1, |steps| steps.steady().len() as u64));
    if total.count < MANY.max(MANY_A_STEP * steps) {
        return None;
    }
    let mut evidence = vec![format!(
        "{} of under {} took {}.",
        counted(total.count, "collective", "collectives"),
        bytes(SMALL_BYTES as f64),
        total.shown()
    )];
    for (key, sum) in kinds.top() {
        let example = own.iter().find(|it| it.key() == key)?;
        evidence.push(format!(
            "{}: {}, {} each.",
            example.in_words(),
            counted(sum.count, "time", "times"),
            duration(sum.time / sum.count as f64)
        ));
    }
    Some(Draft {
        title: "Many small collectives each pay the full latency".into(),
        saving: total.time * (1.0 - steps as f64 / total.count as f64),
        evidence,
        advice: "Send fewer and larger messages: flatten the tensors into one buffer, raise DDP's `bucket_cap_mb`, wrap more \
                 layers in one FSDP unit, or reduce metrics once a step.",
        source: communication.source(lines.ranked().into_iter().map(|(line, sum)| (line, sum.time))),
        place: total.place,
    })
}

/// By operation and size, the fastest collective of that size or a smaller one.
type Best<'a> = BTreeMap<(&'a str, i64), &'a Transfer<'a>>;

fn best_bandwidths<'a>(all: &'a [Transfer<'a>]) -> Best<'a> {
    let mut order: Vec<&Transfer<'_>> = all.iter().filter(|it| it.bytes >= SMALL_BYTES).collect();
    order.sort_by_key(|it| (&*it.kernel.operation, it.bytes));
    let mut best = Best::new();
    for of_operation in order.chunk_by(|a, b| a.kernel.operation == b.kernel.operation) {
        let mut fastest = of_operation[0];
        for &it in of_operation {
            fastest = if it.bandwidth() > fastest.bandwidth() { it } else { fastest };
            best.insert((&*it.kernel.operation, it.bytes), fastest);
        }
    }
    best
}

fn slow(own: &[Transfer<'_>], best: &Best<'_>, communication: &Communication) -> Option<Draft> {
    let (mut kinds, mut lines, mut examples) = (Ledger::default(), Ledger::default(), BTreeMap::new());
    for it in own.iter().filter(|it| it.kernel.details.kind.is_some_and(|kind| kind.ends_together())) {
        // Much larger messages are faster on any network.
        let operation = &*it.kernel.operation;
        let Some((_, &fastest)) =
            best.range((operation, 0)..=(operation, it.bytes.saturating_mul(2))).next_back()
        else {
            continue;
        };
        if it.bytes >= SMALL_BYTES && FAR_SLOWER * it.bandwidth() < fastest.bandwidth() {
            let (launch, excess) = (
                communication.times[it.gpu][it.place],
                it.time * (1.0 - it.bandwidth() / fastest.bandwidth()),
            );
            kinds.add(it.key(), excess, (launch.start, launch.end));
            lines.add(launch.line, excess, (0, 0));
            examples.entry(it.key()).or_insert((it, fastest));
        }
    }
    let evidence = kinds.top().into_iter().map(|(key, sum)| {
        let (it, fastest) = examples[&key];
        let times = counted(sum.count, "time", "times");
        format!(
            "{}, {times}: {:.3} GB/s, against {:.3} GB/s for {}.",
            it.in_words(),
            it.bandwidth(),
            fastest.bandwidth(),
            fastest.in_words()
        )
    });
    Some(Draft {
        title: "Some collectives are far slower than the best of this run".into(),
        saving: kinds.total().time,
        evidence: evidence.collect(),
        advice: "See which links that group uses (`NCCL_DEBUG=INFO`, `nvidia-smi topo -m`), and keep the busiest group inside \
                 a node. If one group is slow only at times, look for other traffic or a faulty link with nccl-tests.",
        source: communication.source(lines.ranked().into_iter().map(|(line, sum)| (line, sum.time))),
        place: kinds.total().place,
    })
}
