//! One thread's NVTX state, and the records that its calls leave.

use warplight_log::Stream;
use warplight_log::format::Status;
use warplight_log::records::{Body, End, Mark, Place, Pop, Push, Start, ThreadBegan, ThreadEnded};

use super::live::Ranges;
use super::windowing::{Unlogged, UnloggedPushes};
use super::{Event, registry, strings};
use crate::lock;
use crate::recorder::Recorder;

// Flags in a range id.
const BEGAN_UNLOGGED: u64 = 1 << 62;
const HOLDS_WINDOW: u64 = 1 << 61;
/// How many uses of registered strings may bring pages back before they are evicted again.
const USES_BETWEEN_EVICTIONS: u32 = 1 << 14;

pub struct Thread {
    pub recorder: &'static Recorder,
    stream: Stream,
    pub id: u64,
    /// By domain.
    stacks: Vec<Stack>,
    /// The count of window edges that this thread last saw.
    edges: u32,
    string_uses: u32,
    /// In a live log, this does all that follows in its own way.
    live: Option<Box<Ranges>>,
}

#[derive(Default)]
struct Stack {
    depth: u32,
    unlogged: UnloggedPushes,
    /// The depths of the ranges that hold the window open.
    holding: Vec<u32>,
}

impl Thread {
    /// A forked child keeps only the depths of its parent's open ranges. The ranges are the parent's.
    pub fn begin(recorder: &'static Recorder, id: u64, name: &[u8], parent: Option<&Self>) -> Self {
        let inherited = parent.iter().flat_map(|parent| &parent.stacks);
        let stacks = inherited.map(|stack| Stack { depth: stack.depth, ..Stack::default() }).collect();
        let mut stream = recorder.take_stream();
        let live = Ranges::new(recorder, id, name, parent.and_then(|parent| parent.live.as_deref()));
        if live.is_none() {
            stream.append(0, &ThreadBegan { thread: id }, name);
        }
        Self { recorder, stream, id, stacks, edges: 0, string_uses: 0, live: live.map(Box::new) }
    }

    pub fn end(mut self) {
        if let Some(live) = self.live.take() {
            live.end_thread(&mut self.stream);
        } else {
            self.wanted();
            self.log(0, Event::default(), |ticks| ThreadEnded { ticks });
        }
        self.recorder.give_back(self.stream);
    }

    #[inline(always)]
    pub fn push(&mut self, domain: u32, event: Event<'_>) -> i32 {
        if let Some(live) = &mut self.live {
            return live.push(domain, event);
        }
        let holds = self.opens_window(domain, event.name);
        let wanted = self.wanted();
        let stack = self.stack(domain);
        let depth = stack.depth;
        stack.depth = depth.wrapping_add(1);
        if holds {
            stack.holding.push(depth);
        }
        if wanted {
            self.log(Place::new(domain, depth).0, event, |ticks| Push { ticks });
        } else if self.recorder.config.sources.nvtx {
            let push = self.unlogged(domain, depth, event);
            self.stack(domain).unlogged.push(push, event.name);
        }
        depth as i32
    }

    #[inline(always)]
    pub fn pop(&mut self, domain: u32) -> i32 {
        if let Some(live) = &mut self.live {
            return live.pop(&mut self.stream, domain);
        }
        let wanted = self.wanted();
        let stack = self.stack(domain);
        let Some(depth) = stack.depth.checked_sub(1) else {
            self.recorder.log.add(Status::Unmatched, wanted.into());
            return -1;
        };
        stack.depth = depth;
        let held = stack.holding.pop_if(|holder| *holder == depth).is_some();
        if wanted || !stack.unlogged.pop(depth) && self.recorder.config.sources.nvtx {
            self.log(Place::new(domain, depth).0, Event::default(), |ticks| Pop { ticks });
        }
        self.release_window(held);
        depth as i32
    }

    pub fn start(&mut self, domain: u32, event: Event<'_>) -> u64 {
        if let Some(live) = &mut self.live {
            return live.start(domain, event);
        }
        let holds = if self.opens_window(domain, event.name) { HOLDS_WINDOW } else { 0 };
        let id = registry::new_range_id();
        if self.wanted() {
            let thread = self.id;
            self.log(Place::new(domain, 0).0, event, |ticks| Start { ticks, id, thread });
            return id | holds;
        }
        if self.recorder.config.sources.nvtx {
            lock(&self.recorder.nvtx.unlogged).insert(id, self.unlogged(domain, 0, event), event.name);
        }
        id | holds | BEGAN_UNLOGGED
    }

