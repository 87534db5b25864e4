//! The events by which processes are compared.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::Member;
use crate::tables::{ApiCall, Kernel, Range};
use crate::{Result, Scan};

/// How many events stand for a process, beside its first and last.
const SAMPLES: u64 = 200;

/// An event's start, and a hash of the rest.
pub type Event = (i64, u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Kernels,
    Ranges,
    Calls,
}

/// A process's first and last event, and others from all over it. They are its kernels or, with none, its
/// ranges or its calls.
pub struct Sample {
    pub table: Table,
    pub events: BTreeSet<Event>,
}

impl Sample {
    pub fn of(member: &Member<'_>) -> Result<Self> {
        let (table, rows) = match member.size() {
            [0, 0, calls] => (Table::Calls, calls),
            [0, ranges, _] => (Table::Ranges, ranges),
            [kernels, _, _] => (Table::Kernels, kernels),
        };
        let stride = rows / SAMPLES + 1;
        let mut count = 0_u64;
        let mut events = BTreeSet::new();
        let mut ends = None::<[Event; 2]>;
        each_event(member, table, |event| {
            ends = Some(ends.map_or([event; 2], |[first, last]| [first.min(event), last.max(event)]));
            if count.is_multiple_of(stride) {
                events.insert(event);
            }
            count += 1;
        })?;
        events.extend(ends.into_iter().flatten());
        Ok(Self { table, events })
    }

    /// The starts of its first and last event.
    pub fn span(&self) -> Option<(i64, i64)> {
        Some((self.events.first()?.0, self.events.last()?.0))
    }
}

/// Ranges that were cut short are left out, since a fuller source has them at another length.
pub fn each_event(member: &Member<'_>, table: Table, mut visit: impl FnMut(Event)) -> Result<()> {
    let Member { report, process, .. } = *member;
    let scan = Scan::of(&["name", "start_ns", "duration_ns", "correlation", "cut", "unfinished"]);
    let mut add = |start, rest: (&str, i64, u32)| visit((start, FixedState::default().hash_one(rest)));
    match table {
        Table::Kernels => report.scan_unfiltered::<Kernel>(process, scan, |batch| {
            for row in &batch.rows {
                add(row.start_ns, (&batch.texts[row.name], row.duration_ns, row.correlation));
            }
        }),
        Table::Ranges => report.scan_unfiltered::<Range>(process, scan, |batch| {
            for row in batch.rows.iter().filter(|row| !row.cut && !row.unfinished) {
                add(row.start_ns, (&batch.texts[row.name], row.duration_ns, 0));
            }
        }),
        Table::Calls => report.scan_unfiltered::<ApiCall>(process, scan, |batch| {
            for row in &batch.rows {
                add(row.start_ns, ("", row.duration_ns, row.correlation));
            }
        }),
    }
}
