"""`warplight import`: a saved trace gives the answers that the trace does."""

import os
from pathlib import Path

import duckdb
import pytest
from harness import TRACES, start, stats, wait_until, warplight

SUMMARIES = (
    "nvtx_sum,cuda_gpu_trace,gpu_line_sum,op_sum:shapes,collective_sum,memory_sum,host_clocks"
)
SMALL = TRACES and TRACES / "eager-rtx5080.json.gz"


def answers(*inputs):
    told = warplight("analyze", "--json", *inputs).stdout
    return warplight("stats", "-f", "csv", "-r", SUMMARIES, *inputs).stdout, told


@pytest.mark.real_traces
@pytest.mark.parametrize(
    "name", ["resnet-0-workers.json.gz", "nccl-a100.json.gz", "eager-rtx5080.json.gz"]
)
def test_a_saved_trace_gives_the_same_answers(name):
    assert "wrote saved.warplight" in warplight("import", "-o", "saved", TRACES / name).stderr
    assert answers("saved") == answers(TRACES / name)


def test_exports_keep_their_notes_and_copies_count_once(cuda):
    cuda.profile("push,a kernel,k,5,1000 pop push,b kernel,other,2,1000 pop")
    warplight("export", "--range", "a", "-o", "a.sqlite", "run")
    os.link("a.sqlite", "again.sqlite")
    warplight("import", "a.sqlite", "again.sqlite")
    assert answers("a.warplight") == answers("a.sqlite")
    assert "was exported with --range `a`" in warplight("stats", "a.warplight").stderr


@pytest.mark.real_traces
def test_duckdb_reads_every_table_and_joins_its_processes():
    warplight("import", "-o", "saved", SMALL, TRACES / "nccl-a100.json.gz")
    kernels = sum(int(row["Instances"]) for row in stats("cuda_gpu_kern_sum", "saved"))
    joined = "'saved.warplight/kernels/*.parquet' join 'saved.warplight/processes/*.json' p on process = p.id"
    assert duckdb.sql(f"select count(*), count(distinct process) from {joined}").fetchall() == [
        (kernels, 2)
    ]
    assert duckdb.sql("select count(*) from 'saved.warplight/counters/*.parquet'").fetchall() == [
        (0,)
    ]


@pytest.mark.real_traces
def test_only_a_report_is_replaced_and_only_by_force_and_a_whole_import():
    warplight("import", "-o", "saved", SMALL)
    before = answers("saved")
    Path("saved.warplight/notes.txt").write_text("mine")
    Path("cut.json.gz").write_bytes(SMALL.read_bytes()[:-100])
    assert "-f true" in warplight("import", "-o", "saved", SMALL, status=1).stderr
    assert (
        "truncated"
        in warplight("import", "-f", "true", "-o", "saved", "cut.json.gz", status=1).stderr
    )
    assert "needs no import" in warplight("import", "-o", "twice", "saved", status=1).stderr
    assert "create its folder" in warplight("import", "-o", "no/such", SMALL, status=1).stderr
    assert answers("saved") == before
    warplight("import", "-f", "true", "-o", "saved", TRACES / "nccl-a100.json.gz")
    assert answers("saved") == answers(TRACES / "nccl-a100.json.gz")
    assert Path("saved.warplight/notes.txt").read_text() == "mine"
    assert [path.name for path in Path().glob("*warplight*")] == ["saved.warplight"]


def test_a_killed_import_leaves_nothing():
    os.mkfifo("trace.json")
    Path("tmp").mkdir()
    with (
        start("import", "trace.json", env={"TMPDIR": "tmp"}) as job,
        open("trace.json", "w") as pipe,
    ):
        pipe.write('{"traceEvents": [' + " " * 100_000)
        pipe.flush()
        wait_until(lambda: list(Path("tmp").iterdir()))
        job.kill()
    assert list(Path().glob("*warplight*")) == []
