//! Claiming one report for all the ranks of a job, which may come at the same moment from any host.
//!
//! Taking a seat needs no turn. Only setting the report up does, and one rank does that, behind a gate
//! that is a folder. It shows the job's seats last, so no rank has data in a report that is yet to be
//! emptied, and once they show, none has a reason to empty it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use warplight_log::RAW_FOLDER;
use warplight_report::folder::{self, EXTENSION, MARKER};
use warplight_report::job::{RANKS, Roll};

use super::pulse::POLL;
use super::{Member, Seat};
use crate::console;
use crate::profile::output::{self, Output, unwritable};
use crate::profile::replaced;

const GATE: &str = ".claim";
const STAGED: &str = ".ranks";
const GATE_PATIENCE: Duration = Duration::from_secs(60);
/// In an output's name, these give each rank a report of its own.
const OF_ONE_RANK: [&str; 8] = [
    "%p",
    "%q{RANK}",
    "%q{OMPI_COMM_WORLD_RANK}",
    "%q{PMIX_RANK}",
    "%q{PMI_RANK}",
    "%q{SLURM_PROCID}",
    "%q{SLURM_TASK_PID}",
    "%q{MV2_COMM_WORLD_RANK}",
];
/// And these give one to each host, or to each of a host's places.
const OF_SOME_RANKS: [&str; 6] = ["%h", "HOSTNAME}", "NODENAME}", "NODEID}", "LOCALID}", "_RANK}"];

/// Claims a report as [`Output::claim`] does, but shares it with the other ranks that name it.
pub fn claim(member: Option<&Member>, pattern: &OsStr, pid: u32, overwrite: bool) -> Result<Output> {
    let has =
        |parts: &[&str]| parts.iter().any(|it| pattern.to_string_lossy().replace("%%", "").contains(it));
    let Some(mut member) = member.filter(|_| !has(&OF_ONE_RANK)).cloned() else {
        return Output::claim(pattern, pid, overwrite);
    };
    if has(&OF_SOME_RANKS) {
        (member.job.size, member.job.chosen_ranks) = (None, None);
    }
    let name = |number| output::name(pattern.as_bytes(), pid, number);
    let numbered = name(1)? != name(2)?;
    for number in 1.. {
        let mut shown = name(number)?;
        // The attempt that failed is worth keeping, and being refused would end the job.
        if member.restarts > 0 && !numbered {
            shown.set_extension(format!("restart{}.{EXTENSION}", member.restarts));
        }
        let path = std::path::absolute(&shown).map_err(|error| unwritable(&shown, &error))?;
        if let Some(output) = (Claim { member: &member, shown, path, numbered, overwrite }).join()? {
            return Ok(output);
        }
    }
    unreachable!("some number is free")
}

struct Claim<'a> {
    member: &'a Member,
    shown: PathBuf,
    path: PathBuf,
    numbered: bool,
    overwrite: bool,
}

impl Claim<'_> {
    /// `None` if the name is numbered, and this number is another job's.
    fn join(&self) -> Result<Option<Output>> {
        let (began, failure) = (Instant::now(), |error| unwritable(&self.shown, &error));
        loop {
            match fs::create_dir(&self.path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(failure(error)),
                _ => {}
            }
            // The look comes first: if it saw no gate, then seats that were on their way are there now.
            let look = Look::at(&self.path);
            if let Some(seat) = Seat::take(self.member, &self.path).map_err(failure)? {
                return Output::seated(self.shown.clone(), self.path.clone(), seat)
                    .map(Some)
                    .map_err(failure);
            }
            if look.gated {
                match began.elapsed() > GATE_PATIENCE {
                    false => thread::sleep(POLL),
                    true if self.numbered => return Ok(None),
                    true => bail!(
                        "a warplight began to set up {} and has not finished; if it was killed, run `rmdir {}`",
                        self.shown.display(),
                        console::shell_word(&self.shown.join(GATE))
                    ),
                }
                continue;
            }
            if !look.empty {
                let refusal =
                    if self.numbered { Some(Ok(None)) } else { self.check_replaceable().err().map(Err) };
                match refusal {
                    Some(_) if Look::at(&self.path) != look => continue,
                    Some(refusal) => return refusal,
                    None => {}
                }
            }
            let Some(_gate) = Gate::take(&self.path).map_err(failure)? else { continue };
            if Look::at(&self.path) == (Look { gated: true, ..look }) {
                self.set_up(look.empty)?;
            }
        }
    }

    fn check_replaceable(&self) -> Result<()> {
        if !self.overwrite && self.member.job.seats(&self.path).exists() {
            bail!(
                "{} has a rank {} already, from an earlier run or another process with that rank; add `-f true` \
                 to replace it, or choose another name with -o",
                self.shown.display(),
                self.member.rank
            );
        }
        output::check_replaceable(&self.shown, self.overwrite)
    }

    fn set_up(&self, empty: bool) -> Result<()> {
        let alone = Output::prepare(self.shown.clone(), empty)?;
        let staged = self.path.join(STAGED);
        let stage = || {
            let _ = fs::remove_dir_all(&staged);
            let seats = staged.join(&self.member.job.id);
            fs::create_dir_all(&seats).map_err(|error| unwritable(&self.shown, &error))?;
            anyhow::Ok(self.member.job.write(&seats)?)
        };
        if let Err(error) = stage() {
            let _ = fs::remove_dir_all(&staged);
            alone.abandon();
            return Err(error);
        }
        // The ranks share the marker's lock, and keep their logs in their seats.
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
pub fn withdraw(seat: Seat, report: &Path) {
    let (job, folder) = (seat.member.job.clone(), seat.folder.clone());
    drop(seat);
    let _ = fs::remove_dir_all(folder);
    let (began, seats) = (Instant::now(), job.seats(report));
    let is_deserted = || Roll::call(job.clone(), seats.clone()).is_ok_and(|roll| roll.seated.is_empty());
    while is_deserted() && seats.exists() && began.elapsed() < GATE_PATIENCE {
        let Ok(Some(gate)) = Gate::take(report) else {
            thread::sleep(POLL);
            continue;
        };
        if !is_deserted() || job.erase(&seats).is_err() {
            return;
        }
        // This fails if a rank has just joined, and otherwise keeps any more from joining.
        if fs::remove_dir(&seats).is_err() {
            let _ = job.write(&seats);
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
