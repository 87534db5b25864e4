"""What counts as a step, and the gate on its time."""

import json
import random
from pathlib import Path

import pytest
from harness import TRACES, warplight
from timelines import Program, analysis, findings, looped


def steps(*words):
    return analysis(*words)["gpus"][0]["steps"]


def timed(file, cpu, gpu, **options):
    def body(program, _):
        program.cpu(cpu)
        program.kernel("k", gpu)
        program.sync()

    return looped(body, **options).save(file)


@pytest.mark.parametrize("layer", ["blocks.{}.mlp", "h.{}", "DecoderLayer_{}", "layer"])
def test_layers_are_not_steps_and_nor_is_what_comes_with_each(layer):
    program = Program()
    for number in range(24):
        with program.range(layer.format(number)), program.range("gather"):
            program.kernel("k", 1000)
            program.sync()
    assert steps(program.save()) is None


@pytest.mark.parametrize(("names", "launches"), [(10, 2000), (50, 300), (200, 2000)])
def test_a_kernel_that_comes_regularly_by_chance_marks_no_steps(names, launches):
    for seed in range(12):
        chance, program = random.Random(seed), Program()
        for _ in range(launches):
            program.cpu(chance.uniform(20, 400))
            program.kernel(f"k{chance.randrange(names)}x", chance.uniform(20, 200))
        assert steps(program.save()) is None, seed


def test_a_few_steps_are_found_though_some_of_their_kernels_vary():
    def body(program, number):
        program.cpu(3000)
        for place in range(40):
            program.kernel(f"gemm{place}_{number}x" if place % 5 == 4 else f"k{place}x", 50)
        program.sync()

    assert steps(looped(body, count=5, name=None).save())["count"] == 4


def test_steps_keep_their_own_numbers():
    def body(program, number):
        program.kernel("k", 9000 if number == 12 else 1000)
        program.sync()

    trace = looped(body, name="epoch 3 step 1{:02}").save()
    assert steps(trace)["numbers"] == list(range(100, 120))
    assert "number 112," in findings(trace)["slow-steps"]["evidence"][0]
    assert steps("--step", "epoch 3 step 112", trace)["durations_ns"][0] > 9e6


@pytest.mark.parametrize(("phase", "slow"), [(None, []), ("checkpoint", [9])])
def test_a_last_step_that_only_stays_open_is_not_slow(phase, slow):
    def body(program, number):
        program.kernel("k", 1000)
        program.sync()
        if number == 9:
            program.event("user_annotation", phase or "tick", program.now, 5000 if phase else 0)
            program.cpu(5000)

    assert steps(looped(body, 10, "ProfilerStep#{}").save())["slow"] == slow


def test_a_run_with_no_gpu_work_has_steps_a_breakdown_and_a_gate():
    def saved(name, load):
        def body(program, _):
            for phase, length in [("load", load), ("compute", 1000)]:
                with program.range(phase):
                    program.cpu(length)

        return looped(body).save(name)

    before, after = saved("a.json", 3000), saved("b.json", 4000)
    cpu = analysis("--html", "page.html", before)["cpu"]
    assert (cpu["steps"]["count"], cpu["steps"]["median_ns"]) == (20, 4e6)
    assert cpu["by_range"] == [
        {"range": "load", "time_ns": 60e6},
        {"range": "compute", "time_ns": 20e6},
    ]
    assert "20 steps of `step N`" in warplight("analyze", before).stdout
    assert (
        "Step time rose by 25.00%"
        in warplight("diff", "--fail-above", "5", before, after, status=1).stderr
    )
    warplight("diff", "--fail-above", "5", after, before)
    assert "no GPU work" in warplight("diff", timed("c.json", 0, 1000), before, status=1).stderr


