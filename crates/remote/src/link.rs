//! The one `ssh` process. A thread serves each of its streams and another takes our signals, so that
//! neither a stalled network nor a stalled reader of our output ever holds up Ctrl-C.

use std::io::{Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;
use std::{env, fmt, thread};

use anyhow::{Context, Result, bail, ensure};
use warplight_core::progress::ProgressDisplay;

use super::signals::{self, Blocked, ENDING};
use super::terminal::{self, Tty};
use super::wire::{self, AgentMessage, CHUNK_BYTES, ClientMessage, Frame};

pub const SSH_VARIABLE: &str = "WARPLIGHT_SSH";
const TICK: Duration = Duration::from_millis(100);
/// An agent that says nothing for this long is not going to hear of a Ctrl-C either.
const DEAF_AFTER: Duration = Duration::from_secs(5);
/// How long `ssh` gets to end by itself once its streams have closed.
const GRACE: Duration = Duration::from_secs(2);
const LONGEST_LINE: usize = 1 << 20;

/// Why nothing more will arrive.
#[derive(Clone, Copy, Debug)]
pub enum Lost {
    Closed(Option<ExitStatus>),
    Interrupted(i32),
}

impl fmt::Display for Lost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(Some(status)) => write!(out, "ssh ended ({status})"),
            Self::Closed(None) => write!(out, "the connection closed"),
            Self::Interrupted(_) => write!(out, "interrupted"),
        }
    }
}

impl std::error::Error for Lost {}

enum Event {
    Bytes(Vec<u8>),
    Closed,
    Interrupted(i32),
}

/// The sending half, and what the threads share.
pub struct Outlet {
    /// An empty entry closes the stream.
    queue: Sender<Vec<u8>>,
    pub tty: Tty,
    /// While a command runs, signals are for it. At other times they end the link.
    pub command_runs: AtomicBool,
    pub bytes_sent: AtomicU64,
    silent_ticks: AtomicU32,
}

impl Outlet {
    pub fn send(&self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            let _ = self.queue.send(bytes);
        }
    }

    pub fn tell(&self, message: &ClientMessage) {
        self.send(wire::message(message));
    }

    /// How long we have been listening in vain.
    pub fn silence(&self) -> Duration {
        TICK * self.silent_ticks.load(Relaxed)
    }
}

pub struct Link {
    pub outlet: Arc<Outlet>,
    /// Shows long transfers.
    pub display: ProgressDisplay,
    ssh: Child,
    events: Receiver<Event>,
    received: Vec<u8>,
}

