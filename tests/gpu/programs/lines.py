"""Workloads that print the numbers of the lines on which they launch, as one JSON object."""

import json
import sys
from importlib import import_module
from typing import Any

STEPS = 12
LINES: dict[str, int] = {}


def here(name: str, value: Any) -> Any:
    LINES[name] = sys._getframe(1).f_lineno
    return value


def pytorch() -> None:
    torch = import_module("torch")
    layers = torch.nn.Linear(1024, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 16)
    model = torch.nn.Sequential(*layers).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(STEPS):
        batch = here("copy", torch.randn(2048, 1024).cuda())
        loss = here("forward", model(batch).square().mean())
        here("backward", loss.backward())
        here("optimiser", optimiser.step())
        here("item", loss.item())


def cupy() -> None:
    cp = import_module("cupy")
    values = cp.ones(1 << 20)
    for _ in range(STEPS):
        values = here("sine", cp.sin(values))
        here("sum", values.sum().get())


def graph() -> None:
    torch = import_module("torch")
    values = torch.zeros(1024, device="cuda").add_(1).neg_()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        with torch.cuda.nvtx.range("first"):
            here("add", values.add_(1))
        with torch.cuda.nvtx.range("second"):
            here("negate", values.neg_())
    torch.cuda.profiler.start()
    for _ in range(STEPS):
        captured.replay()
    torch.cuda.synchronize()
    torch.cuda.profiler.stop()


if __name__ == "__main__":
    {"pytorch": pytorch, "cupy": cupy, "graph": graph}[sys.argv[1]]()
    print(json.dumps({"steps": STEPS, "lines": LINES}), flush=True)
