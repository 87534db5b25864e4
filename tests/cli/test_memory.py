"""GPU memory: the peak, who held it, failed allocations, and the findings and the gate that use them."""

import json
import signal
from pathlib import Path

import pytest
from harness import TRACES, profile, stats, warplight
from readers import perfetto
from stacking import findings as findings_of_run
from stacking import profiled, script
from timelines import Program, analysis, findings, looped

# `import gpu` allocates this much.
OWN = 4096


def peak(*words):
    (row,) = stats("memory_sum", *(words or ["run"]))
    return round(float(row["Peak (MB)"]))


def live(*words):
    rows = stats("memory_line_sum", *(words or ["run"]))
    sizes = {int(row["Line"]) if row["Line"] else row["Function"]: row["Live (MB)"] for row in rows}
    return {line: round(float(size)) for line, size in sizes.items() if round(float(size))}


def notes(*words):
    return warplight("stats", "-r", "memory_sum", *(words or ["run"])).stderr


def test_the_peak_is_split_by_the_lines_that_were_live_then():
    lines = script("""
        import gpu
        weights = [gpu.malloc(100e6) for _ in range(3)]  # weights
        gpu.free(gpu.malloc(150e6))  # gone
        batch = gpu.malloc(200e6)  # batch
        gpu.free(batch)
        gpu.free(weights[0])
        late = gpu.malloc(250e6)  # late
    """)
    report = profiled()
    assert "memory    500 MB at the peak" in report.stderr
    (row,) = stats("memory_sum", "run")
    assert list(row) == ["Peak (MB)", "Peak At (ns)", "Reserved (MB)", "Device", "Pid"]
    assert (row["Peak (MB)"], row["Reserved (MB)"], row["Pid"]) == (
        "500.004",
        "",
        str(report.process["pid"]),
    )
    assert live() == {lines["weights"]: 300, lines["batch"]: 200}
    assert notes() == ""
    after = f"{int(row['Peak At (ns)']) + 1}ns"
    times = [row["start_ns"] for row in report.rows("allocations")]
    assert peak("run", "--from", after) == 500
    began = json.loads(next(report.folder.glob("runs/*.json")).read_text())["began_ns"]
    assert peak("run", "--from", f"{times[-2] - began}ns") == 450
    assert live("run", "--from", f"{times[-2] - began}ns") == {
        lines["weights"]: 200,
        lines["late"]: 250,
    }


@pytest.mark.parametrize("has_records", [0, 1])
def test_a_handle_counts_once_and_until_its_last_mapping_has_gone(has_records):
    lines = script("""
        import gpu
        from gpu import checked, driver
        first, second = gpu.create(20e6), gpu.create(30e6)  # created
        checked(driver.cuMemMap(1 << 40, 20_000_000, 0, first, 0))
        checked(driver.cuMemRelease(checked(driver.cuMemRetainAllocationHandle(1 << 40))))
        checked(driver.cuMemRelease(first))
        checked(driver.cuMemRelease(second))
        third = gpu.malloc(35e6)  # third
        checked(driver.cuMemUnmap(1 << 40, 1 << 30))
        gpu.create(15e6)
    """)
    report = profiled(env={"STANDIN_HANDLE_RECORDS": has_records})
    assert report.counts("allocations") == {"Allocation": 5, "Release": 2}
    assert live() == {lines["created"]: 20, lines["third"]: 35}


def test_pools_are_named():
    folder = Path("site-packages/cupy")
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text("import gpu\ndef zeros(size): return gpu.malloc(size)\n")
    script("import sys; sys.path.append('site-packages')\nimport cupy\ncupy.zeros(2e6)")
    assert "as segments of CuPy's pool and not tensors" in profiled().stderr
    assert "segments of CuPy's pool" in notes() and live() == {3: 2}


