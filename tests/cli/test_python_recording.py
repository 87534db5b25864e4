"""`with warplight.profile()`, in a process that no launcher has started."""

from pathlib import Path

import pytest
from harness import WARPLIGHT, Cuda, Report, stats, wait_until, warplight
from packaged import python
from stacking import gpu_lines, sampled_lines
from test_health import with_nvml


def sessions():
    return [path for path in Path("sessions").glob("*/*") if path.is_dir()]


@pytest.mark.parametrize("release", ["13.0", "13.5"])
def test_blocks_hold_exactly_their_own_work_after_cuda_has_started(release):
    done = python(
        """
        import time, gpu
        gpu.launch("scale", 7)
        import warplight
        @warplight.range("step")
        def step():
            gpu.launch("shift", 2)  # launch
            time.sleep(0.1)  # sleep
        step()
        with warplight.profile() as first:
            for _ in range(3):
                step()
        gpu.launch("scale", 5)
        with warplight.range("outer"), warplight.profile("second"), warplight.range("a" + chr(0xDC80)):
            gpu.launch("scale")
        assert first.report.path.endswith("/report1.warplight")
        """,
        env=Cuda(release).env(),
    )
    assert done.stderr == ""
    first, second = Report("report1"), Report("second")
    assert (first.counts("kernels"), first.counts("ranges")) == ({"shift": 6}, {"step": 3})
    assert (second.counts("kernels"), second.counts("ranges")) == (
        {"scale": 1},
        {"outer": 1, "a\\udc80": 1},
    )
    assert gpu_lines("report1") == {done.lines["launch"]: 6}
    assert sampled_lines("report1")[done.lines["sleep"], "blocked (sleep)"] > 0.1e9
    assert first.process["devices"][0]["name"] == "Stand-in GPU"
    wait_until(lambda: not sessions())


def test_a_gpu_that_was_in_use_before_the_import_has_its_health_sampled(cuda):
    variables = with_nvml(cuda)
    python(
        """
        import gpu, time, warplight
        with warplight.profile("run"):
            for _ in range(30):
                gpu.launch()
                time.sleep(0.1)
        """,
        env=variables,
    )
    assert {row["Metric"]: row["Avg"] for row in stats("gpu_metric_sum", "run")}["power"] == "400.0"


def test_cuda_may_start_inside_a_block_or_between_two():
    python("import warplight\nwith warplight.profile('a'):\n import gpu\n gpu.launch('scale', 2)")
    assert Report("a").counts("kernels") == {"scale": 2}
    done = python(
        "import warplight\nwith warplight.profile(): pass\nimport gpu\nwith warplight.profile('b'): gpu.launch()"
    )
    assert Report("b").counts("kernels") == {"scale": 1} and done.stderr.count("no GPU work") == 1


def test_names_that_nvtx_registered_between_the_import_and_the_block_hold():
    done = python("""
        import warplight, nvtx, gpu
        step = nvtx.annotate("step", domain="model", category="forward")(gpu.launch)
        step()
        with warplight.profile("run"):
            step()
    """)
    (row,) = Report().rows("ranges")
    assert (row["domain"], row["name"], row["category_name"], done.stderr) == (
        "model",
        "step",
        "forward",
        "",
    )


@pytest.mark.parametrize("has_started", [True, False])
def test_nvtx_that_started_before_the_import_is_named(has_started):
    done = python(f"""
        import nvtx, gpu
        if {has_started}:
            nvtx.mark("early")
        import warplight
        with warplight.profile("run"), nvtx.annotate("theirs"), warplight.range("ours"):
            gpu.launch()
    """)
    assert ("nvtx had started NVTX before `import warplight`" in done.stderr) == has_started
    assert set(Report().counts("ranges")) == ({"ours"} if has_started else {"ours", "theirs"})


def test_coroutines_and_generators_have_ranges_that_need_not_nest():
    python("""
        import asyncio, time, warplight
        @warplight.range("request")
        async def request(seconds):
            await asyncio.sleep(seconds)
            return seconds
        @warplight.range("batches")
        def batches():
            time.sleep(0.05)
            yield 1
        async def serve():
            return await asyncio.gather(request(0.05), request(0.1))
        with warplight.profile("run"):
            assert (asyncio.run(serve()), list(batches())) == ([0.05, 0.1], [1])
    """)
    rows = Report().rows("ranges")
    assert len(rows) == 3 and all(row["duration_ns"] > 0.04e9 for row in rows)


def test_an_exception_and_a_kill_still_give_the_report():
    done = python(
        """
        import gpu, json, os, time, warplight
        try:
            with warplight.profile() as recording:
                gpu.launch()
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            print(json.dumps(recording.report.table("kernels")["name"].to_pylist()), flush=True)
        with warplight.profile("killed"), warplight.range("last"):
            os.kill(os.getpid(), 9)
        """,
        status=-9,
    )
    assert done.answer == ["scale"]
    wait_until(lambda: not sessions())
    assert [row["Range"] for row in stats("nvtx_sum", "killed")] == [":last"]


