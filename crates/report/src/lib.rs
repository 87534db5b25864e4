//! A report: a folder of Parquet tables, with a JSON file for each process.
//!
//! [`warplight_core::tables`] defines the rows. Raw logs become those rows in `convert`, and other profilers' traces
//! in `import`. Everything downstream sees only rows, through [`Report::scan`], whether they come
//! from Parquet or from a log that could not be converted.

mod align;
mod batch;
pub mod collectives;
mod convert;
mod copies;
mod error;
pub mod export_notes;
mod filter;
pub mod folder;
mod import;
mod inventory;
pub mod job;
pub mod logs;
pub mod losses;
mod open;
pub mod ownership;
mod parquet;
mod process;
mod recovery;
mod report;
mod samples;
mod save;
mod scan;
pub mod sorter;
pub mod stacks;
mod table_reader;
mod text_pool;
mod threads;
mod timeline;
mod unconverted;

pub use convert::present;
pub use error::{Error, Result, cause_of_write};
pub use filter::Filter;
pub use import::{PassedOver, stem};
pub use logs::KnownExits;
pub use process::{
    Busy, Clocks, Cuda, Device, EndedBy, Ending, Exit, ExportFilter, Losses, Named, Problem, Process, Run,
    Sampler, Stored, Window, gpu_uuid,
};
pub use recovery::{conclude, mark_if_complete, recover};
pub use report::Report;
pub use text_pool::TextPool;
pub use threads::Task;
pub use timeline::{Alignment, Basis, HostClock, JobAlignment};

/// The version of the report format that this release writes, and the newest that it reads. Added
/// tables, columns and keys do not change it.
pub const FORMAT_VERSION: u32 = 1;
