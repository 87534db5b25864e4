//! `warplight export`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use warplight_analysis::flame::Weight;
use warplight_output::export::Error;

use crate::exports::{Target, Type, default_name, failure};
use crate::input;

#[derive(clap::Args)]
pub struct Args {
    /// What to write [default: by the extension of FILE]
    #[arg(
        short = 't',
        long = "type",
        value_name = "TYPE",
        value_enum,
        ignore_case = true,
        required_unless_present = "output"
    )]
    kind: Option<Type>,
    /// Where to write it; .gz compresses, and `-` is standard output [default: the input's name]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The time that a folded or pprof export gives each stack [default: gpu, or wall with no GPU work]
    #[arg(long, value_enum, ignore_case = true)]
    weight: Option<WeightName>,

    /// Replace an existing FILE
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    /// Say nothing on standard error but errors
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    inputs: input::Inputs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum WeightName {
    /// The GPU work that it launched
    Gpu,
    /// The GPU's idle time while the launching thread was in it
    Idle,
    /// The time of all threads
    Wall,
    /// Their time on a core
    Cpu,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let kind = args.kind.or_else(|| Type::of(args.output.as_deref()?)).context(
        "the output's name does not say what to write: add `-t perfetto`, `-t sqlite`, `-t kineto`, `-t folded` or \
         `-t pprof`, or end it in .pftrace, .sqlite, .json, .folded or .pprof",
    )?;
    ensure!(args.weight.is_none() || kind.is_of_stacks(), "--weight is only for `-t folded` and `-t pprof`");
    let weight =
        args.weight.map(|name| [Weight::Gpu, Weight::Idle, Weight::Wall, Weight::Cpu][name as usize]);
    let open = || {
        let reports = args.inputs.open()?;
        if !args.quiet {
            reports.iter().for_each(input::warn_reader);
        }
        anyhow::Ok(reports)
    };
    let target = |path| {
        let mut target = Target::check(kind, path, args.force_overwrite, &args.inputs.names)?;
        target.weight = weight;
        anyhow::Ok(target)
    };
    match &args.output {
        Some(path) if path == Path::new("-") => {
            match kind.stream(&open()?, weight, &std::env::temp_dir(), &mut io::stdout().lock()) {
                Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
                outcome => {
                    _ = outcome.map_err(|error| failure(error, "the export or its temporary files"))?
                }
            }
        }
        Some(path) => target(path.clone())?.write(&open()?, args.quiet)?,
        None => {
            let reports = open()?;
            target(default_name(&reports[0], kind))?.write(&reports, args.quiet)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
