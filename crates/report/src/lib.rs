//! A report: a folder of Parquet tables, with a JSON file for each process.
//!
//! [`tables`] defines the rows. Raw logs become those rows in `convert`, and other profilers' traces
//! in `import`. Everything downstream sees only rows, through [`Report::scan`], whether they come
//! from Parquet or from a log that could not be converted.

mod batch;
mod column;
mod convert;
mod copies;
mod error;
pub mod export_notes;
mod filter;
pub mod folder;
mod import;
mod inventory;
pub mod job;
pub mod labels;
pub mod ownership;
mod parquet;
mod process;
mod recovery;
mod report;
mod survey;
pub mod tables;

pub use batch::{Batch, Text, Texts};
pub use column::{Column, Row};
pub use convert::present;
pub use error::{Error, Result};
pub use filter::Filter;
pub use import::PassedOver;
pub use process::{
    Busy, Clocks, Cuda, Device, EndedBy, Ending, Exit, Losses, Named, Problem, Process, Run, Stored, Window,
};
pub use recovery::{Knowledge, Progress};
pub use report::{Report, Scan};
pub use survey::{Alignment, Basis, HostClock, Survey};
pub use warplight_log::ranks::RankSet;

/// The version of the report format that this release writes, and the newest that it reads. Added
/// tables, columns and keys do not change it.
pub const FORMAT_VERSION: u32 = 1;

/// The causes that reading a report can find, by their ids in the catalogue.
pub mod cause {
    pub const DISK_FULL: &str = "disk-full";
    pub const FILE_SIZE_LIMIT: &str = "file-size-limit";
    pub const UNWRITABLE: &str = "report-unwritable";
    pub const LOG_DAMAGED: &str = "log-damaged";
    pub const REPORT_DAMAGED: &str = "report-damaged";
    pub const WINDOW_TOO_LARGE: &str = "window-too-large";
    pub const RANK_MISSING: &str = "rank-missing";

    /// The cause of a failed write.
    pub fn of_write(error: &std::io::Error) -> &'static str {
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded => DISK_FULL,
            FileTooLarge => FILE_SIZE_LIMIT,
            _ if error.raw_os_error() == Some(warplight_log::format::WINDOW_TOO_LARGE) => WINDOW_TOO_LARGE,
            _ => UNWRITABLE,
        }
    }
}
