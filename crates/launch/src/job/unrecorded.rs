//! The last resort of a rank that has nowhere to record. Refusing would end its whole job.

use std::process::Command;

use anyhow::Error;
use rustix::process::{Pid, Signal, WaitOptions};

use crate::plan::Plan;
use crate::process::child;
use crate::ranks::Member;
use crate::signals::Signals;

pub struct Unrecorded<'a> {
    pub member: Option<&'a Member>,
    pub plan: &'a Plan,
    pub signals: Signals,
    /// The child that was to become the program.
    pub suspended: u32,
}

impl Unrecorded<'_> {
    /// Replaces this process with the command. It gives the error back if this is a single command, if
    /// `--require` could not be met, or if the command cannot be run.
    pub fn exec(&self, error: Error) -> Error {
        let plan = self.plan;
        let is_required = !plan.required.is_empty() || plan.needs_counters;
        let Some(member) = self.member.filter(|_| !is_required) else { return error };
        log::warn!("rank {} runs unrecorded: {error:#}", member.rank);
        // The program must inherit neither a child nor the orphans of its own children.
        if let Some(pid) = Pid::from_raw(self.suspended.cast_signed()) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        }
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(None);
        let mut command = Command::new(&plan.command[0]);
        command.args(&plan.command[1..]).envs(plan.variables.clone());
        let error = child::exec(command, self.signals);
        Error::new(error).context(format!("cannot run {}", plan.command[0].display()))
    }
}
