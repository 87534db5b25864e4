//! The one configuration that a launcher sends to the processes of its job, and its form as variables.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::variable::*;
use crate::patterns::{CapturePattern, RangePattern};

pub mod variable {
    /// These two make the driver and NVTX load the recorder.
    pub const CUDA_HOOK: &str = "CUDA_INJECTION64_PATH";
    pub const NVTX_HOOK: &str = "NVTX_INJECTION64_PATH";

    pub const REPORT: &str = "WARPLIGHT_REPORT";
    pub const CUPTI: &str = "WARPLIGHT_CUPTI";
    /// The pid of the process that has imported the Python package.
    pub const IMPORTED_BY: &str = "WARPLIGHT_IMPORTED_BY";
    pub(super) const RECORD: &str = "WARPLIGHT_RECORD";
    pub(super) const FLUSH: &str = "WARPLIGHT_FLUSH_MS";
    pub(super) const WINDOWS: &str = "WARPLIGHT_WINDOWS";
    pub(super) const RANGE: &str = "WARPLIGHT_CAPTURE_RANGE";
    pub(super) const LOG: &str = "WARPLIGHT_LOG";
    pub(super) const RESERVE: &str = "WARPLIGHT_RESERVE";
    pub(super) const LOCAL: &str = "WARPLIGHT_LOCAL";
    pub(super) const LAUNCHER: &str = "WARPLIGHT_LAUNCHER";
    pub(super) const LIVE: &str = "WARPLIGHT_LIVE";
    pub(super) const SLOW: &str = "WARPLIGHT_SNAPSHOT_ON";
    pub(super) const MARK: &str = "WARPLIGHT_COMPLETE_MARK";
    pub(super) const KERNELS: &str = "WARPLIGHT_KERNELS";
    pub(super) const STACKS: &str = "WARPLIGHT_STACKS";
    pub(super) const SAMPLING: &str = "WARPLIGHT_SAMPLING";
}

pub const DEFAULT_FLUSH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The absolute path of the folder whose `raw` takes the logs: a report, or a rank's folder in one.
    pub report: PathBuf,
    /// The file that says that the report is complete, which a process removes when it starts a log. The path
    /// counts from `report`. `None` stands for the usual name in that folder.
    pub complete_mark: Option<PathBuf>,
    pub sources: Sources,
    pub flush_interval: Duration,
    /// The job's file of capture windows. Without one, everything is recorded.
    pub windows: Option<PathBuf>,
    pub trigger: Trigger,
    pub cupti: Option<PathBuf>,
    pub mode: Mode,
    pub storage: Storage,
    pub launcher: Option<Launcher>,
    /// In a job of `warplight kernels`, its encoded request.
    pub counters: Option<String>,
}

/// What to record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sources {
    pub cuda: bool,
    pub nvtx: bool,
    /// One record for each graph launch, in place of one for each node.
    pub whole_graphs: bool,
    pub allocations: bool,
    /// The calls that get Python's stack, and those that get the native one.
    pub python_stacks: CallKinds,
    pub native_stacks: CallKinds,
    pub sampling: Option<Sampling>,
}

impl Sources {
    pub const DEFAULT: Self = Self {
        python_stacks: CallKinds::ALL,
        native_stacks: CallKinds::ALL,
        sampling: Some(Sampling::DEFAULT),
        allocations: true,
        ..Self::WITHOUT_STACKS
    };
    pub const WITHOUT_STACKS: Self = Self {
        cuda: true,
        nvtx: true,
        whole_graphs: false,
        allocations: false,
        python_stacks: CallKinds::NONE,
        native_stacks: CallKinds::NONE,
        sampling: None,
    };
}

/// A set of the kinds of CUDA call that can have a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallKinds(u8);

