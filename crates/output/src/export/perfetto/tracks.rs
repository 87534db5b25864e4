//! The tree of tracks: a process, its threads and GPUs, and each GPU's streams.

use std::io;

use foldhash::HashMap;

use super::Packets;
use super::wire::{packet, track};
use crate::export::events::Place;
use crate::export::protobuf::Message;
use crate::export::{Source, name_of};

/// Perfetto drops slices that are nested much deeper than this.
const MAX_DEPTH: usize = 250;
/// The ranks of a GPU's tracks that come after its streams begin here.
const LAST_RANKS: u32 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Process,
    Gpu(u32),
    Events(Place),
}

pub struct Track {
    /// Where its further lanes go, what they are called and how they sort.
    parent: u64,
    name: String,
    rank: u32,
    pub max_depth: usize,
    /// How many lanes Perfetto has been told of.
    lanes: usize,
}

#[derive(Default)]
pub struct Tracks {
    pub all: Vec<Track>,
    /// By pid.
    numbers: HashMap<(u32, Node), u32>,
    /// The same place mostly comes many times in a row.
    last: Option<((u32, Place), u32)>,
}

pub fn uuid(track: u32, lane: usize) -> u64 {
    (lane as u64) << 32 | (u64::from(track) + 1)
}

impl Tracks {
    /// The number of a place's track, which is described when it is first used.
    pub fn of(&mut self, source: &Source<'_>, place: Place, out: &mut Packets<'_, '_>) -> io::Result<u32> {
        let place = if let Place::Syncs(device, _) = place { Place::Syncs(device, None) } else { place };
        if let Some((_, track)) = self.last.filter(|(last, _)| *last == (source.pid, place)) {
            return Ok(track);
        }
        let track = self.node(source, Node::Events(place), out)?;
        self.last = Some(((source.pid, place), track));
        Ok(track)
    }

    /// The id of a lane. Perfetto's page draws lanes of the same name and parent as one track.
    pub fn lane(&mut self, number: u32, lane: usize, out: &mut Packets<'_, '_>) -> io::Result<u64> {
        let track = &mut self.all[number as usize];
        while track.lanes <= lane {
            describe(out, uuid(number, track.lanes), |message| track.fill(message))?;
            track.lanes += 1;
        }
        Ok(uuid(number, lane))
    }

    fn node(&mut self, source: &Source<'_>, node: Node, out: &mut Packets<'_, '_>) -> io::Result<u32> {
        if let Some(&known) = self.numbers.get(&(source.pid, node)) {
            return Ok(known);
        }
        let (parent, name, rank) = position(source, node);
        let parent = parent.map(|parent| self.node(source, parent, out)).transpose()?;
        let (number, parent) = (self.all.len() as u32, parent.map_or(0, |parent| uuid(parent, 0)));
        let nests = matches!(node, Node::Events(Place::Thread(_) | Place::Projected(_)));
        let mut track = Track { parent, name, rank, max_depth: if nests { MAX_DEPTH } else { 1 }, lanes: 1 };
        describe(out, uuid(number, 0), |message| match node {
            Node::Process => message.nested(track::PROCESS, |process| {
                process.number(track::PID, source.pid).text(track::PROCESS_NAME, &track.name)
            }),
            Node::Events(Place::Thread(id)) => message.nested(track::THREAD, |thread| {
                // The field is signed, and 0 is the kernel's idle task.
                let tid = Some(id & i32::MAX.cast_unsigned()).filter(|&tid| tid != 0).unwrap_or(source.pid);
                let name = name_of(&source.process.threads, id).unwrap_or("Thread");
                thread.number(track::PID, source.pid).number(track::TID, tid).text(track::THREAD_NAME, name)
            }),
            Node::Gpu(_) => track.fill(message).number(track::CHILD_ORDERING, track::BY_RANK),
            Node::Events(Place::Counter(_, metric)) => track
                .fill(message)
                .nested(track::COUNTER, |counter| counter.text(track::UNIT_NAME, metric.unit())),
            Node::Events(_) => track.fill(message),
        })?;
        if let Node::Events(Place::Thread(_)) = node {
            track.name += " overlapping";
        }
        self.all.push(track);
        self.numbers.insert((source.pid, node), number);
        Ok(number)
    }
}

impl Track {
    fn fill<'a>(&self, message: &'a mut Message) -> &'a mut Message {
        message
            .number(track::PARENT, self.parent)
            .text(track::NAME, &self.name)
            .number(track::RANK, self.rank)
    }
}

fn describe(
    out: &mut Packets<'_, '_>,
    uuid: u64,
    fill: impl FnOnce(&mut Message) -> &mut Message,
) -> io::Result<()> {
    out.write(|packet| packet.nested(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, uuid))))
}

/// A node's parent, its name, and its rank among a GPU's tracks.
fn position(source: &Source<'_>, node: Node) -> (Option<Node>, String, u32) {
    let process = source.process;
    let titled = |what: &str, id: u32, name: Option<&str>| match name {
        Some(name) => format!("{what} {id} ({name})"),
        None => format!("{what} {id}"),
    };
    let thread = |id| titled("Thread", id, name_of(&process.threads, id));
    let stream = |id| titled("Stream", id, name_of(&process.streams, id));
    let in_process = |name| (Some(Node::Process), name, 0);
    let in_gpu =
        |device, name, rank: u32| (Some(Node::Gpu(device)), name, rank.min(i32::MAX.cast_unsigned()));
    match node {
        Node::Process => (None, process_name(source), 0),
        Node::Gpu(id) => {
            let name = process.device(id).map(|device| device.name.as_str()).filter(|name| !name.is_empty());
            in_process(titled("GPU", id, name))
        }
        Node::Events(Place::Thread(id)) => in_process(thread(id)),
        Node::Events(Place::Spans(id)) => in_process(thread(id) + " start/end ranges"),
        Node::Events(Place::Samples(id)) => in_process(thread(id) + " samples"),
        Node::Events(Place::Track(track)) => in_process(track.title.to_owned()),
        Node::Events(Place::Projected(on)) => {
            in_gpu(on.device, stream(on.id) + " ranges", on.id.saturating_mul(2))
        }
        Node::Events(Place::Stream(on)) => in_gpu(on.device, stream(on.id), on.id.saturating_mul(2) | 1),
        Node::Events(Place::Syncs(device, _)) => in_gpu(device, "Synchronisation".to_owned(), LAST_RANKS),
        Node::Events(Place::Counter(device, metric)) => {
            in_gpu(device, metric.name().to_owned(), LAST_RANKS + 1 + metric as u32)
        }
    }
}

fn process_name(source: &Source<'_>) -> String {
    let process = source.process;
    let rank = process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    let command = if process.command.is_empty() { "Process" } else { &process.command };
    if let Some(clock) = source.report.clock(process) {
        let doubt = match clock.uncertainty_ns {
            Some(0) => String::new(),
            Some(bound) => format!(", clock ±{}", warplight_core::text::duration(bound as f64)),
            None => ", wall clock".to_owned(),
        };
        return format!("{rank}{command} (pid {} on {}{doubt})", process.pid, clock.host);
    }
    match (source.pid == process.pid, process.host.as_str()) {
        (true, _) => format!("{rank}{command}"),
        (false, "") => format!("{rank}{command} (pid {})", process.pid),
        (false, host) => format!("{rank}{command} (pid {} on {host})", process.pid),
    }
}
