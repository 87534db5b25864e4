//! The flags of `profile`. They follow the conventions that users' scripts already use.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use warplight_log::{MAX_WINDOWS, Settings};

use super::ignored::Ignored;
use crate::input::seconds;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub options: Options,
    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Options {
    /// Write NAME.warplight. In NAME, %q{VAR} is a variable, %h the host, %p the command's pid, %n
    /// the first free number and %% a percent sign
    #[arg(short, long, value_name = "NAME", default_value = "report%n")]
    pub output: OsString,
    /// Replace an existing report of that name
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub force_overwrite: bool,
    /// What to record: cuda, nvtx or none
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', default_value = "cuda,nvtx", ignore_case = true, value_parser = TRACEABLE, hide_possible_values = true)]
    pub trace: Vec<String>,
    /// Exit with 125 if this lane of the report is empty
    #[arg(long, value_enum, value_name = "LANE", value_delimiter = ',', ignore_case = true)]
    pub require: Vec<Lane>,
    /// Print the summaries of `warplight stats` on standard output afterwards
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub stats: bool,
    /// Also write NAME.pftrace, NAME.sqlite or NAME.json afterwards: perfetto, sqlite, kineto or none
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', ignore_case = true, value_parser = crate::export::PROFILE_TYPES, hide_possible_values = true)]
    pub export: Vec<String>,
    /// Variables to set for the command
    #[arg(short, long, value_name = "A=B,...", value_parser = variables)]
    pub env_var: Vec<Variables>,
    /// After the command, wait for those of its descendants that are recording, for all, or for none
    #[arg(long, value_enum, default_value = "recording", ignore_case = true)]
    pub wait: Wait,
    /// Record only these ranks of a job, such as 0,8-15. The others run unrecorded
    #[arg(long, value_name = "LIST")]
    pub ranks: Option<warplight_report::RankSet>,

    /// Record only between cudaProfilerStart and Stop, or inside an NVTX range
    #[arg(
        short,
        long,
        value_enum,
        default_value = "none",
        ignore_case = true,
        help_heading = "When to record"
    )]
    pub capture_range: CaptureRange,
    /// The range for `-c nvtx`. DOMAIN may be *
    #[arg(short = 'p', long, value_name = "RANGE[@DOMAIN]", help_heading = "When to record")]
    pub nvtx_capture: Option<String>,
    /// At a capture range's end: stop-shutdown, stop, none, repeat[:N] or repeat-shutdown:N
    #[arg(long, value_name = "ACTION", default_value = "stop-shutdown", value_parser = range_end, help_heading = "When to record")]
    pub capture_range_end: RangeEnd,
    /// Start recording after this long
    #[arg(short = 'y', long, value_name = "SECONDS", value_parser = seconds, help_heading = "When to record")]
    pub delay: Option<Duration>,
    /// Stop recording after this long, and send --kill
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds, help_heading = "When to record")]
    pub duration: Option<Duration>,
    /// The signal for the command when recording shuts down: sigterm, sigkill, none or a number
    #[arg(long, value_name = "SIGNAL", default_value = "sigterm", value_parser = kill, help_heading = "When to record")]
    pub kill: Kill,

    /// Record each node of a CUDA graph, or each launch of it as a whole
    #[arg(long, value_enum, default_value = "node", ignore_case = true, help_heading = "CUDA")]
    pub cuda_graph_trace: GraphTrace,
    /// Record allocations and releases
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = "CUDA")]
    pub cuda_memory_usage: bool,
    /// How often to collect CUPTI's records, which bounds what a kill loses. 0 is never
    #[arg(long, value_name = "MS", default_value_t = Settings::DEFAULT_FLUSH_MS, help_heading = "CUDA")]
    pub cuda_flush_interval: u32,
    /// The CUPTI library to use, in place of a search
    #[arg(long, value_name = "FILE", env = "WARPLIGHT_CUPTI", value_parser = clap::value_parser!(OsString), help_heading = "CUDA")]
    pub cupti: Option<OsString>,

    #[command(flatten)]
    pub live: crate::live::Flags,
    #[command(flatten)]
    pub ignored: Ignored,
    /// Set when the launcher works for `warplight kernels`.
    #[arg(skip)]
    pub kernels: Option<crate::kernels::Showing>,
}

