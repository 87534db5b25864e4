"""Flags, outputs, exit statuses and the library's place."""

import shlex
import signal
import socket
from pathlib import Path

import pytest
from harness import (
    WARPLIGHT,
    Report,
    built,
    contained,
    profile,
    run,
    start,
    stats,
    wait_until,
    warplight,
)

SCRIPTS = {
    "-o report.nsys-rep --trace-fork-before-exec=true --cuda-graph-trace=node": "report",
    "--trace-fork-before-exec=true --cuda-graph-trace=node --capture-range=cudaProfilerApi"
    " --capture-range-end repeat": "report1",
    "-o trace -f true -t cuda,nvtx,python-gil -c cudaProfilerApi --cuda-graph-trace node"
    " -e A=1,B=1": "trace",
    "-s none -t nvtx,cuda -o out --force-overwrite true --capture-range=cudaProfilerApi"
    " --capture-range-end=stop": "out",
    "-t cuda,cudnn,cublas,nvtx -o worker_process_%p --cudabacktrace=all"
    " --stop-on-exit=true": "worker_process_[0-9]*",
    "--trace=mpi,cuda,nvtx -o jacobi.%q{OMPI_COMM_WORLD_RANK} --stats=true": "jacobi.3",
}


@pytest.mark.parametrize("flags", SCRIPTS)
def test_flags_from_real_scripts_run_unchanged(cuda, flags):
    ops = ["profiler-start", "push,r", "kernel,k,2,10", "pop"]
    env = cuda.env() | {"OMPI_COMM_WORLD_RANK": 3}
    done = warplight("profile", *flags.split(), cuda.workload, *ops, env=env)
    (folder,) = Path().glob(f"{SCRIPTS[flags]}.warplight")
    report = Report(folder.stem)
    assert (report.counts("kernels"), report.counts("ranges")) == ({"k": 2}, {"r": 1})
    assert ("cuda_gpu_kern_sum" in done.stdout) if "--stats" in flags else done.stdout == ""


def test_a_server_line_with_a_long_delay_runs_unchanged():
    flags = "--trace-fork-before-exec=true --cuda-graph-trace=node -o sglang.out --delay 60"
    warplight("profile", *flags.split(), "--duration", "70", "true")
    assert stats("nvtx_sum", "sglang.out") == []


def test_flags_that_we_only_parse_get_one_line_each():
    flags = """-b lbr --cpuctxsw=process-tree -x false -w false --cuda-event-trace=true --osrt-threshold 9
        --gpu-metrics-device=0 --gpu-metrics-devices=all --nic-metrics=true --sampling-period=9"""
    assert profile(*flags.split(), "true").stderr.count("warplight: ignoring --") == 8


def test_an_unknown_flag_gets_a_suggestion_and_runs_nothing():
    done = warplight("profile", "--capture-rang=nvtx", "touch", "ran", status=125)
    assert "--capture-range" in done.stderr and list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-c nvtx", "-p RANGE"),
        ("-t nvtx --require cuda", "never be met"),
        ("-t cdua", "cuda"),
        ("-d soon", "expected a time, such as 30"),
        ("-o a%z", "% must be followed"),
        ("-o %q{NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE, which is not set"),
        ("-o missing/run", "create its folder"),
        ("-o /proc/run", "cannot write"),
        ("-o ..", "no name"),
    ],
)
def test_bad_flags_are_refused_before_the_program_starts(flags, message):
    assert message in warplight("profile", *flags.split(), "touch", "ran", status=125).stderr
    assert list(Path().iterdir()) == []


def test_output_patterns_and_the_first_free_number():
    pid = warplight("profile", "-o", "%h-%p-100%%", "sh", "-c", "echo $$").stdout.strip()
    for _ in range(2):
        warplight("profile", "true")
    names = {f"{socket.gethostname()}-{pid}-100%", "report1", "report2"}
    assert {path.stem for path in Path().iterdir()} == names


