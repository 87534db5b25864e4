// CUDA C++ workloads, chosen by one argument. Each prints what it did as one JSON object.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <string>
#include <vector>

#include "device.cuh"

// Their header comes in a package of its own, which not every installation has.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

__global__ void timed_spin(uint64_t nanos) { spin_for(nanos); }
__global__ void graph_node(uint64_t nanos) { spin_for(nanos); }
__global__ void inside() {}
__global__ void outside() {}
__global__ void empty() {}

__global__ void tick(uint64_t nanos, volatile unsigned* finished, unsigned number) {
    spin_for(nanos);
    if (finished) *finished = number;
}

template <typename Value>
__global__ void scale(Value* values, size_t count) {
    size_t index = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (index < count) values[index] *= 2;
}

namespace {

double time_spins(int launches) {
    cudaEvent_t start, end;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&end));
    CHECK(cudaEventRecord(start));
    for (int launch = 0; launch < launches; launch++) timed_spin<<<1, 1>>>(kMillisecond);
    CHECK(cudaEventRecord(end));
    finish();
    float milliseconds;
    CHECK(cudaEventElapsedTime(&milliseconds, start, end));
    return double(milliseconds) * kMillisecond;
}

void streams() {
    constexpr int kStreams = 4, kSpins = 20;
    constexpr size_t kBytes = 4'000'000, kFloats = kBytes / sizeof(float);
    for (int index = 0; index < kStreams; index++) {
        cudaStream_t stream;
        float *host, *first, *second;
        CHECK(cudaStreamCreate(&stream));
        CHECK(cudaMallocHost(&host, kBytes));
        CHECK(cudaMalloc(&first, kBytes));
        CHECK(cudaMalloc(&second, kBytes));
        CHECK(cudaMemsetAsync(second, 0, kBytes, stream));
        CHECK(cudaMemcpyAsync(first, host, kBytes, cudaMemcpyHostToDevice, stream));
        scale<<<kFloats / 256 + 1, 256, 0, stream>>>(first, kFloats);
        CHECK(cudaMemcpyAsync(second, first, kBytes, cudaMemcpyDeviceToDevice, stream));
        CHECK(cudaMemcpyAsync(host, second, kBytes, cudaMemcpyDeviceToHost, stream));
    }
    timed_spin<<<1, 1>>>(0);  // loads the code ahead of the events
    finish();
    printf(R"({"kernel": "timed_spin", "launches": %d, "timed": %d, "event_ns": %.0f, )"
           R"("uploaded_bytes": %zu})",
           kSpins + 1, kSpins, time_spins(kSpins), kStreams * kBytes);
}

void peer_copies() {
    constexpr int kCopies = 10;
    constexpr size_t kBytes = 4'000'000;
    void *from, *to;
    int direct;
    CHECK(cudaSetDevice(1));
    CHECK(cudaMalloc(&to, kBytes));
    CHECK(cudaSetDevice(0));
    CHECK(cudaMalloc(&from, kBytes));
    CHECK(cudaDeviceCanAccessPeer(&direct, 0, 1));
    if (direct) CHECK(cudaDeviceEnablePeerAccess(1, 0));
    for (int copy = 0; copy < kCopies; copy++) CHECK(cudaMemcpyPeerAsync(to, 1, from, 0, kBytes));
    finish();
    printf(R"({"direct": %d, "copies": %d, "bytes": %zu})", direct, kCopies, kCopies * kBytes);
}

void graph() {
    constexpr int kNodes = 5, kLaunches = 10;
    cudaStream_t stream;
    cudaGraph_t captured;
    cudaGraphExec_t executable;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int node = 0; node < kNodes; node++) graph_node<<<1, 1, 0, stream>>>(10'000);
    CHECK(cudaStreamEndCapture(stream, &captured));
    CHECK(cudaGraphInstantiateWithFlags(&executable, captured, 0));
    for (int launch = 0; launch < kLaunches; launch++) CHECK(cudaGraphLaunch(executable, stream));
    finish();
    printf(R"({"graph_launches": %d, "node_launches": %d})", kLaunches, kNodes * kLaunches);
}

