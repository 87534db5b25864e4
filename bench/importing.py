"""Importing other profilers' traces: a real one beside HolisticTraceAnalysis, and very large ones."""

import contextlib
import os
import shutil
import sqlite3
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from .rig import ROOT, TOOLS, WARPLIGHT, Figure, Ran, fastest, run

REPEATS = 5
# The time to load alone: starting Python and importing pandas are not counted against the peer.
PEER = """
import time
from hta.trace_analysis import TraceAnalysis
began = time.perf_counter()
TraceAnalysis(trace_dir="real", include_last_profiler_step=True)
print(f"seconds={time.perf_counter() - began}")
"""
TIMED = """
import simdjson, sqlite3, sys, time
began = time.perf_counter()
%s
print(f"seconds={time.perf_counter() - began}")
"""
SIMDJSON = "simdjson.Parser().load(sys.argv[1])"
SUMS = """
for table in ("CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"):
    third = "eventType" if table == "NVTX_EVENTS" else "correlationId"
    sqlite3.connect(sys.argv[1]).execute(f"select sum(start), sum([end]), sum({third}) from {table}").fetchall()
"""
# One step as PyTorch writes it. Each operator has a name of its own, which is the worst case.
STEP = """
  {"ph": "X", "cat": "cpu_op", "name": "aten::addmm, op_id = %(n)d", "pid": 90, "tid": 90,
   "ts": %(ts)d.125, "dur": 31.5, "args": {"External id": %(n)d, "Input Dims": [[64, 512], []]}},
  {"ph": "X", "cat": "kernel", "pid": 0, "tid": 7, "ts": %(ts)d.875, "dur": %(dur)d.25,
   "name": "void at::native::elementwise_kernel<128, %(kind)d, Functor<float> >(int, Functor<float>)",
   "args": {"External id": %(n)d, "device": 0, "context": 1, "stream": 7, "correlation": %(n)d,
     "registers per thread": 40, "shared memory": 0, "grid": [512, 1, 1], "block": [128, 1, 1]}},
  {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 90, "tid": 90,
   "ts": %(ts)d.5, "dur": 6.75, "args": {"External id": %(n)d, "cbid": 211, "correlation": %(n)d}},
  {"ph": "s", "id": %(n)d, "pid": 90, "tid": 90, "ts": %(ts)d.5, "cat": "ac2g", "name": "ac2g"},"""


def summary(path: Path) -> Ran:
    return run(WARPLIGHT, "stats", "-r", "cuda_gpu_kern_sum", "-f", "csv", path)


def real_trace(name: str = "nccl-a100.json.gz") -> Path:
    if not os.environ.get("WARPLIGHT_TRACES"):
        raise SystemExit(f"set WARPLIGHT_TRACES to the folder that holds {name}")
    shutil.rmtree("real", ignore_errors=True)
    os.makedirs("real")
    trace = ROOT / os.environ["WARPLIGHT_TRACES"] / name
    return Path(shutil.copyfile(trace, Path("real", trace.name)))


def beside_the_peer(name: str, report: str) -> Figure:
    trace = real_trace(name)
    ours = statistics.median(
        run(WARPLIGHT, "stats", "-r", report, trace).seconds for _ in range(REPEATS)
    )
    loads = (run(TOOLS / "venv/bin/python", "-c", PEER) for _ in range(REPEATS))
    peer = statistics.median(float(ran.stdout.rpartition("seconds=")[2]) for ran in loads)
    return Figure(
        f"`{report}` of `{name}`",
        f"{ours:.3f} s, {peer / ours:.0f} × faster",
        f"10 × faster than HolisticTraceAnalysis loads it ({peer:.2f} s)",
        10 * ours <= peer,
    )


def write_pytorch(path: Path, megabytes: int) -> int:
    with path.open("w") as file:
        written, n = file.write('{"traceEvents": ['), 0
        while written < megabytes * 10**6:
            values = {"n": n, "ts": 4 * 10**12 + 40 * n, "dur": n * n % 37, "kind": n % 200}
            written, n = written + file.write(STEP % values), n + 1
        file.write('{"ph": "i"}], "baseTimeNanoseconds": 1711964646000000000}')
    return n


def write_export(path: Path, megabytes: int) -> int:
    steps = megabytes * 7000
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            create temp view steps as with recursive counter(n) as (
                select 1 union all select n + 1 from counter limit {steps}
            ) select n, 40000 * n start, (1 << 48) + (90 + n % 8 << 24) process from counter;
            create table StringIds (id integer primary key, value text);
            insert into StringIds select n, 'name ' || n from steps limit 200;
            create table CUPTI_ACTIVITY_KIND_KERNEL as select start, start + n * n % 37000 [end],
                n % 8 deviceId, 7 streamId, n correlationId, process globalPid,
                1 + n % 200 demangledName, 512 gridX, 128 blockX from steps;
            create table CUPTI_ACTIVITY_KIND_RUNTIME as select start, start + 6750 [end],
                process + 1 globalTid, n correlationId, 1 nameId from steps;
            create table NVTX_EVENTS as select start, start + 31500 [end], 59 eventType,
                'aten::addmm, op_id = ' || n text, process + 1 globalTid from steps;
        """)
    return steps


def large(what: str, write: Callable[[Path, int], int], megabytes: int) -> Iterator[Figure]:
    """Imports a file of about this size, and one of a quarter of it."""
    path, rates = Path("large"), []
    for size in (megabytes // 4, megabytes):
        kernels = write(path, size)
        ran, gigabytes = summary(path), path.stat().st_size / 1e9
        path.unlink()
        if sum(int(line.split(",")[2]) for line in ran.stdout.splitlines()[1:]) != kernels:
            raise SystemExit(f"the summary of {what} lacks kernels")
        rates.append(ran.seconds / gigabytes)
    yield Figure(
        f"Importing {what} of {gigabytes:.1f} GB ({3 * kernels / 1e6:.1f} million events)",
        f"{ran.seconds:.1f} s, {ran.peak_mb:.0f} MB",
        "under 512 MB",
        ran.peak_mb < 512,
    )
    growth = rates[1] / rates[0]
    yield Figure(
        "Its time for a byte, against a file of a quarter the size",
        f"{growth:.2f} ×",
        "linear: under 1.25 ×",
        growth < 1.25,
    )


def saving(what: str, path: Path, peer: str, script: str, most: float) -> Figure:
    ours = fastest(WARPLIGHT, "import", "-f", "true", "-o", "saved", path)
    theirs = min(
        run(TOOLS / "venv/bin/python", "-c", TIMED % script, path).value("seconds")
        for _ in range(3)
    )
    path.unlink()
    return Figure(
        f"`import` of {what}",
        f"{ours.seconds:.2f} s, {ours.peak_mb:.0f} MB: {ours.seconds / theirs:.1f} ×",
        f"{most} × {peer} ({theirs:.2f} s)",
        ours.seconds <= most * theirs and ours.peak_mb < 512,
    )


def measure() -> Iterator[Figure]:
    yield beside_the_peer("nccl-a100.json.gz", "cuda_gpu_kern_sum")
    write_pytorch(Path("trace.json"), 175)
    yield saving("a 175 MB PyTorch trace", Path("trace.json"), "simdjson's load", SIMDJSON, 1)
    write_export(Path("export.sqlite"), 476)
    yield saving("10 million events in SQLite", Path("export.sqlite"), "SQLite's sums", SUMS, 3)
    yield from large("a PyTorch trace", write_pytorch, 2000)
    yield from large("an SQLite export", write_export, 1000)
