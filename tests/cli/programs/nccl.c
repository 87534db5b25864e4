// The ranges and payloads of NCCL 2.25 and later, with garbage in the padding. `nccl.py` makes its calls of them.
#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>
#include <string.h>

struct Collective {
    uint64_t communicator;
    uint8_t padding;
    size_t bytes;
    int reduction;
};

struct Init {
    uint64_t communicator;
    int ranks;
    uint64_t parent;
};

enum { kReductionType = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + 11 };

static nvtxDomainHandle_t domain;
static uint64_t of_collective, of_init, of_split;

static uint64_t schema(nvtxPayloadSchemaEntry_t* entries, size_t count) {
    nvtxPayloadSchemaAttr_t attributes = {.type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC};
    attributes.fieldMask = 1 << 2 | 1 << 4 | 1 << 5;
    attributes.entries = entries, attributes.numEntries = count;
    return nvtxPayloadSchemaRegister(domain, &attributes);
}

void start(void) {
    nvtxPayloadSchemaEntry_t id = {.type = NVTX_PAYLOAD_ENTRY_TYPE_UINT64, .name = "NCCL communicator ID"};
    nvtxPayloadSchemaEntry_t collective[] = {
        id,
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_SIZE, .name = "Message size [bytes]", .offset = offsetof(struct Collective, bytes)},
        {.type = kReductionType, .name = "Reduction operation", .offset = offsetof(struct Collective, reduction)},
    };
    nvtxPayloadSchemaEntry_t init[] = {
        id,
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_INT, .name = "No. of ranks"},
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_UINT64, .name = "Parent NCCL communicator ID"},
    };
    domain = nvtxDomainCreateA("NCCL");
    of_collective = schema(collective, 3), of_init = schema(init, 2), of_split = schema(init, 3);
}

static void push_with(const char* name, nvtxPayloadData_t* data) {
    nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = name;
    if (data) event.payloadType = NVTX_PAYLOAD_TYPE_EXT, event.reserved0 = 1, event.payload.ullValue = (uintptr_t)data;
    nvtxDomainRangePushEx(domain, &event);
}

void push(const char* name) { push_with(name, NULL); }

void push_collective(const char* name, uint64_t communicator, size_t bytes, size_t missing_bytes) {
    struct Collective call;
    memset(&call, 0xa5, sizeof call);
    call.communicator = communicator, call.bytes = bytes, call.reduction = 2;
    nvtxPayloadData_t data = {of_collective, sizeof call - missing_bytes, &call};
    push_with(name, &data);
}

void pop(void) { nvtxDomainRangePop(domain); }

void pop_init(uint64_t communicator, int ranks, uint64_t parent) {
    struct Init init = {communicator, ranks, parent};
    nvtxPayloadData_t data = {parent ? of_split : of_init, sizeof init, &init};
    nvtxRangePopPayload(domain, &data, 1);
}
