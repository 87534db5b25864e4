// The ops that use the GPU. They play the CUDA runtime: each runtime call wraps a driver
// call. Starting up and choosing devices and streams leave no API record, so counts are exact.
#include <nvtx3/nvToolsExtCuda.h>
#include <nvtx3/nvToolsExtCudaRt.h>

#include <atomic>

#include "driver/driver.h"
#include "gpu.h"
#include "workload/ops.h"

using namespace standin;
using driver::Call;
using driver::tell;

namespace workload {
namespace {

constexpr uint64_t kDefaultDuration = 1000;
constexpr uint32_t kFillValue = 0x5C;

thread_local CUdevice t_device = 0;
thread_local uint32_t t_stream = 0;
thread_local CUcontext t_green = nullptr;

// Leaked, since a thread-local with a destructor takes the loader's lock.
std::vector<CUdeviceptr>& allocations() {
    thread_local auto* const addresses = new std::vector<CUdeviceptr>;
    return *addresses;
}

void check(CUresult result, const char* call) {
    const char* name = nullptr;
    if (result == CUDA_SUCCESS) return;
    cuGetErrorName(result, &name);
    fail(kFailureStatus, std::string(call) + ": " + (name ? name : "unknown error"));
}
#define CHECK(call) check(call, #call)

}  // namespace

CUstream ready_stream() {
    if (!driver::initialised()) CHECK(cuInit(0));
    if (t_device >= gpu::count()) check(CUDA_ERROR_INVALID_DEVICE, "device");
    driver::set_current_context(t_green ? t_green : driver::primary_context(t_device));
    return driver::stream(t_stream);
}

namespace {

Launch shape_of(const char* name) { return {name, {10, 6, 14}, {16, 8, 2}, 2048}; }

void driver_launch(CUfunc_st& function, CUstream stream) {
    Launch shape = shape_of(function.name.c_str());
    CHECK(cuLaunchKernel(&function, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0],
                         shape.block[1], shape.block[2], shape.dynamic_shared, stream, nullptr, nullptr));
}

void runtime_launch(CUfunc_st& function, CUstream stream) {
    Call call(RUNTIME_ID(cudaLaunchKernel_v7000), nullptr, function.name.c_str());
    driver_launch(function, stream);
}

template <void (*launch)(CUfunc_st&, CUstream)>
void kernels(const Op& op) {
    CUstream stream = ready_stream();
    CUfunc_st function{op.text(1), op.number(3)};
    for (uint64_t left = op.number(2); left > 0; left--) launch(function, stream);
}

void busy(const Op& op) {
    CUfunc_st function{"busy", op.number(1) * kMillisecond, true};
    runtime_launch(function, ready_stream());
}

template <typename Damage>
void damaged_kernels(const Op& op, const char* name, Damage damage) {
    CUstream stream = ready_stream();
    for (uint64_t left = op.number(1); left > 0; left--) {
        Call outer(RUNTIME_ID(cudaLaunchKernel_v7000)), inner(DRIVER_ID(cuLaunchKernel));
        Slot slot = driver::schedule(stream, kDefaultDuration);
        damage(slot);
        tell(&Tracer::kernel, slot, shape_of(name));
    }
}

void zero_time(const Op& op) {
    damaged_kernels(op, "zero_time", [](Slot& slot) { slot.start = slot.end = 0; });
}

void inverted(const Op& op) {
    damaged_kernels(op, "inverted", [](Slot& slot) { std::swap(slot.start, slot.end); });
}

void copies(const Op& op) {
    const std::map<std::string, std::pair<Copy, CUpti_CallbackId>> directions = {
        {"h2d", {Copy::HostToDevice, CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoDAsync_v2}},
        {"d2h", {Copy::DeviceToHost, CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoHAsync_v2}},
        {"d2d", {Copy::DeviceToDevice, CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoDAsync_v2}},
        {"p2p", {Copy::PeerToPeer, CUPTI_DRIVER_TRACE_CBID_cuMemcpyPeerAsync}},
    };
    if (!directions.count(op.text(1))) op.reject("expected h2d, d2h, d2d or p2p");
    auto [direction, id] = directions.at(op.text(1));
    CUstream stream = ready_stream();
    for (uint64_t left = op.number(3); left > 0; left--) {
        Call outer(RUNTIME_ID(cudaMemcpyAsync_v3020)), inner(CUPTI_CB_DOMAIN_DRIVER_API, id);
        driver::copy(stream, direction, op.number(2));
    }
}

void fills(const Op& op) {
    CUstream stream = ready_stream();
    for (uint64_t left = op.number(2); left > 0; left--) {
        Call outer(RUNTIME_ID(cudaMemsetAsync_v3020)), inner(DRIVER_ID(cuMemsetD8Async));
        driver::fill(stream, kFillValue, op.number(1));
    }
}

void graphs(const Op& op) {
    CUstream stream = ready_stream();
    CUgraph_st graph{driver::next_graph_id()};
    for (uint64_t left = op.number(1); left > 0; left--) driver::add_node(&graph, shape_of("graph_node"), kDefaultDuration);
    for (uint64_t left = op.number(2); left > 0; left--) {
        Call outer(RUNTIME_ID(cudaGraphLaunch_v10000));
        cuGraphLaunch(reinterpret_cast<CUgraphExec>(&graph), stream);
    }
}

void allocate(const Op& op) {
    ready_stream();
    Call call(RUNTIME_ID(cudaMalloc_v3020));
    CHECK(cuMemAlloc(&allocations().emplace_back(), op.number(1)));
}

void release(const Op& op) {
    if (allocations().empty()) op.reject("nothing is allocated");
    ready_stream();
    Call call(RUNTIME_ID(cudaFree_v3020));
    CHECK(cuMemFree(allocations().back()));
    allocations().pop_back();
}

void chatter(const Op& op) {
    ready_stream();
    for (uint64_t left = op.number(1); left > 0; left--) {
        Call call(RUNTIME_ID(cudaGetDevice_v3020));
        CUcontext context;
        CHECK(cuCtxGetCurrent(&context));
#if CUDA_VERSION >= 12030
        Call{DRIVER_ID(cuKernelGetAttribute)};
        Call{DRIVER_ID(cuKernelGetName)};
#endif
#if CUDA_VERSION >= 13000
        Call{DRIVER_ID(cuCtxGetDevice_v2)};
#endif
    }
}

void queries(const Op& op) {
    CUstream stream = ready_stream();
    for (uint64_t left = op.number(1); left > 0; left--) {
        {
            Call outer(RUNTIME_ID(cudaEventQuery_v3020)), inner(DRIVER_ID(cuEventQuery));
            driver::query(stream, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE);
        }
        Call call(DRIVER_ID(cuStreamQuery));
        driver::query(stream, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE);
    }
}

void driver_sync(const Op&) {
    ready_stream();
#if CUDA_VERSION >= 13000
    CHECK(cuCtxSynchronize_v2(nullptr));
#else
    CHECK(cuCtxSynchronize());
#endif
}

void batch_copy([[maybe_unused]] const Op& op) {
#if HAS_BATCHED_COPIES
    CUstream stream = ready_stream();
    Call call(DRIVER_ID(cuMemcpyBatchAsync));
    driver::copy(stream, Copy::HostToDevice, op.number(1) * op.number(2), op.number(2));
#else
    op.reject("this release has no batched copies");
#endif
}

void internal_launch(const Op& op) {
    driver::launch_internally(ready_stream(), shape_of(op.text(1).c_str()), kDefaultDuration);
}

void enter_green_context(const Op& op) {
    if (!HAS_GREEN_CONTEXTS) op.reject("this release has no green contexts");
    ready_stream();
    t_green = driver::green_context(t_device);
}

// The runtime registers its handler before the driver loads a profiler, so it runs after the profiler's.
void release_at_exit(const Op& op) {
    if (driver::initialised()) op.reject("CUDA has already started");
    atexit([] {
        tell(&Tracer::shut_down);
        cuDevicePrimaryCtxRelease(0);
    });
    ready_stream();
    driver::retain_primary_context(0);
}

void reset(const Op& op) {
    CUcontext context = ready_stream()->context;
    if (op.field_count() == 0) {
        Call call(RUNTIME_ID(cudaDeviceReset_v3020));
        CHECK(cuDevicePrimaryCtxReset(t_device));
    } else if (op.text(1) == "primary") {
        CHECK(cuDevicePrimaryCtxReset(t_device));
    } else if (op.text(1) == "release") {
        driver::retain_primary_context(t_device);
        CHECK(cuDevicePrimaryCtxRelease(t_device));
    } else if (op.text(1) == "destroy") {
        CHECK(cuCtxDestroy(context));
    } else {
        op.reject("expected primary, release or destroy");
    }
}

template <CUpti_CallbackDomain domain, CUpti_CallbackId id, CUresult (*inner)()>
void wrapped(const Op&) {
    ready_stream();
    Call call(domain, id);
    CHECK(inner());
}

template <void (Tracer::*event)()>
void fault(const Op&) {
    ready_stream();
    tell(event);
}

template <void (Tracer::*event)(uint64_t)>
void fault_with_number(const Op& op) {
    ready_stream();
    tell(event, op.number(1));
}

void replay(const Op& op) {
    if (!driver::initialised()) CHECK(cuInit(0));
    Tracer* tracer = driver::tracer();
    if (tracer && !tracer->replay(op.rest())) fail(kFailureStatus, op.rest() + " is not a fixture");
}

void bench(const Op& op) {
    CUstream stream = ready_stream();
    uint64_t records = op.number(1);
    if (records == 0 || records % 2 != 0) op.reject("expected an even count");
    if (!driver::tracer()) fail(kFailureStatus, "bench: no profiler is attached");
    printf("ns_per_record=%.1f\n", double(driver::tracer()->bench(stream, records)) / records);
    fflush(stdout);
}

}  // namespace

