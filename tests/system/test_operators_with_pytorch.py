"""Operators and collectives against real PyTorch and real NCCL, neither of which needs a GPU."""

import json
from pathlib import Path

import pytest
from harness import ROOT, profile, run, stats
from stacking import script

TOOLS = ROOT / "target/system-tools"
TORCH = TOOLS / "torch/bin/python"
MODEL = """
    import threading, torch
    def work():
        with torch.profiler.record_function("my label"):
            torch.nn.Linear(16, 32)(torch.ones(4, 16)).sum().backward()
    class Items(torch.utils.data.Dataset):
        def __len__(self): return 2
        def __getitem__(self, _): return torch.ones(3).tanh()
    work()
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    list(torch.utils.data.DataLoader(Items(), num_workers=1))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as theirs:
        torch.ones(3).sin()
    assert "aten::sin" in [event.name for event in theirs.events()]
    torch.ones(3).cos()
    assert not torch.cuda.is_initialized()
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("flag", ["autograd-nvtx", "autograd-shapes-nvtx"])
def test_the_flag_gives_operator_ranges_in_every_thread_and_process(flag):
    script(MODEL)
    report = profile("--pytorch", flag, "sh", "-c", f"{TORCH} train.py")
    assert "no effect" not in report.stderr and "losses    none" in report.stderr
    rows = stats("nvtx_sum", "--fold", "run")
    counts = {row["Range"].split(",")[0]: int(row["Instances"]) for row in rows}
    wanted = {
        ":aten::addmm": 2,
        ":my label": 2,
        ":AddmmBackward0": 2,
        ":aten::tanh": 2,
        ":aten::cos": 1,
    }
    assert {name: counts.get(name) for name in wanted} == wanted
    shapes = ":aten::addmm, sizes = [[32], [4, 16], [16, 32], [], []]"
    assert (shapes in [row["Range"] for row in rows]) == ("shapes" in flag)


def test_flops_of_generated_shapes_equal_pytorchs_own_count():
    printed = run(TORCH, Path(__file__).parent / "programs/flops.py").stdout
    cases = json.loads(printed)
    assert len(cases) > 50
    for trace, (what, expected) in cases.items():
        found = sum(float(row["GFLOP"] or 0) for row in stats("op_sum", trace)) * 1e9
        assert found == pytest.approx(expected, rel=0.01), what


@pytest.mark.parametrize("library", ["nccl-2.21/nvidia", "torch/lib/python*/site-packages/nvidia"])
def test_real_nccl_gives_its_payloads(library):
    (path,) = TOOLS.glob(f"{library}/nccl/lib/libnccl.so.2")
    script(f"""
        import ctypes
        nccl, FLOAT, MAX = ctypes.CDLL("{path}"), 7, 2
        nccl.ncclAllReduce(None, None, 1000, FLOAT, MAX, None, None)
        nccl.ncclAllGather(None, None, 300, FLOAT, None, None)
        nccl.ncclReduceScatter(None, None, 20, FLOAT, 0, None, None)
        nccl.ncclBroadcast(None, None, 7, FLOAT, 3, None, None)
        nccl.ncclGroupStart()
        nccl.ncclSend(None, 50, FLOAT, 1, None, None)
        nccl.ncclRecv(None, 60, FLOAT, 1, None, None)
        nccl.ncclGroupEnd()
    """)
    report = profile(TORCH, "train.py")
    columns = ["name", "message_bytes", "reduction", "peer"]
    assert [tuple(row[it] for it in columns) for row in report.rows("collectives")] == [
        ("AllReduce", 4000, "max", None),
        ("AllGather", 1200, "", None),
        ("ReduceScatter", 80, "sum", None),
        ("Broadcast", 28, "", 3),
        ("SendRecv", 240, "", 1),
    ]
    assert report.counts("ranges")["ncclAllReduce"] == 1
