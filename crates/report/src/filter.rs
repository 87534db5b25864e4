//! Narrowing a report, so that every later scan of it sees only some rows.

use std::any::Any;
use std::collections::{HashMap, HashSet};

use warplight_core::patterns::RangePattern;
use warplight_core::tables::labels::FrameKind;
use warplight_core::tables::{ApiCall, Batch, ColumnSet, Frame, Mark, Operation, Range, Row, Shape};
use warplight_core::{names, select};

use crate::ownership::{Autograd, holds};
use crate::table_reader::TableReader;
use crate::{Process, Result};

/// A row must pass every part. An empty list passes everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Rows that start this long after the [origin](crate::Report::origin_ns), or later. A range that crosses
    /// this time or the next is cut there.
    pub from_ns: Option<i64>,
    /// Rows that start before this long after the origin.
    pub to_ns: Option<i64>,
    pub pids: Vec<u32>,
    pub ranks: Vec<u32>,
    /// Rows that name no device are not affected.
    pub devices: Vec<u32>,
    /// What happens inside these ranges, and the GPU work that they [own](crate::ownership). Each is
    /// `NAME` or `DOMAIN:NAME`, and may end in `*`.
    pub ranges: Vec<String>,
    /// Takes PyTorch's per-call suffixes off the names of ranges and marks.
    pub fold: bool,
    /// Installed packages whose lines count as the user's own.
    pub own_packages: Vec<String>,
}

impl Filter {
    /// Whether it leaves out any events of the processes that it keeps.
    pub fn drops_events(&self) -> bool {
        self.from_ns.is_some() || self.to_ns.is_some() || !self.devices.is_empty() || !self.ranges.is_empty()
    }
}

/// What a filter needs to know of a row.
pub(crate) struct Location {
    start_ns: i64,
    duration_ns: i64,
    device: Option<u32>,
    owner: Owner,
    /// For a node of a CUDA graph, the stack of its capture.
    captured: Option<u32>,
}

enum Owner {
    Thread(u32),
    /// A range on this thread, which must end inside too.
    Nested(u32),
    /// The API call with this correlation id.
    Call(u32),
    Nobody,
}

impl Location {
    #[inline]
    fn of<R: Row>(row: &R) -> Self {
        let owner = match (row.thread(), row.correlation()) {
            (Some(thread), _) if R::INDEX == Range::INDEX => Owner::Nested(thread),
            (Some(thread), _) => Owner::Thread(thread),
            (None, Some(correlation)) => Owner::Call(correlation),
            (None, None) => Owner::Nobody,
        };
        let captured = if R::TABLE.shape == Shape::GpuWork { row.stack() } else { None };
        Self {
            start_ns: row.start_ns(),
            duration_ns: row.duration_ns(),
            device: row.device(),
            owner,
            captured,
        }
    }

    pub fn of_work(work: &Operation) -> Self {
        Self {
            start_ns: work.start_ns,
            duration_ns: work.end_ns.saturating_sub(work.start_ns),
            device: Some(work.stream.device),
            owner: Owner::Call(work.correlation),
            captured: work.stack,
        }
    }
}

/// A filter, worked out for one report. The default passes everything.
#[derive(Default)]
pub(crate) struct CompiledFilter {
    pub filter: Filter,
    pub window: Option<std::ops::Range<i64>>,
    /// By process id, if there is a filter by range.
    inside: Option<HashMap<String, Inside>>,
    /// For each of the filter's ranges, whether the report has one.
    pub found_ranges: Vec<bool>,
}

/// One process's share of the chosen ranges.
#[derive(Default)]
pub(crate) struct Inside {
    /// A thread, a start and an end: in order, and apart from each other.
    stretches: Vec<(u32, i64, i64)>,
    autograd: Autograd,
    /// The same without their threads.
    pub times: Vec<(u32, i64, i64)>,
    /// The correlation ids of the calls that they own, in order.
    calls: Vec<u32>,
    /// Those of the calls that other threads made meanwhile.
    pub other_calls: Vec<u32>,
    /// The stacks of the graphs' nodes that were captured inside them.
    captured: HashSet<u32>,
}

