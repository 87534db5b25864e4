//! The machine that a job runs on: facts about it, the catalogue of reasons why a profile can come
//! out wrong, and where a library can be loaded from.

pub mod advice;
pub mod causes;
mod container;
pub mod examine;
pub mod facts;
pub mod grants;
pub mod logs;
pub mod machine;
pub mod nvml;
pub mod placement;
pub mod probe;
pub mod recording;
