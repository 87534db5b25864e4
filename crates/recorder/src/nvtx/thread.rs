//! One thread's NVTX state.
//!
//! An open range is in a slot of the log's table of open ranges, where a reader finds it even if its thread
//! never runs again. It is logged whole when it ends, if it has met a capture window.
//!
//! The table does not grow with a program that never ends its ranges: an old range makes room for a new one.
//! A log with no cap then takes the old one's beginning, and later its end. Under a cap it is dropped and counted.

mod fast;
mod stack;

use warplight_core::collectives::Call;
use warplight_core::config::Trigger;
use warplight_log::clock::Ticker;
use warplight_log::format::Status;
use warplight_log::open_ranges::{NAME_BYTES, NAME_WORDS, Owner, Slot, State};
use warplight_log::records::{Lasted, Place, WholeRange};
use warplight_log::{WindowState, clock};

use self::stack::{Stack, Stacks};
use super::events::{EventWriter, Position};
use super::slots::Numbered;
use super::{Event, PushedRange, nccl, registry, strings};
use crate::launch_scope;
use crate::recorder::Recorder;

/// Set in the id of a start/end range that holds the capture window open.
const HOLDS_WINDOW: u64 = 1 << 62;
/// The id of a range that is not recorded.
const UNRECORDED: u64 = 0;
/// No count of window edges is so high.
const NO_EDGES: u32 = u32::MAX;
/// Set above the count of edges in the slot of a range whose pop has more to do than to free the slot.
const NO_FAST_POP: u32 = 1 << 31;
/// How many uses of registered strings may bring pages back before they are evicted again.
const USES_BETWEEN_EVICTIONS: u32 = 1 << 14;

pub struct Thread {
    pub recorder: &'static Recorder,
    window_state: WindowState<'static>,
    /// The count of window edges that this thread last saw. It is odd while events are wanted.
    edges: u32,
    /// The same count if the fast path may be taken until it changes, and otherwise [`NO_EDGES`].
    fast_edges: u32,
    /// The slot state that the thread's last range was opened with. It counts the thread's ranges.
    state: State,
    /// The most ticks that a range may last and still be logged by the fast path. A longer one does not fit the
    /// short record, or may break a rule of `--snapshot-on`.
    longest_repeat: u64,
    has_trigger: bool,
    is_on_demand: bool,
    stacks: Stacks,
    slots: &'static super::slots::Pool,
    writer: EventWriter,
    /// Free slots for start/end ranges.
    spare: Vec<Numbered>,
    /// The log has the beginning of one of this thread's ranges without its end.
    has_logged_beginning: bool,
    /// The turn of the last range that began before the log first had no room.
    last_before_loss: Option<u64>,
    string_uses: u32,
    text: [u64; NAME_WORDS],
    pub nccl: nccl::Calls,
}

/// The calls.
impl Thread {
    /// A forked child keeps only the depths of its parent's open ranges. The ranges are the parent's.
    pub fn begin(recorder: &'static Recorder, id: u32, name: &[u8], parent: Option<&Self>) -> Self {
        Self {
            recorder,
            window_state: recorder
                .windows
                .as_ref()
                .map_or(WindowState::always_open(), |windows| windows.window_state()),
            edges: NO_EDGES,
            fast_edges: NO_EDGES,
            longest_repeat: recorder
                .ring
                .as_ref()
                .map_or(u64::MAX, |ring| ring.quick_ticks)
                .min(Lasted::MAX_TICKS),
            state: State::START,
            has_trigger: matches!(recorder.config.trigger, Trigger::Range(_)),
            is_on_demand: recorder.config.mode.is_on_demand(),
            stacks: parent.map_or_else(Stacks::default, |parent| parent.stacks.inherited()),
            slots: &super::Shared::of(recorder).slots,
            writer: EventWriter::new(recorder.take_stream(), id, name),
            spare: Vec::new(),
            has_logged_beginning: false,
            last_before_loss: None,
            string_uses: 0,
            text: [0; _],
            nccl: nccl::Calls::default(),
        }
    }

