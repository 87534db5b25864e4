//! Reading NVTX records as ranges and marks.

mod rows;
mod table;
mod version1;

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::tables::labels::Style;
use warplight_log::Record;
use warplight_log::records::{self as log, Attributes, Place, WholeRange};

use self::rows::{Began, Ended};
pub use self::table::OpenRangeTable;
use super::{Output, stretch};
use crate::Result;

/// A range whose beginning was logged by itself, with its name.
type Beginning = (Began, Box<[u8]>);

/// What carries over between the records of one stream.
#[derive(Default)]
pub struct Thread {
    id: u32,
    last_time: i64,
    // These three belong to the next event.
    attributes: (u32, Attributes),
    depth: Option<u32>,
    lasted_ticks: u32,
    /// By domain and depth, the push/pop ranges that wait for their ends.
    pushed: BTreeMap<(u32, u32), Beginning>,
    version1: version1::Stacks,
}

/// Start/end ranges that wait for their other half, which may be anywhere in the log.
#[derive(Default)]
pub struct Halves {
    starts: HashMap<u64, Beginning>,
    ends: HashMap<u64, Ended>,
}

impl Thread {
    #[inline]
    pub fn take(&mut self, record: Record<'_>, halves: &mut Halves, out: &mut Output<'_>) -> Result<()> {
        let place = Place(record.aux);
        if record.get::<log::Lasted>().is_some() {
            self.lasted_ticks = record.aux;
        } else if let Some((log::ShortRange { ticks }, name)) = record.get() {
            let ended = ticks.wrapping_add(self.lasted_ticks.into());
            self.whole(
                &WholeRange { began: ticks, ended, id: 0, thread: self.id, edges: 1 },
                place,
                name,
                out,
            )?;
        } else if let Some((range, name)) = record.get() {
            self.whole(&range, place, name, out)?;
        } else if let Some((attributes, _)) = record.get::<Attributes>() {
            self.attributes = (record.aux, attributes);
        } else if let Some((log::Mark { ticks }, name)) = record.get() {
            let began = self.begin_at(ticks, place, out);
            out.mark(&began, name)?;
        } else {
            self.take_rare(record, halves, out)?;
        }
        Ok(())
    }

    fn take_rare(&mut self, record: Record<'_>, halves: &mut Halves, out: &mut Output<'_>) -> Result<()> {
        let place = Place(record.aux);
        if let Some((log::Depth { depth }, _)) = record.get() {
            self.depth = Some(depth as u32);
        } else if let Some((log::RangeBegan { began, id, thread, edges }, name)) = record.get() {
            let Some(began) = self.begin(&WholeRange { began, ended: 0, id, thread, edges }, place, out)
            else {
                return Ok(());
            };
            out.last_time = out.last_time.max(began.time);
            if id == 0 {
                self.pushed.insert((place.domain(), began.depth), (began, name.into()));
            } else {
                halves.start(id, began, name, out)?;
            }
        } else if let Some((log::RangeEnded { ticks, id }, _)) = record.get() {
            let ended = self.end_at(ticks, out);
            let depth = self.depth.take().unwrap_or(place.depth());
            if id != 0 {
                halves.end(id, ended, out)?;
            } else if let Some((began, name)) = self.pushed.remove(&(place.domain(), depth)) {
                out.range(&began, &name, &ended, Style::PushPop)?;
            }
        } else if let Some((log::ThreadBegan { thread }, name)) = record.get() {
            // Each of a thread's chunks begins with this.
            if thread as u32 != self.id {
                self.abandon(None, out)?;
            }
            self.id = thread as u32;
            out.kernel_thread_names.insert(self.id, String::from_utf8_lossy(name).into_owned());
        } else if let Some((log::ThreadEnded { ticks }, _)) = record.get() {
            self.time(ticks, out);
            self.abandon(None, out)?;
        } else {
            self.take_version1(record, halves, out)?;
        }
        Ok(())
    }

