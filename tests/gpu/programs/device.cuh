// What the CUDA test programs share.
#pragma once

#include <time.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

inline void check(cudaError_t error, const char* call) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
    exit(1);
}
#define CHECK(call) check(call, #call)

constexpr uint64_t kMillisecond = 1'000'000;

inline unsigned long long read_clock(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * kMillisecond + time.tv_nsec;
}

inline void finish() {
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
}

__device__ inline uint64_t gpu_clock() {
    uint64_t nanos;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
    return nanos;
}

// Waits by the GPU's wall clock, so the duration is known whatever the core's speed.
__device__ inline void spin_for(uint64_t nanos) {
    const uint64_t start = gpu_clock();
    while (gpu_clock() - start < nanos) {
    }
}
