"""One running command, whose output goes to files and from there to a log."""

import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import CaseError

Command = Sequence[str | Path]
Facts = dict[str, Any]

LOGGED_CHARACTERS = 20_000
QUOTED_CHARACTERS = 2_000
LISTED_THREADS = 60
# A process inside the driver can outlive SIGKILL for a long time.
KILL_TIMEOUT_SECONDS = 2


@dataclass
class Output:
    stdout: str
    stderr: str

    @property
    def all_facts(self) -> list[Facts]:
        """The JSON objects that a test program has printed so far, one on each whole line."""
        lines = self.stdout.split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    @property
    def facts(self) -> Facts:
        """The last of them."""
        printed = self.all_facts
        if not printed:
            raise CaseError(f"the program printed no result:\n{self.last_errors}")
        return printed[-1]

    @property
    def last_errors(self) -> str:
        return self.stderr[-QUOTED_CHARACTERS:].rstrip()


class Process:
    def __init__(
        self, command: Command, folder: Path, env: Mapping[str, str], streams: Path, log: Path
    ) -> None:
        words = [str(word) for word in command]
        self.line = shlex.join(words)
        self._log = log
        self._logged = False
        self._began = time.monotonic()
        # Files, unlike pipes, do not keep us waiting for a descendant that outlives the command.
        self._stdout = streams.with_suffix(".out")
        self._stderr = streams.with_suffix(".err")
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            try:
                self._child = subprocess.Popen(
                    words,
                    bufsize=0,
                    cwd=folder,
                    env=env,
                    stdin=subprocess.PIPE,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            except OSError as error:
                raise CaseError(f"{self.line}: {error}") from error

    def status(self) -> int | None:
        """The exit status, which is negative for a signal, or None while it runs."""
        status = self._child.poll()
        if status is not None:
            self._write_log(f"status {status}")
        return status

    def output(self) -> Output:
        stdout = self._stdout.read_text(errors="replace")
        stderr = self._stderr.read_text(errors="replace")
        return Output(stdout, stderr)

    def described(self, ending: str) -> str:
        return f"{ending}: {self.line}\n{self.output().last_errors}"

    def send(self, line: str) -> None:
        assert self._child.stdin
        # If it has ended, the wait for its answer says how.
        with suppress(BrokenPipeError):
            self._child.stdin.write(f"{line}\n".encode())

    def close_input(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()

    def kill(self) -> None:
        """Ends its process group if it still runs, and logs where each thread was."""
        if self.status() is not None:
            return
        threads = _threads_of_group(self._child.pid)[:LISTED_THREADS]
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(KILL_TIMEOUT_SECONDS)
        self._write_log("killed by the suite", threads)

    def _write_log(self, ending: str, notes: Sequence[str] = ()) -> None:
        if self._logged:
            return
        self._logged = True
        self.close_input()
        output = self.output()
        seconds = time.monotonic() - self._began
        with self._log.open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"$ {self.line}\n")
            log.write(clipped(output.stdout, LOGGED_CHARACTERS))
            log.write(clipped(output.stderr, LOGGED_CHARACTERS))
            log.writelines(f"{note}\n" for note in notes)
            log.write(f"[{ending}, seen after {seconds:.1f} s]\n\n")


def clipped(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    half = characters // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def _threads_of_group(group: int) -> list[str]:
    lines = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getpgid(int(process.name)) == group:
                lines += [_describe_thread(thread) for thread in process.glob("task/*")]
    return lines


def _describe_thread(thread: Path) -> str:
    id_and_name, _, fields = (thread / "stat").read_text(errors="replace").rpartition(") ")
    waits_in = "unknown"
    with suppress(OSError):
        waits_in = (thread / "wchan").read_text()
    return f"thread {id_and_name}): state {fields[:1]}, waiting in {waits_in}"
