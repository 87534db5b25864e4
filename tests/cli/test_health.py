"""NVML's samples: what each kind of GPU gives, an NVML that fails, and what is made of them."""

import json
import os
import sqlite3
import subprocess
from pathlib import Path

import pytest
from harness import TOOLS, Report, built, profile, start, stats, wait_until, warplight
from jobs import slurm
from readers import perfetto
from timelines import analysis, findings

# Steps of 20 ms for two seconds.
WORK = "repeat,100 push,step kernel,work,1,20000000 sync sleep,20 pop join"
PLAIN = {
    "power",
    "power_limit",
    "temperature",
    "sm_clock",
    "sm_clock_max",
    "memory_clock",
    "utilization",
    "memory_used",
}
PLAIN |= {f"throttle_{it}" for it in ("power_cap", "thermal", "power_brake", "hardware")}
LINKS = {"pcie_tx", "pcie_rx", "nvlink_tx", "nvlink_rx"}
ACTIVITY = {"sm_active", "sm_occupancy", "tensor_active", "dram_active"}


def with_nvml(cuda, nvml="", **knobs):
    age = "old" if nvml == "old" else "new"
    flags = (
        "-shared",
        "-fPIC",
        "-isystem",
        TOOLS / "nvml/include",
        f"-D{age.upper()}",
        "-Wno-unused-function",
    )
    library = built("nvml.c", *flags, name=f"nvml-{age}/libnvidia-ml.so.1")
    variables = cuda.env(nvml=nvml, nvml_trace=Path("inits").resolve(), **knobs)
    return variables | {"LD_LIBRARY_PATH": f"{library.parent}:{variables['LD_LIBRARY_PATH']}"}


def sampled(cuda, nvml="", ops=WORK, flags=(), **knobs):
    return profile(*flags, cuda.workload, *ops.split(), env=with_nvml(cuda, nvml, **knobs))


def means(*words):
    rows = stats("gpu_metric_sum", *(words or ["run"]))
    return {row["Metric"]: float(row["Avg"]) for row in rows}


def samplers():
    return [int(pid) for pid in Path("inits").read_text().split()]


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, check=False)
    return state.stdout.strip() in (b"", b"Z")


def test_an_h100_gives_every_metric_everywhere(cuda):
    report = sampled(cuda, ops=f"device,1 {WORK}", devices=3)
    assert report.stdout == "" and "losses    none" in report.stderr
    assert "W on average, up to 61 °C\n" in report.stderr and "NVML" not in report.stderr
    rows = stats("gpu_metric_sum", "run")
    assert rows[0] == {
        "Avg": "400.0",
        "Min": "400.0",
        "Max": "400.0",
        "Unit": "W",
        "Device": "1",
        "Metric": "power",
    }
    assert {row["Device"] for row in rows} == {"1"}
    found = means()
    assert set(found) == PLAIN | LINKS | ACTIVITY | {"energy"}
    assert [found[it] for it in ("sm_active", "tensor_active", "memory_used", "pcie_rx")] == [
        91,
        55,
        29000,
        10000,
    ]
    assert found["nvlink_tx"] == pytest.approx(18432, rel=0.2) and found["throttle_hardware"] == 0
    assert report.sql("select count(distinct pid) from {samples}") == [(1,)]

    told = analysis("run")
    (gpu,) = told["gpus"]
    assert gpu["joules_per_step"] == pytest.approx(400 * gpu["steps"]["median_ns"] / 1e9, rel=0.3)
    assert not {it["id"] for it in told["findings"]} & {"throttled", "idle-sms", "slow-clock"}
    assert " J a step" in warplight("analyze", "--html", "run.html", "run").stdout
    assert "<figcaption>Power (W)" in Path("run.html").read_text()

    for kind in ("perfetto", "sqlite", "kineto"):
        warplight("export", "-t", kind, "run")
    query = "select distinct unit, value from counter join counter_track t on track_id = t.id where t.name = 'power'"
    assert perfetto("run.pftrace", query) == [[("W", 400)]]
    query = "select distinct value from gpu_metrics where name = 'power'"
    assert sqlite3.connect("run.sqlite").execute(query).fetchall() == [(400,)]
    events = json.loads(Path("run.json").read_text())["traceEvents"]
    assert {it["args"]["W"] for it in events if it["ph"] == "C" and it["name"] == "power"} == {400}


@pytest.mark.parametrize(
    ("kind", "metrics", "watts"),
    [
        ("a100", PLAIN | LINKS | {"energy"}, 400),
        ("gb10", PLAIN - {"power_limit", "memory_used"} | {"energy", "host_memory_available"}, 400),
        ("mig", PLAIN - {"utilization"} | LINKS | {"energy"}, 400),
        ("old", PLAIN, 390),
    ],
)
def test_a_value_that_is_lacking_costs_only_itself(cuda, kind, metrics, watts):
    assert "NVML" not in sampled(cuda, kind).stderr
    found = means()
    assert set(found) == metrics and found["power"] == watts
    assert found.get("pcie_tx", 10000) == pytest.approx(10000, rel=0.3)
    assert analysis("run")["gpus"][0]["watts"] == pytest.approx(watts, rel=0.1)


