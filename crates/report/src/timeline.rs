//! What is known of the one timeline that several inputs, ranks and hosts are put on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use warplight_core::RankSet;

use crate::job::JobRanks;
use crate::{Problem, Run};

/// What a reader must be told about the inputs as a whole.
#[derive(Clone, Debug, Default)]
pub struct JobAlignment {
    /// The clocks of each job that ran on more than one host, its reference first.
    pub clocks: Vec<Arc<HostClock>>,
    pub missing_ranks: Vec<Problem>,
}

/// How the times of different hosts are brought together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alignment {
    WallClock,
    Collectives,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostClock {
    /// For a trace that names no host, its file.
    pub host: String,
    pub ranks: RankSet,
    pub basis: Basis,
    /// The host whose clock this one is set against.
    pub against: String,
    /// Added to every time that the host recorded.
    pub offset_ns: i64,
    /// How far it may still be from that host's. Unknown for a wall clock that nothing synchronises.
    pub uncertainty_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Reference,
    /// With how many were matched.
    Collectives(usize),
    WallClock,
}

/// A report of our own, among those of an input.
#[derive(Clone)]
pub(crate) struct Source {
    pub folder: PathBuf,
    pub job: Option<String>,
    pub chosen: Option<RankSet>,
    pub job_ranks: Option<JobRanks>,
}

impl Source {
    pub fn new(folder: &Path, job_ranks: Option<JobRanks>, runs: &[Run]) -> Self {
        let job = job_ranks.as_ref().map(|job_ranks| &job_ranks.job);
        let chosen = || runs.iter().find_map(|run| run.chosen_ranks.as_ref()?.parse().ok());
        Self {
            folder: folder.to_owned(),
            job: job.map(|job| job.id.clone()).or_else(|| runs.iter().find_map(|run| run.job.clone())),
            chosen: job.map_or_else(chosen, |job| job.chosen()),
            job_ranks,
        }
    }
}
