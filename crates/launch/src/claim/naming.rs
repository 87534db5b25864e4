//! Choosing the report of a rank, or of a job that has been restarted. Neither may be refused, since
//! that would end the job, so a name that cannot be had leads to another. All ranks try the same names
//! in the same order, and so meet in one report without talking to each other.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use warplight_core::ranks::RANK_VARIABLES;
use warplight_report::folder::{EXTENSION, RUNS};
use warplight_report::job;

use super::Output;
use super::join::{self, Outcome};
use crate::pattern;
use crate::plan::{Overwrite, Plan};
use crate::ranks::agent::Agent;
use crate::ranks::heartbeat::live_rank;
use crate::ranks::{Member, Restarts};

/// In an output's name, these variables give each rank a report of its own, as do those that hold a rank.
const MORE_OF_ONE_RANK: [&str; 2] = [TASK_PID, "MV2_COMM_WORLD_RANK"];
const TASK_PID: &str = "SLURM_TASK_PID";
/// And these give one to each host, or to each of a host's places.
const OF_SOME_RANKS: [&str; 8] =
    ["%h", "HOSTNAME}", "NODENAME}", "NODEID}", "LOCALID}", "LOCAL_ID}", "_RANK}", "_RANKID}"];

/// Claims a report as [`Output::claim`] does, but shares it with the other ranks that name it.
pub fn claim_for_rank(member: Option<&Member>, plan: &Plan, pid: u32) -> Result<Output> {
    let restarts = Restarts::from_environment();
    let asked = plan.output.as_os_str();
    if member.is_none() && restarts.total() == 0 {
        return Output::claim(asked, pid, plan.overwrite);
    }
    let mut patterns = vec![asked];
    if member.is_some() {
        patterns.extend(Path::new(asked).file_name());
        patterns.push(OsStr::new(pattern::DEFAULT));
        patterns.dedup();
    }
    let mut failure = None;
    for pattern in patterns {
        let overwrite = plan.overwrite.only_if(pattern == asked);
        let claimed = Names::new(member, pattern, pid, restarts).and_then(|names| names.claim(overwrite));
        match claimed {
            Ok(claimed) => return Ok(claimed.announce(failure)),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.expect("there is a pattern"))
}

/// The names that one pattern stands for, by number. Number 0 is the one that was asked for.
struct Names<'a> {
    /// Unless the pattern gives each rank a report of its own.
    member: Option<Member>,
    agent: Option<Agent>,
    /// The pattern has a rank's variable that is not this rank, so others may come to the same name.
    has_stale_rank: bool,
    pattern: &'a OsStr,
    pid: u32,
    restarts: Restarts,
    /// The pattern has `%n`.
    numbered: bool,
}

struct Claimed {
    output: Output,
    /// This rank set the report up, and so speaks for those that join it.
    is_first: bool,
    moved: Option<Moved>,
}

/// Why a report does not have the name that was asked for.
enum Moved {
    Restarted,
    Refused(Error),
}

impl<'a> Names<'a> {
    fn new(member: Option<&Member>, pattern: &'a OsStr, pid: u32, restarts: Restarts) -> Result<Self> {
        let text = pattern.to_string_lossy().replace("%%", "");
        let has = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
        let agent = member.and_then(|member| member.agent.clone());
        let has_stale_rank = member.is_some_and(|member| has_stale_rank(&text, member.rank));
        let is_of_one_rank = text.contains("%p") || !rank_variables_in(&text).is_empty();
        let mut member = if is_of_one_rank { None } else { member.cloned() };
        if let Some(member) = member.as_mut()
            && has(&OF_SOME_RANKS)
        {
            (member.job.size, member.job.chosen_ranks) = (None, None);
        }

        Ok(Self {
            member,
            agent,
            has_stale_rank,
            pattern,
            pid,
            restarts,
            numbered: pattern::is_numbered(pattern)?,
        })
    }

    fn name(&self, number: u32) -> Result<PathBuf> {
        let name = pattern::name(self.pattern, self.pid, u64::from(number) + 1)?;
        Ok(match number {
            _ if self.numbered => name,
            0 => name,
            _ if self.restarts.are_expected() => name.with_extension(format!("restart{number}.{EXTENSION}")),
            _ => name.with_extension(format!("{}.{EXTENSION}", u64::from(number) + 1)),
        })
    }

