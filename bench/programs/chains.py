"""One thread alternates between two chains of 30 functions, while the others sleep 30 frames down.

The arguments are the number of threads, the seconds to run, and the size of a chain's work. It prints
the share of a core that the sampler in its parent took meanwhile.
"""

import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

threads, seconds, size = map(int, sys.argv[1:])
chains: dict[str, Any] = {}
for chain in "abz":
    text = "".join(f"def {chain}{it}(work): {chain}{it + 1}(work)\n" for it in range(30))
    exec(compile(f"{text}def {chain}30(work): work()", "chain.py", "exec"), chains)  # noqa: S102


def parents_time() -> int:
    tasks = list(Path(f"/proc/{os.getppid()}/task").iterdir())
    sampler = [task for task in tasks if (task / "comm").read_text() == "warplight-stack\n"]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in sampler or tasks)


def work() -> None:
    sum(range(size))


for _ in range(threads - 1):
    threading.Thread(target=chains["z0"], args=(lambda: time.sleep(1000),), daemon=True).start()
time.sleep(0.5)
before, until = parents_time(), time.monotonic() + seconds
while time.monotonic() < until:
    chains["a0"](work)
    chains["b0"](work)
print(f"percent={(parents_time() - before) / seconds / 1e7}", flush=True)
