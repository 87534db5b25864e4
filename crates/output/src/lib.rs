//! What users read: text for a terminal, pages and files. Nothing here works a figure out.

pub mod analysis;
mod csv;
pub mod diff;
pub mod export;
pub mod file;
pub mod grid;
pub mod json;
pub mod kernels;
pub mod notes;
pub mod now;
pub mod page;
pub mod tables;
pub mod view_page;
