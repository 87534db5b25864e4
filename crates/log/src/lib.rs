//! The raw event log: what a profiled process writes, and what survives its death.
//!
//! [`format`] specifies the bytes and [`records`] their meaning. A process appends through a
//! [`Log`] and its [`Stream`]s; anyone reads through a [`LogReader`]. [`Windows`] and
//! [`contact`] are the only other things that a launcher shares with the processes of its job.

pub mod clock;
pub mod collectives;
pub mod contact;
mod descriptor;
mod disk;
mod excerpt;
pub mod format;
mod mapping;
pub mod open_ranges;
mod reader;
pub mod records;
pub mod ring;
mod sampler_log;
mod size_limit;
pub mod storage;
mod stream;
pub mod tail;
mod undisturbed;
mod windows;
pub mod word;
mod writer;

pub use excerpt::Excerpt;
pub use mapping::{Mapping, copies_on_write, suits_mappings};
pub use reader::{Chunk, Damage, Lock, LogReader, OpenError, Record, Records};
pub use sampler_log::SamplerLog;
pub use size_limit::check_size_limit;
pub use stream::Stream;
pub use undisturbed::Undisturbed;
pub use windows::{MAX_WINDOWS, WindowState, Windows};
pub use writer::{Cap, Log, failure_name};

/// The folder of a report that holds its logs.
pub const RAW_FOLDER: &str = "raw";
/// An empty file in a report, which is there only while no log waits to be converted.
pub const COMPLETE_MARK: &str = "COMPLETE";
/// The extension of a log.
pub const LOG_EXTENSION: &str = "log";
/// The extension of a sampler's log. It is no process of the job, so whoever looks for those passes over it.
pub const SAMPLER_EXTENSION: &str = "samples";
/// Starts the extension of the empty file that a process leaves when it cannot write a log. The
/// error number follows. An empty file fits on a full disk and under any file size limit.
pub const FAILED_EXTENSION: &str = "errno";
