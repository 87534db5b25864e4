"""Operators: their time, their FLOPs, and the findings that rest on those."""

import json
from pathlib import Path

import pytest
from harness import PYTHON, TRACES, profile, stats, warplight
from readers import perfetto
from stacking import profiled, script
from timelines import A100, Program, analysis, findings, looped

HALF_GEMM = "ampere_bf16_s16816gemm_bf16_128x128_tn"
ADD = "void at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add<float>>(int)"


def operator(program, name, shapes, kernel=None, length=100, kind="c10::BFloat16", values=None):
    """`kernel` is a name, or a function that makes what the operator calls."""
    arguments = {"Input Dims": shapes, "Input type": [kind] * len(shapes)}
    arguments |= {"Concrete Inputs": values} if values else {}
    start = program.now
    if callable(kernel):
        kernel()
    else:
        program.kernel(kernel or HALF_GEMM, length)
    program.cpu(1)
    program.event("cpu_op", name, start, program.now - start, **arguments)


def by_name(*words):
    return {row["Name"]: row for row in stats("op_sum", *words)}


def linear(program):
    shapes = [[4000], [2000, 1000], [1000, 4000], [], []]
    operator(program, "aten::linear", shapes, lambda: operator(program, "aten::addmm", shapes))


def test_time_and_flops_go_to_the_operator_that_launched():
    program = Program()
    linear(program)
    linear(program)
    operator(program, "aten::mm", [[10, 20], [20, 30]], length=50)
    operator(program, "custom::thing", [[10]], length=50)
    printed = warplight("stats", "-r", "op_sum:shapes", "-f", "csv", program.save()).stdout
    assert printed.splitlines()[:2] == [
        "Time (%),Total Time (ns),Calls,GPU Ops,GFLOP,TFLOP/s,GB/s,Input Shapes,Name",
        '66.7,200000,2,2,32.016,160.080,280.080,"[[4000], [2000, 1000], [1000, 4000], [], []]",aten::addmm',
    ]
    rows = by_name("trace.json")
    assert list(rows) == ["aten::addmm", "aten::mm", "custom::thing"]
    assert [rows["custom::thing"][it] for it in ("GFLOP", "TFLOP/s", "GB/s")] == [""] * 3


def test_nested_operators_count_their_flops_once():
    program, shapes = Program(), [[8, 3, 32, 32], [16, 3, 3, 3]]
    outer = ["", "", "", "[2, 2]", "[1, 1]", "[1, 1]", "False"]

    def inside():
        values = ["", "", "[1, 1]", "[2, 2]", "[1, 1]"]
        operator(program, "aten::cudnn_convolution", shapes, "conv_kernel", values=values)
        operator(program, "aten::add_", [[8, 16, 16, 16], [16]], ADD, length=500)

    operator(program, "aten::_convolution", shapes, inside, values=outer)
    flops = {name: float(it["GFLOP"] or 0) * 1e9 for name, it in by_name(program.save()).items()}
    expected = {"aten::cudnn_convolution": 2 * 8 * 16 * 16 * 16 * 27, "aten::add_": 0}
    assert flops == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("shapes", [[[2, -3], [3, 4]], [[2, "x"]], [[1.5]], [[2, [3]]], [[1e99]]])
def test_a_malformed_shape_is_counted_and_skipped(shapes):
    program = Program()
    operator(program, "aten::mm", shapes)
    done = warplight("stats", "-r", "op_sum", "-f", "json", program.save())
    (row,) = json.loads(done.stdout)
    assert (row["Total Time (ns)"], row["GFLOP"]) == (100_000, None)
    assert "1 operator has malformed shapes" in done.stderr
    assert json.loads(warplight("export", "-t", "kineto", "-o", "-", "trace.json").stdout)


@pytest.mark.parametrize("export", ["out.json", "out.sqlite"])
def test_an_export_keeps_shapes_and_types(export):
    program = Program()
    linear(program)
    warplight("export", "-o", export, program.save())
    assert stats("op_sum:shapes", export) == stats("op_sum:shapes", "trace.json")


def test_perfetto_shows_them():
    program = Program()
    linear(program)
    warplight("export", "-o", "out.pftrace", program.save())
    query = "select distinct string_value from args where key like '%Input%Dims'"
    assert perfetto("out.pftrace", query) == [[("[[4000], [2000, 1000], [1000, 4000], [], []]",)]]