OUT_OF_MEMORY = """
    import os, gpu
    weights = [gpu.malloc(10e9) for _ in range(4)]  # weights
    cache = gpu.malloc(25e9)  # cache
    if gpu.CALL(8e9) is None:  # failed
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("call", ["malloc", "create"])
def test_a_failed_allocation_survives_a_kill_and_gets_a_post_mortem(call, log_mode):
    lines = script(OUT_OF_MEMORY.replace("CALL", call))
    report = profiled(env={"STANDIN_OTHERS_BYTES": 15_000_000_000}, status=-signal.SIGKILL)
    told = " ".join(report.stderr.split())
    pid = report.process["pid"]
    assert (
        f"error: out of GPU memory: python (pid {pid}) could not allocate 8.00 GB on GPU 0, at train.py:{lines['failed']} "
        f"65.0 GB held by this process 40.0 GB train.py:{lines['weights']}, in 4 allocations "
        f"25.0 GB train.py:{lines['cache']}, in 1 allocation"
    ) in told
    assert (
        "15.0 GB held by other programs, and by CUDA's own contexts 5.90 GB free, of 85.9 GB"
        in told
    )
    assert any("could not allocate 8.00 GB" in note for note in analysis("run")["notes"])
    for kind, name in [("sqlite", "run.sqlite"), ("kineto", "run.json")]:
        warplight("export", "-t", kind, "-o", name, "run")
        assert peak(name) == 65000 and "could not allocate 8.00 GB on GPU 0" in notes(name)
        assert "5.90 GB was free" in notes(name)


def test_a_failure_outside_every_window_still_gets_its_line():
    lines = script(OUT_OF_MEMORY.replace("CALL(8e9)", "malloc(80e9)"))
    report = profiled("-c", "cudaProfilerApi", status=-signal.SIGKILL)
    assert f"could not allocate 80.0 GB on GPU 0, at train.py:{lines['failed']}" in report.stderr
    assert "65.0 GB held by this process" in " ".join(report.stderr.split())


def test_the_jobs_other_processes_are_told_from_other_programs(cuda):
    holder = f"{cuda.workload} alloc,7000000000 sleep,400 touch,held await,failed"
    victim = f"{cuda.workload} await,held alloc,2000000000 alloc,80000000000; touch failed"
    report = profile("sh", "-c", f"{holder} & {victim}; wait", env=cuda.env(others_bytes=10**10))
    told = " ".join(report.stderr.split())
    assert "note: out of GPU memory" in told
    assert "7.00 GB held by 1 other process of the job 3.00 GB held by other programs" in told


RETRYING = """
    import time, nvtx, gpu
    cache = gpu.malloc(50e9)
    for step in range(12):
        with nvtx.annotate("step"):
            gpu.launch(count=20)
            if step in STEPS:
                wanted = gpu.malloc(50e9)  # asked
                assert wanted is None
                gpu.free(cache)
                time.sleep(0.01)
                cache = gpu.malloc(50e9)
            gpu.wait()
"""


@pytest.mark.parametrize(("steps", "count"), [("range(12)", 12), ("[0]", 1)])
def test_a_failure_that_a_retry_overcomes_is_a_slowdown(steps, count):
    lines = script(RETRYING.replace("STEPS", steps))
    report = profiled()
    assert "out of GPU memory" not in report.stderr
    assert f"{count} allocation{'s' * (count > 1)} failed at first" in report.stderr
    found = findings_of_run().get("allocation-retries")
    assert found["source"][0]["line"] == lines["asked"] if count > 1 else found is None


@pytest.mark.parametrize(
    "flags", [("-c", "cudaProfilerApi", "--capture-range-end", "stop"), ("--keep-last", "1s")]
)
def test_memory_from_before_the_recording_counts_and_is_called_so(flags):
    lines = script("""
        import time, gpu
        weights = gpu.malloc(300e6)
        gpu.free(gpu.malloc(900e6))
        time.sleep(1.6)
        gpu.checked(gpu.driver.cuProfilerStart())
        gpu.launch()
        batch = gpu.malloc(50e6)  # batch
        gpu.checked(gpu.driver.cuProfilerStop())
    """)
    profiled(*flags)
    assert live() == {"(before the recording)": 300, lines["batch"]: 50}
    assert "allocated before the recording began. It counts in the peak" in notes()


def test_a_window_with_no_allocation_still_says_what_is_held(cuda):
    cuda.profile(
        "alloc,70000000 profiler-start kernel,k,1,1000 profiler-stop",
        "-c",
        "cudaProfilerApi",
        "--kill",
        "none",
    )
    assert peak() == 70


def test_a_retry_outside_every_window_is_no_post_mortem():
    script(RETRYING.replace("STEPS", "[3]"))
    assert "out of GPU memory" not in profiled("-c", "cudaProfilerApi").stderr


def test_the_flag_turns_all_of_it_off():
    script("import gpu\nassert gpu.create(1e6) and not gpu.malloc(1e12)")
    report = profiled("--cuda-memory-usage", "false")
    assert report.rows("allocations") == report.rows("allocation_failures") == []
    assert "has no allocations" in notes()


def test_memory_that_grows_names_the_line_that_keeps_it():
    lines = script("""
        import nvtx, gpu
        kept, last = [], gpu.malloc(90e6)
        for step in range(22):
            with nvtx.annotate("step"):
                gpu.free(last)
                last = gpu.malloc(90e6)
                kept.append(gpu.malloc(3e6))  # leak
                gpu.launch(count=100)
                gpu.wait()
    """)
    report = profiled()
    found = findings_of_run()["memory-growth"]
    assert found["title"] == "Memory grows by 3.00 MB a step" and found["saving_ns"] == 0
    assert [line["line"] for line in found["source"]] == [lines["leak"]]
    assert "Memory grows by 3.00 MB a step: it costs no time yet" in " ".join(report.stderr.split())


class Pool:
    """Writes PyTorch's events."""

    def __init__(self, held=0, totals=True):
        self.held, self.totals, self.addresses = held, totals, iter(range(512, 1 << 40, 512))

    def event(self, program, size, address, name="[memory]", device_type=1):
        self.held += size if name == "[memory]" and device_type == 1 else 0
        args = {"Bytes": size, "Device Id": 0, "Device Type": device_type}
        if self.totals:
            args |= {"Addr": address, "Total Allocated": self.held, "Total Reserved": 10**9}
        program.events.append(
            {"ph": "i", "name": name, "pid": 90, "tid": 1, "ts": program.now, "args": args}
        )

    def allocate(self, program, size):
        block = (int(size), next(self.addresses))
        self.event(program, *block)
        return block

    def free(self, program, block):
        self.event(program, -block[0], block[1])


