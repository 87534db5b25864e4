"""`explain` on short logs written for these tests, in the shapes that real tools print."""

import gzip
import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from harness import LOGS, ROOT, TOOLS, WARPLIGHT, warplight

DENIED = "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access counters\n"
EMPTY = "SKIPPED: run.sqlite does not contain CUDA kernel data.\n"
UNKNOWN = (
    "==ERROR== Unknown Error on device 0.\n==ERROR== The application returned an error code (9).\n"
)
KINETO = """WARNING: init.cpp:155] function cbapi->getCuptiStatus() failed with error {}
WARNING: init.cpp:156] CUPTI initialization failed - CUDA profiler activities will be missing
INFO: init.cpp:158] If you see CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, refer to https://example.com/ERR_NVGPUCTRPERM
"""
ERROR_15 = KINETO.format("CUPTI_ERROR_NOT_INITIALIZED (15)")
IGNORED = "E cupti_error_manager.cc:35] cuptiSubscribe: ignored due to a previous error.\n"
OLD_DRIVER = (
    "Installed CUDA driver version (13.0) is not supported by this build of Nsight Systems.\n"
)
KERNELS = " ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):\n 99.1  1200  3  saxpy\n"
NO_KERNELS = """==WARNING== No kernels were profiled.
==WARNING== Profiling kernels launched by child processes requires the --target-processes all option.
"""
NO_SAMPLING = "Linux perf_event_open syscall available: Fail\n"
SMI = "| NVIDIA-SMI {0}   Driver Version: {0}   CUDA Version: {1} |\n"
SPARK = f"GPU 0: NVIDIA GB10\nNVIDIA Nsight Systems version 2024.2.3.38\n{NO_SAMPLING}{EMPTY}"
WRONG_THREAD = "ERROR: External init callback must run in same thread as registerClient (7 != 9)\n"
NOT_RUNNING = "RuntimeError: Can't disable Kineto profiler when it's not running"
NO_CUDA = "profiler.py:9: UserWarning: CUDA is not available, disabling CUDA profiling\n"
NO_REPORT = "Generated:\n    No reports were generated\n"
WATCHES = "Error setting watches. Result: "
NOT_ROOT = "FATA[0000] Error watching fields: Host engine is running as non-root"
DCGM_BLOCKED = WATCHES + "The third-party Profiling module returned an unrecoverable error"
BAD_JSON = "Failure parsing JSON: unable to parse string"
BUFFER_LIMIT = (
    "CuptiActivityApi.cpp:9] Exceeded max GPU buffer count (33 > 32) - terminating tracing"
)

