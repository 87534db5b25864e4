"""A GPU that always has work queued, at 100 launches a second, so that no buffer is ever idle."""

import json
import signal
import time

from .delivery import milliseconds_lost
from .process import Facts
from .profilers import profile_command, report_named
from .programs import timeline
from .results import Result
from .rig import Rig

MAX_DELAY_SECONDS = 2
LOOK_INTERVAL_SECONDS = 0.1
WINDOW_SECONDS = 2.5
# The program makes a launch whenever a kernel ends, give or take its polling.
MIN_SHARE_OF_LAUNCHES = 0.95
MAX_PAUSE_MS = 100


def _delivered_up_to(process: Facts, began_ns: int) -> int:
    ends = [it["latest"]["start_ns"] + it["latest"]["duration_ns"] for it in process["gpus"]]
    return int(max([began_ns, *ends]))


def watched_and_killed(rig: Rig, result: Result) -> None:
    program = rig.start(profile_command(rig, "busy", timeline(rig, "busy")))
    began_ns = rig.await_facts(program, 1)["began_ns"]
    views = []
    while True:
        now = rig.run([rig.warplight, "now", "--json", "busy.warplight"], status=None)
        # The program prints its second object just before it kills itself.
        if program.status() is not None or len(program.output().all_facts) > 1:
            break
        if not now.stdout:
            result.failures.append(f"now failed while the program ran:\n{now.last_errors}")
            break
        views.append(json.loads(now.stdout))
        rig.let_run(program, LOOK_INTERVAL_SECONDS)
    report = report_named(rig, "busy", rig.finish(program, -signal.SIGKILL))

    delays = []
    overdue = 0
    for view in views:
        for process in view["processes"]:
            delays.append((view["time_ns"] - _delivered_up_to(process, began_ns)) / 1e9)
            if process["gpu_overdue_ns"] is not None:
                overdue += 1
    result.figures["looks with now"] = len(delays)
    result.expect_between("longest delay (s)", max(delays, default=None), 0, MAX_DELAY_SECONDS)
    result.expect_equal("looks that call it overdue", overdue, 0)
    lost_seconds = milliseconds_lost(result, report) / 1000
    result.expect_between("lost to the kill (s)", lost_seconds, 0, MAX_DELAY_SECONDS)


def window(rig: Rig, result: Result) -> None:
    program = rig.start([rig.warplight, "launch", *timeline(rig, "busy-long")])
    kernel_ns = rig.await_facts(program, 1)["kernel_ns"]
    rig.run([rig.warplight, "start", "-o", "window"])
    opened_ns = time.time_ns()
    rig.let_run(program, WINDOW_SECONDS)
    closing_ns = time.time_ns()
    stop = rig.run([rig.warplight, "stop"])
    result.figures["stop took (s)"] = round((time.time_ns() - closing_ns) / 1e9, 2)
    rig.run([rig.warplight, "shutdown"])
    rig.finish(program, -signal.SIGTERM)

    report = report_named(rig, "window", stop)
    result.expect("did not answer" not in stop.stderr, f"stop gave up:\n{stop.last_errors}")
    result.expect_equal("complete only up to", report.processes[0]["complete_up_to_ns"], None)
    result.expect_equal("losses", report.losses(), {})
    kernels = report.timeline.launched_between(opened_ns, closing_ns)
    share = len(kernels) * kernel_ns / (closing_ns - opened_ns)
    result.expect_between("share of the window's launches", share, MIN_SHARE_OF_LAUNCHES, 1.05)
    last_ns = max((it.call.start_ns for it in kernels if it.call), default=opened_ns)
    result.expect_between("last launch to stop (ms)", (closing_ns - last_ns) / 1e6, 0, MAX_PAUSE_MS)
