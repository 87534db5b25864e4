"""What recording costs a transformer's training step, beside no profiler and torch.profiler."""

import math
import statistics
from dataclasses import dataclass

from .machine import need_bf16, need_memory
from .profilers import Report, profile_command, report_named
from .programs import await_quiet_machine, python_program
from .results import Result, Verdict
from .rig import Rig
from .rounds import Estimate, Series, Worker, take_turns

ROUNDS = 20
# About a flush interval, so that the rounds pay for the flushes too.
ROUND_NS = 250_000_000
MIN_STEPS = 3
GPU_BOUND_GB = 30
GPU_BOUND_TARGET = 0.01
GPU_BOUND_BUSY = (0.9, 1.01)
LAUNCH_BOUND_BUSY = (0.0, 0.6)
PERCENT = "+.2%"


@dataclass
class Comparison:
    plain: Series
    # A second plain process shows how far two processes differ for no reason of ours.
    control: Series
    warplight: Series
    torch: Series


def _check_recording(
    result: Result, report: Report, series: Series, steps: int, busy: tuple[float, float]
) -> None:
    """A profiler that dropped records would look cheap, and so would the wrong kind of step."""
    counts = set()
    shares = []
    for facts in series.rounds:
        kernels = report.timeline.launched_between(facts["began_ns"], facts["ended_ns"])
        counts.add(len(kernels) / steps)
        shares.append(sum(kernel.duration_ns for kernel in kernels) / steps / facts["step_ns"])
    result.figures["kernels a step"] = sorted(counts)
    result.expect(len(counts) == 1, f"the rounds differ in their kernels a step: {sorted(counts)}")
    result.expect_between("share of a step in kernels", statistics.median(shares), *busy)
    result.expect_equal("losses", report.losses(), {})


def _measure(
    rig: Rig, result: Result, size: str, busy: tuple[float, float], with_cuda_only: bool
) -> Comparison:
    command = python_program(rig, "rounds.py", size)
    await_quiet_machine(rig)
    traced = profile_command(rig, size, command, "--require", "cuda")
    found = Comparison(
        plain=Series(Worker(rig, command), "train"),
        control=Series(Worker(rig, command), "train"),
        warplight=Series(Worker(rig, traced), "train"),
        torch=Series(Worker(rig, command), "train", profiler="default"),
    )
    others = {
        "a second plain process": found.control,
        "warplight": found.warplight,
        "torch.profiler": found.torch,
    }
    if with_cuda_only:
        others["torch.profiler with CUDA only"] = Series(found.torch.worker, "train", "cuda")
    all_series = [found.plain, *others.values()]
    for series in all_series:
        series.worker.await_ready()
    steps = max(MIN_STEPS, math.ceil(ROUND_NS / found.plain.worker.time("train", 5)["step_ns"]))
    take_turns(all_series, ROUNDS, steps)

    result.figures["rounds, and steps in each"] = f"{ROUNDS}, {steps}"
    result.figures["a plain step (ms)"] = round(statistics.median(found.plain.step_ns) / 1e6, 3)
    for name, series in others.items():
        result.figures[f"{name} adds"] = series.slowdown_against(found.plain).shown(PERCENT)
        if series.profiler != "off":
            recorded = all(facts["gpu_events"] > 0 for facts in series.rounds)
            result.expect(recorded, f"{name} recorded no GPU work, so it is no reference")
    report = report_named(rig, size, rig.finish(found.warplight.worker.process))
    _check_recording(result, report, found.warplight, steps, busy)
    return found


def judge(result: Result, what: str, found: Estimate, control: Estimate, target: float) -> None:
    """Passes or fails only if the whole interval does, widened by the control's difference."""
    noise = abs(control.median)
    text = f"{what} {found.shown(PERCENT)}, and two plain processes differ by {noise:.2%}"
    if found.low - noise >= target:
        result.failures.append(f"{text}; the target is under {target:.0%}")
    elif found.high + noise >= target:
        result.conclude(Verdict.UNDECIDED, f"{text}; that is too near the target of {target:.0%}")


def gpu_bound(rig: Rig, result: Result) -> None:
    need_bf16(rig)
    need_memory(rig, GPU_BOUND_GB)
    found = _measure(rig, result, "gpu-bound", GPU_BOUND_BUSY, with_cuda_only=False)
    added = found.warplight.slowdown_against(found.plain)
    control = found.control.slowdown_against(found.plain)
    judge(result, "warplight adds", added, control, GPU_BOUND_TARGET)


def launch_bound(rig: Rig, result: Result) -> None:
    need_bf16(rig)
    found = _measure(rig, result, "launch-bound", LAUNCH_BOUND_BUSY, with_cuda_only=True)
    added = found.warplight.slowdown_against(found.torch)
    result.figures["warplight against torch.profiler"] = added.shown(PERCENT)
    control = found.control.slowdown_against(found.plain)
    judge(result, "against torch.profiler, warplight adds", added, control, 0)
