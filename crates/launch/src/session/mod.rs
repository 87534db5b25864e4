//! Programs that keep running: windows on demand, and the flight recorder.
//!
//! Nothing here talks to a process. A command finds a session in the [`registry`], changes the job's
//! windows file or reads its logs, and [`save`]s a stretch of them as a report. The launcher, as the
//! session's owner, only tidies up, so all of this works on a job that is hung or has lost it.

pub mod find;
pub mod group;
mod owner;
mod prune;
pub mod registry;
pub mod save;
pub mod shutdown;
mod slow;
pub mod snapshot;
pub mod window;

pub(crate) use self::owner::SessionOwner;
