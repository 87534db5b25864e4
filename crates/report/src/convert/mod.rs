//! From a raw log to rows: one pass for its facts, then one for its events, in constant memory.

mod collectives;
mod counters;
mod cuda;
mod facts;
mod nvtx;
pub mod present;
mod queries;
mod stacks;
mod stretch;
mod timeline;
mod windows;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use warplight_core::CauseId;
use warplight_core::tables::{Frame, TABLES};
use warplight_log::format::{FACTS_STREAM, PASSING_STREAM, Status, VERSION};
use warplight_log::open_ranges::OpenRange;
use warplight_log::records::{self, Body};
use warplight_log::{Chunk, LogReader, OpenError};

use crate::batch::Batcher;
use crate::folder::RUNS;
use crate::logs::{self, WriterEnd};
use crate::{
    Clocks, Ending, Error, FORMAT_VERSION, Losses, Named, Problem, Process, Result, Stored, cause_of_write,
};

/// A log as it was when it was opened. Decoding it twice gives the same rows, even if it has grown.
#[derive(Clone)]
pub(crate) struct Snapshot {
    path: PathBuf,
    /// What is read in place of a capped log that may still be written.
    copy: Option<Arc<tempfile::TempPath>>,
    chunks: Vec<Chunk>,
    open_ranges: Vec<OpenRange>,
    end: WriterEnd,
    damage: Option<warplight_log::Damage>,
}

/// Where rows go, and what is learnt on the way.
struct Output<'a> {
    rows: Batcher<'a>,
    facts: facts::Facts,
    timeline: timeline::Timeline,
    windows: Option<windows::Windows>,
    stretch: Option<stretch::Stretch>,
    open_ranges: nvtx::OpenRangeTable,
    queries: queries::Queries,
    losses: Losses,
    unfinished_ranges: u64,
    began_ns: i64,
    last_time: i64,
    kernel_thread_names: BTreeMap<u32, String>,
}

#[derive(Default)]
struct Stream {
    next_sequence: u32,
    thread: nvtx::Thread,
    deliveries: cuda::Deliveries,
}

pub fn open_log(path: &Path) -> Result<LogReader> {
    LogReader::open(path).map_err(|error| match error {
        OpenError::Io(error) => Error::read(path)(error),
        OpenError::Newer(found) => Error::Newer { path: path.to_owned(), found, known: VERSION },
        OpenError::DamagedHeader => Error::damaged(path, "its header is truncated or corrupt"),
    })
}

fn holds_facts(reader: &LogReader, chunk: &Chunk) -> bool {
    chunk.stream == FACTS_STREAM || chunk.stream == PASSING_STREAM && reader.is_capped()
}

impl Snapshot {
    pub fn take(path: &Path, end: WriterEnd) -> Result<Self> {
        let mut reader = open_log(path)?;
        let may_change = reader.is_capped() && !reader.is_excerpt() && end.unmarked != Ending::Cut;
        let copy = may_change.then(|| stretch::hold_still(&mut reader, path)).transpose()?;
        if let Some(copy) = &copy {
            reader = open_log(copy)?;
        }
        // The table goes first. A range that ends meanwhile is then found twice, which can be told, and not lost.
        let open_ranges = reader.open_ranges().map_err(Error::read(path))?;
        let chunks = reader.index().map_err(Error::read(path))?;
        Ok(Self { path: path.to_owned(), copy, chunks, open_ranges, end, damage: reader.damage() })
    }

    fn job_edges(&self, facts: &facts::Facts) -> Vec<i64> {
        let file = facts.windows_file.as_ref().zip(self.path.ancestors().nth(2));
        let edges = file.and_then(|(name, report)| {
            warplight_log::Windows::read_edges(&report.join(RUNS).join(name)).ok()
        });
        edges.unwrap_or_default()
    }

