//! Reading a process's rows from wherever they are, in Parquet or in a log, onto the job's common clock.

use std::any::Any;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warplight_core::tables::{Batch, Row, Rows, Select};

use crate::batch::{AnyBatch, Batcher};
use crate::convert::Snapshot;
use crate::folder;
use crate::parquet::{Wanted, read_part};
use crate::{Error, HostClock, Process, Result};

/// Each map's key is the id of a process.
#[derive(Default)]
pub(crate) struct TableReader {
    pub folder: PathBuf,
    /// The logs that are read in place.
    pub logs: HashMap<String, Snapshot>,
    /// The folders of tables that are not in `folder`.
    pub other_folders: HashMap<String, PathBuf>,
    /// The ids in their own folders of processes that needed another here, as a snapshot's may.
    pub stored_ids: HashMap<String, String>,
    /// Set if the process's job ran on several hosts.
    pub clocks: HashMap<String, Arc<HostClock>>,
}

impl TableReader {
    pub fn folder_of(&self, process: &Process) -> &Path {
        self.other_folders.get(&process.id).unwrap_or(&self.folder)
    }

    pub fn stored_id<'a>(&'a self, process: &'a Process) -> &'a str {
        self.stored_ids.get(&process.id).unwrap_or(&process.id)
    }

    /// A log that is read in place is one part.
    pub fn parts<R: Row>(&self, process: &Process) -> Range<u32> {
        let stored = process.stored::<R>();
        if self.logs.contains_key(&process.id) { 0..u32::from(stored.rows > 0) } else { 0..stored.parts }
    }

    /// Visits all the rows that a process has in a table, whatever a filter may say.
    pub fn scan<R: Row, T, F: Fn(&R) -> T>(
        &self,
        process: &Process,
        select: Select<R, F>,
        mut visit: impl FnMut(Rows<'_, R, F>),
    ) -> Result<()> {
        for part in self.parts::<R>(process) {
            self.read(process, part, Wanted::at_any_time(select.columns), &mut |batch| {
                visit(select.view(batch))
            })?;
        }
        Ok(())
    }

    pub fn read<R: Row>(
        &self,
        process: &Process,
        part: u32,
        wanted: Wanted<'_>,
        visit: &mut dyn FnMut(&mut Batch<R>),
    ) -> Result<()> {
        let offset_ns = self.clocks.get(&process.id).map_or(0, |clock| clock.offset_ns);
        if offset_ns == 0 {
            return self.read_stored(process, part, wanted, visit);
        }
        let starts = |first: i64, last: i64| {
            (wanted.starts)(first.saturating_add(offset_ns), last.saturating_add(offset_ns))
        };
        self.read_stored(process, part, Wanted { starts: &starts, ..wanted }, &mut |batch: &mut Batch<R>| {
            for row in &mut batch.rows {
                row.set_times(row.start_ns().saturating_add(offset_ns), row.duration_ns());
            }
            visit(batch);
        })
    }

    /// Gives rows on their own host's clock.
    fn read_stored<R: Row>(
        &self,
        process: &Process,
        part: u32,
        wanted: Wanted<'_>,
        visit: &mut dyn FnMut(&mut Batch<R>),
    ) -> Result<()> {
        let Some(log) = self.logs.get(&process.id) else {
            return self.read_parquet(process, process, part, wanted, visit);
        };
        let mut sink = |mut batch: Box<dyn AnyBatch>| {
            if let Some(batch) = (&mut *batch as &mut dyn Any).downcast_mut() {
                visit(batch);
            }
            Ok(())
        };
        match log.decode(Batcher::new(|table| table == R::INDEX, &mut sink), &mut |_| {}) {
            Err(Error::Read { error, .. }) if error.kind() == ErrorKind::NotFound => {}
            outcome => return outcome.map(drop),
        }
        // The writer has ended since the report was opened. Its log has been converted, or a flight recorder
        // has removed it.
        let descriptions = folder::descriptions(self.folder_of(process), process.sampler.is_some());
        let json = folder::json(&descriptions, self.stored_id(process));
        if json.exists() {
            let converted: Process = folder::read_json(&json)?;
            for part in 0..converted.stored::<R>().parts {
                self.read_parquet(process, &converted, part, wanted, visit)?;
            }
        }
        Ok(())
    }

    /// `described` is the process as its JSON file has it, with the checksums.
    fn read_parquet<R: Row>(
        &self,
        process: &Process,
        described: &Process,
        part: u32,
        wanted: Wanted<'_>,
        visit: &mut dyn FnMut(&mut Batch<R>),
    ) -> Result<()> {
        let checksum = described.checksums.get(R::TABLE.name).and_then(|all| all.get(part as usize));
        let path = folder::part(self.folder_of(process), R::TABLE.name, self.stored_id(process), part);
        read_part(&path, checksum.copied(), wanted, visit)
    }
}
