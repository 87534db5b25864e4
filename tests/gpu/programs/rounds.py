"""Times rounds of steps on request, so that several processes can take turns on one GPU.

It prints a JSON object once it is warm, and one for each line of its input. A line is a JSON object
with `variant`, `steps`, `profiler` (off, default or cuda) and `ranges`.
"""

import gc
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import advised
import torch
from torch.profiler import ProfilerActivity
from transformer import training_step

WORKLOADS: dict[str, Callable[[], advised.Steps]] = {
    "gpu-bound": lambda: {"train": training_step(width=2048, layers=4, batch=8, length=1024)},
    "launch-bound": lambda: {"train": training_step(width=128, layers=6, batch=2, length=64)},
    "graph": advised.graph,
    "pinned": advised.pinned,
    "sync": advised.sync,
}
ACTIVITIES = {
    "default": [ProfilerActivity.CPU, ProfilerActivity.CUDA],
    "cuda": [ProfilerActivity.CUDA],
}
# These wake the GPU after another process's turn, and pay for a profiler's start.
UNTIMED_STEPS = 2
WARM_UP_STEPS = 5


def time_round(step: Callable[[], None], steps: int, ranges: bool) -> dict[str, float]:
    for _ in range(UNTIMED_STEPS):
        step()
    torch.cuda.synchronize()
    began_ns = time.time_ns()
    began = time.perf_counter_ns()
    for _ in range(steps):
        if ranges:
            with torch.cuda.nvtx.range("step"):
                step()
        else:
            step()
    torch.cuda.synchronize()
    step_ns = (time.perf_counter_ns() - began) / steps
    return {"step_ns": step_ns, "began_ns": began_ns, "ended_ns": time.time_ns()}


def answer(variants: advised.Steps, request: dict[str, Any]) -> dict[str, float]:
    step = variants[request["variant"]]
    if request["profiler"] == "off":
        return time_round(step, request["steps"], request["ranges"])
    # torch.profiler is not charged for what it does when it stops.
    with torch.profiler.profile(activities=ACTIVITIES[request["profiler"]]) as profiler:
        facts = time_round(step, request["steps"], request["ranges"])
    events = profiler.profiler.kineto_results.events()
    on_gpu = [event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
    return facts | {"gpu_events": len(on_gpu)}


def main() -> None:
    variants = WORKLOADS[sys.argv[1]]()
    for step in variants.values():
        time_round(step, WARM_UP_STEPS, ranges=False)
    # A full collection would stall one round by a tenth of a second.
    gc.freeze()
    print(json.dumps({"variants": list(variants)}), flush=True)
    for line in sys.stdin:
        print(json.dumps(answer(variants, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
