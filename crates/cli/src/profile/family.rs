//! The launcher's descendants. It adopts orphans, so these include daemonised ones.

use std::fs;

use rustix::process::{WaitId, WaitIdOptions, waitid};

pub struct Member {
    pub pid: u32,
    pub group: u32,
    pub name: String,
    parent: u32,
}

/// Tells the job from children that the launcher inherited, such as the `tee` of `> >(tee log)`.
/// Those are never waited for or signalled.
pub struct Family {
    strangers: Vec<u32>,
    pub witness: Option<u32>,
}

impl Family {
    pub fn before_fork() -> Self {
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let inherited = if waitid(WaitId::All, look).is_ok() { descendants(&[]) } else { Vec::new() };
        Self { strangers: inherited.iter().map(|member| member.pid).collect(), witness: None }
    }

    pub fn members(&self) -> Vec<Member> {
        let mut members = descendants(&self.strangers);
        members.retain(|member| Some(member.pid) != self.witness);
        members
    }

    /// For a child of the launcher's own, which is no part of the job.
    pub fn set_aside(&mut self, pid: u32) {
        self.strangers.push(pid);
    }

    pub fn reaped(&mut self, pid: u32) {
        self.strangers.retain(|&stranger| stranger != pid);
    }

    /// Call it while the launcher still has some child.
    pub fn only_strangers_remain(&self) -> bool {
        !self.strangers.is_empty() && self.members().is_empty()
    }
}

fn descendants(except: &[u32]) -> Vec<Member> {
    // A /proc from another PID namespace would give the wrong pids.
    if read("self").is_none_or(|me| me.pid != std::process::id()) {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.parse::<u32>().is_ok());
    let mut others: Vec<Member> =
        pids.filter_map(|pid| read(&pid)).filter(|other| !except.contains(&other.pid)).collect();
    let mut family: Vec<Member> = others.extract_if(.., |other| other.parent == std::process::id()).collect();
    let mut next = 0;
    while let Some(parent) = family.get(next).map(|member| member.pid) {
        family.extend(others.extract_if(.., |other| other.parent == parent));
        next += 1;
    }
    family
}

fn read(process: &str) -> Option<Member> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (pid, rest) = stat.split_once(" (")?;
    let (name, fields) = rest.rsplit_once(") ")?;
    let mut numbers = fields.split(' ').skip(1).map(|field| field.parse().ok());
    Some(Member {
        pid: pid.parse().ok()?,
        name: name.to_owned(),
        parent: numbers.next()??,
        group: numbers.next()??,
    })
}
