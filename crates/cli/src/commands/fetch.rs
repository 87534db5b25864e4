//! `warplight fetch`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use warplight_launch::pattern;
use warplight_remote::Destination;
use warplight_remote::fetch::{self, job};
use warplight_report::Exit;

use crate::remote::{self, Flags};
use crate::{closing, console, stdout};

#[derive(clap::Args)]
#[command(
    mut_arg("remote", |flag| flag.required(true).help("The host that keeps the recording")),
    mut_arg("remote-dir", |flag| flag.hide(true))
)]
pub struct Args {
    /// The recording, as the broken run printed it [default: list those that the host keeps]
    #[arg(value_parser = job)]
    id: Option<String>,
    /// Write NAME.warplight
    #[arg(short, long, value_name = "NAME", default_value = pattern::DEFAULT)]
    output: OsString,
    /// Replace an existing report of that name
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    Ok(remote::conclude(fetch_or_list(args).map(|()| Exit::Code(0)), 1))
}

fn fetch_or_list(args: &Args) -> Result<()> {
    let remote = args.flags.remote();
    if let Some(job) = &args.id {
        let report = Destination::check(&args.output, args.force_overwrite.into(), &remote.host)?;
        closing::name_report(&fetch::fetch(&remote, job, report)?, |shown| {
            format!("warplight stats {shown}")
        });
        return Ok(());
    }
    let lines = fetch::list(&remote)?;
    if lines.is_empty() {
        console::notice(format_args!("{} keeps no recording", remote.host));
    }
    for line in lines {
        stdout::print(line + "\n")?;
    }
    Ok(())
}
