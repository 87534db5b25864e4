"""Launches from 30 frames down, in rounds, and prints the least time of a launch in any round."""

import sys
import time
from importlib import import_module

gpu = import_module("gpu")
ROUNDS = 20


def deep(levels: int, count: int) -> float:
    if levels > 1:
        return deep(levels - 1, count)
    launch, arguments = gpu.driver.cuLaunchKernel, (gpu.kernels["scale"], *gpu.SHAPE)
    began = time.thread_time_ns()
    for _ in range(count):
        launch(*arguments)
    return (time.thread_time_ns() - began) / count


print(f"ns_per_launch={min(deep(29, int(sys.argv[1]) // ROUNDS) for _ in range(ROUNDS))}")
