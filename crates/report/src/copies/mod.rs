//! Counting each event once, when files or reports repeat each other.
//!
//! A copy, an export, a snapshot and a merged file all keep a process's pid or rank, and its events' names,
//! lengths and ids. An export or a snapshot may hold only a part. So a process repeats another if that one
//! has a sample of its events, with the first and the last.

mod events;
mod matching;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use foldhash::HashMap;

use self::events::Table;
use self::matching::Matches;
use crate::import::PassedOver;
use crate::{Error, Process, Report, Result};

/// The place of an input, and the file or report in it.
type Source<'a> = (usize, &'a Path);

/// A process of one of the inputs.
struct Member<'a> {
    report: &'a Report,
    process: &'a Process,
    source: Source<'a>,
    /// How many processes its source has.
    siblings: usize,
}

impl Member<'_> {
    fn is_recording(&self) -> bool {
        self.process.imported_from.is_none()
    }

    /// Whether warplight wrote it, as a recording or an export.
    fn is_ours(&self) -> bool {
        self.is_recording() || self.process.export_shift_ns.is_some()
    }

    fn is_filtered(&self) -> bool {
        self.process.export_filter.as_ref().is_some_and(|filter| filter.drops_events)
    }

    fn stored_id(&self) -> &str {
        self.report.tables.stored_id(self.process)
    }

    fn rows(&self) -> u64 {
        Table::ALL.iter().fold(0, |sum, table| sum.saturating_add(table.rows(self.process)))
    }

    /// It has no end unless a capture window or a snapshot gave it one.
    fn recorded_stretch(&self) -> (i64, i64) {
        let windows = self.process.windows.as_deref().unwrap_or_default();
        let start = windows.first().map_or(self.process.began_ns, |window| window.start_ns);
        (start, windows.last().and_then(|window| window.end_ns).unwrap_or(i64::MAX))
    }

    /// The fuller one comes first. Of equal ones a recording does, then a rank's own file before a merged
    /// one, and then the later snapshot.
    fn preference(&self) -> impl Ord {
        let fullness = Reverse((Table::Kernels.rows(self.process), self.rows()));
        let (_, end) = self.recorded_stretch();
        let (input, path) = self.source;
        let kind = (!self.is_recording(), self.is_filtered(), self.siblings);
        (fullness, kind, Reverse(end), input, path.as_os_str().len())
    }
}

/// What becomes of one input.
#[derive(Default)]
struct Outcome {
    dropped_ids: BTreeSet<String>,
    passed_over: Vec<PassedOver>,
}

impl Report {
    /// Takes out the processes that repeat another, in the same input or a different one. The inputs are
    /// left on their hosts' wall clocks, to be [combined](Self::combine).
    pub fn drop_copies(reports: &mut [&mut Self]) -> Result<()> {
        for report in reports.iter_mut() {
            report.use_wall_clocks();
        }
        let outcomes = decide(&members(reports), reports.len())?;
        for (report, outcome) in reports.iter_mut().zip(outcomes) {
            report.passed_over.extend(outcome.passed_over);
            let (dropped, kept): (Vec<_>, Vec<_>) = std::mem::take(&mut report.processes)
                .into_iter()
                .partition(|it| outcome.dropped_ids.contains(&it.id));
            // The samplers of a report that is a copy are copies too.
            let tables = &report.tables;
            let has_folder_of = |processes: &[Process], sampler: &Process| {
                processes.iter().any(|process| tables.folder_of(process) == tables.folder_of(sampler))
            };
            report
                .samplers
                .retain(|sampler| has_folder_of(&kept, sampler) || !has_folder_of(&dropped, sampler));
            report.processes = kept;
            report.update_origin();
        }
        Ok(())
    }
}

/// In order of preference.
fn members<'a>(reports: &'a [&mut Report]) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    let mut counts: HashMap<Source<'a>, usize> = HashMap::default();
    for (input, report) in reports.iter().enumerate() {
        for process in &report.processes {
            let path =
                process.imported_from.as_deref().map_or_else(|| report.tables.folder_of(process), Path::new);
            *counts.entry((input, path)).or_default() += 1;
            members.push(Member { report, process, source: (input, path), siblings: 0 });
        }
    }
    for member in &mut members {
        member.siblings = counts[&member.source];
    }
    members.sort_by(|a, b| a.preference().cmp(&b.preference()));
    members
}

fn decide(members: &[Member<'_>], inputs: usize) -> Result<Vec<Outcome>> {
    let Matches { originals, overlaps } = matching::find(members)?;
    if let Some(pair) = overlaps.first() {
        return Err(Error::Overlapping { paths: pair.map(|place| members[place].source.1.to_owned()) });
    }
    let mut outcomes: Vec<Outcome> = (0..inputs).map(|_| Outcome::default()).collect();
    let mut by_source: BTreeMap<Source<'_>, Vec<usize>> = BTreeMap::new();
    for (place, member) in members.iter().enumerate() {
        by_source.entry(member.source).or_default().push(place);
    }
    for ((input, path), places) in by_source {
        let Some(original) = places.iter().find_map(|&place| originals[place]) else { continue };
        let is_whole = places.iter().all(|&place| originals[place].is_some() || members[place].rows() == 0);
        let dropped = places.iter().filter(|&&place| is_whole || originals[place].is_some());
        outcomes[input].dropped_ids.extend(dropped.map(|&place| members[place].process.id.clone()));
        outcomes[input].passed_over.push(PassedOver::copy(path, members[original].source.1, is_whole));
    }
    Ok(outcomes)
}
