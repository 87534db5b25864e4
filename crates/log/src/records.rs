//! The kinds of record. Each has a fixed body, and may use the head's 24 `aux` bits and a text.
//!
//! *Facts* go to [`FACTS_STREAM`](crate::format::FACTS_STREAM) and hold for the whole log. All
//! others mean something only in the order of their own stream.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The fixed part of a record: whole words, with no padding.
pub trait Body: FromBytes + IntoBytes + Immutable + Copy {
    const KIND: u8;
}

macro_rules! bodies {
    ($($(#[$doc:meta])* $kind:literal => $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C, align(8))]
        pub struct $name { $(pub $field: $type),* }

        impl Body for $name {
            const KIND: u8 = $kind;
        }
    )*};
}

// Facts.
bodies! {
    /// All clocks read at one moment. `cupti` is 0 when it was not read.
    1 => ClockReading { ticks: u64, realtime: i64, monotonic: i64, cupti: i64 }
    /// Text: the name of NVTX domain `aux`.
    2 => DomainName {}
    /// Text: the name of a category of domain `aux`.
    3 => CategoryName { category: u64 }
    /// Text: the name that the program gave a thread.
    4 => ThreadName { thread: u64 }
    /// Text: the name that the program gave a CUDA stream.
    5 => StreamName { stream: u64 }
    /// Text: the GPU's name.
    6 => Device {
        memory_bytes: u64, bandwidth_kb_per_s: u64, uuid: [u8; 16], id: u32, l2_bytes: u32,
        warp_size: u32, clock_khz: u32, sms: u32, warps_per_sm: u32, blocks_per_sm: u32,
        shared_per_sm: u32, registers_per_sm: u32, registers_per_block: u32, shared_per_block: u32,
        threads_per_block: u32, capability: [u32; 2],
    }
    7 => Context { context: u32, device: u32 }
    /// The process called `cuInit`. The version is the driver's CUDA version, or 0.
    8 => CudaStarted { driver_version: u64 }
    /// Text: the path of the CUPTI library that traces the process.
    9 => CuptiLoaded { version: u64 }
    /// Text: the id of a cause, a space, and the evidence for it.
    10 => Problem {}
    /// The process records only inside windows. Text: the name of the job's windows file.
    11 => Windowed {}
    /// Window `index / 2` opened (an even index) or closed. `aux` is 1 if no window follows.
    12 => WindowEdge { index: u64, realtime: i64 }
    /// Some API calls that began in a window had the correlation ids `first` to `last`.
    13 => WindowCalls { window: u64, first: u32, last: u32 }
    /// Version 1 only: the first id that this process gives a start/end range. Lower ones are a parent's.
    14 => FirstRangeId { id: u64 }
    /// `cuInit` succeeded, this long after it had loaded us.
    15 => CudaReady { after_ns: i64 }
    /// What frames mean by the name `aux`. `kind` is a [`FrameKind`](warplight_core::tables::labels::FrameKind).
    /// Text: two parts with a zero byte between. They are a Python function and its file, a binary's path and its
    /// identity, or a range and its domain. Other kinds have only the first.
    16 => FrameName { kind: u64 }
    /// The stack `aux` is the stack `parent` with one more frame. 0 is the empty stack. `value` is a line, an
    /// address in a binary, or a range's number on its thread.
    17 => StackFrame { parent: u32, name: u32, value: u64 }
    /// What is at an address of the binary that has the name `aux`, for a reader who cannot see that file. Inlined
    /// functions follow their caller. Text: the mangled function, a zero byte and its file.
    18 => FrameSymbol { address: u64, line: u64 }
    /// As a [`Problem`], for one that costs only stacks or samples.
    19 => StackProblem {}
    /// The log is a sampler's. `aux` is 1 if that runs inside the process that it reads.
    20 => Sampler { frequency: u32, cores: u32 }
    /// One of NCCL's communicators. Either number is 0 if it is not known.
    21 => Communicator { id: u64, ranks: u64 }
    /// In a log with a cap, a [`KernelName`] or an [`ApiName`], as `kind` says, for all of that stream's chunks.
    24 => LastingName { stream: u32, kind: u32 }
}

// NVTX. Where `aux` is a `Place`, the text is the event's name.
bodies! {
    /// The stream now belongs to this thread. Text: the thread's name in the kernel.
    32 => ThreadBegan { thread: u64 }
    33 => ThreadEnded { ticks: u64 }
    /// Belongs to the next push, start or mark. `aux`: a [`PayloadKind`], plus [`HAS_COLOR`].
    34 => Attributes { category: u32, color: u32, payload: u64 }
    /// Version 1 only, as are the next three. `aux`: a [`Place`].
    35 => Push { ticks: u64 }
    /// `aux`: the [`Place`] of its push.
    36 => Pop { ticks: u64 }
    /// `aux`: a [`Place`]. A start from before a window may be logged later, by another thread.
    37 => Start { ticks: u64, id: u64, thread: u64 }
    38 => End { ticks: u64, id: u64 }
    /// `aux`: a [`Place`].
    39 => Mark { ticks: u64 }
    /// A range that has ended. `aux`: a [`Place`]. `id` is 0 for a push/pop range. If the count of window
    /// `edges` at its beginning is even, it began outside a window, and `began` is no count of ticks but
    /// a real time shortly before.
    40 => WholeRange { began: u64, ended: u64, id: u64, thread: u32, edges: u32 }
    /// The usual [`WholeRange`], in less room: one that this thread pushed inside a window and has popped.
    41 => ShortRange { ticks: u64 }
    /// The next [`ShortRange`] lasted `aux` ticks.
    42 => Lasted {}
    /// The beginning of a range, as in [`WholeRange`]. A log with no cap has it for a range that has left the
    /// table of open ranges to make room, or whose name is too long for the table.
    43 => RangeBegan { began: u64, id: u64, thread: u32, edges: u32 }
    /// The end of such a range. `aux`: its [`Place`], if `id` is 0.
    44 => RangeEnded { ticks: u64, id: u64 }
    /// The depth of the next range, where its [`Place`] cannot hold it.
    45 => Depth { depth: u64 }
}

// CUDA. Times are CUPTI's, and codes are those of its activity records.
bodies! {
    /// CUPTI delivered the records that follow at this time.
    64 => Delivery { ticks: u64 }
    /// Text: the mangled name that later shapes of this stream mean by `aux`.
    65 => KernelName {}
    /// All that later kernels of this stream mean by `aux`. Launches repeat, and writing a byte of log
    /// costs more than looking this up.
    66 => KernelShape {
        graph_node: u64, name: u32, graph: u32, device: u32, context: u32, grid: [u32; 3], block: [u32; 3],
        cluster: [u32; 3], static_shared: u32, dynamic_shared: u32, shared_executed: u32,
        local_per_thread: u32, registers: u16, launch_type: u16,
    }
    /// `aux`: its shape.
    67 => Kernel { start: i64, end: i64, correlation: u32, stream: u32 }
    /// The two devices are [`NONE`] unless the copy is between GPUs.
    68 => Memcpy {
        work: Work, bytes: u64, source_device: u32, destination_device: u32, copy_kind: u32,
        source_kind: u16, destination_kind: u16,
    }
    69 => Memset { work: Work, bytes: u64, value: u32, memory_kind: u32 }
    /// One launch of a whole graph.
    70 => Graph { work: Work }
    /// `aux`: its name, with [`DRIVER_API`] set for a driver call.
    71 => ApiCall { start: i64, end: i64, thread: u32, correlation: u32 }
    /// `aux`: the type of synchronisation.
    72 => Synchronization { start: i64, end: i64, correlation: u32, context: u32, stream: u32, event: u32 }
    /// Versions 1 and 2 only. Later ones have a [`TableRow`].
    73 => Allocation {
        time: i64, address: u64, bytes: u64, operation: u32, memory_kind: u32, correlation: u32,
        device: u32, context: u32, stream: u32,
    }
    /// Versions 1 and 2 only. Later ones have a [`TableRow`].
    74 => Overhead { start: i64, end: i64, kind: u64 }
    /// Text: the function that later API calls of this stream mean by `aux`.
    75 => ApiName {}
    /// The result of the next API call, where it is not success.
    76 => ApiResult { result: u64 }
    /// A row of any table that has no record of its own. `aux`: the table's number. Text: its cells, as
    /// [`warplight_core::tables::encoding`] writes them, with both times zero. With [`REAL_TIME`] set in `aux`,
    /// the times are not CUPTI's.
    77 => TableRow { start: i64, end: i64 }
    /// The next API call or piece of GPU work has the stack `aux`.
    78 => HasStack {}
}

// Counters. Times are real time.
bodies! {
    /// Text: the mangled name that later selections of this stream mean by `aux`.
    96 => SelectedName {}
    /// A launch that `warplight kernels` chose or skipped. `aux`: its name. Text: its outcome. A number
    /// that is not known is [`NONE`].
    97 => Selection {
        start: i64, duration: i64, queued: i64, launch: u32, device: u32, context: u32, stream: u32,
        correlation: u32, grid: [u32; 3], block: [u32; 3], dynamic_shared: u32, static_shared: u32,
        local_per_thread: u32, registers: u32, passes: u32,
    }
    /// A metric of the last selection, as the bits of a float. Text: its name, a space and its unit.
    98 => Metric { value: u64 }
}

/// What all work on a GPU has in common. The graph and its node are 0 outside a graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Work {
    pub start: i64,
    pub end: i64,
    pub graph_node: u64,
    pub graph: u32,
    pub device: u32,
    pub context: u32,
    pub stream: u32,
    pub correlation: u32,
    /// How many copies a copy stands for. It is 0 for other work, and where CUPTI does not say.
    pub copies: u32,
}

