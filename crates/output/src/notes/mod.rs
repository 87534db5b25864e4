//! The sentences that say what a report holds, and what it lacks.

pub mod clocks;
pub mod losses;
pub mod run;