const std::vector<Action> kCudaActions = {
    {"init", [](const Op&) { CHECK(cuInit(0)); }},
    {"device", [](const Op& op) { t_device = op.number(1); }},
    {"stream", [](const Op& op) { t_stream = op.number(1); }},
    {"name-stream", [](const Op& op) { nvtxNameCuStreamA(ready_stream(), op.rest().c_str()); }},
    {"name-runtime-stream",
     [](const Op& op) { nvtxNameCudaStreamA(ready_stream(), op.rest().c_str()); }},
    {"kernel", kernels<runtime_launch>},
    {"driver-kernel", kernels<driver_launch>},
    {"busy", busy},
    {"zero-time", zero_time},
    {"inverted", inverted},
    {"memcpy", copies},
    {"memset", fills},
    {"graph", graphs},
    {"alloc", allocate},
    {"free", release},
    {"chatter", chatter},
    {"query", queries},
    {"batch-copy", batch_copy},
    {"internal-launch", internal_launch},
    {"green", enter_green_context},
    {"reset", reset},
    {"release-at-exit", release_at_exit},
    {"driver-sync", driver_sync},
    {"stream-sync", [](const Op&) { CHECK(cuStreamSynchronize(ready_stream())); }},
    {"sync", wrapped<RUNTIME_ID(cudaDeviceSynchronize_v3020), cuCtxSynchronize>},
    {"profiler-start", wrapped<RUNTIME_ID(cudaProfilerStart_v4000), cuProfilerStart>},
    {"profiler-stop", wrapped<RUNTIME_ID(cudaProfilerStop_v4000), cuProfilerStop>},
    {"overhead", fault_with_number<&Tracer::overhead>},
    {"drop", fault_with_number<&Tracer::drop>},
    {"unknown-record", fault<&Tracer::unknown_record>},
    {"foreign-record", fault<&Tracer::foreign_record>},
    {"reload", fault<&Tracer::reload_modules>},
    {"fatal", fault<&Tracer::fatal_error>},
    {"steal-clock", fault<&Tracer::replace_clock>},
    {"keep-buffer", fault<&Tracer::keep_buffer>},
    {"buffer-use", fault<&Tracer::print_buffer_use>},
    {"replay", replay},
    {"bench", bench},
};

}  // namespace workload