impl CompiledFilter {
    pub fn new(filter: &Filter, origin_ns: i64, processes: &[Process], tables: &TableReader) -> Result<Self> {
        let at = |offset: i64| origin_ns.saturating_add(offset);
        let has_window = filter.from_ns.is_some() || filter.to_ns.is_some();
        let window = filter.from_ns.map_or(i64::MIN, at)..filter.to_ns.map_or(i64::MAX, at);
        let mut compiled = Self {
            filter: filter.clone(),
            window: has_window.then_some(window),
            inside: None,
            found_ranges: vec![false; filter.ranges.len()],
        };
        if filter.ranges.is_empty() {
            return Ok(compiled);
        }
        for process in processes {
            let inside = Inside::find(filter, tables, process, &mut compiled.found_ranges)?;
            compiled.inside.get_or_insert_default().insert(process.id.clone(), inside);
        }
        Ok(compiled)
    }

    pub fn inside(&self, process: &Process) -> Option<&Inside> {
        self.inside.as_ref()?.get(&process.id)
    }

    pub fn drops_rows(&self) -> bool {
        self.window.is_some() || !self.filter.devices.is_empty() || self.inside.is_some()
    }

    /// The columns that a scan must read for the filter's sake.
    pub fn columns<R: Row>(&self) -> ColumnSet {
        let by_range = self.inside.is_some();
        let needed = [
            ("start_ns", by_range || self.window.is_some()),
            ("device", !self.filter.devices.is_empty()),
            ("duration_ns", R::INDEX == Range::INDEX && (by_range || self.window.is_some())),
            ("thread", by_range),
            ("correlation", by_range),
            ("stack", by_range),
        ];
        let names: Vec<&str> =
            needed.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| name).collect();
        ColumnSet::named::<R>(&names)
    }

    /// Whether rows that start between these times can pass.
    pub fn wants_starts<R: Row>(&self, first: i64, last: i64) -> bool {
        let may_reach = |window: &std::ops::Range<i64>| R::INDEX == Range::INDEX || last >= window.start;
        self.window.as_ref().is_none_or(|window| may_reach(window) && first < window.end)
    }

    #[inline]
    pub fn passes(&self, inside: Option<&Inside>, location: &Location) -> bool {
        let Location { start_ns, duration_ns, device, ref owner, .. } = *location;
        let is_in_time = self.window.as_ref().is_none_or(|window| {
            let lasts_into = start_ns < window.start && start_ns.saturating_add(duration_ns) > window.start;
            window.contains(&start_ns) || lasts_into && matches!(owner, Owner::Nested(_))
        });
        let devices = &self.filter.devices;
        is_in_time
            && device.is_none_or(|device| devices.is_empty() || devices.contains(&device))
            && inside.is_none_or(|inside| inside.holds(location))
    }

    pub fn apply<R: Row>(&self, process: &Process, batch: &mut Batch<R>) {
        if self.drops_rows() {
            let inside = self.inside(process);
            batch.rows.retain(|row| self.passes(inside, &Location::of(row)));
        }
        if let Some(window) = &self.window
            && let Some(ranges) = (&mut batch.rows as &mut dyn Any).downcast_mut::<Vec<Range>>()
        {
            ranges.iter_mut().for_each(|range| cut(range, window));
        }
        if self.filter.fold && [Range::INDEX, Mark::INDEX].contains(&R::INDEX) {
            batch.texts = batch.texts.mapped(names::folded);
        }
    }
}

fn cut(range: &mut Range, window: &std::ops::Range<i64>) {
    let end = range.start_ns.saturating_add(range.duration_ns);
    if range.start_ns < window.start || end > window.end {
        range.start_ns = range.start_ns.max(window.start);
        range.duration_ns = end.min(window.end) - range.start_ns;
        range.cut = true;
    }
}

