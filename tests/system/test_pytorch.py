"""PyTorch's CUDA build, on CPU tensors: its NVTX, its loader's workers and its copy of CUPTI."""

import json
import re
from pathlib import Path

import pytest
from harness import ROOT, WARPLIGHT, Cuda, profile, run, stats, warplight

ENVIRONMENT = ROOT / "target/system-tools/torch"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_training_loop_is_recorded_with_its_workers_and_summarised_by_operator():
    report = profile(ENVIRONMENT / "bin/python", Path(__file__).parent / "programs/training.py")
    assert report.stdout == "trained\n" and "losses    none" in report.stderr
    main, *workers = (process["id"] for process in report.processes)
    ours = (
        "select name, process, count(*) from {ranges} where name in ('step', 'load') group by all"
    )
    assert set(report.sql(ours)) == {("step", main, 12), *(("load", it, 24) for it in workers)}
    folded = {row["Range"]: row["Instances"] for row in stats("nvtx_sum", "--fold", "run")}
    assert folded[":aten::addmm"] == "24" and folded[":AddmmBackward0"] == "24"
    assert "op_id" not in report.stderr and "seq =" not in report.stderr


def test_its_cupti_is_found_by_a_program_that_only_has_its_python_on_path():
    path = f"{ENVIRONMENT}/bin:/usr/bin"
    report = Cuda().profile("init", cupti=False, env={"PATH": path, "HOME": Path.cwd()})
    assert f"{ENVIRONMENT}/lib/" in report.stderr and "libcupti.so.13" in report.stderr


def test_the_tutorial_works_as_it_is_written():
    page = (ROOT / "docs/tutorial.md").read_text()
    Path("train.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    done = run("sh", "-ec", script, env={"PATH": f"{WARPLIGHT.parent}:{ENVIRONMENT}/bin:/usr/bin"})
    assert "of its time in `load`" in " ".join(done.stdout.split())
    compared = json.loads(warplight("diff", "--json", "before", "after").stdout)
    assert (compared["step_range"], compared["elapsed"]["change"]) == ("step", "faster")
