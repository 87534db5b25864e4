"""Findings, steps, comparisons and exports that name the user's lines."""

import json
import os
from pathlib import Path

import pytest
from harness import TRACES, stats, warplight
from readers import perfetto
from stacking import findings, folded, gpu_lines, profiled, script

LOADER = """
    import multiprocessing, time, gpu
    def decode(number):
        until = time.thread_time() + {seconds}
        while time.thread_time() < until: pass  # decode
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for _ in pool.imap(decode, range(30)):  # load
            gpu.copy()
            gpu.launch(count=10)
            time.sleep({own_seconds})  # own
"""
RIVAL = """
    import threading, time, gpu
    def rival():
        while True: {work}  # rival
    threading.Thread(target=rival, daemon=True).start()
    for _ in range(40):
        gpu.copy()
        time.sleep(0.001)
        gpu.launch(count=3)
"""
CROWD = """
    import os, time
    if {crowded}: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    parent = os.getpid()
    for _ in range(4):
        if os.fork() == 0:
            while os.getppid() == parent: {work}
            os._exit(0)
    import gpu
    for _ in range(30):
        gpu.copy()
        {own_work}  # prepare
        gpu.launch(count=3)
"""
STEPS = """
    import time, gpu
    gpu.launch("shift", 7)
    time.sleep(0.5)  # start
    for _ in range(20):
        time.sleep({seconds})  # pause
        gpu.copy()
        gpu.launch(count={count})  # forward
        gpu.launch("shift", 2)  # backward
        gpu.wait()
"""


def source_lines(finding):
    times = [place["ns"] for place in finding["source"]]
    assert times == sorted(times, reverse=True)
    assert all(set(place) == {"file", "line", "function", "ns"} for place in finding["source"])
    return [place["line"] for place in finding["source"]]


def test_a_starved_loader_is_named_with_the_line_that_waits_and_the_line_that_works():
    lines = script(LOADER.format(seconds=0.03, own_seconds=0))
    closing = " ".join(profiled().stderr.split())
    assert f"a step in train.py:{lines['load']} (the loader's workers are in `decode`" in closing
    assert source_lines(findings()["starved-loader"])[:2] == [lines["load"], lines["decode"]]


def test_a_loader_that_keeps_up_is_not_blamed():
    lines = script(LOADER.format(seconds=0.001, own_seconds=0.03))
    profiled()
    found = findings()
    assert "starved-loader" not in found and source_lines(found["cpu-bound"])[0] == lines["own"]


def test_a_thread_that_holds_the_gil_is_named():
    lines = script(RIVAL.format(work="pass"))
    profiled()
    assert source_lines(findings()["gil-contention"])[0] == lines["rival"]


def test_a_thread_that_sleeps_is_not():
    script(RIVAL.format(work="time.sleep(0.05)"))
    profiled()
    assert "gil-contention" not in findings()


def test_a_thread_that_waits_for_a_core_is_named():
    lines = script(CROWD.format(crowded=True, work="pass", own_work="sum(range(500_000))"))
    profiled()
    assert source_lines(findings()["too-few-cores"])[0] == lines["prepare"]


def test_idle_neighbours_take_no_core():
    script(CROWD.format(crowded=False, work="time.sleep(0.05)", own_work="time.sleep(0.03)"))
    profiled()
    assert "too-few-cores" not in findings()


def steps(*words):
    return json.loads(warplight("analyze", "--json", *words).stdout)["gpus"][0]["steps"]


def test_steps_are_found_from_the_launches_and_start_up_is_left_out():
    lines = script(STEPS.format(seconds=0.02, count=5))
    profiled()
    assert steps("run")["count"] in (19, 20)
    named = source_lines(findings()["cpu-bound"])
    assert named[0] == lines["pause"] and lines["start"] not in named


@pytest.mark.parametrize(
    "step",
    [
        "kernel,a,10,5000 sync sleep,10",
        "kernel,a,5,500000 kernel,b,5,500000",
        "repeat,4 kernel,a,1,5000 kernel,b,1,5000 join sync sleep,10",
        "memcpy,h2d,64,1 repeat,12 kernel,a,1,50000 kernel,b,1,50000 kernel,c,1,50000 join sync",
    ],
)
def test_a_step_is_told_from_what_repeats_inside_it(cuda, step):
    cuda.profile(f"repeat,20 {step} join sync")
    assert 18 <= steps("run")["count"] <= 20


