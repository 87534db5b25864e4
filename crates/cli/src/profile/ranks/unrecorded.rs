//! The last resort of a rank that has nowhere to record. Refusing would end its whole job.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Error;
use rustix::process::{Pid, Signal, WaitOptions};

use super::Member;
use crate::console;
use crate::profile::signals::Signals;
use crate::profile::{Options, child};

pub struct Unrecorded<'a> {
    pub member: Option<&'a Member>,
    pub options: &'a Options,
    pub command: &'a [OsString],
    pub signals: Signals,
    /// The child that was to become the program.
    pub suspended: u32,
}

impl Unrecorded<'_> {
    /// Replaces this process with the command. It gives the error back if this is a single command, if
    /// `--require` could not be met, or if the command cannot be run.
    pub fn exec(&self, error: Error) -> Error {
        let options = self.options;
        let is_required =
            !options.require.is_empty() || options.kernels.as_ref().is_some_and(|it| it.required);
        let Some(member) = self.member.filter(|_| !is_required) else { return error };
        console::say(format_args!("warning: rank {} runs unrecorded: {error:#}", member.rank));
        // The program must inherit neither a child nor the orphans of its own children.
        if let Some(pid) = Pid::from_raw(self.suspended.cast_signed()) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        }
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(None);
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(options.env_var.iter().flat_map(|given| given.0.clone()));
        let error = child::exec(command, self.signals);
        Error::new(error).context(format!("cannot run {}", self.command[0].display()))
    }
}
