"""--keep-last, snapshot and --snapshot-on."""

import shutil
import signal
import time
from pathlib import Path

import pytest
from harness import WARPLIGHT, Report, built, profile, stats, wait_until, warplight
from living import SERVER, appears, is_dead, sessions, signalled, snapshot

CAP = 500_000
# A step takes 40 bytes, on each of two threads.
WRAPS_100_TIMES = 100 * CAP // 80


def recorder(jobs, *words, keep=f"{CAP // 1000}kB", env=None):
    return jobs("profile", "-o", "run", "--keep-last", keep, *words, env=env)


def wrapped(jobs):
    job = recorder(jobs, built("endless.c"), "steps", WRAPS_100_TIMES)
    assert [job.read(), job.read()] == ["turned"] * 2
    return job


def assert_whole(report):
    """No step is missing or doubled, and what has been open all along is there, cut."""
    steps = report.sql(
        "select count(*), count(distinct payload_int), max(payload_int) - min(payload_int) + 1,"
        " min(payload_int), min(domain), max(domain) from {ranges} where name = 'step' group by thread"
    )
    assert sum(count for count, *_ in steps) > CAP / 40 / 3
    for count, distinct, span, first, *domains in steps:
        assert count == distinct == span and first > WRAPS_100_TIMES / 2 and domains == ["app"] * 2
    old = report.sql("select name, cut, start_ns from {ranges} where name != 'step' order by 1")
    start = report.process["windows"][0]["start_ns"]
    assert old == [("epoch", True, start), ("epoch", True, start), ("job", True, start)]
    assert not report.process["problems"] and not any(report.process["losses"].values())


def test_a_recorder_that_has_wrapped_100_times_is_within_its_cap_and_whole_after_sigkill(
    jobs, log_mode
):
    job = wrapped(jobs)
    pid = sessions()[0]["pid"]
    job.kill()
    wait_until(lambda: is_dead(pid))
    (log,) = Report().logs
    assert 0.8 * CAP < log.stat().st_size <= CAP and sessions() == []
    assert stats("nvtx_sum", "run") and Report().logs == []
    assert_whole(Report())
    assert Report().sql("select count(*) from {ranges} where unfinished and name != 'step'") == [
        (3,)
    ]


def test_snapshots_of_a_recorder_that_keeps_wrapping_are_whole(jobs, log_mode):
    job = wrapped(jobs)
    for name in ("a", "b"):
        report = snapshot(name)
        assert_whole(report)
        assert "losses    none" in report.stderr and report.process["ending"] == "running"
    assert {row["Range"] for row in stats("nvtx_sum", "run")} == {"app:step", ":epoch", ":job"}
    assert "its report is run.warplight" in warplight("shutdown", "--timeout", "100").stderr
    assert_whole(Report())
    job.finish(-signal.SIGTERM)


def test_a_snapshot_needs_neither_a_launcher_nor_a_process_that_runs(jobs):
    job = wrapped(jobs)
    pid = sessions()[0]["pid"]
    signalled(job.launcher.pid, signal.SIGKILL)
    signalled(pid, signal.SIGSTOP)
    assert "run-snapshot1.warplight" in warplight("snapshot", "run").stderr
    assert_whole(Report("run-snapshot1"))


def test_a_recorder_that_never_wrapped_holds_what_an_ordinary_one_does(jobs, cuda):
    def contents(report):
        rows = report.rows("ranges") + report.rows("marks")
        varying = ("start_ns", "duration_ns", "process", "thread", "end_thread")
        return sorted(repr([row[key] for key in row if key not in varying]) for row in rows)

    for program in ("features.c", "payload.c"):
        ordinary = profile("-f", "true", built(program), name="a")
        kept = profile("-f", "true", "--keep-last", "10MB", built(program), name="b")
        assert contents(kept) == contents(ordinary) != []
        assert (kept.process["windows"], kept.process["losses"]) == (
            None,
            ordinary.process["losses"],
        )


