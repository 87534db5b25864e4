//! Looking over all the inputs at once, to make one timeline of them: which processes belong to the
//! same job, how its hosts' clocks stand to each other, and which of its ranks are missing.

mod clocks;
mod collectives;
mod missing;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warplight_core::RankSet;

pub use self::clocks::{Basis, HostClock};
use crate::job::Roll;
use crate::{Problem, Process, Report, Run};

/// Inputs that do not say which job they are from can be one job only if they are this close in time.
const MAX_SKEW_NS: i64 = 300_000_000_000;

/// What a reader must be told about the inputs as a whole.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The clocks of each job that ran on more than one host, its reference first.
    pub clocks: Vec<Arc<HostClock>>,
    pub missing_ranks: Vec<Problem>,
}

/// How the times of different hosts are brought together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alignment {
    WallClock,
    Collectives,
}

/// A report of our own, among those of an input.
#[derive(Clone)]
pub(crate) struct Source {
    folder: PathBuf,
    job: Option<String>,
    chosen: Option<RankSet>,
    pub roll: Option<Roll>,
}

impl Source {
    pub fn new(folder: &Path, roll: Option<Roll>, runs: &[Run]) -> Self {
        let job = roll.as_ref().map(|roll| &roll.job);
        let chosen = || runs.iter().find_map(|run| run.chosen_ranks.as_ref()?.parse().ok());
        Self {
            folder: folder.to_owned(),
            job: job.map(|job| job.id.clone()).or_else(|| runs.iter().find_map(|run| run.job.clone())),
            chosen: job.map_or_else(chosen, |job| job.chosen()),
            roll,
        }
    }
}

/// A process, and which of the inputs it is in.
#[derive(Clone, Copy)]
struct Member<'a> {
    input: usize,
    report: &'a Report,
    process: &'a Process,
}

/// The reports of one job, or one report of no known job, and their processes.
#[derive(Default)]
struct Party<'a> {
    sources: Vec<&'a Source>,
    members: Vec<Member<'a>>,
}

impl Report {
    /// Makes one timeline of several inputs, before any is [restricted](Self::restrict). The first
    /// gets the [survey](Self::survey) of them all. [`Report::open`] has done this for each alone.
    pub fn combine(reports: &mut [Self], alignment: Alignment) {
        reports.iter_mut().for_each(Self::use_wall_clocks);
        let (mut survey, mut by_input) = (Survey::default(), vec![HashMap::new(); reports.len()]);
        let (parties, mut loose) = parties(reports);
        let mut jobs = Vec::new();
        for party in parties {
            survey.missing_ranks.extend(missing::ranks(&party));
            let hosts: HashSet<&str> = party.members.iter().map(|it| it.process.host.as_str()).collect();
            if party.sources[0].job.is_some() || hosts.len() > 1 {
                jobs.push((party.members, i64::MAX));
            } else {
                loose.extend(party.members);
            }
        }
        let span = |member: &Member<'_>| (member.process.began_ns, member.process.ended_ns);
        jobs.extend(overlapping(loose, MAX_SKEW_NS, span).into_iter().map(|members| (members, MAX_SKEW_NS)));
        for (members, max_skew_ns) in jobs {
            for (clock, members) in clocks::align(members, alignment, max_skew_ns) {
                let clock = Arc::new(clock);
                for member in members {
                    by_input[member.input].insert(member.process.id.clone(), clock.clone());
                }
                survey.clocks.push(clock);
            }
        }
        for (report, clocks) in reports.iter_mut().zip(by_input) {
            report.set_clocks(clocks);
            report.survey = std::mem::take(&mut survey);
        }
        share_origins(reports);
    }

    pub(crate) fn use_wall_clocks(&mut self) {
        self.set_clocks(HashMap::new());
    }

    /// Moves the times of processes and runs from the clocks that they are on to these.
    fn set_clocks(&mut self, clocks: HashMap<String, Arc<HostClock>>) {
        let old = std::mem::replace(&mut self.clocks, clocks);
        let mut by_host = HashMap::new();
        for process in &mut self.processes {
            let [from, to] =
                [&old, &self.clocks].map(|all| all.get(&process.id).map_or(0, |it| it.offset_ns));
            process.shift(to.saturating_sub(from));
            by_host.insert(process.host.clone(), to.saturating_sub(from));
        }
        self.runs.iter_mut().for_each(|run| run.shift(by_host.get(&run.host).copied().unwrap_or(0)));
        self.update_origin();
    }
}

/// The parties, and the imported processes, which are in none.
fn parties(reports: &[Report]) -> (Vec<Party<'_>>, Vec<Member<'_>>) {
    fn key(source: &Source) -> Result<&str, &Path> {
        source.job.as_deref().ok_or(&source.folder)
    }
    let (mut parties, mut imported) = (BTreeMap::<_, Party<'_>>::new(), Vec::new());
    for (input, report) in reports.iter().enumerate() {
        let sources: HashMap<&Path, &Source> = report.sources.iter().map(|it| (&*it.folder, it)).collect();
        report.sources.iter().for_each(|source| parties.entry(key(source)).or_default().sources.push(source));
        for process in &report.processes {
            let member = Member { input, report, process };
            match sources.get(report.home(process)) {
                Some(source) => parties.entry(key(source)).or_default().members.push(member),
                None => imported.push(member),
            }
        }
    }
    (parties.into_values().collect(), imported)
}

/// Inputs that were recorded at the same time count their times from the same moment.
fn share_origins(reports: &mut [Report]) {
    let span = |report: &&mut Report| {
        let ends = report.processes.iter().map(|process| process.ended_ns);
        (report.origin_ns, ends.max().unwrap_or(report.origin_ns))
    };
    for together in overlapping(reports.iter_mut().collect(), 0, span) {
        let origin_ns = together[0].origin_ns;
        together.into_iter().for_each(|report| report.origin_ns = origin_ns);
    }
}

/// Groups items, earliest first, so that more than `gap_ns` lies between one group and the next.
fn overlapping<T>(mut items: Vec<T>, gap_ns: i64, span: impl Fn(&T) -> (i64, i64)) -> Vec<Vec<T>> {
    items.sort_by_cached_key(&span);
    let (mut groups, mut reach) = (Vec::<Vec<T>>::new(), i64::MIN);
    for item in items {
        let (start, end) = span(&item);
        match groups.last_mut().filter(|_| start <= reach) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
        reach = reach.max(end.saturating_add(gap_ns));
    }
    groups
}
