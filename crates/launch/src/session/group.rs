//! What a user calls a session. Where each rank of a job has a launcher of its own, as under `srun`, the
//! launchers on this machine share one name, and every command goes to all of them.

use std::path::PathBuf;

use anyhow::{Result, bail};
use warplight_core::shell;

use super::registry::{self, Description, Kind, Session};

/// Oldest first, and never empty.
pub struct Group(Vec<Session>);

impl Group {
    /// Those that are running, oldest first.
    pub fn running() -> Result<Vec<Self>> {
        registry::running().map(Self::sort)
    }

    /// As [`choose`], among those that are running.
    pub fn find(name: Option<&str>, wanted: Option<Kind>) -> Result<Self> {
        choose(Self::running()?, name, wanted)
    }

    pub fn sort(sessions: Vec<Session>) -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        for session in sessions {
            match groups.iter_mut().find(|group| group.first().is_fellow_of(&session)) {
                Some(group) => group.0.push(session),
                None => groups.push(Self(vec![session])),
            }
        }
        groups
    }

    pub fn members(&self) -> &[Session] {
        &self.0
    }

    pub fn first(&self) -> &Session {
        &self.0[0]
    }

    pub fn about(&self) -> &Description {
        &self.first().about
    }

    pub fn name(&self) -> String {
        self.first().name()
    }

    pub fn is_alive(&self) -> bool {
        self.0.iter().any(Session::is_alive)
    }

    /// The reports that have its logs.
    pub fn reports(&self) -> Vec<PathBuf> {
        let mut reports: Vec<PathBuf> = self.0.iter().map(|it| it.about.report.clone().into()).collect();
        reports.sort();
        reports.dedup();
        reports
    }

    /// Whether a new launcher is another rank of this job. Two runs may have the same variables, so a
    /// rank that is here already belongs to another.
    pub fn admits(&self, new: &Description) -> bool {
        let is_other_rank =
            |about: &Description| (&about.job, about.kind) == (&new.job, new.kind) && about.rank != new.rank;
        new.job.is_some() && self.0.iter().all(|member| is_other_rank(&member.about))
    }

    /// The ranks that have joined since it was found. Those that come later see how its window stands.
    pub fn latecomers(&self) -> Vec<Session> {
        let mut fellows = self.first().fellows();
        fellows.retain(|fellow| self.0.iter().all(|known| known.folder != fellow.folder));
        fellows
    }
}

/// The session of that name or, with none given, the only one, or the only one of the `wanted` kind.
pub fn choose(mut groups: Vec<Group>, name: Option<&str>, wanted: Option<Kind>) -> Result<Group> {
    let names = |groups: &[Group]| groups.iter().map(Group::name).collect::<Vec<_>>().join(", ");
    let how = match wanted {
        Some(Kind::FlightRecorder) => "`warplight profile --keep-last 30s CMD` starts a flight recorder",
        _ => "`warplight launch CMD` starts one",
    };
    if let Some(name) = name {
        let name_shown = shell::quote(name);
        return match groups.iter().position(|group| group.about().name == name) {
            Some(index) => Ok(groups.swap_remove(index)),
            None if groups.is_empty() => {
                bail!("no session is named {name_shown}, and none of yours is running; {how}")
            }
            None => bail!("no session is named {name_shown}; yours are {}", names(&groups)),
        };
    }
    if groups.iter().any(|group| Some(group.about().kind) == wanted) {
        groups.retain(|group| Some(group.about().kind) == wanted);
    }
    match groups.len() {
        0 => bail!("no session of yours is running on this machine; {how}"),
        1 => Ok(groups.remove(0)),
        count => bail!("{count} sessions are running; choose one with --session: {}", names(&groups)),
    }
}
