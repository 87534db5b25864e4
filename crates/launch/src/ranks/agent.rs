//! Telling a restart of `torchrun`'s workers from a new run. Their variables cannot: only the agent
//! whose worker failed counts the restart. So each agent leaves a mark in the reports that it joins.

use std::fs::{self, File};
use std::path::Path;

use warplight_report::folder::{AGENT_PREFIX, RUNS};
use warplight_report::job::JobRanks;

/// The `torchrun` process that started this node's workers.
#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    /// A hash of its temporary folder.
    pub id: String,
    /// How many restarts it has counted.
    pub restarts: u32,
}

impl Agent {
    /// `folder` has the rank folders of a shared report, or is `runs` in a rank's own.
    pub fn mark(&self, folder: &Path) {
        let _ = File::create(folder.join(format!("{AGENT_PREFIX}{}-{}", self.id, self.restarts)));
    }

    /// The count of restarts with which this agent's workers joined the report, if they did.
    pub fn joined(&self, report: &Path) -> Option<u32> {
        let own = format!("{AGENT_PREFIX}{}-", self.id);
        let folder =
            JobRanks::of(report).ok()?.map_or_else(|| report.join(RUNS), |job_ranks| job_ranks.rank_dirs);
        marks(&folder).filter_map(|name| name.strip_prefix(&own)?.parse().ok()).max()
    }
}

pub fn remove_marks(rank_dirs: &Path) {
    for name in marks(rank_dirs) {
        let _ = fs::remove_file(rank_dirs.join(name));
    }
}

fn marks(rank_dirs: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(rank_dirs).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.starts_with(AGENT_PREFIX))
}
