// Drives CUPTI's Range Profiler without warplight: range_probe plain|callbacks IMAGE. With `plain`
// the program brackets one launch itself, which shows whether counters can be read here at all. With
// `callbacks`, set-up and Start happen on a launch's entry, and Stop and decoding on its exit. It
// prints what came back as one JSON object, and saves the last counter data image.
#include <cupti.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <dlfcn.h>

#include <string>
#include <vector>

#include "cupti_check.cuh"
#include "device.cuh"

// Replay restores memory between passes, so each launch must count once.
__global__ void counted_spin(uint64_t nanos, unsigned* runs) {
    spin_for(nanos);
    *runs += 1;
}

namespace {

constexpr int kSpinNanos = 1'000'000;
constexpr size_t kMaxRanges = 4;
// The second needs several passes, and so kernel replay.
const char* kMetrics[] = {"gpu__time_duration.sum",
                          "sm__throughput.avg.pct_of_peak_sustained_elapsed"};
constexpr size_t kMetricCount = sizeof kMetrics / sizeof *kMetrics;

#define PARAMS(Type, name) \
    Type##_Params name{};  \
    name.structSize = Type##_Params_STRUCT_SIZE

class Session {
public:
    explicit Session(CUcontext context) {
        PARAMS(CUpti_Profiler_Initialize, initialise);
        CHECK(cuptiProfilerInitialize(&initialise));
        open_host(context);
        make_config();

        PARAMS(CUpti_RangeProfiler_Enable, enable);
        enable.ctx = context;
        CHECK(cuptiRangeProfilerEnable(&enable));
        profiler_ = enable.pRangeProfilerObject;

        PARAMS(CUpti_RangeProfiler_GetCounterDataSize, size);
        size.pRangeProfilerObject = profiler_;
        size.pMetricNames = kMetrics;
        size.numMetrics = kMetricCount;
        size.maxNumOfRanges = size.maxNumRangeTreeNodes = kMaxRanges;
        CHECK(cuptiRangeProfilerGetCounterDataSize(&size));
        data_.resize(size.counterDataSize);
    }

    ~Session() {
        PARAMS(CUpti_RangeProfiler_Disable, disable);
        disable.pRangeProfilerObject = profiler_;
        CHECK(cuptiRangeProfilerDisable(&disable));
    }

    void start() {
        PARAMS(CUpti_RangeProfiler_CounterDataImage_Initialize, image);
        image.pRangeProfilerObject = profiler_;
        image.counterDataSize = data_.size();
        image.pCounterData = data_.data();
        CHECK(cuptiRangeProfilerCounterDataImageInitialize(&image));

        PARAMS(CUpti_RangeProfiler_SetConfig, config);
        config.pRangeProfilerObject = profiler_;
        config.configSize = config_.size();
        config.pConfig = config_.data();
        config.counterDataImageSize = data_.size();
        config.pCounterDataImage = data_.data();
        config.range = CUPTI_AutoRange;
        config.replayMode = CUPTI_KernelReplay;
        config.maxRangesPerPass = kMaxRanges;
        config.numNestingLevels = config.minNestingLevel = 1;
        CHECK(cuptiRangeProfilerSetConfig(&config));

        PARAMS(CUpti_RangeProfiler_Start, start);
        start.pRangeProfilerObject = profiler_;
        CHECK(cuptiRangeProfilerStart(&start));
    }

    // Returns the number of ranges collected.
    size_t stop() {
        PARAMS(CUpti_RangeProfiler_Stop, stop);
        stop.pRangeProfilerObject = profiler_;
        CHECK(cuptiRangeProfilerStop(&stop));

        PARAMS(CUpti_RangeProfiler_DecodeData, decode);
        decode.pRangeProfilerObject = profiler_;
        CHECK(cuptiRangeProfilerDecodeData(&decode));

        PARAMS(CUpti_RangeProfiler_GetCounterDataInfo, info);
        info.pCounterDataImage = data_.data();
        info.counterDataImageSize = data_.size();
        CHECK(cuptiRangeProfilerGetCounterDataInfo(&info));
        return info.numTotalRanges;
    }

    double first_duration() {
        double values[kMetricCount];
        PARAMS(CUpti_Profiler_Host_EvaluateToGpuValues, evaluate);
        evaluate.pHostObject = host_;
        evaluate.pCounterDataImage = data_.data();
        evaluate.counterDataImageSize = data_.size();
        evaluate.ppMetricNames = kMetrics;
        evaluate.numMetrics = kMetricCount;
        evaluate.pMetricValues = values;
        CHECK(cuptiProfilerHostEvaluateToGpuValues(&evaluate));
        return values[0];
    }

    void save(const char* path) {
        FILE* file = fopen(path, "wb");
        if (!file || fwrite(data_.data(), 1, data_.size(), file) != data_.size() || fclose(file)) {
            perror(path);
            _Exit(1);
        }
    }

