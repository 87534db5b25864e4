//! `warplight export`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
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
    /// Replace an existing FILE
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    /// Say nothing on standard error but errors
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    inputs: input::Inputs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let kind = args.kind.or_else(|| Type::of(args.output.as_deref()?)).context(
        "the output's name does not say what to write: add `-t perfetto`, `-t sqlite` or `-t kineto`, \
         or end it in .pftrace, .sqlite or .json",
    )?;
    let open = || {
        let reports = args.inputs.open()?;
        if !args.quiet {
            reports.iter().for_each(input::warn_reader);
        }
        anyhow::Ok(reports)
    };
    let target = |path| Target::check(kind, path, args.force_overwrite, &args.inputs.names);
    match &args.output {
        Some(path) if path == Path::new("-") => {
            match kind.stream(&open()?, &std::env::temp_dir(), &mut io::stdout().lock()) {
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
