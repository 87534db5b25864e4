//! Probes: questions that a child process answers, so that nothing the driver or CUPTI does can hang or crash
//! the one who asks. The child is this same program, under a hidden subcommand.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Resource, Rlimit, Signal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use warplight_core::config::variable::{CUDA_HOOK, NVTX_HOOK};
use warplight_report::Exit;

use crate::machine::Fault;

/// It tells an answer from whatever the libraries print.
const MARK: &str = "warplight-probe: ";
const TICK: Duration = Duration::from_millis(100);

/// This program with these arguments, and with no profiler loaded into it.
pub fn command(arguments: &[&str]) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(arguments).env_remove(CUDA_HOOK).env_remove(NVTX_HOOK);
    Ok(command)
}

pub struct Outcome<T> {
    /// The last thing that the child said.
    pub answer: Option<T>,
    /// Set if it did not finish.
    pub fault: Option<Fault>,
}

/// `waiting` is told again and again how long the child has taken so far.
pub fn ask<T: DeserializeOwned>(
    mut command: Command,
    timeout: Duration,
    waiting: &mut dyn FnMut(Duration),
) -> io::Result<Outcome<T>> {
    let (output, writer) = io::pipe()?;
    command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn()?;
    // It holds the pipe's other end.
    drop(command);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|it| sender.send(it))
    });

    let began = Instant::now();
    let mut answer = None;
    let mut complaint = String::new();
    let status = loop {
        let received = lines.recv_timeout(TICK);
        match &received {
            Ok(line) => {
                let line = String::from_utf8_lossy(line);
                if let Some(said) = parse(&line) {
                    answer = Some(said);
                } else if let Some(error) = line.strip_prefix("error: ") {
                    complaint = format!(" ({error})");
                }
            }
            Err(RecvTimeoutError::Disconnected) => thread::sleep(Duration::from_millis(1)),
            Err(RecvTimeoutError::Timeout) => {}
        }
        match child.try_wait()? {
            Some(status) if received.is_err() => break status,
            _ if began.elapsed() > timeout => {
                // Never waited for: a process that is stuck inside the kernel does not die.
                let _ = child.kill();
                return Ok(Outcome { answer, fault: Some(Fault::HungForSeconds(timeout.as_secs_f64())) });
            }
            _ => waiting(began.elapsed()),
        }
    };
    let fault = (!status.success()).then(|| Fault::Died(format!("{}{complaint}", Exit::from(status))));
    Ok(Outcome { answer, fault })
}

/// The answer in a line that a child has printed, if it is one.
pub fn parse<T: DeserializeOwned>(line: &str) -> Option<T> {
    serde_json::from_str(line.split_once(MARK)?.1).ok()
}

/// As [`ask`], for as long as the driver takes.
pub fn ask_without_timeout<T: DeserializeOwned>(command: Command) -> io::Result<Outcome<T>> {
    ask(command, Duration::MAX, &mut |_| {})
}

/// The child calls this first. It then leaves no core file, and ends when its standard input closes, so that it
/// cannot outlive the one who asked.
pub fn begin() {
    begin_with_input(|_| {});
}

/// As [`begin`], for a child that is told more as it runs, a line at a time.
pub fn begin_with_input(take: impl FnMut(String) + Send + 'static) {
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    thread::spawn(|| {
        io::stdin().lines().map_while(Result::ok).for_each(take);
        rustix::process::kill_process(rustix::process::getpid(), Signal::KILL)
    });
}

/// The child may answer several times, each time with all that it knows so far.
pub fn answer(found: &impl Serialize) {
    let _ = writeln!(io::stdout(), "{MARK}{}", serde_json::to_string(found).unwrap_or_default());
}
