"""Each finding, on a planted case that it must catch and on near misses that it must ignore."""

import pytest
from timelines import ALL_REDUCE, Program, analysis, findings, looped


def found(body, *arguments, **options):
    return findings(looped(body, *arguments, **options).save())


def told(finding):
    return " ".join([finding["title"], *finding["evidence"]])


def healthy(program, _):
    program.wait(7, on=9) if 9 in program.free else None
    program.copy(4_000_000, stream=9)
    for name in ("matmul", "softmax", "matmul"):
        program.cpu(30)
        program.kernel(name, 1500)
    program.kernel("scale", 3)
    program.copy(4, "Pageable", to_host=True)


@pytest.mark.parametrize("name", ["step {}", None])
def test_a_healthy_loop_has_no_finding(name):
    assert found(healthy, 50, name, jitter=0.03) == {}


def launches(pause, length):
    def body(program, _):
        with program.range("decode"):
            for kernel in range(40):
                program.cpu(pause)
                program.kernel(f"layer{kernel}", length)

    return body


def test_launch_bound():
    (finding,) = found(launches(pause=56, length=20), name=None).values()
    assert finding["id"] == "launch-bound" and "in `decode`" in told(finding)
    assert finding["saving_ns"] == 799 * 40_000 and "CUDA graph" in finding["advice"]


def test_launches_that_just_keep_up_or_are_a_graph_are_not_launch_bound():
    assert found(launches(pause=56, length=55)) == {}
    assert "launch-bound" not in found(lambda it, _: (it.cpu(100), it.graph([20] * 2)))


def loading(length):
    def body(program, _):
        with program.range("load"), program.range("decode_jpeg", "cpu_op"):
            program.cpu(length)
        program.kernel("train", 5000)

    return body


def test_cpu_bound():
    (finding,) = found(loading(7996)).values()
    assert finding["id"] == "cpu-bound" and finding["title"].endswith("in `load`")
    assert "`decode_jpeg`" in told(finding)
    assert finding["saving_ns"] == pytest.approx(19 * 3_000_000, rel=0.01)


def test_cpu_work_that_the_gpu_hides_is_no_finding():
    assert found(loading(4900)) == {}


def test_slow_calls_unless_they_are_in_warm_up():
    def body(program, step):
        program.kernel("first", 100)
        if step == 0:
            program.call("cudaFree", 900_000)
        program.kernel("train", 5000)

    (finding,) = findings(looped(body, name=None).save(), "--whole").values()
    assert finding["id"] == "slow-calls" and "`cudaFree`" in told(finding)
    assert found(body) == {}


def reading_back(block, length=1000):
    def body(program, _):
        program.kernel("train", length)
        with program.range("metrics"), program.range("aten::item", "cpu_op"):
            block(program)
        program.cpu(90)

    return body


@pytest.mark.parametrize("name", ["step {}", None])
@pytest.mark.parametrize(
    "call, block",
    [
        ("cudaDeviceSynchronize", lambda program: program.sync()),
        ("cudaMemcpyAsync", lambda program: program.copy(4, "Pageable", to_host=True)),
    ],
)
def test_sync_in_loop(call, block, name):
    (finding,) = found(reading_back(block), name=name).values()
    assert finding["id"] == "sync-in-loop"
    assert f"`{call}` in `metrics` (`aten::item`)" in told(finding)
    assert finding["saving_ns"] == pytest.approx(19 * 102_000, rel=0.1)


def test_a_cheap_sync_a_pinned_copy_and_a_last_sync_are_no_finding():
    assert found(reading_back(Program.sync, length=10_000)) == {}
    program = looped(reading_back(lambda program: program.copy(4, to_host=True)))
    program.sync()
    assert findings(program.save()) == {}


def test_allocation_in_loop():
    def body(program, _):
        program.call("cudaMalloc", 300)
        program.kernel("train", 2000)
        program.sync("cudaFree", 100)

    (finding,) = found(body).values()
    assert finding["id"] == "allocation-in-loop"
    assert finding["saving_ns"] == pytest.approx(20 * 400_000, rel=0.06)


def test_allocation_in_warm_up_or_behind_work_is_no_finding():
    def only_at_first(program, step):
        program.kernel("train", 2000)
        for _ in range(30 if step == 0 else 0):
            program.call("cudaMalloc", 300)

    assert found(only_at_first) == {}
    assert found(lambda it, _: (it.call("cudaMalloc", 300), it.kernel("train", 2000))) == {}