    pub fn finish(&mut self, flagged_id: u64) {
        if let Some(live) = &mut self.live {
            return live.finish(&mut self.stream, flagged_id);
        }
        let id = flagged_id & !(BEGAN_UNLOGGED | HOLDS_WINDOW);
        self.wanted();
        if id != 0 && (flagged_id & BEGAN_UNLOGGED == 0 || self.log_unlogged_start(id)) {
            self.log(0, Event::default(), |ticks| End { ticks, id });
        }
        self.release_window(flagged_id & HOLDS_WINDOW != 0);
    }

    pub fn mark(&mut self, domain: u32, event: Event<'_>) {
        if let Some(live) = &mut self.live {
            return live.mark(&mut self.stream, domain, event);
        }
        if self.wanted() {
            self.log(Place::new(domain, 0).0, event, |ticks| Mark { ticks });
        }
    }

    #[inline]
    pub fn registered(&mut self, handle: usize) -> &'static [u8] {
        self.string_uses = self.string_uses.wrapping_add(1);
        if self.string_uses.is_multiple_of(USES_BETWEEN_EVICTIONS) {
            strings::evict();
        }
        strings::get(handle).unwrap_or_else(|| super::registry::unknown_string(self.recorder, handle))
    }

    pub fn log_all_waiting(&mut self) {
        self.wanted();
        let ids = lock(&self.recorder.nvtx.unlogged).ids();
        for id in ids {
            self.log_unlogged_start(id);
        }
    }

    #[inline(always)]
    fn log<B: Body>(&mut self, aux: u32, event: Event<'_>, body: impl FnOnce(u64) -> B) {
        let ticks = self.recorder.ticker.now();
        append(&mut self.stream, aux, event, &body(ticks));
        self.recorder.stamped(ticks);
    }

    #[inline(always)]
    fn stack(&mut self, domain: u32) -> &mut Stack {
        if domain as usize >= self.stacks.len() {
            self.stacks.resize_with(domain as usize + 1, Stack::default);
        }
        &mut self.stacks[domain as usize]
    }

    /// Whether to log now. If a window has opened since the last call, the waiting pushes go first.
    #[inline(always)]
    fn wanted(&mut self) -> bool {
        let edges = self.recorder.edges();
        if edges != self.edges {
            self.cross_edges(edges);
        }
        edges % 2 == 1 && self.recorder.config.sources.nvtx
    }

    #[cold]
    fn cross_edges(&mut self, edges: u32) {
        self.edges = edges;
        for stack in &mut self.stacks {
            stack.unlogged.drain(|push, event| {
                append(
                    &mut self.stream,
                    Place::new(push.domain, push.depth).0,
                    event,
                    &Push { ticks: push.ticks },
                );
            });
        }
    }

    fn unlogged(&self, domain: u32, depth: u32, event: Event<'_>) -> Unlogged {
        Unlogged {
            ticks: self.recorder.ticker.now(),
            thread: self.id,
            domain,
            depth,
            edges: self.edges,
            attributes: event.attributes,
        }
    }

    /// Logs a waiting start if its range has met a window, and says whether it has.
    fn log_unlogged_start(&mut self, id: u64) -> bool {
        let waiting = lock(&self.recorder.nvtx.unlogged).remove(id);
        let Some((start, name)) = waiting.filter(|(start, _)| start.edges != self.edges) else {
            return false;
        };
        let event = Event { name: &name, attributes: start.attributes };
        append(
            &mut self.stream,
            Place::new(start.domain, 0).0,
            event,
            &Start { ticks: start.ticks, id, thread: start.thread },
        );
        true
    }

    #[inline(always)]
    fn opens_window(&self, domain: u32, name: &[u8]) -> bool {
        let Some(trigger) = &self.recorder.nvtx.trigger else { return false };
        trigger.matches(domain, name) && self.recorder.hold_window()
    }

    #[inline(always)]
    fn release_window(&self, held: bool) {
        if held {
            self.recorder.release_window(true);
        }
    }
}

#[inline(always)]
fn append<B: Body>(stream: &mut Stream, aux: u32, event: Event<'_>, body: &B) {
    if let Some((kinds, attributes)) = &event.attributes {
        stream.append(*kinds, attributes, b"");
    }
    stream.append_stamped(aux, body, event.name);
}
