"""What the machine has, asked without warplight."""

import importlib.metadata
import os
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass

from .errors import CaseError, NotPossible
from .process import Command
from .rig import PROGRAMS, Rig
from .toolchain import cupti, nvcc


@dataclass
class Gpu:
    name: str
    major: int
    minor: int
    memory_bytes: int

    def __str__(self) -> str:
        return f"{self.name} ({self.major}.{self.minor}, {self.memory_bytes / 1e9:.0f} GB)"


def gpus(rig: Rig) -> list[Gpu]:
    """The visible GPUs. The program that lists them runs on, and so keeps the driver started."""
    if "gpus" not in rig.background:
        rig.start_in_background("gpus", [sys.executable, PROGRAMS / "list_gpus.py"])
    return [Gpu(**gpu) for gpu in rig.await_facts(rig.background["gpus"], 1)["gpus"]]


def need_two_gpus(rig: Rig) -> None:
    if len(gpus(rig)) < 2:
        raise NotPossible("it needs a second GPU")


def need_bf16(rig: Rig) -> None:
    first = gpus(rig)[0]
    if first.major < 8:
        raise NotPossible(f"{first} has no bf16 tensor cores")


def need_memory(rig: Rig, gigabytes: float) -> None:
    first = gpus(rig)[0]
    if first.memory_bytes < gigabytes * 1e9:
        raise NotPossible(f"it needs {gigabytes} GB on the GPU, which is {first}")


def describe_machine(rig: Rig, machine: dict[str, str]) -> None:
    """Fills in what it can. What is missing fails the cases that need it."""

    def printed(command: Command, containing: str = "") -> str:
        lines = rig.run(command).stdout.splitlines()
        return "; ".join(line for line in lines if containing in line)

    query = ["nvidia-smi", "--query-gpu=driver_version,persistence_mode", "--format=csv,noheader"]
    probes: dict[str, Callable[[], str]] = {
        "warplight": lambda: printed([rig.warplight, "--version"]),
        "system": lambda: f"{platform.platform()}, {len(os.sched_getaffinity(0))} cores",
        "Python": lambda: f"{platform.python_version()}, {sys.executable}",
        "torch": lambda: importlib.metadata.version("torch"),
        "GPUs": lambda: "; ".join(str(gpu) for gpu in gpus(rig)),
        "driver, persistence mode": lambda: printed(query),
        "nvcc": lambda: printed([nvcc(), "--version"], "release"),
        "CUPTI for the test programs": lambda: str(cupti().library),
    }
    for name, probe in probes.items():
        try:
            machine[name] = probe()
        except (CaseError, importlib.metadata.PackageNotFoundError) as error:
            machine[name] = f"unknown: {str(error).strip().splitlines()[-1]}"
