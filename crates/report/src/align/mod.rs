//! Looking over all the inputs at once, to make one timeline of them: which processes belong to the
//! same job, how its hosts' clocks stand to each other, and which of its ranks are missing.

mod clocks;
mod collectives;
mod missing;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use crate::timeline::Source;
use crate::{Alignment, HostClock, JobAlignment, Process, Report};

/// Inputs that do not say which job they are from can be one job only if they are this close in time.
const MAX_SKEW_NS: i64 = 300_000_000_000;

/// A process, and which of the inputs it is in.
#[derive(Clone, Copy)]
struct Member<'a> {
    input: usize,
    report: &'a Report,
    process: &'a Process,
}

/// The reports of one job, or one report of no known job, and their processes.
#[derive(Default)]
struct RecordedJob<'a> {
    sources: Vec<&'a Source>,
    members: Vec<Member<'a>>,
}

impl Report {
    /// Makes one timeline of several inputs, before any is [restricted](Self::restrict). The first
    /// gets the [alignment](Self::alignment) of them all. [`Report::open`] has done this for each alone.
    pub fn combine(reports: &mut [Self], alignment: Alignment) {
        reports.iter_mut().for_each(Self::use_wall_clocks);
        let mut aligned = JobAlignment::default();
        let mut by_input = vec![HashMap::new(); reports.len()];
        let (recorded_jobs, mut loose) = recorded_jobs(reports);
        let mut jobs = Vec::new();
        for recorded in recorded_jobs {
            aligned.missing_ranks.extend(missing::ranks(&recorded));
            let hosts: HashSet<&str> = recorded.members.iter().map(|it| it.process.host.as_str()).collect();
            if recorded.sources[0].job.is_some() || hosts.len() > 1 {
                jobs.push((recorded.members, i64::MAX));
            } else {
                loose.extend(recorded.members);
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
                aligned.clocks.push(clock);
            }
        }
        for (report, clocks) in reports.iter_mut().zip(by_input) {
            report.set_clocks(clocks);
            report.alignment = std::mem::take(&mut aligned);
        }
        share_origins(reports);
    }

    pub(crate) fn use_wall_clocks(&mut self) {
        self.set_clocks(HashMap::new());
    }

    /// Moves the times of processes and runs from the clocks that they are on to these.
    fn set_clocks(&mut self, mut clocks: HashMap<String, Arc<HostClock>>) {
        for sampler in &self.samplers {
            let mut neighbours = self.processes.iter().filter(|process| process.host == sampler.host);
            if let Some(clock) = neighbours.find_map(|process| clocks.get(&process.id)).cloned() {
                clocks.insert(sampler.id.clone(), clock);
            }
        }
        let old = std::mem::replace(&mut self.tables.clocks, clocks);
        let mut by_host = HashMap::new();
        for process in self.processes.iter_mut().chain(&mut self.samplers) {
            let [from, to] =
                [&old, &self.tables.clocks].map(|all| all.get(&process.id).map_or(0, |it| it.offset_ns));
            process.shift(to.saturating_sub(from));
            by_host.insert(process.host.clone(), to.saturating_sub(from));
        }
        self.runs.iter_mut().for_each(|run| run.shift(by_host.get(&run.host).copied().unwrap_or(0)));
        self.update_origin();
    }
}

/// The recorded jobs, and the imported processes, which are in none.
fn recorded_jobs(reports: &[Report]) -> (Vec<RecordedJob<'_>>, Vec<Member<'_>>) {
    fn key(source: &Source) -> Result<&str, &Path> {
        source.job.as_deref().ok_or(&source.folder)
    }
    let (mut recorded_jobs, mut imported) = (BTreeMap::<_, RecordedJob<'_>>::new(), Vec::new());
    for (input, report) in reports.iter().enumerate() {
        let sources: HashMap<&Path, &Source> = report.sources.iter().map(|it| (&*it.folder, it)).collect();
        report
            .sources
            .iter()
            .for_each(|source| recorded_jobs.entry(key(source)).or_default().sources.push(source));
        for process in &report.processes {
            let member = Member { input, report, process };
            match sources.get(report.tables.folder_of(process)) {
                Some(source) => recorded_jobs.entry(key(source)).or_default().members.push(member),
                None => imported.push(member),
            }
        }
    }
    (recorded_jobs.into_values().collect(), imported)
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
        match groups.last_mut() {
            Some(group) if start <= reach => group.push(item),
            _ => groups.push(vec![item]),
        }
        reach = reach.max(end.saturating_add(gap_ns));
    }
    groups
}
