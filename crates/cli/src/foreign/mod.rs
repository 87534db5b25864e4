//! The spellings that users' scripts bring from other profilers and launchers.

mod ignored;
mod local_rank;
mod misplaced;
pub mod trace;

pub use self::ignored::{AtLaunch, Counters, Ignored, Timeline};
pub use self::local_rank::pass_on_local_rank;
pub use self::misplaced::refuse_misplaced;
