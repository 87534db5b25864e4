//! The sessions of one user on one machine: a private folder, with a folder in it for each launcher.
//!
//! ```text
//! warplight-sessions-UID/ID/
//!   session.json       what it is. Without this, it has no name and no command finds it.
//!   launcher           locked by the launcher, and holding the identity of its command
//!   turn               locked by whoever opens or saves a window
//!   windows            the job's windows file
//!   window.json        the window that is open, or closed and not yet saved
//!   shutdown           the signal that the launcher is asked to send
//!   spool.warplight/   the logs, in a session that records on demand
//! ```
//!
//! A session lasts while its launcher or any of its processes does. Whoever finds one that has ended
//! saves its last window and removes it.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warplight_core::{Identity, Liveness, shell};
use warplight_report::{Run, logs};

use super::save::HandoverTimeout;
use super::window;
use crate::claim::Place;

/// Names the folder around the registry. It is not `TMPDIR`, which differs from terminal to terminal.
const ROOT_VARIABLE: &str = "WARPLIGHT_SESSIONS";
pub const DESCRIPTION: &str = "session.json";
pub const LAUNCHER: &str = "launcher";
pub const WINDOWS: &str = "windows";
pub const SHUTDOWN: &str = "shutdown";
pub const SPOOL: &str = "spool.warplight";
const TURN: &str = "turn";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    OnDemand,
    FlightRecorder,
    /// An ordinary recording that was given a name.
    #[default]
    WholeRun,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub name: String,
    pub kind: Kind,
    /// Set if the launcher is one rank of a job.
    pub job: Option<String>,
    pub rank: Option<u32>,
    /// The absolute paths of the folder whose `raw` has the logs, and of the report around it.
    pub logs: OsString,
    pub report: OsString,
    pub launcher_pid: u32,
    pub run: Run,
    /// What the launcher was told about reports, for a `start` that is told nothing.
    pub output: Option<OsString>,
    pub overwrite: bool,
    pub stats: bool,
    pub export: Vec<String>,
}

#[derive(Clone)]
pub struct Session {
    pub folder: PathBuf,
    pub about: Description,
}

pub struct Registry(PathBuf);

impl Registry {
    /// Makes it if need be. It is used only if it is ours and closed to everyone else.
    pub fn open() -> Result<Self> {
        let (given, uid) = (env::var_os(ROOT_VARIABLE), rustix::process::geteuid().as_raw());
        let around = given.filter(|given| !given.is_empty()).unwrap_or_else(|| "/tmp".into());
        let root = std::path::absolute(Path::new(&around).join(format!("warplight-sessions-{uid}")))?;
        let check = || {
            let _ = fs::create_dir_all(&around);
            if let Err(error) = DirBuilder::new().mode(0o700).create(&root)
                && error.kind() != io::ErrorKind::AlreadyExists
            {
                return Err(error);
            }
            let found = fs::symlink_metadata(&root)?;
            let is_private = found.is_dir() && found.uid() == uid && found.mode() & 0o077 == 0;
            is_private.then_some(()).ok_or(io::Error::other("it is not a folder that only you can open"))
        };
        check().map_err(|error| {
            anyhow!(
                "cannot keep sessions in {}: {error}; set {ROOT_VARIABLE} to a folder on a local disk, in \
                 every terminal",
                root.display()
            )
        })?;
        Ok(Self(root))
    }

    /// Keeps others from adding or removing a session for as long as the result lives.
    pub fn lock(&self) -> Result<File> {
        lock_within(&self.0.join(TURN), Duration::from_secs(30))
            .context("another warplight holds the list of sessions")
    }

    pub fn new_folder(&self) -> io::Result<PathBuf> {
        let folder = self.0.join(Identity::of_this_process().id());
        DirBuilder::new().mode(0o700).create(&folder).map(|()| folder)
    }

