//! `warplight start` and `stop`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::builder::BoolishValueParser;
use warplight_core::shell;
use warplight_core::text::long_duration;
use warplight_core::units::parse_duration;
use warplight_launch::session::window::{self, Request};

use crate::flags::Which;
use crate::foreign::{AtLaunch, Ignored, Timeline};
use crate::{closing, console, exports};

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    which: Which,
    /// Write NAME.warplight, with the patterns of `profile` [default: the launcher's -o, or report%n]
    #[arg(short, long, value_name = "NAME")]
    output: Option<OsString>,
    /// Replace an existing report of that name
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    /// Wait this long, and then stop
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Have `stop` print the summaries of `warplight stats` on standard output
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    stats: bool,
    /// Have `stop` also write NAME.pftrace, NAME.sqlite or NAME.json: perfetto, sqlite, kineto or none
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', ignore_case = true, value_parser = exports::PROFILE_TYPES, hide_possible_values = true)]
    export: Vec<String>,
    #[command(flatten)]
    ignored: Ignored<Timeline>,
    #[command(flatten)]
    too_late: Ignored<AtLaunch>,
}

#[derive(clap::Args)]
pub struct Stop {
    #[command(flatten)]
    which: Which,
    /// How long the processes get to hand over their records [default: until none has come for 5 s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

pub fn start(args: &Start) -> Result<ExitCode> {
    let group = window::find_on_demand(args.which.name())?;
    args.ignored.notices.iter().chain(&args.too_late.notices).for_each(console::notice);
    let request = Request {
        output: args.output.clone(),
        overwrite: args.force_overwrite,
        stats: args.stats,
        export: args.export.clone(),
    };
    let opened = window::start(&group, &request, |types, report, overwrite| {
        exports::plan(types, report, overwrite).map(drop)
    })?;

    let name = group.name();
    let shown = shell::quote_path(&opened.shown);
    let Some(duration) = args.duration else {
        console::notice(format_args!(
            "recording {name} into {shown}; `warplight stop --session {name}` writes it"
        ));
        return Ok(ExitCode::SUCCESS);
    };
    console::notice(format_args!(
        "recording {name} into {shown} for {}",
        long_duration(duration.as_nanos() as i64)
    ));
    let began = Instant::now();
    while opened.is_open() && group.is_alive() && began.elapsed() < duration {
        std::thread::sleep(duration.saturating_sub(began.elapsed()).min(POLL));
    }
    let saved = if opened.is_open() { window::stop(&group, None)? } else { None };
    match saved {
        Some(saved) => closing::show_window(&saved)?,
        None => console::notice("the window was closed sooner, by `stop` or by the program's end"),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn stop(args: &Stop) -> Result<ExitCode> {
    let group = window::find_on_demand(args.which.name())?;
    let Some(saved) = window::stop(&group, args.timeout)? else {
        bail!("the session {} is not recording; `warplight start -o NAME` begins", group.name());
    };
    closing::show_window(&saved)?;
    Ok(ExitCode::SUCCESS)
}