def test_the_ranges_of_emit_nvtx_give_shapes_also_in_a_graph():
    script("""
        import gpu, nvtx
        def multiply(number):
            name = f"aten::mm, seq = 1, op_id = {number}, sizes = [[100, 200], [200, 500]], input_op_ids = [(1,0), (2,0)]"
            with nvtx.annotate(f"my label, op_id = {number}"), nvtx.annotate(name):
                gpu.launch(count=2)
        multiply(1)
        gpu.begin_capture()
        multiply(2)
        graph = gpu.end_capture()
        gpu.replay(graph)
        gpu.replay(graph)
        gpu.wait()
    """)
    profiled()
    (row,) = stats("op_sum:shapes", "run")
    assert (row["Name"], row["Input Shapes"]) == ("aten::mm", "[[100, 200], [200, 500]]")
    assert (row["Calls"], row["GPU Ops"], float(row["GFLOP"])) == ("3", "6", 0.06)


def test_modules_have_their_own_time_and_that_of_those_inside():
    script("""
        import gpu
        class Inner:
            def forward(self): gpu.launch(count=3)
        class Outer:
            def forward(self): gpu.launch(); Inner().forward()
        Outer().forward()
        gpu.wait()
    """)
    profiled()
    rows = [
        (it["Name"], it["GPU Ops"], it["Inclusive Time (ns)"]) for it in stats("module_sum", "run")
    ]
    assert rows == [("Inner", "3", "60000"), ("Outer", "1", "80000")]


@pytest.mark.parametrize(
    ("kind", "kernel"),
    [
        (
            "matrix",
            "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_32x6_tn_align4>(Params)",
        ),
        ("matrix", "nvjet_tst_64x64_64x16_2x1_2cta_v_bz_bias_TNT"),
        ("attention", "void pytorch_flash::flash_fwd_kernel<Traits<cutlass::bfloat16_t>>(Params)"),
        ("convolution", "sm80_xmma_fprop_implicit_gemm_indexed_tf32f32_tf32f32_f32"),
        ("normalisation", "void cudnn::bn_fw_tr_1C11_kernel_NCHW<float>(int)"),
        ("elementwise", "void at::native::elementwise_kernel<128, batch_norm_functor>(int)"),
        ("reduction", "void at::native::reduce_kernel<512, 1, ReduceOp<float>>(int)"),
        ("communication", "ncclDevKernel_AllReduce_Sum_f32_RING_LL(Args)"),
        ("other", "step_of_my_own(float*)"),
    ],
)
def test_a_kernels_kind_is_told_by_its_name(kind, kernel):
    program = Program()
    program.kernel(kernel, 10)
    assert [row["Kind"] for row in stats("kernel_kind_sum", program.save())] == [kind]


def product(length, size=4096, kernel=HALF_GEMM, kind="c10::BFloat16"):
    def body(program, _):
        operator(program, "aten::mm", [[size, size], [size, size]], kernel, length, kind)

    return body


def test_a_gpu_bound_job_gets_its_rate_against_the_dense_peak():
    def body(program, step):
        product(550)(program, step)
        program.kernel(ADD, 50)

    trace = looped(body).save()
    work = analysis(trace)["gpus"][0]["work"]
    assert work["flop_per_second"] == pytest.approx(2 * 4096**3 / 550e-6)
    assert work["peak_flop_per_second"] == 312e12
    assert work["percent_of_peak"] == pytest.approx(80.1, abs=0.1)
    assert work["covered_percent"] == pytest.approx(91.7, abs=0.1)
    assert list(work["kernel_ns_by_kind"]) == ["matrix", "elementwise"]
    text = " ".join(warplight("analyze", "--html", "page.html", trace).stdout.split())
    assert "250 TFLOP/s, 80% of the dense peak" in text and "not from counters" in text
    assert "not from counters" in Path("page.html").read_text()


def test_an_unknown_gpu_gets_rates_and_no_share_of_a_peak():
    program = looped(product(550))
    program.facts["deviceProperties"] = [A100 | {"name": "NVIDIA Z900"}]
    work = analysis(program.save())["gpus"][0]["work"]
    assert work["flop_per_second"] and not work["roofline_from_shapes"]
    assert (work["percent_of_peak"], work["peak_flop_per_second"]) == (None, None)


