//! NVTX in a live log. An open range is in a slot of the log's board, where a reader finds it even if
//! its thread never runs again. It is logged whole when it ends, so no chunk depends on an older one.

pub mod idle;
mod slots;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use warplight_log::board::{NAME_BYTES, NAME_WORDS, Slot, State};
use warplight_log::format::{MAX_TEXT, Status};
use warplight_log::records::{Attributes, Lasted, Mark, Place, ShortRange, ThreadBegan, WholeRange};
use warplight_log::{Gauge, Stream};

pub use self::slots::Pool;
use super::{Event, registry};
use crate::live::Keeper;
use crate::recorder::Recorder;

/// The domains and depths that [`idle`] handles.
const NEAR_DOMAINS: usize = 8;
const NEAR_DEPTH: usize = 32;
/// Deeper ranges take over the slots of those between, so a program that never pops cannot make us grow.
const FAR_DEPTH: usize = 992;
/// All that one event may add to a chunk, but for its name.
const EVENT_WORDS: usize = 16;

/// A thread's open ranges in one domain.
#[derive(Default)]
struct Stack {
    depth: Cell<u32>,
    /// How many ranges of a parent process lie under them.
    inherited: Cell<u32>,
    near: [Cell<Option<Slot<'static>>>; NEAR_DEPTH],
    far: RefCell<Vec<Option<Slot<'static>>>>,
}

/// What [`idle`] shares with the rest. It has only cells, since a signal handler may come between.
struct Near {
    gauge: Gauge<'static>,
    /// That of the thread's last range.
    state: Cell<State>,
    stacks: [Stack; NEAR_DOMAINS],
}

/// One thread's state.
pub struct Ranges {
    recorder: &'static Recorder,
    keeper: &'static Keeper,
    thread: u32,
    thread_name: [u8; 16],
    near: Rc<Near>,
    /// The stacks of later domains.
    others: Vec<Stack>,
    /// The stream's chunk says whose it is.
    introduced: bool,
    /// Slots for start/end ranges.
    spare: Vec<slots::Numbered>,
    text: [u64; NAME_WORDS],
}

impl Near {
    /// The state for the range that begins now.
    #[inline(always)]
    fn next_state(&self) -> State {
        self.state.set(self.state.get().next());
        self.state.get()
    }
}

impl Stack {
    fn slot(&self, depth: u32) -> Option<Slot<'static>> {
        match self.near.get(depth as usize) {
            Some(slot) => slot.get(),
            None => *self.far.borrow().get(depth as usize % FAR_DEPTH)?,
        }
    }

    fn set_slot(&self, depth: u32, slot: Slot<'static>) {
        if let Some(near) = self.near.get(depth as usize) {
            return near.set(Some(slot));
        }
        let mut far = self.far.borrow_mut();
        far.resize(FAR_DEPTH, None);
        far[depth as usize % FAR_DEPTH] = Some(slot);
    }

    /// What NVTX calls the depth.
    #[inline(always)]
    fn level(&self, depth: u32) -> i32 {
        depth.wrapping_add(self.inherited.get()) as i32
    }
}

