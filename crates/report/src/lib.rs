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
pub mod logs;
pub mod losses;
pub mod ownership;
mod parquet;
mod process;
mod recovery;
mod report;
mod survey;
pub mod tables;
mod threads;
mod unconverted;

pub use batch::{Batch, Text, Texts};
pub use column::{Column, Row};
pub use convert::present;
pub use error::{Error, Result, cause_of_write};
pub use filter::Filter;
pub use import::PassedOver;
pub use logs::KnownExits;
pub use process::{
    Busy, Clocks, Cuda, Device, EndedBy, Ending, Exit, Losses, Named, Problem, Process, Run, Stored, Window,
};
pub use recovery::{mark_if_complete, recover};
pub use report::{Report, Scan};
pub use survey::{Alignment, Basis, HostClock, Survey};

/// The version of the report format that this release writes, and the newest that it reads. Added
/// tables, columns and keys do not change it.
pub const FORMAT_VERSION: u32 = 1;