impl Link {
    /// Starts a POSIX shell on the host, whatever its login shell is.
    pub fn open(host: &str, display: ProgressDisplay) -> Result<Self> {
        let words = ssh_command()?;
        let (blocked, tty) = (Blocked::begin(), Tty::open());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(["-T", host, "exec sh"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        signals::shield(&mut command, tty.exists());
        let mut ssh = command.spawn().with_context(|| {
            format!("cannot run `{}` (install OpenSSH's client, or name another in WARPLIGHT_SSH)", words[0])
        })?;
        let ((queue, queued), (post, events)) = (mpsc::channel(), mpsc::sync_channel(16));
        let outlet = Arc::new(Outlet {
            queue,
            tty,
            command_runs: AtomicBool::new(false),
            bytes_sent: AtomicU64::new(0),
            silent_ticks: AtomicU32::new(0),
        });
        let (to_ssh, from_ssh) = ssh.stdin.take().zip(ssh.stdout.take()).expect("both streams are pipes");
        let (for_writer, for_signals, post_signals) = (outlet.clone(), outlet.clone(), post.clone());
        thread::spawn(move || write_out(to_ssh, &queued, &for_writer));
        thread::spawn(move || read_in(from_ssh, &post));
        thread::spawn(move || take_signals(&blocked, &for_signals, &post_signals));
        Ok(Self { outlet, display, ssh, events, received: Vec::new() })
    }

    /// The next line, without its end. `tick` is called ten times a second until it comes.
    pub fn line(&mut self, tick: &mut dyn FnMut(&Outlet)) -> Result<Vec<u8>> {
        loop {
            if let Some(end) = self.received.iter().position(|&byte| byte == b'\n') {
                return Ok(self.received.drain(..=end).take(end).collect());
            }
            ensure!(self.received.len() < LONGEST_LINE, "the host sent a line with no end");
            self.receive(tick)?;
        }
    }

    /// The next frame. The agent's own failure is an error.
    pub fn frame(&mut self, tick: &mut dyn FnMut(&Outlet)) -> Result<Frame<AgentMessage>> {
        loop {
            match wire::take(&mut self.received)? {
                Some(Frame::Message(AgentMessage::Failed(why))) => bail!(why),
                Some(frame) => return Ok(frame),
                None => self.receive(tick)?,
            }
        }
    }

    fn receive(&mut self, tick: &mut dyn FnMut(&Outlet)) -> Result<(), Lost> {
        loop {
            match self.events.recv_timeout(TICK) {
                Ok(Event::Bytes(bytes)) => {
                    self.outlet.silent_ticks.store(0, Relaxed);
                    self.received.extend(bytes);
                    return Ok(());
                }
                Ok(Event::Interrupted(number)) => {
                    self.kill();
                    return Err(Lost::Interrupted(number));
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.outlet.silent_ticks.fetch_add(1, Relaxed);
                    tick(&self.outlet);
                    // Something that ssh started can hold its output open after it has gone.
                    if self.outlet.silence() > GRACE && matches!(self.ssh.try_wait(), Ok(Some(_))) {
                        return Err(Lost::Closed(self.end()));
                    }
                }
                Ok(Event::Closed) | Err(RecvTimeoutError::Disconnected) => {
                    return Err(Lost::Closed(self.end()));
                }
            }
        }
    }

    /// Closes our side and gives the status of `ssh`, unless it had to be killed.
    fn end(&mut self) -> Option<ExitStatus> {
        const STEP: Duration = Duration::from_millis(2);
        let _ = self.outlet.queue.send(Vec::new());
        for _ in 0..GRACE.as_millis() / STEP.as_millis() {
            if let Ok(Some(status)) = self.ssh.try_wait() {
                return Some(status);
            }
            while self.events.try_recv().is_ok() {}
            thread::sleep(STEP);
        }
        self.kill();
        None
    }

    fn kill(&mut self) {
        let _ = self.ssh.kill().and_then(|()| self.ssh.wait());
        // It may have been asking for a password, with the echo off.
        self.outlet.tty.restore();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.outlet.tty.keep_keys();
        self.end();
    }
}

fn ssh_command() -> Result<Vec<String>> {
    let given = env::var_os(SSH_VARIABLE).unwrap_or_default();
    let words = given.to_str().and_then(shlex::split);
    let words = words.context("WARPLIGHT_SSH is not a command: it has an open quote, or is not UTF-8")?;
    Ok(if words.is_empty() { vec!["ssh".into()] } else { words })
}

fn write_out(mut ssh: ChildStdin, queued: &Receiver<Vec<u8>>, outlet: &Outlet) {
    for bytes in queued.iter().take_while(|bytes| !bytes.is_empty()) {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            if ssh.write_all(chunk).is_err() {
                return;
            }
            outlet.bytes_sent.fetch_add(chunk.len() as u64, Relaxed);
        }
    }
}

fn read_in(mut ssh: ChildStdout, post: &SyncSender<Event>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(count @ 1..) = ssh.read(&mut buffer) {
        if post.send(Event::Bytes(buffer[..count].to_vec())).is_err() {
            return;
        }
    }
    let _ = post.send(Event::Closed);
}

fn take_signals(blocked: &Blocked, outlet: &Outlet, post: &SyncSender<Event>) {
    loop {
        let number = blocked.next();
        let runs = outlet.command_runs.load(Relaxed);
        match number {
            libc::SIGCONT => outlet.tty.resume(),
            libc::SIGWINCH if runs => outlet.tell(&ClientMessage::Resize(terminal::size())),
            _ if ENDING.contains(&number) && (!runs || outlet.silence() > DEAF_AFTER) => {
                // With the link gone, nobody is left to end in good order.
                post.send(Event::Interrupted(number)).unwrap_or_else(|_| signals::die_of(number));
            }
            _ if runs => outlet.tell(&ClientMessage::Signal(signals::to_linux(number))),
            _ => {}
        }
    }
}
