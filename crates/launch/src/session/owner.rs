//! The launcher's part in a session: naming it, tidying up while it runs, and ending it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use warplight_core::Identity;
use warplight_core::config::Mode;
use warplight_log::{MAX_WINDOWS, RAW_FOLDER, Windows, clock};
use warplight_report::{KnownExits, Run, folder};

use super::group::Group;
use super::prune::Pruner;
use super::registry::{self, Description, Kind, Registry, Session};
use super::slow::SlowRangeWatcher;
use super::window::{self, LastWindow, SavedWindow};
use crate::claim::Output;
use crate::pattern;
use crate::plan::Plan;

/// How exact the beginning of a range outside a window is.
const COARSE_CLOCK_TICK: Duration = Duration::from_millis(20);
const SLOW_RANGE_TICK: Duration = Duration::from_millis(50);
const RENAME_TICK: Duration = Duration::from_millis(200);
const PRUNE_TICK: Duration = Duration::from_secs(1);

/// In a run that is no session, this does nothing.
#[derive(Default)]
pub struct SessionOwner {
    mode: Mode,
    /// What is known of the session before it has a report. An empty name is yet to be chosen.
    about: Description,
    entry: Option<Entry>,
    /// In a session that records on demand, the name of the report that holds its logs.
    spool: Option<OsString>,
    session: Option<Session>,
    started: bool,

    /// How many ended processes a flight recorder has removed.
    removed: Arc<AtomicU64>,
    ending: Arc<AtomicBool>,
    tasks: Vec<JoinHandle<()>>,
}

/// A place in the registry.
struct Entry {
    folder: PathBuf,
    launcher: File,
    /// The folder itself. While that is locked, systemd's cleaning of old files in `/tmp` passes it by.
    _in_use: File,
    /// The launchers of the job's other ranks that came first.
    fellows: Option<Group>,
    /// Held from the check of the name until it is written.
    registry: Option<File>,
}

impl SessionOwner {
    /// `pid` is that of the command, which has not started yet. `rank` is the launcher's job and its place.
    pub fn open(plan: &Plan, pid: u32, rank: Option<(&str, u32)>) -> Result<Self> {
        let mut owner = Self::default();
        owner.mode = plan.session.mode.clone();
        let name = plan.session.name.as_deref();
        if owner.mode == Mode::KeepAll && name.is_none() {
            return Ok(owner);
        }
        owner.about.name = name.unwrap_or_default().into();
        owner.about.kind = match owner.mode {
            Mode::OnDemand { .. } => Kind::OnDemand,
            Mode::FlightRecorder { .. } => Kind::FlightRecorder,
            Mode::KeepAll => Kind::WholeRun,
        };
        (owner.about.job, owner.about.rank) = rank.map(|(job, rank)| (job.to_owned(), rank)).unzip();
        if owner.is_on_demand() && plan.output != pattern::DEFAULT {
            owner.about.output = Some(pattern::anchored(&plan.output)?);
        }
        let mut claimed = Entry::claim(&owner.about, pid);
        // Refusing a rank would end its job.
        if let (Err(error), Some(_), Some(_)) = (&claimed, name, rank) {
            log::warn!("ignoring --session-new: {error:#}");
            owner.about.name.clear();
            claimed = Entry::claim(&owner.about, pid);
        }
        match claimed {
            Ok(entry) => owner.entry = Some(entry),
            Err(error) if !owner.about.name.is_empty() || owner.is_on_demand() => return Err(error),
            Err(error) => {
                log::info!("`snapshot` and `now` will need the report's name: {error:#}")
            }
        }
        if let Some(entry) = owner.entry.as_ref()
            && owner.is_on_demand()
        {
            let windows = Windows::create(&entry.folder.join(registry::WINDOWS), MAX_WINDOWS, false);
            let windows = windows.with_context(|| format!("cannot write to {}", entry.folder.display()))?;
            windows.arm();
            windows.set_coarse_clock();
            owner.spool = Some(pattern::literal(entry.folder.join(registry::SPOOL)));
            owner.every(COARSE_CLOCK_TICK, move |_| windows.set_coarse_clock());
        }
        Ok(owner)
    }

