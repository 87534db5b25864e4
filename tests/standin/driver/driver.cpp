#include "driver/driver.h"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>

#include "gpu.h"

namespace standin::driver {
namespace {

constexpr uint32_t kNumberedStreamIds = 100;
constexpr uint64_t kTransferLatency = 1000;
constexpr uint64_t kTransferBytesPerNano = 16;
constexpr uint64_t kAllocationAlignment = 512;

struct State {
    std::mutex init_lock;
    CUresult init_result = CUDA_ERROR_NOT_INITIALIZED;
    std::atomic<bool> init_done{false};
    std::atomic<bool> exiting{false};
    std::atomic<bool> shares_memory{false};
    std::atomic<int> captures{0};
    std::atomic<uint32_t> last_graph_id{0};
    std::atomic<Tracer*> tracer{nullptr};
    std::atomic<uint32_t> correlation{uint32_t(knob("STANDIN_FIRST_CORRELATION", 1))};

    std::mutex lock;
    uint32_t last_context_id = 0;
    std::map<CUdevice, CUcontext> primary;
    std::map<CUdeviceptr, uint64_t> allocations;
    uint64_t allocated_bytes = 0;
    CUdeviceptr next_address = 0x7f00'0000'0000;
};

State* state;
thread_local CUcontext t_context;
thread_local uint32_t t_correlation;
thread_local bool t_injecting;

// exit() destroys its thread's locals before it runs any handler, so this is the only
// notice that comes ahead of a profiler's own atexit.
struct ExitWatch {
    ~ExitWatch() {
        if (gettid() == getpid()) mark_exit();
    }
};

void watch_for_exit() { [[maybe_unused]] thread_local ExitWatch watch; }

// The parent's state is leaked, since another thread may have held its locks. A CUPTI
// that was attached stays behind: its worker thread is gone.
void start_afresh() {
    state = new State;
    t_context = nullptr;
    watch_for_exit();
}

__attribute__((constructor)) void on_load() {
    start_afresh();
    pthread_atfork(nullptr, nullptr, start_afresh);
}

void inject() {
    const char* path = text_knob("CUDA_INJECTION64_PATH", nullptr);
    void* library = path ? dlopen(path, RTLD_NOW) : nullptr;
    if (!library) return;
    auto entry = reinterpret_cast<int (*)()>(dlsym(library, "InitializeInjection"));
    t_injecting = true;
    if (!entry || entry() == 0) dlclose(library);
    t_injecting = false;
}

bool sees_slow_device() {
    const char* slow = text_knob("STANDIN_SLOW_DEVICE", nullptr);
    const char* visible = text_knob("CUDA_VISIBLE_DEVICES", nullptr);
    return !slow || !visible || strstr(visible, slow);
}

uint32_t next_correlation() {
    uint32_t id = state->correlation++;
    return id != 0 ? id : state->correlation++;
}

bool attach(Tracer* candidate) {
    Tracer* present = nullptr;
    return state->tracer.compare_exchange_strong(present, candidate) || present == candidate;
}

CUstream stream_locked(uint32_t number) {
    uint32_t id = number == 0 ? kDefaultStreamId : kNumberedStreamIds + number;
    return &t_context->streams.try_emplace(id, CUstream_st{t_context, id}).first->second;
}

Slot on_host(uint64_t start) { return {stream(0), t_correlation, start, now(), 0}; }

uint64_t transfer_time(uint64_t bytes) { return kTransferLatency + bytes / kTransferBytesPerNano; }

}  // namespace

Call::Call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* parameters,
           const char* symbol)
    : call_{domain, id, parameters, symbol, t_context}, outermost_(t_correlation == 0) {
    if (outermost_) t_correlation = next_correlation();
    call_.correlation = t_correlation;
    if (initialised()) tell(&Tracer::enter, call_);
}

Call::~Call() {
    if (call_.start != 0) tell(&Tracer::leave, call_);
    if (outermost_) t_correlation = 0;
}

