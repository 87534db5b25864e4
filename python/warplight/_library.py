"""The recorder's library in this process."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING

from . import _program
from ._messages import Error

if TYPE_CHECKING:
    import ctypes

CUDA_HOOK = "CUDA_INJECTION64_PATH"
NVTX_HOOK = "NVTX_INJECTION64_PATH"
REPORT = "WARPLIGHT_REPORT"
GATE_EXTENSION = ".nvtx"
# Modules with an NVTX of their own, and the names of their push and pop.
NVTX_USERS = {
    "nvtx": ("push_range", "pop_range"),
    "torch.cuda.nvtx": ("range_push", "range_pop"),
    "cupy.cuda.nvtx": ("RangePush", "RangePop"),
}

# Whether a launcher, or `warplight env`, has set this process up.
is_launched = REPORT in os.environ
imported_earlier = [name for name in NVTX_USERS if name in sys.modules]


@functools.cache
def paths() -> tuple[str, str]:
    """Those of the recorder, and of the library that NVTX is to load."""
    hook = os.environ.get(CUDA_HOOK) or os.environ.get(NVTX_HOOK, "")
    if is_launched and hook:
        return hook.removesuffix(GATE_EXTENSION), os.environ.get(NVTX_HOOK, "")
    recorder, gate = _program.run_quietly(_program.SUPPORT, "library")[0].splitlines()
    return recorder, gate


def prepare() -> None:
    """A library looks for a profiler only at its first NVTX call, which may come before any block."""
    if is_launched or sys.platform != "linux":
        return
    try:
        os.environ.setdefault(NVTX_HOOK, paths()[1])
    except Error:
        # Reading works without it, and a block gives this error again.
        return
    os.environ["WARPLIGHT_IMPORTED_BY"] = str(os.getpid())


@functools.cache
def load(holds_gil: bool) -> ctypes.CDLL:
    import ctypes

    try:
        library = (ctypes.PyDLL if holds_gil else ctypes.CDLL)(paths()[0])
        library.warplight_start.restype = ctypes.c_uint64
        library.warplight_end.argtypes = [ctypes.c_uint64]
    except (OSError, AttributeError) as error:
        fix = "use one release of warplight for the launcher and the package, and keep its cache"
        raise Error(f"cannot load warplight's library: {error}; {fix}") from error
    return library


def unseen_nvtx() -> list[str]:
    """The modules whose NVTX had started with no profiler. Call it between windows: it makes ranges."""
    library = load(holds_gil=True)

    def depth() -> int:
        level: int = library.warplight_push(b"")
        library.warplight_pop()
        return level

    unseen = []
    for name in imported_earlier:
        try:
            push, pop = (getattr(sys.modules[name], function) for function in NVTX_USERS[name])
            outside = depth()
            push("warplight")
            inside = depth()
            pop()
        except (AttributeError, KeyError, RuntimeError):
            # It was built without NVTX.
            continue
        if inside == outside:
            unseen.append(name)
    return unseen
