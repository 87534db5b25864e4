"""Runs the same work in a block of warplight's or of torch.profiler's, after CUDA has started."""

import sys
from importlib import import_module

from reference import torch_profiler

STEPS = 25


def main(library: str, destination: str) -> None:
    module = import_module(library)
    values = module.ones(1 << 20, device="cuda") if library == "torch" else module.ones(1 << 20)

    def work() -> None:
        for _ in range(STEPS):
            float(module.sin(values).sum())

    work()
    if destination.endswith(".json"):
        with torch_profiler(destination):
            work()
        return
    warplight = import_module("warplight")
    for _ in range(2):
        with warplight.profile(destination, overwrite=True):
            work()
        work()


if __name__ == "__main__":
    main(*sys.argv[1:])
