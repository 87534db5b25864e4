//! Python and native stacks, read with no privilege, no signal and without stopping the program.
//!
//! [`python`] and [`native`] walk a thread's frames through a [`memory::Memory`], which may be this process's or
//! another's. [`tree`] numbers the stacks and logs each once. [`symbols`] names native frames afterwards, and
//! [`sampler`] looks at every thread of a tree of processes at intervals.

#[cfg(target_os = "linux")]
pub mod maps;
#[cfg(target_os = "linux")]
pub mod memory;
#[cfg(target_os = "linux")]
pub mod native;
#[cfg(target_os = "linux")]
pub mod python;
#[cfg(target_os = "linux")]
pub mod sampler;
pub mod symbols;
#[cfg(target_os = "linux")]
pub mod tree;
