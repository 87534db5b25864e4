"""Runs a program under warplight or torch.profiler, and reads what each recorded."""

import csv
import ctypes
import json
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from .errors import CaseError, CommandFailed
from .process import Command, Output
from .rig import Environment, Rig
from .timeline import Timeline, read_timeline

WARPLIGHT_FAILED = 125
TORCH_TRACE = "torch-trace.json"


@dataclass
class KernelTimes:
    count: int
    total_ns: float
    median_ns: float


@dataclass
class GpuWork:
    kernels: dict[str, KernelTimes]
    copies: int
    memsets: int

    def count(self, name_part: str = "") -> int:
        return sum(times.count for name, times in self.kernels.items() if name_part in name)

    def total_ns(self, name_part: str = "") -> float:
        return sum(times.total_ns for name, times in self.kernels.items() if name_part in name)


@cache
def demangle(name: str) -> str:
    """Spells a name as torch.profiler does, which uses this same function."""
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    text = function(name.encode(), None, None, None) if name.startswith("_Z") else None
    return str(text.decode()) if text else name


@dataclass
class Report:
    rig: Rig
    folder: Path
    output: Output

    def stats(self, summary: str) -> list[dict[str, str]]:
        command: Command = [self.rig.warplight, "stats", "-r", summary, "-f", "csv", self.folder]
        return list(csv.DictReader(self.rig.run(command).stdout.splitlines()))

    def range_counts(self) -> dict[str, int]:
        """By `domain:name`."""
        return {row["Range"]: int(row["Instances"]) for row in self.stats("nvtx_sum")}

    def analysis(self, *flags: str) -> dict[str, Any]:
        command: Command = [self.rig.warplight, "analyze", "--json", *flags, self.folder]
        return dict(json.loads(self.rig.run(command).stdout))

    @cached_property
    def timeline(self) -> Timeline:
        export = self.folder.with_suffix(".sqlite")
        self.rig.run([self.rig.warplight, "export", "-o", export, self.folder])
        timeline = read_timeline(export)
        export.unlink()
        return timeline

    @cached_property
    def work(self) -> GpuWork:
        kernels = {
            demangle(row["Name"]): KernelTimes(
                int(row["Instances"]), float(row["Total Time (ns)"]), float(row["Med (ns)"])
            )
            for row in self.stats("cuda_gpu_kern_sum:mangled")
        }
        rows = self.stats("cuda_gpu_mem_time_sum")
        copies, memsets = (
            sum(int(row["Count"]) for row in rows if word in row["Operation"])
            for word in ("memcpy", "memset")
        )
        return GpuWork(kernels, copies, memsets)

    @cached_property
    def processes(self) -> list[dict[str, Any]]:
        paths = sorted(self.folder.glob("processes/*.json"))
        if not paths:
            raise CaseError(f"no process was recorded:\n{self.output.last_errors}")
        return [json.loads(path.read_text()) for path in paths]

    def losses(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for process in self.processes:
            total.update(process["losses"])
        return dict(+total)

    def problems(self) -> list[str]:
        return sorted({item["id"] for process in self.processes for item in process["problems"]})


def report_named(rig: Rig, name: str, output: Output) -> Report:
    return Report(rig, rig.folder / f"{name}.warplight", output)


def profile_command(rig: Rig, name: str, command: Command, *flags: str | Path) -> Command:
    return [rig.warplight, "profile", "-o", name, *flags, "--", *command]


def run_watched(
    rig: Rig, whole: Command, program: Command, status: int = 0, env: Environment | None = None
) -> Output:
    """Runs a program under warplight. If it fails, the error says whether it does so alone too."""
    try:
        return rig.run(whole, status=status, env=env)
    except CommandFailed as error:
        if error.status == WARPLIGHT_FAILED:
            raise
        try:
            rig.run(program, status=status)
        except CaseError:
            raise CaseError(f"the test program fails without warplight too: {error}") from error
        raise CaseError(f"the test program fails only under warplight: {error}") from error


def under_warplight(
    rig: Rig,
    name: str,
    command: Command,
    *flags: str | Path,
    status: int = 0,
    env: Environment | None = None,
) -> Report:
    whole = profile_command(rig, name, command, *flags)
    return report_named(rig, name, run_watched(rig, whole, command, status, env))


def read_torch_trace(path: Path) -> GpuWork:
    events = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
    categories = Counter(event.get("cat") for event in events)
    durations = defaultdict(list)
    for event in events:
        if event.get("cat") == "kernel":
            durations[demangle(event["name"])].append(event["dur"] * 1000)
    kernels = {
        name: KernelTimes(len(times), sum(times), statistics.median(times))
        for name, times in durations.items()
    }
    return GpuWork(kernels, categories["gpu_memcpy"], categories["gpu_memset"])


def under_torch_profiler(rig: Rig, command: Command) -> GpuWork:
    rig.run([*command, "--torch-trace", TORCH_TRACE])
    return read_torch_trace(rig.folder / TORCH_TRACE)
