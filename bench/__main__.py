"""Runs the named groups of benchmarks, or all, and prints a Markdown table."""

import importlib
import os
import sys
import tempfile

from .rig import ROOT

GROUPS = ["recording", "converting", "summarising", "importing", "exporting", "diagnosing"]
GROUPS += ["scaling", "reaching", "analysing", "live", "counting", "stacking", "operating"]
GROUPS += ["watching", "embedding"]


def main(names: list[str]) -> int:
    if unknown := set(names) - set(GROUPS):
        raise SystemExit(f"no benchmark {', '.join(unknown)}; there are {', '.join(GROUPS)}")
    modules = [importlib.import_module(f"bench.{name}") for name in names or GROUPS]
    missed = False
    print("| What | Measured | Target |\n|---|---|---|")
    # On the build's disk, since /tmp may be memory.
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        os.chdir(folder)
        for module in modules:
            for figure in module.measure():
                missed |= figure.met is False
                verdict = " (**missed**)" if figure.met is False else ""
                print(
                    f"| {figure.what} | {figure.measured} | {figure.target}{verdict} |", flush=True
                )
    return int(missed)


sys.exit(main(sys.argv[1:]))
