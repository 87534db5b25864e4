"""What a release ships, each way of installing it, and the oldest and oddest machines it promises."""

import os
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import PROGRAMS, PYTHON, ROOT, TOOLS, Cuda, Report, run
from sshd import WORK, assert_exact
from stacking import call_stacks, check_own_stacks, with_gpu

DIST = ROOT / "target/dist"
RELEASE_TOOLS = ROOT / "target/release-tools"
NATIVE = platform.machine()
FOREIGN = {"x86_64": "aarch64", "aarch64": "x86_64"}[NATIVE]
QUICK = bool(os.environ.get("WARPLIGHT_QUICK_RELEASE"))
BLOCK = """
import warplight
with warplight.profile() as recording, warplight.range("step"):
    pass
print(recording.report.table("ranges")["name"].to_pylist())
"""


def build(*command):
    """With no limit on its time, unlike `run`."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-5000:]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """Each archive's tree, by machine."""
    build(ROOT / "scripts/dist", *(["--quick"] if QUICK else []))
    folder = tmp_path_factory.mktemp("archives")
    run("sha256sum", "--check", "SHA256SUMS", cwd=DIST)
    for archive in DIST.glob("*.tar.xz"):
        assert QUICK or archive.stat().st_size < 15e6
        with tarfile.open(archive) as contents:
            contents.extractall(folder, filter="data")
    return {
        it: next(folder.glob(f"warplight-*-{it}-unknown-linux-gnu")) for it in (NATIVE, FOREIGN)
    }


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bare(tmp_path):
    """The variables of a user who has nothing installed."""
    return {"HOME": tmp_path, "XDG_CACHE_HOME": None, "VIRTUAL_ENV": None, "LD_LIBRARY_PATH": None}


def sysroot(machine):
    return RELEASE_TOOLS / f"conda/{machine}-conda-linux-gnu/sysroot"


def emulated(*command):
    # qemu looks in the sysroot first, so the program gets glibc 2.17's own loader.
    return [f"qemu-{FOREIGN}", "-L", sysroot(FOREIGN), *command]


def ranges_program(machine):
    zig = [RELEASE_TOOLS / "venv/bin/python", "-m", "ziglang", "cc", "-O1"]
    flags = ["-target", f"{machine}-linux-gnu.2.17", "-isystem", TOOLS / "cuda-13.0/include"]
    cache = ["env", f"XDG_CACHE_HOME={RELEASE_TOOLS}/cache"]
    build(*cache, *zig, *flags, PROGRAMS / "old_glibc.c", "-o", "ranges", "-ldl", "-lpthread")
    return Path("ranges").resolve()


def test_the_native_archive_records_in_a_root_that_has_only_glibc_2_17(unpacked):
    root = Path("root").resolve()
    for name in ["lib64", "proc", "tmp"]:
        (root / name).mkdir(parents=True)
    (root / "lib").symlink_to("lib64")
    for name in [
        "ld-linux*",
        *(f"lib{it}.so.?" for it in ["c", "dl", "m", "pthread", "rt", "util"]),
    ]:
        (library,) = sysroot(NATIVE).glob(f"lib64/{name}")
        shutil.copy(library, root / "lib64")
    assert b"release version 2.17" in (root / "lib64/libc.so.6").read_bytes()
    shutil.copy(unpacked[NATIVE] / "bin/warplight", root)
    shutil.copy(ranges_program(NATIVE), root)

    inside = ["unshare", "--mount", "--pid", "--fork", "--root", root, "--mount-proc"]
    run(*inside, "/warplight", "profile", "-o", "/run", "/ranges", env={"HOME": "/"})
    assert Report("root/run").counts("ranges") == {"main": 100, "thread": 100, "child": 100}
    run(*inside, "/warplight", "export", "-o", "/run.sqlite", "/run", env={"HOME": "/"})


def test_the_foreign_archive_records_under_qemu(unpacked, bare):
    warplight = unpacked[FOREIGN] / "bin/warplight"
    run(*emulated(warplight), "profile", "-o", "run", *emulated(ranges_program(FOREIGN)), env=bare)
    assert Report().counts("ranges") == {"main": 100, "thread": 100, "child": 100}
    stats = ["stats", "-r", "nvtx_sum", "-f", "csv", "run"]
    native = run(unpacked[NATIVE] / "bin/warplight", *stats).stdout
    assert run(*emulated(warplight), *stats).stdout == native


def test_the_arm_archive_reads_pythons_and_native_stacks_under_qemu(unpacked, bare):
    standin = ROOT / "target/standin/13.0-aarch64"
    build("env", "CXX=aarch64-linux-gnu-g++", ROOT / "tests/standin/build", "13.0", standin)
    env = bare | with_gpu(LD_LIBRARY_PATH=f"{standin}/driver:{standin}/cupti")
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    profile = [*qemu, unpacked["aarch64"] / "bin/warplight", "profile", "-f", "true", "-o", "run"]

    python = ROOT / "target/system-tools/python/aarch64/bin/python"
    check_own_stacks(
        Report("run", run(*profile, *qemu, python, PROGRAMS / "own_stacks.py", env=env))
    )

    run(*profile, *qemu, standin / "workload", "kernel,k,1,10", "sync", env=env)
    (stack,) = call_stacks(Report(), "cudaLaunchKernel")
    assert "main" in [name for *_, name in stack] and "runtime_launch" in stack[-1][3]


