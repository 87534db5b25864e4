"""`%%warplight [NAME]`: records a cell, prints its findings with the cell's lines, and keeps the report."""

from __future__ import annotations

import ast
import linecache
from typing import Any

from ._messages import Error
from ._recording import profile
from ._report import Report, _from_json

DEFAULT_NAME = "warplight_report"
SHOWN_LINES = 5
SHOWN_WIDTH = 100


def register(shell: Any) -> None:
    def warplight(line: str, cell: str) -> object:
        """Record this cell. Its report goes into the variable that is named, or `warplight_report`."""
        return _run(shell, line.strip() or DEFAULT_NAME, cell)

    shell.register_magic_function(warplight, "cell")


def _run(shell: Any, variable: str, cell: str) -> object:
    if not variable.isidentifier():
        raise Error(f"%%warplight takes a variable's name for the report, and not {variable!r}")
    # The lines keep the numbers that the notebook shows, where the magic's own is the first.
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = "\n" * (1 + blank_lines) + shell.transform_cell(cell)
    file = shell.compile.cache(source, shell.execution_count)
    tree = ast.parse(source, file)
    last = tree.body[-1] if tree.body else None
    shown = ast.Expression(last.value if isinstance(last, ast.Expr) else ast.Constant(None))
    if isinstance(last, ast.Expr):
        tree.body.pop()
    statements = shell.compile(tree, file, "exec")
    expression = shell.compile(ast.fix_missing_locations(shown), file, "eval")

    recording = profile()
    try:
        with recording:
            exec(statements, shell.user_global_ns, shell.user_ns)  # noqa: S102 - the user's cell
            value = eval(expression, shell.user_global_ns, shell.user_ns)
    finally:
        if isinstance(recording._report, Report):
            shell.user_ns[variable] = recording.report
    if isinstance(recording._report, Report):
        where = f"The report is in `{variable}`, which shows the timeline."
        print(f"{_describe(recording.report, file)}\n\n{where}")
    return None if cell.rstrip().endswith(";") else value


def _source(file: str, line: int | None) -> str:
    return linecache.getline(file, line or 0).strip()


def _describe(report: Report, cell_file: str) -> str:
    def place(file: str, line: int | None) -> str:
        where = f"line {line}" if file == cell_file else f"{file}:{line}" if line else file
        return f"{where}: {_source(file, line)[:SHOWN_WIDTH]}".removesuffix(": ")

    analysis = report.analyze()
    lines = [analysis.verdict]
    for number, finding in enumerate(analysis.findings, 1):
        lines.append(f"\n{number}. {finding.title}: up to {finding['saving_percent']:.0f}%")
        lines += [f"   {place(it['file'], it['line'])}" for it in finding.source[:SHOWN_LINES]]
        lines.append(f"   Try: {finding.advice}")
    for summary, title in [("gpu_line_sum", "GPU work"), ("cpu_line_sum", "the threads' time")]:
        rows = [
            row
            for row in _from_json(report._run("stats", "-f", "json", "-r", summary))
            if row["Line"]
        ]
        # IPython makes this line of the cell, and its time is that of opening and closing the block.
        rows = [row for row in rows if "run_cell_magic(" not in _source(row["File"], row["Line"])]
        if rows:
            lines.append(f"\nLines by {title}:")
        for row in rows[:SHOWN_LINES]:
            state = f" ({row['State']})" if row.get("State") else ""
            lines.append(f"  {row['Time (%)']:5.1f}%  {place(row['File'], row['Line'])}{state}")
    return "\n".join(lines)
