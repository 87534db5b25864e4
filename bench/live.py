"""Programs that keep running: the cost of waiting armed, the delay of `start`, and a flight
recorder's footprint."""

import contextlib
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .rig import ROOT, TOOLS, WARPLIGHT, Figure, Ran, Word, profile, ranges_program, run

RANGES = 20_000_000
REPEATS = 7
CAP_MB = 200


@contextlib.contextmanager
def start(*command: Word) -> Iterator["subprocess.Popen[str]"]:
    """The programs never end by themselves, so a measurement that fails must end them too."""
    words = [str(word) for word in (WARPLIGHT, *command)]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as launcher:
        try:
            yield launcher
        finally:
            launcher.terminate()


def range_cost() -> Iterator[Figure]:
    command = (ranges_program(), "plain", RANGES)
    attempts: dict[str, Callable[[], Ran]] = {
        "alone": lambda: run(*command),
        "armed": lambda: run(WARPLIGHT, "launch", *command),
        "kept": lambda: profile("--keep-last", "20MB", *command),
        "whole": lambda: profile(*command[:2], RANGES // 4),
    }
    # In turns, so that a noisy moment falls on all of them alike.
    rounds = [
        [attempt().value("ns_per_turn") for attempt in attempts.values()] for _ in range(REPEATS)
    ]
    alone, armed, kept, whole = (statistics.median(column) for column in zip(*rounds, strict=True))
    measured = f"{armed - alone:.1f} ns more ({armed:.1f} against {alone:.1f})"
    yield Figure("An NVTX range, armed and idle", measured, "under 10 ns more", armed - alone < 10)
    yield Figure("In a flight recorder", f"{kept / whole:.2f} times an ordinary recording's cost")


def paced_program() -> Path:
    program = Path("paced").resolve()
    includes = ("-isystem", TOOLS / "cuda-13.0/include")
    run("cc", "-O2", *includes, ROOT / "bench/programs/paced.c", "-o", program, "-ldl")
    return program


def start_delay(program: Path) -> Iterator[Figure]:
    """From the moment before `start` is run to the first range that its window holds."""
    delays, stops = [], []
    with start("launch", program, 1000, 10**9) as launcher:
        assert launcher.stdout and launcher.stdout.readline()
        for _ in range(REPEATS):
            asked = time.time_ns()
            run(WARPLIGHT, "start", "-o", "window", "-f", "true")
            time.sleep(0.3)
            stops.append(run(WARPLIGHT, "stop").seconds * 1000)
            query = "select min(start_ns) from 'window.warplight/ranges/*.parquet' where not cut"
            script = f'import duckdb; print(duckdb.sql("{query}").fetchall()[0][0])'
            first = int(run(TOOLS / "venv/bin/python", "-c", script).stdout)
            delays.append((first - asked) / 1e6)
        run(WARPLIGHT, "shutdown")
    measured = f"{statistics.median(delays):.1f} ms, at worst {max(delays):.1f}"
    yield Figure("`start` takes effect", measured, "within 300 ms", max(delays) < 300)
    yield Figure("`stop`, of a small window", f"{statistics.median(stops):.0f} ms")


def footprint(program: Path) -> Iterator[Figure]:
    """The program reports its peak memory after each tenth of 100 million ranges."""
    shutil.rmtree("run.warplight", ignore_errors=True)
    keep = ("--keep-last", f"{CAP_MB}MB")
    with start("profile", "-o", "run", *keep, program, 0, 10_000_000) as launcher:
        assert launcher.stdout and launcher.stdout.readline()
        memory, disk = [], []
        for _ in range(10):
            memory.append(int(launcher.stdout.readline()) / 1000)
            (log,) = Path("run.warplight/raw").glob("*.log")
            disk.append(max(log.stat().st_size, log.stat().st_blocks * 512) / 1e6)
        looked = run(WARPLIGHT, "now")
        saved = run(WARPLIGHT, "snapshot", "-o", "saved", "-f", "true")
        run(WARPLIGHT, "shutdown")
    what = "A flight recorder after 20 and 100 million ranges"
    flat = memory[-1] < memory[1] + 1
    yield Figure(f"{what}: peak memory", f"{memory[1]:.1f} and {memory[-1]:.1f} MB", "flat", flat)
    measured = f"{disk[1]:.1f} and {disk[-1]:.1f} MB"
    yield Figure(f"{what}: disk", measured, f"{CAP_MB} MB", max(disk) <= CAP_MB)
    yield Figure("`now` on it", f"{looked.seconds * 1000:.0f} ms")
    yield Figure("`snapshot` of it", f"{saved.seconds:.1f} s, in {saved.peak_mb:.0f} MB of memory")


def measure() -> Iterator[Figure]:
    os.environ["WARPLIGHT_SESSIONS"] = os.getcwd()
    yield from range_cost()
    program = paced_program()
    yield from start_delay(program)
    yield from footprint(program)
