//! What a call that allocates memory has done, where CUPTI's records may not say.
#![allow(unsafe_code)]

use crate::abi::memory_call::*;
use crate::abi::{self, cuda_error, location};
use crate::call::{Call, read};

#[derive(Clone, Copy)]
pub enum MemoryEvent {
    /// `device` is unset for that of the current context.
    OutOfMemory {
        bytes: u64,
        device: Option<u32>,
    },
    /// `device` is unset for the host's memory.
    Created {
        handle: u64,
        bytes: u64,
        device: Option<u32>,
    },
    Retained {
        handle: u64,
    },
    Released {
        handle: u64,
    },
    Mapped {
        handle: u64,
        address: u64,
    },
    Unmapped {
        address: u64,
        bytes: u64,
    },
}

impl MemoryEvent {
    /// The calls for which [`Call::memory_event`] may have an answer.
    pub const CALLS: [u32; 12] = [
        ALLOC,
        PITCH,
        MANAGED,
        CREATE,
        RELEASE,
        MAP,
        UNMAP,
        RETAIN,
        ASYNC,
        ASYNC_PTSZ,
        FROM_POOL,
        FROM_POOL_PTSZ,
    ];
    /// Those of them that deal in handles.
    pub const HANDLE_CALLS: [u32; 4] = [CREATE, RELEASE, MAP, UNMAP];
}

impl Call<'_> {
    /// `None` before the call's exit.
    pub fn memory_event(self) -> Option<MemoryEvent> {
        let params = self.get(abi::callback::PARAMS);
        if params == 0 || self.is_entering() {
            return None;
        }
        // SAFETY: each arm reads the parameters of its own calls. A call with either of these results has accepted
        // its pointers.
        unsafe {
            let gpu_of_creation = || {
                let [kind, id] = read(read(params, abi::create::PROPERTIES), abi::properties::LOCATION);
                (kind == location::DEVICE).then_some(id)
            };
            Some(match (self.id, self.result()) {
                (
                    ALLOC | MANAGED | ASYNC | ASYNC_PTSZ | FROM_POOL | FROM_POOL_PTSZ,
                    cuda_error::OUT_OF_MEMORY,
                ) => MemoryEvent::OutOfMemory { bytes: read(params, abi::alloc::BYTES), device: None },
                (PITCH, cuda_error::OUT_OF_MEMORY) => {
                    let bytes =
                        read(params, abi::pitch::WIDTH).saturating_mul(read(params, abi::pitch::HEIGHT));
                    MemoryEvent::OutOfMemory { bytes, device: None }
                }
                (CREATE, cuda_error::OUT_OF_MEMORY) => MemoryEvent::OutOfMemory {
                    bytes: read(params, abi::create::BYTES),
                    device: Some(gpu_of_creation()?),
                },
                (CREATE, 0) => MemoryEvent::Created {
                    handle: (read(params, abi::create::HANDLE) as *const u64).read(),
                    bytes: read(params, abi::create::BYTES),
                    device: gpu_of_creation(),
                },
                (RETAIN, 0) => {
                    MemoryEvent::Retained { handle: (read(params, abi::retain::HANDLE) as *const u64).read() }
                }
                (RELEASE, 0) => MemoryEvent::Released { handle: read(params, abi::release::HANDLE) },
                (MAP, 0) => MemoryEvent::Mapped {
                    handle: read(params, abi::map::HANDLE),
                    address: read(params, abi::map::ADDRESS),
                },
                (UNMAP, 0) => MemoryEvent::Unmapped {
                    address: read(params, abi::unmap::ADDRESS),
                    bytes: read(params, abi::unmap::BYTES),
                },
                _ => return None,
            })
        }
    }
}
