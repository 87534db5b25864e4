"""Exports, as Perfetto's engine, SQLite, nsys-ai, HolisticTraceAnalysis and warplight read them."""

import gzip
import json
import os
import sqlite3
import subprocess
from pathlib import Path

import pytest
from harness import PYTHON, TOOLS, TRACES, WARPLIGHT, contained, profile, stats, warplight
from readers import offline, perfetto

TRAINING = (
    "stream,1 name-stream,copies push,epoch repeat,3 push,step stream,0 kernel,_Z5saxpyifPfS_,4,5001 "
    "driver-kernel,relu,1,703 stream,1 memcpy,h2d,4096,1 memset,64,1 graph,3,1 mark,done sync pop join "
    "pop alloc,1024 free overhead,900"
)
SUMMARIES = (
    "cuda_gpu_kern_sum,cuda_gpu_kern_sum:mangled,cuda_api_sum,nvtx_sum,"
    "cuda_gpu_mem_time_sum,cuda_gpu_mem_size_sum,nvtx_gpu_proj_sum"
)
CATEGORIES = {
    "kernels": "'kernel'",
    "memcpys": "'memcpy'",
    "memsets": "'memset'",
    "api_calls": "'runtime_call', 'driver_call'",
    "syncs": "'sync'",
    "ranges": "'range'",
    "marks": "'mark'",
    "allocations": "'allocation'",
    "overheads": "'overhead'",
}
TRACKS = "slice join track on track.id = track_id"
ARROWS = """
    select call.name, work.category, count(*) from flow
    join slice call on call.id = slice_out join slice work on work.id = slice_in
    where extract_arg(call.arg_set_id, 'debug.correlation')
        = extract_arg(work.arg_set_id, 'debug.correlation')
    group by 1, 2 order by 1, 2"""
REAL = json.loads((TRACES / "expected.json").read_text()) if TRACES else {}


@pytest.fixture
def training(cuda):
    return cuda.profile(TRAINING, "--cuda-memory-usage", "true")


def export(output, *words, **options):
    warplight("export", "-o", output, *(words or ["run"]), **options)
    return Path(output)


def summaries(name, which=SUMMARIES):
    return warplight("stats", "-r", which, "-f", "csv", name).stdout


def written_trace(events, name="trace.json"):
    defaults = {"ph": "X", "cat": "user_annotation", "pid": 5, "tid": 5}
    Path(name).write_text(json.dumps({"traceEvents": [defaults | event for event in events]}))
    return name


def test_perfetto_has_every_event_to_the_nanosecond(training):
    queries = [
        f"select ts, dur, name from slice where category in ({c})" for c in CATEGORIES.values()
    ]
    for table, found in zip(CATEGORIES, perfetto(export("t.pftrace"), *queries), strict=True):
        expected = training.sql(f"select start_ns, duration_ns, name from {{{table}}}")
        assert expected and sorted(found) == sorted(expected), table


def test_perfetto_has_tracks_arrows_arguments_and_projected_ranges(training):
    tracks, threads, arrows, details, projected, nesting = perfetto(
        export("t.pftrace"),
        f"select distinct gpu.name as gpu, track.name from {TRACKS} join track gpu "
        "on gpu.id = track.parent_id where category in ('kernel', 'gpu_range') order by 2",
        "select distinct pid, process.name, tid from slice join thread_track t on t.id = track_id "
        "join thread using (utid) join process using (upid)",
        ARROWS.replace("work.category, count", "work.category as kind, count"),
        "select key, display_value from args where arg_set_id = "
        "(select arg_set_id from slice where name like 'saxpy%' limit 1)",
        f"select ts, dur, depth from {TRACKS} "
        "where track.name = 'Stream 7 ranges' and slice.name = 'epoch'",
        "select distinct depth, name from slice where name in ('cudaLaunchKernel', 'cuLaunchKernel')",
    )
    names = ["Stream 101 (copies)", "Stream 101 (copies) ranges", "Stream 7", "Stream 7 ranges"]
    assert tracks == [("GPU 0 (Stand-in GPU)", name) for name in names]
    assert threads == [(training.process["pid"], "workload", training.process["pid"])]
    assert arrows == [
        ("cuLaunchKernel", "kernel", 3),
        ("cudaGraphLaunch", "kernel", 9),
        ("cudaLaunchKernel", "kernel", 12),
        ("cudaMemcpyAsync", "memcpy", 3),
        ("cudaMemsetAsync", "memset", 3),
    ]
    assert {
        ("debug.grid", "10, 6, 14"),
        ("debug.block", "16, 8, 2"),
        ("debug.registers_per_thread", "40"),
        ("debug.shared_memory", "3072"),
        ("debug.mangled_name", "_Z5saxpyifPfS_"),
    } <= {(key.replace(" ", "_"), value) for key, value in details}
    extent = "min(start_ns), max(start_ns + duration_ns) - min(start_ns), 0"
    assert projected == training.sql(f"select {extent} from {{kernels}} where stream = 7")
    assert set(nesting) == {(2, "cudaLaunchKernel"), (3, "cuLaunchKernel"), (2, "cuLaunchKernel")}


