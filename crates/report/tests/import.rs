//! The rows and facts that imports give. `tests/cli/test_import*.py` cover what commands print.

use std::path::Path;

use warplight_core::tables::labels::{Api, Direction, Launch, Memory, Style};
use warplight_core::tables::{
    Allocation, ApiCall, Graph, Kernel, Mark, Memcpy, Range, Row, Synchronization, Texts,
};
use warplight_report::{Named, Report};

fn open(write: impl FnOnce(&Path)) -> Report {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    write(&path);
    Report::open(&path, &|_, _| {}).unwrap()
}

fn pytorch(json: &str) -> Report {
    open(|path| std::fs::write(path, json).unwrap())
}

fn export(script: &str) -> Report {
    open(|path| rusqlite::Connection::open(path).unwrap().execute_batch(script).unwrap())
}

fn rows<R: Row, T>(report: &Report, pick: impl Fn(u32, &R, &Texts) -> T) -> Vec<T> {
    let mut found = Vec::new();
    for process in &report.processes {
        report
            .scan_whole(process, |batch| {
                found.extend(batch.rows.iter().map(|row| pick(process.pid, row, &batch.texts)))
            })
            .unwrap();
    }
    found
}

fn named(id: u32, name: &str) -> Named {
    Named { id, name: name.into() }
}

#[test]
fn facts_that_follow_the_events_apply_to_them() {
    let report = pytorch(
        r#"{"traceEvents": [
            {"ph": "X", "cat": "kernel", "name": "k", "pid": 1, "tid": 7, "ts": 4458676983543.183, "dur": 0.001,
             "args": {"device": 1, "stream": 7, "correlation": 9, "grid": [4, 3, 2], "block": [32, 1, 1]}},
            {"ph": "X", "cat": "cuda_driver", "name": "cuLaunchKernel", "pid": 50, "tid": -2, "ts": 4458676983540,
             "dur": 2, "args": {"correlation": 9}},
            {"ph": "M", "name": "process_name", "pid": 50, "tid": 0, "args": {"name": "python"}},
            {"ph": "M", "name": "thread_name", "pid": 50, "tid": -2, "args": {"name": "thread -2 (autograd)"}},
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": 7, "args": {"name": "copies"}}],
          "deviceProperties": [{"id": 0, "name": "idle"}, {"id": 1, "name": "A100", "numSms": 108}],
          "distributedInfo": {"rank": 3}, "host_name": "node", "baseTimeNanoseconds": 1711964646000000001}"#,
    );
    let [process] = &report.processes[..] else { panic!("{:?}", report.processes) };
    assert_eq!(
        (&*process.host, process.pid, process.rank, &*process.command),
        ("node", 50, Some(3), "python")
    );
    assert_eq!(process.threads, [named(u32::MAX - 1, "autograd")]);
    assert_eq!(process.streams, [named(7, "copies")]);
    assert_eq!(process.devices.iter().map(|gpu| (gpu.id, gpu.sms)).collect::<Vec<_>>(), [(1, 108)]);
    assert!(process.imported_from.as_ref().unwrap().ends_with("trace"));
    assert_eq!(
        rows(&report, |_, row: &Kernel, _| (
            row.start_ns,
            row.duration_ns,
            row.correlation,
            row.grid_y,
            row.block_x
        )),
        [(1_716_423_322_983_543_184, 1, 9, 3, 32)]
    );
    assert_eq!(rows(&report, |_, row: &ApiCall, _| (row.api, row.thread)), [(Api::Driver, u32::MAX - 1)]);
}

#[test]
fn ranges_in_any_order_nest_by_thread_and_domain() {
    let event = |(category, name, tid, start, duration)| {
        format!(
            r#"{{"ph":"X","cat":"{category}","name":"{name}","pid":1,"tid":{tid},"ts":{start},"dur":{duration}}}"#
        )
    };
    let events = [
        ("user_annotation", "next", 1, 10, 5),
        ("user_annotation", "inner", 1, 0, 4),
        ("cpu_op", "operator", 1, 1, 2),
        ("user_annotation", "elsewhere", 2, 2, 1),
        ("user_annotation", "outer", 1, 0, 10),
    ];
    let report = pytorch(&format!("[{}]", events.map(event).join(",")));
    assert_eq!(
        rows(&report, |_, row: &Range, texts| format!(
            "{}:{} {}",
            &texts[row.domain], &texts[row.name], row.depth
        )),
        [":outer 0", ":inner 1", "cpu_op:operator 0", ":elsewhere 0", ":next 0"]
    );
}

