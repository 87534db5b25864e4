//! Carrying a running command's streams and signals. Nothing here ever blocks on one of them, so a
//! command that reads no input still gets its Ctrl-C, and a dead link can still be hung up.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use warplight_report::Exit;

use super::job::Job;
use super::system::{self, Pty};
use super::{Client, HEARTBEAT};
use crate::wire::{self, AgentMessage, CHUNK_BYTES, ClientMessage, Frame, Run, Stream};

/// With this much waiting for the link, the command's output is left in its pipes.
const BACKLOG_BYTES: usize = 4 * CHUNK_BYTES;
/// Reads that empty any pipe. After the command's end, more could only come from a straggler.
const LAST_READS: usize = 32;

pub struct Started {
    child: Option<Child>,
    pid: u32,
    pty: Option<Pty>,
    input: Option<File>,
    /// An empty frame is the input's end.
    unread: VecDeque<Vec<u8>>,
    outputs: Vec<Output>,
    /// For the client, or `None` once it has gone.
    backlog: Option<Vec<u8>>,
}

struct Output {
    stream: Stream,
    source: File,
    is_terminal: bool,
}

impl Started {
    pub fn spawn(program: &Path, run: &Run, outgoing: &Path) -> Result<Self> {
        let pty = run.terminal.as_ref().map(|terminal| Pty::open(terminal.size)).transpose();
        let pty =
            pty.context("the host has no pseudo-terminal to give; add `2>&1 | cat` to do without one")?;
        let on_terminal = run.terminal.as_ref().map_or([false; 3], |terminal| terminal.streams);
        let end = |index: usize| match pty.as_ref().filter(|_| on_terminal[index]) {
            Some(pty) => pty.slave.try_clone().map(Stdio::from),
            None => Ok(Stdio::piped()),
        };
        let mut command = Command::new(program);
        command.args(&run.words).stdin(end(0)?).stdout(end(1)?).stderr(end(2)?);
        command.envs(run.terminal.iter().filter_map(|terminal| Some(("TERM", terminal.name.as_ref()?))));
        let store = Path::new(&run.store);
        command.envs(crate::away::variables(
            outgoing,
            run.report.as_deref(),
            store.parent().unwrap_or(store),
        ));
        system::in_own_session(&mut command, pty.as_ref());
        let masters = [0, 1].map(|_| pty.as_ref().map(|pty| pty.master.try_clone()).transpose());
        let [keys, screen] = masters;
        let (keys, screen) = (keys?, screen?);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;

        let input = child.stdin.take().map(|pipe| File::from(OwnedFd::from(pipe))).or(keys);
        let pipes = [
            (Stream::Output, child.stdout.take().map(OwnedFd::from)),
            (Stream::Errors, child.stderr.take().map(OwnedFd::from)),
        ];
        let pipes = pipes
            .into_iter()
            .filter_map(|(stream, pipe)| Some(Output { stream, source: pipe?.into(), is_terminal: false }));
        let stream = if on_terminal[1] { Stream::Output } else { Stream::Errors };
        let outputs =
            pipes.chain(screen.map(|source| Output { stream, source, is_terminal: true })).collect();
        let (pid, unread) = (child.id(), VecDeque::new());
        Ok(Self { child: Some(child), pid, pty, input, unread, outputs, backlog: Some(Vec::new()) })
    }

    /// Gives how the command ended, and whether the client is still there.
    pub fn relay(mut self, client: &mut Client, job: &Job, first: AgentMessage) -> Result<(Exit, bool)> {
        let (ended, end) = io::pipe()?;
        let mut child = self.child.take().expect("it is relayed once");
        let waiter = thread::spawn(move || (child.wait(), drop(end)).0);
        let mut ended = File::from(OwnedFd::from(ended));
        let files = [&client.from, &client.to, &ended].into_iter().chain(&self.input);
        files
            .chain(self.outputs.iter().map(|output| &output.source))
            .try_for_each(|file| system::set_blocking(file, false))?;

        self.tell(&first);
        let mut last_beat = Instant::now();
        while ended.read(&mut [0]).is_err() {
            let beats = last_beat.elapsed() >= HEARTBEAT;
            if beats {
                last_beat = Instant::now();
                if self.backlog.as_ref().is_some_and(Vec::is_empty) {
                    self.tell(&AgentMessage::Alive);
                }
            }
            if self.has_room() {
                self.collect(job);
            }
            if self.backlog.is_some() && (self.converse(client).is_err() || beats && job.is_hung_up()) {
                self.hang_up(job);
            }
            self.wait(client, &ended);
        }
        for _ in 0..LAST_READS {
            self.collect(job);
        }
        // A fetch must not wait for ever on a link that died at the very end.
        while self.backlog.as_ref().is_some_and(|backlog| !backlog.is_empty()) {
            system::wait(&[], &[client.to.as_raw_fd()], HEARTBEAT);
            if self.flush(client).is_err() || job.is_hung_up() {
                self.backlog = None;
            }
        }
        if self.backlog.is_some() {
            [&client.from, &client.to].into_iter().try_for_each(|file| system::set_blocking(file, true))?;
        }
        let status = waiter.join().expect("waiting does not panic")?;
        let exit = status.signal().map_or(Exit::Code(status.code().unwrap_or(1)), Exit::Signal);
        Ok((exit, self.backlog.is_some()))
    }

