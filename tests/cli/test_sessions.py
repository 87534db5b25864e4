"""launch, start, stop, sessions and shutdown."""

import os
import signal
from pathlib import Path

import pytest
from harness import WARPLIGHT, Report, built, contained, run, wait_until, warplight
from living import SERVER, appears, is_dead, now, registry, sessions, signalled, stop


def server(jobs, *flags, name="web"):
    job = jobs("launch", "--session-new", name, *flags, *SERVER)
    job.worker = int(job.ask("worker fork"))
    return job


def armed(jobs, cuda, ops, *flags, **knobs):
    job = jobs("launch", *flags, cuda.workload, *ops.split(), env=cuda.env(**knobs))
    appears("ready")
    return job


def cut(report):
    return dict(report.sql("select name, count(*) from {ranges} where cut group by 1"))


def test_each_window_holds_exactly_its_events_from_every_process(jobs, log_mode):
    job = server(jobs)
    job.ask("worker spawn", "serve before 50")
    warplight("start", "-o", "a")
    job.ask("serve first 100", "worker fork", "serve late 7")
    first = stop("a")
    job.ask("serve between 50")
    warplight("start", "--session", "web", "-o", "b")
    job.ask("serve second 3000")
    second = stop("b", "--session", "web")
    job.ask("serve after 5")
    job.finish()

    assert first.counts("ranges") == {"main": 1, "first": 200, "late": 21, "decode": 222}
    assert second.counts("ranges") == {"main": 1, "second": 9000, "decode": 9000}
    assert (first.counts("marks"), second.counts("marks")) == (
        {"first": 2, "late": 3},
        {"second": 3},
    )
    for report in (first, second):
        # These were registered before any window, some of them in a parent.
        named = "select distinct domain, category_name, color from {ranges} where name = 'decode'"
        assert report.sql(named) == [("model", "gpu", 0xFF0000)]
        assert cut(report) == {"main": 1} and "losses    none" in report.stderr
        assert len(report.processes) == 4 and report.logs == []
    assert not {it["id"] for it in first.processes} & {it["id"] for it in second.processes}
    assert sessions() == [] and [path.name for path in registry().iterdir()] == ["turn"]
    assert sorted(path.name for path in Path().iterdir()) == ["a.warplight", "b.warplight"]


def test_ranges_that_cross_a_windows_edges_are_cut_there(jobs, log_mode):
    job = server(jobs)
    job.ask("push whole", "begin long", "begin early", "push gone", "pop", "push head")
    warplight("start", "-o", "run")
    job.ask("pop", "end early", "push inside", "pop", "push tail", "begin late")
    report = stop("run")
    rows = {row["name"]: row for row in report.rows("ranges")}
    (window,) = report.processes[0]["windows"]

    def edges(row):
        starts, ends = row["start_ns"], row["start_ns"] + row["duration_ns"]
        return (
            abs(starts - window["start_ns"]) < 10,
            abs(ends - window["end_ns"]) < 10,
            row["cut"],
        )

    both, head, tail = (True, True, True), (True, False, True), (False, True, True)
    assert {name: edges(row) for name, row in rows.items()} == {
        "main": both,
        "whole": both,
        "long": both,
        "head": head,
        "early": head,
        "inside": (False, False, False),
        "tail": tail,
        "late": tail,
    }
    assert [rows[name]["depth"] for name in ("whole", "head", "inside")] == [0, 1, 1]
    assert rows["early"]["style"] == "StartEnd" and rows["early"]["end_thread"]
    assert not any(row["unfinished"] for row in rows.values())

    job.ask("pop", "end late")
    warplight("start", "-o", "next")
    assert stop("next").counts("ranges") == {"main": 1, "whole": 1, "long": 1}


def test_gpu_work_belongs_to_the_window_in_which_it_was_launched(jobs, cuda, log_mode):
    ops = (
        "kernel,before,40,1000 memcpy,h2d,64,3 sync touch,ready await,go1"
        " push,step kernel,one,30,1000 memset,64,2 sync pop busy,700 kernel,queued,4,10 touch,did1"
        " await,go2 kernel,between,9,1000 sync touch,did2"
        " await,go3 kernel,before,6,1000 touch,did3 await,end"
    )
    job = armed(jobs, cuda, ops, "--cuda-flush-interval=60000")
    warplight("start", "-o", "a")
    Path("go1").touch()
    appears("did1")
    first = stop("a")
    Path("go2").touch()
    appears("did2")
    warplight("start", "-o", "b")
    Path("go3").touch()
    appears("did3")
    second = stop("b")
    Path("end").touch()
    job.finish()
    assert first.counts("kernels") == {"one": 30, "busy": 1, "queued": 4}
    assert (first.counts("memcpys"), first.counts("memsets")) == ({}, {"[CUDA memset]": 2})
    assert first.counts("api_calls")["cudaLaunchKernel"] == 35 and len(first.rows("syncs")) == 1
    assert second.counts("kernels") == {"before": 6}
    assert second.counts("api_calls") == {"cudaLaunchKernel": 6, "cuLaunchKernel": 6}
    for report in (first, second):
        assert report.process["devices"][0]["name"] == "Stand-in GPU"
        assert report.process["complete_up_to_ns"] is None and "losses    none" in report.stderr


