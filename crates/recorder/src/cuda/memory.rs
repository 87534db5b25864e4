//! GPU memory: how much the process holds, the handles of `cuMemCreate`, and allocations that fail.
//!
//! What a callback learns goes straight into the log, so that it outlasts the crash that may follow.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use warplight_core::tables::labels::{Memory, MemoryOperation};
use warplight_core::tables::{Allocation, AllocationFailure, Row, Texts};
use warplight_cupti::abi::{self, domain};
use warplight_cupti::{Activity, Call, MemoryEvent};
use warplight_log::records::NONE;
use warplight_log::{Stream, clock};

use super::Tracer;
use super::recent::Recent;
use super::requests::Flush;
use super::totals::Totals;
use crate::lock;

/// Failures ask for a flush no more often than this.
const FLUSH_GAP_NS: i64 = 1_000_000_000;
const RETRY_NS: i64 = 5_000_000_000;
/// A window's total is this far inside it, so that no rounding puts it outside.
const INSIDE_NS: i64 = 2_000;

#[derive(Default)]
pub struct MemoryState {
    totals: Mutex<Totals>,
    handles: Mutex<Handles>,
    /// The correlation ids of calls that deal in handles. A release of CUPTI may have records of those too.
    handle_calls: Mutex<Recent<u32>>,
    stream: Mutex<Option<Stream>>,
    next_flush: AtomicI64,
    /// Allocations up to this time are logged outside windows too, to show whether a retry overcame a failure.
    wanted_until: AtomicI64,
}

/// The memory of a handle is freed once every reference is released and every mapping is gone.
#[derive(Default)]
struct Handles {
    /// Each with its count of references and mappings.
    live: HashMap<u64, (Allocation, u32)>,
    /// By address, the handle that is mapped there.
    mappings: BTreeMap<u64, u64>,
}

impl Handles {
    fn hold(&mut self, handle: u64) {
        if let Some((_, holds)) = self.live.get_mut(&handle) {
            *holds += 1;
        }
    }

    /// Gives the allocation, if that was its last hold.
    fn let_go(&mut self, handle: u64) -> Option<Allocation> {
        let (_, holds) = self.live.get_mut(&handle)?;
        *holds -= 1;
        if *holds > 0 {
            return None;
        }
        self.live.remove(&handle).map(|(row, _)| row)
    }

    /// Gives the allocations that the event has ended.
    fn follow(&mut self, event: MemoryEvent) -> Vec<Allocation> {
        let mut ended = Vec::new();
        match event {
            MemoryEvent::Retained { handle } => self.hold(handle),
            MemoryEvent::Mapped { handle, address } => {
                self.hold(handle);
                self.mappings.insert(address, handle);
            }
            MemoryEvent::Released { handle } => ended.extend(self.let_go(handle)),
            MemoryEvent::Unmapped { address, bytes } => {
                let gone: Vec<_> =
                    self.mappings.extract_if(address..address.saturating_add(bytes), |_, _| true).collect();
                ended.extend(gone.into_iter().filter_map(|(_, handle)| self.let_go(handle)));
            }
            MemoryEvent::Created { .. } | MemoryEvent::OutOfMemory { .. } => {}
        }
        ended
    }
}

impl Tracer {
    pub(super) fn on_memory_call(&self, call: Call<'_>) {
        if call.is_entering() && MemoryEvent::HANDLE_CALLS.contains(&call.id) {
            lock(&self.memory.handle_calls).insert(call.correlation(), 0);
        }
        match call.memory_event() {
            None => {}
            Some(MemoryEvent::OutOfMemory { bytes, device }) => self.on_failure(call, bytes, device),
            Some(MemoryEvent::Created { handle, bytes, device }) => {
                let memory_kind = if device.is_some() { Memory::Device } else { Memory::Pinned };
                let row = Allocation {
                    address: handle,
                    bytes: bytes.cast_signed(),
                    device,
                    memory_kind,
                    ..Allocation::default()
                };
                lock(&self.memory.handles).live.insert(handle, (row, 1));
                self.log_handle(call, MemoryOperation::Allocation, row);
            }
            Some(event) => {
                let ended = lock(&self.memory.handles).follow(event);
                for row in ended {
                    self.log_handle(call, MemoryOperation::Release, row);
                }
            }
        }
    }

    fn log_handle(&self, call: Call<'_>, operation: MemoryOperation, row: Allocation) {
        let row = Allocation { start_ns: self.now(), correlation: call.correlation(), ..row };
        let (row, texts) = self.counted(operation, row);
        if self.recorder.edges() % 2 == 1 || self.follows_failure(row.start_ns) {
            self.append_at_once(row, &texts);
        }
    }

