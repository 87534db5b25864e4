"""What `--pytorch` says of a matrix product agrees with arithmetic and with CUDA events."""

from .profilers import under_warplight
from .programs import python_program
from .results import Result
from .rig import Rig


def shapes(rig: Rig, result: Result) -> None:
    command = python_program(rig, "frameworks.py", "roofline")
    report = under_warplight(rig, result.name, command, "--pytorch", "autograd-shapes-nvtx")
    facts = report.output.facts
    (row,) = (row for row in report.stats("op_sum") if row["Name"] == "aten::mm")
    flops = float(row["GFLOP"]) * 1e9 / int(row["Calls"])
    result.expect_between("FLOPs / expected", flops / facts["flops"], 0.999, 1.001)
    rate = float(row["TFLOP/s"]) * 1e3 / (facts["flops"] / facts["product_ns"])
    result.expect_between("rate / that by CUDA events", rate, 0.8, 1.2)
    work = report.analysis("--whole")["gpus"][0]["work"]
    result.figures["peak (FLOP/s)"] = work["peak_flop_per_second"]
    if work["percent_of_peak"] is not None:
        result.expect_between("percent of the dense peak", work["percent_of_peak"], 40, 105)
