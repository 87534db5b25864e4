"""`warplight kernels` on the stand-ins, which fail any run that breaks the profiler's rules."""

import json
import sqlite3
from pathlib import Path

import pytest
from counting import DURATION, QUICK, as_json, as_rows, kernels, outcomes, queue_env
from harness import WARPLIGHT, Cuda, Report, warplight

SAXPY = "_Z5saxpyifPfS_"
DETAILS = (
    "ID,Process ID,Process Name,Host Name,Kernel Name,Context,Stream,Block Size,Grid Size,Device,CC,"
    "Section Name,Metric Name,Metric Unit,Metric Value"
)


def test_counters_reach_the_table_and_read_back_as_text_csv_and_json(cuda):
    Path("values").write_text(f"{SAXPY} dram__bytes.sum 12000000\n")
    ops = f"print,hello stream,2 kernel,{SAXPY},2,6000 exit,7"
    report = kernels(cuda, ops, status=7, metrics="values")
    wanted = "where metric = 'dram__bytes.sum' order by launch"
    assert report.sql(
        f"select name, launch, duration_ns, unit, value from {{counters}} {wanted}"
    ) == [("saxpy(int, float, float*, float*)", launch, 6000, "byte", 12e6) for launch in (0, 1)]
    assert report.stdout.startswith("hello\nsaxpy(int, float, float*, float*)\n")
    assert "12.0 MB of DRAM traffic at 2.00 TB/s" in report.stdout
    assert "counted   2 launches" in report.stderr and "warning" not in report.stderr
    assert report.rows("kernels") == [] and report.logs == []
    assert report.process["devices"] == cuda.profile("kernel,k,1,1", name="t").process["devices"]

    assert warplight("kernels", "-i", "run").stdout == report.stdout.removeprefix("hello\n")
    printed = warplight("kernels", "-i", "run", "--csv").stdout
    assert printed.splitlines()[0] == DETAILS
    second = {row["Metric Name"]: row for row in as_rows(printed) if row["ID"] == "1"}
    duration = list(second["Duration"].values())
    assert duration[5:] == [
        "1",
        "102",
        "(16, 8, 2)",
        "(10, 6, 14)",
        "0",
        "9.0",
        "Throughput",
        "Duration",
        "ns",
        "6000",
    ]
    assert second["Registers Per Thread"]["Metric Value"] == "40"
    assert second["Theoretical Occupancy"]["Metric Value"] == "75"
    units, _, raw = as_rows(warplight("kernels", "-i", "run", "--csv", "--page", "raw").stdout)
    assert (units["dram__bytes.sum"], raw["dram__bytes.sum"]) == ("byte", "12000000")
    assert all(value for name, value in raw.items() if name.startswith("launch__"))
    found = as_json("-i", "run")
    assert [kernel["launches"] for kernel in found["kernels"]] == [2]
    assert found["launches"][0]["occupancy_limiter"] == "registers"
    assert found["launches"][0]["metrics"]["launch__waves_per_multiprocessor"]["value"] == 840 / (
        6 * 132
    )
    details = warplight("kernels", "-i", "run", "-c", "1", "--page", "details").stdout
    assert "6.00 µs" in details and details.count("saxpy") == 1


@pytest.mark.parametrize("release", ["12.6", "13.0"])
def test_every_launch_call_is_counted_with_its_own_shape(release):
    shaped = [
        "plain",
        "ptsz",
        "ex",
        "ex-ptsz",
        "cooperative",
        "cooperative-ptsz",
        "handle",
        "unnamed",
    ]
    calls = [*shaped, "grid", "grid-async", "legacy"]
    ops = " ".join(f"launch,{call},{call},{10 + index},64" for index, call in enumerate(calls))
    rows = kernels(Cuda(release), f"stream,1 {ops}", *QUICK).rows("selections")
    assert [(row["name"], row["outcome"], row["registers"]) for row in rows] == [
        (call, "counted", 40) for call in calls
    ]
    assert [row["grid_x"] for row in rows] == [*range(10, 20), 1]
    assert {(row["block_x"], row["dynamic_shared_bytes"], row["stream"]) for row in rows[:8]} == {
        (64, 512, 101)
    }


