//! The flags for stacks and samples.

use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use warplight_core::config::{CallKinds, Sampling, Sources};

const HEADING: &str = "Stacks and samples";

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Which frames the stack of each launch, copy, synchronisation and allocation has
    #[arg(long, value_enum, default_value = "all", ignore_case = true, help_heading = HEADING)]
    stacks: Stacks,

    /// The calls that get native frames: all, none, or some of kernel, memory and sync
    #[arg(long, value_name = "KIND,...", value_parser = backtraces, help_heading = HEADING)]
    cudabacktrace: Option<Backtraces>,

    /// Whether CUDA calls get Python's frames
    #[arg(long, value_enum, ignore_case = true, help_heading = HEADING)]
    python_backtrace: Option<PythonBacktrace>,

    /// Sample the state and the stack of every thread of the job [default: process-tree]
    #[arg(short, long, value_enum, ignore_case = true, help_heading = HEADING)]
    sample: Option<Scope>,

    /// Whether samples have Python's frames. `true` turns the sampler on even with `-s none`
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true",
          value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = HEADING)]
    python_sampling: Option<bool>,

    /// Samples a second, up to 2000
    #[arg(long, value_name = "HZ", default_value_t = Sampling::DEFAULT.frequency, help_heading = HEADING,
          value_parser = clap::value_parser!(u32).range(1..=i64::from(Sampling::MAX_FREQUENCY)))]
    python_sampling_frequency: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Stacks {
    All,
    Python,
    Native,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum PythonBacktrace {
    #[value(aliases = ["true", "all"])]
    Cuda,
    #[value(alias = "false")]
    None,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scope {
    #[value(aliases = ["cpu", "true"])]
    ProcessTree,
    #[value(hide = true)]
    SystemWide,
    #[value(alias = "false")]
    None,
}

#[derive(Clone, Copy)]
struct Backtraces {
    kinds: CallKinds,
    /// Scripts ask for the stacks of slow calls alone, as in `kernel:80000`.
    has_threshold: bool,
}

fn backtraces(text: &str) -> Result<Backtraces, &'static str> {
    let mut kinds = CallKinds::NONE;
    for part in text.to_ascii_lowercase().split(',') {
        kinds = kinds.with(match part.split(':').next().unwrap_or_default().trim() {
            "all" | "true" => CallKinds::ALL,
            "kernel" => CallKinds::LAUNCHES,
            "memory" => CallKinds::MEMORY,
            "sync" => CallKinds::WAITS,
            "none" | "false" | "other" => CallKinds::NONE,
            _ => return Err("expected all, none, or some of kernel, memory and sync"),
        });
    }
    Ok(Backtraces { kinds, has_threshold: text.contains(':') })
}

impl Flags {
    /// The default sources, with what these flags choose.
    pub fn sources(&self) -> Sources {
        let has_python = matches!(self.stacks, Stacks::All | Stacks::Python)
            && self.python_backtrace != Some(PythonBacktrace::None);
        let has_native = matches!(self.stacks, Stacks::All | Stacks::Native);
        let native_kinds = self.cudabacktrace.map_or(CallKinds::ALL, |chosen| chosen.kinds);
        let is_sampled = self.sample != Some(Scope::None) || self.python_sampling == Some(true);
        Sources {
            python_stacks: if has_python { CallKinds::ALL } else { CallKinds::NONE },
            native_stacks: if has_native { native_kinds } else { CallKinds::NONE },
            sampling: is_sampled.then_some(Sampling {
                frequency: self.python_sampling_frequency,
                has_python: self.python_sampling != Some(false),
                ..Sampling::DEFAULT
            }),
            ..Sources::DEFAULT
        }
    }

    /// A line for each part of a flag that will have no effect.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if self.sample == Some(Scope::SystemWide) {
            notices.push("ignoring --sample=system-wide: only the job's own processes are sampled".into());
        }
        if self.cudabacktrace.is_some_and(|chosen| chosen.has_threshold) {
            notices.push(
                "ignoring the thresholds of --cudabacktrace: calls get a stack however short they are".into(),
            );
        }
        notices
    }
}
