"""Whatever was recorded opens, however the program and its launcher died."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    WARPLIGHT,
    Report,
    announcing,
    built,
    contained,
    log_passes,
    profile,
    start,
    stats,
    wait_until,
    warplight,
)

DEATHS = {
    "die,kill": -signal.SIGKILL,
    "die,segv": -signal.SIGSEGV,
    "die,abort": -signal.SIGABRT,
    "die,_exit": 0,
    "exec,/bin/true": 0,
}


# These ops return once CUPTI has handed over the records of all before them.
DELIVERED = "touch,launched await,delivered"


def delivery():
    return announcing(delivered=log_passes("cuda_up_to", after="launched"))


def instances(summary):
    rows = stats(summary, "run")
    return {row.get("Range") or row["Name"]: int(row["Instances"]) for row in rows}


@pytest.mark.parametrize("death", DEATHS)
def test_a_death_loses_no_range_and_only_undelivered_cuda_records(cuda, death):
    ops = f"kernel,flushed,100,10 {DELIVERED} push,open repeat,20000 push,r pop join"
    with delivery():
        report = cuda.profile(f"{ops} kernel,last,1,10 {death}", status=DEATHS[death])
    assert report.counts("ranges") == {"r": 20_000, "open": 1}
    assert report.sql("select name from {ranges} where unfinished") == [("open",)]
    kernels, complete = report.rows("kernels"), report.process["complete_up_to_ns"]
    assert report.counts("kernels")["flushed"] == 100
    assert kernels[99]["start_ns"] < complete <= report.process["ended_ns"]
    assert report.process["ending"] == "cut" and "complete up to" in report.stderr


def test_complete_up_to_stops_at_a_buffer_that_a_busy_gpu_holds_back(cuda):
    ops = f"kernel,early,5,10 {DELIVERED} push,held busy,60000 kernel,behind,5,10 pop"
    # The sleep gives flushes their chance to claim too much. A slow machine only makes fewer.
    with delivery():
        report = cuda.profile(f"{ops} sleep,600 die,kill", status=-signal.SIGKILL)
    assert report.counts("kernels") == {"early": 5}
    (held,) = report.rows("ranges")
    assert report.process["complete_up_to_ns"] <= held["start_ns"] + held["duration_ns"]


def test_an_unmapped_log_loses_no_range_to_a_kill_either(cuda):
    ops = f"repeat,20000 push,r pop join kernel,k,9,10 {DELIVERED} push,late pop die,kill"
    with delivery():
        report = cuda.profile(ops, env={"WARPLIGHT_LOG": "unmapped"}, status=-signal.SIGKILL)
    assert (report.counts("ranges"), report.counts("kernels")) == (
        {"r": 20_000, "late": 1},
        {"k": 9},
    )
    last = report.sql("select max(start_ns) from {ranges} where name = 'r'")[0][0]
    assert last < report.process["complete_up_to_ns"]


def test_a_file_system_that_cannot_reserve_space_gets_an_unmapped_log():
    script = (
        'mkdir m; mount -t ramfs none m; "$1" profile -o m/run "$2" ranges r 50000; cp -r m/* .'
    )
    contained(script, WARPLIGHT, built("unruly.c"))
    assert (Report().counts("ranges"), Report().process["mapped_log"]) == ({"r": 50_000}, False)


def killed_together(cuda, ops):
    launcher = start("profile", "-o", "run", cuda.workload, *ops.split(), env=cuda.env())
    with delivery():
        wait_until(Path("ready").exists, 120)
    return launcher


def kill(launcher):
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.communicate()
    (log,) = Report().logs
    stat = Path(f"/proc/{log.name.split('-')[-2]}/stat")

    def gone():
        try:
            fields = stat.read_text().split()
        except OSError:
            return True
        return (fields[2], fields[19]) == ("Z", "1")

    wait_until(gone)
    return log


OPS = f"repeat,30000 push,r pop join kernel,k,50,10 {DELIVERED} touch,ready sleep,60000"


def test_any_reader_recovers_a_job_that_was_killed_with_its_launcher(cuda, log_mode):
    launcher = killed_together(cuda, OPS)
    live = warplight("stats", "run")
    assert "still running" in live.stderr and "30,000" in live.stdout and len(Report().logs) == 1
    kill(launcher)
    assert "complete up to" in warplight("stats", "run").stderr
    assert (Report().logs, Report().counts("ranges")) == ([], {"r": 30_000})
    assert instances("cuda_gpu_kern_sum") == {"k": 50}


def test_readers_that_recover_at_once_all_get_the_same_answer(cuda):
    kill(killed_together(cuda, OPS.replace("30000", "500000")))
    readers = [start("stats", "-r", "nvtx_sum", "-f", "csv", "run") for _ in range(6)]
    answers = {(reader.communicate()[0], reader.returncode) for reader in readers}
    assert len(answers) == 1 and Report().counts("ranges") == {"r": 500_000}
    assert list(Report().folder.glob("raw/*")) == []


def test_a_read_only_report_is_read_in_place_and_left_alone(cuda):
    log = kill(killed_together(cuda, OPS))
    script = """mount --bind run.warplight run.warplight; mount -o remount,bind,ro run.warplight
        "$1" stats -r nvtx_sum -f csv run"""
    assert ",30000," in contained(script, WARPLIGHT).stdout
    assert Report().logs == [log]


@pytest.mark.parametrize("moment", range(8))
def test_a_kill_in_the_middle_of_a_write_leaves_no_bad_record(moment):
    command = [built("unruly.c"), "ranges", "the one name", 10**10]
    launcher = start("profile", "-o", "run", *command)
    wait_until(lambda: any(log.stat().st_size > 10_000 << moment for log in Report().logs))
    subprocess.run(["kill", "-9", Report().logs[0].name.split("-")[-2]], check=True)
    launcher.communicate()
    assert list(Report().counts("ranges")) == ["the one name"]
    assert Report().process["problems"] == []


@pytest.mark.parametrize("harm", ["truncated", "corrupt"])
def test_a_damaged_log_gives_what_came_before_and_is_kept(cuda, harm):
    ops = "repeat,20000 push,r pop join mark,landmark repeat,10000 push,r pop join"
    log = kill(killed_together(cuda, f"{ops} touch,ready sleep,60000"))
    data = bytearray(log.read_bytes())
    if harm == "truncated":
        del data[data.index(b"landmark") :]
    else:
        data[data.index(b"landmark")] ^= 1
    log.write_bytes(data)
    assert f"is {harm} at byte" in warplight("stats", "run").stderr
    count = instances("nvtx_sum")[":r"]
    assert count == 20_000 if harm == "truncated" else 20_000 <= count < 30_000
    assert log.with_suffix(".damaged").read_bytes() == data


def test_a_log_with_no_usable_header_does_not_hide_the_others(cuda):
    report = cuda.profile("push,r pop")
    (report.folder / "raw").mkdir()
    (report.folder / "raw/host-1-ff.log").write_bytes(b"WARP")
    done = warplight("stats", "run")
    assert "header is truncated or corrupt" in done.stderr and ":r" in done.stdout


def test_an_open_range_lasts_until_a_process_that_is_not_our_child_was_killed(cuda):
    script = f"{cuda.workload} push,hung touch,pushed await,seen die,kill; true"
    with announcing(seen=log_passes("seen_at", after="pushed", by_ns=10**9)):
        report = profile("sh", "-c", script, env=cuda.env())
    assert report.process["exit"] is None and report.rows("ranges")[0]["duration_ns"] > 10**9


def test_the_summary_and_later_readers_count_from_the_same_moment(cuda):
    with delivery():
        report = cuda.profile(f"sleep,300 kernel,k,1,1 {DELIVERED} die,kill", status=-9)
    said = (report.stderr, warplight("stats", "run").stderr)
    first, later = (re.search(r"complete up to (.+?) \(", text)[1] for text in said)
    assert first == later
