//! The `warplight` command.

mod causes;
mod closing;
mod commands;
mod console;
mod demo;
mod exports;
mod flags;
mod foreign;
mod input;
mod remote;
mod stdout;
mod tables;
mod wheel;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use warplight_host::nvml;

use self::closing::OWN_FAILURE;
use self::commands::*;
use self::remote::Replacing;

/// An NVIDIA GPU profiler that needs no privilege.
#[derive(Parser)]
#[command(version, args_override_self = true, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a command's CUDA and NVTX timeline
    #[command(after_help = example("warplight profile -o run python train.py"))]
    Profile(record::Args),
    /// Read each kernel's hardware counters, and say why it is slow
    #[command(after_help = example("warplight kernels -k regex:gemm -c 5 python train.py"))]
    Kernels(kernels::Args),
    /// Wait until the GPU's counters are free, then run a command
    #[command(after_help = example("warplight queue -- python read_counters.py"))]
    Queue(queue::Args),
    #[command(name = queue::gpus::PROBE, hide = true)]
    QueueProbe,
    #[command(name = kernels::PROBE, hide = true)]
    KernelsProbe(kernels::Question),
    /// Run a command that records nothing until `start`
    #[command(after_help = example("warplight launch --session-new web python server.py"))]
    Launch(record::Args),
    /// Begin recording a launched command
    #[command(after_help = example("warplight start --session web -o busy"))]
    Start(window::Start),
    /// Stop recording and write the report; the command runs on
    #[command(after_help = example("warplight stop --session web"))]
    Stop(window::Stop),
    /// Save the recent past of a flight recorder (profile --keep-last)
    #[command(after_help = example("warplight snapshot -o stall"))]
    Snapshot(snapshot::Args),
    /// Show what each process of a running job is doing, and which rank differs
    #[command(after_help = example("warplight now --watch"))]
    Now(now::Args),
    /// List your launched commands and flight recorders
    #[command(after_help = example("warplight sessions list"))]
    Sessions(sessions::Args),
    /// Stop recording a session, and end its command
    #[command(after_help = example("warplight shutdown --session web"))]
    Shutdown(shutdown::Args),
    /// Summarise a report as a table, CSV or JSON
    #[command(after_help = example("warplight stats run"))]
    Stats(stats::Args),
    /// Save other profilers' traces as a report, so that they need not be read again
    #[command(after_help = example("warplight import -o run trace.json.gz"))]
    Import(import::Args),
    /// Write a report for Perfetto, for SQLite or as a PyTorch trace
    #[command(after_help = example("warplight export -t perfetto run"))]
    Export(export::Args),
    /// Open the timeline in Perfetto
    #[command(after_help = example("warplight view --from 2s --to 3s run"))]
    View(view::Args),
    /// Say where the GPUs' time went, and what could be won back
    #[command(after_help = example("warplight analyze --html run.html run"))]
    Analyze(analyze::Args),
    /// Say what got slower or faster between two runs
    #[command(after_help = example("warplight diff --fail-above 5 before after"))]
    Diff(diff::Args),
    /// Print the variables that make a process record with no launcher
    #[command(after_help = example("warplight env -o run"))]
    Env(env::Args),
    /// Check a Compose or AI Workbench project, and write an override that records
    #[command(after_help = example("warplight compose"))]
    Compose(compose::Args),
    /// Profile a built-in workload
    #[command(after_help = example("warplight demo -o demo"))]
    Demo(record::Options),
    /// Find out whether tracing and counters work here, and if not, why
    #[command(after_help = example("warplight doctor"))]
    Doctor(doctor::Args),
    /// With -e, the same as doctor
    #[command(after_help = example("warplight status -e"))]
    Status(doctor::Status),
    /// Name the likely causes in any GPU profiler's output
    #[command(after_help = example("warplight explain job.log"))]
    Explain(explain::Args),
    /// Bring back a recording that a broken `--remote` run left on its host
    #[command(after_help = example("warplight fetch --remote gpu-host"))]
    Fetch(fetch::Args),
    /// Print a script that completes warplight's commands and flags in a shell
    #[command(after_help = example("warplight completions bash"))]
    Completions(shell_help::Args),
    /// Print the manual page, for `man -l -`
    #[command(after_help = example("warplight manual | man -l -"))]
    Manual,
    #[command(name = warplight_remote::agent::AGENT, hide = true)]
    RemoteAgent(agent::Args),
    #[command(name = doctor::PROBE, hide = true, subcommand)]
    DoctorProbe(doctor::Probe),
    #[command(name = python::COMMAND, hide = true, subcommand)]
    PythonSupport(python::Command),
    #[command(name = python::ATTEND, hide = true)]
    PythonAttend(record::Attend),
    #[command(name = nvml::sampler::COMMAND, hide = true)]
    NvmlSampler,
    #[command(name = demo::WORKLOAD, hide = true)]
    DemoWorkload,
}

