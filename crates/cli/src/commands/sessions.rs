//! `warplight sessions list`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use warplight_core::shell;
use warplight_core::text::{for_terminal, long_duration};
use warplight_launch::session::group::Group;
use warplight_launch::session::registry::Kind;
use warplight_launch::session::window;
use warplight_log::clock;
use warplight_output::grid::{Align, Grid};
use warplight_output::json::pretty;
use warplight_report::logs;

use crate::console;
use crate::stdout::print;

#[derive(clap::Args)]
pub struct Args {
    /// What to do
    #[arg(value_parser = ["list"], default_value = "list")]
    action: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn list(args: &Args) -> Result<ExitCode> {
    let sessions = Group::running()?;
    let mut objects = Vec::new();
    let mut rows = vec![["NAME", "STATE", "PID", "PROCESSES", "AGE", "COMMAND", "REPORT"].map(String::from)];
    for session in &sessions {
        let (about, members) = (session.about(), session.members());
        let has_launcher = session.first().has_launcher();
        let (state, report) = match (about.kind, members.iter().find_map(window::pending_report)) {
            (Kind::OnDemand, None) => ("armed", None),
            (Kind::OnDemand, Some((report, is_open))) => {
                (if is_open { "recording" } else { "unsaved" }, Some(report))
            }
            (Kind::FlightRecorder, _) => ("flight-recorder", Some(about.report.clone().into())),
            (Kind::WholeRun, _) => ("recording", Some(about.report.clone().into())),
        };
        let processes = members.iter().flat_map(|it| logs::alive(it.logs())).count();
        let ranks: std::collections::BTreeSet<u32> = members.iter().filter_map(|it| it.about.rank).collect();
        objects.push(json!({
            "name": about.name, "kind": about.kind, "state": state, "command": about.run.command,
            "pid": about.run.pid, "launcher_pid": has_launcher.then_some(about.launcher_pid),
            "began_ns": about.run.began_ns, "processes": processes, "ranks": ranks,
            "report": report.as_ref().map(|report| report.to_string_lossy()),
        }));
        rows.push([
            about.name.clone(),
            format!("{state}{}", if has_launcher { "" } else { " (no launcher)" }),
            about.run.pid.to_string(),
            processes.to_string(),
            long_duration(clock::realtime() - about.run.began_ns),
            about.run.command.clone(),
            report.map(|report| shell::relative(&report).to_string_lossy().into_owned()).unwrap_or_default(),
        ]);
    }
    if args.json {
        print(pretty(&json!({ "sessions": objects })))?;
    } else if sessions.is_empty() {
        console::notice("no session of yours is running on this machine");
    } else {
        let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| for_terminal(cell))).collect();
        print(Grid::new(0, [(Align::Left, 0); 7]).lines(&rows))?;
    }
    Ok(ExitCode::SUCCESS)
}
