"""Does `warplight kernels` leave the job unharmed, whatever the job and its neighbours do?"""

import time

from .counter_access import need_counters
from .counting import Counted, kernels_command, read_counted, under_kernels
from .machine import gpus
from .process import Command
from .programs import built, python_program
from .results import Result
from .rig import Rig

REPLAY_UNSAFE = "replay-unsafe"


def _program(rig: Rig, mode: str) -> Command:
    return [built(rig, "counted"), mode]


def _expect_unharmed(result: Result, name: str, run: Counted, source: str = "counted") -> None:
    facts = run.facts
    launches = facts["plain"] + facts["graphs"]
    result.expect_equal(f"{name}: runs seen by the program", facts["runs"], launches)
    timed = [launch for launch in run.from_source(source) if launch["duration_ns"]]
    result.expect_equal(f"{name}: {source}, with a duration", len(timed), facts["plain"])
    result.expect_equal(f"{name}: skipped", run.skipped, {"captured": 1, "graph": facts["graphs"]})


def _passes(run: Counted) -> list[int]:
    return [launch["passes"] for launch in run.from_source("counted")]


def is_harmless(rig: Rig, result: Result) -> None:
    need_counters(rig)
    command = _program(rig, "counts")
    began = time.monotonic()
    run = under_kernels(rig, "counts", command)
    seconds = (time.monotonic() - began) / run.facts["plain"]
    result.figures["seconds a launch, with start-up"] = round(seconds, 2)
    result.expect(min(_passes(run), default=0) > 1, f"nothing was replayed: {_passes(run)} passes")
    _expect_unharmed(result, "alone", run)


def two_at_once(rig: Rig, result: Result) -> None:
    need_counters(rig)
    command = _program(rig, "counts")
    started = {name: rig.start(kernels_command(rig, name, command)) for name in ("a", "b")}
    for name, process in started.items():
        output = rig.finish(process)
        quiet = "hardware busy" not in output.stderr and "warning" not in output.stderr
        result.expect(quiet, f"{name} did not simply get its turns:\n{output.last_errors}")
        _expect_unharmed(result, name, read_counted(rig, name, output))


def without_a_turn(rig: Rig, result: Result) -> None:
    """Another holds the turn and this run will not wait, which needs no permission to arrange."""
    command = _program(rig, "counts")
    holder = rig.start([rig.warplight, "queue", "--", "sh", "-c", "echo {}; exec cat"])
    rig.await_facts(holder, 1)
    run = under_kernels(rig, "traced", command, "--queue-timeout", "0")
    rig.finish(holder)
    result.figures["problems"] = run.report.problems()
    _expect_unharmed(result, "without a turn", run, source="traced")


def shared_memory(rig: Rig, result: Result) -> None:
    need_counters(rig)
    command = _program(rig, "shares")
    careful = under_kernels(rig, "careful", command)
    launches = careful.facts["launches"]
    result.expect_equal("runs seen by the program", careful.facts["runs"], launches)
    result.expect_equal("passes", _passes(careful), [1] * launches)
    result.expect(REPLAY_UNSAFE in careful.report.output.stderr, f"{REPLAY_UNSAFE} is not named")
    told = under_kernels(rig, "told", command, "--replay-mode", "kernel")
    result.expect_equal("with replay: runs seen by the program", told.facts["runs"], launches)
    replayed = [passes for passes in _passes(told) if passes > 1]
    result.expect_equal("with replay: launches replayed", len(replayed), launches)


def behind_a_waiting_kernel(rig: Rig, result: Result) -> None:
    need_counters(rig)
    run = under_kernels(rig, "waits", _program(rig, "waits"), "-k", "adds_one")
    result.expect(not run.facts["gave_up"], "the launch was held until the waiting kernel gave up")
    result.expect_equal("runs seen by the program", run.facts["runs"], run.facts["launches"])
    result.expect_equal("skipped", run.skipped, {"gpu-busy": 1})
    result.expect_equal("counted afterwards", len(run.from_source("counted")), 1)


def collectives(rig: Rig, result: Result) -> None:
    need_counters(rig)
    ranks = min(len(gpus(rig)), 2)
    command = python_program(rig, "collectives.py", str(ranks))
    flags = ("--kernel-name-base", "mangled", "-k", "regex:nccl|neg_kernel")
    run = under_kernels(rig, "collectives", command, *flags)
    printed = run.report.output.all_facts
    result.expect_equal("results are right", [it["right"] for it in printed], [True] * ranks)
    rounds = printed[0]["rounds"] * ranks
    collectives_a_round = 1 if ranks == 1 else 2
    result.expect_equal("skipped", run.skipped, {"nccl": rounds * collectives_a_round})
    result.expect_equal("passes of the other kernel", _passes(run), [1] * rounds)
    result.expect(REPLAY_UNSAFE in run.report.output.stderr, f"{REPLAY_UNSAFE} is not named")