impl CallKinds {
    pub const NONE: Self = Self(0);
    pub const LAUNCHES: Self = Self(1);
    /// Copies, memsets, allocations and releases.
    pub const MEMORY: Self = Self(2);
    pub const WAITS: Self = Self(4);
    pub const ALL: Self = Self(7);

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// Samples a second.
    pub frequency: u32,
    pub has_python: bool,
    /// The launcher reads its descendants, so they need no sampler of their own.
    pub by_launcher: bool,
}

impl Sampling {
    pub const DEFAULT: Self = Self { frequency: 100, has_python: true, by_launcher: false };
    pub const MAX_FREQUENCY: u32 = 2000;

    fn encode(self) -> String {
        format!("{},{},{}", self.frequency, self.has_python, self.by_launcher)
    }

    fn decode(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        Some(Self {
            frequency: parts.next()?.parse::<u32>().ok()?.clamp(1, Self::MAX_FREQUENCY),
            has_python: parts.next()?.parse().ok()?,
            by_launcher: parts.next()?.parse().ok()?,
        })
    }
}

/// What in the program opens and closes a window.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    #[default]
    None,
    ProfilerApi,
    Range(CapturePattern),
}

/// How much of what a process records stays in its log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    KeepAll,
    /// A session's window stays until another program has saved it, or the log has `window_limit` bytes.
    OnDemand {
        window_limit: u64,
    },
    FlightRecorder {
        keep: Keep,
        slow: Vec<SlowRule>,
    },
}

/// How much of its past a log holds. The tighter limit wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    pub bytes: u64,
    pub time: Option<Duration>,
}

impl Keep {
    /// Between a session's windows: enough GPU work to tell how busy it is.
    pub const WHILE_ARMED: Self = Self { bytes: 16 << 20, time: Some(Duration::from_secs(6)) };
}

/// A range that is worth a snapshot if it lasts longer than `limit`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlowRule {
    /// A [`RangePattern`] with no line break.
    pub range: String,
    pub limit: Duration,
}

impl SlowRule {
    pub fn matches(&self, domain: &[u8], name: &[u8]) -> bool {
        RangePattern(&self.range).matches(domain, name)
    }
}

/// How a log may use the disks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Storage {
    /// The log is unmapped on any file system.
    pub never_map: bool,
    /// The bytes that all logs together leave free.
    pub reserve: Option<u64>,
    /// A folder in local memory, for the newest part of an unmapped log.
    pub local: Option<PathBuf>,
}

impl Storage {
    pub fn from_environment() -> Self {
        Self::read(&|name| env::var_os(name))
    }

    fn read(get: Lookup<'_>) -> Self {
        Self {
            never_map: get(LOG).is_some_and(|mode| mode == "unmapped"),
            reserve: text(get, RESERVE).and_then(|bytes| bytes.parse().ok()),
            local: path(get, LOCAL),
        }
    }
}

/// How to reach the launcher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launcher {
    /// The id of its run, which names its socket.
    pub run: String,
    /// Its descriptor of the report, as a link in `/proc`.
    pub link: PathBuf,
}

impl Launcher {
    pub fn pid(&self) -> Option<u32> {
        self.link.strip_prefix("/proc").ok()?.iter().next()?.to_str()?.parse().ok()
    }

    fn encode(&self, report: &Path) -> OsString {
        [self.run.as_ref(), self.link.as_os_str(), report.as_os_str()].join(OsStr::new(":"))
    }

    /// `None` unless the launcher of this very report set the value.
    fn decode(value: &OsStr, report: &Path) -> Option<Self> {
        let mut parts = value.as_bytes().splitn(3, |&byte| byte == b':').map(OsStr::from_bytes);
        let launcher = Self { run: parts.next()?.to_str()?.into(), link: parts.next()?.into() };
        (parts.next()? == report).then_some(launcher)
    }
}

impl Mode {
    /// `None` if the log has no cap.
    pub fn keep(&self) -> Option<Keep> {
        match self {
            Self::KeepAll => None,
            Self::OnDemand { .. } => Some(Keep::WHILE_ARMED),
            Self::FlightRecorder { keep, .. } => Some(*keep),
        }
    }

