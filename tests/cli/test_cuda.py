"""CUDA records through the strict stand-ins, which are compiled against each release's headers."""

import json
import shutil
import sqlite3
import time
from pathlib import Path

import pytest
from harness import (
    PROGRAMS,
    PYTHON,
    ROOT,
    TOOLS,
    WARPLIGHT,
    Cuda,
    Report,
    built,
    contained,
    profile,
    run,
    warplight,
)

RELEASES = ["11.8", "12.4", "12.9", "13.0", "13.5"]


def pick(row, columns):
    return tuple(row[column] for column in columns.split())


@pytest.mark.parametrize("release", RELEASES)
def test_every_field_of_every_record_arrives(release):
    ops = """stream,2 name-stream,compute kernel,_Z5saxpyifPfS_,3,5000 driver-kernel,triton_add,1,700
        memcpy,h2d,1600,1 memcpy,d2h,160,1 memcpy,p2p,32,1 memset,64,1 alloc,4096 free overhead,900
        graph,2,1 foreign-record sync"""
    report = Cuda(release).profile(ops, "--cuda-memory-usage=true", devices=2)
    kernels = report.rows("kernels")
    assert [pick(row, "name mangled_name duration_ns graph graph_node") for row in kernels] == [
        *[("saxpy(int, float, float*, float*)", "_Z5saxpyifPfS_", 5000, None, None)] * 3,
        ("triton_add", "triton_add", 700, None, None),
        *[("graph_node", "graph_node", 1000, 1, 1 << 32 | node) for node in range(2)],
    ]
    first = kernels[0]
    assert pick(first, "device context stream registers launch_type") == (
        0,
        1,
        102,
        40,
        "Cooperative",
    )
    assert pick(first, "grid_x grid_y grid_z block_x block_y block_z") == (10, 6, 14, 16, 8, 2)
    assert pick(first, "cluster_x cluster_y cluster_z local_bytes_per_thread") == (5, 3, 7, 48)
    shared = "static_shared_bytes dynamic_shared_bytes shared_executed_bytes"
    assert pick(first, shared) == (1024, 2048, 8192)

    copy = "name bytes duration_ns source_kind destination_kind destination_device"
    assert [pick(row, copy) for row in report.rows("memcpys")] == [
        ("[CUDA memcpy Host-to-Device]", 1600, 1100, "Pinned", "Device", None),
        ("[CUDA memcpy Device-to-Host]", 160, 1010, "Device", "Pageable", None),
        ("[CUDA memcpy Peer-to-Peer]", 32, 1002, "Device", "Device", 1),
    ]
    assert report.sql("select name, bytes, value from {memsets}") == [("[CUDA memset]", 64, 0x5C)]
    assert [pick(row, "name address bytes") for row in report.rows("allocations")] == [
        (name, 0x7F00_0000_0000, 4096) for name in ("Allocation", "Release")
    ]
    assert report.sql("select name, device, stream from {syncs}") == [("Context sync", 0, None)]
    assert report.sql("select duration_ns from {overheads}") == [(900,)]
    launches = """select distinct a.name, a.api, a.thread from {api_calls} a
        join (select correlation from {kernels} union select correlation from {memcpys}
        where direction = 'Peer-to-Peer') using (correlation) order by 1"""
    pid = report.process["pid"]
    assert report.sql(launches) == [
        ("cuGraphLaunch", "driver", pid),
        ("cuLaunchKernel", "driver", pid),
        ("cuMemcpyPeerAsync", "driver", pid),
        ("cudaGraphLaunch", "runtime", pid),
        ("cudaLaunchKernel", "runtime", pid),
        ("cudaMemcpyAsync", "runtime", pid),
    ]
    device = report.process["devices"][1]
    assert pick(device, "id sms compute_capability memory_bytes") == (1, 132, [9, 0], 85899345920)
    assert device["uuid"] == "GPU-10111213-1415-1617-1819-1a1b1c1d1e01"
    assert report.process["streams"] == [{"id": 102, "name": "compute"}]
    assert "losses    none" in report.stderr and "warning" not in report.stderr


def test_allocations_come_by_default_and_whole_graphs_on_request(cuda):
    ops = "alloc,4096 graph,5,3"
    nodes = cuda.profile(ops, name="nodes")
    assert (nodes.counts("kernels"), nodes.counts("graphs")) == ({"graph_node": 15}, {})
    assert nodes.counts("allocations") == {"Allocation": 1}
    whole = cuda.profile(ops, "--cuda-graph-trace=graph", "--require=cuda", name="whole")
    assert (whole.counts("kernels"), whole.counts("graphs")) == ({}, {"Graph 1": 3})