def test_perfetto_keeps_slices_that_overlap_touch_repeat_or_nest_deeply():
    times = [(n, 40) for n in range(30)] + [(100, 5), (105, 0), (105, 5), (105, 5), (110, 0)]
    times += [(1000 + n, 2000 - 2 * n) for n in range(600)]
    events = [
        {"cat": category, "name": f"{category} {n}", "ts": start, "dur": length}
        for category in ("user_annotation", "kernel")
        for n, (start, length) in enumerate(times)
    ]
    trace = export("t.pftrace", written_trace(events[::-1]))
    (found,) = perfetto(trace, "select name, ts, dur from slice")
    assert sorted(found) == sorted((e["name"], e["ts"] * 1000, e["dur"] * 1000) for e in events)


def test_perfetto_keeps_negative_times_and_names_past_the_table_of_names():
    names = [f"{n} {'é' * 30_000}" for n in range(450)]
    events = [{"name": name, "ts": n - 7, "dur": 1} for n, name in enumerate(names)]
    trace = export("t.pftrace", written_trace(events))
    (found,) = perfetto(trace, "select ts, substr(name, 1, 4), length(name) from slice order by ts")
    assert found == [(n * 1000, name[:4], len(name)) for n, name in enumerate(names)]


def test_processes_that_share_a_pid_and_wrapped_ids_keep_their_own_arrows(cuda):
    cuda.profile("kernel,k,6,1000", first_correlation=2**32 - 3)
    trace = export("t.pftrace.gz", "run", "run")
    arrows, pids = perfetto(trace, ARROWS, "select pid from process where name like 'workload%'")
    assert arrows == [("cudaLaunchKernel", "kernel", 12)] and len(set(pids)) == 2
    query = "select count(distinct globalPid), count(*) from CUPTI_ACTIVITY_KIND_KERNEL"
    assert sqlite3.connect(export("t.db", "run", "run")).execute(query).fetchone() == (2, 12)


def test_sqlite_answers_the_usual_join_of_kernels_calls_and_ranges(training):
    database = sqlite3.connect(export("t.sqlite"))
    found = database.execute("""
        select short.value, count(*), sum(k.end - k.start), min(k.start) + utcEpochNs
        from CUPTI_ACTIVITY_KIND_KERNEL k, TARGET_INFO_SESSION_START_TIME
        join StringIds short on short.id = k.shortName
        join CUPTI_ACTIVITY_KIND_RUNTIME r on r.correlationId = k.correlationId
            and r.globalTid >> 24 = k.globalPid >> 24
        join StringIds call on call.id = r.nameId and call.value like 'cudaLaunchKernel%'
        join NVTX_EVENTS n on n.eventType = 59 and n.text = 'step' and n.globalTid = r.globalTid
            and r.start between n.start and n.end""").fetchall()
    ((first,),) = training.sql("select min(start_ns) from {kernels}")
    assert found == [("saxpy", 12, 12 * 5001, first)]
    copies = database.execute("""
        select distinct o.label, s.label, d.label, globalPid >> 24 & 0xffffff
        from CUPTI_ACTIVITY_KIND_MEMCPY join ENUM_CUDA_MEMCPY_OPER o on o.id = copyKind
        join ENUM_CUDA_MEM_KIND s on s.id = srcKind join ENUM_CUDA_MEM_KIND d on d.id = dstKind""")
    assert copies.fetchall() == [("Host-to-Device", "Pinned", "Device", training.process["pid"])]


