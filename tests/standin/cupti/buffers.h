// The client's activity buffers: asking for them, filling them and handing them back.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>

#include "cupti/names.h"

namespace standin::cupti {

// Marks a callback from which the client may not flush.
class NoFlushScope {
public:
    NoFlushScope() { depth_++; }
    ~NoFlushScope() { depth_--; }
    static bool active() { return depth_ > 0; }

private:
    static inline thread_local int depth_ = 0;
};

struct Placement {
    uint64_t complete_at = 0;
    std::shared_ptr<Names> names = nullptr;  // kept valid until the record is delivered
    bool keep_order = false;                 // otherwise a buffer's records come reversed
};

class Buffers {
public:
    void register_callbacks(CUpti_BuffersCallbackRequestFunc, CUpti_BuffersCallbackCompleteFunc);
    bool registered() const { return request_ != nullptr; }

    // A record of an unknown kind ends its buffer, since nothing after it can be read.
    void add(const void* record, size_t size, const Placement& = {});
    void flush(bool forced);
    void lose_undelivered();
    // The calling thread's buffer is never delivered, as if the thread were inside a call.
    void keep_current();
    // On the clock of the records. Another client's clock counts cycles from some moment.
    uint64_t stamp(uint64_t time) const { return cycles_since ? (time - cycles_since) * 3 : time; }
    void print_use();

    std::atomic<uint64_t> cycles_since{0};
    std::atomic<bool> client_zeroes{false};
    std::atomic<bool> per_thread{CUDA_VERSION >= 13000};
    std::atomic<bool> timing{false};
    std::atomic<uint64_t> callback_cpu_time{0};

private:
    struct Entry {
        uint32_t offset, size;
        uint64_t complete_at;
    };

    struct Buffer {
        uint8_t* data = nullptr;
        size_t capacity = 0, used = 0;
        pthread_t owner = 0;
        bool full = false, keep_order = false, kept = false;
        uint64_t complete_at = 0;
        std::vector<Entry> entries;
        std::vector<std::shared_ptr<Names>> names;
    };

    enum class Which { FullAndComplete, Complete, All };

    template <typename Callback>
    void call_client(Callback);
    Buffer& buffer_with_room(size_t size, std::unique_lock<std::mutex>&);
    size_t backlog() const;
    void deliver(Which);
    void finish(Buffer&);
    [[noreturn]] void work();

    std::atomic<CUpti_BuffersCallbackRequestFunc> request_{nullptr};
    std::atomic<CUpti_BuffersCallbackCompleteFunc> complete_{nullptr};
    std::mutex delivery_lock_;  // taken before lock_
    std::mutex lock_;
    std::condition_variable filled_, delivered_;
    std::list<Buffer> held_;  // newest first, which is also the order of delivery
    std::vector<uint8_t> scratch_;
    bool first_client_ = true;
    size_t requests_ = 0, bytes_zeroed_ = 0, bytes_out_ = 0, most_bytes_out_ = 0;
};

}  // namespace standin::cupti
