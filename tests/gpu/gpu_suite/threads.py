"""Do threads and clocks agree between the program, NVTX and CUPTI, and do many threads scale?"""

from collections import Counter, defaultdict

from .fixtures import through_shim
from .process import Command
from .profilers import under_warplight
from .programs import built
from .results import Result
from .rig import Rig

# NVTX times come from the CPU's counter, and the GPU's are interpolated.
SLACK_NS = 20_000
MAX_BUFFER_MB = 32


def clocks(rig: Rig, result: Result) -> None:
    report = under_warplight(rig, result.name, [built(rig, "threads"), "clocks"])
    launches = report.output.all_facts
    ranges = {span.name: span for span in report.timeline.ranges}
    kernels = {kernel.blocks: kernel for kernel in report.timeline.named("from_thread")}
    result.figures["clocks"] = report.processes[0]["clocks"]

    missing = 0
    on_other_threads = 0
    margins = defaultdict(list)
    for launch in launches:
        span = ranges.get(str(launch["number"]))
        kernel = kernels.get(launch["number"])
        if not span or not kernel or not kernel.call:
            missing += 1
            continue
        if span.thread != launch["thread"] or kernel.call.thread != launch["thread"]:
            on_other_threads += 1
        margins["program's clock to range"].append(span.start_ns - launch["before_ns"])
        margins["range to call"].append(kernel.call.start_ns - span.start_ns)
        margins["call to kernel"].append(kernel.start_ns - kernel.call.start_ns)
        margins["kernel's end to range's"].append(span.end_ns - kernel.end_ns)
        margins["range's end to program's clock"].append(launch["after_ns"] - span.end_ns)

    result.expect(bool(launches), "the program printed no launch")
    result.expect_equal("launches that lack their range, call or kernel", missing, 0)
    result.expect_equal("launches with another thread's id", on_other_threads, 0)
    for name, found in margins.items():
        result.figures[f"{name} (ns)"] = f"{min(found)} to {max(found)}"
        # A call that falls outside its range gives its kernel to the wrong one.
        slack = 0 if name == "range to call" else SLACK_NS
        result.expect(min(found) >= -slack, f"{name}: time runs backwards by {-min(found)} ns")


def hundred_threads(rig: Rig, result: Result) -> None:
    command: Command = [built(rig, "threads"), "many"]
    report = under_warplight(rig, result.name, command)
    *threads, traced = report.output.all_facts
    expected = {facts["thread"]: traced["launches_each"] for facts in threads}
    kernels = report.timeline.named("from_thread")
    launches = Counter(kernel.call.thread for kernel in kernels if kernel.call)
    ranges = Counter(span.thread for span in report.timeline.ranges)
    result.expect_equal("kernels", len(kernels), sum(expected.values()))
    for what, found in (("launches", launches), ("ranges", ranges)):
        exact = [thread for thread, count in expected.items() if found[thread] == count]
        result.expect_equal(f"threads with all their {what}", len(exact), len(threads))
    result.expect_equal("losses", report.losses(), {})

    # Resident memory also holds CUPTI's own state, so the target is checked on the buffers alone.
    plain = rig.run(command).facts
    for name, key in (("at the start", "resident_before"), ("by the threads", "resident_growth")):
        result.figures[f"resident MB added {name}"] = round((traced[key] - plain[key]) / 1e6, 1)
    _, counted = through_shim(rig, rig.folder / "lent", command)
    result.expect_between(
        "most MB lent to CUPTI", counted["most_lent_bytes"] / 1e6, 0, MAX_BUFFER_MB
    )
