//! The table of open ranges: those that are open now, where any reader can see them.
//!
//! It is a chain of chunks that are never reused, cut into slots of 32 words. The first slot of each
//! holds the chunk's header and the offset of the chunk before. Every other one is free or holds a range:
//!
//! ```text
//! slot    | state | began | name, 22 words | edges | depth, check | id | thread, place | its name, 2 | attributes, 2 |
//! state   | open:1 long name:1 has attributes:1 their aux:9 logged:1 claimed:1 unused:2 turn:48 |
//! ```
//!
//! A name ends at a zero byte or with its room. The low 24 bits of `edges` count the window edges before
//! the range, and `turn` counts its thread's ranges from 1. The check covers the depth and the two words after it, so
//! that damage does not pass for a range. Version 2 has zeros in that word.
//!
//! The state is stored last. A reader reads the table twice, and trusts the slots that did not change.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use zerocopy::{IntoBytes, transmute};

use crate::format::{CHECK_SEED, edges_of, mix, words_of};
use crate::records::{Attributes, Place, WholeRange};
use crate::word::{Word, copy_of};

pub const SLOT_WORDS: usize = 32;
/// How much of a name a slot holds.
pub const NAME_WORDS: usize = 22;
pub const NAME_BYTES: usize = NAME_WORDS * 8;
/// In a chunk's first slot.
pub(crate) const PREVIOUS_WORD: usize = 4;

const STATE: usize = 0;
const BEGAN: usize = 1;
const NAME: usize = 2;
const EDGES: usize = 24;
const DEPTH: usize = 25;
const ID: usize = 26;
const OWNER: usize = 27;
const THREAD_NAME: usize = 28;
const ATTRIBUTES: usize = 30;

/// A slot's first word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(u64);

impl State {
    /// What comes before that of a thread's first range.
    pub const START: Self = Self(Self::OPEN);
    const OPEN: u64 = 1;
    const LONG_NAME: u64 = 2;
    const HAS_ATTRIBUTES: u64 = 4;
    const LOGGED: u64 = 1 << 12;
    const CLAIMED: u64 = 1 << 13;
    const TURN: u64 = 1 << 16;

    /// That of the thread's next range.
    #[inline(always)]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(Self::TURN))
    }

    /// The slot holds only the start of the name.
    pub fn with_long_name(self) -> Self {
        Self(self.0 | Self::LONG_NAME)
    }

    /// The range's beginning is in the log too.
    pub fn logged(self) -> Self {
        Self(self.0 | Self::LOGGED)
    }

    #[inline(always)]
    pub fn is_open(self) -> bool {
        self.0 & Self::OPEN != 0
    }

    #[inline(always)]
    pub fn has_long_name(self) -> bool {
        self.0 & Self::LONG_NAME != 0
    }

    #[inline(always)]
    pub fn is_logged(self) -> bool {
        self.0 & Self::LOGGED != 0
    }

    pub fn turn(self) -> u64 {
        self.0 / Self::TURN
    }

    #[inline(always)]
    fn attribute_kinds(self) -> Option<u32> {
        (self.0 & Self::HAS_ATTRIBUTES != 0).then_some((self.0 >> 3) as u32 & 0x1ff)
    }
}

/// Whose ranges a slot holds.
#[derive(Clone, Copy)]
pub struct Owner {
    pub thread: u32,
    /// Its name in the kernel, padded with zeros.
    pub thread_name: [u8; 16],
    pub domain: u32,
    pub depth: u32,
    /// A start/end range's id, and 0 for push/pop ranges.
    pub id: u64,
}

/// Room for one open range. Only one thread at a time may write to it.
pub struct Slot<'a, W = AtomicU64>(pub &'a [W; SLOT_WORDS]);

impl<W> Clone for Slot<'_, W> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W> Copy for Slot<'_, W> {}

