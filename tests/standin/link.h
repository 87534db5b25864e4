// The private interface through which the stand-in libcuda tells the stand-in libcupti
// what happens. The driver knows nothing of records, and CUPTI nothing of scheduling.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "common.h"

struct CUstream_st {
    CUcontext context;
    uint32_t id;
    uint64_t free_at = 0;     // when its last operation ends
    uint64_t held_until = 0;  // when its last `busy` kernel ends
    CUgraph capturing = nullptr;
};

struct CUctx_st {
    uint32_t id;
    uint32_t device;
    int references = 0;
    bool destroyed = false;
    bool green = false;
    std::map<uint32_t, CUstream_st> streams = {};
};

namespace standin {

constexpr uint32_t kDefaultStreamId = 7;

struct ApiCall {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
    const void* parameters;
    const char* symbol;
    CUcontext context = nullptr;
    uint32_t correlation = 0;
    uint64_t start = 0;
    uint64_t client_data = 0;
    int result = 0;
};

// Where and when a GPU operation ran.
struct Slot {
    CUstream stream;
    uint32_t correlation;
    uint64_t start, end;
    uint64_t complete_at;  // until then its record holds its buffer back
};

struct Launch {
    const char* name;
    unsigned grid[3], block[3], dynamic_shared;
    uint32_t graph = 0, node = 0;
};

}  // namespace standin

struct CUgraphNode_st {
    standin::Launch launch;
    uint64_t duration;
};

struct CUgraph_st {
    uint32_t id;
    std::deque<CUgraphNode_st> nodes = {};
};

namespace standin {

enum class Copy { HostToDevice, DeviceToHost, DeviceToDevice, PeerToPeer };

class Tracer {
public:
    virtual void enter(ApiCall&) = 0;
    virtual void leave(ApiCall&) = 0;
    virtual void initialised() = 0;
    virtual void context_created(CUcontext) = 0;
    virtual void context_destroyed(CUcontext) = 0;
    // A clone is first created, and then said to be one.
    virtual void node_created(CUgraphNode, CUgraphNode original) = 0;

    virtual void kernel(const Slot&, const Launch&) = 0;
    virtual void copy(const Slot&, Copy, uint64_t bytes, uint64_t count) = 0;
    virtual void fill(const Slot&, uint32_t value, uint64_t bytes) = 0;
    virtual void graph(const Slot&, uint32_t id) = 0;
    virtual void synchronised(const Slot&, CUpti_ActivitySynchronizationType) = 0;
    virtual void internal_launch(const Slot&, uint64_t called_at) = 0;
    virtual void memory(const Slot&, bool allocated, uint64_t address, uint64_t bytes) = 0;

    // Faults and special loads, which the workload asks for directly.
    virtual void overhead(uint64_t duration) = 0;
    virtual void drop(uint64_t count) = 0;
    virtual void unknown_record() = 0;
    virtual void foreign_record() = 0;
    virtual void reload_modules() = 0;
    virtual void fatal_error() = 0;
    virtual void replace_clock() = 0;
    virtual void keep_buffer() = 0;
    virtual void shut_down() = 0;
    virtual void print_buffer_use() = 0;
    virtual bool replay(const std::string& path) = 0;
    // Returns the CPU time spent in the client's buffer callbacks.
    virtual uint64_t bench(CUstream, uint64_t records) = 0;
};

struct DriverLink {
    bool (*attach)(Tracer*);  // false when another copy of libcupti came first
    bool (*exit_has_begun)();
    CUcontext (*current_context)();
    uint32_t (*next_correlation)();
    bool (*is_capturing)();  // any stream
    bool (*shares_memory)();  // something outside a context may write into it
};

}  // namespace standin

extern "C" EXPORT const standin::DriverLink standinDriverLink;
