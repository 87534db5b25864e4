"""Record and read GPU profiles from Python. Every figure comes from the `warplight` program.

with warplight.profile() as recording:
    with warplight.range("step"):
        train_step()
print(recording.report.analyze())
"""

from __future__ import annotations

from typing import Any

from . import _library
from ._messages import Error, ReportWarning
from ._ranges import Range as range
from ._recording import Recording, profile
from ._report import Report, diff, open
from ._results import Analysis, Comparison, Finding

__all__ = [
    "Analysis",
    "Comparison",
    "Error",
    "Finding",
    "Recording",
    "Report",
    "ReportWarning",
    "diff",
    "open",
    "profile",
    "range",
]


def load_ipython_extension(shell: Any) -> None:
    """Gives `%load_ext warplight` the cell magic `%%warplight`."""
    from ._magic import register

    register(shell)


_library.prepare()