SAMPLES = {
    "counters-admin-only": [
        DENIED + "==ERROR== The application returned an error code (1).\n" + NO_KERNELS,
        "RuntimeError: Failed to execute cuptiGetContextId with error 35",
        "NVPW_CUDA_LoadDriver: NVPA_STATUS_INSUFFICIENT_PRIVILEGE",
        "Insufficient privilege to run libcupti (you need root permission).",
        DENIED + "RunPod has no way to pass --cap-add=SYS_ADMIN",
        KINETO.format("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES (35)"),
        "$ docker run --gpus all --user 1000 image ncu ./app\n" + DENIED,
        NOT_ROOT,
        "Warning #2: dcgm-exporter doesn't have sufficient privileges to expose profiling metrics.",
    ],
    "capability-not-effective": [
        "$ apptainer exec --nv --fakeroot a.sif ncu ./app\n" + DENIED,
        "$ docker run --gpus all --cap-add=SYS_ADMIN --user 1000:1000 image\n" + DENIED,
        "$ podman run --cap-add SYS_ADMIN image\n" + DENIED,
    ],
    "tool-older-than-driver": [
        SPARK,
        "Importer error status: Importation failed.\nUnknown driver API function index: 673",
        "Importer error status: Importation failed.",
        "==ERROR== LaunchFailed\n==ERROR== The application returned an error code (9).",
        "cuptiProfilerBeginSession(&params) failed with error CUPTI_ERROR_UNKNOWN",
        OLD_DRIVER + "No CUDA events collected. Does the process use CUDA?",
        "RuntimeError: Failed to execute cuptiSubscribe with error 2",
        KINETO.format("CUPTI_ERROR_INVALID_DEVICE (2)"),
        "torch 2.4.1+cu124 on GeForce RTX 5090\n" + ERROR_15,
        SMI.format("580.95.05", "13.0") + "/opt/nsight-compute/2024.1.1/ncu ./a\n" + UNKNOWN,
        "NVIDIA B200, ncu 2022.4\n==ERROR== Profiling is not supported on device 0.",
    ],
    "tool-driver-incompatible": [
        "==ERROR== Cuda driver is not compatible with Nsight Compute.\n" + UNKNOWN,
        "CUDA error: CUDA driver is a stub library",
        SMI.format("550.54.15", "12.4") + "nvidia-cuda-cupti 13.0.85\n" + ERROR_15,
    ],
    "gpu-unsupported-by-tool": [
        "Warning: This version of nvprof doesn't support the underlying device",
        "======== Warning: nvprof is not supported on devices with compute capability 8.0 and higher.",
        "Tesla V100-SXM2\nlibcupti.so.13\n" + KINETO.format("CUPTI_ERROR_INVALID_DEVICE (2)"),
        "==ERROR== Profiling is not supported on device 0.\n" + NO_KERNELS,
        "cuptiActivityEnable: status=42",
    ],
    "cupti-library-not-found": [
        "W Could not load dynamic library 'libcupti.so.12'; dlerror: none\n" + IGNORED,
        "ImportError: libcupti.so.12: cannot open shared object file: No such file or directory",
        "RuntimeError: Unable to load cuPTI. Is it installed?",
        "RuntimeError: Could not find `libcupti.so`. Make sure it is in your LD_LIBRARY_PATH.",
        "E cupti_error_manager.cc:137] cuptiGetTimestamp: error 999: \n" + IGNORED,
    ],
    "cupti-library-shadowed": [ERROR_15, "LD_LIBRARY_PATH=/a:/cuda/lib64/stubs:/b\n" + ERROR_15],
    "cupti-subscriber-conflict": [
        KINETO.format("CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED (39)"),
        "cuptiSubscribe: error 39: \n" + IGNORED + OLD_DRIVER + EMPTY,
        "function Subscribe(&s) failed with error CUPTI_ERROR_MAX_LIMIT_REACHED",
        "Cannot mix global-scope and subscriber-scope activity APIs.\nCUPTI Error 14",
        "The call to CUPTI failed.\n  error code: 39",
    ],
    "perfmon-held-by-other": [
        "==ERROR== Profiling failed because a driver resource was unavailable.\n" + UNKNOWN,
        "GPU 0: NVIDIA L40S PCI[0000:01:00.0] - Already under profiling",
        "cuptiProfilerBeginSession(&params) failed with error 26",
        DCGM_BLOCKED,
        WATCHES + "The operation could not be completed because the affected resource is in use",
        "ERROR [1:2] DCGM_PROFILING_SR_WATCH_FIELDS failed with -37",
    ],
    "ncu-lock-file": [
        "==ERROR== Failed to open/create lock file /tmp/nsight-compute-lock: Permission denied"
    ],
    "slow-cuinit": [
        "The timeout expired.",
        "2026-01-01 10:00:00 The timeout expired.",
        "Agent launcher failed.",
        "Failed to launch daemon",
    ],
    "no-driver": [
        "OSError: libcuda.so.1: cannot open shared object file: No such file",
        ERROR_15 + "Is CUDA available: False",
        NO_CUDA,
    ],
    "gpu-not-visible": [
        "failed call to cuInit: CUDA_ERROR_NO_DEVICE",
        ERROR_15 + "Is CUDA available: False\nNvidia driver version: 570.86.10",
        'CUDA_VISIBLE_DEVICES=""\n' + NO_CUDA,
        "Starting dcgm-exporter\nError: Failed to initialize NVML",
        "Cannot perform the requested operation because NVML doesn't exist on this system.",
        "$ docker run image python a.py\nRuntimeError: Found no NVIDIA driver on your system.",
    ],
    "driver-fault": [
        "NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.",
        WATCHES + "GPU is lost",
    ],
    "killed-before-flush": ["Not all CUDA events might have been collected.", "Killed\n" + EMPTY],
    "fork-without-exec": [
        "with multiprocessing.Pool(4) as pool:\n" + EMPTY,
        "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
    ],
    "workload-outside-process-tree": [
        "$ nsys profile -o run docker exec trainer python a.py\n" + EMPTY,
        "$ ncu --set full sbatch job.sh\n" + NO_KERNELS,
    ],
    "launcher-error": ["==ERROR== The application returned an error code (2).\n" + NO_KERNELS],
    "replay-deadlocks-collectives": [
        '==PROF== Profiling "fill" - 0: 0%....50%....100% - 9 passes\n'
        + '==PROF== Profiling "ncclDevKernel_AllGather_RING" - 1: 0%'
    ],
    "cuda-graph-opaque": [" 91.0  52000  100  cudaGraphLaunch_v10000\n" + EMPTY],
    "tmpdir-unusable": [
        'Failed to create directory "/tmp/nvidia/nsight_systems": Permission denied',
        "$ nsys profile ./a\nwrite /tmp/x.qdstrm: No space left on device",
    ],
    "remote-deploy-failed": ["Failed to deploy files. Check if your user has write permissions."],
    "importer-missing": ["The importer binary and its dependencies were not found."],
    "report-version-skew": ["Report was created in Nsight Systems version (2025.3.1), newer than"],
    "cpu-sampling-denied": [NO_SAMPLING],
    "wsl-limits": ["Linux 5.15-microsoft-standard-WSL2\n" + DENIED, "on WSL2\n" + UNKNOWN],
    "tegra-permissions": ["Jetson AGX Orin\nCUPTI_ERROR_INSUFFICIENT_PRIVILEGES"],
    "shared-gpu-mode": ["CUPTI error 33", "  MIG 1g.10gb Device 0\n" + UNKNOWN],
    "sandbox-blocks-ioctls": ["docker run --runtime=runsc --gpus all image\n" + ERROR_15],
    "cupti-error": ["cuptiActivityEnable returned 8", "CUPTI error 21"],
    "window-missed": [
        "$ nsys profile -c nvtx --nvtx-capture step ./app\n" + NO_REPORT,
        "$ nsys profile --capture-range=cudaProfilerApi ./app\n" + NO_REPORT,
        "$ ncu --profile-from-start off ./app\n" + NO_KERNELS,
        NO_REPORT,
        "No Valid Trace Events (CPU/GPU) found. Outputting empty trace.",
    ],
    "report-unwritable": [
        "ERROR: 1:1 output_json.cpp:9] Failed to open 'out/a.json': No such file"
    ],
    "torch-profiler-thread": [
        WRONG_THREAD,
        WRONG_THREAD + NOT_RUNNING,
        NOT_RUNNING + " in this thread",
    ],
    "torch-profiler-buffer-limit": [
        BUFFER_LIMIT,
        "UserWarning: Device profiling activity collection was stopped early at step 4.",
        WRONG_THREAD + "State: CollectTrace stopped by CUPTI. (Buffer size configured is 128MB)",
    ],
    "framework-built-without-cupti": [
        "UserWarning: CUPTI tracing is not available, falling back to legacy CUDA profiling",
        "AssertionError: Requested Kineto profiling but Kineto is not available,",
        "PyTorch version: 2.6.0+cpu\n" + NO_CUDA,
    ],
    "profiler-already-running": [
        "RuntimeError: Profiler is already enabled on this thread\n" + NOT_RUNNING,
        "RuntimeError: Profiling is already in progress. Call /stop_profile first.",
        "RuntimeError: Profile has already been started. Only one profile may be run at a time.",
    ],
    "profiler-not-running": [
        NOT_RUNNING,
        "RuntimeError: Profiling is not in progress. Call /start_profile first.",
    ],
    "torch-profiler-stacks": [
        'RuntimeError: !stack.empty() INTERNAL ASSERT FAILED at "autograd/profiler_python.cpp":9',
        WRONG_THREAD + "Warning: Python replay stack is empty during pop operation!",
        "line 9, in _parse_kineto_results\nUnicodeDecodeError: 'utf-8' codec can't decode byte",
    ],
    "torch-profiler-internal-error": [
        'RuntimeError: !r->finished_ INTERNAL ASSERT FAILED at "torch/csrc/profiler/collection.cpp"',
        "Failed to recover relationship between all profiler and kineto events: 8 vs. 0",
        "Segmentation fault\n#0 0x7f00 in libkineto::ConfigLoader::updateConfigThread()",
    ],
    "torch-profiler-results": [
        "RuntimeError: Trace is already saved.",
        "RuntimeError: Profiler didn't finish running",
        "AssertionError: Profiler must be initialized before exporting chrome trace",
    ],
    "torch-profiler-options": [
        "ValueError: record_shapes=True, with_stack=True required for memory profiling.",
        "AssertionError: Invalid profiler schedule arguments. Got wait=1",
    ],
    "server-profiling-disabled": [
        "Exception: Call to profile method failed: Profiling is not enabled.",
        "RuntimeError: Profiler is not enabled.",
        'INFO: "POST /start_profile HTTP/1.1" 404 Not Found',
    ],
    "server-profile-timeout": ["Stopping profiler...\nTimeoutError: no answer within 5000 ms"],
    "trace-invalid-json": [
        BAD_JSON,
        "torch_tb_profiler/profiler/data.py\nUnicodeDecodeError: invalid continuation byte",
        "SyntaxError: Bad control character in JSON at position 9\n at new TraceEventImporter",
        "json.load(open('a.pt.trace.json'))\nJSONDecodeError: Expecting ',' delimiter: line 9",
    ],
    "trace-too-large": ["Oops! Your WASM trace processor ran out of memory"],
    "dcgm-profiling-unavailable": [
        WATCHES + "This request is serviced by a module of DCGM that is not currently loaded",
        "Not collecting DCP metrics: Profiling is not supported for this group of GPUs or GPU",
        "dcgmWatchFields() returned -33.",
    ],
    "dcgm-multi-pass": [
        WATCHES + "The requested profiling metrics cannot be collected in a single pass"
    ],
    "dcgm-unreachable": ["Error: Host engine connection invalid/disconnected."],
    "dcgm-version-mismatch": [
        "Starting dcgm-exporter\nError getting the hierarchy: API version mismatch",
        "OSError: libdcgm.so.4: cannot open shared object file",
    ],
    "compose-project-name": ['invalid project name "My App": must consist only of lowercase'],
    "compose-no-services": [
        "validating /p/compose.yaml: (root) Additional property web is not allowed",
        "validating /p/compose.yaml:  additional properties 'web' not allowed",
    ],
    "compose-missing-volume": ['external volume "old-shared-volume" not found'],
    "disk-full": ["warning: no GPU work was recorded: the disk is full [disk-full]"],
}


