"""`warplight analyze`: the accounting, steps, odd inputs, the page's size and the closing summary."""

import json
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
from counting import kernels
from harness import TRACES, Report, stats, warplight
from jobs import run_job
from living import appears, stop
from timelines import ALL_REDUCE, Program, analysis, findings, looped

EXPECTED = json.loads((TRACES / "expected.json").read_text()) if TRACES else {}


def gpu_of(program, *words):
    (gpu,) = analysis(program.save(), *words)["gpus"]
    return gpu


def in_microseconds(times):
    return {key: time / 1000 for key, time in times.items() if time}


def test_each_moment_has_one_activity():
    program = Program()
    for category, name, start, length, stream in [
        ("kernel", "a", 0, 100, 1),
        ("kernel", "b", 50, 100, 2),
        ("kernel", ALL_REDUCE, 120, 80, 3),
        ("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 190, 25, 4),
        ("gpu_memset", "Memset (Device)", 300, 5, 4),
    ]:
        program.event(category, name, start, length, stream=stream)
    gpu = gpu_of(program)
    assert in_microseconds(gpu["breakdown"]) == {
        "compute_ns": 120,
        "communication_overlapped_ns": 30,
        "communication_exposed_ns": 50,
        "copies_ns": 20,
        "idle_ns": 85,
    }
    assert gpu["communication_overlap_percent"] == 37.5
    assert in_microseconds(gpu["idle"]) == {"unknown_ns": 85}


def test_idle_time_is_split_by_what_the_launching_thread_did():
    program = Program()
    program.kernel("first", 100)
    program.sync(more=30)
    with program.range("load"):
        program.cpu(400)
        program.call("cudaMalloc", 200)
    program.cpu(50)
    program.kernel("second", 100)
    program.call("cudaStreamWaitEvent")
    program.free[7] += 699
    program.kernel("third", 100)
    gpu = gpu_of(program)
    assert in_microseconds(gpu["idle"]) == {
        "cpu_ns": 450,
        "synchronization_ns": 30,
        "allocation_ns": 200,
        "stream_wait_ns": 700,
        "launch_latency_ns": 9,
    }
    assert gpu["cpu_idle_by_range"] == [
        {"range": "load", "idle_ns": 400_000},
        {"range": None, "idle_ns": 50_000},
    ]


def test_a_worker_thread_takes_the_main_threads_phase():
    program = Program()
    with program.range("backward"):
        program.thread = 2
        for _ in range(2):
            program.cpu(1000)
            program.kernel("gradient", 91)
        program.thread = 1
    assert gpu_of(program)["cpu_idle_by_range"] == [{"range": "backward", "idle_ns": 904_000}]


@pytest.mark.parametrize("seed", range(8))
def test_the_parts_add_up_for_any_tangle_of_events(seed):
    program, dice = Program(), random.Random(seed)
    calls = ["cudaLaunchKernel", "cudaMemcpy", "cudaFree", "cudaStreamWaitEvent", "cudaMemcpyAsync"]
    for _ in range(1500):
        start, program.thread = dice.randrange(200_000), dice.randrange(3)
        length = dice.choice([0, 1, 5, 30, 300, 3000])
        args = {"correlation": dice.randrange(400)}
        category, name = dice.choice(
            [
                ("kernel", dice.choice(["a", "b", ALL_REDUCE])),
                ("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)"),
                ("cuda_runtime", dice.choice(calls)),
                ("user_annotation", dice.choice(["ProfilerStep#1", "x", ""])),
            ]
        )
        if category in ("kernel", "gpu_memcpy"):
            args |= {"stream": dice.randrange(3), "device": dice.randrange(2)}
        program.event(category, name, start, length, **args)
    assert len(analysis(program.save(), "--html", "page.html")["gpus"]) == 2
    assert "NaN" not in warplight("analyze", "trace.json").stdout + Path("page.html").read_text()
    warplight("diff", "--fail-above", "0", "trace.json", "trace.json")


def test_steps_are_timed_on_the_gpu_when_the_cpu_runs_ahead():
    steps = gpu_of(looped(lambda it, step: it.kernel("train", 9999 if step < 2 else 999)))["steps"]
    assert (steps["range"], steps["count"], steps["warm_up"]) == ("step N", 20, 2)
    assert steps["median_ns"] == 1_000_000 and steps["slow"] == []


def nested():
    program = Program()
    for _ in program.steps(3, "epoch"):
        for _ in program.steps(5, "train"):
            for _ in program.steps(4, "layer {}"):
                program.cpu(10)
                with program.range("aten::mm", "cpu_op"):
                    program.kernel("matmul", 500)
            program.cpu(10)
    return program


def test_the_step_is_neither_an_epoch_nor_a_layer_unless_the_user_says_so():
    def chosen(*words):
        steps = gpu_of(nested(), *words)["steps"]
        return steps["range"], steps["count"]

    assert chosen() == ("train", 15)
    assert chosen("--step", ":epoch") == ("epoch", 3)
    assert chosen("--step", "aten::m*") == ("aten::mm", 60)
    refusal = warplight("analyze", "--step", "trian", "trace.json", status=1)
    assert "no range named trian" in refusal.stderr and "`train`" in refusal.stderr


def test_a_range_that_comes_once_is_a_step_on_request():
    program = Program()
    for name, blocks in (("warm-up", 1), ("measured step", 4096)):
        with program.range(name):
            program.kernel(name, 5000, blocks=blocks)
            program.sync()
    assert gpu_of(program)["steps"] is None and list(findings("trace.json")) == ["small-grid"]
    assert gpu_of(program, "--step", "measured*")["steps"]["durations_ns"] == [5_012_000]
    assert findings("--step", "measured*", "trace.json") == {}


def test_an_operator_marks_steps_only_if_the_same_work_repeats():
    def steps(blocks):
        program = Program()
        for layer in range(12):
            with program.range("aten::conv2d", "cpu_op"):
                program.kernel("conv", 500, blocks=blocks(layer))
        return gpu_of(program)["steps"]

    assert steps(lambda _: 512)["count"] == 12
    assert steps(lambda layer: 512 + layer) is None


def test_start_up_is_shown_apart_and_judged_only_on_request():
    program = Program()
    program.kernel("init", 10)
    program.call("cudaFree", 900_000)
    for _ in program.steps():
        program.kernel("train", 1000)
    printed = warplight("analyze", program.save()).stdout
    steady, whole = printed.split("The whole span")
    assert printed.startswith("Bound by kernels") and "Where the steady state went" in steady
    assert "Allocation" in whole and "Allocation" not in steady
    assert findings("trace.json") == {} and list(findings("--whole", "trace.json")) == [
        "slow-calls"
    ]


def test_what_is_missing_is_said():
    def notes(program):
        return " ".join(analysis(program.save())["notes"])

    program = looped(lambda it, _: it.kernel("train", 1000))
    assert notes(program) == ""
    program.events = [event for event in program.events if event["cat"] == "kernel"]
    assert "no ranges" in notes(program) and "no recorded launch call" in notes(program)
    assert "the filters leave none" in analysis("--from", "9", "trace.json")["notes"][1]
    brief = warplight("analyze", looped(lambda it, _: it.kernel("train", 1), 2).save()).stdout
    assert brief.startswith("Too little to judge") and "Findings" not in brief
    assert "It has 20 CUDA calls" in notes(looped(lambda it, _: it.call("cudaLaunchKernel")))
    assert warplight("analyze", Program().save(), "--html", "a.html").stdout.startswith(
        "No GPU work"
    )


def test_a_findings_command_shows_its_place():
    def body(program, step):
        program.kernel("rebuild" if step == 12 else "train", 30_000 if step == 12 else 10_000)
        program.sync()

    printed = warplight("analyze", looped(body).save("my trace.json")).stdout
    assert "up to 1.00 ms a step (9.1%), 20.0 ms in all [slow-steps]" in " ".join(printed.split())
    words = shlex.split(re.search(r"warplight view (.*)", printed)[1])
    counts = {row["Name"]: int(row["Instances"]) for row in stats("cuda_gpu_kern_sum", *words)}
    assert counts["rebuild"] == 1 and counts["train"] <= 4


def test_names_stay_text_in_the_terminal_and_whole_in_json():
    name = "load\x1b[2J\u202e\x9b`\n"

    def body(program, _):
        with program.range(name):
            program.cpu(5000)
        program.kernel(name, 1000, blocks=1)

    trace = looped(body).save()
    for words in ([], ["--json"]):
        assert not set("\x1b\u202e\x9b") & set(warplight("analyze", trace, *words).stdout)
    assert analysis(trace)["gpus"][0]["cpu_idle_by_range"][0]["range"] == name


def test_the_page_stays_under_2_mb_and_names_no_folder(tmp_path):
    program, dice = Program(), random.Random(1)
    for step in program.steps(400):
        name = "".join(dice.choices("<>\"'&", k=2000))
        with program.range(name), program.range("/home/ada/a.py(3): f", "python_function"):
            program.cpu(5)
        for device in range(60):
            for kernel in (name[:400] if device == 0 else "a", ALL_REDUCE):
                start, length = 100 * step + dice.random() * 60, dice.random() * 40
                program.event("kernel", kernel, start, length, stream=7, device=device)
    warplight("analyze", "--html", "page.html", tmp_path / program.save())
    page = Path("page.html").read_bytes()
    assert 500_000 < len(page) < 2_000_000
    assert b"a.py(3): f" in page and b"/home/ada" not in page and bytes(tmp_path) not in page


def test_html_replaces_a_page_but_never_a_trace():
    program = looped(lambda it, _: it.kernel("train", 1000))
    first, second = program.save("a.json"), program.save("b.json")
    assert (
        "not a page that warplight wrote"
        in warplight("analyze", "--html", first, second, status=1).stderr
    )
    assert Path(first).read_text() == Path(second).read_text()
    for trace in (first, second):
        warplight("analyze", "--html", "page.html", trace)
    assert "<title>b.json" in Path("page.html").read_text()
    assert "cannot write no/a" in warplight("analyze", "--html", "no/a", first, status=1).stderr


def test_profile_ends_with_the_top_findings(cuda):
    step = "push,step kernel,train,1,1000000 sync push,load sleep,30 pop pop"
    closing = cuda.profile(f"repeat,6 {step} join").stderr
    listed = re.findall(r"^  \d\. (.*?): up to", closing, re.MULTILINE)
    assert listed == [finding["title"] for finding in analysis("run")["findings"][:3]]
    assert "The GPU waits while the CPU is in `load`" in listed
    assert "warplight analyze run.warplight" in closing


def test_profile_points_to_analyze_for_a_large_recording(cuda):
    closing = cuda.profile("bench,1000002").stderr
    assert "past 1,000,000 events. For them: warplight analyze run.warplight" in closing


def test_processes_that_share_a_gpu_are_one_gpu(cuda):
    one = f"{cuda.workload} kernel,a,3,1000 sync"
    script = f"{one}; {one} device,1 kernel,b,1,500 sync"
    warplight("profile", "-o", "run", "sh", "-c", script, env=cuda.env(devices=2))
    gpus = analysis("run")["gpus"]
    assert [(gpu["label"], gpu["busy_ns"]) for gpu in gpus] == [("GPU 0", 6000), ("GPU 1", 500)]


def test_time_between_capture_windows_is_not_blamed_on_the_program(cuda):
    ops = "repeat,2 profiler-start kernel,a,1,1000000 sync profiler-stop sleep,200 join"
    cuda.profile(ops, "--capture-range", "cudaProfilerApi", "--capture-range-end", "repeat")
    (gpu,) = analysis("run")["gpus"]
    assert gpu["idle"]["unrecorded_ns"] == gpu["breakdown"]["idle_ns"] > 200_000_000
    assert "cpu-bound" not in findings("run")
    compared = json.loads(warplight("diff", "--json", "run", "run").stdout)
    assert compared["after"]["breakdown"]["idle_ns"] == 0


def test_a_sessions_windows_compare_by_the_step_though_their_edges_cut_steps(cuda, jobs):
    def window(name, steps):
        whole = f"repeat,{steps} push,step kernel,train,2,1000000 sync pop join"
        return f"touch,{name}0 await,{name}1 sync pop {whole} push,step touch,{name}2 await,{name}3"

    ops = f"init push,step {window('a', 6)} {window('b', 18)}"
    job = jobs("launch", cuda.workload, *ops.split(), env=cuda.env())
    for name in "ab":
        appears(f"{name}0")
        warplight("start", "-o", name)
        Path(f"{name}1").touch()
        appears(f"{name}2")
        stop(name)
        Path(f"{name}3").touch()
    job.finish()
    assert [analysis(name)["gpus"][0]["steps"]["count"] for name in "ab"] == [6, 18]
    # The stand-in fixes the GPU's time, whereas a step's time goes with the machine's load.
    gate = ["--fail-above", "0", "--fail-on", "gpu-time"]
    compared = json.loads(warplight("diff", "--json", *gate, "a", "b").stdout)
    assert compared["gpu_time"]["before_ns"] == compared["gpu_time"]["after_ns"] == 2_000_000


def test_a_jobs_report_names_its_straggler_and_says_what_it_lacks(cuda, monkeypatch):
    def ops(rank):
        # Work that queues behind a long kernel has times that owe nothing to the machine's load.
        words = [f"device,{rank}", "kernel,hold,1,60000000000"]
        for step in range(12):
            length, wait = (30 + step * step) * 10**9, 0 if rank == 2 else 20 * 10**9
            words += [f"kernel,train,1,{length - wait}", f"kernel,ncclKernel,1,{10**9 + wait}"]
        return words + ["drop,5"] * (rank == 1)

    monkeypatch.setenv("STANDIN_DEVICES", "4")
    run_job(cuda, 4, "-o", "run", ops=ops)
    (last,) = [process["id"] for process in Report().processes if process["rank"] == 3]
    for path in Report().folder.glob(f"*/{last}*"):
        path.unlink()
    for seat in Path("run.warplight/ranks").glob("*/3*"):
        shutil.rmtree(seat) if seat.is_dir() else seat.unlink()
    result = analysis("run", "--html", "page.html")
    assert [gpu["label"] for gpu in result["gpus"]] == ["Rank 0", "Rank 1", "Rank 2"]
    assert result["verdict"].startswith("Held back by one GPU. The others wait for Rank 2.")
    for words in ("lost some events", "ranks are missing"):
        assert words in " ".join(result["notes"]) and words in Path("page.html").read_text()
    assert analysis("--rank", "2", "run")["gpus"][0]["label"] == "Rank 2"


def test_ranks_on_one_gpu_get_a_word(cuda):
    run_job(cuda, 2, "-o", "run", ops=lambda _: ["kernel,train,1,1000000", "sync"])
    assert "Several ranks share one GPU" in analysis("run")["notes"][0]


def test_the_roofline_of_counted_kernels(cuda):
    peak = ".sum.peak_sustained_elapsed.per_second"
    fma, dram = "sm__sass_thread_inst_executed_op_ffma_pred_on", "dram__bytes"
    planted = {"saxpy": (2e7, 1.6e8), "stencil": (1.5e9, 1e8), "gather": (0, 1e8)}
    Path("values").write_text(
        "".join(
            f"{name} {fma}.sum {fmas}\n{name} {fma}{peak} 3e13\n"
            f"{name} {dram}.sum {size}\n{name} {dram}{peak} 2e12\n"
            for name, (fmas, size) in planted.items()
        )
    )
    ops = "kernel,saxpy,3,100000 kernel,stencil,1,100000 kernel,gather,1,100000"
    kernels(cuda, ops, "--set", "detailed", metrics="values")
    result = analysis("run", "--html", "page.html")
    keys = ("kernel", "launches", "flop_per_byte", "percent_of_roof")
    points = [[point[key] for key in keys] for point in result["roofline"]]
    assert points == [["saxpy", 3, 0.25, pytest.approx(80)], ["stencil", 1, 30, pytest.approx(50)]]
    assert "counters of 5 launches. The largest, `saxpy`, is 60%" in result["verdict"]
    assert result["notes"][0].startswith("1 kernel is not on the roofline")
    page = Path("page.html").read_text()
    assert page.count("<circle") == 2 and "FP32: 60.0 TFLOP/s" in page and ">gather<" in page

    timeline = looped(lambda it, _: (it.cpu(5000), it.kernel("saxpy", 1000))).save()
    both = analysis(timeline, "run")
    assert both["roofline"] == result["roofline"] and both["findings"][0]["id"] == "cpu-bound"
    assert "only kernel counters" in warplight("diff", timeline, "run", status=1).stderr


def test_counters_that_make_no_roofline_say_which_would(cuda):
    kernels(cuda, "kernel,saxpy,1,100000")
    result = analysis("run")
    assert result["verdict"].startswith("Counters only") and "--set detailed" in result["notes"][0]


def test_the_stalls_of_reading_counters_are_not_blamed_on_the_program(cuda):
    ops = "repeat,6 kernel,saxpy,1,100000 sync sleep,5 join"
    kernels(cuda, ops, profiler_fault="cuptiRangeProfilerEnable:35")
    result = analysis("run")
    assert result["verdict"].startswith("Kernels only. The traced kernels compute for 600 µs.")
    assert result["findings"] == [] and "only the kernels were judged" in result["notes"][0]


@pytest.mark.real_traces
@pytest.mark.parametrize("name", EXPECTED)
def test_busy_time_and_span_of_real_traces(name):
    gpus = analysis(TRACES / name)["gpus"]
    keys = ("device", "busy_ns", "span_ns")
    assert [{key: gpu[key] for key in keys} for gpu in gpus] == EXPECTED[name]["gpus"]


@pytest.mark.real_traces
@pytest.mark.parametrize(
    "name, percents", [("two-ranks", [14.95, 19.93]), ("nccl-a100.json.gz", [15.61])]
)
def test_overlap_is_what_holistic_trace_analysis_gives(name, percents):
    gpus = analysis(TRACES / name)["gpus"]
    assert [round(gpu["communication_overlap_percent"], 2) for gpu in gpus] == percents


@pytest.mark.real_traces
@pytest.mark.parametrize(
    "name, step, expected",
    [
        ("power-iteration-t4.sqlite", "Step N to N", {"cpu-bound", "sync-in-loop"}),
        ("cuda-graphs-rtx5080.json", "ProfilerStep#N", set()),
        ("triton-a100.json.gz", None, set()),
        ("alexnet-a100.json.gz", None, {"slow-calls"}),
        (
            "nccl-a100.json.gz",
            "ProfilerStep#N",
            {"launch-bound", "cpu-bound", "tiny-copies", "exposed-communication"},
        ),
        ("two-ranks", "ProfilerStep#N", {"exposed-communication", "cpu-bound"}),
    ],
)
def test_real_traces_get_their_findings_and_no_others(name, step, expected):
    result = analysis(TRACES / name)
    assert (result["gpus"][0]["steps"] or {}).get("range") == step
    assert {finding["id"] for finding in result["findings"]} == expected
