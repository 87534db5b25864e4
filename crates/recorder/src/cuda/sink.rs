//! Copying a buffer of CUPTI's records into the log.

use foldhash::HashMap;
use warplight_core::tables::labels::overhead_name;
use warplight_core::tables::{Overhead, Texts};
use warplight_cupti::abi::{self, domain, kind};
use warplight_cupti::{Activities, Activity, Capability, Gpu, Version};
use warplight_log::Stream;
use warplight_log::format::{MAX_TEXT, Status};
use warplight_log::records::{self as log, Body, DRIVER_API, NONE, Work};

use super::Tracer;
use super::gate::Gate;
use super::threads::ThreadNames;
use crate::lock;
use crate::recorder::Recorder;

// When the names or shapes that a sink remembers exceed these, it starts their numbering again.
const NAME_BYTES: usize = 4 << 20;
const MAX_SHAPES: usize = 28_000;
/// CUPTI has about a thousand API calls in each domain.
const MAX_CALL_ID: u32 = 1 << 16;
/// Stands for the id of a launch that the driver makes outside any call.
const INTERNAL_LAUNCH: u32 = MAX_CALL_ID + 1;
/// All that one record may add to a chunk of a capped log, but for a kernel's name.
const RECORD_WORDS: usize = 32;

/// A stream, and the names that it has defined.
pub struct Sink {
    stream: Stream,
    kernel_names: HashMap<Box<[u8]>, u32>,
    name_bytes: usize,
    /// By the name's address. It lasts for one buffer, since a module reload reuses addresses.
    kernel_addresses: HashMap<usize, u32>,
    shapes: HashMap<log::KernelShape, u32>,
    /// By twice the call's id, plus one for the driver's.
    named_calls: Vec<bool>,
    names: Naming,
    threads: ThreadNames,
}

/// Where kernels' names go.
#[derive(Clone, Copy)]
enum Naming {
    /// Once, into the stream.
    InStream,
    /// Among the facts of this recorder's capped log, which outlast the stream's chunks.
    Lasting(&'static Recorder),
    /// Into every chunk that uses them, once there are too many to keep for good.
    InEachChunk,
}

macro_rules! work {
    ($record:expr, $layout:ident) => {
        work!($record, $layout, $record.get(abi::$layout::GRAPH_NODE))
    };
    ($record:expr, $layout:ident, $node:expr) => {
        Work {
            start: $record.get(abi::$layout::START),
            end: $record.get(abi::$layout::END),
            graph_node: $node,
            graph: $record.get(abi::$layout::GRAPH),
            device: $record.get(abi::$layout::DEVICE),
            context: $record.get(abi::$layout::CONTEXT),
            stream: $record.get(abi::$layout::STREAM),
            correlation: $record.get(abi::$layout::CORRELATION),
            copies: 0,
        }
    };
}

macro_rules! memcpy {
    ($record:expr, $layout:ident, $source:expr, $destination:expr) => {
        log::Memcpy {
            work: work!($record, $layout),
            bytes: $record.get(abi::$layout::BYTES),
            source_device: $source,
            destination_device: $destination,
            copy_kind: $record.get(abi::$layout::COPY_KIND).into(),
            source_kind: $record.get(abi::$layout::SOURCE_KIND).into(),
            destination_kind: $record.get(abi::$layout::DESTINATION_KIND).into(),
        }
    };
}

impl Tracer {
    pub(super) fn deliver(&self, mut records: Activities<'_>) {
        if !self.accepts_delivery() {
            return;
        }
        let idle = lock(&self.sinks).pop();
        let mut sink = idle.unwrap_or_else(|| Sink::new(self.recorder));
        let mut gate = Gate::new(self);
        let ticks = self.recorder.ticker.now();
        sink.kernel_addresses.clear();
        if self.recorder.ring.is_some() {
            let mut announced = false;
            for record in &mut records {
                if sink.make_room(record, ticks, &mut announced) {
                    sink.copy(self, &mut gate, record);
                }
            }
        } else {
            if self.recorder.edges() > 0 {
                sink.stream.append(0, &log::Delivery { ticks }, b"");
            }
            for record in &mut records {
                sink.copy(self, &mut gate, record);
            }
        }
        gate.log_calls();
        self.recorder.log.add(Status::UnreadBuffers, records.stopped_early.into());
        self.recorder.stamped(ticks);
        lock(&self.sinks).push(sink);
    }

