//! The limit on a file's size that `ulimit -f` sets.

use std::io;

use rustix::io::Errno;
use rustix::process::Resource;

/// Fails if a file may not reach `length`. Trying would raise SIGXFSZ, which ends a program.
pub fn check_size_limit(length: u64) -> io::Result<()> {
    match rustix::process::getrlimit(Resource::Fsize).current {
        Some(limit) if length > limit => Err(Errno::FBIG.into()),
        _ => Ok(()),
    }
}
