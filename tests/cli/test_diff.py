"""`warplight diff`."""

import json

import pytest
from harness import TRACES, warplight
from timelines import ALL_REDUCE, Program, looped

USUAL = {"matmul": 2000, "softmax": 500, "norm": 300, "old": 200}


def training(name, kernels=USUAL, count=30, step="step {}", warm_up=0, load=100, **options):
    def body(program, number):
        with program.range("load"):
            program.cpu(load)
        with program.range("forward"):
            for kernel, length in kernels.items():
                program.kernel(kernel, length)
        if number == 0 and warm_up:
            program.kernel("autotune", warm_up)
        program.sync()

    return looped(body, count, step, **options).save(name)


def diff(*words):
    return json.loads(warplight("diff", "--json", *words).stdout)


def changes(rows):
    return {row["name"]: row["change"] for row in rows}


def test_slower_faster_appeared_and_vanished_by_kernel_and_range():
    after = {"matmul": 2600, "softmax": 250, "norm": 300, "new": 100}
    pair = training("a.json", jitter=0.05), training("b.json", after, load=50, jitter=0.05, seed=2)
    found = diff(*pair)
    assert list(changes(found["kernels"]).items()) == [
        ("matmul", "slower"),
        ("softmax", "faster"),
        ("old", "vanished"),
        ("new", "appeared"),
        ("norm", "same"),
    ]
    assert changes(found["ranges_gpu"]) == {"step N": "slower", "forward": "slower"}
    assert changes(found["ranges_cpu"]) == {"step N": "slower", "load": "faster", "forward": "same"}
    printed = warplight("diff", *pair).stdout
    assert printed.startswith("Step time rose by") and "norm" not in printed
    assert "norm" in warplight("diff", "--all", *pair).stdout


def test_runs_of_different_length_and_warm_up_are_compared_by_the_step():
    pair = training("a.json", count=10), training("b.json", count=40, warm_up=90_000)
    found = diff("--fail-above", "1", *pair)
    assert (found["per"], found["after"]["steps"], found["after"]["warm_up"]) == ("step", 40, 1)
    assert found["gpu_time"]["before_ns"] == found["gpu_time"]["after_ns"] == 3_000_000
    assert changes(found["kernels"]) == dict.fromkeys(USUAL, "same")
    assert found["after"]["outside_steps_ns"] == 93_000_000
    whole = diff("--whole", *pair)
    assert (
        whole["gpu_time"]["percent"] == 600 and changes(whole["kernels"])["autotune"] == "appeared"
    )


@pytest.mark.parametrize("step", ["step {}", None])
def test_the_same_shift_is_a_change_in_quiet_runs_and_noise_in_loud_ones(step):
    def verdict(jitter):
        before = training("a.json", {"k": 1000}, step=step, jitter=jitter)
        after = training("b.json", {"k": 1050}, step=step, jitter=jitter)
        found = diff(before, after)
        assert found["kernels"][0]["change"] == found["gpu_time"]["change"]
        return found["gpu_time"]["change"]

    assert (verdict(0.01), verdict(0.4)) == ("slower", "same")


def test_a_grid_that_serves_two_sizes_of_problem_is_not_noisy():
    def attention(name, scale):
        return looped(lambda it, step: it.kernel("k", scale * (1, 9)[step % 2]), name=None).save(
            name
        )

    found = diff(attention("a.json", 1000), attention("b.json", 1100))
    assert found["kernels"][0]["change"] == found["gpu_time"]["change"] == "slower"


@pytest.mark.parametrize("step, short", [("ProfilerStep#{}", 1), ("train", 2)])
def test_a_run_too_short_to_show_its_step_takes_the_others(step, short):
    pair = training("a.json", count=short, step=step), training("b.json", count=8, step=step)
    for runs in (pair, pair[::-1]):
        found = diff(*runs)
        assert (found["per"], found["gpu_time"]["percent"]) == ("step", 0)


def test_steps_of_different_names_compare_with_a_word():
    found = diff(
        training("a.json", count=8, step="ProfilerStep#{}"), training("b.json", step="iter")
    )
    assert (found["per"], found["gpu_time"]["percent"]) == ("step", 0)
    assert found["notes"] == ["A step is `ProfilerStep#N` before and `iter` after."]


def test_a_rise_outside_the_steady_steps_gets_a_word():
    before = training("a.json")
    (note,) = diff(before, training("b.json", warm_up=90_000))["notes"]
    assert "rose by 93.0 ms, and that of `autotune` by 90.0 ms" in note
    assert diff(before, training("b.json", warm_up=1000))["notes"] == []


