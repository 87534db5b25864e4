"""Small inputs that each stand for a kind of damaged or misleading trace."""

import gzip
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest
from harness import ROOT, TRACES, stats, warplight
from timelines import Program, analysis, findings, looped

CASES = ROOT / "tests/cases"


def kernels(*words):
    return sum(int(row["Instances"]) for row in stats("cuda_gpu_kern_sum", *words))


def notes(found):
    return " ".join(found["notes"])


def zstd(source, target):
    with pa.CompressedOutputStream(str(target), "zstd") as packed:
        packed.write(source)


def test_a_kernel_at_time_zero_is_left_out_and_counted():
    found = analysis(CASES / "zero-timestamp-kernel.json")
    assert [(gpu["span_ns"], gpu["busy_ns"]) for gpu in found["gpus"]] == [(2_900_000, 2_700_000)]
    assert "1 record was left out for impossible times" in notes(found)


def test_a_kernel_that_outlasts_its_stream_is_left_out_of_every_command():
    path = CASES / "duration-overruns-stream.json"
    assert [row["Name"] for row in stats("cuda_gpu_kern_sum", path)] == ["matmul"]
    assert "impossible times: 1" in warplight("stats", path).stderr
    assert analysis(path)["gpus"][0]["idle"]["cpu_ns"] == 0


@pytest.mark.parametrize("start", [-4e9, 1e12])
def test_a_kernel_far_from_every_call_is_left_out(start):
    program = looped(lambda it, _: it.kernel("k", 1000), clock=1e9)
    program.event("kernel", "far", start, 10, device=0, stream=9, correlation=999)
    assert kernels(program.save()) == 20 and analysis("trace.json")["gpus"][0]["span_ns"] < 21e6


@pytest.mark.parametrize(
    ("category", "place", "key", "value"),
    [
        ("cuda_runtime", 6, "ts", 0),
        ("user_annotation", 3, "ts", 0),
        ("kernel", -1, "dur", 4.29e9),
        ("kernel", 5, "ts", 1e12 + 3.6e9),
        ("kernel", 5, "ts", 1e12 - 6e8),
    ],
)
def test_one_record_with_a_wild_time_changes_no_step(category, place, key, value):
    program = looped(lambda it, _: (it.kernel("k", 1000), it.sync()), clock=1e12)
    sound = analysis(program.save())["gpus"][0]
    [event for event in program.events if event["cat"] == category][place][key] = value
    found = analysis(program.save())
    assert "1 record was left out" in notes(found)
    assert found["gpus"][0]["steps"]["median_ns"] == sound["steps"]["median_ns"]
    assert found["gpus"][0]["span_ns"] <= sound["span_ns"]


def test_a_step_whose_work_has_no_record_is_not_slow():
    program = looped(lambda it, _: it.kernel("k", 1000))
    lost = [event for event in program.events if event["cat"] == "kernel"][8:11]
    program.events = [event for event in program.events if event not in lost]
    found = analysis(program.save())
    assert found["gpus"][0]["steps"]["slow"] == [] and found["findings"] == []


def test_files_that_share_only_some_events_are_no_copies_and_are_refused():
    for name in "ab":
        looped(lambda it, step, name=name: it.kernel(name if 0 < step < 19 else "k", 1000)).save()
        Path("runs").mkdir(exist_ok=True)
        Path("trace.json").rename(f"runs/{name}.json")
    refused = warplight("stats", "runs", status=1)
    assert "runs/a.json and runs/b.json are overlapping parts" in refused.stderr
    assert refused.stdout == ""
    assert kernels("runs/a.json") == kernels("runs/b.json") == 20
    Path("runs/b.json").rename("runs/.b.json")
    assert "passed over runs/.b.json: it is hidden" in warplight("stats", "runs").stderr


def test_zstd_may_begin_with_a_frame_to_skip():
    zstd((CASES / "xla-trace.json").read_bytes(), "plain.zst")
    Path("parallel.zst").write_bytes(
        b"\x50\x2a\x4d\x18\x04\0\0\0size" + Path("plain.zst").read_bytes()
    )
    assert kernels("parallel.zst") == 3


def test_operators_on_a_gpu_are_not_taken_for_the_cpus():
    events = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "gpu/0"}},
        {"ph": "X", "cat": "operator", "name": "Convolution", "pid": 1, "ts": 20, "dur": 100},
    ]
    Path("trace.json").write_text(json.dumps({"traceEvents": events}))
    assert "MXNet" in warplight("analyze", "trace.json", status=1).stderr


def test_a_long_last_kernel_and_a_long_branch_of_a_graph_stay():
    program = Program()
    correlation = program.call("cudaGraphLaunch")
    for start, length in [(2000, 90_000), (2010, 10)]:
        program.event("kernel", "node", start, length, device=0, stream=7, correlation=correlation)
    program.kernel("last", 5_000_000, stream=8)
    assert kernels(program.save()) == 3 and "impossible" not in notes(analysis("trace.json"))


