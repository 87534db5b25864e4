"""GPU work is put down to the lines that launched it."""

from .profilers import Report, under_warplight
from .programs import python_program
from .results import Result
from .rig import Rig


def _check_lines(result: Result, report: Report) -> dict[str, int]:
    """Gives the count of GPU operations on each line that the program has named."""
    rows = report.stats("gpu_line_sum")
    counts = {int(row["Line"]): int(row["Instances"]) for row in rows if row["Line"]}
    others = [row["File"] + row["Function"] for row in rows if not row["File"].endswith("lines.py")]
    result.expect_equal("work with no line of the program", others, [])
    problems = [problem for it in report.processes for problem in it.get("stack_problems", [])]
    result.expect_equal("problems with stacks", problems, [])
    facts = report.output.facts
    found = {name: counts.get(line, 0) for name, line in facts["lines"].items()}
    for name, count in found.items():
        result.expect_between(f"operations a step on {name}", count / facts["steps"], 1, 100)
    return found


def _check_frames(result: Result, report: Report, wanted: list[str]) -> None:
    path = report.folder.with_suffix(".folded")
    report.rig.run([report.rig.warplight, "export", "-t", "folded", "-o", path, report.folder])
    stacks = path.read_text()
    result.expect_equal("frames that are missing", [it for it in wanted if it not in stacks], [])


def pytorch(rig: Rig, result: Result) -> None:
    report = under_warplight(rig, result.name, python_program(rig, "lines.py", "pytorch"))
    _check_lines(result, report)
    _check_frames(result, report, ["Linear", "aten::addmm", "AddmmBackward0"])
    sampled = [row for row in report.stats("cpu_line_sum") if row["File"].endswith("lines.py")]
    result.expect(bool(sampled), "no sample has a line of the program")


def cupy(rig: Rig, result: Result) -> None:
    report = under_warplight(rig, result.name, python_program(rig, "lines.py", "cupy", "cupy"))
    counts = _check_lines(result, report)
    result.expect_equal("kernels of the sine", counts["sine"], report.output.facts["steps"])


def graph(rig: Rig, result: Result) -> None:
    command = python_program(rig, "lines.py", "graph")
    report = under_warplight(rig, result.name, command, "-c", "cudaProfilerApi")
    steps = report.output.facts["steps"]
    result.expect_equal("nodes", _check_lines(result, report), {"add": steps, "negate": steps})
    ranges = {row["Range"]: int(row["Total GPU Ops"]) for row in report.stats("nvtx_gpu_proj_sum")}
    result.expect_equal("work in the capture's ranges", ranges, {":first": steps, ":second": steps})
