// Kernels whose counters are known by arithmetic. Each mode ends with what to expect, as one JSON object.
#include <string>

#include "device.cuh"

constexpr size_t kFloats = size_t(1) << 29;  // far more than any L2 holds
constexpr int kThreads = 256, kBlocks = 4096, kRounds = 4096, kStride = 8;

__global__ void streams(const float4* from, float4* to) {
    size_t index = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    to[index] = from[index];
}

// One float of each 32-byte sector.
__global__ void strided(const float* from, float* to) {
    size_t index = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    to[index] = from[index * kStride];
}

__global__ void multiplies(float* to, float factor) {
    float chains[4] = {float(threadIdx.x), 1, 2, 3};
#pragma unroll 16
    for (int round = 0; round < kRounds; round++) {
        for (float& chain : chains) chain = __fmaf_rn(chain, factor, factor);
    }
    reinterpret_cast<float4*>(to)[blockIdx.x * blockDim.x + threadIdx.x] = {chains[0], chains[1], chains[2], chains[3]};
}

// All of a warp's threads read one bank, so each load takes 32 wavefronts.
__global__ void conflicts(float* to) {
    __shared__ volatile float tile[32 * 32];
    for (int index = threadIdx.x; index < 32 * 32; index += blockDim.x) tile[index] = index;
    __syncthreads();
    float sum = 0;
    for (int round = 0; round < kRounds / 16; round++) sum += tile[threadIdx.x % 32 * 32 + round % 32];
    to[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

__global__ void adds_one(unsigned* total) { atomicAdd(total, 1); }

// It gives up in the end, so that a profiler that waits for it does not leave the GPU spinning.
__global__ void waits_for_host(volatile int* released, volatile int* gave_up) {
    const uint64_t start = gpu_clock();
    while (!*released && gpu_clock() - start < 25'000 * kMillisecond) {
    }
    *gave_up = !*released;
}

unsigned* zeroed_total() {
    unsigned* total;
    CHECK(cudaMalloc(&total, sizeof *total));
    CHECK(cudaMemset(total, 0, sizeof *total));
    finish();
    return total;
}

unsigned read_total(const unsigned* total) {
    unsigned runs;
    finish();
    CHECK(cudaMemcpy(&runs, total, sizeof runs, cudaMemcpyDeviceToHost));
    return runs;
}

void known() {
    float *from, *to;
    CHECK(cudaMalloc(&from, kFloats * sizeof(float)));
    CHECK(cudaMalloc(&to, kFloats * sizeof(float)));
    CHECK(cudaMemset(from, 0x3f, kFloats * sizeof(float)));
    streams<<<kFloats / 4 / kThreads, kThreads>>>(reinterpret_cast<float4*>(from), reinterpret_cast<float4*>(to));
    strided<<<kFloats / kStride / kThreads, kThreads>>>(from, to);
    multiplies<<<kBlocks, kThreads>>>(to, 0.5f);
    conflicts<<<kBlocks, kThreads>>>(to);
    finish();
    int resident;
    CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, conflicts, kThreads, 0));
    const double threads = double(kBlocks) * kThreads;
    printf(R"({"bytes": %zu, "flops": %.0f, "conflicts": %.0f, "stride": %d, "blocks_per_sm": %d})" "\n",
           kFloats * sizeof(float), threads * kRounds * 4 * 2, threads / 32 * (kRounds / 16) * 31, kStride, resident);
}

// Launches plainly, into a capture and through a graph, and counts how often the kernel really ran.
void counts(int launches) {
    unsigned* total = zeroed_total();
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    CHECK(cudaStreamCreate(&stream));
    adds_one<<<1, 1, 0, stream>>>(total);
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    adds_one<<<1, 1, 0, stream>>>(total);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&ready, graph, 0));
    for (int launch = 1; launch < launches; launch++) {
        CHECK(cudaGraphLaunch(ready, stream));
        adds_one<<<1, 1, 0, stream>>>(total);
    }
    printf(R"({"plain": %d, "graphs": %d, "runs": %u})" "\n", launches, launches - 1, read_total(total));
}

// Launches after it has made its memory writable by other processes.
void shares(int launches) {
    unsigned* total = zeroed_total();
    cudaIpcMemHandle_t handle;
    CHECK(cudaIpcGetMemHandle(&handle, total));
    for (int launch = 0; launch < launches; launch++) adds_one<<<1, 1>>>(total);
    printf(R"({"launches": %d, "runs": %u})" "\n", launches, read_total(total));
}

// Launches once beside a kernel that ends only after that launch has returned, and once afterwards.
void waits() {
    unsigned* total = zeroed_total();
    int* flags;
    cudaStream_t first, second;
    cudaFuncAttributes attributes;
    CHECK(cudaHostAlloc(&flags, 2 * sizeof(int), cudaHostAllocMapped));
    volatile int* released = flags;
    volatile int* gave_up = flags + 1;
    *released = 0;
    *gave_up = 0;
    CHECK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    // Loading a kernel at its first launch would wait for the GPU too.
    CHECK(cudaFuncGetAttributes(&attributes, adds_one));
    waits_for_host<<<1, 1, 0, first>>>(released, gave_up);
    adds_one<<<1, 1, 0, second>>>(total);
    *released = 1;
    finish();
    adds_one<<<1, 1, 0, second>>>(total);
    const unsigned runs = read_total(total);
    printf(R"({"launches": 2, "runs": %u, "gave_up": %d})" "\n", runs, *gave_up);
}

int main(int count, char** words) {
    const std::string mode = count == 2 ? words[1] : "";
    if (mode == "known") {
        known();
    } else if (mode == "counts") {
        counts(10);
    } else if (mode == "shares") {
        shares(3);
    } else if (mode == "waits") {
        waits();
    } else {
        fputs("usage: counted known|counts|shares|waits\n", stderr);
        return 2;
    }
}
