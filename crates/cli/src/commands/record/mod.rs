//! `warplight profile`, `launch` and `demo`: the commands that record a timeline.

mod flags;
mod session;
mod stacks;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use warplight_core::config::{Sources, Trigger};
use warplight_core::patterns::CapturePattern;
use warplight_core::shell;
use warplight_launch::plan::{Capture, Lane, SessionPlan, Wait, cupti_path};
use warplight_launch::pytorch::OperatorRanges;
use warplight_launch::standing::as_text;
use warplight_launch::{Plan, Prepared, Summary};

pub use self::flags::{Args, Options};
use self::flags::{CaptureRange, GraphTrace, PyTorch, WaitFor};
use crate::exports::{self, Target};
use crate::foreign::trace;
use crate::{closing, console, demo, stdout, tables};

pub fn profile(args: Args) -> Result<ExitCode> {
    run(&args.options, args.command)
}

/// `launch` is `profile --start-later`.
pub fn launch(mut args: Args) -> Result<ExitCode> {
    args.options.live.start_later = true;
    profile(args)
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Attend {
    #[arg(long)]
    attended_pid: u32,
    #[command(flatten)]
    launch: Args,
}

/// As `launch`, for a Python that is already running. It prints that process's variables as a line of JSON.
pub fn attend(Attend { attended_pid, mut launch }: Attend) -> Result<ExitCode> {
    launch.options.live.start_later = true;
    plan(&launch.options, launch.command)?.attend(attended_pid, |variables| {
        let mut named = serde_json::Map::new();
        for (name, value) in variables {
            named.insert(name.into(), value.as_deref().map(as_text).transpose()?.into());
        }
        stdout::print(format!("{}\n", serde_json::Value::Object(named))).map(drop)
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn demo(options: &Options) -> Result<ExitCode> {
    let program = std::env::current_exe().context("cannot find warplight's own executable")?;
    run(options, vec![program.into(), demo::WORKLOAD.into()])
}

fn run(options: &Options, command: Vec<OsString>) -> Result<ExitCode> {
    let prepared = plan(options, command)?.prepare()?;
    let exports = match plan_exports(options, &prepared) {
        Ok(exports) => exports,
        Err(error) => {
            prepared.abandon();
            return Err(error);
        }
    };
    let needs_report = !options.require.is_empty() || options.stats || !exports.is_empty();
    Ok(closing::run_job(prepared, needs_report, |Summary { report, run, shown, .. }| {
        closing::print_summary(report, run, shown, options.require.contains(&Lane::Cuda))?;
        if options.require.contains(&Lane::Nvtx) && !report.has_nvtx() {
            console::error("`--require nvtx` is not met: no range or mark was recorded");
        }
        if options.stats {
            tables::print_defaults(report)?;
        }
        for export in &exports {
            export.write(std::slice::from_ref(report), false)?;
        }
        Ok(true)
    }))
}

/// It refuses flags that contradict each other.
fn plan(options: &Options, command: Vec<OsString>) -> Result<Plan> {
    let mut plan = Plan {
        variables: options.env_var.iter().flat_map(|given| given.0.clone()).collect(),
        output: options.output.clone(),
        overwrite: options.force_overwrite.into(),
        sources: Sources {
            cuda: trace::asks_for(&options.trace, Lane::Cuda),
            nvtx: trace::asks_for(&options.trace, Lane::Nvtx),
            whole_graphs: options.cuda_graph_trace == GraphTrace::Graph,
            allocations: options.cuda_memory_usage,
            ..options.stacks.sources()
        },
        operator_ranges: operator_ranges(&options.pytorch),
        samples_gpus: !names_any(&options.gpu_metrics_devices, &["none", "false"]),
        flush_interval: options.cuda_flush_interval,
        cupti: options.cupti.as_deref().and_then(cupti_path),
        capture: capture(options)?,
        wait: match options.wait {
            WaitFor::Recording => Wait::Recording,
            WaitFor::All => Wait::All,
            WaitFor::Primary => Wait::Primary,
        },
        ranks: options.ranks.clone(),
        required: options.require.clone(),
        notices: notices(options),
        ..Plan::new(command)
    };
    plan.session = SessionPlan {
        mode: session::mode(&options.live, &plan)?,
        name: options.live.session_new.clone(),
        snapshot_interval: options.live.snapshot_interval,
        snapshot_limit: options.live.snapshot_limit,
        stats: options.stats,
        export: options.export.clone(),
    };
    if let Some(lane) = plan.required.iter().find(|&&lane| !plan.traces(lane)) {
        bail!("`--require {0}` can never be met, because -t leaves {0} out", lane.name());
    }
    Ok(plan)
}

fn names_any(value: &str, words: &[&str]) -> bool {
    words.iter().any(|word| value.eq_ignore_ascii_case(word))
}

fn operator_ranges(chosen: &[PyTorch]) -> Option<OperatorRanges> {
    if chosen.contains(&PyTorch::AutogradShapesNvtx) {
        Some(OperatorRanges::Shapes)
    } else {
        chosen.contains(&PyTorch::AutogradNvtx).then_some(OperatorRanges::Names)
    }
}

fn capture(options: &Options) -> Result<Capture> {
    let trigger = match (options.capture_range, &options.nvtx_capture) {
        (CaptureRange::Nvtx, Some(range)) => Trigger::Range(CapturePattern(range.clone())),
        (CaptureRange::Nvtx, None) => bail!("`-c nvtx` needs the range to capture: add `-p RANGE[@DOMAIN]`"),
        (CaptureRange::CudaProfilerApi, _) => Trigger::ProfilerApi,
        (CaptureRange::None, _) => Trigger::None,
    };
    let nonzero = |time: Option<Duration>| time.filter(|time| !time.is_zero());
    Ok(Capture {
        trigger,
        range_end: options.capture_range_end,
        delay: nonzero(options.delay),
        duration: nonzero(options.duration),
        kill: options.kill.0,
    })
}

/// A line for each flag that will have no effect.
fn notices(options: &Options) -> Vec<String> {
    let mut notices = Vec::new();
    if options.nvtx_capture.is_some() && options.capture_range != CaptureRange::Nvtx {
        notices.push("ignoring -p: it needs `-c nvtx`".into());
    }
    if options.pytorch.contains(&PyTorch::FunctionsTrace) {
        notices.push(
            "ignoring --pytorch=functions-trace: the stacks of CUDA calls name PyTorch's modules".into(),
        );
    }
    if operator_ranges(&options.pytorch).is_some() && !trace::asks_for(&options.trace, Lane::Nvtx) {
        notices.push("ignoring --pytorch: it needs `-t nvtx`".into());
    }
    let gpus = &options.gpu_metrics_devices;
    if !names_any(gpus, &["all", "cuda-visible", "none", "false"]) {
        notices
            .push(format!("ignoring --gpu-metrics-devices={gpus}: the GPUs that the job uses are sampled"));
    }
    notices.extend(options.stacks.notices());
    notices.extend(trace::notice(&options.trace));
    notices.extend(options.ignored.notices.iter().cloned());
    notices
}

/// A rank that cannot have its exports still runs, and the report can be exported later.
fn plan_exports(options: &Options, prepared: &Prepared) -> Result<Vec<Target>> {
    match exports::plan(&options.export, prepared.report(), options.force_overwrite) {
        Err(error) if prepared.must_run() => {
            if prepared.speaks_for_job() {
                let report = shell::quote_path(prepared.report());
                console::warning(format_args!(
                    "ignoring --export, so use `warplight export {report}` afterwards: {error:#}"
                ));
            }
            Ok(Vec::new())
        }
        planned => planned,
    }
}