def test_nsys_ai_reads_the_sqlite_export(training):
    reader, database = TOOLS / "venv/bin/nsys-ai", export("t.sqlite")
    assert "Stand-in GPU" in offline(reader, "info", database).stdout
    printed = offline(reader, "skill", "run", "top_kernels", database, "--format", "json").stdout
    found = {row["kernel_name"].split("(")[0]: row["invocations"] for row in json.loads(printed)}
    assert found == {"saxpy": 12, "graph_node": 9, "relu": 3}
    tree = offline(reader, "tree", database, "--gpu", "0", "--trim", "0", "100").stdout
    assert tree.index("epoch") < tree.index("step") < tree.index("saxpy")


def test_holistic_trace_analysis_reads_the_kineto_export_of_each_rank(cuda):
    Path("ranks").mkdir()
    for rank in (0, 1):
        report = cuda.profile(TRAINING, name=f"r{rank}", env={"RANK": rank})
        export(f"ranks/{rank}.json.gz", f"r{rank}")
    script = """if True:
        import json
        from hta.trace_analysis import TraceAnalysis
        analysis = TraceAnalysis(trace_dir="ranks", include_last_profiler_step=True)
        times = analysis.get_temporal_breakdown(visualize=False).set_index("rank")
        launches = analysis.get_cuda_kernel_launch_stats(ranks=[1], visualize=False)[1]
        print(json.dumps([sorted(times.index), times["kernel_time(us)"][1], len(launches)]))"""
    printed = offline(PYTHON, "-c", script, env={"HTA_DISABLE_NS_ROUNDING": 1}).stdout
    ranks, span, launches = json.loads(printed.splitlines()[-1])
    work = " union all ".join(
        f"select start_ns, duration_ns from {{{table}}}"
        for table in ("kernels", "memcpys", "memsets")
    )
    ((expected,),) = report.sql(f"select max(start_ns + duration_ns) - min(start_ns) from ({work})")
    assert ranks == [0, 1] and span == pytest.approx(expected / 1000, abs=0.01) and launches == 18


@pytest.mark.parametrize("output", ["t.sqlite", "t.json", "T.JSON.GZ"])
@pytest.mark.parametrize("graphs", ["node", "graph"])
def test_an_export_imports_as_the_same_summaries_and_timeline(cuda, output, graphs):
    script = f"{cuda.workload} {TRAINING}; {cuda.workload} kernel,other,2,9"
    profile("--cuda-graph-trace", graphs, "sh", "-c", script, env=cuda.env())
    assert summaries(export(output)) == summaries("run")
    for trace in ("cuda_gpu_trace", "cuda_api_trace"):
        assert stats(trace, output) == stats(trace, "run") != []


def test_filters_apply_to_exports(cuda):
    cuda.profile("kernel,early,2,10 push,step kernel,inside,3,10 pop")
    query = "select name, count(*) from slice where category in ('kernel', 'gpu_range') group by 1"
    trace = export("t.pftrace", "--range", "step", "run")
    assert perfetto(trace, query) == [[("inside", 3), ("step", 1)]]


@pytest.mark.parametrize("output", ["t.sqlite", "t.json"])
def test_domains_styles_and_awkward_names_survive_an_export(output):
    name = "a\"b\\c\n'); drop table NVTX_EVENTS; -- 漢"
    script = f"""if True:
        import nvtx
        with nvtx.annotate({name!r}, domain="lib"):
            nvtx.end_range(nvtx.start_range("request"))"""
    profile(PYTHON, "-c", script)
    found = {(row["Style"], row["Range"]) for row in stats("nvtx_sum", export(output))}
    assert found == {("PushPop", f"lib:{name}"), ("StartEnd", ":request")}


def test_a_report_with_no_events_exports_as_a_valid_empty_file():
    profile("true")
    assert perfetto(export("t.pftrace"), "select count(*) from slice") == [[(0,)]]
    assert json.loads(export("t.json").read_text())["traceEvents"] == []
    assert stats("nvtx_sum", export("t.sqlite")) == []


