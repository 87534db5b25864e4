// The calls after which something outside the context may write into its memory.
#include "driver/driver.h"
#include "workload/ops.h"

using namespace standin;
using driver::Call;

namespace workload {
namespace {

// share,CALL
void share(const Op& op) {
    ready_stream();
    static const Named calls[] = {DRIVER_CALLBACKS};
    for (const Named& call : calls) {
        if (op.text(1) != call.name) continue;
        Call sharing(CUPTI_CB_DOMAIN_DRIVER_API, call.value);
        return driver::mark_memory_shared();
    }
    op.reject("unknown call");
}

// set-access,memory|pool,DEVICE
void set_access(const Op& op) {
    const int own = ready_stream()->context->device, other = op.number(2);
    CUmemAccessDesc grants[2] = {};
    for (CUmemAccessDesc& grant : grants) {
        grant.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        grant.location.id = &grant == grants ? own : other;
        grant.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    cuMemSetAccess_params of_memory{0x7f00'0000'0000, 4096, grants, 2};
    cuMemPoolSetAccess_params of_pool{nullptr, grants, 2};
    Call call = op.text(1) == "pool" ? Call(DRIVER_ID(cuMemPoolSetAccess), &of_pool)
                                     : Call(DRIVER_ID(cuMemSetAccess), &of_memory);
    if (other != own) driver::mark_memory_shared();
}

}  // namespace

const std::vector<Action> kSharingActions = {
    {"share", share},
    {"set-access", set_access},
};

}  // namespace workload
