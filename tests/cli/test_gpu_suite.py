"""The machinery of tests/gpu, on the stand-ins, with no nvcc and no PyTorch."""

import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import PYTHON, ROOT, WARPLIGHT, environment, run, wait_until

sys.path.append(str(ROOT / "tests/gpu"))

from gpu_suite import archive
from gpu_suite.cases import CASES
from gpu_suite.errors import CaseError
from gpu_suite.results import Result, Verdict
from gpu_suite.rig import Rig
from gpu_suite.rounds import Estimate, estimate
from gpu_suite.timeline import read_timeline
from gpu_suite.training import judge

SUITE = ROOT / "tests/gpu/run"
ARCHIVE = Path("out/gpu-results.tar.gz")


def script(name, body):
    path = Path("bin", name).resolve()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def wrapped_warplight(before):
    """A warplight that runs these shell lines first. They find the test's folder in $HERE."""
    return script("warplight", f'{before}\nexec {shlex.quote(str(WARPLIGHT))} "$@"')


def hangs_in_demo():
    return wrapped_warplight('[ "$1" = demo ] && echo $$ >"$HERE/pid" && exec sleep 100')


@pytest.fixture
def env(cuda):
    """A machine whose nvcc builds nothing, whatever this one has installed."""
    script("nvcc", "echo 'no compiler here' >&2; exit 1")
    Path("tmp").mkdir()
    return cuda.env() | {
        "PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}",
        "CUDA_HOME": Path.cwd(),
        "PYTHON": PYTHON,
        "VIRTUAL_ENV": None,
        "TMPDIR": Path("tmp").resolve(),
        "HERE": Path.cwd(),
    }


def command(*flags, binary=WARPLIGHT):
    return [SUITE, "--warplight", binary, "--out", "out", *flags]


def unpacked():
    with tarfile.open(ARCHIVE) as packed:
        return {
            member.name.removeprefix("gpu-results/"): packed.extractfile(member).read()
            for member in packed
        }


def cases():
    return {case["name"]: case for case in json.loads(unpacked()["results.json"])["cases"]}


def verdicts():
    return {name: case["verdict"] for name, case in cases().items()}


def has_ended(pid_file):
    return not Path("/proc", Path(pid_file).read_text().strip()).exists()


def test_a_run_leaves_its_results_and_one_archive_with_logs_and_fixtures(env):
    done = run(*command("--only", "doctor", "demo"), env=env)
    assert "2 passed" in done.stdout
    assert sorted(os.listdir("out")) == ["gpu-results.tar.gz", "results.json", "results.md"]
    assert verdicts() == {"doctor": "passed", "demo": "passed"}
    files = unpacked()
    assert files["results.md"] == Path("out/results.md").read_bytes()
    assert b"Stand-in GPU (9.0" in files["results.md"]
    assert b" demo -o demo\n" in files["logs/demo.log"]
    assert json.loads(files["fixtures/doctor.facts"])
    assert not [name for name in files if name.startswith("failed/")]
    assert os.listdir("tmp") == []


def test_a_failed_case_brings_back_a_report_that_opens_and_the_next_case_still_runs(env):
    silent = {"STANDIN_SILENT": 1, "STANDIN_COMPUTE_CAPABILITY": "6.0"}
    done = run(*command("--only", "demo", "jax"), env=env | silent, status=1)
    assert "FAILED: demo: no kernel was recorded" in done.stdout
    assert verdicts() == {"demo": "failed", "jax": "not possible here"}
    run("tar", "xzf", ARCHIVE)
    report = "gpu-results/failed/demo/demo.warplight"
    assert "cuLaunchKernel" in run(WARPLIGHT, "stats", "-r", "cuda_api_sum", report).stdout


def test_what_the_machine_lacks_is_listed_with_its_reason_and_is_no_pass(env):
    done = run(*command("--only", "peer-copies", "jax", "cupy"), env=env)
    assert "NOT POSSIBLE HERE: peer-copies: it needs a second GPU" in done.stdout
    assert "NOT POSSIBLE HERE: jax: JAX with its CUDA plugin is not installed" in done.stdout
    assert "NOT POSSIBLE HERE: cupy: cupy is not installed" in done.stdout
    assert "\n3 not possible here\n" in done.stdout


