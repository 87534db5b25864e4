//! Why a kernel is as slow as it is, in plain words. `docs/kernels.md` gives the same thresholds.

use warplight_core::text::counted;
use warplight_counters::sets::{self, *};

use super::Launch;
use super::readings::{amount, plain};

/// From this share of a peak on, that unit is what bounds a kernel.
const BOUND: f64 = 60.0;
/// A grid that leaves more of the SMs than this without a block is too small.
const IDLE_SMS: f64 = 0.25;
/// So is one that fills less of the GPU's warp slots than this, in less than half a wave.
const FEW_WARPS: f64 = 0.125;
/// Accesses that use less of their sectors' bytes than this, in percent, are uncoalesced...
const WASTEFUL: f64 = 60.0;
/// ...unless a request takes no more sectors than 32 floats in a row do, as a broadcast or a narrow type does not.
const COALESCED_SECTORS: f64 = 4.0;
/// Less of the traffic or the time than this is not worth a verdict.
const MATTERS: f64 = 0.1;
/// The share of shared memory's wavefronts that conflicts must cause.
const CONFLICTED: f64 = 0.25;

#[derive(serde::Serialize)]
pub struct Verdict {
    /// Never changes, for scripts.
    pub id: &'static str,
    pub title: &'static str,
    /// The numbers behind it.
    pub evidence: String,
    pub advice: String,
}

