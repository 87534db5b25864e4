//! Writing what has been read: imported traces as a report, and a table as other tools should see it.

use std::fs::{self, File};
use std::path::Path;

use warplight_core::for_each_table;
use warplight_core::tables::Row;

use crate::folder::{self, MARKER};
use crate::parquet::{TableWriters, write_empty};
use crate::recovery::add_empty_tables;
use crate::{Error, Report, Result};

impl Report {
    /// Whether every process of it was read from another profiler's file just now.
    pub fn is_imported(&self) -> bool {
        self.sources.is_empty() && self.scratch.is_some()
    }

    /// Writes a table's rows as `to/INPUT/NAME/*.parquet`, filtered and on the common clock. Gives false if
    /// there is no such table.
    pub fn save_table(reports: &[Self], name: &str, to: &Path) -> Result<bool> {
        for_each_table!(R => {
            if R::TABLE.name == name {
                for (input, report) in reports.iter().enumerate() {
                    report.save_rows::<R>(&to.join(input.to_string()))?;
                }
                return Ok(true);
            }
        });
        Ok(false)
    }

    fn save_rows<R: Row>(&self, to: &Path) -> Result<()> {
        fs::create_dir_all(to).map_err(Error::write(to))?;
        write_empty(to, "empty", R::INDEX)?;
        for owner in self.processes.iter().chain(&self.samplers).filter(|owner| owner.stored::<R>().rows > 0)
        {
            let id = owner.id.replace('/', "-");
            let mut writers = TableWriters::new(to, &id, false)?;
            let mut outcome = Ok(());
            self.scan_whole::<R>(owner, |batch| {
                if outcome.is_ok() && !batch.rows.is_empty() {
                    outcome = writers.write(batch);
                }
            })?;
            outcome?;
            writers.finish()?;
        }
        Ok(())
    }

    /// Fills an empty folder with [imported](Self::is_imported) traces. Events that several hold are kept once.
    pub fn save_imports(reports: &mut [Self], to: &Path) -> Result<()> {
        Self::drop_copies(&mut Vec::from_iter(reports.iter_mut()))?;
        let mut last_id = "";
        for report in &*reports {
            for process in &report.processes {
                folder::copy_process(report.tables.folder_of(process), to, process)?;
                last_id = &process.id;
            }
        }
        add_empty_tables(to, last_id)?;
        for mark in [warplight_log::COMPLETE_MARK, MARKER] {
            File::create_new(to.join(mark)).map_err(Error::write(to))?;
        }
        Ok(())
    }
}