def test_losses_from_before_a_window_are_not_its_own(jobs, cuda):
    armed(jobs, cuda, "kernel,k,1,10 drop,5 touch,ready await,go drop,2 touch,did sleep,99000")

    def dropped(name, *meanwhile):
        warplight("start", "-o", name)
        for gate in meanwhile:
            Path(gate).touch()
            appears("did")
        return stop(name).process["losses"]["cupti_dropped"]

    # A stop has CUPTI hand over the count.
    dropped("a")
    assert (dropped("b", "go"), dropped("c")) == (2, 0)


def test_a_large_window_is_whole_and_gives_its_space_back(jobs, cuda):
    burst = "repeat,3000000 push,r pop join"
    armed(jobs, cuda, f"push,r pop touch,ready await,go {burst} touch,did sleep,99000")
    warplight("start", "-o", "run")
    Path("go").touch()
    appears("did")
    assert stop("run").counts("ranges") == {"r": 3_000_000}
    (log,) = registry().glob("**/*.log")
    assert log.stat().st_blocks * 512 < 2e6


def test_names_of_any_length_are_copied_while_armed(jobs):
    job = jobs("launch", built("endless.c"), "lengths", 200)
    assert job.read() == "open"
    for length in [length for length in range(201) if length % 8 in (0, 1, 7)]:
        (thread,) = now()["processes"][0]["threads"]
        shown = [letter * min(length, 176) + "…" * (length > 176) for letter in "ab"]
        assert [found["name"] for found in thread["ranges"]] == shown
        if length == 200:
            warplight("start", "-o", "run")
        job.ask("")
    assert stop("run").counts("ranges") == {"a" * 200: 1, "b" * 200: 1}


def test_a_signal_handler_may_use_nvtx_in_the_middle_of_an_armed_range(jobs):
    job = jobs("launch", built("endless.c"), "interrupted", 20_000_000)
    assert job.read() == "turned"
    warplight("start", "-o", "run")
    assert stop("run").counts("ranges") == {"last": 1}


def test_misuse_gets_a_clear_error_and_loses_nothing(jobs):
    def refused(*words, status=1):
        return warplight(*words, status=status).stderr

    for command in ("start", "stop", "snapshot", "now", "shutdown"):
        assert "no session of yours is running" in refused(command)
    job = server(jobs)
    assert "is not recording; `warplight start" in refused("stop")
    assert "no session is named wbe; yours are web" in refused("start", "--session", "wbe")
    assert "create its folder first" in refused("start", "-o", "missing/run")
    assert "give this flag to `warplight launch`" in refused("start", "-t", "nvtx", status=2)
    assert "named when it opens" in refused("stop", "-o", "run", status=2)
    assert "driven on its own machine" in refused("now", "--remote", "far", status=2)
    assert "keeps no past" in refused("snapshot")
    assert "is running already" in refused("launch", "--session-new", "web", "true", status=125)
    warplight("start", "-o", "run")
    job.ask("serve kept 5")
    assert "is recording already, into run.warplight" in refused("start", "-o", "other")
    assert stop("run").counts("ranges")["kept"] == 5 and not Path("other.warplight").exists()
    assert "is not recording" in refused("stop")
    assert "add `-f true`" in refused("start", "-o", "run")
    assert Report().counts("ranges")["kept"] == 5

    server(jobs, name="second one")
    assert "choose one with --session: web, 'second one'" in refused("start")
    warplight("start", "--session", "second one", "-o", "run", "-f", "true")
    assert [(it["name"], it["state"], it["processes"]) for it in sessions()] == [
        ("web", "armed", 2),
        ("second one", "recording", 2),
    ]
    assert warplight("sessions", "list").stdout.splitlines()[1].split()[:2] == ["web", "armed"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("launch -d 5", "use one or the other"),
        ("launch --keep-last 5s", "cannot wait for `start`"),
        ("launch --require cuda", "--require cannot judge"),
        ("profile --keep-last 5s -c cudaProfilerApi", "use one or the other"),
        ("launch -o %q{UNSET}", "UNSET, which is not set"),
        ("launch --remote far", "use `warplight profile --start-later --remote"),
        ("kernels --keep-last 5s", "unexpected argument '--keep-last'"),
        ("profile --keep-last soon", "such as 30s"),
        ("profile --snapshot-on step>1s", "needs a flight recorder"),
        ("profile --keep-last 1MB --snapshot-on step", "in quotes for the shell"),
    ],
)
def test_flags_that_contradict_each_other_are_refused_before_the_program_runs(jobs, words, message):
    assert message in warplight(*words.split(), "touch", "ran", status=125).stderr
    assert list(Path().iterdir()) == [] and sessions() == []