def test_graphs_captures_and_collectives_are_skipped_and_listed(cuda):
    ops = """kernel,first,1,10 graph,3,2 capture kernel,inside,2,10 stream,1 kernel,beside,1,10 stream,0
        end-capture end-capture kernel,ncclDevKernel_AllReduce,1,10 launch,multi-device,all,1,1 reset kernel,last,1,10"""
    report = kernels(cuda, ops, *QUICK, "--require", "counters")
    assert outcomes(report) == [
        ("first", "counted"),
        *[("graph launch", "graph")] * 2,
        *[("inside", "captured")] * 2,
        ("beside", "captured"),
        ("ncclDevKernel_AllReduce", "nccl"),
        ("multi-device launch", "multi-device"),
        ("last", "counted"),
    ]
    for said in [
        "2 graph launches",
        "2 launches of inside: a stream capture",
        "1 launch of ncclDevKernel",
    ]:
        assert f"skipped   {said}" in report.stderr
    assert {"reason": "graph", "name": "graph launch", "launches": 2} in as_json("-i", "run")[
        "skipped"
    ]


def test_a_collective_is_known_by_any_word_of_its_name():
    collectives = [
        "_ZN7deep_ep9intranode8dispatchEPi",
        "_Z4mine11ncclDevComm",
        "_Z40ncclDevKernel_cut_short",
    ]
    ops = " ".join(f"kernel,{name},1,10" for name in [*collectives, "funcclamp"])
    found = outcomes(kernels(Cuda("12.4"), ops))
    assert [outcome for _, outcome in found] == ["nccl"] * 3 + ["traced"]


def test_other_threads_never_launch_or_copy_during_a_replay(cuda):
    work = "kernel,chosen,1,10 kernel,other,3,10 memcpy,h2d,64,3 memset,64,3 graph,2,1"
    ops = f"init threads,4 repeat,5 {work} join join"
    report = kernels(cuda, ops, *QUICK, "-k", "chosen", replay_ms=2)
    assert report.counts("counters") == {"chosen": 20}
    assert report.sql("select count(distinct launch) from {selections}") == [(20,)]


def test_every_process_and_gpu_is_counted_and_a_kill_loses_nothing(cuda):
    ops = "fork kernel,child,1,10 die,kill join kernel,zero,1,10 device,1 kernel,one,1,10"
    report = kernels(cuda, ops, *QUICK, devices=2, status=None)
    assert report.sql("select name, device from {counters} order by start_ns") == [
        ("child", 0),
        ("zero", 0),
        ("one", 1),
    ]


# Which launches are chosen does not depend on counters, and a CUPTI without them starts at once.
CHOICE = f"""kernel,a,1,1 kernel,{SAXPY},1,2 push,epoch kernel,a,1,3 push,step kernel,b,1,4 pop
    profiler-start kernel,a,1,5 profiler-stop pop start,request device,1 kernel,b,1,6 end kernel,a,1,7"""


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ("-k a", [1, 3, 5, 7]),
        ("-k saxpy -k b", [2, 4, 6]),
        ("-k regex:^[ab]$ -s 1 -c 2", [3, 4]),
        ("-k regex:float --kernel-name-base demangled", [2]),
        (f"--kernel-name={SAXPY} --kernel-name-base mangled", [2]),
        ("-k a --launch-skip-before-match 3 --launch-count=1", [5]),
        ("--nvtx --nvtx-include epoch/", [3, 4, 5]),
        ("--nvtx-include epoch/ --nvtx-exclude step/", [3, 5]),
        ("--nvtx-include request --nvtx-include epoch/step/", [4, 6]),
        ("--profile-from-start off", [5]),
        ("--devices 1", [6, 7]),
    ],
)
def test_flags_choose_launches(flags, chosen):
    report = kernels(Cuda("12.4"), CHOICE, "--json", *flags.split(), devices=2)
    assert [launch["duration_ns"] for launch in json.loads(report.stdout)["launches"]] == chosen


