//! `--remote HOST`: turning a command line into one for a host, and showing what comes back.

mod words;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Command, FromArgMatches};
use warplight_launch::plan::Overwrite;
use warplight_output::file::{OutputFile, Replace};
use warplight_remote::{Destination, Download, Remote};
use warplight_report::{Exit, KnownExits};

pub use self::words::augment;
use self::words::{COMMANDS, EXPORT, OVERWRITE, Remotable};
use crate::{closing, console, exports, input};

const HEADING: &str = "On another machine";

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Run on this host through ssh, and bring the results back. WARPLIGHT_SSH names another command
    #[arg(id = "remote", long, value_name = "HOST", required = false, value_parser = host, help_heading = HEADING)]
    host: String,
    /// The working folder there [default: the home folder]
    #[arg(id = "remote-dir", long, value_name = "FOLDER", requires = "remote", help_heading = HEADING)]
    folder: Option<PathBuf>,
    /// The warplight to run there: a file here to send or, failing that, a path on the host
    #[arg(id = "remote-binary", long, value_name = "FILE", requires = "remote", help_heading = HEADING)]
    binary: Option<PathBuf>,
    /// Where the host keeps warplight and the recording [default: the first usual folder that works]
    #[arg(id = "remote-cache", long, value_name = "FOLDER", requires = "remote", help_heading = HEADING)]
    cache: Option<PathBuf>,
}

impl Flags {
    pub fn remote(&self) -> Remote {
        Remote {
            host: self.host.clone(),
            folder: self.folder.clone(),
            binary: self.binary.clone(),
            cache: self.cache.clone(),
            display: console::PROGRESS,
        }
    }
}

/// What a command may replace here.
pub struct Replacing {
    pub report: Overwrite,
    /// For the one other file that it can write.
    pub file: Replace,
}

/// Runs the command line if it names a host. `replacing` may refuse it, and is told whether `-f` was given.
pub fn intercept(
    cli: &Command,
    matches: &ArgMatches,
    replacing: impl FnOnce(bool) -> Result<Replacing>,
) -> Option<ExitCode> {
    let (name, given) = matches.subcommand()?;
    let remotable = COMMANDS.iter().find(|it| it.name == name).filter(|_| given.contains_id("remote"))?;
    let remotable = remotable.as_given(given);
    let parser = cli.find_subcommand(name)?;
    let is_forced = given.try_get_one::<bool>(OVERWRITE).is_ok_and(|flag| flag == Some(&true));
    let outcome = replacing(is_forced).and_then(|replacing| run(&remotable, parser, given, &replacing));
    Some(conclude(outcome, if remotable.wraps_a_program { closing::OWN_FAILURE } else { 1 }))
}

fn run(remotable: &Remotable, parser: &Command, given: &ArgMatches, replacing: &Replacing) -> Result<Exit> {
    let remote = Flags::from_arg_matches(given)?.remote();
    let mut download = plan_download(remotable, given, &remote.host, replacing)?;
    let mut exports = Vec::new();
    if let (Some(report), Ok(Some(types))) = (&download.report, given.try_get_many::<String>(EXPORT)) {
        exports =
            exports::plan(&types.cloned().collect::<Vec<_>>(), &report.expected, replacing.report.allowed)?;
    }

    let command = warplight_remote::Command {
        words: &|outgoing| remotable.words(parser, given, outgoing),
        reads_input: remotable.wraps_a_program,
        starts_session: words::starts_session(given),
    };
    let exit = warplight_remote::run(&remote, &command, &mut download)?;
    if let Some(report) = &download.landed {
        closing::name_report(report, |shown| format!("warplight {} {shown}", remotable.reader));
        export(report, &exports).context("the report is here, but its export failed")?;
    }
    Ok(exit)
}

/// It refuses each output's name as a local run would.
fn plan_download(
    remotable: &Remotable,
    given: &ArgMatches,
    host: &str,
    replacing: &Replacing,
) -> Result<Download> {
    let pattern = remotable.report.and_then(|id| given.try_get_raw(id).ok()??.next_back());
    let report = pattern.map(|pattern| Destination::check(pattern, replacing.report, host));
    let mut download = Download::new(report.transpose()?);
    for &id in remotable.files {
        let Some(path) = remotable.file(given, id) else { continue };
        let folder = path.parent().unwrap_or(path);
        let has_folder = folder.as_os_str().is_empty() || folder.is_dir();
        ensure!(has_folder, "cannot write {}: there is no folder {}", path.display(), folder.display());
        download.files.push((id, OutputFile::check(path, replacing.file)?));
    }
    Ok(download)
}

fn export(report: &Path, exports: &[exports::Target]) -> Result<()> {
    if exports.is_empty() {
        return Ok(());
    }
    let reports = [input::open(report, &KnownExits::default())?];
    exports.iter().try_for_each(|export| export.write(&reports, false))
}

/// Ends as the command did, or by the signal that interrupted us.
pub fn conclude(outcome: Result<Exit>, failure: u8) -> ExitCode {
    warplight_remote::exit_like(outcome.unwrap_or_else(|error| {
        console::error(format_args!("{error:#}"));
        warplight_remote::interruption(&error).unwrap_or(Exit::Code(failure.into()))
    }))
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty()
        && !text.starts_with('-')
        && !text.contains(|c: char| c.is_whitespace() || c.is_control());
    is_plain.then(|| text.to_owned()).ok_or(
        "expected [USER@]HOST, an alias or ssh://HOST:PORT; ssh's own flags go in WARPLIGHT_SSH, as in \
         WARPLIGHT_SSH='ssh -p 2222'",
    )
}
