"""warplight now."""

import json
import signal
import time
from pathlib import Path

import pytest
from harness import PROGRAMS, PYTHON, Report, start, wait_until, warplight
from jobs import finish, launch, slurm
from living import SERVER, appears, now, signalled, snapshot

WAYS = {
    "armed": (["launch"], []),
    "flight recorder": (["profile", "-o", "run", "--keep-last", "1MB"], []),
    "ordinary": (["profile", "-o", "run"], ["run"]),
}


@pytest.fixture(params=WAYS)
def way(request):
    return WAYS[request.param]


def stacks(process):
    return [[found["name"] for found in thread["ranges"]] for thread in process["threads"]]


def seen(condition, *words):
    """The first view that meets the condition."""
    views = []
    wait_until(lambda: views.append(now(*words)) or condition(views[-1]), 90)
    return views[-1]


def is_settled(view):
    ranges = [it for p in view["processes"] for thread in p["threads"] for it in thread["ranges"]]
    return len(ranges) == 12 and all(it["open_ns"] > 0.7e9 for it in ranges)


def deadlocked(jobs, launcher, named):
    job = jobs(*launcher, PYTHON, PROGRAMS / "ranks.py")
    appears(*[f"stuck{rank}" for rank in range(4)])
    return job, seen(is_settled, *named)


def test_a_planted_deadlock_in_one_of_four_ranks_is_found(jobs, way, log_mode):
    began = time.time_ns()
    _, view = deadlocked(jobs, *way)
    assert view["odd_ranks"] == [2]
    assert [(it["rank"], it["differs"], it["state"]) for it in view["processes"]] == [
        (rank, rank == 2, "running") for rank in range(4)
    ]
    for process in view["processes"]:
        last = "load_batch" if process["rank"] == 2 else "all_reduce"
        assert stacks(process) == [["train", "step 5", last]]
        for found in process["threads"][0]["ranges"]:
            assert began < found["start_ns"] == process["as_of_ns"] - found["open_ns"]
    text = warplight("now", *way[1]).stdout
    assert "Rank 2 differs from the others:" in text and text.count("<- differs") == 1
    assert "rank 2         in train > step 5 > data:load_batch for " in text
    assert "ranks 0, 1, 3  in train > step 5 > all_reduce for " in text


def test_a_process_that_is_stopped_or_killed_shows_where_it_was(jobs, way):
    _, view = deadlocked(jobs, *way)
    pids = [process["pid"] for process in view["processes"]]
    signalled(pids[0], signal.SIGSTOP)
    signalled(pids[2], signal.SIGKILL)
    view = now(*way[1])
    assert [it["state"] for it in view["processes"]] == ["stopped", "running", "killed", "running"]
    assert view["odd_ranks"] == [0, 2] and "all_reduce" in stacks(view["processes"][0])[0]
    assert "load_batch" in stacks(view["processes"][2])[0]


@pytest.mark.parametrize("flags", [[], ["--keep-last", "30s"]])
def test_a_folder_that_other_nodes_are_writing_is_read_as_it_is(jobs, cuda, flags):
    def rank(number):
        place = "load_batch" if number == 2 else "all_reduce"
        ops = f"push,train push,step push,{place} touch,stuck{number} await,end pop pop pop"
        env = cuda.env() | slurm(number, 4) | {"WARPLIGHT_LOG": "unmapped"}
        words = ["-o", "run", "-t", "nvtx", *flags, cuda.workload, *ops.split()]
        return launch(*words, env=env, host=f"node{number // 2}", own_kernel=True)

    launchers = [rank(number) for number in range(4)]
    try:
        appears(*[f"stuck{number}" for number in range(4)])
        view = seen(is_settled, "run.warplight")
        assert view["odd_ranks"] == [2]
        assert [(it["host"], it["state"]) for it in view["processes"]] == [
            (f"node{number // 2}", "running") for number in range(4)
        ]
        if flags:
            assert snapshot("saved", "run").counts("ranges")["all_reduce"] == 3
    finally:
        Path("end").touch()
    finish(launchers)
    assert Report().counts("ranges")["step"] == 4


def test_the_latest_gpu_work_and_the_busy_share_are_shown(jobs, cuda, way):
    ops = "memset,64,1 kernel,_Z4gemmv,4,250000000 sync device,1 memcpy,h2d,64,1 touch,ready"
    jobs(*way[0], cuda.workload, *ops.split(), "sleep,99000", env=cuda.env(devices=2))
    appears("ready")
    view = seen(lambda view: len(view["processes"][0]["gpus"]) == 2, *way[1])
    first, second = view["processes"][0]["gpus"]
    assert (first["latest"]["name"], first["latest"]["duration_ns"]) == ("gemm()", 250_000_000)
    assert (second["latest"]["name"], second["name"]) == (
        "[CUDA memcpy Host-to-Device]",
        "Stand-in GPU",
    )
    assert second["busy_share"] < 0.001 and 0 < first["busy_share"] <= 1
    if first["span_ns"] < 5e9:
        assert first["busy_share"] * first["span_ns"] == pytest.approx(1e9, rel=0.02)
    assert "gemm()" in warplight("now", *way[1]).stdout


def test_without_nvtx_the_rank_whose_gpu_is_not_waiting_differs(jobs, cuda):
    def rank(number):
        work = "" if number == 1 else "busy,99000"
        return f"RANK={number} {cuda.workload} kernel,k,1,10 await,delivered {work} sleep,99000 &"

    jobs("launch", "sh", "-c", " ".join(map(rank, range(4))) + " wait", env=cuda.env())
    wait_until(lambda: warplight("now", status=None).returncode == 0)
    seen(lambda view: [len(it["gpus"]) for it in view["processes"]] == [1] * 4)
    Path("delivered").touch()

    def waiting(view):
        return [bool(it["gpu_overdue_ns"]) for it in view["processes"]] == [True, False, True, True]

    assert seen(waiting)["odd_ranks"] == [1]


def test_watch_follows_the_job_until_it_ends(jobs, way):
    job = jobs(*way[0], *SERVER)
    job.ask("worker fork", "push first", "begin request")
    with start("now", "--watch", "--json", "--interval", "0.05", *way[1]) as watcher:

        def until(wanted):
            for line in watcher.stdout:
                if [sorted(it) for it in stacks(json.loads(line)["processes"][1])] == [wanted]:
                    return
            raise AssertionError(watcher.stderr.read())

        until(["first", "request"])
        job.ask("pop", "serve many 30000", "end request", "push second")
        until(["second"])
        job.finish()
        assert "the job has ended" in watcher.communicate(timeout=120)[1]


def test_names_stay_text_and_a_lone_report_here_needs_no_naming(jobs):
    job = jobs("profile", "-o", "run", *SERVER)
    job.ask("worker fork", "push \x1b[2Jred")
    text = warplight("now").stdout
    assert "\\u{1b}[2Jred" in text and "\x1b" not in text and text.startswith("run.warplight: 2")
    job.finish()
    assert "its job has ended" in warplight("now", "run", status=1).stderr
    assert Path("run.warplight").exists()