@pytest.mark.parametrize(("release", "chatter"), [("12.4", 50), ("13.0", None)])
def test_chatter_is_silenced_where_cupti_can(release, chatter):
    calls = Cuda(release).profile("chatter,50 kernel,k,1,1").counts("api_calls")
    quiet = ["cudaGetDevice", "cuCtxGetCurrent", "cuKernelGetAttribute", "cuKernelGetName"]
    assert [calls.get(name) for name in quiet] == [chatter] * 4 and "cuCtxGetDevice_v2" not in calls


def test_cupti_12_8_traces_no_synchronisation_since_that_would_stall_streams():
    report = Cuda("12.8").profile("kernel,k,1,10 sync")
    assert report.rows("syncs") == [] and report.counts("api_calls")["cudaDeviceSynchronize"] == 1
    assert "the table `syncs` is empty" in report.stderr


@pytest.mark.parametrize("release", ["12.8", "13.5"])
def test_a_batch_of_copies_says_how_many_it_holds(release):
    report = Cuda(release).profile("batch-copy,100,7 memcpy,h2d,64,1")
    assert [pick(row, "bytes batch_size") for row in report.rows("memcpys")] == [
        (700, 7),
        (64, None),
    ]
    warplight("export", "-t", "sqlite", "run")
    again = warplight("export", "-t", "sqlite", "-o", "again.sqlite", "run.sqlite")
    counts = "select copyCount from CUPTI_ACTIVITY_KIND_MEMCPY order by start"
    assert sqlite3.connect("again.sqlite").execute(counts).fetchall() == [(7,), (1,)], again.stderr


def test_a_launch_outside_any_call_belongs_to_its_range(cuda):
    report = cuda.profile("init push,step internal-launch,inner pop")
    launch = "select a.name, k.name from {api_calls} a join {kernels} k using (correlation)"
    assert report.sql(launch) == [("[Internal Launch]", "inner")]
    assert "inner" in warplight("stats", "-r", "cuda_gpu_kern_sum", "--range", "step", "run").stdout


def test_a_query_is_not_a_wait(cuda):
    report = cuda.profile("stream-sync query,20000 stream-sync sync query,3")
    assert report.counts("syncs") == {"Stream sync": 2, "Context sync": 1}
    assert report.counts("api_calls")["cudaEventQuery"] == 20_003


@pytest.mark.parametrize("release", ["13.0", "13.5"])
def test_a_green_context_has_its_device(release):
    report = Cuda(release).profile("device,1 green kernel,k,1,10 sync", devices=2)
    assert report.sql("select device, context from {syncs}") == [(1, 2)]


WITH_CARD = """mount -t tmpfs none /proc/driver; mkdir -p /proc/driver/nvidia/gpus/0
    echo 'Model: Quadro P620' >/proc/driver/nvidia/gpus/0/information; exec "$@" """


@pytest.mark.parametrize(("other", "is_loaded"), [("13.5", False), ("11.8", True)])
def test_a_display_card_has_no_say_between_releases_that_cannot_serve_it(cuda, other, is_loaded):
    """It neither hides that the first release of 13.0 crashes, nor displaces a loaded copy."""
    env = cuda.env(ga=int(not is_loaded))
    env["LD_LIBRARY_PATH"] += f":{Cuda(other).cupti.parent}"
    ops = [f"preload,{cuda.cupti}"] * is_loaded + ["kernel,k,1,10"]
    contained(WITH_CARD, WARPLIGHT, "profile", "-o", "run", cuda.workload, *ops, env=env)
    expected = cuda.cupti if is_loaded else Cuda(other).cupti
    assert Report().process["cuda"]["cupti_path"] == str(expected)


@pytest.mark.parametrize("card", ["visible", "hidden"])
def test_a_display_card_that_cupti_does_not_know_is_no_problem(cuda, card):
    words = ["profile", "-o", "run", cuda.workload, "kernel,k,1,10", "sleep,900", "die,_exit"]
    report = Report("run", contained(WITH_CARD, WARPLIGHT, *words, env=cuda.env(display_card=card)))
    names = ["Stand-in GPU", "Quadro P620"] if card == "visible" else ["Stand-in GPU"]
    assert [device["name"] for device in report.process["devices"]] == names
    assert report.process["problems"] == []
    assert report.process["complete_up_to_ns"] > report.rows("kernels")[0]["start_ns"]


def test_a_gpu_that_cupti_does_not_know_is_named_once_it_is_used(cuda):
    report = cuda.profile("kernel,k,1,10 device,1 kernel,unseen,1,10", display_card="visible")
    assert report.counts("kernels") == {"k": 1}
    assert "has dropped this GPU (Quadro P620" in report.stderr


