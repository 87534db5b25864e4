"""The session whose windows are this process's blocks: the launcher's, or else one of its own."""

from __future__ import annotations

import contextlib
import os
import sys

from . import _library, _program
from ._messages import Error, error_in

WINDOWS = "WARPLIGHT_WINDOWS"

Variables = dict[str, "str | None"]


class Session:
    def __init__(self, windows: str, variables: Variables) -> None:
        self.pid = os.getpid()
        self.windows = windows
        # They are set only inside a block, so that programs started at other times are left alone.
        self.variables = variables
        self.is_attached = False
        self.warnings: list[str] = []
        # An interrupt can come between a command and the line that notes its outcome.
        self._may_have_window = False

    def open_window(self, flags: list[str]) -> str:
        """Gives the path of its report."""
        import json

        if self._may_have_window:
            self.close_window()
        self._may_have_window = True
        try:
            answer, _ = _program.run_quietly(_program.SUPPORT, "start", *flags, "--", self.windows)
            return str(json.loads(answer))
        except Error:
            self._may_have_window = False
            raise
        except BaseException:
            self.close_window()
            raise

    def close_window(self) -> str:
        """Writes its report, and gives the notes about it."""
        with contextlib.suppress(Error):
            # At once, so that the wait for the command is no part of the block.
            _library.load(holds_gil=True).warplight_close_window()
        _, told = _program.run_quietly(_program.SUPPORT, "stop", "--", self.windows)
        self._may_have_window = False
        return told


_session: Session | None = None


def is_recorded_whole() -> bool:
    """Whether a launcher records this process with no windows to open."""
    return _library.is_launched and not _launchers_mode.startswith("on-demand")


_launchers_mode = os.environ.get("WARPLIGHT_LIVE", "")
_launchers_windows = os.environ.get(WINDOWS, "")


def swap_variables(variables: Variables) -> Variables:
    """Sets them, and gives the values to put back."""
    before = {name: os.environ.get(name) for name in variables}
    # Another thread's NVTX call starts the recorder as soon as a report is named, so that comes last.
    for name in sorted(variables, key=lambda name: name == _library.REPORT):
        value = variables[name]
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before


def get() -> Session:
    global _session
    if _session is None:
        _session = Session(_launchers_windows, {}) if _library.is_launched else _start()
    return _session


def check_not_forked() -> None:
    if _session and _session.pid != os.getpid() and not _library.is_launched:
        raise Error(
            "this process was forked from one that had recorded, and CUPTI does not survive a fork; "
            "record in the parent, or start the child with multiprocessing's 'spawn'"
        )


def attach(session: Session) -> None:
    """Call it with the session's variables set, and before the window opens."""
    if _library.is_launched:
        return
    if not _library.load(holds_gil=False).warplight_attach():
        folder = os.path.dirname(session.windows)
        raise Error(f"cannot write a log in {folder}; set WARPLIGHT_SESSIONS to a folder with room")
    if not session.is_attached:
        session.is_attached = True
        other = os.environ.get(_library.NVTX_HOOK)
        if other != _library.paths()[1]:
            session.warnings.append(
                f"{_library.NVTX_HOOK} names another tool, {other}, so only the ranges of "
                "warplight.range are recorded; unset it before `import warplight`"
            )
        else:
            session.warnings += [
                f"{name} had started NVTX before `import warplight`, so its ranges cannot be seen; "
                "import warplight first, or use warplight.range"
                for name in _library.unseen_nvtx()
            ]


def _start() -> Session:
    import json
    import subprocess

    if sys.platform != "linux":
        raise Error("recording needs Linux; here, use `warplight profile --remote HOST`")
    recorder, _ = _library.paths()
    words = [_program.path(), _program.SUPPORT, "detach", "--attended-pid", str(os.getpid())]
    with subprocess.Popen(
        [*words, "--", os.path.basename(sys.executable) or "python"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as starter:
        assert starter.stdout and starter.stderr
        answer = starter.stdout.readline()
        if not answer:
            raise error_in(starter.stderr.read().decode(errors="replace"), starter.wait())
    variables: Variables = json.loads(answer)
    return Session(variables[WINDOWS] or "", {**variables, _library.CUDA_HOOK: recorder})
