"""The sampler: states, lines, flags, windows, sessions and `now`."""

import json
import os
from pathlib import Path

import pytest
from harness import PYTHON, WARPLIGHT, Report, profile, run, stats, wait_until, warplight
from living import now, snapshot, stop
from stacking import (
    check_each_state_is_sampled_at_its_line,
    profiled,
    sampled_lines,
    script,
    stacks_by_id,
    with_gpu,
)

SLEEPER = "import time\ntime.sleep(1)  # sleep"
# Each order is a line to sleep on, for 0.3 s.
OBEDIENT = """
    import select, sys, nvtx
    def first(): select.select([], [], [], 0.3)  # first
    def second(): select.select([], [], [], 0.3)  # second
    def third(): select.select([], [], [], 0.3)  # third
    nvtx.mark("ready")
    for order in sys.stdin:  # listen
        globals()[order.strip()]()
        nvtx.mark(order)
        print("done", flush=True)
"""


def lines_seen(*words):
    return {line for line, _ in sampled_lines(*words)}


def test_each_state_is_sampled_at_its_line():
    check_each_state_is_sampled_at_its_line(PYTHON)
    printed = warplight("stats", "-r", "cpu_line_sum", "-f", "csv", "run").stdout
    assert printed.startswith("Time (%),Total Time (ns),Samples,State,File,Line,Function\n")


def test_a_blocked_c_program_has_its_native_stack(cuda):
    cuda.profile("sleep,300")
    assert stats("cpu_line_sum", "run")[0]["Function"] == "standin::sleep_for"


def test_threads_that_share_a_core_wait_for_it():
    script("""
        import os, time
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.fork(), os.fork()
        until = time.monotonic() + 1
        while time.monotonic() < until: pass
    """)
    times = dict(profiled().sql("select state, sum(duration_ns) from {samples} group by 1"))
    assert times["waiting for a core"] > times["running"] > 0


@pytest.mark.parametrize(("flags", "most"), [([], 100), (["--python-sampling-frequency=20"], 20)])
def test_samples_come_at_the_chosen_rate(flags, most):
    script(SLEEPER)
    ((count, time),) = profiled(*flags).sql("select sum(samples), sum(duration_ns) from {samples}")
    assert 0.4 * most < count / time * 1e9 < 1.3 * most


@pytest.mark.parametrize(
    ("flags", "is_sampled", "has_python"),
    [
        ("-s none", False, False),
        ("--sample=process-tree --python-sampling=false", True, False),
        ("-s none --python-sampling=true", True, True),
    ],
)
def test_flags_choose_what_is_sampled(flags, is_sampled, has_python):
    lines = script(SLEEPER)
    report = profiled(*flags.split())
    assert "ignoring" not in report.stderr and ("sampled  " in report.stderr) == is_sampled
    assert (lines["sleep"] in lines_seen()) == has_python


def test_the_programs_system_calls_are_never_interrupted():
    script("""
        import ctypes
        libc = ctypes.CDLL(None)
        assert all(libc.usleep(20_000) == 0 and libc.poll(None, 0, 20) == 0 for _ in range(10))
    """)
    assert "exited with 0" in profiled("--python-sampling-frequency", "1000").stderr


def test_two_chains_that_alternate_give_hardly_any_impossible_stack():
    chain = "def {0}{1}(n): return {0}{2}(n)\n"
    text = "".join(chain.format(it, level, level + 1) for it in "ab" for level in range(30))
    text += "def a30(n): return sum(range(n))\ndef b30(n): return sum(range(n))\nimport time\n"
    text += "until = time.monotonic() + 2\nwhile time.monotonic() < until: a0(50); b0(50)\n"
    script(text)
    report = profiled("--python-sampling-frequency", "500")
    stacks, counts = stacks_by_id(report), {True: 0, False: 0}
    for row in report.rows("samples"):
        frames = stacks.get((row["process"], row["stack"]), [])
        names = [name for kind, file, _, name in frames if file.endswith("train.py")][1:]
        if names:
            counts[names == [f"{names[0][0]}{it}" for it in range(len(names))]] += row["samples"]
    assert counts[True] > 50 and counts[False] <= 0.02 * counts[True]


def test_a_process_that_refuses_to_be_read_keeps_its_states_and_the_summary_says_why():
    script("import ctypes, time\nctypes.CDLL(None).prctl(4, 0)\ntime.sleep(1)")
    # Root may read any process, unless it lacks that right.
    without = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    done = run(*without, WARPLIGHT, "profile", "-o", "run", PYTHON, "train.py")
    assert "[stack-read-refused]" in done.stderr
    assert sum(time for (_, state), time in sampled_lines().items() if "blocked" in state) > 0.8e9


def test_only_a_capture_window_is_kept():
    lines = script("""
        import select, nvtx
        nvtx.mark("ready")
        select.select([], [], [], 0.6)  # before
        with nvtx.annotate("hot"):
            select.select([], [], [], 0.4)  # inside
        select.select([], [], [], 0.6)  # after
    """)
    profiled("-c", "nvtx", "-p", "hot", "--capture-range-end", "stop")
    times = sampled_lines()
    assert times.pop((lines["inside"], "blocked (poll)")) > 0.25e9
    assert sum(times.values()) < 0.1e9


def test_a_session_keeps_what_came_between_start_and_stop_and_now_shows_the_line(jobs):
    lines = script(OBEDIENT)
    job = jobs("launch", PYTHON, "train.py")
    job.ask("first")

    def is_listening():
        threads = now()["processes"][0]["sampled_threads"]
        return lines["listen"] in [it["source"]["line"] for it in threads if it["source"]]

    wait_until(is_listening)
    assert f"is blocked (read from pipe) at train.py:{lines['listen']}" in warplight("now").stdout
    warplight("start", "-o", "window")
    job.ask("second")
    stop("window")
    job.ask("third")
    assert lines_seen("window") & set(lines.values()) <= {lines["second"], lines["listen"]}
    assert sampled_lines("window")[lines["second"], "blocked (poll)"] > 0.2e9
    job.finish()


def test_a_flight_recorder_keeps_the_last_samples(jobs):
    lines = script(OBEDIENT)
    job = jobs("profile", "-o", "run", "--keep-last", "1s", PYTHON, "train.py")
    job.ask("first", *["second"] * 5, "third")
    snapshot("last")
    seen = lines_seen("last")
    assert lines["third"] in seen and lines["first"] not in seen
    job.finish()


def test_with_no_launcher_a_process_that_starts_cuda_samples_itself_and_its_workers():
    lines = script("""
        import os, select, gpu
        if os.fork() == 0:
            select.select([], [], [], 0.5)  # worker
            os._exit(0)
        os.wait()  # parent
    """)
    exports = warplight("env", "-o", "run", env=with_gpu()).stdout
    run("sh", "-ec", f"{exports}\n{PYTHON} train.py", env=with_gpu())
    warplight("env", "--finish", "-o", "run")
    times = sampled_lines()
    assert times[lines["worker"], "blocked (poll)"] > 0.3e9
    assert times[lines["parent"], "blocked (child process)"] > 0.3e9
    (sampler,) = Report().folder.glob("samplers/*.json")
    assert json.loads(sampler.read_text())["sampler"]["in_process"]


def test_a_program_with_no_gpu_work_is_told_its_lines():
    lines = script(SLEEPER)
    assert f"train.py:{lines['sleep']}" in profile(PYTHON, "train.py").stderr
    assert not list(Path("run.warplight").glob("raw/*"))
