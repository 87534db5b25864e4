//! Which call launched each piece of GPU work, and what GPU work each range launched.
//!
//! [`warplight_report::ownership`] has the rule for which ranges own a launch. Ids and threads mean
//! something only within a process, so everything here is about one. Memory is about 32 bytes for each call, operation and range.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use warplight_core::select;
use warplight_core::tables::labels::Style;
use warplight_core::tables::{ApiCall, Operation, Range, Select, Stream, Texts};
use warplight_report::ownership::Autograd;
use warplight_report::{Process, Report, Result};

use crate::numbering::Numbering;

/// Work can seem to start before its call, since the GPU has a clock of its own. Between two calls
/// with one id, the later must be this many times nearer to be chosen.
const LATE_CALL_PENALTY: u64 = 1000;
/// How many levels up a range looks for another of its name.
const RECURSION_REACH: usize = 256;
/// A range gets its share on at most this many streams, or on as many as keep all the shares under this many for
/// each event. Otherwise deep nesting and many streams would multiply.
const SHARES_AN_EVENT: usize = 8;

/// The outermost call with a correlation id: a runtime call, and not the driver call inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub start_ns: i64,
    pub end_ns: i64,
    pub thread: u32,
    pub correlation: u32,
    /// An `id` among the process's stacks.
    pub stack: Option<u32>,
}

impl Call {
    #[inline]
    pub fn new(start_ns: i64, duration_ns: i64, thread: u32, correlation: u32) -> Self {
        Self { start_ns, end_ns: start_ns.saturating_add(duration_ns), thread, correlation, stack: None }
    }

    fn columns() -> Select<ApiCall, impl Fn(&ApiCall) -> Self> {
        select!(ApiCall { start_ns, duration_ns, thread, correlation, stack } =>
            Self { stack, ..Self::new(start_ns, duration_ns, thread, correlation) })
    }

    /// Whether the other is this call, or one made inside it.
    fn encloses(&self, other: &Self) -> bool {
        self.correlation == other.correlation
            && self.start_ns <= other.start_ns
            && other.end_ns <= self.end_ns
    }
}

/// The calls of a process that GPU work can be traced back to.
#[derive(Default)]
pub struct Launches {
    /// By id, then start.
    calls: Vec<Call>,
    /// Where the last search ended. The next is usually close by, which spares it a cache miss at each step.
    last: AtomicUsize,
}

impl Launches {
    pub fn of(report: &Report, process: &Process) -> Result<Self> {
        let mut calls = Vec::new();
        report.scan_process(process, Call::columns(), |batch| calls.extend(batch.rows()))?;
        Ok(Self::new(calls))
    }

    /// With the calls that a filter drops too.
    pub fn unfiltered(report: &Report, process: &Process) -> Result<Self> {
        let mut calls = Vec::new();
        report.scan_unfiltered(process, Call::columns(), |batch| calls.extend(batch.rows()))?;
        Ok(Self::new(calls))
    }

    pub(crate) fn new(mut calls: Vec<Call>) -> Self {
        // Id 0 stands for none.
        calls.retain(|call| call.correlation != 0);
        // A driver call's record mostly comes just before that of the runtime call around it. Without
        // the inner ones, a thread's calls are already in order, and the sort has little to do.
        calls.dedup_by(|next, kept| {
            if next.encloses(kept) && !kept.encloses(next) {
                *kept = *next;
            }
            kept.encloses(next)
        });
        calls.sort_by_key(|call| (call.correlation, call.start_ns, Reverse(call.end_ns)));
        calls.dedup_by(|next, kept| next.correlation == kept.correlation && next.start_ns <= kept.end_ns);
        calls.shrink_to_fit();
        Self { calls, last: AtomicUsize::default() }
    }

