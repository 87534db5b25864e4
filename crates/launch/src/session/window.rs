//! Opening a session's window, and saving it once it has closed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use warplight_core::shell;
use warplight_core::text::long_duration;
use warplight_log::format::Status;
use warplight_log::{Excerpt, MAX_WINDOWS, Windows, clock};
use warplight_report::{KnownExits, Run, Window, folder, logs};

use super::group::Group;
use super::registry::{self, Kind, Session};
use super::save::{self, HandoverTimeout, Saved};
use crate::claim::Output;
use crate::pattern;

const PENDING: &str = "window.json";
/// How long to wait for another command that is saving a window.
const TURN_TIMEOUT: Duration = Duration::from_secs(60);

/// What the user asks of a new window. What is left out is as the launcher was told.
pub struct Request {
    /// The pattern of its report's name.
    pub output: Option<OsString>,
    pub overwrite: bool,
    pub stats: bool,
    pub export: Vec<String>,
}

/// A window that has just opened, in each rank of a session.
pub struct OpenWindow {
    /// Its report, as the user would write it.
    pub shown: PathBuf,
    /// Each rank's windows, with their count of edges for as long as this one is open.
    opened: Vec<(Windows, u32)>,
}

impl OpenWindow {
    pub fn is_open(&self) -> bool {
        self.opened.iter().any(|(windows, edges)| windows.edges() == *edges)
    }
}

/// A window whose logs are in its report, and what was asked for when it opened.
pub struct SavedWindow {
    pub saved: Saved,
    pub known: KnownExits,
    pub overwrite: bool,
    pub stats: bool,
    pub export: Vec<String>,
}

/// What a launcher finds when its job has ended.
pub(super) enum LastWindow {
    NoneOpen,
    /// Another rank has yet to save its part.
    LeftToOthers,
    ToShow(Box<SavedWindow>),
}

/// A window that has a report waiting for it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Pending {
    window: u32,
    report: OsString,
    overwrite: bool,
    stats: bool,
    export: Vec<String>,
    /// By process: its losses before the window, or nothing if it had ended by then.
    before: BTreeMap<String, Option<[u64; Status::LOSSES.len()]>>,
}

impl Pending {
    fn with(self, saved: Saved, known: KnownExits) -> SavedWindow {
        SavedWindow { saved, known, overwrite: self.overwrite, stats: self.stats, export: self.export }
    }
}

/// `check_exports` is given the exports, the report's name and whether to overwrite, and may refuse them.
pub fn start(
    group: &Group,
    request: &Request,
    check_exports: impl FnOnce(&[String], &Path, bool) -> Result<()>,
) -> Result<OpenWindow> {
    let about = group.about();
    let mut held = take_turns(group.members())?;
    let mut is_first = true;
    for (session, _) in &held {
        is_first &= check_idle(session)?.edges() == 0;
    }

    let overwrite = request.overwrite || about.overwrite && request.output.is_none() && is_first;
    let output =
        Output::claim(&report_pattern(request, group.first(), overwrite), about.run.pid, overwrite.into())?;
    let asked = Pending {
        report: output.path.clone().into(),
        overwrite,
        stats: request.stats || about.stats,
        export: if request.export.is_empty() { &about.export } else { &request.export }.clone(),
        ..Pending::default()
    };
    let first =
        check_exports(&asked.export, &output.shown, overwrite).and_then(|()| open(&held[0].0, &asked));
    let mut opened = match first {
        Ok(first) => vec![first],
        Err(error) => {
            output.abandon();
            return Err(error);
        }
    };
    let mut open_more = |more: &[(Session, File)]| {
        for (session, _) in more.iter().filter(|(session, _)| !is_pending(session)) {
            match open(session, &asked) {
                Ok(window) => opened.push(window),
                Err(error) => log::warn!("a rank is not recording: {error:#}"),
            }
        }
    };
    open_more(&held[1..]);
    held = take_turns(&group.latecomers()).unwrap_or_default();
    open_more(&held);
    output.commit();
    Ok(OpenWindow { shown: output.shown.clone(), opened })
}

/// Leaves out those that have just ended, unless that is all of them.
fn take_turns(sessions: &[Session]) -> Result<Vec<(Session, File)>> {
    let (mut held, mut ended) = (Vec::new(), None);
    for session in sessions {
        match session.turn(TURN_TIMEOUT) {
            Ok(turn) => held.push((session.clone(), turn)),
            Err(error) if session.folder.exists() => return Err(error),
            Err(error) => ended = Some(error),
        }
    }
    match ended {
        Some(error) if held.is_empty() => Err(error),
        _ => Ok(held),
    }
}

