//! The launcher's descendants. It adopts orphans, so these include daemonised ones.

use std::io;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{WaitId, WaitIdOptions, waitid};
use warplight_core::procfs::{self, Stat};

/// Tells the job from children that the launcher inherited, such as the `tee` of `> >(tee log)`.
/// Those are never waited for or signalled.
pub struct ProcessTree {
    /// A sampler reads them too.
    inherited_children: Arc<Mutex<Vec<u32>>>,
    pub witness: Option<u32>,
}

impl ProcessTree {
    pub fn before_fork() -> Self {
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let inherited = if waitid(WaitId::All, look).is_ok() { descendants(&[]) } else { Vec::new() };
        Self {
            inherited_children: Arc::new(Mutex::new(inherited.iter().map(|member| member.pid).collect())),
            witness: None,
        }
    }

    pub fn members(&self) -> Vec<Stat> {
        let mut members = descendants(&self.inherited());
        members.retain(|member| Some(member.pid) != self.witness);
        members
    }

    /// The launcher's children that are no part of the job, but for the witness.
    pub fn other_children(&self) -> Arc<Mutex<Vec<u32>>> {
        self.inherited_children.clone()
    }

    fn inherited(&self) -> MutexGuard<'_, Vec<u32>> {
        self.inherited_children.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a child that is [set aside](Self::set_aside) before anybody can see it.
    pub fn spawn_aside(&self, command: &mut Command) -> io::Result<Child> {
        let mut inherited = self.inherited();
        let child = command.spawn()?;
        inherited.push(child.id());
        Ok(child)
    }

    /// For a child of the launcher's own, which is no part of the job.
    pub fn set_aside(&mut self, pid: u32) {
        self.inherited().push(pid);
    }

    pub fn reaped(&mut self, pid: u32) {
        self.inherited().retain(|&child| child != pid);
    }

    /// Call it while the launcher still has some child.
    pub fn only_inherited_remain(&self) -> bool {
        let has_inherited = !self.inherited().is_empty();
        has_inherited && self.members().is_empty()
    }
}

fn descendants(except: &[u32]) -> Vec<Stat> {
    // A /proc from another PID namespace would give the wrong pids.
    if !procfs::is_ours() {
        return Vec::new();
    }
    let mut others: Vec<Stat> = procfs::all().filter(|other| !except.contains(&other.pid)).collect();
    let mut tree: Vec<Stat> = others.extract_if(.., |other| other.parent == std::process::id()).collect();
    let mut next = 0;
    while let Some(parent) = tree.get(next).map(|member| member.pid) {
        tree.extend(others.extract_if(.., |other| other.parent == parent));
        next += 1;
    }
    tree
}