CUresult initialise() {
    if (t_injecting) return CUDA_ERROR_NOT_INITIALIZED;
    watch_for_exit();
    trace("cuInit");
    std::lock_guard guard(state->init_lock);
    if (state->init_done) return state->init_result;
    inject();
    if (knob("STANDIN_CUINIT_SIGNAL")) raise(knob("STANDIN_CUINIT_SIGNAL"));
    if (sees_slow_device()) sleep_for(knob("STANDIN_CUINIT_DELAY_MS") * kMillisecond);
    CUresult usual = gpu::count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
    state->init_result = CUresult(knob("STANDIN_CUINIT_ERROR", usual));
    state->init_done = true;
    if (initialised()) tell(&Tracer::initialised);
    return state->init_result;
}

bool initialised() { return state->init_done && state->init_result == CUDA_SUCCESS; }
void mark_exit() { state->exiting = true; }
void mark_memory_shared() { state->shares_memory = true; }
void (*in_constructor)();
Tracer* tracer() { return state->tracer; }

CUcontext current_context() { return t_context && !t_context->destroyed ? t_context : nullptr; }
void set_current_context(CUcontext context) { t_context = context; }

CUcontext primary_context(CUdevice device) {
    std::unique_lock guard(state->lock);
    CUcontext& present = state->primary[device];
    if (present && !present->destroyed) return present;
    CUcontext created = present = new CUctx_st{++state->last_context_id, uint32_t(device)};
    guard.unlock();
    tell(&Tracer::context_created, created);
    return created;
}

CUcontext green_context(CUdevice device) {
    std::unique_lock guard(state->lock);
    auto* created = new CUctx_st{++state->last_context_id, uint32_t(device)};
    created->green = true;
    guard.unlock();
    tell(&Tracer::context_created, created);
    return created;
}

CUcontext retain_primary_context(CUdevice device) {
    CUcontext context = primary_context(device);
    std::lock_guard guard(state->lock);
    context->references++;
    return context;
}

bool release_primary_context(CUdevice device) {
    std::unique_lock guard(state->lock);
    CUcontext context = state->primary[device];
    if (!context || context->destroyed || context->references == 0) return false;
    if (--context->references > 0) return true;
    guard.unlock();
    destroy_context(context);
    return true;
}

void destroy_context(CUcontext context) {
    tell(&Tracer::context_destroyed, context);
    std::lock_guard guard(state->lock);
    context->destroyed = true;
}

CUstream stream(uint32_t number) {
    std::lock_guard guard(state->lock);
    return stream_locked(number);
}

CUstream new_stream() {
    std::lock_guard guard(state->lock);
    uint32_t number = 1;
    while (t_context->streams.count(kNumberedStreamIds + number)) number++;
    return stream_locked(number);
}

bool set_capturing(CUstream queue, bool capturing) {
    if (bool(queue->capturing) == capturing) return false;
    queue->capturing = capturing ? new CUgraph_st{next_graph_id()} : nullptr;
    state->captures += capturing ? 1 : -1;
    return true;
}

uint32_t next_graph_id() { return ++state->last_graph_id; }

void add_node(CUgraph graph, Launch launch, uint64_t duration, CUgraphNode original) {
    launch.name = strdup(launch.name);
    launch.graph = graph->id;
    launch.node = graph->nodes.size();
    tell(&Tracer::node_created, &graph->nodes.emplace_back(CUgraphNode_st{launch, duration}), original);
}

CUgraph instantiate(CUgraph graph) {
    auto* clone = new CUgraph_st{next_graph_id()};
    for (CUgraphNode_st& node : graph->nodes) add_node(clone, node.launch, node.duration, &node);
    return clone;
}

void launch_graph(CUgraph graph, CUstream queue) {
    uint64_t duration = 0;
    for (const CUgraphNode_st& node : graph->nodes) duration += node.duration;
    Slot slot = schedule(queue, duration);
    tell(&Tracer::graph, slot, graph->id);
    for (const CUgraphNode_st& node : graph->nodes) {
        slot.end = slot.start + node.duration;
        tell(&Tracer::kernel, slot, node.launch);
        slot.start = slot.end;
    }
}

