//! Attending a remote command until it ends: its input, its output and news of the link.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Error, Result, bail};
use warplight_core::text::counted;
use warplight_report::Exit;

use super::link::{Link, Lost, Outlet, SSH_VARIABLE};
use super::wire::{self, AgentMessage, CHUNK_BYTES, ClientMessage, Frame, Stream, Terminal};
use super::{Remote, listing_command};

/// Frames of input that the command may leave unread. With no limit they would pile up on the host.
const INPUT_WINDOW: usize = 16;
const WORRYING_SILENCE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Unread,
    Bytes,
    Keys,
}

impl Input {
    pub fn of(is_read: bool, terminal: Option<&Terminal>) -> Self {
        match (is_read, terminal.is_some_and(|terminal| terminal.streams[0])) {
            (false, _) => Self::Unread,
            (true, false) => Self::Bytes,
            (true, true) => Self::Keys,
        }
    }
}

/// Gives the order and stays until the command has ended. `kept` fetches its recording if we cannot.
pub fn attend(
    link: &mut Link,
    remote: &Remote,
    order: &ClientMessage,
    input: Input,
    kept: Option<&str>,
) -> Result<Exit> {
    link.outlet.tell(order);
    link.outlet.command_runs.store(matches!(order, ClientMessage::Run(_)), Relaxed);
    let exit = relay(link, remote, input);
    link.outlet.command_runs.store(false, Relaxed);
    link.outlet.tty.keep_keys();
    exit.map_err(|error| match error.is::<Lost>() {
        true => left_behind(error, &format!("lost the link to {}", remote.host), kept),
        false => error,
    })
}

/// An error that ends with the command that fetches the recording, and still tells how to exit.
pub fn left_behind(error: Error, what: &str, kept: Option<&str>) -> Error {
    // Its value is left out, since it may hold a password.
    let same = if std::env::var_os(SSH_VARIABLE).is_some() { ", with the same WARPLIGHT_SSH" } else { "" };
    let fix = kept.map(|command| format!("\n  The recording is kept there. To fetch it{same}:\n  {command}"));
    let lost = error.downcast_ref::<Lost>().copied();
    Error::new(Failure { text: format!("{what}: {error:#}{}", fix.unwrap_or_default()), lost })
}

#[derive(Debug)]
pub struct Failure {
    text: String,
    pub lost: Option<Lost>,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}

fn relay(link: &mut Link, remote: &Remote, input: Input) -> Result<Exit> {
    let host = &remote.host;
    let (unread, taken) = mpsc::sync_channel(INPUT_WINDOW);
    let (mut output, mut errors) = (unbuffered(io::stdout()), unbuffered(io::stderr()));
    let mut worry = |outlet: &Outlet| {
        if outlet.silence() == WORRYING_SILENCE {
            let seconds = WORRYING_SILENCE.as_secs();
            log::info!("{host} has been silent for {seconds} s; still waiting, and Ctrl-C gives up");
        }
    };
    loop {
        match link.frame(&mut worry)? {
            Frame::Data(Stream::Output, bytes) => deliver(&mut output, &bytes, Stream::Output, &link.outlet),
            Frame::Data(Stream::Errors, bytes) => deliver(&mut errors, &bytes, Stream::Errors, &link.outlet),
            Frame::Message(AgentMessage::Started { kept }) => {
                if kept > 0 {
                    let (kept, list) =
                        (counted(kept as u64, "recording", "recordings"), listing_command(remote));
                    log::info!("{host} still keeps {kept} from before; see `{list}`");
                }
                if input == Input::Keys {
                    link.outlet.tty.pass_keys();
                }
                let (outlet, unread) = (Arc::clone(&link.outlet), unread.clone());
                thread::spawn(move || {
                    if input != Input::Unread {
                        forward_input(&outlet, &unread);
                    }
                    outlet.tell(&ClientMessage::InputEnded);
                });
            }
            Frame::Message(AgentMessage::InputTaken) => _ = taken.try_recv(),
            Frame::Message(AgentMessage::Alive) => {}
            Frame::Message(AgentMessage::Waiting) => {
                log::info!("the command is still running; waiting for it to end, and Ctrl-C stops waiting",)
            }
            Frame::Message(AgentMessage::Ended(exit)) => return Ok(exit),
            _ => bail!("{host} spoke out of turn"),
        }
    }
}

fn unbuffered(stream: impl AsFd) -> Option<File> {
    stream.as_fd().try_clone_to_owned().ok().map(File::from)
}

/// Once a stream's reader has gone, the command's end of it is closed too, as in a local pipe.
fn deliver(target: &mut Option<File>, mut bytes: &[u8], stream: Stream, outlet: &Outlet) {
    while let Some(file) = target.as_mut()
        && !bytes.is_empty()
    {
        match file.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            // ssh shares standard error with us, and may make it non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(1))
            }
            Err(error) => {
                if error.kind() != io::ErrorKind::BrokenPipe {
                    log::info!("cannot write the command's output: {error}");
                }
                *target = None;
                outlet.tell(&ClientMessage::Closed(stream));
            }
        }
    }
}

fn forward_input(outlet: &Outlet, unread: &SyncSender<()>) {
    let Some(mut input) = unbuffered(io::stdin()) else { return };
    let mut buffer = vec![0; CHUNK_BYTES];
    while unread.send(()).is_ok() {
        let count = loop {
            match input.read(&mut buffer) {
                Ok(count @ 1..) => break count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(RETRY),
                Err(error) if error.raw_os_error() == Some(libc::EIO) && outlet.tty.in_background() => {
                    thread::sleep(RETRY)
                }
                _ => return,
            }
        };
        outlet.send(wire::data(Stream::Input, &buffer[..count]));
    }
}
