//! Telling records whose times cannot be true. One such record would swamp every total.

use foldhash::HashMap;
use warplight_core::names::is_launch;
use warplight_core::tables::{ApiCall, GpuWork, MAX_STREAM_OVERLAP_NS, Row, Shape, Stream};

const SECOND_NS: i64 = 1_000_000_000;
const HOUR_NS: i64 = 3600 * SECOND_NS;
const DAY_NS: i64 = 24 * HOUR_NS;
/// Work is far from the CPU's events if it is a second away, and this many times their length.
const FAR_LENGTHS: i64 = 10;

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
    /// Of the CPU's events that start at 0, and of the calls among them. They are in no other extent
    /// unless they are believed.
    at_zero: [Extent; 2],
}

impl Bounds {
    pub fn new() -> Self {
        let none = Extent::EMPTY;
        Self { cpu: none, calls: none, starts: none, last_end: i64::MIN, at_zero: [none; 2] }
    }

    pub fn add<R: Row>(&mut self, start: i64, end: i64) {
        self.last_end = self.last_end.max(end);
        let [cpu, calls] = match start {
            0 => self.at_zero.each_mut(),
            _ => [&mut self.cpu, &mut self.calls],
        };
        if R::TABLE.shape != Shape::GpuWork {
            cpu.add(start, end);
        } else if start != 0 {
            self.starts.add(start, start);
        }
        if R::INDEX == ApiCall::INDEX {
            calls.add(start, end);
        }
    }

    /// Once all are added, says whether the CPU's events that start at 0 are believed. That time stands for
    /// an unknown one if everything else is over an hour later.
    pub fn settle_zeros(&mut self) -> bool {
        let ([cpu, calls], others) = (self.at_zero, self.cpu.first.min(self.starts.first));
        let is_believed = others == i64::MAX || others <= cpu.last.max(0) + HOUR_NS;
        if is_believed {
            self.cpu.add(cpu.first, cpu.last);
            self.calls.add(calls.first, calls.last);
        }
        is_believed
    }

    /// The times near the CPU's events. Unset if no GPU work lies outside them, or if all of it lies before
    /// or after the CPU's events, as when the GPU has another clock.
    pub fn plausible_times(&self) -> Option<Extent> {
        if self.calls.is_empty() || self.starts.last < self.cpu.first || self.starts.first > self.cpu.last {
            return None;
        }
        let margin = (self.cpu.last - self.cpu.first).saturating_mul(FAR_LENGTHS).max(SECOND_NS);
        let (first, last) = (self.cpu.first.saturating_sub(margin), self.cpu.last.saturating_add(margin));
        (self.starts.first < first || self.last_end > last).then_some(Extent { first, last })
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

/// Finds the work that is far from the CPU's events, and that its process's calls contradict.
pub struct Strays {
    plausible: Extent,
    /// The least and greatest correlation id of the launches.
    ids: Option<(u32, u32)>,
    /// The whole device was waited for after the last launch.
    ends_with_sync: bool,
}

impl Strays {
    pub fn new(plausible: Extent) -> Self {
        Self { plausible, ids: None, ends_with_sync: false }
    }

    /// Calls come in order of start.
    pub fn add_call(&mut self, name: &str, id: u32) {
        if is_launch(name) {
            self.ids = Some(self.ids.map_or((id, id), |(least, most)| (least.min(id), most.max(id))));
            self.ends_with_sync = false;
        } else if name.contains("DeviceSynchronize") || name.contains("CtxSynchronize") {
            self.ends_with_sync = true;
        }
    }

    pub fn is_stray(&self, row: &impl GpuWork, start: i64, end: i64) -> bool {
        let id = row.operation().correlation;
        let was_launched_later =
            id != 0 && self.ids.is_some_and(|(least, most)| (least..=most).contains(&id));
        start < self.plausible.first && was_launched_later || end > self.plausible.last && self.ends_with_sync
    }
}

/// Finds the work that outlasts both the trace and later work of its own stream.
pub struct Overruns {
    limit: i64,
    /// By device and stream, the start, end and correlation id of the last work that ended in time.
    latest: HashMap<Stream, (i64, i64, u32)>,
}

impl Overruns {
    pub fn new(bounds: &Bounds) -> Self {
        Self { limit: bounds.last_sign().saturating_add(MAX_STREAM_OVERLAP_NS), latest: HashMap::default() }
    }

    /// Work for which this is false must wait for [`Self::is_overrun`], until the rest has been seen.
    pub fn ends_in_time(&mut self, row: &impl GpuWork, start: i64, end: i64) -> bool {
        if end > self.limit {
            return false;
        }
        let own = (start, end, row.operation().correlation);
        let latest = self.latest.entry(row.operation().stream).or_insert(own);
        *latest = own.max(*latest);
        true
    }

    /// The branches of one graph may share a stream, and they share an id.
    pub fn is_overrun(&self, row: &impl GpuWork, start: i64, end: i64) -> bool {
        self.latest.get(&row.operation().stream).is_some_and(|&(later_start, later_end, id)| {
            later_start > start
                && later_end + MAX_STREAM_OVERLAP_NS < end
                && id != row.operation().correlation
        })
    }
}
