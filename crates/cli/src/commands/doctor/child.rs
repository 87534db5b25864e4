//! Running a probe in a child process, so that nothing the driver does can hang or crash `doctor`.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use warplight_host::machine::Fault;
use warplight_report::Exit;

use super::probe::MARK;
use crate::console;

const TICK: Duration = Duration::from_millis(100);
/// A probe that ends sooner shows no progress. A log then gets a line every so often.
const QUIET: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(10);

/// The last thing that the child reported, and how it failed to finish if it did.
pub fn ask<T: DeserializeOwned + Default>(
    mut command: Command,
    doing: &str,
    limit: Duration,
) -> Result<(T, Option<Fault>)> {
    let (output, writer) = io::pipe()?;
    // The probe ends itself when its standard input closes, so it cannot outlive us.
    command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn().context("cannot start a process")?;
    drop(command);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|it| sender.send(it))
    });

    let (mut found, mut complaint) = (T::default(), String::new());
    let mut progress = Progress { doing, limit, began: Instant::now(), next: QUIET, spinner: None };
    let status = loop {
        let received = lines.recv_timeout(TICK);
        match &received {
            Ok(line) => {
                let line = String::from_utf8_lossy(line);
                if let Some(report) =
                    line.split_once(MARK).and_then(|(_, json)| serde_json::from_str(json).ok())
                {
                    found = report;
                } else if let Some(error) = line.strip_prefix("error: ") {
                    complaint = format!(" ({error})");
                }
            }
            Err(RecvTimeoutError::Disconnected) => thread::sleep(Duration::from_millis(1)),
            Err(RecvTimeoutError::Timeout) => {}
        }
        match child.try_wait()? {
            Some(status) if received.is_err() => break status,
            _ if progress.began.elapsed() > limit => {
                // Never waited for: a process that is stuck inside the kernel does not die.
                let _ = child.kill();
                return Ok((found, Some(Fault::HungForSeconds(limit.as_secs_f64()))));
            }
            _ => progress.show(),
        }
    };
    let exit = Exit::from(status);
    Ok((found, (!status.success()).then(|| Fault::Died(exit.to_string() + &complaint))))
}

struct Progress<'a> {
    doing: &'a str,
    limit: Duration,
    began: Instant,
    next: Duration,
    /// It clears itself when dropped.
    spinner: Option<ProgressBar>,
}

impl Progress<'_> {
    fn show(&mut self) {
        let elapsed = self.began.elapsed();
        if elapsed < self.next {
            return;
        }
        let doing = warplight_core::text::for_terminal(self.doing);
        let message = format!("{doing}: {} s so far, of at most {}", elapsed.as_secs(), self.limit.as_secs());
        let spinner = self.spinner.get_or_insert_with(ProgressBar::new_spinner);
        if spinner.is_hidden() {
            console::notice(message);
            self.next = elapsed + LOG_EVERY;
        } else {
            spinner.set_message(message);
            spinner.tick();
        }
    }
}