impl Kernel {
    pub fn work(&self, shape: &KernelShape) -> Work {
        let (
            Self { start, end, correlation, stream },
            KernelShape { graph_node, graph, device, context, .. },
        ) = (*self, *shape);
        Work { start, end, graph_node, graph, device, context, stream, correlation, copies: 0 }
    }
}

impl std::hash::Hash for KernelShape {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write(self.as_bytes());
    }
}

impl WholeRange {
    /// Set in `edges` if what ended was the range's thread.
    pub const UNFINISHED: u32 = 1 << 31;
}

impl Lasted {
    pub const MAX_TICKS: u64 = crate::format::RecordHead::MAX_AUX;
}

/// CUPTI's value for "no such device, stream or event".
pub const NONE: u32 = u32::MAX;
pub const DRIVER_API: u32 = 1 << 23;
pub const REAL_TIME: u32 = 1 << 23;
pub const HAS_COLOR: u32 = 1 << 8;

/// How to read [`Attributes::payload`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PayloadKind {
    #[default]
    None = 0,
    Unsigned = 1,
    Signed = 2,
    Float = 3,
}

impl PayloadKind {
    pub fn from_aux(aux: u32) -> Self {
        match aux & 0xff {
            1 => Self::Unsigned,
            2 => Self::Signed,
            3 => Self::Float,
            _ => Self::None,
        }
    }
}

/// An NVTX event's domain and the low bits of its depth.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub u32);

impl Place {
    /// How many domains a process can have, the default one (0) included.
    pub const DOMAINS: u32 = 1 << 12;
    /// From this depth on, a [`Depth`] record comes first.
    pub const DEPTHS: u32 = 1 << 12;

    #[inline(always)]
    pub fn new(domain: u32, depth: u32) -> Self {
        Self(domain | (depth & 0xfff) << 12)
    }

    pub fn domain(self) -> u32 {
        self.0 % Self::DOMAINS
    }

    pub fn depth(self) -> u32 {
        self.0 / Self::DOMAINS
    }
}

/// Whether correlation id `a` was issued no later than `b`. Ids wrap at 32 bits.
pub fn issued_by(a: u32, b: u32) -> bool {
    b.wrapping_sub(a) < 1 << 31
}
