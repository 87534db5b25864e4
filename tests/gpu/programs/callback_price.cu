// Times launch calls with and without a CUPTI callback that does nothing, first alone and then
// while kernels and calls are traced. The rounds alternate, so that drift affects both alike.
#include <atomic>
#include <string>

#include "cupti_check.cuh"

__global__ void empty() {}

namespace {

constexpr int kRounds = 41;
// Few enough that the driver's queue never fills, which would time the GPU instead.
constexpr int kPerRound = 400;
constexpr size_t kBufferBytes = 1 << 20;

std::atomic<long> g_entries{0};

void on_launch(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void* details) {
    if (static_cast<const CUpti_CallbackData*>(details)->callbackSite == CUPTI_API_ENTER) g_entries++;
}

void lend(uint8_t** buffer, size_t* size, size_t* max_records) {
    *buffer = static_cast<uint8_t*>(malloc(kBufferBytes));
    *size = kBufferBytes;
    *max_records = 0;
}

void discard(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t) { free(buffer); }

void start_tracing() {
    CHECK(cuptiActivityRegisterCallbacks(lend, discard));
    const CUpti_ActivityKind kinds[] = {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
        CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER,
    };
    for (CUpti_ActivityKind kind : kinds) CHECK(cuptiActivityEnable(kind));
}

std::string time_round() {
    const uint64_t start = read_clock(CLOCK_MONOTONIC);
    for (int launch = 0; launch < kPerRound; launch++) empty<<<1, 1>>>();
    const uint64_t nanos = read_clock(CLOCK_MONOTONIC) - start;
    finish();
    return std::to_string(nanos / kPerRound);
}

void compare(CUpti_SubscriberHandle subscriber, const char* name) {
    time_round();
    g_entries = 0;
    std::string pairs;
    for (int round = 0; round < kRounds; round++) {
        const std::string without = time_round();
        enable_launch_callbacks(subscriber, true);
        const std::string with = time_round();
        enable_launch_callbacks(subscriber, false);
        pairs += (pairs.empty() ? "[" : ", [") + without + ", " + with + "]";
    }
    printf(R"({"name": "%s", "launches": %d, "callbacks": %ld, "without_and_with_ns": [%s]})" "\n",
           name, kRounds * kPerRound, g_entries.load(), pairs.c_str());
}

}  // namespace

int main() {
    finish();
    CUpti_SubscriberHandle subscriber;
    CHECK(cuptiSubscribe(&subscriber, on_launch, nullptr));
    compare(subscriber, "not traced");
    start_tracing();
    compare(subscriber, "traced");
    CHECK(cuptiActivityFlushAll(0));
}