Slot schedule(CUstream queue, uint64_t duration, bool holds_its_buffer) {
    if (!queue) queue = stream(0);
    std::lock_guard guard(state->lock);
    uint64_t start = std::max(now(), queue->free_at);
    queue->free_at = start + duration;
    if (holds_its_buffer) queue->held_until = queue->free_at;
    return {queue, t_correlation, start, queue->free_at, queue->held_until};
}

void copy(CUstream queue, Copy direction, uint64_t bytes, uint64_t count) {
    tell(&Tracer::copy, schedule(queue, transfer_time(bytes)), direction, bytes, count);
}

void fill(CUstream queue, uint32_t value, uint64_t bytes) {
    tell(&Tracer::fill, schedule(queue, transfer_time(bytes)), value, bytes);
}

void synchronise() {
    if (state->captures > 0) violation("a context is synchronised while a stream is captured");
    uint64_t start = now(), idle_at = start;
    {
        std::lock_guard guard(state->lock);
        for (auto& [id, queue] : t_context->streams) idle_at = std::max(idle_at, queue.free_at);
    }
    sleep_for(idle_at - start);
    tell(&Tracer::synchronised, on_host(start), CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE);
}

void synchronise(CUstream queue) {
    uint64_t start = now();
    sleep_for(schedule(queue, 0).end - start);
    tell(&Tracer::synchronised, Slot{queue, t_correlation, start, now(), 0},
         CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE);
}

void query(CUstream queue, CUpti_ActivitySynchronizationType type) {
    uint64_t start = now();
    tell(&Tracer::synchronised, Slot{queue, t_correlation, start, now(), 0}, type);
}

void launch_internally(CUstream queue, const Launch& launch, uint64_t duration) {
    uint64_t called_at = now();
    Slot slot = schedule(queue, duration);
    slot.correlation = next_correlation();
    tell(&Tracer::kernel, slot, launch);
    tell(&Tracer::internal_launch, slot, called_at);
}

uint64_t free_bytes() {
    static const uint64_t of_others = knob("STANDIN_OTHERS_BYTES", 0);
    std::lock_guard guard(state->lock);
    return gpu::kMemoryBytes - of_others - state->allocated_bytes;
}

CUdeviceptr allocate(uint64_t bytes, bool leaves_record) {
    std::unique_lock guard(state->lock);
    CUdeviceptr address = state->next_address;
    state->next_address += (bytes / kAllocationAlignment + 1) * kAllocationAlignment;
    state->allocations[address] = bytes;
    state->allocated_bytes += bytes;
    guard.unlock();
    if (leaves_record) tell(&Tracer::memory, on_host(now()), true, address, bytes);
    return address;
}

bool release(CUdeviceptr address, bool leaves_record) {
    std::unique_lock guard(state->lock);
    auto allocation = state->allocations.extract(address);
    if (allocation) state->allocated_bytes -= allocation.mapped();
    guard.unlock();
    if (allocation && leaves_record) tell(&Tracer::memory, on_host(now()), false, address, allocation.mapped());
    return bool(allocation);
}

bool is_allocated(CUdeviceptr address, uint64_t bytes) {
    std::lock_guard guard(state->lock);
    auto after = state->allocations.upper_bound(address);
    if (after == state->allocations.begin()) return false;
    auto [base, size] = *std::prev(after);
    return address + bytes <= base + size;
}

}  // namespace standin::driver

const standin::DriverLink standinDriverLink = {
    standin::driver::attach,
    [] { return standin::driver::state->exiting.load(); },
    standin::driver::current_context,
    standin::driver::next_correlation,
    [] { return standin::driver::state->captures > 0; },
    [] { return standin::driver::state->shares_memory.load(); },
};
