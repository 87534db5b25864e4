"""Reading reports and other profilers' traces."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Union

from . import _program
from ._messages import Error
from ._results import Analysis, Comparison

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.dataset

Path = Union[str, "os.PathLike[str]"]
FRAME = (
    '<iframe title="warplight" sandbox="allow-scripts" srcdoc="{}" '
    'style="width:100%;height:800px;border:1px solid #8884"></iframe>'
)


def _pyarrow() -> Any:
    try:
        import pyarrow.dataset
    except ImportError as error:
        raise Error(f"tables need pyarrow, so run `pip install pyarrow`: {error}") from error
    return pyarrow


def _from_json(text: str) -> Any:
    import json

    return json.loads(text)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class _Scratch:
    """A temporary folder that lasts while any report needs it."""

    def __init__(self) -> None:
        import shutil
        import tempfile
        import weakref

        def remove(path: str, owner: int) -> None:
            if os.getpid() == owner:
                shutil.rmtree(path, ignore_errors=True)

        self.path = tempfile.mkdtemp(prefix="warplight-python-")
        weakref.finalize(self, remove, self.path, os.getpid())

    def new_folder(self) -> str:
        import tempfile

        return tempfile.mkdtemp(dir=self.path)


# Files that a caller has been told of stay until the interpreter ends.
_handed_out: set[_Scratch] = set()


class Report:
    """One or more recordings on one timeline. `warplight.open` and `Recording.report` give one."""

    def __init__(
        self,
        paths: Sequence[str],
        *,
        said: set[str],
        filters: Sequence[str] = (),
        scratch: _Scratch | None = None,
    ) -> None:
        self.paths = list(paths)
        self._said = said
        self._filters = list(filters)
        self._scratch = scratch
        self._files: dict[str, list[str]] = {}
        self._description: dict[str, Any] | None = None
        # What the caller named, which keeps any report among them alive.
        self._inputs: Sequence[Path] = self.paths

    @property
    def path(self) -> str:
        """The report's folder. That of an imported trace is temporary."""
        return self.paths[0]

    def __fspath__(self) -> str:
        return self.path

    def __reduce__(self) -> tuple[Any, ...]:
        inputs = [it if isinstance(it, Report) else os.path.abspath(it) for it in self._inputs]
        return _reopen, (inputs, self._filters)

    def __repr__(self) -> str:
        return f"<warplight.Report {' '.join([*self._filters, *self.paths])!r}>"

    def _run(self, *words: str) -> str:
        return _program.run(*words, *self._filters, "--", *self.paths, said=self._said)

    def _temporary(self) -> _Scratch:
        self._scratch = self._scratch or _Scratch()
        return self._scratch

    def _describe(self) -> dict[str, Any]:
        """The first call gives the warnings, and refuses a filter that matches nothing."""
        if self._description is None:
            self._description = dict(_from_json(self._run(_program.SUPPORT, "describe")))
        return self._description

    @property
    def processes(self) -> list[dict[str, Any]]:
        """Each with its `id`, which is a table's `process`, and its `pid`, `rank`, `host` and `losses`."""
        return list(self._describe()["processes"])

    @property
    def origin_ns(self) -> int:
        """When the recording began. A table's times count from the Unix epoch, as this does."""
        return int(self._describe()["origin_ns"])

    @property
    def tables(self) -> list[str]:
        return list(self._describe()["tables"])

    def filter(
        self,
        *,
        start: float | None = None,
        end: float | None = None,
        range: str | None = None,
        rank: int | str | None = None,
        process: int | None = None,
        device: int | None = None,
        own_packages: Sequence[str] = (),
    ) -> Report:
        """The same report under the commands' filters. `start` and `end` are seconds from its beginning."""
        flags = {
            "from": None if start is None else f"{start:.9f}",
            "to": None if end is None else f"{end:.9f}",
            "range": range,
            "rank": rank,
            "process": process,
            "device": device,
            "own-packages": ",".join(_listed(own_packages)) or None,
        }
        for flag, value in flags.items():
            if value is not None and any(it.startswith(f"--{flag}=") for it in self._filters):
                raise Error(f"this report has a filter by `{flag}` already; filter the whole one")
        given = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        narrowed = Report(
            self.paths, said=self._said, filters=self._filters + given, scratch=self._temporary()
        )
        narrowed._inputs = self._inputs
        narrowed._describe()
        return narrowed

    def _files_of(self, name: str) -> list[str]:
        import glob

        if name not in self._files:
            folder = self._temporary().new_folder()
            words = [_program.SUPPORT, "table", *self._filters, "--", name, folder, *self.paths]
            _program.run(*words, said=self._said)
            self._files[name] = sorted(glob.glob(f"{glob.escape(folder)}/*/*/*.parquet"))
        return self._files[name]

    def files(self, name: str) -> list[str]:
        """A table as Parquet files for DuckDB, Polars or Dask, filtered and with hosts' clocks aligned."""
        _handed_out.add(self._temporary())
        return list(self._files_of(name))

    def table(self, name: str, columns: Sequence[str] | None = None) -> pyarrow.Table:
        """All the rows of a table such as `kernels`, filtered and with hosts' clocks aligned."""
        return self._dataset(name).to_table(columns=self._check(name, columns))

    def batches(
        self, name: str, columns: Sequence[str] | None = None
    ) -> Iterator[pyarrow.RecordBatch]:
        """The same rows, at most 65,536 at a time and in bounded memory."""
        dataset, chosen = self._dataset(name), self._check(name, columns)

        def read() -> Iterator[pyarrow.RecordBatch]:
            import pyarrow.parquet

            for path in self._files_of(name):
                yield from pyarrow.parquet.ParquetFile(path).iter_batches(
                    columns=chosen or dataset.schema.names
                )

        return read()

    def _dataset(self, name: str) -> pyarrow.dataset.Dataset:
        return _pyarrow().dataset.dataset(self._files_of(name), format="parquet")

    def _check(self, name: str, columns: Sequence[str] | None) -> list[str] | None:
        known = self._dataset(name).schema.names
        for column in _listed(columns or ()):
            if column not in known:
                raise Error(f"{name} has no column {column!r}; its columns are {', '.join(known)}")
        return None if columns is None else _listed(columns)

    def stats(self, summary: str, *, top: int | None = None) -> pyarrow.Table:
        """A summary such as `op_sum`, with the columns of `warplight stats -f csv`."""
        if "," in summary:
            raise Error("name one summary at a time")
        words = ["stats", f"--report={summary}", *([] if top is None else [f"--top={top}"])]
        rows = _from_json(self._run(*words, "--format=json"))
        headings = rows[0] if rows else self._run(*words, "--format=csv").strip().split(",")
        return _pyarrow().table({heading: [row[heading] for row in rows] for heading in headings})

    def analyze(self, *, step: str | None = None) -> Analysis:
        """`step` names the range that marks a step, in place of the one that is found."""
        words = ["analyze", *([] if step is None else [f"--step={step}"])]

        def text() -> str:
            import shlex

            printed = self._run(*words)
            for path, name in zip(self.paths, self._inputs):
                printed = printed.replace(shlex.quote(path), shlex.quote(os.fspath(name)))
            return printed

        return Analysis(_from_json(self._run(*words, "--json")), text)

    def export(self, path: Path, *, overwrite: bool = False) -> None:
        """The extension says what to write: `.pftrace`, `.sqlite`, `.json`, `.folded` or `.pprof`."""
        self._run("export", f"--output={os.fspath(path)}", f"--force-overwrite={overwrite}")

    def html(self) -> str:
        """The page of `warplight analyze --html`."""
        import pathlib
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            self._run("analyze", f"--html={folder}/page.html")
            return pathlib.Path(folder, "page.html").read_text(encoding="utf-8")

    def _repr_html_(self) -> str:
        """The page, in a frame whose scripts cannot reach the notebook."""
        import html

        return FRAME.format(html.escape(self.html()))


