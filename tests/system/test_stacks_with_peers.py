"""Stacks and samples on every Python, in real PyTorch and Docker, and beside py-spy and pprof."""

import re
import sysconfig
from collections import Counter
from pathlib import Path

import pytest
from harness import PROGRAMS, ROOT, Report, built, run, stats, warplight
from stacking import (
    check_each_state_is_sampled_at_its_line,
    check_exit_beside_launching_daemons,
    check_stacks_equal_pythons_own,
    findings,
    folded,
    gpu_lines,
    profiled,
    sampled_lines,
    script,
)

PYTHONS = ROOT / "target/system-tools/python"
TORCH = ROOT / "target/system-tools/torch/bin"
# The columns of `layout.rs`. conda-forge has no 3.15t, whose headers are those of 3.15.
LAYOUTS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15", "3.15t"]
every_python = pytest.mark.parametrize("version", LAYOUTS[:-1])


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("version", LAYOUTS)
def test_the_offsets_are_those_of_the_headers(version):
    (headers,) = (PYTHONS / version.replace("15t", "15")).glob("include/python3*")
    flags = [f"-I{headers}/{inside}" for inside in ("", "internal", "internal/mimalloc")]
    flags += ["-DPy_GIL_DISABLED=1"] if version.endswith("t") else []
    run("cc", *flags, ROOT / "crates/stacks/tests/programs/layout.c", "-o", "layout")
    source = (ROOT / "crates/stacks/src/python/layout.rs").read_text()
    rows = re.findall(r"^    (\w+):((?: +\w+){10});$", source, re.MULTILINE)
    ours = {name: cells.split()[LAYOUTS.index(version)] for name, cells in rows}
    theirs = dict(line.split() for line in run("./layout").stdout.splitlines())
    assert {name: cell for name, cell in ours.items() if cell != "NO"} == theirs


@every_python
def test_stacks_equal_pythons_own(version):
    check_stacks_equal_pythons_own(PYTHONS / version / "bin/python")


@every_python
def test_each_state_is_sampled_at_its_line(version):
    python = PYTHONS / version / "bin/python"
    check_each_state_is_sampled_at_its_line(python, has_gil=not version.endswith("t"))


def test_debians_static_python_is_sampled():
    check_each_state_is_sampled_at_its_line("/usr/bin/python3")


@every_python
def test_python_exits_safely_while_daemon_threads_launch(version):
    check_exit_beside_launching_daemons(PYTHONS / version / "bin/python", runs=5)


LOADER = """
    import time, torch, gpu
    def burn(seconds):
        until = time.thread_time() + seconds
        while time.thread_time() < until: pass
    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 60
        def __getitem__(self, index):
            burn(0.03)  # decode
            burn(0.01)  # resize
            return torch.zeros(3)
    for batch in torch.utils.data.DataLoader(Images(), num_workers=1):  # load
        gpu.copy()
        gpu.launch(count=20)
"""


def share_of_decoding(stacks, lines):
    times = Counter()
    for frames, time in stacks:
        for name in ("decode", "resize"):
            times[name] += time * any(it.endswith(f"train.py:{lines[name]})") for it in frames)
    return times["decode"] / times.total()


def test_pytorchs_loader_is_named_and_its_workers_agree_with_py_spy():
    lines = script(LOADER)
    spy = [TORCH / "py-spy", "record", "-s", "--nonblocking", "-f", "raw", "-o", "spied"]
    report = profiled(*spy, "--", python=TORCH / "python", status=None)
    assert f"a step in train.py:{lines['load']} (the loader's" in " ".join(report.stderr.split())
    assert findings()["starved-loader"]["source"][0]["line"] == lines["load"]
    spied = [line.rsplit(" ", 1) for line in Path("spied").read_text().splitlines()]
    theirs = share_of_decoding([(it.split(";"), int(count)) for it, count in spied], lines)
    ours = share_of_decoding(folded("--weight", "wall", "run").items(), lines)
    assert ours == pytest.approx(0.75, abs=0.1) and ours == pytest.approx(theirs, abs=0.15)


