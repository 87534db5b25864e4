//! `warplight diff`: what changed between two runs.

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use warplight_analysis::diff::{Change, Diff, Verdict, analyze_both};
use warplight_output::diff as shown;

use crate::flags::Step;
use crate::stdout::print;
use crate::{console, input};

/// The width of text that goes to a file or a pipe.
const WIDE: usize = 160;
const USAGE: u8 = 2;

#[derive(clap::Args)]
#[command(mut_arg("names", two_inputs), override_usage = "warplight diff [OPTIONS] BEFORE AFTER")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for a pull request or a job's summary
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Exit with 1 if the step, or with no steps the run, got slower by more than this and beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// What --fail-above limits
    #[arg(long, value_enum, default_value = "elapsed", requires = "fail_above", ignore_case = true)]
    fail_on: Gated,
    /// List every kernel and range, changed or not
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    step: Step,
    #[command(flatten)]
    inputs: input::Inputs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Gated {
    /// The step's or, with no steps, the run's
    Elapsed,
    /// The time in which the GPUs were busy
    GpuTime,
    /// The peak of GPU memory
    Memory,
}

fn two_inputs(names: clap::Arg) -> clap::Arg {
    names.help("BEFORE and AFTER: each a report, an Nsight Systems SQLite export, a PyTorch trace or a folder of them")
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("expected a percentage, such as 5 or 2.5")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let names = &args.inputs.names;
    if names.len() != 2 {
        console::error(format_args!(
            "diff takes two inputs, BEFORE and AFTER, and was given {}",
            names.len()
        ));
        return Ok(USAGE.into());
    }
    let reports = args.inputs.open_as_timelines_of(1)?;
    reports.iter().for_each(input::warn_reader);
    let runs = analyze_both([&reports[0], &reports[1]], args.step.choice())?;
    let needs_gpu = match args.fail_on {
        Gated::Elapsed => runs.iter().any(|run| run.cpu.is_none()),
        Gated::GpuTime => true,
        Gated::Memory => false,
    };
    for (run, name) in runs.iter().zip(names) {
        // A run that recorded nothing must not pass for a fast one.
        if needs_gpu && run.gpus.iter().all(|gpu| gpu.whole.busy() == 0) {
            let why = if run.counted.is_empty() {
                ""
            } else {
                ", only kernel counters; `warplight profile` records a timeline"
            };
            bail!("{} has no GPU work to compare{why}", name.display());
        }
        if args.fail_on == Gated::Memory && run.memory_peak.is_none() {
            bail!("{} has no allocations of GPU memory to compare", name.display());
        }
        args.step.check(run).with_context(|| name.display().to_string())?;
    }
    let diff = Diff::new(&runs, args.step.whole);
    print(match (args.json, args.markdown) {
        (true, _) => shown::json(&diff),
        (_, true) => shown::markdown(&diff, args.all),
        _ => shown::text(&diff, console::width(io::stdout(), WIDE), args.all),
    })?;
    let passes = args.fail_above.is_none_or(|limit| is_within(&diff, args.fail_on, limit));
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_memory_within(diff: &Diff, limit: f64) -> bool {
    match diff.memory_percent() {
        Some(rise) if rise <= limit => return true,
        Some(rise) => console::error(format_args!(
            "The peak of GPU memory rose by {rise:.2}%, more than the {limit}% allowed"
        )),
        None => console::error("The runs' figures of memory are of different kinds, and cannot be compared"),
    }
    false
}

/// Whether the gate passes. It prints an error if not, and a warning if noise leaves the answer in doubt.
fn is_within(diff: &Diff, gated: Gated, limit: f64) -> bool {
    let (what, change) = match gated {
        Gated::Elapsed => (diff.subject(), &diff.elapsed),
        Gated::GpuTime => ("GPU time", &diff.gpu_time),
        Gated::Memory => return is_memory_within(diff, limit),
    };
    let (rise, noise) = (change.percent().unwrap_or(0.0), change.noise_percent());
    if diff.lacks_noise() {
        console::say("warning: one measurement cannot show the noise; record several steps");
    }
    let fails = |what: &str, change: &Change| {
        let rise = change.percent().unwrap_or(0.0);
        let is_past_limit = rise > limit && change.verdict() == Verdict::Slower;
        if is_past_limit {
            console::error(format_args!("{what} rose by {rise:.2}%, more than the {limit}% allowed"));
        }
        is_past_limit
    };
    if fails(what, change) {
        return false;
    }
    let others = if gated == Gated::Elapsed { &diff.other_elapsed[..] } else { &[] };
    for (what, change) in others {
        if fails(what, change) {
            return false;
        }
        let rise = change.percent().unwrap_or(0.0);
        if rise > limit && noise <= limit {
            let noise = change.noise_percent();
            console::say(format_args!(
                "warning: {what} rose by {rise:.1}%, but its noise of ±{noise:.1}% is too wide to judge that; record more steps"
            ));
        }
    }
    // Even a fall may hide a rise past the limit, unless it is far enough from it.
    if noise > limit && rise + noise > limit {
        console::say(format_args!(
            "warning: the noise of ±{noise:.1}% is too wide to judge a limit of {limit}%, and the change was {rise:+.1}%; \
             record more steps"
        ));
    }
    true
}