def refusing_probe():
    """Gives the machine CUPTI's headers, and an nvcc whose every program is refused the counters."""
    for name in ("include/cupti.h", "include/cupti_range_profiler.h", "lib/libcupti.so.1"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    script("refused", "echo 'Enable: CUPTI_ERROR_INSUFFICIENT_PRIVILEGES (35)' >&2; exit 1")
    script("nvcc", 'for last; do :; done; [ "$1" = --version ] || cp "$HERE/bin/refused" "$last"')


def doctor_that_says(counters):
    lines = f"echo 'Tracing  yes: it does'; echo 'Counters  {counters}'"
    return wrapped_warplight(f'if [ "$1" = doctor ]; then {lines}; exit; fi')


@pytest.mark.parametrize("counters", ["no: for administrators only", "unknown: in a sandbox"])
def test_counter_cases_are_not_possible_where_counters_are_refused(env, counters):
    refusing_probe()
    binary = doctor_that_says(counters)
    run(*command("--only", "counters-known", "counters-pytorch", binary=binary), env=env)
    assert set(verdicts().values()) == {"not possible here"}
    reason = cases()["counters-known"]["reason"]
    assert "INSUFFICIENT_PRIVILEGES" in reason and counters in reason


def test_a_refusal_that_doctor_denies_is_a_failure(env):
    refusing_probe()
    binary = doctor_that_says("yes: it may")
    flags = ("--only", "counters-access", "counters-replay")
    run(*command(*flags, binary=binary), env=env, status=1)
    assert verdicts() == {"counters-access": "failed", "counters-replay": "failed"}


def test_later_cases_are_told_where_cupti_is_if_only_that_makes_tracing_work(env):
    refusing_probe()
    binary = wrapped_warplight(
        """case "$*" in
        doctor*--cupti*) exit;;
        doctor*) echo 'Tracing  no: no CUPTI'; echo 'Counters  no: no CUPTI'; exit 1;;
        demo*) echo "$WARPLIGHT_CUPTI" >"$HERE/seen"; unset WARPLIGHT_CUPTI;;
        esac"""
    )
    run(*command("--only", "doctor", "demo", binary=binary), env=env, status=1)
    assert verdicts() == {"doctor": "failed", "demo": "passed"}
    assert Path("seen").read_text() == f"{Path('lib/libcupti.so.1').resolve()}\n"


def test_a_missing_compiler_or_pytorch_is_a_failure_that_says_so(env):
    run(*command("--only", "cuda-cpp", "pytorch"), env=env, status=1)
    assert "no compiler here" in cases()["cuda-cpp"]["failures"][0]
    assert "torch is missing" in cases()["pytorch"]["failures"][0]


def test_a_program_that_fails_by_itself_is_told_from_a_fault_of_warplight(env):
    refusing_probe()
    run(*command("--only", "capture-range"), env=env, status=1)
    assert "fails without warplight too" in cases()["capture-range"]["failures"][0]


def test_builds_run_together_and_beside_the_cases_that_need_none(env):
    script("nvcc", '[ "$1" = --version ] && exit; echo $$ >"$HERE/build-$$"; exec sleep 100')
    run(*command("--only", "demo"), env=env)
    builds = list(Path().glob("build-*"))
    assert len(builds) > 1 and all(has_ended(build) for build in builds)


def test_a_case_that_hangs_ends_at_its_own_limit_and_the_next_one_runs():
    no_deadline = SimpleNamespace(check=lambda: None)
    rig = Rig(WARPLIGHT, Path.cwd(), no_deadline)
    with pytest.raises(CaseError, match="still running at the case's limit"), rig.case("a", 0.5):
        rig.run(["sh", "-c", "echo $$ >pid; exec sleep 100"])
    assert has_ended("cases/a/pid")
    with rig.case("b", 30):
        assert rig.run(["echo", '{"ran": true}']).facts == {"ran": True}


def test_the_time_limit_ends_a_hung_case_and_the_archive_is_still_written(env):
    began = time.monotonic()
    flags = ("--only", "demo", "jax", "--minutes", "0.4")
    done = run(*command(*flags, binary=hangs_in_demo()), env=env, status=1)
    assert time.monotonic() - began < 0.4 * 60
    assert verdicts() == {"demo": "not finished", "jax": "not run"}
    assert "NOT RUN: jax: the suite's time was used up" in done.stdout
    assert b"(sleep): state S" in unpacked()["logs/demo.log"]
    assert has_ended("pid")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_ends_the_run_and_the_archive_is_still_written(env, number):
    words = command("--only", "demo", "jax", binary=hangs_in_demo())
    with subprocess.Popen(words, env=environment(env), stdout=subprocess.PIPE) as suite:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        # Whoever read the output may be gone too.
        suite.stdout.close()
        suite.send_signal(number)
        assert suite.wait(20) == 1
    assert verdicts() == {"demo": "not finished", "jax": "not run"}
    assert number.name in cases()["demo"]["reason"]
    assert has_ended("pid")


def test_commands_get_a_queue_of_their_own_and_the_chosen_python_on_their_path(env):
    seen = '{ echo "$WARPLIGHT_QUEUE_FILE"; command -v python3; } >"$HERE/seen"'
    binary = wrapped_warplight(f'[ -f "$WARPLIGHT_QUEUE_FILE" ] && {seen}')
    run(*command("--only", "demo", binary=binary), env=env | {"WARPLIGHT_QUEUE_FILE": SUITE})
    queue, python = Path("seen").read_text().splitlines()
    assert Path(queue).is_relative_to(Path("tmp").resolve())
    assert Path(python).parent == PYTHON.parent


@pytest.mark.parametrize("flags", ["--minutes 0", "--minutes nan", "--only x", "--warplight x"])
def test_bad_flags_are_refused_before_anything_runs(env, flags):
    run(*command(*flags.split()), env=env, status=2)
    assert not Path("out").exists()


def test_the_archive_keeps_to_its_size_and_names_what_it_left_out(monkeypatch):
    monkeypatch.setattr(archive, "MAX_PACKED_BYTES", 100_000)
    sizes = {"small": 30_000, "large": 90_000}
    for name, size in sizes.items():
        report = Path(name, "run.warplight")
        (report / "processes").mkdir(parents=True)
        (report / "processes/1.json").write_text("{}")
        (report / "table").write_bytes(random.Random(size).randbytes(size))
    Path("out").mkdir()
    archive.write_archive(Path("out"), [], [], [Path("large"), Path("small")])
    assert ARCHIVE.stat().st_size < 100_000
    assert sorted(unpacked()) == [
        "failed/large/run.warplight/processes/1.json",
        "failed/small/run.warplight/processes/1.json",
        "failed/small/run.warplight/table",
        "left-out.txt",
    ]
    assert unpacked()["left-out.txt"].startswith(b"failed/large/run.warplight: ")


def test_the_timeline_has_the_reports_own_times_threads_and_launch_calls(cuda):
    report = cuda.profile("push,step kernel,k,2,5000 sync pop", "--export", "sqlite")
    timeline = read_timeline(Path("run.sqlite"))
    (step,) = timeline.ranges
    (row,) = report.rows("ranges")
    assert (step.name, step.start_ns, step.thread) == ("step", row["start_ns"], row["thread"])
    kernels = timeline.launched_between(step.start_ns, step.end_ns)
    assert [it.start_ns for it in kernels] == [row["start_ns"] for row in report.rows("kernels")]
    assert {(it.call.name, it.call.thread) for it in kernels} == {("cudaLaunchKernel", step.thread)}


def test_a_median_has_the_interval_of_the_sign_test():
    # Tables of the sign test give the 6th and 15th of 20 values at 95%.
    assert estimate(range(20, 0, -1)) == Estimate(10.5, 6, 15)


@pytest.mark.parametrize(
    ("low", "high", "control", "expected"),
    [
        (0.002, 0.006, 0.001, Verdict.PASSED),
        (0.002, 0.012, 0.001, Verdict.UNDECIDED),
        (0.002, 0.006, -0.005, Verdict.UNDECIDED),
        (0.012, 0.016, 0.005, Verdict.UNDECIDED),
        (0.012, 0.016, 0.001, Verdict.FAILED),
    ],
)
def test_noise_neither_passes_nor_fails_a_target(low, high, control, expected):
    result = Result("case", "question", Verdict.PASSED)
    added = Estimate((low + high) / 2, low, high)
    judge(result, "it adds", added, Estimate(control, control, control), target=0.01)
    assert (Verdict.FAILED if result.failures else result.verdict) is expected


def test_the_manual_has_every_case():
    manual = (ROOT / "tests/gpu/README.md").read_text()
    assert [case.name for case in CASES if f"`{case.name}`" not in manual] == []
