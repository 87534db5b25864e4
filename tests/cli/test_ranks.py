"""The ranks of a job, each under its own launcher, in one report. Real launchers are in
tests/system/test_clusters.py."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import WARPLIGHT, Report, profile, run, start, stats, wait_until, warplight
from jobs import (
    deepspeed,
    finish,
    flux,
    kernels,
    launch,
    open_mpi,
    pals,
    pmix,
    release,
    run_job,
    slurm,
    start_job,
    torchrun,
    work,
)

LAUNCHERS = pytest.mark.parametrize("of", [slurm, open_mpi, torchrun])
SUMMARY = "The report is"


def two_hosts(rank):
    return f"n{rank // 2}"


def contents(folder="run.warplight"):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("of", [slurm, open_mpi, torchrun, deepspeed, flux, pals, pmix])
def test_ranks_join_one_report_and_one_of_them_summarises_it(cuda, of):
    _, said = run_job(cuda, 4, "-o", "run", "-b", "lbr", of=of, host=two_hosts)
    report = Report()
    assert report.counts("kernels") == kernels(range(4)) and report.rows("memsets") == []
    # Only a process's own launcher can know its exit status.
    assert sorted((it["rank"], it["host"], it["exit"]) for it in report.processes) == [
        (rank, two_hosts(rank), {"code": 0}) for rank in range(4)
    ]
    assert said.count(SUMMARY) == 1 and said.count("ignoring") == 1 and "warning" not in said
    assert "ran as 4 ranks on 2 hosts" in said and "ranks 0-3 exited with 0" in said
    assert "10 kernels" in said and "busy from" in said
    assert not list(report.folder.rglob("*.log"))
    rows = [(row["Rank"], row["Host"], row["Kernels"]) for row in stats("rank_sum", "run")]
    assert rows == [(str(rank), two_hosts(rank), str(rank + 1)) for rank in range(4)]
    assert {row["Name"] for row in stats("cuda_gpu_kern_sum", "--rank", "0,2-9", "run")} == {
        "k0",
        "k2",
        "k3",
    }


def test_a_rank_that_finishes_converts_its_own_log_and_leaves_the_others_running(cuda):
    slow = start_job(cuda, 2, "-o", "run", ranks=[1], host=lambda _: "far", own_kernel=True)
    _, said = finish([launch("-o", "run", cuda.workload, *work(0), env=cuda.env() | slurm(0, 2))])
    assert said == "" and Report().counts("kernels") == kernels([0])
    assert "rank 1 joined and did not finish" in warplight("stats", "run").stderr
    assert SUMMARY in release(slow)[1] and Report().counts("kernels") == kernels([0, 1])


@pytest.mark.parametrize(
    ("of", "other"), [(slurm, "run.2"), (open_mpi, "run.2"), (torchrun, "run.restart1")]
)
def test_another_job_records_under_another_name_where_a_single_command_is_refused(cuda, of, other):
    run_job(cuda, 2, "-o", "run", of=of)
    before = contents()
    _, said = run_job(cuda, 6, "-o", "run", of=of, job=2)
    assert said.count("warning") == 1 and f"recording to {other}.warplight instead" in said
    assert said.count("-f true") == 1 and said.count(SUMMARY) == 1
    assert Report(other).counts("kernels") == kernels(range(6)) and contents() == before
    assert "-f true" in profile("true", status=125).stderr


def test_force_replaces_no_report_but_the_one_that_it_names(cuda):
    cuda.profile("kernel,mine,1,1", name="run.2")
    running = start_job(cuda, 2, "-o", "run")
    run_job(cuda, 2, "-o", "run", "-f", "true", job=2)
    release(running)
    assert Report("run.2").counts("kernels") == {"mine": 1}
    assert Report("run.3").counts("kernels") == kernels(range(2))


def test_a_late_rank_follows_its_job_though_the_name_has_become_free_to_replace(cuda):
    running = start_job(cuda, 2, "-o", "run")
    early = start_job(cuda, 2, "-o", "run", "-f", "true", job=2, ranks=[0])
    release(running)
    release(early + start_job(cuda, 2, "-o", "run", "-f", "true", job=2, ranks=[1]), job=2)
    for name in ("run", "run.2"):
        assert Report(name).counts("kernels") == kernels(range(2))


def test_ranks_whose_own_names_are_taken_or_the_same_all_record(cuda):
    def stale(rank, size, job):
        return slurm(rank, size, job) | {"RANK": 0}

    run_job(cuda, 3, "-o", "run.%q{RANK}", of=stale)
    found = [Report(name).process["rank"] for name in ("run.0", "run.0.2", "run.0.3")]
    assert sorted(found) == [0, 1, 2]


@pytest.mark.parametrize(
    ("pattern", "name", "reason"),
    [
        ("absent/run", "run", "create its folder first"),
        ("/proc/run", "run", "cannot write"),
        ("run.%q{UNSET}", "report1", "UNSET, which is not set"),
    ],
)
def test_a_job_whose_name_cannot_be_used_records_in_the_current_folder(cuda, pattern, name, reason):
    _, said = run_job(cuda, 3, "-o", pattern)
    assert said.count("warning") == 1 and reason in said
    assert Report(name).counts("kernels") == kernels(range(3))


def test_a_rank_with_nowhere_to_write_runs_as_it_would_without_warplight():
    script = "echo $A; read -r c </proc/$$/task/$$/children; echo $c"
    words = ["sh", "-c", f"{script}; grep ^Sig[BI] /proc/self/status; exit 7"]
    no_pipe = ["env", "--ignore-signal=PIPE"]
    bare = run(*no_pipe, *words, env={"A": "b"}, cwd="/proc", status=7)
    rank = [*no_pipe, WARPLIGHT, "profile", "-o", "run", "-e", "A=b", *words]
    done = run(*rank, env=slurm(1, 2), cwd="/proc", status=7)
    assert done.stdout == bare.stdout and "rank 1 runs unrecorded" in done.stderr
    required = profile("--require", "cuda", *words, env=slurm(1, 2), cwd="/proc", status=125)
    assert required.stdout == ""


def test_an_export_that_is_in_the_way_stops_no_job(cuda):
    Path("run.sqlite").write_text("mine")
    _, said = run_job(cuda, 2, "-o", "run", "--export", "sqlite")
    assert said.count("ignoring --export") == 1 and Path("run.sqlite").read_text() == "mine"
    assert Report().counts("kernels") == kernels(range(2))


def test_a_log_file_that_cannot_be_written_stops_no_job():
    words = ["kernels", "--ranks", "0", "--log-file", "absent/out", "touch", "ran"]
    assert "cannot write absent/out" in warplight(*words, status=125).stderr
    assert not Path("ran").exists()
    assert "using standard output instead" in warplight(*words, env=slurm(0, 2)).stderr
    assert Path("ran").exists()


def test_a_stale_rank_hides_neither_the_task_s_nor_that_of_a_worker_inside_it(cuda):
    stale = {"RANK": 0, "WORLD_SIZE": 4, "MASTER_ADDR": "n0"}
    script = f"{cuda.workload} mark,task; GROUP_RANK=0 RANK=0 {cuda.workload} mark,worker"
    report = profile("sh", "-c", script, env=cuda.env() | slurm(1, None) | stale)
    assert [it["rank"] for it in report.processes] == [1, 0]
    # The batch script's own launcher, around `srun`.
    script = f"for rank in 0 1; do SLURM_PROCID=$rank {cuda.workload} mark,task; done"
    report = profile(
        "sh", "-c", script, env=cuda.env() | {"RANK": 0, "SLURM_PROCID": 0}, name="out"
    )
    assert [it["rank"] for it in report.processes] == [0, 1]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo -u train.py fit", "-u train.py --local_rank=1 fit"),
        ("echo python3 -m train fit", "python3 -m train --local_rank=1 fit"),
        ("echo -m 5 fit", "-m 5 fit --local_rank=1"),
    ],
)
def test_deepspeed_s_local_rank_is_passed_on_to_the_program(command, expected):
    done = warplight("--local_rank=1", "profile", "-o", "run", *command.split())
    assert done.stdout == f"{expected}\n"


@LAUNCHERS
def test_force_replaces_the_old_report_once_however_the_ranks_race(cuda, of):
    cuda.profile("kernel,old,1,1")
    Path("run.warplight/notes.txt").write_text("mine")
    for job in (1, 2):
        _, said = run_job(cuda, 10, "-o", "run", "-f", "true", of=of, job=job)
        assert Report().counts("kernels") == kernels(range(10)) and said.count(SUMMARY) == 1
    assert Path("run.warplight/notes.txt").exists() and not list(Report().folder.rglob(".*"))


@LAUNCHERS
def test_force_on_a_late_rank_keeps_the_ranks_that_have_ended(cuda, of):
    run_job(cuda, 3, "-o", "run", "-f", "true", "--ranks", "0", of=of, ranks=[0])
    _, said = run_job(cuda, 3, "-o", "run", "-f", "true", of=of, ranks=[2])
    assert Report().counts("kernels") == kernels([0, 2])
    assert SUMMARY not in said and "rank 2 started after the job's summary" in said


def test_slurm_s_three_variables_are_enough(cuda):
    def bare(rank, size, job):
        return slurm(rank, None, job)

    assert run_job(cuda, 3, "-o", "run", of=bare)[1].count(SUMMARY) == 1
    assert Report().counts("kernels") == kernels(range(3))


@pytest.mark.parametrize("own_kernel", [False, True])
def test_force_never_takes_a_report_from_a_running_job(cuda, own_kernel):
    running = start_job(cuda, 2, "-o", "run", host=two_hosts, own_kernel=own_kernel)
    # As on a file system whose locks stay on their own host.
    Path("run.warplight/WARPLIGHT").unlink()
    Path("run.warplight/WARPLIGHT").touch()
    for intruder in (slurm(0, None, job=2), slurm(1, 2), {}):
        words = ["-f", "true", "--ranks", "1", "true"]
        done = profile(*words, env=intruder, status=0 if intruder else 125)
        assert "still being recorded" in done.stderr
    release(running)
    assert Report().counts("kernels") == kernels(range(2))


@LAUNCHERS
def test_the_default_name_gives_each_job_one_report(cuda, of):
    for job in (1, 2):
        run_job(cuda, 4, of=of, job=job)
        assert Report(f"report{job}").counts("kernels") == kernels(range(4))
    assert len(list(Path().glob("*.warplight"))) == 2


def test_a_name_for_each_rank_or_host_misses_no_rank_and_the_reports_combine(cuda):
    _, said = run_job(cuda, 2, "-o", "one.%q{SLURM_PROCID}")
    assert said.count(SUMMARY) == 2 and "missing" not in said
    assert Report("one.1").counts("kernels") == kernels([1])
    _, said = run_job(cuda, 4, "-o", "on.%h", job=2, host=two_hosts)
    assert said.count(SUMMARY) == 2 and "missing" not in said
    assert [row["Rank"] for row in stats("rank_sum", "on.n1", "on.n0")] == ["0", "1", "2", "3"]


def test_reports_on_the_hosts_own_disks_are_complete_together(cuda):
    def on(disk, rank):
        Path(disk).mkdir()
        return launch(
            "-o", f"{disk}/run", cuda.workload, *work(rank), env=cuda.env() | slurm(rank, 2)
        )

    _, said = finish([on("a", 0), on("b", 1)])
    assert (
        "of the 2 ranks of a Slurm step, rank 1 never joined" in said and "[rank-missing]" in said
    )
    assert "rank 0 never joined" in warplight("stats", "b/run").stderr
    assert warplight("stats", "a/run", "b/run").stderr == ""


def test_chosen_ranks_record_and_the_others_only_run(cuda):
    _, said = run_job(cuda, 5, "-o", "run", "--ranks", "0,2-3", "--require", "cuda")
    assert Report().counts("kernels") == kernels([0, 2, 3])
    assert said.count(SUMMARY) == 1 and "warning" not in said


def test_ranks_are_chosen_by_each_process_s_own_rank(cuda):
    """As under `warplight profile torchrun`, and under `srun warplight profile torchrun`."""

    def workers(*ranks):
        lines = [f"RANK={rank} {cuda.workload} {' '.join(work(rank))}" for rank in ranks]
        return ["sh", "-ec", "\n".join(lines)]

    alone = profile("--ranks", "1,3-4", *workers(0, 1, 2, 3), env=cuda.env(), name="alone")
    assert alone.counts("kernels") == kernels([1, 3]) and "rank 4 recorded nothing" in alone.stderr
    assert (
        "rank 2 recorded nothing" in profile(*workers(0, 1, 3), env=cuda.env(), name="gap").stderr
    )
    nodes = [
        launch(
            "-o",
            "run",
            "--ranks",
            "0-1,3",
            *workers(2 * n, 2 * n + 1),
            env=cuda.env() | slurm(n, 2),
        )
        for n in (0, 1)
    ]
    assert "warning" not in finish(nodes)[1] and Report().counts("kernels") == kernels([0, 1, 3])


def test_a_choice_that_leaves_every_process_out_is_given_as_the_reason(cuda):
    alone = cuda.profile("kernel,k,1,10", "--ranks", "0", name="alone").stderr
    for said, chosen in [(alone, 0), (run_job(cuda, 2, "-o", "run", "--ranks", "7")[1], 7)]:
        assert f"with a rank in `--ranks {chosen}`" in said and "nor its children" not in said


def test_kernels_of_many_ranks_are_shown_once(cuda):
    def one(rank):
        ops = [f"touch,up{rank}", "await,up0", "await,up1", *work(rank)]
        env = cuda.env() | slurm(rank, 2)
        return start("kernels", "-o", "run", "--json", cuda.workload, *ops, env=env)

    printed, said = finish([one(0), one(1)])
    assert "k0" in printed and "k1" in printed and json.loads(printed)
    assert said.count(SUMMARY) == 1 and "counted   3 launches" in said


def test_a_list_of_ranks_that_does_not_parse_is_refused():
    assert "such as 0,8-15" in profile("--ranks", "8-2", "touch", "ran", status=125).stderr
    assert not Path("ran").exists()


def test_a_killed_program_is_named_with_its_rank_and_host(cuda):
    def ops(rank):
        return [*work(rank), *(["await,now", "die,kill"] if rank == 1 else ["touch,now"])]

    _, said = run_job(cuda, 2, "-o", "run", ops=ops, host=two_hosts, statuses=[0, -9])
    assert "rank 0 exited with 0, rank 1 was killed by SIGKILL" in said
    assert "workload (rank 1 on n0, pid" in said and Report().counts("ranges") == {"step": 2}


@pytest.mark.parametrize("own_kernel", [False, True])
def test_a_rank_killed_with_its_launcher_is_reported_and_keeps_its_ranges(cuda, own_kernel):
    launchers = start_job(cuda, 3, "-o", "run", host=two_hosts, own_kernel=own_kernel)
    os.killpg(launchers[2].pid, signal.SIGKILL)
    _, said = release(launchers, [0, 0, -9])
    assert said.count(SUMMARY) == 1 and "rank 2 joined and did not finish" in said
    assert stats("nvtx_sum", "run")[0]["Instances"] == "3"
    warplight("env", "--finish", "-o", "run")
    assert Report().counts("ranges") == {"step": 3}


def test_a_rank_whose_logs_a_reader_converted_still_knows_them_as_its_own(cuda):
    script = f"{cuda.workload} {' '.join(work(0))}; touch up; until [ -e go ]; do sleep 0.05; done"
    env = cuda.env() | slurm(0, None)
    launcher = launch("-o", "run", "--require", "cuda", "sh", "-c", script, env=env)
    wait_until(Path("up").exists)
    warplight("stats", "run")
    assert Report().counts("kernels") == kernels([0])
    Path("go").touch()
    finish([launcher])


def test_require_fails_the_rank_that_does_not_meet_it(cuda):
    def ops(rank):
        return work(rank) if rank == 0 else ["mark,idle"]

    _, said = run_job(cuda, 2, "-o", "run", "--require", "cuda", ops=ops, statuses=[0, 125])
    assert "rank 1 left a lane of --require empty" in said


def test_stats_and_exports_are_made_once_from_all_ranks(cuda):
    printed, _ = run_job(cuda, 3, "-o", "run", "--stats", "true", "--export", "sqlite")
    assert printed.count("cuda_gpu_kern_sum") == 1
    assert len(stats("cuda_gpu_trace", "run.sqlite")) == 6


def test_each_rank_has_its_own_capture_window(cuda):
    def ops(rank):
        return ["kernel,early,1,10", "profiler-start", *work(rank), "profiler-stop"]

    run_job(cuda, 2, "-o", "run", "-c", "cudaProfilerApi", "--capture-range-end", "stop", ops=ops)
    assert Report().counts("kernels") == kernels(range(2))


def test_a_command_that_no_rank_finds_leaves_things_as_they_were(cuda):
    def attempt(name):
        words = ["-o", name, "-f", "true", "no-such-program"]
        finish([launch(*words, env=slurm(rank, 6)) for rank in range(6)], [127] * 6)

    cuda.profile("kernel,old,1,1")
    before = contents()
    attempt("run")
    attempt("new")
    assert contents() == before and not Report("new").folder.exists()


def test_a_rank_that_cannot_start_takes_nothing_from_the_others(cuda):
    running = start_job(cuda, 2, "-o", "run", "--ranks", "0", ranks=[0])
    profile("no-such-program", env=slurm(1, 2), status=127)
    release(running)
    assert Report().counts("kernels") == kernels([0])


@pytest.mark.parametrize("force", ["false", "true"])
@pytest.mark.parametrize("new_port", [False, True])
def test_each_attempt_of_torchrun_has_a_report_whichever_agents_count_it(cuda, force, new_port):
    names = ["run", "run.restart1", "run.restart2", "run.restart3"]
    for attempt, counts in enumerate([(0, 0), (0, 1), (1, 1), (1, 1)]):

        def of(rank, size, job, attempt=attempt, counts=counts):
            port = {"MASTER_PORT": 29500 + attempt * new_port}
            return torchrun(rank, size, job) | port | {"TORCHELASTIC_RESTART_COUNT": counts[rank]}

        assert "warning" not in run_job(cuda, 2, "-o", "run", "-f", force, of=of)[1]
    assert sorted(path.stem for path in Path().glob("*.warplight")) == names
    assert all(Report(name).counts("kernels") == kernels(range(2)) for name in names)


def test_a_rank_with_a_report_of_its_own_keeps_an_attempt_that_its_agent_did_not_count(cuda):
    for attempt in range(3):
        words = ["-o", "run.%q{RANK}", "-f", "true", cuda.workload, f"kernel,k{attempt},1,1"]
        warplight("profile", *words, env=cuda.env() | torchrun(1, 2))
    for attempt, name in enumerate(["run.1", "run.1.restart1", "run.1.restart2"]):
        assert Report(name).counts("kernels") == {f"k{attempt}": 1}
    warplight("profile", *words, env=cuda.env() | torchrun(1, 2, job=2))
    assert Report("run.1").counts("kernels") == {"k2": 1}
    assert len(list(Report("run.1").folder.glob("runs/agent-*"))) == 1


def test_a_name_with_a_rank_that_is_not_ones_own_replaces_nothing(cuda):
    for rank in (0, 1):
        words = ["-o", "run.%q{RANK}", "-f", "true", cuda.workload, *work(rank)]
        warplight("profile", *words, env=cuda.env() | slurm(rank, 2) | {"RANK": 0})
    assert Report("run.0").counts("kernels") == kernels([0])
    assert Report("run.0.2").counts("kernels") == kernels([1])


def test_a_first_attempt_replaces_no_report_that_is_named_like_a_restart(cuda):
    cuda.profile("kernel,mine,1,1", name="run.restart1")
    Path("run.warplight").write_text("no report")
    run_job(cuda, 2, "-o", "run", "-f", "true", of=torchrun)
    assert Report("run.restart1").counts("kernels") == {"mine": 1}
    assert Report("run.restart2").counts("kernels") == kernels(range(2))


@pytest.mark.parametrize("words", ["timeout 60 ./srun", "./mpirun.openmpi"])
def test_a_launcher_around_a_whole_job_is_no_rank_of_it(words):
    Path(words.split()[-1]).symlink_to("/bin/true")
    env = {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "head"}
    assert "rank" not in profile(*words.split(), "python", env=env).stderr


def test_a_rank_that_missed_an_attempt_joins_the_present_one(cuda):
    run_job(cuda, 2, "-o", "run", "--ranks", "0", of=torchrun, ranks=[0])
    early = start_job(cuda, 2, "-o", "run", of=torchrun, ranks=[0])
    release(early + start_job(cuda, 2, "-o", "run", of=torchrun, ranks=[1]))
    assert Report("run.restart1").counts("kernels") == kernels(range(2))


@pytest.mark.parametrize("count", ["SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"])
def test_a_single_command_that_is_restarted_keeps_its_earlier_attempts(cuda, count):
    for attempt in (0, 2):
        cuda.profile(f"kernel,k{attempt},1,1", "-f", "true", env={count: attempt})
    assert Report().counts("kernels") == {"k0": 1}
    assert Report("run.restart2").counts("kernels") == {"k2": 1}


def test_a_job_can_be_named_where_its_launcher_does_not(cuda):
    def named(rank, size, job):
        return {"RANK": rank, "WORLD_SIZE": size, "WARPLIGHT_JOB": f"hunter{job}"}

    run_job(cuda, 2, "-o", "run", of=named)
    assert Report().counts("kernels") == kernels(range(2))
    assert not any(b"hunter" in (data or b"") + bytes(path) for path, data in contents().items())


@pytest.mark.parametrize("path", ["run.warplight", "run.warplight/notes.txt"])
def test_a_job_never_replaces_what_is_not_a_report(path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("mine")
    assert "never replaced" in profile("-f", "true", "true", env=slurm(0, None)).stderr
    assert Path(path).read_text() == "mine" and Report("run.2").folder.is_dir()
    assert len(list(Path().glob("run.warplight/*"))) == len(Path(path).parts) - 1


def test_a_rank_that_is_left_out_of_reports_by_rank_says_nothing(cuda):
    _, said = run_job(cuda, 3, "-o", "run.%q{SLURM_PROCID}", "--ranks", "1")
    assert said.count(SUMMARY) == 1 and "warning" not in said
    assert Report("run.1").counts("kernels") == kernels([1]) and Report("run.0").processes == []


def test_a_launcher_whose_session_began_outside_its_pid_namespace_passes_signals_on():
    script = f"""{WARPLIGHT} profile -o run sh -c 'touch up; exec sleep 600' &
        until [ -e up ]; do sleep 0.05; done; kill $!; wait $!"""
    done = run("unshare", "-Urpf", "--mount-proc", "sh", "-c", script, status=128 + signal.SIGTERM)
    assert "was killed by SIGTERM" in done.stderr


def test_ranks_that_start_together_all_load_one_copy_of_the_recorder(tmp_path):
    """Over NFS, a file that another host replaces is lost to those who have it mapped."""
    words = ["-o", "run", "sh", "-c", 'stat -c %i "$CUDA_INJECTION64_PATH"']
    cache = {"XDG_CACHE_HOME": tmp_path}
    inodes, _ = finish([launch(*words, env=cache | slurm(rank, 12)) for rank in range(12)])
    (library,) = Path("warplight").glob("*.so")
    assert inodes.split() == [str(library.stat().st_ino)] * 12