impl Inside {
    fn find(filter: &Filter, tables: &TableReader, process: &Process, found: &mut [bool]) -> Result<Self> {
        let mut stretches = Vec::new();
        let columns = select!(Range { name, domain, thread, start_ns, duration_ns });
        tables.scan(process, columns, |batch| {
            for range in batch.rows() {
                if names_range(filter, &batch.texts[range.domain], &batch.texts[range.name], found) {
                    stretches.push((
                        range.thread,
                        range.start_ns,
                        range.start_ns.saturating_add(range.duration_ns),
                    ));
                }
            }
        })?;
        let mut captured = HashSet::new();
        tables.scan(process, select!(Frame { id, parent, kind, name, domain }), |batch| {
            for frame in batch.rows().filter(|frame| frame.kind == FrameKind::Range) {
                let is_chosen =
                    names_range(filter, &batch.texts[frame.domain], &batch.texts[frame.name], found);
                if is_chosen || frame.parent.is_some_and(|parent| captured.contains(&parent)) {
                    captured.insert(frame.id);
                }
            }
        })?;
        if stretches.is_empty() {
            return Ok(Self { captured, ..Self::default() });
        }
        let times = merged(stretches.iter().map(|&(_, start, end)| (0, start, end)).collect());
        let mut inside = Self {
            stretches: merged(stretches),
            autograd: Autograd::of(tables, process)?,
            times,
            captured,
            ..Self::default()
        };
        tables.scan(process, select!(ApiCall { thread, start_ns, correlation }), |batch| {
            for call in batch.rows().filter(|call| call.correlation != 0) {
                let owner = Owner::Thread(call.thread);
                if inside.holds(&Location {
                    start_ns: call.start_ns,
                    duration_ns: 0,
                    device: None,
                    owner,
                    captured: None,
                }) {
                    inside.calls.push(call.correlation);
                } else if around(&inside.times, 0, call.start_ns).is_some_and(|it| holds(it, call.start_ns)) {
                    inside.other_calls.push(call.correlation);
                }
            }
        })?;
        for calls in [&mut inside.calls, &mut inside.other_calls] {
            calls.sort_unstable();
            calls.dedup();
        }
        Ok(inside)
    }

    /// The stretches of a thread, or of the one that waits for it, that reach into some time.
    pub fn stretches_of(&self, thread: u32, from: i64, to: i64) -> impl Iterator<Item = (i64, i64)> {
        let thread = self.autograd.waiter_of(thread).unwrap_or(thread);
        let first = self.stretches.partition_point(|stretch| (stretch.0, stretch.2) <= (thread, from));
        let later =
            self.stretches[first..].iter().take_while(move |stretch| stretch.0 == thread && stretch.1 < to);
        later.map(|&(_, start, end)| (start, end))
    }

    fn holds(&self, location: &Location) -> bool {
        let start = location.start_ns;
        let stretches = |thread: u32| {
            let threads = [Some(thread), self.autograd.waiter_of(thread)].into_iter().flatten();
            threads.filter_map(move |thread| around(&self.stretches, thread, start))
        };
        match location.owner {
            Owner::Call(id) => {
                self.calls.binary_search(&id).is_ok()
                    || location.captured.is_some_and(|it| self.captured.contains(&it))
            }
            Owner::Thread(thread) => stretches(thread).any(|stretch| holds(stretch, start)),
            Owner::Nested(thread) => {
                stretches(thread).any(|(_, end)| start.saturating_add(location.duration_ns) <= end)
            }
            Owner::Nobody => false,
        }
    }
}

/// Sorts stretches, and joins those of one thread that overlap.
fn merged(mut stretches: Vec<(u32, i64, i64)>) -> Vec<(u32, i64, i64)> {
    stretches.sort_unstable();
    stretches.dedup_by(|next, kept| {
        let overlaps = next.0 == kept.0 && next.1 <= kept.2;
        if overlaps {
            kept.2 = kept.2.max(next.2);
        }
        overlaps
    });
    stretches
}

/// A thread's last stretch that had begun by `time`.
fn around(stretches: &[(u32, i64, i64)], thread: u32, time: i64) -> Option<(i64, i64)> {
    let after = stretches.partition_point(|stretch| (stretch.0, stretch.1) <= (thread, time));
    let &(owner, start, end) = stretches[..after].last()?;
    (owner == thread).then_some((start, end))
}

/// Whether any of the filter's ranges has this name. It marks those that do as `found`.
fn names_range(filter: &Filter, domain: &str, name: &str, found: &mut [bool]) -> bool {
    let mut is_chosen = false;
    for (_, found) in filter.ranges.iter().zip(found).filter(|(wanted, _)| is_named(wanted, domain, name)) {
        *found = true;
        is_chosen = true;
    }
    is_chosen
}

/// The folded name counts too.
fn is_named(wanted: &str, domain: &str, name: &str) -> bool {
    let domain = domain.as_bytes();
    let pattern = RangePattern(wanted);
    pattern.matches(domain, name.as_bytes()) || pattern.matches(domain, names::folded(name).as_bytes())
}
