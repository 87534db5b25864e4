//! Asking an engine about a job. The job is no descendant of the launcher, and may outlive the client
//! that started it.

use std::ffi::OsString;

use super::exec::Exec;
use super::helper;
use super::line::Line;

pub enum Engine {
    /// The job is a container of its own, which is found by a label.
    Run { client: Vec<OsString>, label: String, detached: bool },
    /// The job is some of the processes in a container.
    Exec(Box<Exec>),
}

impl Engine {
    pub fn for_run(line: &Line, label: String) -> Self {
        Self::Run { client: helper::engine_client(line), label, detached: line.has("-d --detach") }
    }

    /// The job's container, unless the job has ended. If the engine cannot be asked, an attached one is
    /// taken to have ended with its client, and a detached one goes by its label.
    pub fn running(&self) -> Option<String> {
        match self {
            Self::Exec(exec) => exec.is_running().then(|| exec.container.clone()),
            Self::Run { client, label, detached } => {
                match helper::answer(client, &["ps", "--quiet", "--filter", &format!("label={label}")]) {
                    Some(listed) => listed.lines().next().map(str::to_owned),
                    None => detached.then(|| label.clone()),
                }
            }
        }
    }

    /// Starts a child that ends when the job does, and gives its pid.
    pub fn watch(&self, id: &str) -> Option<u32> {
        match self {
            Self::Exec(exec) => exec.watch(),
            Self::Run { client, .. } => helper::start(client, &["wait", id]),
        }
    }

    /// Says whether the signal is on its way. A container's first process ignores a SIGTERM that it
    /// has no handler for, so that one goes as a stop, which the engine follows with SIGKILL.
    pub fn signal(&self, number: i32) -> bool {
        match self {
            Self::Exec(exec) => exec.signal(number),
            Self::Run { client, .. } => self.running().is_some_and(|id| match number {
                libc::SIGTERM => helper::start(client, &["stop", &id]).is_some(),
                _ => helper::start(client, &["kill", "--signal", &number.to_string(), &id]).is_some(),
            }),
        }
    }
}
