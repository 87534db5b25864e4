"""Workloads in PyTorch, CuPy, Triton and JAX. Each prints what it did as one JSON object.

A workload imports only its own framework, so that a CuPy process has no CUPTI mapped.
"""

import argparse
import ctypes
import json
import os
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from reference import torch_profiler

Facts = dict[str, object]

TIMED_LAUNCHES = 20
SPIN_CYCLES = 2_000_000


def between_events(work: Callable[[], object], times: int) -> float:
    cuda = import_module("torch").cuda
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    cuda.synchronize()
    start.record()
    for _ in range(times):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) * 1e6)


def timed(kernel: str, event_ns: float, warm_ups: int = 1) -> Facts:
    """The warm-up launches come first, and load the code ahead of the events."""
    launches = warm_ups + TIMED_LAUNCHES
    return {"kernel": kernel, "launches": launches, "timed": TIMED_LAUNCHES, "event_ns": event_ns}


def pytorch() -> Facts:
    torch = import_module("torch")
    steps = 5
    layers = torch.nn.Linear(1024, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 16)
    model = torch.nn.Sequential(*layers).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        with torch.cuda.nvtx.range("step"):
            loss = model(torch.randn(2048, 1024).cuda()).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
    torch.cuda._sleep(0)
    event_ns = between_events(lambda: torch.cuda._sleep(SPIN_CYCLES), TIMED_LAUNCHES)
    return timed("spin_kernel", event_ns) | {"steps": steps}


def graphs() -> Facts:
    torch = import_module("torch")
    nodes = 4
    values = torch.zeros(1024, device="cuda").add_(1)
    torch.cuda._sleep(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(nodes):
            torch.cuda._sleep(SPIN_CYCLES)
            values.add_(1)
    # The first replay uploads the graph, and a profiler instruments it then.
    graph.replay()
    event_ns = between_events(graph.replay, TIMED_LAUNCHES // nodes)
    return timed("spin_kernel", event_ns, warm_ups=1 + nodes)


def cupy() -> Facts:
    cp = import_module("cupy")
    source = """extern "C" __global__ void cupy_spin(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }"""
    spin = cp.RawKernel(source, "cupy_spin")
    values = cp.asarray([1.0] * 4096) + cp.zeros(4096)
    values.sum().get()
    spin((1,), (1,), (cp.int64(0),))
    start, end = cp.cuda.Event(), cp.cuda.Event()
    cp.cuda.Device().synchronize()
    start.record()
    for _ in range(TIMED_LAUNCHES):
        spin((1,), (1,), (cp.int64(SPIN_CYCLES),))
    end.record()
    end.synchronize()
    return timed("cupy_spin", cp.cuda.get_elapsed_time(start, end) * 1e6)


def triton() -> Facts:
    values = import_module("torch").ones(32, device="cuda")
    spin = import_module("triton_kernel").triton_spin[(1,)]
    # Both counts divide by 16, so Triton compiles the kernel only once.
    spin(values, 16)
    return timed("triton_spin", between_events(lambda: spin(values, 480_000), TIMED_LAUNCHES))


def jax() -> Facts:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = import_module("jax")
    jnp = import_module("jax.numpy")
    steps = 20
    size = 4096

    def average_rows(values: Any, weights: Any) -> Any:
        return jnp.abs(values @ weights) + 1

    step = jax.jit(average_rows)
    weights = jnp.full((size, size), 1 / size)
    # XLA compiles and tunes at the first call, and may make a CUDA graph at the next ones.
    values = jnp.zeros((size, size))
    warm_ups = 3
    for _ in range(warm_ups):
        values = step(values, weights).block_until_ready()
    began_ns = time.time_ns()
    for _ in range(steps):
        values = step(values, weights)
    values.block_until_ready()
    ended_ns = time.time_ns()
    return {
        "platform": jax.default_backend(),
        "steps": steps,
        "began_ns": began_ns,
        "ended_ns": ended_ns,
        "value": float(jax.device_get(values)[0, 0]),
        "expected_value": warm_ups + steps,
    }


class Numbers:
    """A data set whose every item is loaded inside an NVTX range."""

    def __len__(self) -> int:
        return 64

    def __getitem__(self, index: int) -> Any:
        torch = import_module("torch")
        with torch.cuda.nvtx.range("load"):
            return torch.full((256,), float(index))


def dataloader() -> Facts:
    torch = import_module("torch")
    workers = 4
    epochs = 2
    numbers = Numbers()
    # The workers are forked from a process in which CUDA and CUPTI are already running.
    total = torch.zeros((), device="cuda")
    loader = torch.utils.data.DataLoader(
        numbers, batch_size=4, num_workers=workers, pin_memory=True, multiprocessing_context="fork"
    )
    for _ in range(epochs):
        for batch in loader:
            total -= batch.cuda(non_blocking=True).neg()[:, 0].sum()
    return {
        "kernel": "neg_kernel",
        "launches": epochs * len(loader),
        "workers": epochs * workers,
        "loads": epochs * len(numbers),
        "total": total.item(),
        "expected_total": epochs * sum(range(len(numbers))),
    }


def roofline() -> Facts:
    """One kernel that arithmetic bounds and one that memory bounds, inside the range `counted`."""
    torch = import_module("torch")
    size = 8192
    repeats = 5
    left = torch.randn(size, size, device="cuda", dtype=torch.bfloat16)
    right = torch.randn_like(left)
    values = torch.ones(1 << 28, device="cuda")
    expected = left @ right
    product = torch.empty_like(expected)
    event_ns = between_events(lambda: torch.mm(left, right, out=product), repeats)
    product.zero_()
    with torch.cuda.nvtx.range("counted"):
        torch.mm(left, right, out=product)
        values.add_(1)
    return {
        "flops": 2 * size**3,
        "product_ns": event_ns / repeats,
        "added_bytes": values.numel() * values.element_size(),
        "product_is_right": torch.equal(product, expected),
        "added_once": bool((values == 2).all()),
    }


def launches() -> Facts:
    torch = import_module("torch")
    rounds, per_round = 7, 3000
    values = torch.ones(32, device="cuda")
    costs = []
    for _ in range(rounds):
        start = time.perf_counter_ns()
        for _ in range(per_round):
            values.neg_()
        torch.cuda.synchronize()
        costs.append((time.perf_counter_ns() - start) / per_round)
    cost = statistics.median(costs)
    return {"kernel": "neg_kernel", "launches": rounds * per_round, "ns_per_launch": cost}


WORKLOADS = {
    work.__name__: work
    for work in (pytorch, graphs, cupy, triton, jax, dataloader, roofline, launches)
}


def run(name: str, library: str | None) -> None:
    if library:
        ctypes.CDLL(library).run_mode(name.encode())
    else:
        print(json.dumps(WORKLOADS[name]()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("--library", help="run that mode of timeline.cu, built as a library")
    parser.add_argument("--torch-trace", help="run under torch.profiler, and save its trace here")
    arguments = parser.parse_args()
    with torch_profiler(arguments.torch_trace):
        run(arguments.name, arguments.library)


if __name__ == "__main__":
    main()
