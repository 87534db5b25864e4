-- The tables and columns that queries written for Nsight Systems' exports expect.
-- A column that warplight does not record is there, and null.

create table StringIds (id integer primary key, value text not null);
create table META_DATA_EXPORT (name text not null, value text);
create table TARGET_INFO_SESSION_START_TIME (utcEpochNs integer, utcTime text, localTime text);
create table TARGET_INFO_SYSTEM_ENV (globalVid integer, name text not null, value text not null);
create table ANALYSIS_DETAILS (globalVid integer, duration integer, startTime integer, stopTime integer);
create table PROCESSES (globalPid integer, pid integer, name text);
create table ThreadNames (nameId integer, priority integer, globalTid integer);
create table MPI_RANKS (globalTid integer, rank integer);
create table TARGET_INFO_CUDA_DEVICE (gpuId integer, cudaId integer, pid integer);
create table TARGET_INFO_GPU (
    vmId integer, id integer, name text, busLocation text, l2CacheSize integer, totalMemory integer,
    memoryBandwidth integer, clockRate integer, smCount integer, uuid text, chipName text, cuDevice integer,
    maxRegistersPerBlock integer, maxShmemPerBlock integer, maxShmemPerSm integer, maxRegistersPerSm integer,
    threadsPerWarp integer, maxWarpsPerSm integer, maxBlocksPerSm integer, maxThreadsPerBlock integer,
    computeMajor integer, computeMinor integer, smMajor integer, smMinor integer
);

create table CUPTI_ACTIVITY_KIND_KERNEL (
    start integer, end integer, deviceId integer, contextId integer, greenContextId integer, streamId integer,
    correlationId integer, globalPid integer, demangledName integer, shortName integer, mangledName integer,
    launchType integer, cacheConfig integer, registersPerThread integer,
    gridX integer, gridY integer, gridZ integer, blockX integer, blockY integer, blockZ integer,
    staticSharedMemory integer, dynamicSharedMemory integer, localMemoryPerThread integer,
    localMemoryTotal integer, gridId integer, sharedMemoryExecuted integer, graphNodeId integer,
    sharedMemoryLimitConfig integer, clusterX integer, clusterY integer, clusterZ integer, graphId integer
);
create table CUPTI_ACTIVITY_KIND_MEMCPY (
    start integer, end integer, deviceId integer, contextId integer, greenContextId integer, streamId integer,
    correlationId integer, globalPid integer, bytes integer, copyKind integer, deprecatedSrcId integer,
    srcKind integer, dstKind integer, srcDeviceId integer, srcContextId integer, dstDeviceId integer,
    dstContextId integer, migrationCause integer, graphNodeId integer, virtualAddress integer,
    copyCount integer, graphId integer
);
create table CUPTI_ACTIVITY_KIND_MEMSET (
    start integer, end integer, deviceId integer, contextId integer, greenContextId integer, streamId integer,
    correlationId integer, globalPid integer, value integer, bytes integer, graphNodeId integer,
    memKind integer, graphId integer
);
create table CUPTI_ACTIVITY_KIND_GRAPH_TRACE (
    start integer, end integer, deviceId integer, contextId integer, greenContextId integer, streamId integer,
    correlationId integer, globalPid integer, graphId integer, graphExecId integer
);
create table CUPTI_ACTIVITY_KIND_SYNCHRONIZATION (
    start integer, end integer, deviceId integer, contextId integer, greenContextId integer, streamId integer,
    correlationId integer, globalPid integer, deprecatedSyncType integer, syncType integer, eventId integer,
    eventSyncId integer
);
create table CUPTI_ACTIVITY_KIND_RUNTIME (
    start integer, end integer, eventClass integer, globalTid integer, correlationId integer, nameId integer,
    returnValue integer, callchainId integer
);
create table CUDA_GPU_MEMORY_USAGE_EVENTS (
    start integer, globalPid integer, deviceId integer, contextId integer, address integer, bytes integer,
    memKind integer, memoryOperationType integer, correlationId integer, streamId integer,
    pooled integer, totalBytes integer, reservedBytes integer
);
create table PROFILER_OVERHEAD (start integer, end integer, globalTid integer, nameId integer, returnValue integer);
create table NVTX_EVENTS (
    start integer, end integer, eventType integer, rangeId integer, category integer, color integer, text text,
    globalTid integer, endGlobalTid integer, textId integer, domainId integer, uint64Value integer,
    int64Value integer, doubleValue real, uint32Value integer, int32Value integer, floatValue real,
    jsonTextId integer, jsonText text, binaryData text,
    -- These three are warplight's own.
    inputShapes text, inputTypes text, inputValues text
);

