//! Finding which processes hold each other's events.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::Member;
use super::events::{Sample, each_event};
use crate::{Process, Result};

/// An export moves each rank's times by its host's offset, which is never more than this.
const MAX_SHIFT_NS: u64 = 60_000_000_000;
/// A snapshot's last times are extrapolated, and may differ from the whole recording's by this much.
const SNAPSHOT_ERROR_NS: i64 = 1_000_000;

/// Processes are given by their places among the members.
pub struct Matches {
    /// For each process, one that it repeats.
    pub originals: Vec<Option<usize>>,
    /// Pairs that share only some events.
    pub overlaps: Vec<[usize; 2]>,
}

/// The members come in order of preference, and only a later one can repeat an earlier one.
pub fn find(members: &[Member<'_>]) -> Result<Matches> {
    let mut originals = copied_reports(members);
    let mut samples = BTreeMap::new();
    for place in suspects(members, &originals) {
        samples.insert(place, Sample::of(&members[place])?);
    }
    let index = Index::of(members, &samples);
    let mut overlaps = Vec::new();
    let mut first_places = HashMap::default();
    for (&place, sample) in &samples {
        if members[place].is_recording() {
            let first = *first_places.entry(members[place].stored_id()).or_insert(place);
            // A snapshot from before anything had finished has nothing else to be told by.
            if first != place && sample.events.is_empty() {
                originals[place] = Some(first);
            }
        }
        if originals[place].is_some() {
            continue;
        }
        for (other, shared) in index.shared_with(place)? {
            let are_recordings = members[place].is_recording() && members[other].is_recording();
            let is_earlier_snapshot = are_recordings && lies_within(&samples[&other], sample);
            if shared == samples[&other].events.len() || is_earlier_snapshot {
                originals[other].get_or_insert(place);
            } else {
                overlaps.push([place, other]);
            }
        }
    }
    overlaps.retain(|&[_, other]| originals[other].is_none());
    Ok(Matches { originals, overlaps })
}

/// A copy of a report has the same ids and counts of rows, so nothing need be read to tell it.
fn copied_reports(members: &[Member<'_>]) -> Vec<Option<usize>> {
    let mut first_places = HashMap::default();
    let mut originals = vec![None; members.len()];
    for (place, member) in members.iter().enumerate().filter(|(_, member)| member.is_recording()) {
        let rows: Vec<_> = member.process.tables.iter().map(|(table, stored)| (table, stored.rows)).collect();
        let key = (member.stored_id(), rows);
        let first = *first_places.entry(key).or_insert(place);
        if first != place {
            originals[place] = Some(first);
        }
    }
    originals
}

/// The processes that could be the same as one of another source. Most inputs have none.
fn suspects(members: &[Member<'_>], originals: &[Option<usize>]) -> BTreeSet<usize> {
    #[derive(PartialEq, Eq, Hash)]
    enum Key<'a> {
        Rank(u32),
        Pid(u32),
        /// Recordings always know their host.
        Recorded(&'a str, u32),
    }
    let has_all_ranks = members.iter().all(|member| member.process.rank.is_some());
    let mut groups: HashMap<Key<'_>, Vec<usize>> = HashMap::default();
    for (place, member) in members.iter().enumerate().filter(|&(place, _)| originals[place].is_none()) {
        let Process { rank, pid, ref host, .. } = *member.process;
        let keys = [
            rank.map(Key::Rank),
            (!has_all_ranks).then_some(Key::Pid(pid)),
            member.is_recording().then_some(Key::Recorded(host, pid)),
        ];
        for key in keys.into_iter().flatten() {
            groups.entry(key).or_default().push(place);
        }
    }
    let mut suspects = BTreeSet::new();
    for (key, places) in groups {
        let is_mixed = places.iter().any(|&place| members[place].source != members[places[0]].source);
        let has_import = places.iter().any(|&place| !members[place].is_recording());
        if is_mixed && (has_import || matches!(key, Key::Recorded(..))) {
            suspects.extend(places);
        }
    }
    suspects
}

fn lies_within(inner: &Sample, outer: &Sample) -> bool {
    inner.span().zip(outer.span()).is_some_and(|(inner, outer)| {
        inner.0.saturating_add(SNAPSHOT_ERROR_NS) >= outer.0
            && inner.1.saturating_sub(SNAPSHOT_ERROR_NS) <= outer.1
    })
}

/// The sampled events of all suspects.
struct Index<'a> {
    members: &'a [Member<'a>],
    samples: &'a BTreeMap<usize, Sample>,
    /// By an event's hash: its process, its number in that one's sample, and its start.
    by_hash: HashMap<u64, Vec<(usize, usize, i64)>>,
}

impl<'a> Index<'a> {
    fn of(members: &'a [Member<'a>], samples: &'a BTreeMap<usize, Sample>) -> Self {
        let mut by_hash: HashMap<u64, Vec<_>> = HashMap::default();
        for (&place, sample) in samples {
            for (number, &(start, hash)) in sample.events.iter().enumerate() {
                by_hash.entry(hash).or_default().push((place, number, start));
            }
        }
        Self { members, samples, by_hash }
    }

    /// For each later process that has events of this one, how many of its sample they are.
    fn shared_with(&self, place: usize) -> Result<BTreeMap<usize, usize>> {
        let own = &self.members[place];
        // For each candidate, how far its times may have been moved.
        let mut max_shifts = HashMap::default();
        let mut tables = BTreeSet::new();
        for (&other, sample) in self.samples.range(place + 1..) {
            if may_be_one(own, &self.members[other]) {
                max_shifts.insert(other, max_shift(own, &self.members[other]));
                tables.insert(sample.table);
            }
        }
        let mut by_shift: HashMap<(usize, i64), BTreeSet<usize>> = HashMap::default();
        for table in tables {
            each_event(own, table, |(start, hash)| {
                for &(other, number, other_start) in self.by_hash.get(&hash).into_iter().flatten() {
                    if max_shifts.get(&other).is_some_and(|&most| start.abs_diff(other_start) <= most) {
                        by_shift.entry((other, start - other_start)).or_default().insert(number);
                    }
                }
            })?;
        }
        let mut shared = BTreeMap::new();
        for ((other, shift), numbers) in by_shift {
            // Two runs of a program have like events here and there, but not a tenth of them in step.
            if shift == 0 || numbers.len() > self.samples[&other].events.len() / 10 {
                let most = shared.entry(other).or_default();
                *most = numbers.len().max(*most);
            }
        }
        Ok(shared)
    }
}

fn may_be_one(a: &Member<'_>, b: &Member<'_>) -> bool {
    if a.source == b.source {
        return false;
    }
    let (a, b) = (a.process, b.process);
    match (a.rank, b.rank) {
        (Some(a), Some(b)) => a == b,
        _ => a.pid == b.pid && (a.host == b.host || a.host.is_empty() || b.host.is_empty()),
    }
}

fn max_shift(a: &Member<'_>, b: &Member<'_>) -> u64 {
    let differ_in_host = a.process.host != b.process.host;
    let may_be_an_export = |member: &Member<'_>| {
        let is_of_several_hosts = differ_in_host && (member.process.host.is_empty() || member.siblings > 1);
        !member.is_recording() && (is_of_several_hosts || member.is_ours())
    };
    let have_ranks = a.process.rank.is_some() && b.process.rank.is_some();
    if have_ranks && (may_be_an_export(a) || may_be_an_export(b)) { MAX_SHIFT_NS } else { 0 }
}
