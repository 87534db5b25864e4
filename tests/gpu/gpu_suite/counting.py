"""Runs a program under `warplight kernels`, and reads what it found."""

import json
from collections import Counter
from dataclasses import dataclass

from .process import Command, Facts, Output
from .profilers import Report, report_named, run_watched
from .rig import Rig


@dataclass
class Counted:
    report: Report
    launches: list[Facts]
    # The count of launches for each reason.
    skipped: dict[str, int]

    @property
    def facts(self) -> Facts:
        return self.report.output.facts

    def from_source(self, source: str) -> list[Facts]:
        return [launch for launch in self.launches if launch["source"] == source]


def metric(launch: Facts, *names: str) -> float | None:
    """The value under the first of these names that has one. Chips differ in their names."""
    for name in names:
        value = launch["metrics"].get(name, {}).get("value")
        if value is not None:
            return float(value)
    return None


def first_verdict(launch: Facts) -> str | None:
    return str(launch["verdicts"][0]["id"]) if launch["verdicts"] else None


def kernels_command(rig: Rig, name: str, command: Command, *flags: str) -> Command:
    output = ["-o", name, "--json", "--log-file", f"{name}.json"]
    return [rig.warplight, "kernels", *output, *flags, "--", *command]


def read_counted(rig: Rig, name: str, output: Output) -> Counted:
    found = json.loads((rig.folder / f"{name}.json").read_text())
    skipped: Counter[str] = Counter()
    for entry in found["skipped"]:
        skipped[entry["reason"]] += entry["launches"]
    return Counted(report_named(rig, name, output), found["launches"], dict(skipped))


def under_kernels(rig: Rig, name: str, command: Command, *flags: str) -> Counted:
    output = run_watched(rig, kernels_command(rig, name, command, *flags), command)
    return read_counted(rig, name, output)
