"""A verdict, its breakdown and its findings agree, and each finding's window holds what it names."""

import random
import re
import shlex

import pytest
from harness import TRACES, stats, warplight
from timelines import ALL_REDUCE, Program, analysis, findings, looped

OF_THE_CPU = {
    "cpu-bound",
    "launch-bound",
    "sync-in-loop",
    "allocation-in-loop",
    "slow-calls",
    "slow-steps",
}
OF_COPIES = {"pageable-copies", "exposed-copies", "tiny-copies", "device-copies", "page-migrations"}
# For each headline, its part of the breakdown and the findings that can explain it.
HEADLINES = {
    "Held back by the CPU": ("cpu_ns", OF_THE_CPU),
    "Held back by synchronisation": ("synchronization_ns", {"sync-in-loop", "slow-calls"}),
    "Held back by allocation": ("allocation_ns", {"allocation-in-loop", "slow-calls"}),
    "Held back by waits between streams": ("stream_wait_ns", {"stream-waits"}),
    "Held back by launches": (
        "launch_latency_ns",
        {"launch-bound", "launch-gaps", "slow-calls", "sync-in-loop"},
    ),
    "Held back by communication": ("communication_exposed_ns", {"exposed-communication"}),
    "Held back by copies": ("copies_ns", OF_COPIES),
    "Often idle": ("unknown_ns", None),
}
# The part of the breakdown that a finding's saving comes out of.
SOURCES = dict.fromkeys(OF_THE_CPU - {"slow-steps"} | {"launch-gaps"}, "idle_ns") | {
    "cpu-bound": "cpu_ns",
    "stream-waits": "stream_wait_ns",
    "exposed-communication": "communication_exposed_ns",
    "pageable-copies": "copies_ns",
    "exposed-copies": "copies_ns",
    "device-copies": "copies_ns",
}
REAL = (
    sorted(
        path.name for path in TRACES.glob("*") if re.search(r"\.(gz|sqlite)$|rtx|ranks", path.name)
    )
    if TRACES
    else ["none"]
)


def judged(gpu):
    stretch = gpu["steps"]["steady"] if gpu["steps"] else gpu
    return stretch["breakdown"] | stretch["idle"] | {"span_ns": stretch["span_ns"]}


def assert_agreement(trace):
    found = analysis(trace)
    headline, times = found["verdict"].split(". ")[0], [judged(gpu) for gpu in found["gpus"]]
    if headline in ("No GPU work", "Too little to judge"):
        assert found["findings"] == []
        return
    total = {key: sum(it[key] for it in times) for key in times[0]}
    compute = (total["compute_ns"] + total["communication_overlapped_ns"]) / total["span_ns"]
    stated = float(re.search(r"runs? compute kernels ([\d.]+)%", found["verdict"])[1])
    assert abs(stated - 100 * compute) <= 0.5
    largest = max(total[key] for key, _ in HEADLINES.values())
    if headline in HEADLINES:
        key, kinds = HEADLINES[headline]
        assert compute < 0.8 and total[key] == largest
        assert kinds is None or kinds & {finding["id"] for finding in found["findings"]}
    elif headline == "No single cause":
        assert largest < 0.15 * total["span_ns"], found["verdict"]
    else:
        assert headline == "Held back by one GPU" or (headline, compute >= 0.8) == (
            "Bound by kernels",
            True,
        )
    if "mostly" in found["verdict"]:
        assert max(total[key] for key in found["gpus"][0]["idle"]) > total["idle_ns"] / 2
    for finding in found["findings"]:
        own, steps = times[finding["gpus"][0]], found["gpus"][finding["gpus"][0]]["steps"]
        assert finding["saving_ns"] <= own[SOURCES.get(finding["id"], "span_ns")] + 1, finding
        assert abs(finding["saving_percent"] - 100 * finding["saving_ns"] / own["span_ns"]) < 0.01
        each = steps and pytest.approx(
            finding["saving_ns"] / (steps["count"] - steps["warm_up"]), abs=1
        )
        assert finding["saving_per_step_ns"] == each


