"""What a case found, and the forms in which that is reported."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path

SUMMARY_WIDTH = 150


class Verdict(Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    UNDECIDED = "UNDECIDED"
    NOT_POSSIBLE = "NOT POSSIBLE HERE"
    NOT_FINISHED = "NOT FINISHED"
    NOT_RUN = "NOT RUN"


@dataclass
class Result:
    name: str
    question: str
    verdict: Verdict = Verdict.NOT_RUN
    # Why the verdict is neither a pass nor a failure.
    reason: str = ""
    figures: dict[str, object] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def expect(self, condition: bool, failure: str) -> None:
        if not condition:
            self.failures.append(failure)

    def expect_equal(self, what: str, found: object, expected: object) -> None:
        self.figures[what] = found
        self.expect(found == expected, f"{what}: found {found}, expected {expected}")

    def expect_between(self, what: str, found: float | None, low: float, high: float) -> None:
        self.figures[what] = None if found is None else round(found, 4)
        self.expect(
            found is not None and low <= found <= high,
            f"{what}: found {self.figures[what]}, expected from {low:g} to {high:g}",
        )

    def conclude(self, verdict: Verdict, reason: str) -> None:
        self.verdict = verdict
        self.reason = reason

    @property
    def explanations(self) -> list[str]:
        return [*self.failures, self.reason] if self.reason else self.failures


def write_results(out: Path, machine: dict[str, str], results: list[Result]) -> list[Path]:
    cases = [asdict(result) | {"verdict": result.verdict.value.lower()} for result in results]
    as_json = out / "results.json"
    as_json.write_text(json.dumps({"machine": machine, "cases": cases}, indent=2) + "\n")

    lines = ["# GPU results", "", *(f"- {name}: {value}" for name, value in machine.items())]
    lines += ["", "```", summary(results), "```"]
    for result in results:
        title = f"## {result.name}: {result.verdict.value} ({result.seconds} s)"
        lines += ["", title, "", result.question]
        if result.figures:
            lines += ["", "| Figure | Value |", "|---|---|"]
            lines += [f"| {name} | {value} |" for name, value in result.figures.items()]
        for explanation in result.explanations:
            lines += ["", "```", explanation, "```"]
    as_text = out / "results.md"
    as_text.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return [as_text, as_json]


def summary(results: list[Result]) -> str:
    """A line for each case that did not pass, and the totals."""
    lines = []
    for result in results:
        if result.verdict is not Verdict.PASSED:
            first = result.explanations[0] if result.explanations else ""
            line = " ".join(f"{result.verdict.value}: {result.name}: {first}".split())
            lines.append(line[:SUMMARY_WIDTH])
    counts = Counter(result.verdict for result in results)
    totals = [
        f"{counts[verdict]} {verdict.value.lower()}" for verdict in Verdict if counts[verdict]
    ]
    return "\n".join([*lines, ", ".join(totals)])
