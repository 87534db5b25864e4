//! What an analysis finds. Times count from the beginning of the recording, in nanoseconds.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};

use warplight_core::kernel_classes::KernelKind;
use warplight_report::stacks::SourceLine;

use super::roofline::Roofline;

/// Defines an enum, each variant with its JSON key and its words, and an array of times that it indexes.
macro_rules! shares {
    ($(#[$doc:meta])* $name:ident in $times:ident { $($variant:ident = $key:literal $words:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl $name {
            pub const ALL: [Self; [$($key),*].len()] = [$(Self::$variant),*];

            pub fn key(self) -> &'static str {
                [$($key),*][self as usize]
            }

            pub fn words(self) -> &'static str {
                [$($words),*][self as usize]
            }
        }

        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $times([i64; $name::ALL.len()]);

        impl $times {
            pub fn total(&self) -> i64 {
                self.0.iter().sum()
            }
        }

        impl Index<$name> for $times {
            type Output = i64;

            fn index(&self, which: $name) -> &i64 {
                &self.0[which as usize]
            }
        }

        impl IndexMut<$name> for $times {
            fn index_mut(&mut self, which: $name) -> &mut i64 {
                &mut self.0[which as usize]
            }
        }
    };
}

shares! {
    /// What a GPU does at a moment. Of several things at once, the first that applies.
    Activity in Parts {
        Compute = "compute_ns" "Compute",
        Overlapped = "communication_overlapped_ns" "Compute with communication",
        Exposed = "communication_exposed_ns" "Exposed communication",
        Copies = "copies_ns" "Copies and memsets",
        Idle = "idle_ns" "Idle",
    }
}

shares! {
    /// Why a GPU is idle.
    Cause in Causes {
        Cpu = "cpu_ns" "CPU had not launched yet",
        Sync = "synchronization_ns" "Blocking sync or copy",
        Allocation = "allocation_ns" "Allocation",
        StreamWait = "stream_wait_ns" "Wait on another stream",
        Launch = "launch_latency_ns" "Launch latency",
        Unrecorded = "unrecorded_ns" "Between capture windows",
        Unknown = "unknown_ns" "Unknown",
    }
}

/// A stretch of a GPU's time. The causes add up to the idle part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Breakdown {
    pub parts: Parts,
    pub idle: Causes,
}

impl Breakdown {
    pub fn busy(&self) -> i64 {
        self.parts.total() - self.parts[Activity::Idle]
    }

    pub fn computing(&self) -> i64 {
        self.parts[Activity::Compute] + self.parts[Activity::Overlapped]
    }

    /// Its length, less the time between capture windows.
    pub fn recorded(&self) -> i64 {
        self.parts.total() - self.idle[Cause::Unrecorded]
    }

    /// The percentage of communication that computing overlapped.
    pub fn overlap_percent(&self) -> Option<f64> {
        let (hidden, exposed) = (self.parts[Activity::Overlapped], self.parts[Activity::Exposed]);
        (hidden + exposed > 0).then(|| 100.0 * hidden as f64 / (hidden + exposed) as f64)
    }
}

pub struct Analysis {
    pub gpus: Vec<Gpu>,
    /// Set if there are ranges and no GPU work.
    pub cpu: Option<CpuRun>,
    /// Largest saving first.
    pub findings: Vec<Finding>,
    /// What could not be looked for, and what to keep in mind.
    pub notes: Vec<String>,
    /// Of the notes, the one on filters and those on damaged records.
    pub filters: Option<String>,
    pub doubts: Vec<String>,
    /// Kernels, copies and memsets by name, largest total first.
    pub kernels: Vec<(String, KernelRow)>,
    /// Likewise, the kernels whose counters were read. They are on no timeline.
    pub counted: Vec<(String, KernelRow)>,
    pub ranges: Vec<(String, RangeRow)>,
    /// In order of file and line. Each file is the short one.
    pub lines: Vec<(SourceLine, LineRow)>,
    pub rooflines: Vec<Roofline>,
    /// The highest of any process on any GPU.
    pub memory_peak: Option<crate::memory::Peak>,
}

pub struct Gpu {
    /// Such as `Rank 3` or `GPU 0`, and different for each.
    pub label: String,
    /// The place of its input.
    pub input: usize,
    pub host: String,
    /// Its number in the process that launched most of its work, and that process's pid and rank.
    pub device: u32,
    pub pid: u32,
    pub rank: Option<u32>,
    pub name: Option<String>,
    /// `warplight kernels` recorded it, and so the time between kernels is not the program's own.
    pub is_replayed: bool,
    /// Its first work's start and its last one's end.
    pub span: (i64, i64),
    pub whole: Breakdown,
    /// The steady steps or, without steps, the span. Findings are about this.
    pub window: (i64, i64),
    pub steady: Breakdown,
    /// Where the CPU was while it had not launched yet, for each [`Scope`], longest first.
    pub idle_by_range: Vec<(Option<String>, [i64; 2])>,
    pub steps: Option<StepTimes>,
    pub slice_ns: i64,
    pub slices: Vec<Parts>,
    /// Its busy time, over the whole span and in a steady step.
    pub busy: Estimate,
    pub busy_per_step: Estimate,
    pub worth: super::worth::Worth,
    pub condition: super::condition::Condition,
}

/// The thread that stands for a run with no GPU work.
pub struct CpuRun {
    pub pid: u32,
    pub rank: Option<u32>,
    /// Its first range's start and its last one's end.
    pub span: (i64, i64),
    /// The steady steps or, without steps, the span.
    pub window: (i64, i64),
    pub steps: Option<StepTimes>,
    /// The window's time by innermost phase, longest first.
    pub by_range: Vec<(Option<String>, i64)>,
}

