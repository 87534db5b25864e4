"""Are counts and times right? CUDA events and torch.profiler are the references."""

from .errors import NotPossible
from .machine import need_two_gpus
from .process import Command
from .profilers import GpuWork, Report, report_named, under_torch_profiler, under_warplight
from .programs import python_program, timeline, timeline_in_python
from .results import Result
from .rig import Rig

# Events also span the gaps between kernels, so the kernels may add up to a little less.
EVENT_SHARE = (0.90, 1.01)
# Two runs differ in clock speed and cache state, and short kernels most of all.
BETWEEN_RUNS = 0.25
SHORTEST_COMPARED_NS = 50_000


def compare_with_events(result: Result, report: Report) -> None:
    facts = report.output.facts
    kernels = report.timeline.named(facts["kernel"])
    result.expect_equal("spinning kernels", len(kernels), facts["launches"])
    timed_ns = sum(kernel.duration_ns for kernel in kernels[-facts["timed"] :])
    result.expect_between("their time / CUDA events", timed_ns / facts["event_ns"], *EVENT_SHARE)


def compare_counts(result: Result, ours: GpuWork, theirs: GpuWork) -> None:
    result.expect_equal("kernels", ours.count(), theirs.count())
    result.expect_equal("copies", ours.copies, theirs.copies)
    result.expect_equal("memsets", ours.memsets, theirs.memsets)
    for name in sorted(ours.kernels.keys() ^ theirs.kernels.keys()):
        seen_by = "warplight" if name in ours.kernels else "torch.profiler"
        result.failures.append(f"only {seen_by} saw {name}")
    for name in sorted(ours.kernels.keys() & theirs.kernels.keys()):
        our, their = ours.kernels[name].count, theirs.kernels[name].count
        result.expect(our == their, f"warplight has {our} and torch.profiler {their} of {name}")


def compare_with_torch(result: Result, ours: GpuWork, theirs: GpuWork) -> None:
    compare_counts(result, ours, theirs)
    differences = [0.0]
    for name in sorted(ours.kernels.keys() & theirs.kernels.keys()):
        our, their = ours.kernels[name].median_ns, theirs.kernels[name].median_ns
        if their >= SHORTEST_COMPARED_NS:
            differences.append(abs(our / their - 1))
            result.expect(
                differences[-1] <= BETWEEN_RUNS,
                f"the median is {our:.0f} ns, and {their:.0f} ns for torch.profiler, of {name}",
            )
    result.figures["largest difference from torch.profiler in a median"] = f"{max(differences):.1%}"


def check(rig: Rig, result: Result, command: Command) -> Report:
    report = under_warplight(rig, result.name, command, "--require", "cuda")
    result.expect_equal("losses", report.losses(), {})
    compare_with_events(result, report)
    compare_with_torch(result, report.work, under_torch_profiler(rig, command))
    return report


def cuda_cpp(rig: Rig, result: Result) -> None:
    report = under_warplight(rig, result.name, timeline(rig, "streams"), "--require", "cuda")
    result.expect_equal("losses", report.losses(), {})
    result.expect_equal("problems", report.problems(), [])
    compare_with_events(result, report)
    sizes = {row["Operation"]: row["Total (MB)"] for row in report.stats("cuda_gpu_mem_size_sum")}
    uploaded = float(sizes.get("[CUDA memcpy Host-to-Device]", 0))
    result.expect_equal("MB uploaded", uploaded, report.output.facts["uploaded_bytes"] / 1e6)
    calls = report.stats("cuda_api_sum")
    launches = sum(int(row["Num Calls"]) for row in calls if "cudaLaunchKernel" in row["Name"])
    result.expect_equal("runtime launch calls", launches, report.work.count())


def cuda_cpp_against_torch(rig: Rig, result: Result) -> None:
    ours = under_warplight(rig, result.name, timeline(rig, "streams"), "--require", "cuda")
    theirs = under_torch_profiler(rig, timeline_in_python(rig, "streams"))
    compare_with_torch(result, ours.work, theirs)


def peer_copies(rig: Rig, result: Result) -> None:
    need_two_gpus(rig)
    report = under_warplight(rig, result.name, timeline(rig, "peer"))
    facts = report.output.facts
    if not facts["direct"]:
        raise NotPossible("the first two GPUs have no peer access")
    rows = [it for it in report.stats("cuda_gpu_mem_size_sum") if "Peer-to-Peer" in it["Operation"]]
    result.expect_equal("copies", sum(int(row["Count"]) for row in rows), facts["copies"])
    result.expect_equal("MB", sum(float(row["Total (MB)"]) for row in rows), facts["bytes"] / 1e6)
    result.expect_equal("losses", report.losses(), {})


def pytorch(rig: Rig, result: Result) -> None:
    report = check(rig, result, python_program(rig, "frameworks.py", "pytorch"))
    result.expect_equal(
        "NVTX steps", report.range_counts().get(":step"), report.output.facts["steps"]
    )


def cupy(rig: Rig, result: Result) -> None:
    check(rig, result, python_program(rig, "frameworks.py", "cupy", optional="cupy"))


def triton(rig: Rig, result: Result) -> None:
    check(rig, result, python_program(rig, "frameworks.py", "triton", optional="triton"))


def graphs(rig: Rig, result: Result) -> None:
    check(rig, result, python_program(rig, "frameworks.py", "graphs"))


def whole_graphs(rig: Rig, result: Result) -> None:
    for trace in ("node", "graph"):
        report = under_warplight(rig, trace, timeline(rig, "graph"), "--cuda-graph-trace", trace)
        nodes = report.output.facts["node_launches"] if trace == "node" else 0
        result.expect_equal(f"{trace}: node kernels", report.work.count("graph_node"), nodes)
        rows = report.stats("cuda_gpu_trace")
        expected_rows = nodes if trace == "node" else report.output.facts["graph_launches"]
        result.expect_equal(f"{trace}: rows of GPU work", len(rows), expected_rows)
        result.expect_equal(f"{trace}: losses", report.losses(), {})


def demo(rig: Rig, result: Result) -> None:
    output = rig.run([rig.warplight, "demo", "-o", "demo"])
    report = report_named(rig, "demo", output)
    result.figures["kernels"] = report.work.count()
    result.expect(report.work.total_ns() > 0, f"no kernel was recorded:\n{output.stderr}")
    result.expect(bool(report.stats("nvtx_sum")), "no NVTX range was recorded")
    result.expect_equal("losses", report.losses(), {})