impl<'a, W: Word> Slot<'a, W> {
    #[inline(always)]
    pub fn name_words(self) -> &'a [W] {
        &self.0[NAME..NAME + NAME_WORDS]
    }

    #[inline]
    pub fn assign(self, owner: Owner) {
        let owner_word = u64::from(owner.thread) | u64::from(Place::new(owner.domain, owner.depth).0) << 32;
        let thread_name: [u64; 2] = transmute!(owner.thread_name);
        self.0[DEPTH].set(depth_word(owner.depth, owner.id, owner_word), Relaxed);
        self.0[ID].set(owner.id, Relaxed);
        self.0[OWNER].set(owner_word, Relaxed);
        self.0[THREAD_NAME].set(thread_name[0], Relaxed);
        self.0[THREAD_NAME + 1].set(thread_name[1], Relaxed);
    }

    #[inline(always)]
    pub fn write_name(self, name: &[u8]) {
        let room = self.name_words();
        let (whole, last) = words_of(&name[..name.len().min(NAME_BYTES)]);
        for (slot, word) in room.iter().zip(whole) {
            slot.set(u64::from_le_bytes(*word), Relaxed);
        }
        if let Some(slot) = room.get(whole.len()) {
            slot.set(last.unwrap_or(0), Relaxed);
        }
    }

    /// Publishes a range whose name is in place.
    #[inline(always)]
    pub fn open(
        self,
        State(mut state): State,
        began: u64,
        edges: u32,
        attributes: Option<(u32, Attributes)>,
    ) {
        if let Some((kinds, attributes)) = attributes {
            let words: [u64; 2] = transmute!(attributes);
            self.0[ATTRIBUTES].set(words[0], Relaxed);
            self.0[ATTRIBUTES + 1].set(words[1], Relaxed);
            state |= State::HAS_ATTRIBUTES | u64::from(kinds & 0x1ff) << 3;
        }
        self.0[BEGAN].set(began, Relaxed);
        self.0[EDGES].set(edges.into(), Relaxed);
        self.0[STATE].set(state, Release);
    }

    #[inline(always)]
    pub fn state(self) -> State {
        State(self.0[STATE].get(Acquire))
    }

    /// Wins the right to log and close a range that several threads may race for. Readers still see it.
    pub fn claim(self, state: State) -> bool {
        state.is_open()
            && state.0 & State::CLAIMED == 0
            && self.0[STATE].replace_if(state.0, state.0 | State::CLAIMED)
    }

    #[inline(always)]
    pub fn close(self) {
        self.0[STATE].set(0, Release);
        // No reader may see the next range's words under this one's state.
        W::fence(Release);
    }

    /// What [`Slot::open`] was given as `edges`. A writer may keep flags above the count.
    #[inline(always)]
    pub fn edges_word(self) -> u32 {
        self.0[EDGES].get(Relaxed) as u32
    }

    /// The count of window edges when the range began.
    #[inline(always)]
    pub fn edges(self) -> u32 {
        edges_of(self.0[EDGES].get(Relaxed))
    }

    #[inline(always)]
    pub fn id(self) -> u64 {
        self.0[ID].get(Relaxed)
    }

    #[inline(always)]
    pub fn depth(self) -> u32 {
        self.0[DEPTH].get(Relaxed) as u32
    }

    /// The range, with no end yet, and its place.
    #[inline(always)]
    pub fn range(self) -> (WholeRange, Place) {
        let owner = self.0[OWNER].get(Relaxed);
        let began = self.0[BEGAN].get(Relaxed);
        let range = WholeRange { began, ended: 0, id: self.id(), thread: owner as u32, edges: self.edges() };
        (range, Place((owner >> 32) as u32))
    }

    /// With the `aux` bits of their record.
    #[inline(always)]
    pub fn attributes(self, state: State) -> Option<(u32, Attributes)> {
        let kinds = state.attribute_kinds()?;
        let words = [ATTRIBUTES, ATTRIBUTES + 1].map(|index| self.0[index].get(Relaxed));
        Some((kinds, transmute!(words)))
    }

    #[inline(always)]
    pub fn name(self, room: &mut [u64; NAME_WORDS]) -> &[u8] {
        let padded = self.padded_name(room);
        &padded[..padded.iter().position(|&byte| byte == 0).unwrap_or(padded.len())]
    }

    /// The name with zeros to the end of its last word, as a record has it. That is quicker to log.
    #[inline(always)]
    pub fn padded_name(self, room: &mut [u64; NAME_WORDS]) -> &[u8] {
        let mut words = 0;
        for (copy, slot) in room.iter_mut().zip(self.name_words()) {
            let word = slot.get(Relaxed);
            let zeros = first_zero_byte(word);
            // What follows the first zero byte is left over from elsewhere.
            *copy = word & (zeros ^ zeros.wrapping_sub(1));
            words += usize::from(*copy != 0);
            if zeros != 0 {
                break;
            }
        }
        room[..words].as_bytes()
    }

    /// Tells it from every other slot.
    pub fn address(self) -> usize {
        self.0.as_ptr().addr()
    }
}