def test_launches_with_no_record_are_counted_and_not_blamed_on_the_cpu():
    found = analysis(CASES / "launches-without-kernels.json")
    assert "8 of 12 launches have no kernel record" in notes(found)
    assert found["findings"] == [] and found["verdict"].startswith("Often idle")


def test_our_own_recordings_are_doubted_in_the_same_ways(cuda):
    ops = "repeat,6 kernel,k,1,1000000 sleep,2 zero-time,1 sleep,20 join kernel,k,1,1000000"
    cuda.profile(ops)
    found = analysis("run")
    assert "launches have no kernel record" in notes(found) and "CPU" not in found["verdict"]
    cuda.profile("repeat,6 kernel,k,1,1000000 sleep,5 join", name="early", gpu_skew_ns=-50_000_000)
    found = analysis("early")
    assert "before being launched" in notes(found) and found["gpus"][0]["idle"]["cpu_ns"] == 0


def test_captured_failed_and_filtered_launches_are_not_missing(cuda):
    ops = "kernel,k,3,1000000 capture kernel,c,5,10 end-capture launch,plain,bad,1,0"
    cuda.profile(f"{ops} device,1 kernel,k,3,1000000", devices=2)
    for words in ([], ["--device", "0"]):
        assert "no kernel record" not in notes(analysis(*words, "run"))


def test_a_merged_file_is_passed_over_beside_its_parts_and_has_a_gpu_for_each_alone():
    assert (
        kernels(CASES / "merged-folder") == 6
        and len(analysis(CASES / "merged-folder")["gpus"]) == 2
    )
    assert (
        "merged-run.trace.json.gz: it repeats" in warplight("stats", CASES / "merged-folder").stderr
    )
    gpus = analysis(CASES / "merged-two-hosts.json")["gpus"]
    assert [(gpu["rank"], gpu["busy_ns"]) for gpu in gpus] == [(0, 1_350_000), (1, 1_350_000)]


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.real_traces)])
def two_ranks(request):
    """The count of kernels in the folder `job`."""
    Path("job").mkdir()
    for rank in (0, 1):
        name = f"rank-{rank}.json.gz"
        if request.param == "real":
            shutil.copyfile(TRACES / "two-ranks" / name, f"job/{name}")
        else:
            program = looped(lambda it, _: (it.kernel("k", 1000), it.sync()), rank=rank)
            Path("job", name).write_bytes(gzip.compress(Path(program.save()).read_bytes()))
    return 2258 if request.param == "real" else 40


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("-t sqlite .", "job.sqlite"),
        ("-o all.sqlite .", "all.sqlite"),
        ("-o one.json --rank 1 .", "one.json"),
        ("-o some.sqlite --from 0.005 --to 1 .", "some.sqlite"),
    ],
)
def test_an_export_in_the_folder_adds_nothing(two_ranks, words, name):
    warplight("export", *words.split(), cwd="job")
    assert kernels("job") == two_ranks
    (note,) = [it for it in warplight("stats", "job").stderr.splitlines() if "passed over" in it]
    assert name in note and "it repeats" in note


def test_a_copy_adds_nothing_a_zstd_rank_counts_and_all_else_is_named(two_ranks):
    shutil.copy("job/rank-1.json.gz", "job/rank-1 (1).json.gz")
    zstd(gzip.decompress(Path("job/rank-0.json.gz").read_bytes()), "job/rank-0.json.zst")
    Path("job/rank-0.json.gz").unlink()
    Path("job/notes.txt").write_text("x")
    Path("job/config.json").write_text("{}")
    Path("job/more").mkdir()
    said = warplight("stats", "job").stderr
    assert kernels("job") == two_ranks
    assert all(
        f"passed over job/{it}:" in said
        for it in ("rank-1 (1).json.gz", "notes.txt", "config.json", "more")
    )


def test_files_of_one_name_that_hold_different_runs_both_count(cuda):
    looped(lambda it, _: it.kernel("k", 1000)).save("job/a.json")
    later = looped(lambda it, _: it.kernel("k", 1000), clock=1e6).save()
    Path("job/a.json.gz").write_bytes(gzip.compress(Path(later).read_bytes()))
    assert kernels("job") == 40
    cuda.profile("kernel,k,7,1000", name="job/run")
    warplight("export", "-o", "job/renamed.sqlite", "job/run")
    shutil.copytree("job/run.warplight", "job/copy.warplight")
    assert kernels("job") == 47


@pytest.mark.parametrize("name", ["xla-trace.json", "quote-in-name.json"])
def test_jax_and_a_name_with_bare_quotes_are_read(name):
    (row,) = stats("cuda_gpu_kern_sum", CASES / name)
    assert (row["Instances"], row["Total Time (ns)"]) == ("3", "2700000")


