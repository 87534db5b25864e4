"""`with warplight.profile()` in a process whose CUDA is already running."""

import json
from pathlib import Path

from .programs import python_program
from .results import Result
from .rig import Rig

PACKAGE = Path(__file__).resolve().parents[3] / "python"


def _compare(rig: Rig, result: Result, library: str) -> None:
    command = python_program(rig, "block.py", library, library)
    env = {"PYTHONPATH": str(PACKAGE), "WARPLIGHT_BINARY": str(rig.warplight)}
    counts = []
    for name in ("theirs.json", "ours.warplight"):
        rig.run([*command, name], env=env)
        words = ["stats", "-f", "json", "-r", "cuda_gpu_kern_sum:base", name]
        rows = json.loads(rig.run([rig.warplight, *words]).stdout)
        counts.append({row["Name"]: row["Instances"] for row in rows})
    result.expect(bool(counts[0]), "torch.profiler saw no kernel")
    result.expect_equal("kernels of the second block", counts[1], counts[0])


def pytorch(rig: Rig, result: Result) -> None:
    _compare(rig, result, "torch")


def cupy(rig: Rig, result: Result) -> None:
    _compare(rig, result, "cupy")