/// The lowest bit that is set in the result is the top bit of the word's first zero byte. It is 0 if there is none.
#[inline(always)]
fn first_zero_byte(word: u64) -> u64 {
    word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080
}

#[inline]
fn depth_word(depth: u32, id: u64, owner: u64) -> u64 {
    let sum = [depth.into(), id, owner].into_iter().fold(CHECK_SEED, mix);
    u64::from(depth) | sum.wrapping_mul(CHECK_SEED) & 0xffff_ffff << 32
}

/// A copy of slots that other threads are writing. One that changed meanwhile comes out as free.
pub fn steady_copy<W: Word>(slots: &[W]) -> Vec<u64> {
    let states: Vec<u64> = slots.iter().step_by(SLOT_WORDS).map(|state| state.get(Acquire)).collect();
    let mut copy = copy_of(slots);
    W::fence(Acquire);
    for ((copied, slot), state) in copy.chunks_mut(SLOT_WORDS).zip(slots.chunks(SLOT_WORDS)).zip(states) {
        if slot[STATE].get(Relaxed) != state {
            copied.fill(0);
        }
    }
    copy
}

/// A slot's range, as a reader found it.
#[derive(Clone, Debug)]
pub struct OpenRange {
    pub range: WholeRange,
    pub place: Place,
    pub depth: u32,
    /// Higher for a later range of the same thread.
    pub turn: u64,
    pub attributes: Option<(u32, Attributes)>,
    /// A long one is cut, and ends in an ellipsis.
    pub name: Vec<u8>,
    /// Its thread's name in the kernel.
    pub thread_name: String,
    pub(crate) words: [u64; SLOT_WORDS],
}

impl OpenRange {
    /// `None` if the slot is free or damaged. `version` is the log's.
    pub fn decode(found: &[u64; SLOT_WORDS], version: u32) -> Option<Self> {
        let state = State(found[STATE]);
        let atomic = found.map(AtomicU64::new);
        let slot = Slot(&atomic);
        let is_sound = version < 3 || found[DEPTH] == depth_word(slot.depth(), found[ID], found[OWNER]);
        if !state.is_open() || state.turn() == 0 || !is_sound {
            return None;
        }
        let mut name = slot.name(&mut [0; _]).to_vec();
        // What follows the name in its slot is left over from elsewhere, and is not to be passed on.
        let mut words = *found;
        words[NAME..NAME + NAME_WORDS].as_mut_bytes()[name.len()..].fill(0);
        if state.has_long_name() {
            name.extend("…".as_bytes());
        }
        let thread_name = String::from_utf8_lossy(found[THREAD_NAME..ATTRIBUTES].as_bytes());
        let (range, place) = slot.range();
        Some(Self {
            range,
            place,
            depth: slot.depth().max(place.depth()),
            turn: state.turn(),
            attributes: slot.attributes(state),
            name,
            thread_name: thread_name.trim_end_matches('\0').to_owned(),
            words,
        })
    }
}
