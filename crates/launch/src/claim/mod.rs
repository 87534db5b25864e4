//! Claiming a report's folder before the program starts, without ever destroying anything else.

use warplight_core::shell;
mod join;
mod naming;
mod replaced;

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use warplight_log::RAW_FOLDER;
use warplight_report::folder::{self, MARKER, PROCESSES, RUNS};
use warplight_report::logs;

pub(crate) use self::naming::claim_for_rank;
use crate::pattern;
use crate::plan::Overwrite;
use crate::ranks::{RankDir, heartbeat};

pub struct Output {
    /// As the user would write it.
    pub shown: PathBuf,
    pub path: PathBuf,
    /// Holds this launcher's logs and working files: the report itself, or its rank's folder in the report.
    pub own: PathBuf,
    /// Set if the report is shared with the other ranks of a job.
    pub(crate) rank_dir: Option<RankDir>,
    created: bool,
    /// Locked while we run, so that `-f true` cannot take a report from under its launcher.
    _marker: File,
    /// The folder `own`, and its link in `/proc`.
    opened: Option<(File, PathBuf)>,
}

/// Paths of an [`Output`] that outlast a rename, for as long as the output itself lives.
#[derive(Clone)]
pub struct Place {
    pub report: PathBuf,
    pub own: PathBuf,
}

impl Place {
    /// The real paths of both, if `own` is no longer at `known`.
    pub fn renamed_from(&self, known: &Path) -> Option<(PathBuf, PathBuf)> {
        let own = fs::canonicalize(&self.own).ok()?;
        let has_moved = !fs::canonicalize(known).is_ok_and(|known| known == own);
        has_moved.then_some((fs::canonicalize(&self.report).ok()?, own))
    }
}

impl Output {
    pub fn claim(pattern: &OsStr, pid: u32, overwrite: Overwrite) -> Result<Self> {
        let numbered = pattern::is_numbered(pattern)?;
        for number in 1.. {
            let shown = pattern::name(pattern, pid, number)?;
            match fs::create_dir(&shown) {
                Ok(()) => return Self::prepare(shown, true),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(unwritable(&shown, &error));
                }
                Err(_) if numbered => {}
                Err(_) => {
                    return check_replaceable(&shown, overwrite).and_then(|()| Self::prepare(shown, false));
                }
            }
        }
        unreachable!("some number is free")
    }

    fn joined(shown: PathBuf, path: PathBuf, rank_dir: RankDir) -> io::Result<Self> {
        let marker = File::open(path.join(MARKER))?;
        let _ = marker.try_lock_shared();
        let (own, opened) = (rank_dir.folder.clone(), open_folder(&rank_dir.folder));
        Ok(Self { shown, path, own, rank_dir: Some(rank_dir), created: false, _marker: marker, opened })
    }

    fn prepare(shown: PathBuf, created: bool) -> Result<Self> {
        let undo = |error| {
            let _ = created.then(|| fs::remove_dir_all(&shown));
            unwritable(&shown, &error)
        };
        let path = std::path::absolute(&shown).map_err(undo)?;
        let marker = File::options().append(true).create(true).open(path.join(MARKER)).map_err(undo)?;
        if let Err(TryLockError::WouldBlock) = marker.try_lock() {
            bail!("{} is being recorded by another warplight; choose another name with -o", shown.display());
        }
        let opened = open_folder(&path);
        let output =
            Self { shown, own: path.clone(), path, rank_dir: None, created, _marker: marker, opened };
        let fill = || {
            if !created {
                replaced::set_aside(&output.path)?;
            }
            [RAW_FOLDER, PROCESSES, RUNS].iter().try_for_each(|name| fs::create_dir(output.path.join(name)))
        };
        match fill() {
            Ok(()) => Ok(output),
            Err(error) => {
                let error = unwritable(&output.shown, &error);
                output.abandon();
                Err(error)
            }
        }
    }

    /// The program has started, so a replaced report can go.
    pub fn commit(&self) {
        replaced::delete(&self.path, &self.own);
    }

    /// A path of `own` that any process of this user can follow, whatever the folder is renamed to.
    pub fn link(&self) -> Option<&Path> {
        self.opened.as_ref().map(|(_, link)| &**link)
    }

    pub fn place(&self) -> Place {
        let own = self.link().unwrap_or(&self.own).to_owned();
        Place { report: own.join(self.way_to_report()), own }
    }

    /// The relative path from `own` to the report.
    pub fn way_to_report(&self) -> PathBuf {
        "../".repeat(self.own.components().count() - self.path.components().count()).into()
    }

    /// Takes the report's new name, if somebody has renamed it.
    pub fn follow_rename(&mut self) {
        let Some((path, own)) = self.place().renamed_from(&self.own) else { return };
        if let Some(rank_dir) = &mut self.rank_dir {
            rank_dir.follow_rename(&path);
        }
        (self.shown, self.path, self.own) = (shell::relative(&path), path, own);
    }

    /// The program never started: puts everything back as it was.
    pub fn abandon(self) {
        match self.rank_dir {
            Some(rank_dir) => {
                drop(self._marker);
                join::withdraw(rank_dir, &self.path);
            }
            None if self.created => _ = fs::remove_dir_all(&self.path),
            None => replaced::restore(&self.path),
        }
    }
}

