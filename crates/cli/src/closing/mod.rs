//! What is printed when a recording has ended, whichever command made it.

mod memory;
mod summary;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use warplight_core::{CauseId, shell};
use warplight_host::recording::recorded_causes;
use warplight_launch::session::save::Saved;
use warplight_launch::session::window::SavedWindow;
use warplight_launch::{CannotStart, Collected, Prepared, Summary, signals};
use warplight_remote::away;
use warplight_report::{KnownExits, Report};

pub use self::summary::print as print_summary;
use crate::{console, exports, tables};

/// The exit status of a command that runs the user's program, when warplight itself has failed.
pub const OWN_FAILURE: u8 = 125;
/// How many processes that did not answer are named.
const NAMED: usize = 8;

/// Runs a job to its end, and gives the status to exit with. `show` prints the report's summary, and says
/// whether all is well. If the report cannot be read, that is a failure only where `needs_report`.
pub fn run_job(
    prepared: Prepared,
    needs_report: bool,
    show: impl FnOnce(&Summary) -> Result<bool>,
) -> ExitCode {
    let mut finished = match prepared.spawn() {
        Ok(running) => running.supervise(),
        Err(failure) => return cannot_start(&failure),
    };
    let outcome = finished.collect(console::PROGRESS).and_then(|collected| match collected {
        Collected::Report { summary, is_required_met } => {
            if let Some(warning) = &summary.warning {
                console::warning(warning);
            }
            Ok(show(&summary)? && is_required_met)
        }
        Collected::Session(window) => {
            if let Some(Err(error)) = window.as_deref().map(show_window) {
                console::error(format_args!("{error:#}"));
            }
            Ok(true)
        }
        Collected::LeftToOthers { is_required_met } => Ok(is_required_met),
    });
    let is_fine = outcome.unwrap_or_else(|error| {
        console::error(format_args!("{error:#}"));
        !needs_report
    });
    let exit = finished.close();
    if is_fine { signals::exit_like(exit) } else { OWN_FAILURE.into() }
}

pub fn cannot_start(failure: &CannotStart) -> ExitCode {
    console::error(failure);
    failure.status().into()
}

/// Converts a window or a snapshot, and prints its summary.
pub fn show_saved(saved: &Saved, known: &KnownExits) -> Result<Report> {
    let report = saved.convert(known, console::PROGRESS)?;
    print_summary(&report, &saved.run, &saved.shown, false)?;
    saved.unanswered.iter().take(NAMED).for_each(console::warning);
    if saved.unanswered.len() > NAMED {
        console::warning(format_args!("{} more did not answer", saved.unanswered.len() - NAMED));
    }
    Ok(report)
}

/// As [`show_saved`], and then what was asked for when the window opened.
pub fn show_window(window: &SavedWindow) -> Result<()> {
    let report = show_saved(&window.saved, &window.known)?;
    if window.stats {
        tables::print_defaults(&report)?;
    }
    for export in exports::plan(&window.export, &window.saved.shown, window.overwrite)? {
        export.write(std::slice::from_ref(&report), false)?;
    }
    Ok(())
}

/// The last line of a summary. `more` gives the command that shows more of a report.
pub fn sign_off(report: &Report, shown: &Path, more: impl FnOnce(&str) -> String) {
    let Some(cache) = away::cache_of(shown) else { return name_report(shown, more) };
    // The client names the report. The usual fix for a folder is `-o`, which there names one on another machine.
    let blames_folder = |id| [CauseId::DiskFull, CauseId::ReportUnwritable].contains(&id);
    if recorded_causes(report).iter().any(|cause| blames_folder(cause.id)) {
        console::say(format_args!(
            "\nnote: with --remote, the recording is made in {} on the host whatever -o says; \
             `--remote-cache FOLDER` moves it",
            cache.display()
        ));
    }
}

pub fn name_report(shown: &Path, more: impl FnOnce(&str) -> String) {
    let shown = shell::quote_path(shown);
    console::say(format_args!("\nThe report is {shown}. For more: {}", more(&shown)));
}