    pub fn is_on_demand(&self) -> bool {
        matches!(self, Self::OnDemand { .. })
    }

    pub fn slow_rules(&self) -> &[SlowRule] {
        match self {
            Self::FlightRecorder { slow, .. } => slow,
            _ => &[],
        }
    }

    fn encode(&self) -> Option<String> {
        match self {
            Self::KeepAll => None,
            Self::OnDemand { window_limit } => Some(format!("on-demand,{window_limit}")),
            Self::FlightRecorder { keep, .. } => {
                Some(format!("{},{}", keep.bytes, keep.time.unwrap_or_default().as_nanos()))
            }
        }
    }

    fn encode_slow_rules(&self) -> Option<String> {
        let line = |rule: &SlowRule| format!("{},{}", rule.limit.as_nanos(), rule.range);
        let lines: Vec<String> = self.slow_rules().iter().map(line).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn decode(mode: &str, slow_rules: &str) -> Option<Self> {
        let nanoseconds = |text: &str| text.parse().ok().map(Duration::from_nanos);
        let rule = |line: &str| {
            let (limit, range) = line.split_once(',')?;
            Some(SlowRule { range: range.into(), limit: nanoseconds(limit)? })
        };
        Some(match mode.split_once(',')? {
            ("on-demand", limit) => Self::OnDemand { window_limit: limit.parse().ok()? },
            (bytes, age) => Self::FlightRecorder {
                keep: Keep {
                    bytes: bytes.parse().ok()?,
                    time: nanoseconds(age).filter(|age| !age.is_zero()),
                },
                slow: slow_rules.split('\n').filter_map(rule).collect(),
            },
        })
    }
}

impl Config {
    /// CUDA and NVTX, from start to end.
    pub fn new(report: PathBuf) -> Self {
        Self {
            report,
            complete_mark: None,
            sources: Sources::DEFAULT,
            flush_interval: DEFAULT_FLUSH_INTERVAL,
            windows: None,
            trigger: Trigger::None,
            cupti: None,
            mode: Mode::KeepAll,
            storage: Storage::default(),
            launcher: None,
            counters: None,
        }
    }

    /// The variables to set, and with `None` those to remove.
    pub fn to_variables(&self) -> Vec<(&'static str, Option<OsString>)> {
        let switches = [
            ("cuda", self.sources.cuda),
            ("nvtx", self.sources.nvtx),
            ("graphs", self.sources.whole_graphs),
            ("allocations", self.sources.allocations),
            ("profiler-api", self.trigger == Trigger::ProfilerApi),
        ];
        let on: Vec<&str> = switches.iter().filter(|(_, on)| *on).map(|(name, _)| *name).collect();
        let range = match &self.trigger {
            Trigger::Range(range) => Some(range.0.clone()),
            _ => None,
        };
        vec![
            (REPORT, Some(self.report.clone().into())),
            (RECORD, Some(on.join(",").into())),
            (FLUSH, Some(self.flush_interval.as_millis().to_string().into())),
            (WINDOWS, self.windows.clone().map(Into::into)),
            (RANGE, range.map(Into::into)),
            (CUPTI, self.cupti.clone().map(Into::into)),
            (LIVE, self.mode.encode().map(Into::into)),
            (SLOW, self.mode.encode_slow_rules().map(Into::into)),
            (LOG, self.storage.never_map.then(|| "unmapped".into())),
            (RESERVE, self.storage.reserve.map(|bytes| bytes.to_string().into())),
            (LOCAL, self.storage.local.clone().map(Into::into)),
            (LAUNCHER, self.launcher.as_ref().map(|launcher| launcher.encode(&self.report))),
            (MARK, self.complete_mark.clone().map(Into::into)),
            (KERNELS, self.counters.clone().map(Into::into)),
            (
                STACKS,
                Some(format!("{},{}", self.sources.python_stacks.0, self.sources.native_stacks.0).into()),
            ),
            (SAMPLING, self.sources.sampling.map(|sampling| sampling.encode().into())),
        ]
    }

