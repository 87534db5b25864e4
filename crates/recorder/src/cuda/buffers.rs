//! The buffers that we lend to CUPTI. Those still out tell how far its deliveries are complete.
//!
//! They are lent zeroed. CUPTI would otherwise zero each one itself, on the program's thread.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Mutex;

use foldhash::HashMap;
use warplight_log::clock;

use super::sizing::{SMALLEST, Sizing};
use crate::lock;

const SPARE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Buffers(Mutex<State>);

#[derive(Default)]
struct State {
    /// By address.
    lent: HashMap<usize, Lent>,
    /// Oldest first.
    spare: VecDeque<Buffer>,
    spare_bytes: usize,
    sizing: Sizing,
    deliveries: Deliveries,
}

#[derive(Clone, Copy)]
pub struct Buffer {
    pub start: usize,
    pub bytes: usize,
}

struct Lent {
    bytes: usize,
    thread: usize,
    /// No record in it is older than this real time.
    since: i64,
    arriving: bool,
    /// The final flush did not bring it back, so no later one will.
    unreachable: bool,
}

/// How many buffers have come back, and when the last one did, on the monotonic clock.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Deliveries {
    pub count: u64,
    pub last: i64,
}

/// A buffer in the middle of its delivery. Dropping this takes it back.
pub struct Arrival<'a> {
    buffers: &'a Buffers,
    /// Unset if another profiler lent it.
    ours: Option<Buffer>,
}

/// What CUPTI still holds after a flush.
#[derive(Clone, Copy, Default)]
pub struct Held {
    /// The time from which records may be missing.
    pub since: Option<i64>,
    pub arriving: bool,
}

impl Buffer {
    /// It comes from `calloc`, because a profiler that takes over our callbacks will `free` it.
    pub fn allocate(wanted: usize) -> Self {
        for bytes in [wanted, SMALLEST] {
            // SAFETY: `calloc` has no preconditions, and aligns to 16.
            let start = unsafe { libc::calloc(1, bytes) } as usize;
            if start != 0 {
                return Self { start, bytes };
            }
        }
        Self { start: 0, bytes: 0 }
    }
}

impl Buffers {
    pub fn lend(&self) -> Buffer {
        // SAFETY: the call has no preconditions.
        let thread = unsafe { libc::pthread_self() } as usize;
        let mut state = lock(&self.0);
        let wanted = state.sizing.next(thread, clock::monotonic());
        let buffer = state.take_spare(wanted).unwrap_or_else(|| Buffer::allocate(wanted));
        if buffer.start != 0 {
            let since = clock::realtime();
            let lent = Lent { bytes: buffer.bytes, thread, since, arriving: false, unreachable: false };
            state.lent.insert(buffer.start, lent);
        }
        buffer
    }

    /// `used` is the size of the buffer's records.
    pub fn receive(&self, start: usize, used: usize) -> Arrival<'_> {
        let mut guard = lock(&self.0);
        let state = &mut *guard;
        let Some(lent) = state.lent.get_mut(&start) else { return Arrival { buffers: self, ours: None } };
        lent.arriving = true;
        state.sizing.refund(lent.thread, lent.bytes.saturating_sub(used), clock::monotonic());
        Arrival { buffers: self, ours: Some(Buffer { start, bytes: lent.bytes }) }
    }

    pub fn give_up_on_lent(&self) {
        lock(&self.0).lent.values_mut().for_each(|lent| lent.unreachable = true);
    }

    pub fn has_reachable(&self) -> bool {
        lock(&self.0).lent.values().any(|lent| !lent.unreachable)
    }

    pub fn deliveries(&self) -> Deliveries {
        lock(&self.0).deliveries
    }

    /// What is still out of the records from before `time`, which must be past.
    pub fn held(&self, time: i64) -> Held {
        let mut state = lock(&self.0);
        state.sizing.forget_idle_threads(clock::monotonic());
        let mut held = Held::default();
        for (&start, lent) in state.lent.iter_mut().filter(|(_, lent)| lent.since < time) {
            if !lent.arriving && looks_empty(start) {
                lent.since = time;
            } else {
                held.since = Some(held.since.map_or(lent.since, |since| since.min(lent.since)));
                held.arriving |= lent.arriving;
            }
        }
        held
    }
}

impl State {
    fn take_spare(&mut self, bytes: usize) -> Option<Buffer> {
        let place = self.spare.iter().rposition(|spare| spare.bytes == bytes)?;
        self.spare_bytes -= bytes;
        self.spare.remove(place)
    }

    fn keep_spare(&mut self, buffer: Buffer) {
        self.spare.push_back(buffer);
        self.spare_bytes += buffer.bytes;
        while self.spare_bytes > SPARE_BYTES
            && let Some(oldest) = self.spare.pop_front()
        {
            self.spare_bytes -= oldest.bytes;
            // SAFETY: it came from `calloc`, and CUPTI has finished with it.
            unsafe { libc::free(oldest.start as *mut libc::c_void) };
        }
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        if let Some(buffer) = self.ours {
            // SAFETY: CUPTI has given the buffer back, and nobody else has it until it is a spare.
            unsafe { (buffer.start as *mut u8).write_bytes(0, buffer.bytes) };
        }
        let mut state = lock(&self.buffers.0);
        state.deliveries = Deliveries { count: state.deliveries.count + 1, last: clock::monotonic() };
        if let Some(buffer) = self.ours {
            state.lent.remove(&buffer.start);
            state.keep_spare(buffer);
        }
    }
}

/// Whether no record has been started in a lent buffer. The kernel does the reading, because
/// another profiler may have freed it.
fn looks_empty(start: usize) -> bool {
    let mut kind = 1_u32;
    let local = libc::iovec { iov_base: (&raw mut kind).cast(), iov_len: 4 };
    let remote = libc::iovec { iov_base: start as *mut libc::c_void, iov_len: 4 };
    // SAFETY: the kernel writes only to `kind`, and fails if `start` is not mapped.
    unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    kind == 0
}
