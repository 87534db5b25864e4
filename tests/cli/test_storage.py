"""Logs leave the job its disk, and lose as little on any file system as on ext4."""

import os
from pathlib import Path

import pytest
from harness import (
    PROGRAMS,
    PYTHON,
    WARPLIGHT,
    Report,
    built,
    contained,
    profile,
    run,
    stats,
    wait_until,
    warplight,
)
from jobs import finish, launch
from living import appears, is_dead, now, snapshot, stop

ON_RAMFS = "mkdir m; mount -t ramfs none m; "


def tails_of(report):
    ids = [process["id"] for process in report.processes]
    roots = [Path(root, f"warplight-local-{os.geteuid()}") for root in ("/dev/shm", "/tmp")]
    return [path for root in roots for it in ids for path in root.rglob(f"{it}*")]


@pytest.mark.parametrize("processes", [1, 8])
def test_any_number_of_processes_leave_room_for_a_checkpoint(processes, log_mode):
    job = f"""for n in $(seq {processes}); do $2 ranges r {16_000_000 // processes} & done; wait
        stat -f -c '%a*%S' small; head -c 20000000 /dev/zero > small/checkpoint"""
    Path("job").write_text(job)
    script = """mkdir small; mount -t tmpfs -o size=200m none small
        "$1" profile -o small/run sh -e job "$1" "$2" """
    done = contained(script, WARPLIGHT, built("unruly.c"))
    blocks, size = map(int, done.stdout.split("*"))
    assert 95e6 < blocks * size < 120e6 and "[disk-full]" in done.stderr


def test_jobs_that_follow_each_other_leave_a_quarter_of_a_small_disk():
    script = """mkdir small; mount -t tmpfs -o size=40m none small
        for n in 1 2 3 4; do
            "$1" profile -o small/$n sh -c "$2 ranges r 3000000; touch $n; until [ -e end ]; do sleep 0.1; done" &
            until [ -e $n ]; do sleep 0.1; done
        done
        stat -f -c '%a*%S' small; touch end; wait"""
    blocks, size = map(int, contained(script, WARPLIGHT, built("unruly.c")).stdout.split("*"))
    assert blocks * size > 9e6


def test_a_flight_recorder_that_the_disk_holds_back_says_so():
    script = """mkdir small; mount -t tmpfs -o size=8m none small
        "$1" profile -o small/run --keep-last 30s "$2" ranges r 1000000"""
    assert (
        "kept less than `--keep-last` asks for"
        in contained(script, WARPLIGHT, built("unruly.c")).stderr
    )


def test_a_log_that_has_stopped_counts_its_losses_after_a_kill(cuda, log_mode):
    script = """mkdir small; mount -t tmpfs -o size=4m none small
        "$1" profile -o small/run "$2" repeat,500000 push,r pop join die,_exit; cp -r small/* ."""
    contained(script, WARPLIGHT, cuda.workload, env=cuda.env())
    assert Report().process["losses"]["log_dropped"] > 500_000


def test_a_small_shared_memory_is_left_to_the_program(cuda):
    script = (
        ON_RAMFS
        + """mount -t tmpfs -o size=64m none /dev/shm
        "$1" profile -o m/run sh -c "$2 push,r pop die,kill; du -s /dev/shm"; cp -r m/* ."""
    )
    done = contained(script, WARPLIGHT, cuda.workload, env=cuda.env())
    assert done.stdout.split()[0] == "0" and Report().counts("ranges") == {"r": 1}


def test_snapshots_of_slow_ranges_leave_the_program_its_disk(cuda):
    ops = "repeat,12 repeat,300000 push,r pop join push,step sleep,300 pop join"
    script = f"""mkdir small; mount -t tmpfs -o size=12m none small
        "$1" profile -o small/run --keep-last 3MB --snapshot-on 'step>100ms' --snapshot-interval 0s "$2" {ops}
        head -c 5000000 /dev/zero > small/checkpoint"""
    assert (
        "the disk is too full" in contained(script, WARPLIGHT, cuda.workload, env=cuda.env()).stderr
    )


def test_an_overlay_that_hides_its_upper_layer_maps_nothing_of_the_report():
    script = """mkdir t m; mount -t tmpfs none t; mkdir t/low t/up t/work
        mount -t overlay -o lowerdir=t/low,upperdir=t/up,workdir=t/work none m
        "$1" profile -o m/run -d 60 "$2" -c "$3"; cp -r m/* ."""
    program = "import nvtx; nvtx.mark('m'); print(open('/proc/self/maps').read())"
    done = contained(script, WARPLIGHT, PYTHON, program)
    shared = [line for line in done.stdout.splitlines() if " rw-s " in line]
    assert shared and not [line for line in shared if "run.warplight" in line]
    assert Report().counts("marks") == {"m": 1} and not list(Report().folder.glob("runs/*.windows"))


def test_pool_workers_lose_nothing_on_a_file_system_without_mappings():
    script = ON_RAMFS + '"$1" profile -t nvtx -o m/run "$2" "$3"; cp -r m/* .'
    said = contained(script, WARPLIGHT, PYTHON, PROGRAMS / "pool.py").stderr
    assert Report().counts("ranges") == {"task": 200} and tails_of(Report()) == []
    assert "losses    none" in said and "killed" not in said and "_exit" not in said


def test_pool_workers_lose_nothing_with_no_launcher_either():
    script = ON_RAMFS + '(eval "$("$1" env -o m/run)"; "$2" "$3"); "$1" stats -q m/run; cp -r m/* .'
    contained(script, WARPLIGHT, PYTHON, PROGRAMS / "pool.py")
    assert Report().counts("ranges") == {"task": 200}