@pytest.mark.parametrize(
    ("kernel", "major", "is_found"),
    [
        ("ampere_sgemm_128x64_nn", 8, True),
        ("cutlass_80_tensorop_s1688gemm_128x128_16x5_tn", 8, False),
        ("maxwell_sgemm_128x64_nn", 6, False),
    ],
)
def test_fp32_work_that_tensor_cores_could_take(kernel, major, is_found):
    program = looped(product(8000, kernel=kernel, kind="float"))
    program.facts["deviceProperties"] = [A100 | {"name": "Some GPU", "computeMajor": major}]
    assert ("fp32-without-tensor-cores" in findings(program.save())) == is_found


def test_faster_kernels_win_nothing_while_the_cpu_is_the_limit():
    def body(program, step):
        for _ in range(10):
            product(20, 512, "ampere_sgemm_128x64_nn", "float")(program, step)
            program.cpu(900)

    assert "fp32-without-tensor-cores" not in findings(looped(body).save())


@pytest.mark.parametrize(("length", "is_found"), [(2000, True), (600, False)])
def test_a_matrix_shape_far_from_its_roof(length, is_found):
    found = findings(looped(product(length, size=4095)).save())
    assert ("matrix-shape" in found) == is_found
    assert not is_found or "4,095 is no multiple of 8" in found["matrix-shape"]["evidence"][0]


@pytest.mark.parametrize(("between", "is_found"), [(None, True), (HALF_GEMM, False)])
def test_a_memory_bound_chain_is_named_with_its_line(between, is_found):
    def body(program, _):
        with program.range("model.py(12): gate", "python_function"):
            for _ in range(4):
                program.kernel(ADD, 200)
                if between:
                    program.kernel(between, 50)
        program.kernel(HALF_GEMM, 1000)

    found = findings(looped(body).save())
    assert ("memory-bound-chain" in found) == is_found
    assert not is_found or found["memory-bound-chain"]["source"][0]["line"] == 12


def test_the_flag_keeps_the_users_own_sitecustomize_and_path():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MARK = 'theirs'")
    program = "import sys, sitecustomize; print(sitecustomize.MARK, *sys.path)"
    words = ["--pytorch", "autograd-nvtx", PYTHON, "-c", program]
    for name, flags, env in [("a", [], {"PYTHONPATH": "own"}), ("b", ["-e", "PYTHONPATH=own"], {})]:
        report = profile(*flags, *words, env=env, name=name)
        assert report.stdout.startswith("theirs ") and "warplight" not in report.stdout.replace(
            str(Path.cwd()), ""
        )
        assert "Error" not in report.stderr and "ignoring" not in report.stderr


@pytest.mark.real_traces
@pytest.mark.parametrize("name", ["bert-h100.json.gz", "qwen-h100.json.gz"])
def test_real_traces_agree_with_tracelens(name):
    expected, rows = (
        json.loads((TRACES / "operators.json").read_text())[name],
        by_name(TRACES / name),
    )
    for operator_name, figures in expected["operators"].items():
        assert int(rows[operator_name]["Calls"]) == figures["calls"]
        assert int(rows[operator_name]["Total Time (ns)"]) == pytest.approx(
            figures["gpu_ns"], rel=0.005
        )
    # TraceLens gives attention's FLOPs to the operator around the one that launches.
    rows["aten::_scaled_dot_product_flash_attention"] = rows.pop("aten::_flash_attention_forward")
    found = {name: float(row["GFLOP"]) for name, row in rows.items() if row["GFLOP"]}
    assert found == pytest.approx(expected["gflop"], rel=0.01)


@pytest.mark.real_traces
def test_the_real_resnet_has_its_known_flops_and_should_use_tensor_cores():
    trace = TRACES / "resnet-0-workers.json.gz"
    images = 6 * 32
    forward = float(by_name(trace)["aten::cudnn_convolution"]["GFLOP"])
    assert forward / images == pytest.approx(2 * 4.087, rel=0.001)
    assert "fp32-without-tensor-cores" in findings(trace)
