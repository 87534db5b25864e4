// A stand-in for libnvidia-ml, compiled against NVIDIA's header so that the calls' types and
// constants are the real ones. It is an H100, unless STANDIN_NVML lists what else is so:
//   persistent, mig, vgpu, gb10, a100   what the GPU is
//   hang, crash                         in nvmlInit
//   stuck, dying                        at the third sample
//   slow                                the temperature takes 30 ms
//   hot, capped, lagging, sparse        the last GPU is throttled, has a low clock, or has idle SMs
// With -DOLD it has only the plain getters. STANDIN_NVML_TRACE is a file that gets the pid of each nvmlInit.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MOST 64
#define WATTS 400
#define TAKES(handle) \
    if (!started) return NVML_ERROR_UNINITIALIZED; \
    if (number(handle) < 0) return NVML_ERROR_INVALID_ARGUMENT
// An instance answers only for its memory.
#define TAKES_WHOLE(handle) \
    TAKES(handle); \
    if (is_instance(handle)) return NVML_ERROR_INVALID_ARGUMENT

static int started;
// The whole GPUs, and then a MIG instance of each.
static char handles[2 * MOST];

static int is(const char* what) {
    const char* list = getenv("STANDIN_NVML");
    return list && strstr(list, what);
}

static unsigned count(void) {
    const char* devices = getenv("STANDIN_DEVICES");
    return devices ? atoi(devices) : 1;
}

static int number(nvmlDevice_t device) {
    long place = (char*)device - handles;
    return place >= 0 && place < 2 * MOST ? place % MOST : -1;
}

static int is_instance(nvmlDevice_t device) { return (char*)device - handles >= MOST; }

static int suffers(nvmlDevice_t device, const char* what) { return is(what) && number(device) == (int)count() - 1; }

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

