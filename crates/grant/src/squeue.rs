//! Asking Slurm who is on this node. Only fields that Slurm itself fills in are read: a job's name or
//! comment could pass for any other field.
#![forbid(unsafe_code)]

use std::ffi::OsStr;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::tools;

/// From this release "NO" only means that the job's own cores are not oversubscribed.
const FIRST_WITH_EXCLUSIVE_VARIABLE: u32 = 26;

/// A node as its slurmd knows it.
#[derive(Clone, Debug)]
pub struct SlurmNode {
    pub name: String,
    pub conf: Option<String>,
}

/// The job that a grant was made for, with what it takes to ask Slurm about it later.
#[derive(Clone, Debug)]
pub struct GrantedJob {
    pub number: u32,
    pub node: SlurmNode,
}

impl GrantedJob {
    pub fn has_ended(&self, policy: &Policy) -> Result<bool> {
        Ok(self.node.jobs(policy)?.iter().all(|listed| listed.job != self.number))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Listed {
    pub job: u32,
    pub uid: u32,
    pub sharing: Sharing,
}

/// Who else may run on a job's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Nobody,
    SameUser,
    Anyone,
}

impl Sharing {
    /// From `SLURM_JOB_EXCLUSIVE`, which the prolog has from Slurm 26.05.
    pub fn from_variable(value: &str) -> Self {
        match value {
            "NODE" | "TOPO" => Self::Nobody,
            "USER" => Self::SameUser,
            _ => Self::Anyone,
        }
    }
}

impl SlurmNode {
    pub fn jobs(&self, policy: &Policy) -> Result<Vec<Listed>> {
        let program: PathBuf = policy.squeue.clone().map_or_else(|| tools::find("squeue"), Ok)?;
        let conf = Vec::from_iter(self.conf.iter().map(|conf| ("SLURM_CONF", OsStr::new(conf))));
        let version = tools::run_at(&program, &["--version"], &conf)?;
        let nodes = format!("--nodelist={}", self.name);
        let listed = tools::run_at(&program, &["--noheader", "--all", &nodes, "--format=%A %U %h"], &conf)?;
        parse(&version, &listed)
            .ok_or_else(|| Error::Failed(format!("cannot read squeue's answer: {listed}")))
    }
}

fn parse(version: &str, listed: &str) -> Option<Vec<Listed>> {
    let release: u32 = version.split_whitespace().last()?.split('.').next()?.parse().ok()?;
    let row = |line: &str| {
        let [job, uid, sharing] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let sharing = match sharing {
            "NO" if release < FIRST_WITH_EXCLUSIVE_VARIABLE => Sharing::Nobody,
            "USER" => Sharing::SameUser,
            _ => Sharing::Anyone,
        };
        Some(Listed { job: job.parse().ok()?, uid: uid.parse().ok()?, sharing })
    };
    listed.lines().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_oversubscription_means_exclusive_only_before_slurm_26() {
        let sharing = |version, line| parse(version, line).map(|jobs| jobs[0].sharing);
        assert_eq!(sharing("slurm-wlm 22.05.8\n", "7 1000 NO\n"), Some(Sharing::Nobody));
        assert_eq!(sharing("slurm 26.05.1\n", "7 1000 NO\n"), Some(Sharing::Anyone));
        assert_eq!(sharing("slurm 24.11.3\n", "7 1000 MCS\n"), Some(Sharing::Anyone));
        assert_eq!(sharing("slurm 24.11.3\n", "7 1000\n"), None);
    }
}
