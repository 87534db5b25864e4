//! What a process is doing, from its log alone: the process need not run, or be on this machine.

mod gpu;
mod health;
mod sampled;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use warplight_core::collectives::Call;
use warplight_core::tables::labels::Style;
use warplight_log::format::Status;
use warplight_log::records::{Body, Delivery};
use warplight_log::{Chunk, LogReader};

pub use self::health::{SampledMetrics, gpus_in_use, latest_metrics};
pub use self::sampled::{SampledThread, sampled_threads};
use super::facts::Facts;
use super::timeline::Timeline;
use super::{holds_facts, stretch};
use crate::{Error, Result};

/// The stretch that a GPU's busy share is taken over.
pub const RECENT_NS: i64 = 5_000_000_000;
/// How many chunks from before that stretch are searched for the latest GPU work.
const OLD_CHUNKS: usize = 64;

/// Times are nanoseconds since the Unix epoch, by the clock as it is now.
#[derive(Default)]
pub struct Present {
    /// Those with open ranges.
    pub threads: Vec<ThreadNow>,
    /// Those that have done work.
    pub gpus: Vec<GpuNow>,
    /// The process records only inside capture windows, and none is open: its GPU work is from the last one.
    pub outside_window: bool,
}

pub struct ThreadNow {
    pub id: u32,
    pub name: String,
    /// Oldest first.
    pub ranges: Vec<RangeNow>,
}

pub struct RangeNow {
    pub domain: String,
    pub name: String,
    pub style: Style,
    pub began_ns: i64,
}

pub struct GpuNow {
    pub device: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    /// The work that ended last.
    pub latest: WorkNow,
    /// The last [`RECENT_NS`] that CUPTI has delivered, or as much of that as there is.
    pub span_ns: i64,
    pub busy_ns: i64,
}

pub struct WorkNow {
    pub name: String,
    pub stream: u32,
    pub start_ns: i64,
    pub end_ns: i64,
}

/// Follows one log. One with no cap is read through once, and after that only as it grows.
#[derive(Default)]
pub struct Observer {
    facts: Facts,
    /// By stream: the chunk reached, and how many of its records have been taken.
    reached: HashMap<u32, (u32, usize)>,
    /// The streams that are known to hold no GPU work.
    nvtx_streams: HashSet<u32>,
    gpus: gpu::Recent,
    buffer: Vec<u64>,
}

impl Observer {
    pub fn look(&mut self, reader: &mut LogReader, path: &Path) -> Result<Present> {
        self.read(reader, true).map_err(Error::read(path))
    }

    /// The threads alone, which takes no reading of its events.
    pub fn open_ranges(reader: &mut LogReader, path: &Path) -> Result<Vec<ThreadNow>> {
        Ok(Self::default().read(reader, false).map_err(Error::read(path))?.threads)
    }

    fn read(&mut self, reader: &mut LogReader, with_events: bool) -> io::Result<Present> {
        if reader.is_capped() {
            *self = Self::default();
        }
        let open_ranges = reader.open_ranges()?;
        let (facts, mut events): (Vec<Chunk>, _) =
            reader.index()?.into_iter().partition(|chunk| holds_facts(reader, chunk));
        for chunk in facts {
            self.take(reader, chunk, true)?;
        }
        let timeline = Timeline::new(self.facts.readings.clone());
        events.retain(|chunk| with_events && reader.header_covers(chunk));
        if reader.is_capped() {
            self.gpus.know_names(&self.facts);
            events = self.recent_deliveries(reader, &events, &timeline)?;
        }
        for chunk in events {
            self.take(reader, chunk, false)?;
        }

        let stepped: i64 = timeline.steps.iter().sum();
        let mut threads: BTreeMap<u32, (&str, Vec<_>)> = BTreeMap::new();
        for open in &open_ranges {
            let range = RangeNow {
                domain: self
                    .facts
                    .domains
                    .get(&open.place.domain())
                    .map_or("", |name| name.as_str())
                    .to_owned(),
                name: String::from_utf8_lossy(if self.facts.nccl_domain == Some(open.place.domain()) {
                    Call::split(&open.name).0
                } else {
                    &open.name
                })
                .into_owned(),
                style: if open.range.id == 0 { Style::PushPop } else { Style::StartEnd },
                began_ns: stretch::beginning(&open.range, &timeline, None)
                    .unwrap_or(0)
                    .saturating_add(stepped),
            };
            threads
                .entry(open.range.thread)
                .or_insert((&open.thread_name, Vec::new()))
                .1
                .push((open.turn, range));
        }
        let threads = threads.into_iter().map(|(id, (name, mut ranges))| {
            ranges.sort_by_key(|(turn, _)| *turn);
            let name = self.facts.thread_names.get(&id).map_or(name, String::as_str).to_owned();
            ThreadNow { id, name, ranges: ranges.into_iter().map(|(_, range)| range).collect() }
        });

        let time = |status| timeline.realtime(reader.status(status).cast_signed());
        let since =
            self.facts.edges.as_ref().and_then(|edges| edges.last()).map(|&edge| timeline.realtime(edge));
        let began = timeline.realtime(reader.preamble().identity.began_ns);
        let kept = (reader.status(Status::KeptSince) != 0).then(|| time(Status::KeptSince));
        let known = (began.max(since.max(kept).unwrap_or(0)), time(Status::CudaUpTo));
        Ok(Present {
            threads: threads.collect(),
            gpus: self.gpus.summarise(&self.facts, &timeline, known, stepped),
            outside_window: self.facts.edges.as_ref().is_some_and(|edges| edges.len() % 2 == 0),
        })
    }

    fn take(&mut self, reader: &mut LogReader, chunk: Chunk, are_facts: bool) -> io::Result<()> {
        let reached = self.reached.entry(chunk.stream).or_insert((chunk.sequence, 0));
        if chunk.sequence < reached.0 || self.nvtx_streams.contains(&chunk.stream) {
            return Ok(());
        }
        if chunk.sequence > reached.0 {
            *reached = (chunk.sequence, 0);
        }
        let records = reader.read(chunk, &mut self.buffer)?.skip(reached.1).inspect(|_| reached.1 += 1);
        let mut records = records.peekable();
        match records.peek() {
            _ if are_facts => records.for_each(|record| self.facts.take(record)),
            Some(first) if first.kind < Delivery::KIND => _ = self.nvtx_streams.insert(chunk.stream),
            _ => self.gpus.take(chunk.stream, records),
        }
        Ok(())
    }

    /// Of a capped log's chunks, those that may hold recent GPU work or the latest.
    fn recent_deliveries(
        &mut self,
        reader: &mut LogReader,
        chunks: &[Chunk],
        timeline: &Timeline,
    ) -> io::Result<Vec<Chunk>> {
        let wanted_since = timeline.realtime(reader.status(Status::CudaUpTo).cast_signed()) - RECENT_NS;
        let mut recent = Vec::new();
        for stream in chunks.chunk_by(|a, b| a.stream == b.stream) {
            let (mut first, mut has_work, mut old) = (stream.len(), false, 0);
            while first > 0 && (old == 0 || !has_work && old < OLD_CHUNKS) {
                let mut records = reader.read(stream[first - 1], &mut self.buffer)?;
                match records.next().map(|record| record.get::<Delivery>()) {
                    Some(None) => break,
                    Some(Some((Delivery { ticks }, _))) => {
                        old += usize::from(timeline.ticks(ticks) < wanted_since)
                    }
                    None => {}
                }
                has_work = has_work || records.any(gpu::is_work);
                first -= 1;
            }
            recent.extend(&stream[first..]);
        }
        Ok(recent)
    }
}
