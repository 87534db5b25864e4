"""Timings that noise does not decide.

Several warm processes take turns on the GPU, in short rounds. Two are compared round by round, so
that a drift in clock speed or load affects both alike, and the comparison comes with its interval.
"""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from .process import Command, Facts
from .rig import Rig

CONFIDENCE = 0.95


@dataclass
class Estimate:
    median: float
    low: float
    high: float

    def shown(self, style: str) -> str:
        return f"{self.median:{style}} ({self.low:{style}} to {self.high:{style}})"


def estimate(values: Sequence[float]) -> Estimate:
    """The median, with its confidence interval by the sign test, which assumes no distribution."""
    ordered = sorted(values)
    count = len(ordered)

    def chance_of_at_most(below: int) -> float:
        return sum(math.comb(count, number) for number in range(below + 1)) / (1 << count)

    trimmed = 0
    while 2 * chance_of_at_most(trimmed + 1) <= 1 - CONFIDENCE:
        trimmed += 1
    return Estimate(statistics.median(ordered), ordered[trimmed], ordered[-1 - trimmed])


class Worker:
    """A running programs/rounds.py."""

    def __init__(self, rig: Rig, command: Command) -> None:
        self._rig = rig
        # Hashing would otherwise give each process a speed of its own.
        self.process = rig.start(command, env={"PYTHONHASHSEED": "0"})
        self._printed = 1

    def await_ready(self) -> None:
        self._rig.await_facts(self.process, 1)

    def time(self, variant: str, steps: int, profiler: str = "off", ranges: bool = False) -> Facts:
        request = {"variant": variant, "steps": steps, "profiler": profiler, "ranges": ranges}
        self.process.send(json.dumps(request))
        self._printed += 1
        return self._rig.await_facts(self.process, self._printed)


@dataclass
class Series:
    """One way of running the step, and its rounds so far."""

    worker: Worker
    variant: str
    profiler: str = "off"
    rounds: list[Facts] = field(default_factory=list)

    @property
    def step_ns(self) -> list[float]:
        return [facts["step_ns"] for facts in self.rounds]

    def slowdown_against(self, other: "Series") -> Estimate:
        pairs = zip(self.step_ns, other.step_ns, strict=True)
        return estimate([own / others - 1 for own, others in pairs])


def take_turns(all_series: list[Series], rounds: int, steps: int) -> None:
    """The order changes each round, since a turn inherits the heat of the one before."""
    for number in range(rounds):
        first = number // 2 % len(all_series)
        order = all_series[first:] + all_series[:first]
        if number % 2:
            order.reverse()
        for series in order:
            series.rounds.append(series.worker.time(series.variant, steps, series.profiler))