def explained(text):
    printed = json.loads(warplight("explain", "--json", input=text).stdout)
    assert list(printed) == ["causes"]
    assert all(
        list(it) == ["id", "evidence", "fix"] and all(it.values()) for it in printed["causes"]
    )
    return printed["causes"]


def ids(text):
    return [cause["id"] for cause in explained(text)]


@pytest.mark.parametrize("expected", SAMPLES)
def test_each_cause_comes_first_however_its_log_is_dressed(expected):
    for text in SAMPLES[expected]:
        assert ids(text)[:1] == [expected], text
        coloured = re.sub(r"\b([A-Z][a-z]+|ERROR)\b", "\x1b[1;31m\\1\x1b[0m", text)
        dressed = "".join(f"[rank3]: {line}\r\n\r\n" for line in coloured.splitlines())
        dressed = dressed.replace(" ", "\xa0")
        assert ids("\ufeff" + dressed)[:1] == [expected], dressed


def test_the_samples_cover_every_cause_that_a_log_can_show():
    sections = (ROOT / "docs/troubleshooting.md").read_text().split("\n## ")[1:]
    assert {it.split()[0] for it in sections if "In a log:" in it} == set(SAMPLES) - {"disk-full"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        KINETO.splitlines()[2],
        "If you see CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, refer to\nhttps://example.com/ERR_NVGPUCTRPERM",
        IGNORED,
        NO_KERNELS.splitlines()[1],
        OLD_DRIVER + KERNELS,
        "launcher: No CUDA events collected. Does the process use CUDA?\n" + KERNELS,
        "SKIPPED: run.sqlite does not contain NVTX data.\nNo NVTX events collected.",
        "GPU 0: NVIDIA GB10\nNVIDIA Nsight Systems version 2024.2.3\nGenerated: a.nsys-rep",
        "$ apptainer exec --fakeroot a.sif nsys profile ./a  # on WSL2, Jetson or gVisor",
        '==PROF== Profiling "ncclKernel_AllReduce" - 0: 0%....50%....100% - 1 pass',
        "Could not load dynamic library 'libcupti.so.11.2'\nSuccessfully opened dynamic library libcupti.so",
        "cuptiActivityGetNextRecord returned CUPTI_ERROR_MAX_LIMIT_REACHED",
        "cupti_tracer.cc:35] Profiler found 2 GPUs; CUPTI activity buffer flushed: 39",
        "NCCL INFO ncclKernel launch; step 35 error 26 loss 999",
        "SqlException: The timeout expired. Unknown Error. HTTP error 100",
        "[ERROR] Failed to deploy artifacts\nThe report was created in 3 seconds",
        "cp: error writing '/tmp/a': No space left on device\nE: Could not open lock file /var/lib/dpkg/lock",
        "validating compose.yaml: services.web Additional property port is not allowed",
        "a.py:1: error: Incompatible types [arg-type]",
        "INFO CuptiActivityProfiler.cpp:225] CUDA versions. CUPTI: 26; Runtime: 12080",
        "Record counts: Out-of-range = 12, CUPTI stopped early? = 0\nMax GPU buffer size: 128MB",
        "[W kineto_shim.cpp:372] Profiler is not initialized: skipping step() invocation",
        "UserWarning: Profiler won't be using warmup, this can skew profiler results",
        "PyTorch version: 2.6.0+cpu\nIs CUDA available: False",
        "Stopping profiler...\nProfiler stopped.\nTimeoutError: the client left",
        "$ nsys profile -c nvtx --nvtx-capture step ./app\nGenerated: a.nsys-rep",
        "Starting dcgm-exporter\nDCGM successfully initialized!\nDCGM_FI_DEV_GPU_TEMP 33",
        "docker: API version mismatch\nJSONDecodeError: Expecting ',' delimiter: line 1",
        "cuptiGetVersion returned 26",
        "cuptiActivityGetNumDroppedRecords returned 12",
        "cuptiActivityGetNextRecord returned 12",
        "cuptiSubscribe returned 0",
        "CUPTI flush returned 35 records",
        "CUPTI clock error 2.5 us",
        "CUPTI sampling error 15%",
        "CUPTI status 15:35:02 running",
        "CUPTI is enabled, and the request got status 2",
        "test_cupti.py ended with exit code 2",
        "cupti_tracer.cc:35] cudaMalloc failed with error 2",
        "CUPTI callback saw CUDA error 2",
        "CUDA error 2 in cupti_sample.cu",
        "Downloading nvidia-cuda-cupti-cu12 failed with error 35",
        "CUPTI buffer flushed\nerror code: 39",
        "status=42",
        "dlopen of libcupti.so.12 gave error 2",
        "UnicodeDecodeError: 'utf-8' codec can't decode byte 0xc0\nSegmentation fault",
    ],
)
def test_hints_healthy_runs_and_other_programs_give_nothing(text):
    assert explained(text) == []


