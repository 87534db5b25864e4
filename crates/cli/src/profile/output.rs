//! Claiming a report's folder before the program starts, without ever destroying anything else.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use warplight_log::{Liveness, LogReader, RAW_FOLDER};
use warplight_report::folder::{self, MARKER, PROCESSES, RUNS};
use warplight_report::job::{self, Roll};

use super::ranks::{self, Seat};
use super::replaced;

pub struct Output {
    /// As the user would write it.
    pub shown: PathBuf,
    pub path: PathBuf,
    /// Holds this launcher's logs and working files: the report itself, or its seat in the report.
    pub own: PathBuf,
    /// Set if the report is shared with the other ranks of a job.
    pub seat: Option<Seat>,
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
    pub fn claim(pattern: &OsStr, pid: u32, overwrite: bool) -> Result<Self> {
        let name = |number| name(pattern.as_bytes(), pid, number);
        let numbered = name(1)? != name(2)?;
        for number in 1.. {
            let shown = name(number)?;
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

    pub(super) fn seated(shown: PathBuf, path: PathBuf, seat: Seat) -> io::Result<Self> {
        let marker = File::open(path.join(MARKER))?;
        let _ = marker.try_lock_shared();
        let (own, opened) = (seat.folder.clone(), open_folder(&seat.folder));
        Ok(Self { shown, path, own, seat: Some(seat), created: false, _marker: marker, opened })
    }

    pub(super) fn prepare(shown: PathBuf, created: bool) -> Result<Self> {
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
        let output = Self { shown, own: path.clone(), path, seat: None, created, _marker: marker, opened };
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
        let depth = self.own.components().count() - self.path.components().count();
        Place { report: own.join("../".repeat(depth)), own }
    }

    /// Takes the report's new name, if somebody has renamed it.
    pub fn follow_rename(&mut self) {
        let Some((path, own)) = self.place().renamed_from(&self.own) else { return };
        if let Some(seat) = &mut self.seat {
            seat.follow_rename(&path);
        }
        (self.shown, self.path, self.own) = (crate::live::shown(&path), path, own);
    }

    /// The program never started: puts everything back as it was.
    pub fn abandon(self) {
        match self.seat {
            Some(seat) => {
                drop(self._marker);
                ranks::withdraw(seat, &self.path);
            }
            None if self.created => _ = fs::remove_dir_all(&self.path),
            None => replaced::restore(&self.path),
        }
    }
}

fn open_folder(path: &Path) -> Option<(File, PathBuf)> {
    let folder = File::open(path).ok()?;
    let link = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd()));
    // A /proc from another PID namespace would give some other process's.
    (fs::read_link(&link).ok()? == fs::canonicalize(path).ok()?).then_some((folder, link))
}

pub(super) fn check_replaceable(path: &Path, overwrite: bool) -> Result<()> {
    let is_empty = fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
    if !is_empty && !folder::is_report(path) {
        bail!(
            "{} exists and is not a warplight report, so it is never replaced; choose another name with -o",
            path.display()
        );
    }
    if !overwrite {
        bail!("{} exists; add `-f true` to replace it, or choose another name with -o", path.display());
    }
    let is_written = |log: &LogReader| match log.preamble().identity.liveness() {
        Liveness::OtherNamespace => log.is_locked(),
        liveness => liveness == Liveness::Running,
    };
    let roll = Roll::of(path).ok().flatten();
    let seats = roll.iter().flat_map(|roll| roll.seated.iter().map(|rank| job::seat(&roll.seats, rank)));
    let mut logs = seats.chain([path.to_owned()]).flat_map(|home| super::logs_in(&home));
    if let Some(writer) = logs.find(is_written).map(|log| log.preamble().identity) {
        bail!(
            "{} is still being recorded by {} (pid {}); choose another name with -o",
            path.display(),
            writer.command(),
            writer.pid
        );
    }
    if let Some(rank) = ranks::live_rank(path) {
        bail!(
            "{} is still being recorded by rank {rank} of a job; choose another name with -o",
            path.display()
        );
    }
    Ok(())
}

pub(super) fn unwritable(path: &Path, error: &io::Error) -> anyhow::Error {
    let fix = if error.kind() == io::ErrorKind::NotFound {
        "create its folder first"
    } else {
        "choose another place with `-o FOLDER/NAME`"
    };
    anyhow!("cannot write the report {}: {error}; {fix}", path.display())
}

pub(super) fn name(pattern: &[u8], pid: u32, number: u64) -> Result<PathBuf> {
    let shown = folder::named(Path::new(&expand(pattern, pid, number)?));
    if shown.extension().is_none() {
        bail!("the output `{}` has no name", OsStr::from_bytes(pattern).display());
    }
    Ok(shown)
}

fn expand(mut pattern: &[u8], pid: u32, number: u64) -> Result<OsString> {
    let mut name = Vec::new();
    while let Some(&byte) = pattern.split_off_first() {
        if byte != b'%' {
            name.push(byte);
            continue;
        }
        match pattern.split_off_first() {
            Some(b'%') => name.push(b'%'),
            Some(b'p') => name.extend(pid.to_string().bytes()),
            Some(b'n') => name.extend(number.to_string().bytes()),
            Some(b'h') => name.extend(rustix::system::uname().nodename().to_bytes()),
            Some(b'q') => {
                let end = pattern.iter().position(|&byte| byte == b'}').filter(|_| pattern.starts_with(b"{"));
                let end = end.context("in the output's name, %q must be followed by {VARIABLE}")?;
                let variable = OsStr::from_bytes(&pattern[1..end]);
                let value = std::env::var_os(variable);
                name.extend(
                    value
                        .with_context(|| {
                            format!("the output's name uses {}, which is not set", variable.display())
                        })?
                        .into_vec(),
                );
                pattern = &pattern[end + 1..];
            }
            _ => bail!("in the output's name, % must be followed by q{{VARIABLE}}, h, p, n or %"),
        }
    }
    Ok(OsString::from_vec(name))
}
