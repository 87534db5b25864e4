"""An export that is read back gives the answers of its source, and no event counts twice."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from harness import ROOT, TRACES, stats, warplight
from jobs import run_job
from living import SERVER, appears, snapshot, stop
from timelines import analysis, looped

CASES = ROOT / "tests/cases"
FORMATS = pytest.mark.parametrize("export", ["part.json", "part.sqlite"])


def training(program, _):
    """The second range queues behind the first, and another thread works during it."""
    with program.range("forward"):
        program.kernel("mm", 700)
    with program.range("backward"):
        program.kernel("grad", 200)
        program.sync()
        program.thread = 2
        program.kernel("prefetch", 100, stream=8)
        program.thread = 1
        program.cpu(300)
        program.kernel("grad", 200)
        program.sync()
    program.cpu(400)


def answers(*words):
    found = analysis(*words)
    keys = ["label", "span_ns", "breakdown", "idle", "steps"]
    gpus = [{key: gpu[key] for key in keys} for gpu in found["gpus"]]
    savings = [(finding["id"], finding["saving_ns"]) for finding in found["findings"]]
    return gpus, savings, found["verdict"], "no kernel record" in " ".join(found["notes"])


def instances(summary, *words):
    return sum(int(row["Instances"]) for row in stats(summary, *words))


def kernels(*words):
    return instances("cuda_gpu_kern_sum", *words)


@FORMATS
@pytest.mark.parametrize(
    "flags", ["--range backward", "--from 0.0045 --to 0.0271", "--range backward --to 0.02"]
)
def test_a_filtered_export_is_analysed_as_its_source_is_under_that_filter(export, flags):
    trace = looped(training).save()
    warplight("export", "-o", export, *flags.split(), trace)
    assert answers(export) == answers(*flags.split(), trace)
    assert flags.split()[1] in analysis(export)["notes"][0]
    assert f"{export} was exported with --" in warplight("stats", export).stderr
    compared = json.loads(warplight("diff", "--json", trace, export).stdout)
    assert compared["notes"][0].startswith("After: The input was exported with")


@FORMATS
def test_an_export_of_an_export_keeps_both_filters(export):
    trace = looped(training).save()
    warplight("export", "-o", "first.json", "--range", "backward", trace)
    warplight("export", "-o", export, "--to", "0.02", "first.json")
    assert answers(export) == answers("--range", "backward", "--to", "0.02", trace)
    assert "exported with --range `backward` --to 0.02." in analysis(export)["notes"][0]


@FORMATS
def test_notes_longer_than_an_importers_longest_string_are_read_back(export):
    def step(program, _):
        with program.range("chosen"):
            program.kernel("k", 5)
        program.cpu(100_000)

    trace = looped(step, count=45_000, name=None).save()
    warplight("export", "-o", export, "--range", "chosen", trace)
    assert answers(export) == answers("--range", "chosen", trace)


@FORMATS
def test_another_gpus_launches_are_no_damage_in_an_export_of_one_gpu(export):
    program = looped(training)
    for event in program.events:
        if event["name"] == "prefetch":
            event["args"]["device"] = 1
    warplight("export", "-o", export, "--device", "0", program.save())
    assert answers(export) == answers("--device", "0", "trace.json")


@FORMATS
def test_an_export_keeps_the_gaps_between_capture_windows_and_the_losses(cuda, export):
    window = "profiler-start kernel,k,1,1000000 sync drop,3 profiler-stop sleep,50"
    cuda.profile(
        f"init {window} {window}", "-c", "cudaProfilerApi", "--capture-range-end", "repeat"
    )
    warplight("export", "-o", export, "run")
    assert answers(export) == answers("run")
    assert "records dropped by CUPTI: 6" in warplight("stats", export).stderr


@FORMATS
@pytest.mark.parametrize("flags", ["", "--device 0", "--to 1"])
@pytest.mark.parametrize(
    "case",
    ["merged-two-hosts.json", "launches-without-kernels.json", "unified-memory-faults.sqlite"],
)
def test_an_export_keeps_its_sources_gpus_damage_and_kinds_of_copy(export, flags, case):
    warplight("export", "-o", export, *flags.split(), CASES / case)
    assert answers(export) == answers(*flags.split(), CASES / case)


@FORMATS
def test_ranks_with_the_same_pid_and_gpu_number_stay_apart_in_an_export(export):
    for rank in (0, 1):
        program = looped(training, rank=rank, clock=300 * rank)
        program.facts["host_name"] = f"node{rank}"
        program.save(f"job/{rank}.json")
    warplight("export", "-o", export, "job")
    assert answers(export) == answers("job") and kernels("job", export) == 160


def test_damaged_notes_are_an_error():
    warplight("export", "-o", "part.sqlite", "--range", "backward", looped(training).save())
    with sqlite3.connect("part.sqlite") as database:
        database.execute("update META_DATA_EXPORT set value = '{' where name = 'warplightNotes'")
    assert "is damaged: its `warplightNotes`" in warplight("stats", "part.sqlite", status=1).stderr


@pytest.mark.real_traces
@FORMATS
@pytest.mark.parametrize(
    ("trace", "flags"),
    [
        ("nccl-a100.json.gz", "--range ProfilerStep#4"),
        ("resnet-4-workers.json.gz", "--range aten::conv2d"),
        ("resnet-4-workers.json.gz", "--from 0.2 --to 0.6"),
    ],
)
def test_filtered_exports_of_real_traces_keep_their_breakdown(export, trace, flags):
    warplight("export", "-o", export, *flags.split(), TRACES / trace)
    exported, original = analysis(export), analysis(*flags.split(), TRACES / trace)
    assert exported["gpus"][0]["breakdown"] == original["gpus"][0]["breakdown"]


def test_inputs_that_repeat_each_other_count_once_as_in_a_folder():
    for rank in (0, 1):
        looped(training, rank=rank).save(f"job/{rank}.json")
    shutil.copy("job/1.json", "1 (1).json")
    warplight("export", "-o", "all.sqlite", "job")
    warplight("export", "-o", "part.json", "--rank", "0", "--range", "forward", "job")
    for words in (
        ["job", "all.sqlite"],
        ["all.sqlite", "job"],
        ["part.json", "job/0.json", "job/1.json", "1 (1).json"],
        ["job/0.json", "job"],
    ):
        assert kernels(*words) == 160
        assert "passed over" in warplight("stats", *words).stderr
        assert answers(*words) == answers("job")
    assert json.loads(warplight("diff", "--json", "job/1.json", "1 (1).json").stdout)["kernels"]


def test_overlapping_exports_are_refused_unless_the_whole_is_there_too():
    trace = looped(training).save()
    Path("job").mkdir()
    warplight("export", "--to", "0.02", "-o", "job/early.json", trace)
    warplight("export", "--from", "0.02", "-o", "job/late.json", trace)
    assert kernels("job") == 80
    warplight("export", "--from", "0.01", "--to", "0.03", "-o", "middle.sqlite", trace)
    refused = warplight("stats", "job", "middle.sqlite", status=1)
    assert "overlapping parts of one recording" in refused.stderr and refused.stdout == ""
    assert kernels("job", "middle.sqlite", trace) == 80


def test_exports_of_two_gpus_share_their_calls_and_are_refused(cuda):
    cuda.profile("repeat,5 device,0 kernel,a,1,10 device,1 kernel,b,1,10 sync join", devices=2)
    for device in "01":
        warplight("export", "-o", f"{device}.sqlite", "--device", device, "run")
    assert "overlapping parts" in warplight("stats", "0.sqlite", "1.sqlite", status=1).stderr
    assert kernels("0.sqlite", "1.sqlite", "run") == 10


def test_a_part_with_every_kernel_does_not_displace_the_whole(cuda):
    def ops(_):
        return ["memcpy,h2d,1000,20", "sync", "push,late", "kernel,k,5,1000", "pop"]

    run_job(cuda, 2, "-o", "run", ops=ops)
    warplight("export", "-o", "whole.sqlite", "run")
    warplight("export", "-o", "part.sqlite", "--rank", "0", "--range", "late", "whole.sqlite")
    for summary in ("cuda_gpu_mem_time_sum", "cuda_api_sum"):
        assert stats(summary, "part.sqlite", "whole.sqlite") == stats(summary, "run")


def test_exports_of_two_runs_with_the_same_durations_both_count(cuda):
    for name in "ab":
        run_job(cuda, 2, "-o", name, ops=lambda _: ["kernel,k,20,5000000", "sync"])
        warplight("export", "--rank", "0", "-o", f"{name}.json", name)
    assert kernels("a.json", "b.json") == 40


def test_a_link_to_an_input_is_a_copy_of_it():
    Path("latest.json").symlink_to(looped(training).save())
    assert kernels("trace.json", "latest.json") == 80


def test_a_snapshot_of_work_that_the_recorder_has_since_dropped_counts(cuda, jobs):
    ops = "kernel,first,50,10 sync touch,up await,go sleep,2500 kernel,second,50,10 sync"
    words = ["-o", "run", "--keep-last", "1s", cuda.workload, *ops.split()]
    job = jobs("profile", *words, env=cuda.env())
    appears("up")
    snapshot("early")
    Path("go").touch()
    job.finish()
    assert kernels("early", "run") == kernels("early") + kernels("run") == 100


@pytest.mark.parametrize("end", ["0.0105", "0.0047"], ids=["whole ranges", "one cut range"])
def test_a_window_of_a_trace_with_only_ranges_repeats_that_trace(end):
    trace = looped(lambda it, _: it.cpu(1000)).save()
    warplight("export", "--from", "0.0045", "--to", end, "-o", "part.sqlite", trace)
    assert instances("nvtx_sum", "part.sqlite", trace) == 20


@pytest.mark.parametrize(("first", "second"), [(50, 50), (0, 50), (0, 0)])
def test_a_report_counts_in_full_and_its_snapshots_add_nothing(jobs, first, second):
    job = jobs("profile", "-o", "run", "--keep-last", "10MB", *SERVER)
    job.ask("worker fork")
    for name, requests in (("run-1", first), ("run-2", second)):
        job.ask(f"serve request {requests}")
        snapshot(name)
    job.ask("serve request 50")
    assert stats("nvtx_sum", "run-1", "run-2") == stats("nvtx_sum", "run-2")
    job.finish()
    assert stats("nvtx_sum", ".") == stats("nvtx_sum", "run")
    assert "passed over ./run-1.warplight: it repeats run.w" in warplight("stats", ".").stderr


def test_snapshots_of_a_recorder_that_wraps_are_refused_if_they_overlap(jobs):
    job = jobs("profile", "-o", "run", "--keep-last", "500kB", *SERVER)
    job.ask("worker fork")
    for name, requests in (("a", 20_000), ("b", 1_500), ("c", 20_000)):
        job.ask(f"serve request {requests}")
        snapshot(name)
    assert "overlapping parts" in warplight("stats", "a", "b", status=1).stderr
    counts = [
        next(int(it["Instances"]) for it in stats("nvtx_sum", *names) if it["Range"] == ":request")
        for names in ("a", "c", "ac")
    ]
    assert counts[0] + counts[1] == counts[2]


def test_a_range_that_stays_open_counts_once_in_snapshots_that_overlap(cuda, jobs):
    ops = "push,hung sleep,1200 mark,alive touch,up await,end"
    jobs("profile", "-o", "run", "--keep-last", "1s", cuda.workload, *ops.split(), env=cuda.env())
    appears("up")
    snapshot("early")
    assert instances("nvtx_sum", "early", "run") == 1


def test_two_windows_of_one_process_both_count(cuda, jobs):
    work = "repeat,5 push,r kernel,k,1,1000 pop join sync"
    ops = " ".join(
        f"touch,{name}0 await,{name}1 {work} touch,{name}2 await,{name}3" for name in "ab"
    )
    job = jobs("launch", cuda.workload, "init", *ops.split(), env=cuda.env())
    for name in "ab":
        appears(f"{name}0")
        warplight("start", "-o", name)
        Path(f"{name}1").touch()
        appears(f"{name}2")
        stop(name)
        Path(f"{name}3").touch()
    job.finish()
    assert kernels(".") == kernels("a", "b") == 10 == instances("nvtx_sum", ".")