    /// Such a session has no report of its own, only those of its windows.
    pub fn is_on_demand(&self) -> bool {
        self.mode.is_on_demand()
    }

    /// What to claim as the report, in place of what the user named.
    pub fn spool(&self) -> Option<&OsStr> {
        self.spool.as_deref()
    }

    /// The file of a session's windows.
    pub fn windows_file(&self) -> Option<PathBuf> {
        let entry = self.entry.as_ref()?;
        self.is_on_demand().then(|| entry.folder.join(registry::WINDOWS))
    }

    /// Makes the session known, just before its command starts.
    pub fn begin(&mut self, plan: &Plan, output: &Output, run: &Run) {
        let logs = &output.own;
        let name = self.fellows().map_or(&self.about.name, |group| &group.about().name);
        let about = Description {
            name: if name.is_empty() { format!("{}-{}", run.command, run.pid) } else { name.clone() },
            logs: logs.into(),
            report: output.path.clone().into(),
            launcher_pid: std::process::id(),
            // Its windows and snapshots are no part of any job's report.
            run: Run { job: None, rank: None, ..run.clone() },
            overwrite: plan.overwrite.allowed,
            stats: plan.session.stats,
            export: plan.session.export.clone(),
            ..self.about.clone()
        };
        // A container's logs are already closed off, by the folder around them.
        if (self.mode != Mode::KeepAll || self.entry.is_some()) && !run.container {
            let _ = fs::set_permissions(logs.join(RAW_FOLDER), Permissions::from_mode(0o700));
        }
        if let Some(entry) = &mut self.entry {
            if let Err(error) = registry::write_json(&entry.folder.join(registry::DESCRIPTION), &about) {
                log::warn!("no other command will find this session: {error}");
            }
            let session = Session { folder: entry.folder.clone(), about: about.clone() };
            if let Some(Err(error)) = entry.fellows.as_ref().map(|group| window::join(&session, group)) {
                log::warn!("this rank is left out of the open window: {error:#}");
            }
            entry.registry = None;
            self.session = Some(session);
        }
        let place = output.place();
        if let Some(mut session) = self.session.clone() {
            let place = place.clone();
            self.every(RENAME_TICK, move |_| session.follow_rename(&place));
        }
        let Some(keep) = self.mode.keep() else { return };
        let mut pruner = Pruner::new(place.own.clone(), keep, self.session.clone());
        let (report, mut noted, removed) = (place.report.clone(), run.clone(), self.removed.clone());
        let is_flight_recorder = !self.is_on_demand();
        self.every(PRUNE_TICK, move |is_last| {
            let count = if is_last { 0 } else { pruner.look() };
            // Snapshots need the count, and so does the report if the launcher is killed.
            if count > 0 && is_flight_recorder {
                noted.removed_processes = removed.fetch_add(count, Relaxed) + count;
                noted.ended_ns = clock::realtime();
                let _ = folder::note_run(&report, &noted);
            }
        });
        if !self.mode.slow_rules().is_empty() {
            let mut watcher =
                SlowRangeWatcher::new(&plan.session, Description { logs: place.own.into(), ..about });
            self.every(SLOW_RANGE_TICK, move |_| watcher.look());
        }
    }

    /// Says how to use the session, once its command has started.
    pub fn announce(&mut self) {
        self.started = true;
        let Some(session) = self.session.as_ref().filter(|_| self.fellows().is_none()) else { return };
        let name = session.name();
        match session.about.kind {
            Kind::OnDemand => log::info!(
                "armed and not recording; `warplight start --session {name}` begins, and `stop` writes the report"
            ),
            Kind::FlightRecorder => log::info!(
                "the flight recorder is on; `warplight snapshot --session {name}` saves the recent past"
            ),
            Kind::WholeRun => {}
        }
    }