def test_a_command_that_cannot_start_leaves_no_session(jobs):
    warplight("launch", "--session-new", "web", "./missing", status=127)
    assert [path.name for path in registry().iterdir()] == ["turn"]
    ended = warplight("launch", "--session-new", "web", "sh", "-c", "exit 9", status=9)
    assert "before any `warplight start`, so there is no report" in ended.stderr


def test_start_later_gives_its_own_name_and_exports_to_each_window(jobs):
    flags = ["--start-later", "-o", "r%q{ONLY_HERE}", "--export", "sqlite"]
    job = jobs("profile", *flags, *SERVER, env={"ONLY_HERE": "un"})
    job.ask("worker fork")
    Path("elsewhere").mkdir()
    for name in ("run", "run-1"):
        warplight("start", "--sample=none", "--stats=true", cwd="elsewhere")
        job.ask(f"serve {name} 2")
        assert f":{name}" in stop(name).stdout and Path(f"{name}.sqlite").exists()
    assert "recording" in warplight("start", "-d", "0.2", "-o", "timed").stderr
    (window,) = Report("timed").processes[0]["windows"]
    assert window["end_ns"] - window["start_ns"] >= 0.2e9


def test_a_program_that_ends_inside_a_window_still_gets_its_report(jobs, cuda):
    job = armed(jobs, cuda, "init touch,ready await,go push,open kernel,k,5,10 exit,3")
    warplight("start", "-o", "run")
    Path("go").touch()
    job.finish(3)
    assert (Report().counts("kernels"), Report().process["exit"]) == ({"k": 5}, {"code": 3})
    assert Report().sql("select name from {ranges} where unfinished") == [("open",)]
    assert sessions() == [] and "The report is run.warplight" in job.stderr


def test_a_worker_that_dies_is_named_and_keeps_what_it_recorded(jobs):
    job = server(jobs)
    earlier = int(job.ask("worker fork"))
    signalled(earlier, signal.SIGKILL)
    warplight("start", "-o", "run")
    job.ask("serve request 5", "push fatal")
    signalled(job.worker, signal.SIGKILL)
    report = stop("run")
    assert report.counts("ranges")["request"] == 5 and len(report.processes) == 2
    assert report.sql("select name from {ranges} where unfinished") == [("fatal",)]
    assert f"(pid {job.worker}): complete up to" in report.stderr


def test_stop_names_a_process_that_is_stopped_or_stuck_and_does_not_hang(jobs, cuda):
    armed(jobs, cuda, "init touch,ready await,go push,r pop busy,99000 touch,did sleep,99000")
    pid = sessions()[0]["pid"]
    warplight("start", "-o", "stuck")
    Path("go").touch()
    appears("did")
    stuck = Report("stuck", warplight("stop", "--timeout", "0.5"))
    assert f"workload (pid {pid}) did not answer: it or its GPU work is stuck" in stuck.stderr
    assert stuck.counts("ranges") == {"r": 1} and stuck.process["complete_up_to_ns"]

    warplight("start", "-o", "stopped")
    signalled(pid, signal.SIGSTOP)
    said = stop("stopped").stderr
    assert f"did not answer: it is stopped (`kill -CONT {pid}`" in said
    assert "complete up to 0 ns" in said and "`warplight now` shows" in said


def test_a_stopped_worker_that_uses_only_nvtx_is_named_and_loses_nothing(jobs):
    job = server(jobs)
    warplight("start", "-o", "run")
    job.ask("serve request 5")
    signalled(job.worker, signal.SIGSTOP)
    report = stop("run")
    assert f"(pid {job.worker}) did not answer: it is stopped" in report.stderr
    assert "All that it recorded was saved" in report.stderr
    assert report.counts("ranges")["request"] == 5


def test_a_recording_inside_a_session_is_an_ordinary_one(jobs, cuda):
    inner = [WARPLIGHT, "profile", "-o", "run", cuda.workload, "push,r", "kernel,k,3,10", "pop"]
    warplight("launch", *inner, env=cuda.env())
    assert (Report().counts("ranges"), Report().counts("kernels")) == ({"r": 1}, {"k": 3})


