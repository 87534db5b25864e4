//! Where an importer puts rows, and the writing of them as tables.
//!
//! A trace may give its clock's origin last, mix its processes, and list ranges in any order. So
//! rows wait in a sorter, and are written when the file has been read, one process at a time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use warplight_core::tables::{Range, Row, TABLES, Text};

use super::copier::{Copier, OPEN, ROWS_PER_ADVANCE};
use super::impossible::{Bounds, Overruns};
use super::scratch::no_room;
use super::sorted_rows::{Owner, RowSorter};
use super::{Advance, MAX_NAME_BYTES, name_too_long, strings};
use crate::batch::Batcher;
use crate::export_notes::ExportNotes;
use crate::parquet::TableWriters;
use crate::{Ending, FORMAT_VERSION, Losses, Process, Result, Stored};

/// Times from here on (the year 2001) count from the epoch already, whatever origin the file gives.
const EPOCH_SCALE: i64 = 1_000_000_000_000_000_000;
/// Times and durations stay below this (146 years), so that their sums do not overflow.
const MAX_TIME: i64 = 1 << 62;

/// What an importer knows at the end of its file, or why the file is no trace.
pub type Found = std::result::Result<Trace, Refusal>;

pub enum Refusal {
    /// In a folder, such a file is passed over.
    NoTrace(String),
    /// It is a trace, whose GPU work every total would lack.
    GpuWork(String),
}

pub struct Trace {
    /// What the file's times count from, in nanoseconds since the epoch.
    pub origin_ns: i64,
    /// Whether recording began at the origin, and not merely some time after it.
    pub began_at_origin: bool,
    pub processes: Vec<(Process, Vec<Owner>)>,
    /// The text of the file's [`ExportNotes`], if warplight wrote it.
    pub notes: Vec<u8>,
}

/// A start and a duration as the file gives them, if it does.
pub type Times = (Option<i64>, Option<i64>);

pub struct Store<'a> {
    source: &'a Path,
    tables: &'a Path,
    strings: strings::Writer,
    sorter: RowSorter,
    rows: u64,
    bounds: Bounds,
    losses: Losses,
    /// Some ranges are Python frames, or some rows of samples have a `Call stack` for their name.
    pub has_stacks: bool,
}

impl<'a> Store<'a> {
    pub fn new(source: &'a Path, tables: &'a Path) -> Result<Self> {
        let file = || tempfile::tempfile_in(tables).map_err(no_room);
        let (strings, sorter) = (strings::Writer::new(file()?), RowSorter::new(file()?));
        Ok(Self {
            source,
            tables,
            strings,
            sorter,
            rows: 0,
            bounds: Bounds::new(),
            losses: Losses::default(),
            has_stacks: false,
        })
    }

    #[inline]
    pub fn text(&mut self, name: &[u8]) -> Result<Text> {
        if name.is_empty() {
            return Ok(Text::default());
        }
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
        self.bounds.add::<R>(start, end);
        self.rows += 1;
        self.sorter.push(owner, start, duration, row).map_err(no_room)
    }

    /// Writes the tables.
    pub fn finish(mut self, mut trace: Trace, advance: Advance<'_>) -> Result<Vec<Process>> {
        let sorted = self.sorter.finish().map_err(no_room)?;
        let strings = self.strings.finish().map_err(no_room)?;
        let believes_zeros = self.bounds.settle_zeros();
        let is_of_epoch = self.bounds.beginning() >= EPOCH_SCALE;
        let origin = if is_of_epoch { 0 } else { trace.origin_ns.clamp(0, MAX_TIME) };
        let mut kept = self.bounds.cpu;
        if trace.processes.is_empty() {
            trace.processes.push(Default::default());
        }
        let mut notes = ExportNotes::parse(&trace.notes, self.source)?;
        let write = |(index, (mut process, owners)): (usize, (Process, Vec<Owner>))| {
            let unique = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.source, index));
            process.id = format!("import-{}-{unique:016x}", process.pid);
            let own_notes = notes.0.remove(&process.pid);
            let partial_ranges = own_notes.map(|it| it.restore(&mut process, origin)).unwrap_or_default();
            let mut writers = TableWriters::new(self.tables, &process.id, false)?;
            let (counts, unfinished_ranges) = writers.write_all(|sink| {
                let mut copier = Copier {
                    sorted: &sorted,
                    owners: &owners,
                    strings: strings::Reader::new(&strings),
                    rows: Batcher::new(|_| true, sink),
                    origin,
                    stacks_of: self.has_stacks.then_some(process.pid),
                    bounds: &self.bounds,
                    believes_zeros,
                    overruns: Overruns::new(&self.bounds),
                    strays: None,
                    partial_ranges: &partial_ranges,
                    kept: &mut kept,
                    impossible: 0,
                    copied: 0,
                    advance: &|| advance(ROWS_PER_ADVANCE as f64 / self.rows as f64),
                };
                let unfinished_ranges = copier.copy_all()?;
                process.losses.impossible_time =
                    process.losses.impossible_time.saturating_add(copier.impossible);
                Ok((copier.rows.finish()?, unfinished_ranges))
            })?;
            let checksums = writers.finish()?;
            let parts = checksums.each_ref().map(|checksums| checksums.len() as u32);
            let stored = counts.into_iter().zip(parts).map(|(rows, parts)| Stored { rows, parts });
            let names = || TABLES.iter().map(|table| table.name.to_owned());
            Ok(Process {
                format_version: FORMAT_VERSION,
                imported_from: Some(self.source.to_string_lossy().into_owned()),
                ending: Ending::Exited,
                unfinished_ranges,
                checksums: names().zip(checksums).filter(|(_, sums)| !sums.is_empty()).collect(),
                tables: names().zip(stored).filter(|(_, stored)| stored.rows > 0).collect(),
                ..process
            })
        };
        let mut processes: Vec<Process> =
            trace.processes.into_iter().enumerate().map(write).collect::<Result<_>>()?;
        let losses = &mut processes[0].losses;
        losses.inverted_time = losses.inverted_time.saturating_add(self.losses.inverted_time);
        losses.not_imported = losses.not_imported.saturating_add(self.losses.not_imported);
        let (first, last) = if kept.is_empty() { (0, 0) } else { (kept.first, kept.last) };
        for process in &mut processes {
            process.began_ns = if trace.began_at_origin && !is_of_epoch { origin } else { origin + first };
            process.ended_ns = origin + last;
        }
        Ok(processes)
    }
}
