//! An analysis for a terminal, and for scripts.

mod console;
mod json;

pub use self::console::Console;
pub use self::json::json;
