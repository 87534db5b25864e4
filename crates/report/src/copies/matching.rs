//! Finding which processes hold each other's events.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::Member;
use super::events::{Event, Sample, Table, each_event, sample};
use crate::{Process, Result};

/// An export with no notes has moved each rank's times by its host's offset, which is never more than this.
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
        samples.insert(place, sample(&members[place])?);
    }
    let index = Index::of(members, &samples);
    let mut overlaps = Vec::new();
    for &place in samples.keys() {
        if originals[place].is_some() {
            continue;
        }
        for (other, shared) in index.shared_with(place)? {
            match relation([place, other], members, &samples, &shared) {
                Relation::Holds => _ = originals[other].get_or_insert(place),
                Relation::Overlaps => overlaps.push([place, other]),
                Relation::Apart => {}
            }
        }
    }
    // The original of a copy may itself have turned out to repeat an earlier one.
    for place in 0..originals.len() {
        originals[place] = originals[place].map(|original| originals[original].unwrap_or(original));
    }
    overlaps.retain(|&[_, other]| originals[other].is_none());
    Ok(Matches { originals, overlaps })
}

enum Relation {
    Holds,
    Overlaps,
    Apart,
}

/// How the first process stands to the second. `shared` is how many events of the second's sample it has.
fn relation(
    pair: [usize; 2],
    members: &[Member<'_>],
    samples: &BTreeMap<usize, Sample>,
    shared: &BTreeMap<Table, usize>,
) -> Relation {
    let [own, theirs] = pair.map(|place| &members[place]);
    let [own_sample, their_sample] = pair.map(|place| &samples[&place]);
    // A snapshot's times may differ a little, but whatever lies within an unbroken recording is in it.
    let goes_by_time = is_same_process(own, theirs) && !own.is_filtered();
    // A process in which nothing has finished has only its stretch of time to be told by.
    if their_sample.is_empty() {
        let [a, b] = [own, theirs].map(Member::recorded_stretch);
        let is_snapshot = goes_by_time && a.0 < b.1 && b.0 < a.1;
        let ends_within = (own.process.began_ns..=own.process.ended_ns).contains(&theirs.process.ended_ns);
        let is_part = theirs.is_filtered() && !own.is_filtered() && own.process.pid == theirs.process.pid;
        return if is_snapshot || is_part && ends_within { Relation::Holds } else { Relation::Apart };
    }
    // Other profilers' tools may drop or change lesser events when they merge files.
    let tables = if own.is_ours() || theirs.is_ours() { Table::ALL.len() } else { 1 };
    let (mut holds_all, mut shares_any) = (true, false);
    for (table, events) in their_sample.iter().take(tables) {
        let spans = own_sample.get(table).filter(|_| goes_by_time).and_then(span).zip(span(events));
        let lies_within = spans.is_some_and(|(outer, inner)| {
            inner.0.saturating_add(SNAPSHOT_ERROR_NS) >= outer.0
                && inner.1.saturating_sub(SNAPSHOT_ERROR_NS) <= outer.1
        });
        holds_all &= lies_within || shared.get(table) == Some(&events.len());
        // GPU work may start after the next window has opened, so only ranges overlap by their times.
        let overlaps = lies_within || spans.is_some_and(|(a, b)| a.0 <= b.1 && b.0 <= a.1);
        shares_any |= *table == Table::Ranges && overlaps || shared.contains_key(table);
    }
    match (shares_any, holds_all) {
        (false, _) => Relation::Apart,
        (true, true) => Relation::Holds,
        (true, false) => Relation::Overlaps,
    }
}

/// Only for processes that [may be one](may_be_one).
fn is_same_process(a: &Member<'_>, b: &Member<'_>) -> bool {
    let has_same_id = a.is_recording() && b.is_recording() && a.stored_id() == b.stored_id();
    let (a, b) = (a.process, b.process);
    has_same_id || a.instance.is_some() && (&a.instance, &a.host) == (&b.instance, &b.host)
}

/// The first and last start.
fn span(events: &BTreeSet<Event>) -> Option<(i64, i64)> {
    Some((events.first()?.0, events.last()?.0))
}

/// A copy of a report has the same ids, beginnings and counts of rows, so nothing need be read to tell it.
fn copied_reports(members: &[Member<'_>]) -> Vec<Option<usize>> {
    let mut first_places = HashMap::default();
    let mut originals = vec![None; members.len()];
    for (place, member) in members.iter().enumerate().filter(|(_, member)| member.is_recording()) {
        let rows: Vec<_> = member.process.tables.iter().map(|(table, stored)| (table, stored.rows)).collect();
        let key = (member.stored_id(), member.recorded_stretch().0, rows);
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

/// The sampled events of all suspects.
struct Index<'a> {
    members: &'a [Member<'a>],
    samples: &'a BTreeMap<usize, Sample>,
    /// By an event's hash: its process, its number in that one's sample of the table, and its start.
    by_hash: HashMap<u64, Vec<(usize, usize, i64)>>,
}

impl<'a> Index<'a> {
    fn of(members: &'a [Member<'a>], samples: &'a BTreeMap<usize, Sample>) -> Self {
        let mut by_hash: HashMap<u64, Vec<_>> = HashMap::default();
        for (&place, sample) in samples {
            for (number, &(start, hash)) in sample.values().flat_map(|events| events.iter().enumerate()) {
                by_hash.entry(hash).or_default().push((place, number, start));
            }
        }
        Self { members, samples, by_hash }
    }

    /// For each later process that may be this one, and each table, how many events of its sample this one has.
    fn shared_with(&self, place: usize) -> Result<BTreeMap<usize, BTreeMap<Table, usize>>> {
        let own = &self.members[place];
        // For each candidate, how far its times may have been moved.
        let mut max_shifts = HashMap::default();
        let mut tables = BTreeSet::<Table>::new();
        for (&other, sample) in self.samples.range(place + 1..) {
            if may_be_one(own, &self.members[other]) {
                max_shifts.insert(other, max_shift(own, &self.members[other]));
                tables.extend(sample.keys());
            }
        }
        let mut shared: BTreeMap<usize, BTreeMap<Table, usize>> =
            max_shifts.keys().map(|&other| (other, BTreeMap::new())).collect();
        for table in tables {
            let mut by_shift: HashMap<(usize, i64), BTreeSet<usize>> = HashMap::default();
            each_event(own, table, |(start, hash)| {
                for &(other, number, other_start) in self.by_hash.get(&hash).into_iter().flatten() {
                    if max_shifts.get(&other).is_some_and(|&most| start.abs_diff(other_start) <= most) {
                        by_shift.entry((other, start - other_start)).or_default().insert(number);
                    }
                }
            })?;
            for ((other, shift), numbers) in by_shift {
                // Two runs of a program have like events here and there, but not a whole sample in step.
                if shift == 0 || numbers.len() == self.samples[&other][&table].len() {
                    let most = shared.entry(other).or_default().entry(table).or_default();
                    *most = numbers.len().max(*most);
                }
            }
        }
        Ok(shared)
    }
}

fn may_be_one(a: &Member<'_>, b: &Member<'_>) -> bool {
    if a.source == b.source || a.is_ours() && b.is_ours() && a.process.pid != b.process.pid {
        return false;
    }
    let (a, b) = (a.process, b.process);
    match (a.rank, b.rank) {
        (Some(a), Some(b)) => a == b,
        _ => a.pid == b.pid && (a.host == b.host || a.host.is_empty() || b.host.is_empty()),
    }
}

fn max_shift(a: &Member<'_>, b: &Member<'_>) -> u64 {
    let may_be_moved =
        |member: &Member<'_>| !member.is_ours() && (member.process.host.is_empty() || member.siblings > 1);
    let have_ranks = a.process.rank.is_some() && b.process.rank.is_some();
    if have_ranks && a.process.host != b.process.host && (may_be_moved(a) || may_be_moved(b)) {
        MAX_SHIFT_NS
    } else {
        0
    }
}
