//! Reports in other tools' formats. Every export streams, so that none holds its events in memory.

mod cells;
mod events;
pub mod flame;
mod kineto;
mod notes;
mod perfetto;
mod protobuf;
mod samples;
mod series;
mod sqlite;
mod window;

use std::cell::Cell;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use foldhash::HashSet;
use warplight_core::progress::Progress;
use warplight_core::tables::{
    Allocation, ApiCall, Batch, Frame, Graph, Kernel, Mark, Memcpy, Memset, Range, Row, Sample,
    Synchronization, Texts, Throttle,
};
use warplight_report::sorter::Sorter;
use warplight_report::{Process, Report};

pub use self::window::{count_events, first_window};

/// Ids that would clash are replaced by ones from here on: above any that Linux gives, and within 24 bits.
const FIRST_INVENTED_ID: u32 = 1 << 23;
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub enum Error {
    Input(warplight_report::Error),
    /// Of the output, or of a temporary file.
    Output(io::Error),
}

type Result<T> = std::result::Result<T, Error>;

impl From<warplight_report::Error> for Error {
    fn from(error: warplight_report::Error) -> Self {
        Self::Input(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Output(io::Error::other(error))
    }
}

pub struct Export<'a> {
    reports: &'a [Report],
    sources: Vec<Source<'a>>,
    pids: Ids,
    /// Where times count from, in the formats that cannot hold them whole.
    origin_ns: i64,
    /// The folder for temporary files.
    scratch: &'a Path,
    progress: Progress<'a>,
    rows_read: Cell<u64>,
    rows: u64,
}

struct Source<'a> {
    report: &'a Report,
    process: &'a Process,
    /// Its own, unless another process has that too, as they do on different hosts or after an `exec`.
    pid: u32,
}

#[derive(Clone, Default)]
struct Ids {
    taken: HashSet<u32>,
    invented: u32,
}

impl Ids {
    /// `wanted` if it is free, or else an invented id.
    fn claim(&mut self, wanted: u32) -> u32 {
        let mut id = wanted;
        while id >> 24 != 0 || !self.taken.insert(id) {
            id = FIRST_INVENTED_ID + self.invented;
            self.invented += 1;
        }
        id
    }
}

impl<'a> Export<'a> {
    pub fn new(reports: &'a [Report], scratch: &'a Path, progress: Progress<'a>) -> Self {
        let (mut pids, mut sources) = (Ids::default(), Vec::new());
        for report in reports {
            // Perfetto takes pid 0 for the kernel's idle task.
            let source =
                |process: &'a Process| Source { report, process, pid: pids.claim(process.pid.max(1)) };
            sources.extend(report.processes.iter().map(source));
        }
        let origin_ns = reports.iter().map(Report::origin_ns).min().unwrap_or(0);
        let tables = sources.iter().flat_map(|source| &source.process.tables);
        let of_stacks = [Frame::TABLE.name, Sample::TABLE.name];
        let rows = tables
            .filter(|(name, _)| !of_stacks.contains(&name.as_str()))
            .map(|(_, stored)| stored.rows)
            .sum();
        Self { reports, sources, pids, origin_ns, scratch, progress, rows_read: Cell::new(0), rows }
    }

    /// Writes a Perfetto protobuf trace, and gives the number of events in it.
    pub fn perfetto(&self, out: &mut dyn Write) -> Result<u64> {
        self.buffered(out, perfetto::write)
    }

    /// Writes JSON as PyTorch's profiler does, and gives the number of events in it.
    pub fn kineto(&self, out: &mut dyn Write) -> Result<u64> {
        self.buffered(out, kineto::write)
    }

    /// Fills an empty file with a database, and gives the number of events in it.
    pub fn sqlite(&self, path: &Path) -> Result<u64> {
        sqlite::write(self, path).map(|()| self.rows_read.get())
    }

    fn buffered(&self, out: &mut dyn Write, write: fn(&Self, &mut Out<'_>) -> Result<()>) -> Result<u64> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        write(self, &mut out)?;
        out.flush()?;
        Ok(self.rows_read.get())
    }

    fn source_of(&self, process: &Process) -> Option<&Source<'a>> {
        self.sources.iter().find(|source| std::ptr::eq(source.process, process))
    }

    fn sorter(&self) -> io::Result<Sorter> {
        Ok(Sorter::new(tempfile::tempfile_in(self.scratch)?))
    }

    /// Visits the rows of one process and table until a visit fails.
    fn each<R: Row>(
        &self,
        source: &Source<'_>,
        mut visit: impl FnMut(&R, &Texts) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        source.report.scan_whole(source.process, |batch: &Batch<R>| {
            if outcome.is_ok() {
                outcome = batch.rows.iter().try_for_each(|row| visit(row, &batch.texts));
                self.rows_read.set(self.rows_read.get() + batch.rows.len() as u64);
                (self.progress)(self.rows_read.get(), self.rows);
            }
        })?;
        outcome
    }
}

/// Whether the formats have names of their own for a table's rows, which each exporter spells out. Any other
/// table is exported by its shape, under the names that it declares.
fn is_spelled_out<R: Row>() -> bool {
    let tables = [
        Kernel::INDEX,
        Memcpy::INDEX,
        Memset::INDEX,
        Graph::INDEX,
        ApiCall::INDEX,
        Synchronization::INDEX,
        Allocation::INDEX,
        Range::INDEX,
        Mark::INDEX,
        // Only Perfetto has a place for these.
        Frame::INDEX,
        Sample::INDEX,
        Throttle::INDEX,
    ];
    tables.contains(&R::INDEX)
}

type Out<'a> = BufWriter<&'a mut dyn Write>;

/// The name that a thread or stream was given.
fn name_of(names: &[warplight_report::Named], id: u32) -> Option<&str> {
    names.iter().find(|named| named.id == id).map(|named| named.name.trim()).filter(|name| !name.is_empty())
}
