//! The memory that a process holds on each GPU, from moment to moment.

use std::collections::BTreeMap;

use warplight_core::select;
use warplight_core::tables::labels::MemoryOperation;
use warplight_core::tables::{Allocation, Text, Texts};
use warplight_report::{Process, Report, Result};

use crate::curve::{self, Point};

/// A time, and a row's place in its table, which orders those of one time.
pub type Moment = (i64, u32);

/// What is held after one row.
#[derive(Clone, Copy)]
pub struct Level {
    pub time: i64,
    pub bytes: i64,
    order: u32,
    /// Until the rows are added up, `bytes` is a change unless this is set.
    is_total: bool,
}

#[derive(Default)]
pub struct Levels {
    /// In order of time.
    pub all: Vec<Level>,
    began_with: i64,
    reserved: Option<i64>,
    is_of_tensors: bool,
    may_lack_earlier: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Peak {
    pub bytes: i64,
    pub moment: Moment,
    /// The largest size of the pool, if that is known.
    pub reserved: Option<i64>,
    pub is_of_tensors: bool,
    /// What was held before the first row.
    pub began_with: i64,
    /// The recording may have begun late, and does not say what was held then.
    pub may_lack_earlier: bool,
}

/// By how much a row changes what is held.
pub(super) fn change(texts: &Texts, name: Text, bytes: i64) -> i64 {
    match &texts[name] {
        name if name == MemoryOperation::Allocation.label() => bytes.max(0),
        name if name == MemoryOperation::Release.label() => -bytes.max(0),
        _ => 0,
    }
}

impl Levels {
    /// By device. Rows that a filter drops count too, since they say what is held later.
    pub fn of(report: &Report, process: &Process) -> Result<BTreeMap<u32, Self>> {
        let mut devices: BTreeMap<u32, Self> = BTreeMap::new();
        // By device, the moment of its first row with a total, and that row's own change.
        let mut first_totals: BTreeMap<u32, (Moment, i64)> = BTreeMap::new();
        let (chosen, mut orders) = (&report.filter().devices, 0..u32::MAX);
        let columns = select!(Allocation {
            start_ns,
            name,
            device,
            bytes,
            memory_kind,
            pooled,
            total_bytes,
            reserved_bytes
        });
        report.scan_unfiltered(process, columns, |batch| {
            for (row, order) in batch.rows().zip(&mut orders) {
                let device = row.device.unwrap_or(0);
                if !row.memory_kind.is_on_gpu() || !chosen.is_empty() && !chosen.contains(&device) {
                    continue;
                }
                let (time, change) = (
                    row.start_ns.saturating_sub(report.origin_ns()),
                    change(batch.texts, row.name, row.bytes),
                );
                if row.total_bytes.is_some() {
                    let own = ((time, order), change);
                    let first = first_totals.entry(device).or_insert(own);
                    *first = own.min(*first);
                }
                let levels = devices.entry(device).or_default();
                levels.all.push(Level {
                    time,
                    bytes: row.total_bytes.unwrap_or(change),
                    order,
                    is_total: row.total_bytes.is_some(),
                });
                levels.reserved = levels.reserved.max(row.reserved_bytes);
                levels.is_of_tensors |= row.pooled;
            }
        })?;
        for (device, levels) in &mut devices {
            let first_change = first_totals.get(device).map(|(_, change)| *change);
            levels.add_up(first_change);
            let may_be_late = levels.is_of_tensors || process.windows.is_some() || levels.began_with > 0;
            levels.may_lack_earlier = first_change.is_none() && may_be_late;
        }
        Ok(devices)
    }

    /// `first_change` is that of the first row with a total, from which what came before is worked out.
    fn add_up(&mut self, first_change: Option<i64>) {
        self.all.sort_unstable_by_key(|level| (level.time, level.order));
        let changes = self.all.iter().map(|level| level.bytes);
        let began_with = match self.all.iter().position(|level| level.is_total).zip(first_change) {
            Some((place, own)) => {
                changes.take(place).chain([own]).fold(self.all[place].bytes, i64::saturating_sub).max(0)
            }
            None => 0,
        };
        let (mut held, mut least) = (began_with, 0);
        for level in &mut self.all {
            held = if level.is_total { level.bytes } else { held.saturating_add(level.bytes) };
            level.bytes = held;
            least = least.min(held);
        }
        // More cannot have been freed than there was.
        let missing = least.saturating_neg();
        for level in &mut self.all {
            level.bytes = level.bytes.saturating_add(missing);
        }
        self.began_with = began_with.saturating_add(missing);
    }

    /// How many rows there are up to a time.
    fn count_up_to(&self, time: i64) -> usize {
        self.all.partition_point(|level| level.time <= time)
    }

    fn after(&self, rows: usize) -> i64 {
        rows.checked_sub(1).map_or(self.began_with, |last| self.all[last].bytes)
    }

    pub fn at(&self, time: i64) -> i64 {
        self.after(self.count_up_to(time))
    }

    /// What is held at the start of a stretch, and after each row in it.
    pub fn between(&self, (from, to): (i64, i64)) -> impl Iterator<Item = (Moment, i64)> {
        let (first, end) = (self.count_up_to(from), self.count_up_to(to));
        let rows =
            self.all[first..end.max(first)].iter().map(|level| ((level.time, level.order), level.bytes));
        std::iter::once(((from, u32::MAX), self.after(first))).chain(rows)
    }

    /// The time and the size of the first allocation after a time.
    pub fn next_allocation(&self, time: i64) -> Option<(i64, i64)> {
        let mut later = self.count_up_to(time)..self.all.len();
        let place = later.find(|&place| self.all[place].bytes > self.after(place))?;
        Some((self.all[place].time, self.all[place].bytes - self.after(place)))
    }

    /// The first moment with the most, among the times and ranges that the report's filter leaves.
    pub fn peak(&self, report: &Report, process: &Process) -> Option<Peak> {
        let filter = report.filter();
        let first = self.all.first()?.time;
        let (from, to) = (
            filter.from_ns.unwrap_or(first.saturating_sub(1)),
            filter.to_ns.map_or(i64::MAX, |to| to.saturating_sub(1)),
        );
        let mut stretches = vec![(from, to)];
        if !filter.ranges.is_empty() {
            let since = |time: i64| time.saturating_sub(report.origin_ns());
            let ranges = report.times_in_ranges(process).into_iter();
            stretches = ranges
                .map(|(start, end)| {
                    (since(start).max(filter.from_ns.unwrap_or(i64::MIN)), since(end).min(to))
                })
                .collect();
        }
        let levels =
            stretches.into_iter().filter(|(from, to)| from <= to).flat_map(|stretch| self.between(stretch));
        let (moment, bytes) = levels.min_by_key(|&(moment, bytes)| (std::cmp::Reverse(bytes), moment))?;
        let Self { reserved, is_of_tensors, began_with, may_lack_earlier, .. } = *self;
        Some(Peak { bytes, moment, reserved, is_of_tensors, began_with, may_lack_earlier })
    }

    /// In megabytes.
    pub fn curve(&self, span: (i64, i64)) -> Vec<Point> {
        let ends = self.between(span).skip(1).map(|((time, _), _)| time).chain([span.1]);
        curve::thinned(
            self.between(span).zip(ends).map(|(((start, _), bytes), end)| (start, end, bytes as f64 / 1e6)),
            span,
        )
    }
}
