//! Starting the program in two steps, because the report's name may hold its pid and must be
//! accepted before it runs. It stays in the launcher's process group, and so keeps the terminal.
#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::signals::Signals;

/// A forked child that has not yet become the program. If this is dropped, it never does.
pub struct Suspended {
    pub pid: u32,
    orders: PipeWriter,
    failure: PipeReader,
}

impl Suspended {
    /// The launcher must have only one thread.
    pub fn fork(signals: Signals) -> io::Result<Self> {
        let ((orders_in, orders), (failure, mut failure_out)) = (io::pipe()?, io::pipe()?);
        // SAFETY: with one thread, the child may do whatever the parent could.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop((orders, failure));
                if let Some(error) = become_program(orders_in, signals) {
                    let _ =
                        failure_out.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
                }
                // SAFETY: this skips exit handlers, which are the parent's.
                unsafe { libc::_exit(127) }
            }
            pid => Ok(Self { pid: pid as u32, orders, failure }),
        }
    }

    /// Runs the program with these variables set or removed. The error is that of its exec.
    pub fn start(
        mut self,
        command: &[OsString],
        variables: &[(OsString, Option<OsString>)],
    ) -> io::Result<()> {
        // A word of the command starts with `=`, as no variable's name can.
        let mut orders: Vec<u8> =
            command.iter().flat_map(|word| [b"=", word.as_bytes(), b"\0"].concat()).collect();
        for (name, value) in variables {
            orders.extend(name.as_bytes());
            orders.extend(value.iter().flat_map(|value| [b"=", value.as_bytes()]).flatten());
            orders.push(0);
        }
        // An empty entry ends the list, so that the child can tell it from a launcher's death.
        orders.push(0);
        self.orders.write_all(&orders)?;
        drop(self.orders);
        let mut errno = [0; 4];
        // The pipe closes without a word when the exec succeeds.
        self.failure
            .read_exact(&mut errno)
            .map_or(Ok(()), |()| Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))))
    }
}

/// Returns only if the program was called off or could not be executed.
fn become_program(mut orders: PipeReader, signals: Signals) -> Option<io::Error> {
    let mut bytes = Vec::new();
    orders.read_to_end(&mut bytes).ok()?;
    let entries = bytes.strip_suffix(b"\0").filter(|entries| entries.last().is_none_or(|&last| last == 0))?;
    let entries = entries.split(|&byte| byte == 0).filter(|entry| !entry.is_empty());
    let mut words = entries.clone().filter_map(|entry| entry.strip_prefix(b"=")).map(OsStr::from_bytes);
    let mut command = Command::new(words.next()?);
    command.args(words);
    for entry in entries.filter(|entry| !entry.starts_with(b"=")) {
        let mut parts = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        match (parts.next()?, parts.next()) {
            (name, Some(value)) => command.env(name, value),
            (name, None) => command.env_remove(name),
        };
    }
    Some(exec(command, signals))
}

/// Replaces this process with the command, whose signals are as the launcher found them.
pub fn exec(mut command: Command, signals: Signals) -> io::Error {
    // SAFETY: `exec` does not fork, so the closure runs in an ordinary process.
    unsafe {
        command.pre_exec(move || {
            signals.restore();
            Ok(())
        })
    };
    command.exec()
}
