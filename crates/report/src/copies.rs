//! Telling, by what they hold, the files of a folder that repeat each other.
//!
//! A copy, an export and a merged file all keep a process's pid or rank, and its events' names, lengths
//! and ids. An export may hold only a part. So a process repeats another if that one has a sample of its
//! events, with the first and the last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::import::PassedOver;
use crate::tables::{ApiCall, Kernel, Range};
use crate::{Process, Report, Result, Scan};

/// An export moves each rank's times by its host's offset, which is never more than this.
const MAX_SHIFT_NS: u64 = 60_000_000_000;

/// How many events stand for a process, beside its first and last.
const SAMPLES: usize = 30;

/// An event's start, and a hash of the rest.
type Event = (i64, u64);

/// Pairs of files that share some events.
pub type Overlaps = BTreeSet<[PathBuf; 2]>;

pub fn drop_copies(report: &mut Report) -> Result<()> {
    let (originals, overlaps) = find_originals(report)?;
    let mut by_source: BTreeMap<&Path, Vec<usize>> = BTreeMap::new();
    for (place, process) in report.processes.iter().enumerate() {
        by_source.entry(source(report, process)).or_default().push(place);
    }
    let (mut is_dropped, mut notes) = (vec![false; originals.len()], Vec::new());
    for (path, places) in by_source {
        let Some(original) = places.iter().find_map(|&place| originals[place]) else { continue };
        let adds_nothing =
            |&place: &usize| originals[place].is_some() || size(&report.processes[place]) == [0; 3];
        let is_whole = places.iter().all(adds_nothing);
        places.iter().for_each(|&place| is_dropped[place] = is_whole || originals[place].is_some());
        notes.push(PassedOver::copy(path, source(report, &report.processes[original]), is_whole));
    }
    report.passed_over.extend(notes);
    report.overlaps = overlaps;
    let mut is_dropped = is_dropped.into_iter();
    report.processes.retain(|_| is_dropped.next() == Some(false));
    report.origin_ns = report.beginning();
    Ok(())
}

/// For each process, the place of one that it repeats. Then the files that share only some events.
fn find_originals(report: &Report) -> Result<(Vec<Option<usize>>, Overlaps)> {
    let processes = &report.processes;
    let mut suspects = suspects(report);
    // The fuller one stays. Of equal ones a recording does, and then a rank's own file before a merged one.
    let mut counts: HashMap<&Path, usize> = HashMap::default();
    processes.iter().for_each(|process| *counts.entry(source(report, process)).or_default() += 1);
    suspects.sort_by_key(|&place| {
        let (process, path) = (&processes[place], source(report, &processes[place]));
        (
            Reverse(size(process)[0]),
            process.imported_from.is_some(),
            counts[path],
            Reverse(size(process)),
            path.as_os_str().len(),
        )
    });
    let mut wanted: HashMap<u64, Vec<(usize, usize, i64)>> = HashMap::default();
    let mut sample_sizes = vec![0; processes.len()];
    for &place in &suspects {
        let sample = sample(report, &processes[place])?;
        sample_sizes[place] = sample.len();
        for (number, (start, hash)) in sample.into_iter().enumerate() {
            wanted.entry(hash).or_default().push((place, number, start));
        }
    }
    let mut overlaps = Vec::new();
    let may_be_an_export = |it: &Process| it.host.is_empty() || counts[source(report, it)] > 1;
    let (mut originals, mut is_kept) = (vec![None; processes.len()], vec![false; processes.len()]);
    for place in suspects {
        if originals[place].is_some() {
            continue;
        }
        is_kept[place] = true;
        let (own, mut found) = (&processes[place], BTreeMap::<usize, BTreeSet<usize>>::new());
        each_event(report, own, |(start, hash)| {
            for &(other, number, other_start) in wanted.get(&hash).into_iter().flatten() {
                let theirs = &processes[other];
                let may_shift = own.rank.is_some()
                    && theirs.rank.is_some()
                    && own.host != theirs.host
                    && (may_be_an_export(own) || may_be_an_export(theirs));
                if start == other_start || may_shift && start.abs_diff(other_start) < MAX_SHIFT_NS {
                    found.entry(other).or_default().insert(number);
                }
            }
        })?;
        for (other, numbers) in found.into_iter().filter(|&(other, _)| !is_kept[other]) {
            if !may_be_one(own, &processes[other]) || source(report, own) == source(report, &processes[other])
            {
                continue;
            } else if numbers.len() == sample_sizes[other] {
                originals[other].get_or_insert(place);
            } else {
                overlaps.push([place, other]);
            }
        }
    }
    overlaps.retain(|&[_, other]| originals[other].is_none());
    let paths = |pair: [usize; 2]| pair.map(|place| source(report, &processes[place]).to_owned());
    Ok((originals, overlaps.into_iter().map(paths).collect()))
}