def test_two_runs_are_not_taken_for_two_ranks_of_one():
    def run(name, clock):
        program = Program(clock=clock, rank=int(clock > 0))
        for step in program.steps():
            program.kernel(ALL_REDUCE, 1000 + 97 * step * step)
        return program.save(name)

    done = warplight("diff", "--json", "--to", "0.02", run("a.json", 0), run("b.json", 9000))
    assert done.stderr == "" and json.loads(done.stdout)["gpu_time"]["percent"] == 0


def test_pytorchs_long_kernel_names_keep_the_word_that_tells_them_apart():
    name = "void at::native::elementwise_kernel<128, 2, " + "std::array<char*, 3>, " * 9
    name += "at::native::Wrap<at::native::MulFunctor<float> > >(int)"
    printed = warplight("diff", training("a.json"), training("b.json", USUAL | {name: 900})).stdout
    assert "MulFunctor: elementwise_kernel<128, 2," in printed


def test_reruns_of_a_noisy_program_show_hardly_any_change():
    kernels = {f"kernel{number}": 100 + number for number in range(200)}
    runs = [training(f"{seed}.json", kernels, 12, jitter=0.3, seed=seed) for seed in (1, 2)]
    assert sum(row["change"] != "same" for row in diff(*runs)["kernels"]) <= 2


def test_without_steps_whole_runs_are_compared_with_a_word():
    bare = looped(lambda it, _: it.kernel("matmul", 2000), name=None).save()
    found = diff(bare, training("b.json"))
    assert found["per"] == "run" and "whole runs are compared" in found["notes"][0]


def test_whole_runs_of_different_length_get_a_figure_for_as_many_launches():
    def bare(name, count, length):
        return looped(lambda it, _: it.kernel("matmul", length), count, None).save(name)

    before = bare("a.json", 10, 1000)
    note = diff(before, bare("b.json", 30, 1100))["notes"][-1]
    assert "3.00 times as often" in note and "changes by +10.0%" in note
    assert len(diff(before, bare("b.json", 10, 1100))["notes"]) == 1


def test_fail_above_fails_only_on_a_greater_rise():
    before, after = training("a.json", {"k": 1000}), training("b.json", {"k": 1100})
    gpu_time = "--fail-on", "gpu-time"
    for limit in ("10", "10.5%"):
        warplight("diff", "--fail-above", limit, *gpu_time, before, after)
    warplight("diff", "--fail-above", "0", after, before)
    warplight("diff", before, after)
    failed = warplight("diff", "--json", "--fail-above", "9.9", *gpu_time, before, after, status=1)
    assert "rose by 10.00%, more than the 9.9% allowed" in failed.stderr
    assert json.loads(failed.stdout)["gpu_time"]["percent"] == 10


def test_a_run_that_recorded_nothing_does_not_pass_for_a_fast_one():
    done = warplight("diff", training("a.json"), Program().save("b.json"), status=1)
    assert "b.json has no GPU work" in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    "words", ["a", "a b c", "--fail-above nan a b", "--fail-above=-1 a b", "--json --markdown a b"]
)
def test_bad_usage(words):
    warplight("diff", *words.split(), status=2)


def test_flags_may_stand_between_the_inputs():
    trace = training("a.json")
    assert json.loads(warplight("diff", trace, "--json", trace).stdout)["per"] == "step"


def test_a_name_stays_inside_its_markdown_cell():
    name = "a|b `x` <img> @all\n# c"
    pair = training("a.json"), training("b.json", USUAL | {name: 900})
    lines = warplight("diff", "--markdown", *pair).stdout.splitlines()
    (row,) = [line for line in lines if "@all" in line]
    assert row.startswith(r"| ` a\|b 'x' <img> @all\n# c ` | appeared | - | 900 µs |")


@pytest.mark.real_traces
def test_a_real_pair_differs_in_idle_time_and_not_in_its_largest_kernel():
    found = diff(*(TRACES / f"training-2gpu-{run}.sqlite" for run in ("before", "after")))
    assert found["per"] == "run" and found["elapsed"]["change"] == "same"
    assert found["after"]["breakdown"]["idle_ns"] > 1.5 * found["before"]["breakdown"]["idle_ns"]
    (attention, *_) = sorted(found["kernels"], key=lambda row: -row["before_ns"])
    before, after = (
        attention[f"{run}_ns"] / attention[f"{run}_count"] for run in ("before", "after")
    )
    assert "flash_fwd_kernel" in attention["name"] and after == pytest.approx(before, rel=0.01)