    /// Logs what is still open as unfinished, and gives the slots and the stream back.
    pub fn end(mut self) {
        let mut slots: Vec<Slot<'static>> = self.stacks.slots().collect();
        slots.retain(|&slot| !slot.state().is_open() || self.close(slot, slot.state(), false));
        if self.has_logged_beginning {
            self.writer.thread_ended(self.recorder.ticker.now());
        }
        self.slots.give_back(slots, self.spare);
        self.recorder.give_back(self.writer.stream);
    }

    pub fn pushed_ranges(&mut self) -> Vec<PushedRange> {
        let mut ranges = Vec::new();
        for slot in self.stacks.slots().filter(|slot| slot.state().is_open()) {
            let (_, place) = slot.range();
            let name = slot.name(&mut self.text).to_vec();
            ranges.push(PushedRange {
                domain: registry::domain_name(place.domain()),
                name,
                turn: slot.state().turn(),
            });
        }
        ranges.sort_unstable_by_key(|range| range.turn);
        ranges
    }

    pub fn id(&self) -> u32 {
        self.writer.thread
    }

    #[inline(always)]
    pub fn push(&mut self, domain: u32, event: Event<'_>) -> i32 {
        let holds = self.has_trigger && self.opens_window(domain, event.name);
        if nccl::is_nccl(domain) {
            return self.push_of_nccl(domain, event, holds);
        }
        self.push_as_it_is(domain, event, holds)
    }

    #[inline(never)]
    fn push_of_nccl(&mut self, domain: u32, event: Event<'_>, holds: bool) -> i32 {
        let mut room: nccl::Room = [0; _];
        let event = self.nccl.with_call(self.recorder, event, &mut room);
        self.push_as_it_is(domain, event, holds)
    }

    #[inline(always)]
    fn push_as_it_is(&mut self, domain: u32, event: Event<'_>, holds: bool) -> i32 {
        let stack = self.stack(domain);
        let depth = stack.depth;
        let level = stack.level(depth);
        stack.depth = depth.wrapping_add(1);
        if holds {
            stack.holding.push(depth);
        }
        if let Some(slot) = stack.outer_slot(depth).or_else(|| self.assign_slot(domain, depth)) {
            self.open(slot, event);
        }
        level
    }

    #[inline(always)]
    pub fn pop(&mut self, domain: u32) -> i32 {
        let stack = self.stack(domain);
        let Some(depth) = stack.depth.checked_sub(1) else { return self.pop_inherited(domain) };
        stack.depth = depth;
        let level = stack.level(depth);
        match stack.slot(depth).map(|slot| (slot, slot.state())) {
            Some((slot, state)) if state.is_open() => {
                if !self.close(slot, state, true) {
                    self.stack(domain).set_slot(depth, None);
                }
            }
            _ => self.end_evicted_push(domain, depth),
        }
        if self.has_trigger && self.stack(domain).holding.pop_if(|holder| *holder == depth).is_some() {
            self.recorder.release_window(true);
        }
        level
    }

    pub fn start(&mut self, domain: u32, event: Event<'_>) -> u64 {
        let holds = if self.has_trigger && self.opens_window(domain, event.name) { HOLDS_WINDOW } else { 0 };
        let Some(numbered) = self.spare.pop().or_else(|| self.take_numbered()) else {
            return UNRECORDED | holds;
        };
        let id = self.slots.next_id(numbered);
        numbered.slot.assign(self.owner(domain, 0, id));
        self.open(numbered.slot, event);
        id | holds
    }

    /// Any thread may end a start/end range.
    pub fn finish(&mut self, flagged_id: u64) {
        let id = flagged_id & !HOLDS_WINDOW;
        let pool = self.slots;
        match pool.find(id).map(|numbered| (numbered, numbered.slot.state())) {
            Some((numbered, state)) if numbered.slot.id() == id && numbered.slot.claim(state) => {
                if self.close(numbered.slot, state, true) {
                    pool.keep(numbered, &mut self.spare);
                }
            }
            Some(_) if pool.has_evicted() && !self.recorder.log.is_capped() => self.log_end(id, 0, 0),
            None if id == UNRECORDED || pool.is_inherited(id) => {}
            _ => self.count_unmatched(),
        }
        if flagged_id & HOLDS_WINDOW != 0 && self.has_trigger {
            self.recorder.release_window(true);
        }
    }