    /// The signal that `warplight shutdown` has asked to be sent, once.
    pub fn asked_signal(&self) -> Option<i32> {
        let path = self.entry.as_ref()?.folder.join(registry::SHUTDOWN);
        let number = registry::read_json(&path)?;
        fs::remove_file(path).ok().and(Some(number))
    }

    /// For when the launcher has stopped waiting. Gives the count of ended processes that were removed.
    pub fn stop_work(&mut self) -> u64 {
        self.stop_tasks();
        self.removed.load(Relaxed)
    }

    /// If the job has ended, saves the window that was open. It gives that if this launcher is to show it.
    pub fn save_last_window(&self, run: &Run, known: &KnownExits) -> Option<SavedWindow> {
        let session = self.session.as_ref()?;
        if !known.job_ended && session.has_processes() {
            log::info!("the session {} lasts until its processes have ended", session.name());
            return None;
        }
        match window::stop_at_end(session, run, known) {
            Ok(LastWindow::ToShow(window)) => return Some(*window),
            Ok(LastWindow::LeftToOthers) => {}
            Ok(LastWindow::NoneOpen) => {
                if self.fellows().is_none() && window::windows(session).is_ok_and(|it| it.edges() == 0) {
                    log::info!("the program ended before any `warplight start`, so there is no report");
                }
                for problem in &run.problems {
                    log::warn!("{}", problem.detail);
                }
            }
            Err(error) => log::error!("{error:#}"),
        }
        None
    }

    fn fellows(&self) -> Option<&Group> {
        self.entry.as_ref()?.fellows.as_ref()
    }

    /// Runs a task on a thread of its own until the end, and then once more, telling it so.
    fn every(&mut self, tick: Duration, mut task: impl FnMut(bool) + Send + 'static) {
        let ending = self.ending.clone();
        let work = move || {
            while !ending.load(Relaxed) {
                task(false);
                thread::park_timeout(tick);
            }
            task(true);
        };
        match thread::Builder::new().spawn(work) {
            Ok(thread) => self.tasks.push(thread),
            Err(error) => log::warn!("no thread to look after the session: {error}"),
        }
    }

    fn stop_tasks(&mut self) {
        self.ending.store(true, Relaxed);
        self.tasks.iter().for_each(|task| task.thread().unpark());
        self.tasks.drain(..).for_each(|task| drop(task.join()));
    }
}

impl Drop for SessionOwner {
    fn drop(&mut self) {
        self.stop_tasks();
        let Some(entry) = self.entry.take() else { return };
        match self.session.as_ref().filter(|_| self.started) {
            Some(session) if session.has_processes() => {}
            Some(session) => session.remove_ended(),
            None => registry::remove(&entry.folder),
        }
        drop(entry.launcher);
    }
}

impl Entry {
    fn claim(about: &Description, pid: u32) -> Result<Self> {
        let registry = Registry::open()?;
        let locked = registry.lock()?;
        let fellows = Group::sort(registry.running()?).into_iter().find(|group| match &*about.name {
            "" => group.admits(about),
            name => group.about().name == name,
        });
        if let Some(other) = fellows.as_ref().filter(|group| !group.admits(about)) {
            bail!(
                "a session named {} is running already ({}, pid {}); choose another name, or end it with \
                 `warplight shutdown --session {0}`",
                other.name(),
                other.about().run.command,
                other.about().run.pid
            );
        }
        let create = || {
            let folder = registry.new_folder()?;
            let (mut launcher, in_use) =
                (File::create_new(folder.join(registry::LAUNCHER))?, File::open(&folder)?);
            launcher.lock()?;
            let _ = in_use.try_lock_shared();
            launcher.write_all(Identity::of_child(pid).to_bytes()).map(|()| (folder, launcher, in_use))
        };
        let (folder, launcher, _in_use) = create().context("cannot add to the list of sessions")?;
        Ok(Self { folder, launcher, _in_use, fellows, registry: Some(locked) })
    }
}
