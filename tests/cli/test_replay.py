"""What `warplight kernels` does where a replay could corrupt or hang the job, or cannot work."""

import json
from pathlib import Path

import pytest
from counting import DURATION, QUICK, as_json, as_rows, kernels, outcomes, queue_env
from harness import WARPLIGHT, Cuda, Report, contained, stats, warplight

COMPUTE = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
COLLECTIVES = [
    "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
    "_Z34userbuffers_fp16_sum_inplace_gpu_mcii",
    "_ZN4dpsk2ep9internode8dispatchEPi",
]


def passes(report):
    return [row["passes"] for row in report.rows("selections") if row["outcome"] == "counted"]


@pytest.mark.parametrize(
    "sharing",
    [
        "share,cuCtxEnablePeerAccess",
        "share,cuIpcGetMemHandle",
        "share,cuMemExportToShareableHandle",
        "share,cuMulticastBindMem",
        "set-access,memory,1",
        "set-access,pool,1",
        "device,1 set-access,pool,1 device,0",
        "share,cuPointerSetAttribute",
        "device,1 share,cuMemAllocManaged device,0",
        "memcpy,p2p,8,1",
        "device,1 memcpy,d2d,8,1 device,0",
        *(f"kernel,{name},1,10" for name in COLLECTIVES),
    ],
)
def test_once_others_may_write_into_its_memory_a_process_counts_one_pass(cuda, sharing):
    flags = ["-k", "k", "--metrics", f"{COMPUTE},sm__cycles_active.avg"]
    report = kernels(cuda, f"kernel,k,1,10 {sharing} kernel,k,2,10", *flags, devices=2)
    assert passes(report) == [8, 1, 1]
    later = report.sql("select metric from {counters} where launch = 2 order by 1")
    assert later == [(DURATION,), ("sm__cycles_active.avg",)]
    assert f"without {COMPUTE}\n" in report.stderr and "--replay-mode kernel" in report.stderr


def test_one_pass_shows_what_it_has_and_nothing_that_a_part_would_falsify(cuda):
    report = kernels(cuda, "share,cuCtxEnablePeerAccess kernel,k,1,10", "--set", "full", "--csv")
    shown = {(row["Section Name"], row["Metric Name"]) for row in as_rows(report.stdout)}
    assert passes(report) == [1] and "[replay-unsafe]" in report.stderr
    assert {("Throughput", "Duration"), ("Occupancy", "Theoretical Occupancy")} <= shown
    assert "Roofline" not in {section for section, _ in shown}
    assert "[replay-unsafe]" in warplight("kernels", "-i", "run").stderr


def test_replay_goes_ahead_on_request_and_in_memory_of_ones_own(cuda):
    ops = "share,cuCtxEnablePeerAccess kernel,k,1,10"
    asked = kernels(cuda, ops, "--replay-mode", "kernel", peers_are_idle=1, name="asked")
    own = kernels(cuda, "set-access,memory,0 memcpy,d2d,8,1 kernel,k,1,10", name="own")
    assert passes(asked) == passes(own) == [9]
    assert "warning" not in asked.stderr + own.stderr and "ignoring" not in asked.stderr


def test_every_command_knows_the_same_communication_kernels(cuda):
    ops = " ".join(f"kernel,{name},1,1000" for name in [*COLLECTIVES, "gemm"])
    assert [outcome for _, outcome in outcomes(kernels(cuda, ops, *QUICK))] == [
        *["nccl"] * 3,
        "counted",
    ]
    cuda.profile(ops, name="timeline")
    (rank,) = stats("rank_sum", "timeline")
    assert (rank["Compute Time (ns)"], rank["NCCL Time (ns)"]) == ("1000", "3000")


