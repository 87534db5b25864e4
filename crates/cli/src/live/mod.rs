//! Programs that keep running: windows on demand, the flight recorder, and `now`.
//!
//! Nothing here talks to a process. A command finds a session in the `registry`, changes the job's
//! windows file or reads its `logs`, and `save`s a stretch of them as a report. The launcher, as the
//! session's `host`, only keeps house, so all of this works on a job that is hung or has lost it.

mod flags;
mod group;
mod host;
mod logs;
mod misplaced;
pub mod now;
mod prune;
mod registry;
mod save;
pub mod sessions;
mod slow;
pub mod snapshot;
pub mod window;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use warplight_host::causes::Cause;
use warplight_log::Identity;
use warplight_report::{Process, Report, Run};

pub use self::flags::{Flags, mode};
use self::group::Group;
pub use self::host::Host;
pub use self::logs::homes;
pub use self::misplaced::refuse_misplaced;
pub use self::save::{literal, shown};
use crate::profile;

/// `warplight launch`, which is `profile --start-later`.
pub fn launch(mut args: profile::Args) -> Result<ExitCode> {
    args.options.live.start_later = true;
    profile::run(&args.options, &args.command)
}

/// The processes that are recording into a report now.
pub fn writers(report: &Path) -> Vec<Identity> {
    logs::all(report).filter(|log| log.state().is_alive()).map(|log| *log.identity()).collect()
}

/// For the summary of a flight recorder that has ended: how much of the run its report holds.
pub fn kept_line(report: &Report, run: &Run) -> Option<String> {
    let kept = |process: &Process| Some(process.ended_ns - process.windows.as_ref()?.first()?.start_ns);
    let spans = || report.processes.iter().filter_map(kept).filter(|_| run.windows.is_none());
    let (least, most) = (span(spans().min()?), span(spans().max()?));
    Some(if least == most {
        format!("the last {most}")
    } else {
        format!("the last {least} to {most}, by process")
    })
}

/// A session's window or a snapshot begins with its run, and owes nothing to the flags that `missed` names.
pub fn with_own_fix(missed: Cause, run: &Run) -> Cause {
    match run.windows.as_deref() {
        Some([only]) if only.start_ns == run.began_ns => Cause {
            fix: "record while the program is at work; `warplight now` shows what it is doing".into(),
            ..missed
        },
        _ => missed,
    }
}

/// The choice of a session.
#[derive(clap::Args)]
pub struct Which {
    /// The session, if more than one is running
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
}

impl Which {
    fn find(&self, wanted: Option<registry::Kind>) -> Result<Group> {
        group::choose(Group::running()?, self.session.as_deref(), wanted)
    }
}

/// A length of time to about three figures, up to days.
fn span(nanoseconds: i64) -> String {
    match nanoseconds / 1_000_000_000 {
        ..120 => warplight_analysis::text::duration(nanoseconds.max(0) as f64),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds / 3600 % 24),
    }
}
