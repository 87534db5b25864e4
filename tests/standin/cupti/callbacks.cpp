// The subscriber's side of tracing: API, resource and state callbacks.
#include "cupti/profiler.h"
#include "cupti/recorder.h"

namespace standin::cupti {
namespace {

bool destroys_a_context(const ApiCall& call) {
    if (call.domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
        return call.id == CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020;
    }
    return call.id == CUPTI_DRIVER_TRACE_CBID_cuCtxDestroy_v2 ||
           call.id == CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxReset_v2 ||
           call.id == CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxRelease_v2;
}

}  // namespace

const char* callback_name(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    static const Named driver[] = {DRIVER_CALLBACKS}, runtime[] = {RUNTIME_CALLBACKS};
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) return name_of(driver, id);
    return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? name_of(runtime, id) : nullptr;
}

uint32_t CallbackFlags::id_count(CUpti_CallbackDomain domain) {
    switch (domain) {
        case CUPTI_CB_DOMAIN_DRIVER_API: return CUPTI_DRIVER_TRACE_CBID_SIZE;
        case CUPTI_CB_DOMAIN_RUNTIME_API: return CUPTI_RUNTIME_TRACE_CBID_SIZE;
        case CUPTI_CB_DOMAIN_RESOURCE: return CUPTI_CBID_RESOURCE_SIZE;
        case CUPTI_CB_DOMAIN_SYNCHRONIZE: return CUPTI_CBID_SYNCHRONIZE_SIZE;
        case CUPTI_CB_DOMAIN_NVTX: return CUPTI_CBID_NVTX_SIZE;
#if HAS_STATE_DOMAIN
        case CUPTI_CB_DOMAIN_STATE: return CUPTI_CBID_STATE_SIZE;
#endif
        default: return 0;
    }
}

CUptiResult CallbackFlags::set(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool value) {
    if (id == 0 || id >= id_count(domain)) return CUPTI_ERROR_INVALID_PARAMETER;
    flags_[domain][id] = value;
    return CUPTI_SUCCESS;
}

CUptiResult CallbackFlags::set_all(CUpti_CallbackDomain domain, bool value) {
    for (uint32_t id = 1; id < id_count(domain); id++) flags_[domain][id] = value;
    return id_count(domain) > 0 ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

void CallbackFlags::clear() {
    for (int domain = 0; domain < CUPTI_CB_DOMAIN_SIZE; domain++) {
        set_all(CUpti_CallbackDomain(domain), false);
    }
}

void Recorder::call_back(ApiCall& call, CUpti_ApiCallbackSite site) {
    CUpti_CallbackFunc callback = subscriber;
    if (!callback || !callbacks.get(call.domain, call.id)) return;
    CUpti_CallbackData data{};
    data.callbackSite = site;
    data.functionName = callback_name(call.domain, call.id);
    data.functionParams = call.parameters;
    data.functionReturnValue = &call.result;
    data.symbolName = call.symbol;
    data.context = call.context;
    data.contextUid = call.context ? call.context->id : 0;
    data.correlationData = &call.client_data;
    data.correlationId = call.correlation;
    bool teardown = site == CUPTI_API_ENTER && destroys_a_context(call);
    entering_teardown += teardown;
    callback(subscriber_data, call.domain, call.id, &data);
    entering_teardown -= teardown;
}

void Recorder::notify(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    CUpti_CallbackFunc callback = subscriber;
    NoFlushScope scope;
    if (callback && callbacks.get(domain, id)) callback(subscriber_data, domain, id, data);
}

void Recorder::notify_resource(CUpti_CallbackId id, CUcontext context) {
    CUpti_ResourceData data{};
    data.context = context;
    notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

void Recorder::enter(ApiCall& call) {
    call_back(call, CUPTI_API_ENTER);
    call.start = now();
}

void Recorder::leave(ApiCall& call) {
    if (!gone && !silenced.get(call.domain, call.id)) emit(api_record(call, now()));
    call_back(call, CUPTI_API_EXIT);
}

void Recorder::initialised() { notify_resource(CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, nullptr); }

void Recorder::context_destroyed(CUcontext context) {
    profiler::forbid(context, "a context is destroyed");
    notify_resource(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, context);
    buffers.lose_undelivered();
    reload_modules();
}

void Recorder::node_created(CUgraphNode node, CUgraphNode original) {
    CUpti_GraphData graph{};
    graph.node = node;
    CUpti_ResourceData data{};
    data.resourceDescriptor = &graph;
    notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &data);
    graph.originalNode = original;
    if (original) notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, &data);
}

// After a fatal error CUPTI shuts itself down, whether or not it can say so.
void Recorder::fatal_error() {
#if HAS_STATE_DOMAIN
    CUpti_StateData data{};
    data.notification.result = CUPTI_ERROR_UNKNOWN;
    notify(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &data);
#endif
    for (auto& kind : enabled) kind = false;
}

}  // namespace standin::cupti