impl Launch<'_> {
    /// Every verdict that holds, the one to act on first. Without counters, only the grid can be judged.
    pub fn verdicts(&self) -> Vec<Verdict> {
        let (compute, memory) = (self.value(COMPUTE), self.memory_throughput());
        let throughputs = compute.zip(memory);
        let saturated = throughputs.map(|(compute, memory)| compute.max(memory) >= BOUND);
        let compute_bound = throughputs.is_some_and(|(compute, memory)| compute >= BOUND && compute > memory);
        let grid = self.small_grid(saturated);
        let bound = match throughputs {
            Some((compute, memory)) if compute_bound => Some(self.compute_bound(compute, memory)),
            Some((compute, memory)) if memory >= BOUND => Some(self.memory_bound(compute, memory)),
            Some((compute, memory)) if grid.is_none() => Some(self.latency_bound(compute, memory)),
            _ => None,
        };
        let uncoalesced = if compute_bound { None } else { self.uncoalesced() };
        [grid, uncoalesced, self.bank_conflicts(), bound].into_iter().flatten().collect()
    }

    /// The busiest memory unit's share of its peak. A chip that lacks the whole may have the parts.
    pub(super) fn memory_throughput(&self) -> Option<f64> {
        self.value(MEMORY).or_else(|| self.value(L2).and(self.busiest_memory()).map(|(_, share)| share))
    }

    fn busiest_memory(&self) -> Option<(&'static str, f64)> {
        let units = [("L1 or shared memory", L1), ("L2", L2), ("DRAM", DRAM)];
        let known = units.into_iter().filter_map(|(unit, metric)| Some((unit, self.value(metric)?)));
        known.max_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn small_grid(&self, saturated: Option<bool>) -> Option<Verdict> {
        if saturated == Some(true) {
            return None;
        }
        let device = self.device()?;
        let shape = self.shape();
        let blocks = counted(shape.blocks, "block", "blocks");
        let evidence = if (1.0..=f64::from(device.sms) * (1.0 - IDLE_SMS)).contains(&(shape.blocks as f64)) {
            format!(
                "{blocks} for {} SMs, so {} of them get no work",
                device.sms,
                u64::from(device.sms) - shape.blocks
            )
        } else {
            let occupancy = self.occupancy()?;
            let filled = occupancy.waves * occupancy.percent / 100.0;
            if saturated.is_none() || occupancy.waves >= 0.5 || filled >= FEW_WARPS {
                return None;
            }
            format!(
                "{blocks} of {} threads fill {:.0}% of the GPU's warp slots",
                shape.threads_per_block,
                100.0 * filled
            )
        };
        let advice = "give each launch more work, or split its work over more blocks".into();
        Some(Verdict { id: "small-grid", title: "too small a grid", evidence, advice })
    }

    fn uncoalesced(&self) -> Option<Verdict> {
        let all = self.value(LOAD_SECTORS)? + self.value(STORE_SECTORS)?;
        let sides = [
            ("loads", LOAD_USE, LOAD_SECTORS, LOAD_REQUESTS),
            ("stores", STORE_USE, STORE_SECTORS, STORE_REQUESTS),
        ];
        let judge = |(side, used, sectors, requests): (&str, &str, &str, &str)| {
            let (used, each) = (self.value(used)?, self.ratio(sectors, requests)?);
            let wasteful = used > 0.0 && used < WASTEFUL && each > COALESCED_SECTORS;
            (wasteful && self.value(sectors)? >= MATTERS * all).then(|| {
                format!(
                    "global {side} use {used:.0}% of the bytes that they move, in {each:.1} sectors a request"
                )
            })
        };
        let evidence = sides.into_iter().filter_map(judge).collect::<Vec<_>>().join("; ");
        let advice =
            "have neighbouring threads touch neighbouring addresses, or go through shared memory".into();
        (!evidence.is_empty()).then_some(Verdict {
            id: "uncoalesced",
            title: "uncoalesced",
            evidence,
            advice,
        })
    }

    fn bank_conflicts(&self) -> Option<Verdict> {
        let conflicts = self.value(LOAD_CONFLICTS)? + self.value(STORE_CONFLICTS)?;
        let wavefronts = self.value(LOAD_WAVEFRONTS)? + self.value(STORE_WAVEFRONTS)?;
        // An SM serves one wavefront a cycle.
        let busy_sms = self.shape().blocks.min(self.device()?.sms.into());
        let of_time = conflicts / (self.value(CYCLES)? * busy_sms as f64);
        (conflicts > 0.0 && conflicts >= CONFLICTED * wavefronts && of_time >= MATTERS).then(|| Verdict {
            id: "bank-conflicts",
            title: "bank conflicts",
            evidence: format!(
                "{} of {} shared memory wavefronts are repeats, and take {:.0}% of the kernel's cycles",
                plain(conflicts),
                plain(wavefronts),
                (100.0 * of_time).min(100.0)
            ),
            advice: "pad or swizzle the shared array, so that a warp's threads reach different banks".into(),
        })
    }

    fn memory_bound(&self, compute: f64, memory: f64) -> Verdict {
        let mut evidence = format!("memory runs at {memory:.0}% of peak, and compute at {compute:.0}%");
        let busiest = self.busiest_memory().map(|(unit, _)| unit);
        match (busiest, self.dram_bandwidth()) {
            (Some("DRAM"), Some(rate)) => {
                evidence += &format!("; DRAM is busiest, with {}", amount(rate, "byte/second"))
            }
            (Some(unit), _) => evidence += &format!("; {unit} is busiest"),
            _ => {}
        }
        let advice = match busiest {
            Some("DRAM") => "move fewer bytes: fuse it with its neighbours, or use a narrower type",
            _ => "make fewer, wider accesses, and keep what is reused in registers",
        };
        Verdict { id: "memory-bound", title: "memory-bound", evidence, advice: advice.into() }
    }

    fn compute_bound(&self, compute: f64, memory: f64) -> Verdict {
        let mut evidence = format!("compute runs at {compute:.0}% of peak, and memory at {memory:.0}%");
        let tensor = self.value(TENSOR);
        evidence.extend(tensor.map(|share| format!("; tensor cores are {share:.0}% busy")));
        let advice = match tensor {
            Some(share) if share >= BOUND => "only fewer operations or a narrower type will be much faster",
            _ => "do less arithmetic, or do it in a narrower type or on the tensor cores",
        };
        Verdict { id: "compute-bound", title: "compute-bound", evidence, advice: advice.into() }
    }

    fn latency_bound(&self, compute: f64, memory: f64) -> Verdict {
        let mut evidence = format!("compute runs at only {compute:.0}% of peak, and memory at {memory:.0}%");
        let stall = self.stalls().into_iter().next();
        evidence.extend(
            stall.as_ref().map(|(what, share)| format!("; warps spend {share:.0}% of their time {what}")),
        );
        let mut advice = match self.occupancy().filter(|occupancy| occupancy.percent < 50.0) {
            Some(low) => {
                format!("raise occupancy, which is limited to {:.0}% by {}", low.percent, low.limiter.label())
            }
            None => "give each thread more independent loads and arithmetic".into(),
        };
        advice.extend(
            self.find(CYCLES_PER_ISSUE).is_none().then_some("; `--set full` shows what warps wait for"),
        );
        Verdict { id: "latency-bound", title: "latency-bound", evidence, advice }
    }

    /// What warps wait for, each with its percentage of their time, greatest first.
    pub fn stalls(&self) -> Vec<(String, f64)> {
        let metrics = sets::section("stalls").into_iter().flat_map(|section| section.metrics);
        let waits =
            metrics.filter(|metric| metric.names != CYCLES_PER_ISSUE && !metric.names.contains("selected"));
        let share = |metric: &Metric| {
            Some((metric.label.to_lowercase(), 100.0 * self.ratio(metric.names, CYCLES_PER_ISSUE)?))
        };
        let mut stalls: Vec<(String, f64)> = waits.filter_map(share).collect();
        stalls.sort_by(|a, b| b.1.total_cmp(&a.1));
        stalls
    }
}
