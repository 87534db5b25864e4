"""NCCL through PyTorch, with one process for each of so many GPUs. Each prints one JSON object."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module

from reference import torch_profiler

ROUNDS = 10
VALUES = 1 << 20


def run_rank(rank: int, ranks: int, store: str) -> None:
    torch = import_module("torch")
    distributed = import_module("torch.distributed")
    torch.cuda.set_device(rank)
    distributed.init_process_group("nccl", f"file://{store}", rank=rank, world_size=ranks)
    # With one rank an all-reduce launches nothing. An exchange of parts whose sizes are given is
    # made of sends and receives, which need a kernel even from a rank to itself.
    sizes = [VALUES] * ranks
    values = torch.empty(sum(sizes), device="cuda")
    received = torch.empty_like(values)
    right = True
    for number in range(ROUNDS):
        values.fill_(number + rank)
        distributed.all_reduce(values)
        distributed.all_to_all_single(received, values, sizes, sizes)
        expected = -(number * ranks + sum(range(ranks)))
        if not bool((received.neg() == expected).all()):
            right = False
    distributed.destroy_process_group()
    # One write, so that the ranks' lines do not mix.
    facts = {"rank": rank, "rounds": ROUNDS, "kernel": "neg_kernel", "right": right}
    facts["bytes"] = 4 * sum(sizes)
    sys.stdout.write(json.dumps(facts) + "\n")


def start_ranks(ranks: int, store: str) -> None:
    command = [sys.executable, __file__, str(ranks), "--store", store]
    children = []
    for rank in range(ranks):
        env = os.environ | {"RANK": str(rank), "WORLD_SIZE": str(ranks)}
        children.append(subprocess.Popen(command, env=env))
    statuses = [child.wait() for child in children]
    if any(statuses):
        sys.exit(f"the ranks ended with {statuses}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("ranks", type=int)
    parser.add_argument("--store", help="given to a rank: the file through which the ranks meet")
    parser.add_argument("--torch-trace", help="run one rank under torch.profiler")
    arguments = parser.parse_args()
    # The machine may have no network but the loopback.
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    os.environ.setdefault("NCCL_IB_DISABLE", "1")
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    if arguments.store:
        run_rank(int(os.environ["RANK"]), arguments.ranks, arguments.store)
        return
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "store")
        if arguments.ranks > 1:
            start_ranks(arguments.ranks, store)
        else:
            with torch_profiler(arguments.torch_trace):
                run_rank(0, 1, store)


if __name__ == "__main__":
    main()