def test_a_session_outlives_its_launcher_and_ends_with_its_program(jobs):
    job = server(jobs)
    warplight("start", "-o", "run")
    job.launcher.kill()
    job.launcher.wait()
    job.ask("serve request 5")
    ((pid, launcher),) = [(it["pid"], it["launcher_pid"]) for it in sessions()]
    assert launcher is None and stop("run").counts("ranges")["request"] == 5
    warplight("shutdown")
    assert is_dead(pid) and is_dead(job.worker) and sessions() == []


def test_a_job_that_is_killed_whole_leaves_no_entry_and_loses_no_window(jobs):
    job = server(jobs)
    warplight("start", "-o", "run")
    job.ask("serve request 5")
    pid = sessions()[0]["pid"]
    job.kill()
    wait_until(lambda: is_dead(pid) and is_dead(job.worker))
    assert "died while it was recording" in warplight("stop", status=1).stderr
    assert [path.name for path in registry().iterdir()] == ["turn"]
    assert ":request" in warplight("stats", "run").stdout
    server(jobs)


def test_a_window_that_cannot_be_written_is_kept_for_another_stop(jobs):
    job = server(jobs)
    Path("out").mkdir()
    warplight("start", "-o", "out/run")
    job.ask("serve request 5")
    Path("out").rename("away")
    Path("out").touch()
    assert "the window is kept" in warplight("stop", status=1).stderr
    job.ask("serve later 5")
    assert sessions()[0]["state"] == "unsaved"
    assert "run `warplight stop` first" in warplight("start", status=1).stderr
    Path("out").unlink()
    assert set(stop("out/run").counts("ranges")) == {"main", "request", "decode"}


def test_shutdown_saves_the_window_and_ends_the_program(jobs):
    job = server(jobs)
    warplight("start", "-o", "run")
    job.ask("serve request 5")
    warplight("shutdown", "--session", "web", "--timeout", "100")
    assert sessions() == [] and Report().counts("ranges")["request"] == 5
    job.finish(-signal.SIGTERM)


def test_shutdown_names_a_program_that_will_not_end_and_can_leave_it_running(jobs):
    job = jobs("launch", "sh", "-c", "trap '' TERM; echo up; read line; echo still; read line")
    job.read()
    failed = warplight("shutdown", "--timeout", "3", status=1).stderr
    assert "is still running after" in failed and "--kill sigkill" in failed
    warplight("shutdown", "--kill", "none")
    assert sessions() == [] and job.ask("") == "still"
    job.finish(1)
    assert [path.name for path in registry().iterdir()] == ["turn"]


def test_processes_in_another_pid_namespace_are_reached(jobs, cuda):
    ops = "push,outer init touch,ready await,go kernel,k,5,10 touch,did sleep,99000"
    jobs("launch", "unshare", "-Urpf", "--kill-child", cuda.workload, *ops.split(), env=cuda.env())
    appears("ready")
    warplight("start", "-o", "run")
    Path("go").touch()
    appears("did")
    report = stop("run")
    assert (report.counts("kernels"), cut(report), report.logs) == ({"k": 5}, {"outer": 1}, [])


def test_a_full_disk_costs_a_window_its_end_and_not_the_next_window(cuda):
    script = f"""
        mkdir small; mount -t tmpfs -o size=6m none small; export WARPLIGHT_SESSIONS=$PWD/small
        until_there() {{ while [ ! -e $1 ]; do sleep 0.02; done; }}
        "$1" launch {cuda.workload} push,r pop touch,ready await,go repeat,1000000 push,r pop join \\
            touch,did await,again sleep,1100 push,later pop touch,done await,end &
        until_there ready; "$1" start -o a; touch go; until_there did; "$1" stop
        "$1" start -o b; touch again; until_there done; "$1" stop; touch end; wait
    """
    assert "[disk-full]" in contained(script, WARPLIGHT, env=cuda.env()).stderr
    first = Report("a")
    # Readings of the clocks, ten a second, are dropped and counted too.
    assert 0 <= first.counts("ranges")["r"] + first.process["losses"]["log_dropped"] - 1e6 < 2000
    assert Report("b").counts("ranges") == {"later": 1} and not Report("b").process["problems"]


def test_sessions_are_kept_only_in_a_private_folder(jobs):
    server(jobs)
    assert registry().stat().st_mode & 0o777 == 0o700
    # systemd-tmpfiles leaves a locked folder alone, however old its files are.
    (folder,) = (path for path in registry().iterdir() if path.is_dir())
    run("flock", "--nonblock", folder, "true", status=1)
    os.chmod(registry(), 0o755)
    for words in (["start"], ["sessions", "list"]):
        assert "only you can open" in run(WARPLIGHT, *words, status=1).stderr