@pytest.mark.parametrize(
    "wording",
    [
        "CUPTI error {}",
        "CUPTI_ERROR_{}",
        "/src/cupti/tracer.cc:2: cuptiSubscribe failed with error {}",
        "libcupti.so.12 gave error {}",
        "[CUPTI] Error #{}: see the manual",
        "CUPTI call failed; error code: {}",
        "cuptiActivityEnable(CUPTI_ACTIVITY_KIND_KERNEL) at tracer.cc:12 returned {}",
        "cuptiSubscribe returned {} in worker 2",
        "could not start CUPTI tracing on device 2 (status={})",
        "CUPTI initialization failed ({}).",
        "cupti_interface_->Subscribe(&s, callback)failed with {}",
        'what(): "Failed to initialize CUPTI: {}" was thrown',
        "error {} from cuptiSubscribe",
        "cuptiSubscribe(&s, f, 0) = {}",
        "CUptiResult({})",
        '{{"library": "cupti", "error_code": {}}}',
        "cuptiSubscribe failed, rc={:#x}",
        "cuptiSubscribe failed\nstatus={}",
    ],
)
def test_a_cupti_number_in_any_wording_means_what_its_name_does(wording):
    for code, name in [
        (35, "INSUFFICIENT_PRIVILEGES"),
        (15, "NOT_INITIALIZED"),
        (43, "MIG_DEVICE"),
    ]:
        first = explained(wording.format(code))[0]
        assert first["id"] == ids(f"CUPTI_ERROR_{name}")[0]
        assert f"(CUPTI_ERROR_{name}" in first["evidence"]


