//! What the client and the agent say to each other, on the two streams of one SSH connection.
//!
//! A frame is a byte for its kind, a length of four bytes, and that many more. Kind 0 is a message in
//! JSON, and the others are the bytes of a [`Stream`]. A conversation goes:
//!
//! ```text
//! client   Run ......... input, Signal, Resize ...                                      Delete
//! agent        Started .. output, InputTaken, Alive .. Ended Sending (Entry, bytes, Digest)* Sent    Deleted
//! ```
//!
//! `Fetch` joins it before the output. Signals have Linux's numbers.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warplight_report::Exit;

/// Changes whenever a client and an agent of different releases would misunderstand each other.
pub const PROTOCOL: u32 = 1;
pub const CHUNK_BYTES: usize = 64 << 10;
/// More than any system allows a command's arguments, even as JSON.
const MOST_BYTES: usize = 32 << 20;
const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Input = 1,
    Output,
    Errors,
    /// The contents of the last [`AgentMessage::Entry`].
    File,
}

/// From the client.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ClientMessage {
    Run(Run),
    /// `stores` are the folders that may hold jobs.
    Fetch {
        stores: Vec<OsString>,
        job: String,
    },
    List {
        stores: Vec<OsString>,
    },
    InputEnded,
    /// Nobody reads this stream any more.
    Closed(Stream),
    Signal(i32),
    Resize(Size),
    Delete,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub store: OsString,
    pub job: String,
    pub folder: Option<OsString>,
    /// What the client will call the report.
    pub report: Option<OsString>,
    /// warplight's arguments.
    pub words: Vec<OsString>,
    pub terminal: Option<Terminal>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Terminal {
    /// Which of the three standard streams it is.
    pub streams: [bool; 3],
    pub size: Size,
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

/// From the agent.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum AgentMessage {
    Failed(String),
    /// `kept` counts the recordings that earlier runs left behind.
    Started {
        kept: usize,
    },
    /// Comes every second while the command runs.
    Alive,
    /// The command has been given one more frame of input.
    InputTaken,
    /// The job to fetch is still running.
    Waiting,
    Ended(Exit),
    Sending {
        bytes: u64,
    },
    Entry {
        path: OsString,
        is_folder: bool,
    },
    /// The SHA-256 of the file that has just been sent.
    Digest(String),
    Sent {
        still_written: bool,
    },
    Deleted,
    Jobs(Vec<Kept>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub job: String,
    pub bytes: u64,
    pub age_s: u64,
    pub running: bool,
}

#[derive(Debug, PartialEq)]
pub enum Frame<M> {
    Message(M),
    Data(Stream, Vec<u8>),
}

pub fn message(message: &impl Serialize) -> Vec<u8> {
    framed(0, &serde_json::to_vec(message).expect("messages are plain data"))
}

pub fn data(stream: Stream, bytes: &[u8]) -> Vec<u8> {
    framed(stream as u8, bytes)
}

fn framed(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32).to_le_bytes(), body].concat()
}

/// Takes the first frame off `received`, if all of it is there.
pub fn take<M: DeserializeOwned>(received: &mut Vec<u8>) -> Result<Option<Frame<M>>> {
    const GARBLED: &str =
        "something else is writing into the connection, such as a background job of a login script";
    let Some([kind, length @ ..]) = received.first_chunk::<HEADER_BYTES>().copied() else { return Ok(None) };
    let stream = match kind {
        0 => None,
        1..=4 => Some([Stream::Input, Stream::Output, Stream::Errors, Stream::File][usize::from(kind - 1)]),
        _ => bail!(GARBLED),
    };
    let end = HEADER_BYTES + u32::from_le_bytes(length) as usize;
    ensure!(end <= MOST_BYTES, GARBLED);
    let Some(body) = received.get(HEADER_BYTES..end) else { return Ok(None) };
    let frame = match stream {
        Some(stream) => Frame::Data(stream, body.to_vec()),
        None => Frame::Message(serde_json::from_slice(body)?),
    };
    received.drain(..end);
    Ok(Some(frame))
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    #[test]
    fn frames_survive_being_cut_anywhere() {
        let order = || ClientMessage::List { stores: vec![OsString::from_vec(b"not \xff text".to_vec())] };
        let bytes = [message(&order()), data(Stream::Input, b"\0\n"), data(Stream::File, b"")].concat();
        for size in 1..=bytes.len() {
            let (mut received, mut frames) = (Vec::new(), Vec::new());
            for piece in bytes.chunks(size) {
                received.extend(piece);
                frames.extend(std::iter::from_fn(|| take::<ClientMessage>(&mut received).unwrap()));
            }
            let input = Frame::Data(Stream::Input, b"\0\n".to_vec());
            assert_eq!(frames, [Frame::Message(order()), input, Frame::Data(Stream::File, Vec::new())]);
        }
    }

    #[test]
    fn text_and_absurd_lengths_are_not_frames() {
        assert!(take::<AgentMessage>(&mut b"Welcome!".to_vec()).is_err());
        assert!(take::<AgentMessage>(&mut b"\x02\xff\xff\xff\xff".to_vec()).is_err());
    }
}
