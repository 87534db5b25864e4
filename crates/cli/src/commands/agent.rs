//! The hidden command that serves a `--remote` client on a host.

use std::process::ExitCode;

use anyhow::Result;
use warplight_remote::agent;

use crate::stdout;

#[derive(clap::Args)]
pub struct Args {
    /// Print the version if it speaks this protocol, and do nothing else
    #[arg(long)]
    speaks: Option<u32>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let Some(theirs) = args.speaks else { return agent::run() };
    stdout::print(format!("{}\n", agent::version_for(theirs)?))?;
    Ok(ExitCode::SUCCESS)
}