    #[inline]
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// The place in [`Self::calls`] of the call with this id that led to something that started at
    /// this time. Ids are 32 bits and wrap, so a long run has several calls with each.
    #[inline]
    pub fn find(&self, correlation: u32, start_ns: i64) -> Option<usize> {
        const NEAR: usize = 16;
        let is_before = |call: &Call| (call.correlation, call.start_ns) <= (correlation, start_ns);
        let from = self.last.load(Relaxed).saturating_sub(NEAR);
        let after = match self.calls.get(from..from + 2 * NEAR) {
            Some(near @ [first, .., last]) if is_before(first) && !is_before(last) => {
                from + near.partition_point(is_before)
            }
            _ => self.calls.partition_point(is_before),
        };
        self.last.store(after, Relaxed);
        let distance = |&place: &usize| {
            let penalty = if place == after { LATE_CALL_PENALTY } else { 1 };
            self.calls[place].start_ns.abs_diff(start_ns).saturating_mul(penalty)
        };
        (after.saturating_sub(1)..self.calls.len().min(after + 1))
            .filter(|&place| self.calls[place].correlation == correlation)
            .min_by_key(distance)
    }

    /// The stack of some work: that of its capture in a graph, or else that of its call.
    pub fn stack_of(&self, operation: &Operation) -> Option<u32> {
        operation.stack.or_else(|| self.call_of(operation)?.stack)
    }

    /// The call that launched an operation, if it was recorded.
    pub fn call_of(&self, operation: &Operation) -> Option<&Call> {
        self.find(operation.correlation, operation.start_ns).map(|place| &self.calls[place])
    }
}

/// GPU work from its first start to its last end, gaps included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub start_ns: i64,
    pub end_ns: i64,
    pub operations: u64,
}

impl Extent {
    pub fn with(self, other: Self) -> Self {
        Self {
            start_ns: self.start_ns.min(other.start_ns),
            end_ns: self.end_ns.max(other.end_ns),
            operations: self.operations + other.operations,
        }
    }
}

/// A range that launched GPU work.
#[derive(Debug, PartialEq, Eq)]
pub struct Projected<'a, T> {
    pub tag: T,
    pub start_ns: i64,
    pub end_ns: i64,
    /// How many push/pop ranges of its thread and domain enclose it. 0 for a start/end range.
    pub level: u32,
    /// The ranges one level below it, whether they launched work or not.
    pub children: u32,
    /// A range with the same tag encloses it.
    pub is_recursive: bool,
    pub gpu: Extent,
    /// The share of each stream that it used, in order. Of very many, those that it used last.
    pub streams: &'a [(Stream, Extent)],
}

/// Visits each range that launched GPU work, in no particular order. `tag` sees every range first, and
/// gives what the caller wants to know of it later: keep that small, such as a `u32`.
pub fn project<T: Copy + Eq>(
    report: &Report,
    process: &Process,
    launches: &Launches,
    mut tag: impl FnMut(&Texts, &Range) -> T,
    visit: impl FnMut(Projected<'_, T>),
) -> Result<()> {
    let mut join = Join::new(launches, report.autograd(process)?);
    report.scan_operations(process, |operation| join.add_operation(&operation))?;
    if !join.work.is_empty() {
        let mut domains: HashMap<Box<str>, usize> = HashMap::default();
        report.scan_whole::<Range>(process, |batch| {
            for range in &batch.rows {
                let (name, next) = (&batch.texts[range.domain], domains.len());
                let domain =
                    domains.get(name).copied().unwrap_or_else(|| *domains.entry(name.into()).or_insert(next));
                join.add_range(range, domain, tag(&batch.texts, range));
            }
        })?;
        join.finish(visit);
    }
    Ok(())
}

struct Work {
    start_ns: i64,
    end_ns: i64,
    call: u32,
    /// Whose ranges own it. Work that two threads own is listed twice.
    thread: u32,
    stream: u32,
}

struct Span<T> {
    start_ns: i64,
    end_ns: i64,
    stack: u32,
    level: u32,
    children: u32,
    is_recursive: bool,
    tag: T,
}

struct Join<'a, T> {
    launches: &'a Launches,
    autograd: Autograd,
    work: Vec<Work>,
    spans: Vec<Span<T>>,
    streams: Numbering<Stream>,
    /// A thread, and the domain of its push/pop ranges or `None` for its start/end ranges.
    stacks: Numbering<(u32, Option<usize>)>,
}