def test_pytorchs_stacks_name_its_modules_operators_and_backward_nodes():
    lines = script("""
        import ctypes, torch, gpu
        model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU())
        batch = torch.ones(4, 16)
        hook = ctypes.CDLL(None).launch_at_allocations
        hook(ctypes.c_void_p(int(gpu.kernels["scale"])))
        loss = model(batch).sum()  # forward
        loss.backward()  # backward
        hook(None)
        gpu.wait()
    """)
    hook = built(str(Path(__file__).parent / "programs/allocating.c"), "-shared", "-fPIC")
    profiled("env", f"LD_PRELOAD={hook}", python=TORCH / "python")
    assert set(gpu_lines()) == set(lines.values())
    stacks = [set(frames) for frames in folded("run")]
    for wanted in [{"Linear", "aten::addmm"}, {"ReLU", "aten::relu"}, {"AddmmBackward0"}]:
        assert any(wanted <= frames for frames in stacks), wanted
    assert "aten::addmm" in [row["Name"] for row in stats("op_sum", "run")]


def test_gos_pprof_reads_the_export():
    lines = script("import gpu\ngpu.launch(count=50)  # launch\ngpu.wait()")
    profiled()
    warplight("export", "-t", "pprof", "--weight", "gpu", "run")
    top = run("go", "tool", "pprof", "-top", "-lines", "-unit=us", "run.pprof").stdout
    assert "Type: gpu" in top and re.search(r"1000us +100% +100% +1000us +100% +scale", top)
    assert re.search(rf"1000us +100% .*train.py:{lines['launch']}", top)


WAITING = """
    import select, gpu
    gpu.launch(count=3)  # launch
    gpu.wait()
    select.select([], [], [], 0.6)  # wait
"""


def with_python(docker):
    """The start of a `docker run` with Docker's default profile, in which `python` can launch."""
    libraries = f"/lib/{sysconfig.get_config_var('MULTIARCH')}"
    mounts = {PYTHONS / "3.12": "/python", PROGRAMS / "site-packages": "/site-packages"}
    mounts |= {libraries: libraries, Path.cwd(): "/work", docker.bed.warplight: "/bin/warplight"}
    flags = [f"-v{source}:{target}" for source, target in mounts.items()]
    flags += ["-ePYTHONPATH=/site-packages", "-ePYTHONDONTWRITEBYTECODE=1", "-eHOME=/tmp"]
    return ["docker", "run", "--rm", "--network=none", "-w/work", *flags]


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_default_container_has_stacks_and_samples_as_another_user(docker, is_inside):
    lines = script(WAITING)
    start = [*with_python(docker), "-u4321", docker.image()]
    if is_inside:
        Path.cwd().chmod(0o777)
        docker.run(*start, "warplight", "profile", "-o", "run", "/python/bin/python", "train.py")
    else:
        docker.profile(*start, "/python/bin/python", "train.py")
    assert gpu_lines() == {lines["launch"]: 3}
    assert 0.4e9 < sampled_lines()[lines["wait"], "blocked (poll)"] < 0.9e9


def test_a_containers_native_frames_are_named_though_its_files_are_gone(docker):
    start = ["docker", "run", "--rm", "--network=none", docker.image()]
    docker.profile(
        *start,
        "sh",
        "-c",
        "mkdir /opt; cat /bin/workload >/opt/w; chmod +x /opt/w; /opt/w kernel,k,3,10 sync",
    )
    (row,) = stats("gpu_line_sum", "run")
    assert row["Function"].endswith("runtime_launch") and row["File"].endswith("cuda.cpp")


def test_a_containers_cpu_quota_is_named_as_the_cause(docker):
    lines = script("""
        import gpu
        for _ in range(30):
            sum(range(1_000_000))  # prepare
            gpu.copy()
            gpu.launch(count=3)
    """)
    docker.profile(
        *with_python(docker), "--cpus=0.25", docker.image(), "/python/bin/python", "train.py"
    )
    assert Report().sql("select distinct quota_cores from {throttling}") == [(0.25,)]
    finding = findings()["too-few-cores"]
    assert "throttled" in finding["title"] and finding["source"][0]["line"] == lines["prepare"]
