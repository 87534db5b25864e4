"""Are the counters of `warplight kernels` what arithmetic says that they must be?"""

import math

from .counter_access import need_counters
from .counting import first_verdict, metric, under_kernels
from .errors import CaseError
from .machine import need_bf16, need_memory
from .process import Facts
from .programs import built, python_program
from .results import Result
from .rig import Rig

TOLERANCE = 0.05
KNOWN_GB = 6
BYTES_READ = ("dram__bytes_read.sum", "dram__bytes_op_read.sum")
BYTES_WRITTEN = ("dram__bytes_write.sum", "dram__bytes_op_write.sum")
CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum"
SECTOR_USE = "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct"
OCCUPANCY_LIMITS = ("warps", "registers", "shared_mem", "blocks")
VERDICTS = {
    "streams": "memory-bound",
    "strided": "uncoalesced",
    "multiplies": "compute-bound",
    "conflicts": "bank-conflicts",
}
# Against a sparse peak, a dense product could reach no more than 50.
PERCENT_OF_DENSE_PEAK = (60, 101)
# A GPU at its power limit runs products in a row more slowly than it runs one alone.
DURATION_AGAINST_EVENTS = (0.6, 1.4)


def _expect_near(result: Result, what: str, found: float | None, expected: float) -> None:
    result.expect_between(what, found, expected * (1 - TOLERANCE), expected * (1 + TOLERANCE))


def _blocks_per_sm(launch: Facts) -> float:
    fewest = math.inf
    for limiter in OCCUPANCY_LIMITS:
        limit = metric(launch, f"launch__occupancy_limit_{limiter}")
        if limit is not None:
            fewest = min(fewest, limit)
    return fewest


def known_by_arithmetic(rig: Rig, result: Result) -> None:
    need_counters(rig)
    need_memory(rig, KNOWN_GB)
    flags = ("--set", "full", "--require", "counters")
    run = under_kernels(rig, "known", [built(rig, "counted"), "known"], *flags)
    launches = {launch["name"].split("(")[0]: launch for launch in run.launches}
    if launches.keys() != VERDICTS.keys():
        raise CaseError(f"the counted kernels are {list(launches)}, not {list(VERDICTS)}")
    facts = run.facts
    streams = launches["streams"]
    multiplies = launches["multiplies"]
    conflicts = launches["conflicts"]
    _expect_near(result, "bytes read", metric(streams, *BYTES_READ), facts["bytes"])
    _expect_near(result, "bytes written", metric(streams, *BYTES_WRITTEN), facts["bytes"])
    _expect_near(result, "FLOPs", metric(multiplies, "derived__flops"), facts["flops"])
    _expect_near(result, "bank conflicts", metric(conflicts, CONFLICTS), facts["conflicts"])
    used = metric(launches["strided"], SECTOR_USE)
    _expect_near(result, "percent of strided bytes used", used, 100 / facts["stride"])
    result.expect_equal("blocks an SM", _blocks_per_sm(conflicts), facts["blocks_per_sm"])
    of_peak = metric(multiplies, "derived__flops_of_peak")
    result.expect_between("percent of the FP32 peak", of_peak, 50, 101)
    for kernel, verdict in VERDICTS.items():
        result.expect_equal(f"verdict on {kernel}", first_verdict(launches[kernel]), verdict)


def pytorch(rig: Rig, result: Result) -> None:
    need_counters(rig)
    need_bf16(rig)
    command = python_program(rig, "frameworks.py", "roofline")
    flags = ("--set", "detailed", "--nvtx-include", "counted/", "--require", "counters")
    run = under_kernels(rig, "roofline", command, *flags)
    facts = run.facts
    result.expect_equal("the product is unchanged", facts["product_is_right"], True)
    result.expect_equal("the addition happened once", facts["added_once"], True)
    result.expect_equal("problems", run.report.problems(), [])
    if len(run.launches) < 2:
        raise CaseError(f"{len(run.launches)} launches were counted, of a product and an addition")
    # cuBLAS may launch a helper beside the product's own kernel.
    *of_product, addition = run.launches
    product = max(of_product, key=lambda launch: launch["duration_ns"])
    result.figures["kernel"] = product["name"]
    result.figures["passes"] = product["passes"]
    _expect_near(result, "FLOPs", metric(product, "derived__flops"), facts["flops"])
    of_peak = metric(product, "derived__flops_of_peak")
    result.expect_between("percent of the dense peak", of_peak, *PERCENT_OF_DENSE_PEAK)
    share = product["duration_ns"] / facts["product_ns"]
    result.expect_between("duration / CUDA events", share, *DURATION_AGAINST_EVENTS)
    result.expect_equal("verdict on the product", first_verdict(product), "compute-bound")
    result.expect_equal("verdict on the addition", first_verdict(addition), "memory-bound")
    _expect_near(result, "bytes read by it", metric(addition, *BYTES_READ), facts["added_bytes"])

    roofline = run.report.analysis()["roofline"]
    dots = {dot["kernel"]: dot for dot in roofline}
    if product["name"] not in dots:
        raise CaseError(f"analyze has no dot for the product, only for {list(dots)}")
    dot = dots[product["name"]]
    result.figures["arithmetic"] = dot["arithmetic"]
    result.figures["TFLOP/s"] = round(dot["flop_per_second"] / 1e12)
    result.figures["peak TFLOP/s"] = round(dot["peak_flop_per_second"] / 1e12)
    result.expect_between("percent of its roof", dot["percent_of_roof"], *PERCENT_OF_DENSE_PEAK)