def test_choosing_nothing_says_which_flag_to_check(cuda):
    report = kernels(cuda, "kernel,a,1,1", "-k", "b", "--require", "counters", status=125)
    assert (
        "error: no launch was selected: check -k" in report.stderr
        and "`-k regex:PART`" in report.stderr
    )


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ({"profiler_fault": "cuptiProfilerInitialize:35"}, "counters-admin-only"),
        ({"profiler_fault": "cuptiProfilerGetCounterAvailability:35"}, "counters-admin-only"),
        ({"profiler_fault": "cuptiRangeProfilerSetConfig:35"}, "counters-admin-only"),
        ({"profiler_fault": "cuptiRangeProfilerEnable:39"}, "cupti-subscriber-conflict"),
        ({"profiler_fault": "cuptiProfilerGetCounterAvailability:26"}, "perfmon-held-by-other"),
        ({"vgpu": 1}, "shared-gpu-mode"),
        ({"release": "12.4"}, "cupti-too-old-for-counters"),
        ({"release": "12.6", "compute_capability": "7.0"}, "counters-unsupported"),
    ],
)
def test_without_counters_the_run_goes_on_with_what_tracing_knows(knobs, cause):
    knobs = dict(knobs)
    cuda = Cuda(knobs.pop("release", "13.0"))
    flags = [*QUICK, "--page", "summary", "-k", "wanted", "--queue-timeout", "0.3"]
    report = kernels(
        cuda, "kernel,other,1,10 kernel,wanted,3,7000 exit,9", *flags, status=9, **knobs
    )
    assert outcomes(report) == [("wanted", "traced")] * 3 and report.rows("counters") == []
    assert "7.00 µs median, 21.0 µs in 3 launches (traced; these are not counters)" in report.stdout
    assert (
        "grid 10 × 6 × 14, block 16 × 8 × 2, 40 registers, 3.07 kB of shared memory"
        in report.stdout
    )
    assert (
        "1.06 waves" in report.stdout and "75% theoretical, limited by registers" in report.stdout
    )
    assert f"[{cause}]" in report.stderr and "\n  fix    " in report.stderr
    metrics = as_json("-i", "run")["launches"][0]["metrics"]
    assert metrics["trace__duration"]["value"] == 7000 and DURATION not in metrics
    warplight("kernels", "-i", "run", "--require", "counters", status=125)


def test_a_gpu_that_is_first_used_after_a_refusal_has_its_occupancy_too(cuda):
    fault = "cuptiProfilerInitialize:35"
    report = kernels(
        cuda, "kernel,a,1,10 device,1 kernel,b,1,10", "--json", devices=2, profiler_fault=fault
    )
    assert [launch["occupancy_limiter"] for launch in json.loads(report.stdout)["launches"]] == [
        "registers"
    ] * 2


def test_required_counters_turn_a_refusal_into_125(cuda):
    fault = "cuptiProfilerInitialize:35"
    report = kernels(
        cuda, "kernel,a,1,1 print,ran", "--require", "counters", status=125, profiler_fault=fault
    )
    assert (
        report.stdout.startswith("ran\n")
        and "error: the driver keeps GPU counters" in report.stderr
    )


def test_with_another_subscriber_or_no_cupti_the_program_runs_and_the_cause_is_named(cuda):
    taken = kernels(cuda, "subscribe-first kernel,a,1,1 print,ran", name="taken")
    assert taken.stdout == "ran\n" and "[cupti-subscriber-conflict]" in taken.stderr
    assert "[cupti-library-not-found]" in kernels(cuda, "kernel,a,1,1", cupti=False).stderr