@pytest.mark.parametrize(
    ("fault", "words", "has_samples"),
    [
        ("missing", "libnvidia-ml.so.1", False),
        ("crash", "has crashed", False),
        ("dying", "has crashed", True),
        ("hang", "NVML gave no answer", False),
        ("stuck", "NVML gave no answer", True),
    ],
)
def test_a_failing_nvml_costs_only_its_samples(cuda, fault, words, has_samples):
    variables = cuda.env() if fault == "missing" else with_nvml(cuda, fault)
    wait = 5500 if "answer" in words else 2000
    report = profile(
        cuda.workload, "kernel,k,3,1000", f"sleep,{wait}", "exit,7", env=variables, status=7
    )
    assert (
        words in " ".join(report.stderr.split()) and "--gpu-metrics-devices none" in report.stderr
    )
    assert "losses    none" in report.stderr and report.counts("kernels") == {"k": 3}
    assert bool(means()) == has_samples and not list(report.folder.glob("raw/*"))
    if fault != "missing":
        wait_until(lambda: has_ended(samplers()[0]))


def test_a_slow_call_is_dropped(cuda):
    counts = sampled(cuda, "slow").counts("gpu_metrics")
    assert counts["temperature"] == 3 < counts["power"]


@pytest.mark.parametrize(
    ("flags", "ops"),
    [(["--gpu-metrics-devices", "none"], "kernel,k,1,1000 sleep,900"), ([], "init sleep,900")],
)
def test_nvml_is_left_alone_when_told_to_or_when_no_gpu_is_used(cuda, flags, ops):
    report = sampled(cuda, ops=ops, flags=flags)
    assert not Path("inits").exists() and report.rows("gpu_metrics") == []


@pytest.mark.parametrize(
    ("state", "finding"), [("hot", "throttled"), ("capped", None), ("sparse", "idle-sms")]
)
def test_findings_of_one_gpu(cuda, state, finding):
    report = sampled(cuda, state, "repeat,120 push,step kernel,work,1,40000000 sleep,20 pop join")
    found = findings("run")
    assert set(found) & {"throttled", "idle-sms"} == {finding} - {None}
    if state == "hot":
        assert "throttled by heat 100% of the time" in report.stderr
        assert found["throttled"]["title"] == "The GPU is throttled by heat"
        assert "990 MHz, against 1980 MHz" in found["throttled"]["evidence"][0]


def ranks(cuda, works, nvml="", devices=2):
    jobs = []
    for rank, work in enumerate(works):
        variables = with_nvml(cuda, nvml, devices=devices) | slurm(
            rank, len(works), job=os.getpid()
        )
        jobs.append(
            start(
                "profile",
                "-o",
                "run",
                cuda.workload,
                f"device,{rank}",
                *work.split(),
                env=variables,
            )
        )
    for job in jobs:
        told = job.communicate(timeout=60)[1]
        assert job.returncode == 0, told


@pytest.mark.parametrize("is_clock_low", [True, False])
def test_one_child_samples_a_hosts_ranks_and_names_the_slow_one(cuda, is_clock_low):
    work = "repeat,100 push,step kernel,work,1,{} sleep,30 pop join"
    ranks(cuda, [work.format(14_000_000), work.format(28_000_000)], "lagging" * is_clock_low)
    assert {row["Device"] for row in stats("gpu_metric_sum", "run")} == {"0", "1"}
    # The other rank's launcher may take over for its last moments.
    first = Report().sql(
        "select count(distinct gpu) from {gpu_metrics} group by process order by count(*) desc"
    )
    assert first[0] == (2,)
    found = findings("run").get("slow-clock")
    assert (
        found["title"] == "Rank 1 lags because its clock is lower"
        if is_clock_low
        else found is None
    )


def test_another_rank_takes_over_when_the_first_ends(cuda):
    ranks(cuda, ["kernel,k,1,1000 sleep,1200", "sleep,600 kernel,k,1,1000 sleep,3000"])
    report = Report()
    (last,) = report.sql("select max(start_ns) from {gpu_metrics}")[0]
    assert len(samplers()) == 2 and last > min(it["ended_ns"] for it in report.processes) + 1e9


def test_samples_follow_capture_windows(cuda):
    ops = "kernel,k,1,1000 sleep,1500 profiler-start kernel,k,1,1000 sleep,900 profiler-stop sleep,1500"
    report = sampled(cuda, ops=ops, flags=["-c", "cudaProfilerApi", "--capture-range-end", "stop"])
    (window,) = report.process["windows"]
    rows = [row for row in report.rows("gpu_metrics") if row["name"] == "power"]
    assert len(rows) >= 3 and rows[0]["start_ns"] >= window["start_ns"] - 1e6
    assert rows[-1]["start_ns"] + rows[-1]["duration_ns"] <= window["end_ns"] + 1e6


def test_now_and_a_snapshot_have_the_latest_samples(cuda):
    ops = "repeat,80 kernel,k,1,1000 sleep,40 join touch,ready kernel,k,1,1000 await,done"
    job = start(
        "profile",
        "-o",
        "run",
        "--keep-last",
        "1s",
        cuda.workload,
        *ops.split(),
        env=with_nvml(cuda, "hot"),
    )
    try:
        wait_until(Path("ready").exists)
        shown = warplight("now", "run").stdout
        assert "400 W, 89 °C, 990 MHz, throttled by heat, SMs 91% active, 29.0 GB in use" in shown
        (process,) = json.loads(warplight("now", "--json", "run").stdout)["processes"]
        assert process["gpus"][0]["metrics"]["values"]["power"] == 400
        warplight("snapshot", "run", "-o", "past")
    finally:
        Path("done").touch()
        job.communicate(timeout=60)
    for name in ("past", "run"):
        ((length,),) = Report(name).sql(
            "select sum(duration_ns) from {gpu_metrics} where name = 'power'"
        )
        assert 0.3e9 < length < 1.3e9
