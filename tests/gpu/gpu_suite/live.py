"""Windows on demand."""

import shlex

from .profilers import report_named
from .programs import built
from .results import Result
from .rig import Rig


def window(rig: Rig, result: Result) -> None:
    warplight = shlex.quote(str(rig.warplight))
    commands = [f'{warplight} start -o "window$1"', f"{warplight} stop"]
    output = rig.run([rig.warplight, "launch", built(rig, "on_demand"), *commands])
    result.expect("did not answer" not in output.stderr, "stop gave up on CUPTI's records")
    for name in ("window1", "window2"):
        report = report_named(rig, name, output)
        launches = output.facts["launches"]
        result.expect_equal(f"{name}: inside", report.work.count("inside"), launches)
        result.expect_equal(f"{name}: outside", report.work.count("outside"), 0)
        result.expect_equal(f"{name}: losses", report.losses(), {})