@pytest.mark.parametrize("names", [3, 400])
def test_kernels_keep_their_names_and_shapes_after_wrapping(jobs, cuda, log_mode, names):
    launches = " ".join(f"kernel,kernel_{n:03}_{'x' * 200},1,{1000 + n}" for n in range(names))
    # A release of the context has CUPTI deliver, which a recorder this small needs often.
    ops = f"repeat,{20_000 // names} {launches} memcpy,h2d,64,1 sync reset,release join"
    ops += " touch,ready sleep,99000"
    recorder(jobs, cuda.workload, *ops.split(), env=cuda.env())
    appears("ready")
    report = snapshot("a")
    assert Report().logs[0].stat().st_size <= CAP
    found = report.sql("select distinct name, duration_ns, grid_x from {kernels}")
    assert len(found) > names / 4 and len(report.rows("kernels")) < 20_000
    assert all(name == f"kernel_{ns - 1000:03}_{'x' * 200}" and x == 10 for name, ns, x in found)
    assert "" not in report.counts("api_calls") and report.process["devices"]


def test_a_limit_in_time_keeps_the_moments_before_a_hang(jobs, cuda):
    def turns(name, count):
        return f"repeat,{count} repeat,2000 push,{name} pop join kernel,{name},1,10 sleep,10 join"

    ops = f"{turns('old', 300)} sleep,1500 {turns('new', 5)} push,hang touch,ready sleep,2000"
    recorder(
        jobs, cuda.workload, *ops.split(), "touch,hung", "sleep,99000", keep="1s", env=cuda.env()
    )
    appears("hung")
    report = snapshot("a")
    assert set(report.counts("ranges")) == {"new", "hang"} and set(report.counts("kernels")) == {
        "new"
    }
    assert Report().logs[0].stat().st_size < 300 * 2000 * 16 * 0.75


def test_a_crash_leaves_the_recent_past_as_the_report(jobs, cuda):
    ops = "repeat,200000 push,r pop join push,fatal die,segv"
    report = cuda.profile(ops, "--keep-last", "200kB", status=-signal.SIGSEGV)
    assert 5000 < report.counts("ranges")["r"] < 200_000 / 16
    assert report.sql("select name from {ranges} where unfinished") == [("fatal",)]
    assert "  kept      the last " in report.stderr


def test_ranges_that_are_never_ended_cannot_make_the_log_grow(jobs):
    job = recorder(jobs, built("endless.c"), "leaky", 4000, keep="2MB")
    job.read()
    report = snapshot("a")
    counts = report.counts("ranges")
    assert (counts["last start"], counts["last push"], counts["left open"]) == (1, 1, 4000)
    dropped = 2 * 4000 - counts["never popped"] - counts["forgotten"]
    assert report.process["losses"]["log_dropped"] == dropped > 0
    assert Report().logs[0].stat().st_size <= 2e6


def test_the_logs_of_replaced_workers_do_not_pile_up(jobs, cuda):
    worker = "repeat,20000 push,{} pop join"
    ops = f"repeat,30 fork {worker.format('old')} join join fork {worker.format('last')} join"
    job = recorder(jobs, cuda.workload, *ops.split(), "touch,ready", "sleep,99000", env=cuda.env())
    appears("ready")
    wait_until(lambda: len(Report().logs) <= 3)
    time.sleep(1.5)
    removed = f"removed to stay within `--keep-last`: {31 - len(Report().logs)}\n"
    saved = snapshot("a")
    assert saved.counts("ranges")["last"] == 20_000 and removed in saved.stderr
    warplight("shutdown", "--timeout", "100")
    job.finish(-signal.SIGTERM)
    assert removed in job.stderr and removed in warplight("stats", "run").stderr


def test_a_reader_keeps_no_ended_worker_from_being_removed(cuda):
    worker = f"{cuda.workload} repeat,20000 push,r pop join; {WARPLIGHT} stats -q run >/dev/null"
    logs = "$(ls run.warplight/raw | wc -l)"
    script = f"for n in $(seq 12); do {worker}; done; until [ {logs} -le 4 ]; do sleep 0.1; done"
    report = profile("--keep-last", "200kB", "sh", "-ec", script, env=cuda.env())
    assert 1 <= len(report.processes) <= 4 and "removed to stay within" in report.stderr


