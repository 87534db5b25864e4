"""Runs the commands of each case in a folder of its own, within its time limit."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .deadline import Deadline
from .errors import CaseError, CommandFailed
from .process import Command, Facts, Output, Process

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
POLL_SECONDS = 0.005
BACKGROUND_SECONDS = 180

Environment = Mapping[str, str]


class Rig:
    def __init__(self, warplight: Path, scratch: Path, deadline: Deadline) -> None:
        self.warplight = warplight
        self.scratch = scratch
        self.deadline = deadline
        self.logs = self._make_folder("logs")
        self.fixtures = self._make_folder("fixtures")
        self.builds = self._make_folder("builds")
        self._streams = self._make_folder("streams")
        (scratch / "queue").touch()
        # The interpreter's path is not resolved: a link into a virtual environment must stay one.
        search = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
        self.env = {
            **os.environ,
            "PATH": os.pathsep.join(search),
            "PYTHONUNBUFFERED": "1",
            "WARPLIGHT_QUEUE_FILE": str(scratch / "queue"),
        }
        self.background: dict[str, Process] = {}
        self._numbers = itertools.count()
        # The rest is of the current case.
        self.folder = scratch
        self._processes: list[Process] = []
        self._limit_seconds = 0.0
        self._limit_at = 0.0

    def _make_folder(self, name: str) -> Path:
        folder = self.scratch / name
        folder.mkdir(parents=True)
        return folder

    @contextmanager
    def case(self, name: str, seconds: float) -> Iterator[None]:
        self.folder = self._make_folder(f"cases/{name}")
        sessions = self.folder / "sessions"
        sessions.mkdir(mode=0o700)
        self.env["WARPLIGHT_SESSIONS"] = str(sessions)
        self._limit_seconds = seconds
        self._limit_at = time.monotonic() + seconds
        try:
            yield
        finally:
            while self._processes:
                self._processes.pop().kill()

    def _spawn(self, command: Command, folder: Path, env: Environment | None) -> Process:
        self.deadline.check()
        streams = self._streams / str(next(self._numbers))
        log = self.logs / f"{folder.name}.log"
        return Process(command, folder, {**self.env, **(env or {})}, streams, log)

    def start(self, command: Command, env: Environment | None = None) -> Process:
        """Starts a command, which ends with the case at the latest."""
        process = self._spawn(command, self.folder, env)
        self._processes.append(process)
        return process

    def finish(self, process: Process, status: int | None = 0) -> Output:
        """Waits for a command to end with that status. None accepts any."""
        process.close_input()
        self._wait(process, lambda: process.status() is not None)
        return _output_if_status(process, status)

    def run(
        self, command: Command, *, status: int | None = 0, env: Environment | None = None
    ) -> Output:
        return self.finish(self.start(command, env), status)

    def await_facts(self, process: Process, count: int) -> Facts:
        """Waits until a command has printed so many JSON objects, and gives the last of them."""

        def printed_or_ended() -> bool:
            return process.status() is not None or len(process.output().all_facts) >= count

        self._wait(process, printed_or_ended)
        output = process.output()
        if len(output.all_facts) < count:
            raise CaseError(process.described(f"ended early with status {process.status()}"))
        return output.all_facts[count - 1]

    def let_run(self, process: Process, seconds: float) -> None:
        """Waits for so long, or until the command ends."""
        until = time.monotonic() + seconds
        self._wait(process, lambda: process.status() is not None or time.monotonic() >= until)

    def _wait(self, process: Process, done: Callable[[], bool]) -> None:
        while not done():
            self.deadline.check()
            if time.monotonic() >= self._limit_at:
                ending = f"still running at the case's limit of {self._limit_seconds:.0f} s"
                raise CaseError(process.described(ending))
            time.sleep(POLL_SECONDS)

    def start_in_background(self, name: str, command: Command) -> None:
        """Starts a command that runs beside the cases."""
        # A compiler that is killed leaves its temporary files behind.
        self.background[name] = self._spawn(command, self.builds, {"TMPDIR": str(self.builds)})

    def await_background(self, name: str, status: int | None = 0) -> Output:
        """The wait does not count against the case's limit."""
        process = self.background[name]
        began = time.monotonic()
        while process.status() is None:
            self.deadline.check()
            if time.monotonic() - began > BACKGROUND_SECONDS:
                process.kill()
                break
            time.sleep(POLL_SECONDS)
        self._limit_at += time.monotonic() - began
        return _output_if_status(process, status)

    def close(self) -> None:
        for process in self.background.values():
            process.kill()


def _output_if_status(process: Process, expected: int | None) -> Output:
    output = process.output()
    status = process.status()
    if status is None:
        raise CaseError(process.described("it does not end"))
    if expected is not None and status != expected:
        raise CommandFailed(process.described(f"status {status}"), status)
    return output
