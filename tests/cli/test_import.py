"""Reading PyTorch traces and Nsight Systems exports, and refusing what is neither."""

import contextlib
import gzip
import json
import os
import re
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from harness import start, stats, wait_until, warplight

KERNELS = "cuda_gpu_kern_sum"
EXPORT = """
    create table StringIds (id integer primary key, value text);
    insert into StringIds values (1, 'void ns::gemm<(int)4>(float *)');
    create table CUPTI_ACTIVITY_KIND_KERNEL (demangledName, globalPid, end, start, deviceId);
    insert into CUPTI_ACTIVITY_KIND_KERNEL values (1, 1 << 24, 30, 10, 0), (1, 2 << 24, 15, 10, 1);
"""
GEMM = {"void ns::gemm<(int)4>(float *)": 25}


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """The temporary folder, which every test must leave empty."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert os.listdir(folder) == []


def event(category="kernel", name="gemm", **fields):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 0,
        "tid": 7,
        "ts": 5,
        "dur": 2,
    } | fields


def trace(*events, **facts):
    return json.dumps({"traceEvents": events} | facts, indent=1).encode()


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    return name


def export(name, script=EXPORT):
    with contextlib.closing(sqlite3.connect(name)) as database:
        database.executescript(script)
    return name


def totals(summary, *words):
    return {list(row.values())[-1]: int(row["Total Time (ns)"]) for row in stats(summary, *words)}


def refusal(name):
    done = warplight("stats", name, status=1)
    assert done.stdout == "" and str(name) in done.stderr
    return done.stderr


ONE = trace(event(dur=2.001))
FORMS = {
    "plain.json": ONE,
    "packed.JSON.GZ": gzip.compress(ONE),
    "packed-but-not-named-so.json": gzip.compress(ONE),
    "unpacked-by-a-browser.json.gz": ONE,
    "in-two-members.json.gz": gzip.compress(ONE[:40]) + gzip.compress(ONE[40:]),
    "no-extension": ONE,
    "from-windows.json": b"\xef\xbb\xbf\r\n" + ONE.replace(b"\n", b"\r\n") + b"\r\n\r\n",
    "bare-array.json": json.dumps([event(dur=2.001)]).encode(),
    "sorted-keys.json": json.dumps(json.loads(ONE), sort_keys=True).encode(),
    "not-a-number.json": trace(event(dur=2.001, args={"a": float("nan"), "bytes": float("-inf")})),
    "null-args.json": trace(event(dur="2.001", args=None)),
    "from-2021.json": trace(event("Kernel", dur=2.001, pid="0", tid="stream 7")),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_trace_reads_the_same_however_it_was_saved(name):
    assert totals(KERNELS, write(name, FORMS[name])) == {"gemm": 2001}


def test_a_trace_can_come_through_a_pipe():
    done = warplight("stats", "-r", KERNELS, "-f", "csv", "/dev/stdin", input=ONE.decode())
    assert done.stdout.splitlines()[1].startswith("100.0,2001,1,")


def test_annotations_operators_and_python_functions_are_ranges_in_their_own_domains():
    kinds = ["user_annotation", "cpu_op", "python_function", "gpu_user_annotation", "Trace"]
    write("t.json", trace(*(event(kind, "f") for kind in kinds)))
    assert totals("nvtx_sum", "t.json") == {":f": 2000, "cpu_op:f": 2000, "python_function:f": 2000}


def test_a_kernel_of_no_duration_counts():
    (row,) = stats(KERNELS, write("t.json", trace(event(dur=0), event())))
    assert (row["Instances"], row["Min (ns)"]) == ("2", "0")


def test_copies_and_memsets_are_named_as_in_a_recording():
    copy = event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", args={"bytes": 3_000_000})
    write("t.json", trace(copy, event("gpu_memset", "Memset (Device)", args={"bytes": 1000})))
    sizes = {
        row["Operation"]: row["Total (MB)"] for row in stats("cuda_gpu_mem_size_sum", "t.json")
    }
    assert sizes == {"[CUDA memcpy Host-to-Device]": "3.000", "[CUDA memset]": "0.001"}


def test_events_that_cannot_be_used_are_counted_aloud():
    odd = [event("xpu_op"), event(ts=None), event(ts=1e300), event(dur=-1)]
    done = warplight("stats", "-r", KERNELS, "-f", "csv", write("t.json", trace(event(), *odd)))
    assert done.stdout.splitlines()[1].startswith("100.0,2000,1,")
    assert "without times): 3" in done.stderr and "before they started: 1" in done.stderr


@pytest.mark.parametrize("name", ["run.sqlite", "no extension", "odd ?#%41.db", "run.nsys-rep"])
def test_an_export_is_read_by_column_name_with_most_tables_missing(name):
    assert totals(KERNELS, export(name)) == GEMM
    assert totals(f"{KERNELS}:base", name) == {"gemm": 25}


def test_an_export_whose_strings_have_lost_their_key_is_read():
    assert totals(KERNELS, export("e", EXPORT.replace("integer primary key", ""))) == GEMM


def test_twin_calls_are_kept_apart_and_others_lose_their_suffix():
    script = """
        insert into StringIds values (2, 'cudaFree_v3020'), (3, 'cudaFree'), (4, 'cudaMalloc_v3020');
        create table CUPTI_ACTIVITY_KIND_RUNTIME (start, end, nameId);
        insert into CUPTI_ACTIVITY_KIND_RUNTIME values (0, 5, 2), (0, 6, 3), (9, 10, 4);
    """
    found = totals("cuda_api_sum", export("e", EXPORT + script))
    assert found == {"cudaFree_v3020": 5, "cudaFree": 6, "cudaMalloc": 1}


def test_reading_writes_nothing_beside_the_input():
    write("in/t.json", ONE)
    before = Path(export("in/e.sqlite", "pragma journal_mode = wal;" + EXPORT)).read_bytes()
    changed = os.stat("in").st_mtime_ns
    assert totals(KERNELS, "in/e.sqlite", "in/t.json") == GEMM | {"gemm": 2001}
    assert os.stat("in").st_mtime_ns == changed and Path("in/e.sqlite").read_bytes() == before


@pytest.mark.parametrize("name, base", [("in/t.json.gz", "in/t"), ("in/", "in")])
def test_a_dot_names_the_output_after_the_input(name, base):
    write("in/t.json.gz", gzip.compress(ONE))
    warplight("stats", "-r", KERNELS, "-f", "csv", "-o", ".", name)
    assert "2001" in Path(f"{base}_{KERNELS}.csv").read_text()


def test_a_folder_is_its_traces_once_each_and_nothing_else():
    for rank in range(9):
        write(f"job/rank-{rank}.json", trace(event(ts=5 + rank, dur=2.001)))
    write("job/rank-0.json.gz", gzip.compress(ONE))
    write("job/rank-9.trace", trace(event(ts=99, dur=2.001)))
    write("job/config.json", b'{"lr": 0.1}')
    write("job/train.log", b"[rank 0] done")
    export("job/e.sqlite")
    export("job/notes.sqlite", "create table notes (text)")
    assert totals(KERNELS, "job") == GEMM | {"gemm": 20010}


def test_a_folder_may_hold_reports_and_their_copies_count_once(cuda):
    write("job/t.json", ONE)
    cuda.profile("bench,10", name="job/run")
    recorded = totals(KERNELS, "job/run")
    shutil.copytree("job/run.warplight", "job/copy.warplight")
    warplight("export", "-o", "job/run.sqlite", "job/run")
    assert recorded and totals(KERNELS, "job") == recorded | {"gemm": 2001}


@pytest.mark.parametrize("content", [ONE[:-9], b"", b"<html>"])
def test_one_bad_rank_fails_its_folder(content):
    write("job/rank-0.json", ONE)
    write("job/rank-1.json", content)
    assert "rank-1.json" in refusal("job")


def test_a_trace_with_no_kernels_gives_a_header_and_no_rows():
    inputs = [write("a.json", trace()), write("b.json", trace(event("cpu_op")))]
    for name in [*inputs, export("e", "create table StringIds (id, value)")]:
        done = warplight("stats", "-r", KERNELS, "-f", "csv", name)
        assert done.stdout.startswith("Time (%),") and len(done.stdout.splitlines()) == 1


PACKED = gzip.compress(trace(*(event(ts=n) for n in range(2000))))
BAD = {
    "empty.json": (b"", "it is empty"),
    "empty.sqlite": (b"", "it is empty"),
    "empty.json.gz": (gzip.compress(b""), "it is empty"),
    "cut.json": (ONE[:-9], "JSON is truncated"),
    "cut-after-an-event.json": (json.dumps([event()]).encode()[:-1], "JSON is truncated"),
    "cut-early.json.gz": (PACKED[:20], "gzip data is truncated"),
    "cut.json.gz": (PACKED[: len(PACKED) // 2], "gzip data is truncated"),
    "cut-in-the-checksum.json.gz": (PACKED[:-3], "gzip data is truncated"),
    "corrupt.json.gz": (PACKED[:-8] + bytes(8), "gzip data is corrupt"),
    "colon.json": (ONE.replace(b'"name":', b'"name"'), "invalid at line 6"),
    "two.json": (ONE + ONE, "expected the end of the file"),
    "other.json": (b'{"a": 1}', "no list of trace events"),
    "numbers.json": (b"[1, 2]", "no list of trace events"),
    "null.json": (b'{"traceEvents": null}', "no list of trace events"),
    "wide.json": (ONE.decode().encode("utf-16"), "UTF-16"),
    "text.txt": (b"hello", "neither JSON nor an SQLite database"),
    "run.nsys-rep": (b"\x00\x01", "closed format.*SQLite export"),
    "run.NCU-REP": (b"\x00\x01", "closed format.*SQLite export"),
    "deep.json": (b'{"traceEvents": [{"args": ' + b"[" * 10**6, "nests more than 128 deep"),
    "long.json": (trace(event(name="k" * (2**20 + 1))), "name longer than 1 MiB"),
    "long-escapes.json": (trace(event(name="\n" * (2**20 + 1))), "name longer than 1 MiB"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause(name):
    content, cause = BAD[name]
    assert re.search(cause, refusal(write(name, content)))


@pytest.mark.parametrize(
    "script, cause",
    [
        ("create table notes (text)", "none of the tables of an Nsight Systems export"),
        ("create table StringTable (a); create table NVTX_EVENTS (a)", "nvprof"),
        ("create table CUPTI_ACTIVITY_KIND_KERNEL (a)", "has no column `start`"),
        (EXPORT + "update StringIds set value = hex(zeroblob(600000))", "longer than 1 MiB"),
    ],
)
def test_a_bad_database_is_refused_with_its_cause(script, cause):
    assert cause in refusal(export("e.sqlite", script))


def test_a_database_that_is_not_all_there_is_refused():
    whole = Path(export("whole.sqlite")).read_bytes()
    for size in (50, 4096, len(whole) - 1):
        assert "truncated" in refusal(write("cut.sqlite", whole[:size]))
    assert "gunzip" in refusal(write("e.sqlite.gz", gzip.compress(whole)))
    with contextlib.closing(sqlite3.connect("open.sqlite")) as database:
        database.executescript("pragma journal_mode = wal;" + EXPORT)
        assert "-wal file" in refusal("open.sqlite")


def test_a_folder_with_nothing_to_read_says_why():
    write("job/config.json", b"{}")
    assert "holds no recording or trace" in refusal("job")
    write("job/run.nsys-rep", b"\x00")
    assert "closed format" in refusal("job")


def test_a_report_in_a_newer_format_is_refused():
    os.mkdir("run.warplight")
    write("run.warplight/processes/a.json", b'{"format_version": 99}')
    assert "format 99, from a newer warplight" in refusal("run.warplight")


def test_input_at_the_limits_is_read():
    nested = json.loads("[" * 124 + "]" * 124)
    write("t.json", trace(event(name="k" * 2**20, args={"deep": nested, "stack": "s" * 2**21})))
    assert "k" * 2**20 in warplight("stats", "-r", KERNELS, "-f", "csv", "t.json").stdout


def test_an_imported_name_stays_text():
    write("t.json", trace(event(name="=cmd()\x1b[2J")))
    assert "\x1b" not in warplight("stats", "t.json").stdout
    assert not stats(KERNELS, "t.json")[0]["Name"].startswith("=")


def test_a_closed_pipe_is_no_error():
    write("t.json", trace(*(event(name=f"kernel {n}") for n in range(5000))))
    with start("stats", "t.json") as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == ("", 0)


def test_an_unusable_temporary_folder_is_named():
    done = warplight("stats", write("t.json", ONE), env={"TMPDIR": "missing"}, status=1)
    assert "cannot write missing" in done.stderr and "set TMPDIR" in done.stderr


def test_what_a_killed_import_left_is_removed_by_the_next_and_no_sooner(scratch):
    write("t.json", ONE)
    with start("stats", "/dev/stdin", stdin=subprocess.PIPE) as waiting:
        wait_until(lambda: any(lock.stat().st_size for lock in scratch.glob("*/lock")))
        warplight("stats", "t.json")
        (folder,) = scratch.iterdir()
        assert folder.stat().st_mode & 0o777 == 0o700
        waiting.kill()
    warplight("stats", "t.json")
    assert not folder.exists()