    fn on_failure(&self, call: Call<'_>, bytes: u64, device: Option<u32>) {
        let start_ns = self.now();
        let current = call.context().and_then(|context| self.cupti.device_of(context).ok());
        let is_current = device.is_none() || device == current;
        let sizes = self.driver.filter(|_| is_current).and_then(|driver| driver.memory_info().ok());
        let mut texts = Texts::default();
        let name = self.cupti.call_name(domain::DRIVER, call.id).unwrap_or_default();
        let row = AllocationFailure {
            start_ns,
            duration_ns: 0,
            name: texts.add(warplight_core::names::api_call(&name).as_bytes()),
            device: device.or(current),
            thread: crate::threads::id_and_name().0,
            bytes: bytes.try_into().unwrap_or(i64::MAX),
            free_bytes: sizes.map(|(free, _)| free as i64),
            capacity_bytes: sizes.map(|(_, all)| all as i64),
            stack: self.call_stacks.as_ref().and_then(|stacks| stacks.of_current_call()),
        };
        self.append_at_once(row, &texts);
        self.recorder.log.flush();
        self.memory.wanted_until.store(start_ns.saturating_add(RETRY_NS), Relaxed);
        if self.keeps_totals() {
            lock(&self.memory.totals).add_failure(start_ns);
        }
        // CUPTI still holds the latest allocations, which say who has the memory.
        let now = clock::monotonic();
        if self.flushes_regularly() && now >= self.memory.next_flush.load(Relaxed) {
            self.memory.next_flush.store(now + FLUSH_GAP_NS, Relaxed);
            self.ask_for_flush(Flush::Complete, "after an allocation had failed");
        }
    }

    /// On CUPTI's clock.
    fn now(&self) -> i64 {
        clock::realtime().wrapping_add(self.clock.offset())
    }

    fn append_at_once<R: Row>(&self, row: R, texts: &Texts) {
        let mut stream = lock(&self.memory.stream);
        stream.get_or_insert_with(|| Stream::new(self.recorder.log.clone())).append_row(row, texts);
    }

    /// The row for one of CUPTI's records, unless a callback has logged it.
    pub(super) fn allocation(&self, record: Activity<'_>) -> Option<(Allocation, Texts)> {
        use abi::memory::*;
        let correlation = record.get(CORRELATION);
        if lock(&self.memory.handle_calls).get(correlation).is_some() {
            return None;
        }
        let [device, context, stream] =
            [DEVICE, CONTEXT, STREAM].map(|field| Some(record.get(field)).filter(|&id| id != NONE));
        let row = Allocation {
            start_ns: record.get(TIME),
            device,
            context,
            stream,
            correlation,
            address: record.get(ADDRESS),
            bytes: record.get(BYTES).cast_signed(),
            memory_kind: Memory::from_code(record.get(MEMORY_KIND)),
            ..Allocation::default()
        };
        Some(self.counted(MemoryOperation::from_code(record.get(OPERATION)), row))
    }

    pub(super) fn follows_failure(&self, time: i64) -> bool {
        time <= self.memory.wanted_until.load(Relaxed)
    }

    /// Whether the log lacks some allocations, because of windows or a cap.
    fn keeps_totals(&self) -> bool {
        self.recorder.windows.is_some() || self.recorder.ring.is_some()
    }

    /// Names the row, and adds it to its GPU's total.
    fn counted(&self, operation: MemoryOperation, row: Allocation) -> (Allocation, Texts) {
        let change = match operation {
            MemoryOperation::Allocation => row.bytes,
            MemoryOperation::Release => row.bytes.saturating_neg(),
            _ => 0,
        };
        if let Some(device) = row.device
            && change != 0
            && self.keeps_totals()
            && row.memory_kind.is_on_gpu()
        {
            lock(&self.memory.totals).add(row.start_ns, device, change);
        }
        let mut texts = Texts::default();
        (Allocation { name: texts.add(operation.label().as_bytes()), ..row }, texts)
    }

    /// Logs what the process held when each window opened and when each allocation failed, and under a cap what it holds
    /// now. Every record from before the real time `complete` has been delivered.
    pub(super) fn log_totals(&self, complete: i64) {
        if !self.keeps_totals() {
            return;
        }
        let offset = self.clock.offset();
        let mut totals = lock(&self.memory.totals);
        let mut times = Vec::new();
        match &self.recorder.windows {
            Some(windows) => {
                while totals.next_edge < windows.edges()
                    && windows.edge(totals.next_edge) + INSIDE_NS < complete
                {
                    times.push(windows.edge(totals.next_edge) + INSIDE_NS + offset);
                    totals.next_edge += 2;
                }
            }
            None => times.push(complete + offset),
        }
        for (start_ns, device, total) in totals.take(times, complete - INSIDE_NS + offset) {
            let (device, total_bytes) = (Some(device), Some(total));
            let row = Allocation {
                start_ns,
                device,
                total_bytes,
                memory_kind: Memory::Device,
                ..Allocation::default()
            };
            let (row, texts) = self.counted(MemoryOperation::Total, row);
            self.append_at_once(row, &texts);
        }
    }
}
