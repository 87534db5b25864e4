//! The tables of a report. Each is declared here and nowhere else.
//!
//! A declaration gives the row type, its record in a log, its Parquet columns, how filters and exports treat
//! it, and its part of `docs/tables.md`, which is made from the comments below. It reads:
//!
//! ```text
//! NUMBER => RowType in folder: Shape as "category of its events" on "Title of its track" { columns }
//! ```
//!
//! Every table starts with `start_ns`, `duration_ns` and `name`. A new column goes last.

mod batch;
mod column;
mod declare;
pub mod encoding;
pub mod labels;
pub mod roofline;
mod sample;
mod select;

pub use self::batch::{Batch, Text, Texts};
use self::column::Value;
pub use self::column::{Cells, Column, Storage};
pub use self::declare::{GpuWork, Operation, Row, Shape, Stream, Table, Track};
use self::labels::{Api, Direction, FrameKind, Launch, Memory, Style, ThreadState};
pub use self::select::{ColumnSet, Rows, Select, whole_rows};

/// A kernel may overlap the next on its stream, but not by more than this.
pub const MAX_STREAM_OVERLAP_NS: i64 = 1_000_000;

declare::tables! { $
    /// One row for each kernel that ran. `name` is demangled.
    1 => Kernel in kernels: GpuWork as "kernel" on "Kernels" {
        /// The name as compiled
        mangled_name: Text,
        /// Where it ran, and the id of the call that launched it
        device: u32, context: u32, stream: u32, correlation: u32,
        /// The launch's shape
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        cluster_x: u32, cluster_y: u32, cluster_z: u32,
        /// For each thread
        registers: u32,
        /// Asked for by each block, and configured by the driver
        static_shared_bytes: u32, dynamic_shared_bytes: u32, shared_executed_bytes: u32,
        /// Local memory for each thread
        local_bytes_per_thread: u32,
        /// How it was launched
        launch_type: Launch,
        /// Set for a node of a CUDA graph
        graph: Option<u32>, graph_node: Option<u64>,
        /// For a node of a CUDA graph, the stack and the ranges of its capture. Other work has its call's stack.
        stack: Option<u32>,
    }
    /// One row for each copy, with a name such as `[CUDA memcpy Host-to-Device]`.
    2 => Memcpy in memcpys: GpuWork as "memcpy" on "Copies" {
        /// As in `kernels`
        device: u32, context: u32, stream: u32, correlation: u32,
        /// Its size
        bytes: i64,
        /// Only imports have migrations of unified memory
        direction: Direction,
        /// The kind of memory at each end
        source_kind: Memory, destination_kind: Memory,
        /// Set for a copy between GPUs
        source_device: Option<u32>, destination_device: Option<u32>,
        /// Set for a node of a CUDA graph
        graph: Option<u32>, graph_node: Option<u64>,
        /// Set if the row stands for a batch of this many copies, which summaries count as one operation
        batch_size: Option<u32>,
        /// As in `kernels`
        stack: Option<u32>,
    }
    /// One row for each memset, named `[CUDA memset]`.
    3 => Memset in memsets: GpuWork as "memset" on "Memsets" {
        /// As in `kernels`
        device: u32, context: u32, stream: u32, correlation: u32,
        /// Its size, and what it wrote
        bytes: i64, value: u32,
        /// Where it wrote
        memory_kind: Memory,
        /// Set for a node of a CUDA graph
        graph: Option<u32>, graph_node: Option<u64>,
        /// As in `kernels`
        stack: Option<u32>,
    }
    /// Launches of whole graphs, which `--cuda-graph-trace graph` records in place of their nodes.
    4 => Graph in graphs: GpuWork as "graph" on "Graphs" {
        /// As in `kernels`
        device: u32, context: u32, stream: u32, correlation: u32, graph: u32,
    }
    /// Calls such as `cudaLaunchKernel`. A launch that the driver makes outside any call is named
    /// `[Internal Launch]`.
    5 => ApiCall in api_calls: Span as "call" on "CUDA calls" {
        /// Which of CUDA's interfaces it belongs to
        api: Api,
        /// The kernel's id of the thread that called
        thread: u32,
        /// The id that its GPU work has too
        correlation: u32,
        /// What it returned; 0 is success
        result: u32,
        /// An `id` in `stacks`, for a launch, copy, synchronisation or allocation. Only the outermost call has one.
        stack: Option<u32>,
    }
    /// Waits, named `Context sync`, `Stream sync`, `Event sync` or `Stream wait sync`. Asking whether an event
    /// or a stream has finished is no wait, and warplight's own recordings have it only in `api_calls`.
    6 => Synchronization in syncs: Span as "sync" on "Synchronisation" {
        /// What was waited for
        device: Option<u32>, context: u32, stream: Option<u32>, event: Option<u32>,
        /// The id of the call that waited
        correlation: u32,
    }
    /// Rows named `Allocation` or `Release`. A recording with windows or `--keep-last` also has rows named `Total`,
    /// which say only how much the process holds.
    7 => Allocation in allocations: Instant as "allocation" on "Allocations" {
        /// As in `kernels`
        device: Option<u32>, context: Option<u32>, stream: Option<u32>, correlation: u32,
        /// Where the memory begins or, from `cuMemCreate`, its handle; and its size
        address: u64, bytes: i64,
        /// What kind of memory it is
        memory_kind: Memory,
        /// It is a tensor from PyTorch's pool, and no call of the driver. Only imports have those, and only they have a `thread`.
        pooled: bool, thread: Option<u32>,
        /// What the process holds on that GPU afterwards, where the rows do not add up to it, and the size of its pool
        total_bytes: Option<i64>, reserved_bytes: Option<i64>,
        /// For an import, an `id` in `stacks`. Other rows have their call's stack.
        stack: Option<u32>,
    }
    /// Time that CUPTI or the driver spent on its own work, such as `Lazy function loading`.
    8 => Overhead in overheads: Span as "overhead" on "Profiler overhead" {}
    /// NVTX ranges, and the annotations and operators of imported traces.
    9 => Range in ranges: Span as "range" on "Ranges" {
        /// Empty for the default domain
        domain: Text,
        /// How the program began and ended it
        style: Style,
        /// The kernel's thread ids. The second is set if another thread ended the range.
        thread: u32, end_thread: Option<u32>,
        /// How many recorded push/pop ranges of its thread and domain enclose it
        depth: u32,
        /// 0 and empty for none
        category: u32, category_name: Text,
        /// ARGB
        color: Option<u32>,
        /// At most one is set
        payload_int: Option<i64>, payload_uint: Option<u64>, payload_float: Option<f64>,
        /// It was still open when its thread or the recording ended
        unfinished: bool,
        /// It crossed a capture window's edge, and this is the part inside
        cut: bool,
        /// An imported operator's arguments, as JSON: each one's dimensions, its type, and its value if it is no tensor
        input_shapes: Text, input_types: Text, input_values: Text,
    }
    /// NVTX marks.
    10 => Mark in marks: Instant as "mark" on "Marks" {
        /// As in `ranges`
        domain: Text, thread: u32,
        category: u32, category_name: Text, color: Option<u32>,
        payload_int: Option<i64>, payload_uint: Option<u64>, payload_float: Option<f64>,
    }
    /// One row for each hardware metric of each launch that `warplight kernels` counted. `name` is the kernel's,
    /// `start_ns` is when it was launched, and `duration_ns` is its `gpu__time_duration.sum`.
    11 => Counter in counters: Measurement as "counter" on "Counters" {
        /// As in `kernels`
        device: u32, correlation: u32,
        /// Counts a process's selected launches from 0. Join to `selections` on `process` and `launch`.
        launch: u32,
        /// As CUPTI names them
        metric: Text, unit: Text,
        /// Null if the chip lacks the metric or gave no number
        value: Option<f64>,
    }
    /// One row for each launch that `warplight kernels` selected or had to skip. `duration_ns` is 0 unless it
    /// was counted.
    12 => Selection in selections: Measurement as "selection" on "Selected launches" {
        /// As in `kernels`
        mangled_name: Text,
        /// Null if it was skipped
        launch: Option<u32>,
        /// `counted`; `traced`, with its time in `kernels`; `failed`; or why it was skipped: `graph`, `captured`,
        /// `nccl`, `multi-device`, `green-context`, `gpu-busy`
        outcome: Text,
        /// As in `kernels`
        device: u32, context: u32, stream: u32, correlation: u32,
        /// As launched; 0 where the call does not say
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        /// As the driver gives them for the function
        registers: Option<u32>, static_shared_bytes: Option<u32>,
        /// As launched
        dynamic_shared_bytes: u32,
        /// As the driver gives it for the function
        local_bytes_per_thread: Option<u32>,
        /// How many passes its metrics needed, and how long it waited for its turn on the counters
        passes: u32, queued_ns: i64,
    }

    /// The frames of all stacks, as a tree. A stack is the `id` of its innermost frame. `name` is a function, the
    /// class of a PyTorch module, an operator or a range, and is empty for a native frame with no symbol.
    13 => Frame in stacks: Stack as "frame" on "Stacks" {
        /// Both mean something only within a `process`. A parent's row comes first.
        id: u32, parent: Option<u32>,
        /// What it stands for
        kind: FrameKind,
        /// Its source, where that is known
        file: Text, line: Option<u32>,
        /// For a native frame, the program or library, and an address in it
        binary: Text, address: Option<u64>,
        /// For a range that was open when a graph was captured. `instance` tells ranges of one name apart.
        domain: Text, instance: Option<u32>,
    }

    /// What threads were doing. A row is a run of equal samples, and lasts until the next sample. `name` is the
    /// thread's. `process` is the sampler's ID, by which `stack` joins to `stacks`.
    14 => Sample in samples: Span as "sample" on "Samples" {
        /// The sampled thread, by the ids that it sees itself
        pid: u32, parent_pid: u32, thread: u32,
        /// Its program's name
        command: Text,
        /// What the thread was doing
        state: ThreadState,
        /// Such as `lock`, `sleep`, `poll` or `read from pipe`
        blocked_on: Text,
        /// An `id` in `stacks`
        stack: Option<u32>,
        /// How many samples there were, and the time from the first to the last. An import's rows have none: they are exact.
        samples: u32, held_ns: i64,
    }

    /// Stretches in which the job's cgroup used up its CPU quota. `process` is the sampler's ID.
    15 => Throttle in throttling: Span as "throttle" on "CPU throttling" {
        /// How long it was held back, summed over the cores
        throttled_ns: i64,
        /// The quota
        quota_cores: f64,
    }

    /// What is known of collectives, with names such as `AllReduce`. A row with a `thread` is one of NCCL's calls, and
    /// holds the launch of its kernel. Any other has the times and the `correlation` of the kernel itself.
    16 => Collective in collectives: Measurement as "collective" on "Collectives" {
        /// One of the two is set
        thread: Option<u32>, correlation: Option<u32>,
        /// NCCL's or PyTorch's own name for it. The calls of a group are one row, of `ncclGroupEnd`.
        function: Text,
        /// The communicator's id or the process group's name, its size, and the collective's number in it
        group_name: Text, ranks: Option<u32>, sequence: Option<u64>,
        /// The size as NCCL gives it, and those of this rank's two buffers
        message_bytes: Option<i64>, input_bytes: Option<i64>, output_bytes: Option<i64>,
        /// Such as `BFloat16` and `sum`
        data_type: Text, reduction: Text,
        /// The root, or the other side of a send
        peer: Option<u32>,
    }

    /// Allocations that failed for lack of memory, each named after its call. They are kept outside capture windows too.
    17 => AllocationFailure in allocation_failures: Instant as "allocation_failure" on "Failed allocations" {
        /// Who asked, and for how much
        device: Option<u32>, thread: u32, bytes: i64,
        /// What the GPU had left, and its size
        free_bytes: Option<i64>, capacity_bytes: Option<i64>,
        /// An `id` in `stacks`
        stack: Option<u32>,
    }

    /// What NVML said of the job's GPUs. `name` is the metric, and a row lasts from the sample before. `process` is
    /// the sampler's ID.
    18 => GpuMetric in gpu_metrics: Series as "gpu_metric" on "GPU metrics" {
        /// An `id` among the `devices` of the sampler's JSON file, which has its UUID
        gpu: u32,
        /// Such as 412.5 and `W`
        value: f64, unit: Text,
    }
}
