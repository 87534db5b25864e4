"""The stack of each CUDA call: in Python, in C++ and in graphs."""

import shutil
from pathlib import Path

import pytest
from harness import PROGRAMS, PYTHON, Report, built, profile, run, stats, warplight
from stacking import (
    call_stacks,
    check_exit_beside_launching_daemons,
    check_stacks_equal_pythons_own,
    folded,
    gpu_lines,
    profiled,
    script,
    with_gpu,
)

CALLS = """
    import gpu
    gpu.copy()  # copy
    gpu.launch(count=3)  # three
    gpu.launch("shift", 2)  # two
    gpu.allocate()  # allocate
    gpu.wait()  # wait
"""


def test_stacks_equal_pythons_own():
    check_stacks_equal_pythons_own(PYTHON)


def test_python_exits_safely_while_daemon_threads_launch():
    check_exit_beside_launching_daemons(PYTHON, runs=5)


def test_work_goes_to_the_innermost_line_outside_installed_packages():
    lines = script(CALLS)
    report = profiled()
    printed = warplight("stats", "-r", "gpu_line_sum", "-f", "csv", "run").stdout.splitlines()
    assert printed[:2] == [
        "Time (%),Total Time (ns),Instances,File,Line,Function",
        f"59.3,60000,3,{Path.cwd()}/train.py,{lines['three']},<module>",
    ]
    assert gpu_lines() == {lines["three"]: 3, lines["two"]: 2, lines["copy"]: 1}
    for call, name in [("cuMemFree_v2", "allocate"), ("cuStreamSynchronize", "wait")]:
        (stack,) = call_stacks(report, call)
        assert stack[0] == ("python", f"{Path.cwd()}/train.py", lines[name], "<module>")
    own = stats("gpu_line_sum", "--own-packages", "gpu", "run")
    assert [(row["Function"], row["Instances"]) for row in own] == [("launch", "5"), ("copy", "1")]


@pytest.mark.parametrize(
    ("flags", "at_launch", "at_wait"),
    [
        ("", "native python", "native python"),
        ("--stacks python", "python", "python"),
        ("--stacks NATIVE", "native", "native"),
        ("--python-backtrace none", "native", "native"),
        ("--python-backtrace=cuda --cudabacktrace=none", "python", "python"),
        ("--cudabacktrace sync:1000,memory", "python", "native python"),
    ],
)
def test_flags_choose_the_frames(flags, at_launch, at_wait):
    script(CALLS)
    report = profiled(*flags.split())
    for call, expected in [("cuLaunchKernel", at_launch), ("cuStreamSynchronize", at_wait)]:
        assert {frame[0] for frame in call_stacks(report, call)[0]} == set(expected.split())
    assert ("ignoring" in report.stderr) == (":" in flags)


def test_with_no_stacks_the_summary_still_adds_up():
    script(CALLS)
    report = profiled("--stacks", "none", "-s", "none")
    assert report.sql("select count(stack) from {api_calls}") == [(0,)]
    assert [(it["Function"], it["Instances"]) for it in stats("gpu_line_sum", "run")] == [
        ("(no stack)", "6")
    ]


def test_a_forked_child_runs_on_and_its_parent_keeps_its_stacks():
    lines = script("""
        import os, gpu
        gpu.launch()  # before
        if os.fork() == 0:
            gpu.driver.cuLaunchKernel(gpu.kernels["scale"], *gpu.SHAPE)
            raise SystemExit
        assert os.wait()[1] == 0
        gpu.launch()  # after
        gpu.wait()
    """)
    profiled()
    assert gpu_lines() == {lines["before"]: 1, lines["after"]: 1}


def test_a_backward_thread_borrows_the_stack_that_waits_for_it():
    """PyTorch's thread has that name, and no Python frames."""
    lines = script("""
        import ctypes, functools, threading, gpu
        def serve():
            ctypes.CDLL(None).prctl(15, b"pt_autograd_0")
            gpu.attach()
            gpu.launch(count=4)
        def _engine_run_backward():
            thread = threading.Thread(target=serve)
            thread.start()
            while thread.is_alive(): pass
        _engine_run_backward()  # backward
        gpu.wait()
    """)
    for stack in call_stacks(profiled()):
        assert stack[0][2] == lines["backward"]
        assert "note" in [frame[0] for frame in stack]


GRAPH = """
    import gpu, nvtx
    gpu.begin_capture()
    with nvtx.annotate("layer"):
        with nvtx.annotate("attention"):
            gpu.launch(count=2)  # attention
        gpu.launch("shift")  # rest
    graph = gpu.end_capture()
    gpu.replay(graph)
    gpu.wait()
    with nvtx.annotate("serve"):
        for _ in range(5):
            gpu.replay(graph)
        gpu.wait()
"""


@pytest.mark.parametrize(("flags", "replays"), [([], 6), (["-c", "nvtx", "-p", "serve"], 5)])
def test_a_graphs_kernels_keep_the_lines_and_ranges_of_their_capture(flags, replays):
    lines = script(GRAPH)
    profiled(*flags, *(["--capture-range-end", "stop"] if flags else []))
    assert gpu_lines() == {lines["attention"]: 2 * replays, lines["rest"]: replays}
    projected = {it["Range"]: int(it["Total GPU Ops"]) for it in stats("nvtx_gpu_proj_sum", "run")}
    assert projected == {":layer": 3 * replays, ":attention": 2 * replays, ":serve": 15}
    assert {stack[:2] for stack in folded("run") if stack[-1] == "scale"} == {
        ("layer", "attention")
    }
    assert gpu_lines("--range", "attention", "run") == {lines["attention"]: 2 * replays}


