// The Range Profiler. It keeps a client to the order of calls, and to the struct sizes of 12.6.
// The Host API is the real library's, except that values come from a file.
#pragma GCC visibility push(default)
#if __has_include(<cupti_range_profiler.h>)
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#endif
#pragma GCC visibility pop

#include "cupti/profiler.h"

#if !HAS_RANGE_PROFILER
bool standin::profiler::replays(const Slot&, const Launch&) { return false; }
void standin::profiler::forbid(CUcontext, const char*) {}
#else

#include <sys/file.h>

#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <utility>

#include "cupti/recorder.h"
#include "gpu.h"

using namespace standin;

namespace {

enum class Stage { Enabled, Sized, Cleared, Configured, Started, Stopped, Decoded };

struct Range {
    char name[200];
    uint64_t duration;
};

// The counter data image.
struct Data {
    size_t ranges, metrics;
    Range first;
};

constexpr char kAvailability[] = "the stand-in's availability image";

}  // namespace

struct CUpti_RangeProfiler_Object {
    CUcontext context;
    int hardware;
    Stage stage = Stage::Enabled;
    Data* data = nullptr;
    Data collected = {};
    size_t passes = 0;
};

namespace {

using Session = CUpti_RangeProfiler_Object;

struct State {
    std::recursive_mutex lock;
    bool initialised = false;
    std::set<Session*> sessions;
    int64_t faults = 0;
    std::atomic<bool> saw_collective{false};
};

State& state() { return immortal<State>(); }

Session* session_in(CUcontext context) {
    std::lock_guard guard(state().lock);
    for (Session* session : state().sessions) {
        if (session->context == context) return session;
    }
    return nullptr;
}

void require(bool holds, const char* call, const char* otherwise) {
    if (!holds) violation(call, otherwise);
}

// Checks what every call has in common, and gives the fault that is to be injected, if any.
template <typename Params>
CUptiResult begin(const char* call, const Params* params, size_t size) {
    trace(call);
    require(params && params->structSize == size, call, " has the wrong struct size");
    require(!params->pPriv, call, " has a private pointer");
    char faulty[100] = "";
    long long code = 0, times = INT64_MAX;
    sscanf(text_knob("STANDIN_PROFILER_FAULT", ""), "%99[^:]:%lld:%lld", faulty, &code, &times);
    std::lock_guard guard(state().lock);
    return !strcmp(faulty, call) && state().faults++ < times ? CUptiResult(code) : CUPTI_SUCCESS;
}
#define BEGIN(last_field) \
    if (CUptiResult fault = begin(__func__, params, offsetof(std::remove_pointer_t<decltype(params)>, last_field) + sizeof params->last_field)) return fault

Session& advance(const char* call, Session* session, Stage from, Stage to) {
    std::lock_guard guard(state().lock);
    require(state().sessions.count(session), call, " is given no live profiler");
    require(session->stage == from, call, " is out of order");
    session->stage = to;
    return *session;
}
#define ADVANCE(from, to) advance(__func__, params->pRangeProfilerObject, Stage::from, Stage::to)

// A GPU's counters have one client on the whole machine. Gives -1 if they are taken.
int take_hardware(uint32_t device) {
    const char* prefix = text_knob("STANDIN_HARDWARE", nullptr);
    std::string path = prefix ? prefix + std::to_string(device) : "/dev/null";
    int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (!prefix || flock(file, LOCK_EX | LOCK_NB) == 0) return file;
    trace("busy", device);
    close(file);
    return -1;
}

// Loaded late, so that no search for CUPTI finds it in the process.
void* real_cupti() {
    static void* const library = [] {
        std::string folder = text_knob("STANDIN_REAL_CUPTI", REAL_CUPTI_FOLDER);
        for (auto* name : {"/libnvperf_host.so", "/libnvperf_target.so"}) dlopen((folder + name).c_str(), RTLD_NOW);
        void* found = dlopen((folder + "/libcupti.so.13").c_str(), RTLD_NOW | RTLD_DEEPBIND);
        if (!found) violation("the real CUPTI is needed: ", dlerror());
        return found;
    }();
    return library;
}

// Each call has its own type of parameters, so each is looked up once.
template <typename Params>
CUptiResult forward(const char* call, Params* params) {
    static const auto function = reinterpret_cast<CUptiResult (*)(Params*)>(dlsym(real_cupti(), call));
    return function(params);
}

bool is_collective(const char* name) {
    return strstr(name, "nccl") || strstr(name, "userbuffers_") || strstr(name, "4dpsk2ep");
}

double value_of(const Range& range, const std::string& metric) {
    std::ifstream lines(text_knob("STANDIN_METRICS", "/dev/null"));
    for (std::string kernel, name, value; lines >> kernel >> name >> value;) {
        if (kernel == range.name && name == metric) return strtod(value.c_str(), nullptr);
    }
    return metric == "gpu__time_duration.sum" ? range.duration : 0;
}

}  // namespace

