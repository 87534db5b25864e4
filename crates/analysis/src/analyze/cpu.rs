//! What a process's threads were doing at any moment: in which range, and held up in which call.

use std::cmp::Reverse;

use warplight_report::stacks::StackId;

use super::names::Name;
use super::sampled::{Rows, Sampled};
use super::stretches::Stretches;

/// Any other call is kept as [`Hold::Slow`] if it lasts this long.
pub const SLOW_CALL_NS: i64 = 100_000;
const NOWHERE: Name = Name::MAX;

/// Why a CUDA call can hold its thread up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Hold {
    /// It waits for the GPU: a synchronisation, or a copy that blocks.
    Sync,
    /// It allocates, frees or pins memory.
    Allocation,
    /// An asynchronous copy, until it is known whether its memory is pageable.
    AsyncCopy,
    /// It makes a stream wait for an event, and returns at once.
    StreamWait,
    Slow,
}

impl Hold {
    pub fn of(call: &str) -> Option<Self> {
        let verb = ["cuda", "cu", "hip"].into_iter().find_map(|prefix| call.strip_prefix(prefix))?;
        let begins = |words: &[&str]| words.iter().any(|word| verb.starts_with(word));
        let of_runtime =
            ["Malloc", "Free", "HostAlloc", "HostMalloc", "HostFree", "HostRegister", "HostUnregister"];
        let of_driver = ["MemAlloc", "MemFree", "MemHostAlloc", "MemHostRegister", "MemHostUnregister"];
        let virtual_memory = ["MemCreate", "MemRelease", "MemMap", "MemUnmap", "MemSetAccess"];
        match () {
            () if verb.contains("Synchronize") => Some(Self::Sync),
            () if verb.starts_with("Memcpy") && verb.contains("Async") => Some(Self::AsyncCopy),
            () if verb.starts_with("Memcpy") => Some(Self::Sync),
            () if begins(&of_runtime) || begins(&of_driver) || begins(&virtual_memory) => {
                Some(Self::Allocation)
            }
            () => begins(&["StreamWaitEvent", "StreamWaitValue"]).then_some(Self::StreamWait),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub start: i64,
    pub end: i64,
    pub call: Name,
    pub hold: Hold,
    pub stack: StackId,
}

/// A range.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub name: Name,
    pub is_operator: bool,
    /// It says only which step it is, and nothing of what the CPU does.
    pub is_profiler_step: bool,
    /// Both its ends were seen.
    pub is_whole: bool,
}

/// The innermost range from each moment on.
#[derive(Default)]
pub struct Innermost(Vec<(i64, Name)>);

impl Innermost {
    /// The spans come in order of start, outer ones first.
    fn of<'a>(spans: impl Iterator<Item = &'a Span> + Clone) -> Self {
        let mut edges = Self(Vec::with_capacity(2 * spans.clone().count()));
        let mut open: Vec<&Span> = Vec::new();
        for next in spans.map(Some).chain([None]) {
            while let Some(ended) = open.pop_if(|span| next.is_none_or(|next| span.end <= next.start)) {
                // Start/end ranges need not nest, so those below may have ended first.
                while open.pop_if(|span| span.end <= ended.end).is_some() {}
                edges.set(ended.end, open.last().map_or(NOWHERE, |span| span.name));
            }
            if let Some(span) = next {
                edges.set(span.start, span.name);
                open.push(span);
            }
        }
        edges
    }

    fn set(&mut self, from: i64, name: Name) {
        self.0.pop_if(|last| last.0 == from);
        self.0.push((from, name));
    }

    pub fn at(&self, time: i64) -> Option<Name> {
        let after = self.0.partition_point(|edge| edge.0 <= time);
        self.0[..after].last().map(|edge| edge.1).filter(|&name| name != NOWHERE)
    }

    /// Cuts a stretch of time into pieces, each with its range.
    pub fn split(&self, mut from: i64, to: i64, visit: &mut dyn FnMut(Option<Name>, i64, i64)) {
        let mut next = self.0.partition_point(|edge| edge.0 <= from);
        while from < to {
            let until = self.0.get(next).map_or(to, |edge| edge.0.min(to));
            visit(self.0[..next].last().map(|edge| edge.1).filter(|&name| name != NOWHERE), from, until);
            (from, next) = (until, next + 1);
        }
    }
}