    /// The sessions that are running, oldest first. Hold the [`Registry::lock`].
    pub fn running(&self) -> Result<Vec<Session>> {
        let mut sessions = Vec::new();
        let host = Identity::of_this_process().host();
        for entry in fs::read_dir(&self.0)?.flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
        {
            let about: Option<Description> = read_json(&entry.path().join(DESCRIPTION));
            let unnamed = || Description { logs: entry.path().join(SPOOL).into(), ..Description::default() };
            let session = Session { about: about.clone().unwrap_or_else(unnamed), folder: entry.path() };
            if session.command().is_some_and(|it| it.liveness() == Liveness::OtherHost && it.host() != host) {
                continue;
            }
            if !session.is_alive() {
                session.remove_ended();
            } else if about.is_some() {
                sessions.push(session);
            }
        }
        sessions.sort_by_key(|session| session.about.run.began_ns);
        Ok(sessions)
    }
}

pub fn running() -> Result<Vec<Session>> {
    let registry = Registry::open()?;
    let _locked = registry.lock()?;
    registry.running()
}

impl Session {
    pub fn logs(&self) -> &Path {
        Path::new(&self.about.logs)
    }

    pub fn name(&self) -> String {
        shell::quote(&self.about.name)
    }

    pub fn is_fellow_of(&self, other: &Self) -> bool {
        let (own, other) = (&self.about, &other.about);
        own.job.is_some() && (&own.job, &own.name) == (&other.job, &other.name)
    }

    /// The other ranks of its [group](super::group), as they are now.
    pub fn fellows(&self) -> Vec<Self> {
        let mut all = self.about.job.as_ref().and_then(|_| running().ok()).unwrap_or_default();
        all.retain(|other| other.folder != self.folder && other.is_fellow_of(self));
        all
    }

    /// The process that the launcher started.
    pub fn command(&self) -> Option<Identity> {
        Identity::from_bytes(&fs::read(self.folder.join(LAUNCHER)).ok()?)
    }

    pub fn has_launcher(&self) -> bool {
        let file = File::open(self.folder.join(LAUNCHER));
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn is_alive(&self) -> bool {
        self.has_launcher() || self.has_processes()
    }

    pub fn has_processes(&self) -> bool {
        self.command().is_some_and(|command| command.liveness() == Liveness::Running)
            || logs::alive(self.logs()).next().is_some()
    }

    /// Tells other commands where the report is, if somebody has renamed it.
    pub fn follow_rename(&mut self, place: &Place) {
        if let Some((report, logs)) = place.renamed_from(self.logs()) {
            (self.about.report, self.about.logs) = (report.into(), logs.into());
            let _ = write_json(&self.folder.join(DESCRIPTION), &self.about);
        }
    }

    /// The right to open or save a window, for as long as the result lives.
    pub fn turn(&self, time_limit: Duration) -> Result<File> {
        lock_within(&self.folder.join(TURN), time_limit).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("the session {} has just ended", self.name()),
            _ => anyhow!("another warplight is still starting or stopping the session {}", self.name()),
        })
    }

    /// Removes a session that has ended. One whose last window cannot be saved yet stays, unlisted.
    pub fn remove_ended(&self) {
        let Ok(_turn) = self.turn(Duration::ZERO) else { return };
        match window::save_pending(self, HandoverTimeout::of(Some(Duration::ZERO))) {
            Ok(saved) => {
                if let Some(shown) = saved.map(|saved| shell::quote_path(&saved.shown)) {
                    log::info!(
                        "the session {} died while it was recording; what it recorded is in {shown}",
                        self.name()
                    );
                }
                remove(&self.folder);
            }
            Err(error) => {
                log::warn!("the session {} has ended: {error:#}", self.name())
            }
        }
    }
}

fn lock_within(path: &Path, time_limit: Duration) -> io::Result<File> {
    let (file, began) = (File::options().append(true).create(true).open(path)?, Instant::now());
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        if began.elapsed() >= time_limit {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(file)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// By rename, so that nobody reads half of it.
pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension(format!("draft-{}", std::process::id()));
    fs::write(&draft, serde_json::to_vec(value)?)?;
    fs::rename(draft, path)
}

/// Removes a session's folder.
pub fn remove(folder: &Path) {
    warplight_log::Windows::remove(&folder.join(WINDOWS));
    let _ = fs::remove_dir_all(folder);
}