def test_an_existing_report_is_replaced_only_on_request_and_users_files_stay(cuda):
    old = cuda.profile("push,old pop")
    (old.folder / "notes.txt").write_text("mine")
    assert "-f true" in profile("touch", "ran", status=125).stderr and not Path("ran").exists()
    profile("-f", "true", "no-such-command", status=127)
    assert old.counts("ranges") == {"old": 1}
    assert cuda.profile("push,new pop", "-f", "true").counts("ranges") == {"new": 1}
    assert (old.folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "path", ["run.warplight", "run.warplight/processes/a.json", "run.warplight/raw/a.log"]
)
def test_force_never_replaces_what_is_not_a_report(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("{}")
    assert "not a warplight report" in profile("-f", "true", "touch", "ran", status=125).stderr
    assert Path(path).read_text() == "{}" and not Path("ran").exists()


def test_force_never_replaces_a_report_that_is_being_recorded():
    first = start("profile", "-o", "run", "sh", "-c", "touch ready; read line", stdin=-1)
    wait_until(Path("ready").exists)
    assert "being recorded" in profile("-f", "true", "true", status=125).stderr
    first.communicate("\n")
    assert first.returncode == 0


def test_the_exit_status_is_the_commands():
    Path("text").write_text("")
    for number, (command, status) in enumerate(
        [("sh -c 'exit 42'", 42), ("sh -c 'kill -USR1 $$'", -signal.SIGUSR1)]
    ):
        profile(*shlex.split(command), name=f"run{number}", status=status)
    assert "command not found" in profile("no-such-command", status=127).stderr
    assert "cannot execute" in profile("./text", status=126).stderr
    assert not Report().folder.exists()


def test_arguments_streams_and_variables_reach_the_program_untouched():
    script = 'cat; printf "<%s>" "$@" "$A" "$GPUS"; echo err >&2'
    words = ["-o", "--help", "a b", "$(x)", "", "--"]
    done = profile("-e", "A=x=y,GPUS=0,1", "sh", "-c", script, "sh", *words, input="in\n")
    assert done.stdout == "in\n<-o><--help><a b><$(x)><><--><x=y><0,1>"
    assert done.stderr.startswith("err\n")


def test_another_tools_injection_is_pointed_out():
    assert "already set" in profile("true", env={"CUDA_INJECTION64_PATH": "/other.so"}).stderr


def test_a_full_disk_drops_and_counts_and_leaves_the_program_some_room(log_mode):
    script = """mkdir small; mount -t tmpfs -o size=4m none small
        "$1" profile -o small/run sh -c "$2 ranges r 1000000 print; echo saved > small/checkpoint"
        cp -r small/* ."""
    done = contained(script, WARPLIGHT, built("unruly.c"))
    assert (
        done.stdout == "the program's own output\n" and Path("checkpoint").read_text() == "saved\n"
    )
    assert "[disk-full]" in done.stderr and "complete up to" in done.stderr
    ((finished, unfinished),) = Report().sql(
        "select count_if(not unfinished), count_if(unfinished) from {ranges}"
    )
    assert 2 * finished + unfinished + Report().process["losses"]["log_dropped"] == 2_000_000


def test_a_disk_with_no_room_at_all_still_runs_the_program():
    script = """mkdir small; mount -t tmpfs -o size=64k none small; cat /dev/zero > small/fill || true
        "$1" profile -o small/run "$2" ranges r 10 print"""
    done = contained(script, WARPLIGHT, built("unruly.c"))
    assert done.stdout == "the program's own output\n" and "[disk-full]" in done.stderr


@pytest.mark.parametrize("blocks", [0, 1, 200])
@pytest.mark.parametrize("cached", [True, False])
def test_a_file_size_limit_never_kills_the_program(log_mode, blocks, cached):
    env = {"HOME": Path.cwd()}
    if cached:
        profile("true", name="first", env=env)
    script = f'ulimit -f {blocks}; exec "$0" profile -o run "$1" ranges r 100000 print'
    done = run("sh", "-c", script, WARPLIGHT, built("unruly.c"), env=env)
    assert done.stdout == "the program's own output\n" and "[file-size-limit]" in done.stderr


@pytest.mark.parametrize(("mount", "named"), [("noexec", "noexec"), ("ro", "Read-only")])
def test_no_home_and_an_unusable_temporary_folder_are_named_and_survived(mount, named):
    script = f"""mkdir t; mount -t tmpfs -o {mount} none t
        TMPDIR=$PWD/t "$1" profile -o run "$2" ranges r 3"""
    done = contained(script, WARPLIGHT, built("unruly.c"), env={"HOME": None})
    assert "no home folder" in done.stderr and named in done.stderr
    assert Report().counts("ranges") == {"r": 3} and not list(Report().folder.rglob("*.so"))


def test_with_noexec_everywhere_the_library_is_loaded_from_memory():
    script = """mkdir t; mount -t tmpfs -o noexec none t
        HOME=$PWD/t TMPDIR=$PWD/t "$1" profile -o t/run "$2" ranges r 3; cp -r t/run.warplight ."""
    assert "/fd/" in contained(script, WARPLIGHT, built("unruly.c")).stderr
    assert Report().counts("ranges") == {"r": 3}


@pytest.mark.parametrize("damage", ["short", "long", "last byte"])
def test_a_damaged_copy_of_the_library_in_the_cache_is_replaced(damage):
    env = {"XDG_CACHE_HOME": Path.cwd()}
    profile("true", name="first", env=env)
    (library,) = Path("warplight").glob("*.so")
    sound = library.read_bytes()
    flipped = sound[:-1] + bytes([sound[-1] ^ 1])
    library.write_bytes({"short": sound[:5000], "long": sound + b"x", "last byte": flipped}[damage])
    assert profile(built("unruly.c"), "ranges", "r", 3, env=env).counts("ranges") == {"r": 3}
    assert library.read_bytes() == sound


def test_the_demo_fakes_no_gpu_row_and_runs_kernels_where_it_can(cuda):
    without = Report("a", warplight("demo", "-o", "a", env={"CUDA_VISIBLE_DEVICES": ""}))
    assert "found no GPU" in without.stderr and without.counts("kernels") == {}
    assert without.counts("ranges")["step"] == 20
    warplight("demo", "-o", "b", "--require", "cuda", env=cuda.env())
    assert Report("b").counts("kernels") == {"smooth": 200, "cool": 200}


def test_children_inherited_from_the_shell_are_neither_awaited_nor_killed():
    script = """(sleep 1; echo alive > other) &
        exec "$0" profile -o run -d 0.3 sleep 60 > >(cat) 2> >(cat > said)"""
    run("bash", "-c", script, WARPLIGHT, status=-signal.SIGTERM)
    wait_until(lambda: Path("other").exists() and "The report is" in Path("said").read_text())


def test_an_unmet_requirement_of_nvtx_is_named():
    assert "`--require nvtx` is not met" in profile("--require", "nvtx", "true", status=125).stderr
