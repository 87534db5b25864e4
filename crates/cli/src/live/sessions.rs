//! `warplight sessions list` and `shutdown`, and finding the job that a command is meant for.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal};
use serde_json::json;
use warplight_analysis::text::for_terminal;
use warplight_log::{Liveness, clock};
use warplight_report::folder;

use super::group::{self, Group};
use super::registry::{self, Kind, Session};
use super::{Which, logs, save, span, window};
use crate::input::seconds;
use crate::stdout::print;
use crate::{console, profile};

#[derive(clap::Args)]
pub struct Args {
    /// What to do
    #[arg(value_parser = ["list"], default_value = "list")]
    action: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Shutdown {
    #[command(flatten)]
    which: Which,
    /// The signal for the program: sigterm, sigkill, a number, or none to leave it running
    #[arg(long, value_name = "SIGNAL", default_value = "sigterm", value_parser = profile::kill)]
    kill: profile::Kill,
    /// How long to wait for the program to end
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    timeout: Duration,
}

/// A session, or a report that is being recorded.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    which: Which,
    /// A report that is being recorded, here or by other nodes, in place of a session
    #[arg(value_name = "REPORT", conflicts_with = "session")]
    report: Option<PathBuf>,
}

pub struct Job {
    /// Those that have the logs: one, unless each rank of a session has its own.
    pub reports: Vec<PathBuf>,
    pub session: Option<Group>,
}

impl Target {
    /// With nothing named and no session, it is the one report in this folder that has running processes.
    pub fn find(&self, wanted: Option<Kind>) -> Result<Job> {
        if let Some(name) = &self.report {
            return Job::of_report(name).or_else(|error| {
                let mut sessions = Group::running().unwrap_or_default().into_iter();
                sessions.find(|it| Path::new(&it.about().name) == name).map(Job::of_session).ok_or(error)
            });
        }
        let mut sessions = Group::running()?;
        if self.which.session.is_none() {
            // The ranks of a job may have been given a name each, and still share one report.
            let mut reports = std::collections::HashSet::new();
            sessions.retain(|session| reports.insert(session.about().report.clone()));
        }
        let is_alone = sessions.is_empty() && self.which.session.is_none();
        let session = group::choose(sessions, self.which.session.as_deref(), wanted);
        if let Some(error) = session.as_ref().err().filter(|_| is_alone) {
            let here = fs::read_dir(".")
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| PathBuf::from(entry.file_name()));
            let reports = here.filter(|path| path.extension().is_some_and(|it| it == folder::EXTENSION));
            let mut running = reports.filter(|report| logs::all(report).any(|log| log.state().is_alive()));
            return match (running.next(), running.next()) {
                (Some(only), None) => Job::of_report(&only),
                (Some(first), Some(_)) => {
                    bail!(
                        "several reports here are being recorded; name one, such as {}",
                        console::shell_word(&first)
                    )
                }
                (None, _) => bail!("{error:#}; or name a report that is being recorded"),
            };
        }
        session.map(Job::of_session)
    }
}

impl Job {
    fn of_session(session: Group) -> Self {
        Self { reports: session.reports(), session: Some(session) }
    }

