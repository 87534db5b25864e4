"""When the suite must stop: at its time limit, or at a signal."""

import signal
import time
from types import FrameType

from .errors import SuiteStopped

# Kept back for ending the commands and writing the archive.
RESERVED_SECONDS = 15.0
RESERVED_SHARE = 0.3


class Deadline:
    def __init__(self, seconds: float) -> None:
        reserved = min(RESERVED_SECONDS, seconds * RESERVED_SHARE)
        self._end = time.monotonic() + seconds - reserved
        self._signal: signal.Signals | None = None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._note_signal)

    def _note_signal(self, number: int, _frame: FrameType | None) -> None:
        # Every wait polls `check`. An exception from here could land in the archive's writing.
        self._signal = signal.Signals(number)

    def check(self) -> None:
        if self._signal:
            raise SuiteStopped(f"the suite was stopped by {self._signal.name}")
        if time.monotonic() >= self._end:
            raise SuiteStopped("the suite's time was used up")