impl<'a, T: Copy + Eq> Join<'a, T> {
    fn new(launches: &'a Launches, autograd: Autograd) -> Self {
        let (streams, stacks) = Default::default();
        Self { launches, autograd, work: Vec::new(), spans: Vec::new(), streams, stacks }
    }

    fn add_operation(&mut self, &Operation { start_ns, end_ns, stream, correlation, .. }: &Operation) {
        if let Some(call) = self.launches.find(correlation, start_ns) {
            let (own, stream) = (self.launches.calls[call].thread, self.streams.number(stream));
            for thread in [Some(own), self.autograd.waiter_of(own)].into_iter().flatten() {
                self.work.push(Work { start_ns, end_ns, call: call as u32, thread, stream });
            }
        }
    }

    fn add_range(&mut self, range: &Range, domain: usize, tag: T) {
        let stack = self.stacks.number((range.thread, (range.style == Style::PushPop).then_some(domain)));
        let (start_ns, end_ns) = (range.start_ns, range.start_ns.saturating_add(range.duration_ns));
        self.spans.push(Span {
            start_ns,
            end_ns,
            stack,
            level: range.depth,
            children: 0,
            is_recursive: false,
            tag,
        });
    }

    /// Works out levels from the times. A recorded depth only orders ranges whose times are equal,
    /// since it also counts ranges that a window or a filter has left out.
    fn nest(&mut self) {
        let spans = &mut self.spans;
        spans.sort_unstable_by_key(|span| (span.stack, span.start_ns, Reverse(span.end_ns), span.level));
        let mut open: Vec<usize> = Vec::new();
        for place in 0..spans.len() {
            let Span { stack, end_ns, .. } = spans[place];
            while open.pop_if(|outer| spans[*outer].stack != stack || spans[*outer].end_ns < end_ns).is_some()
            {
            }
            spans[place].level = open.len() as u32;
            let mut ancestors = open.iter().rev().take(RECURSION_REACH);
            spans[place].is_recursive = ancestors.any(|&outer| spans[outer].tag == spans[place].tag);
            if let Some(&parent) = open.last() {
                spans[parent].children += 1;
            }
            let (_, push_pop_domain) = self.stacks.values[stack as usize];
            if push_pop_domain.is_some() {
                open.push(place);
            }
        }
    }

