//! Asking the Compose and the engine that are installed here.

use std::ffi::OsString;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::project::Project;
use super::yaml::Node;

const ENGINE_TIMEOUT: Duration = Duration::from_secs(5);
/// An `include` may have to be downloaded.
const COMPOSE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Compose {
    /// How it is typed.
    pub words: Vec<OsString>,
}

impl Default for Compose {
    fn default() -> Self {
        Self { words: vec!["docker".into(), "compose".into()] }
    }
}

impl Compose {
    pub fn find() -> Option<Self> {
        [Self::default(), Self { words: vec!["docker-compose".into()] }].into_iter().find(|compose| {
            let version = run([&compose.words[..], &["version".into()]].concat(), COMPOSE_TIMEOUT);
            version.is_some_and(|done| done.status.success())
        })
    }

    /// The project with its includes, variables and overrides applied, and the services of every
    /// profile. This needs no engine. The error is Compose's complaint.
    pub fn resolve(&self, project: &Project) -> Result<Node, String> {
        let question = ["--profile", "*", "config"].map(OsString::from);
        let done = run([&self.words[..], &project.flags(), &question].concat(), COMPOSE_TIMEOUT);
        let done = done.ok_or("nothing within a minute")?;
        if !done.status.success() {
            let said = String::from_utf8_lossy(&done.stderr);
            return Err(said.trim().lines().last().unwrap_or("nothing").to_owned());
        }
        Node::parse(&String::from_utf8_lossy(&done.stdout))
    }
}

/// One name a line, or `None` if no engine answers.
pub fn existing_volumes() -> Option<String> {
    let listed = run(["docker", "volume", "ls", "--quiet"].map(Into::into).into(), ENGINE_TIMEOUT)?;
    listed.status.success().then(|| String::from_utf8_lossy(&listed.stdout).into_owned())
}

fn run(words: Vec<OsString>, timeout: Duration) -> Option<Output> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        sender.send(Command::new(&words[0]).args(&words[1..]).stdin(Stdio::null()).output())
    });
    receiver.recv_timeout(timeout).ok()?.ok()
}
