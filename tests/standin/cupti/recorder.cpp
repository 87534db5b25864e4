// Turns the driver's events into activity records.
#include "cupti/recorder.h"

#include "cupti/profiler.h"
#include "gpu.h"

namespace standin::cupti {
namespace {

// Fields that are left unset hold a pattern, so that reading the wrong one shows.
template <typename Record>
Record blank(CUpti_ActivityKind kind) {
    Record record;
    memset(&record, 0xA5, sizeof record);
    record.kind = kind;
    return record;
}

template <typename Record>
Record on_gpu(CUpti_ActivityKind kind, const Slot& slot) {
    auto record = blank<Record>(kind);
    record.start = slot.start;
    record.end = slot.end;
    record.deviceId = slot.stream->context->device;
    record.contextId = slot.stream->context->id;
    record.streamId = slot.stream->id;
    record.correlationId = slot.correlation;
    record.graphId = 0;
    return record;
}

template <typename Record>
Record copy_record(CUpti_ActivityKind kind, const Slot& slot, Copy direction, uint64_t bytes) {
    auto record = on_gpu<Record>(kind, slot);
    record.bytes = bytes;
    record.flags = CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC;
    record.graphNodeId = 0;
    record.srcKind = record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    switch (direction) {
        case Copy::HostToDevice:
            record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
            record.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
            break;
        case Copy::DeviceToHost:
            record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
            record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
            break;
        case Copy::DeviceToDevice: record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD; break;
        case Copy::PeerToPeer: record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP; break;
    }
    return record;
}

DeviceRecord device_record(int id) {
    auto record = blank<DeviceRecord>(CUPTI_ACTIVITY_KIND_DEVICE);
    record.flags = CUPTI_ACTIVITY_FLAG_DEVICE_CONCURRENT_KERNELS;
    record.globalMemoryBandwidth = gpu::kBandwidthKilobytes;
    record.globalMemorySize = gpu::kMemoryBytes;
    record.l2CacheSize = gpu::kL2Bytes;
    record.numThreadsPerWarp = gpu::kWarpSize;
    record.coreClockRate = gpu::kClockKilohertz;
    record.numMultiprocessors = gpu::kMultiprocessors;
    record.maxWarpsPerMultiprocessor = gpu::kWarpsPerMultiprocessor;
    record.maxBlocksPerMultiprocessor = gpu::kBlocksPerMultiprocessor;
    record.maxSharedMemoryPerMultiprocessor = gpu::kSharedPerMultiprocessor;
    record.maxRegistersPerMultiprocessor = gpu::kRegistersPerMultiprocessor;
    record.maxRegistersPerBlock = gpu::kRegistersPerBlock;
    record.maxSharedMemoryPerBlock = gpu::kSharedPerBlock;
    record.maxThreadsPerBlock = gpu::kThreadsPerBlock;
    record.computeCapabilityMajor = gpu::capability(id).major;
    record.computeCapabilityMinor = gpu::capability(id).minor;
    record.id = id;
    record.uuid = gpu::uuid(id);
    record.name = gpu::name(id);
    record.isCudaVisible = 1;
    record.isMigEnabled = 0;
    return record;
}

}  // namespace

bool knows(int major, int minor) {
    for (gpu::Capability known : std::initializer_list<gpu::Capability>{SUPPORTED_CAPABILITIES}) {
        if (known.major == major && known.minor == minor) return true;
    }
    return false;
}

KernelRecord kernel_record(const Slot& slot, const Launch& launch) {
    auto record = on_gpu<KernelRecord>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, slot);
    record.name = launch.name;
    record.gridX = launch.grid[0];
    record.gridY = launch.grid[1];
    record.gridZ = launch.grid[2];
    record.blockX = launch.block[0];
    record.blockY = launch.block[1];
    record.blockZ = launch.block[2];
    record.dynamicSharedMemory = launch.dynamic_shared;
    record.registersPerThread = gpu::kKernelRegisters;
    record.staticSharedMemory = gpu::kKernelStaticShared;
    record.sharedMemoryExecuted = 8192;
    record.localMemoryPerThread = gpu::kKernelLocalPerThread;
    record.localMemoryTotal_v2 = 5'000'000'000;
    record.clusterX = 5;
    record.clusterY = 3;
    record.clusterZ = 7;
    record.launchType = CUPTI_ACTIVITY_LAUNCH_TYPE_COOPERATIVE_SINGLE_DEVICE;
    record.graphId = launch.graph;
    record.graphNodeId = uint64_t(launch.graph) << 32 | launch.node;
    return record;
}

