//! A rank's folder in its job's report, from joining to leaving. The last rank to leave gives the job's
//! summary, so no rank waits for another's program.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use warplight_log::RAW_FOLDER;
use warplight_report::folder::RUNS;
use warplight_report::job::{self, JobRanks, RECEIPTS};

use super::Member;
use super::heartbeat::{Heartbeat, Listener, POLL, TIMEOUT, Verdict};

/// Beside the rank folders. Whoever makes it gives the summary.
const SUMMARISED: &str = "summarised";
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub struct RankDir {
    pub member: Member,
    pub folder: PathBuf,
    rank_dirs: PathBuf,
    taken: Instant,
    /// The summary had been given before this rank came.
    late: bool,
    _heartbeat: Heartbeat,
}

impl RankDir {
    /// `None` if the report is not this job's, or has this rank already.
    pub fn take(member: &Member, report: &Path) -> io::Result<Option<Self>> {
        use io::ErrorKind::{AlreadyExists, NotADirectory, NotFound, PermissionDenied};
        let rank_dirs = member.job.rank_dirs(report);
        let folder = job::rank_dir(&rank_dirs, member.rank);
        match fs::create_dir(&folder) {
            Err(error) if matches!(error.kind(), AlreadyExists | NotFound | NotADirectory) => {
                return Ok(None);
            }
            Err(error) if error.kind() == PermissionDenied && !rank_dirs.exists() => return Ok(None),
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
            agent.mark(&rank_dirs);
        }
        let late = rank_dirs.join(SUMMARISED).exists();
        Ok(Some(Self {
            member: member.clone(),
            folder,
            rank_dirs,
            taken: Instant::now(),
            late,
            _heartbeat: heartbeat,
        }))
    }

    pub fn follow_rename(&mut self, report: &Path) {
        self.rank_dirs = self.member.job.rank_dirs(report);
        self.folder = job::rank_dir(&self.rank_dirs, self.member.rank);
    }

    /// Marks this rank as finished, and says whether the job's summary falls to it.
    pub fn leave(&self) -> warplight_report::Result<bool> {
        let _ = fs::remove_dir_all(self.folder.join(RECEIPTS));
        let _ = fs::remove_dir(self.folder.join(RUNS));
        let done = job::done_mark(&self.rank_dirs, self.member.rank);
        File::create(&done).map_err(warplight_report::Error::write(&done))?;
        let (mut listener, left, mut announced) = (Listener::new(), Instant::now(), false);
        let summarised = self.rank_dirs.join(SUMMARISED);
        while !summarised.exists() {
            let job_ranks = JobRanks::call(self.member.job.clone(), self.rank_dirs.clone())?;
            let awaited = match listener.listen(&job_ranks, self.member.rank) {
                Verdict::Alive(_) => return Ok(false),
                Verdict::TooEarly => job_ranks.unfinished(),
                Verdict::AllGone if !job_ranks.absent().is_empty() && self.taken.elapsed() < TIMEOUT => {
                    job_ranks.absent()
                }
                Verdict::AllGone => {
                    let claimed = File::create_new(&summarised);
                    return Ok(!claimed.is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists));
                }
            };
            let speaks =
                job_ranks.finished.iter().next() == Some(self.member.rank) && left.elapsed() > QUIET_WAIT;
            if speaks && !std::mem::replace(&mut announced, true) {
                log::info!(
                    "waiting up to {} s for a sign of {} before the summary",
                    TIMEOUT.as_secs(),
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
