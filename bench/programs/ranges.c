// Loops for the benchmarks: ranges MODE COUNT [THREADS]. It prints the process's CPU time for each
// turn, and its peak memory.
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef WITH_LTTNG
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "tracepoints.h"
#endif

static const char* const kNames[] = {"forward", "attention block", "backward", "optimizer step"};
static const char* mode;
static long count;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void push_registered(nvtxStringHandle_t name) {
    nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = name;
    nvtxDomainRangePushEx(NULL, &event);
}

// As NCCL makes them.
static void collectives(int has_payload) {
    struct { uint64_t communicator, bytes; int reduction; } call = {0x9e3779b97f4a7c15, 25 << 20, 0};
    nvtxPayloadSchemaEntry_t entries[] = {{.type = NVTX_PAYLOAD_ENTRY_TYPE_UINT64, .name = "NCCL communicator ID"},
                                          {.type = NVTX_PAYLOAD_ENTRY_TYPE_SIZE, .name = "Message size [bytes]"},
                                          {.type = NVTX_PAYLOAD_ENTRY_TYPE_INT, .name = "Reduction operation"}};
    nvtxPayloadSchemaAttr_t schema = {.fieldMask = 1 << 2 | 1 << 4 | 1 << 5, .entries = entries, .numEntries = 3};
    schema.type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC;
    nvtxDomainHandle_t domain = nvtxDomainCreateA(has_payload ? "NCCL" : "other");
    nvtxPayloadData_t data = {nvtxPayloadSchemaRegister(domain, &schema), sizeof call, &call};
    nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(domain, "ncclAllReduce");
    if (has_payload) event.payloadType = NVTX_PAYLOAD_TYPE_EXT, event.reserved0 = 1, event.payload.ullValue = (uintptr_t)&data;
    for (long i = 0; i < count; i++) nvtxDomainRangePushEx(domain, &event), nvtxDomainRangePop(domain);
}

// Spins for 1 to 5 microseconds, so that times vary as a real program's do.
static void work(unsigned* seed) {
    double until = seconds(CLOCK_MONOTONIC) + (1000 + rand_r(seed) % 4000) * 1e-9;
    while (seconds(CLOCK_MONOTONIC) < until) {
    }
}

static void* loop(void* unused) {
    char name[64];
    struct timespec now;
    unsigned seed = 1;
    if (!strcmp(mode, "clock")) {
        for (long i = 0; i < 2 * count; i++) clock_gettime(CLOCK_MONOTONIC, &now);
    } else if (!strcmp(mode, "plain")) {
        for (long i = 0; i < count; i++) nvtxRangePushA(kNames[i % 4]), nvtxRangePop();
    } else if (!strcmp(mode, "payload") || !strcmp(mode, "no-payload")) {
        collectives(mode[0] == 'p');
    } else if (!strcmp(mode, "varied")) {
        for (long i = 0; i < count; i++) nvtxRangePushA(kNames[i % 4]), work(&seed), nvtxRangePop(), work(&seed);
    } else if (!strcmp(mode, "distinct") || !strcmp(mode, "registered")) {
        for (long i = 0; i < count; i++) {
            snprintf(name, sizeof name, "aten::convolution_backward, seq = %ld", i);
            if (mode[0] == 'd') nvtxRangePushA(name);
            else push_registered(nvtxDomainRegisterStringA(NULL, name));
            nvtxRangePop();
        }
#ifdef WITH_LTTNG
    } else if (!strcmp(mode, "lttng")) {
        for (long i = 0; i < count; i++) {
            lttng_ust_tracepoint(bench, push, kNames[i % 4]);
            lttng_ust_tracepoint(bench, pop);
        }
#endif
    } else {
        exit(2);
    }
    return unused;
}

int main(int argc, char** argv) {
    pthread_t threads[16];
    int thread_count = argc > 3 ? atoi(argv[3]) : 1;
    if (argc < 3 || thread_count > 16) return 2;
    mode = argv[1], count = atol(argv[2]);
    double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
    for (int i = 0; i < thread_count; i++) pthread_create(&threads[i], NULL, loop, NULL);
    for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
    printf("ns_per_turn=%.2f\n", (seconds(CLOCK_PROCESS_CPUTIME_ID) - before) * 1e9 / count / thread_count);

    char line[256];
    FILE* status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) {
        if (!strncmp(line, "VmHWM:", 6)) printf("peak_kb=%ld\n", atol(line + 6));
    }
}