/// Refuses a name that [`publish`] would.
pub fn check_free(path: &Path, overwrite: Overwrite) -> Result<()> {
    if path.symlink_metadata().is_ok() { check_replaceable(path, overwrite) } else { Ok(()) }
}

/// Gives a finished report its name. Users' own files in a report that it replaces stay.
pub fn publish(draft: &Path, path: &Path, overwrite: Overwrite) -> Result<()> {
    if path.symlink_metadata().is_err() {
        return fs::rename(draft, path).map_err(|error| unwritable(path, &error));
    }
    check_replaceable(path, overwrite)?;
    let output = Output::prepare(path.to_owned(), false)?;
    let mut entries = folder::own_entries().filter(|name| draft.join(name).exists());
    if let Err(error) = entries.try_for_each(|name| fs::rename(draft.join(name), path.join(name))) {
        output.abandon();
        return Err(unwritable(path, &error));
    }
    let _ = fs::remove_dir(path.join(RAW_FOLDER));
    output.commit();
    Ok(())
}

fn open_folder(path: &Path) -> Option<(File, PathBuf)> {
    let folder = File::open(path).ok()?;
    let link = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd()));
    // A /proc from another PID namespace would give some other process's.
    (fs::read_link(&link).ok()? == fs::canonicalize(path).ok()?).then_some((folder, link))
}

fn check_replaceable(path: &Path, overwrite: Overwrite) -> Result<()> {
    let is_empty = fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
    if !is_empty && !folder::is_report(path) {
        bail!(
            "{} exists and is not a warplight report, so it is never replaced; choose another name with -o",
            path.display()
        );
    }
    if !overwrite.allowed {
        bail!(
            "{} exists; add `{}` to replace it, or choose another name with -o",
            path.display(),
            overwrite.flag
        );
    }
    if let Some(writer) = logs::local_writer(path) {
        bail!(
            "{} is still being recorded by {} (pid {}); choose another name with -o",
            path.display(),
            writer.command(),
            writer.pid
        );
    }
    if let Some(rank) = heartbeat::live_rank(path) {
        bail!(
            "{} is still being recorded by rank {rank} of a job; choose another name with -o",
            path.display()
        );
    }
    Ok(())
}

pub fn unwritable(path: &Path, error: &io::Error) -> anyhow::Error {
    let fix = if error.kind() == io::ErrorKind::NotFound {
        "create its folder first"
    } else {
        "choose another place with `-o FOLDER/NAME`"
    };
    anyhow!("cannot write the report {}: {error}; {fix}", path.display())
}
