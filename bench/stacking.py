"""Stacks at launches, and the sampler beside py-spy, which `scripts/test-system` installs."""

import re
from collections.abc import Iterator
from pathlib import Path

from .rig import ROOT, TOOLS, WARPLIGHT, Figure, Ran, Word, profile, run, standin

PYTHON = TOOLS / "venv/bin/python"
PY_SPY = ROOT / "target/system-tools/torch/bin/py-spy"
PROGRAMS = ROOT / "bench/programs"
LAUNCHES = 1_000_000
SECONDS = 6
# The chains then alternate about every 2 µs, 20 µs and 1 ms.
SIZES = [0, 1000, 70_000]


def launches() -> Iterator[Figure]:
    env = standin()[1] | {"PYTHONPATH": str(ROOT / "tests/cli/programs/site-packages")}
    costs: dict[str, list[float]] = {"none": [], "all": []}
    sizes, peaks = {}, {}
    for kind in [*costs] * 3:
        flags = ["--stacks", kind, *(["-s", "none"] if kind == "none" else [])]
        ran = profile(*flags, PYTHON, PROGRAMS / "launches.py", LAUNCHES, env=env)
        costs[kind].append(ran.value("ns_per_launch"))
        sizes[kind] = sum(it.stat().st_size for it in Path("run.warplight").rglob("*.parquet"))
        peaks[kind] = ran.peak_mb
    cost = (min(costs["all"]) - min(costs["none"])) / 1000
    yield Figure("The stack of a launch, 30 frames deep", f"{cost:.2f} µs", "under 2 µs", cost < 2)
    size = (sizes["all"] - sizes["none"]) / LAUNCHES
    yield Figure("In the report", f"{size:.2f} bytes more a launch", "under 3", size < 3)
    memory = peaks["all"] - peaks["none"]
    yield Figure("In memory", f"{memory:.0f} MB more", "under 32 MB", memory < 32)


def sampled(threads: int, size: int, *flags: str) -> tuple[Ran, Ran]:
    """By warplight and by py-spy, which leave their stacks in `ours` and `theirs`."""
    command = (PYTHON, PROGRAMS / "chains.py", threads, SECONDS, size)
    ours = profile(*flags, *command)
    run(WARPLIGHT, "export", "-t", "folded", "-f", "true", "-o", "ours", "run")
    spy: list[Word] = [
        PY_SPY,
        "record",
        "--nonblocking",
        "--idle",
        "-f",
        "raw",
        "-o",
        "theirs",
        "--",
    ]
    # It now and then fails to reap the program, after it has written its file.
    return ours, run("sh", "-c", '"$@" | grep ^percent= && test -s theirs', "sh", *spy, *command)


def impossible_percent(name: str) -> float:
    weights = {True: 0, False: 0}
    for line in Path(name).read_text().splitlines():
        if names := re.findall(r";([ab]\d+) \(", line):
            is_possible = names == [f"{names[0][0]}{it}" for it in range(len(names))]
            weights[is_possible] += int(line.split()[-1])
    return 100 * weights[False] / sum(weights.values())


def measure() -> Iterator[Figure]:
    yield from launches()
    for threads, most in [(1, 1), (33, 3)]:
        ours, theirs = (ran.value("percent") for ran in sampled(threads, SIZES[-1]))
        what = f"The sampler, with {threads} thread{'s' * (threads > 1)}"
        measured = f"{ours:.1f}% of a core; py-spy {theirs:.0f}%"
        yield Figure(what, measured, f"under {most}%", ours < most)
    ours = sampled(33, 0, "--python-sampling-frequency=2000")[0].value("percent")
    yield Figure("When asked for 2,000 Hz", f"{ours:.1f}% of a core", "it slows itself beyond 5%")
    shares = []
    for size in SIZES:
        sampled(1, size)
        shares.append([impossible_percent(name) for name in ("ours", "theirs")])
    ours, theirs = map(max, zip(*shares, strict=True))
    measured = f"at worst {ours:.2f}%; py-spy {theirs:.0f}%"
    yield Figure("Impossible stacks, as two chains alternate", measured, "under 0.5%", ours < 0.5)
