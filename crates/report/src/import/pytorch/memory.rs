//! The instants that speak of GPU memory: those of PyTorch's pool, and those that `warplight export` writes.

use warplight_core::tables::labels::{Memory, MemoryOperation};
use warplight_core::tables::{Allocation, AllocationFailure, Row};

use super::event::Event;
use super::owners::Owners;
use crate::Result;
use crate::import::store::Store;

/// PyTorch's number for that type of device.
const CUDA: i64 = 1;

/// Any other instant is passed over.
pub fn take(event: &Event, owners: &mut Owners, store: &mut Store<'_>) -> Result<()> {
    let Event { head, args, .. } = event;
    let is_in = |category: &str| head.category.0 == category.as_bytes();
    let is_pytorchs = |name: &[u8]| head.name.0 == name && args.device_type.number() == Some(CUDA);
    let (times, device) = ((event.times().0, Some(0)), args.device.id());
    let bytes = args.bytes.number().unwrap_or(0);
    if is_pytorchs(b"[OutOfMemory]") || is_in(AllocationFailure::TABLE.track.category) {
        let (owner, thread) = owners.on_cpu(event, false);
        let row = AllocationFailure {
            name: store.text(&head.name.0)?,
            device,
            thread,
            bytes,
            free_bytes: args.free_bytes.number(),
            capacity_bytes: args.capacity_bytes.number(),
            ..AllocationFailure::default()
        };
        return store.push(owner, times, row);
    }
    let (operation, memory_kind, pooled) = if is_pytorchs(b"[memory]") {
        (if bytes < 0 { MemoryOperation::Release } else { MemoryOperation::Allocation }, Memory::Device, true)
    } else if is_in(Allocation::TABLE.track.category) {
        (
            MemoryOperation::from_label(&head.name.0),
            Memory::from_label(&args.memory_kind.0),
            !args.pooled.0.is_empty(),
        )
    } else {
        return Ok(());
    };
    let (owner, thread) = if pooled {
        let (owner, thread) = owners.on_cpu(event, false);
        (owner, Some(thread))
    } else {
        (owners.without_thread(event), None)
    };
    let row = Allocation {
        name: store.text(operation.label().as_bytes())?,
        device,
        correlation: args.correlation.number().unwrap_or(0) as u32,
        address: args.address.number().unwrap_or(0).cast_unsigned(),
        bytes: bytes.saturating_abs(),
        memory_kind,
        pooled,
        thread,
        total_bytes: args.total_bytes.number(),
        reserved_bytes: args.reserved_bytes.number(),
        ..Allocation::default()
    };
    store.push(owner, times, row)
}
