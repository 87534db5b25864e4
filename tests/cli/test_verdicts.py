"""Each verdict on a planted kernel, beside a near miss that must not get it."""

import json
from pathlib import Path

from counting import kernels
from harness import warplight

PEAK = ".avg.pct_of_peak_sustained_elapsed"
RATE = ".sum.peak_sustained_elapsed.per_second"
METRICS = {
    "compute": f"sm__throughput{PEAK}",
    "memory": f"gpu__compute_memory_throughput{PEAK}",
    "dram": f"gpu__dram_throughput{PEAK}",
    "l1": f"l1tex__throughput{PEAK}",
    "tensor": f"sm__pipe_tensor_cycles_active{PEAK}",
    "bytes": "dram__bytes.sum",
    "cycles": "sm__cycles_elapsed.avg",
    "used": "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct",
    "sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum",
    "wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "latency": "smsp__average_warp_latency_per_inst_issued.ratio",
    "waiting": "smsp__average_warps_issue_stalled_long_scoreboard_per_issue_active.ratio",
    "ffma": "sm__sass_thread_inst_executed_op_ffma_pred_on.sum",
    "fadd": "sm__sass_thread_inst_executed_op_fadd_pred_on.sum",
    "ffma_peak": f"sm__sass_thread_inst_executed_op_ffma_pred_on{RATE}",
    "half": "sm__ops_path_tensor_src_fp16.sum",
    "half_peak": f"sm__ops_path_tensor_op_hgmma_src_fp16_sparsity_off{RATE}",
}
STREAMING = "compute=12 memory=88 dram=88 bytes=15e6"
# Each runs for 5 µs. A name, blocks and threads, its counters, its verdicts, and words of their evidence.
CASES = [
    ("streams", "9000,256", STREAMING, "memory-bound", "88% of peak, and compute at 12%; DRAM is busiest, with 3.00 TB/s"),
    ("gemm", "132,384", "compute=91 memory=65 tensor=90 half=4e9 half_peak=1e15", "compute-bound", "tensor cores are 90% busy"),
    ("fma", "9000,256", "compute=70 ffma=1e8 fadd=5e7 ffma_peak=5e13 bytes=1e6", "compute-bound", "compute runs at 70%"),
    ("chases", "9000,256", "compute=9 memory=59 latency=40 waiting=30", "latency-bound", "75% of their time waiting for global"),
    ("few", "8,256", "compute=3 memory=2", "small-grid", "8 blocks for 132 SMs, so 124 of them get no work"),
    ("thin", "132,32", "compute=3 memory=2", "small-grid", "fill 2% of the GPU's warp slots"),
    ("few_but_busy", "90,1024", STREAMING, "memory-bound", "DRAM"),
    ("strided", "9000,256", f"{STREAMING} used=12.5 sectors=3200 requests=100", "uncoalesced memory-bound", "in 32.0 sectors a request"),
    ("wide", "9000,256", f"{STREAMING} used=100 sectors=1600 requests=100", "memory-bound", "DRAM"),
    ("broadcast", "9000,256", f"{STREAMING} used=12.5 sectors=100 requests=100", "memory-bound", "DRAM"),
    ("column", "9000,256", "memory=95 l1=95 cycles=1000 conflicts=93000 wavefronts=96000", "bank-conflicts memory-bound", "93,000 of 96,000"),
    ("rare_conflicts", "9000,256", f"{STREAMING} cycles=1000 conflicts=930 wavefronts=960", "memory-bound", "DRAM"),
    ("padded", "9000,256", "memory=95 l1=95 cycles=1000 conflicts=14000 wavefronts=96000", "memory-bound", "shared memory is busiest"),
]  # fmt: skip


def test_each_kernel_gets_its_verdicts_with_the_numbers_behind_them(cuda):
    values = [(name, *pair.split("=")) for name, _, given, *_ in CASES for pair in given.split()]
    Path("values").write_text(
        "".join(f"{name} {METRICS[key]} {value}\n" for name, key, value in values)
    )
    ops = " ".join(f"launch,plain,{name},{shape}" for name, shape, *_ in CASES)
    report = kernels(cuda, ops, "--set", "full", "--json", metrics="values")
    launches = {launch["name"]: launch for launch in json.loads(report.stdout)["launches"]}
    for name, _, _, expected, words in CASES:
        verdicts = launches[name]["verdicts"]
        assert [verdict["id"] for verdict in verdicts] == expected.split(), name
        assert words in verdicts[0]["evidence"], name

    def derived(name):
        figures = ["flops", "flops_per_second", "flops_of_peak", "arithmetic_intensity"]
        return [launches[name]["metrics"][f"derived__{figure}"]["value"] for figure in figures]

    assert derived("fma") == [2.5e8, 5e13, 50, 250]
    assert derived("gemm") == [4e9, 8e14, 80, None]
    page = warplight("kernels", "-i", "run", "-k", "fma").stdout
    assert "  verdict     compute-bound: compute runs at 70% of peak, and memory at 0%" in page
    assert "50.0 TFLOP/s, 50% of the FP32 peak, 250 FLOP a DRAM byte" in page
