//! What NCCL's ranges say of its collectives and communicators.
//!
//! A range that may launch a kernel gets its [`Call`] after its name. Inside a group that is `ncclGroupEnd`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::collectives::{Call, Kind, MAX_ENCODED};
use warplight_log::records::Communicator;

use super::Event;
use crate::recorder::Recorder;

/// The id of NCCL's domain, once it has one.
pub static DOMAIN: AtomicU32 = AtomicU32::new(u32::MAX);
const MAX_NAME: usize = 40;
pub type Room = [u8; MAX_NAME + MAX_ENCODED];

/// The fields of NCCL's payloads. Their ids and places differ between releases, and their names do not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Communicator,
    Parent,
    Bytes,
    Reduction,
    Peer,
    Ranks,
}

impl Field {
    pub fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"NCCL communicator ID" => Self::Communicator,
            b"Parent NCCL communicator ID" | b"color" => Self::Parent,
            b"Message size [bytes]" | b"Bytes" => Self::Bytes,
            b"Reduction operation" => Self::Reduction,
            b"Root" | b"Peer rank" => Self::Peer,
            b"No. of ranks" | b"No. of devices" => Self::Ranks,
            _ => return None,
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Communicator | Self::Bytes => 8,
            _ => 4,
        }
    }
}

/// A payload's values, by [`Field`].
#[derive(Clone, Copy, Default)]
pub struct Fields(pub [Option<u64>; 6]);

impl Fields {
    fn get(&self, field: Field) -> Option<u64> {
        self.0[field as usize]
    }

    /// Logs a communicator's size. A split gives only its parent's.
    pub fn log_communicator(&self, recorder: &Recorder) {
        let is_split = self.get(Field::Parent).is_some();
        let ranks = if is_split { Some(0) } else { self.get(Field::Ranks) };
        if let Some(ranks) = ranks {
            let id = self.get(Field::Communicator);
            recorder.fact(0, &Communicator { id: id.unwrap_or(0), ranks }, b"");
            id.into_iter().for_each(|id| recorder.log.join_communicator(id));
        }
    }
}

#[inline(always)]
pub fn is_nccl(domain: u32) -> bool {
    domain == DOMAIN.load(Relaxed)
}

/// One thread's state.
#[derive(Default)]
pub struct Calls {
    /// Those of the payload of the event that is being described.
    pub fields: Option<Fields>,
    group_depth: u32,
    /// The calls of the open group as one, and the bytes that they receive from single peers.
    group: Option<(Call, u64)>,
}

impl Calls {
    /// The event to push in place of one of NCCL's.
    pub fn with_call<'a>(&mut self, recorder: &Recorder, event: Event<'a>, room: &'a mut Room) -> Event<'a> {
        let name = event.name;
        let Some(call) = self.take(recorder, name).filter(|_| name.len() <= MAX_NAME) else { return event };
        room[..name.len()].copy_from_slice(name);
        let length = room[name.len()..].first_chunk_mut().map_or(0, |rest| call.encode(rest));
        Event { name: &room[..name.len() + length], ..event }
    }

    fn take(&mut self, recorder: &Recorder, name: &[u8]) -> Option<Call> {
        let fields = self.fields.take();
        let kind = match name {
            b"ncclAllReduce" => Kind::AllReduce,
            b"ncclAllGather" => Kind::AllGather,
            b"ncclReduceScatter" => Kind::ReduceScatter,
            b"ncclAlltoAll" | b"ncclAllToAll" => Kind::AllToAll,
            b"ncclBroadcast" | b"ncclBcast" => Kind::Broadcast,
            b"ncclReduce" => Kind::Reduce,
            b"ncclGather" => Kind::Gather,
            b"ncclScatter" => Kind::Scatter,
            b"ncclSend" => Kind::Send,
            b"ncclRecv" => Kind::Recv,
            b"ncclGroupStart" => {
                self.group_depth += 1;
                return None;
            }
            b"ncclGroupEnd" => {
                self.group_depth = self.group_depth.saturating_sub(1);
                let (call, received) = self.group.take_if(|_| self.group_depth == 0)?;
                return Some(Call {
                    message_bytes: call.message_bytes.map(|sent| sent.max(received)),
                    ..call
                });
            }
            _ => {
                fields?.log_communicator(recorder);
                return None;
            }
        };
        let fields = fields?;
        let communicator = fields.get(Field::Communicator).filter(|&id| id != 0);
        let mut call = Call {
            kind,
            communicator,
            sequence: None,
            message_bytes: fields.get(Field::Bytes),
            reduction: fields.get(Field::Reduction),
            peer: fields.get(Field::Peer),
        };
        if !kind.is_between_two() {
            let sequence = recorder.log.enter_collective(
                communicator.unwrap_or(0),
                kind as u8,
                call.message_bytes.unwrap_or(0),
            );
            call.sequence = communicator.and(sequence);
        }
        if self.group_depth == 0 {
            return Some(call);
        }
        self.add_to_group(call);
        None
    }

    fn add_to_group(&mut self, call: Call) {
        let empty = Call { message_bytes: Some(0), ..call };
        let (group, received) = self.group.get_or_insert((empty, 0));
        if call.kind == Kind::Recv {
            *received = received.saturating_add(call.message_bytes.unwrap_or(0));
        } else {
            group.message_bytes =
                group.message_bytes.zip(call.message_bytes).map(|(sum, more)| sum.saturating_add(more));
        }
        if group.kind != call.kind {
            group.kind = if group.kind.is_between_two() && call.kind.is_between_two() {
                Kind::SendRecv
            } else {
                Kind::Group
            };
        }
        if group.communicator != call.communicator {
            (group.communicator, group.sequence) = (None, None);
        }
        group.reduction.take_if(|it| Some(*it) != call.reduction);
        group.peer.take_if(|it| Some(*it) != call.peer);
    }
}