/// Gives the session's windows, if another may open.
fn check_idle(session: &Session) -> Result<Windows> {
    let (name, windows) = (session.name(), windows(session)?);
    if let Some((pending, opened, closed)) = pending(session, &windows) {
        let shown = shell::quote_path(&shell::relative(Path::new(&pending.report)));
        match closed {
            None => bail!(
                "the session {name} is recording already, into {shown}, for {} now; `warplight stop` ends that",
                long_duration(clock::realtime() - opened)
            ),
            Some(_) => {
                bail!("the last window of {name} has yet to be saved as {shown}; run `warplight stop` first")
            }
        }
    }
    if windows.is_finished() {
        bail!("the session {name} has had its {MAX_WINDOWS} windows; launch the program again");
    }
    // Any that is left is from a `start` that died before the opening.
    let _ = fs::remove_file(session.folder.join(PENDING));
    Ok(windows)
}

/// Opens a window for the report that is `asked` for. Gives the count of edges for as long as it is open.
fn open(session: &Session, asked: &Pending) -> Result<(Windows, u32)> {
    let losses =
        |log: &logs::JobLog| log.state().is_alive().then(|| Status::LOSSES.map(|it| log.reader.status(it)));
    let windows = windows(session)?;
    let pending = Pending {
        window: windows.edges() / 2,
        before: logs::all(session.logs()).map(|log| (log.identity().id(), losses(&log))).collect(),
        ..asked.clone()
    };
    registry::write_json(&session.folder.join(PENDING), &pending).context("cannot write to the session")?;
    let _ = File::create(folder::pending_mark(Path::new(&pending.report), &session.about.run));
    windows.set_unsaved(true);
    windows.hold();
    Ok((windows, 2 * pending.window + 1))
}

/// Has a rank that is about to start record, if its fellows do. Hold the registry's lock.
pub fn join(session: &Session, fellows: &Group) -> Result<()> {
    let all = fellows.members().iter().filter_map(|fellow| pending(fellow, &windows(fellow).ok()?));
    all.filter(|(.., closed)| closed.is_none())
        .take(1)
        .try_for_each(|(asked, ..)| open(session, &asked).map(drop))
}

/// The launcher's name for its reports gains a number once it is taken.
fn report_pattern(request: &Request, session: &Session, overwrite: bool) -> OsString {
    match (&request.output, &session.about.output) {
        (Some(given), _) => given.clone(),
        (None, None) => pattern::DEFAULT.into(),
        (None, Some(pattern)) => match Output::claim(pattern, session.about.run.pid, false.into()) {
            Ok(free) => {
                free.abandon();
                pattern.clone()
            }
            Err(_) if overwrite => pattern.clone(),
            Err(_) => [folder::named(Path::new(pattern)).with_extension("").into(), OsString::from("-%n")]
                .into_iter()
                .collect(),
        },
    }
}

/// Closes the window, if there is one, and saves it.
pub fn stop(group: &Group, timeout: Option<Duration>) -> Result<Option<SavedWindow>> {
    // All close before any is saved, since saving may have to wait.
    let close = |sessions: &[Session]| {
        let held = take_turns(sessions)?;
        held.iter().filter_map(|(session, _)| windows(session).ok()).for_each(|windows| windows.release());
        anyhow::Ok(held)
    };
    let mut held = close(group.members())?;
    held.extend(close(&group.latecomers()).unwrap_or_default());
    let Some(asked) = held.iter().find_map(|(session, _)| asked_of(session)) else { return Ok(None) };
    let (time_limit, mut whole) = (HandoverTimeout::of(timeout), None::<Saved>);
    for (session, _) in &held {
        match (&mut whole, save_pending(session, time_limit)?) {
            (Some(whole), Some(part)) => whole.unanswered.extend(part.unanswered),
            (None, part) => whole = part,
            (_, None) => {}
        }
    }
    drop(held);
    Ok(whole.map(|whole| asked.with(whole, KnownExits::default())))
}

/// As `stop`, by a launcher whose job has ended. Of a job's ranks, the last to end gives the summary.
pub(super) fn stop_at_end(session: &Session, run: &Run, known: &KnownExits) -> Result<LastWindow> {
    let _turn = session.turn(TURN_TIMEOUT)?;
    let Some(asked) = asked_of(session) else { return Ok(LastWindow::NoneOpen) };
    // Ranks end together, and only one may find that it is the last.
    let marker = File::options().append(true).open(Path::new(&asked.report).join(folder::MARKER));
    if let Ok(marker) = &marker
        && session.about.job.is_some()
    {
        let _ = marker.lock();
    }
    let Some(mut saved) = save_pending(session, HandoverTimeout::of(Some(Duration::ZERO)))? else {
        return Ok(LastWindow::NoneOpen);
    };
    saved.run.exit = run.exit;
    if session.fellows().iter().filter_map(asked_of).any(|other| other.report == asked.report) {
        warplight_report::recover(&saved.path, known, &|_, _| {})?;
        folder::note_run(&saved.path, &saved.run)?;
        return Ok(LastWindow::LeftToOthers);
    }
    Ok(LastWindow::ToShow(Box::new(asked.with(saved, known.clone()))))
}

