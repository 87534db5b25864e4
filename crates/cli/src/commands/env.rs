//! `warplight env`: the variables that make a process record itself with no launcher.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use serde_json::Value;
use warplight_core::config::{Config, Sources};
use warplight_core::shell;
use warplight_core::text::counted;
use warplight_launch::plan::{Lane, cupti_path};
use warplight_launch::standing::{self, Standing, as_text};
use warplight_output::json::pretty;
use warplight_report::KnownExits;

use crate::flags::{FLUSH_DEFAULT, flush_interval, lane};
use crate::{console, input};

#[derive(clap::Args)]
pub struct Args {
    /// Record into NAME.warplight. A report that exists is added to
    #[arg(short, long, value_name = "NAME")]
    output: OsString,
    /// Replace an existing report of that name
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    /// How to print the variables
    #[arg(long, value_enum, default_value = "shell", ignore_case = true)]
    format: Format,
    /// What to record
    #[arg(
        short,
        long, value_parser = lane(), value_name = "LIST",
        value_delimiter = ',',
        default_value = "cuda,nvtx",
        ignore_case = true
    )]
    trace: Vec<Lane>,
    /// The report's path as the process will see it, in its pod or container
    #[arg(long, value_name = "PATH")]
    seen_as: Option<PathBuf>,
    /// Let every user who can reach the report record into it
    #[arg(long)]
    any_user: bool,
    /// How often to collect CUPTI's records, which bounds what a kill loses
    #[arg(long, value_name = "MS", default_value = FLUSH_DEFAULT, value_parser = flush_interval)]
    cuda_flush_interval: Duration,
    /// The CUPTI library to use, in place of a search
    #[arg(long, value_name = "FILE", env = "WARPLIGHT_CUPTI", value_parser = clap::value_parser!(OsString))]
    cupti: Option<OsString>,
    /// Print nothing: the processes have ended, so convert the logs of other hosts and containers too
    #[arg(long, conflicts_with_all = ["force_overwrite", "format", "seen_as", "any_user"])]
    finish: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// For `eval`
    Shell,
    /// For `docker run --env-file`
    Dotenv,
    /// For a Jupyter kernel's `env`, or Ray's `env_vars`
    Json,
    /// For `systemctl edit`
    Systemd,
    /// For a container in a pod
    Kubernetes,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.finish {
        return finish(Path::new(&args.output));
    }
    if args.seen_as.as_ref().is_some_and(|path| path.is_relative()) {
        bail!("--seen-as needs an absolute path, such as /profiles/run.warplight");
    }
    let texts = [Some(&*args.output), args.seen_as.as_deref().map(Path::as_os_str), args.cupti.as_deref()];
    texts.into_iter().flatten().try_for_each(|text| as_text(text).map(drop))?;
    let standing = Standing::create(&args.output, args.force_overwrite)?;
    if args.any_user {
        standing.open_to_all_users()?;
    }
    let traces = |lane| args.trace.contains(&lane);
    let variables = standing.variables(Config {
        sources: Sources { cuda: traces(Lane::Cuda), nvtx: traces(Lane::Nvtx), ..Sources::DEFAULT },
        flush_interval: args.cuda_flush_interval,
        cupti: args.cupti.as_deref().and_then(cupti_path),
        ..Config::new(args.seen_as.clone().unwrap_or_else(|| standing.report.clone()))
    })?;
    let pairs = variables.iter().map(|(name, value)| Ok((as_text(name)?, as_text(value)?)));
    let pairs = pairs.collect::<Result<Vec<_>>>()?;
    io::stdout().write_all(args.format.render(&pairs).as_bytes())?;
    let shown = shell::quote_path(&standing.shown);
    console::notice(format_args!(
        "processes that start with these variables record into {shown}; read it at any time with `warplight stats {shown}`"
    ));
    Ok(ExitCode::SUCCESS)
}

impl Format {
    fn render(self, pairs: &[(&str, &str)]) -> String {
        let quoted = |text: &str| Value::from(text).to_string();
        let lines = |head: &str, line: &dyn Fn(&str, &str) -> String| {
            pairs.iter().fold(head.to_owned(), |text, (name, value)| text + &line(name, value) + "\n")
        };
        match self {
            Self::Shell => lines("", &|name, value| format!("export {name}={}", shell::quote(value))),
            Self::Dotenv => lines("", &|name, value| format!("{name}={value}")),
            Self::Json => pretty(&pairs.iter().copied().collect::<Value>()),
            Self::Systemd => lines("[Service]\n", &|name, value| {
                format!("Environment={}", quoted(&format!("{name}={}", value.replace('%', "%%"))))
            }),
            Self::Kubernetes => lines("env:\n", &|name, value| {
                format!("  - name: {name}\n    value: {}", quoted(&value.replace('$', "$$")))
            }),
        }
    }
}

fn finish(name: &Path) -> Result<ExitCode> {
    let report = input::open(name, &KnownExits { writers_ended: true, ..KnownExits::default() })?;
    input::warn_reader(&report);
    let left = report.processes.iter().filter(|process| report.is_read_in_place(process)).count() as u64;
    let (all, shown) = (report.processes.len() as u64, shell::quote_path(report.folder()));
    if left > 0 {
        bail!(
            "{} of {shown} cannot be converted yet: still in use, or in a read-only folder",
            counted(left, "log", "logs")
        );
    }
    standing::return_staged_logs(report.folder());
    console::notice(format_args!("{shown} holds {}, all as Parquet", counted(all, "process", "processes")));
    Ok(ExitCode::SUCCESS)
}
