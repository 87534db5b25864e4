"""The Python package beside real PyTorch, and on the oldest and newest Pythons."""

import pytest
from harness import ROOT, Report
from packaged import python
from stacking import gpu_lines

TOOLS = ROOT / "target/system-tools"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_torch(text):
    return python(text, interpreter=TOOLS / "torch/bin/python", env={"LD_LIBRARY_PATH": None})


@pytest.mark.parametrize("version", ["3.9", "3.14t", "3.15"])
def test_a_block_has_its_lines_on_the_oldest_and_newest_pythons(version):
    done = python(
        """
        import gpu, warplight
        with warplight.profile("run") as recording, warplight.range("step"):
            gpu.launch("scale", 3)  # launch
        assert recording.report.analyze().verdict and "<iframe" in recording.report._repr_html_()
        """,
        interpreter=TOOLS / f"python/{version}/bin/python",
    )
    assert gpu_lines() == {done.lines["launch"]: 3}


def test_pytorchs_ranges_and_its_loaders_workers_are_in_the_block():
    with_torch("""
        import torch, warplight
        class Items(torch.utils.data.Dataset):
            def __len__(self): return 4
            @warplight.range("item")
            def __getitem__(self, _): return torch.ones(3)
        torch.cuda.nvtx.mark("before the block")
        with warplight.profile("run"), torch.cuda.nvtx.range("epoch"):
            list(torch.utils.data.DataLoader(Items(), num_workers=2))
    """)
    assert Report().counts("ranges") == {"epoch": 1, "item": 4}


def test_pytorchs_earlier_nvtx_and_its_profiler_get_a_message_and_stay_whole():
    done = with_torch("""
        import json, torch
        torch.cuda.nvtx.mark("early")
        import warplight
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as theirs:
            try:
                warplight.profile().__enter__()
            except warplight.Error as error:
                print(json.dumps(str(error)))
            torch.ones(3).sin()
        assert "aten::sin" in [event.name for event in theirs.events()]
        with warplight.profile("run"), warplight.range("step"):
            pass
    """)
    assert "torch.profiler is running" in done.answer
    assert "torch.cuda.nvtx had started NVTX" in done.stderr
    assert Report().counts("ranges") == {"step": 1}
