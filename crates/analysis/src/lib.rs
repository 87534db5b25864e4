//! Answers from a report's tables: summaries, findings, comparisons and verdicts, as data with no layout.

pub mod analyze;
mod busy;
pub mod captured;
pub mod collectives;
pub mod curve;
pub mod diff;
mod distribution;
pub mod flame;
mod groups;
pub mod health;
pub mod kernels;
pub mod memory;
pub mod moment;
pub mod now;
mod numbering;
pub mod occupancy;
mod operators;
pub mod projection;
pub mod stacked;
pub mod summaries;
mod table;

pub use busy::{GpuBusy, gpu_busy};
pub use groups::{Detail, Group};
pub use table::{Cell, Table, TimeUnit};
