//! A driver call as an API callback sees it, and the launch that it may be.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;

use crate::abi::{self, Field, driver_call, launch_call, setting};

/// A `CUcontext` that a callback gave. It is live until that call has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context(pub(crate) usize);

impl Context {
    /// # Safety
    /// `data` must be what CUPTI passed for a callback about a context.
    pub unsafe fn of_resource(data: *const c_void) -> Self {
        // SAFETY: the caller vouches for it.
        Self(unsafe { read(data as usize, abi::resource::CONTEXT) })
    }
}

/// A `CUgraphNode` that a callback gave. It is live until that callback has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GraphNode(pub(crate) usize);

impl GraphNode {
    /// The node that an event is about, and the one that it was cloned from.
    ///
    /// # Safety
    /// `data` must be what CUPTI passed for a callback about a graph's node.
    pub unsafe fn of_resource(data: *const c_void) -> [Option<Self>; 2] {
        // SAFETY: the caller vouches for it, and its details are null or a `CUpti_GraphData`.
        unsafe {
            let details = read(data as usize, abi::resource::DETAILS);
            [abi::graph_event::NODE, abi::graph_event::ORIGINAL_NODE].map(|field| {
                let node = if details == 0 { 0 } else { read(details, field) };
                (node != 0).then_some(Self(node))
            })
        }
    }
}

/// The data of an API callback.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub id: u32,
    data: usize,
    lifetime: PhantomData<&'a ()>,
}

/// The launch of one kernel on one GPU.
#[derive(Clone, Copy, Default)]
pub struct Launch<'a> {
    /// A `CUfunction`, or a `CUkernel`.
    pub(crate) function: usize,
    pub(crate) stream: usize,
    /// Mangled. Empty if CUPTI does not say.
    pub name: &'a [u8],
    pub grid: [u32; 3],
    /// Zeros for the calls from before CUDA 4, which take it elsewhere.
    pub block: [u32; 3],
    pub dynamic_shared: u32,
}

/// The calls for which [`Call::launch`] has an answer.
pub const LAUNCHES: [u32; 9] = [
    launch_call::KERNEL,
    launch_call::KERNEL_PTSZ,
    launch_call::KERNEL_EX,
    launch_call::KERNEL_EX_PTSZ,
    launch_call::COOPERATIVE,
    launch_call::COOPERATIVE_PTSZ,
    launch_call::LEGACY,
    launch_call::LEGACY_GRID,
    launch_call::LEGACY_GRID_ASYNC,
];
/// `CU_STREAM_PER_THREAD`, which is what no stream means to a `_ptsz` call.
const PER_THREAD_STREAM: usize = 2;
/// The size of a `CUmemAccessDesc`.
const GRANT_BYTES: usize = 12;

/// # Safety
/// `base` must be the address of a struct that has the field.
pub(crate) unsafe fn read<T: Copy>(base: usize, field: Field<T>) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { ((base + field.offset) as *const T).read_unaligned() }
}

impl<'a> Call<'a> {
    /// # Safety
    /// `data` must be what CUPTI passed for the driver's call `id`, and `'a` must end with that callback. For a
    /// call of the runtime, `id` must be 0.
    pub unsafe fn new(id: u32, data: *const c_void) -> Self {
        Self { id, data: data as usize, lifetime: PhantomData }
    }

    pub(crate) fn get<T: Copy>(self, field: Field<T>) -> T {
        // SAFETY: `new` was promised such data, and only fields of `abi::callback` come here.
        unsafe { read(self.data, field) }
    }

    pub fn is_entering(self) -> bool {
        self.get(abi::callback::SITE) == setting::API_ENTER
    }

    /// The thread's current context.
    pub fn context(self) -> Option<Context> {
        Some(self.get(abi::callback::CONTEXT)).filter(|&address| address != 0).map(Context)
    }

    pub fn context_id(self) -> u32 {
        self.get(abi::callback::CONTEXT_ID)
    }

    pub fn correlation(self) -> u32 {
        self.get(abi::callback::CORRELATION)
    }