    pub fn mark(&mut self, domain: u32, event: Event<'_>) {
        if self.is_recording() {
            let ticks = self.recorder.ticker.now();
            self.writer.mark(domain, event, ticks);
            self.recorder.stamped(ticks);
        }
    }

    #[inline]
    pub fn registered(&mut self, handle: usize) -> &'static [u8] {
        self.string_uses = self.string_uses.wrapping_add(1);
        if self.string_uses.is_multiple_of(USES_BETWEEN_EVICTIONS) {
            strings::evict();
        }
        strings::get(handle).unwrap_or_else(|| registry::unknown_string(self.recorder, handle))
    }
}

/// Ranges and their slots.
impl Thread {
    #[inline(always)]
    fn open(&mut self, slot: Slot<'static>, event: Event<'_>) {
        slot.write_name(event.name);
        self.state = self.state.next();
        let edges = self.edges();
        let is_in_window = edges % 2 == 1;
        let began = if is_in_window {
            self.recorder.ticker.now()
        } else if self.is_on_demand {
            // A program spends its life here, and reading a real clock would cost more than all the rest.
            self.window_state.coarse_clock()
        } else {
            clock::realtime() as u64
        };
        let mut state = self.state;
        if event.name.len() > NAME_BYTES {
            state = self.save_long_name(slot, event, began, edges);
        }
        slot.open(state, began, edges | NO_FAST_POP, event.attributes);
        if is_in_window {
            self.recorder.stamped(began);
        }
    }

    /// With no cap the whole name goes to the log at once, so that it survives a kill. Gives the range's state.
    #[cold]
    fn save_long_name(&mut self, slot: Slot<'static>, event: Event<'_>, began: u64, edges: u32) -> State {
        let state = self.state.with_long_name();
        if edges % 2 == 1 && !self.recorder.log.is_capped() {
            let (range, place) = slot.range();
            let at = Position { place, depth: slot.depth() };
            if self.writer.beginning(WholeRange { began, edges, ..range }, at, event) {
                self.has_logged_beginning = true;
                return state.logged();
            }
        }
        self.slots.keep_name(slot, event.name);
        state
    }

    /// Logs a slot's range if it has met a window, and says whether the slot is free again.
    #[inline(always)]
    fn close(&mut self, slot: Slot<'static>, state: State, is_finished: bool) -> bool {
        let edges = self.edges();
        let has_met_window = edges % 2 == 1 || edges != slot.edges();
        if has_met_window || state.has_long_name() {
            return self.log_and_close(slot, state, is_finished, has_met_window);
        }
        slot.close();
        true
    }

    #[inline(never)]
    fn log_and_close(
        &mut self,
        slot: Slot<'static>,
        state: State,
        is_finished: bool,
        has_met_window: bool,
    ) -> bool {
        let recorder = self.recorder;
        let ticks = recorder.ticker.now();
        let (range, place) = slot.range();
        let at = Position { place, depth: slot.depth() };
        if state.is_logged() {
            if is_finished {
                self.writer.end(range.id, at, ticks);
            }
        } else {
            let long_name = if state.has_long_name() { self.slots.take_name(slot) } else { None };
            if has_met_window {
                let name = long_name.as_deref().unwrap_or_else(|| slot.padded_name(&mut self.text));
                let event = Event { name, attributes: slot.attributes(state) };
                let edges = if is_finished { range.edges } else { range.edges | WholeRange::UNFINISHED };
                let had_room = self.writer.range(WholeRange { ended: ticks, edges, ..range }, at, event);
                if let Some(ring) = &recorder.ring {
                    ring.check_slow_rules(
                        || super::registry::domain_name(place.domain()),
                        if nccl::is_nccl(place.domain()) { Call::split(name).0 } else { name },
                        ticks.saturating_sub(range.began),
                    );
                } else if !had_room {
                    // The log has stopped for good, and has counted the end as lost. What was open then stays in the table,
                    // as unfinished. A later range loses its beginning too.
                    if state.turn() <= *self.last_before_loss.get_or_insert(self.state.turn()) {
                        return false;
                    }
                    recorder.log.add(Status::Dropped, 1);
                }
            }
        }
        slot.close();
        recorder.stamped(ticks);
        true
    }