    std::string chip_name;

private:
    void open_host(CUcontext context) {
        PARAMS(CUpti_Device_GetChipName, chip);
        CHECK(cuptiDeviceGetChipName(&chip));
        chip_name = chip.pChipName;

        PARAMS(CUpti_Profiler_GetCounterAvailability, query);
        query.ctx = context;
        CHECK(cuptiProfilerGetCounterAvailability(&query));
        availability_.resize(query.counterAvailabilityImageSize);
        query.pCounterAvailabilityImage = availability_.data();
        CHECK(cuptiProfilerGetCounterAvailability(&query));

        PARAMS(CUpti_Profiler_Host_Initialize, host);
        host.profilerType = CUPTI_PROFILER_TYPE_RANGE_PROFILER;
        host.pChipName = chip.pChipName;
        host.pCounterAvailabilityImage = availability_.data();
        CHECK(cuptiProfilerHostInitialize(&host));
        host_ = host.pHostObject;
    }

    void make_config() {
        PARAMS(CUpti_Profiler_Host_ConfigAddMetrics, add);
        add.pHostObject = host_;
        add.ppMetricNames = kMetrics;
        add.numMetrics = kMetricCount;
        CHECK(cuptiProfilerHostConfigAddMetrics(&add));

        PARAMS(CUpti_Profiler_Host_GetConfigImageSize, size);
        size.pHostObject = host_;
        CHECK(cuptiProfilerHostGetConfigImageSize(&size));
        config_.resize(size.configImageSize);

        PARAMS(CUpti_Profiler_Host_GetConfigImage, image);
        image.pHostObject = host_;
        image.configImageSize = config_.size();
        image.pConfigImage = config_.data();
        CHECK(cuptiProfilerHostGetConfigImage(&image));
    }

    CUpti_Profiler_Host_Object* host_;
    CUpti_RangeProfiler_Object* profiler_;
    std::vector<uint8_t> availability_, config_, data_;
};

Session* g_session;
std::string g_ranges, g_durations;

void append(std::string& list, long long value) {
    list += (list.empty() ? "" : ", ") + std::to_string(value);
}

void stop_and_note() {
    size_t ranges = g_session->stop();
    append(g_ranges, ranges);
    if (ranges > 0) append(g_durations, g_session->first_duration());
}

void on_launch(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void* details) {
    thread_local bool inside = false;
    if (inside) return;
    inside = true;
    const auto& call = *static_cast<const CUpti_CallbackData*>(details);
    if (call.callbackSite == CUPTI_API_ENTER) {
        if (!g_session) g_session = new Session(call.context);
        g_session->start();
    } else {
        stop_and_note();
    }
    inside = false;
}

void launch_under_callbacks(unsigned* counter, int launches) {
    CUpti_SubscriberHandle subscriber;
    CHECK(cuptiSubscribe(&subscriber, on_launch, nullptr));
    enable_launch_callbacks(subscriber, true);
    for (int launch = 0; launch < launches; launch++) counted_spin<<<1, 1>>>(kSpinNanos, counter);
}

void launch_plainly(unsigned* counter) {
    // Linking to libcuda would need a development file that a container may lack.
    void* found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetCurrent");
    CUcontext context = nullptr;
    if (found) reinterpret_cast<decltype(&cuCtxGetCurrent)>(found)(&context);
    g_session = new Session(context);
    g_session->start();
    counted_spin<<<1, 1>>>(kSpinNanos, counter);
    stop_and_note();
}

}  // namespace

int main(int count, char** words) {
    const std::string mode = count == 3 ? words[1] : "";
    if (mode != "plain" && mode != "callbacks") {
        fputs("usage: range_probe plain|callbacks IMAGE\n", stderr);
        return 2;
    }
    const int launches = mode == "plain" ? 1 : 3;
    unsigned *counter, runs;
    CHECK(cudaMalloc(&counter, sizeof runs));
    CHECK(cudaMemset(counter, 0, sizeof runs));

    if (mode == "plain") {
        launch_plainly(counter);
    } else {
        launch_under_callbacks(counter, launches);
    }
    CHECK(cudaGetLastError());
    if (!g_session) {
        fputs("no launch callback came\n", stderr);
        return 1;
    }
    g_session->save(words[2]);
    const std::string chip = g_session->chip_name;
    delete g_session;
    CHECK(cudaMemcpy(&runs, counter, sizeof runs, cudaMemcpyDeviceToHost));

    printf(R"({"launches": %d, "runs": %u, "ranges": [%s], "spin_ns": %d, "duration_ns": [%s], )"
           R"("chip": "%s", "metrics": ["%s", "%s"]})" "\n",
           launches, runs, g_ranges.c_str(), kSpinNanos, g_durations.c_str(), chip.c_str(), kMetrics[0], kMetrics[1]);
}