    fn log_device(&self, record: Activity<'_>) {
        use abi::device::*;
        if record.get(VISIBLE) == 0 {
            return;
        }
        let device = log::Device {
            memory_bytes: record.get(MEMORY),
            bandwidth_kb_per_s: record.get(BANDWIDTH),
            uuid: record.get(UUID),
            id: record.get(ID),
            l2_bytes: record.get(L2),
            warp_size: record.get(WARP_SIZE),
            clock_khz: record.get(CLOCK),
            sms: record.get(SMS),
            warps_per_sm: record.get(WARPS_PER_SM),
            blocks_per_sm: record.get(BLOCKS_PER_SM),
            shared_per_sm: record.get(SHARED_PER_SM),
            registers_per_sm: record.get(REGISTERS_PER_SM),
            registers_per_block: record.get(REGISTERS_PER_BLOCK),
            shared_per_block: record.get(SHARED_PER_BLOCK),
            threads_per_block: record.get(THREADS_PER_BLOCK),
            capability: [record.get(MAJOR), record.get(MINOR)],
        };
        self.recorder.fact(0, &device, record.name());
        self.recorder.log.add(Status::GpuFacts, 1);
        let name = String::from_utf8_lossy(record.name()).into_owned();
        let [major, minor] = device.capability;
        lock(&self.devices).visible.insert(device.id, Gpu { name, capability: Capability(major, minor) });
    }

    pub(super) fn log_context(&self, context: u32, device: u32) {
        self.recorder.fact(0, &log::Context { context, device }, b"");
        let mut devices = lock(&self.devices);
        devices.in_use.insert(device);
        if devices.with_logged_context.insert(device) {
            self.recorder.log.add(Status::GpuFacts, 1);
        }
    }
}

impl Sink {
    fn new(recorder: &'static Recorder) -> Self {
        Self {
            stream: Stream::new(recorder.log.clone()),
            names: if recorder.ring.is_some() { Naming::Lasting(recorder) } else { Naming::InStream },
            kernel_names: HashMap::default(),
            name_bytes: 0,
            kernel_addresses: HashMap::default(),
            shapes: HashMap::default(),
            named_calls: Vec::new(),
            threads: ThreadNames::default(),
        }
    }

    /// Each chunk of a capped log must make sense without those before it, so a new one starts afresh.
    #[inline]
    fn make_room(&mut self, record: Activity<'_>, ticks: u64, announced: &mut bool) -> bool {
        let mut words = RECORD_WORDS;
        if record.kind() == kind::CONCURRENT_KERNEL {
            if let Naming::Lasting(recorder) = self.names
                && !self.kernel_addresses.contains_key(&record.get(abi::kernel::NAME).address())
                && !self.kernel_names.contains_key(record.name())
                && !recorder.ring.as_ref().is_some_and(|ring| ring.affords_kernel_name(record.name()))
            {
                self.names = Naming::InEachChunk;
            }
            if let Naming::InEachChunk = self.names {
                words += record.name().len().min(MAX_TEXT).div_ceil(8);
            }
        }
        let Some(empty) = self.stream.make_room(words) else { return false };
        if empty {
            self.shapes.clear();
            if let Naming::InEachChunk = self.names {
                self.forget_kernels();
            }
        }
        if !std::mem::replace(announced, true) || empty {
            self.stream.append(0, &log::Delivery { ticks }, b"");
        }
        true
    }

    fn forget_kernels(&mut self) {
        self.kernel_names.clear();
        self.kernel_addresses.clear();
        self.shapes.clear();
        self.name_bytes = 0;
    }

    fn name_for_good<B: Body>(&self, recorder: &Recorder, id: u32, name: &[u8]) {
        recorder.fact(id, &log::LastingName { stream: self.stream.id(), kind: B::KIND.into() }, name);
    }