    /// The numbers to try, in order. Ranks that share a report go only by the count that they agree on.
    fn numbers(&self) -> impl Iterator<Item = u32> + use<> {
        let restarts = match &self.member {
            _ if self.numbered => 0,
            Some(_) => self.restarts.of_slurm,
            None => self.restarts.total(),
        };
        std::iter::once(0).chain(restarts.max(1)..=u32::MAX)
    }

    fn claim(&self, overwrite: Overwrite) -> Result<Claimed> {
        let start = self.start();
        let is_restart = self.restarts.total() > 0 || start.own.is_some();
        let mut moved = is_restart.then_some(Moved::Restarted);
        for number in self.numbers().filter(|&number| number >= start.number) {
            // `-f true` covers neither this job's earlier attempts nor a name like `run.2`.
            let is_earlier = number < self.restarts.total() || Some(number) <= start.own;
            let is_covered = !self.numbered && !self.has_stale_rank && (number == 0 || is_restart);
            match self.claim_one(&self.name(number)?, overwrite.only_if(is_covered && !is_earlier))? {
                Outcome::Joined { output, is_first } => {
                    let moved = if number > 0 && !self.numbered { moved } else { None };
                    return Ok(Claimed { output: *output, is_first, moved });
                }
                Outcome::Taken(reason) => moved = moved.or(Some(Moved::Refused(reason))),
            }
        }
        unreachable!("some number is free")
    }

    fn claim_one(&self, name: &Path, overwrite: Overwrite) -> Result<Outcome> {
        let existed = name.symlink_metadata().is_ok();
        match &self.member {
            Some(member) => match join::join(member, name, overwrite) {
                Err(error) if existed => Ok(Outcome::Taken(error)),
                outcome => outcome,
            },
            None => match Output::claim(&pattern::literal(name), self.pid, overwrite) {
                Ok(output) => {
                    if let Some(agent) = &self.agent {
                        agent.mark(&output.path.join(RUNS));
                    }
                    Ok(Outcome::Joined { output: Box::new(output), is_first: true })
                }
                Err(error) if name.symlink_metadata().is_ok() => Ok(Outcome::Taken(error)),
                Err(error) => Err(error),
            },
        }
    }

    /// Skips the reports that this job has left behind, even where they still have room for this rank.
    fn start(&self) -> Start {
        let mut start = Start { number: 0, own: None };
        if self.numbered {
            return start;
        }
        for number in self.numbers() {
            let Some(report) = self.name(number).ok().filter(|report| report.exists()) else { break };
            let has_room = self.member.as_ref().is_some_and(|member| {
                let rank_dirs = member.job.rank_dirs(&report);
                rank_dirs.exists() && !job::rank_dir(&rank_dirs, member.rank).exists()
            });
            if let Some((agent, joined)) = self.agent.as_ref().and_then(|it| Some((it, it.joined(&report)?)))
            {
                start = Start { number: number + u32::from(joined < agent.restarts), own: Some(number) };
            } else if number > 0 && has_room && live_rank(&report).is_some() {
                start.number = number;
            }
        }
        start
    }
}

/// The variables in a pattern that tell ranks apart.
fn rank_variables_in(pattern: &str) -> Vec<&'static str> {
    let known = RANK_VARIABLES.into_iter().chain(MORE_OF_ONE_RANK);
    known.filter(|name| pattern.contains(&format!("%q{{{name}}}"))).collect()
}

/// Whether the pattern tells ranks apart only by variables that do not hold this rank.
fn has_stale_rank(pattern: &str, rank: u32) -> bool {
    let is_own = |name: &str| name == TASK_PID || env::var(name).is_ok_and(|value| value.parse() == Ok(rank));
    let used = rank_variables_in(pattern);
    !pattern.contains("%p") && !used.is_empty() && !used.into_iter().any(is_own)
}

struct Start {
    number: u32,
    /// The last report that this rank's `torchrun` agent has joined.
    own: Option<u32>,
}

impl Claimed {
    /// `failure` is why an earlier pattern could not be used at all.
    fn announce(self, failure: Option<Error>) -> Output {
        let name = self.output.shown.display();
        match failure.map(Moved::Refused).or(self.moved) {
            Some(Moved::Restarted) if self.is_first => {
                log::info!("the job has been restarted, so this attempt records to {name}");
            }
            Some(Moved::Refused(reason)) if self.is_first => {
                log::warn!("recording to {name} instead: {reason:#}");
            }
            _ => {}
        }
        self.output
    }
}
