// What the client has asked of this library, and the tracer that acts on it.
#pragma once

#include <array>

#include "cupti/buffers.h"
#include "link.h"

namespace standin::cupti {

// One flag for each callback id of each domain.
class CallbackFlags {
public:
    static uint32_t id_count(CUpti_CallbackDomain);  // zero for an unknown domain
    bool get(CUpti_CallbackDomain domain, CUpti_CallbackId id) const { return flags_[domain][id]; }
    CUptiResult set(CUpti_CallbackDomain, CUpti_CallbackId, bool);
    CUptiResult set_all(CUpti_CallbackDomain, bool);
    void clear();

private:
    static constexpr size_t kIds = size_t(CUPTI_DRIVER_TRACE_CBID_SIZE) + CUPTI_RUNTIME_TRACE_CBID_SIZE;
    std::atomic<bool> flags_[CUPTI_CB_DOMAIN_SIZE][kIds] = {};
};

const char* callback_name(CUpti_CallbackDomain, CUpti_CallbackId);
KernelRecord kernel_record(const Slot&, const Launch&);
bool knows(int major, int minor);
// Whether this copy plays the first release of 13.0, whose faults Update 1 fixed.
inline bool is_13_0_ga() { return CUDA_VERSION / 10 == 1300 && knob("STANDIN_GA"); }

class Recorder final : public Tracer {
public:
    void enter(ApiCall&) override;
    void leave(ApiCall&) override;
    void initialised() override;
    void context_created(CUcontext) override;
    void context_destroyed(CUcontext) override;
    void node_created(CUgraphNode, CUgraphNode original) override;
    void kernel(const Slot&, const Launch&) override;
    void copy(const Slot&, Copy, uint64_t bytes, uint64_t count) override;
    void fill(const Slot&, uint32_t value, uint64_t bytes) override;
    void graph(const Slot&, uint32_t id) override;
    void synchronised(const Slot&, CUpti_ActivitySynchronizationType) override;
    void internal_launch(const Slot&, uint64_t called_at) override;
    void memory(const Slot&, bool allocated, uint64_t address, uint64_t bytes) override;
    void overhead(uint64_t duration) override;
    void drop(uint64_t count) override { dropped += count; }
    void unknown_record() override;
    void foreign_record() override;
    void reload_modules() override;
    void fatal_error() override;
    void replace_clock() override { buffers.cycles_since = now() - 1000 * kSecond; }
    void keep_buffer() override { buffers.keep_current(); }
    void shut_down() override { gone = true; }
    void print_buffer_use() override { buffers.print_use(); }
    bool replay(const std::string& path) override;
    uint64_t bench(CUstream, uint64_t records) override;

    void describe_devices();
    bool records(CUpti_ActivityKind kind) const { return enabled[kind]; }

    Buffers buffers;
    const DriverLink* driver = nullptr;
    std::atomic<CUpti_CallbackFunc> subscriber{nullptr};
    void* subscriber_data = nullptr;
    CallbackFlags callbacks, silenced;
    std::array<std::atomic<bool>, CUPTI_ACTIVITY_KIND_COUNT> enabled = {}, asked_for = {};
    std::atomic<bool> system_thread_ids{false};
    std::atomic<bool> pinned_buffers{false};
    std::atomic<bool> gone{false};           // its own exit handler has run
    std::atomic<int> entering_teardown{0};   // entry callbacks that may force a flush
    std::atomic<uint64_t> dropped{0};

private:
    template <typename Record>
    void emit(const Record& record, const Placement& placement = {}) {
        if (records(record.kind)) buffers.add(&record, sizeof record, placement);
    }

    // Of a GPU that this release does not know, there are no records, and nothing says so.
    template <typename Record>
    void emit_from_gpu(Record record, const Placement& placement) {
        static const int64_t skew = knob("STANDIN_GPU_SKEW_NS");
        if (record.start != 0) record.start += skew;
        if (record.end != 0) record.end += skew;
        if (knows_device(record.deviceId)) emit(record, placement);
    }

    static bool knows_device(uint32_t device);
    CUpti_ActivityAPI api_record(const ApiCall&, uint64_t end) const;
    void call_back(ApiCall&, CUpti_ApiCallbackSite);
    void notify(CUpti_CallbackDomain, CUpti_CallbackId, const void* data);
    void notify_resource(CUpti_CallbackId, CUcontext);
    std::shared_ptr<Names> names() const { return std::atomic_load(&names_); }

    std::shared_ptr<Names> names_ = std::make_shared<Names>();
    std::atomic<int64_t> last_grid_id_{0};
};

}  // namespace standin::cupti