    /// `None` if no report is named.
    pub fn from_environment() -> Option<Self> {
        Self::read(&|name| env::var_os(name))
    }

    fn read(get: Lookup<'_>) -> Option<Self> {
        let report = path(get, REPORT)?;
        let record = text(get, RECORD).unwrap_or_else(|| "cuda,nvtx".into());
        let on = |switch| record.split(',').any(|name| name == switch);
        let flush_ms = text(get, FLUSH).and_then(|text| text.parse().ok());
        let slow_rules = text(get, SLOW).unwrap_or_default();
        let stacks = text(get, STACKS).unwrap_or_default();
        let call_kinds = |place: usize| {
            stacks.split(',').nth(place).and_then(|bits| bits.parse().ok()).map_or(CallKinds::NONE, CallKinds)
        };
        Some(Self {
            complete_mark: path(get, MARK),
            sources: Sources {
                cuda: on("cuda"),
                nvtx: on("nvtx"),
                whole_graphs: on("graphs"),
                allocations: on("allocations"),
                python_stacks: call_kinds(0),
                native_stacks: call_kinds(1),
                sampling: text(get, SAMPLING).and_then(|text| Sampling::decode(&text)),
            },
            flush_interval: flush_ms.map_or(DEFAULT_FLUSH_INTERVAL, Duration::from_millis),
            windows: path(get, WINDOWS),
            trigger: match text(get, RANGE) {
                Some(range) => Trigger::Range(CapturePattern(range)),
                None if on("profiler-api") => Trigger::ProfilerApi,
                None => Trigger::None,
            },
            cupti: path(get, CUPTI),
            mode: text(get, LIVE).and_then(|mode| Mode::decode(&mode, &slow_rules)).unwrap_or_default(),
            storage: Storage::read(get),
            launcher: get(LAUNCHER).and_then(|value| Launcher::decode(&value, &report)),
            counters: text(get, KERNELS),
            report,
        })
    }
}

/// Gives a variable's value.
type Lookup<'a> = &'a dyn Fn(&str) -> Option<OsString>;

fn text(get: Lookup<'_>, name: &str) -> Option<String> {
    get(name)?.into_string().ok()
}

fn path(get: Lookup<'_>, name: &str) -> Option<PathBuf> {
    get(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through_variables(config: &Config) -> Option<Config> {
        let variables = config.to_variables();
        Config::read(&|name| variables.iter().find(|(known, _)| *known == name)?.1.clone())
    }

    #[test]
    fn a_process_reads_what_its_launcher_meant() {
        let plain = Config::new("/a:b/run.warplight".into());
        let slow =
            ["a,b", "d:step*"].map(|range| SlowRule { range: range.into(), limit: Duration::from_millis(2) });
        let full = Config {
            complete_mark: Some("../COMPLETE".into()),
            sources: Sources {
                cuda: false,
                nvtx: false,
                whole_graphs: true,
                allocations: true,
                python_stacks: CallKinds::WAITS,
                native_stacks: CallKinds::MEMORY,
                sampling: Some(Sampling { frequency: 7, has_python: false, by_launcher: true }),
            },
            flush_interval: Duration::from_millis(7),
            windows: Some("/w".into()),
            trigger: Trigger::Range(CapturePattern("step@*".into())),
            cupti: Some("/c".into()),
            mode: Mode::FlightRecorder { keep: Keep { bytes: 5, time: None }, slow: slow.into() },
            storage: Storage { never_map: true, reserve: Some(0), local: Some("/l".into()) },
            launcher: Some(Launcher { run: "r".into(), link: "/proc/1/fd/3".into() }),
            counters: Some("skip=1".into()),
            ..plain.clone()
        };
        let session = Config {
            mode: Mode::OnDemand { window_limit: 9 },
            trigger: Trigger::ProfilerApi,
            ..plain.clone()
        };
        for config in [plain, full, session] {
            assert_eq!(through_variables(&config), Some(config));
        }
    }
}
