//! Where an importer puts rows, and the writing of them as tables.
//!
//! A trace may give its clock's origin last, mix its processes, and list ranges in any order. So
//! rows wait in a sorter, and are written when the file has been read, one process at a time.

use std::path::Path;

use foldhash::HashMap;

use super::scratch::no_room;
use super::sorter::{Owner, Sorter};
use super::{Advance, MAX_NAME_BYTES, name_too_long, strings};
use crate::batch::{AnyBatch, Batcher};
use crate::column::Storage;
use crate::labels::Style;
use crate::parquet::TableWriters;
use crate::tables::{
    Allocation, ApiCall, Graph, Kernel, Mark, Memcpy, Memset, Overhead, Range, Synchronization, TABLES,
};
use crate::{Ending, FORMAT_VERSION, Losses, Process, Result, Row, Stored, Text};

const ROWS_IN_MEMORY: usize = 1 << 19;
/// Times from here on (the year 2001) count from the epoch already, whatever origin the file gives.
const EPOCH_SCALE: i64 = 1_000_000_000_000_000_000;
/// Times and durations stay below this (146 years), so that their sums do not overflow.
const MAX_TIME: i64 = 1 << 62;
/// The duration of a range that never ended, until the trace's end is known.
const OPEN: i64 = i64::MAX;
const ROWS_PER_ADVANCE: u64 = 1 << 14;

/// What an importer knows at the end of its file, or why the file is no trace.
pub type Found = std::result::Result<Trace, &'static str>;

pub struct Trace {
    /// What the file's times count from, in nanoseconds since the epoch.
    pub origin_ns: i64,
    /// Whether recording began at the origin, and not merely some time after it.
    pub began_at_origin: bool,
    pub processes: Vec<(Process, Vec<Owner>)>,
}

/// A start and a duration as the file gives them, if it does.
pub type Times = (Option<i64>, Option<i64>);

pub struct Store<'a> {
    source: &'a Path,
    tables: &'a Path,
    strings: strings::Writer,
    sorter: Sorter,
    rows: u64,
    first: i64,
    last: i64,
    losses: Losses,
}

impl<'a> Store<'a> {
    pub fn new(source: &'a Path, tables: &'a Path) -> Result<Self> {
        let file = || tempfile::tempfile_in(tables).map_err(no_room);
        let (strings, sorter) = (strings::Writer::new(file()?), Sorter::new(file()?, ROWS_IN_MEMORY));
        Ok(Self {
            source,
            tables,
            strings,
            sorter,
            rows: 0,
            first: MAX_TIME,
            last: -MAX_TIME,
            losses: Losses::default(),
        })
    }

    pub fn text(&mut self, name: &[u8]) -> Result<Text> {
        if name.len() > MAX_NAME_BYTES {
            return Err(name_too_long(self.source));
        }
        self.strings.add(name).map_err(no_room)
    }

    /// Counts an event that has no place in the tables.
    pub fn leave_out(&mut self) {
        self.losses.not_imported += 1;
    }

    pub fn push<R: Row>(&mut self, owner: Owner, times: Times, row: R) -> Result<()> {
        match times {
            (Some(_), Some(..0)) => self.losses.inverted_time += 1,
            (Some(start), Some(duration @ ..MAX_TIME)) => return self.keep(owner, start, duration, row),
            _ => self.leave_out(),
        }
        Ok(())
    }

    /// Adds a range that lasts to the end of the trace.
    pub fn push_unfinished(&mut self, owner: Owner, start: i64, range: Range) -> Result<()> {
        self.keep(owner, start, OPEN, Range { unfinished: true, ..range })
    }

    fn keep<R: Row>(&mut self, owner: Owner, start: i64, duration: i64, row: R) -> Result<()> {
        let end = if duration == OPEN { start } else { start.saturating_add(duration) };
        if start <= -MAX_TIME || end >= MAX_TIME {
            self.leave_out();
            return Ok(());
        }
        (self.first, self.last, self.rows) = (self.first.min(start), self.last.max(end), self.rows + 1);
        self.sorter.push(owner, start, duration, row).map_err(no_room)
    }

