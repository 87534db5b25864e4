//! The ranks of one job, each with a launcher of its own, in one report.
//!
//! ```text
//! ranks/JOB/job.json     what the job is
//! ranks/JOB/7/           rank 7's folder: made when it joins, and holding its raw/ and runs/ while it records
//! ranks/JOB/7.done       empty: its launcher has converted its logs
//! ranks/JOB/agent-ID-N   empty: the workers of one torchrun joined, after N restarts by its count
//! ```
//!
//! Making a rank's folder succeeds only if the report is that job's and the rank is not yet taken. So
//! joining is one step, which is atomic on every network file system and needs no locks from it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use warplight_core::RankSet;

use crate::Result;
use crate::folder::{self, RANKS};

/// In a rank's folder: an empty file for each log that was converted, so that its launcher finds its own
/// processes among the job's, whoever converted them.
pub const RECEIPTS: &str = "converted";
const DESCRIPTION: &str = "job";
const DONE: &str = ".done";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub format_version: u32,
    /// A hash of the variables that tell it from other jobs.
    pub id: String,
    /// What started it, in words.
    pub launcher: String,
    pub size: Option<u32>,
    /// The list given to `--ranks`.
    pub chosen_ranks: Option<String>,
}

impl Job {
    pub fn rank_dirs(&self, report: &Path) -> PathBuf {
        report.join(RANKS).join(&self.id)
    }

    pub fn write(&self, rank_dirs: &Path) -> Result<()> {
        folder::write_json(rank_dirs, DESCRIPTION, self)
    }

    pub fn erase(&self, rank_dirs: &Path) -> std::io::Result<()> {
        std::fs::remove_file(folder::json(rank_dirs, DESCRIPTION))
    }

    pub fn chosen(&self) -> Option<RankSet> {
        self.chosen_ranks.as_ref()?.parse().ok()
    }
}

/// Who has joined, and who has finished.
#[derive(Clone, Debug)]
pub struct JobRanks {
    pub job: Job,
    pub rank_dirs: PathBuf,
    pub joined: RankSet,
    pub finished: RankSet,
}

impl JobRanks {
    /// The ranks of the job that recorded into a report, if one did.
    pub fn of(report: &Path) -> Result<Option<Self>> {
        let folders = Some(report.join(RANKS)).filter(|ranks| ranks.is_dir());
        let folders = folders.map(|ranks| folder::files(&ranks)).transpose()?.unwrap_or_default();
        let call = |rank_dirs: PathBuf| {
            Self::call(folder::read_json(&folder::json(&rank_dirs, DESCRIPTION))?, rank_dirs)
        };
        folders
            .into_iter()
            .find(|rank_dirs| folder::json(rank_dirs, DESCRIPTION).is_file())
            .map(call)
            .transpose()
    }

    pub fn call(job: Job, rank_dirs: PathBuf) -> Result<Self> {
        let entries = folder::files(&rank_dirs)?;
        let names = || entries.iter().filter_map(|path| path.file_name()?.to_str());
        let finished: RankSet = names().filter_map(|name| name.strip_suffix(DONE)?.parse().ok()).collect();
        let joined = names().filter_map(|name| name.parse().ok()).collect::<RankSet>().with(&finished);
        Ok(Self { job, rank_dirs, joined, finished })
    }

    /// The ranks that should have joined and have not. One that `--ranks` leaves out need not.
    pub fn absent(&self) -> RankSet {
        let all = RankSet::below(self.job.size.unwrap_or(0));
        self.job.chosen().map_or(all.clone(), |chosen| chosen.within(&all)).without(&self.joined)
    }

    pub fn unfinished(&self) -> RankSet {
        self.joined.without(&self.finished)
    }
}

pub fn rank_dir(rank_dirs: &Path, rank: u32) -> PathBuf {
    rank_dirs.join(rank.to_string())
}

pub fn done_mark(rank_dirs: &Path, rank: u32) -> PathBuf {
    rank_dirs.join(format!("{rank}{DONE}"))
}

/// The report around a rank's folder, if this is one.
pub(crate) fn report_around(rank_dir: &Path) -> Option<&Path> {
    let (rank_dirs, ranks) = (rank_dir.parent()?, rank_dir.ancestors().nth(2)?);
    ranks.parent().filter(|_| ranks.ends_with(RANKS) && folder::json(rank_dirs, DESCRIPTION).is_file())
}