    /// The `CUresult`, at the call's exit.
    pub fn result(self) -> u32 {
        let address = self.get(abi::callback::RESULT);
        // SAFETY: at a driver call's exit, this points to its result.
        if address == 0 || self.is_entering() { 0 } else { unsafe { (address as *const u32).read() } }
    }

    /// Whether this call sets the access to some memory, and opens it to anything but the GPU `own`.
    pub fn grants_access_beyond(self, own: Option<u32>) -> bool {
        let (grants, count) = match self.id {
            driver_call::MEM_SET_ACCESS => (abi::set_access::GRANTS, abi::set_access::COUNT),
            driver_call::MEM_POOL_SET_ACCESS => (abi::pool_set_access::GRANTS, abi::pool_set_access::COUNT),
            _ => return false,
        };
        let params = self.get(abi::callback::PARAMS);
        // SAFETY: these are that call's parameters, and the driver is about to read the same array.
        unsafe {
            if params == 0 || read(params, grants) == 0 {
                return false;
            }
            (0..read(params, count)).any(|index| {
                let grant = read(params, grants) + index * GRANT_BYTES;
                let [kind, id] = read(grant, abi::grant::LOCATION);
                read(grant, abi::grant::FLAGS) != 0 && (kind != abi::location::DEVICE || Some(id) != own)
            })
        }
    }

    /// `None` for any other call, and for arguments that the driver is about to refuse.
    pub fn launch(self) -> Option<Launch<'a>> {
        use abi::{launch as plain, launch_config as config, launch_ex as ex, launch_grid as legacy};
        use launch_call::*;
        let params = Some(self.get(abi::callback::PARAMS)).filter(|&params| params != 0)?;
        let mut launch = Launch::default();
        // SAFETY: each arm reads the parameters of its own calls, and a launch's name is null or a C string.
        unsafe {
            match self.id {
                // These four start alike.
                KERNEL | KERNEL_PTSZ | COOPERATIVE | COOPERATIVE_PTSZ => {
                    (launch.function, launch.stream) =
                        (read(params, plain::FUNCTION), read(params, plain::STREAM));
                    launch.grid = [plain::GRID_X, plain::GRID_Y, plain::GRID_Z].map(|it| read(params, it));
                    launch.block =
                        [plain::BLOCK_X, plain::BLOCK_Y, plain::BLOCK_Z].map(|it| read(params, it));
                    launch.dynamic_shared = read(params, plain::SHARED);
                }
                KERNEL_EX | KERNEL_EX_PTSZ => {
                    let shape = Some(read(params, ex::CONFIG)).filter(|&shape| shape != 0)?;
                    (launch.function, launch.stream) =
                        (read(params, ex::FUNCTION), read(shape, config::STREAM));
                    launch.grid = [config::GRID_X, config::GRID_Y, config::GRID_Z].map(|it| read(shape, it));
                    launch.block =
                        [config::BLOCK_X, config::BLOCK_Y, config::BLOCK_Z].map(|it| read(shape, it));
                    launch.dynamic_shared = read(shape, config::SHARED);
                }
                // Each of these starts as the next one does.
                LEGACY | LEGACY_GRID | LEGACY_GRID_ASYNC => {
                    (launch.function, launch.grid) = (read(params, legacy::FUNCTION), [1; 3]);
                    if self.id != LEGACY {
                        launch.grid = [read(params, legacy::WIDTH), read(params, legacy::HEIGHT), 1];
                    }
                    if self.id == LEGACY_GRID_ASYNC {
                        launch.stream = read(params, legacy::STREAM);
                    }
                }
                _ => return None,
            }
            let name = self.get(abi::callback::SYMBOL).0;
            launch.name = if name.is_null() { b"" } else { CStr::from_ptr(name).to_bytes() };
        }
        if launch.stream == 0 && [KERNEL_PTSZ, KERNEL_EX_PTSZ, COOPERATIVE_PTSZ].contains(&self.id) {
            launch.stream = PER_THREAD_STREAM;
        }
        (launch.function != 0).then_some(launch)
    }
}
