"""The program's errors and notes as Python's exceptions and warnings."""

from __future__ import annotations

import os
import sys
import warnings

KINDS = ("error: ", "warning: ", "note: ", "warplight: ")


class Error(RuntimeError):
    """warplight could not do what was asked. The message gives the cause and the fix."""


class ReportWarning(UserWarning):
    """Something is missing from a report, or its reader must keep something in mind."""


def warn(message: str) -> None:
    """The warning points at the first line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ReportWarning, stacklevel=level)


def split(told: str) -> list[tuple[str, str]]:
    """The messages of standard error, each with its kind. A message may have several lines."""
    messages: list[tuple[str, str]] = []
    for line in told.splitlines():
        kind = next((kind for kind in KINDS if line.startswith(kind)), None)
        if kind:
            messages.append((kind, line[len(kind) :]))
        elif messages and line:
            messages[-1] = (messages[-1][0], f"{messages[-1][1]}\n{line}")
    return messages


def error_in(told: str, status: int) -> Error:
    errors = [text for kind, text in split(told) if kind == "error: "]
    text = "\n".join(errors).replace("add `-f true`", "add `overwrite=True`")
    text = text.replace("another name with -o", "another name")
    return Error(text or f"warplight ended with the status {status}\n{told}".strip())


def warn_of(told: str, said: set[str]) -> None:
    """Gives the notes and warnings that are not yet in `said`."""
    for kind, text in split(told):
        if kind in ("warning: ", "note: ") and not any(text in earlier for earlier in said):
            said.add(text)
            warn(text)
