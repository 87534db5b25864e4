//! warplight's end on a host. It has the SSH session's standard input and output, runs one command
//! as a child, and sends back what that wrote. It deletes a recording only when told that it has arrived.

mod job;
mod relay;
mod system;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use self::job::Job;
use super::binary::hex;
use super::wire::{self, AgentMessage, CHUNK_BYTES, ClientMessage, Frame, PROTOCOL, Run, Stream};

/// The hidden subcommand, which `look.sh` starts.
pub const AGENT: &str = "remote-agent";
const HEARTBEAT: Duration = Duration::from_secs(1);

/// The connection.
struct Client {
    from: File,
    to: File,
    received: Vec<u8>,
}

/// This release's version, if it speaks the client's protocol.
pub fn version_for(theirs: u32) -> Result<&'static str> {
    let version = env!("CARGO_PKG_VERSION");
    ensure!(theirs == PROTOCOL, "warplight {version} speaks protocol {PROTOCOL}, and the client {theirs}");
    Ok(version)
}

/// Serves the client on the standard streams.
pub fn run() -> Result<ExitCode> {
    let from = io::stdin().as_fd().try_clone_to_owned()?.into();
    let mut client =
        Client { from, to: io::stdout().as_fd().try_clone_to_owned()?.into(), received: Vec::new() };
    if let Err(error) = serve(&mut client) {
        let _ = client.tell(&AgentMessage::Failed(format!("{error:#}")));
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(client: &mut Client) -> Result<()> {
    let job = match client.next_message()? {
        ClientMessage::Run(run) => launch(client, &run)?,
        ClientMessage::Fetch { stores, job } => rejoin(client, &stores, &job)?,
        ClientMessage::List { stores } => return Ok(client.tell(&AgentMessage::Jobs(job::list(&stores)))?),
        _ => bail!("the client spoke out of turn"),
    };
    let handed_over = send(client, &job).and_then(|()| {
        // What was meant for the command may still be on its way.
        while client.next_message()? != ClientMessage::Delete {}
        Ok(())
    });
    match handed_over {
        Ok(()) => job.delete().and_then(|()| client.tell(&AgentMessage::Deleted))?,
        Err(_) => job.leave(),
    }
    handed_over
}

fn launch(client: &mut Client, run: &Run) -> Result<Job> {
    // Before the change of folder, and while the file is sure to be there.
    let program = env::current_exe().context("cannot find warplight's own executable")?;
    if let Some(folder) = run.folder.as_deref().map(Path::new) {
        let in_home = folder.strip_prefix("~").ok().zip(env::home_dir());
        let folder = in_home.map_or_else(|| folder.to_owned(), |(rest, home)| home.join(rest));
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        env::set_current_dir(&folder)
            .with_context(|| format!("cannot work in {} on the host", folder.display()))?;
    }
    let store = PathBuf::from(&run.store);
    job::tidy(&store, &program);
    let kept = job::count_left(&store);
    let (job, running) =
        Job::create(&store, &run.job).with_context(|| format!("cannot write in {}", store.display()))?;

    let started = relay::Started::spawn(&program, run, &job.outgoing()).inspect_err(|_| _ = job.delete())?;
    let (exit, attended) = started.relay(client, &job, AgentMessage::Started { kept })?;
    drop(running);
    if !attended || client.tell(&AgentMessage::Ended(exit)).is_err() {
        job.leave();
        bail!("the client has gone");
    }
    Ok(job)
}

/// Takes a job over from the agent that started it, whose link may have died without a sign.
fn rejoin(client: &mut Client, stores: &[std::ffi::OsString], id: &str) -> Result<Job> {
    let job = Job::find(stores, id)
        .with_context(|| format!("the host keeps no recording {id}; leave the id out to see a list"))?;
    job.hang_up();
    let (began, mut beats) = (Instant::now(), 0);
    while job.is_running() {
        thread::sleep(HEARTBEAT / 20);
        if began.elapsed() > HEARTBEAT * (beats + 1) {
            beats += 1;
            client.tell(if beats == 3 { &AgentMessage::Waiting } else { &AgentMessage::Alive })?;
        }
    }
    for stream in [Stream::Output, Stream::Errors] {
        if let Ok(file) = File::open(job.spill(stream)) {
            client.copy(file, stream, |_| {})?;
        }
    }
    client.tell(&AgentMessage::Ended(warplight_report::Exit::Code(0)))?;
    Ok(job)
}

fn send(client: &mut Client, job: &Job) -> Result<()> {
    let still_written = job.settle();
    let entries = job.entries().context("cannot list the recording")?;
    client.tell(&AgentMessage::Sending { bytes: entries.iter().filter_map(|(_, bytes)| *bytes).sum() })?;
    for (name, bytes) in entries {
        let path = job.outgoing().join(&name);
        client.tell(&AgentMessage::Entry { path: name.into(), is_folder: bytes.is_none() })?;
        if let Some(bytes) = bytes {
            let mut hasher = Sha256::new();
            // No further than it reached then, since a capped log could grow as fast as it is sent.
            File::open(&path)
                .and_then(|file| client.copy(file.take(bytes), Stream::File, |chunk| hasher.update(chunk)))
                .with_context(|| format!("cannot read {}", path.display()))?;
            client.tell(&AgentMessage::Digest(hex(hasher)))?;
        }
    }
    Ok(client.tell(&AgentMessage::Sent { still_written })?)
}

impl Client {
    fn tell(&mut self, message: &AgentMessage) -> io::Result<()> {
        self.to.write_all(&wire::message(message))
    }

    fn copy(&mut self, mut source: impl Read, stream: Stream, mut seen: impl FnMut(&[u8])) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let count @ 1.. = source.read(&mut buffer)? {
            seen(&buffer[..count]);
            self.to.write_all(&wire::data(stream, &buffer[..count]))?;
        }
        Ok(())
    }

    fn next_message(&mut self) -> Result<ClientMessage> {
        loop {
            match wire::take(&mut self.received)? {
                Some(Frame::Message(order)) => return Ok(order),
                Some(Frame::Data(..)) => {}
                None => self.listen()?,
            }
        }
    }

    /// Reads once. The connection's end is an error.
    fn listen(&mut self) -> io::Result<()> {
        let mut buffer = [0; CHUNK_BYTES];
        let count = self.from.read(&mut buffer)?;
        self.received.extend(&buffer[..count]);
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}
