//! The events by which processes are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::Member;
use crate::tables::{ApiCall, GpuWork, Kernel, Memcpy, Memset, Range};
use crate::{Process, Result, Scan};

/// How many events stand for a table, beside its first and last.
const SAMPLES: u64 = 100;

/// An event's start on its host's clock, and a hash of the rest.
pub type Event = (i64, u64);

/// From the one that tells most about a process to the one that tells least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    Kernels,
    Ranges,
    Calls,
    Memcpys,
    Memsets,
}

impl Table {
    pub const ALL: [Self; 5] = [Self::Kernels, Self::Ranges, Self::Calls, Self::Memcpys, Self::Memsets];

    pub fn rows(self, process: &Process) -> u64 {
        let stored = match self {
            Self::Kernels => process.stored::<Kernel>(),
            Self::Ranges => process.stored::<Range>(),
            Self::Calls => process.stored::<ApiCall>(),
            Self::Memcpys => process.stored::<Memcpy>(),
            Self::Memsets => process.stored::<Memset>(),
        };
        stored.rows
    }
}

/// For each table that has events: the first, the last, and others from all over it.
pub type Sample = BTreeMap<Table, BTreeSet<Event>>;

pub fn sample(member: &Member<'_>) -> Result<Sample> {
    let mut sample = Sample::new();
    for table in Table::ALL {
        let stride = table.rows(member.process) / SAMPLES + 1;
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
        if let Some(ends) = ends {
            events.extend(ends);
            sample.insert(table, events);
        }
    }
    Ok(sample)
}

/// Only what every format keeps is hashed. Ranges that were cut short are left out, since a fuller source
/// has them at another length.
pub fn each_event(member: &Member<'_>, table: Table, mut visit: impl FnMut(Event)) -> Result<()> {
    let Member { report, process, .. } = *member;
    let scan = Scan::of(&["name", "start_ns", "duration_ns", "correlation", "cut", "unfinished"]);
    let shift = process.export_shift_ns.unwrap_or(0);
    let mut add = |start: i64, rest: (&str, i64, u32)| {
        visit((start.saturating_sub(shift), FixedState::default().hash_one((table, rest))));
    };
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
        Table::Memcpys => each_unnamed::<Memcpy>(member, scan, add),
        Table::Memsets => each_unnamed::<Memset>(member, scan, add),
    }
}

fn each_unnamed<R: GpuWork>(
    member: &Member<'_>,
    scan: Scan<'_>,
    mut add: impl FnMut(i64, (&str, i64, u32)),
) -> Result<()> {
    member.report.scan_unfiltered::<R>(member.process, scan, |batch| {
        for row in &batch.rows {
            let (_, start, end) = row.span();
            add(start, ("", end - start, row.correlation()));
        }
    })
}