def test_every_error_in_cupti_s_header_is_named_from_its_number():
    header = (TOOLS / "cuda-13.0/include/cupti_result.h").read_text()
    codes = dict(re.findall(r"(CUPTI_ERROR_\w+)\s*= (\d+),", header))
    assert len(codes) > 40
    assert explained(f"CUPTI error {codes.pop('CUPTI_ERROR_QUEUE_EMPTY')}") == []
    for name, code in codes.items():
        assert f"({name})" in explained(f"CUPTI error {code}")[0]["evidence"]


def test_with_nothing_recognised_it_says_so():
    assert "No known cause" in warplight("explain", "-", input="epoch 1\n").stdout


@pytest.mark.parametrize("text", [ERROR_15, "cuptiGetTimestamp: error 999", UNKNOWN, EMPTY])
def test_an_error_with_several_causes_lists_them_and_what_would_decide(text):
    causes = explained(text)
    assert len(causes) >= 3 and "one of several causes" in causes[0]["evidence"]


def test_the_privileges_hint_adds_no_cause_even_on_the_errors_own_line():
    assert "counters-admin-only" not in ids(ERROR_15)
    assert ids(json.dumps({"log": ERROR_15})) == ids(ERROR_15)


@pytest.mark.parametrize(
    ("driver", "cuda", "own", "earlier"),
    [
        ("560.35.03", "12.6", "Systems version 2024.4.2", "Systems version 2024.2.3"),
        ("565.57.01", "12.7", "Systems version 2024.4.2", "Systems version 2024.2.3"),
        ("590.44.01", "13.1", "Systems version 2025.5.2", "Systems version 2025.3.2"),
        ("590.44.01", "13.1", "Compute 2025.4.0", "Compute 2025.3.1"),
        ("615.10", "13.4", "Systems version 2026.1.1", "Systems version 2025.6.1"),
        ("700.10", "14.0", "Systems version 2028.1.1", "Systems version 2025.6.1"),
        ("700.10", "14.0", "Compute 2026.2.0", "Compute 2026.1.0"),
    ],
)
def test_neither_a_toolkit_s_own_tool_nor_the_newest_is_called_too_old(driver, cuda, own, earlier):
    def verdicts(tool):
        trouble = UNKNOWN if "Compute" in tool else EMPTY
        return json.dumps(explained(f"{SMI.format(driver, cuda)}NVIDIA Nsight {tool}\n{trouble}"))

    assert "is older than the driver" in verdicts(earlier)
    assert "tool-older-than-driver" not in verdicts(own)


