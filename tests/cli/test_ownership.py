"""One rule says which range owns a launch, and filters mislead nobody."""

import json
from pathlib import Path

import pytest
from harness import TRACES, stats, warplight
from readers import perfetto
from timelines import analysis, looped

BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def step(program, _):
    """1 ms forward, 2 ms backward on its own thread, and 4 ms that a third thread launches meanwhile."""
    with program.range("forward"), program.range("aten::mm", "cpu_op"):
        program.kernel("forward", 1000)
    with program.range("backward"):
        program.thread = 2
        with program.range(BACKWARD, "cpu_op"):
            program.kernel("backward", 2000)
        program.thread = 3
        for _ in range(4):
            program.kernel("prefetch", 1000, stream=9)
        program.thread = 1
    program.sync()


def totals(*words):
    return {row["Name"]: int(row["Total Time (ns)"]) for row in stats("cuda_gpu_kern_sum", *words)}


def range_in_diff(name, *words):
    rows = json.loads(warplight("diff", "--json", *words).stdout)["ranges_gpu"]
    return next(row["before_ns"] for row in rows if row["name"] == name)


def test_every_command_gives_the_backward_pass_to_the_range_that_waits_for_it():
    trace = looped(step, 10).save()
    assert totals("--range", "backward", trace) == {"backward": 20_000_000}
    assert (
        "left out 40 kernels and copies (40.0 ms) that other threads"
        in warplight("stats", "--range", "backward", trace).stderr
    )
    (row,) = [row for row in stats("nvtx_gpu_proj_sum", trace) if row["Range"] == ":backward"]
    assert (row["Total GPU Ops"], row["Total Proj Time (ns)"]) == ("10", "20000000")
    assert range_in_diff("backward", trace, trace) == 2_000_000
    warplight("export", "-o", "t.pftrace", trace)
    (slices,) = perfetto(
        "t.pftrace", "select count(*) from slice where name = 'backward' and dur = 2000000"
    )
    assert slices == [(20,)]


def test_our_own_recordings_know_an_autograd_thread_by_its_name(cuda):
    # As PyTorch's does, the thread lives until its records have been collected.
    autograd = "threads,1 name-thread,pt_autograd_0 kernel,backward,2,1000 sleep,900 join"
    cuda.profile(
        f"push,step kernel,forward,1,1000 {autograd} threads,1 kernel,other,4,1000 join pop"
    )
    assert totals("--range", "step", "run") == {"backward": 2000, "forward": 1000}


@pytest.mark.real_traces
def test_a_real_step_has_its_backward_pass_and_its_all_reduces():
    rows = stats("cuda_gpu_kern_sum", "--range", "ProfilerStep#4", TRACES / "nccl-a100.json.gz")
    assert sum(int(row["Instances"]) for row in rows) == 900
    assert round(sum(int(row["Total Time (ns)"]) for row in rows) / 1e6, 1) == 50.5
    assert any("AllReduce" in row["Name"] for row in rows)


def test_recursion_counts_once():
    def nested(program, _):
        with program.range("solve"):
            program.cpu(1)
            with program.range("solve"):
                program.kernel("k", 1000)
        program.sync()

    trace = looped(nested, 10).save()
    (row,) = [row for row in stats("nvtx_gpu_proj_sum", trace) if row["Range"] == ":solve"]
    assert (row["Total GPU Ops"], row["Total Proj Time (ns)"]) == ("10", "10000000")
    assert range_in_diff("solve", trace, trace) == 1_000_000


def test_a_window_keeps_the_ranges_around_it_cut_at_its_edges():
    def waits(program, _):
        with program.range("load"):
            program.cpu(10_000)

    rows = stats("nvtx_sum", "--from", "0.012", "--to", "0.015", looped(waits, 3).save())
    assert {row["Range"]: row["Total Time (ns)"] for row in rows} == {
        ":step 1": "3000000",
        ":load": "3000000",
    }


def test_work_and_time_outside_a_range_are_not_idle_and_every_page_says_so():
    def phases(program, _):
        with program.range("mine"):
            program.kernel("a", 1000)
            program.sync()
            program.cpu(500)
            program.kernel("a", 1000)
            program.sync()
        program.kernel("b", 5000)
        program.sync()
        program.cpu(3000)

    words = ["--range", "mine", looped(phases).save()]
    found = analysis("--html", "page.html", *words)
    (gpu,) = found["gpus"]
    assert gpu["busy_ns"] == 40e6 and 10e6 < gpu["breakdown"]["idle_ns"] < 11e6
    assert 2.5e6 < gpu["steps"]["median_ns"] < 2.6e6
    pages = [
        found["notes"][0],
        Path("page.html").read_text(),
        warplight("diff", *words, words[-1]).stdout,
    ]
    assert all("This is filtered, by --range" in page for page in pages)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("--device 0,99", "number 99"),
        ("--range forward --range backwrad", "named backwrad;"),
        ("--rank 0,5", "the rank 5"),
        ("--process 90,91", "the pid 91"),
    ],
)
def test_each_part_of_a_filter_must_match(words, named):
    assert (
        named in warplight("stats", *words.split(), looped(step, 3, rank=0).save(), status=1).stderr
    )
