"""What `analyze` and `diff` find. Each is the command's JSON as a `dict`, with the commonest keys as attributes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


class Finding(dict[str, Any]):
    """Something that could be won back, with its evidence and what to try."""

    @property
    def id(self) -> str:
        return str(self["id"])

    @property
    def title(self) -> str:
        return str(self["title"])

    @property
    def advice(self) -> str:
        return str(self["advice"])

    @property
    def evidence(self) -> list[str]:
        return list(self["evidence"])

    @property
    def saving_ns(self) -> int:
        """An upper bound."""
        return int(self["saving_ns"])

    @property
    def source(self) -> list[dict[str, Any]]:
        """Your lines that it is about, largest first, each with `file`, `line`, `function` and `ns`."""
        return list(self["source"])


class _Result(dict[str, Any]):
    """It prints as the command does."""

    def __init__(self, values: dict[str, Any], text: Callable[[], str]) -> None:
        super().__init__(values)
        self._text = text

    def __str__(self) -> str:
        return self._text().rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self), functools.partial(str, self._text()))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    @property
    def notes(self) -> list[str]:
        return list(self["notes"])


class Analysis(_Result):
    """Where the time went, and what could be won back."""

    @property
    def verdict(self) -> str:
        return str(self["verdict"])

    @property
    def findings(self) -> list[Finding]:
        """The largest saving is first."""
        return [Finding(finding) for finding in self["findings"]]


class Comparison(_Result):
    """What got slower or faster between two runs."""

    @property
    def elapsed(self) -> dict[str, Any]:
        """The change of a step or, with no steps, of the run."""
        return dict(self["elapsed"])

    @property
    def kernels(self) -> list[dict[str, Any]]:
        return list(self["kernels"])
