//! The launcher's part in a session: naming it, keeping house while it runs, and ending it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use warplight_log::{Identity, Live, MAX_WINDOWS, RAW_FOLDER, Windows, clock, variable};
use warplight_report::{Knowledge, Run, folder};

use super::group::Group;
use super::prune::Pruner;
use super::registry::{self, Description, Kind, Registry, Session};
use super::slow::Sentry;
use super::{flags, save, window};
use crate::console;
use crate::profile::{Options, Output, Variables};

/// How exact the beginning of a range outside a window is.
const PULSE: Duration = Duration::from_millis(20);
const SENTRY_TICK: Duration = Duration::from_millis(50);
const RENAME_TICK: Duration = Duration::from_millis(200);
const PRUNE_TICK: Duration = Duration::from_secs(1);

/// In a run that is no session, this does nothing.
#[derive(Default)]
pub struct Host {
    mode: Option<Live>,
    /// What is known of the session before it has a report. An empty name is yet to be chosen.
    about: Description,
    entry: Option<Entry>,
    /// In a session that records on demand, the name of the report that holds its logs.
    spool: Option<OsString>,
    session: Option<Session>,
    started: bool,
    window_limit: u64,
    /// How many ended processes a flight recorder has removed.
    removed: Arc<AtomicU64>,
    ending: Arc<AtomicBool>,
    chores: Vec<JoinHandle<()>>,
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

impl Host {
    /// `pid` is that of the command, which has not started yet. `rank` is the launcher's job and its place.
    pub fn open(options: &Options, pid: u32, rank: Option<(&str, u32)>) -> Result<Self> {
        let mut host = Self::default();
        host.mode = flags::mode(options)?;
        host.window_limit = options.live.window_limit;
        let name = options.live.session_new.as_deref();
        if host.mode.is_none() && name.is_none() {
            return Ok(host);
        }
        host.about.name = name.unwrap_or_default().into();
        host.about.kind = match host.mode {
            Some(Live::OnDemand) => Kind::OnDemand,
            Some(Live::FlightRecorder { .. }) => Kind::FlightRecorder,
            None => Kind::WholeRun,
        };
        (host.about.job, host.about.rank) = rank.map(|(job, rank)| (job.to_owned(), rank)).unzip();
        if host.is_on_demand() && options.output != "report%n" {
            host.about.output = Some(anchored(&options.output)?);
        }
        let mut claimed = Entry::claim(&host.about, pid);
        // Refusing a rank would end its job.
        if let (Err(error), Some(_), Some(_)) = (&claimed, name, rank) {
            console::say(format_args!("warning: ignoring --session-new: {error:#}"));
            host.about.name.clear();
            claimed = Entry::claim(&host.about, pid);
        }
        match claimed {
            Ok(entry) => host.entry = Some(entry),
            Err(error) if !host.about.name.is_empty() || host.is_on_demand() => return Err(error),
            Err(error) => {
                console::notice(format_args!("`snapshot` and `now` will need the report's name: {error:#}"))
            }
        }
        if let Some(entry) = host.entry.as_ref().filter(|_| host.is_on_demand()) {
            let windows = Windows::create(&entry.folder.join(registry::WINDOWS), MAX_WINDOWS, false);
            let windows = windows.with_context(|| format!("cannot write to {}", entry.folder.display()))?;
            windows.arm();
            windows.pulse();
            host.spool = Some(save::literal(&entry.folder.join(registry::SPOOL)));
            host.every(PULSE, move |_| windows.pulse());
        }
        Ok(host)
    }

    /// Such a session has no report of its own, only those of its windows.
    pub fn is_on_demand(&self) -> bool {
        self.mode == Some(Live::OnDemand)
    }

    /// What to claim as the report, in place of what the user named.
    pub fn spool(&self) -> Option<&OsStr> {
        self.spool.as_deref()
    }

    /// What to add to an ordinary recording's variables.
    pub fn variables(&self) -> Variables {
        let own = self.mode.iter().flat_map(Live::to_variables).map(|(name, value)| (name, value.into()));
        let entry = self.entry.iter().filter(|_| self.is_on_demand());
        let windows = entry.map(|entry| (variable::WINDOWS, entry.folder.join(registry::WINDOWS).into()));
        let limit =
            self.is_on_demand().then(|| (variable::WINDOW_LIMIT, self.window_limit.to_string().into()));
        own.chain(windows).chain(limit).map(|(name, value)| (name.into(), Some(value))).collect()
    }

