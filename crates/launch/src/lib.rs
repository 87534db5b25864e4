//! Starting a job that records itself, looking after it, and collecting what it recorded.
//!
//! A [`Plan`] is [prepared](Plan::prepare), [spawned](Prepared::spawn) and [supervised](Running::supervise), and
//! gives a [`Finished`]. Ranks, sessions and containers are parts of a plan.
//!
//! Nothing here knows a command line or prints. What the user should hear meanwhile goes to the `log` facade.

pub mod claim;
pub mod compose;
mod container;
mod environment;
mod job;
mod library;
pub mod pattern;
pub mod plan;
mod process;
pub mod pytorch;
pub mod queue;
pub mod ranks;
pub mod session;
pub mod signals;
pub mod standing;
mod supervise;

pub use job::{Collected, Finished, Prepared, Running, Summary, place_recorder};
pub use plan::Plan;
pub use process::CannotStart;
pub use supervise::counting::Announcer;