    /// Sweeps each thread's launches in order, and answers for each range when its end is reached.
    fn finish(mut self, mut visit: impl FnMut(Projected<'_, T>)) {
        self.nest();
        let call = |work: &Work| &self.launches.calls[work.call as usize];
        let thread = |span: &Span<T>| self.stacks.values[span.stack as usize].0;
        self.work.sort_unstable_by_key(|work| (work.thread, call(work).start_ns));
        self.spans.sort_unstable_by_key(|span| (thread(span), span.end_ns));
        let (mut sweep, mut streams) = (Sweep::default(), Vec::new());
        let max_streams = SHARES_AN_EVENT * (self.work.len() + self.spans.len()) / self.spans.len().max(1);
        let mut merged = (self.streams.values.len() > max_streams).then(Sweep::default);
        for span in &self.spans {
            let is_due = |work: &&Work| (work.thread, call(work).start_ns) < (thread(span), span.end_ns);
            while self.work.get(sweep.passed as usize).filter(is_due).is_some() {
                sweep.pass(&self.work, self.work[sweep.passed as usize].stream);
                if let Some(merged) = &mut merged {
                    merged.pass(&self.work, 0);
                }
            }
            let first = self.work[..sweep.passed as usize]
                .partition_point(|work| (work.thread, call(work).start_ns) < (thread(span), span.start_ns));
            streams.clear();
            streams.extend(
                sweep
                    .since(first as u32, &self.work)
                    .take(max_streams)
                    .map(|(stream, extent)| (self.streams.values[stream], extent)),
            );
            streams.sort_unstable_by_key(|&(stream, _)| stream);
            let whole = match &merged {
                Some(merged) => merged.since(first as u32, &self.work).next().map(|(_, extent)| extent),
                None => streams.iter().map(|&(_, extent)| extent).reduce(Extent::with),
            };
            if let Some(gpu) = whole {
                let &Span { start_ns, end_ns, level, children, is_recursive, tag, .. } = span;
                visit(Projected {
                    tag,
                    start_ns,
                    end_ns,
                    level,
                    children,
                    is_recursive,
                    gpu,
                    streams: &streams,
                });
            }
        }
    }
}

/// The work passed so far, arranged so that any suffix of it is summed up in logarithmic time a
/// stream, however many ranges overlap. Everything is named by its place in the sorted work.
#[derive(Default)]
struct Sweep {
    passed: u32,
    streams: Vec<Passed>,
    /// Each stream, by its latest work.
    latest: BTreeMap<u32, usize>,
}

#[derive(Default)]
struct Passed {
    all: Vec<u32>,
    /// The work that starts before all that follows it.
    first_to_start: Vec<u32>,
    /// The work that ends after all that follows it.
    last_to_end: Vec<u32>,
}

impl Sweep {
    fn pass(&mut self, work: &[Work], stream: u32) {
        let (place, new) = (self.passed, &work[self.passed as usize]);
        self.passed += 1;
        self.streams.resize_with(self.streams.len().max(stream as usize + 1), Passed::default);
        let Passed { all, first_to_start, last_to_end } = &mut self.streams[stream as usize];
        if let Some(previous) = all.last() {
            self.latest.remove(previous);
        }
        self.latest.insert(place, stream as usize);
        while first_to_start.pop_if(|old| work[*old as usize].start_ns >= new.start_ns).is_some() {}
        while last_to_end.pop_if(|old| work[*old as usize].end_ns <= new.end_ns).is_some() {}
        [all, first_to_start, last_to_end].into_iter().for_each(|places| places.push(place));
    }