def test_launches_that_do_not_repeat_have_no_steps(cuda):
    cuda.profile(" ".join(f"kernel,k{number},1,5000 sleep,3" for number in range(20)))
    assert steps("run") is None


def test_diff_compares_by_line():
    lines = script(STEPS.format(seconds=0.01, count=5))
    profiled(name="before")
    script(STEPS.format(seconds=0.04, count=50))
    profiled(name="after")
    compared = json.loads(warplight("diff", "--json", "before", "after").stdout)
    assert f"train.py:{lines['forward']}" in compared["lines_gpu"][0]["name"]
    assert f"train.py:{lines['pause']}" in compared["lines_cpu"][0]["name"]
    assert f"train.py:{lines['pause']}" in warplight("diff", "before", "after").stdout


def test_each_weight_of_a_folded_export_adds_up():
    lines = script(STEPS.format(seconds=0.02, count=5))
    report = profiled()

    def at(weight, name):
        frame = f"<module> ({os.getcwd()}/train.py:{lines[name]})"
        stacks = folded("--weight", weight, "run")
        return sum(time for stack, time in stacks.items() if frame in stack)

    assert at("gpu", "forward") == 20 * 5 * 20_000 and at("gpu", "pause") == 0
    assert at("idle", "pause") > 0.3e9 and at("wall", "pause") > 0.3e9 > at("cpu", "pause")
    ((running,),) = report.sql("select sum(duration_ns) from {samples} where state = 'running'")
    assert sum(folded("--weight", "cpu", "run").values()) == running


def test_names_stay_text_in_a_folded_export():
    script("""
        import gpu
        exec(compile("gpu.launch()", "/a;b\\n\\x1b[2J 7.py", "exec"))
        gpu.wait()
    """)
    profiled()
    (stack,) = folded("run")
    assert stack[1].startswith("<module> (/a,b") and "\x1b" not in stack[1]


def test_perfetto_shows_stacks_and_samples():
    lines = script(STEPS.format(seconds=0.02, count=5))
    profiled("--export", "perfetto")
    sources, sampled = perfetto(
        "run.pftrace",
        "select distinct extract_arg(arg_set_id, 'debug.source'),"
        " extract_arg(arg_set_id, 'debug.stack') from slice where name = 'scale'",
        "select sum(dur) from slice where name like '%blocked (sleep)%'",
    )
    ((source, stack),) = sources
    assert source == f"train.py:{lines['forward']}" and "\nlaunch (" in stack
    assert sampled[0][0] > 0.7e9


def test_pytorchs_python_events_give_an_import_its_lines():
    def event(category, name, start, length, **arguments):
        place = {"pid": 0, "tid": 7} if category == "kernel" else {"pid": 1, "tid": 1}
        times = {"ts": start, "dur": length}
        return {"ph": "X", "cat": category, "name": name, "args": arguments} | place | times

    events = [
        event("python_function", "train.py(10): step", 0, 900),
        event("python_function", "nn.Module: Linear_0", 10, 200),
        event("python_function", "torch/nn/modules/linear.py(124): forward", 20, 150),
        event("cuda_runtime", "cudaLaunchKernel", 50, 5, correlation=1),
        event("python_function", "model/head.py(3): score", 300, 100),
        event("cuda_runtime", "cudaLaunchKernel", 350, 5, correlation=2),
        event("kernel", "gemm", 60, 30, correlation=1, device=0, stream=7),
        event("kernel", "softmax", 360, 10, correlation=2, device=0, stream=7),
    ]
    Path("trace.json").write_text(json.dumps({"traceEvents": events[::-1]}))
    assert gpu_lines("trace.json") == {10: 1, 3: 1}
    assert [stack[1] for stack in folded("trace.json") if stack[-1] == "gemm"] == ["Linear"]
    times = {it["Function"]: it["Total Time (ns)"] for it in stats("cpu_line_sum", "trace.json")}
    assert times == {"step": "800000", "score": "100000"}


@pytest.mark.real_traces
def test_the_first_finding_of_a_real_trace_names_the_line_of_its_loader():
    first, *_ = findings(TRACES / "resnet-0-workers.json.gz").values()
    place = first["source"][0]
    assert (Path(place["file"]).name, place["line"]) == ("resnet50_profiler_api.py", 42)
