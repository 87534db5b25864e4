"""Saves raw activity buffers, for replay on machines without a GPU."""

import json
from pathlib import Path

from .process import Command, Facts
from .profilers import Report, under_warplight
from .programs import built, python_program, timeline
from .results import Result
from .rig import Rig


def through_shim(rig: Rig, base: Path, command: Command, *flags: str) -> tuple[Report, Facts]:
    """Records with the shim as CUPTI. Gives the report, and what the shim counted."""
    options: Command = ("--require", "cuda", "--cupti", built(rig, "shim.so"), *flags)
    report = under_warplight(rig, base.name, command, *options, env={"SHIM_FIXTURE": str(base)})
    return report, json.loads(base.with_suffix(".json").read_text())


def save(rig: Rig, result: Result, name: str, command: Command, *flags: str) -> None:
    base = rig.fixtures / name
    report, saved = through_shim(rig, base, command, *flags)
    work = report.work
    result.figures[f"{name}: bytes"] = base.with_suffix(".buffers").stat().st_size
    if saved["truncated"]:
        result.figures[f"{name}: truncated"] = True
        result.expect_between(f"{name}: kernels saved", saved["kernels"], 1, work.count())
        return
    result.expect_equal(f"{name}: kernels", work.count(), saved["kernels"])
    result.expect_equal(f"{name}: kernel time (ns)", work.total_ns(), saved["kernel_ns"])
    result.expect_equal(f"{name}: copies", work.copies, saved["memcpys"])
    result.expect_equal(f"{name}: memsets", work.memsets, saved["memsets"])


def of_cuda_cpp(rig: Rig, result: Result) -> None:
    save(rig, result, "streams", timeline(rig, "streams"), "--cuda-memory-usage", "true")
    save(rig, result, "graph-nodes", timeline(rig, "graph"))


def of_pytorch(rig: Rig, result: Result) -> None:
    save(rig, result, "pytorch", python_program(rig, "frameworks.py", "pytorch"))
