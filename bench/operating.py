"""Operators and collectives: a summary by shapes, and what one of NCCL's payloads costs."""

import statistics
from collections.abc import Iterator

from .importing import beside_the_peer
from .rig import Figure, profile, ranges_program

RANGES = 2_000_000


def measure() -> Iterator[Figure]:
    yield beside_the_peer("qwen-h100.json.gz", "op_sum:shapes")

    def cost(mode: str) -> float:
        return profile(ranges_program(), mode, RANGES).value("ns_per_turn")

    more = statistics.median(cost("payload") - cost("no-payload") for _ in range(5))
    yield Figure(
        "A range with NCCL's payload", f"{more:.0f} ns more", "under 100 ns more", more < 100
    )
