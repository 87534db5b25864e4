//! Flags that scripts pass to other profilers. They parse, so that the scripts run, and each one
//! that asks for something that warplight does not do gets a line.

use std::marker::PhantomData;

use clap::{Arg, ArgMatches, Command};

/// A flag, its letter, the values that describe what we do anyway, and what happens otherwise.
type Flag = (&'static str, Option<char>, &'static [&'static str], &'static str);

const OFF: &[&str] = &["none", "false"];
const ONE_RATE: &str = "`--python-sampling-frequency` sets the rate of all samples";

const NO_PAGE_FAULTS: &str = "page faults are not recorded";
const ALL_DOMAINS: &str = "every NVTX domain is recorded";

const TIMELINE_FLAGS: &[Flag] = &[
    ("sampling-period", None, &[], ONE_RATE),
    ("sampling-frequency", None, &[], ONE_RATE),
    ("cpuctxsw", None, OFF, "context switches are not recorded"),
    ("gpuctxsw", None, OFF, "context switches are not recorded"),
    ("stop-on-exit", Some('x'), &["true"], "recording ends when the job does"),
    ("show-output", Some('w'), &["true"], "the program always keeps its output"),
    ("inherit-environment", Some('n'), &["true"], "the program always inherits the environment"),
    ("trace-fork-before-exec", None, &["true"], "forked children are always recorded"),
    ("cuda-event-trace", None, &["false", "auto"], "the completion of CUDA events is not recorded"),
    ("cuda-trace-all-apis", None, OFF, "calls that only read a variable are left out"),
    ("cuda-um-cpu-page-faults", None, OFF, NO_PAGE_FAULTS),
    ("cuda-um-gpu-page-faults", None, OFF, NO_PAGE_FAULTS),
    (
        "backtrace",
        Some('b'),
        &["auto", "dwarf", "none"],
        "native stacks are unwound by their exception tables",
    ),
    ("resolve-symbols", None, &["true", "false"], "native frames are always named"),
    ("gpu-metrics-frequency", None, &[], "GPUs are sampled five times a second"),
    ("gpu-metrics-set", None, &[], "all that NVML offers is sampled"),
    ("nic-metrics", None, OFF, "network adapters are not sampled"),
    ("osrt-threshold", None, &[], "system calls are not recorded"),
    ("mpi-impl", None, &[], "MPI calls are not recorded"),
    ("nvtx-domain-include", None, &[], ALL_DOMAINS),
    ("nvtx-domain-exclude", None, &[], ALL_DOMAINS),
];

const FOR_LAUNCH: &str = "give it to `warplight launch`, which decides that for the whole session";

const LAUNCH_FLAGS: &[Flag] = &[
    ("sample", Some('s'), &[], FOR_LAUNCH),
    ("python-sampling", None, &[], FOR_LAUNCH),
    ("python-sampling-frequency", None, &[], FOR_LAUNCH),
    ("cudabacktrace", None, &[], FOR_LAUNCH),
    ("pytorch", None, OFF, FOR_LAUNCH),
    ("gpu-metrics-devices", None, &["all", "cuda-visible"], FOR_LAUNCH),
    ("python-backtrace", None, &[], FOR_LAUNCH),
];

const COUNTER_FLAGS: &[Flag] = &[
    ("target-processes", None, &["all"], "every process of the command is counted"),
    ("clock-control", None, &["none"], "clocks are left alone; `sudo nvidia-smi -lgc MHZ` holds them still"),
    ("cache-control", None, &["none"], "caches are not flushed, so later passes may find their data there"),
    ("import-source", None, &["no", "off", "false", "0"], "warplight has no figures by source line"),
    ("graph-profiling", None, &["none"], "graph launches are skipped"),
    (
        "kill",
        None,
        &["no", "off", "false", "0"],
        "the program runs to its end, at full speed once -c is reached",
    ),
    ("print-summary", None, &["none"], "`--page summary` has an entry for each kernel"),
    ("print-details", None, &["header", "all"], "`--page details` shows every figure"),
];

pub trait FlagTable {
    const FLAGS: &[Flag];
}

/// The flags of profilers that record a timeline.
pub struct Timeline;

impl FlagTable for Timeline {
    const FLAGS: &[Flag] = TIMELINE_FLAGS;
}

/// The flags that scripts give to `start`, and that warplight takes only as a program is launched.
pub struct AtLaunch;

impl FlagTable for AtLaunch {
    const FLAGS: &[Flag] = LAUNCH_FLAGS;
}

/// The flags of profilers that read counters.
pub struct Counters;

impl FlagTable for Counters {
    const FLAGS: &[Flag] = COUNTER_FLAGS;
}

pub struct Ignored<T> {
    /// One for each flag that asks for more than warplight does.
    pub notices: Vec<String>,
    table: PhantomData<T>,
}

impl<T: FlagTable> clap::FromArgMatches for Ignored<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let notice = |&(flag, _, harmless, instead): &Flag| {
            let value = matches.get_one::<String>(flag)?;
            let asks_for_more = !harmless.iter().any(|harmless| value.eq_ignore_ascii_case(harmless));
            asks_for_more.then(|| format!("ignoring --{flag}={value}: {instead}"))
        };
        Ok(Self { notices: T::FLAGS.iter().filter_map(notice).collect(), table: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|fresh| *self = fresh)
    }
}

impl<T: FlagTable> clap::Args for Ignored<T> {
    fn augment_args(command: Command) -> Command {
        command.args(
            T::FLAGS.iter().map(|&(flag, letter, ..)| Arg::new(flag).long(flag).short(letter).hide(true)),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