def test_an_unmapped_log_is_whole_after_a_kill_of_everything(jobs, cuda):
    ops = ["repeat,30000", "push,r", "pop", "join", "touch,ready", "sleep,60000"]
    env = cuda.env() | {"WARPLIGHT_LOG": "unmapped"}
    job = jobs(
        "profile", "-o", "run", "--cuda-flush-interval", "60000", cuda.workload, *ops, env=env
    )
    appears("ready")
    pid = int(Report().logs[0].name.split("-")[-2])
    job.kill()
    wait_until(lambda: is_dead(pid))
    assert stats("nvtx_sum", "run")[0]["Instances"] == "30000" and tails_of(Report()) == []


def test_another_node_sees_a_running_process_and_the_end_of_a_killed_one(cuda):
    script = f"{cuda.workload} push,last pop die,kill; {cuda.workload} push,waiting touch,ready await,end"
    env = cuda.env() | {"WARPLIGHT_LOG": "unmapped"}
    launcher = launch(
        "-o", "run", "--keep-last", "1MB", "sh", "-c", script, env=env, host="far", own_kernel=True
    )
    appears("ready")
    wait_until(lambda: "waiting" in str(now("run")))
    wait_until(
        lambda: snapshot("saved", "-f", "true", "run").counts("ranges") == {"last": 1, "waiting": 1}
    )
    Path("end").touch()
    finish([launcher])


def test_a_fork_waits_for_another_threads_first_nvtx_call():
    report = profile(built("first_call.c", "-rdynamic"))
    assert (report.stdout, report.counts("marks")) == ("fine\n", {"parent": 1, "child": 1})


def test_a_fork_waits_with_no_launcher_too():
    script = 'eval "$("$0" env -o run)"; "$1"'
    assert run("sh", "-c", script, WARPLIGHT, built("first_call.c", "-rdynamic")).stdout == "fine\n"


def test_a_window_that_nobody_stops_has_a_limit_and_the_next_one_records(jobs, cuda):
    ops = "init touch,up await,a repeat,400000 push,first pop join touch,full await,b sleep,1200 push,second pop"
    words = [cuda.workload, *ops.split(), "touch,done", "await,end"]
    jobs("launch", "--window-limit", "1MB", *words, env=cuda.env())
    appears("up")
    warplight("start", "-o", "one")
    Path("a").touch()
    appears("full")
    (log,) = Path(os.environ["WARPLIGHT_SESSIONS"]).rglob("*.log")
    assert log.stat().st_size <= 1e6
    one = stop("one")
    assert "[window-too-large]" in one.stderr and "losses    none" not in one.stderr
    assert 10_000 < one.counts("ranges")["first"] < 400_000
    warplight("start", "-o", "two")
    Path("b").touch()
    appears("done")
    two = stop("two")
    assert two.counts("ranges") == {"second": 1} and "[window-too-large]" not in two.stderr


NEW_NAMES = """import nvtx, os
for step in range({steps}):
    with nvtx.annotate(f"step {{step}} {{'x' * 200}}"):
        pass
print(sum(".warplight/" in line and "(deleted)" in line for line in open("/proc/self/maps")))"""


def test_registered_strings_do_not_grow_outside_a_flight_recorders_limit():
    report = profile("--keep-last", "1MB", PYTHON, "-c", NEW_NAMES.format(steps=150_000))
    assert report.stdout == "0\n" and f"step 149999 {'x' * 200}" in report.counts("ranges")
    assert "[nvtx-names-grow]" in report.stderr and "[nvtx-limit]" not in report.stderr


def test_a_few_thousand_names_get_no_warning():
    assert "[nvtx-names-grow]" not in profile(PYTHON, "-c", NEW_NAMES.format(steps=3000)).stderr


def test_registered_strings_stay_out_of_the_reserve():
    program = """import nvtx
for step in range(30_000):
    nvtx.get_domain().get_registered_string(f"{step} {'x' * 4000}")
open("small/checkpoint", "wb").write(bytes(40_000_000))"""
    script = """mkdir small; mount -t tmpfs -o size=100m none small
        TMPDIR=$PWD/small "$1" profile -o small/run "$2" -c "$3" """
    assert "exited with 0" in contained(script, WARPLIGHT, PYTHON, program).stderr


def test_snapshots_of_slow_ranges_go_by_the_users_reserve(cuda):
    script = """mkdir small; mount -t tmpfs -o size=40m none small; head -c 32m /dev/zero >small/data
        "$1" profile -o small/run --keep-last 200kB --snapshot-on 'step>100ms' "$2" push,step sleep,300 pop"""
    env = cuda.env() | {"WARPLIGHT_RESERVE": 0}
    assert "saved small/run-snap" in contained(script, WARPLIGHT, cuda.workload, env=env).stderr


def test_what_a_killed_job_left_in_memory_goes_with_a_launch_a_day_later(cuda):
    script = """mount -t tmpfs -o size=2g none /dev/shm
        setsid "$1" profile -o m/killed "$2" push,r touch,up sleep,60000 &
        until [ -e up ]; do sleep 0.05; done; /bin/kill -s KILL -- -$!; wait
        for age in '1 hour' '2 days'; do
            find /dev/shm -exec touch -d "$age ago" {} +
            "$1" profile -f true -o m/next true; find /dev/shm -mindepth 2 | wc -l
        done"""
    done = contained(ON_RAMFS + script, WARPLIGHT, cuda.workload, env=cuda.env())
    assert done.stdout.split() == ["3", "0"]
