"""Single events of a report, read from its SQLite export. Times are since the Unix epoch."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from .errors import CaseError

# An export's globalTid has the process above this many bits of thread id.
THREAD_BITS = 24


@dataclass
class Span:
    name: str
    start_ns: int
    end_ns: int
    thread: int


@dataclass
class Kernel:
    name: str
    start_ns: int
    end_ns: int
    blocks: int
    # The outermost call that has its correlation id.
    call: Span | None

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns


@dataclass
class Timeline:
    kernels: list[Kernel]
    ranges: list[Span]

    def named(self, name_part: str) -> list[Kernel]:
        return [kernel for kernel in self.kernels if name_part in kernel.name]

    def launched_between(self, from_ns: int, to_ns: int) -> list[Kernel]:
        return [it for it in self.kernels if it.call and from_ns <= it.call.start_ns <= to_ns]


def read_timeline(export: Path) -> Timeline:
    with closing(sqlite3.connect(export)) as database:
        origins = database.execute("select utcEpochNs from TARGET_INFO_SESSION_START_TIME")
        row = origins.fetchone()
        if row is None:
            raise CaseError(f"{export.name} does not say when the recording began")
        (origin,) = row
        strings = dict(database.execute("select id, value from StringIds"))

        def span(name: str, start: int, end: int, global_thread: int) -> Span:
            return Span(name, origin + start, origin + end, global_thread % (1 << THREAD_BITS))

        calls: dict[tuple[int, int], Span] = {}
        query = """select nameId, start, end, globalTid, correlationId
            from CUPTI_ACTIVITY_KIND_RUNTIME order by start"""
        for name, start, end, thread, correlation in database.execute(query):
            key = (thread >> THREAD_BITS, correlation)
            if key not in calls:
                calls[key] = span(strings[name], start, end, thread)

        kernels = []
        query = """select demangledName, start, end, gridX, globalPid, correlationId
            from CUPTI_ACTIVITY_KIND_KERNEL order by start"""
        for name, start, end, blocks, process, correlation in database.execute(query):
            call = calls.get((process >> THREAD_BITS, correlation))
            kernels.append(Kernel(strings[name], origin + start, origin + end, blocks, call))

        query = """select text, start, end, globalTid from NVTX_EVENTS
            where end is not null order by start"""
        return Timeline(kernels, [span(*row) for row in database.execute(query)])
