"""A log and a report of every released format open whole.

Each `tests/formats/N.tar.gz` holds `log.warplight`, with only raw logs, and `report.warplight`, its
conversion by the release that wrote it. `live-N.tar.gz` is the same for version N of the live log,
from a flight recorder that wrapped and was killed, and adds `window.warplight`, a session's window
that is yet to be converted. They are never changed or removed.
"""

import json
import tarfile
from pathlib import Path

import pytest
from harness import ROOT, Report, stats, warplight

FIXTURES = sorted(ROOT.glob("tests/formats/*.tar.gz"))
SUMMARIES = ["nvtx_sum", "cuda_gpu_trace", "cuda_api_trace", "nvtx_gpu_proj_sum"]


def unpack(fixture):
    with tarfile.open(fixture) as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall()


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_an_old_log_gives_the_rows_of_its_old_conversion(fixture):
    unpack(fixture)
    for summary in SUMMARIES:
        assert stats(summary, "log") == stats(summary, "report") != []
    # From another boot, so nothing proves that its writers have ended.
    assert len(Report("log").logs) == len(Report("report").processes)


def test_format_1_has_what_was_recorded_in_it():
    unpack(ROOT / "tests/formats/1.tar.gz")
    for name in ("log", "report"):
        kernels = {row["Name"]: row["Total Time (ns)"] for row in stats("cuda_gpu_kern_sum", name)}
        assert kernels == {"saxpy(int, float, float*, float*)": "15000", "graph_node": "2000"}
        assert len(stats("cuda_gpu_mem_size_sum", name)) == 3
        assert {"library:registered", ":wide 漢字 🚀"} < {
            r["Range"] for r in stats("nvtx_sum", name)
        }


def test_live_log_2_has_what_was_recorded_in_it():
    unpack(ROOT / "tests/formats/live-2.tar.gz")
    for name in ("log", "window"):
        warplight("env", "--finish", "-o", name)
    kept, window = Report("log"), Report("window")
    for table in ("ranges", "marks", "kernels", "memcpys", "api_calls", "syncs"):
        then = Report("report").rows(table)
        assert [{column: row[column] for column in then[0]} for row in kept.rows(table)] == then
    assert kept.counts("ranges") == {"job": 1, "request": 1, "old": 4527, "step": 3, "hang": 1}
    assert kept.counts("kernels") == {"saxpy(int, float, float*, float*)": 3}
    edges = "select name, cut, unfinished from {ranges} where cut or unfinished order by 1"
    assert kept.sql(edges) == [("hang", False, True), ("job", True, True), ("request", True, True)]
    assert (window.counts("kernels"), window.counts("ranges")) == (
        {"inside": 3},
        {"job": 1, "step": 1},
    )


def test_the_current_live_log_has_a_fixture(jobs, cuda):
    ops = ["push,r", "print,up", "sleep,99000"]
    jobs("profile", "-o", "run", "--keep-last", "1MB", cuda.workload, *ops, env=cuda.env()).read()
    version = int.from_bytes(Report().logs[0].read_bytes()[8:12], "little")
    assert (ROOT / f"tests/formats/live-{version}.tar.gz").exists()


def test_the_current_format_has_a_fixture(cuda):
    version = cuda.profile("push,r pop").process["format_version"]
    assert (ROOT / f"tests/formats/{version}.tar.gz").exists()


def test_a_newer_report_or_log_is_refused_by_name_and_added_keys_are_not():
    unpack(FIXTURES[0])
    path = next(Path("report.warplight/processes").iterdir())
    process = json.loads(path.read_text()) | {"a_later_key": [1]}
    path.write_text("\ufeff" + json.dumps(process, indent=1).replace("\n", "\r\n"))
    warplight("stats", "report")
    path.write_text(json.dumps(process | {"format_version": 99}))
    log = Report("log").logs[0]
    log.write_bytes(log.read_bytes()[:8] + bytes([99]) + log.read_bytes()[9:])
    for name in ("report", "log"):
        assert "format 99, from a newer warplight" in warplight("stats", name, status=1).stderr
