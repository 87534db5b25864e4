"""What the tests of stacks and samples share. The checks here run on every Python."""

import json
import textwrap
from collections import Counter
from pathlib import Path

from harness import PROGRAMS, PYTHON, Cuda, profile, stats, warplight


def with_gpu(**more):
    """The variables with which a script can `import gpu`."""
    paths = {"PYTHONPATH": PROGRAMS / "site-packages", "PYTHONDONTWRITEBYTECODE": 1}
    return Cuda().env() | paths | more


def script(text, name="train.py"):
    """Writes a script, and gives the numbers of its lines by their comments."""
    lines = textwrap.dedent(text).splitlines()
    Path(name).write_text("\n".join(lines) + "\n")
    return {line.split("# ")[1]: number for number, line in enumerate(lines, 1) if "# " in line}


def profiled(*flags, python=PYTHON, env=None, **options):
    return profile(*flags, python, "train.py", env=with_gpu(**(env or {})), **options)


def stacks_by_id(report):
    """By process and id, each stack's frames, outermost first."""
    stacks = {}
    query = "select process, id, parent, kind, file, line, name from {stacks} order by id"
    for process, own, parent, *frame in report.sql(query):
        stacks[process, own] = [*stacks.get((process, parent), []), tuple(frame)]
    return stacks


def call_stacks(report, name="cuLaunchKernel"):
    stacks = stacks_by_id(report)
    calls = [row for row in report.rows("api_calls") if row["name"] == name]
    return [stacks.get((row["process"], row["stack"]), []) for row in calls]


def gpu_lines(*words):
    rows = stats("gpu_line_sum", *(words or ["run"]))
    return {int(row["Line"] or 0): int(row["Instances"]) for row in rows}


def sampled_lines(*words):
    """Nanoseconds by line and state. A thread that waits for a core counts as running."""
    times = Counter()
    for row in stats("cpu_line_sum", *(words or ["run"])):
        state = "running" if row["State"] == "waiting for a core" else row["State"]
        times[int(row["Line"] or 0), state] += int(row["Total Time (ns)"])
    return times


def folded(*words):
    lines = warplight("export", "-t", "folded", "-o", "-", *words).stdout.splitlines()
    return {tuple(line.rsplit(" ", 1)[0].split(";")): int(line.rsplit(" ", 1)[1]) for line in lines}


def findings(*words):
    printed = warplight("analyze", "--json", *(words or ["run"])).stdout
    return {finding["id"]: finding for finding in json.loads(printed)["findings"]}


def check_stacks_equal_pythons_own(python):
    check_own_stacks(profile(python, PROGRAMS / "own_stacks.py", env=with_gpu()))


def check_own_stacks(report):
    expected = json.loads(report.stdout)
    recorded = [
        [list(place) for kind, *place in stack if kind == "python"] for stack in call_stacks(report)
    ]
    assert len(recorded) == len(expected) > 1000
    for found, wanted in zip(recorded, expected, strict=True):
        assert found == wanted, (found, wanted)
    assert report.sql("select distinct name from {stacks} where kind = 'module'") == [("Thing",)]


def check_each_state_is_sampled_at_its_line(python, has_gil=True):
    lines = script("""
        import os, threading, time
        def spin(seconds):
            until = time.monotonic() + seconds
            while time.monotonic() < until: pass  # spin
        def rival():
            until = time.monotonic() + 0.8
            while time.monotonic() < until: pass  # rival
        time.sleep(0.4)  # sleep
        reader, writer = os.pipe()
        if os.fork() == 0:
            time.sleep(0.4)  # child
            os._exit(0)
        os.close(writer)
        os.read(reader, 1)  # read
        thread = threading.Thread(target=rival)
        thread.start()
        spin(0.8)
        thread.join()
    """)
    profiled(python=python)
    times = sampled_lines()
    expected = [("sleep", "blocked (sleep)"), ("child", "blocked (sleep)")]
    # Before 3.11 Python sleeps in `select`.
    if (lines["sleep"], "blocked (poll)") in times:
        expected = [("sleep", "blocked (poll)"), ("child", "blocked (poll)")]
    expected += [("read", "blocked (read from pipe)"), ("spin", "running"), ("rival", "running")]
    for name, state in expected:
        assert times[lines[name], state] > 0.1e9, (name, times)
    waited = sum(times[lines[name], "waiting for the GIL"] for name in ("spin", "rival"))
    assert waited > 0.2e9 if has_gil else waited == 0


def check_exit_beside_launching_daemons(python, runs):
    script("""
        import threading, time, gpu
        def deep(levels):
            return deep(levels - 1) if levels else gpu.launch()
        def forever():
            gpu.attach()
            while True:
                deep(200)
        for _ in range(3):
            threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.05)
    """)
    for _ in range(runs):
        report = profiled("-f", "true", python=python, env={"MALLOC_PERTURB_": 165})
        assert "exited with 0" in report.stderr
