//! A rank's seat in its job's report, from joining to leaving. The last rank to leave gives the job's
//! summary, so no rank waits for another's program.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use warplight_log::RAW_FOLDER;
use warplight_report::folder::RUNS;
use warplight_report::job::{self, RECEIPTS, Roll};

use super::Member;
use super::heartbeat::{Heartbeat, Listener, PATIENCE, POLL, Verdict};

/// Beside the seats. Whoever makes it gives the summary.
const SUMMARISED: &str = "summarised";
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub struct Seat {
    pub member: Member,
    pub folder: PathBuf,
    seats: PathBuf,
    taken: Instant,
    /// The summary had been given before this rank came.
    late: bool,
    _heartbeat: Heartbeat,
}

impl Seat {
    /// `None` if the report is not this job's, or has this rank already.
    pub fn take(member: &Member, report: &Path) -> io::Result<Option<Self>> {
        use io::ErrorKind::{AlreadyExists, NotADirectory, NotFound, PermissionDenied};
        let seats = member.job.seats(report);
        let folder = job::seat(&seats, member.rank);
        match fs::create_dir(&folder) {
            Err(error) if matches!(error.kind(), AlreadyExists | NotFound | NotADirectory) => {
                return Ok(None);
            }
            Err(error) if error.kind() == PermissionDenied && !seats.exists() => return Ok(None),
            outcome => outcome?,
        }
        let furnish = || {
            let heartbeat = Heartbeat::start(&folder)?;
            [RAW_FOLDER, RUNS]
                .iter()
                .try_for_each(|name| fs::create_dir(folder.join(name)))
                .map(|()| heartbeat)
        };
        let heartbeat = furnish().inspect_err(|_| _ = fs::remove_dir_all(&folder))?;
        if let Some(agent) = &member.agent {
            agent.mark(&seats);
        }
        let late = seats.join(SUMMARISED).exists();
        Ok(Some(Self {
            member: member.clone(),
            folder,
            seats,
            taken: Instant::now(),
            late,
            _heartbeat: heartbeat,
        }))
    }

    pub fn follow_rename(&mut self, report: &Path) {
        self.seats = self.member.job.seats(report);
        self.folder = job::seat(&self.seats, self.member.rank);
    }

    /// Marks this rank as finished, and says whether the job's summary falls to it.
    pub fn leave(&self) -> warplight_report::Result<bool> {
        let _ = fs::remove_dir_all(self.folder.join(RECEIPTS));
        let _ = fs::remove_dir(self.folder.join(RUNS));
        let done = job::done_mark(&self.seats, self.member.rank);
        File::create(&done).map_err(warplight_report::Error::write(&done))?;
        let (mut listener, left, mut announced) = (Listener::new(), Instant::now(), false);
        let summarised = self.seats.join(SUMMARISED);
        while !summarised.exists() {
            let roll = Roll::call(self.member.job.clone(), self.seats.clone())?;
            let awaited = match listener.listen(&roll, self.member.rank) {
                Verdict::Alive(_) => return Ok(false),
                Verdict::TooEarly => roll.unfinished(),
                Verdict::AllGone if !roll.absent().is_empty() && self.taken.elapsed() < PATIENCE => {
                    roll.absent()
                }
                Verdict::AllGone => {
                    let claimed = File::create_new(&summarised);
                    return Ok(!claimed.is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists));
                }
            };
            let speaks = roll.finished.iter().next() == Some(self.member.rank) && left.elapsed() > QUIET_WAIT;
            if speaks && !std::mem::replace(&mut announced, true) {
                log::info!(
                    "waiting up to {} s for a sign of {} before the summary",
                    PATIENCE.as_secs(),
                    awaited.in_words()
                );
            }
            thread::sleep(POLL);
        }
        if self.late {
            let rank = self.member.rank;
            log::info!("rank {rank} started after the job's summary, and has been added to its report");
        }
        Ok(false)
    }
}
