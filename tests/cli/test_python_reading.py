"""`warplight.open`, and the package in a real notebook."""

import html
import json
import re

import nbclient
import nbformat
import pytest
from harness import ROOT, TRACES, environment, stats, warplight
from packaged import python, with_package
from test_health import with_nvml


@pytest.mark.real_traces
def test_every_figure_is_the_commands_own():
    trace = TRACES / "resnet-0-workers.json.gz"
    done = python(f"""
        import json, pickle, warplight
        report = warplight.open("{trace}")
        analysis, faster = report.analyze(), "{TRACES / "resnet-4-workers.json.gz"}"
        assert analysis.findings[0].source[0]["line"] == 42 and analysis.verdict in " ".join(str(analysis).split())
        assert report.stats("collective_sum").column_names[-1] == "Operation"
        assert "view --from" in str(analysis) and report.path not in str(analysis)
        assert pickle.loads(pickle.dumps(analysis)).verdict == analysis.verdict
        report = pickle.loads(pickle.dumps(warplight.open(report)))
        rows = report.stats("op_sum").to_pylist()
        print(json.dumps([rows, analysis, warplight.diff(report, faster)]))
    """)
    commands = [["stats", "-f", "json", "-r", "op_sum", trace], ["analyze", "--json", trace]]
    commands.append(["diff", "--json", trace, TRACES / "resnet-4-workers.json.gz"])
    assert done.answer == [json.loads(warplight(*words).stdout) for words in commands]


@pytest.mark.real_traces
def test_a_table_has_the_hosts_clocks_aligned():
    trace = (TRACES / "nccl-a100.json.gz").resolve()
    done = python(f"""
        import gzip, json, warplight
        for rank in (0, 1):
            data = json.load(gzip.open("{trace}"))
            data["distributedInfo"]["rank"], data["host_name"] = rank, f"n{{rank}}"
            for event in data["traceEvents"]:
                event["ts"] = event.get("ts", 0) + 3000 * rank
            json.dump(data, open(f"{{rank}}.json", "w"))
        report = warplight.open("0.json", "1.json")
        firsts = report.table("kernels").group_by("process").aggregate([("start_ns", "min")])
        print(json.dumps(firsts["start_ns_min"].to_pylist()))
    """)
    first, second = done.answer
    assert abs(first - second) < 100_000 and "n1 aligned to n0" in done.stderr


def test_tables_come_in_batches_and_go_to_other_libraries(cuda):
    cuda.profile("push,a kernel,gemm,70000,1000 pop kernel,other,5,1000")
    done = python("""
        import dask.dataframe, duckdb, json, polars, warplight
        report = warplight.open("run")
        kernels, files = report.table("kernels"), warplight.open("run").files("kernels")
        batches = [len(batch) for batch in report.batches("kernels", ["name"])]
        assert len(batches) == 2 and len(report.table("counters")) == 0
        assert len(report.filter(range="a").table("kernels", ["start_ns"])) == 70000
        assert set(kernels["process"].to_pylist()) == {report.processes[0]["id"]}
        counts = [sum(batches), len(kernels.to_pandas()), len(polars.from_arrow(kernels))]
        counts += [len(duckdb.read_parquet(files)), len(dask.dataframe.read_parquet(files))]
        print(json.dumps([counts, files]))
    """)
    counts, files = done.answer
    assert counts == [70005] * 5 and not any(ROOT.joinpath(file).exists() for file in files)


def test_losses_are_warnings_and_errors_have_the_cause_and_the_fix(cuda):
    done = python(f"""
        import json, os, subprocess, warplight
        variables = subprocess.check_output([os.environ["WARPLIGHT_BINARY"], "env", "-o", "run", "--format", "json"])
        subprocess.run(["{cuda.workload}", "pop", "push,a", "pop"], env=os.environ | json.loads(variables))
        assert os.listdir("run.warplight/raw")
        report, told = warplight.open("run"), []
        assert len(report.table("ranges")) == 1 and os.listdir("run.warplight/ranges")
        open("-x.nsys-rep", "w").write("closed")
        for action in [
            lambda: warplight.open("-x.nsys-rep"),
            lambda: report.table("kernel"),
            lambda: report.table("kernels", ["colour"]),
            lambda: report.stats("op_summ"),
            lambda: report.filter(range="b"),
            lambda: report.filter(range="a").filter(range="*"),
        ]:
            try:
                action()
            except warplight.Error as error:
                told.append(str(error))
        print(json.dumps(told))
    """)
    wanted = [
        "--type sqlite",
        "the tables are kernels",
        "start_ns",
        "op_sum",
        "no NVTX range is named b",
        "by `range` already",
    ]
    assert [word in error for word, error in zip(wanted, done.answer, strict=True)] == [True] * 6
    assert done.stderr.count("ReportWarning") == 1 and "pops or ends with no push" in done.stderr


def execute(notebook, **more):
    client = nbclient.NotebookClient(
        notebook, timeout=120, kernel_name="python3", coalesce_streams=True
    )
    client.execute(env=environment(with_package(**more)))
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def test_the_magic_shows_the_cells_own_lines_and_the_page_is_isolated(cuda):
    cells = [
        "import gpu, time\ngpu.launch()\n%load_ext warplight\nimport warplight",
        """%%warplight mine

for _ in range(30):
    with warplight.range('"></iframe><script>alert(1)</script>'):
        gpu.launch("scale")
        time.sleep(0.02)
def typed(x: int): pass
42 if typed.__annotations__["x"] is int else 0""",
        "mine",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    _, (printed, value), (page,) = execute(notebook, **with_nvml(cuda))
    assert "run_cell_magic" not in printed.text
    finding, lines = printed.text.split("Lines by GPU work")
    assert "line 6: time.sleep(0.02)" in finding and 'line 5: gpu.launch("scale")' in lines
    assert value.data["text/plain"] == "42" and len(stats("cuda_gpu_trace", "report1")) == 30
    frame = re.fullmatch(
        r'<iframe [^<>]*sandbox="allow-scripts" srcdoc="([^"<>]*)"[^<>]*></iframe>',
        page.data["text/html"],
    )
    assert "alert(1)" in frame[1] and "<script>alert" not in html.unescape(frame[1])


def test_the_example_notebook_runs():
    outputs = execute(nbformat.read(ROOT / "docs/example.ipynb", 4), LD_LIBRARY_PATH=None)
    shown = json.dumps(outputs)
    assert "line 4: load(" in shown and "<iframe" in shown and "faster" in shown