#[derive(Default)]
pub struct Thread {
    /// In order, and apart from each other.
    pub stalls: Vec<Stall>,
    /// When it told some stream to wait, in order.
    pub stream_waits: Vec<i64>,
    /// By name, then start.
    pub spans: Vec<Span>,
    pub phases: Innermost,
    pub operators: Innermost,
    profiler_steps: Innermost,
    /// The first and last number of each phase that has one in its name or payload, by name and start.
    pub counters: Vec<(Name, i64, [u32; 2])>,
    /// For an autograd thread, the one that waits for it.
    pub waiter: Option<usize>,
    /// The id of the thread whose samples say what this one waits for: its own, but for an autograd thread.
    pub sampled_as: u32,
}

impl Thread {
    /// Keeps a runtime call, and not the driver call inside it.
    pub fn order_calls(&mut self) {
        self.stalls.sort_unstable_by_key(|stall| (stall.start, Reverse(stall.end), stall.hold, stall.call));
        self.stalls.dedup_by(|next, kept| next.start < kept.end || next.start == kept.start);
        self.stream_waits.sort_unstable();
    }

    pub fn order_ranges(&mut self) {
        self.spans.sort_unstable_by_key(|span| (span.start, Reverse(span.end), span.name));
        self.phases =
            Innermost::of(self.spans.iter().filter(|span| !span.is_operator && !span.is_profiler_step));
        self.profiler_steps = Innermost::of(self.spans.iter().filter(|span| span.is_profiler_step));
        self.counters.sort_unstable();
        self.operators = Innermost::of(self.spans.iter().filter(|span| span.is_operator));
        self.spans.sort_unstable_by_key(|span| (span.name, span.start, Reverse(span.end)));
    }

    pub fn counters_of(&self, span: &Span) -> Option<[u32; 2]> {
        let place = self.counters.binary_search_by_key(&(span.name, span.start), |it| (it.0, it.1));
        place.ok().map(|place| self.counters[place].2)
    }

    /// From its first range's start to its last one's end.
    pub fn extent(&self) -> Option<(i64, i64)> {
        Some((self.spans.iter().map(|it| it.start).min()?, self.spans.iter().map(|it| it.end).max()?))
    }

    /// The instances of each range.
    pub fn ranges(&self) -> impl Iterator<Item = &[Span]> {
        self.spans.chunk_by(|a, b| a.name == b.name)
    }

    /// Cuts a stretch of time into pieces, each with the call that held the thread up, if any did.
    pub fn split(&self, mut from: i64, to: i64, mut visit: impl FnMut(Option<&Stall>, i64, i64)) {
        let mut stalls =
            self.stalls[self.stalls.partition_point(|stall| stall.end <= from)..].iter().peekable();
        while from < to {
            let inside = stalls.next_if(|stall| stall.start <= from);
            let until =
                inside.map_or_else(|| stalls.peek().map_or(to, |next| next.start), |stall| stall.end).min(to);
            visit(inside, from, until);
            from = until;
        }
    }
}

#[derive(Default)]
pub struct Cpu {
    /// Its communication kernels, whose times count from the epoch, and when the recording began.
    pub collectives: Vec<warplight_report::collectives::CollectiveKernel>,
    pub origin_ns: i64,
    pub threads: Vec<Thread>,
    /// The place of the thread whose phases cover most time.
    pub main: Option<usize>,
    pub launches: u64,
    /// When the launches that have no record of their work were made, in order.
    pub without_record: Vec<i64>,
    /// Set if a filter names ranges: when the process is inside one.
    pub in_ranges: Option<Stretches>,
    /// A stream and when it was told to wait, in order. Not every trace says which stream it was.
    pub stream_waits: Vec<(u32, i64)>,
    /// The stretches between capture windows, in order.
    pub holes: Vec<(i64, i64)>,
    pub sampled: Sampled,
}

impl Cpu {
    pub fn find_main(&mut self) {
        let covered = |thread: &Thread| {
            let named = thread.phases.0.windows(2).filter(|pair| pair[0].1 != NOWHERE);
            named.map(|pair| pair[1].0 - pair[0].0).sum::<i64>()
        };
        let threads = self.threads.iter().map(covered).enumerate().filter(|&(_, time)| time > 0);
        self.main = threads.max_by_key(|&(_, time)| time).map(|(thread, _)| thread);
    }