    fn since(&self, first: u32, work: &[Work]) -> impl Iterator<Item = (usize, Extent)> {
        self.latest.range(first..).rev().map(move |(_, &stream)| {
            let Passed { all, first_to_start, last_to_end } = &self.streams[stream];
            let skipped = |places: &[u32]| places.partition_point(|&place| place < first);
            let head = |places: &[u32]| &work[places[skipped(places)] as usize];
            let operations = (all.len() - skipped(all)) as u64;
            (
                stream,
                Extent {
                    start_ns: head(first_to_start).start_ns,
                    end_ns: head(last_to_end).end_ns,
                    operations,
                },
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use warplight_report::ownership::holds;

    use super::*;

    fn call(correlation: u32, thread: u32, start_ns: i64, end_ns: i64) -> Call {
        Call { start_ns, end_ns, thread, correlation, stack: None }
    }

    fn range(thread: u32, start_ns: i64, duration_ns: i64, style: Style) -> Range {
        Range { start_ns, duration_ns, thread, style, ..Range::default() }
    }

    #[test]
    fn work_finds_the_outer_call_of_its_own_round_of_ids() {
        let (first, second) = (call(5, 1, 100, 200), call(5, 2, 9_000_000, 9_000_100));
        let launches = Launches::new(vec![second, call(5, 1, 120, 180), call(0, 1, 0, 10), first]);
        let found = |id, start| launches.find(id, start).map(|place| launches.calls[place]);
        assert_eq!([90, 150, 8_000_000].map(|start| found(5, start)), [Some(first); 3]);
        assert_eq!([8_999_990, 9_500_000].map(|start| found(5, start)), [Some(second); 2]);
        assert_eq!([found(0, 5), found(4, 150), found(6, 150)], [None; 3]);
    }

    #[test]
    fn only_the_outer_call_is_kept_wherever_its_record_lies() {
        let (outer, inner, other) = (call(5, 1, 100, 200), call(5, 1, 120, 180), call(6, 2, 130, 140));
        for calls in [[inner, outer, other], [outer, inner, other], [inner, other, outer]] {
            assert_eq!(Launches::new(calls.to_vec()).calls(), [outer, other]);
        }
    }

    #[test]
    fn levels_and_children_count_push_pop_ranges_of_one_domain() {
        let launches = Launches::new(vec![call(1, 1, 12, 13)]);
        let mut join = Join::new(&launches, Autograd::default());
        join.add_operation(&Operation {
            start_ns: 50,
            end_ns: 60,
            stream: Stream { device: 0, id: 7 },
            correlation: 1,
            stack: None,
        });
        join.add_range(&Range { depth: 2, ..range(1, 10, 10, Style::PushPop) }, 0, "inner");
        join.add_range(&Range { depth: 1, ..range(1, 10, 10, Style::PushPop) }, 0, "middle");
        join.add_range(&range(1, 20, 10, Style::PushPop), 0, "idle");
        join.add_range(&range(1, 0, 40, Style::PushPop), 0, "outer");
        join.add_range(&range(1, 11, 5, Style::PushPop), 1, "library");
        join.add_range(&range(1, 11, 5, Style::StartEnd), 0, "request");
        let mut found = Vec::new();
        join.finish(|range| found.push((range.tag, range.level, range.children)));
        found.sort_unstable();
        assert_eq!(
            found,
            [("inner", 2, 0), ("library", 0, 0), ("middle", 1, 1), ("outer", 0, 2), ("request", 0, 0)]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn the_sweep_gives_what_the_definition_does(
            work in prop::collection::vec((0_u32..30, 0_u32..3, 0_i64..400, 0_i64..50), 0..60),
            ranges in prop::collection::vec((0_u32..3, 0_i64..300, 0_i64..150), 0..30),
        ) {
            let call_of = |id: u32| call(id, id % 2, i64::from(id) * 10, i64::from(id) * 10 + 5);
            let launches = Launches::new((0..25).map(call_of).collect());
            let mut join = Join::new(&launches, Autograd::new(vec![1], 2));
            for &(correlation, id, start_ns, length) in &work {
                join.add_operation(&Operation { start_ns, end_ns: start_ns + length, stream: Stream { device: 0, id }, correlation, stack: None });
            }
            for (place, &(thread, start, length)) in ranges.iter().enumerate() {
                join.add_range(&range(thread, start, length, Style::StartEnd), 0, place);
            }
            let mut found = vec![(None, Vec::new()); ranges.len()];
            join.finish(|range| found[range.tag] = (Some(range.gpu), range.streams.to_vec()));
            for (&(thread, start, length), found) in ranges.iter().zip(found) {
                let extent = |stream: Option<u32>| {
                    let inside = |call: Call| (call.thread == thread || (call.thread, thread) == (1, 2)) && holds((start, start + length), call.start_ns);
                    let own = || work.iter().filter(|work| (1..25).contains(&work.0) && inside(call_of(work.0)) && stream.is_none_or(|id| id == work.1));
                    Some(Extent {
                        start_ns: own().map(|work| work.2).min()?,
                        end_ns: own().map(|work| work.2 + work.3).max()?,
                        operations: own().count() as u64,
                    })
                };
                let streams = (0..3).filter_map(|id| Some((Stream { device: 0, id }, extent(Some(id))?))).collect();
                prop_assert_eq!(found, (extent(None), streams));
            }
        }
    }
}
