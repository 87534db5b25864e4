//! What users read: text for a terminal, pages and files. Nothing here works a figure out.

pub mod file;
pub mod notes;
pub mod now;
