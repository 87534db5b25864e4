// The size of each kind of record in this release, and where its times lie.
#pragma once

#include <cstddef>

#include "common.h"

namespace standin::cupti {

struct Layout {
    size_t size = 0;  // zero for a kind that this library cannot walk past
    size_t times_at = 0;
    size_t time_count = 0;
};

template <typename Record>
constexpr Layout untimed() {
    return {(sizeof(Record) + 7) / 8 * 8};
}

template <typename Record>
constexpr Layout timed() {
    static_assert(offsetof(Record, end) == offsetof(Record, start) + sizeof(uint64_t));
    return {untimed<Record>().size, offsetof(Record, start), 2};
}

constexpr Layout layout_of(CUpti_ActivityKind kind) {
    switch (kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return timed<KernelRecord>();
        case CUPTI_ACTIVITY_KIND_RUNTIME:
        case CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API:
        case CUPTI_ACTIVITY_KIND_DRIVER: return timed<CUpti_ActivityAPI>();
        case CUPTI_ACTIVITY_KIND_MEMCPY: return timed<MemcpyRecord>();
        case CUPTI_ACTIVITY_KIND_MEMCPY2: return timed<MemcpyPtoPRecord>();
        case CUPTI_ACTIVITY_KIND_MEMSET: return timed<MemsetRecord>();
        case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION: return timed<SynchronizationRecord>();
        case CUPTI_ACTIVITY_KIND_GRAPH_TRACE: return timed<GraphTraceRecord>();
        case CUPTI_ACTIVITY_KIND_OVERHEAD: return timed<OverheadRecord>();
        case CUPTI_ACTIVITY_KIND_DEVICE: return untimed<DeviceRecord>();
        case CUPTI_ACTIVITY_KIND_CONTEXT: return untimed<ContextRecord>();
#if HAS_GREEN_CONTEXT_RECORDS
        case CUPTI_ACTIVITY_KIND_GREEN_CONTEXT: return untimed<GreenContextRecord>();
#endif
        case CUPTI_ACTIVITY_KIND_ENVIRONMENT: return untimed<CUpti_ActivityEnvironment>();
        case CUPTI_ACTIVITY_KIND_MEMORY2:
            return {untimed<MemoryRecord>().size, offsetof(MemoryRecord, timestamp), 1};
        default: return {};
    }
}

}  // namespace standin::cupti