def test_an_empty_lane_on_a_gb10_blames_the_version_and_not_a_capability():
    first, *rest = explained(SPARK + "SYS_PTRACE: Fail")
    assert "2024.2 predates" in first["evidence"] and "one user credited" in first["evidence"]
    assert "Nsight Systems 2025.3 or later" in first["fix"] and "PTRACE" not in first["fix"]
    assert [cause["id"] for cause in rest] == ["cpu-sampling-denied"]


@pytest.mark.parametrize(
    ("text", "wanted", "unwanted"),
    [
        (
            SMI.format("570.86.10", "12.8") + "docker run --gpus all a\n" + DENIED,
            "add PERFMON",
            "SYS_ADMIN",
        ),
        (SMI.format("610.43.02", "13.3") + DENIED, "setfacl", "cap-add"),
        (SMI.format("570.86.10", "12.8") + "--fakeroot\n" + DENIED, "AdminUsers=0", "cap-add"),
        ("Persistence Mode : Enabled\nThe timeout expired.", "dmesg", "-pm 1"),
        ("Persistence Mode : Disabled\nThe timeout expired.", "-pm 1", "dmesg"),
        ("libcupti.so.12: cannot open shared object file", "nvidia-cuda-cupti-cu12", "ln -s"),
        ("Failed to open/create lock file /s/nsight-compute-lock", "a+rw /s/nsight", "TMPDIR="),
        ("Failed to open/create lock file /s/nsight-compute-lock", "warplight queue", "TMPDIR="),
        ("Could not load dynamic library 'libcupti.so.10.1'", "extras/CUPTI", "pip"),
        ("nsys profile -c nvtx -p step ./a\n" + NO_REPORT, "REGISTER_ONLY=0", "cudaProfiler"),
        ("nsys profile -c cudaProfilerApi ./a\n" + NO_REPORT, "cudaProfilerStart", "NVTX"),
        ("CUPTI error 42", "another GPU", "pip"),
        ("CUPTI error 21", "warplight doctor", "--cupti"),
        ("$ dcgmi dmon -e 1002\n" + DCGM_BLOCKED, "one nv-hostengine", "--pause"),
        (NOT_ROOT, "nv-hostengine as root", "warplight-grant"),
        (BAD_JSON, "warplight export", "pip"),
        (BUFFER_LIMIT, "KINETO_CONFIG", "pip"),
        ("Failed to deploy libcuda-injection.so", "profile --remote", "chmod"),
    ],
)
def test_the_fix_suits_what_the_log_says_of_the_machine(text, wanted, unwanted):
    fix = explained(text)[0]["fix"]
    assert wanted in fix and unwanted not in fix


