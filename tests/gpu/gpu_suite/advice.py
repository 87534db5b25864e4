"""Makes the fix that a finding advises, and compares the gain with the finding's bound."""

import statistics

from .errors import CaseError
from .profilers import profile_command, report_named
from .programs import await_quiet_machine, python_program
from .results import Result
from .rig import Rig
from .rounds import Series, Worker, estimate, take_turns

ROUNDS = 11
STEPS = 30
# The bound comes from another process than the gain does.
MAX_SHARE_OF_BOUND = 1.15
# A bound may be generous, above all where recording slows the launches, but must mean something.
MIN_SHARE_OF_BOUND = 0.2


def _compare(rig: Rig, result: Result, workload: str, finding_id: str) -> None:
    command = python_program(rig, "rounds.py", workload)
    await_quiet_machine(rig)
    plain = Worker(rig, command)
    traced = Worker(rig, profile_command(rig, workload, command, "--require", "cuda"))
    plain.await_ready()
    traced.await_ready()

    before = Series(plain, "before")
    after = Series(plain, "after")
    take_turns([before, after], ROUNDS, STEPS)
    gain = estimate(
        [(old - new) / 1e3 for old, new in zip(before.step_ns, after.step_ns, strict=True)]
    )
    result.figures["a step before (µs)"] = round(statistics.median(before.step_ns) / 1e3)
    result.figures["gain a step (µs)"] = gain.shown(".0f")

    recorded = traced.time("before", 2 * STEPS, ranges=True)
    result.figures["a step before, while recorded (µs)"] = round(recorded["step_ns"] / 1e3)
    analysis = report_named(rig, workload, rig.finish(traced.process)).analysis("--step", "step")
    findings = {finding["id"]: finding for finding in analysis["findings"]}
    result.figures["findings"] = list(findings)
    if finding_id not in findings:
        raise CaseError(f"analyze does not find {finding_id}. It says: {analysis['verdict']}")
    steps = analysis["gpus"][0]["steps"]
    bound = findings[finding_id]["saving_ns"] / (steps["count"] - steps["warm_up"]) / 1e3
    result.figures["bound a step (µs)"] = round(bound)
    result.figures["gain / bound"] = round(gain.median / bound, 2)
    found = f"the fix gains {gain.shown('.0f')} µs a step"
    result.expect(gain.low <= MAX_SHARE_OF_BOUND * bound, f"{found}, past the bound of {bound:.0f}")
    result.expect(gain.high >= MIN_SHARE_OF_BOUND * bound, f"{found}, of a bound of {bound:.0f}")


def graph(rig: Rig, result: Result) -> None:
    _compare(rig, result, "graph", "launch-bound")


def pinned_memory(rig: Rig, result: Result) -> None:
    _compare(rig, result, "pinned", "pageable-copies")


def removed_sync(rig: Rig, result: Result) -> None:
    _compare(rig, result, "sync", "sync-in-loop")