    fn wait(&self, client: &Client, ended: &File) {
        let outputs = self.outputs.iter().filter(|_| self.has_room()).map(|output| &output.source);
        let to_read = outputs.chain([ended]).chain(self.backlog.as_ref().map(|_| &client.from));
        let link = self.backlog.as_ref().filter(|backlog| !backlog.is_empty()).map(|_| &client.to);
        let to_write = self.input.iter().filter(|_| !self.unread.is_empty()).chain(link);
        let (to_read, to_write): (Vec<_>, Vec<_>) =
            (to_read.map(File::as_raw_fd).collect(), to_write.map(File::as_raw_fd).collect());
        system::wait(&to_read, &to_write, HEARTBEAT);
    }

    fn has_room(&self) -> bool {
        self.backlog.as_ref().is_none_or(|backlog| backlog.len() < BACKLOG_BYTES)
    }

    fn tell(&mut self, message: &AgentMessage) {
        self.backlog.iter_mut().for_each(|backlog| backlog.extend(wire::message(message)));
    }

    /// Reads once from each output. With no client, that goes into the job's folder.
    fn collect(&mut self, job: &Job) {
        let mut buffer = [0; CHUNK_BYTES];
        self.outputs.retain_mut(|output| {
            let bytes = match output.source.read(&mut buffer) {
                Ok(count @ 1..) => &buffer[..count],
                result => return result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
            };
            match &mut self.backlog {
                Some(backlog) => backlog.extend(wire::data(output.stream, bytes)),
                None => {
                    let spill = File::options().append(true).create(true).open(job.spill(output.stream));
                    let _ = spill.and_then(|mut spill| spill.write_all(bytes));
                }
            }
            true
        });
    }

    /// Obeys what has arrived and sends what it can. An error is the link's end.
    fn converse(&mut self, client: &mut Client) -> Result<()> {
        unless_waiting(client.listen())?;
        while let Some(frame) = wire::take(&mut client.received)? {
            match frame {
                Frame::Data(_, bytes) => self.unread.push_back(bytes),
                Frame::Message(ClientMessage::InputEnded) => self.unread.push_back(Vec::new()),
                Frame::Message(ClientMessage::Closed(stream)) => {
                    self.outputs.retain(|it| it.is_terminal || it.stream != stream)
                }
                Frame::Message(ClientMessage::Resize(size)) => {
                    self.pty.iter().for_each(|pty| pty.resize(size))
                }
                Frame::Message(ClientMessage::Signal(number)) => self.signal(number),
                Frame::Message(_) => {}
            }
        }
        self.feed();
        Ok(self.flush(client)?)
    }

    fn feed(&mut self) {
        while let (Some(input), Some(bytes)) = (&mut self.input, self.unread.front_mut()) {
            match input.write(bytes) {
                Ok(count @ 1..) => drop(bytes.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                _ => return self.input = None,
            }
            if bytes.is_empty() {
                self.unread.pop_front();
                self.tell(&AgentMessage::InputTaken);
            }
        }
    }

    fn flush(&mut self, client: &mut Client) -> io::Result<()> {
        match self.backlog.as_mut().filter(|backlog| !backlog.is_empty()) {
            Some(backlog) => {
                unless_waiting(client.to.write(backlog).map(|count| drop(backlog.drain(..count))))
            }
            None => Ok(()),
        }
    }

    /// A terminal's signals reach the whole job. Others go to the launcher, which passes them on.
    fn signal(&self, number: i32) {
        let own = self.pid as i32;
        match number {
            libc::SIGHUP => system::signal_as_terminal(own, number),
            libc::SIGINT | libc::SIGQUIT => {
                system::signal_as_terminal(self.pty.as_ref().and_then(Pty::foreground).unwrap_or(own), number)
            }
            _ => system::signal(self.pid, number),
        }
    }

    /// As when a terminal closes: the job gets SIGHUP, and its launcher then writes the report.
    fn hang_up(&mut self, job: &Job) {
        self.backlog = None;
        job.hang_up();
        self.signal(libc::SIGHUP);
        self.input = None;
    }
}

fn unless_waiting(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(error) })
}