def test_the_type_comes_from_the_flag_or_the_name_and_the_name_from_the_input(training):
    assert "-t perfetto" in warplight("export", "-o", "t.dat", "run", status=1).stderr
    warplight("export", "run", status=2)
    assert "wrote run.sqlite" in warplight("export", "--type=SQLite", "run.nsys-rep").stderr
    printed = warplight("export", "-q", "-t", "kineto", "-o", "-", "run")
    assert printed.stderr == "" and json.loads(printed.stdout)["schemaVersion"] == 1
    assert gzip.decompress(export("t.db.gz").read_bytes()).startswith(b"SQLite format 3")
    assert sorted(os.listdir()) == ["run.sqlite", "run.warplight", "t.db.gz"]


def test_a_closed_pipe_is_no_error(training):
    reader, writer = os.pipe()
    os.close(reader)
    command = [WARPLIGHT, "export", "-t", "kineto", "-o", "-", "run"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_file_is_replaced_only_when_asked_and_an_input_never(training):
    Path("t.json").write_text("mine")
    assert "-f true" in warplight("export", "-o", "t.json", "run", status=1).stderr
    warplight("export", "-o", "t.json", "-f", "true", "missing", status=1)
    assert Path("t.json").read_text() == "mine"
    before = export("t.json", "-f", "true", "run").read_bytes()
    Path("link.json").symlink_to("t.json")
    (own,) = training.folder.glob("processes/*.json")
    for output, source in [
        ("t.json", "t.json"),
        ("link.json", "t.json"),
        ("t.json", "."),
        (own, "run"),
    ]:
        refusal = warplight("export", "-f", "true", "-o", output, source, status=1)
        assert "part of the input" in refusal.stderr
    assert Path("t.json").read_bytes() == before
    os.mkfifo("pipe.json")
    refusal = warplight("export", "-f", "true", "-o", "pipe.json", "run", status=1)
    assert "not a plain file" in refusal.stderr


@pytest.mark.parametrize("name", ["t.pftrace", "t.sqlite", "t.json"])
def test_a_full_disk_keeps_the_old_file_and_leaves_no_other(cuda, name):
    cuda.profile("kernel,k,5000,1000")
    script = """mkdir small; mount -t tmpfs -o size=64k none small; echo old >small/$2
        "$1" export -f true -o small/$2 run || echo $? $(ls -A small) $(cat small/$2)"""
    done = contained(script, WARPLIGHT, name)
    assert done.stdout == f"1 {name} old\n" and f"cannot write small/{name}" in done.stderr


def test_profile_exports_after_the_run_and_keeps_the_exit_status(cuda):
    report = cuda.profile("kernel,k,3,10 exit,7", "--export=sqlite,perfetto,kineto,hdf", status=7)
    assert "ignoring --export=hdf" in report.stderr and report.stdout == ""
    assert summaries("run.sqlite") == summaries("run.json") == summaries("run")
    assert perfetto("run.pftrace", "select count(*) from slice where name = 'k'") == [[(3,)]]


def test_profile_refuses_an_export_that_must_fail_before_it_runs_anything():
    Path("run.sqlite").write_text("mine")
    assert "run.sqlite exists" in profile("--export", "sqlite", "touch", "ran", status=125).stderr
    profile("--export", "sqlit", "touch", "ran", status=125)
    assert os.listdir() == ["run.sqlite"]
    profile("--export", "sqlite", "-f", "true", "true")
    assert Path("run.sqlite").read_bytes().startswith(b"SQLite")


def test_profile_keeps_the_report_and_a_file_that_took_the_exports_name_meanwhile():
    report = profile("--export", "kineto", "sh", "-c", "echo mine >run.json", status=125)
    assert "run.json exists" in report.stderr and Path("run.json").read_text() == "mine\n"
    warplight("stats", "run")


@pytest.mark.real_traces
@pytest.mark.parametrize("name", REAL)
def test_a_real_trace_loads_in_perfetto_whole_and_survives_both_round_trips(name):
    source, kinds = TRACES / name, [kind for kind in CATEGORIES if kind in REAL[name]]
    queries = [
        f"select count(*), ifnull(sum(dur), 0) from slice where category in ({CATEGORIES[kind]})"
        for kind in kinds
    ]
    expected = [[(REAL[name][kind]["count"], REAL[name][kind]["total_ns"])] for kind in kinds]
    assert kinds and perfetto(export("t.pftrace", source), *queries) == expected
    assert summaries(export("t.sqlite", source)) == summaries(source)
    assert summaries(export("t.json", source)) == summaries(source)
