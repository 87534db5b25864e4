//! `warplight python-support`: what the Python package needs beyond the public commands. Answers go to standard
//! output, and the package turns notes and warnings on standard error into Python's own.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use warplight_core::tables::TABLES;
use warplight_host::recording;
use warplight_launch::session::group::Group;
use warplight_launch::session::window::{self, Request};
use warplight_launch::standing::as_text;
use warplight_report::{KnownExits, Report};

use crate::stdout::print;
use crate::{console, input};

pub const COMMAND: &str = "python-support";
pub const ATTEND: &str = "python-attend";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put the recorder where it can be loaded
    Library,
    /// Start `python-attend` as no child of the caller's, whose `wait` would otherwise never end
    Detach {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },

    /// Open a window of the session that has this file of windows
    Start {
        windows: PathBuf,
        #[arg(long)]
        output: Option<OsString>,
        #[arg(long)]
        overwrite: bool,
    },
    /// Close it, and write its report
    Stop { windows: PathBuf },
    /// Recover reports, save traces as reports in a folder, and give the inputs to use from now on
    Open {
        folder: PathBuf,
        #[arg(required = true)]
        inputs: Vec<PathBuf>,
    },
    /// Describe the processes
    Describe(input::Inputs),
    /// Write a table into a folder, filtered and aligned
    Table {
        name: String,
        folder: PathBuf,
        #[command(flatten)]
        inputs: input::Inputs,
    },
}

pub fn run(command: Command) -> Result<ExitCode> {
    let answer = match command {
        Command::Library => {
            let [recorder, gate] = warplight_launch::place_recorder()?;
            // As lines, since importing `json` would take longer than all the rest of `import warplight`.
            let lines = format!("{}\n{}\n", as_text(recorder.as_os_str())?, as_text(gate.as_os_str())?);
            return print(lines).map(|_| ExitCode::SUCCESS);
        }
        Command::Detach { words } => {
            let mut attend = process::Command::new(env::current_exe()?);
            attend.arg(ATTEND).args(words).stdin(Stdio::null());
            return attend.spawn().map(|_| ExitCode::SUCCESS).context("cannot start a process");
        }

        Command::Start { windows, output, overwrite } => {
            // Python must be able to name the report afterwards.
            as_text(env::current_dir()?.join(output.as_deref().unwrap_or_default()).as_os_str())?;
            let request = Request { output, overwrite, stats: false, export: Vec::new() };
            let opened = window::start(&window::find_by_windows(&windows)?, &request, |_, _, _| Ok(()))?;
            json!(std::path::absolute(opened.shown)?.to_string_lossy())
        }
        Command::Stop { windows } => stop(&window::find_by_windows(&windows)?)?,
        Command::Open { folder, inputs } => {
            let kept = inputs
                .into_iter()
                .enumerate()
                .map(|(place, name)| open(name, folder.join(place.to_string())));
            kept.collect::<Result<_>>()?
        }
        Command::Describe(inputs) => {
            let reports = inputs.open()?;
            reports.iter().for_each(input::warn_reader);
            let processes = Vec::from_iter(reports.iter().flat_map(|report| &report.processes));
            let tables = Vec::from_iter(TABLES.iter().map(|table| table.name));
            json!({"origin_ns": reports.iter().map(Report::origin_ns).min(), "processes": processes, "tables": tables})
        }
        Command::Table { name, folder, inputs } => {
            let is_known = Report::save_table(&inputs.open()?, &name, &folder)?;
            let names = Vec::from_iter(TABLES.iter().map(|table| table.name));
            ensure!(is_known, "no table is named {name}; the tables are {}", names.join(", "));
            Value::Null
        }
    };
    print(format!("{answer}\n")).map(|_| ExitCode::SUCCESS)
}

fn stop(session: &Group) -> Result<Value> {
    let Some(window) = window::stop(session, None)? else {
        console::warning("the block's window was closed sooner, by `warplight stop`");
        return Ok(Value::Null);
    };
    let report = window.saved.convert(&window.known, console::PROGRESS)?;
    window.saved.unanswered.iter().for_each(console::warning);
    if !report.has_gpu_work() {
        let cause =
            recording::empty_gpu_lane(&report, &window.saved.run, &mut recording::recorded_causes(&report));
        console::cause("warning: no GPU work was recorded: ", &cause);
    }
    input::warn_reader(&report);
    Ok(Value::Null)
}

fn open(name: PathBuf, scratch: PathBuf) -> Result<Value> {
    let mut report = input::open(&name, &KnownExits::default())?;
    let mut path = std::path::absolute(report.folder())?;
    if report.is_imported() {
        input::warn_reader(&report);
        // It keeps the trace's name, which the page shows.
        path = scratch.join(path.file_name().unwrap_or("trace".as_ref()));
        fs::create_dir_all(&path)
            .with_context(|| format!("cannot write to {}; set TMPDIR", scratch.display()))?;
        Report::save_imports(std::slice::from_mut(&mut report), &path)?;
    }
    Ok(json!(as_text(path.as_os_str())?))
}