bool profiler::replays(const Slot& slot, const Launch& launch) {
    Session* session = session_in(slot.stream->context);
    if (is_collective(launch.name)) state().saw_collective = true;
    if (!session) return false;
    if (session->stage != Stage::Started) violation("a kernel is launched while a session is set up or read");
    if (launch.graph) violation("a graph is launched inside an auto range, where it would not run");
    if (is_collective(launch.name)) violation("a collective is replayed, which would hang");
    bool peers_write = state().saw_collective || immortal<cupti::Recorder>().driver->shares_memory();
    if (peers_write && session->passes > 1 && !knob("STANDIN_PEERS_ARE_IDLE")) {
        violation("a replay undoes what a peer has written");
    }
    if (session->collected.ranges++ == 0) {
        snprintf(session->collected.first.name, sizeof(Range::name), "%s", launch.name);
        session->collected.first.duration = slot.end - slot.start;
    }
    sleep_for(knob("STANDIN_REPLAY_MS") * kMillisecond);
    return true;
}

void profiler::forbid(CUcontext context, const char* what) {
    if (session_in(context)) violation(what, " while a kernel is replayed");
}

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params* params) {
    BEGIN(pPriv);
    state().initialised = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerDeInitialize(CUpti_Profiler_DeInitialize_Params* params) {
    BEGIN(pPriv);
    require(state().initialised && state().sessions.empty(), __func__, " is out of order");
    state().initialised = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerDeviceSupported(CUpti_Profiler_DeviceSupported_Params* params) {
    BEGIN(api);
    require(params->api == CUPTI_PROFILER_RANGE_PROFILING, __func__, " asks about another API");
    params->architecture = params->sli = params->confidentialCompute = params->cmp = params->wsl =
        CUPTI_PROFILER_CONFIGURATION_SUPPORTED;
    params->isSupported = params->vGpu =
        knob("STANDIN_VGPU") ? CUPTI_PROFILER_CONFIGURATION_DISABLED : CUPTI_PROFILER_CONFIGURATION_SUPPORTED;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params* params) {
    BEGIN(pChipName);
    require(state().initialised, __func__, " comes before cuptiProfilerInitialize");
    params->pChipName = text_knob("STANDIN_CHIP", "GH100");
    return params->deviceIndex < size_t(gpu::count()) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_DEVICE;
}

CUptiResult cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params* params) {
    BEGIN(pCounterAvailabilityImage);
    require(state().initialised && params->ctx, __func__, " comes before cuptiProfilerInitialize");
    int hardware = take_hardware(params->ctx->device);
    if (hardware < 0) return CUPTI_ERROR_HARDWARE_BUSY;
    close(hardware);
    if (params->pCounterAvailabilityImage) {
        require(params->counterAvailabilityImageSize == sizeof kAvailability, __func__, " has the wrong image size");
        memcpy(params->pCounterAvailabilityImage, kAvailability, sizeof kAvailability);
    }
    params->counterAvailabilityImageSize = sizeof kAvailability;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params* params) {
    BEGIN(pHostObject);
    const uint8_t* image = std::exchange(params->pCounterAvailabilityImage, nullptr);
    require(!image || !memcmp(image, kAvailability, sizeof kAvailability), __func__, " has a wrong image");
    return forward(__func__, params);
}

CUptiResult cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params* params) {
    BEGIN(numMetrics);
    const char* unavailable = text_knob("STANDIN_UNAVAILABLE", nullptr);
    for (size_t index = 0; unavailable && index < params->numMetrics; index++) {
        if (strstr(params->ppMetricNames[index], unavailable)) return CUPTI_ERROR_INVALID_PARAMETER;
    }
    return forward(__func__, params);
}

#define FORWARD(name, last_field)                                                         \
    CUptiResult cuptiProfilerHost##name(CUpti_Profiler_Host_##name##_Params* params) { \
        BEGIN(last_field);                                                                \
        return forward(__func__, params);                                                 \
    }
FORWARD(Deinitialize, pHostObject)
FORWARD(GetSupportedChips, ppChipNames)
FORWARD(GetBaseMetrics, numMetrics)
FORWARD(GetMetricProperties, metricType)
FORWARD(GetConfigImageSize, configImageSize)
FORWARD(GetConfigImage, pConfigImage)
FORWARD(GetNumOfPasses, numOfPasses)

