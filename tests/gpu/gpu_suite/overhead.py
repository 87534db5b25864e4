"""What one launch costs: traced, in a session, under a callback, and under torch.profiler."""

from .process import Command
from .profilers import TORCH_TRACE, under_warplight
from .programs import await_quiet_machine, built, python_program, timeline, timeline_in_python
from .results import Result
from .rig import Rig
from .rounds import estimate
from .toolchain import cupti


def _plain_cost(rig: Rig, result: Result, command: Command) -> float:
    await_quiet_machine(rig)
    cost = float(rig.run(command).facts["ns_per_launch"])
    result.figures["no profiler (ns a launch)"] = round(cost)
    return cost


def _recorded_cost(rig: Rig, result: Result, command: Command, *flags: str) -> float:
    report = under_warplight(rig, result.name, command, "--require", "cuda", *flags)
    facts = report.output.facts
    # A profiler that dropped records would look cheap.
    result.expect_equal("kernels", report.work.count(facts["kernel"]), facts["launches"])
    return float(facts["ns_per_launch"])


def _beside_torch(rig: Rig, result: Result, command: Command, in_python: Command) -> None:
    plain = _plain_cost(rig, result, command)
    result.figures["warplight adds (ns)"] = round(_recorded_cost(rig, result, command) - plain)
    theirs = rig.run([*in_python, "--torch-trace", TORCH_TRACE]).facts
    result.figures["torch.profiler with CUDA only adds (ns)"] = round(
        theirs["ns_per_launch"] - plain
    )


def cuda_cpp(rig: Rig, result: Result) -> None:
    _beside_torch(rig, result, timeline(rig, "launches"), timeline_in_python(rig, "launches"))


def pytorch(rig: Rig, result: Result) -> None:
    command = python_program(rig, "frameworks.py", "launches")
    _beside_torch(rig, result, command, command)


def armed(rig: Rig, result: Result) -> None:
    command = timeline(rig, "launches")
    plain = _plain_cost(rig, result, command)
    idle = rig.run([rig.warplight, "launch", *command]).facts["ns_per_launch"]
    result.figures["armed and idle adds (ns)"] = round(idle - plain)
    flight = _recorded_cost(rig, result, command, "--keep-last", "30s")
    result.figures["a flight recorder adds (ns)"] = round(flight - plain)


def launch_callback(rig: Rig, result: Result) -> None:
    command = timeline(rig, "launches")
    plain = _plain_cost(rig, result, command)
    unselected = rig.run([rig.warplight, "kernels", "-k", "no_such_kernel", *command]).facts
    added = round(unselected["ns_per_launch"] - plain)
    result.figures["`kernels` adds to a launch that it does not select (ns)"] = added

    printed = rig.run([built(rig, "callback_price")], env=cupti().env()).all_facts
    result.expect_equal("measured", [facts["name"] for facts in printed], ["not traced", "traced"])
    for facts in printed:
        name = facts["name"]
        pairs = facts["without_and_with_ns"]
        call = estimate([without for without, _ in pairs])
        price = estimate([with_callback - without for without, with_callback in pairs])
        result.figures[f"{name}: a launch call (ns)"] = call.shown(".0f")
        result.figures[f"{name}: an empty callback adds (ns)"] = price.shown(".0f")
        result.expect_equal(f"{name}: callbacks", facts["callbacks"], facts["launches"])