@pytest.mark.parametrize("name", ["step {}", None])
def test_the_gate_limits_the_step_or_the_run_and_gpu_time_on_request(name):
    lean, stalled = timed("a.json", 100, 1200, name=name), timed("b.json", 1000, 1000, name=name)
    for gated, slower, faster in [([], stalled, lean), (["--fail-on", "gpu-time"], lean, stalled)]:
        assert (
            "rose by"
            in warplight("diff", "--fail-above", "5", *gated, faster, slower, status=1).stderr
        )
        assert warplight("diff", "--fail-above", "5", *gated, slower, faster).stderr == ""
    warplight("diff", "--fail-on", "gpu-time", lean, stalled, status=2)


def stalling(name, stalls, **options):
    def body(program, step):
        program.cpu(6000 if stalls(step) else 10)
        program.kernel("k", 3000)
        program.sync()

    return looped(body, 60, **options).save(name)


def test_the_gate_sees_stalls_that_the_median_hides():
    pair = stalling("a.json", lambda _: False), stalling("b.json", lambda step: step % 3 == 2)
    failed = warplight("diff", "--fail-above", "5", *pair, status=1)
    assert "The mean step rose by 6" in failed.stderr and "The mean step rose" in failed.stdout
    assert warplight("diff", "--fail-above", "5", *reversed(pair)).stderr == ""


def test_the_gate_sees_one_slow_rank():
    for job, slow in [("before", 1000), ("after", 1300)]:
        Path(job).mkdir()
        for rank, length in enumerate([1000] * 7 + [slow]):
            program = looped(lambda it, _, length=length: it.kernel("k", length), rank=rank)
            program.save(f"{job}/{rank}.json")
    failed = warplight("diff", "--fail-above", "5", "before", "after", status=1)
    assert "The slowest GPU's time rose by 29.97%" in failed.stderr


def test_a_longer_warm_up_is_named_and_is_no_rise_in_gpu_time():
    pair = stalling("a.json", lambda _: False), stalling("b.json", lambda step: step < 9)
    (note,) = json.loads(warplight("diff", "--json", *pair).stdout)["notes"]
    assert note.startswith("Warm-up went from 0 to 9 steps")


def test_a_rise_within_the_noise_passes_with_a_warning():
    before, after = (
        timed(name, 0, gpu, count=6, jitter=0.5)
        for name, gpu in [("a.json", 1000), ("b.json", 1100)]
    )
    assert "too wide to judge" in warplight("diff", "--fail-above", "5", before, after).stderr


def test_addresses_in_names_are_no_difference():
    def saved(address):
        def body(program, _):
            with program.range(
                f"<built-in method to of Tensor object at {address}>", "python_function"
            ):
                program.kernel("k", 1000)

        return looped(body).save(f"{address}.json")

    found = json.loads(
        warplight("diff", "--json", saved("0x7bd7e0a1c000"), saved("0x55ffab012340")).stdout
    )
    assert {row["change"] for row in found["ranges_cpu"] + found["ranges_gpu"]} == {"same"}


@pytest.mark.real_traces
@pytest.mark.parametrize(
    ("fast", "slow"),
    [
        ("cuda-graphs-rtx5080.json", "eager-rtx5080.json.gz"),
        ("resnet-4-workers.json.gz", "resnet-0-workers.json.gz"),
    ],
)
def test_real_regressions_fail_and_real_gains_pass(fast, slow):
    warplight("diff", "--fail-above", "5", TRACES / fast, TRACES / slow, status=1)
    assert warplight("diff", "--fail-above", "5", TRACES / slow, TRACES / fast).stderr == ""


@pytest.mark.real_traces
def test_the_steps_of_real_traces():
    assert steps(TRACES / "qwen-h100.json.gz")["numbers"] == [6]
    for name in ("before", "after"):
        assert steps(TRACES / f"training-2gpu-{name}.sqlite") is None
    resnet = steps(TRACES / "resnet-4-workers.json.gz")
    assert (resnet["numbers"], resnet["slow"]) == (list(range(16, 22)), [])
    first = analysis(TRACES / "resnet-0-workers.json.gz")["findings"][0]
    assert (
        "164 ms in `enumerate(DataLoader)" in first["evidence"][1]
        and "num_workers" in first["advice"]
    )
