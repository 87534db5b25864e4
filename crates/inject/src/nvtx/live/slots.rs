//! Handing out the slots of a process's board.

use std::sync::{Mutex, OnceLock};

use foldhash::HashMap;
use warplight_log::board::Slot;
use warplight_log::format::{MAX_TEXT, Status};

use crate::lock;
use crate::recorder::Recorder;

/// Start/end ranges that may be open at once. Past it, an old one is dropped for each new one.
const MAX_NUMBERED: usize = 1 << 14;
/// Bytes of a log's limit for each of those, so that they cannot crowd out a small log's events.
const BYTES_PER_NUMBERED: u64 = 1024;
const PAGE: usize = 256;
/// How many free slots a thread keeps to itself.
const SPARES: usize = 32;

/// A slot for start/end ranges, which any thread can find by its number.
#[derive(Clone, Copy)]
pub struct Numbered {
    pub slot: Slot<'static>,
    number: u16,
}

type Page = Box<[OnceLock<Slot<'static>>; PAGE]>;

pub struct Pool {
    free: Mutex<Free>,
    by_number: [OnceLock<Page>; MAX_NUMBERED / PAGE],
    /// In every id, to tell ours from those that a parent gave out.
    pid: u32,
    /// The names that are too long for their slots, by the slots' addresses.
    long_names: Mutex<HashMap<usize, Box<[u8]>>>,
}

#[derive(Default)]
struct Free {
    plain: Vec<Slot<'static>>,
    numbered: Vec<Numbered>,
    numbers: usize,
    next_to_drop: usize,
}

impl Free {
    fn take(&mut self, recorder: &Recorder) -> Option<Slot<'static>> {
        if self.plain.is_empty() {
            self.plain.extend(recorder.log.new_slots());
        }
        self.plain.pop()
    }
}

impl Pool {
    pub fn new() -> Self {
        Self {
            free: Mutex::default(),
            by_number: [const { OnceLock::new() }; _],
            pid: std::process::id(),
            long_names: Mutex::default(),
        }
    }

    pub fn take(&self, recorder: &Recorder) -> Option<Slot<'static>> {
        lock(&self.free).take(recorder)
    }

    pub fn give_back(&self, plain: Vec<Slot<'static>>, numbered: Vec<Numbered>) {
        let mut free = lock(&self.free);
        free.plain.extend(plain);
        free.numbered.extend(numbered);
    }

    /// A slot for a start/end range, and the range's id.
    #[inline]
    pub fn numbered(&self, recorder: &Recorder, spare: &mut Vec<Numbered>) -> Option<(Slot<'static>, u64)> {
        let Numbered { slot, number } = spare.pop().or_else(|| self.find_free(recorder))?;
        let uses = ((slot.id() >> 16) + 1) & 0xff_ffff;
        Some((slot, u64::from(self.pid) << 40 | uses << 16 | u64::from(number)))
    }

    /// The slot that an id of this process names. It may hold another range by now.
    #[inline]
    pub fn find(&self, id: u64) -> Option<Numbered> {
        self.by_number(id as u16).filter(|_| id >> 40 == u64::from(self.pid))
    }

    #[inline]
    pub fn keep(&self, numbered: Numbered, spare: &mut Vec<Numbered>) {
        spare.push(numbered);
        if spare.len() > SPARES {
            lock(&self.free).numbered.extend(spare.drain(SPARES / 2..));
        }
    }

    #[cold]
    pub fn keep_name(&self, slot: Slot<'static>, name: &[u8]) {
        // One byte over the limit, so that the log counts the cut.
        lock(&self.long_names).insert(address(slot), name[..name.len().min(MAX_TEXT + 1)].into());
    }

    #[cold]
    pub fn take_name(&self, slot: Slot<'static>) -> Option<Box<[u8]>> {
        lock(&self.long_names).remove(&address(slot))
    }

    #[inline]
    fn by_number(&self, number: u16) -> Option<Numbered> {
        let page = self.by_number.get(usize::from(number) / PAGE)?.get()?;
        Some(Numbered { slot: *page[usize::from(number) % PAGE].get()?, number })
    }

    #[cold]
    fn find_free(&self, recorder: &Recorder) -> Option<Numbered> {
        let mut free = lock(&self.free);
        if let Some(numbered) = free.numbered.pop() {
            return Some(numbered);
        }
        let room = recorder.live.as_ref()?.mode.keep()?.bytes / BYTES_PER_NUMBERED;
        let number = free.numbers;
        if number < MAX_NUMBERED.min(room as usize)
            && let Some(slot) = free.take(recorder)
        {
            let page = self.by_number[number / PAGE].get_or_init(|| Box::new([const { OnceLock::new() }; _]));
            let _ = page[number % PAGE].set(slot);
            free.numbers += 1;
            return Some(Numbered { slot, number: number as u16 });
        }
        // So that a program that forgets to end its ranges still has its later ones recorded.
        let mut in_turn = (0..number).filter_map(|_| {
            free.next_to_drop = (free.next_to_drop + 1) % number;
            self.by_number(free.next_to_drop as u16)
        });
        in_turn
            .find(|it| it.slot.close_first(it.slot.state()))
            .inspect(|_| recorder.log.add(Status::Dropped, 1))
    }
}

fn address(slot: Slot<'static>) -> usize {
    slot.name_words().as_ptr().addr()
}