impl Ranges {
    /// `None` unless ranges go to a live log.
    pub fn new(recorder: &'static Recorder, thread: u64, name: &[u8], parent: Option<&Self>) -> Option<Self> {
        let keeper = recorder.live.as_ref().filter(|_| recorder.config.sources.nvtx)?;
        let gauge = recorder.windows.as_ref().map_or(Gauge::always_open(), |windows| windows.gauge());
        let mut ranges = Self {
            recorder,
            keeper,
            thread: thread as u32,
            thread_name: std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)),
            near: Rc::new(Near { gauge, state: Cell::new(State::FIRST), stacks: Default::default() }),
            others: Vec::new(),
            introduced: false,
            spare: Vec::new(),
            text: [0; _],
        };
        for (stack, domain) in parent.iter().flat_map(|parent| parent.stacks()).zip(0..) {
            ranges.stack(domain).inherited.set(stack.level(stack.depth.get()) as u32);
        }
        if keeper.is_on_demand() {
            idle::seat(&ranges.near);
        }
        Some(ranges)
    }

    /// Logs what is still open as unfinished, and gives the slots back.
    pub fn end_thread(mut self, stream: &mut Stream) {
        idle::unseat(&self.near);
        let own = |stack: &Stack| [stack.near.each_ref().map(Cell::get).to_vec(), stack.far.take()].concat();
        let slots: Vec<Slot<'static>> = self.stacks().flat_map(own).flatten().collect();
        for &slot in &slots {
            let state = slot.state();
            if state.is_open() {
                self.log(stream, slot, state, false);
                slot.close();
            }
        }
        self.recorder.nvtx.slots.give_back(slots, self.spare);
    }

    #[inline(never)]
    pub fn push(&mut self, domain: u32, event: Event<'_>) -> i32 {
        let stack = self.stack(domain);
        let (depth, level) = (stack.depth.get(), stack.level(stack.depth.get()));
        stack.depth.set(depth.wrapping_add(1));
        let known = stack.slot(depth).filter(|_| (depth as usize) < NEAR_DEPTH);
        if let Some(slot) = known.or_else(|| self.assign(domain, depth)) {
            self.open(slot, event);
        }
        level
    }

    #[inline(never)]
    pub fn pop(&mut self, stream: &mut Stream, domain: u32) -> i32 {
        let stack = self.stack(domain);
        let Some(depth) = stack.depth.get().checked_sub(1) else {
            let left = stack.inherited.get().checked_sub(1);
            stack.inherited.set(left.unwrap_or(0));
            self.recorder.log.add(Status::Unmatched, (left.is_none() && self.edges() % 2 == 1).into());
            return left.map_or(-1, u32::cast_signed);
        };
        let level = stack.level(depth);
        if let Some(slot) = stack.slot(depth)
            && let state = slot.state()
            && state.is_open()
        {
            self.log(stream, slot, state, true);
            slot.close();
        }
        self.stack(domain).depth.set(depth);
        level
    }

    #[inline(never)]
    pub fn start(&mut self, domain: u32, event: Event<'_>) -> u64 {
        let Some((slot, id)) = self.recorder.nvtx.slots.numbered(self.recorder, &mut self.spare) else {
            self.recorder.log.add(Status::Dropped, 1);
            return 0;
        };
        slot.assign(self.thread, self.name_words(), Place::new(domain, 0), id);
        self.open(slot, event);
        id
    }

    #[inline(never)]
    pub fn finish(&mut self, stream: &mut Stream, id: u64) {
        let pool = &self.recorder.nvtx.slots;
        let Some(numbered) = pool.find(id) else { return };
        let (slot, state) = (numbered.slot, numbered.slot.state());
        if !state.is_open() || slot.id() != id {
            return self.recorder.log.add(Status::Unmatched, (self.edges() % 2).into());
        }
        self.log(stream, slot, state, true);
        if slot.close_first(state) {
            pool.keep(numbered, &mut self.spare);
        }
    }

    #[inline(never)]
    pub fn mark(&mut self, stream: &mut Stream, domain: u32, event: Event<'_>) {
        if self.edges() % 2 == 1 {
            let ticks = self.recorder.ticker.now();
            if begin_event(stream, &mut self.introduced, (self.thread, &self.thread_name), event) {
                stream.append_stamped(Place::new(domain, 0).0, &Mark { ticks }, event.name);
            }
            self.recorder.stamped(ticks);
        }
    }

    /// It is odd while events are wanted.
    #[inline(always)]
    fn edges(&self) -> u32 {
        self.near.gauge.edges()
    }

    #[inline(always)]
    fn open(&self, slot: Slot<'static>, event: Event<'_>) {
        slot.write_name(event.name);
        if event.name.len() > NAME_BYTES {
            self.recorder.nvtx.slots.keep_name(slot, event.name);
        }
        let state = self.near.next_state().with_long_name(event.name.len() > NAME_BYTES);
        let edges = self.edges();
        if edges.is_multiple_of(2) {
            return slot.open(state, self.near.gauge.pulse(), edges.into(), event.attributes);
        }
        let ticks = self.recorder.ticker.now();
        slot.open(state, ticks, edges.into(), event.attributes);
        self.recorder.stamped(ticks);
    }

    /// Logs a slot's range if it has met a window.
    #[inline(always)]
    fn log(&mut self, stream: &mut Stream, slot: Slot<'static>, state: State, finished: bool) {
        let (edges, recorder) = (self.edges(), self.recorder);
        let long_name = state.has_long_name().then(|| recorder.nvtx.slots.take_name(slot)).flatten();
        let (range, place) = slot.range();
        if edges % 2 == 0 && edges == range.edges {
            return;
        }
        let ticks = recorder.ticker.now();
        let name = long_name.as_deref().unwrap_or_else(|| slot.name(&mut self.text));
        let event = Event { name, attributes: slot.attributes(state) };
        let lasted = ticks.saturating_sub(range.began);
        if begin_event(stream, &mut self.introduced, (self.thread, &self.thread_name), event) {
            if finished && range.id == 0 && range.edges % 2 == 1 && lasted <= Lasted::MAX_TICKS {
                stream.append(lasted as u32, &Lasted {}, b"");
                stream.append_stamped(place.0, &ShortRange { ticks: range.began }, name);
            } else {
                let edges = if finished { range.edges } else { range.edges | WholeRange::UNFINISHED };
                stream.append(place.0, &WholeRange { ended: ticks, edges, ..range }, name);
            }
        }
        recorder.stamped(ticks);
        if lasted > self.keeper.quick_ticks {
            self.keeper.judge(recorder, registry::domain_name(place.domain()), name, lasted);
        }
    }

    #[cold]
    fn assign(&mut self, domain: u32, depth: u32) -> Option<Slot<'static>> {
        let recorder = self.recorder;
        let Some(slot) = self.stack(domain).slot(depth).or_else(|| recorder.nvtx.slots.take(recorder)) else {
            recorder.log.add(Status::Dropped, 1);
            return None;
        };
        if slot.state().is_open() {
            slot.close();
            recorder.log.add(Status::Dropped, 1);
        }
        slot.assign(self.thread, self.name_words(), Place::new(domain, depth), 0);
        self.stack(domain).set_slot(depth, slot);
        Some(slot)
    }

    #[inline(always)]
    fn stack(&mut self, domain: u32) -> &Stack {
        let Some(index) = (domain as usize).checked_sub(NEAR_DOMAINS) else {
            return &self.near.stacks[domain as usize];
        };
        if index >= self.others.len() {
            self.others.resize_with(index + 1, Stack::default);
        }
        &self.others[index]
    }

    fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.near.stacks.iter().chain(&self.others)
    }

    fn name_words(&self) -> [u64; 2] {
        let both = u128::from_le_bytes(self.thread_name);
        [both as u64, (both >> 64) as u64]
    }
}

/// Makes room for an event in one chunk, and logs all that comes before its last record.
#[inline(always)]
fn begin_event(
    stream: &mut Stream,
    introduced: &mut bool,
    thread: (u32, &[u8; 16]),
    event: Event<'_>,
) -> bool {
    let Some(empty) = stream.make_room(EVENT_WORDS + event.name.len().min(MAX_TEXT).div_ceil(8)) else {
        return false;
    };
    if !std::mem::replace(introduced, true) || empty {
        introduce(stream, thread.0, thread.1);
    }
    if let Some((kinds, attributes)) = &event.attributes {
        stream.append::<Attributes>(*kinds, attributes, b"");
    }
    true
}

#[cold]
fn introduce(stream: &mut Stream, thread: u32, name: &[u8; 16]) {
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    stream.append(0, &ThreadBegan { thread: thread.into() }, name);
}