/// Closes the window, if there is one, and copies it into its report. Hold the session's turn. After a
/// failure the window is still there, for another try.
pub fn save_pending(session: &Session, time_limit: HandoverTimeout) -> Result<Option<Saved>> {
    if !is_pending(session) {
        return Ok(None);
    }
    let windows = windows(session)?;
    windows.release();
    let Some((pending, from, Some(until))) = pending(session, &windows) else { return Ok(None) };
    let path = PathBuf::from(&pending.report);
    let choose = |log: &logs::JobLog, _| {
        let earlier_losses = pending.before.get(&log.identity().id()).copied().unwrap_or(Some([0; _]))?;
        let excerpt =
            Excerpt { from, until, window: Some(pending.window), earlier_losses, ..Excerpt::default() };
        (log.identity().began_ns <= until).then_some(excerpt)
    };
    let unanswered =
        save::copy_logs(&[session.logs().into()], &path, (until, time_limit), choose).map_err(|error| {
            anyhow::anyhow!(
                "{error:#}; the window is kept, so run `warplight stop` again once that is mended"
            )
        })?;
    let window = Window { start_ns: from, end_ns: Some(until) };
    let run =
        Run { began_ns: from, ended_ns: until, windows: Some(vec![window]), ..session.about.run.clone() };
    folder::note_run(&path, &run)?;
    let _ = fs::remove_file(folder::pending_mark(&path, &run));

    fs::remove_file(session.folder.join(PENDING))?;
    #[cfg(target_os = "linux")]
    for mut log in
        logs::RawFiles::of_running_job(session.logs()).all_logs().into_iter().filter_map(logs::JobLog::open)
    {
        use std::os::unix::fs::MetadataExt;
        if fs::metadata(&log.path)
            .is_ok_and(|it| it.blocks() * 512 > 2 * warplight_core::config::Keep::WHILE_ARMED.bytes)
        {
            let _ = log.reader.release_events(&log.path);
        }
    }
    windows.set_unsaved(false);
    Ok(Some(Saved { shown: shell::relative(&path), path, run, unanswered }))
}

pub fn is_pending(session: &Session) -> bool {
    session.folder.join(PENDING).exists()
}

fn asked_of(session: &Session) -> Option<Pending> {
    registry::read_json(&session.folder.join(PENDING))
}

/// The report of the window that is open or waits to be saved, and whether it is open.
pub fn pending_report(session: &Session) -> Option<(PathBuf, bool)> {
    let (pending, _, closed) = pending(session, &windows(session).ok()?)?;
    Some((pending.report.into(), closed.is_none()))
}

/// With its opening, and its closing if it has one. A `start` that died before the opening left none.
fn pending(session: &Session, windows: &Windows) -> Option<(Pending, i64, Option<i64>)> {
    let pending = asked_of(session)?;
    let edge = |index: u32| (index < windows.edges()).then(|| windows.edge(index));
    let (opened, closed) = (edge(2 * pending.window)?, edge(2 * pending.window + 1));
    Some((pending, opened, closed))
}

pub fn windows(session: &Session) -> Result<Windows> {
    let opened = Windows::open(&session.folder.join(registry::WINDOWS));
    opened.with_context(|| format!("cannot reach the session {}", session.name()))
}

/// The session that has this file of windows.
pub fn find_by_windows(file: &Path) -> Result<Group> {
    let has_it =
        |group: &Group| group.members().iter().any(|session| session.folder.join(registry::WINDOWS) == file);
    let found = Group::running()?.into_iter().find(has_it);
    found.with_context(|| {
        format!("no session has {}: it has ended, or it is outside this container", file.display())
    })
}

/// The session of that name, or the only one, if it records on demand.
pub fn find_on_demand(name: Option<&str>) -> Result<Group> {
    let session = Group::find(name, Some(Kind::OnDemand))?;
    let name = session.name();
    match session.about().kind {
        Kind::OnDemand => Ok(session),
        Kind::FlightRecorder => bail!(
            "the session {name} is a flight recorder, and records all the time; `warplight snapshot` saves its \
             recent past"
        ),
        Kind::WholeRun => {
            bail!("the session {name} records its whole run; `warplight launch` starts one that waits")
        }
    }
}