    /// Gives every row to `rows`, and tells `progress` the share of the log that each step has read.
    pub fn decode(&self, rows: Batcher<'_>, progress: &mut dyn FnMut(f64)) -> Result<Process> {
        let mut reader = open_log(self.copy.as_ref().map_or(&*self.path, |copy| copy))?;
        let mut buffer = Vec::new();
        let mut facts = facts::Facts::default();
        let (of_facts, of_events): (Vec<Chunk>, Vec<Chunk>) =
            self.chunks.iter().partition(|chunk| holds_facts(&reader, chunk));
        for chunk in of_facts {
            reader
                .read(chunk, &mut buffer)
                .map_err(Error::read(&self.path))?
                .for_each(|record| facts.take(record));
        }
        if logs::is_samplers(&self.path) {
            facts.sampler.get_or_insert_default();
        }
        // A process learns of an edge only at its next call, which a kill may have prevented.
        let job_edges = self.job_edges(&facts);
        facts.edges = facts.edges.map(|own| std::cmp::max_by_key(job_edges, own, Vec::len));
        let timeline = timeline::Timeline::new(std::mem::take(&mut facts.readings));
        let cut_short = reader.status(Status::ExitedAt) == 0;
        let windows = facts.edges.as_ref().map(|edges| {
            let edges: Vec<i64> = edges.iter().map(|&edge| timeline.realtime(edge)).collect();
            windows::Windows::new(&edges, &facts.window_calls, cut_short)
        });
        let stretch = stretch::Stretch::of(&reader, &timeline);
        let windows = stretch.map(|stretch| stretch.windows(&facts.window_calls, cut_short)).or(windows);
        let mut out = Output {
            began_ns: reader.preamble().identity.began_ns,
            last_time: reader.preamble().identity.began_ns,
            rows,
            facts,
            timeline,
            windows,
            stretch,
            open_ranges: nvtx::OpenRangeTable::new(&self.open_ranges),
            queries: queries::Queries::default(),
            losses: Losses::default(),
            unfinished_ranges: 0,
            kernel_thread_names: BTreeMap::new(),
        };

        let (mut streams, mut halves) = (HashMap::<u32, Stream>::default(), nvtx::Halves::default());
        let total: u64 = self.chunks.iter().map(Chunk::bytes).sum();
        let placeable = out.timeline.knows_ticks();
        for (stream, id, name) in out.facts.lasting_names::<records::KernelName>() {
            streams.entry(stream).or_default().deliveries.name_kernel(id, name, &out);
        }
        for (stream, id, name) in out.facts.lasting_names::<records::ApiName>() {
            streams.entry(stream).or_default().deliveries.name_call(id, name);
        }
        let of_events = if placeable { of_events } else { Vec::new() };
        for chunk in of_events {
            let records = reader.read(chunk, &mut buffer).map_err(Error::read(&self.path))?;
            let stream = streams.entry(chunk.stream).or_default();
            // Across a gap, a pop could be paired with the wrong push.
            if chunk.sequence != stream.next_sequence {
                stream.thread.abandon(None, &mut out)?;
            }
            stream.next_sequence = chunk.sequence.wrapping_add(records.whole.into());
            for record in records {
                if record.kind < records::Delivery::KIND {
                    stream.thread.take(record, &mut halves, &mut out)?;
                } else {
                    stream.deliveries.take(record, &mut out)?;
                }
            }
            progress(chunk.bytes() as f64 / total as f64);
        }

        let damage = self.damage.or(reader.damage());
        let moment = |status| Some(reader.status(status).cast_signed()).filter(|&time| time != 0);
        let last_seen = self.end.alive_until.max(moment(Status::SeenAt)).max(moment(Status::WrittenUpTo));
        let alive_until = moment(Status::StoppedAt).or(moment(Status::ExitedAt)).or(last_seen);
        if let Some(ticks) = out.open_ranges.latest_ticks()
            && placeable
            && moment(Status::StoppedAt).is_none()
        {
            out.last_time = out.last_time.max(out.timeline.ticks(ticks));
        }
        let ended = match alive_until {
            Some(time) if damage.is_none() => out.timeline.realtime(time).max(out.last_time),
            _ => out.last_time.max(0),
        };
        let mut streams: Vec<_> = streams.into_iter().collect();
        streams.sort_unstable_by_key(|(id, _)| *id);
        streams.iter_mut().try_for_each(|(_, stream)| stream.thread.abandon(Some(ended), &mut out))?;
        halves.finish(ended, &mut out)?;
        cuda::finish(&mut out)?;
        finish_stacks(&mut out)?;
        let outlived = reader.status(Status::Outlived) != 0 && cut_short;
        if placeable {
            nvtx::finish_open_ranges(
                if outlived { i64::MAX } else { ended },
                moment(Status::StoppedAt).is_some(),
                &mut out,
            )?;
        }
        let until = stretch.and_then(|stretch| stretch.until).filter(|&until| outlived || until <= ended);
        let end =
            if outlived { WriterEnd { unmarked: Ending::Running, exit: None, ..self.end } } else { self.end };
        if let Some(damage) = damage {
            let detail = format!("{} is {damage}; every record before that was kept", self.path.display());
            out.facts.problems.push(Problem::new(CauseId::LogDamaged, detail));
        }
        describe(&reader, end, until.unwrap_or(ended), until, out)
    }
}

fn finish_stacks(out: &mut Output<'_>) -> Result<()> {
    if out.rows.wants::<Frame>() {
        let problems = out.facts.stacks.look_up_symbols();
        // A sampler sees every program of the job, and most of those are of no interest.
        if out.facts.sampler.is_none() {
            out.facts.stack_problems.extend(problems);
        }
    }
    let start_ns = out.began_ns;
    out.facts
        .stacks
        .each_frame(|frame| out.rows.push(|texts| Frame { start_ns, ..frame.row(|text| texts.text(text)) }))
}

