#include "cupti/buffers.h"

#include <algorithm>
#include <thread>

#include "cupti/records.h"

namespace standin::cupti {
namespace {

// A real GPU cannot outrun the worker as the workload can. Without this bound a memory
// measurement would show the queue, not the client.
constexpr size_t kMaxBacklogBytes = 2 << 20;

Layout layout_at(const void* record) {
    return layout_of(static_cast<const CUpti_Activity*>(record)->kind);
}

// A sample, since the real library reads none of it, and benchmarks would pay for more.
bool looks_zeroed(const uint8_t* data, size_t bytes) {
    for (size_t place = 0; place < bytes; place += 997) {
        if (data[place] != 0) return false;
    }
    return true;
}

}  // namespace

void Buffers::register_callbacks(CUpti_BuffersCallbackRequestFunc request,
                                 CUpti_BuffersCallbackCompleteFunc complete) {
    std::lock_guard guard(lock_);
    first_client_ = !registered();
    complete_ = complete;
    if (!request_.exchange(request)) std::thread([this] { work(); }).detach();
}

template <typename Callback>
void Buffers::call_client(Callback callback) {
    NoFlushScope scope;
    uint64_t before = timing ? read_clock(CLOCK_THREAD_CPUTIME_ID) : 0;
    callback();
    if (before) callback_cpu_time += read_clock(CLOCK_THREAD_CPUTIME_ID) - before;
}

Buffers::Buffer& Buffers::buffer_with_room(size_t size, std::unique_lock<std::mutex>& guard) {
    pthread_t owner = per_thread ? pthread_self() : 0;
    for (Buffer& buffer : held_) {
        if (buffer.full || buffer.owner != owner) continue;
        if (buffer.used + size <= buffer.capacity) return buffer;
        buffer.full = true;
        filled_.notify_one();
    }
    if (backlog() >= kMaxBacklogBytes) {
        delivered_.wait(guard, [&] { return backlog() < kMaxBacklogBytes; });
        return buffer_with_room(size, guard);
    }
    Buffer& buffer = held_.emplace_front();
    buffer.owner = owner;
    size_t max_records = SIZE_MAX;
    call_client([&] { request_.load()(&buffer.data, &buffer.capacity, &max_records); });
    if (!buffer.data || buffer.capacity < size) violation("a buffer was refused");
    if (uintptr_t(buffer.data) % 8 != 0) violation("a buffer is not aligned to 8 bytes");
    if (max_records != 0) violation("maxNumRecords was not set to 0");
    if (!client_zeroes) {
        memset(buffer.data, 0, buffer.capacity);
        bytes_zeroed_ += buffer.capacity;
    } else if (first_client_ && !looks_zeroed(buffer.data, buffer.capacity)) {
        violation("a buffer is not zeroed, though the client promised it");
    }
    requests_++;
    bytes_out_ += buffer.capacity;
    most_bytes_out_ = std::max(most_bytes_out_, bytes_out_);
    return buffer;
}

size_t Buffers::backlog() const {
    size_t bytes = 0;
    for (const Buffer& buffer : held_) {
        if (buffer.full && (buffer.complete_at == 0 || buffer.complete_at <= now())) bytes += buffer.capacity;
    }
    return bytes;
}

void Buffers::add(const void* record, size_t size, const Placement& placement) {
    size_t padded = (size + 7) / 8 * 8;
    std::unique_lock guard(lock_);
    Buffer& buffer = buffer_with_room(padded, guard);
    memcpy(buffer.data + buffer.used, record, size);
    if (Layout layout = layout_at(record); layout.size != 0) {
        auto* times = reinterpret_cast<uint64_t*>(buffer.data + buffer.used + layout.times_at);
        for (size_t index = 0; index < layout.time_count; index++) times[index] = stamp(times[index]);
        buffer.entries.push_back({uint32_t(buffer.used), uint32_t(padded), placement.complete_at});
    } else {
        buffer.full = true;
    }
    buffer.used += padded;
    buffer.keep_order = placement.keep_order;
    buffer.complete_at = std::max(buffer.complete_at, placement.complete_at);
    if (placement.names && (buffer.names.empty() || buffer.names.back() != placement.names)) {
        buffer.names.push_back(placement.names);
    }
}

void Buffers::finish(Buffer& buffer) {
    uint64_t present = now();
    for (const Entry& entry : buffer.entries) {
        if (entry.complete_at <= present) continue;
        uint8_t* record = buffer.data + entry.offset;
        Layout layout = layout_at(record);
        memset(record + layout.times_at, 0, layout.time_count * sizeof(uint64_t));
    }
    if (buffer.keep_order) return;
    scratch_.assign(buffer.data, buffer.data + buffer.used);
    uint8_t* out = buffer.data;
    for (auto entry = buffer.entries.rbegin(); entry != buffer.entries.rend(); ++entry) {
        memcpy(out, &scratch_[entry->offset], entry->size);
        out += entry->size;
    }
}

void Buffers::deliver(Which which) {
    std::lock_guard delivering(delivery_lock_);
    std::list<Buffer> due;
    {
        std::lock_guard guard(lock_);
        uint64_t present = now();
        for (auto next = held_.begin(); next != held_.end();) {
            auto buffer = next++;
            bool wanted = buffer->full || which == Which::Complete;
            if (!buffer->kept && (which == Which::All || (wanted && buffer->complete_at <= present))) {
                bytes_out_ -= buffer->capacity;
                due.splice(due.end(), held_, buffer);
            }
        }
    }
    delivered_.notify_all();
    for (Buffer& buffer : due) {
        finish(buffer);
        call_client([&] { complete_.load()(nullptr, 0, buffer.data, buffer.capacity, buffer.used); });
    }
}

void Buffers::flush(bool forced) { deliver(forced ? Which::All : Which::Complete); }

void Buffers::lose_undelivered() {
    std::scoped_lock guard(delivery_lock_, lock_);
    for (Buffer& buffer : held_) {
        buffer.used = buffer.complete_at = 0;
        buffer.entries.clear();
    }
}

void Buffers::keep_current() {
    std::unique_lock guard(lock_);
    buffer_with_room(8, guard).kept = true;
}

void Buffers::print_use() {
    std::lock_guard guard(lock_);
    printf("buffers=%zu most_bytes_out=%zu bytes_zeroed=%zu\n", requests_, most_bytes_out_, bytes_zeroed_);
    fflush(stdout);
}

void Buffers::work() {
    for (;;) {
        std::unique_lock guard(lock_);
        // The time-out notices a full buffer whose last kernel has finished meanwhile.
        bool due = filled_.wait_for(guard, std::chrono::milliseconds(20), [&] { return backlog() > 0; });
        guard.unlock();
        if (due) deliver(Which::FullAndComplete);
    }
}

}  // namespace standin::cupti
