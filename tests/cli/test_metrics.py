"""The metric sets against the real CUPTI's Host API, which needs no GPU."""

import re
from pathlib import Path

import pytest
from counting import as_json, real_cupti
from harness import warplight

# What each chip lacks, among the metrics that are shown.
NO_DRAM = {
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram__bytes.sum",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "dram__bytes.sum.peak_sustained_elapsed.per_second",
}
GMMA, CONSTANT = (
    f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio"
    for reason in ("gmma", "imc_miss")
)
CHIPS = {
    "GH100": set(),
    "GA100": {GMMA},
    "GA102": {GMMA},
    "AD102": {GMMA},
    "TU104": {GMMA},
    "GB100": {GMMA, CONSTANT},
    "GB202": {GMMA, CONSTANT},
    "GB20B": {GMMA, CONSTANT, *NO_DRAM},
}
ARITHMETIC = re.compile(
    r"sm__ops_path_tensor_src_(\w+)\.sum|sm__sass_thread_inst_executed_op_(\w+)_pred_on\.sum"
)


def listed(*flags, release="13.0"):
    return as_json("--cupti", real_cupti(release), *flags)


@pytest.mark.parametrize("chip", CHIPS)
def test_every_set_resolves_and_schedules_on_every_chip(chip):
    passes = [row["Passes"] for row in listed("--list-sets", "--chip", chip)]
    assert 1 < passes[0] < passes[1] <= passes[2] < 60
    rows = listed("--list-metrics", "--chip", chip)
    ours = {
        row["Metric"]: row["Description"] != "absent on this chip" for row in rows if row["Set"]
    }
    absent = {name for name, present in ours.items() if not present and not ARITHMETIC.match(name)}
    absent -= {name for name in absent if name.startswith("sm__ops_path_tensor_op_")}
    assert absent == CHIPS[chip]

    # Arithmetic is counted once: no tensor type is left out, and none is a part of another.
    def tensor_types(names):
        return {found[1] for name in names if (found := ARITHMETIC.fullmatch(name)) and found[1]}

    counted = tensor_types(name for name, present in ours.items() if present)
    assert not [a for a in counted for b in counted if a != b and a.startswith(f"{b}_dst")]
    # Each has one peak, which is a dense one wherever the chip can do sparse work.
    peaks = [
        name.split(".")[0]
        for name, present in ours.items()
        if present and "ops_path" in name and "peak" in name
    ]
    for kind in counted:
        (peak,) = [
            name for name in peaks if name.removesuffix("_sparsity_off").endswith(f"_src_{kind}")
        ]
        assert peak.endswith("_sparsity_off") or kind == "fp64" or chip == "TU104"
    others = tensor_types(row["Metric"] for row in rows if not row["Set"])
    assert {kind for kind in others if not kind.startswith((*counted, "int1", "int4"))} == set()


def test_the_sets_schedule_with_cupti_12_too():
    assert all(
        row["Passes"] > 1 for row in listed("--list-sets", "--chip", "gh100", release="12.9")
    )


def test_the_list_for_people_has_passes_and_descriptions():
    words = ["--list-metrics", "--chip", "GH100", "--set", "basic", "--cupti", real_cupti()]
    printed = warplight("kernels", *words).stdout
    assert re.search(r"^basic +GH100 +\d+ +0 ", printed, re.MULTILINE)
    assert re.search(
        r"^dram__bytes.sum +basic +byte +# of bytes accessed in DRAM", printed, re.MULTILINE
    )
    assert "GB20B" in warplight("kernels", "--list-chips", "--cupti", real_cupti()).stdout
    assert "SpeedOfLight" in warplight("kernels", "--list-sections").stdout


def test_wrong_names_are_refused_before_the_run_with_suggestions():
    names = "sm__ctas_launchd.sum,dram__bytes,launch__grid_sise,sm__ctas_launched.max"
    words = ["--cupti", real_cupti(), "--chip", "GH100", "--metrics", names, "touch", "ran"]
    said = warplight("kernels", *words, status=125).stderr
    assert "`sm__ctas_launchd.sum`; did you mean sm__ctas_launched.sum?" in said
    assert "`dram__bytes`; did you mean dram__bytes.sum" in said
    assert "`launch__grid_sise`; did you mean launch__grid_size?" in said
    assert "launched.max" not in said and list(Path().iterdir()) == []


def test_a_list_of_wrong_names_is_refused_too():
    words = [
        "--list-metrics",
        "--cupti",
        real_cupti(),
        "--chip",
        "GH100",
        "--metrics",
        "derived__flop",
    ]
    assert "did you mean derived__flops?" in warplight("kernels", *words, status=1).stderr


def test_a_name_that_only_some_chips_have_is_accepted():
    name = "sm__pipe_tensor_subpipe_hmma_cycles_active.sum"
    warplight("kernels", "--cupti", real_cupti(), "--metrics", name, "true")


@pytest.mark.parametrize(
    ("release", "flags", "said"),
    [
        ("13.0", ["--chip", "H100"], "knows no chip H100; it knows "),
        ("13.0", [], "name one, as in `--chip GH100`"),
        ("12.4", ["--chip", "GH100"], "too old for counters"),
        ("13.5", ["--chip", "GH100"], "without a driver, use CUPTI 12.6 to 13.1"),
    ],
)
def test_a_list_that_cannot_be_made_says_why(release, flags, said):
    assert (
        said
        in warplight(
            "kernels", "--list-metrics", "--cupti", real_cupti(release), *flags, status=1
        ).stderr
    )
