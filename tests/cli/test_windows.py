"""Capture ranges, delay, duration and kill."""

import signal
from pathlib import Path

import pytest
from harness import announcing, built, profile, window_edges, window_holders

API = ("-c", "cudaProfilerApi")


def phase(name):
    return f"push,{name} kernel,{name},3,2000000 pop"


def rounds(*names):
    inside = [f"profiler-start {phase(name)} profiler-stop {phase('between')}" for name in names]
    return f"{phase('before')} {' '.join(inside)}"


@pytest.mark.parametrize(
    ("end", "kept"),
    [("stop", "a"), ("repeat", "a b c"), ("repeat:2", "a b"), ("none", "a b c between")],
)
def test_a_window_holds_exactly_what_was_launched_in_it(cuda, log_mode, end, kept):
    report = cuda.profile(rounds("a", "b", "c"), *API, "--capture-range-end", end)
    times = {name: 3 if name == "between" else 1 for name in kept.split()}
    assert report.counts("ranges") == times
    assert report.counts("kernels") == {name: 3 * count for name, count in times.items()}
    assert report.counts("api_calls")["cudaLaunchKernel"] == 3 * sum(times.values())


@pytest.mark.parametrize(
    ("flags", "kept"), [([], "a"), (["--capture-range-end=repeat-shutdown:2"], "a b")]
)
def test_shutdown_ends_the_program_after_its_records_are_safe(cuda, log_mode, flags, kept):
    ops = f"{rounds('a', 'b', 'c')} sleep,60000"
    report = cuda.profile(ops, *API, "--cuda-flush-interval=60000", *flags, status=-signal.SIGTERM)
    assert report.counts("kernels") == dict.fromkeys(kept.split(), 3)
    assert report.counts("ranges") == dict.fromkeys(kept.split(), 1)
    assert "losses    none" in report.stderr


def test_shutdown_waits_for_work_that_is_still_on_the_gpu(cuda):
    ops = "profiler-start busy,500 profiler-stop sleep,60000"
    report = cuda.profile(ops, *API, "--kill=sigkill", status=-signal.SIGKILL)
    assert report.counts("kernels") == {"busy": 1}


def test_a_window_that_one_process_opens_is_open_in_all(cuda):
    other = f"{cuda.workload} push,out pop touch,before await,open {phase('other')} touch,done"
    opener = f"{cuda.workload} await,before profiler-start touch,open await,done profiler-stop"
    script = f"{other} & {opener}; wait"
    report = profile(*API, "--capture-range-end=stop", "sh", "-c", script, env=cuda.env())
    assert (report.counts("kernels"), report.counts("ranges")) == ({"other": 3}, {"other": 1})


def test_the_first_rank_to_stop_does_not_cut_the_others_short(cuda):
    quick = f"{cuda.workload} profiler-start await,started profiler-stop touch,stopped"
    slow = f"{cuda.workload} profiler-start touch,started await,stopped {phase('s')} profiler-stop"
    report = profile(*API, "--kill=none", "sh", "-c", f"{quick} & {slow}; wait", env=cuda.env())
    assert report.counts("kernels") == {"s": 3}


def test_a_range_that_crosses_a_windows_edge_is_cut_there(cuda):
    ops = "push,whole sleep,50 profiler-start push,tail sleep,5 profiler-stop sleep,50 pop pop"
    report = cuda.profile(ops, *API, "--capture-range-end=stop")
    (window,) = report.process["windows"]
    whole, tail = report.rows("ranges")
    assert (whole["cut"], tail["cut"], tail["depth"]) == (True, True, 1)
    assert whole["start_ns"] == window["start_ns"] < tail["start_ns"]
    assert {row["start_ns"] + row["duration_ns"] for row in (whole, tail)} == {window["end_ns"]}


def test_an_nvtx_range_is_its_own_window(cuda):
    ops = f"{phase('warm')} repeat,3 push,step {phase('in')} pop {phase('out')} join"
    report = cuda.profile(ops, "-c", "nvtx", "-p", "step", "--capture-range-end=repeat:2")
    assert (report.counts("ranges"), report.counts("kernels")) == ({"step": 2, "in": 2}, {"in": 6})
    assert report.sql("select count(*) from {ranges} where cut") == [(0,)]


