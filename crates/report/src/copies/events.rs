//! The events by which processes are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use warplight_core::select;
use warplight_core::tables::{ApiCall, Kernel, Memcpy, Memset, Range};

use super::Member;
use crate::{Process, Result};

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
    let (tables, process) = (&member.report.tables, member.process);
    let shift = process.export_shift_ns.unwrap_or(0);
    let mut add = |start: i64, rest: (&str, i64, u32)| {
        visit((start.saturating_sub(shift), FixedState::default().hash_one((table, rest))));
    };
    macro_rules! add_unnamed {
        ($row:ident) => {
            tables.scan(process, select!($row { start_ns, duration_ns, correlation }), |batch| {
                batch.rows().for_each(|row| add(row.start_ns, ("", row.duration_ns, row.correlation)));
            })
        };
    }
    match table {
        Table::Kernels => {
            tables.scan(process, select!(Kernel { name, start_ns, duration_ns, correlation }), |batch| {
                for row in batch.rows() {
                    add(row.start_ns, (&batch.texts[row.name], row.duration_ns, row.correlation));
                }
            })
        }
        Table::Ranges => {
            tables.scan(process, select!(Range { name, start_ns, duration_ns, cut, unfinished }), |batch| {
                for row in batch.rows().filter(|row| !row.cut && !row.unfinished) {
                    add(row.start_ns, (&batch.texts[row.name], row.duration_ns, 0));
                }
            })
        }
        Table::Calls => add_unnamed!(ApiCall),
        Table::Memcpys => add_unnamed!(Memcpy),
        Table::Memsets => add_unnamed!(Memset),
    }
}