def test_a_jax_trace_has_its_copies_launches_and_ranges_and_nothing_twice():
    def named(pid, tid, kind, name):
        return {"ph": "M", "pid": pid, "tid": tid, "name": kind, "args": {"name": name}}

    def event(pid, tid, start, name, length=5, **args):
        return {
            "ph": "X",
            "pid": pid,
            "tid": tid,
            "ts": start,
            "dur": length,
            "name": name,
            "args": args,
        }

    copy = "kind_src:pageable kind_dst:device size:4096 dest:0 async:1"
    events = [
        named(3, 0, "process_name", "/device:GPU:2"),
        named(3, 14, "thread_name", "Stream #14(MemcpyH2D,Compute)"),
        named(3, 99, "thread_name", "XLA Ops"),
        named(701, 0, "process_name", "/host:CPU"),
        event(701, 8, 1, "train", 100),
        event(701, 8, 2, "fusion", correlation_id="2"),
        event(3, 14, 10, "MemcpyH2D", memcpy_details=copy),
        event(
            3,
            14,
            20,
            "fusion",
            correlation_id="2",
            kernel_details="regs:24 grid:8,2,1 block:64,1,1",
        ),
        event(3, 99, 20, "fusion.1"),
    ]
    Path("t.json").write_text(json.dumps({"traceEvents": events}))
    copied, kernel = stats("cuda_gpu_trace", "t.json")
    assert (copied["Name"], copied["SrcMemKd"]) == ("[CUDA memcpy Host-to-Device]", "Pageable")
    assert (kernel["GrdY"], kernel["Reg/Trd"], kernel["Strm"]) == ("2", "24", "14")
    assert kernels("--range", "train", "--device", "2", "t.json") == 1


@pytest.mark.parametrize(
    ("name", "tool"),
    [("tensorflow1-timeline.json", "TensorFlow 1"), ("onnxruntime-profile.json", "ONNX Runtime")],
)
def test_another_tools_trace_is_refused_by_name_also_in_a_folder(name, tool):
    looped(lambda it, _: it.kernel("k", 1000)).save("job/ours.json")
    shutil.copy(CASES / name, "job")
    for path in (CASES / name, "job"):
        done = warplight("analyze", path, status=1)
        assert tool in done.stderr and done.stdout == ""


def test_gpu_work_of_an_unknown_kind_is_not_taken_for_none():
    program = Program()
    program.event("cpu_op", "aten::mm", 10, 5)
    program.event("xpu_kernel", "gemm", 20, 5)
    assert '"xpu_kernel"' in warplight("analyze", program.save(), status=1).stderr


@pytest.mark.parametrize(
    "name", ["my traces.tar", "my traces.tar.gz", "my traces.tar.xz", "my traces.zip"]
)
def test_an_archive_gets_the_command_that_unpacks_it(name):
    trace = looped(lambda it, _: it.kernel("k", 1000)).save()
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.write(trace)
    else:
        with tarfile.open(name, "w:" + name.partition(".tar.")[2]) as archive:
            archive.add(trace)
    Path(trace).unlink()
    command = warplight("stats", name, status=1).stderr.split("`")[1]
    assert command == ("unzip" if name.endswith(".zip") else "tar -xf") + f" '{name}'"
    assert command.replace("'my", "'./my") in warplight("stats", ".", status=1).stderr


@pytest.mark.parametrize(
    ("name", "finding", "saving", "words"),
    [
        ("deepep-dpsk-names.json", "exposed-communication", 3_000_000, "dispatch"),
        (
            "d2d-copies-no-finding.json",
            "device-copies",
            2_400_000,
            "Device-to-Device: 6 copies (1 a step) moved 1.20 GB",
        ),
        ("unified-memory-faults.sqlite", "page-migrations", 1_100_000, "30 migrations"),
        ("hip-sync-in-loop.json", "sync-in-loop", 4_990_000, "hipDeviceSynchronize"),
    ],
)
def test_the_first_finding(name, finding, saving, words):
    found = analysis(CASES / name)
    first = found["findings"][0]
    assert (first["id"], first["saving_ns"]) == (finding, saving) and words in json.dumps(first)
    assert "no recorded launch call" not in notes(found)


def test_a_sync_is_not_blamed_for_work_that_was_queued_before_it():
    assert findings(CASES / "sync-blamed-for-queued-work.json") == {}


@pytest.mark.parametrize("words", [[], ["--step", "ProfilerStep#3"]])
def test_a_single_profiler_step_is_the_step(words):
    steps = analysis(*words, CASES / "one-profiler-step.json")["gpus"][0]["steps"]
    assert (steps["durations_ns"], steps["numbers"]) == ([6_200_000], [3])
