"""The Python package: its import, a range beside the `nvtx` package's, and a small block."""

import shutil
import statistics
import sys
from collections.abc import Iterator

from .rig import ROOT, WARPLIGHT, Figure, run, standin

IMPORT = """
import time
began = time.perf_counter()
import warplight
print(f"ms={1000 * (time.perf_counter() - began)}")
"""
BLOCKS = """
import time, timeit, gpu, warplight, nvtx
def block():
    with warplight.profile("run", overwrite=True):
        gpu.launch()
def cost(kind):
    def one():
        with kind("step"):
            pass
    return min(timeit.repeat(one, number=200_000, repeat=5)) / 200_000 * 1e9
first, *later = timeit.repeat(block, number=1, repeat=10)
print(f"first={1000 * first} later={1000 * max(later)}")
with warplight.profile("run", overwrite=True):
    gpu.launch()
    print(f"ours={cost(warplight.range)} theirs={cost(nvtx.annotate)}")
"""


def measure() -> Iterator[Figure]:
    shutil.copytree(ROOT / "python", "site-packages", dirs_exist_ok=True)
    path = f"site-packages:{ROOT / 'tests/cli/programs/site-packages'}"
    env = standin()[1] | {"PYTHONPATH": path, "WARPLIGHT_BINARY": str(WARPLIGHT)}
    took = statistics.median(
        run(sys.executable, "-c", IMPORT, env=env).value("ms") for _ in range(11)
    )
    yield Figure("`import warplight`", f"{took:.0f} ms", "30 ms", took < 30)
    ran = run(sys.executable, "-c", BLOCKS, env=env)
    ours, theirs, first, later = map(ran.value, ["ours", "theirs", "first", "later"])
    yield Figure(
        "A range while recording",
        f"{ours:.0f} ns",
        f"`nvtx.annotate`'s ({theirs:.0f} ns)",
        ours <= theirs,
    )
    yield Figure(
        "Entering and leaving a block",
        f"{first:.0f} ms at first, then up to {later:.0f} ms",
        "300 ms",
        max(first, later) < 300,
    )