def test_a_launch_behind_work_that_does_not_finish_is_skipped_and_listed(cuda):
    ops = "stream,1 busy,13000 stream,2 kernel,k,50,10 sync sleep,200 kernel,k,3,10"
    report = kernels(cuda, ops, *QUICK, "-k", "k", "-c", "2")
    assert outcomes(report) == [("k", "gpu-busy")] * 50 + [("k", "counted")] * 2
    assert "skipped   50 launches of k: the GPU's earlier work did not finish" in report.stderr


def test_a_launch_in_a_green_context_is_skipped_and_listed(cuda):
    report = kernels(cuda, "kernel,whole,1,10 green kernel,part,1,10", *QUICK)
    assert outcomes(report) == [("whole", "counted"), ("part", "green-context")]


def test_a_failed_device_look_up_asks_the_driver_and_then_says_what_failed(cuda):
    once = kernels(cuda, "device,1 kernel,k,1,10", *QUICK, devices=2, device_lookup_faults=1)
    assert once.sql("select device, outcome from {selections}") == [(1, "counted")]
    said = kernels(cuda, "kernel,k,1,10", *QUICK, device_lookup_faults=2, name="both").stderr
    assert "cuptiGetDeviceId gave CUPTI_ERROR_INVALID_CONTEXT" in said
    assert "cuCtxGetDevice gave" in said and "cuInit" not in said and "no kernel" not in said


def test_under_gvisor_a_refusal_is_the_sandboxs_and_the_queue_is_its_own(cuda):
    Path("version").write_text("Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n")

    def said(name, **knobs):
        words = [WARPLIGHT, "kernels", "-o", name, *QUICK, cuda.workload, "kernel,k,1,10"]
        script = 'mount --bind version /proc/version; exec "$@"'
        return Report(name, contained(script, *words, env=cuda.env(**knobs) | queue_env())).stderr

    refused = said("refused", profiler_fault="cuptiProfilerInitialize:35")
    assert "[sandbox-blocks-ioctls]" in refused and "counters-admin-only" not in refused
    assert "traced    1 launch" in refused and "covers only this sandbox" in said("allowed")


@pytest.mark.parametrize(
    ("chip", "unit"), [("GH100", "op_hgmma_"), ("GB100", "op_utchmma_"), ("GA100", "")]
)
def test_a_dense_matrix_product_is_held_against_the_dense_peak(chip, unit):
    tensor, peak = "sm__ops_path_tensor_", ".sum.peak_sustained_elapsed.per_second"
    values = {
        f"{tensor}src_bf16_dst_fp32.sum": 4e9,
        f"{tensor}src_bf16_dst_fp32{peak}": 2e15,
        f"{tensor}{unit}src_bf16_dst_fp32_sparsity_off{peak}": 1e15,
        "dram__bytes.sum": 1e6,
        f"dram__bytes{peak}": 3e12,
    }
    Path("values").write_text("".join(f"gemm {name} {value}\n" for name, value in values.items()))
    kernels(Cuda(), "kernel,gemm,1,5000", "--section", "roofline", chip=chip, metrics="values")
    assert as_json("-i", "run")["launches"][0]["metrics"]["derived__flops_of_peak"]["value"] == 80
    (point,) = json.loads(warplight("analyze", "--json", "run").stdout)["roofline"]
    assert 1e15 in point.values()


@pytest.mark.parametrize(("metric", "status"), [(COMPUTE, 125), ("sm__cycles_active.avg", 0)])
def test_a_required_metric_that_was_left_out_fails_the_run(cuda, metric, status):
    flags = ["--require", "counters", "--metrics", metric]
    kernels(cuda, "share,cuCtxEnablePeerAccess kernel,k,2,10", *flags, status=status)


def test_a_launch_that_was_counted_in_full_stands_for_those_that_were_not(cuda):
    Path("values").write_text(f"k {COMPUTE} 95\n")
    launch = "launch,plain,k,9000,256"
    ops = f"{launch} share,cuCtxEnablePeerAccess {launch} {launch}"
    assert "compute runs at 95%" in kernels(cuda, ops, metrics="values").stdout
