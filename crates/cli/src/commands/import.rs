//! `warplight import`: saves other profilers' traces as a report.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use warplight_core::shell;
use warplight_core::text::counted;
use warplight_launch::claim;
use warplight_report::{KnownExits, Report, folder};

use crate::{console, input};

#[derive(clap::Args)]
pub struct Args {
    /// The report to write, as NAME.warplight [default: the first input's name, in the current folder]
    #[arg(short, long, value_name = "NAME")]
    output: Option<PathBuf>,
    /// Replace an existing report
    #[arg(short, long, value_name = "true|false", num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    force_overwrite: bool,
    /// Say nothing on standard error but errors
    #[arg(short, long)]
    quiet: bool,
    /// Nsight Systems SQLite exports, PyTorch's or JAX's traces (.json, .json.gz, .json.zst) or folders of them
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let stem = warplight_report::stem(&args.inputs[0]);
    let default_name = Path::new(stem.file_name().unwrap_or("trace".as_ref()));
    let path = folder::named(args.output.as_deref().unwrap_or(default_name));
    claim::check_free(&path, args.force_overwrite.into())?;
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = || {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".warplight-import-").permissions(Permissions::from_mode(0o777));
        builder.tempdir_in(parent).map_err(|error| claim::unwritable(&path, &error))
    };
    // This one only tries the folder. An import that is interrupted while it reads then leaves nothing there.
    drop(draft()?);

    let mut reports = Vec::new();
    for name in &args.inputs {
        let report = input::open(name, &KnownExits::default())?;
        ensure!(
            report.is_imported(),
            "{} is or holds a warplight report, which needs no import",
            name.display()
        );
        reports.push(report);
    }
    let draft = draft()?;
    Report::save_imports(&mut reports, draft.path())?;
    claim::publish(draft.path(), &path, args.force_overwrite.into())?;
    if !args.quiet {
        reports.iter().for_each(input::warn_reader);
        let processes = reports.iter().flat_map(|report| &report.processes);
        let events =
            processes.clone().flat_map(|process| process.tables.values()).map(|stored| stored.rows).sum();
        console::notice(format_args!(
            "wrote {}: {} of {}\n  next   warplight analyze {}",
            path.display(),
            counted(events, "row", "rows"),
            counted(processes.count() as u64, "process", "processes"),
            shell::quote_path(&path)
        ));
    }
    Ok(ExitCode::SUCCESS)
}
