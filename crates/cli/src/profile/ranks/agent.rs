//! Telling a restart of `torchrun`'s workers from a new run. Their variables cannot: only the agent
//! whose worker failed counts the restart. So each agent leaves a mark in the reports that it joins.

use std::fs::{self, File};
use std::path::Path;

use warplight_report::job::Roll;

const PREFIX: &str = "agent-";

/// The `torchrun` process that started this node's workers.
#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    /// A hash of its temporary folder.
    pub id: String,
    /// How many restarts it has counted.
    pub restarts: u32,
}

impl Agent {
    pub fn mark(&self, seats: &Path) {
        let _ = File::create(seats.join(format!("{PREFIX}{}-{}", self.id, self.restarts)));
    }

    /// The count of restarts with which this agent's workers joined the report, if they did.
    pub fn joined(&self, report: &Path) -> Option<u32> {
        let own = format!("{PREFIX}{}-", self.id);
        let seats = Roll::of(report).ok()??.seats;
        marks(&seats).filter_map(|name| name.strip_prefix(&own)?.parse().ok()).max()
    }
}

pub fn remove_marks(seats: &Path) {
    for name in marks(seats) {
        let _ = fs::remove_file(seats.join(name));
    }
}

fn marks(seats: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(seats).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| name.starts_with(PREFIX))
}