/// A process's first and last event, and others from all over it.
fn sample(report: &Report, process: &Process) -> Result<BTreeSet<Event>> {
    let rows = size(process).into_iter().find(|&rows| rows > 0).unwrap_or(0) as usize;
    let (stride, mut count) = (rows / SAMPLES + 1, 0_usize);
    let (mut sample, mut ends) = (BTreeSet::new(), None::<[Event; 2]>);
    each_event(report, process, |event| {
        ends = Some(ends.map_or([event; 2], |[first, last]| [first.min(event), last.max(event)]));
        if count.is_multiple_of(stride) {
            sample.insert(event);
        }
        count += 1;
    })?;
    sample.extend(ends.into_iter().flatten());
    Ok(sample)
}

/// The processes that share a rank or a pid with one of another file. Most folders have none.
fn suspects(report: &Report) -> Vec<usize> {
    let mut groups: BTreeMap<(bool, u32), Vec<usize>> = BTreeMap::new();
    let has_all_ranks = report.processes.iter().all(|process| process.rank.is_some());
    for (place, process) in report.processes.iter().enumerate() {
        let keys = [process.rank.map(|rank| (true, rank)), (!has_all_ranks).then_some((false, process.pid))];
        keys.into_iter().flatten().for_each(|key| groups.entry(key).or_default().push(place));
    }
    let source = |place: usize| source(report, &report.processes[place]);
    let is_mixed = |places: &Vec<usize>| {
        places.iter().any(|&place| source(place) != source(places[0]))
            && places.iter().any(|&place| report.processes[place].imported_from.is_some())
    };
    let mut places: Vec<usize> = groups.into_values().filter(is_mixed).flatten().collect();
    places.sort_unstable();
    places.dedup();
    places
}

fn may_be_one(a: &Process, b: &Process) -> bool {
    match (a.rank, b.rank) {
        (Some(a), Some(b)) => a == b,
        _ => a.pid == b.pid && (a.host == b.host || a.host.is_empty() || b.host.is_empty()),
    }
}

fn source<'a>(report: &'a Report, process: &'a Process) -> &'a Path {
    process.imported_from.as_deref().map_or_else(|| report.home(process), Path::new)
}

fn size(process: &Process) -> [u64; 3] {
    [process.stored::<Kernel>().rows, process.stored::<Range>().rows, process.stored::<ApiCall>().rows]
}

/// Visits the kernels of a process or, with none, its ranges or its calls.
fn each_event(report: &Report, process: &Process, mut visit: impl FnMut(Event)) -> Result<()> {
    let scan = Scan::of(&["name", "start_ns", "duration_ns", "correlation"]);
    let mut add = |start, rest: (&str, i64, u32)| visit((start, FixedState::default().hash_one(rest)));
    match size(process) {
        [(1..), _, _] => report.scan_unfiltered::<Kernel>(process, scan, |batch| {
            batch
                .rows
                .iter()
                .for_each(|it| add(it.start_ns, (&batch.texts[it.name], it.duration_ns, it.correlation)));
        }),
        [_, (1..), _] => report.scan_unfiltered::<Range>(process, scan, |batch| {
            batch.rows.iter().for_each(|it| add(it.start_ns, (&batch.texts[it.name], it.duration_ns, 0)));
        }),
        _ => report.scan_unfiltered::<ApiCall>(process, scan, |batch| {
            batch.rows.iter().for_each(|it| add(it.start_ns, ("", it.duration_ns, it.correlation)));
        }),
    }
}
