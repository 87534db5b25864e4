"""How CUPTI's records reach the log: buffer sizes, flushes, the loader's lock and other profilers."""

import signal
import time
from pathlib import Path

import pytest
from counting import QUICK, kernels, outcomes
from harness import Cuda, Report, warplight
from living import appears, now

# A hundred launches a second, and the GPU finishes a quarter as many.
ALWAYS_BUSY = "busy,40 sleep,10"


def buffer_use(report):
    return {name: float(value) for name, value in (it.split("=") for it in report.stdout.split())}


@pytest.mark.parametrize("release", ["12.4", "13.0"])
def test_a_kill_loses_under_two_seconds_of_a_gpu_that_always_has_work_queued(release):
    ops = f"repeat,250 {ALWAYS_BUSY} join mark,killed die,kill"
    report = Cuda(release).profile(ops, status=-signal.SIGKILL)
    (killed,), last = report.rows("marks"), report.rows("kernels")[-1]
    assert killed["start_ns"] - (last["start_ns"] + last["duration_ns"]) < 2e9


def test_a_burst_does_not_win_a_buffer_that_a_busy_gpu_then_holds_back(cuda):
    ops = "busy,100 kernel,burst,1000,10 repeat,250 busy,12 sleep,10 join die,kill"
    counts = cuda.profile(ops, status=-signal.SIGKILL).counts("kernels")
    assert counts["burst"] == 1000 and counts["busy"] > 50


def test_a_pause_after_a_fast_stretch_gives_small_buffers_again(cuda):
    ops = f"kernel,fast,200000,10 sync sleep,800 repeat,400 {ALWAYS_BUSY} join die,kill"
    assert cuda.profile(ops, status=-signal.SIGKILL).counts("kernels")["busy"] > 40


@pytest.mark.parametrize("release", ["12.4", "13.0"])
def test_the_last_release_of_a_context_that_is_still_at_work_loses_nothing(release):
    report = Cuda(release).profile("kernel,k,10,1000 busy,300 reset,release")
    assert report.counts("kernels") == {"k": 10, "busy": 1}


def test_a_kill_under_the_first_release_of_13_0_gets_advice_that_works(cuda):
    said = cuda.profile("kernel,k,1,10 sync die,kill", ga=1, status=-signal.SIGKILL).stderr
    assert "use a later CUPTI" in said and "--cuda-flush-interval" not in said


def test_now_and_stop_follow_a_gpu_that_is_working_through_a_long_queue(jobs, cuda):
    ops = f"init touch,ready await,go repeat,300 {ALWAYS_BUSY} join touch,deep repeat,3000 {ALWAYS_BUSY} join"
    jobs("launch", cuda.workload, *ops.split(), env=cuda.env())
    appears("ready")
    warplight("start", "-o", "run")
    Path("go").touch()
    appears("deep")
    (process,) = now()["processes"]
    assert process["gpu_overdue_ns"] is None and process["gpus"][0]["latest"]["name"] == "busy"
    # The queue is now nine seconds deep, which is longer than `stop` waits for a silent process.
    report = Report("run", warplight("stop"))
    assert report.counts("kernels")["busy"] == report.counts("api_calls")["cudaLaunchKernel"] >= 300
    assert "losses    none" in report.stderr and "did not answer" not in report.stderr


def test_a_fast_program_gets_large_buffers_and_cupti_zeroes_none(cuda):
    use = buffer_use(cuda.profile("bench,1000000 buffer-use"))
    assert use["buffers"] < 300 and use["bytes_zeroed"] == 0


def test_a_hundred_threads_hold_under_32_mb_of_buffers(cuda):
    ops = "init threads,100 repeat,5 kernel,k,400,10 sleep,100 join join buffer-use"
    report = cuda.profile(ops, "--cuda-flush-interval=0")
    assert report.counts("kernels") == {"k": 200_000}
    assert buffer_use(report)["most_bytes_out"] < 32e6


@pytest.mark.parametrize("before", ["", "init sleep,100"], ids=["starts CUDA", "follows cuInit"])
@pytest.mark.parametrize("how", ["reset,release", "reset"])
def test_a_library_constructor_can_use_and_destroy_a_context(cuda, before, how):
    ops = f"{before} in-constructor kernel,k,5,10 sleep,400 memset,8,1 {how} join print,done"
    report = cuda.profile(ops)
    assert report.stdout == "done\n" and "losses    none" in report.stderr
    assert (report.counts("kernels"), len(report.rows("memsets"))) == ({"k": 5}, 1)


