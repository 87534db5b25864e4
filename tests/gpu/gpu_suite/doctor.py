"""Does `warplight doctor` tell the truth about this machine?"""

import re
from dataclasses import dataclass
from functools import cache

from .errors import CaseError
from .machine import gpus
from .process import Command, Output
from .results import Result
from .rig import Rig
from .toolchain import cupti

STEP_SECONDS = "20"


@dataclass
class Answer:
    word: str
    why: str

    def __str__(self) -> str:
        return f"{self.word}: {self.why}"


def answer(output: Output, question: str) -> Answer:
    match = re.search(rf"^{question} +(yes|no|unknown): (.*)", output.stdout, re.MULTILINE)
    if not match:
        raise CaseError(f"doctor gave no answer on {question}:\n{output.last_errors}")
    return Answer(match[1], match[2])


@cache
def ask_doctor(rig: Rig) -> Output:
    facts = rig.fixtures / "doctor.facts"
    facts.unlink(missing_ok=True)
    command: Command = [rig.warplight, "doctor", "--timeout", STEP_SECONDS, "--save", facts]
    process = rig.start(command)
    output = rig.finish(process, status=None)
    tracing = answer(output, "Tracing")
    if (process.status() == 0) != (tracing.word == "yes"):
        raise CaseError(f"doctor says `{tracing}`, and exits with {process.status()}")
    return output


def _name_cupti_if_that_helps(rig: Rig, result: Result) -> None:
    """A fault in warplight's search for CUPTI would otherwise cost every later case its answer."""
    try:
        library = str(cupti().library)
        rig.run([rig.warplight, "doctor", "--timeout", STEP_SECONDS, "--cupti", library])
    except CaseError:
        return
    rig.env["WARPLIGHT_CUPTI"] = library
    ask_doctor.cache_clear()
    result.failures.append(f"tracing works with --cupti {library}, which the later cases use")


def doctor(rig: Rig, result: Result) -> None:
    output = ask_doctor(rig)
    tracing = answer(output, "Tracing")
    result.figures["tracing"] = str(tracing)
    result.figures["counters"] = str(answer(output, "Counters"))
    if tracing.word != "yes":
        result.failures.append(f"doctor says that tracing does not work:\n{output.stdout}")
        _name_cupti_if_that_helps(rig, result)
        return
    for number, gpu in enumerate(gpus(rig)):
        listed = f"{number}: {gpu.name}" in output.stdout
        result.expect(listed, f"doctor does not list GPU {number}, {gpu.name}")
    again = rig.run([rig.warplight, "doctor", "--from", rig.fixtures / "doctor.facts"])
    for question in ("Tracing", "Counters"):
        result.expect(
            answer(again, question) == answer(output, question),
            f"the saved facts give another answer on {question}: {answer(again, question)}",
        )
