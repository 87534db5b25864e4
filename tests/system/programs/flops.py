"""Traces operators of seeded shapes, and prints for each trace what FlopCounterMode counts.

The traces are of CPU tensors. Each operator with no such operator inside it gets a kernel.
"""

import json
import random
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

LAUNCHING = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::_convolution"}
LAUNCHING |= {"aten::convolution_backward", "aten::_scaled_dot_product_flash_attention_for_cpu"}
LAUNCHING |= {"aten::_scaled_dot_product_flash_attention_for_cpu_backward"}
between = random.Random(1).randint


def tensor(*sizes, learns=True):
    return torch.ones(*sizes, requires_grad=learns)


def products():
    b, m, n, k = between(1, 4), between(2, 40), between(2, 40), between(64, 200)
    yield lambda: tensor(m, k) @ tensor(k, n)
    yield lambda: functional.linear(tensor(b, m, k), tensor(n, k), tensor(n))
    yield lambda: torch.baddbmm(tensor(b, m, n), tensor(b, m, k), tensor(b, k, n))


def convolutions():
    batch, inputs, outputs, size = between(1, 3), between(1, 6), between(1, 6), between(12, 20)
    kernel, axes, learns = between(1, 4), between(1, 3), between(0, 1) == 1
    options = {"stride": between(1, 3), "padding": between(0, 1), "dilation": between(1, 2)}
    image, window = [size] * axes, [kernel] * axes
    plain, transposed = (getattr(functional, f"conv{it}{axes}d") for it in ("", "_transpose"))
    yield lambda: plain(
        tensor(batch, inputs, *image, learns=learns), tensor(outputs, inputs, *window), **options
    )
    yield lambda: transposed(
        tensor(batch, inputs, *image), tensor(inputs, outputs, *window), **options
    )
    # FlopCounterMode forgets the groups in the weight's gradient.
    yield lambda: plain(
        tensor(batch, 2 * inputs, *image),
        tensor(2 * outputs, inputs, *window, learns=False),
        groups=2,
    )


def attention():
    batch, heads, queries, keys, depth = (between(2, it) for it in (3, 4, 30, 30, 32))
    sizes = [(batch, heads, length, depth) for length in (queries, keys, keys)]
    yield lambda: functional.scaled_dot_product_attention(*(tensor(*it) for it in sizes))


def counted(work):
    """It has no formula for the CPU's fused attention, so it counts the plain one, which recomputes nothing."""
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        result = work()
        forward = counter.get_total_flops()
        result.sum().backward()
    return counter.get_total_flops(), forward


def trace(work, name):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profiler:
        work().sum().backward()
    profiler.export_chrome_trace(name)
    events = json.loads(Path(name).read_text())["traceEvents"]
    launching = sorted(
        (it for it in events if it.get("name") in LAUNCHING), key=lambda it: it["ts"]
    )
    end = 0
    for number, event in enumerate(launching, 1):
        if event["ts"] >= end:
            end = event["ts"] + event["dur"]
            call = event | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 0}
            events.append(call | {"args": {"correlation": number}})
            where = {"correlation": number, "device": 0, "stream": 7}
            events.append(call | {"cat": "kernel", "name": "k", "dur": 1, "args": where})
    Path(name).write_text(json.dumps({"traceEvents": events}))


cases = {}
for family in [products, convolutions, attention] * 8:
    for work in family():
        name = f"case{len(cases)}.json"
        total, forward = counted(work)
        trace(work, name)
        cases[name] = (family.__name__, total + (forward / 2 if family is attention else 0))
print(json.dumps(cases))