def test_an_interrupt_at_either_edge_leaves_later_blocks_working():
    python("""
        import gpu, signal, warnings, warplight
        warnings.simplefilter("ignore")
        with warplight.profile():
            pass
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in (0.002, 0.005, 0.015):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                with warplight.profile():
                    pass
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
            with warplight.profile(f"after{delay}") as recording:
                gpu.launch()
            assert len(recording.report.table("kernels")) == 1
    """)
    assert len(list(Path().glob("after*.warplight"))) == 3


def test_a_warning_that_is_an_error_does_not_hide_the_blocks_own():
    text = "import warplight\nwith warplight.profile(): raise KeyError('mine')"
    done = python(text, env={"PYTHONWARNINGS": "error"}, status=1)
    assert done.stderr.endswith("KeyError: 'mine'\n")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_the_workers_of_multiprocessing_lose_nothing_when_they_end(method):
    python(f"""
        import concurrent.futures, multiprocessing, warplight
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            with warplight.profile("run"):
                worker = context.Process(target=exec, args=("import gpu; gpu.launch(count=3)",))
                worker.start()
                worker.join()
                with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                    pool.submit(exec, "import gpu; gpu.launch('shift', 2)").result()
    """)
    assert Report().counts("kernels") == {"scale": 3, "shift": 2}


def test_a_worker_that_skips_its_exit_handlers_is_named_as_the_cause():
    done = python("""
        import subprocess, sys, warplight
        with warplight.profile("run"):
            subprocess.run([sys.executable, "-c", "import gpu, os; gpu.launch(); os._exit(0)"])
    """)
    assert "[window-missed]" not in done.stderr
    assert Report().counts("kernels") == {"scale": 1} or "[killed-before-flush]" in done.stderr


def test_misuse_gets_a_message_and_harms_nothing():
    done = python("""
        import gpu, json, os, subprocess, warplight
        told = []
        def refused(action):
            try:
                action()
            except warplight.Error as error:
                told.append(str(error))
        with warplight.profile("run") as recording:
            refused(warplight.profile().__enter__)
            refused(lambda: recording.report)
            gpu.launch()
            child = os.fork()
        if child == 0:
            refused(lambda: recording.report)
            refused(warplight.profile().__enter__)
            os._exit(0 if ["forked" in it for it in told] == [False, False, True, True] else 1)
        assert os.wait() == (child, 0)
        try:
            os.wait()
        except ChildProcessError:
            refused(warplight.profile("run").__enter__)
        with warplight.profile("after"):
            gpu.launch()
        assert "WARPLIGHT_REPORT" not in subprocess.check_output("env", text=True)
        print(json.dumps(told))
    """)
    nested, early, exists = done.answer
    assert "cannot nest" in nested and "after the block" in early and "overwrite=True" in exists
    assert "forked inside the block" in done.stderr
    assert Report().counts("kernels") == Report("after").counts("kernels") == {"scale": 1}


@pytest.mark.parametrize(
    ("start", "env", "cause"),
    [
        ("pass", {"LD_LIBRARY_PATH": None}, "[no-driver]"),
        ("import gpu", Cuda().env(cupti=False), "[cupti-library-not-found]"),
    ],
)
def test_without_a_gpu_or_cupti_each_block_has_its_ranges_and_the_cause(start, env, cause):
    done = python(
        f"""
        import json, warnings, warplight
        {start}
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always")
            for _ in range(2):
                with warplight.profile("run", overwrite=True), warplight.range("step"):
                    pass
        assert all(it.category is warplight.ReportWarning and it.filename == __file__ for it in told)
        print(json.dumps([str(it.message) for it in told]))
        """,
        env=env,
    )
    assert len(done.answer) == 2 and all(cause in it and "fix" in it for it in done.answer)
    assert Report().counts("ranges") == {"step": 1}


BLOCK = """
    import gpu, warplight
    gpu.launch("scale")
    with warplight.profile("block"), warplight.range("step"):
        gpu.launch("shift")
"""


def test_under_launch_a_block_is_a_window_of_that_session():
    done = python(BLOCK, WARPLIGHT, "launch")
    assert "Warning" not in done.stderr
    assert (Report("block").counts("kernels"), Report("block").counts("ranges")) == (
        {"shift": 1},
        {"step": 1},
    )


def test_under_profile_a_block_is_a_range_of_the_whole_run():
    done = python(BLOCK, WARPLIGHT, "profile", "-o", "run")
    assert "a launcher records this whole process" in done.stderr
    assert Report().counts("ranges") == {"warplight.profile": 1, "step": 1}
    assert "shift" in warplight("stats", "--range", "warplight.profile", "run").stdout


def test_the_import_loads_nothing_heavy_and_ranges_keep_no_names():
    done = python("""
        import sys, warplight
        assert not {"pyarrow", "ctypes", "json"} & set(sys.modules)
        assert "libcu" not in open("/proc/self/maps").read()
        def resident():
            return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])
        with warplight.profile("run"):
            before = resident()
            for number in range(300_000):
                with warplight.range(f"request {number:0100}"):
                    pass
            print(resident() - before)
    """)
    assert done.answer < 8000
    assert Report().sql("select count(distinct name) from {ranges}") == [(300_000,)]