def open(*inputs: Path) -> Report:
    """Opens reports, other profilers' traces or folders of them, as one timeline.

    A report that still has logs is recovered first, and a trace is read only once.
    """
    if not inputs:
        raise Error("name a report or a trace to open")
    said: set[str] = set()
    scratch = _Scratch()
    words = [_program.SUPPORT, "open", "--", scratch.path, *(os.fspath(name) for name in inputs)]
    report = Report(_from_json(_program.run(*words, said=said)), said=said, scratch=scratch)
    report._inputs = inputs
    report._describe()
    return report


def _reopen(inputs: list[Path], filters: list[str]) -> Report:
    report = open(*inputs)
    report._filters, report._description = filters, None
    return report


def diff(before: Report | Path, after: Report | Path, *, step: str | None = None) -> Comparison:
    """Says what got slower or faster, as `warplight diff` does."""
    reports = [side if isinstance(side, Report) else open(side) for side in (before, after)]
    if any(len(report.paths) > 1 for report in reports):
        raise Error("each side is one input; put a run's traces in a folder, and open that")
    if reports[0]._filters != reports[1]._filters:
        raise Error("the two sides need the same filters")
    words = ["diff", *([] if step is None else [f"--step={step}"]), *reports[0]._filters]
    said = reports[0]._said | reports[1]._said

    def run(*more: str) -> str:
        return _program.run(*words, *more, "--", reports[0].path, reports[1].path, said=said)

    return Comparison(_from_json(run("--json")), run)