impl CpuRun {
    /// The window's length, less the time between capture windows.
    pub fn recorded(&self) -> i64 {
        self.by_range.iter().map(|(_, time)| time).sum()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Whole,
    Steady,
}

impl Gpu {
    pub fn over(&self, scope: Scope) -> &Breakdown {
        [&self.whole, &self.steady][scope as usize]
    }

    pub fn idle_in(&self, range: &str, scope: Scope) -> i64 {
        let found = self.idle_by_range.iter().find(|(name, _)| name.as_deref() == Some(range));
        found.map_or(0, |(_, times)| times[scope as usize])
    }
}

impl Analysis {
    pub fn cpu_steps(&self) -> Option<&StepTimes> {
        self.cpu.as_ref()?.steps.as_ref()
    }

    /// The GPU whose kernels are worth a reader's time: the one that computes most, if it does so half of the time.
    pub fn busiest_gpu(&self) -> Option<&Gpu> {
        let gpu = self.gpus.iter().rev().max_by_key(|gpu| gpu.steady.computing())?;
        let has_kinds = gpu
            .worth
            .by_kind
            .iter()
            .any(|(kind, _)| !matches!(kind, KernelKind::Other | KernelKind::Communication));
        (has_kinds && !gpu.is_replayed && 2 * gpu.steady.computing() >= gpu.steady.recorded()).then_some(gpu)
    }

    /// Those from counters, and then that from shapes.
    pub fn all_rooflines(&self) -> impl Iterator<Item = &Roofline> {
        self.rooflines.iter().chain(self.busiest_gpu().and_then(|gpu| gpu.worth.roofline.as_ref()))
    }

    /// Those of the first GPU that has any, or the CPU's.
    pub fn steps(&self) -> Option<&StepTimes> {
        self.gpus.iter().find_map(|gpu| gpu.steps.as_ref()).or(self.cpu_steps())
    }

    /// The verdict is about the steady state. The whole span is shown too where start-up makes it tell another story.
    pub fn scopes(&self) -> &'static [Scope] {
        let computing = |gpu: &Gpu, scope| {
            gpu.over(scope).computing() as f64 / gpu.over(scope).parts.total().max(1) as f64
        };
        let differs = |gpu: &Gpu| {
            let is_shorter = gpu.steady.parts.total() < gpu.whole.parts.total() / 10 * 8;
            is_shorter
                && !(0.95..1.05).contains(&(computing(gpu, Scope::Steady) / computing(gpu, Scope::Whole)))
        };
        if self.gpus.iter().any(differs) {
            &[Scope::Steady, Scope::Whole]
        } else if self.steps().is_some() {
            &[Scope::Steady]
        } else {
            &[Scope::Whole]
        }
    }

    /// The few ranges that the CPU was in for most of the time that GPUs waited for it.
    pub fn idle_ranges(&self, most: usize, scope: Scope) -> Vec<&str> {
        let mut sums: BTreeMap<&str, f64> = BTreeMap::new();
        for (range, times) in self.gpus.iter().flat_map(|gpu| &gpu.idle_by_range) {
            range.iter().for_each(|range| *sums.entry(range).or_default() += times[scope as usize] as f64);
        }
        let all: f64 = self.gpus.iter().map(|gpu| gpu.over(scope).parts.total() as f64).sum();
        let mut ranges: Vec<_> = sums.into_iter().filter(|&(_, time)| time > 0.005 * all).collect();
        ranges.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranges.into_iter().take(most).map(|(name, _)| name).collect()
    }
}

pub struct StepTimes {
    pub range: String,
    pub all: Vec<StepTime>,
    pub warm_up: usize,
    /// Of the steady ones.
    pub median: Estimate,
    pub mean: Estimate,
}

#[derive(Clone, Copy)]
pub struct StepTime {
    pub number: u32,
    pub start: i64,
    pub duration: i64,
    pub busy: i64,
    pub is_slow: bool,
}

impl StepTimes {
    pub fn steady(&self) -> &[StepTime] {
        &self.all[self.warm_up..]
    }
}

pub struct Finding {
    /// Its kind, which is stable.
    pub id: &'static str,
    /// Texts have names between backticks, already short and inert.
    pub title: String,
    /// An upper bound on what one GPU could win back.
    pub saving: f64,
    /// Of that GPU's window.
    pub share: f64,
    pub evidence: Vec<String>,
    pub advice: &'static str,
    /// The user's lines that it is about, each with its time, largest first.
    pub source: Vec<(SourceLine, f64)>,
    /// Places in [`Analysis::gpus`]. The figures are those of the first, which has the most to win.
    pub gpus: Vec<usize>,
    /// The clearest instance.
    pub place: (i64, i64),
}

/// A figure with its standard error.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        *self = Self { value: self.value + other.value, error: self.error + other.error };
    }
}

/// Summed over GPUs and processes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub longest: i64,
    pub whole: Estimate,
    /// In a steady step, on average.
    pub count_per_step: f64,
    pub per_step: Estimate,
    /// The part of the whole that is in no steady step.
    pub outside_steps: f64,
}

#[derive(Clone, Copy, Default)]
pub struct KernelRow {
    pub time: Tally,
    /// It is neither a copy nor communication.
    pub computes: bool,
}

#[derive(Clone, Copy, Default)]
pub struct RangeRow {
    /// Its own length.
    pub cpu: Tally,
    /// The work launched inside it.
    pub gpu: Tally,
    /// How long a GPU waited for a launch while this was the innermost phase.
    pub idle: f64,
}

#[derive(Clone, Copy, Default)]
pub struct LineRow {
    /// The work launched from it.
    pub gpu: Tally,
    /// The time that the threads which launch work spent in it.
    pub cpu: Tally,
}
