"""`with warplight.profile()`."""

from __future__ import annotations

import os
import sys
from _thread import allocate_lock
from typing import final

from . import _session
from ._messages import Error, ReportWarning, warn, warn_of
from ._ranges import Range
from ._report import Report

# Held for the length of a block.
_open_block = allocate_lock()


def _is_torch_profiling() -> bool:
    return bool(getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False))


@final
class Recording:
    """A block that is recorded. Once it has ended, `report` has what it did."""

    def __init__(self, output: str | os.PathLike[str] | None, overwrite: bool) -> None:
        self._flags = ["--overwrite"] if overwrite else []
        if output is not None:
            self._flags.append(f"--output={os.fsdecode(output)}")
        self._report: Report | Error = Error("the block has not run yet")
        self._whole_run_range: Range | None = None

    @property
    def report(self) -> Report:
        if isinstance(self._report, Error):
            raise self._report
        return self._report

    def __enter__(self) -> Recording:
        if _session.is_recorded_whole():
            self._report = Error(
                "a launcher records this whole process, so the block is the range `warplight.profile` "
                "in its report; for a report of each block, use `warplight launch` or no launcher"
            )
            warn(str(self._report))
            self._whole_run_range = Range("warplight.profile")
            self._whole_run_range.__enter__()
            return self
        if _is_torch_profiling():
            raise Error("torch.profiler is running, and CUPTI serves one profiler; stop it first")
        _session.check_not_forked()
        if not _open_block.acquire(blocking=False):
            raise Error(
                "a warplight.profile() block is open already, and blocks cannot nest; "
                "mark the inner part with warplight.range"
            )
        self._pid = os.getpid()
        self._variables: _session.Variables = {}
        try:
            self._session = _session.get()
            self._variables = _session.swap_variables(self._session.variables)
            _session.attach(self._session)
            for message in self._session.warnings:
                warn(message)
            self._report = Error(
                "the report is written when the block ends; read it after the block"
            )
            self._path = self._session.open_window(self._flags)
        except BaseException:
            _session.swap_variables(self._variables)
            _open_block.release()
            raise
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._whole_run_range:
            self._whole_run_range.__exit__(kind, error, traceback)
            return
        try:
            self._finish()
        except ReportWarning:
            # Where warnings are errors, the block's own exception matters more.
            if error is None:
                raise
        finally:
            _session.swap_variables(self._variables)
            _open_block.release()

    def _finish(self) -> None:
        if os.getpid() != self._pid:
            self._report = Error(
                f"this process was forked inside the block; its parent writes {self._path}"
            )
            warn(str(self._report))
            return
        try:
            told = self._session.close_window()
        except Error as failure:
            # It must not hide the block's own exception, nor stop the program.
            self._report = failure
            warn(f"the block's report could not be written: {failure}")
            return
        said: set[str] = set()
        self._report = Report([self._path], said=said)
        warn_of(told, said)


def profile(output: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Recording:
    """Records a `with` block: CUDA, NVTX, stacks and samples, of every thread.

    The report is written to `OUTPUT.warplight`, or to `report1.warplight` and so on, when the block ends.
    """
    return Recording(output, overwrite)
