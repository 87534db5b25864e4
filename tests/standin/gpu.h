// The imagined GPU. Values differ from each other so that a wrong offset cannot pass.
#pragma once

#include <cstring>

#include "common.h"

namespace standin::gpu {

constexpr uint64_t kBandwidthKilobytes = 3'352'320'000;
constexpr uint64_t kMemoryBytes = 85'899'345'920;
constexpr uint32_t kL2Bytes = 52'428'800;
constexpr uint32_t kWarpSize = 32;
constexpr uint32_t kClockKilohertz = 1'980'000;
constexpr uint32_t kMultiprocessors = 132;
constexpr uint32_t kWarpsPerMultiprocessor = 64;
constexpr uint32_t kBlocksPerMultiprocessor = 24;
constexpr uint32_t kSharedPerMultiprocessor = 233'472;
constexpr uint32_t kRegistersPerMultiprocessor = 65'536;
constexpr uint32_t kRegistersPerBlock = 32'768;
constexpr uint32_t kSharedPerBlock = 49'152;
constexpr uint32_t kThreadsPerBlock = 1024;
constexpr uint32_t kBusBits = 5120;

// Of every kernel.
constexpr uint32_t kKernelRegisters = 40;
constexpr uint32_t kKernelStaticShared = 1024;
constexpr uint32_t kKernelLocalPerThread = 48;

struct Capability {
    int major, minor;
};

// A Pascal card for the display, after the others. CUDA sees it, or else only CUPTI lists it.
inline bool has_display_card(const char* how) { return !strcmp(text_knob("STANDIN_DISPLAY_CARD", ""), how); }
inline int display_card() { return knob("STANDIN_DEVICES", 1); }

inline Capability capability(int device) {
    if (device == display_card()) return {6, 1};
    Capability found{};
    sscanf(text_knob("STANDIN_COMPUTE_CAPABILITY", "9.0"), "%d.%d", &found.major, &found.minor);
    return found;
}

inline CUuuid uuid(int device) {
    CUuuid uuid;
    for (int byte = 0; byte < 15; byte++) uuid.bytes[byte] = 0x10 + byte;
    uuid.bytes[15] = device;
    return uuid;
}

inline const char* name(int device) {
    return device == display_card() ? "Quadro P620" : text_knob("STANDIN_DEVICE_NAME", "Stand-in GPU");
}

inline int count() { return knob("STANDIN_DEVICES", 1) + has_display_card("visible"); }
inline int driver_version() { return knob("STANDIN_DRIVER_VERSION", CUDA_VERSION); }

}  // namespace standin::gpu