    /// Cuts a stretch of a thread's time into pieces by phase. An autograd thread takes the phases of the
    /// one that waits for it, and a thread with no ranges those of the main one. Outside any, an operator
    /// will do, and last of all PyTorch's step.
    pub fn whereabouts(
        &self,
        thread: usize,
        from: i64,
        to: i64,
        mut visit: impl FnMut(Option<Name>, i64, i64),
    ) {
        let own = &self.threads[thread];
        let waiter =
            &self.threads[own.waiter.or(self.main.filter(|_| own.spans.is_empty())).unwrap_or(thread)];
        split_by_first(
            &[&own.phases, &waiter.phases, &own.operators, &waiter.profiler_steps],
            from,
            to,
            &mut visit,
        );
    }

    /// The phase and the operator that a thread is in.
    pub fn site(&self, thread: usize, time: i64) -> [Option<Name>; 2] {
        let own = &self.threads[thread];
        [own.phases.at(time).or_else(|| self.threads[own.waiter?].phases.at(time)), own.operators.at(time)]
    }

    pub fn samples_of(&self, thread: usize) -> Option<&Rows> {
        self.sampled.threads.get(&self.threads[thread].sampled_as)
    }

    /// The first launch with no record between two times.
    pub fn first_without_record(&self, after: i64, before: i64) -> Option<i64> {
        let later = &self.without_record[self.without_record.partition_point(|&time| time <= after)..];
        later.first().copied().filter(|&time| time < before)
    }

    pub fn has_hole_in(&self, from: i64, to: i64) -> bool {
        self.holes.get(self.holes.partition_point(|hole| hole.0 < from)).is_some_and(|hole| hole.0 < to)
    }

    /// Whether a stream was told to wait between two launches, the second of them by this thread.
    pub fn told_to_wait(&self, stream: u32, thread: usize, after: i64, until: i64) -> bool {
        if self.stream_waits.is_empty() {
            let waits = &self.threads[thread].stream_waits;
            return waits.get(waits.partition_point(|&time| time < after)).is_some_and(|&time| time <= until);
        }
        let first = self.stream_waits.partition_point(|&wait| wait < (stream, after));
        self.stream_waits.get(first).is_some_and(|&wait| wait <= (stream, until))
    }
}

/// Gives each moment to the first of `layers` that has a range then.
fn split_by_first(layers: &[&Innermost], from: i64, to: i64, visit: &mut dyn FnMut(Option<Name>, i64, i64)) {
    let Some((first, others)) = layers.split_first() else { return visit(None, from, to) };
    if first.0.is_empty() {
        return split_by_first(others, from, to, visit);
    }
    first.split(from, to, &mut |name, from, to| match name {
        Some(_) => visit(name, from, to),
        None => split_by_first(others, from, to, visit),
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn calls_are_told_apart_by_name() {
        let calls =
            ["cudaMemcpy", "cuMemcpyDtoHAsync_v2", "cuCtxSynchronize", "cudaFreeHost", "cudaMemsetAsync"];
        let holds = [Some(Hold::Sync), Some(Hold::AsyncCopy), Some(Hold::Sync), Some(Hold::Allocation), None];
        assert_eq!(calls.map(Hold::of), holds);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn the_innermost_range_is_the_open_one_that_began_last(ranges in prop::collection::vec((0_i64..60, 0_i64..30), 0..12)) {
            let span = |(name, &(start, length)): (usize, &(i64, i64))| {
                Span { start, end: start + length, name: name as Name, is_operator: false, is_profiler_step: false, is_whole: true }
            };
            let mut thread = Thread { spans: ranges.iter().enumerate().map(span).collect(), ..Thread::default() };
            thread.order_ranges();
            let mut found = Vec::new();
            thread.phases.split(0, 100, &mut |name, from, to| found.extend((from..to).map(|_| name)));
            let open = |time: i64| {
                let open = thread.spans.iter().filter(|span| (span.start..span.end).contains(&time));
                open.max_by_key(|span| (span.start, Reverse(span.end), span.name)).map(|span| span.name)
            };
            prop_assert_eq!(found, (0..100).map(open).collect::<Vec<_>>());
        }
    }
}