    #[inline(always)]
    fn copy(&mut self, tracer: &Tracer, gate: &mut Gate<'_>, record: Activity<'_>) {
        match record.kind() {
            kind::CONCURRENT_KERNEL => self.kernel(tracer, gate, record),
            kind::RUNTIME => self.call(tracer, gate, domain::RUNTIME, record),
            kind::DRIVER | kind::INTERNAL_LAUNCH => self.call(tracer, gate, domain::DRIVER, record),
            kind::MEMCPY => {
                let mut copy = memcpy!(record, memcpy, NONE, NONE);
                if tracer.cupti.version >= Version::BATCHED_COPIES {
                    copy.work.copies = record.get(abi::memcpy::COUNT).try_into().unwrap_or(u32::MAX);
                }
                self.append_work(tracer, gate, &copy.work, &copy);
            }
            kind::MEMCPY2 => {
                use abi::peer_memcpy::{DESTINATION_DEVICE, SOURCE_DEVICE};
                let copy =
                    memcpy!(record, peer_memcpy, record.get(SOURCE_DEVICE), record.get(DESTINATION_DEVICE));
                self.append_work(tracer, gate, &copy.work, &copy);
            }
            kind::MEMSET => {
                use abi::memset::{BYTES, MEMORY_KIND, VALUE};
                let (work, memory_kind) = (work!(record, memset), record.get(MEMORY_KIND).into());
                let set =
                    log::Memset { work, bytes: record.get(BYTES), value: record.get(VALUE), memory_kind };
                self.append_work(tracer, gate, &work, &set);
            }
            kind::GRAPH_TRACE => {
                let work = work!(record, graph, 0);
                self.append_if(gate.admits_work(&work), 0, &log::Graph { work });
            }
            kind::SYNCHRONIZATION => {
                let sync = synchronization(record);
                self.append_if(
                    gate.window_at(sync.start).is_some(),
                    record.get(abi::sync::TYPE) & 0xff,
                    &sync,
                );
            }
            kind::MEMORY2 => {
                if let Some((row, texts)) = tracer.allocation(record)
                    && (gate.window_at(row.start_ns).is_some() || tracer.follows_failure(row.start_ns))
                {
                    self.stream.append_row(row, &texts);
                }
            }
            kind::OVERHEAD => self.overhead(gate, record),
            kind::CONTEXT => {
                use abi::context::{CONTEXT, DEVICE};
                tracer.log_context(record.get(CONTEXT), record.get(DEVICE));
            }
            kind::GREEN_CONTEXT => {
                use abi::green_context::{CONTEXT, DEVICE};
                tracer.log_context(record.get(CONTEXT), record.get(DEVICE));
            }
            kind::DEVICE => tracer.log_device(record),
            _ => {}
        }
    }

    fn overhead(&mut self, gate: &Gate<'_>, record: Activity<'_>) {
        use abi::overhead::{END, KIND, START};
        let (start_ns, end_ns): (i64, i64) = (record.get(START), record.get(END));
        // One without times costs the timeline nothing, so it is not a loss.
        if start_ns == 0 || end_ns < start_ns || gate.window_at(start_ns).is_none() {
            return;
        }
        let mut texts = Texts::default();
        let name = texts.add(overhead_name(record.get(KIND).into()).as_bytes());
        self.stream
            .append_row(Overhead { start_ns, duration_ns: end_ns.saturating_sub(start_ns), name }, &texts);
    }

    fn append_work<B: log::Body>(&mut self, tracer: &Tracer, gate: &Gate<'_>, work: &Work, body: &B) {
        if gate.admits_work(work) {
            self.note_stack_of_node(tracer, work);
            self.stream.append(0, body, b"");
        }
    }

    #[inline]
    fn note_stack_of_node(&mut self, tracer: &Tracer, work: &Work) {
        if work.graph_node != 0
            && let Some(stack) =
                tracer.call_stacks.as_ref().and_then(|stacks| stacks.of_node(work.graph_node))
        {
            self.stream.append(stack, &log::HasStack {}, b"");
        }
    }

    fn append_if<B: log::Body>(&mut self, wanted: bool, aux: u32, body: &B) {
        if wanted {
            self.stream.append(aux, body, b"");
        }
    }