def test_nvidias_python_bindings_are_recorded_exactly_from_several_threads(cuda):
    report = profile(PYTHON, PROGRAMS / "bindings.py", env=cuda.env())
    assert report.counts("kernels") == {"scale": 4 * 250, "shift": 4 * 125}
    assert "losses    none" in report.stderr and len(report.rows("memcpys")) == 2
    by_thread = """select r.name, count(distinct k.stream), count(*) from {kernels} k
        join {api_calls} a using (correlation) join {ranges} r on r.thread = a.thread
        and a.start_ns between r.start_ns and r.start_ns + r.duration_ns group by 1 order by 1"""
    assert report.sql(by_thread) == [(f"worker {number}", 1, 375) for number in range(4)]
    assert "cuGetProcAddress" not in report.counts("api_calls")


def test_the_closing_summary_folds_pytorchs_call_numbers(cuda):
    calls = [f"aten::mm, seq = {number}, op_id = {number + 7}" for number in range(9)]
    report = profile(
        cuda.workload, *[op for name in calls for op in (f"push,{name}", "pop")], env=cuda.env()
    )
    (line,) = [line.split() for line in report.stderr.splitlines() if "aten::" in line]
    assert (line[3], line[-1]) == ("9", "aten::mm")


def test_many_threads_buffers_and_reloads_give_exact_counts(cuda, log_mode):
    ops = "init threads,4 kernel,a,30000,100 join reload sleep,400 kernel,b,500,100 reload kernel,c,5,1"
    assert cuda.profile(ops).counts("kernels") == {"a": 120_000, "b": 500, "c": 5}


@pytest.mark.parametrize("offset", [0, -1_700_000_000_000_000_000])
def test_launches_nest_exactly_inside_their_ranges(cuda, offset):
    began = time.time_ns()
    ops = "init repeat,6 repeat,500 push,r kernel,k,1,100 pop join sleep,120 join"
    report = cuda.profile(ops, clock_offset_ns=offset)
    calls = [row for row in report.rows("api_calls") if row["name"] == "cudaLaunchKernel"]
    ranges = report.rows("ranges")
    assert len(ranges) == 3000 and began < calls[0]["start_ns"] < time.time_ns()
    for outer, call in zip(ranges, calls, strict=True):
        assert outer["start_ns"] <= call["start_ns"]
        assert call["start_ns"] + call["duration_ns"] <= outer["start_ns"] + outer["duration_ns"]


def test_records_without_usable_times_are_counted_and_kept_out_of_statistics(cuda):
    report = cuda.profile("kernel,good,4,10 zero-time,3 inverted,2 drop,9 unknown-record")
    assert report.counts("kernels") == {"good": 4}
    losses = "zero_time inverted_time cupti_dropped unread_buffers"
    assert pick(report.process["losses"], losses) == (3, 2, 9, 1)
    assert "records dropped by CUPTI: 9" in report.stderr
    assert "records dropped by CUPTI: 9" in warplight("stats", "run").stderr


@pytest.mark.parametrize("how", ["reset", "reset,primary", "reset,release", "reset,destroy"])
def test_destroying_a_context_loses_nothing(cuda, how):
    assert cuda.profile(f"kernel,k,10,10 {how}").counts("kernels") == {"k": 10}


def test_a_child_forked_before_cuinit_traces_and_one_forked_after_says_why_not(cuda):
    ops = "fork kernel,early,2,10 join kernel,parent,3,10 fork push,late kernel,late,1,10 pop join"
    report = cuda.profile(ops)
    assert report.counts("kernels") == {"early": 2, "parent": 3}
    assert report.counts("ranges") == {"late": 1}
    assert "[fork-after-cuinit]" in report.stderr


def test_the_busy_share_is_the_union_of_overlapping_streams(cuda):
    ops = "init stream,1 kernel,a,1,90000000 stream,2 kernel,b,1,90000000 sync sleep,100 kernel,a,1,10"
    report = cuda.profile(ops)
    a, b, last = report.rows("kernels")
    busy = b["start_ns"] + b["duration_ns"] - a["start_ns"] + 10
    share = 100 * busy / (last["start_ns"] + 10 - a["start_ns"])
    assert f"busy {share:.1f}%" in report.stderr and "(Stand-in GPU)" in report.stderr


def test_a_slow_cuinit_is_paid_once_and_reported(cuda):
    report = cuda.profile("kernel,k,1,10", cuinit_delay_ms=5200, trace="calls")
    assert Path("calls").read_text().count(" cuInit") == 1
    assert report.counts("kernels") == {"k": 1} and "[slow-cuinit]" in report.stderr


