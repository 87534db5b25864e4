//! Python's stacks, read from the interpreter's own structures without the GIL.

mod codes;
mod interpreter;
pub mod layout;
mod lines;
mod objects;
mod other_thread;
mod walk;

pub use self::codes::Codes;
pub use self::interpreter::{Interpreter, ThreadState};
pub use self::other_thread::OtherThread;
pub use self::walk::{RawFrame, Runtime, Stack};