def marked(name):
    lines = (PROGRAMS / "native.cpp").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {name}"))


def functions(stack):
    return [name.split("(")[0] for *_, name in stack]


@pytest.mark.parametrize("flags", [("-g",), ("-g", "-O0"), ("-g", "-O2", "-no-pie")])
def test_a_cpp_program_gets_its_functions_and_lines(cuda, flags):
    program = built("native.cpp", *flags, name="native" + "".join(flags))
    stack = call_stacks(profile(program, env=cuda.env()))[0]
    assert functions(stack)[-3:] == ["main", "solver::step", "launch"]
    assert [frame[2] for frame in stack[-3:]] == [marked(it) for it in ("main", "step", "launch")]
    assert gpu_lines() == {marked("launch"): 3}


def test_without_debug_information_it_gets_its_functions(cuda):
    profile(built("native.cpp"), env=cuda.env())
    (row,) = stats("gpu_line_sum", "run")
    assert (Path(row["File"]).name, row["Line"], row["Function"]) == ("native", "", "launch")


def test_a_stripped_program_costs_only_its_names_and_the_summary_says_so(cuda):
    report = profile(built("native.cpp", "-s", name="stripped"), env=cuda.env())
    assert report.counts("kernels") == {"scale": 3}
    assert functions(call_stacks(report)[0])[-3:] == ["", "", ""]
    assert "[symbols-missing]" in report.stderr and "stripped" in report.stderr


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_changed_program_gives_no_name_and_never_a_wrong_one(cuda, build_id):
    flags = ["-g", f"-Wl,--build-id={build_id}"]
    shutil.copy(built("native.cpp", *flags, name=f"first-{build_id}"), "program")
    other = built("native.cpp", *flags, "-Dsolver=other", name=f"second-{build_id}")
    report = profile("sh", "-c", f"./program; sleep 0.01; cp {other} program", env=cuda.env())
    assert not any("other" in name for name in functions(call_stacks(report)[0]))
    assert functions(call_stacks(report)[0])[-2] == "solver::step" or "changed" in report.stderr


def test_a_library_at_the_address_of_an_unloaded_one_gets_its_own_names(cuda):
    def plugin(name, size):
        return built("plugin.c", "-shared", "-fPIC", f"-DNAME={name}", f"-DBYTES={size}", name=name)

    plugins = [plugin("first", 200), plugin("other", 900)] * 3
    stacks = call_stacks(profile(built("native.cpp"), *plugins, env=cuda.env()))[3:]
    expected = [["main", "enter", it.name, "launch"] for it in plugins]
    assert [functions(stack)[-4:] for stack in stacks] == expected


def test_a_coroutine_has_the_frames_of_its_own_stack(cuda):
    stack = call_stacks(profile(built("native.cpp"), "coroutine", env=cuda.env()))[-1]
    assert functions(stack)[-3:] == ["coroutine", "solver::step", "launch"]


def test_an_unknown_python_costs_only_its_frames_and_the_summary_says_so():
    lines = script("""
        import ctypes, mmap, time
        version = ctypes.addressof(ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version"))
        page = ctypes.c_void_p(version - version % mmap.PAGESIZE)
        ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, 7)
        ctypes.c_ulong.from_address(version).value = 0x036300F0
        import gpu
        gpu.launch()  # launch
        gpu.wait()
    """)
    report = profiled()
    assert report.counts("kernels") == {"scale": 1} and lines["launch"] not in gpu_lines()
    assert {frame[0] for frame in call_stacks(report)[0]} == {"native"}
    assert "Python 3.99" in report.stderr and "[python-unknown]" in report.stderr


def test_a_process_with_no_launcher_names_its_frames_before_its_files_go(cuda):
    shutil.copy(built("native.cpp", "-g", name="native-g"), "program")
    exports = warplight("env", "-o", "run", env=cuda.env()).stdout
    run("sh", "-ec", f"{exports}\n./program", env=cuda.env())
    Path("program").unlink()
    warplight("env", "--finish", "-o", "run")
    assert Report().logs == [] and gpu_lines() == {marked("launch"): 3}


def test_a_report_holds_no_source_text_and_the_page_no_path_above_the_project():
    Path("private-folder/project").mkdir(parents=True)
    text = """
        import time, gpu
        for _ in range(20):
            time.sleep(0.01); password = "hunter2"
            gpu.launch()
    """
    script(text, "private-folder/project/train.py")
    report = profile(
        PYTHON, "train.py", env=with_gpu(), cwd="private-folder/project", name="../../run"
    )
    warplight("analyze", "--html", "page.html", "run")
    page = Path("page.html").read_text()
    assert "train.py:4" in page and "private-folder" not in page and "site-packages" not in page
    assert "hunter2" not in str(Report().sql("from {stacks}")) + report.stderr + page
