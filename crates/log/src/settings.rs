//! What to record, passed from a launcher to every process of its job as environment variables.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use self::variable::{CUPTI, FLUSH, LIVE, RANGE, RECORD, REPORT, SLOW, WINDOWS};

pub mod variable {
    /// These two make the driver and NVTX load the library.
    pub const CUDA_HOOK: &str = "CUDA_INJECTION64_PATH";
    pub const NVTX_HOOK: &str = "NVTX_INJECTION64_PATH";
    pub const REPORT: &str = "WARPLIGHT_REPORT";
    pub const RECORD: &str = "WARPLIGHT_RECORD";
    pub const FLUSH: &str = "WARPLIGHT_FLUSH_MS";
    pub const WINDOWS: &str = "WARPLIGHT_WINDOWS";
    pub const RANGE: &str = "WARPLIGHT_CAPTURE_RANGE";
    pub const CUPTI: &str = "WARPLIGHT_CUPTI";
    pub const LOG: &str = "WARPLIGHT_LOG";
    pub const RESERVE: &str = "WARPLIGHT_RESERVE";
    pub const LOCAL: &str = "WARPLIGHT_LOCAL";
    pub const WINDOW_LIMIT: &str = "WARPLIGHT_WINDOW_LIMIT";
    pub const LAUNCHER: &str = "WARPLIGHT_LAUNCHER";
    pub const LIVE: &str = "WARPLIGHT_LIVE";
    pub const SLOW: &str = "WARPLIGHT_SNAPSHOT_ON";
}

/// What in the program opens and closes a window.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    #[default]
    None,
    ProfilerApi,
    /// An NVTX range, as `NAME`, `NAME@DOMAIN` or `NAME@*`.
    Range(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The report's folder, as an absolute path.
    pub report: PathBuf,
    pub cuda: bool,
    pub nvtx: bool,
    /// One record for each graph launch, in place of one for each node.
    pub whole_graphs: bool,
    pub allocations: bool,
    pub flush_interval: Duration,
    /// The job's [`Windows`](crate::Windows) file. Without one, everything is recorded.
    pub windows: Option<PathBuf>,
    pub trigger: Trigger,
    pub cupti: Option<PathBuf>,
}

impl Settings {
    pub const DEFAULT_FLUSH_MS: u32 = 250;

    /// CUDA and NVTX, from start to end.
    pub fn recording_all(report: PathBuf) -> Self {
        Self {
            report,
            cuda: true,
            nvtx: true,
            whole_graphs: false,
            allocations: false,
            flush_interval: Duration::from_millis(Self::DEFAULT_FLUSH_MS.into()),
            windows: None,
            trigger: Trigger::None,
            cupti: None,
        }
    }

    /// The variables to set, and with `None` to remove.
    pub fn to_variables(&self) -> Vec<(&'static str, Option<OsString>)> {
        let switches = [
            ("cuda", self.cuda),
            ("nvtx", self.nvtx),
            ("graphs", self.whole_graphs),
            ("allocations", self.allocations),
            ("profiler-api", self.trigger == Trigger::ProfilerApi),
        ];
        let on: Vec<&str> = switches.iter().filter(|(_, on)| *on).map(|(name, _)| *name).collect();
        let range = match &self.trigger {
            Trigger::Range(range) => Some(range.into()),
            _ => None,
        };
        vec![
            (REPORT, Some(self.report.clone().into())),
            (RECORD, Some(on.join(",").into())),
            (FLUSH, Some(self.flush_interval.as_millis().to_string().into())),
            (WINDOWS, self.windows.clone().map(Into::into)),
            (RANGE, range),
            (CUPTI, self.cupti.clone().map(Into::into)),
            (LIVE, None),
            (SLOW, None),
        ]
    }

    /// The settings of this process, or `None` if no report is named or its rank is left out.
    pub fn from_environment() -> Option<Self> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let record = env::var(RECORD).unwrap_or_else(|_| "cuda,nvtx".into());
        let on = |switch| record.split(',').any(|name| name == switch);
        let flush = env::var(FLUSH).ok().and_then(|text| text.parse().ok());
        Some(Self {
            report: path(REPORT).filter(|_| crate::ranks::is_chosen())?,
            cuda: on("cuda"),
            nvtx: on("nvtx"),
            whole_graphs: on("graphs"),
            allocations: on("allocations"),
            flush_interval: Duration::from_millis(flush.unwrap_or(Self::DEFAULT_FLUSH_MS).into()),
            windows: path(WINDOWS),
            trigger: match env::var(RANGE) {
                Ok(range) => Trigger::Range(range),
                Err(_) if on("profiler-api") => Trigger::ProfilerApi,
                Err(_) => Trigger::None,
            },
            cupti: path(CUPTI),
        })
    }
}
