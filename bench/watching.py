"""Memory and health: what sampling NVML costs, and a summary of many allocations."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from .rig import ROOT, TOOLS, WARPLIGHT, Figure, profile, run, standin

GPUS = 8
SECONDS = 20
ALLOCATIONS = 5_000_000


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((it / "schedstat").read_text().split()[0]) for it in threads) / 1e9


def share_of_a_core(*flags: str) -> float:
    """That of the launcher and its sampler of GPUs together, while the program sleeps."""
    workload, variables = standin()
    variables = variables | {"STANDIN_DEVICES": str(GPUS), "STANDIN_NVML_TRACE": "inits"}
    variables["LD_LIBRARY_PATH"] += f":{Path.cwd()}"
    ops = [op for gpu in range(GPUS) for op in (f"device,{gpu}", "kernel,k,1,1000")]
    command = [str(WARPLIGHT), "profile", "-o", "run", "-f", "true", "-s", "none", *flags]
    command += [str(workload), *ops, f"sleep,{1000 * (SECONDS + 4)}"]
    Path("inits").write_text("")
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL) as launcher:
        time.sleep(3)
        pids = [launcher.pid, *map(int, Path("inits").read_text().split())]
        before = sum(map(cpu_seconds, pids))
        time.sleep(SECONDS)
        return (sum(map(cpu_seconds, pids)) - before) / SECONDS


def measure() -> Iterator[Figure]:
    source, headers = ROOT / "tests/cli/programs/nvml.c", TOOLS / "nvml/include"
    run("cc", "-O2", "-shared", "-fPIC", "-isystem", headers, source, "-o", "libnvidia-ml.so.1")
    share = 100 * (share_of_a_core() - share_of_a_core("--gpu-metrics-devices", "none"))
    yield Figure(f"Sampling {GPUS} GPUs", f"{share:.2f}% of a core", "under 0.5%", share < 0.5)

    workload, variables = standin()
    ops = f"repeat,{ALLOCATIONS // 1000} repeat,1000 alloc,4096 join repeat,1000 free join join"
    profile("--gpu-metrics-devices", "none", workload, *ops.split(), "alloc,9000000", env=variables)
    for summary in ("memory_sum", "memory_line_sum"):
        ran = run(WARPLIGHT, "stats", "-r", summary, "run")
        yield Figure(
            f"`{summary}` of {2 * ALLOCATIONS:,} events",
            f"{ran.seconds:.1f} s, {ran.peak_mb:.0f} MB",
            "5 s, 512 MB",
            ran.seconds < 5 and ran.peak_mb < 512,
        )
