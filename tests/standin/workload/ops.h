// One argument of the workload, and the tables that give each its meaning.
#pragma once

#include <string>
#include <vector>

#include "common.h"

namespace workload {

constexpr int kUsageStatus = 2;
constexpr int kFailureStatus = 3;

[[noreturn]] void fail(int status, const std::string& message);

class Op {
public:
    explicit Op(const std::string& argument);

    const std::string& name() const { return fields_[0]; }
    size_t field_count() const { return fields_.size() - 1; }
    // Fields count from 1.
    const std::string& text(size_t index) const;
    uint64_t number(size_t index) const;
    // Everything after the name, commas included.
    std::string rest() const;
    [[noreturn]] void reject(const char* why) const;

private:
    std::string argument_;
    std::vector<std::string> fields_;
};

struct Action {
    const char* name;
    void (*run)(const Op&);
};

extern const std::vector<Action> kCudaActions, kLaunchActions, kRivalActions, kSharingActions;

// Like the runtime, starts CUDA and a context at first use.
CUstream ready_stream();

}  // namespace workload
