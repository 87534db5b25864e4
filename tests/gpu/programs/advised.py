"""Steps that have one fault each, before and after the fix that `warplight analyze` advises."""

import time
from collections.abc import Callable

import torch

Steps = dict[str, Callable[[], None]]

SPIN_CYCLES = 4_000_000
CPU_WORK_NS = 1_000_000


def graph() -> Steps:
    values = torch.ones(1024, device="cuda")

    def many_launches() -> None:
        for _ in range(200):
            values.neg_()

    many_launches()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        many_launches()
    return {"before": many_launches, "after": captured.replay}


def pinned() -> Steps:
    pageable = torch.ones(1 << 24)
    page_locked = pageable.pin_memory()
    values = torch.empty_like(pageable, device="cuda")

    def before() -> None:
        values.copy_(pageable)
        torch.cuda._sleep(SPIN_CYCLES)

    def after() -> None:
        values.copy_(page_locked, non_blocking=True)
        torch.cuda._sleep(SPIN_CYCLES)

    return {"before": before, "after": after}


def sync() -> Steps:
    loss = torch.zeros((), device="cuda")

    def step(reads_loss: bool) -> None:
        until = time.perf_counter_ns() + CPU_WORK_NS
        while time.perf_counter_ns() < until:
            pass
        torch.cuda._sleep(SPIN_CYCLES)
        loss.add_(1)
        if reads_loss:
            loss.item()

    return {"before": lambda: step(reads_loss=True), "after": lambda: step(reads_loss=False)}
