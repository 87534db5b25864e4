//! Running the command while its turns are held.
//!
//! The locks stay in this process. If the command inherited them, any daemon that it left would keep the
//! GPU for ever. In return the command dies with this process, so that it never runs out of turn.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Result;
use rustix::process::{getpid, getppid};
use warplight_queue::{Turn, variable};

use crate::profile::Forwarder;
use crate::profile::signals::{self, Signals};
use crate::{console, container};

pub fn run(words: &[OsString], held: &str, turns: Vec<Turn>) -> Result<ExitCode> {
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
        Err(error) => {
            let missing = error.kind() == io::ErrorKind::NotFound;
            let reason =
                if missing { "command not found".into() } else { format!("cannot execute: {error}") };
            console::error(format_args!("{}: {reason}", words[0].display()));
            return Ok(if missing { 127 } else { 126 }.into());
        }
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
    let number = status.signal().inspect(|&number| signals::die_of(number));
    Ok((status.code().or(number.map(|number| 128 + number)).unwrap_or(1) as u8).into())
}