CUptiResult cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params* params) {
    BEGIN(pMetricValues);
    require(params->pHostObject && params->counterDataImageSize == sizeof(Data), __func__, " has the wrong image size");
    auto& data = *reinterpret_cast<const Data*>(params->pCounterDataImage);
    require(params->rangeIndex < data.ranges && params->numMetrics == data.metrics, __func__, " asks for what was not collected");
    for (size_t index = 0; index < params->numMetrics; index++) {
        params->pMetricValues[index] = value_of(data.first, params->ppMetricNames[index]);
    }
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params* params) {
    BEGIN(pRangeProfilerObject);
    std::lock_guard guard(state().lock);
    require(state().initialised && params->ctx, __func__, " comes before cuptiProfilerInitialize");
    require(!params->ctx->green, __func__, " is given a green context");
    require(!immortal<cupti::Recorder>().enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL], __func__, " while kernels are traced");
    const DriverLink* driver = immortal<cupti::Recorder>().driver;
    require(!driver || !driver->is_capturing(), __func__, " while a stream is captured");
    for (Session* other : state().sessions) {
        require(other->context->device != params->ctx->device, __func__, " a second time on one device");
    }
    int hardware = take_hardware(params->ctx->device);
    if (hardware < 0) return CUPTI_ERROR_HARDWARE_BUSY;
    state().sessions.insert(params->pRangeProfilerObject = new Session{params->ctx, hardware});
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerGetCounterDataSize(CUpti_RangeProfiler_GetCounterDataSize_Params* params) {
    BEGIN(counterDataSize);
    require(params->maxNumOfRanges > 0 && params->maxNumRangeTreeNodes >= params->maxNumOfRanges, __func__, " has no room for ranges");
    ADVANCE(Enabled, Sized).collected.metrics = params->numMetrics;
    params->counterDataSize = sizeof(Data);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerCounterDataImageInitialize(CUpti_RangeProfiler_CounterDataImage_Initialize_Params* params) {
    BEGIN(pCounterData);
    require(params->counterDataSize == sizeof(Data), __func__, " has the wrong image size");
    ADVANCE(Sized, Cleared).data = new (params->pCounterData) Data{};
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params* params) {
    BEGIN(targetNestingLevel);
    Session& session = ADVANCE(Cleared, Configured);
    require(params->pCounterDataImage == reinterpret_cast<uint8_t*>(session.data) && params->counterDataImageSize == sizeof(Data),
            __func__, " has an image that was not initialised");
    require(params->range == CUPTI_AutoRange && params->replayMode == CUPTI_KernelReplay && params->maxRangesPerPass > 0 &&
                params->numNestingLevels == 1 && params->minNestingLevel == 1 && params->passIndex == 0,
            __func__, " is not for auto ranges with kernel replay");
    CUpti_Profiler_Host_GetNumOfPasses_Params passes{CUpti_Profiler_Host_GetNumOfPasses_Params_STRUCT_SIZE, nullptr, params->configSize,
                                                     const_cast<uint8_t*>(params->pConfig), 0};
    require(forward("cuptiProfilerHostGetNumOfPasses", &passes) == CUPTI_SUCCESS && passes.numOfPasses > 0, __func__, " has no config image");
    session.passes = passes.numOfPasses;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params* params) {
    BEGIN(pRangeProfilerObject);
    ADVANCE(Configured, Started);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params* params) {
    // A failed stop has still stopped.
    ADVANCE(Started, Stopped);
    BEGIN(isAllPassSubmitted);
    params->isAllPassSubmitted = 1;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerDecodeData(CUpti_RangeProfiler_DecodeData_Params* params) {
    BEGIN(numOfRangeDropped);
    Session& session = ADVANCE(Stopped, Decoded);
    session.collected.ranges += knob("STANDIN_STRAY_RANGES");
    *session.data = session.collected;
    params->numOfRangeDropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerGetCounterDataInfo(CUpti_RangeProfiler_GetCounterDataInfo_Params* params) {
    BEGIN(numTotalRanges);
    require(params->counterDataImageSize == sizeof(Data), __func__, " has the wrong image size");
    params->numTotalRanges = reinterpret_cast<const Data*>(params->pCounterDataImage)->ranges;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiRangeProfilerDisable(CUpti_RangeProfiler_Disable_Params* params) {
    BEGIN(pRangeProfilerObject);
    std::lock_guard guard(state().lock);
    Session* session = params->pRangeProfilerObject;
    require(state().sessions.erase(session) && session->stage != Stage::Started, __func__, " is out of order");
    close(session->hardware);
    delete session;
    return CUPTI_SUCCESS;
}

#endif
