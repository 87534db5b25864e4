//! What to run and how to record it, with every flag already resolved.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use warplight_core::RankSet;
use warplight_core::config::{DEFAULT_FLUSH_INTERVAL, Mode, Sources, Trigger};
use warplight_counters::Request;

use crate::pattern;

pub struct Plan {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Variables to set for it.
    pub variables: Vec<(String, String)>,
    /// The [pattern] of the report's name.
    pub output: OsString,
    pub overwrite: Overwrite,
    pub sources: Sources,
    pub operator_ranges: Option<crate::pytorch::OperatorRanges>,
    /// Whether NVML is asked for their power, clocks and heat.
    pub samples_gpus: bool,
    pub flush_interval: Duration,
    pub cupti: Option<PathBuf>,
    pub capture: Capture,
    pub session: SessionPlan,
    pub wait: Wait,
    /// The ranks that record, if not all do.
    pub ranks: Option<RankSet>,
    /// Set if counters are read in place of a timeline.
    pub counters: Option<Request>,
    /// The lanes that must not be empty.
    pub required: Vec<Lane>,
    /// The run is of no use without counters.
    pub needs_counters: bool,
    /// What to tell the user once for the whole job, and not for each rank.
    pub notices: Vec<String>,
}

impl Plan {
    /// CUDA and NVTX, from start to end.
    pub fn new(command: Vec<OsString>) -> Self {
        Self {
            command,
            variables: Vec::new(),
            output: pattern::DEFAULT.into(),
            overwrite: false.into(),
            sources: Sources::DEFAULT,
            operator_ranges: None,
            samples_gpus: false,
            flush_interval: DEFAULT_FLUSH_INTERVAL,
            cupti: None,
            capture: Capture::default(),
            session: SessionPlan::default(),
            wait: Wait::Recording,
            ranks: None,
            counters: None,
            required: Vec::new(),
            needs_counters: false,
            notices: Vec::new(),
        }
    }

    pub fn traces(&self, lane: Lane) -> bool {
        match lane {
            Lane::Cuda => self.sources.cuda,
            Lane::Nvtx => self.sources.nvtx,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Cuda,
    Nvtx,
}

impl Lane {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Nvtx];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Nvtx => "nvtx",
        }
    }
}

/// Whether an existing report may be replaced.
#[derive(Clone, Copy, Debug)]
pub struct Overwrite {
    pub allowed: bool,
    /// What the user would add to allow it.
    pub flag: &'static str,
}

impl From<bool> for Overwrite {
    fn from(allowed: bool) -> Self {
        Self { allowed, flag: "-f true" }
    }
}

impl Overwrite {
    pub fn only_if(self, condition: bool) -> Self {
        Self { allowed: self.allowed && condition, ..self }
    }
}

/// Which of the command's descendants to wait for once it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Recording,
    All,
    /// None of them.
    Primary,
}

/// When to record. The default is all the time.
#[derive(Clone, Debug, Default)]
pub struct Capture {
    pub trigger: Trigger,
    pub range_end: RangeEnd,
    pub delay: Option<Duration>,
    pub duration: Option<Duration>,
    /// The signal for the command when recording shuts down.
    pub kill: Option<i32>,
}

impl Capture {
    pub fn has_windows(&self) -> bool {
        self.trigger != Trigger::None || self.delay.is_some() || self.duration.is_some()
    }
}

/// What happens when the program ends a capture range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RangeEnd {
    pub windows: u32,
    /// The first window never ends.
    pub ignored: bool,
    pub shutdown: bool,
}

/// How other commands reach the job while it runs.
#[derive(Clone, Debug, Default)]
pub struct SessionPlan {
    pub mode: Mode,
    pub name: Option<String>,
    /// The least time between two snapshots of slow ranges, and the most such snapshots.
    pub snapshot_interval: Duration,
    pub snapshot_limit: u32,
    /// What `stop` does with a window's report, unless `start` says otherwise.
    pub stats: bool,
    pub export: Vec<String>,
}

/// A path with a folder is made absolute, since the program may change its own.
pub fn cupti_path(given: &OsStr) -> Option<PathBuf> {
    let given = PathBuf::from(Some(given).filter(|given| !given.is_empty())?);
    let for_the_loader = given.components().count() == 1 && !given.exists();
    Some(if for_the_loader { given } else { std::path::absolute(&given).unwrap_or(given) })
}
