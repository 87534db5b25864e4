//! Every CUPTI constant and record offset that warplight uses.
//!
//! Each is declared beside the C name that it stands for, and `tests/headers.rs` holds it against
//! the headers of every supported release. Records have only ever grown, so one layout serves all.

use std::ffi::c_char;
use std::marker::PhantomData;

/// A `T` at a fixed offset in a record.
#[derive(Clone, Copy)]
pub struct Field<T> {
    pub(crate) offset: usize,
    value: PhantomData<T>,
}

/// A pointer to a C string that CUPTI owns. Equal pointers in one buffer are equal strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Name(pub(crate) *const c_char);

impl Name {
    pub fn address(self) -> usize {
        self.0 as usize
    }
}

/// A declaration, as the headers can check it.
pub enum Claim {
    Constant {
        name: &'static str,
        value: u32,
        since_version: u32,
    },
    /// `record` names the newest struct of that name, whatever number it ends in. Releases before
    /// `since_version` lack the field.
    Field {
        record: &'static str,
        member: &'static str,
        offset: usize,
        size: usize,
        since_version: u32,
    },
}

macro_rules! declare {
    (
        $(constants $group:ident $prefix:literal {
            $($constant:ident = $value:literal: $suffix:literal $(since $since:literal)?),* $(,)?
        })*
        $(record $module:ident $record:literal {
            $($field:ident: $type:ty = $offset:literal: $member:literal $(since $first:literal)?),* $(,)?
        })*
    ) => {
        $(pub mod $group { $(pub const $constant: u32 = $value;)* })*
        $(pub mod $module {
            use super::*;
            $(pub const $field: Field<$type> = Field { offset: $offset, value: PhantomData };)*
        })*
        pub const CLAIMS: &[Claim] = &[
            $($(Claim::Constant {
                name: concat!($prefix, $suffix), value: $value, since_version: 0 $(+ $since)?,
            },)*)*
            $($(Claim::Field {
                record: $record, member: $member, offset: $offset, size: size_of::<$type>(),
                since_version: 0 $(+ $first)?,
            },)*)*
        ];
    };
}

