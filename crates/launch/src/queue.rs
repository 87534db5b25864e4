//! The launcher's side of the queue for a GPU's counters, and running a command while its turns are held.
//!
//! The locks stay in this process. If the command inherited them, any daemon that it left would keep the
//! GPU for ever. In return the command dies with this process, so that it never runs out of turn.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{getpid, getppid};
use warplight_queue::{Queue, Turn, variable};
use warplight_report::Exit;

use crate::container;
use crate::process::CannotStart;
use crate::process::forward::Forwarder;
use crate::signals::{self, Signals};

pub fn run(words: &[OsString], held: &str, turns: Vec<Turn>) -> Result<Result<Exit, CannotStart>> {
    let (signals, parent) = (Signals::block(), getpid());
    let words = container::with_variable(words, variable::HELD, held);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(variable::HELD, held);
    // SAFETY: between fork and exec, the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            signals.restore();
            #[cfg(target_os = "linux")]
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        })
    };
    let mut forwarder = Forwarder::start(signals, &words);
    forwarder.forget_sightings();
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return Ok(Err(CannotStart { program: words[0].clone(), error })),
    };
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        forwarder.receive(Duration::from_millis(200), Some(child.id()), |sender| sender == child.id());
        while let Some(number) = forwarder.due() {
            signals::send(child.id(), number);
        }
    };
    drop((forwarder, turns));
    Ok(Ok(status.into()))
}

/// A file that the user names is made if it is missing, and for every user to read whatever the umask.
pub fn open() -> Result<Queue> {
    let mut queue = Queue::from_environment();
    queue.place.path = std::path::absolute(&queue.place.path)?;
    let path = &queue.place.path;
    if !path.exists() {
        let _ = File::create_new(path).and_then(|file| file.set_permissions(Permissions::from_mode(0o644)));
    }
    queue
        .place
        .open()
        .with_context(|| format!("cannot open {}, which {} names", path.display(), variable::FILE))?;
    Ok(queue)
}
