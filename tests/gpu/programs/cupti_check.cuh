// What the test programs that call CUPTI themselves share.
#pragma once

#include <cupti.h>

#include "device.cuh"

// It may fail inside a callback, where exit handlers could deadlock.
inline void check(CUptiResult result, const char* call) {
    if (result == CUPTI_SUCCESS) return;
    const char* name = "unknown error";
    cuptiGetResultString(result, &name);
    fprintf(stderr, "%s: %s (%d)\n", call, name, result);
    _Exit(1);
}

inline void enable_launch_callbacks(CUpti_SubscriberHandle subscriber, bool enable) {
    const CUpti_CallbackId launches[] = {
        CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
        CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
        CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
        CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
    };
    for (CUpti_CallbackId id : launches) {
        CHECK(cuptiEnableCallback(enable, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id));
    }
}
