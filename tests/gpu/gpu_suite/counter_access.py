"""Can counters be read here? CUPTI's Range Profiler is asked directly, so that a fault of
warplight's cannot pass for a refusal."""

import json
from dataclasses import dataclass
from functools import cache

from .counting import under_kernels
from .doctor import answer, ask_doctor
from .errors import CaseError, CommandFailed, NotPossible
from .process import Facts
from .programs import built
from .results import Result
from .rig import Rig
from .toolchain import cupti

DURATION_TOLERANCE = 0.1
PROBE_GOT_AN_ERROR = 1


@dataclass
class Access:
    # None if the probe could not be built, crashed or did not end.
    granted: bool | None
    why: str


def _run_probe(rig: Rig, mode: str) -> Facts:
    image = rig.fixtures / "spin.counters"
    facts = rig.run([built(rig, "range_probe"), mode, image], env=cupti().env()).facts
    image.with_suffix(".counters.json").write_text(json.dumps(facts, indent=2) + "\n")
    return facts


@cache
def _probe_access(rig: Rig) -> Access:
    try:
        if not cupti().has_range_profiler():
            return Access(False, f"{cupti().library} is older than 12.6 Update 2")
        built(rig, "range_probe")
    except CaseError as error:
        return Access(None, str(error))
    try:
        _run_probe(rig, "plain")
    except CommandFailed as error:
        if error.status == PROBE_GOT_AN_ERROR:
            return Access(False, str(error).strip().splitlines()[-1])
        return Access(None, str(error))
    except CaseError as error:
        return Access(None, str(error))
    return Access(True, "a program read counters through CUPTI")


def need_counters(rig: Rig) -> None:
    """If the probe and doctor leave any hope, the case is tried."""
    access = _probe_access(rig)
    if access.granted:
        return
    said = answer(ask_doctor(rig), "Counters")
    if said.word == "no" or (said.word == "unknown" and access.granted is False):
        raise NotPossible(f"counters are refused. The probe: {access.why}. Doctor: {said}")


def answers_agree(rig: Rig, result: Result) -> None:
    access = _probe_access(rig)
    said = answer(ask_doctor(rig), "Counters")
    result.figures["the probe"] = access.why
    result.figures["doctor"] = str(said)
    if access.granted is None:
        raise CaseError(f"the probe gave no answer: {access.why}")
    if (said.word == "yes") != access.granted:
        raise CaseError(f"doctor says `{said}`, and the probe says: {access.why}")
    run = under_kernels(rig, "first", [built(rig, "counted"), "counts"], "-c", "2")
    source = "counted" if access.granted else "traced"
    result.expect_equal("sources", [launch["source"] for launch in run.launches], [source] * 2)
    result.expect(all(it["duration_ns"] for it in run.launches), "a launch has no duration")
    result.figures["problems"] = run.report.problems()
    if not access.granted:
        result.expect(bool(run.report.problems()), "kernels does not say why it has no counters")


def range_profiler_in_callbacks(rig: Rig, result: Result) -> None:
    need_counters(rig)
    facts = _run_probe(rig, "callbacks")
    result.figures |= facts
    result.expect_equal("ranges", facts["ranges"], [1] * facts["launches"])
    result.expect_equal("runs", facts["runs"], facts["launches"])
    for measured in facts["duration_ns"]:
        result.expect(
            abs(measured / facts["spin_ns"] - 1) < DURATION_TOLERANCE,
            f"a kernel of {facts['spin_ns']} ns was measured as {measured} ns",
        )
