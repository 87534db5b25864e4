//! Ending a session, with or without its program.

use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal};
use warplight_core::Liveness;
use warplight_core::text::{for_terminal, long_duration};
use warplight_report::logs;

use super::group::Group;
use super::registry::{self, Session};

/// Takes the session off the list, and leaves its program running.
pub fn detach(group: &Group) -> Result<()> {
    for session in group.members() {
        unless_ended(session, fs::remove_file(session.folder.join(registry::DESCRIPTION)))?;
    }
    Ok(())
}

/// Sends the program a signal, and waits for the session to end.
pub fn end_program(group: &Group, signal: i32, timeout: Duration) -> Result<()> {
    // The launcher knows the program's process group and its container.
    for session in group.members() {
        unless_ended(session, registry::write_json(&session.folder.join(registry::SHUTDOWN), &signal))?;
    }
    let began = Instant::now();
    let mut unsent = group.members().to_vec();
    while let Some(running) = group.members().iter().find(|session| session.is_alive()) {
        for session in unsent.extract_if(.., |session| !session.has_launcher()) {
            signal_directly(&session, signal);
        }
        if began.elapsed() > timeout {
            bail!("{}", still_running(running, timeout));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    group.members().iter().for_each(Session::remove_ended);
    Ok(())
}

/// A session that has just ended takes its folder with it, which is no failure.
fn unless_ended(session: &Session, change: io::Result<()>) -> Result<()> {
    change
        .or_else(|error| if session.is_alive() { Err(error) } else { Ok(()) })
        .context("cannot write to the session")
}

/// Signals only processes that are provably the session's own.
fn signal_directly(session: &Session, number: i32) {
    let recorded = logs::alive(session.logs()).map(|log| *log.identity());
    let running =
        recorded.chain(session.command()).filter(|identity| identity.liveness() == Liveness::Running);
    let pids: std::collections::BTreeSet<i32> = running.map(|identity| identity.pid as i32).collect();
    for (pid, signal) in
        pids.into_iter().filter_map(|pid| Pid::from_raw(pid).zip(Signal::from_named_raw(number)))
    {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

fn still_running(session: &Session, waited: Duration) -> String {
    let (name, about, waited) = (session.name(), &session.about, long_duration(waited.as_nanos() as i64));
    let recorded = logs::alive(session.logs()).next().map(|log| log.who());
    let command = format!("{} (pid {})", for_terminal(&about.run.command), about.run.pid);
    match recorded.or(session.has_processes().then_some(command)) {
        _ if session.has_launcher() && session.folder.join(registry::SHUTDOWN).exists() => format!(
            "the launcher (pid {0}) did not answer within {waited}; if it is stopped, `kill -CONT {0}` resumes it",
            about.launcher_pid
        ),
        Some(who) => {
            format!(
                "{who} is still running after {waited}; `warplight shutdown --session {name} --kill sigkill` ends it"
            )
        }
        None => {
            format!("the program has ended, and its launcher (pid {}) is still finishing", about.launcher_pid)
        }
    }
}