def test_a_copy_with_counters_is_preferred_to_an_older_one_in_the_process(cuda):
    report = kernels(cuda, f"preload,{Cuda('12.4').cupti} kernel,a,1,1", *QUICK)
    assert outcomes(report) == [("a", "counted")]


@pytest.mark.parametrize(
    ("knobs", "expected"),
    [
        ({"profiler_fault": "cuptiRangeProfilerStart:26:2"}, "counted counted counted counted"),
        ({"profiler_fault": "cuptiProfilerInitialize:26:3"}, "counted counted counted counted"),
        ({"profiler_fault": "cuptiRangeProfilerStop:8:1"}, "failed counted counted counted"),
        (
            {"profiler_fault": "cuptiProfilerGetCounterAvailability:1"},
            "counted counted counted counted",
        ),
        ({"profiler_fault": "cuptiRangeProfilerEnable:999"}, "traced traced traced traced"),
        ({"stray_ranges": 1}, "failed failed failed traced"),
    ],
)
def test_a_fault_costs_only_its_launch_until_it_keeps_coming(cuda, knobs, expected):
    report = kernels(cuda, "kernel,a,4,10", *QUICK, **knobs)
    assert [outcome for _, outcome in outcomes(report)] == expected.split()
    assert len(report.rows("counters")) == expected.count("counted")
    assert ("[counters-failed]" in report.stderr) == (set(expected.split()) != {"counted"})


def test_a_launch_that_the_driver_refuses_leaves_the_profiler_usable(cuda):
    report = kernels(cuda, "launch,plain,bad,1,0 kernel,good,1,10", *QUICK)
    assert outcomes(report) == [("bad", "failed"), ("good", "counted")]


@pytest.mark.parametrize("knobs", [{"chip": "GB20B"}, {"unavailable": "dram"}])
def test_a_metric_that_cannot_be_had_is_absent_and_never_zero(cuda, knobs):
    flags = ["--metrics", "dram__bytes.sum,sm__cycles_active.avg,launch__grid_size"]
    report = kernels(cuda, "kernel,a,1,10", *flags, **knobs)
    values = dict(report.sql("select metric, value from {counters}"))
    assert values == {DURATION: 10, "dram__bytes.sum": None, "sm__cycles_active.avg": 0}
    shown = [line.split() for line in report.stdout.splitlines()[-3:]]
    assert shown == [
        ["dram__bytes.sum", "absent"],
        ["sm__cycles_active.avg", "0", "cycle"],
        ["launch__grid_size", "840"],
    ]


def test_a_derived_figure_can_be_named_and_what_was_not_collected_is_said(cuda):
    Path("values").write_text("a dram__bytes.sum 30\n")
    report = kernels(
        cuda, "kernel,a,1,10", "--csv", "--metrics", "derived__dram_bandwidth", metrics="values"
    )
    assert [row["Metric Value"] for row in as_rows(report.stdout)] == [
        "3000000000"
    ] and "missing" not in report.stderr
    flags = [
        "--section",
        "throughput,stalls",
        "--metrics",
        "derived__flops,dram__bytes.sum,typo,launch__grid_size",
    ]
    said = warplight("kernels", "-i", "run", *flags).stderr
    assert "did not collect --section stalls --metrics derived__flops --metrics typo\n" in said


def test_a_refused_run_loses_neither_the_report_nor_the_log_file(cuda):
    kernels(cuda, "kernel,a,1,10", *QUICK, name="run.ncu-rep")
    warplight("kernels", "-i", "run", "--page", "raw", "--log-file", "out")
    earlier = Path("out").read_text()
    assert (
        "run.warplight exists; add `-f` to"
        in kernels(cuda, "kernel,b,1,10", "--log-file", "out", status=125).stderr
    )
    assert "`-f` takes no value" in kernels(cuda, "kernel,b,1,10", "-f", "true", status=125).stderr
    remote = ["kernels", "--remote", "gpu", "-o", "run", "-f", "true", "./app"]
    refused = warplight(*remote, env={"WARPLIGHT_SSH": "false"}, status=125)
    assert "`-f` takes no value" in refused.stderr
    assert Path("out").read_text() == earlier
    warplight("kernels", "-i", "run.ncu-rep", "--json", "--log-file", "out")
    assert json.loads(Path("out").read_text())["launches"][0]["name"] == "a"
    assert "-t nvtx" not in warplight("kernels", "-o", "run", "-f", "true", env=queue_env()).stderr