declare! {
    constants error "CUPTI_ERROR_" {
        INVALID_DEVICE = 2: "INVALID_DEVICE",
        NOT_IMPLEMENTED = 11: "API_NOT_IMPLEMENTED",
        MAX_LIMIT_REACHED = 12: "MAX_LIMIT_REACHED",
        NOT_INITIALIZED = 15: "NOT_INITIALIZED",
        HARDWARE_BUSY = 26: "HARDWARE_BUSY",
        NOT_SUPPORTED = 27: "NOT_SUPPORTED",
        UNKNOWN = 999: "UNKNOWN",
        VIRTUALIZED = 33: "VIRTUALIZED_DEVICE_NOT_SUPPORTED",
        VIRTUALIZED_PRIVILEGES = 40: "VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES",
        CONFIDENTIAL = 41: "CONFIDENTIAL_COMPUTING_NOT_SUPPORTED",
        MIG = 43: "MIG_DEVICE_NOT_SUPPORTED" since 26,
        INSUFFICIENT_PRIVILEGES = 35: "INSUFFICIENT_PRIVILEGES",
        MULTIPLE_SUBSCRIBERS = 39: "MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED",
    }
    // KERNEL (3) is left out on purpose: enabling it serialises the program's kernels.
    constants kind "CUPTI_ACTIVITY_KIND_" {
        MEMCPY = 1: "MEMCPY",
        MEMSET = 2: "MEMSET",
        DRIVER = 4: "DRIVER",
        RUNTIME = 5: "RUNTIME",
        DEVICE = 8: "DEVICE",
        CONTEXT = 9: "CONTEXT",
        CONCURRENT_KERNEL = 10: "CONCURRENT_KERNEL",
        OVERHEAD = 17: "OVERHEAD",
        MEMCPY2 = 22: "MEMCPY2",
        SYNCHRONIZATION = 38: "SYNCHRONIZATION",
        INTERNAL_LAUNCH = 48: "INTERNAL_LAUNCH_API",
        MEMORY2 = 49: "MEMORY2",
        GRAPH_TRACE = 51: "GRAPH_TRACE",
        GREEN_CONTEXT = 59: "GREEN_CONTEXT" since 130200,
    }
    constants activity_attribute "CUPTI_ACTIVITY_ATTR_" {
        ZEROED_BUFFERS = 5: "ZEROED_OUT_ACTIVITY_BUFFER",
        PINNED_BUFFERS = 8: "MEM_ALLOCATION_TYPE_HOST_PINNED",
    }
    constants location "CU_MEM_LOCATION_TYPE_" { DEVICE = 1: "DEVICE" }
    constants setting "CUPTI_" {
        SYSTEM_THREAD_IDS = 1: "ACTIVITY_THREAD_ID_TYPE_SYSTEM",
        FORCED_FLUSH = 1: "ACTIVITY_FLAG_FLUSH_FORCED",
        API_ENTER = 0: "API_ENTER",
    }
    constants domain "CUPTI_CB_DOMAIN_" {
        DRIVER = 1: "DRIVER_API",
        RUNTIME = 2: "RUNTIME_API",
        RESOURCE = 3: "RESOURCE",
        STATE = 6: "STATE" since 20,
    }
    constants event "CUPTI_CBID_" {
        CONTEXT_CREATED = 1: "RESOURCE_CONTEXT_CREATED",
        CONTEXT_DESTROY_STARTING = 2: "RESOURCE_CONTEXT_DESTROY_STARTING",
        CUINIT_FINISHED = 5: "RESOURCE_CU_INIT_FINISHED",
        NODE_CREATED = 13: "RESOURCE_GRAPHNODE_CREATED",
        NODE_CLONED = 20: "RESOURCE_GRAPHNODE_CLONED",
        FATAL_ERROR = 1: "STATE_FATAL_ERROR" since 20,
    }
    constants driver_call "CUPTI_DRIVER_TRACE_CBID_" {
        CTX_DESTROY = 11: "cuCtxDestroy",
        CTX_GET_DEVICE = 16: "cuCtxGetDevice",
        CTX_SYNCHRONIZE = 17: "cuCtxSynchronize",
        STREAM_SYNCHRONIZE = 126: "cuStreamSynchronize",
        CTX_GET_CURRENT = 304: "cuCtxGetCurrent",
        PROFILER_START = 308: "cuProfilerStart",
        PROFILER_STOP = 309: "cuProfilerStop",
        CTX_DESTROY_V2 = 322: "cuCtxDestroy_v2",
        PRIMARY_CTX_RELEASE = 387: "cuDevicePrimaryCtxRelease",
        PRIMARY_CTX_RESET = 389: "cuDevicePrimaryCtxReset",
        PRIMARY_CTX_GET_STATE = 392: "cuDevicePrimaryCtxGetState",
        STREAM_SYNCHRONIZE_PTSZ = 440: "cuStreamSynchronize_ptsz",
        PRIMARY_CTX_RELEASE_V2 = 544: "cuDevicePrimaryCtxRelease_v2",
        PRIMARY_CTX_RESET_V2 = 545: "cuDevicePrimaryCtxReset_v2",
        MEM_SET_ACCESS = 553: "cuMemSetAccess",
        MEM_POOL_SET_ACCESS = 605: "cuMemPoolSetAccess",
        GET_PROC_ADDRESS = 626: "cuGetProcAddress",
        GET_PROC_ADDRESS_V2 = 677: "cuGetProcAddress_v2" since 20,
        KERNEL_GET_ATTRIBUTE = 686: "cuKernelGetAttribute" since 20,
        KERNEL_GET_NAME = 719: "cuKernelGetName" since 21,
        CTX_GET_DEVICE_V2 = 795: "cuCtxGetDevice_v2" since 130000,
        CTX_SYNCHRONIZE_V2 = 800: "cuCtxSynchronize_v2" since 130000,
    }
    constants launch_call "CUPTI_DRIVER_TRACE_CBID_" {
        LEGACY = 115: "cuLaunch",
        LEGACY_GRID = 116: "cuLaunchGrid",
        LEGACY_GRID_ASYNC = 117: "cuLaunchGridAsync",
        KERNEL = 307: "cuLaunchKernel",
        KERNEL_PTSZ = 442: "cuLaunchKernel_ptsz",
        COOPERATIVE = 477: "cuLaunchCooperativeKernel",
        COOPERATIVE_PTSZ = 478: "cuLaunchCooperativeKernel_ptsz",
        MULTI_DEVICE = 480: "cuLaunchCooperativeKernelMultiDevice",
        GRAPH = 514: "cuGraphLaunch",
        GRAPH_PTSZ = 515: "cuGraphLaunch_ptsz",
        KERNEL_EX = 652: "cuLaunchKernelEx",
        KERNEL_EX_PTSZ = 653: "cuLaunchKernelEx_ptsz",
    }
    constants memory_call "CUPTI_DRIVER_TRACE_CBID_" {
        ALLOC = 243: "cuMemAlloc_v2",
        PITCH = 244: "cuMemAllocPitch_v2",
        MANAGED = 371: "cuMemAllocManaged",
        CREATE = 549: "cuMemCreate",
        RELEASE = 550: "cuMemRelease",
        MAP = 551: "cuMemMap",
        UNMAP = 552: "cuMemUnmap",
        RETAIN = 565: "cuMemRetainAllocationHandle",
        ASYNC = 598: "cuMemAllocAsync",
        ASYNC_PTSZ = 599: "cuMemAllocAsync_ptsz",
        FROM_POOL = 611: "cuMemAllocFromPoolAsync",
        FROM_POOL_PTSZ = 612: "cuMemAllocFromPoolAsync_ptsz",
    }
    constants cuda_error "CUDA_ERROR_" {
        OUT_OF_MEMORY = 2: "OUT_OF_MEMORY",
        CAPTURE_INVALIDATED = 901: "STREAM_CAPTURE_INVALIDATED",
        CAPTURE_UNJOINED = 904: "STREAM_CAPTURE_UNJOINED",
    }
    constants function_attribute "CU_FUNC_ATTRIBUTE_" {
        STATIC_SHARED = 1: "SHARED_SIZE_BYTES",
        LOCAL = 3: "LOCAL_SIZE_BYTES",
        REGISTERS = 4: "NUM_REGS",
    }
    constants runtime_call "CUPTI_RUNTIME_TRACE_CBID_" {
        GET_LAST_ERROR = 10: "cudaGetLastError_v3020",
        PEEK_AT_LAST_ERROR = 11: "cudaPeekAtLastError_v3020",
        GET_DEVICE = 17: "cudaGetDevice_v3020",
        DEVICE_RESET = 164: "cudaDeviceReset_v3020",
        DEVICE_SYNCHRONIZE = 165: "cudaDeviceSynchronize_v3020",
    }
    constants attribute "CU_DEVICE_ATTRIBUTE_" {
        THREADS_PER_BLOCK = 1: "MAX_THREADS_PER_BLOCK",
        SHARED_PER_BLOCK = 8: "MAX_SHARED_MEMORY_PER_BLOCK",
        WARP_SIZE = 10: "WARP_SIZE",
        REGISTERS_PER_BLOCK = 12: "MAX_REGISTERS_PER_BLOCK",
        CLOCK = 13: "CLOCK_RATE",
        SMS = 16: "MULTIPROCESSOR_COUNT",
        MEMORY_CLOCK = 36: "MEMORY_CLOCK_RATE",
        BUS_WIDTH = 37: "GLOBAL_MEMORY_BUS_WIDTH",
        L2 = 38: "L2_CACHE_SIZE",
        THREADS_PER_SM = 39: "MAX_THREADS_PER_MULTIPROCESSOR",
        SHARED_PER_SM = 81: "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
        REGISTERS_PER_SM = 82: "MAX_REGISTERS_PER_MULTIPROCESSOR",
        BLOCKS_PER_SM = 106: "MAX_BLOCKS_PER_MULTIPROCESSOR",
        CAPABILITY_MAJOR = 75: "COMPUTE_CAPABILITY_MAJOR",
        CAPABILITY_MINOR = 76: "COMPUTE_CAPABILITY_MINOR",
    }

    record any "CUpti_Activity" { KIND: u32 = 0: "kind" }
    record callback "CUpti_CallbackData" {
        SITE: u32 = 0: "callbackSite",
        PARAMS: usize = 16: "functionParams",
        RESULT: usize = 24: "functionReturnValue",
        SYMBOL: Name = 32: "symbolName",
        CONTEXT: usize = 40: "context",
        CONTEXT_ID: u32 = 48: "contextUid",
        CORRELATION: u32 = 64: "correlationId",
    }
    record resource "CUpti_ResourceData" { CONTEXT: usize = 0: "context", DETAILS: usize = 16: "resourceDescriptor" }
    record graph_event "CUpti_GraphData" { NODE: usize = 16: "node", ORIGINAL_NODE: usize = 24: "originalNode" }
    record set_access "cuMemSetAccess_params" { GRANTS: usize = 16: "desc", COUNT: usize = 24: "count" }
    record pool_set_access "cuMemPoolSetAccess_params" { GRANTS: usize = 8: "map", COUNT: usize = 16: "count" }
    record grant "CUmemAccessDesc" { LOCATION: [u32; 2] = 0: "location", FLAGS: u32 = 8: "flags" }
    record alloc "cuMemAlloc_v2_params" { BYTES: u64 = 8: "bytesize" }
    record pitch "cuMemAllocPitch_v2_params" { WIDTH: u64 = 16: "WidthInBytes", HEIGHT: u64 = 24: "Height" }
    record create "cuMemCreate_params" {
        HANDLE: usize = 0: "handle", BYTES: u64 = 8: "size", PROPERTIES: usize = 16: "prop",
    }
    record properties "CUmemAllocationProp" { LOCATION: [u32; 2] = 8: "location" }
    record release "cuMemRelease_params" { HANDLE: u64 = 0: "handle" }
    record retain "cuMemRetainAllocationHandle_params" { HANDLE: usize = 0: "handle" }
    record map "cuMemMap_params" { ADDRESS: u64 = 0: "ptr", HANDLE: u64 = 24: "handle" }
    record unmap "cuMemUnmap_params" { ADDRESS: u64 = 0: "ptr", BYTES: u64 = 8: "size" }
    record launch "cuLaunchKernel_params" {
        FUNCTION: usize = 0: "f",
        GRID_X: u32 = 8: "gridDimX",
        GRID_Y: u32 = 12: "gridDimY",
        GRID_Z: u32 = 16: "gridDimZ",
        BLOCK_X: u32 = 20: "blockDimX",
        BLOCK_Y: u32 = 24: "blockDimY",
        BLOCK_Z: u32 = 28: "blockDimZ",
        SHARED: u32 = 32: "sharedMemBytes",
        STREAM: usize = 40: "hStream",
    }
    record launch_ex "cuLaunchKernelEx_params" { CONFIG: usize = 0: "config", FUNCTION: usize = 8: "f" }
    record launch_config "CUlaunchConfig" {
        GRID_X: u32 = 0: "gridDimX",
        GRID_Y: u32 = 4: "gridDimY",
        GRID_Z: u32 = 8: "gridDimZ",
        BLOCK_X: u32 = 12: "blockDimX",
        BLOCK_Y: u32 = 16: "blockDimY",
        BLOCK_Z: u32 = 20: "blockDimZ",
        SHARED: u32 = 24: "sharedMemBytes",
        STREAM: usize = 32: "hStream",
    }
    record launch_grid "cuLaunchGridAsync_params" {
        FUNCTION: usize = 0: "f",
        WIDTH: u32 = 8: "grid_width",
        HEIGHT: u32 = 12: "grid_height",
        STREAM: usize = 16: "hStream",
    }
    record kernel "CUpti_ActivityKernel" {
        REGISTERS: u16 = 6: "registersPerThread",
        START: i64 = 16: "start",
        END: i64 = 24: "end",
        DEVICE: u32 = 40: "deviceId",
        CONTEXT: u32 = 44: "contextId",
        STREAM: u32 = 48: "streamId",
        GRID_X: u32 = 52: "gridX",
        GRID_Y: u32 = 56: "gridY",
        GRID_Z: u32 = 60: "gridZ",
        BLOCK_X: u32 = 64: "blockX",
        BLOCK_Y: u32 = 68: "blockY",
        BLOCK_Z: u32 = 72: "blockZ",
        STATIC_SHARED: u32 = 76: "staticSharedMemory",
        DYNAMIC_SHARED: u32 = 80: "dynamicSharedMemory",
        LOCAL_PER_THREAD: u32 = 84: "localMemoryPerThread",
        CORRELATION: u32 = 92: "correlationId",
        NAME: Name = 104: "name",
        LAUNCH_TYPE: u8 = 136: "launchType",
        SHARED_EXECUTED: u32 = 140: "sharedMemoryExecuted",
        GRAPH_NODE: u64 = 144: "graphNodeId",
        GRAPH: u32 = 156: "graphId",
        CLUSTER_X: u32 = 176: "clusterX",
        CLUSTER_Y: u32 = 180: "clusterY",
        CLUSTER_Z: u32 = 184: "clusterZ",
    }
    record memcpy "CUpti_ActivityMemcpy" {
        COPY_KIND: u8 = 4: "copyKind",
        SOURCE_KIND: u8 = 5: "srcKind",
        DESTINATION_KIND: u8 = 6: "dstKind",
        BYTES: u64 = 8: "bytes",
        START: i64 = 16: "start",
        END: i64 = 24: "end",
        DEVICE: u32 = 32: "deviceId",
        CONTEXT: u32 = 36: "contextId",
        STREAM: u32 = 40: "streamId",
        CORRELATION: u32 = 44: "correlationId",
        GRAPH_NODE: u64 = 64: "graphNodeId",
        GRAPH: u32 = 72: "graphId",
        COUNT: u64 = 88: "copyCount" since 25,
    }
    record peer_memcpy "CUpti_ActivityMemcpyPtoP" {
        COPY_KIND: u8 = 4: "copyKind",
        SOURCE_KIND: u8 = 5: "srcKind",
        DESTINATION_KIND: u8 = 6: "dstKind",
        BYTES: u64 = 8: "bytes",
        START: i64 = 16: "start",
        END: i64 = 24: "end",
        DEVICE: u32 = 32: "deviceId",
        CONTEXT: u32 = 36: "contextId",
        STREAM: u32 = 40: "streamId",
        SOURCE_DEVICE: u32 = 44: "srcDeviceId",
        DESTINATION_DEVICE: u32 = 52: "dstDeviceId",
        CORRELATION: u32 = 60: "correlationId",
        GRAPH_NODE: u64 = 72: "graphNodeId",
        GRAPH: u32 = 80: "graphId",
    }
    record memset "CUpti_ActivityMemset" {
        VALUE: u32 = 4: "value",
        BYTES: u64 = 8: "bytes",
        START: i64 = 16: "start",
        END: i64 = 24: "end",
        DEVICE: u32 = 32: "deviceId",
        CONTEXT: u32 = 36: "contextId",
        STREAM: u32 = 40: "streamId",
        CORRELATION: u32 = 44: "correlationId",
        MEMORY_KIND: u16 = 50: "memoryKind",
        GRAPH_NODE: u64 = 64: "graphNodeId",
        GRAPH: u32 = 72: "graphId",
    }
    record graph "CUpti_ActivityGraphTrace" {
        CORRELATION: u32 = 4: "correlationId",
        START: i64 = 8: "start",
        END: i64 = 16: "end",
        DEVICE: u32 = 24: "deviceId",
        GRAPH: u32 = 28: "graphId",
        CONTEXT: u32 = 32: "contextId",
        STREAM: u32 = 36: "streamId",
    }
    record api "CUpti_ActivityAPI" {
        CALL: u32 = 4: "cbid",
        START: i64 = 8: "start",
        END: i64 = 16: "end",
        THREAD: u32 = 28: "threadId",
        CORRELATION: u32 = 32: "correlationId",
        RESULT: u32 = 36: "returnValue",
    }
    record sync "CUpti_ActivitySynchronization" {
        TYPE: u32 = 4: "type",
        START: i64 = 8: "start",
        END: i64 = 16: "end",
        CORRELATION: u32 = 24: "correlationId",
        CONTEXT: u32 = 28: "contextId",
        STREAM: u32 = 32: "streamId",
        EVENT: u32 = 36: "cudaEventId",
    }
    record memory "CUpti_ActivityMemory" {
        OPERATION: u32 = 4: "memoryOperationType",
        MEMORY_KIND: u32 = 8: "memoryKind",
        CORRELATION: u32 = 12: "correlationId",
        ADDRESS: u64 = 16: "address",
        BYTES: u64 = 24: "bytes",
        TIME: i64 = 32: "timestamp",
        DEVICE: u32 = 52: "deviceId",
        CONTEXT: u32 = 56: "contextId",
        STREAM: u32 = 60: "streamId",
    }
    record overhead "CUpti_ActivityOverhead" {
        KIND: u32 = 4: "overheadKind",
        START: i64 = 24: "start",
        END: i64 = 32: "end",
    }
    record context "CUpti_ActivityContext" { CONTEXT: u32 = 4: "contextId", DEVICE: u32 = 8: "deviceId" }
    record green_context "CUpti_ActivityGreenContext" {
        CONTEXT: u32 = 4: "contextId" since 130200,
        DEVICE: u32 = 12: "deviceId" since 130200,
    }
    record device "CUpti_ActivityDevice" {
        BANDWIDTH: u64 = 8: "globalMemoryBandwidth",
        MEMORY: u64 = 16: "globalMemorySize",
        L2: u32 = 28: "l2CacheSize",
        WARP_SIZE: u32 = 32: "numThreadsPerWarp",
        CLOCK: u32 = 36: "coreClockRate",
        SMS: u32 = 44: "numMultiprocessors",
        WARPS_PER_SM: u32 = 52: "maxWarpsPerMultiprocessor",
        BLOCKS_PER_SM: u32 = 56: "maxBlocksPerMultiprocessor",
        SHARED_PER_SM: u32 = 60: "maxSharedMemoryPerMultiprocessor",
        REGISTERS_PER_SM: u32 = 64: "maxRegistersPerMultiprocessor",
        REGISTERS_PER_BLOCK: u32 = 68: "maxRegistersPerBlock",
        SHARED_PER_BLOCK: u32 = 72: "maxSharedMemoryPerBlock",
        THREADS_PER_BLOCK: u32 = 76: "maxThreadsPerBlock",
        MAJOR: u32 = 104: "computeCapabilityMajor",
        MINOR: u32 = 108: "computeCapabilityMinor",
        ID: u32 = 112: "id",
        UUID: [u8; 16] = 120: "uuid",
        NAME: Name = 136: "name",
        VISIBLE: u8 = 144: "isCudaVisible",
    }
}
