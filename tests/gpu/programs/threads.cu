// Launches from several threads, each inside NVTX ranges. Each mode prints what it did as JSON.
#include <nvtx3/nvToolsExt.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "device.cuh"

__global__ void from_thread(uint64_t nanos) { spin_for(nanos); }
__global__ void warm_up() {}

namespace {

cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

// Each launch has a number, which is both its range's name and its count of blocks. So the three
// can be matched without trusting any clock, thread id or correlation id.
void clock_rounds(int first, int rounds) {
    cudaStream_t stream = new_stream();
    for (int number = first; number < first + rounds; number++) {
        const std::string name = std::to_string(number);
        const unsigned long long before = read_clock(CLOCK_REALTIME);
        nvtxRangePushA(name.c_str());
        from_thread<<<number, 1, 0, stream>>>(200'000);
        CHECK(cudaGetLastError());
        CHECK(cudaStreamSynchronize(stream));
        nvtxRangePop();
        const unsigned long long after = read_clock(CLOCK_REALTIME);
        printf(R"({"number": %d, "thread": %ld, "before_ns": %llu, "after_ns": %llu})" "\n", number,
               syscall(SYS_gettid), before, after);
        // The run lasts for several flush intervals, so that drift can show.
        usleep(80'000);
    }
}

void clocks() {
    constexpr int kThreads = 3, kRounds = 25;
    std::vector<std::thread> threads;
    for (int index = 1; index <= kThreads; index++) {
        threads.emplace_back(clock_rounds, 1 + index * kRounds, kRounds);
    }
    clock_rounds(1, kRounds);
    for (std::thread& thread : threads) thread.join();
}

long resident_bytes() {
    long size = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> size >> resident;
    return resident * sysconf(_SC_PAGESIZE);
}

// The threads go at a gentle pace, so that all are alive and launching for several flush intervals.
void many() {
    constexpr int kThreads = 100, kLaunches = 150;
    const long before = resident_bytes();
    std::atomic<int> finished{0};
    auto work = [&finished] {
        cudaStream_t stream = new_stream();
        for (int launch = 0; launch < kLaunches; launch++) {
            nvtxRangePushA("launch");
            from_thread<<<1, 1, 0, stream>>>(1000);
            CHECK(cudaGetLastError());
            nvtxRangePop();
            usleep(10'000);
        }
        printf("{\"thread\": %ld}\n", syscall(SYS_gettid));
        finished++;
    };
    std::vector<std::thread> threads;
    for (int index = 0; index < kThreads; index++) threads.emplace_back(work);
    long most = before;
    while (finished < kThreads) {
        most = std::max(most, resident_bytes());
        usleep(10'000);
    }
    for (std::thread& thread : threads) thread.join();
    finish();
    printf(R"({"launches_each": %d, "resident_before": %ld, "resident_growth": %ld})" "\n", kLaunches,
           before, most - before);
}

}  // namespace

int main(int count, char** words) {
    const std::string mode = count == 2 ? words[1] : "";
    if (mode != "clocks" && mode != "many") {
        fputs("usage: threads clocks|many\n", stderr);
        return 2;
    }
    warm_up<<<1, 1>>>();
    finish();
    if (mode == "clocks") {
        clocks();
    } else {
        many();
    }
}
