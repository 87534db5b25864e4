//! A module for each command. None imports another: what they share lies beside this folder.

pub mod agent;
pub mod analyze;
pub mod compose;
pub mod diff;
pub mod doctor;
pub mod env;
pub mod explain;
pub mod export;
pub mod fetch;
pub mod import;
pub mod kernels;
pub mod now;
pub mod python;
pub mod queue;
pub mod record;
pub mod sessions;
pub mod shell_help;
pub mod shutdown;
pub mod snapshot;
pub mod stats;
pub mod view;
pub mod window;
