// The calls that libcuda exports. They check their arguments, and move no data.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <cstring>
#include <sstream>

#include "driver/driver.h"
#include "gpu.h"

using namespace standin;
using namespace standin::driver;

struct CUmod_st {
    std::map<std::string, CUfunc_st> entries;
};

namespace {

constexpr uint64_t kModuleKernelDuration = 20'000;

enum class Needs { Init, Context };

template <typename Body>
CUresult run(Call&& call, Needs needs, Body body) {
    if (!initialised()) return call.returns(CUDA_ERROR_NOT_INITIALIZED);
    if (needs == Needs::Context && !current_context()) {
        return call.returns(CUDA_ERROR_INVALID_CONTEXT);
    }
    return call.returns(body());
}

template <typename Value, typename Given>
CUresult answer(Value* out, Given value) {
    if (!out) return CUDA_ERROR_INVALID_VALUE;
    *out = value;
    return CUDA_SUCCESS;
}

bool exists(CUdevice device) { return device >= 0 && device < gpu::count(); }

CUresult attribute(int* out, CUdevice_attribute which, CUdevice device) {
    const std::map<CUdevice_attribute, int> values = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu::capability(device).major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu::capability(device).minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu::kMultiprocessors},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, gpu::kWarpSize},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, gpu::kClockKilohertz},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, gpu::kL2Bytes},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, gpu::kThreadsPerBlock},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, gpu::kSharedPerBlock},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, gpu::kRegistersPerBlock},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, gpu::kWarpsPerMultiprocessor * gpu::kWarpSize},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, gpu::kBlocksPerMultiprocessor},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, gpu::kSharedPerMultiprocessor},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, gpu::kRegistersPerMultiprocessor},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, gpu::kBusBits},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, gpu::kBandwidthKilobytes * 4 / gpu::kBusBits},
    };
    auto found = values.find(which);
    return found == values.end() ? CUDA_ERROR_INVALID_VALUE : answer(out, found->second);
}

