"""A log and a report of every released format open whole.

Each `tests/formats/N.tar.gz` holds `log.warplight`, with only raw logs, and `report.warplight`, its
conversion by the release that wrote it. `log-N.tar.gz` is the same for version N of the log.
`live-N.tar.gz` has a log with a cap, from a flight recorder that wrapped and was killed, and adds
`window.warplight`, a session's window that is yet to be converted. They are never changed or
removed.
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


def test_log_3_has_what_was_recorded_in_it():
    unpack(ROOT / "tests/formats/log-3.tar.gz")
    warplight("env", "--finish", "-o", "log")
    for report in (Report("log"), Report("report")):
        assert report.counts("ranges") == {"deep": 300, "n" * 200: 1, "step": 3, "hang": 1}
        assert report.sql("select max(depth) from {ranges}") == [(299,)]
        assert report.sql("select name from {ranges} where unfinished") == [("hang",)]
        assert report.sql("select duration_ns from {overheads}") == [(900,)]
        assert report.counts("kernels") == {"saxpy(int, float, float*, float*)": 3}


@pytest.mark.parametrize(("version", "old_ranges"), [(2, 4527), (3, 4595)])
def test_a_log_with_a_cap_has_what_was_recorded_in_it(version, old_ranges):
    unpack(ROOT / f"tests/formats/live-{version}.tar.gz")
    for name in ("log", "window"):
        warplight("env", "--finish", "-o", name)
    kept, window = Report("log"), Report("window")
    for table in ("ranges", "marks", "kernels", "memcpys", "api_calls", "syncs"):
        then = Report("report").rows(table)
        assert [{column: row[column] for column in then[0]} for row in kept.rows(table)] == then
    recent = {"job": 1, "request": 1, "step": 3, "hang": 1}
    assert kept.counts("ranges") == recent | {"old": old_ranges}
    assert kept.counts("kernels") == {"saxpy(int, float, float*, float*)": 3}
    edges = "select name, cut, unfinished from {ranges} where cut or unfinished order by 1"
    assert kept.sql(edges) == [("hang", False, True), ("job", True, True), ("request", True, True)]
    assert (window.counts("kernels"), window.counts("ranges")) == (
        {"inside": 3},
        {"job": 1, "step": 1},
    )


def test_the_current_log_has_its_fixtures(jobs, cuda):
    ops = ["push,r", "print,up", "sleep,99000"]
    jobs("profile", "-o", "run", "--keep-last", "1MB", cuda.workload, *ops, env=cuda.env()).read()
    version = int.from_bytes(Report().logs[0].read_bytes()[8:12], "little")
    for kind in ("log", "live"):
        assert (ROOT / f"tests/formats/{kind}-{version}.tar.gz").exists()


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
