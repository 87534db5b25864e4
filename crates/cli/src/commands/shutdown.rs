//! `warplight shutdown`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use warplight_core::shell;
use warplight_core::units::parse_duration;
use warplight_launch::session::group::Group;
use warplight_launch::session::registry::Kind;
use warplight_launch::session::{shutdown, window};

use crate::flags::{Kill, Which, kill};
use crate::{closing, console};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// The signal for the program: sigterm, sigkill, a number, or none to leave it running
    #[arg(long, value_name = "SIGNAL", default_value = "sigterm", value_parser = kill)]
    kill: Kill,
    /// How long to wait for the program to end
    #[arg(long, value_name = "TIME", default_value = "30", value_parser = parse_duration)]
    timeout: Duration,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let group = Group::find(args.which.name(), None)?;
    let name = group.name();
    let is_on_demand = group.about().kind == Kind::OnDemand;
    if args.kill.0.is_none() && !is_on_demand {
        bail!(
            "the session {name} records for as long as its program runs, so `--kill none` would do nothing"
        );
    }
    if is_on_demand && let Some(saved) = window::stop(&group, None)? {
        closing::show_window(&saved)?;
    }
    let Some(signal) = args.kill.0 else {
        shutdown::detach(&group)?;
        console::notice(format_args!("the session {name} has ended, and its program runs on unrecorded"));
        return Ok(ExitCode::SUCCESS);
    };

    shutdown::end_program(&group, signal, args.timeout)?;
    let reports: Vec<String> =
        group.reports().iter().map(|it| shell::quote_path(&shell::relative(it))).collect();
    let reports = match &reports[..] {
        _ if is_on_demand => String::new(),
        [only] => format!("; its report is {only}"),
        several => format!("; its reports are {}", several.join(", ")),
    };
    console::notice(format_args!("the session {name} has ended{reports}"));
    Ok(ExitCode::SUCCESS)
}