def generated(seed):
    """A loop of a few random parts, each of a random size."""
    chance = random.Random(seed)

    def phase(program, size):
        with program.range("load"):
            program.cpu(size)

    def device_copy(program, size):
        name, call = "Memcpy DtoD (Device -> Device)", program.call("cudaMemcpyAsync")
        program.work("gpu_memcpy", name, size, call, bytes=size * 500_000)

    def late(program, size):
        program.call("cudaStreamWaitEvent")
        program.free[7] = max(program.free.get(7, 0), program.now) + size
        program.kernel("waiting", 50)

    parts = [
        phase,
        device_copy,
        late,
        lambda it, size: it.kernel("gemm", size),
        lambda it, size: it.kernel(ALL_REDUCE, size),
        lambda it, size: [(it.cpu(30), it.kernel("small", 5)) for _ in range(size // 100)],
        lambda it, size: it.graph([1] * (size // 20)),
        lambda it, size: it.copy(size * 10_000, "Pageable"),
        lambda it, size: it.copy(size * 10_000, to_host=True),
        lambda it, size: it.call("cudaMalloc", size),
        lambda it, _: it.sync(),
    ]
    chosen = [
        (part, chance.randint(100, 3000)) for part in chance.choices(parts, k=chance.randint(1, 5))
    ]

    def body(program, _):
        for part, size in chosen:
            part(program, size)
        program.kernel("update", 100)

    return looped(body, 8, chance.choice(["step {}", None]), jitter=0.05, seed=seed).save()


@pytest.mark.parametrize("seeds", [range(start, start + 25) for start in range(0, 100, 25)])
def test_generated_traces_agree(seeds):
    for seed in seeds:
        print(seed)
        assert_agreement(generated(seed))


@pytest.mark.real_traces
@pytest.mark.parametrize("name", REAL)
def test_real_traces_agree(name):
    assert_agreement(TRACES / name)


def pattern(name):
    """Matches the names that were folded or shortened into this one."""
    parts = [re.escape(part) for part in re.split(r"…|(?<![A-Za-z])N(?![A-Za-z])", name)]
    return re.compile(".*".join(parts))


@pytest.mark.real_traces
@pytest.mark.parametrize("name", REAL)
def test_the_window_of_each_finding_holds_what_it_names(name):
    windows = re.findall(r"see +warplight view (.*)", warplight("analyze", TRACES / name).stdout)
    for finding, window in zip(analysis(TRACES / name)["findings"], windows, strict=True):
        columns = {
            "nvtx_sum": "Range",
            "cuda_api_sum": "Name",
            "cuda_gpu_kern_sum": "Name",
            "cuda_gpu_mem_time_sum": "Operation",
        }
        words = shlex.split(window)
        held = [
            row[column] for summary, column in columns.items() for row in stats(summary, *words)
        ]
        first_line = next((line for line in finding["evidence"] if "`" in line), "")
        # A line may list several places, of which the window shows the first.
        named = re.findall("`([^`]*)`", finding["title"] + first_line.split("`, ")[0] + "`")
        for each in named:
            assert any(pattern(each).search(it) for it in held), (finding["id"], each)
        assert held


def test_graphs_are_not_suggested_where_they_run_even_if_the_trace_does_not_mark_their_kernels():
    def body(program, _):
        correlation = program.call("cudaGraphLaunch")
        for _ in range(100):
            program.work("kernel", "node", 1, correlation)
        for _ in range(20):
            program.cpu(30)
            program.kernel("loose", 5)

    found = findings(looped(body).save())
    assert "outside the program's graphs" in found["launch-bound"]["advice"]
    assert not any("apture" in finding["advice"] for finding in found.values())


@pytest.mark.parametrize(("stream", "shares"), [(7, True), (9, False)])
def test_communication_on_the_compute_stream_is_pointed_out(stream, shares):
    program = Program()
    for _ in program.steps():
        program.kernel("gemm", 1000)
        program.wait(stream, on=7)
        program.kernel(ALL_REDUCE, 1000, stream=stream)
        program.wait(7, on=stream)
    evidence = findings(program.save())["exposed-communication"]["evidence"]
    assert ("same stream" in evidence[-1]) == shares


def test_a_sync_gives_its_copys_direction_and_size_and_its_saving_for_a_step_first():
    def body(program, _):
        program.kernel("gemm", 1000)
        program.copy(4, "Pageable", to_host=True)
        program.cpu(500)

    trace = looped(body).save()
    assert "Device-to-Host copy of 4 bytes" in findings(trace)["sync-in-loop"]["evidence"][0]
    assert re.search(r"ahead: up to \d+ µs a step \(3\d%\)", warplight("analyze", trace).stdout)
