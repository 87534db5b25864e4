"""Workloads that fill the GPU's memory or load it. Each prints one JSON object."""

import json
import subprocess
import sys
import time
from importlib import import_module
from typing import Any

BLOCK_BYTES = 1 << 30
LOAD_SECONDS = 4


def fill(library: str) -> None:
    """Ends with the library's own error."""
    module = import_module(library)
    on_gpu = {"device": "cuda"} if library == "torch" else {}
    print(json.dumps({"line": sys._getframe().f_lineno + 3}), flush=True)
    blocks = []
    while True:
        blocks.append(module.empty(4 * BLOCK_BYTES, dtype=module.uint8, **on_gpu))


def peak() -> dict[str, Any]:
    torch = import_module("torch")
    blocks = [torch.ones(BLOCK_BYTES, dtype=torch.uint8, device="cuda") for _ in range(3)]
    del blocks
    torch.cuda.empty_cache()
    torch.ones(BLOCK_BYTES, dtype=torch.uint8, device="cuda").sum().item()
    return {"reserved": torch.cuda.max_memory_reserved()}


def load() -> dict[str, Any]:
    torch = import_module("torch")
    matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    query = ["--query-gpu=power.draw", "--format=csv,noheader,nounits", "-lms", "500"]
    with subprocess.Popen(["nvidia-smi", "-i", uuid, *query], stdout=subprocess.PIPE) as peer:
        until = time.monotonic() + LOAD_SECONDS
        while time.monotonic() < until:
            with torch.cuda.nvtx.range("step"):
                (matrix @ matrix).sum().item()
        peer.terminate()
        readings = [float(word) for word in peer.communicate()[0].split() if word[:1].isdigit()]
    return {"watts": max(readings, default=None), "major": torch.cuda.get_device_capability()[0]}


if __name__ == "__main__":
    if sys.argv[1] in ("torch", "cupy"):
        fill(sys.argv[1])
    print(json.dumps({"peak": peak, "load": load}[sys.argv[1]]()), flush=True)