// The two kinds of handle do not answer each other's calls.
CUresult function_attribute(int* out, CUfunction_attribute which, CUfunction function, bool as_kernel) {
    if (!function || function->is_kernel != as_kernel) return CUDA_ERROR_INVALID_HANDLE;
    switch (which) {
        case CU_FUNC_ATTRIBUTE_NUM_REGS: return answer(out, gpu::kKernelRegisters);
        case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return answer(out, gpu::kKernelStaticShared);
        case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return answer(out, gpu::kKernelLocalPerThread);
        default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUmodule parse_ptx(const char* text) {
    auto* module = new CUmod_st;
    std::istringstream words(text);
    for (std::string word; words >> word;) {
        if (word == ".entry" && words >> word) {
            std::string name = word.substr(0, word.find('('));
            module->entries[name] = {name, kModuleKernelDuration};
        }
    }
    return module;
}

// These two are for one thread at a time.
auto& mappings() { return immortal<std::map<CUdeviceptr, CUmemGenericAllocationHandle>>(); }

// A handle's memory is freed with its last reference or mapping.
CUresult hold(CUmemGenericAllocationHandle handle, int change) {
    if (!is_allocated(handle, 1)) return CUDA_ERROR_INVALID_VALUE;
    int& holds = immortal<std::map<CUmemGenericAllocationHandle, int>>()[handle];
    if ((holds += change) == 0) release(handle, knob("STANDIN_HANDLE_RECORDS", 0));
    return CUDA_SUCCESS;
}

CUresult blocking_copy(CUdeviceptr device, const void* host, Copy direction, size_t bytes) {
    if (!host || !is_allocated(device, bytes)) return CUDA_ERROR_INVALID_VALUE;
    copy(nullptr, direction, bytes);
    uint64_t done = stream(0)->free_at, present = now();
    if (done > present) sleep_for(done - present);
    return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned flags) {
    // The first call is under way before a profiler can attach, so it leaves no record.
    Call call(DRIVER_ID(cuInit));
    return call.returns(flags == 0 ? initialise() : CUDA_ERROR_INVALID_VALUE);
}

CUresult cuDriverGetVersion(int* version) { return answer(version, gpu::driver_version()); }

CUresult cuGetErrorName(CUresult error, const char** name) {
    static const Named names[] = {DRIVER_RESULTS};
    *name = name_of(names, error);
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
    return run({DRIVER_ID(cuDeviceGetCount)}, Needs::Init,
               [&] { return answer(count, gpu::count()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return run({DRIVER_ID(cuDeviceGet)}, Needs::Init, [&] {
        return exists(ordinal) ? answer(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
    });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    return run({DRIVER_ID(cuDeviceGetName)}, Needs::Init, [&] {
        if (!exists(device)) return CUDA_ERROR_INVALID_DEVICE;
        if (!name || length <= 0) return CUDA_ERROR_INVALID_VALUE;
        snprintf(name, length, "%s", gpu::name(device));
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
    return run({DRIVER_ID(cuDeviceGetAttribute)}, Needs::Init, [&] {
        return exists(device) ? attribute(value, which, device) : CUDA_ERROR_INVALID_DEVICE;
    });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
    return run({DRIVER_ID(cuDeviceGetUuid_v2)}, Needs::Init,
               [&] { return exists(device) ? answer(uuid, gpu::uuid(device)) : CUDA_ERROR_INVALID_DEVICE; });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
    return run({DRIVER_ID(cuDeviceTotalMem_v2)}, Needs::Init,
               [&] { return exists(device) ? answer(bytes, gpu::kMemoryBytes) : CUDA_ERROR_INVALID_DEVICE; });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
    return run({DRIVER_ID(cuFuncGetAttribute)}, Needs::Context,
               [&] { return function_attribute(value, which, function, false); });
}

#if CUDA_VERSION >= 12030
CUresult cuKernelGetAttribute(int* value, CUfunction_attribute which, CUkernel kernel, CUdevice) {
    return run({DRIVER_ID(cuKernelGetAttribute)}, Needs::Init,
               [&] { return function_attribute(value, which, reinterpret_cast<CUfunction>(kernel), true); });
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
    return run({DRIVER_ID(cuFuncGetName)}, Needs::Init, [&] { return answer(name, function->name.c_str()); });
}
#endif

CUresult cuStreamIsCapturing(CUstream queue, CUstreamCaptureStatus* status) {
    return run({DRIVER_ID(cuStreamIsCapturing)}, Needs::Context, [&] {
        bool capturing = (queue && queue != CU_STREAM_PER_THREAD ? queue : stream(0))->capturing;
        return answer(status, capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return run({DRIVER_ID(cuDevicePrimaryCtxRetain)}, Needs::Init, [&] {
        if (!exists(device)) return CUDA_ERROR_INVALID_DEVICE;
        if (device == knob("STANDIN_FULL_DEVICE", -1)) return CUDA_ERROR_OUT_OF_MEMORY;
        return answer(context, retain_primary_context(device));
    });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    cuDevicePrimaryCtxRelease_v2_params parameters{device};
    return run({DRIVER_ID(cuDevicePrimaryCtxRelease_v2), &parameters}, Needs::Init, [&] {
        return release_primary_context(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
    });
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    cuDevicePrimaryCtxReset_v2_params parameters{device};
    return run({DRIVER_ID(cuDevicePrimaryCtxReset_v2), &parameters}, Needs::Init, [&] {
        if (!exists(device)) return CUDA_ERROR_INVALID_DEVICE;
        destroy_context(primary_context(device));
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    cuCtxDestroy_v2_params parameters{context};
    return run({DRIVER_ID(cuCtxDestroy_v2), &parameters}, Needs::Init, [&] {
        if (!context || context->destroyed) return CUDA_ERROR_INVALID_CONTEXT;
        destroy_context(context);
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return run({DRIVER_ID(cuCtxSetCurrent)}, Needs::Init, [&] {
        set_current_context(context);
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    return run({DRIVER_ID(cuCtxGetCurrent)}, Needs::Init,
               [&] { return answer(context, current_context()); });
}

CUresult cuCtxSynchronize() {
    return run({DRIVER_ID(cuCtxSynchronize)}, Needs::Context, [] {
        synchronise();
        return CUDA_SUCCESS;
    });
}

#if CUDA_VERSION >= 13000
CUresult cuCtxSynchronize_v2(CUcontext) {
    return run({DRIVER_ID(cuCtxSynchronize_v2)}, Needs::Context, [] {
        synchronise();
        return CUDA_SUCCESS;
    });
}
#endif

CUresult cuCtxGetDevice(CUdevice* device) {
    return run({DRIVER_ID(cuCtxGetDevice)}, Needs::Context, [&] {
        if (knob("STANDIN_DEVICE_LOOKUP_FAULTS") > 1) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
        return answer(device, current_context()->device);
    });
}

CUresult cuStreamSynchronize(CUstream queue) {
    return run({DRIVER_ID(cuStreamSynchronize)}, Needs::Context, [&] {
        synchronise(queue ? queue : stream(0));
        return CUDA_SUCCESS;
    });
}

#if HAS_GREEN_CONTEXTS
CUresult cuStreamGetGreenCtx(CUstream queue, CUgreenCtx* green) {
    return run({DRIVER_ID(cuStreamGetGreenCtx)}, Needs::Context, [&] {
        CUcontext context = queue && queue != CU_STREAM_PER_THREAD ? queue->context : current_context();
        return answer(green, context->green ? reinterpret_cast<CUgreenCtx>(context) : nullptr);
    });
}
#endif

CUresult cuStreamCreate(CUstream* created, unsigned) {
    return run({DRIVER_ID(cuStreamCreate)}, Needs::Context,
               [&] { return answer(created, new_stream()); });
}

CUresult cuStreamGetCtx(CUstream queue, CUcontext* context) {
    return run({DRIVER_ID(cuStreamGetCtx)}, queue ? Needs::Init : Needs::Context,
               [&] { return answer(context, queue ? queue->context : current_context()); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    return run({DRIVER_ID(cuModuleLoadData)}, Needs::Context, [&] {
        auto* text = static_cast<const char*>(image);
        if (!text) return CUDA_ERROR_INVALID_VALUE;
        if (!strstr(text, ".version") || !strstr(text, ".target")) return CUDA_ERROR_INVALID_PTX;
        return answer(module, parse_ptx(text));
    });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return run({DRIVER_ID(cuModuleGetFunction)}, Needs::Context, [&] {
        if (!module || !name) return CUDA_ERROR_INVALID_VALUE;
        auto found = module->entries.find(name);
        if (found == module->entries.end()) return CUDA_ERROR_NOT_FOUND;
        return answer(function, &found->second);
    });
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
    cuMemAlloc_v2_params parameters{address, bytes};
    return run({DRIVER_ID(cuMemAlloc_v2), &parameters}, Needs::Context, [&] {
        if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
        if (bytes > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
        return answer(address, allocate(bytes));
    });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return run({DRIVER_ID(cuMemFree_v2)}, Needs::Context,
               [&] { return release(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; });
}

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
    return run({DRIVER_ID(cuMemGetInfo_v2)}, Needs::Context, [&] {
        answer(free, free_bytes());
        return answer(total, gpu::kMemoryBytes);
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
    cuMemCreate_params parameters{handle, bytes, properties, flags};
    return run({DRIVER_ID(cuMemCreate), &parameters}, Needs::Context, [&] {
        if (!handle || !properties || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
        if (bytes > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
        *handle = allocate(bytes, knob("STANDIN_HANDLE_RECORDS", 0));
        return hold(*handle, 1);
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    cuMemRelease_params parameters{handle};
    return run({DRIVER_ID(cuMemRelease), &parameters}, Needs::Context, [&] { return hold(handle, -1); });
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    cuMemMap_params parameters{address, bytes, offset, handle, flags};
    return run({DRIVER_ID(cuMemMap), &parameters}, Needs::Context, [&] {
        mappings()[address] = handle;
        return hold(handle, 1);
    });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    cuMemUnmap_params parameters{address, bytes};
    return run({DRIVER_ID(cuMemUnmap), &parameters}, Needs::Context, [&] {
        auto next = mappings().lower_bound(address);
        for (; next != mappings().end() && next->first < address + bytes; next = mappings().erase(next)) {
            hold(next->second, -1);
        }
        return CUDA_SUCCESS;
    });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
    cuMemRetainAllocationHandle_params parameters{handle, address};
    return run({DRIVER_ID(cuMemRetainAllocationHandle), &parameters}, Needs::Context, [&] {
        auto found = mappings().find(CUdeviceptr(address));
        if (!handle || found == mappings().end()) return CUDA_ERROR_INVALID_VALUE;
        return hold(*handle = found->second, 1);
    });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t bytes) {
    return run({DRIVER_ID(cuMemcpyHtoD_v2)}, Needs::Context,
               [&] { return blocking_copy(to, from, Copy::HostToDevice, bytes); });
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) {
    return run({DRIVER_ID(cuMemcpyDtoH_v2)}, Needs::Context,
               [&] { return blocking_copy(from, to, Copy::DeviceToHost, bytes); });
}

CUresult cuMemsetD32_v2(CUdeviceptr address, unsigned value, size_t words) {
    return run({DRIVER_ID(cuMemsetD32_v2)}, Needs::Context, [&] {
        if (!is_allocated(address, words * sizeof value)) return CUDA_ERROR_INVALID_VALUE;
        fill(nullptr, value, words * sizeof value);
        return CUDA_SUCCESS;
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream queue,
                        void** arguments, void** extra) {
    cuLaunchKernel_params parameters{function, gx, gy, gz, bx, by, bz, shared, queue, arguments, extra};
    const char* name = function ? function->name.c_str() : nullptr;
    return run({DRIVER_ID(cuLaunchKernel), &parameters, name}, Needs::Context, [&] {
        if (!function) return CUDA_ERROR_INVALID_HANDLE;
        uint64_t threads = uint64_t(bx) * by * bz;
        if (!gx || !gy || !gz || !threads || threads > gpu::kThreadsPerBlock) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        Launch launch{name, {gx, gy, gz}, {bx, by, bz}, shared};
        if (queue && queue->capturing) {
            add_node(queue->capturing, launch, function->duration);
        } else {
            tell(&Tracer::kernel, schedule(queue, function->duration, function->holds_its_buffer), launch);
        }
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamBeginCapture_v2(CUstream queue, CUstreamCaptureMode) {
    return run({DRIVER_ID(cuStreamBeginCapture_v2)}, Needs::Context, [&] {
        return queue && set_capturing(queue, true) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
    });
}

CUresult cuStreamEndCapture(CUstream queue, CUgraph* graph) {
    return run({DRIVER_ID(cuStreamEndCapture)}, Needs::Context, [&] {
        CUgraph captured = queue ? queue->capturing : nullptr;
        return captured && set_capturing(queue, false) ? answer(graph, captured) : CUDA_ERROR_ILLEGAL_STATE;
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    return run({DRIVER_ID(cuGraphInstantiateWithFlags)}, Needs::Context,
               [&] { return answer(executable, reinterpret_cast<CUgraphExec>(instantiate(graph))); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream queue) {
    return run({DRIVER_ID(cuGraphLaunch)}, Needs::Context, [&] {
        launch_graph(reinterpret_cast<CUgraph>(executable), queue);
        return CUDA_SUCCESS;
    });
}

CUresult cuProfilerStart() {
    return run({DRIVER_ID(cuProfilerStart)}, Needs::Context, [] { return CUDA_SUCCESS; });
}

CUresult cuProfilerStop() {
    return run({DRIVER_ID(cuProfilerStop)}, Needs::Context, [] { return CUDA_SUCCESS; });
}

#if CUDA_VERSION >= 12000
// How NVIDIA's own bindings find every other call. The header turns a name into its newest revision.
CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t,
                             CUdriverProcAddressQueryResult* status) {
#define ENTRY(call) {#call, reinterpret_cast<void*>(&call)}
    static const std::map<std::string, void*> functions = {
        ENTRY(cuInit), ENTRY(cuDriverGetVersion), ENTRY(cuGetErrorName), ENTRY(cuGetProcAddress),
        ENTRY(cuDeviceGet), ENTRY(cuDeviceGetCount), ENTRY(cuDeviceGetName), ENTRY(cuDeviceGetAttribute),
        ENTRY(cuDeviceTotalMem), ENTRY(cuDevicePrimaryCtxRetain), ENTRY(cuDevicePrimaryCtxRelease),
        ENTRY(cuDevicePrimaryCtxReset), ENTRY(cuCtxSetCurrent), ENTRY(cuCtxGetCurrent), ENTRY(cuCtxGetDevice),
        ENTRY(cuCtxSynchronize), ENTRY(cuCtxDestroy), ENTRY(cuStreamCreate), ENTRY(cuStreamSynchronize),
        ENTRY(cuStreamIsCapturing), ENTRY(cuModuleLoadData), ENTRY(cuModuleGetFunction),
        ENTRY(cuFuncGetAttribute), ENTRY(cuMemAlloc), ENTRY(cuMemFree), ENTRY(cuMemcpyHtoD), ENTRY(cuMemcpyDtoH),
        ENTRY(cuMemsetD32), ENTRY(cuLaunchKernel), ENTRY(cuProfilerStart), ENTRY(cuProfilerStop),
        ENTRY(cuStreamBeginCapture), ENTRY(cuStreamEndCapture), ENTRY(cuGraphInstantiateWithFlags),
        ENTRY(cuGraphLaunch), ENTRY(cuMemGetInfo), ENTRY(cuMemCreate), ENTRY(cuMemRelease), ENTRY(cuMemMap),
        ENTRY(cuMemUnmap), ENTRY(cuMemRetainAllocationHandle),
    };
    Call call(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuGetProcAddress);
    if (!name || !function || version <= 0) return call.returns(CUDA_ERROR_INVALID_VALUE);
    auto found = functions.find(name);
    *function = found == functions.end() ? nullptr : found->second;
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return call.returns(CUDA_SUCCESS);
}
#endif