    fn of_report(name: &Path) -> Result<Self> {
        let names = [name.to_owned(), folder::named(name)];
        for closed in
            names.iter().flat_map(|report| [report.clone()].into_iter().chain(logs::folders(report)))
        {
            if fs::read_dir(&closed).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
                bail!(
                    "{} is closed to you; only a program's owner can read it while it runs",
                    closed.display()
                );
            }
        }
        let Some(report) = names.into_iter().find(|report| folder::is_report(report)) else {
            let name = console::shell_word(name);
            bail!(
                "{name} is neither a warplight report nor a session; `warplight sessions list` shows those"
            );
        };
        if logs::paths(&report).is_empty() {
            let shown = console::shell_word(&report);
            bail!(
                "nothing is recording into {shown}: its job has ended, or has not called CUDA or NVTX yet; \
                 `warplight stats {shown}` reads what it holds"
            );
        }
        Ok(Self { reports: vec![std::path::absolute(report)?], session: None })
    }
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
        let processes =
            members.iter().flat_map(|it| logs::all(it.logs())).filter(|log| log.state().is_alive()).count();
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
            span(clock::realtime() - about.run.began_ns),
            about.run.command.clone(),
            report.map(|report| save::shown(&report).to_string_lossy().into_owned()).unwrap_or_default(),
        ]);
    }
    if args.json {
        print(format!("{:#}\n", json!({ "sessions": objects })))?;
    } else if sessions.is_empty() {
        console::notice("no session of yours is running on this machine");
    } else {
        let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| for_terminal(cell))).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in &rows {
            let cells: Vec<String> =
                (0..).zip(row).map(|(column, cell)| format!("{cell:0$}", width(column))).collect();
            print(format!("{}\n", cells.join("  ").trim_end()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn shutdown(args: &Shutdown) -> Result<ExitCode> {
    let group = args.which.find(None)?;
    let (name, is_on_demand) = (group.name(), group.about().kind == Kind::OnDemand);
    if args.kill.0.is_none() && !is_on_demand {
        bail!(
            "the session {name} records for as long as its program runs, so `--kill none` would do nothing"
        );
    }
    if is_on_demand {
        window::stop_group(&group, None)?;
    }
    let Some(number) = args.kill.0 else {
        for session in group.members() {
            unless_ended(session, fs::remove_file(session.folder.join(registry::DESCRIPTION)))?;
        }
        console::notice(format_args!("the session {name} has ended, and its program runs on unrecorded"));
        return Ok(ExitCode::SUCCESS);
    };
    // The launcher knows the program's process group and its container.
    for session in group.members() {
        unless_ended(session, registry::write_json(&session.folder.join(registry::SHUTDOWN), &number))?;
    }
    let (began, mut unsent) = (Instant::now(), group.members().to_vec());
    while let Some(running) = group.members().iter().find(|session| session.is_alive()) {
        unsent.extract_if(.., |session| !session.has_launcher()).for_each(|it| signal_directly(&it, number));
        if began.elapsed() > args.timeout {
            bail!("{}", still_running(running, args.timeout));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    group.members().iter().for_each(Session::bury);
    let reports: Vec<String> =
        group.reports().iter().map(|it| console::shell_word(&save::shown(it))).collect();
    let reports = match &reports[..] {
        _ if is_on_demand => String::new(),
        [only] => format!("; its report is {only}"),
        several => format!("; its reports are {}", several.join(", ")),
    };
    console::notice(format_args!("the session {name} has ended{reports}"));
    Ok(ExitCode::SUCCESS)
}

/// A session that has just ended takes its folder with it, which is no failure.
fn unless_ended(session: &Session, change: io::Result<()>) -> Result<()> {
    change
        .or_else(|error| if session.is_alive() { Err(error) } else { Ok(()) })
        .context("cannot write to the session")
}

/// Signals only processes that are provably the session's own.
fn signal_directly(session: &Session, number: i32) {
    let recorded = logs::all(session.logs()).filter(|log| log.state().is_alive()).map(|log| *log.identity());
    let running =
        recorded.chain(session.command()).filter(|identity| identity.liveness() == Liveness::Running);
    let pids: std::collections::BTreeSet<i32> = running.map(|identity| identity.pid as i32).collect();
    for (pid, signal) in
        pids.into_iter().filter_map(|pid| Pid::from_raw(pid).zip(Signal::from_named_raw(number)))
    {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

fn still_running(session: &Session, waited: Duration) -> String {
    let (name, about, waited) = (session.name(), &session.about, span(waited.as_nanos() as i64));
    let recorded = logs::all(session.logs()).find(|log| log.state().is_alive()).map(|log| log.who());
    let command = format!("{} (pid {})", for_terminal(&about.run.command), about.run.pid);
    match recorded.or(session.has_processes().then_some(command)) {
        _ if session.has_launcher() && session.folder.join(registry::SHUTDOWN).exists() => format!(
            "the launcher (pid {0}) did not answer within {waited}; if it is stopped, `kill -CONT {0}` resumes it",
            about.launcher_pid
        ),
        Some(who) => {
            format!(
                "{who} is still running after {waited}; `warplight shutdown --session {name} --kill sigkill` ends it"
            )
        }
        None => {
            format!("the program has ended, and its launcher (pid {}) is still finishing", about.launcher_pid)
        }
    }
}
