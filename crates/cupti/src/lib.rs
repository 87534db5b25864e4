//! CUPTI and the CUDA driver, bound at run time so that one build serves 11.8 to 13.x.
//!
//! [`abi`] declares the few numbers that we rely on, [`search`] lists the copies of CUPTI that a
//! process could use, and [`Cupti`] is a loaded one. A missing function is an error value, never a
//! panic, because this code runs inside other people's programs.

pub mod abi;
mod activity;
mod call;
pub mod driver;
mod gpus;
mod library;
mod loading;
mod memory_call;
pub mod profiler;
pub mod profiler_params;
pub mod search;
mod version;

pub use activity::{Activities, Activity};
pub use call::{Call, Context, GraphNode, LAUNCHES, Launch};
pub use gpus::{Capability, Gpu};
pub use library::{BufferComplete, BufferRequest, Callback, Code, Cupti, Subscriber};
pub use memory_call::MemoryEvent;
pub use version::Version;
