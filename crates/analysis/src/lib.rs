//! Answers from a report's tables, and their forms for people, spreadsheets and scripts.

pub mod analyze;
mod busy;
pub mod diff;
mod distribution;
pub mod export;
mod groups;
pub mod kernels;
pub mod now;
pub mod occupancy;
pub mod projection;
mod render;
pub mod summaries;
mod table;

pub use busy::{GpuBusy, gpu_busy};
pub use groups::{Detail, Group};
pub use render::{Format, write_tables};
pub use table::{Cell, Table, TimeUnit};