def test_a_failing_optional_kind_is_only_a_warning(cuda):
    report = cuda.profile("kernel,k,1,10 sync", "--require=cuda", fail_kind=38)
    assert "tracing synchronisation failed" in report.stderr


def test_a_hung_flush_cannot_hang_the_exit(cuda):
    report = cuda.profile("kernel,k,1,10 exit,7", hang_flush=1, status=7)
    assert "[flush-hung]" in report.stderr and "complete up to" in report.stderr


@pytest.mark.parametrize(
    ("release", "ops", "knobs", "expected"),
    [
        ("13.0", "push,a pop", {}, ["no process started CUDA [cuda-not-started]"]),
        ("13.0", "init", {}, ["[no-gpu-work]"]),
        (
            "13.0",
            "kernel,k,1,1",
            {"cupti": False},
            ["not-found]", "pip install nvidia-cuda-cupti "],
        ),
        ("12.4", "kernel,k,1,1", {"cupti": False}, ["pip install nvidia-cuda-cupti-cu12 "]),
        ("12.4", "kernel,k,1,1", {"compute_capability": "12.1"}, ["older than the GPU", "12.4"]),
        (
            "12.4",
            "kernel,k,1,1",
            {"compute_capability": "12.1", "silent": 1, "device_name": "NVIDIA GB10"},
            ["older than this GPU (NVIDIA GB10, compute capability 12.1)", "12.9 or later"],
        ),
        ("13.0", "kernel,k,1,1", {"compute_capability": "7.0", "silent": 1}, ["-cu12 "]),
        ("13.0", "kernel,k,1,1", {"driver_version": 12040}, ["newer than the driver", "-cu12 "]),
        ("13.0", "subscribe-first kernel,k,1,1", {}, ["another subscriber", "(39)"]),
        ("13.0", "init steal-buffers kernel,k,1,1 sync", {}, ["another subscriber"]),
        ("13.0", "init fatal kernel,k,1,1", {}, ["[cupti-error]", "stopped tracing"]),
        ("13.0", "kernel,k,1,1 die,_exit", {}, ["[killed-before-flush]", "--cuda-flush-interval"]),
    ],
)
def test_an_empty_gpu_lane_names_its_cause_and_its_fix(release, ops, knobs, expected):
    flags = ["--require=cuda", "--cuda-flush-interval=5000"]
    report = Cuda(release).profile(f"push,kept {ops} pop", *flags, status=125, **knobs)
    assert "error: no GPU work was recorded" in report.stderr and "\n  fix  " in report.stderr
    assert [text for text in expected if text not in report.stderr] == [], report.stderr
    assert "kept" in report.counts("ranges")


