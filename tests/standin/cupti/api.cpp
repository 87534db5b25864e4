// The calls that libcupti exports, and the rules that a client must keep in making them.
#pragma GCC visibility push(default)
#include <cupti.h>
#pragma GCC visibility pop

#include <pthread.h>

#include "cupti/recorder.h"
#include "cupti/records.h"
#include "gpu.h"

using namespace standin;
using namespace standin::cupti;

namespace {

struct Attributes {
    std::mutex lock;
    std::map<CUpti_ActivityAttribute, std::string> values;

    template <typename Value>
    void define(CUpti_ActivityAttribute attribute, Value value) {
        values[attribute].assign(reinterpret_cast<const char*>(&value), sizeof value);
    }

    Attributes() {
        define<size_t>(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, 3'200'000);
        define<size_t>(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, 250);
        define<size_t>(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE, 3);
        define<uint8_t>(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, 0);
        define<uint8_t>(CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED, 0);
#if HAS_PER_THREAD_BUFFERS
        define<uint8_t>(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER,
                        immortal<Recorder>().buffers.per_thread);
#endif
    }
};

bool g_forked_after_attach = false;
std::atomic<bool> g_subscribe_failed{false};

Recorder& recorder() { return immortal<Recorder>(); }

CUpti_SubscriberHandle handle() { return reinterpret_cast<CUpti_SubscriberHandle>(&recorder()); }

bool is_subscriber(CUpti_SubscriberHandle given) { return recorder().subscriber && given == handle(); }

void check_process(const char* call) {
    if (g_forked_after_attach) violation("a forked child called ", call);
}

template <typename... Numbers>
void set_up_call(const char* call, Numbers... arguments) {
    check_process(call);
    trace(call, arguments...);
}

CUptiResult attach() {
    if (recorder().driver) return CUPTI_SUCCESS;
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    auto* driver = static_cast<const DriverLink*>(library ? dlsym(library, "standinDriverLink") : nullptr);
    if (!driver || gpu::driver_version() / 1000 < CUDA_VERSION / 1000) {
        return CUPTI_ERROR_NOT_INITIALIZED;
    }
    if (!knows(gpu::capability(0).major, gpu::capability(0).minor) && !knob("STANDIN_SILENT")) {
        return CUPTI_ERROR_INVALID_DEVICE;
    }
    if (!driver->attach(&recorder())) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    recorder().driver = driver;
    pthread_atfork(nullptr, nullptr, [] { g_forked_after_attach = true; });
    return CUPTI_SUCCESS;
}

CUptiResult subscribe(CUpti_SubscriberHandle* out, CUpti_CallbackFunc callback, void* data) {
    if (!out) return CUPTI_ERROR_INVALID_PARAMETER;
    if (CUptiResult result = attach()) return result;
    if (recorder().subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    CUpti_CallbackFunc ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
    recorder().subscriber_data = data;
    recorder().subscriber = callback ? callback : ignore;
    *out = handle();
    return CUPTI_SUCCESS;
}

template <typename Value, typename Given>
CUptiResult answer(Value* out, Given value) {
    if (!out) return CUPTI_ERROR_INVALID_PARAMETER;
    *out = value;
    return CUPTI_SUCCESS;
}

CUptiResult answer_name(const char** out, const char* name) {
    CUptiResult result = answer(out, name);
    return name ? result : CUPTI_ERROR_INVALID_PARAMETER;
}

CUcontext or_current(CUcontext context) {
    return context || !recorder().driver ? context : recorder().driver->current_context();
}

}  // namespace

CUptiResult cuptiGetVersion(uint32_t* version) {
    set_up_call(__func__);
    return answer(version, is_13_0_ga() ? 130000 : CUPTI_API_VERSION);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
    static const Named names[] = {CUPTI_RESULTS};
    check_process(__func__);
    return answer_name(text, name_of(names, result));
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
    check_process(__func__);
    return answer_name(name, callback_name(domain, id));
}

CUptiResult cuptiComputeCapabilitySupported(int major, int minor, int* support) {
    check_process(__func__);
    return answer(support, knows(major, minor));
}

CUptiResult cuptiGetTimestamp(uint64_t* timestamp) {
    check_process(__func__);
    return answer(timestamp, recorder().buffers.stamp(now()));
}

CUptiResult cuptiGetContextId(CUcontext context, uint32_t* id) {
    check_process(__func__);
    return context ? answer(id, context->id) : CUPTI_ERROR_INVALID_CONTEXT;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* id) {
    check_process(__func__);
    context = or_current(context);
    if (knob("STANDIN_DEVICE_LOOKUP_FAULTS") > 0) return CUPTI_ERROR_INVALID_CONTEXT;
    return context ? answer(id, context->device) : CUPTI_ERROR_INVALID_DEVICE;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
    check_process(__func__);
    if (!node) return CUPTI_ERROR_INVALID_PARAMETER;
    return answer(id, uint64_t(node->launch.graph) << 32 | node->launch.node);
}

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t, uint32_t* id) {
    check_process(__func__);
    if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
        return or_current(context) ? answer(id, kDefaultStreamId) : CUPTI_ERROR_INVALID_STREAM;
    }
    if (context && context != stream->context) return CUPTI_ERROR_INVALID_STREAM;
    return answer(id, stream->id);
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* out, CUpti_CallbackFunc callback, void* data) {
    set_up_call(__func__);
    CUptiResult result = subscribe(out, callback, data);
    // A latecomer's failure does not count against a client that is already tracing.
    g_subscribe_failed = result != CUPTI_SUCCESS && !recorder().buffers.registered();
    return result;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    set_up_call(__func__);
    if (!is_subscriber(subscriber)) return CUPTI_ERROR_INVALID_PARAMETER;
    recorder().callbacks.clear();
    recorder().subscriber = nullptr;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain) {
    set_up_call(__func__, enable, domain);
    if (!is_subscriber(subscriber)) return CUPTI_ERROR_INVALID_PARAMETER;
    return recorder().callbacks.set_all(domain, enable);
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    set_up_call(__func__, enable, domain, id);
    if (!is_subscriber(subscriber)) return CUPTI_ERROR_INVALID_PARAMETER;
    return recorder().callbacks.set(domain, id, enable);
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
    set_up_call(__func__, type);
    recorder().system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM && !knob("STANDIN_PTHREAD_IDS");
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* value) {
    set_up_call(__func__, attribute);
    Attributes& attributes = immortal<Attributes>();
    std::lock_guard guard(attributes.lock);
    auto found = attributes.values.find(attribute);
    if (!size || !value || found == attributes.values.end()) return CUPTI_ERROR_INVALID_PARAMETER;
    std::string& stored = found->second;
    if (*size < stored.size()) return CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT;
    memcpy(stored.data(), value, stored.size());
    if (attribute == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER) recorder().buffers.client_zeroes = stored[0];
    if (attribute == CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED) recorder().pinned_buffers = stored[0];
#if HAS_PER_THREAD_BUFFERS
    if (attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER) {
        recorder().buffers.per_thread = stored[0] != 0;
    }
#endif
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* value) {
    check_process(__func__);
    Attributes& attributes = immortal<Attributes>();
    std::lock_guard guard(attributes.lock);
    auto found = attributes.values.find(attribute);
    if (!size || !value || found == attributes.values.end()) return CUPTI_ERROR_INVALID_PARAMETER;
    if (*size < found->second.size()) return CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT;
    *size = found->second.size();
    memcpy(value, found->second.data(), *size);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    set_up_call(__func__);
    if (!request || !complete) return CUPTI_ERROR_INVALID_PARAMETER;
    if (CUptiResult result = attach()) return result;
    recorder().buffers.register_callbacks(request, complete);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    set_up_call(__func__, kind);
    Recorder& self = recorder();
    if (kind == CUPTI_ACTIVITY_KIND_KERNEL) violation("KERNEL is enabled, which serialises kernels");
    if (kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION && CUDA_VERSION / 10 == 1208) {
        violation("SYNCHRONIZATION is enabled in 12.8, which can make streams wait for each other");
    }
    if (g_subscribe_failed) violation("a kind is enabled after cuptiSubscribe failed");
    if (!self.buffers.registered()) violation("a kind is enabled before the buffer callbacks");
    if (kind <= 0 || kind >= CUPTI_ACTIVITY_KIND_COUNT) return CUPTI_ERROR_INVALID_KIND;
    self.asked_for[kind] = true;
    if (kind == knob("STANDIN_FAIL_KIND")) return CUPTI_ERROR_NOT_COMPATIBLE;
    self.enabled[kind] = true;
    // Devices are described as the driver starts, so a client that comes later gets none.
    if (kind == CUPTI_ACTIVITY_KIND_DEVICE && !self.driver->current_context()) self.describe_devices();
    // Enabling a kind turns all its calls on, so filters count only afterwards.
    if (kind == CUPTI_ACTIVITY_KIND_RUNTIME) self.silenced.set_all(CUPTI_CB_DOMAIN_RUNTIME_API, false);
    if (kind == CUPTI_ACTIVITY_KIND_DRIVER) self.silenced.set_all(CUPTI_CB_DOMAIN_DRIVER_API, false);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    set_up_call(__func__, kind);
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) violation("kernels are disabled, which can deadlock");
    if (kind <= 0 || kind >= CUPTI_ACTIVITY_KIND_COUNT) return CUPTI_ERROR_INVALID_KIND;
    recorder().enabled[kind] = recorder().asked_for[kind] = false;
    return CUPTI_SUCCESS;
}