    #[inline]
    fn kernel(&mut self, tracer: &Tracer, gate: &Gate<'_>, record: Activity<'_>) {
        use abi::kernel::*;
        let work = work!(record, kernel);
        if !gate.admits_work(&work) {
            return;
        }
        let address = record.get(NAME).address();
        let name = self.kernel_addresses.get(&address).copied().unwrap_or_else(|| {
            let name = self.kernel_name(record.name());
            *self.kernel_addresses.entry(address).or_insert(name)
        });
        let Work { start, end, graph_node, graph, device, context, stream, correlation, .. } = work;
        let shape = log::KernelShape {
            graph_node,
            name,
            graph,
            device,
            context,
            grid: [GRID_X, GRID_Y, GRID_Z].map(|field| record.get(field)),
            block: [BLOCK_X, BLOCK_Y, BLOCK_Z].map(|field| record.get(field)),
            cluster: [CLUSTER_X, CLUSTER_Y, CLUSTER_Z].map(|field| record.get(field)),
            static_shared: record.get(STATIC_SHARED),
            dynamic_shared: record.get(DYNAMIC_SHARED),
            shared_executed: record.get(SHARED_EXECUTED),
            local_per_thread: record.get(LOCAL_PER_THREAD),
            registers: record.get(REGISTERS),
            launch_type: record.get(LAUNCH_TYPE).into(),
        };
        let shape = self.shapes.get(&shape).copied().unwrap_or_else(|| {
            tracer.note_context_of_kernel(context, device);
            self.define_shape(shape)
        });
        self.note_stack_of_node(tracer, &work);
        self.stream.append(shape, &log::Kernel { start, end, correlation, stream }, b"");
    }

    fn define_shape(&mut self, shape: log::KernelShape) -> u32 {
        if self.shapes.len() == MAX_SHAPES {
            self.shapes.clear();
        }
        let id = self.shapes.len() as u32;
        self.shapes.insert(shape, id);
        self.stream.append(id, &shape, b"");
        id
    }

    fn kernel_name(&mut self, name: &[u8]) -> u32 {
        if let Some(&id) = self.kernel_names.get(name) {
            return id;
        }
        if self.name_bytes > NAME_BYTES {
            self.forget_kernels();
        }
        let id = self.kernel_names.len() as u32;
        self.kernel_names.insert(name.into(), id);
        self.name_bytes += name.len() + 64;
        match self.names {
            Naming::Lasting(recorder) => self.name_for_good::<log::KernelName>(recorder, id, name),
            Naming::InStream | Naming::InEachChunk => self.stream.append(id, &log::KernelName {}, name),
        }
        id
    }

    #[inline]
    fn call(&mut self, tracer: &Tracer, gate: &mut Gate<'_>, domain: u32, record: Activity<'_>) {
        use abi::api::*;
        let (start, correlation) = (record.get(START), record.get(CORRELATION));
        let is_internal = record.kind() == kind::INTERNAL_LAUNCH;
        let id = if is_internal { INTERNAL_LAUNCH } else { record.get(CALL).min(MAX_CALL_ID) };
        let stack =
            tracer.call_stacks.as_ref().and_then(|stacks| stacks.take_of_call((domain, id), correlation));
        if !gate.admits_call(start, correlation) {
            return;
        }

        let aux = id | if domain == domain::DRIVER { DRIVER_API } else { 0 };
        let index = 2 * id as usize + usize::from(domain == domain::DRIVER);
        if self.named_calls.get(index) != Some(&true) {
            self.named_calls.resize(self.named_calls.len().max(index + 1), false);
            self.named_calls[index] = true;
            let name = match id {
                INTERNAL_LAUNCH => "[Internal Launch]".into(),
                _ => tracer.cupti.call_name(domain, id).unwrap_or_else(|| format!("call {id}")),
            };
            match self.names {
                Naming::InStream => self.stream.append(aux, &log::ApiName {}, name.as_bytes()),
                _ => self.name_for_good::<log::ApiName>(tracer.recorder, aux, name.as_bytes()),
            }
        }
        let (end, thread, result) = (record.get(END), record.get(THREAD), record.get(RESULT));
        self.threads.see(tracer.recorder, thread);
        self.append_if(result != 0, 0, &log::ApiResult { result: result.into() });
        if let Some(stack) = stack {
            self.stream.append(stack, &log::HasStack {}, b"");
        }
        self.stream.append(aux, &log::ApiCall { start, end, thread, correlation }, b"");
    }
}

fn synchronization(record: Activity<'_>) -> log::Synchronization {
    use abi::sync::*;
    log::Synchronization {
        start: record.get(START),
        end: record.get(END),
        correlation: record.get(CORRELATION),
        context: record.get(CONTEXT),
        stream: record.get(STREAM),
        event: record.get(EVENT),
    }
}