@pytest.mark.parametrize("keep", ["30s", "30MB"])
@pytest.mark.parametrize("last", ["push,fatal", "mark,fatal"])
def test_a_crash_outlasts_the_retries_and_workers_that_follow_it(cuda, keep, last):
    crash = f"{cuda.workload} repeat,1500000 push,r pop join {last} die,kill"
    retry = f"{cuda.workload} repeat,3 fork push,worker pop die,_exit join join push,retry pop sleep,2500"
    report = profile("--keep-last", keep, "sh", "-c", f"{crash}; {retry}", env=cuda.env())
    counts = report.counts("ranges")
    assert (counts["r"], counts["worker"], counts["retry"]) == (1_500_000, 3, 1)
    assert "removed" not in report.stderr


def test_a_slow_range_saves_a_snapshot_at_a_bounded_rate(jobs, cuda):
    slow = "push,step kernel,k,1,10 sleep,250 pop"
    ops = f"push,other sleep,300 pop push,step pop repeat,6 {slow} join"
    report = cuda.profile(ops, "--keep-last", "30s", "--snapshot-on", "step>200ms")
    assert [path.name for path in Path().glob("*snapshot*")] == ["run-snapshot1.warplight"]
    assert "step took" in report.stderr and "saved run-snapshot1.warplight" in report.stderr
    saved = Report("run-snapshot1")
    assert saved.sql("select count(*) from {ranges} where name = 'step' and duration_ns > 2e8")[0][
        0
    ]
    assert saved.counts("kernels")["k"] >= 1 and report.counts("kernels") == {"k": 6}


def test_a_range_that_hangs_saves_one_too_up_to_the_limit(jobs, log_mode):
    flags = ["--snapshot-on", "req*>100ms", "--snapshot-interval", "0s", "--snapshot-limit", "2"]
    job = recorder(jobs, *flags, *SERVER)
    job.ask("worker fork", "push idle", "push request 1")
    wait_until(lambda: "request 1 has been open for" in job.stderr)
    job.ask("push request 2")
    wait_until(lambda: "the last that --snapshot-limit allows" in job.stderr)
    job.ask("pop")
    job.finish()
    assert len(list(Path().glob("*snapshot*"))) == 2
    assert "request 1" in Report("run-snapshot1").counts("ranges")


def test_nothing_is_saved_for_ranges_that_are_quick_or_in_another_domain(jobs, cuda):
    rules = ["--snapshot-on", "quick>60s", "--snapshot-on", "other:slow>1ms"]
    cuda.profile("push,quick pop push,slow sleep,50 pop", "--keep-last", "1MB", *rules)
    assert [path.name for path in Path().iterdir()] == ["run.warplight"]


def test_each_kind_of_run_says_which_commands_are_for_it(jobs):
    recorder(jobs, *SERVER).ask("worker fork")
    assert "is a flight recorder" in warplight("start", status=1).stderr
    assert (Report().folder / "raw").stat().st_mode & 0o077 == 0
    jobs("profile", "-o", "plain", *SERVER).ask("worker fork")
    assert "is no flight recorder" in warplight("snapshot", "plain", status=1).stderr
    assert (
        "neither a warplight report nor a session" in warplight("snapshot", "typo", status=1).stderr
    )
    assert "add `-f true`" in warplight("snapshot", "-o", "plain", status=1).stderr
    assert "still being recorded" in warplight("snapshot", "-o", "run", "-f", status=1).stderr


def test_a_damaged_live_log_opens_and_says_so(jobs):
    job = wrapped(jobs)
    pid = sessions()[0]["pid"]
    job.kill()
    wait_until(lambda: is_dead(pid))
    (log,) = Report().logs
    whole = log.read_bytes()
    for name, harmed in [
        ("cut", whole[:300_001]),
        ("hole", whole[:200_000] + bytes(40_000) + whole[240_000:]),
    ]:
        shutil.copytree("run.warplight", f"{name}.warplight")
        Report(name).logs[0].write_bytes(harmed)
        assert "[log-damaged]" in warplight("stats", name).stderr
