"""Sessions and flight recorders where each rank of a job has a launcher of its own."""

import signal
from pathlib import Path

import pytest
from harness import Report, stats, wait_until, warplight
from jobs import slurm
from living import appears, now, registry, sessions, snapshot, stop

NAMES = [["--session-new", "train"], []]


@pytest.fixture
def rank(jobs, cuda):
    """Starts a rank that launches a kernel in each phase, and ends when the file `end` appears."""

    def start(number, *words, phases=(), end="end", job=1):
        ops = ["push,train", "init", f"touch,up{number}"]
        for phase in phases:
            ops += [f"await,{phase}", f"kernel,{phase}{number},1,10", f"touch,{phase}{number}"]
        env = cuda.env() | slurm(number, 3, job)
        started = jobs(*words, cuda.workload, *ops, f"await,{end}", "pop", env=env)
        appears(f"up{number}")
        Path(f"up{number}").unlink()
        return started

    return start


def phase(name, *ranks):
    Path(name).touch()
    appears(*[f"{name}{number}" for number in ranks])


@pytest.mark.parametrize("name", NAMES)
def test_a_window_reaches_every_rank_even_one_that_starts_inside_it(rank, name):
    ranks = [rank(number, "launch", *name, phases="abc") for number in (0, 1)]
    phase("a", 0, 1)
    warplight("start", "-o", "run")
    ranks.append(rank(2, "launch", *name, phases="bc"))
    phase("b", 0, 1, 2)
    assert [(it["state"], it["ranks"], it["processes"]) for it in sessions()] == [
        ("recording", [0, 1, 2], 3)
    ]
    assert [it["rank"] for it in now(*name[1:])["processes"]] == [0, 1, 2]
    report = stop("run")
    assert report.counts("kernels") == {"b0": 1, "b1": 1, "b2": 1}
    assert report.stderr.count("The report is") == 1 and report.logs == []
    phase("c", 0, 1, 2)
    warplight("start", "-o", "timed", "-d", "0.1")
    assert (Report("timed").counts("kernels"), Report("timed").counts("ranges")) == (
        {},
        {"train": 3},
    )
    warplight("shutdown", "--timeout", "100")
    for job in ranks:
        job.finish(-signal.SIGTERM)
    assert "".join(job.stderr for job in ranks).count("armed and not recording") == 1
    assert [path.name for path in registry().iterdir()] == ["turn"]


def test_ranks_that_end_inside_a_window_give_one_report_and_one_summary(rank):
    ranks = [rank(number, "launch", phases="a") for number in range(3)]
    warplight("start", "-o", "run", "--export", "sqlite")
    phase("a", 0, 1, 2)
    Path("end").touch()
    for job in ranks:
        job.finish()
    said = "".join(job.stderr for job in ranks)
    assert said.count("The report is") == 1 and "3 kernels" in said and "error" not in said
    assert [it["exit"] for it in Report().processes] == [{"code": 0}] * 3
    assert Report().logs == [] and Path("run.sqlite").exists()


def test_another_job_or_a_second_of_one_rank_is_another_session(rank):
    rank(0, "launch", *NAMES[0])
    for other in (slurm(0, 3), slurm(1, 3, job=2)):
        renamed = warplight("launch", *NAMES[0], "true", env=other).stderr
        assert "is running already" in renamed and "start --session true-" in renamed
    assert "is running already" in warplight("launch", *NAMES[0], "true", status=125).stderr
    rank(0, "launch")
    rank(1, "launch", job=2)
    assert [it["ranks"] for it in sessions()] == [[0], [0], [1]]


@pytest.mark.parametrize("output", ["run", "run.%q{SLURM_PROCID}"])
def test_flight_recorders_of_one_job_share_a_name_a_snapshot_and_a_shutdown(rank, output):
    flags = ["profile", "-o", output, "--keep-last", "1MB", *NAMES[0]]
    ranks = [rank(number, *flags, phases="a") for number in range(3)]
    phase("a", 0, 1, 2)
    assert snapshot("saved", "train").counts("kernels") == {"a0": 1, "a1": 1, "a2": 1}
    warplight("shutdown", "--timeout", "100")
    for job in ranks:
        job.finish(-signal.SIGTERM)


@pytest.mark.parametrize("flags", [[], ["--keep-last", "1MB"]])
def test_now_shows_a_rank_that_left_early_after_its_launcher_has_gone(rank, flags):
    ends = ["end", "early", "end"]
    ranks = [rank(n, "profile", "-o", "run", *flags, end=end) for n, end in enumerate(ends)]
    Path("early").touch()
    ranks[1].finish()
    wait_until(lambda: now("run")["odd_ranks"] == [1])
    assert [it["state"] for it in now("run")["processes"]] == ["running", "exited", "running"]
    assert "what it recorded is in the report" in warplight("now", "run").stdout


def test_a_snapshot_holds_a_rank_that_has_ended(rank):
    ends = ["end", "early", "end"]
    flags = ["profile", "-o", "run", "--keep-last", "30s"]
    ranks = [rank(number, *flags, phases="a", end=end) for number, end in enumerate(ends)]
    phase("a", 0, 1, 2)
    Path("early").touch()
    ranks[1].finish()
    assert snapshot("saved", "run").counts("kernels") == {"a0": 1, "a1": 1, "a2": 1}
    assert len(stats("cuda_gpu_kern_sum", "saved")) == 3
