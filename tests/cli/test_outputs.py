"""No command replaces a file that it did not write, unless it is told to."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import WARPLIGHT, contained, run, wait_until, warplight

COMMANDS = {
    "analyze": "analyze run --html out",
    "doctor": "doctor --save out",
    "kernels": "kernels -i run --log-file out",
    "list": "kernels --list-sections --log-file out",
}
USERS_FILES = [
    "<!doctype html>\n<title>My thesis</title>",
    '{"format_version": 1}',
    "ID,Name\n1,x\n",
]


@pytest.fixture
def command(request, cuda):
    cuda.profile("kernel,k,2,1000")
    return lambda **options: warplight(*request.param.split(), env=cuda.env(), **options)


@pytest.mark.parametrize("command", COMMANDS.values(), indirect=True)
def test_a_users_file_is_refused_and_an_earlier_output_is_replaced_with_its_mode(command):
    out = Path("out")
    for text in USERS_FILES:
        out.write_text(text)
        assert "out exists and is not" in command(status=1).stderr and out.read_text() == text
    out.write_text("")
    out.chmod(0o640)
    command()
    out.write_text(out.read_text() + "left over")
    command()
    assert "left over" not in out.read_text() and out.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == ["out", "run.warplight"]


@pytest.mark.parametrize("style", ["", "--csv", "--json"])
@pytest.mark.parametrize(
    "what",
    [
        "-i counted",
        "-i counted --page details",
        "-i counted --page raw",
        "-i run",
        "--list-sets",
        "--list-sections",
        "--list-chips",
        "--list-metrics --chip GH100 --set basic",
    ],
)
def test_kernels_knows_each_of_its_own_results(cuda, what, style):
    Path("queue").touch()
    env = cuda.env() | {"WARPLIGHT_QUEUE_FILE": Path("queue").resolve()}
    if "counted" in what:
        warplight("kernels", "-o", "counted", cuda.workload, "kernel,k,1,1000", env=env)
    elif "run" in what:
        cuda.profile("kernel,k,2,1000")
    for _ in range(2):
        warplight("kernels", *f"{what} {style} --log-file out".split(), env=env)
        assert Path("out").read_text()


def test_kernels_refuses_a_users_file_before_the_run_and_replaces_it_when_forced(cuda):
    Path("train.py").write_text("mine")
    warplight("kernels", "--log-file", "train.py", "touch", "ran", status=125)
    assert os.listdir() == ["train.py"] and Path("train.py").read_text() == "mine"
    warplight("kernels", "-f", "--list-sections", "--log-file", "train.py")
    assert Path("train.py").read_text().startswith("Sections")


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("export -o out.json -f true run", "out.json"),
        ("stats -r nvtx_sum -f csv -o out --force-overwrite true run", "out_nvtx_sum.csv"),
    ],
)
def test_a_forced_replacement_keeps_the_mode_and_the_link(cuda, words, name):
    cuda.profile("push,r pop")
    Path("real").write_text("old")
    Path("real").chmod(0o600)
    Path(name).symlink_to("real")
    warplight(*words.split())
    assert Path(name).is_symlink() and Path("real").stat().st_mode & 0o777 == 0o600
    assert Path("real").read_text() != "old"


def test_a_file_that_is_mounted_on_its_own_can_be_written(cuda):
    cuda.profile("kernel,k,2,1000")
    contained('touch real out; mount --bind real out; "$1" analyze --html out run', WARPLIGHT)
    assert Path("real").read_text().startswith("<!doctype html>")


def test_replacing_a_report_deletes_only_warplights_files(cuda):
    old = cuda.profile("push,old pop kernel,k,1,10")
    names = [
        "notes.txt",
        "kernels/mine.csv",
        "kernels/plots/a.png",
        "runs/1.txt",
        "raw/train.out",
        "ranks/notes.txt",
        "kernels/.notes.draft",
    ]
    for name in names:
        (old.folder / name).parent.mkdir(exist_ok=True)
        (old.folder / name).write_text(name)
    new = cuda.profile("push,new pop", "-f", "true")
    assert (new.counts("ranges"), new.counts("kernels")) == ({"new": 1}, {})
    assert all((new.folder / name).read_text() == name for name in names)


@pytest.mark.parametrize("name", ["out.sqlite", "out.sqlite.gz"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_export_leaves_nothing(cuda, name, number):
    cuda.profile("bench,1000000")
    Path("out").mkdir()
    words = ["env", "--default-signal", WARPLIGHT, "export", "-t", "sqlite", "-o", f"out/{name}"]
    with subprocess.Popen([*words, "run"]) as export:
        wait_until(lambda: run("find", "out", "-type", "f", "-size", "+1k", status=None).stdout)
        export.send_signal(number)
    assert export.returncode == -number and list(Path("out").iterdir()) == []
