//! Narrowing a report, so that every later scan of it sees only some rows.

use std::collections::HashMap;

use crate::tables::{
    Allocation, ApiCall, Graph, Kernel, Mark, Memcpy, Memset, Overhead, Range, Synchronization,
};
use crate::{Batch, Process, Report, Result, Row, Scan, Texts};
use warplight_core::names;

/// A row must pass every part. An empty list passes everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Rows that start this long after the [origin](Report::origin_ns), or later.
    pub from_ns: Option<i64>,
    /// Rows that start before this long after the origin.
    pub to_ns: Option<i64>,
    pub pids: Vec<u32>,
    pub ranks: Vec<u32>,
    /// Rows that name no device are not affected.
    pub devices: Vec<u32>,
    /// What happens inside these ranges on their threads, and the GPU work launched there. Each is
    /// `NAME` or `DOMAIN:NAME`, and may end in `*`.
    pub ranges: Vec<String>,
    /// Takes PyTorch's per-call suffixes off the names of ranges and marks.
    pub fold: bool,
}

/// What a filter needs to know of a row.
#[doc(hidden)]
pub struct Location {
    start_ns: i64,
    duration_ns: i64,
    device: Option<u32>,
    owner: Owner,
}

enum Owner {
    Thread(u32),
    /// The API call with this correlation id.
    Call(u32),
    Nobody,
}

#[doc(hidden)]
pub trait Located {
    fn location(&self) -> Location;
}

macro_rules! located {
    ($($($table:ty),+ => |$row:ident| $device:expr, $owner:expr;)*) => {$($(
        impl Located for $table {
            #[inline]
            fn location(&self) -> Location {
                let $row = self;
                Location { start_ns: $row.start_ns, duration_ns: $row.duration_ns, device: $device, owner: $owner }
            }
        }
    )+)*};
}

located! {
    Kernel, Memcpy, Memset, Graph => |row| Some(row.device), Owner::Call(row.correlation);
    Synchronization, Allocation => |row| row.device, Owner::Call(row.correlation);
    ApiCall, Range, Mark => |row| None, Owner::Thread(row.thread);
    crate::tables::Counter, crate::tables::Selection => |row| Some(row.device), Owner::Call(row.correlation);
    Overhead => |row| None, Owner::Nobody;
}

/// A filter, worked out for one report. The default passes everything.
#[derive(Default)]
pub(crate) struct Sieve {
    starts: Option<std::ops::Range<i64>>,
    devices: Vec<u32>,
    /// By process id, if there is a filter by range.
    inside: Option<HashMap<String, Inside>>,
    fold: bool,
}

/// One process's share of the chosen ranges.
#[derive(Default)]
struct Inside {
    /// A thread, a start and an end: in order, and apart from each other.
    stretches: Vec<(u32, i64, i64)>,
    /// The correlation ids of the calls made there, in order.
    calls: Vec<u32>,
}

impl Sieve {
    pub fn new(filter: &Filter, report: &Report) -> Result<Self> {
        let at = |offset: i64| report.origin_ns().saturating_add(offset);
        let starts = filter.from_ns.map_or(i64::MIN, at)..filter.to_ns.map_or(i64::MAX, at);
        let inside = |process: &Process| Ok((process.id.clone(), Inside::find(filter, report, process)?));
        let inside =
            (!filter.ranges.is_empty()).then(|| report.processes.iter().map(inside).collect::<Result<_>>());
        Ok(Self {
            starts: filter.from_ns.or(filter.to_ns).map(|_| starts),
            devices: filter.devices.clone(),
            inside: inside.transpose()?,
            fold: filter.fold,
        })
    }

    /// Whether a filter by range has found none.
    pub fn missed_its_ranges(&self) -> bool {
        self.inside.as_ref().is_some_and(|inside| inside.values().all(|inside| inside.stretches.is_empty()))
    }

    pub fn drops_rows(&self) -> bool {
        self.starts.is_some() || !self.devices.is_empty() || self.inside.is_some()
    }

