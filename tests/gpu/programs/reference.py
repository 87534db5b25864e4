"""Runs a workload under torch.profiler, whose trace is the reference for counts and times."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

# It drops work that seems to lie outside its window, and a GPU's times are interpolated.
MARGIN_SECONDS = 0.05


@contextmanager
def torch_profiler(trace: str | None) -> Iterator[None]:
    """With no file for the trace, it does nothing, and does not import PyTorch."""
    if not trace:
        yield
        return
    torch = import_module("torch")
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        time.sleep(MARGIN_SECONDS)
        yield
        torch.cuda.synchronize()
        time.sleep(MARGIN_SECONDS)
    profiler.export_chrome_trace(trace)