def feeding(memory, stream=7):
    return lambda it, _: (it.copy(10_000_000, memory, stream=stream), it.kernel("train", 4000))


def test_pageable_copies():
    finding = found(feeding("Pageable"))["pageable-copies"]
    assert finding["saving_ns"] == 20 * 1_001_000
    assert "Host-to-Device: 20 copies (1 a step) moved 200 MB" in told(finding)


def test_pinned_copies_count_only_while_nothing_hides_them():
    assert list(found(feeding("Pinned"))) == ["exposed-copies"]
    assert found(feeding("Pinned", stream=9)) == {}


def test_a_few_small_copies_count_as_pageable_and_many_as_tiny():
    def uploading(copies):
        return lambda it, _: (
            [it.copy(60_000, "Pageable") for _ in range(copies)],
            it.kernel("k", 30),
        )

    assert list(found(uploading(3))) == ["pageable-copies"]
    assert [kind for kind in found(uploading(30)) if "copies" in kind] == ["tiny-copies"]


def test_weights_uploaded_before_the_loop_are_no_finding():
    program = Program()
    program.copy(900_000_000, "Pageable")
    for _ in program.steps():
        program.kernel("train", 4000)
    assert findings(program.save()) == {}


def scattering(copies):
    def body(program, _):
        with program.range("upload"):
            for _ in range(copies):
                program.copy(256)
        program.kernel("train", 100)

    return body


def test_tiny_copies():
    finding = found(scattering(50))["tiny-copies"]
    assert "copies (50 a step) of 256 bytes" in told(finding) and "`upload`" in told(finding)
    assert "tiny-copies" not in found(scattering(3))


def chained(names, length=4, between=60):
    def body(program, _):
        program.kernel("matmul", between) if between else None
        for name in names:
            program.kernel(name, length)

    return body


def test_fusible_chain():
    (finding,) = found(chained(["mul", "add", "add", "relu"])).values()
    assert finding["id"] == "fusible-chain" and "`mul` → `add` ×2 → `relu`" in told(finding)
    # Three of the four kernels, and the gaps before them.
    assert finding["saving_ns"] == 20 * 3 * 5_000


def test_a_chain_is_found_in_an_endless_run_of_short_kernels():
    finding = found(chained(["mul", "add", "relu"], between=0), 2000, None)["fusible-chain"]
    assert finding["evidence"][0].startswith("3 kernels")


def test_long_kernels_pairs_and_chains_that_never_recur_are_no_finding():
    assert found(chained(["mul", "add", "relu"], length=15)) == {}
    assert found(chained(["mul", "add"])) == {}
    assert found(lambda it, step: chained([f"{step}a", "b", "c"])(it, step)) == {}


@pytest.mark.parametrize("length", [1000, 16])
def test_small_grid(length):
    (finding,) = found(lambda it, _: it.kernel("scan", length, blocks=27)).values()
    assert finding["id"] == "small-grid" and "`scan`: 27 blocks for 108 SMs" in told(finding)
    assert finding["saving_ns"] == pytest.approx(20 * 750 * length, abs=15_000)


def test_small_grids_that_nearly_fill_share_or_are_brief_are_no_finding():
    def beside(program, _):
        program.kernel("scan", 1000, blocks=27, stream=9)
        program.kernel("matmul", 1000)

    assert found(lambda it, _: it.kernel("scan", 1000, blocks=100)) == {}
    assert found(beside) == {}
    assert found(lambda it, _: (it.kernel("sum", 8, blocks=1), it.kernel("matmul", 100))) == {}


@pytest.mark.parametrize(
    "shape, words",
    [
        ({"registers": 200}, "12% theoretical occupancy, limited by 200 registers a thread"),
        ({"shared": 100_000}, "12% theoretical occupancy, limited by 100 kB of shared memory"),
    ],
)
def test_low_occupancy(shape, words):
    (finding,) = found(lambda it, _: it.kernel("stencil", 1000, **shape)).values()
    assert finding["id"] == "low-occupancy" and words in told(finding)


