"""Runs cases in order, and keeps the results and the archive up to date."""

import shutil
import textwrap
import time
import traceback
from contextlib import suppress
from pathlib import Path

from .archive import write_archive
from .cases import Case
from .errors import CaseError, NotPossible, SuiteStopped
from .machine import describe_machine
from .process import clipped
from .programs import start_preparing
from .results import Result, Verdict, summary, write_results
from .rig import Rig

MACHINE_SECONDS = 90
# Nothing can be written after SIGKILL, so there is always a recent archive.
ARCHIVE_INTERVAL_SECONDS = 60
SHOWN_CHARACTERS = 1_200


def say(text: str) -> None:
    # A terminal or pipe that has gone must not cost the results.
    with suppress(OSError):
        print(text, flush=True)


class Suite:
    def __init__(self, rig: Rig, cases: list[Case], out: Path) -> None:
        self._rig = rig
        self._cases = cases
        self._out = out
        self._machine: dict[str, str] = {}
        self._results = [Result(case.name, case.question) for case in cases]
        self._kept_folders: list[Path] = []
        self._archived_at = 0.0

    def run(self) -> bool:
        """Says whether every case either passed or is not possible on this machine."""
        try:
            self._archive()
            self._run_cases()
        except SuiteStopped as stop:
            for result in self._results:
                if result.verdict is Verdict.NOT_RUN:
                    result.reason = str(stop)
        finally:
            self._rig.close()
            archive = self._archive()
        say(f"\n{summary(self._results)}\nEverything is in {archive}")
        fine = (Verdict.PASSED, Verdict.NOT_POSSIBLE)
        return all(result.verdict in fine for result in self._results)

    def _run_cases(self) -> None:
        start_preparing(self._rig)
        with self._rig.case("machine", MACHINE_SECONDS):
            describe_machine(self._rig, self._machine)
        for case, result in zip(self._cases, self._results, strict=True):
            self._rig.deadline.check()
            self._run_case(case, result)
            self._show(result)
            if result.verdict in (Verdict.PASSED, Verdict.NOT_POSSIBLE):
                shutil.rmtree(self._rig.folder, ignore_errors=True)
            else:
                self._kept_folders.append(self._rig.folder)
            write_results(self._out, self._machine, self._results)
            if time.monotonic() - self._archived_at > ARCHIVE_INTERVAL_SECONDS:
                self._archive()

    def _run_case(self, case: Case, result: Result) -> None:
        began = time.monotonic()
        result.verdict = Verdict.PASSED
        try:
            with self._rig.case(case.name, case.limit_seconds):
                case.run(self._rig, result)
        except NotPossible as lack:
            result.conclude(Verdict.NOT_POSSIBLE, str(lack))
        except SuiteStopped as stop:
            result.conclude(Verdict.NOT_FINISHED, str(stop))
        except CaseError as error:
            result.failures.append(str(error))
        except Exception:  # noqa: BLE001 - one broken case must not cost the others their results
            result.failures.append(traceback.format_exc())
        if result.failures:
            result.verdict = Verdict.FAILED
        result.seconds = round(time.monotonic() - began, 1)

    def _show(self, result: Result) -> None:
        say(f"{result.verdict.value}: {result.name} ({result.seconds} s)")
        if result.explanations:
            say(textwrap.indent(clipped("\n".join(result.explanations), SHOWN_CHARACTERS), "    "))

    def _archive(self) -> Path:
        results = write_results(self._out, self._machine, self._results)
        self._archived_at = time.monotonic()
        folders = [self._rig.logs, self._rig.fixtures]
        return write_archive(self._out, results, folders, self._kept_folders)