    /// The columns that a scan must read for the filter's sake.
    pub fn columns(&self) -> impl Iterator<Item = &'static str> {
        let by_range = self.inside.is_some();
        let needed = [
            ("start_ns", by_range || self.starts.is_some()),
            ("device", !self.devices.is_empty()),
            ("duration_ns", by_range),
            ("thread", by_range),
            ("correlation", by_range),
        ];
        needed.into_iter().filter_map(|(column, needed)| needed.then_some(column))
    }

    pub fn wants_starts(&self, first: i64, last: i64) -> bool {
        self.starts.as_ref().is_none_or(|starts| last >= starts.start && first < starts.end)
    }

    pub fn apply<R: Row>(&self, process: &Process, batch: &mut Batch<R>) {
        if self.drops_rows() {
            let inside = self.inside.as_ref().and_then(|inside| inside.get(&process.id));
            batch.rows.retain(|row| {
                let location = row.location();
                self.wants_starts(location.start_ns, location.start_ns)
                    && location
                        .device
                        .is_none_or(|device| self.devices.is_empty() || self.devices.contains(&device))
                    && inside.is_none_or(|inside| inside.holds(&location))
            });
        }
        if self.fold && [Range::INDEX, Mark::INDEX].contains(&R::INDEX) {
            batch.texts = batch.texts.mapped(names::folded);
        }
    }
}

impl Inside {
    fn find(filter: &Filter, report: &Report, process: &Process) -> Result<Self> {
        let mut inside = Self::default();
        let scan = Scan::of(&["name", "domain", "thread", "start_ns", "duration_ns"]);
        report.scan_process::<Range>(process, scan, |batch| {
            let chosen =
                |range: &&Range| filter.ranges.iter().any(|wanted| is_named(wanted, &batch.texts, range));
            let stretch = |range: &Range| {
                (range.thread, range.start_ns, range.start_ns.saturating_add(range.duration_ns))
            };
            inside.stretches.extend(batch.rows.iter().filter(chosen).map(stretch));
        })?;
        inside.stretches.sort_unstable();
        inside.stretches.dedup_by(|next, kept| {
            let overlaps = next.0 == kept.0 && next.1 <= kept.2;
            kept.2 = if overlaps { kept.2.max(next.2) } else { kept.2 };
            overlaps
        });
        let mut calls = Vec::new();
        let scan = Scan::of(&["thread", "start_ns", "duration_ns", "correlation"]);
        report.scan_process::<ApiCall>(process, scan, |batch| {
            let made_inside =
                batch.rows.iter().filter(|call| call.correlation != 0 && inside.holds(&call.location()));
            calls.extend(made_inside.map(|call| call.correlation));
        })?;
        calls.sort_unstable();
        calls.dedup();
        Ok(Self { calls, ..inside })
    }

    fn holds(&self, location: &Location) -> bool {
        match location.owner {
            Owner::Call(id) => self.calls.binary_search(&id).is_ok(),
            Owner::Thread(thread) => {
                let after = self
                    .stretches
                    .partition_point(|stretch| (stretch.0, stretch.1) <= (thread, location.start_ns));
                let end = location.start_ns.saturating_add(location.duration_ns);
                self.stretches[..after].last().is_some_and(|stretch| stretch.0 == thread && end <= stretch.2)
            }
            Owner::Nobody => false,
        }
    }
}

/// A name may hold colons itself, so both readings of `wanted` count. So does the folded name.
fn is_named(wanted: &str, texts: &Texts, range: &Range) -> bool {
    let (name, domain) = (&texts[range.name], &texts[range.domain]);
    let in_domain = wanted.strip_prefix(domain).and_then(|rest| rest.strip_prefix(':'));
    let matches = |wanted: &str| {
        let by_prefix = wanted.strip_suffix('*').is_some_and(|prefix| name.starts_with(prefix));
        by_prefix || name == wanted || name.len() > wanted.len() && names::folded(name) == wanted
    };
    matches(wanted) || in_domain.is_some_and(matches)
}
