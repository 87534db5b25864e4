"""The peak of memory, running out of it, and what NVML says."""

import os

from .profilers import Report, under_warplight
from .programs import python_program
from .results import Result
from .rig import Rig

HOPPER = 9


def _out_of_memory(rig: Rig, result: Result, library: str) -> None:
    command = python_program(rig, "memory.py", library, library)
    output = rig.run([rig.warplight, "profile", "-o", "run", *command], status=1)
    told = " ".join(output.stderr.partition("error: out of GPU memory")[2].split())
    result.figures["post-mortem"] = told
    line = f"memory.py:{output.facts['line']}"
    wanted = ["could not allocate", f"at {line}", f"{line}, in ", "pool", "free, of"]
    result.expect_equal("words that are missing", [it for it in wanted if it not in told], [])


def out_of_memory_in_pytorch(rig: Rig, result: Result) -> None:
    _out_of_memory(rig, result, "torch")


def out_of_memory_in_cupy(rig: Rig, result: Result) -> None:
    _out_of_memory(rig, result, "cupy")


def peak(rig: Rig, result: Result) -> None:
    for expandable in (False, True):
        flags = ("-e", f"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:{expandable}")
        command = python_program(rig, "memory.py", "peak")
        report = under_warplight(rig, f"peak-{expandable}", command, *flags)
        (row,) = report.stats("memory_sum")
        ratio = float(row["Peak (MB)"]) * 1e6 / report.output.facts["reserved"]
        result.expect_between(f"peak / PyTorch's, expandable {expandable}", ratio, 0.999, 1.1)


def _highest(report: Report) -> dict[str, float]:
    return {row["Metric"]: float(row["Max"]) for row in report.stats("gpu_metric_sum")}


def health(rig: Rig, result: Result) -> None:
    report = under_warplight(rig, result.name, python_program(rig, "memory.py", "load"))
    highest, facts = _highest(report), report.output.facts
    result.figures |= {"highest values": highest, "user": os.geteuid()}
    result.figures["joules a step"] = report.analysis()["gpus"][0]["joules_per_step"]
    result.expect("power" in highest and "sm_clock" in highest, "power or clocks are missing")
    if facts["watts"]:
        ratio = highest.get("power", 0) / facts["watts"]
        result.expect_between("power / nvidia-smi's", ratio, 0.8, 1.3)
    if facts["major"] >= HOPPER:
        result.figures["activity can be read"] = "sm_active" in highest
        if "sm_active" in highest:
            result.expect_between("SMs active (%)", highest["sm_active"], 60, 100)