def test_no_callback_takes_the_loaders_lock_on_any_thread(cuda):
    work = "stream,1 push,r kernel,k,500,10 pop name-stream,s alloc,8 free sync reset"
    report = cuda.profile(f"mark,first init in-constructor threads,1 {work} join join")
    assert report.counts("kernels") == {"k": 500}
    # The first count has the stand-in load the real Host API.
    ops = "kernel,k,1,10 in-constructor threads,1 launch,unnamed,k,1,32 memset,8,1 join join"
    assert outcomes(kernels(cuda, ops, *QUICK, name="counted")) == [("k", "counted")] * 2


@pytest.mark.parametrize("how", ["reset", "reset,release"])
def test_a_hung_flush_holds_up_the_end_of_a_context_once_and_for_a_limited_time(cuda, how):
    began = time.monotonic()
    report = cuda.profile(f"repeat,20 kernel,k,1,10 {how} join print,done", hang_flush=1)
    assert report.stdout == "done\n" and time.monotonic() - began < 60
    assert "did not answer the flush before a context was" in report.stderr


def test_no_flush_follows_the_final_one_when_the_runtime_releases_its_context(cuda):
    report = cuda.profile("release-at-exit kernel,k,3,10")
    assert report.counts("kernels") == {"k": 3} and "losses    none" in report.stderr


@pytest.mark.parametrize("pause", ["", "sleep,600"])
def test_a_thread_that_keeps_its_buffer_at_exit_is_not_taken_for_another_profiler(cuda, pause):
    report = cuda.profile(f"kernel,k,3,10 threads,1 kernel,kept,1,10 keep-buffer join {pause}")
    assert report.counts("kernels") == {"k": 3} and report.process["complete_up_to_ns"]
    assert [problem["id"] for problem in report.process["problems"]] == ["thread-in-call-at-exit"]


@pytest.mark.parametrize("sync", ["", "driver-sync", "stream-sync"])
def test_stolen_buffers_are_noticed_and_end_the_complete_part(cuda, sync):
    # With no synchronisation, the theft shows only in a buffer that never comes back.
    ours = "kernel,mine,3,10 sleep,600" + (" mark,theft" if sync else " mark,theft memset,8,1")
    report = cuda.profile(f"{ours} steal-buffers kernel,theirs,3,10 {sync} sleep,900")
    assert (
        report.counts("kernels") == {"mine": 3} and "[cupti-subscriber-conflict]" in report.stderr
    )
    assert report.process["complete_up_to_ns"] < report.rows("marks")[0]["start_ns"] + 1e8


def test_times_on_another_profilers_clock_never_reach_the_report(cuda):
    ops = "kernel,before,3,1000 sleep,600 steal-clock repeat,3 kernel,after,3,1000 sleep,300 join"
    report = cuda.profile(ops)
    assert report.sql("select name, duration_ns from {kernels}") == [("before", 1000)] * 3
    assert "replaced CUPTI's clock" in report.stderr and "complete up to" in report.stderr


def test_the_first_release_of_13_0_is_flushed_only_at_exit_and_gets_pinned_buffers(cuda):
    report = cuda.profile("kernel,k,3,10 graph,2,2 sleep,700", ga=1)
    assert report.counts("kernels") == {"k": 3, "graph_node": 4}
    assert "[cupti-flush-unsafe]" in report.stderr


def test_the_first_release_of_13_0_is_flushed_when_a_window_closes(cuda):
    ops = "kernel,k,5,10 sleep,2000 die,kill"
    report = cuda.profile(ops, "-d", "0.7", "--kill", "none", ga=1, ga_survives=1, status=-9)
    assert report.counts("kernels") == {"k": 5}


@pytest.mark.parametrize(("other", "is_chosen"), [("13.5", True), ("12.9", False)])
def test_only_a_later_release_is_preferred_to_the_first_of_13_0(cuda, other, is_chosen):
    path = f"{cuda.env()['LD_LIBRARY_PATH']}:{Cuda(other).cupti.parent}"
    report = cuda.profile("kernel,k,1,10", env={"LD_LIBRARY_PATH": path}, ga=1)
    assert report.process["cuda"]["cupti_path"] == str(
        Cuda(other).cupti if is_chosen else cuda.cupti
    )