    #[cold]
    fn assign_slot(&mut self, domain: u32, depth: u32) -> Option<Slot<'static>> {
        let recorder = self.recorder;
        if !recorder.config.sources.nvtx {
            return None;
        }
        let Some(slot) = self.stack(domain).slot(depth).or_else(|| self.slots.take(&recorder.log)) else {
            self.count_lost_range();
            return None;
        };
        if slot.state().is_open() {
            self.evict(slot, slot.state());
        }
        slot.assign(self.owner(domain, depth, 0));
        self.stack(domain).set_slot(depth, Some(slot));
        Some(slot)
    }

    #[cold]
    fn take_numbered(&mut self) -> Option<Numbered> {
        let recorder = self.recorder;
        if !recorder.config.sources.nvtx {
            return None;
        }
        let Some((numbered, old)) = self.slots.take_numbered(&recorder.log) else {
            self.count_lost_range();
            return None;
        };
        if let Some(state) = old {
            self.evict(numbered.slot, state);
        }
        Some(numbered)
    }

    /// A report counts a range as two records, its beginning and its end, unless the log had a cap.
    fn count_lost_range(&self) {
        let log = &self.recorder.log;
        log.add(Status::Dropped, if log.is_capped() { 1 } else { 2 });
    }

    /// Frees the slot of a range that is still open.
    fn evict(&mut self, slot: Slot<'static>, state: State) {
        let long_name = if state.has_long_name() { self.slots.take_name(slot) } else { None };
        if self.recorder.log.is_capped() {
            self.count_lost_range();
        } else if !state.is_logged() {
            let (range, place) = slot.range();
            let name = long_name.as_deref().unwrap_or_else(|| slot.name(&mut self.text));
            let event = Event { name, attributes: slot.attributes(state) };
            self.has_logged_beginning |=
                self.writer.beginning(range, Position { place, depth: slot.depth() }, event);
        }
        slot.close();
    }

    #[cold]
    fn end_evicted_push(&mut self, domain: u32, depth: u32) {
        if self.has_logged_beginning {
            self.log_end(0, domain, depth);
        }
    }

    fn log_end(&mut self, id: u64, domain: u32, depth: u32) {
        self.edges();
        let ticks = self.recorder.ticker.now();
        self.writer.end(id, Position { place: Place::new(domain, depth), depth }, ticks);
        self.recorder.stamped(ticks);
    }

    /// A pop with none of this process's ranges left.
    #[cold]
    fn pop_inherited(&mut self, domain: u32) -> i32 {
        let stack = self.stack(domain);
        if stack.inherited == 0 {
            self.count_unmatched();
            return -1;
        }
        stack.inherited -= 1;
        stack.inherited as i32
    }

    fn count_unmatched(&mut self) {
        if self.is_recording() {
            self.recorder.log.add(Status::Unmatched, 1);
        }
    }

    fn owner(&self, domain: u32, depth: u32, id: u64) -> Owner {
        Owner { thread: self.writer.thread, thread_name: self.writer.thread_name, domain, depth, id }
    }

    #[inline(always)]
    fn stack(&mut self, domain: u32) -> &mut Stack {
        self.stacks.get_or_add(domain)
    }
}

/// Capture windows.
impl Thread {
    /// Every edge that it counts is in the log by now.
    #[inline(always)]
    fn edges(&mut self) -> u32 {
        if self.window_state.edges() != self.edges {
            self.cross_edges();
        }
        self.edges
    }

    #[cold]
    fn cross_edges(&mut self) {
        self.edges = self.recorder.edges();
        let has_cheap_clock = if self.edges % 2 == 1 {
            self.recorder.ticker == Ticker::CycleCounter
        } else {
            self.is_on_demand
        };
        let is_plain = has_cheap_clock && !self.has_trigger && !launch_scope::is_kept();
        self.fast_edges = if is_plain { self.edges } else { NO_EDGES };
    }

    fn is_recording(&mut self) -> bool {
        self.edges() % 2 == 1 && self.recorder.config.sources.nvtx
    }

    #[inline(never)]
    fn opens_window(&self, domain: u32, name: &[u8]) -> bool {
        let Trigger::Range(pattern) = &self.recorder.config.trigger else { return false };
        pattern.matches(name, || (domain != 0).then(|| registry::domain_name(domain)))
            && self.recorder.hold_window()
    }
}

#[cfg(test)]
mod tests;