nvmlReturn_t nvmlInit_v2(void) {
    const char* path = getenv("STANDIN_NVML_TRACE");
    FILE* trace = path ? fopen(path, "a") : NULL;
    if (trace) {
        fprintf(trace, "%d\n", getpid());
        fclose(trace);
    }
    puts("NVML prints this");
    if (is("crash")) abort();
    while (is("hang")) pause();
    started = 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    started = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
    if (length < NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
    snprintf(version, length, "580.95.05");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* found) {
    *found = count();
    return started ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
    *device = (nvmlDevice_t)&handles[index];
    return index < count() ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

// Under MIG, CUDA's UUID is that of the instance.
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
    for (unsigned index = 0; index < count(); index++) {
        char own[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        snprintf(own, sizeof own, "%s-10111213-1415-1617-1819-1a1b1c1d1e%02x", is("mig") ? "MIG" : "GPU", index);
        *device = (nvmlDevice_t)&handles[index + (is("mig") ? MOST : 0)];
        if (!strcmp(uuid, own)) return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t* mode) {
    TAKES_WHOLE(device);
    *mode = is("persistent") ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device, nvmlGpuVirtualizationMode_t* mode) {
    TAKES_WHOLE(device);
    *mode = is("vgpu") ? NVML_GPU_VIRTUALIZATION_MODE_VGPU : NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH;
    return NVML_SUCCESS;
}

// The mean of the last second, which differs here from the instant value.
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
    TAKES_WHOLE(device);
    *milliwatts = 390000;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* milliwatts) {
    TAKES_WHOLE(device);
    *milliwatts = 700000;
    return is("gb10") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned* degrees) {
    static int calls;
    TAKES_WHOLE(device);
    calls++;
    while (is("stuck") && calls == 3) pause();
    if (is("dying") && calls == 3) raise(SIGKILL);
    if (is("slow")) usleep(30000);
    *degrees = suffers(device, "hot") ? 89 : 60 + number(device);
    return sensor == NVML_TEMPERATURE_GPU ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* megahertz) {
    TAKES_WHOLE(device);
    int is_low = suffers(device, "hot") || suffers(device, "lagging");
    *megahertz = type == NVML_CLOCK_MEM ? 2619 : is_low ? 990 : suffers(device, "capped") ? 1950 : 1980;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* megahertz) {
    TAKES_WHOLE(device);
    *megahertz = type == NVML_CLOCK_MEM ? 2619 : 1980;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long* reasons) {
    TAKES_WHOLE(device);
    *reasons = nvmlClocksEventReasonGpuIdle;
    if (suffers(device, "hot")) *reasons = nvmlClocksThrottleReasonHwThermalSlowdown | nvmlClocksThrottleReasonHwSlowdown;
    if (suffers(device, "capped")) *reasons = nvmlClocksEventReasonSwPowerCap;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
    TAKES_WHOLE(device);
    *rates = (nvmlUtilization_t){.gpu = 97, .memory = 41};
    return is("mig") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
    TAKES(device);
    *memory = (nvmlMemory_t){.total = 80e9, .free = 50e9, .used = 30e9};
    if (is("mig") && !is_instance(device)) return NVML_ERROR_NO_PERMISSION;
    return is("gb10") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

#ifndef OLD
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *memory = (nvmlMemory_v2_t){nvmlMemory_v2, .total = 80e9, .reserved = 1e9, .free = 50e9, .used = 29e9};
    return nvmlDeviceGetMemoryInfo(device, &(nvmlMemory_t){0});
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
    TAKES_WHOLE(device);
    *current = NVML_DEVICE_MIG_ENABLE;
    *pending = NVML_DEVICE_MIG_DISABLE;
    return is("mig") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t instance, nvmlDevice_t* device) {
    TAKES(instance);
    *device = (nvmlDevice_t)&handles[number(instance)];
    return is_instance(instance) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* millijoules) {
    TAKES_WHOLE(device);
    *millijoules = seconds() * WATTS * 1000;
    return NVML_SUCCESS;
}

// PCIe moves 10 GB/s, so its counts of 32 bits wrap often. Each of 18 links moves 1,000,000 KiB a second.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int wanted, nvmlFieldValue_t* values) {
    TAKES_WHOLE(device);
    for (nvmlFieldValue_t* field = values; field < values + wanted; field++) {
        field->nvmlReturn = NVML_SUCCESS;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        switch (field->fieldId) {
            case NVML_FI_DEV_POWER_INSTANT: field->value.uiVal = WATTS * 1000; break;
            case NVML_FI_DEV_PCIE_COUNT_TX_BYTES:
            case NVML_FI_DEV_PCIE_COUNT_RX_BYTES: field->value.uiVal = (unsigned long long)(seconds() * 1e10); break;
            case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
            case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX:
                field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
                field->value.ullVal = seconds() * 1e6 * (field->scopeId == ~0u ? 18 : 1);
                break;
            default: field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        }
        if (is("gb10") && field->fieldId != NVML_FI_DEV_POWER_INSTANT) field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    }
    return NVML_SUCCESS;
}

struct nvmlGpmSample_st {
    double time;
    nvmlDevice_t device;
};

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t* support) {
    TAKES_WHOLE(device);
    support->isSupportedDevice = !is("gb10") && !is("a100");
    return support->version == NVML_GPM_SUPPORT_VERSION ? NVML_SUCCESS : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t* sample) {
    *sample = calloc(1, sizeof **sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    free(sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    TAKES_WHOLE(device);
    *sample = (struct nvmlGpmSample_st){seconds(), device};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t* request) {
    if (request->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (request->sample2->time - request->sample1->time < 0.1) return NVML_ERROR_INVALID_ARGUMENT;
    for (nvmlGpmMetric_t* metric = request->metrics; metric < request->metrics + request->numMetrics; metric++) {
        metric->nvmlReturn = NVML_SUCCESS;
        switch (metric->metricId) {
            case NVML_GPM_METRIC_SM_UTIL: metric->value = suffers(request->sample1->device, "sparse") ? 4 : 91; break;
            case NVML_GPM_METRIC_SM_OCCUPANCY: metric->value = 37; break;
            case NVML_GPM_METRIC_ANY_TENSOR_UTIL: metric->value = 55; break;
            case NVML_GPM_METRIC_DRAM_BW_UTIL: metric->value = 23; break;
            case NVML_GPM_METRIC_PCIE_TX_PER_SEC:
            case NVML_GPM_METRIC_PCIE_RX_PER_SEC: metric->value = 1e10 / (1 << 20); break;
            default: metric->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        }
    }
    return NVML_SUCCESS;
}
#endif
