//! Handing out the slots of a process's table of open ranges, and the ids of start/end ranges.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock};

use foldhash::HashMap;
use warplight_log::Log;
use warplight_log::format::MAX_TEXT;
use warplight_log::open_ranges::{Slot, State};

use crate::list::List;
use crate::lock;

/// The start/end ranges that the table holds at once. Past it, an old one makes room for each new one.
pub const MAX_NUMBERED: usize = 1 << 14;
/// Bytes of a log's cap for each of those, so that they cannot crowd out a small log's events.
const CAP_BYTES_PER_NUMBERED: u64 = 1024;
const PAGE: usize = 256;
/// How many free slots a thread keeps to itself.
const SPARES: usize = 32;
// An id is the pid, a count of the slot's uses, and the slot's number.
const USES_SHIFT: u32 = 16;
const PID_SHIFT: u32 = 40;

/// The pids of this process and of the recording ones that it was forked from.
static ISSUERS: List<u32> = List::new();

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
    most_numbered: usize,
    /// Some start/end range has had to leave the table while it was open.
    has_evicted: AtomicBool,
    pid: u32,
    /// The names that are too long for their slots, by the slots' addresses.
    long_names: Mutex<HashMap<usize, Box<[u8]>>>,
}

#[derive(Default)]
struct Free {
    plain: Vec<Slot<'static>>,
    numbered: Vec<Numbered>,
    numbers: usize,
    next_to_evict: usize,
}

impl Free {
    fn take(&mut self, log: &Log) -> Option<Slot<'static>> {
        if self.plain.is_empty() {
            self.plain.extend(log.new_slots());
        }
        self.plain.pop()
    }
}

impl Pool {
    pub fn new(cap_bytes: Option<u64>) -> Self {
        let room = cap_bytes.map_or(u64::MAX, |bytes| bytes / CAP_BYTES_PER_NUMBERED);
        Self {
            free: Mutex::default(),
            by_number: [const { OnceLock::new() }; _],
            most_numbered: MAX_NUMBERED.min(room as usize),
            has_evicted: AtomicBool::new(false),
            pid: *ISSUERS.push(std::process::id()),
            long_names: Mutex::default(),
        }
    }

    /// A slot for push/pop ranges.
    pub fn take(&self, log: &Log) -> Option<Slot<'static>> {
        lock(&self.free).take(log)
    }

    pub fn give_back(&self, plain: Vec<Slot<'static>>, numbered: Vec<Numbered>) {
        let mut free = lock(&self.free);
        free.plain.extend(plain);
        free.numbered.extend(numbered);
    }

    /// A slot for a start/end range. If it comes with a state, it still holds that range, which the caller has
    /// claimed and must move out.
    #[cold]
    pub fn take_numbered(&self, log: &Log) -> Option<(Numbered, Option<State>)> {
        let mut free = lock(&self.free);
        if let Some(numbered) = free.numbered.pop() {
            return Some((numbered, None));
        }
        let count = free.numbers;
        if count < self.most_numbered
            && let Some(slot) = free.take(log)
        {
            let page = self.by_number[count / PAGE].get_or_init(|| Box::new([const { OnceLock::new() }; _]));
            let _ = page[count % PAGE].set(slot);
            free.numbers += 1;
            return Some((Numbered { slot, number: count as u16 }, None));
        }
        self.has_evicted.store(true, Release);
        for _ in 0..count {
            let numbered = self.by_number(free.next_to_evict as u16)?;
            free.next_to_evict = (free.next_to_evict + 1) % count;
            let state = numbered.slot.state();
            if numbered.slot.claim(state) {
                return Some((numbered, Some(state)));
            }
        }
        None
    }

    /// The id for the next range in a slot.
    #[inline]
    pub fn next_id(&self, numbered: Numbered) -> u64 {
        let uses = ((numbered.slot.id() >> USES_SHIFT) + 1) % (1 << (PID_SHIFT - USES_SHIFT));
        u64::from(self.pid) << PID_SHIFT | uses << USES_SHIFT | u64::from(numbered.number)
    }

    /// The slot that an id of this process names. It may hold another range by now.
    #[inline]
    pub fn find(&self, id: u64) -> Option<Numbered> {
        if id >> PID_SHIFT != u64::from(self.pid) {
            return None;
        }
        self.by_number(id as u16)
    }

    /// Whether the range is that of a process from which this one was forked.
    pub fn is_inherited(&self, id: u64) -> bool {
        ISSUERS.iter().any(|&pid| pid != self.pid && u64::from(pid) == id >> PID_SHIFT)
    }

    pub fn has_evicted(&self) -> bool {
        self.has_evicted.load(Acquire)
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
        lock(&self.long_names).insert(slot.address(), name[..name.len().min(MAX_TEXT + 1)].into());
    }

    #[cold]
    pub fn take_name(&self, slot: Slot<'static>) -> Option<Box<[u8]>> {
        lock(&self.long_names).remove(&slot.address())
    }

    #[inline]
    fn by_number(&self, number: u16) -> Option<Numbered> {
        let page = self.by_number.get(usize::from(number) / PAGE)?.get()?;
        Some(Numbered { slot: *page[usize::from(number) % PAGE].get()?, number })
    }
}