void capture() {
    constexpr int kLaunches = 20;
    auto run = [](void (*kernel)()) {
        for (int launch = 0; launch < kLaunches; launch++) kernel<<<1, 1>>>();
        finish();
    };
    run(outside);
    CHECK(cudaProfilerStart());
    run(inside);
    CHECK(cudaProfilerStop());
    run(outside);
    printf(R"({"launches": %d})", kLaunches);
}

void finished_ticks() {
    constexpr int kLaunches = 1000;
    for (int launch = 0; launch < kLaunches; launch++) tick<<<1, 1>>>(1000, nullptr, 0);
    finish();
    printf(R"({"launches": %d})", kLaunches);
}

void reset() {
    finished_ticks();
    CHECK(cudaDeviceReset());
}

void exit_busy() {
    finished_ticks();
    timed_spin<<<1, 1>>>(500 * kMillisecond);
}

// Keeps up to `queued` kernels waiting, notes how many have finished by when, and dies. It watches
// them through mapped memory, since calls to CUDA would fill CUPTI's buffers sooner.
void run_until_killed(unsigned queued, uint64_t duration, useconds_t pause, uint64_t lifetime) {
    unsigned* counter;
    CHECK(cudaHostAlloc(&counter, sizeof *counter, cudaHostAllocMapped));
    volatile unsigned* finished = counter;
    *finished = 0;
    printf("{\"began_ns\": %llu, \"kernel_ns\": %zu}\n", read_clock(CLOCK_REALTIME), duration);
    fflush(stdout);
    std::string progress = "[0, 0]";
    const uint64_t start = read_clock(CLOCK_MONOTONIC);
    uint64_t noted = start;
    for (unsigned launched = 0; noted - start < lifetime;) {
        if (launched - *finished < queued) {
            tick<<<1, 1>>>(duration, finished, ++launched);
            CHECK(cudaPeekAtLastError());
        }
        if (pause) usleep(pause);
        if (read_clock(CLOCK_MONOTONIC) - noted < 5 * kMillisecond) continue;
        noted = read_clock(CLOCK_MONOTONIC);
        // A kernel writes its number just before it ends, so only the one before is sure to have.
        unsigned count = std::max(unsigned(*finished), 1u) - 1;
        progress += ", [" + std::to_string(read_clock(CLOCK_REALTIME)) + ", " +
                    std::to_string(count) + "]";
    }
    printf("{\"progress\": [%s]}\n", progress.c_str());
    fflush(stdout);
    raise(SIGKILL);
}

void launches() {
    constexpr int kRounds = 7, kPerRound = 5000;
    std::vector<double> costs;
    for (int round = 0; round < kRounds; round++) {
        uint64_t start = read_clock(CLOCK_MONOTONIC);
        for (int launch = 0; launch < kPerRound; launch++) empty<<<1, 1>>>();
        finish();
        costs.push_back(double(read_clock(CLOCK_MONOTONIC) - start) / kPerRound);
    }
    std::sort(costs.begin(), costs.end());
    printf(R"({"kernel": "empty", "launches": %d, "ns_per_launch": %.1f})", kRounds * kPerRound,
           costs[kRounds / 2]);
}

}  // namespace

extern "C" void run_mode(const char* name) {
    const std::map<std::string, void (*)()> modes = {
        {"streams", streams},
        {"peer", peer_copies},
        {"graph", graph},
        {"capture", capture},
        {"exit", finished_ticks},
        {"exit-busy", exit_busy},
        {"reset", reset},
        {"kill-idle", [] { run_until_killed(1, 1000, 5000, 2950 * kMillisecond); }},
        {"kill-loaded", [] { run_until_killed(500, 100'000, 0, 2950 * kMillisecond); }},
        {"busy", [] { run_until_killed(8, 10 * kMillisecond, 500, 6000 * kMillisecond); }},
        {"busy-long", [] { run_until_killed(8, 10 * kMillisecond, 500, 60'000 * kMillisecond); }},
        {"launches", launches},
    };
    if (!modes.count(name)) {
        fprintf(stderr, "unknown mode: %s\n", name);
        exit(2);
    }
    modes.at(name)();
    puts("");
    fflush(stdout);
}

int main(int count, char** arguments) { run_mode(count == 2 ? arguments[1] : ""); }
