//! Telling GPU work whose times cannot be true. One such record would swamp every total.

use foldhash::HashMap;

use crate::Row;
use crate::tables::{ApiCall, GpuWork, Graph, Kernel, Memcpy, Memset};

const SECOND_NS: i64 = 1_000_000_000;
const HOUR_NS: i64 = 3600 * SECOND_NS;
const DAY_NS: i64 = 24 * HOUR_NS;
/// A kernel may overlap the next on its stream, but not by this much.
const OVERLAP_NS: i64 = 1_000_000;

/// The first start and the last end of some events.
#[derive(Clone, Copy)]
pub struct Extent {
    pub first: i64,
    pub last: i64,
}

impl Extent {
    pub const EMPTY: Self = Self { first: i64::MAX, last: i64::MIN };

    pub fn add(&mut self, start: i64, end: i64) {
        (self.first, self.last) = (self.first.min(start), self.last.max(end));
    }

    pub fn is_empty(self) -> bool {
        self.first > self.last
    }
}

/// What all the events of a file say about the times that its GPU work can have.
pub struct Bounds {
    pub cpu: Extent,
    calls: Extent,
    /// Of the starts of GPU work, without those that are 0.
    starts: Extent,
    last_end: i64,
}

impl Bounds {
    pub fn new() -> Self {
        Self { cpu: Extent::EMPTY, calls: Extent::EMPTY, starts: Extent::EMPTY, last_end: i64::MIN }
    }

    pub fn add<R: Row>(&mut self, start: i64, end: i64) {
        self.last_end = self.last_end.max(end);
        if ![Kernel::INDEX, Memcpy::INDEX, Memset::INDEX, Graph::INDEX].contains(&R::INDEX) {
            self.cpu.add(start, end);
        } else if start != 0 {
            self.starts.add(start, start);
        }
        if R::INDEX == ApiCall::INDEX {
            self.calls.add(start, end);
        }
    }

    /// A time near the beginning that no damaged record has.
    pub fn beginning(&self) -> i64 {
        [self.cpu, self.starts].into_iter().find(|it| !it.is_empty()).map_or(0, |it| it.first)
    }

    /// The end of a range that never ended.
    pub fn end(&self) -> i64 {
        if self.last_end > self.last_sign().saturating_add(DAY_NS) { self.last_sign() } else { self.last_end }
    }

    /// The last time at which anything is known to have been recorded.
    fn last_sign(&self) -> i64 {
        if self.starts.is_empty() || self.is_misplaced(self.starts.last, self.starts.last) {
            self.cpu.last.max(self.beginning())
        } else {
            self.cpu.last.max(self.starts.last)
        }
    }

    /// Whether work lies far from every call, or has the 0 that stands for an unknown time.
    pub fn is_misplaced(&self, start: i64, end: i64) -> bool {
        if self.calls.is_empty() {
            return start == 0 && self.beginning() > DAY_NS;
        }
        let is_unknown = start == 0 && self.calls.first > if end == 0 { 0 } else { SECOND_NS };
        is_unknown || start < self.calls.first - HOUR_NS || start > self.calls.last + DAY_NS
    }
}

/// Finds the work that outlasts both the trace and later work of its own stream.
pub struct Overruns {
    limit: i64,
    /// By device and stream, the start, end and correlation id of the last work that ended in time.
    latest: HashMap<(u32, u32), (i64, i64, u32)>,
}

impl Overruns {
    pub fn new(bounds: &Bounds) -> Self {
        Self { limit: bounds.last_sign().saturating_add(OVERLAP_NS), latest: HashMap::default() }
    }

    /// Work for which this is false must wait for [`Self::is_overrun`], until the rest has been seen.
    pub fn ends_in_time(&mut self, row: &impl GpuWork, start: i64, end: i64) -> bool {
        if end > self.limit {
            return false;
        }
        let own = (start, end, row.correlation());
        let latest = self.latest.entry((row.span().0, row.stream())).or_insert(own);
        *latest = own.max(*latest);
        true
    }

    /// The branches of one graph may share a stream, and they share an id.
    pub fn is_overrun(&self, row: &impl GpuWork, start: i64, end: i64) -> bool {
        self.latest.get(&(row.span().0, row.stream())).is_some_and(|&(later_start, later_end, id)| {
            later_start > start && later_end + OVERLAP_NS < end && id != row.correlation()
        })
    }
}