@pytest.mark.parametrize("harm", ["missing", "text", "truncated", "other library"])
def test_a_broken_cupti_is_named_and_never_harms_the_program(cuda, harm):
    real = (TOOLS / "cuda-13.0/lib/libcupti.so.13").read_bytes()
    contents = {
        "text": b"not a library",
        "truncated": real[: len(real) // 2],
        "other library": (TOOLS / "cuda-11.8/lib/libnvToolsExt.so.1").read_bytes(),
    }
    if harm in contents:
        Path("broken.so").write_bytes(contents[harm])
    report = cuda.profile("kernel,k,1,1 print,done exit,3", "--cupti", "./broken.so", status=3)
    assert report.stdout == "done\n"
    assert "[cupti-library-not-found]" in report.stderr and "broken.so" in report.stderr


@pytest.mark.parametrize("release", ["11.8", "12.9", "13.0"])
def test_the_real_cupti_loads_and_fails_cleanly_without_a_real_driver(release):
    library = max((TOOLS / f"cuda-{release}/lib").glob("libcupti.so.*"))
    report = Cuda(release).profile("kernel,k,1,1 print,done", "--cupti", library, cupti=False)
    assert report.stdout == "done\n" and f"({library})" in report.stderr


def install(cupti, folder):
    Path(folder).mkdir(parents=True)
    return Path(shutil.copy(cupti, folder)).resolve()


def chosen(report):
    assert report.counts("kernels") == {"k": 1}, report.stderr
    return Path(report.process["cuda"]["cupti_path"])


def test_cupti_is_chosen_by_name_then_loaded_then_environment_then_system(cuda):
    system = install(cuda.cupti, "toolkit/extras/CUPTI/lib64")
    wheel = install(cuda.cupti, "venv/lib/python3.12/site-packages/nvidia/cu13/lib")
    loaded, named = install(cuda.cupti, "loaded"), install(cuda.cupti, "named")
    env = {"CUDA_HOME": Path("toolkit").resolve()}

    def choice(ops=""):
        return chosen(cuda.profile(f"{ops} kernel,k,1,1", "-f", "true", env=env, cupti=False))

    assert choice() == system
    env["VIRTUAL_ENV"] = Path("venv").resolve()
    assert choice() == wheel
    assert choice(f"preload,{loaded}") == loaded
    env["WARPLIGHT_CUPTI"] = "named/libcupti.so.13"
    assert choice() == named


@pytest.mark.parametrize("way", ["folder", "link", "pyenv"])
def test_cupti_is_found_in_the_environment_of_a_python3_on_path(cuda, way):
    prefix = Path("pyenv/versions/3.12.1").resolve()
    wheel = install(cuda.cupti, prefix / "lib/python3.12/site-packages/nvidia/cu13/lib")
    folder = {"folder": prefix / "bin", "link": Path("bin"), "pyenv": Path("pyenv/shims")}[way]
    for place in {prefix / "bin", folder}:
        place.mkdir()
    (prefix / "bin/python3").symlink_to(PYTHON.resolve())
    if way == "link":
        (folder / "python3").symlink_to(prefix / "bin/python3")
    if way == "pyenv":
        (folder / "python3").write_text("#!/bin/sh")
    env = {"PATH": f"/nowhere:{folder.resolve()}"}
    assert chosen(cuda.profile("kernel,k,1,1", env=env, cupti=False)) == wheel


def test_the_folder_that_the_advice_installs_into_is_searched(cuda):
    advised = install(cuda.cupti, ".local/share/warplight/nvidia/cu13/lib")
    assert chosen(cuda.profile("kernel,k,1,1", env={"HOME": Path.cwd()}, cupti=False)) == advised


def test_a_loaded_cupti_that_is_too_old_for_the_gpu_is_passed_over(cuda):
    report = cuda.profile(f"preload,{Cuda('12.4').cupti} kernel,k,1,1", compute_capability="12.1")
    assert chosen(report) == cuda.cupti


def test_a_cupti_that_the_driver_cannot_run_is_passed_over(cuda):
    older = Cuda("12.4")
    path = f"{older.folder}/driver:{cuda.cupti.parent}:{older.cupti.parent}"
    assert chosen(older.profile("kernel,k,1,1", env={"LD_LIBRARY_PATH": path})) == older.cupti


def test_saved_buffers_replay_with_their_counts(cuda):
    """Those that a GPU has left in the project, and one that the same shim saves from a stand-in."""
    includes = ["-isystem", TOOLS / "cuda-13.0/include", f"-I{ROOT}/tests/standin"]
    linking = ["-shared", "-fPIC", "-Wl,--no-as-needed", cuda.cupti, "-ldl"]
    run("c++", "-std=c++17", *includes, ROOT / "tests/gpu/programs/shim.cpp", "-oshim.so", *linking)
    ops = "kernel,k,40,900 memcpy,h2d,64,3 memset,8,2"
    cuda.profile(ops, "--cupti=./shim.so", env={"SHIM_FIXTURE": "saved"})
    assert json.loads(Path("saved.json").read_text())["kernels"] == 40
    for fixture in [Path("saved.buffers"), *ROOT.glob("tests/gpu/fixtures/*.buffers")]:
        expected = json.loads(fixture.with_suffix(".json").read_text())
        report = Cuda("12.4").profile(f"replay,{fixture}", "-f", "true", "--cuda-memory-usage=true")
        found = """select count(*), sum(duration_ns), (select count(*) from {memcpys}),
            (select count(*) from {memsets}) from {kernels}"""
        assert report.sql(found) == [pick(expected, "kernels kernel_ns memcpys memsets")]


def test_a_reset_waits_for_work_in_flight_and_then_saves_its_neighbours(cuda):
    brief = cuda.profile("kernel,k,100,10 busy,300 reset", name="brief")
    assert brief.counts("kernels") == {"k": 100, "busy": 1}
    endless = cuda.profile("kernel,k,100,10 busy,60000 reset,destroy", name="endless")
    assert (endless.counts("kernels"), endless.process["losses"]["zero_time"]) == ({"k": 100}, 1)


def test_work_in_a_later_exit_handler_is_recorded(cuda):
    program = built("late.c", f"{cuda.folder}/driver/libcuda.so.1")
    assert profile(program, env=cuda.env()).counts("memsets") == {"[CUDA memset]": 50}


def test_a_failed_cuinit_is_not_called_an_idle_gpu(cuda):
    assert "[cuinit-failed]" in cuda.profile("init", cuinit_error=803, status=3).stderr
