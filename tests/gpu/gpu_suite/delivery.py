"""Which records reach the report: in a capture range, at exit, before a kill, beside a rival."""

import signal

from .profilers import TORCH_TRACE, Report, read_torch_trace, under_warplight
from .programs import python_program, timeline
from .results import Result
from .rig import Rig

FLUSH_INTERVAL_MS = 250
NO_PERIODIC_FLUSH = ("--cuda-flush-interval", "60000")


def capture_range(rig: Rig, result: Result) -> None:
    flags = ("-c", "cudaProfilerApi", "--capture-range-end", "stop")
    report = under_warplight(rig, result.name, timeline(rig, "capture"), *flags)
    result.expect_equal("inside", report.work.count("inside"), report.output.facts["launches"])
    result.expect_equal("outside", report.work.count("outside"), 0)


def exit_flush(rig: Rig, result: Result) -> None:
    for mode in ("exit", "reset", "exit-busy"):
        report = under_warplight(rig, mode, timeline(rig, mode), *NO_PERIODIC_FLUSH)
        finished = report.output.facts["launches"]
        result.expect_equal(f"{mode}: finished kernels", report.work.count("tick"), finished)
        result.expect_equal(f"{mode}: ending", report.processes[0]["ending"], "exited")
        result.figures[f"{mode}: losses"] = report.losses()


def killed(rig: Rig, mode: str) -> Report:
    flags = ("--cuda-flush-interval", str(FLUSH_INTERVAL_MS))
    return under_warplight(rig, mode, timeline(rig, mode), *flags, status=-signal.SIGKILL)


def milliseconds_lost(result: Result, report: Report) -> float:
    """How much finished work a kill cost. It also checks what the report says about that."""
    progress: list[tuple[int, int]] = report.output.facts["progress"]
    killed_at, finished = progress[-1]
    delivered = report.work.count("tick")
    process = report.processes[0]
    first_gap = next((time for time, count in progress if count > delivered), killed_at)
    lost_ms = (killed_at - first_gap) / 1e6
    result.figures |= {"finished": finished, "delivered": delivered, "lost (ms)": round(lost_ms)}
    result.expect_equal("ending", process["ending"], "cut")

    complete_up_to = process["complete_up_to_ns"]
    if complete_up_to is None:
        result.expect(delivered == 0, "the report does not say up to when it is complete")
    else:
        result.figures["complete up to (ms before)"] = round((killed_at - complete_up_to) / 1e6)
        due = max((count for time, count in progress if time <= complete_up_to), default=0)
        result.expect(
            delivered >= due,
            f"{due} kernels had finished when the report says it is complete; it has {delivered}",
        )
    return lost_ms


def kill_idle(rig: Rig, result: Result) -> None:
    lost_ms = milliseconds_lost(result, killed(rig, "kill-idle"))
    result.expect(
        lost_ms <= FLUSH_INTERVAL_MS * 1.2,
        f"{lost_ms:.0f} ms were lost, with a flush interval of {FLUSH_INTERVAL_MS} ms",
    )


def kill_loaded(rig: Rig, result: Result) -> None:
    milliseconds_lost(result, killed(rig, "kill-loaded"))
    result.expect(result.figures["delivered"] != 0, "nothing was delivered under load")


def beside_torch_profiler(rig: Rig, result: Result) -> None:
    trace = rig.folder / TORCH_TRACE
    command = [*python_program(rig, "frameworks.py", "pytorch"), "--torch-trace", trace]
    report = under_warplight(rig, result.name, command)
    facts = report.output.facts
    ours = report.work.count(facts["kernel"])
    result.figures |= {
        "launched": facts["launches"],
        "seen by warplight": ours,
        "seen by torch.profiler": read_torch_trace(trace).count(facts["kernel"]),
        "problems": report.problems(),
    }
    result.expect(
        ours == facts["launches"] or "cupti-subscriber-conflict" in report.problems(),
        "kernels are missing, and the report does not name the conflict",
    )
