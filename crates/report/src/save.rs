//! Keeping imported traces as a report, so that they need not be read again.

use std::fs::File;
use std::path::Path;

use crate::folder::{self, MARKER};
use crate::recovery::add_empty_tables;
use crate::{Error, Report, Result};

impl Report {
    /// Whether every process of it was read from another profiler's file just now.
    pub fn is_imported(&self) -> bool {
        self.sources.is_empty() && self.scratch.is_some()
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
