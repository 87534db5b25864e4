//! `warplight snapshot`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use warplight_core::units::parse_duration;
use warplight_launch::session::registry::Kind;
use warplight_launch::session::snapshot;
use warplight_report::KnownExits;

use crate::closing;
use crate::flags::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Write NAME.warplight, with the patterns of `profile` [default: REPORT-snapshot%n, beside the report]
    #[arg(short, long, value_name = "NAME")]
    output: Option<OsString>,
    /// Replace an existing report of that name
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    /// How long the processes get to hand over their records [default: until none has come for 5 s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let job = args.target.find(Some(Kind::FlightRecorder))?;
    let saved = snapshot::save(job, args.output.clone(), args.force_overwrite, args.timeout)?;
    closing::show_saved(&saved, &KnownExits::default())?;
    Ok(ExitCode::SUCCESS)
}
