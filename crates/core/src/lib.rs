//! The vocabulary and the rules that the recorder, its launcher and the readers of its reports share.

pub mod causes;
pub mod collectives;
pub mod config;
pub mod identity;
pub mod kernel_classes;
pub mod metrics;
pub mod names;
pub mod patterns;
pub mod procfs;
pub mod progress;
pub mod ranks;
pub mod sandbox;
pub mod shell;
pub mod tables;
pub mod tensors;
pub mod text;
pub mod units;

pub use causes::CauseId;
pub use identity::{Identity, Liveness};
pub use ranks::RankSet;