fn example(command: &str) -> String {
    format!("Example:\n  {command}")
}

impl Command {
    /// What it may replace on this machine when it runs on another.
    fn replacing(&self, is_forced: bool) -> anyhow::Result<Replacing> {
        let Self::Kernels(args) = self else {
            return Ok(Replacing { report: is_forced.into(), file: doctor::EARLIER_FACTS });
        };
        kernels::check_force(args)?;
        Ok(Replacing { report: kernels::overwrite(args), file: kernels::destination::replace(is_forced) })
    }

    /// Whether it neither records nor examines this machine.
    fn suits_a_client(&self) -> bool {
        match self {
            Self::Doctor(args) => args.from.is_some(),
            Self::Stats(_) | Self::Export(_) | Self::View(_) | Self::Analyze(_) | Self::Diff(_) => true,
            Self::Import(_) | Self::Explain(_) | Self::Fetch(_) | Self::Completions(_) | Self::Manual => true,
            Self::PythonSupport(command) => matches!(
                command,
                python::Command::Open { .. } | python::Command::Describe(_) | python::Command::Table { .. }
            ),
            Self::Kernels(args) => args.import.is_some(),
            _ => false,
        }
    }
}

fn main() -> ExitCode {
    wheel::offer_cupti();
    console::show_log_messages();
    let parser = foreign::refuse_misplaced(remote::augment(Cli::command()));
    let words = foreign::pass_on_local_rank(std::env::args_os().collect());
    let parsed = parser.clone().try_get_matches_from(&words);
    let parsed = parsed.and_then(|given| Ok((Cli::from_arg_matches(&given)?, given)));
    let command = match parsed {
        Ok((cli, given)) => {
            match remote::intercept(&parser, &given, |is_forced| cli.command.replacing(is_forced)) {
                Some(status) => return status,
                None => cli.command,
            }
        }
        Err(error) => {
            let _ = error.print();
            // A command that passes on its program's exit status must not mimic one of its own.
            let wrappers = ["profile", "launch", "kernels", "queue"];
            let wraps_a_program = words.get(1).is_some_and(|word| wrappers.iter().any(|it| word == it));
            return if wraps_a_program && error.use_stderr() { OWN_FAILURE } else { error.exit_code() as u8 }
                .into();
        }
    };
    if !cfg!(target_os = "linux") && !command.suits_a_client() {
        console::error(
            "this needs Linux; from here, add `--remote HOST` to profile, kernels, doctor or demo",
        );
        return ExitCode::FAILURE;
    }
    let (outcome, failure) = match command {
        Command::Profile(args) => (record::profile(args), OWN_FAILURE),
        Command::Kernels(args) => (kernels::run(&args), OWN_FAILURE),
        Command::Queue(args) => (queue::run(&args), OWN_FAILURE),
        Command::QueueProbe => (Ok(queue::gpus::answer()), 1),
        Command::KernelsProbe(question) => (question.run(), 1),
        Command::Launch(args) => (record::launch(args), OWN_FAILURE),
        Command::Start(args) => (window::start(&args), 1),
        Command::Stop(args) => (window::stop(&args), 1),
        Command::Snapshot(args) => (snapshot::run(&args), 1),
        Command::Now(args) => (now::run(&args), 1),
        Command::Sessions(args) => (sessions::list(&args), 1),
        Command::Shutdown(args) => (shutdown::run(&args), 1),
        Command::Stats(args) => (stats::run(&args), 1),
        Command::Import(args) => (import::run(&args), 1),
        Command::Export(args) => (export::run(&args), 1),
        Command::View(args) => (view::run(&args), 1),
        Command::Analyze(args) => (analyze::run(&args), 1),
        Command::Diff(args) => (diff::run(&args), 1),
        Command::Env(args) => (env::run(&args), 1),
        Command::Compose(args) => (compose::run(&args), 1),
        Command::Demo(options) => (record::demo(&options), 1),
        Command::Doctor(args) | Command::Status(doctor::Status { args, .. }) => (doctor::run(&args), 1),
        Command::Explain(args) => (explain::run(&args), 1),
        Command::Fetch(args) => (fetch::run(&args), 1),
        Command::Completions(args) => (shell_help::completions(&parser, &args), 1),
        Command::Manual => (shell_help::manual(&parser), 1),
        Command::RemoteAgent(args) => (agent::run(&args), 1),
        Command::DoctorProbe(probe) => (probe.run(), 1),
        Command::PythonSupport(command) => (python::run(command), 1),
        Command::PythonAttend(args) => (record::attend(args), 1),
        Command::NvmlSampler => {
            nvml::sampler::run();
            (Ok(ExitCode::SUCCESS), 1)
        }
        Command::DemoWorkload => (demo::workload(), 1),
    };
    outcome.unwrap_or_else(|error| {
        console::error(format_args!("{error:#}"));
        failure.into()
    })
}
