//! Finding the running job that a command is meant for.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, bail};
use warplight_core::shell;
use warplight_log::RAW_FOLDER;
use warplight_report::{folder, logs};

use super::group::{self, Group};
use super::registry::Kind;

pub struct Job {
    /// Those that have the logs: one, unless each rank of a session has its own.
    pub reports: Vec<PathBuf>,
    pub session: Option<Group>,
}

impl Job {
    /// With nothing named and no session, it is the one report in this folder that has running processes.
    pub fn find(session: Option<&str>, report: Option<&Path>, wanted: Option<Kind>) -> Result<Job> {
        if let Some(name) = report {
            return Job::of_report(name).or_else(|error| {
                let mut sessions = Group::running().unwrap_or_default().into_iter();
                sessions.find(|it| Path::new(&it.about().name) == name).map(Job::of_session).ok_or(error)
            });
        }
        let mut sessions = Group::running()?;
        if session.is_none() {
            // The ranks of a job may have been given a name each, and still share one report.
            let mut reports = std::collections::HashSet::new();
            sessions.retain(|session| reports.insert(session.about().report.clone()));
        }
        let is_alone = sessions.is_empty() && session.is_none();
        let session = group::choose(sessions, session, wanted);
        if let Some(error) = session.as_ref().err()
            && is_alone
        {
            let here = fs::read_dir(".")
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| PathBuf::from(entry.file_name()));
            let reports = here.filter(|path| path.extension().is_some_and(|it| it == folder::EXTENSION));
            let mut running = reports.filter(|report| logs::alive(report).next().is_some());
            return match (running.next(), running.next()) {
                (Some(only), None) => Job::of_report(&only),
                (Some(first), Some(_)) => {
                    bail!(
                        "several reports here are being recorded; name one, such as {}",
                        shell::quote_path(&first)
                    )
                }
                (None, _) => bail!("{error:#}; or name a report that is being recorded"),
            };
        }
        session.map(Job::of_session)
    }

    fn of_session(session: Group) -> Self {
        Self { reports: session.reports(), session: Some(session) }
    }

    fn of_report(name: &Path) -> Result<Self> {
        let names = [name.to_owned(), folder::named(name)];
        for closed in names.iter().flat_map(|report| {
            [report.clone()]
                .into_iter()
                .chain(logs::recording_folders(report).into_iter().map(|it| it.join(RAW_FOLDER)))
        }) {
            if fs::read_dir(&closed).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
                bail!(
                    "{} is closed to you; only a program's owner can read it while it runs",
                    closed.display()
                );
            }
        }
        let Some(report) = names.into_iter().find(|report| folder::is_report(report)) else {
            let name = shell::quote_path(name);
            bail!(
                "{name} is neither a warplight report nor a session; `warplight sessions list` shows those"
            );
        };
        if logs::RawFiles::of_running_job(&report).all_logs().is_empty() {
            let shown = shell::quote_path(&report);
            bail!(
                "nothing is recording into {shown}: its job has ended, or has not called CUDA or NVTX yet; \
                 `warplight stats {shown}` reads what it holds"
            );
        }
        Ok(Self { reports: vec![std::path::absolute(report)?], session: None })
    }
}