    /// Writes the tables. `number` tells this file's processes from those of others.
    pub fn finish(mut self, mut trace: Trace, number: usize, advance: Advance<'_>) -> Result<Vec<Process>> {
        self.sorter.finish().map_err(no_room)?;
        let strings = self.strings.finish().map_err(no_room)?;
        let (first, last) = if self.rows == 0 { (0, 0) } else { (self.first, self.last) };
        let origin = if first >= EPOCH_SCALE { 0 } else { trace.origin_ns.clamp(0, MAX_TIME) };
        let began_ns = if trace.began_at_origin && first < EPOCH_SCALE { origin } else { origin + first };
        if trace.processes.is_empty() {
            trace.processes.push(Default::default());
        }
        trace.processes[0].0.losses = self.losses;
        let write = |(index, (mut process, owners)): (usize, (Process, Vec<Owner>))| {
            process.id = format!("import-{}-{began_ns:x}-{number}-{index}", process.pid);
            let mut writers = TableWriters::new(self.tables, &process.id, false)?;
            let mut sink = |batch: Box<dyn AnyBatch>| writers.write(&*batch);
            let mut copier = Copier {
                sorter: &self.sorter,
                owners: &owners,
                strings: strings::Reader::new(&strings),
                rows: Batcher::new(|_| true, &mut sink),
                origin,
                last,
                advance: &|| advance(ROWS_PER_ADVANCE as f64 / self.rows as f64),
            };
            let unfinished_ranges = copier.copy_all()?;
            let counts = copier.rows.finish()?;
            let parts = writers.finish()?.map(|checksums| checksums.len() as u32);
            let stored = counts.into_iter().zip(parts).map(|(rows, parts)| Stored { rows, parts });
            let tables = TABLES.iter().map(|(table, _)| (*table).to_owned()).zip(stored);
            Ok(Process {
                format_version: FORMAT_VERSION,
                imported_from: Some(self.source.to_string_lossy().into_owned()),
                began_ns,
                ended_ns: origin + last,
                ending: Ending::Exited,
                unfinished_ranges,
                tables: tables.filter(|(_, stored)| stored.rows > 0).collect(),
                ..process
            })
        };
        trace.processes.into_iter().enumerate().map(write).collect()
    }
}

/// Moves one process's rows from the sorter into batches.
struct Copier<'a, 'b> {
    sorter: &'a Sorter,
    owners: &'a [Owner],
    strings: strings::Reader<'a>,
    rows: Batcher<'b>,
    origin: i64,
    last: i64,
    advance: &'a dyn Fn(),
}

impl Copier<'_, '_> {
    /// Gives the count of unfinished ranges.
    fn copy_all(&mut self) -> Result<u64> {
        macro_rules! plain {
            ($($row:ident),*) => {$(
                self.copy(|start_ns, duration_ns, row: $row| $row { start_ns, duration_ns, ..row })?;
            )*};
        }
        plain!(Kernel, Memcpy, Memset, Graph, ApiCall, Synchronization, Allocation, Overhead, Mark);

        // For each thread and domain, the ends of the ranges that are open.
        let (mut stacks, mut unfinished) = (HashMap::<(u32, Text), Vec<i64>>::default(), 0);
        self.copy(|start_ns, duration_ns, mut range: Range| {
            if range.style == Style::PushPop {
                let (stack, end) =
                    (stacks.entry((range.thread, range.domain)).or_default(), start_ns + duration_ns);
                while stack.pop_if(|&mut outer| outer < end || outer <= start_ns).is_some() {}
                range.depth = stack.len() as u32;
                stack.push(end);
            }
            unfinished += u64::from(range.unfinished);
            Range { start_ns, duration_ns, ..range }
        })?;
        Ok(unfinished)
    }

    fn copy<R: Row>(&mut self, mut complete: impl FnMut(i64, i64, R) -> R) -> Result<()> {
        let (mut merge, mut count) = (self.sorter.merge(self.owners).map_err(no_room)?, 0_u64);
        while let Some((start, duration, row)) = merge.take().map_err(no_room)? {
            let mut row = complete(self.origin + start, duration.min(self.last - start), row);
            let mut outcome = Ok(());
            self.rows.push(|texts| {
                row.map_cells(|storage, cell| match (storage, cell) {
                    (Storage::Text, Some(place @ 1..)) => {
                        let name = self.strings.get(Text(place as u32)).map_err(|error| outcome = Err(error));
                        name.ok().map(|name| texts.name(name).0.into())
                    }
                    _ => cell,
                });
                row
            })?;
            outcome.map_err(no_room)?;
            count += 1;
            if count.is_multiple_of(ROWS_PER_ADVANCE) {
                (self.advance)();
            }
        }
        Ok(())
    }
}