/// The libraries between `none` and `osrt` are not traced themselves, but their CUDA work is.
const TRACEABLE: [&str; 25] = [
    "cuda",
    "nvtx",
    "none",
    "cublas",
    "cublas-verbose",
    "cudnn",
    "cusparse",
    "cusparse-verbose",
    "cusolver",
    "cusolver-verbose",
    "openacc",
    "cuda-sw",
    "cuda-hw",
    "nccl",
    "osrt",
    "mpi",
    "ucx",
    "oshmem",
    "openmp",
    "python-gil",
    "opengl",
    "vulkan",
    "nvvideo",
    "syscall",
    "gds",
];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Lane {
    Cuda,
    Nvtx,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Wait {
    Recording,
    All,
    Primary,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum CaptureRange {
    None,
    #[value(name = "cudaProfilerApi")]
    CudaProfilerApi,
    Nvtx,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum GraphTrace {
    #[value(aliases = ["node:host-only", "node:host-and-device"])]
    Node,
    #[value(aliases = ["graph:host-only", "graph:host-and-device"])]
    Graph,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RangeEnd {
    pub windows: u32,
    /// The first window never ends.
    pub ignored: bool,
    pub shutdown: bool,
}

#[derive(Clone, Copy)]
pub struct Kill(pub Option<i32>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variables(pub Vec<(String, String)>);

impl Options {
    pub fn traces(&self, lane: Lane) -> bool {
        let position = |word| TRACEABLE.iter().position(|known| *known == word).unwrap_or(0);
        let implies_cuda = &TRACEABLE[position("none") + 1..position("osrt")];
        let asked = |word: &&str| self.trace.iter().any(|given| given.eq_ignore_ascii_case(word));
        match lane {
            Lane::Cuda => asked(&"cuda") || implies_cuda.iter().any(asked),
            Lane::Nvtx => asked(&"nvtx"),
        }
    }

    /// What was asked for with `-t` and cannot be traced.
    pub fn untraceable(&self) -> Vec<&str> {
        let is_ours = |word: &&str| {
            ["cuda", "cuda-sw", "nvtx", "none"].iter().any(|ours| word.eq_ignore_ascii_case(ours))
        };
        self.trace.iter().map(String::as_str).filter(|word| !is_ours(word)).collect()
    }

    /// Whether -c, -y or -d say when to record.
    pub fn has_own_windows(&self) -> bool {
        let times = [self.delay, self.duration];
        self.capture_range != CaptureRange::None || times.iter().flatten().any(|time| !time.is_zero())
    }

    pub fn cupti(&self) -> Option<PathBuf> {
        self.cupti.as_deref().and_then(cupti_path)
    }
}

/// A path with a folder is made absolute, since the program may change its own.
pub fn cupti_path(given: &OsStr) -> Option<PathBuf> {
    let given = PathBuf::from(Some(given).filter(|given| !given.is_empty())?);
    let for_the_loader = given.components().count() == 1 && !given.exists();
    Some(if for_the_loader { given } else { std::path::absolute(&given).unwrap_or(given) })
}

fn range_end(text: &str) -> Result<RangeEnd, String> {
    let text = text.to_ascii_lowercase();
    // A third part says when a report is written. All windows go into one report here.
    let mut parts = text.split(':').filter(|part| !["defer", "sync", "async"].contains(part));
    let (action, count) = (parts.next().unwrap_or_default(), parts.next());
    let count = count.map(|count| {
        count
            .parse()
            .ok()
            .filter(|count| (1..=MAX_WINDOWS).contains(count))
            .ok_or(format!("N must be from 1 to {MAX_WINDOWS}"))
    });
    let (windows, shutdown) = match (action, count.transpose()?, parts.next()) {
        ("none" | "stop", None, None) => (1, false),
        ("stop-shutdown", None, None) => (1, true),
        ("repeat", count, None) => (count.unwrap_or(MAX_WINDOWS), false),
        ("repeat-shutdown", Some(count), None) => (count, true),
        _ => return Err("expected stop-shutdown, stop, none, repeat[:N] or repeat-shutdown:N".into()),
    };
    Ok(RangeEnd { windows, ignored: action == "none", shutdown })
}

pub fn kill(text: &str) -> Result<Kill, &'static str> {
    Ok(Kill(match text.to_ascii_lowercase().as_str() {
        "none" | "false" | "0" => None,
        "sigterm" | "true" => Some(libc::SIGTERM),
        "sigkill" => Some(libc::SIGKILL),
        "sigint" => Some(libc::SIGINT),
        number => Some(
            number
                .parse()
                .ok()
                .filter(|number| (1..=64).contains(number))
                .ok_or("expected sigterm, sigkill, none or a signal's number")?,
        ),
    }))
}

/// A part with no `=` continues the value before it, as in `CUDA_VISIBLE_DEVICES=0,1`.
fn variables(text: &str) -> Result<Variables, &'static str> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for part in text.split(',') {
        match (part.split_once('='), pairs.last_mut()) {
            (Some((name, value)), _) if !name.is_empty() => pairs.push((name.into(), value.into())),
            (_, Some((_, value))) => value.extend([",", part]),
            (_, None) => return Err("expected NAME=VALUE"),
        }
    }
    Ok(Variables(pairs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_inside_a_value_stays_there() {
        let expected =
            [("GPUS", "0,1"), ("B", "x=y"), ("C", "")].map(|(name, value)| (name.into(), value.into()));
        assert_eq!(variables("GPUS=0,1,B=x=y,C="), Ok(Variables(expected.into())));
        assert!(variables("oops").is_err());
    }

    #[test]
    fn a_repeat_takes_a_count_within_the_limit() {
        assert_eq!(
            range_end("repeat-shutdown:3"),
            Ok(RangeEnd { windows: 3, ignored: false, shutdown: true })
        );
        assert_eq!(range_end("Repeat").map(|end| end.windows), Ok(MAX_WINDOWS));
        for bad in ["repeat:0", "repeat:x", "repeat-shutdown", "stop:2", "repeat:1:2", ""] {
            assert!(range_end(bad).is_err(), "{bad}");
        }
    }
}
