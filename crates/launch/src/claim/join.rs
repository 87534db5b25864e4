//! Claiming one report for all the ranks of a job, which may come at the same moment from any host.
//!
//! Making a rank's folder needs no turn. Only setting the report up does, and one rank does that, behind a gate
//! that is a folder. It shows the job's rank folders last, so no rank has data in a report that is yet to be
//! emptied, and once they show, none has a reason to empty it.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use anyhow::{Error, Result, anyhow, bail};
use warplight_core::shell;
use warplight_log::RAW_FOLDER;
use warplight_report::folder::{self, MARKER, RANKS};
use warplight_report::job::JobRanks;

use super::{Output, check_replaceable, replaced, unwritable};
use crate::plan::Overwrite;
use crate::ranks::heartbeat::POLL;
use crate::ranks::{Member, RankDir, agent};

const GATE: &str = ".claim";
const STAGED: &str = ".ranks";
const GATE_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Outcome {
    /// `is_first` if this rank set the report up.
    Joined { output: Box<Output>, is_first: bool },
    /// The name is somebody else's, and this says whose.
    Taken(Error),
}

/// Makes this rank's folder in the report of that name, and sets the report up if no other rank has.
pub fn join(member: &Member, shown: &Path, overwrite: Overwrite) -> Result<Outcome> {
    let path = std::path::absolute(shown).map_err(|error| unwritable(shown, &error))?;
    Claim { member, shown: shown.to_owned(), path, overwrite }.join()
}

struct Claim<'a> {
    member: &'a Member,
    shown: PathBuf,
    path: PathBuf,
    overwrite: Overwrite,
}

impl Claim<'_> {
    fn join(&self) -> Result<Outcome> {
        let (began, failure) = (Instant::now(), |error| unwritable(&self.shown, &error));
        let mut is_first = false;
        loop {
            match fs::create_dir(&self.path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(failure(error)),
                _ => {}
            }
            // The look comes first: if it saw no gate, then rank folders that were on their way are there now.
            let look = Look::at(&self.path);
            if let Some(rank_dir) = RankDir::take(self.member, &self.path).map_err(failure)? {
                let output =
                    Output::joined(self.shown.clone(), self.path.clone(), rank_dir).map_err(failure)?;
                return Ok(Outcome::Joined { output: Box::new(output), is_first });
            }
            if look.gated && began.elapsed() > GATE_TIMEOUT {
                return Ok(Outcome::Taken(anyhow!(
                    "a warplight began to set up {} and has not finished; if it was killed, run `rmdir {}`",
                    self.shown.display(),
                    shell::quote_path(&self.shown.join(GATE))
                )));
            }
            if look.gated {
                thread::sleep(POLL);
                continue;
            }
            if !look.empty
                && let Err(refusal) = self.check_replaceable()
            {
                if Look::at(&self.path) != look {
                    continue;
                }
                return Ok(Outcome::Taken(refusal));
            }
            let Some(_gate) = Gate::take(&self.path).map_err(failure)? else { continue };
            if Look::at(&self.path) == (Look { gated: true, ..look }) {
                self.set_up(look.empty)?;
                is_first = true;
            }
        }
    }

    fn check_replaceable(&self) -> Result<()> {
        if !self.overwrite.allowed && self.member.job.rank_dirs(&self.path).exists() {
            bail!(
                "{} has a rank {} already, from an earlier run or another process with that rank; add `{}` \
                 to replace it, or choose another name with -o",
                self.shown.display(),
                self.member.rank,
                self.overwrite.flag
            );
        }
        check_replaceable(&self.shown, self.overwrite)
    }

    fn set_up(&self, empty: bool) -> Result<()> {
        let alone = Output::prepare(self.shown.clone(), empty)?;
        let staged = self.path.join(STAGED);
        let stage = || {
            let _ = fs::remove_dir_all(&staged);
            let rank_dirs = staged.join(&self.member.job.id);
            fs::create_dir_all(&rank_dirs).map_err(|error| unwritable(&self.shown, &error))?;
            anyhow::Ok(self.member.job.write(&rank_dirs)?)
        };
        if let Err(error) = stage() {
            let _ = fs::remove_dir_all(&staged);
            alone.abandon();
            return Err(error);
        }
        // The ranks share the marker's lock, and keep their logs in their own folders.
        drop(alone);
        let _ = fs::remove_dir(self.path.join(RAW_FOLDER));
        fs::rename(staged, self.path.join(RANKS)).map_err(|error| unwritable(&self.shown, &error))
    }
}

/// Enough about a report's folder to tell that someone has set it up, or is doing so.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Look {
    gated: bool,
    empty: bool,
    seats_made: Option<SystemTime>,
}

impl Look {
    /// Listing a folder also makes NFS forget what it has cached about it.
    fn at(report: &Path) -> Self {
        let names = fs::read_dir(report).and_then(|entries| entries.map(|it| Ok(it?.file_name())).collect());
        let names: Vec<OsString> = match names {
            Err(error) if error.kind() == ErrorKind::NotFound && !report.is_symlink() => Vec::new(),
            names => names.unwrap_or_else(|_| vec![OsString::new()]),
        };
        let ranks = names.iter().find(|name| *name == RANKS).map(|name| report.join(name));
        Self {
            gated: names.iter().any(|name| name == GATE),
            empty: names.iter().all(|name| name == GATE),
            seats_made: ranks.and_then(|ranks| ranks.metadata().and_then(|it| it.modified()).ok()),
        }
    }
}

struct Gate(PathBuf);

impl Gate {
    /// `None` if another rank has it, or has just removed the report.
    fn take(report: &Path) -> io::Result<Option<Self>> {
        let path = report.join(GATE);
        match fs::create_dir(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => Ok(None),
            outcome => outcome.map(|()| Some(Self(path))),
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// This rank's program never started. If no other's did, the last to go puts everything back.
pub fn withdraw(rank_dir: RankDir, report: &Path) {
    let (job, folder) = (rank_dir.member.job.clone(), rank_dir.folder.clone());
    drop(rank_dir);
    let _ = fs::remove_dir_all(folder);
    let (began, rank_dirs) = (Instant::now(), job.rank_dirs(report));
    let is_deserted =
        || JobRanks::call(job.clone(), rank_dirs.clone()).is_ok_and(|job_ranks| job_ranks.joined.is_empty());
    while is_deserted() && rank_dirs.exists() && began.elapsed() < GATE_TIMEOUT {
        let Ok(Some(gate)) = Gate::take(report) else {
            thread::sleep(POLL);
            continue;
        };
        if !is_deserted() || job.erase(&rank_dirs).is_err() {
            return;
        }
        agent::remove_marks(&rank_dirs);
        // This fails if a rank has just joined, and otherwise keeps any more from joining.
        if fs::remove_dir(&rank_dirs).is_err() {
            let _ = job.write(&rank_dirs);
            return;
        }
        let _ = fs::remove_dir(report.join(RANKS));
        if replaced::exists(report) {
            return replaced::restore(report);
        }
        folder::own_entries().for_each(|name| _ = fs::remove_dir(report.join(name)));
        let _ = fs::remove_file(report.join(MARKER));
        drop(gate);
        let _ = fs::remove_dir(report);
    }
}