    /// Makes the session known, just before its command starts.
    pub fn begin(&mut self, options: &Options, output: &Output, run: &Run) {
        let logs = &output.own;
        let name = self.fellows().map_or(&self.about.name, |group| &group.about().name);
        let about = Description {
            name: if name.is_empty() { format!("{}-{}", run.command, run.pid) } else { name.clone() },
            logs: logs.into(),
            report: output.path.clone().into(),
            launcher_pid: std::process::id(),
            // Its windows and snapshots are no part of any job's report.
            run: Run { job: None, rank: None, ..run.clone() },
            overwrite: options.force_overwrite,
            stats: options.stats,
            export: options.export.clone(),
            ..self.about.clone()
        };
        // A container's logs are already closed off, by the folder around them.
        if (self.mode.is_some() || self.entry.is_some()) && !run.container {
            let _ = fs::set_permissions(logs.join(RAW_FOLDER), Permissions::from_mode(0o700));
        }
        if let Some(entry) = &mut self.entry {
            if let Err(error) = registry::write_json(&entry.folder.join(registry::DESCRIPTION), &about) {
                console::say(format_args!("warning: no other command will find this session: {error}"));
            }
            let session = Session { folder: entry.folder.clone(), about: about.clone() };
            if let Some(Err(error)) = entry.fellows.as_ref().map(|group| window::join(&session, group)) {
                console::say(format_args!("warning: this rank is left out of the open window: {error:#}"));
            }
            entry.registry = None;
            self.session = Some(session);
        }
        let place = output.place();
        if let Some(mut session) = self.session.clone() {
            let place = place.clone();
            self.every(RENAME_TICK, move |_| session.follow_rename(&place));
        }
        let Some(mode) = self.mode.clone() else { return };
        let mut pruner = Pruner::new(place.own.clone(), mode.keep(), self.session.clone());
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
        if !mode.slow_rules().is_empty() {
            let mut sentry = Sentry::new(&options.live, Description { logs: place.own.into(), ..about });
            self.every(SENTRY_TICK, move |_| sentry.look());
        }
    }

    /// Says how to use the session, once its command has started.
    pub fn announce(&mut self) {
        self.started = true;
        let Some(session) = self.session.as_ref().filter(|_| self.fellows().is_none()) else { return };
        let name = session.name();
        match session.about.kind {
            Kind::OnDemand => console::notice(format_args!(
                "armed and not recording; `warplight start --session {name}` begins, and `stop` writes the report"
            )),
            Kind::FlightRecorder => console::notice(format_args!(
                "the flight recorder is on; `warplight snapshot --session {name}` saves the recent past"
            )),
            Kind::WholeRun => {}
        }
    }

    /// The signal that `warplight shutdown` has asked to be sent, once.
    pub fn asked_signal(&self) -> Option<i32> {
        let path = self.entry.as_ref()?.folder.join(registry::SHUTDOWN);
        let number = registry::read_json(&path)?;
        fs::remove_file(path).ok().and(Some(number))
    }

    /// For when the launcher has stopped waiting. If the job has ended, an open window is saved.
    pub fn end(&mut self, run: &mut Run, knowledge: &Knowledge) {
        self.stop_chores();
        run.removed_processes = self.removed.load(Relaxed);
        let Some(session) = self.session.as_ref().filter(|session| session.about.kind == Kind::OnDemand)
        else {
            return;
        };
        if !knowledge.job_ended && session.has_processes() {
            let name = session.name();
            return console::notice(format_args!("the session {name} lasts until its processes have ended"));
        }
        match window::stop_at_end(session, run, knowledge) {
            Ok(true) => {}
            Ok(false) => {
                if self.fellows().is_none() && window::windows(session).is_ok_and(|it| it.edges() == 0) {
                    console::notice("the program ended before any `warplight start`, so there is no report");
                }
                let problems = run.problems.iter();
                problems.for_each(|problem| console::say(format_args!("warning: {}", problem.detail)));
            }
            Err(error) => console::error(format_args!("{error:#}")),
        }
    }

    fn fellows(&self) -> Option<&Group> {
        self.entry.as_ref()?.fellows.as_ref()
    }

    /// Runs a chore on a thread of its own until the end, and then once more, telling it so.
    fn every(&mut self, tick: Duration, mut chore: impl FnMut(bool) + Send + 'static) {
        let ending = self.ending.clone();
        let work = move || {
            while !ending.load(Relaxed) {
                chore(false);
                thread::park_timeout(tick);
            }
            chore(true);
        };
        match thread::Builder::new().spawn(work) {
            Ok(thread) => self.chores.push(thread),
            Err(error) => console::say(format_args!("warning: no thread to look after the session: {error}")),
        }
    }

    fn stop_chores(&mut self) {
        self.ending.store(true, Relaxed);
        self.chores.iter().for_each(|chore| chore.thread().unpark());
        self.chores.drain(..).for_each(|chore| drop(chore.join()));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.stop_chores();
        let Some(entry) = self.entry.take() else { return };
        match self.session.as_ref().filter(|_| self.started) {
            Some(session) if session.has_processes() => {}
            Some(session) => session.bury(),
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

/// A pattern for `-o` that means the same in any terminal, whatever its folder and its variables.
fn anchored(pattern: &OsStr) -> Result<OsString> {
    let (mut rest, mut fixed) = (pattern.as_bytes(), Vec::new());
    while let Some(&byte) = rest.first() {
        let braced =
            rest.strip_prefix(b"%q{").and_then(|it| Some(&it[..it.iter().position(|&it| it == b'}')?]));
        let taken = braced.map_or(if byte == b'%' { rest.len().min(2) } else { 1 }, |name| name.len() + 4);
        match braced.map(OsStr::from_bytes) {
            Some(name) => {
                let unset = || format!("the output's name uses {}, which is not set", name.display());
                fixed.extend(
                    save::literal(Path::new(&std::env::var_os(name).with_context(unset)?)).into_vec(),
                );
            }
            None => fixed.extend(&rest[..taken]),
        }
        rest = &rest[taken..];
    }
    let here = save::literal(&std::env::current_dir().unwrap_or_default());
    Ok(Path::new(&here).join(OsString::from_vec(fixed)).into())
}
