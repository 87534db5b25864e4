//! Running a command on another machine, over one connection of the system's `ssh`.
//!
//! `link` starts a shell there, `deploy` has it look around and take our binary, and the shell becomes
//! that binary as the [`agent`]. `session` then carries the command's streams, and a [`Download`] receives
//! what it wrote.

pub mod agent;
pub mod away;
mod binary;
mod deploy;
mod download;
pub mod fetch;
mod link;
mod session;
mod shell;
mod signals;
mod store;
mod terminal;
mod wire;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Error, Result};
use warplight_core::progress::ProgressDisplay;
use warplight_core::shell::quote_path;
use warplight_report::Exit;

use self::deploy::Deployed;
pub use self::download::{Destination, Download};
use self::link::Lost;
use self::wire::{ClientMessage, Run};

/// The report's name among what the host sends.
pub const REPORT: &str = "report.warplight";
/// In a store, the folder of the jobs; and in a job, the folder of what goes back to the client.
const JOBS: &str = "jobs";
const OUTGOING: &str = "to-the-client";

/// A host, and how to use it.
pub struct Remote {
    pub host: String,
    /// The working folder there.
    pub folder: Option<PathBuf>,
    /// The warplight to run there.
    pub binary: Option<PathBuf>,
    /// Where the host keeps warplight and the recording.
    pub cache: Option<PathBuf>,
    pub display: ProgressDisplay,
}

/// A command of warplight's, to be run on a host.
pub struct Command<'a> {
    /// Gives its arguments, once it is known into which folder there it must write its outputs.
    pub words: &'a dyn Fn(&Path) -> Vec<OsString>,
    pub reads_input: bool,
    /// Other commands will want to reach it while it runs.
    pub starts_session: bool,
}

/// Runs the command, brings its outputs back, and says how it ended.
pub fn run(remote: &Remote, command: &Command<'_>, download: &mut Download) -> Result<Exit> {
    let spare_bytes = if download.report.is_some() { store::RECORDING_BYTES } else { 0 };
    let Deployed { mut link, store, program, .. } = deploy::deploy(remote, spare_bytes)?;
    if command.starts_session {
        let (host, program) = (&remote.host, quote_path(&program));
        log::info!(
            "the session is on {host}; to give it a command, log in there, where warplight is {program}"
        );
    }

    let job = format!("{:012x}", RandomState::new().hash_one(std::process::id()) >> 16);
    let terminal = link.outlet.tty.describe(command.reads_input);
    let input = session::Input::of(command.reads_input, terminal.as_ref());
    let message = ClientMessage::Run(Run {
        words: (command.words)(&store.join(JOBS).join(&job).join(OUTGOING)),
        store: store.into(),
        job: job.clone(),
        folder: remote.folder.clone().map(Into::into),
        report: download.report.as_ref().map(|report| report.expected.clone().into()),
        terminal,
    });
    let kept = download.report.as_ref().map(|report| fetch::command(remote, &job, Some(report)));
    let exit = session::attend(&mut link, remote, &message, input, kept.as_deref())?;
    download.receive(&mut link, &remote.host, kept.as_deref())?;
    Ok(exit)
}

/// How to end after this error, if it was a signal that interrupted us.
pub fn interruption(error: &Error) -> Option<Exit> {
    match error.downcast_ref().copied().or_else(|| error.downcast_ref::<session::Failure>()?.lost) {
        Some(Lost::Interrupted(number)) => Some(Exit::Signal(signals::to_linux(number))),
        _ => None,
    }
}

/// Ends as a command on a host did, or gives the status to end with.
pub fn exit_like(exit: Exit) -> ExitCode {
    match exit {
        Exit::Code(code) => (code as u8).into(),
        Exit::Signal(number) => {
            let own = signals::from_linux(number);
            if ![libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&own) {
                signals::die_of(own);
            }
            (number as u8 | 128).into()
        }
    }
}

/// The command that lists what a host keeps.
fn listing_command(remote: &Remote) -> String {
    let mut line = format!("warplight fetch --remote {}", warplight_core::shell::quote(&remote.host));
    for (flag, path) in [("--remote-binary", &remote.binary), ("--remote-cache", &remote.cache)] {
        line.extend(
            path.as_deref().map(|path| format!(" {flag} {}", warplight_core::shell::quote_path(path))),
        );
    }
    line
}
