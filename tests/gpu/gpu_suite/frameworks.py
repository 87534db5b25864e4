"""What real Python programs do beyond launching kernels: XLA, forked workers and collectives."""

import importlib.metadata
import re
import sys
from collections import Counter

from .accuracy import compare_counts
from .errors import NotPossible
from .machine import need_two_gpus
from .profilers import Report, under_torch_profiler, under_warplight
from .programs import python_program
from .results import Result
from .rig import Rig


def _need_jax_for_cuda() -> None:
    installed = [package.metadata["Name"] for package in importlib.metadata.distributions()]
    if not any(re.match(r"jax[-_]cuda", name or "") for name in installed):
        raise NotPossible(f"JAX with its CUDA plugin is not installed for {sys.executable}")


def jax(rig: Rig, result: Result) -> None:
    _need_jax_for_cuda()
    command = python_program(rig, "frameworks.py", "jax", optional="jax")
    report = under_warplight(rig, result.name, command, "--require", "cuda")
    facts = report.output.facts
    result.expect_equal("platform", facts["platform"], "gpu")
    result.expect_between(
        "result / right one", facts["value"] / facts["expected_value"], 0.99, 1.01
    )
    result.expect_equal("losses", report.losses(), {})
    result.expect_equal("problems", report.problems(), [])
    # XLA chooses kernels by timing them, so another run is no reference. But every step is the same.
    kernels = report.timeline.launched_between(facts["began_ns"], facts["ended_ns"])
    counts = Counter(kernel.name for kernel in kernels)
    result.figures["kernels a step"] = len(kernels) / facts["steps"]
    for name, count in counts.items():
        result.expect(count % facts["steps"] == 0, f"{count} of {name} in {facts['steps']} steps")
    busy = sum(kernel.duration_ns for kernel in kernels) / (facts["ended_ns"] - facts["began_ns"])
    result.expect_between("their time / the steps'", busy, 0.25, 1.01)


def dataloader(rig: Rig, result: Result) -> None:
    command = python_program(rig, "frameworks.py", "dataloader")
    report = under_warplight(rig, result.name, command, "--require", "cuda")
    facts = report.output.facts
    result.expect_equal("sum of the data", facts["total"], facts["expected_total"])
    result.expect_equal("kernels", report.work.count(facts["kernel"]), facts["launches"])
    result.expect_equal("losses", report.losses(), {})
    result.expect_equal("problems", report.problems(), [])
    pids = {process["pid"] for process in report.processes}
    workers = [process for process in report.processes if process["parent_pid"] in pids]
    result.expect_equal("workers", len(workers), facts["workers"])
    loads = report.range_counts().get(":load", 0)
    if all(worker["mapped_log"] for worker in workers):
        result.expect_equal("ranges of the workers", loads, facts["loads"])
        return
    # A worker leaves by _exit, and on this file system its last flush interval goes with it.
    result.figures["ranges of the workers, whose logs are not mapped"] = loads
    admitted = any(worker["complete_up_to_ns"] is not None for worker in workers)
    result.expect(loads == facts["loads"] or admitted, "ranges are missing, and nothing says so")


def _check_collectives(result: Result, report: Report, ranks: int) -> None:
    printed = report.output.all_facts
    result.expect_equal("results are right", [it["right"] for it in printed], [True] * ranks)
    rounds = printed[0]["rounds"] * ranks
    result.expect_equal("other kernels", report.work.count(printed[0]["kernel"]), rounds)
    result.expect_equal("NCCL's ranges", report.range_counts().get("NCCL:ncclAllReduce"), rounds)
    result.expect_equal("exchange kernels", report.work.count("SendRecv"), rounds)
    result.expect_equal("losses", report.losses(), {})
    exchanges = [row for row in report.stats("collective_sum") if row["Operation"] == "SendRecv"]
    found = [(int(row["Instances"]), row["Bytes"], row["Ranks"]) for row in exchanges]
    expected = [(rounds, str(printed[0]["bytes"]), str(ranks))]
    result.expect_equal("exchanges, with their bytes and ranks", found, expected)
    communicating = 0
    for gpu in report.analysis("--whole")["gpus"]:
        parts = gpu["breakdown"]
        if parts["communication_exposed_ns"] + parts["communication_overlapped_ns"] > 0:
            communicating += 1
    result.expect_equal("GPUs on which analyze sees communication", communicating, ranks)


def nccl_one_gpu(rig: Rig, result: Result) -> None:
    command = python_program(rig, "collectives.py", "1")
    report = under_warplight(rig, result.name, command, "--require", "cuda")
    _check_collectives(result, report, ranks=1)
    compare_counts(result, report.work, under_torch_profiler(rig, command))


def nccl_two_gpus(rig: Rig, result: Result) -> None:
    need_two_gpus(rig)
    command = python_program(rig, "collectives.py", "2")
    report = under_warplight(rig, result.name, command, "--require", "cuda")
    _check_collectives(result, report, ranks=2)
    rounds = 2 * report.output.facts["rounds"]
    result.expect_equal("all-reduce kernels", report.work.count("AllReduce"), rounds)
    ranks = [row["Rank"] for row in report.stats("rank_sum") if float(row["NCCL Time (ns)"]) > 0]
    result.expect_equal("ranks with NCCL time", sorted(ranks), ["0", "1"])
