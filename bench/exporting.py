"""Exporting: memory at ten million events, and how the time grows on the way there."""

from collections.abc import Iterator
from pathlib import Path

from .rig import WARPLIGHT, Figure, profile, ranges_program, run, standin

SIZES = (1_000_000, 10_000_000)
TYPES = ("perfetto", "sqlite", "kineto")
# A step is a range, three runtime calls with a driver call inside each, and three kernels.
STEP, EVENTS_A_STEP = ("push,step", "kernel,gemm,3,1000", "pop"), 10


def record(mix: str, events: int) -> None:
    workload, env = standin()
    if mix == "ranges":
        profile(ranges_program(), "varied", events)
    else:
        profile(workload, f"repeat,{events // EVENTS_A_STEP}", *STEP, "join", env=env)


def measure(sizes: tuple[int, int] = SIZES) -> Iterator[Figure]:
    output = Path("exported")
    for mix in ("kernels, calls and ranges", "ranges"):
        first_seconds = {}
        for events in sizes:
            record(mix, events)
            for kind in TYPES:
                ran = run(WARPLIGHT, "export", "-t", kind, "-o", output, "run")
                size = output.stat().st_size / events
                output.unlink()
                if events == sizes[0]:
                    first_seconds[kind] = ran.seconds
                    continue
                growth = ran.seconds / first_seconds[kind] * sizes[0] / events
                yield Figure(
                    f"Exporting {events / 1e6:g} million {mix} as {kind}",
                    f"{ran.seconds:.1f} s, {ran.peak_mb:.0f} MB, {size:.0f} bytes an event; "
                    f"each takes {growth:.2f} × as long as at {sizes[0] / 1e6:g} million",
                    "512 MB, 1.5 ×" + (", 25 bytes" if kind == "perfetto" else ""),
                    ran.peak_mb < 512 and growth <= 1.5 and (kind != "perfetto" or size <= 25),
                )