    fn take_version1(&mut self, record: Record<'_>, halves: &mut Halves, out: &mut Output<'_>) -> Result<()> {
        let place = Place(record.aux);
        if let Some((log::Push { ticks }, name)) = record.get() {
            let began = self.begin_at(ticks, place, out);
            self.version1.push(began, name);
        } else if let Some((log::Pop { ticks }, _)) = record.get() {
            let ended = self.end_at(ticks, out);
            self.version1.pop(place, &ended, out)?;
        } else if let Some((log::Start { ticks, id, thread }, name)) = record.get() {
            let began = Began { thread: thread as u32, ..self.begin_at(ticks, place, out) };
            halves.start(id, began, name, out)?;
        } else if let Some((log::End { ticks, id }, _)) = record.get() {
            let ended = self.end_at(ticks, out);
            if id >= out.facts.first_range_id {
                halves.end(id, ended, out)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn whole(&mut self, range: &WholeRange, place: Place, name: &[u8], out: &mut Output<'_>) -> Result<()> {
        let began = self.begin(range, place, out);
        let thread = (range.edges & WholeRange::UNFINISHED == 0).then_some(self.id);
        let ended = Ended { time: self.time(range.ended, out), thread };
        match began {
            Some(began) => out.range(&began, name, &ended, style_of(range)),
            None => Ok(()),
        }
    }

    /// Keeps the ranges that wait for their ends as unfinished ones, up to `time` or the thread's last record.
    pub fn abandon(&mut self, time: Option<i64>, out: &mut Output<'_>) -> Result<()> {
        self.attributes = Default::default();
        self.depth = None;
        let ended = Ended { time: time.unwrap_or(self.last_time), thread: None };
        for (began, name) in std::mem::take(&mut self.pushed).into_values() {
            out.range(&began, &name, &ended, Style::PushPop)?;
        }
        self.version1.close_all(&ended, out)
    }

    /// `None` if the range began after the stretch that the log stands for.
    #[inline]
    fn begin(&mut self, range: &WholeRange, place: Place, out: &mut Output<'_>) -> Option<Began> {
        let attributes = std::mem::take(&mut self.attributes);
        let depth = self.depth.take().unwrap_or(place.depth());
        out.open_ranges.remove(range, place);
        let time = stretch::beginning(range, &out.timeline, out.stretch)?;
        Some(Began { time, place, depth, thread: range.thread, attributes })
    }

    #[inline]
    fn begin_at(&mut self, ticks: u64, place: Place, out: &mut Output<'_>) -> Began {
        let attributes = std::mem::take(&mut self.attributes);
        Began { time: self.time(ticks, out), place, depth: 0, thread: self.id, attributes }
    }

    fn end_at(&mut self, ticks: u64, out: &mut Output<'_>) -> Ended {
        Ended { time: self.time(ticks, out), thread: Some(self.id) }
    }

    #[inline]
    fn time(&mut self, ticks: u64, out: &mut Output<'_>) -> i64 {
        self.last_time = out.timeline.ticks(ticks);
        out.last_time = out.last_time.max(self.last_time);
        self.last_time
    }
}

fn style_of(range: &WholeRange) -> Style {
    if range.id == 0 { Style::PushPop } else { Style::StartEnd }
}

impl Halves {
    fn start(&mut self, id: u64, began: Began, name: &[u8], out: &mut Output<'_>) -> Result<()> {
        match self.ends.remove(&id) {
            Some(ended) => out.range(&began, name, &ended, Style::StartEnd)?,
            None => _ = self.starts.insert(id, (began, name.into())),
        }
        Ok(())
    }

    fn end(&mut self, id: u64, ended: Ended, out: &mut Output<'_>) -> Result<()> {
        match self.starts.remove(&id) {
            Some((began, name)) => out.range(&began, &name, &ended, Style::StartEnd)?,
            None => _ = self.ends.insert(id, ended),
        }
        Ok(())
    }

    pub fn finish(self, time: i64, out: &mut Output<'_>) -> Result<()> {
        out.losses.unmatched_ends += self.ends.len() as u64;
        let mut starts: Vec<_> = self.starts.into_iter().collect();
        starts.sort_unstable_by_key(|(id, _)| *id);
        let ended = Ended { time, thread: None };
        starts.iter().try_for_each(|(_, (began, name))| out.range(began, name, &ended, Style::StartEnd))
    }
}

/// Keeps what is left in the table of open ranges as unfinished, up to `time`.
pub fn finish_open_ranges(time: i64, has_stopped: bool, out: &mut Output<'_>) -> Result<()> {
    let ended = Ended { time, thread: None };
    for open in std::mem::take(&mut out.open_ranges).into_ranges() {
        let beginning = stretch::beginning(&open.range, &out.timeline, out.stretch);
        let Some(began) = beginning else { continue };
        if began > time {
            // A log that has stopped growing still takes new ranges into its table, and their beginnings are lost.
            out.losses.log_dropped += u64::from(has_stopped);
            continue;
        }
        let attributes = open.attributes.unwrap_or_default();
        let began = Began {
            time: began,
            place: open.place,
            depth: open.depth,
            thread: open.range.thread,
            attributes,
        };
        out.range(&began, &open.name, &ended, style_of(&open.range))?;
        out.kernel_thread_names.entry(open.range.thread).or_insert(open.thread_name);
    }
    Ok(())
}