def test_a_file_in_utf_16_or_with_stray_bytes_reads_the_same():
    noise = random.Random(1).randbytes(200_000)
    for content in (DENIED.encode("utf-16"), b"\xe9" + noise + DENIED.encode() + noise):
        Path("log").write_bytes(content)
        printed = warplight("explain", "log").stdout
        assert "[counters-admin-only]" in printed.splitlines()[0] and "\x1b" not in printed


def test_a_compressed_log_is_called_that():
    Path("log.gz").write_bytes(gzip.compress(DENIED.encode()))
    assert "zcat FILE" in warplight("explain", "log.gz", status=1).stderr


def test_a_file_that_cannot_be_read_is_an_error():
    for name in ("missing.log", "."):
        assert f"cannot read {name}" in warplight("explain", name, status=1).stderr


def test_a_log_larger_than_its_memory_with_no_line_break_is_streamed():
    limited = ["sh", "-c", 'ulimit -d 64000; exec "$0" explain', WARPLIGHT]
    done = subprocess.run(
        limited, input=b"step ok " * 12_000_000 + DENIED.encode(), capture_output=True, check=False
    )
    assert done.returncode == 0 and b"[counters-admin-only]" in done.stdout


@pytest.mark.real_logs
def test_the_logs_in_the_folder_named_by_warplight_logs():
    rows = [line.split("\t") for line in (LOGS / "expected.tsv").read_text().splitlines()]
    found = {name: (ids((LOGS / name).read_text()) or ["-"])[0] for name, _ in rows}
    assert rows and found == dict(rows)