create table ENUM_CUDA_MEMCPY_OPER (id integer primary key, name text, label text);
insert into ENUM_CUDA_MEMCPY_OPER select column1, 'CUDA_MEMCPY_KIND_' || column2, column3 from (values
    (0, 'UNKNOWN', 'Unknown'), (1, 'HTOD', 'Host-to-Device'), (2, 'DTOH', 'Device-to-Host'),
    (3, 'HTOA', 'Host-to-Array'), (4, 'ATOH', 'Array-to-Host'), (5, 'ATOA', 'Array-to-Array'),
    (6, 'ATOD', 'Array-to-Device'), (7, 'DTOA', 'Device-to-Array'), (8, 'DTOD', 'Device-to-Device'),
    (9, 'HTOH', 'Host-to-Host'), (10, 'PTOP', 'Peer-to-Peer'));

create table ENUM_CUDA_MEM_KIND (id integer primary key, name text, label text);
insert into ENUM_CUDA_MEM_KIND select column1, 'CUDA_MEMOPR_MEMORY_KIND_' || upper(replace(column2, ' ', '_')), column2
from (values (0, 'Pageable'), (1, 'Pinned'), (2, 'Device'), (3, 'Array'), (4, 'Managed'), (5, 'Device Static'),
    (6, 'Managed Static'), (7, 'Unknown'));

create table ENUM_CUDA_KERNEL_LAUNCH_TYPE (id integer primary key, name text, label text);
insert into ENUM_CUDA_KERNEL_LAUNCH_TYPE select column1, 'CUDA_KERNEL_LAUNCH_TYPE_' || column2, column3 from (values
    (0, 'UNKNOWN', 'Unknown'), (1, 'REGULAR', 'Regular'), (2, 'COOPERATIVE_SINGLE_DEVICE', 'Coop Single Device'),
    (3, 'COOPERATIVE_MULTI_DEVICE', 'Coop Multi Device'), (4, 'COMMAND_LIST', 'Command List'));

create table ENUM_CUPTI_SYNC_TYPE (id integer primary key, name text, label text);
insert into ENUM_CUPTI_SYNC_TYPE select column1, 'CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_' || column2, column3 from (values
    (0, 'UNKNOWN', 'Unknown'), (1, 'EVENT_SYNCHRONIZE', 'Event sync'), (2, 'STREAM_WAIT_EVENT', 'Stream wait sync'),
    (3, 'STREAM_SYNCHRONIZE', 'Stream sync'), (4, 'CONTEXT_SYNCHRONIZE', 'Context sync'));

create table ENUM_CUDA_DEV_MEM_EVENT_OPER (id integer primary key, name text, label text);
insert into ENUM_CUDA_DEV_MEM_EVENT_OPER values
    (0, 'CUDA_DEV_MEM_EVENT_OPR_ALLOCATION', 'Allocation'), (1, 'CUDA_DEV_MEM_EVENT_OPR_DEALLOCATION', 'Deallocation');

create table ENUM_NSYS_EVENT_TYPE (id integer primary key, name text, label text);
insert into ENUM_NSYS_EVENT_TYPE select column1, column2, column2 from (values
    (33, 'NvtxCategory'), (34, 'NvtxMark'), (39, 'NvtxThread'), (59, 'NvtxPushPopRange'),
    (60, 'NvtxStartEndRange'), (75, 'NvtxDomainCreate'));