@pytest.mark.parametrize(
    ("kept", "grows"),
    [
        (lambda step: 2e6, True),
        (lambda step: 20e6 * (step % 5 == 0), True),
        (lambda step: 100e6 * (step == 20), False),
        (lambda step: 100e6 / 1.3**step, False),
        (lambda step: 1000, False),
    ],
)
def test_only_steady_growth_is_a_finding(kept, grows):
    pool = Pool()

    def step(program, number):
        block = pool.allocate(program, 50e6 + number % 3 * 30e6)
        program.kernel("work", 1000)
        if kept(number):
            pool.allocate(program, kept(number))
        pool.free(program, block)
        program.sync()

    assert ("memory-growth" in findings(looped(step, 42).save())) == grows


def pooled_trace(size, name="trace.json", **options):
    program, pool = Program(), Pool(held=40_000_000, **options)
    with program.range("train.py(7): main", "python_function"):
        pool.event(program, 10**9, 64, device_type=0)
        program.cpu(1)
        pool.free(program, (40_000_000, 256))
        block = pool.allocate(program, size)
        program.kernel("work", 1000)
        pool.free(program, block)
    return program, pool, program.save(name)


def test_an_import_has_tensors_with_their_lines_in_all_three_exports():
    program, pool, name = pooled_trace(70e6)
    pool.event(program, 5 * 10**9, 0, name="[OutOfMemory]")
    program.save()
    assert live(name) == {7: 70} and "PyTorch's tensors" in notes(name)
    assert "could not allocate 5.00 GB" in notes(name)
    for kind, export in [("sqlite", "out.sqlite"), ("kineto", "out.json")]:
        warplight("export", "-t", kind, "-o", export, name)
        assert stats("memory_sum", export) == stats("memory_sum", name)
    warplight("export", "-o", "out.pftrace", name)
    query = "select value from counter join counter_track on track_id = counter_track.id order by ts, counter.id"
    assert perfetto("out.pftrace", query) == [[(0,), (70,), (0,)]]


def test_a_trace_with_no_totals_says_that_its_peak_is_a_lower_bound():
    *_, name = pooled_trace(30e6, totals=False)
    assert peak(name) == 40 and "the true peak may be higher" in notes(name)


def test_diff_shows_the_peak_and_gates_it(cuda):
    for name, size in [("a.json", 100e6), ("b.json", 108e6)]:
        pooled_trace(size, name)
    shown = warplight("diff", "a.json", "b.json").stdout
    assert "100 MB 108 MB +8.00 MB +8.0% GPU memory at its peak" in " ".join(shown.split())
    found = json.loads(warplight("diff", "--json", "a.json", "b.json").stdout)["memory"]
    assert found == {"before_bytes": 10**8, "after_bytes": 108 * 10**6, "percent": 8}
    gate = ("diff", "--fail-on", "memory", "--fail-above")
    assert "rose by 8.00%" in warplight(*gate, 5, "a.json", "b.json", status=1).stderr
    warplight(*gate, 10, "a.json", "b.json")
    warplight(*gate, 0, "b.json", "a.json")
    looped(lambda it, _: it.kernel("work", 1000)).save("none.json")
    assert "no allocations" in warplight(*gate, 5, "a.json", "none.json", status=1).stderr
    cuda.profile("alloc,1000 kernel,k,1,1000")
    assert "different kinds" in warplight(*gate, 5, "a.json", "run", status=1).stderr


@pytest.mark.real_traces
def test_the_peak_of_a_real_trace():
    trace = TRACES / "eager-rtx5080.json.gz"
    (row,) = stats("memory_sum", trace)
    assert (row["Peak (MB)"], row["Reserved (MB)"]) == ("236.354", "281.018")
    assert analysis(trace)["gpus"][0]["peak_memory_bytes"] == 236_354_048
    rows = stats("memory_line_sum", trace)
    assert sum(float(row["Live (MB)"]) for row in rows) == pytest.approx(236.354, abs=0.01)