def test_fair_occupancy_and_a_tuned_gemm_are_no_finding():
    assert found(lambda it, _: it.kernel("stencil", 1000, registers=80)) == {}
    assert (
        found(lambda it, _: it.kernel("ampere_fp16_s16816gemm_fp16_128x64", 1000, registers=200))
        == {}
    )


def test_a_matrix_kernel_of_the_users_own_is_judged_but_more_leniently():
    assert list(found(lambda it, _: it.kernel("my_matmul", 1000, registers=200))) == [
        "low-occupancy"
    ]
    assert list(found(lambda it, _: it.kernel("stencil", 1000, registers=128))) == ["low-occupancy"]
    assert found(lambda it, _: it.kernel("my_matmul", 1000, registers=128)) == {}


def test_without_a_device_table_only_the_findings_that_need_it_go():
    def body(program, _):
        program.copy(10_000_000, "Pageable")
        program.kernel("scan", 1000, blocks=4)

    assert {"small-grid", "pageable-copies"} <= set(found(body))
    result = analysis(looped(body, described=False).save())
    ids = {finding["id"] for finding in result["findings"]}
    assert "small-grid" not in ids and "pageable-copies" in ids
    assert "grid sizes and occupancy were not judged" in result["notes"][0]


def test_exposed_communication():
    def reducing(stream):
        return lambda it, _: (
            it.kernel("train", 3000),
            it.kernel(ALL_REDUCE, 1000, 8, stream=stream),
        )

    (finding,) = found(reducing(7)).values()
    assert (finding["id"], finding["saving_ns"]) == ("exposed-communication", 20 * 1_000_000)
    assert found(reducing(9)) == {}


def job(compute, skew=0, skipped=0):
    """Four ranks that meet in an all-reduce. `compute(rank, step)` is a step's time before it."""
    for rank in range(4):
        program = Program(rank=rank, clock=skew * rank)
        for step in program.steps():
            times = [compute(other, step) + 137 * (step * step % 7) for other in range(4)]
            program.kernel("train", times[rank])
            program.kernel(ALL_REDUCE, 100 + max(times) - times[rank])
            program.sync()
            if rank == 1 and step < skipped:
                program.events.clear()
        program.save(f"job/{rank}.json")
    return analysis("job")


@pytest.mark.parametrize("options", [{}, {"skew": 3_000_000}, {"skipped": 3}])
def test_the_straggler_is_named_whatever_the_clocks_and_starts(options):
    result = job(lambda rank, _: 13_000 if rank == 2 else 10_000, **options)
    (finding,) = [it for it in result["findings"] if it["id"] == "straggler"]
    assert result["gpus"][finding["gpus"][0]]["rank"] == 2
    assert "Rank 2 joined last in 20 of 20" in told(finding) and "It computed" in told(finding)
    assert finding["saving_ns"] == 20 * 3_000_000
    assert "It computed for 266 ms, against 206 ms elsewhere." in told(finding)
    assert result["verdict"].startswith("Held back by one GPU. The others wait for Rank 2.")


def test_ranks_that_are_late_by_turns_have_no_straggler():
    result = job(lambda rank, step: 13_000 if rank == step % 4 else 10_000)
    (finding,) = result["findings"]
    assert finding["id"] == "exposed-communication" and sorted(finding["gpus"]) == [0, 1, 2, 3]


def stumbling(slow, on_gpu=False):
    def body(program, step):
        program.kernel("train", 10_000)
        if step in slow and on_gpu:
            program.kernel("rebuild", 30_000)
        program.sync()
        if step in slow and not on_gpu:
            with program.range("checkpoint"):
                program.cpu(30_000)

    return body


@pytest.mark.parametrize("on_gpu, culprit", [(False, "`checkpoint`"), (True, "`rebuild` ran 30")])
def test_slow_steps(on_gpu, culprit):
    finding = found(stumbling({5, 10, 15}, on_gpu))["slow-steps"]
    assert finding["saving_ns"] == pytest.approx(3 * 30_000_000, rel=0.001)
    assert "every 5 steps" in told(finding) and "number 5" in told(finding)
    assert culprit in told(finding)
    assert finding["end_ns"] - finding["start_ns"] == pytest.approx(40_000_000, rel=0.001)


def test_warm_up_and_ordinary_jitter_are_not_slow_steps():
    assert found(stumbling({0, 1})) == {}
    assert found(stumbling(()), 100, jitter=0.3) == {}