def test_flags_of_other_profilers_parse_and_say_what_happens_instead(cuda):
    flags = """--target-processes all --clock-control base --cache-control=all --replay-mode application
        --import-source yes --section LaunchStats --print-units base --csv --log-file out.csv -f"""
    Path("run.warplight").mkdir()
    report = kernels(cuda, "kernel,a,1,10 print,mine", *flags.split())
    assert report.stdout == "mine\n" and report.stderr.count("warplight: ignoring --") == 4
    assert {row["Section Name"] for row in as_rows(Path("out.csv").read_text())} == {
        "Launch Statistics"
    }


@pytest.mark.parametrize(
    "flags",
    [
        "--set huge",
        "--section Nope",
        "-k regex:(",
        "--nvtx-include /",
        "--log-file no/file",
        "-c x",
        "--metrics cycles",
    ],
)
def test_bad_flags_are_refused_before_the_program_runs(flags):
    done = warplight("kernels", *flags.split(), "touch", "ran", status=125)
    assert "error: " in done.stderr and list(Path().iterdir()) == []


def test_a_name_stays_text_in_every_format():
    name = "=cmd|\x1b[2J\x9b\"'"
    report = kernels(Cuda("12.4"), f"kernel,{name},1,10")
    pages = [[], ["--page", "details"], ["--csv"], ["--csv", "--page", "summary"], ["--json"]]
    for printed in [
        report.stdout,
        *(warplight("kernels", "-i", "run", *page).stdout for page in pages),
    ]:
        assert "cmd|" in printed and "\x1b" not in printed and "\x9b" not in printed
    assert as_rows(warplight("kernels", "-i", "run", "--csv").stdout)[0]["Kernel Name"].startswith(
        "'="
    )
    assert as_json("-i", "run")["launches"][0]["name"] == name


def test_any_timeline_can_be_read_as_traced_launches(cuda):
    cuda.profile("kernel,a,3,1000 launch,plain,tiny,4,32")
    found = as_json("-i", "run")["kernels"]
    assert [(it["name"], it["launches"], it["source"]) for it in found] == [
        ("tiny", 1, "traced"),
        ("a", 3, "traced"),
    ]
    assert [verdict["id"] for it in found for verdict in it["verdicts"]] == ["small-grid"]
    assert "no kernel" in warplight("kernels", "-i", "run", "-k", "b", status=1).stderr
    warplight("kernels", "-i", "missing", status=1)


def test_the_demo_is_counted(cuda):
    words = ["kernels", "-o", "run", "-c", "2", *QUICK, WARPLIGHT, "demo-workload"]
    report = Report("run", warplight(*words, env=cuda.env() | queue_env()))
    assert [outcome for _, outcome in outcomes(report)] == ["counted"] * 2


def test_an_sqlite_export_has_the_tables_that_its_schema_has_no_name_for(cuda):
    report = kernels(cuda, f"kernel,{SAXPY},2,6000")
    warplight("export", "-o", "run.sqlite", "run")
    database = sqlite3.connect("run.sqlite")
    for table, columns in [
        ("counters", "launch, metric, value"),
        ("selections", "launch, outcome"),
    ]:
        query = f"select name, {columns} from {{{table}}} order by 2, 3"
        assert (
            database.execute(query.format(**{table: table})).fetchall() == report.sql(query) != []
        )
