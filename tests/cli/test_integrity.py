"""A report says "losses none" only when that is true, and its figures are those that were written."""

import random
import shutil
from pathlib import Path

import pytest
from harness import WARPLIGHT, Report, built, profile, stats, wait_until, warplight
from jobs import release, start_job
from living import appears, sessions, snapshot, stop


def test_a_cache_that_is_cleared_in_mid_run_is_filled_again_and_named():
    unruly = built("unruly.c")
    back = 'until [ -e "$NVTX_INJECTION64_PATH" ]; do sleep 0.05; done'
    script = f"{unruly} ranges before 1; rm -r cache; {back}; {unruly} ranges after 1"
    report = profile("sh", "-c", script, env={"XDG_CACHE_HOME": Path("cache").resolve()})
    assert report.counts("ranges") == {"before": 1, "after": 1}
    assert "[recorder-removed]" in report.stderr and "losses    none" not in report.stderr
    assert "[recorder-removed]" in warplight("stats", "run").stderr


def test_a_cache_that_another_launcher_fills_again_is_named_too():
    script = f"rm -r cache; {WARPLIGHT} profile -o other true 2> said"
    report = profile("sh", "-c", script, env={"XDG_CACHE_HOME": Path("cache").resolve()})
    assert "[recorder-removed]" in report.stderr


def test_a_renamed_flight_recorder_keeps_its_cap_and_its_session(jobs, cuda):
    ops = "await,go repeat,30 fork repeat,20000 push,r pop join join join touch,ready await,end"
    jobs(
        "profile", "-o", "run", "--keep-last", "200kB", cuda.workload, *ops.split(), env=cuda.env()
    )
    wait_until(sessions)
    Report().folder.rename("moved.warplight")
    Path("go").touch()
    appears("ready")
    wait_until(lambda: len(Report("moved").logs) <= 3 and "moved" in sessions()[0]["report"])
    assert snapshot("saved").counts("ranges")["r"] > 1000


def test_a_wrong_count_of_parts_is_refused(cuda):
    (path,) = cuda.profile("kernel,k,10,10").folder.glob("processes/*.json")
    path.write_text(path.read_text().replace('"parts": 1', '"parts": 0'))
    assert "does not match its checksums" in warplight("stats", "run", status=1).stderr


def test_any_reader_marks_a_report_that_has_no_logs(cuda):
    mark = cuda.profile("push,r pop").folder / "COMPLETE"
    mark.unlink()
    warplight("stats", "run")
    assert mark.exists()


def test_a_process_that_cannot_write_to_the_report_is_named():
    unruly = built("unruly.c")
    raw = "run.warplight/raw"
    script = f"mount --bind {raw} {raw}; mount -o remount,bind,ro {raw}; {unruly} ranges r 1"
    report = profile("unshare", "-Urm", "sh", "-ec", script)
    assert "[report-unwritable]" in report.stderr and "losses    none" not in report.stderr


@pytest.mark.parametrize("flags", [[], ["-d", "60"], ["--keep-last", "1MB"]])
def test_a_report_that_is_renamed_in_mid_run_is_whole_under_its_new_name(flags):
    unruly = built("unruly.c")
    script = f"{unruly} ranges before 1; mv run.warplight moved.warplight; {unruly} ranges after 1"
    said = profile(*flags, "sh", "-c", script).stderr
    assert Report("moved").counts("ranges") == {"before": 1, "after": 1}
    assert "The report is moved.warplight" in said and not Report().folder.exists()
    assert len(list(Report("moved").folder.glob("runs/*"))) == 1


def test_the_ranks_of_a_job_follow_their_renamed_report(cuda):
    launchers = start_job(cuda, 2, "-o", "run")
    Report().folder.rename("moved.warplight")
    assert "The report is moved.warplight" in release(launchers)[1]
    assert Report("moved").counts("kernels") == {"k0": 1, "k1": 2}


def test_a_copied_json_file_counts_once_and_a_missing_one_drops_no_row(cuda):
    report = cuda.profile("push,r pop fork push,r pop join")
    first, _ = sorted(report.folder.glob("processes/*.json"))
    copy = shutil.copy(first, first.with_name(f"{first.stem} (copy).json"))
    assert stats("nvtx_sum", "run")[0]["Instances"] == "2"
    for path in (first, copy):
        path.unlink()
    assert stats("nvtx_sum", "run")[0]["Instances"] == "2"
    assert "[report-damaged]" in warplight("stats", "run").stderr


def test_no_flipped_bit_in_a_part_gives_figures(cuda):
    report = cuda.profile("repeat,300 kernel,a,3,1000 kernel,b,2,77 join")
    (part,) = report.folder.glob("kernels/*.parquet")
    whole, chance = part.read_bytes(), random.Random(1)
    for bit in chance.sample(range(len(whole) * 8), 40):
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        part.write_bytes(flipped)
        done = warplight("stats", "-r", "cuda_gpu_kern_sum", "run", status=1)
        assert done.stdout == "" and "checksum" in done.stderr


def test_a_report_is_complete_only_while_no_log_waits(jobs, cuda):
    mark = Report().folder / "COMPLETE"
    script = f"({cuda.workload} await,go push,late touch,begun await,end pop; touch ended) &"
    job = jobs("profile", "-o", "run", "--wait", "primary", "sh", "-c", script, env=cuda.env())
    job.finish()
    assert mark.exists()
    Path("go").touch()
    appears("begun")
    warplight("stats", "run")
    assert not mark.exists()
    Path("end").touch()
    appears("ended")
    assert not mark.exists()
    warplight("stats", "run")
    assert mark.exists() and Report().counts("ranges") == {"late": 1}


def test_the_report_of_a_job_is_complete_once_its_last_rank_has_ended(cuda):
    launchers = start_job(cuda, 3, "-o", "run")
    assert not (Report().folder / "COMPLETE").exists()
    release(launchers)
    assert (Report().folder / "COMPLETE").exists()


def test_a_worker_that_leaves_by_exit_with_nothing_open_is_not_mentioned(cuda):
    report = cuda.profile("fork push,r pop die,_exit join", "-t", "nvtx")
    for said in (report.stderr, warplight("stats", "run").stderr):
        assert "killed" not in said and "complete up to" not in said
    assert report.process["ending"] == "cut"


def test_the_report_of_a_window_is_complete_only_once_the_window_is_saved(jobs, cuda):
    jobs("launch", cuda.workload, "push,r", "touch,up", "await,end", env=cuda.env())
    appears("up")
    warplight("start", "-o", "run")
    assert "has yet to be saved" in warplight("stats", "run").stderr
    assert not (Report().folder / "COMPLETE").exists()
    stop("run")
    assert (Report().folder / "COMPLETE").exists() and not (Report().folder / "raw").exists()