#[test]
fn gpu_work_of_joined_traces_stays_with_the_process_that_calls_cuda() {
    let report = pytorch(
        r#"[{"ph": "X", "cat": "Runtime", "name": "cudaMemcpy", "pid": 10, "tid": "10", "ts": 1, "dur": 1},
            {"ph": "X", "cat": "Runtime", "name": "cudaMemcpy", "pid": 10, "tid": "10", "ts": 2, "dur": 1},
            {"ph": "X", "cat": "Operator", "name": "load", "pid": 11, "tid": "11", "ts": 1, "dur": 1},
            {"ph": "X", "cat": "Memcpy", "name": "Memcpy HtoD (Pinned -> Device)", "pid": 0, "tid": "stream 7", "ts": 1, "dur": 1},
            {"ph": "X", "cat": "Runtime", "name": "cudaMemcpy", "pid": 20, "tid": "20", "ts": 1, "dur": 1},
            {"ph": "X", "cat": "Memcpy", "name": "Memcpy DtoH (Device -> Pageable)", "pid": 1, "tid": "stream 8", "ts": 1, "dur": 1},
            {"ph": "X", "cat": "cuda_sync", "name": "Context Sync", "pid": 1, "tid": -1, "ts": 1, "dur": 1, "args": {"stream": -1}}]"#,
    );
    assert_eq!(
        rows(&report, |pid, row: &Memcpy, _| (
            pid,
            row.device,
            row.stream,
            row.source_kind,
            row.destination_kind
        )),
        [(10, 0, 7, Memory::Pinned, Memory::Device), (20, 1, 8, Memory::Device, Memory::Pageable)]
    );
    assert_eq!(
        rows(&report, |pid, row: &Synchronization, texts| (pid, row.stream, texts[row.name].to_owned())),
        [(20, None, "Context sync".to_owned())]
    );
}

#[test]
fn an_export_keeps_its_processes_gpus_and_codes() {
    let report = export(
        "create table StringIds (id integer primary key, value);
         insert into StringIds values (1, 'k(int)'), (2, 'worker');
         create table TARGET_INFO_SESSION_START_TIME as select 1700000000000000001 utcEpochNs;
         create table TARGET_INFO_SYSTEM_ENV as select 'Hostname' name, 'node' value;
         create table TARGET_INFO_GPU as select 5 id, 'H100' name, 'ab' uuid;
         create table TARGET_INFO_CUDA_DEVICE as select 5 gpuId, 0 cudaId, 7 pid;
         create table PROCESSES as select 1 << 48 | 7 << 24 globalPid, '/bin/train' name;
         create table MPI_RANKS as select 1 << 48 | 7 << 24 | 8 globalTid, 2 rank;
         create table ThreadNames as select 1 << 48 | 7 << 24 | 8 globalTid, 2 nameId;
         create view work as select 10 start, 15 [end], 1 << 48 | 7 << 24 globalPid, 0 deviceId;
         create table CUPTI_ACTIVITY_KIND_KERNEL as select 1 demangledName, 2 launchType, 3 << 32 | 1 graphNodeId, * from work;
         create table CUPTI_ACTIVITY_KIND_MEMCPY as select 11 copyKind, 4 srcKind, 7 dstKind, * from work;
         create table CUPTI_ACTIVITY_KIND_GRAPH_TRACE as select 3 graphId, * from work;
         create table CUDA_GPU_MEMORY_USAGE_EVENTS as select 1 memoryOperationType, 64 bytes, * from work;",
    );
    let [process] = &report.processes[..] else { panic!("{:?}", report.processes) };
    assert_eq!((&*process.host, process.pid, process.rank, &*process.command), ("node", 7, Some(2), "train"));
    assert_eq!(process.threads, [named(8, "worker")]);
    assert_eq!(process.device(0).map(|gpu| (&*gpu.name, &*gpu.uuid)), Some(("H100", "GPU-ab")));
    assert_eq!(
        rows(&report, |_, row: &Kernel, _| (row.start_ns, row.duration_ns, row.launch_type, row.graph)),
        [(1_700_000_000_000_000_011, 5, Launch::Cooperative, Some(3))]
    );
    assert_eq!(
        rows(&report, |_, row: &Memcpy, _| (row.direction, row.source_kind, row.destination_kind)),
        [(Direction::UnifiedHostToDevice, Memory::Managed, Memory::Unknown)]
    );
    assert_eq!(rows(&report, |_, row: &Graph, _| row.graph), [3]);
    assert_eq!(
        rows(&report, |_, row: &Allocation, texts| format!("{} {}", &texts[row.name], row.bytes)),
        ["Release 64"]
    );
}

#[test]
fn an_exports_nvtx_keeps_names_payloads_and_open_ranges() {
    let report = export(
        "create table NVTX_EVENTS (start, end, eventType, text, globalTid, endGlobalTid, domainId, category, uint64Value);
         insert into NVTX_EVENTS values
             (1, null, 59, 'open', 1 << 24 | 1, null, 1, 4, null),
             (2, 5, 59, 'inside', 1 << 24 | 1, null, 1, null, -1),
             (3, 4, 60, 'handed over', 1 << 24 | 1, 1 << 24 | 2, 1, null, null),
             (9, null, 34, 'mark', 2 << 24 | 2, null, 1, null, null),
             (0, null, 75, 'NCCL', 1 << 24 | 1, null, 1, null, null),
             (0, null, 33, 'sends', 1 << 24 | 1, null, 1, 4, null);",
    );
    assert_eq!(
        rows(&report, |_, row: &Range, _| (
            row.duration_ns,
            row.unfinished,
            row.depth,
            row.style,
            row.end_thread,
            row.payload_uint
        )),
        [
            (8, true, 0, Style::PushPop, None, None),
            (3, false, 1, Style::PushPop, None, Some(u64::MAX)),
            (1, false, 0, Style::StartEnd, Some(2), None),
        ]
    );
    let labels = rows(&report, |_, row: &Range, texts| {
        format!("{}/{}", &texts[row.domain], &texts[row.category_name])
    });
    assert_eq!(labels, ["NCCL/sends", "NCCL/", "NCCL/"]);
    // Another process's domain 1 is another domain.
    assert_eq!(rows(&report, |pid, row: &Mark, texts| (pid, texts[row.domain].is_empty())), [(2, true)]);
}
