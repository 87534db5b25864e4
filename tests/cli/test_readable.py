"""What people read: tables that fit, and a page and a Perfetto trace that stay small."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
from pathlib import Path

import pytest
from harness import TRACES, WARPLIGHT, stats, warplight
from readers import perfetto


def event(category, name, start, length, tid=1, **arguments):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": tid,
        "ts": start,
        "dur": length,
        "args": arguments,
    }


def launch(number, name, start, stream=7):
    call = event("cuda_runtime", "cudaLaunchKernel", start, 1, correlation=number)
    return [call, event("kernel", name, start + 2, 1, correlation=number, device=0, stream=stream)]


def save(events):
    Path("trace.json").write_text(json.dumps({"traceEvents": events}))
    return "trace.json"


@pytest.fixture
def server():
    """A hundred requests of 1 to 100 ms, in a run of 20 s."""
    requests = [
        event("user_annotation", f"request, seq = {n}", 1000 + n * 150_000, n * 1000)
        for n in range(1, 101)
    ]
    return save([event("user_annotation", "serve", 1000, 20_000_000), *requests])


def rows(text):
    lines = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()[2:]]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:] if len(line) > 1]


def test_ranges_have_their_share_of_the_run_their_tails_and_folded_names(server):
    shown = warplight("stats", server)
    serve, request = rows(shown.stdout)
    assert (serve["Range"], serve["Run (%)"], serve["Total Time"]) == (":serve", "100.0", "20.0 s")
    assert [request[it] for it in ("Range", "Instances", "P90", "P99", "Max")] == [
        ":request",
        "100",
        "90.0 ms",
        "99.0 ms",
        "100 ms",
    ]
    assert float(request["Run (%)"]) == pytest.approx(25.25, abs=0.06)
    assert "Kernels" not in shown.stdout and shown.stderr == ""
    assert rows(warplight("stats", "--to", "10", server).stdout)[0]["Run (%)"] == "100.0"
    assert (
        rows(warplight("stats", "--timeunit", "ns", server).stdout)[0]["Max (ns)"]
        == "20,000,000,000"
    )
    assert len(stats("nvtx_sum", server)) == 101


def test_the_slowest_instances_and_the_top_rows(server):
    found = stats("nvtx_slowest", "--range", "request*", server)
    assert [row["Range"] for row in found] == [f":request, seq = {n}" for n in range(100, 90, -1)]
    assert (found[0]["Duration (ns)"], found[0]["Start (ns)"]) == ("100000000", "15000000000")
    shown = warplight("stats", "-r", "nvtx_slowest", "--top", "2", server).stdout
    assert len(rows(shown)) == 2 and shown.endswith("and 9 more rows\n")


def test_an_empty_table_that_was_asked_for_gets_a_note(server):
    shown = warplight("stats", "-r", "op_sum", server)
    assert shown.stdout == "" and "nothing to show in op_sum" in shown.stderr


@pytest.mark.real_traces
@pytest.mark.parametrize("columns", [80, 120])
def test_every_summary_fits_the_terminal(columns):
    names = re.findall(r"^ +- (\w+(?::\w+)?):", warplight("stats", "--help").stdout, re.MULTILINE)
    names = ",".join(name for name in names if "_" in name)
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))
    words = [
        WARPLIGHT,
        "stats",
        "-q",
        "--top",
        "3",
        "-r",
        names,
        TRACES / "resnet-0-workers.json.gz",
    ]
    with subprocess.Popen(words, stdout=terminal), open(reader, encoding="utf-8") as screen:
        os.close(terminal)
        lines = []
        with pytest.raises(OSError):
            lines.extend(screen)
    assert len(lines) > 80 and [line for line in lines if len(line.rstrip()) > columns] == []


def test_nested_ranges_on_many_streams_do_not_multiply():
    events = [event("user_annotation", f"r{n}", 1 + n, 100_000 - 2 * n) for n in range(3000)]
    for number in range(1, 3001):
        events += launch(number, "k", 5000 + 5 * number, stream=number)
    warplight("export", "-o", "run.pftrace", save(events))
    assert Path("run.pftrace").stat().st_size < 6e6
    assert {row["Total GPU Ops"] for row in stats("nvtx_gpu_proj_sum", "trace.json")} == {"3000"}


def test_a_large_perfetto_trace_is_compressed_and_whole(cuda):
    cuda.profile("repeat,40000 push,step kernel,gemm,3,1000 pop join")
    warplight("export", "-o", "run.pftrace", "run")
    assert Path("run.pftrace").stat().st_size < 30 * 400_000
    queries = ["select count(*) from slice where name = 'gemm'", "select count(*) from flow"]
    queries.append("select name from stats where severity = 'error' and value > 0")
    assert perfetto("run.pftrace", *queries) == [[(120_000,)], [(120_000,)], []]


def test_a_page_of_many_long_names_stays_small_and_loses_no_event():
    events = []
    for number in range(1, 40_001):
        events += launch(number, f"k{number}{'<&' * 400}", 10 * number)
    warplight("analyze", "--html", "page.html", save(events))
    page = Path("page.html").read_text()
    assert len(page.encode()) < 5e6
    view = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["views"]["moment-0"]
    lanes = [lane["slices"] for lane in view["lanes"]]
    counts = [sum(max(1, -it[3]) for it in slices) for slices in lanes]
    assert sum(map(len, lanes)) <= 15_000 and counts == [40_000, 40_000]


@pytest.mark.real_traces
def test_the_run_of_an_export_begins_with_its_capture():
    first = rows(
        warplight("stats", "-r", "nvtx_sum", TRACES / "training-2gpu-before.sqlite").stdout
    )[0]
    assert 20 < float(first["Run (%)"]) <= 100