bool Recorder::knows_device(uint32_t device) {
    static const std::vector<bool> known = [] {
        std::vector<bool> each;
        for (int id = 0; id < gpu::count(); id++) {
            each.push_back(knows(gpu::capability(id).major, gpu::capability(id).minor));
        }
        return each;
    }();
    return known.at(device);
}

CUpti_ActivityAPI Recorder::api_record(const ApiCall& call, uint64_t end) const {
    bool runtime = call.domain == CUPTI_CB_DOMAIN_RUNTIME_API;
    auto record = blank<CUpti_ActivityAPI>(runtime ? CUPTI_ACTIVITY_KIND_RUNTIME
                                                   : CUPTI_ACTIVITY_KIND_DRIVER);
    thread_local const pid_t process = getpid(), thread = gettid();
    record.cbid = call.id;
    record.start = call.start;
    record.end = end;
    record.processId = process;
    record.threadId = system_thread_ids ? thread : uint32_t(pthread_self());
    record.correlationId = call.correlation;
    record.returnValue = call.result;
    return record;
}

void Recorder::describe_devices() {
    // A hidden GPU has no ordinal of its own. It comes at both ends, so that no order hides the clash.
    DeviceRecord hidden = device_record(gpu::display_card());
    hidden.id = hidden.isCudaVisible = 0;
    if (gpu::has_display_card("hidden")) emit(hidden);
    for (int id = 0; id < gpu::count(); id++) emit(device_record(id));
    if (gpu::has_display_card("hidden")) emit(hidden);
}

void Recorder::context_created(CUcontext context) {
#if HAS_GREEN_CONTEXT_RECORDS
    if (context->green) {
        auto record = blank<GreenContextRecord>(CUPTI_ACTIVITY_KIND_GREEN_CONTEXT);
        record.contextId = context->id;
        record.deviceId = context->device;
        return emit(record);
    }
#endif
    auto record = blank<ContextRecord>(CUPTI_ACTIVITY_KIND_CONTEXT);
    record.contextId = context->id;
    record.deviceId = context->device;
    record.computeApiKind = CUPTI_ACTIVITY_COMPUTE_API_CUDA;
    record.nullStreamId = kDefaultStreamId;
    emit(record);
    notify_resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, context);
}

void Recorder::kernel(const Slot& slot, const Launch& launch) {
    if (profiler::replays(slot, launch) || !enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) return;
    if (!asked_for[CUPTI_ACTIVITY_KIND_MEMCPY] || !asked_for[CUPTI_ACTIVITY_KIND_MEMSET]) {
        violation("kernels are traced without MEMCPY and MEMSET");
    }
    if (launch.graph != 0 && is_13_0_ga() && !pinned_buffers) {
        violation("13.0 GA traces a graph without pinned buffers, which crashes a long run");
    }
    if (launch.graph != 0 && enabled[CUPTI_ACTIVITY_KIND_GRAPH_TRACE]) return;
    Placement placement{slot.complete_at, names()};
    KernelRecord record = kernel_record(slot, launch);
    record.name = placement.names->intern(launch.name);
    record.gridId = ++last_grid_id_;
    emit_from_gpu(record, placement);
}