#if HAS_API_FILTERS
CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
    set_up_call(__func__, id, enable);
    return recorder().silenced.set(CUPTI_CB_DOMAIN_RUNTIME_API, id, !enable);
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
    set_up_call(__func__, id, enable);
    return recorder().silenced.set(CUPTI_CB_DOMAIN_DRIVER_API, id, !enable);
}
#endif

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    if (g_forked_after_attach) {
        report_violation("a forked child called ", __func__);
        hang();
    }
    if (NoFlushScope::active()) violation("a flush inside a buffer, resource or state callback");
    Recorder& self = recorder();
    if (!self.buffers.registered()) return CUPTI_ERROR_INVALID_OPERATION;
    bool forced = flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
    bool last_chance = self.driver->exit_has_begun() || self.entering_teardown > 0;
    if (self.gone) violation("a flush after CUPTI's own exit handler");
    if (forced && !last_chance) violation("a forced flush in mid-run");
    if (is_13_0_ga() && !last_chance && !knob("STANDIN_GA_SURVIVES")) {
        violation("a flush in mid-run, which can crash 13.0 GA");
    }
    if (knob("STANDIN_HANG_FLUSH")) hang();
    self.buffers.flush(forced);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, CUpti_Activity** record) {
    check_process(__func__);
    if (!buffer || !record) return CUPTI_ERROR_INVALID_PARAMETER;
    uint8_t* next = buffer;
    if (*record) next = reinterpret_cast<uint8_t*>(*record) + layout_of((*record)->kind).size;
    if (next >= buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    auto* found = reinterpret_cast<CUpti_Activity*>(next);
    size_t size = layout_of(found->kind).size;
    if (size == 0 || next + size > buffer + valid) return CUPTI_ERROR_INVALID_KIND;
    *record = found;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
    check_process(__func__);
    return answer(dropped, recorder().dropped.exchange(0));
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc) {
    violation("a timestamp callback is registered, which can zero kernel times");
}

CUptiResult cuptiFinalize() { violation("cuptiFinalize is called"); }
