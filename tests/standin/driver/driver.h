// The driver's model of contexts, streams and time. The exported CUDA calls are built on
// it, and so is the workload, which plays the part of the CUDA runtime.
#pragma once

#include "link.h"

struct CUfunc_st {
    std::string name;
    uint64_t duration;
    bool holds_its_buffer = false;
    bool is_kernel = false;  // a CUkernel, passed as a CUfunction
};

// Declared by cudaProfiler.h, which is in none of the installed wheels.
extern "C" EXPORT CUresult cuProfilerStart();
extern "C" EXPORT CUresult cuProfilerStop();

#define DRIVER_ID(name) CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name
#define RUNTIME_ID(name) CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name

#pragma GCC visibility push(default)
namespace standin::driver {

// One API call, from entry to exit. A nested call shares its correlation id.
class Call {
public:
    Call(CUpti_CallbackDomain, CUpti_CallbackId, const void* parameters = nullptr,
         const char* symbol = nullptr);
    Call(const Call&) = delete;
    ~Call();

    CUresult returns(CUresult result) { return CUresult(call_.result = result); }

private:
    ApiCall call_;
    bool outermost_;
};

CUresult initialise();
bool initialised();
void mark_exit();
void mark_memory_shared();
// What the library of the op `in-constructor` runs.
extern void (*in_constructor)();

// Tells the attached CUPTI of an event, if there is one.
Tracer* tracer();
template <typename Event, typename... Arguments>
void tell(Event event, Arguments&&... arguments) {
    if (Tracer* listener = tracer()) (listener->*event)(arguments...);
}

CUcontext current_context();
void set_current_context(CUcontext);
CUcontext primary_context(CUdevice);
CUcontext green_context(CUdevice);
CUcontext retain_primary_context(CUdevice);
bool release_primary_context(CUdevice);
void destroy_context(CUcontext);

// Streams of the current context. Number 0 is the default stream.
CUstream stream(uint32_t number);
CUstream new_stream();
// False if the stream is already so.
bool set_capturing(CUstream, bool);

uint32_t next_graph_id();
void add_node(CUgraph, Launch, uint64_t duration, CUgraphNode original = nullptr);
// An executable graph is a clone, with ids of its own.
CUgraph instantiate(CUgraph);
void launch_graph(CUgraph, CUstream);

// Queues an operation behind the stream's earlier ones.
Slot schedule(CUstream, uint64_t duration, bool holds_its_buffer = false);
void copy(CUstream, Copy, uint64_t bytes, uint64_t count = 1);
void fill(CUstream, uint32_t value, uint64_t bytes);
void synchronise();
void synchronise(CUstream);
// A kernel that the driver launches outside any call.
void launch_internally(CUstream, const Launch&, uint64_t duration);
// Asks whether an event or a stream has finished, which leaves the record of a wait.
void query(CUstream, CUpti_ActivitySynchronizationType);

uint64_t free_bytes();
CUdeviceptr allocate(uint64_t bytes, bool leaves_record = true);
bool release(CUdeviceptr, bool leaves_record = true);
bool is_allocated(CUdeviceptr, uint64_t bytes);

}  // namespace standin::driver
#pragma GCC visibility pop