/// `until` is the end of a capped log's stretch, if the process lasted that long.
fn describe(
    reader: &LogReader,
    end: WriterEnd,
    ended_ns: i64,
    until: Option<i64>,
    out: Output<'_>,
) -> Result<Process> {
    let Output {
        rows, mut facts, timeline, windows, losses, unfinished_ranges, mut kernel_thread_names, ..
    } = out;
    let (preamble, count) = (reader.preamble(), |status| reader.status(status));
    let moment = |status| {
        Some(count(status).cast_signed()).filter(|&time| time != 0).map(|time| timeline.realtime(time))
    };
    let ending = if count(Status::ExitedAt) == 0 { end.unmarked } else { Ending::Exited };
    let stops_cuda = [CauseId::FlushHung, CauseId::ThreadInCallAtExit, CauseId::CuptiSubscriberConflict];
    let cuda_stopped = facts.problems.iter().any(|problem| stops_cuda.contains(&problem.id));
    // Nothing is missing from after the last window, however the process ended.
    let closed = facts.last_window_closed.map(|time| timeline.realtime(time)).or(until);
    let limits = [
        (ending != Ending::Exited && closed.is_none()).then_some(ended_ns),
        if ending != Ending::Exited { moment(Status::WrittenUpTo) } else { None },
        if ending != Ending::Exited || cuda_stopped { moment(Status::CudaUpTo) } else { None },
        moment(Status::StoppedAt),
    ];
    if count(Status::StoppedAt) != 0 {
        let error = io::Error::from_raw_os_error(count(Status::StoppedBy) as i32);
        let mut detail = format!("the log stopped growing at {:.1} MB", count(Status::Length) as f64 / 1e6);
        let id = cause_of_write(&error);
        if id != CauseId::WindowTooLarge {
            detail += &format!(": {error}");
        }
        facts.problems.push(Problem::new(id, detail));
    }
    if count(Status::HeldBackBy) != 0 && count(Status::StoppedAt) == 0 {
        let error = io::Error::from_raw_os_error(count(Status::HeldBackBy) as i32);
        let detail = format!("the flight recorder kept less than `--keep-last` asks for: {error}");
        facts.problems.push(Problem::new(cause_of_write(&error), detail));
    }
    kernel_thread_names.append(&mut facts.thread_names);
    let named =
        |names: BTreeMap<u32, String>| names.into_iter().map(|(id, name)| Named { id, name }).collect();
    let tables = TABLES.iter().zip(rows.finish()?).filter(|(_, rows)| *rows > 0);
    Ok(Process {
        format_version: FORMAT_VERSION,
        id: preamble.identity.id(),
        host: preamble.identity.host(),
        pid: preamble.identity.pid,
        parent_pid: preamble.identity.parent_pid,
        instance: preamble.identity.instance(),
        rank: preamble.identity.rank.try_into().ok(),
        command: preamble.identity.command(),
        imported_from: None,
        export_shift_ns: None,
        export_filter: None,
        merged_part: None,
        began_ns: preamble.identity.began_ns,
        ended_ns,
        ending,
        exit: end.exit,
        complete_up_to_ns: limits
            .into_iter()
            .flatten()
            .min()
            .filter(|&limit| closed.is_none_or(|closed| limit < closed)),
        mapped_log: preamble.mapped == 1,
        clocks: Clocks {
            nvtx_source: if preamble.cycle_counter == 1 { "cycle-counter" } else { "monotonic" }.into(),
            cupti_offset_ns: timeline.cupti_offset,
            steps_ns: timeline.steps,
        },
        cuda: facts.cuda,
        devices: facts.devices.into_values().collect(),
        threads: named(kernel_thread_names),
        streams: named(facts.stream_names),
        windows: windows.map(|windows| windows.list),
        unfinished_ranges,
        losses: Losses {
            log_dropped: losses.log_dropped.saturating_add(count(Status::Dropped)),
            cupti_dropped: count(Status::CuptiDropped),
            unread_buffers: count(Status::UnreadBuffers),
            abandoned_calls: count(Status::Abandoned),
            unmatched_ends: losses.unmatched_ends.saturating_add(count(Status::Unmatched)),
            cut_names: count(Status::CutTexts),
            bad_payloads: count(Status::BadPayloads),
            ..losses
        },
        problems: facts.problems,
        stack_problems: facts.stack_problems,
        sampler: facts.sampler,
        tables: tables.map(|(table, rows)| (table.name.to_owned(), Stored { rows, parts: 0 })).collect(),
        checksums: BTreeMap::new(),
    })
}