void Recorder::copy(const Slot& slot, Copy direction, uint64_t bytes, [[maybe_unused]] uint64_t count) {
    profiler::forbid(slot.stream->context, "a copy would be undone");
    if (direction == Copy::PeerToPeer) {
        auto record = copy_record<MemcpyPtoPRecord>(CUPTI_ACTIVITY_KIND_MEMCPY2, slot, direction, bytes);
        record.srcDeviceId = record.deviceId;
        record.dstDeviceId = record.deviceId + 1;
        emit_from_gpu(record, {slot.complete_at});
    } else {
        auto record = copy_record<MemcpyRecord>(CUPTI_ACTIVITY_KIND_MEMCPY, slot, direction, bytes);
        record.runtimeCorrelationId = 0;
#if HAS_BATCHED_COPIES
        record.copyCount = count;
#endif
        emit_from_gpu(record, {slot.complete_at});
    }
}

void Recorder::fill(const Slot& slot, uint32_t value, uint64_t bytes) {
    profiler::forbid(slot.stream->context, "a memset would be undone");
    auto record = on_gpu<MemsetRecord>(CUPTI_ACTIVITY_KIND_MEMSET, slot);
    record.value = value;
    record.bytes = bytes;
    record.flags = CUPTI_ACTIVITY_FLAG_MEMSET_ASYNC;
    record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    record.graphNodeId = 0;
    emit_from_gpu(record, {slot.complete_at});
}

void Recorder::graph(const Slot& slot, uint32_t id) {
    auto record = on_gpu<GraphTraceRecord>(CUPTI_ACTIVITY_KIND_GRAPH_TRACE, slot);
    record.graphId = id;
    emit_from_gpu(record, {slot.complete_at});
}

void Recorder::internal_launch(const Slot& slot, uint64_t called_at) {
    ApiCall call{CUPTI_CB_DOMAIN_DRIVER_API, 0xA5A5, nullptr, nullptr, nullptr, slot.correlation, called_at};
    CUpti_ActivityAPI record = api_record(call, now());
    record.kind = CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API;
    emit(record);
}

void Recorder::synchronised(const Slot& slot, CUpti_ActivitySynchronizationType type) {
    auto record = blank<SynchronizationRecord>(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION);
    record.type = type;
    record.start = slot.start;
    record.end = slot.end;
    record.correlationId = slot.correlation;
    record.contextId = slot.stream->context->id;
    record.streamId = record.cudaEventId = uint32_t(CUPTI_SYNCHRONIZATION_INVALID_VALUE);
    if (type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE) record.streamId = slot.stream->id;
    if (type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE) record.cudaEventId = 1;
    emit(record);
}

void Recorder::memory(const Slot& slot, bool allocated, uint64_t address, uint64_t bytes) {
    auto record = blank<MemoryRecord>(CUPTI_ACTIVITY_KIND_MEMORY2);
    record.memoryOperationType = allocated ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION
                                           : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE;
    record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    record.correlationId = slot.correlation;
    record.address = address;
    record.bytes = bytes;
    record.timestamp = slot.start;
    record.processId = getpid();
    record.deviceId = slot.stream->context->device;
    record.contextId = slot.stream->context->id;
    record.streamId = CUPTI_INVALID_STREAM_ID;
    record.name = nullptr;
    emit(record);
}

void Recorder::overhead(uint64_t duration) {
    auto record = blank<OverheadRecord>(CUPTI_ACTIVITY_KIND_OVERHEAD);
    record.overheadKind = CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH;
    record.objectKind = CUPTI_ACTIVITY_OBJECT_THREAD;
    record.objectId.pt.processId = getpid();
    record.objectId.pt.threadId = gettid();
    record.start = now();
    record.end = record.start + duration;
    emit(record);
}

void Recorder::unknown_record() {
    auto record = blank<CUpti_ActivityAPI>(CUPTI_ACTIVITY_KIND_FORCE_INT);
    if (buffers.registered()) buffers.add(&record, sizeof record);
}

void Recorder::foreign_record() {
    auto record = blank<CUpti_ActivityEnvironment>(CUPTI_ACTIVITY_KIND_ENVIRONMENT);
    if (buffers.registered()) buffers.add(&record, sizeof record);
}

void Recorder::reload_modules() { std::atomic_store(&names_, std::make_shared<Names>()); }

}  // namespace standin::cupti
