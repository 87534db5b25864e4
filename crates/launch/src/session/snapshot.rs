//! Saving a flight recorder's recent past while it runs on.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use warplight_core::{Identity, shell};
use warplight_log::format::Status;
use warplight_log::{Excerpt, clock};
use warplight_report::logs::{self, JobLog};
use warplight_report::{FORMAT_VERSION, Run, Window, folder};

use super::find::Job;
use super::registry::Kind;
use super::save::{self, HandoverTimeout, Saved};
use crate::claim::Output;
use crate::pattern;

/// `output` is a pattern. Without one, the snapshot goes beside the report.
pub fn save(job: Job, output: Option<OsString>, overwrite: bool, timeout: Option<Duration>) -> Result<Saved> {
    let Job { reports, session } = job;
    let report = &reports[0];
    let shown = shell::quote_path(&shell::relative(report));
    if !report.is_dir() {
        bail!("{shown} has been moved or deleted; if it was moved, give its new name");
    }
    let kind = session.as_ref().map(|session| session.about().kind);
    if let Some(session) = session.as_ref()
        && kind == Some(Kind::OnDemand)
    {
        bail!(
            "the session {} keeps no past; `warplight start` records from now on, and `warplight profile \
             --keep-last 30s CMD` is a flight recorder",
            session.name()
        );
    }
    if kind == Some(Kind::WholeRun) || logs::all(report).any(|log| !log.reader.is_capped()) {
        bail!(
            "{shown} is no flight recorder: it keeps everything, and `warplight stats {shown}` reads it as it is"
        );
    }
    let pattern = output.unwrap_or_else(|| beside(report));
    let run = session.map(|session| session.about().run.clone());
    let output = Output::claim(&pattern, run.as_ref().map_or(0, |run| run.pid), overwrite.into())?;
    take(&reports, run, output, timeout)
}

/// The pattern for the names of a report's snapshots.
pub fn beside(report: &Path) -> OsString {
    let mut pattern = pattern::literal(shell::relative(&report.with_extension("")));
    pattern.push("-snapshot%n");
    pattern
}

/// Copies what the logs under `sources` hold. `launched` is what their launcher says, if it is known.
pub fn take(
    sources: &[PathBuf],
    launched: Option<Run>,
    output: Output,
    timeout: Option<Duration>,
) -> Result<Saved> {
    let moment = clock::realtime();
    // The limit in time counts back from the job's last event, so that a hung job keeps what led there.
    let (mut active, mut age, mut first) = (0, 0, None::<Identity>);
    for log in sources.iter().flat_map(|source| logs::all(source)) {
        (active, age) =
            (active.max(log.reader.status(Status::ActiveAt)), log.reader.status(Status::KeepNanos));
        first = first.into_iter().chain([*log.identity()]).min_by_key(|identity| identity.began_ns);
    }
    let began = first.map_or(moment, |first| first.began_ns);
    let wanted_since = if age == 0 { 0 } else { active.saturating_sub(age).cast_signed() };
    let from = began.max(wanted_since);
    let (mut earliest, mut latest) = (moment, moment);
    let mut logged = HashSet::new();
    let choose = |log: &JobLog, is_complete: bool| {
        logged.insert(log.identity().id());
        let (alive, kept) = (log.state().is_alive(), log.time(Status::KeptSince).unwrap_or(0));
        if !alive && log.last_seen() < from {
            return None;
        }
        // It ends where its GPU work does, so that nothing is missing from it.
        let written = log.written_up_to().filter(|&time| alive && is_complete && time > kept);
        let until = written.unwrap_or_else(clock::realtime);
        if logs::is_samplers(&log.path) {
            return Some(Excerpt { from, until: moment, ..Excerpt::default() });
        }
        (earliest, latest) = (earliest.min(from.max(kept)), latest.max(until));
        Some(Excerpt { from, until, ..Excerpt::default() })
    };
    let copied = save::copy_logs(sources, &output.path, (moment, HandoverTimeout::of(timeout)), choose)
        .and_then(|unanswered| {
            let earliest = earliest.min(copy_converted(sources, &output.path, wanted_since, &logged)?);
            let runs = sources.iter().flat_map(|source| folder::runs(source).unwrap_or_default());
            let removed_processes = runs.map(|run| run.removed_processes).sum();
            let window = Window { start_ns: earliest, end_ns: Some(latest) };
            let run = launched.unwrap_or_else(|| unknown_run(first));
            let run = Run {
                began_ns: earliest,
                ended_ns: latest,
                windows: Some(vec![window]),
                removed_processes,
                ..run
            };
            Ok(folder::note_run(&output.path, &run).map(|()| (run, unanswered))?)
        });
    match copied {
        Ok((run, unanswered)) => {
            output.commit();
            Ok(Saved { shown: PathBuf::from(&output.shown), path: output.path.clone(), run, unanswered })
        }
        Err(error) => {
            output.abandon();
            Err(error)
        }
    }
}

/// Copies the processes that ended after `from` and have no log any more, as a rank's launcher converts its
/// own. Gives the time at which the earliest begins.
fn copy_converted(sources: &[PathBuf], snapshot: &Path, from: i64, logged: &HashSet<String>) -> Result<i64> {
    let mut earliest = i64::MAX;
    for source in sources {
        for process in folder::processes(source)? {
            if process.ended_ns >= from && !logged.contains(&process.id) {
                folder::copy_process(source, snapshot, &process)?;
                let kept = process.windows.iter().flatten().next();
                earliest = earliest.min(kept.map_or(process.began_ns, |window| window.start_ns));
            }
        }
    }
    Ok(earliest)
}

/// Stands for launchers that are out of reach, as on other nodes.
fn unknown_run(first: Option<Identity>) -> Run {
    let me = Identity::of_this_process();
    let first = first.unwrap_or(me);
    Run {
        format_version: FORMAT_VERSION,
        warplight_version: env!("CARGO_PKG_VERSION").into(),
        id: me.id(),
        host: first.host(),
        command: first.command(),
        pid: first.pid,
        ..Run::default()
    }
}
