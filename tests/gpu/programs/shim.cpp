// Passed to warplight as its CUPTI. It links to the real one, which answers every call but
// the one below, and saves each completed buffer to $SHIM_FIXTURE.buffers, with the counts
// to expect in $SHIM_FIXTURE.json. That file also has the most bytes that were lent at once.
#include <cupti.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "../../standin/fixture.h"

namespace {

constexpr size_t kMaxBytes = 1'000'000;

// The fields read here have not moved since these versions of the records.
using Kernel = CUpti_ActivityKernel8;
using Device = CUpti_ActivityDevice4;
using Memory = CUpti_ActivityMemory3;

using Counts = std::map<std::string, uint64_t>;

void count(const CUpti_Activity* record, Counts& counts) {
    switch (record->kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
            auto* kernel = reinterpret_cast<const Kernel*>(record);
            bool valid = kernel->start != 0 && kernel->start <= kernel->end;
            counts[valid ? "kernels" : "damaged_kernels"]++;
            if (valid) counts["kernel_ns"] += kernel->end - kernel->start;
            break;
        }
        case CUPTI_ACTIVITY_KIND_MEMCPY:
        case CUPTI_ACTIVITY_KIND_MEMCPY2: counts["memcpys"]++; break;
        case CUPTI_ACTIVITY_KIND_MEMSET: counts["memsets"]++; break;
        case CUPTI_ACTIVITY_KIND_RUNTIME: counts["runtime_calls"]++; break;
        case CUPTI_ACTIVITY_KIND_DRIVER: counts["driver_calls"]++; break;
        case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION: counts["syncs"]++; break;
        default: counts["other"]++;
    }
}

// The offset of the record's name pointer, or 0 if it has none.
size_t name_offset(CUpti_ActivityKind kind) {
    switch (kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return offsetof(Kernel, name);
        case CUPTI_ACTIVITY_KIND_DEVICE: return offsetof(Device, name);
        case CUPTI_ACTIVITY_KIND_MEMORY2: return offsetof(Memory, name);
        default: return 0;
    }
}

template <typename Value>
void append(std::string& out, const Value* values, size_t count = 1) {
    out.append(reinterpret_cast<const char*>(values), count * sizeof(Value));
}

std::string encode(uint8_t* buffer, size_t valid, Counts& counts) {
    std::vector<uint32_t> starts;
    std::map<std::string, std::vector<uint32_t>> strings;
    CUpti_Activity* record = nullptr;
    while (cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS) {
        starts.push_back(reinterpret_cast<uint8_t*>(record) - buffer);
        count(record, counts);
        if (size_t offset = name_offset(record->kind)) {
            uint32_t at = starts.back() + offset;
            if (auto* name = *reinterpret_cast<const char**>(buffer + at)) strings[name].push_back(at);
        }
    }
    std::string out;
    fixture::BufferHeader header{uint32_t(valid), uint32_t(starts.size()), uint32_t(strings.size())};
    append(out, &header);
    append(out, buffer, valid);
    append(out, starts.data(), starts.size());
    for (const auto& [text, pointers] : strings) {
        fixture::StringHeader string{uint32_t(text.size()), uint32_t(pointers.size())};
        append(out, &string);
        out += text;
        append(out, pointers.data(), pointers.size());
    }
    return out;
}

class Fixture {
public:
    explicit Fixture(const std::string& base)
        : base_(base), buffers_(base + ".buffers", std::ios::binary) {
        uint32_t version = 0;
        cuptiGetVersion(&version);
        counts_["cupti_version"] = version;
        fixture::FileHeader header{fixture::kMagic, version};
        std::string encoded;
        append(encoded, &header);
        write(encoded);
    }

    void note_lent(size_t size) {
        std::lock_guard guard(lock_);
        lent_bytes_ += size;
        most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_);
    }

    // Saves after every buffer, since the last one arrives while the process exits.
    void add(uint8_t* buffer, size_t size, size_t valid) {
        std::lock_guard guard(lock_);
        lent_bytes_ -= size;
        if (valid == 0) return;
        Counts counts = counts_;
        std::string encoded = encode(buffer, valid, counts);
        if (written_bytes_ + encoded.size() < kMaxBytes) {
            write(encoded);
            counts_ = counts;
        } else {
            truncated_ = true;
        }
        std::ofstream json(base_ + ".json");
        json << "{\n  \"truncated\": " << (truncated_ ? "true" : "false");
        json << ",\n  \"most_lent_bytes\": " << most_lent_bytes_;
        for (const auto& [name, value] : counts_) json << ",\n  \"" << name << "\": " << value;
        json << "\n}\n";
    }

private:
    void write(const std::string& encoded) {
        buffers_ << encoded << std::flush;
        written_bytes_ += encoded.size();
    }

    std::mutex lock_;
    std::string base_;
    std::ofstream buffers_;
    size_t written_bytes_ = 0;
    size_t lent_bytes_ = 0;
    size_t most_lent_bytes_ = 0;
    bool truncated_ = false;
    Counts counts_ = {{"kernels", 0}, {"kernel_ns", 0}, {"memcpys", 0}, {"memsets", 0}};
};

// Leaked, to outlive static destructors.
Fixture* g_fixture;
CUpti_BuffersCallbackRequestFunc g_request;
CUpti_BuffersCallbackCompleteFunc g_complete;

void request(uint8_t** buffer, size_t* size, size_t* max_records) {
    g_request(buffer, size, max_records);
    g_fixture->note_lent(*size);
}

void complete(CUcontext context, uint32_t stream, uint8_t* buffer, size_t size, size_t valid) {
    g_fixture->add(buffer, size, valid);
    g_complete(context, stream, buffer, size, valid);
}

}  // namespace

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc client_request,
                                           CUpti_BuffersCallbackCompleteFunc client_complete) {
    auto real = reinterpret_cast<decltype(&cuptiActivityRegisterCallbacks)>(dlsym(RTLD_NEXT, __func__));
    const char* base = getenv("SHIM_FIXTURE");
    if (!real || !base) {
        fputs("shim: it needs the real libcupti and SHIM_FIXTURE\n", stderr);
        return CUPTI_ERROR_NOT_INITIALIZED;
    }
    if (!g_fixture) g_fixture = new Fixture(base);
    g_request = client_request;
    g_complete = client_complete;
    return real(request, complete);
}
