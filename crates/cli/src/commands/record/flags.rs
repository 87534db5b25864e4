//! The flags of `profile`. They follow the conventions that users' scripts already use.

use std::ffi::OsString;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use warplight_core::units::parse_duration;
use warplight_launch::pattern;
use warplight_launch::plan::{Lane, RangeEnd};
use warplight_log::MAX_WINDOWS;

use crate::flags::{FLUSH_DEFAULT, Kill, flush_interval, kill, lane};
use crate::foreign::{Ignored, Timeline, trace};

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
    #[arg(short, long, value_name = "NAME", default_value = pattern::DEFAULT)]
    pub output: OsString,
    /// Replace an existing report of that name
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub force_overwrite: bool,
    /// What to record: cuda, nvtx or none
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', default_value = "cuda,nvtx", ignore_case = true, value_parser = trace::accepted(), hide_possible_values = true)]
    pub trace: Vec<String>,
    /// Exit with 125 if this lane of the report is empty
    #[arg(long, value_parser = lane(), value_name = "LANE", value_delimiter = ',', ignore_case = true)]
    pub require: Vec<Lane>,
    /// Print the summaries of `warplight stats` on standard output afterwards
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub stats: bool,
    /// Also write NAME.pftrace, NAME.sqlite or NAME.json afterwards: perfetto, sqlite, kineto or none
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', ignore_case = true, value_parser = crate::exports::PROFILE_TYPES, hide_possible_values = true)]
    pub export: Vec<String>,
    /// Variables to set for the command
    #[arg(short, long, value_name = "A=B,...", value_parser = variables)]
    pub env_var: Vec<Variables>,
    /// After the command, wait for those of its descendants that are recording, for all, or for none
    #[arg(long, value_enum, default_value = "recording", ignore_case = true)]
    pub wait: WaitFor,
    /// Record only these ranks of a job, such as 0,8-15. The others run unrecorded
    #[arg(long, value_name = "LIST")]
    pub ranks: Option<warplight_core::RankSet>,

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
    #[arg(short = 'y', long, value_name = "TIME", value_parser = parse_duration, help_heading = "When to record")]
    pub delay: Option<Duration>,
    /// Stop recording after this long, and send --kill
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration, help_heading = "When to record")]
    pub duration: Option<Duration>,
    /// The signal for the command when recording shuts down: sigterm, sigkill, none or a number
    #[arg(long, value_name = "SIGNAL", default_value = "sigterm", value_parser = kill, help_heading = "When to record")]
    pub kill: Kill,

    /// Record each node of a CUDA graph, or each launch of it as a whole
    #[arg(long, value_enum, default_value = "node", ignore_case = true, help_heading = "CUDA")]
    pub cuda_graph_trace: GraphTrace,
    /// Sample the power, clocks and heat of the job's GPUs: all or none
    #[arg(
        long,
        alias = "gpu-metrics-device",
        value_name = "all|none",
        default_value = "all",
        help_heading = "CUDA"
    )]
    pub gpu_metrics_devices: String,
    /// Record allocations and releases
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_value = "true", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = "CUDA")]
    pub cuda_memory_usage: bool,
    /// How often to collect CUPTI's records, which bounds what a kill loses. 0 is never
    #[arg(long, value_name = "MS", default_value = FLUSH_DEFAULT, value_parser = flush_interval, help_heading = "CUDA")]
    pub cuda_flush_interval: Duration,
    /// The CUPTI library to use, in place of a search
    #[arg(long, value_name = "FILE", env = "WARPLIGHT_CUPTI", value_parser = clap::value_parser!(OsString), help_heading = "CUDA")]
    pub cupti: Option<OsString>,

    /// Have PyTorch open an NVTX range for each operator, with or without its inputs' shapes
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true, help_heading = "CUDA")]
    pub pytorch: Vec<PyTorch>,

    #[command(flatten)]
    pub stacks: super::stacks::Flags,

    #[command(flatten)]
    pub live: super::session::Flags,
    #[command(flatten)]
    pub ignored: Ignored<Timeline>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum WaitFor {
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variables(pub Vec<(String, String)>);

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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PyTorch {
    AutogradNvtx,
    AutogradShapesNvtx,
    #[value(hide = true, alias = "functions-trace-shapes")]
    FunctionsTrace,
    #[value(alias = "false")]
    None,
}