@pytest.mark.parametrize(
    ("trigger", "kept"),
    [
        ("registered@library", {"registered", "outer"}),
        ("registered@*", {"registered", "outer"}),
        ("registered", set()),
        ("copied at once", {"copied at once"}),
    ],
)
def test_a_trigger_names_its_domain_and_may_be_a_start_end_range(trigger, kept):
    report = profile("-c", "nvtx", "-p", trigger, "--capture-range-end=stop", built("features.c"))
    assert set(report.counts("ranges")) == kept
    assert kept or "no capture window ever opened" in report.stderr


def test_a_trigger_works_when_its_own_lane_is_not_traced(cuda):
    ops = f"{phase('out')} push,go profiler-start {phase('in')} profiler-stop pop"
    by_range = cuda.profile(ops, "-t", "cuda", "-c", "nvtx", "-p", "go", "--kill=none", name="a")
    assert (by_range.counts("kernels"), by_range.counts("ranges")) == ({"in": 3}, {})
    by_call = cuda.profile(ops, "-t", "nvtx", *API, "--kill=none", name="b")
    assert (by_call.counts("kernels"), by_call.counts("ranges")) == ({}, {"in": 1, "go": 1})


def test_delay_and_duration_record_a_stretch_and_then_kill_the_group(cuda):
    ops = f"{phase('early')} await,opened {phase('in')} sleep,60000"
    script = f"{cuda.workload} {ops}; touch survived"
    flags = ["-y", "2", "-d", "2", "--cuda-flush-interval=60000"]
    with announcing(opened=window_edges(1)):
        report = profile(*flags, "sh", "-c", script, env=cuda.env(), status=-signal.SIGTERM)
    assert (report.counts("kernels"), report.counts("ranges")) == ({"in": 3}, {"in": 1})
    assert report.process["ending"] == "cut" and not Path("survived").exists()


def test_with_kill_none_the_program_runs_on_unrecorded(cuda):
    ops = f"{phase('in')} await,closed {phase('late')} exit,4"
    with announcing(closed=window_edges(2)):
        report = cuda.profile(ops, "-d", "2", "--kill", "none", status=4)
    assert report.counts("kernels") == {"in": 3} and "the program runs on" in report.stderr


def test_a_program_that_ends_before_its_delay_is_explained(cuda):
    report = cuda.profile(phase("a"), "-y", "60", "--require=cuda", status=125)
    assert "[window-missed]" in report.stderr and "no capture window ever opened" in report.stderr


def test_work_that_runs_long_after_its_window_still_belongs_to_it(cuda):
    ops = "init profiler-start busy,2600 kernel,late,10,1000 profiler-stop kernel,out,1,10 sync"
    report = cuda.profile(ops, *API, "--capture-range-end=stop")
    assert report.counts("kernels") == {"busy": 1, "late": 10}


@pytest.mark.parametrize("end", ["", "die,kill"])
def test_a_holder_that_has_ended_does_not_keep_the_window_open_for_good(cuda, end):
    second = f"touch,second await,let_go profiler-start {phase('in')} profiler-stop {phase('out')}"
    script = f"{cuda.workload} profiler-start {end}; {cuda.workload} {second}"
    with announcing(let_go=lambda: Path("second").exists() and window_holders() == 0):
        report = profile(*API, "--kill=none", "sh", "-c", script, env=cuda.env())
    assert report.counts("kernels") == {"in": 3}


def test_a_range_is_cut_at_an_edge_that_its_process_never_saw(cuda):
    ops = "push,outer await,closed sleep,300 die,_exit"
    with announcing(closed=window_edges(2)):
        report = cuda.profile(ops, "-t", "nvtx", "-d", "2", "--kill=none")
    ((cut, end),) = report.sql("select cut, start_ns + duration_ns from {ranges}")
    (window,) = report.process["windows"]
    assert cut and end == window["end_ns"] < report.process["ended_ns"]


def test_a_range_on_a_thread_that_sleeps_through_a_window_is_kept(cuda, log_mode):
    sleeper = f"{cuda.workload} push,stuck start,request touch,asleep await,closed exit,0"
    opener = f"{cuda.workload} await,asleep profiler-start profiler-stop touch,closed"
    report = profile(*API, "--kill=none", "sh", "-c", f"{sleeper} & {opener}; wait", env=cuda.env())
    assert report.sql("select name, cut from {ranges} order by 1") == [
        ("request", True),
        ("stuck", True),
    ]


def test_a_range_that_hangs_from_before_the_delay_is_kept(cuda):
    flags = ["-t", "nvtx", "-y", "1s", "-d", "1s"]
    report = cuda.profile("push,stuck sleep,60000", *flags, status=-signal.SIGTERM)
    assert report.counts("ranges") == {"stuck": 1}