def test_a_client_of_another_architecture_sends_the_binary_shipped_beside_it(unpacked, host):
    Path("warplight").symlink_to(unpacked[FOREIGN] / "bin/warplight")
    report = host.profile(*WORK, program=emulated("./warplight"))
    assert_exact(report)
    assert f"libexec/warplight-linux-{NATIVE} for gpu ({NATIVE}, glibc 2." in report.stderr
    (sent,) = host.stored("*/warplight")
    assert sent.read_bytes() == (unpacked[NATIVE] / "bin/warplight").read_bytes()


def test_each_shell_completes_from_the_archive(unpacked):
    share = unpacked[NATIVE] / "share"
    bash = f"""source {share}/bash-completion/completions/warplight
        COMP_WORDS=(warplight profile --remote-d) COMP_CWORD=2
        _warplight warplight --remote-d profile; echo "${{COMPREPLY[@]}}" """
    assert run("bash", "-c", bash).stdout == "--remote-dir\n"
    fish = f"source {share}/fish/vendor_completions.d/warplight.fish; complete -C 'warplight '"
    offered = [line.split("\t")[0] for line in run("fish", "-c", fish).stdout.splitlines()]
    assert {"profile", "fetch"} <= set(offered) and "remote-agent" not in offered
    zsh = f"fpath+=({share}/zsh/site-functions); autoload compinit; compinit -uD; "
    zsh += "autoload +X _warplight && echo $_comps[warplight]"
    assert run("zsh", "-fc", zsh).stdout == "_warplight\n"


def test_man_finds_the_page_and_it_has_every_commands_flags(unpacked):
    env = {"MANPATH": unpacked[NATIVE] / "share/man", "MANWIDTH": 200, "LC_ALL": "C"}
    shown = run("man", "--warnings", "warplight", env=env)
    assert shown.stderr == ""
    for text in ["WARPLIGHT PROFILE", "--remote-dir", "--capture-range-end", "--max-events"]:
        assert text in shown.stdout
    assert "remote-agent" not in shown.stdout and "cpuctxsw" not in shown.stdout


@pytest.mark.parametrize(
    ("extra", "library"),
    [("cu12", "cuda_cupti/lib/libcupti.so.12"), ("cu13", "cu13/lib/libcupti.so.13")],
)
def test_the_wheel_runs_the_demo_and_lends_its_cupti_to_any_program(unpacked, bare, extra, library):
    (wheel,) = DIST.glob(f"*manylinux2014_{NATIVE}*.whl")
    run(PYTHON, "-m", "venv", "--without-pip", "tool")
    build(PYTHON, "-m", "pip", "--python", "tool/bin/python", "install", f"{wheel}[{extra}]")
    # As pipx installs it: by a link, and in no environment of the program's.
    Path("warplight").symlink_to("tool/bin/warplight")
    run("./warplight", "demo", "-o", "demo", env=bare)
    assert Report("demo").counts("ranges")["step"] == 20

    # NVIDIA's CUPTI cannot work on the stand-in driver, so the stand-in takes its place.
    (installed,) = Path("tool").glob(f"lib/python*/site-packages/nvidia/{library}")
    cuda = Cuda({"cu12": "12.9", "cu13": "13.0"}[extra])
    shutil.copy(cuda.cupti, installed)
    env = bare | cuda.env(cupti=False)
    done = run("./warplight", "profile", "-o", "run", cuda.workload, *WORK[1:], env=env)
    assert_exact(Report("run", done))


@pytest.mark.parametrize("source", ["wheel", "folder", "git"])
def test_pip_installs_the_package_for_the_oldest_python(unpacked, bare, source, monkeypatch):
    (wheel,) = DIST.glob(f"*manylinux2014_{NATIVE}*.whl")
    commit = run("git", "-C", ROOT, "rev-parse", "@").stdout.strip()
    sources = {"wheel": wheel, "folder": ROOT, "git": f"git+{ROOT.as_uri()}@{commit}"}
    # Unoptimised, and with the dependencies that the last of these has built.
    monkeypatch.setenv("CARGO_TARGET_DIR", str(ROOT / "target/pip-build"))
    monkeypatch.setenv("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
    monkeypatch.setenv("CARGO_PROFILE_RELEASE_LTO", "false")
    run(ROOT / "target/system-tools/python/3.9/bin/python", "-m", "venv", "tool")
    build("tool/bin/python", "-m", "pip", "install", sources[source])
    Path("block.py").write_text(BLOCK)
    assert run("tool/bin/python", "block.py", env=bare).stdout == "['step']\n"


def test_cargo_install_from_git_runs_the_demo(bare):
    # Unoptimised and in the usual target folder, so that it compiles only our own crates.
    quick = ["--debug", "--target-dir", ROOT / "target", "--config", "profile.dev.opt-level=0"]
    source = [
        "--git",
        ROOT.as_uri(),
        "--rev",
        run("git", "-C", ROOT, "rev-parse", "@").stdout.strip(),
    ]
    fingerprints = ROOT / "target/debug/.fingerprint"
    before = set(fingerprints.glob("warplight*"))
    try:
        build("cargo", "install", "--locked", *source, "--root", "cargo", *quick, "warplight")
    finally:
        # Cargo holds that a checkout never changes, and would use these crates for the next revision.
        for fingerprint in set(fingerprints.glob("warplight*")) - before:
            shutil.rmtree(fingerprint)
        # It has taken the place of target/debug/warplight.
        build("cargo", "build", "--locked", "--manifest-path", ROOT / "Cargo.toml")
    run("cargo/bin/warplight", "demo", "-o", "demo", env=bare)
    assert Report("demo").counts("ranges")["step"] == 20


def test_the_mac_client_compiles_and_links():
    build(ROOT / "scripts/dist", "--check")
