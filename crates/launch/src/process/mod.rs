//! The job's processes: starting the first, finding the rest, and passing signals on to them.

pub mod child;
pub mod forward;
pub mod tree;
mod witness;

use std::ffi::OsString;
use std::path::Path;
use std::{fmt, io};

use warplight_core::shell;

/// The command could not be executed.
#[derive(Debug)]
pub struct CannotStart {
    pub program: OsString,
    pub error: io::Error,
}

impl CannotStart {
    /// What a shell would exit with.
    pub fn status(&self) -> u8 {
        if self.error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for CannotStart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = Path::new(&self.program);
        let name = shell::quote_path(path);
        write!(out, "{}: ", path.display())?;
        if self.error.kind() != io::ErrorKind::NotFound {
            write!(out, "cannot execute: {}", self.error)
        } else if !path.is_file() {
            write!(out, "command not found")
        } else if name.contains('/') {
            write!(out, "its interpreter was not found")
        } else {
            write!(out, "command not found; to run the file here, write ./{name} or python {name}")
        }
    }
}
