"""`doctor` examining stand-in drivers, in private namespaces that hold the driver's files."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import TOOLS, WARPLIGHT, Cuda, built, contained, start, wait_until, warplight

MACHINE = """
mount -t tmpfs none /proc/driver
mkdir -p /proc/driver/nvidia /proc/driver/nvidia-caps dev
touch dev/null dev/nvidia0
mount --bind /dev/null dev/null
mount --rbind dev /dev
echo 'NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.142  Release Build' \
    >/proc/driver/nvidia/version
printf 'ModifyDeviceFiles: 1\\nRmProfilingAdminOnly: 0\\n' >/proc/driver/nvidia/params
"""
RESTRICTED = "echo 'RmProfilingAdminOnly: 1' >/proc/driver/nvidia/params"
SLOW_MS = 5100


class Visit:
    def __init__(self, cuda, *flags, setup="", status=0, env=None, nvml="persistent", **knobs):
        header = ("-isystem", TOOLS / "nvml/include")
        library = built("nvml.c", "-shared", "-fPIC", *header, name="nvml/libnvidia-ml.so.1")
        Path("tmp").mkdir(exist_ok=True)
        variables = cuda.env(nvml=nvml, **knobs) | {"TMPDIR": Path("tmp").resolve()}
        variables["LD_LIBRARY_PATH"] += f":{library.parent}"
        script = f'{MACHINE}\n{setup}\nexec "$@"'
        words = [WARPLIGHT, "doctor", "--json", "--save", "facts.json", *flags]
        done = contained(script, *words, env=variables | (env or {}), status=status)
        self.stderr, self.causes = done.stderr, json.loads(done.stdout)["causes"]
        self.ids = [cause["id"] for cause in self.causes]
        self.facts = json.loads(Path("facts.json").read_text())
        elsewhere = warplight("doctor", "--json", "--from", "facts.json", status=status)
        assert [cause["id"] for cause in json.loads(elsewhere.stdout)["causes"]] == self.ids
        self.text = warplight("doctor", "--from", "facts.json", status=status).stdout


def starts(trace):
    """The processes that called cuInit."""
    return {line.split()[0] for line in trace.read_text().splitlines() if " cuInit" in line}


def test_a_healthy_machine_gives_no_cause_and_tests_every_gpu_in_one_start(cuda):
    trace = Path("calls").resolve()
    visit = Visit(cuda, trace=trace, devices=4)
    assert visit.causes == [] and len(starts(trace)) == 3
    assert (visit.facts["test"]["launched"], visit.facts["test"]["recorded"]) == (8, 8)
    assert [gpu["recorded"] for gpu in visit.facts["test"]["gpus"]] == [2] * 4
    assert "on each of the 4 GPUs" in visit.text and "one was read on GPU 0" in visit.text
    assert visit.facts["module"]["version"] == "580.142"
    assert visit.facts["nvml"]["driver_version"] == "580.95.05"
    assert visit.facts["nvml"]["gpus"] == [{"persistence": True, "mig": False, "vgpu": False}] * 4
    lines = [" ".join(line.split()) for line in visit.text.splitlines()]
    assert lines[0].startswith("Tracing yes") and lines[1].startswith("Counters yes")
    assert "user namespace yes" in lines and "3: Stand-in GPU, compute capability 9.0" in lines
    assert list(Path("tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("knobs", "expected", "evidence"),
    [
        ({"devices": 2, "full_device": 0}, "gpu-busy", "on GPU 0 (Stand-in GPU)"),
        ({"display_card": "visible"}, "gpu-unsupported-by-tool", "Quadro P620"),
        ({"gpu_skew_ns": -50_000_000}, "clock-mismatch", "a kernel lies"),
        ({"gpu_skew_ns": 5_000_000_000}, "clock-mismatch", "a kernel lies"),
        ({"pthread_ids": 1}, "thread-id-mismatch", "another thread"),
    ],
)
def test_one_gpu_that_fails_and_records_that_do_not_line_up_are_named(
    cuda, knobs, expected, evidence
):
    visit = Visit(cuda, **knobs)
    (cause,) = visit.causes
    assert cause["id"] == expected and evidence in cause["evidence"]
    assert ("but not on GPU" in visit.text) == expected.startswith("gpu-")
    assert visit.facts["counter_test"]["read"]


@pytest.mark.parametrize(
    ("code", "setup", "expected"),
    [
        (35, "", "counters-admin-only"),
        (26, "", "perfmon-held-by-other"),
        (35, "echo gvisor >version; mount --bind version /proc/version", "sandbox-blocks-ioctls"),
    ],
)
def test_counters_are_promised_only_if_one_was_read(cuda, code, setup, expected):
    visit = Visit(cuda, setup=setup, profiler_fault=f"cuptiRangeProfilerEnable:{code}")
    assert visit.ids == [expected] and visit.text.splitlines()[1].split()[:2] == ["Counters", "no:"]


def test_no_counter_is_tried_where_the_driver_would_refuse(cuda):
    assert Visit(cuda, setup=RESTRICTED).facts["counter_test"] is None


def test_status_e_is_doctor(cuda):
    assert "a test kernel was recorded" in warplight("status", "-e", env=cuda.env()).stdout
    assert "--environment" in warplight("status", status=2).stderr


def test_files_that_a_container_masks_are_unknown_and_no_cause(cuda):
    visit = Visit(cuda, setup="rm -r /proc/driver/nvidia", nvml="crash")
    assert visit.causes == [] and "RmProfilingAdminOnly unknown" in visit.text
    assert "unknown (NVML's probe was killed by SIGABRT)" in visit.text


def test_a_gb10_with_cupti_12_5_is_told_which_cupti_it_needs():
    gb10 = {"compute_capability": "12.1", "device_name": "NVIDIA GB10", "driver_version": 13000}
    (cause,) = Visit(Cuda("12.5"), status=1, **gb10).causes
    assert cause["id"] == "tool-older-than-driver"
    assert all(word in cause["evidence"] for word in ("CUPTI 12.5", "GB10", "12.9 or later"))
    assert cause["fix"].startswith("pip install nvidia-cuda-cupti ")


def test_a_named_copy_that_fails_is_told_of_one_that_would_work(cuda):
    Path("libcupti.so.13").write_bytes(cuda.cupti.read_bytes()[:5000])
    (cause,) = Visit(cuda, "--cupti", "libcupti.so.13", status=1).causes
    assert cause["id"] == "cupti-library-not-found" and "truncated" in cause["evidence"]
    assert cause["fix"] == f"add `--cupti {cuda.cupti}`"


def test_a_real_cupti_is_probed_in_a_process_of_its_own(cuda):
    real = TOOLS / "cuda-12.4/lib/libcupti.so.12"
    visit = Visit(cuda, "--cupti", real, compute_capability="12.1", status=1)
    assert visit.ids[0] == "tool-older-than-driver" and "CUPTI 12.4" in visit.causes[0]["evidence"]
    assert [copy["knows"] for copy in visit.facts["cupti"][:2]] == [[], [[12, 1]]]


@pytest.mark.parametrize(
    ("knobs", "expected", "evidence"),
    [
        ({"silent": 1, "compute_capability": "15.0"}, "tool-older-than-driver", "15.0"),
        ({"driver_version": 12040}, "tool-driver-incompatible", "needs a CUDA 13 driver"),
        ({"compute_capability": "7.0"}, "gpu-unsupported-by-tool", "dropped"),
        ({"fail_kind": 10}, "cupti-error", "NOT_COMPATIBLE"),
        ({"devices": 0}, "gpu-not-visible", "NO_DEVICE"),
        ({"cuinit_error": 34}, "tool-driver-incompatible", "stub"),
        ({"cuinit_error": 803}, "tool-driver-incompatible", "580.142"),
        ({"cuinit_error": 999}, "driver-fault", "999"),
        ({"cuinit_signal": int(signal.SIGABRT)}, "driver-fault", "SIGABRT"),
    ],
)
def test_what_stops_tracing_is_named_first_and_exits_1(cuda, knobs, expected, evidence):
    first = Visit(cuda, status=1, **knobs).causes[0]
    assert first["id"] == expected and evidence in first["evidence"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"setup": RESTRICTED}, "capability-not-effective"),
        ({"nvml": "mig"}, "shared-gpu-mode"),
        ({"nvml": "vgpu"}, "shared-gpu-mode"),
        ({"env": {"CUDA_INJECTION64_PATH": "/opt/other.so"}}, "cupti-subscriber-conflict"),
        ({"env": {"TMPDIR": "/nowhere"}}, "tmpdir-unusable"),
        ({"setup": "mount -t tmpfs -o noexec none tmp"}, "tmpdir-unusable"),
        ({"setup": "mount -t tmpfs -o size=4k none tmp"}, "tmpdir-unusable"),
        ({"setup": "exec 7>tmp/nsight-compute-lock; flock 7"}, "ncu-lock-file"),
        (
            {"setup": "mkdir stubs; : >stubs/libcuda.so; LD_LIBRARY_PATH=$LD_LIBRARY_PATH:stubs"},
            "cupti-library-shadowed",
        ),
    ],
)
def test_what_does_not_stop_tracing_is_named_and_exits_0(cuda, options, expected):
    assert Visit(cuda, **options).ids == [expected]


def test_a_volta_is_never_called_too_new_nor_promised_counters(cuda):
    visit = Visit(cuda, compute_capability="7.0", status=1)
    assert visit.ids == ["gpu-unsupported-by-tool"] and "needs Turing or later" in visit.text


NEW_DRIVER = f"""{RESTRICTED}
echo 'NVRM version: NVIDIA UNIX x86_64 Kernel Module  610.43.02  Tue' >/proc/driver/nvidia/version
printf 'trace-device 4325\\nprofiler-device 4324\\n' >/proc/driver/nvidia-caps/sys-minors
"""
NODE = "mkdir -p /dev/nvidia-caps; : >/dev/nvidia-caps/nvidia-cap4324\n"
CAPABILITIES = (
    "cd /proc/driver/nvidia; mkdir capabilities; : >capabilities/profiler-device; cd - >&2\n"
)


def test_a_readable_profiler_node_grants_counters_even_in_a_user_namespace(cuda):
    assert "setfacl" in Visit(cuda, setup=NEW_DRIVER + CAPABILITIES).causes[0]["fix"]
    granted = Visit(cuda, setup=NEW_DRIVER + CAPABILITIES + NODE)
    assert granted.causes == [] and "can read the profiler's device node" in granted.text


def test_where_a_container_hides_the_capabilities_only_a_counter_that_was_read_means_yes(cuda):
    refused = Visit(cuda, setup=NEW_DRIVER + NODE, profiler_fault="cuptiRangeProfilerEnable:35")
    (cause,) = refused.causes
    assert refused.text.splitlines()[1].split()[:2] == ["Counters", "no:"]
    assert cause["id"] == "grant-not-visible" and "capabilities" in cause["evidence"]
    assert "CDI" in cause["fix"] and "lease" not in cause["fix"]
    read = Visit(cuda, setup=NEW_DRIVER + NODE)
    assert read.causes == [] and "yes: one was read" in read.text


def test_counters_that_could_not_be_tried_are_unknown_whatever_the_rules_allow(cuda):
    Path("untried.json").write_text(json.dumps(Visit(cuda).facts | {"counter_test": None}))
    answer = warplight("doctor", "--from", "untried.json").stdout.splitlines()[1]
    assert answer.split()[:2] == ["Counters", "unknown:"] and "no counter was read" in answer


def test_as_one_task_of_a_step_it_waits_for_no_other(cuda):
    step = {"SLURM_STEP_ID": 0, "SLURM_PROCID": 1, "SLURM_NTASKS": 4}
    visit = Visit(cuda, "--timeout", "9", env=step)
    assert visit.causes == [] and visit.facts["test"]["fault"] is None


def test_wsl_is_blamed_for_a_failure_that_nothing_else_explains(cuda):
    assert Visit(cuda, setup=": >/dev/dxg", fail_kind=10, status=1).ids[0] == "wsl-limits"


def test_a_slow_driver_is_waited_for_and_timed_for_each_gpu(cuda):
    visit = Visit(cuda, cuinit_delay_ms=SLOW_MS, devices=3, slow_device=1)
    (cause,) = visit.causes
    assert cause["id"] == "slow-cuinit" and "persistence mode (it is on)" in cause["evidence"]
    assert "export CUDA_VISIBLE_DEVICES=0,2\n" in cause["fix"]
    assert [gpu["init_seconds"] > 5 for gpu in visit.facts["each_gpu"]] == [False, True, False]
    assert "waiting for cuInit" in visit.stderr and "on GPU 1 alone" in visit.stderr


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[-1].startswith("Z")
    except OSError:
        return True


def test_a_driver_that_hangs_everywhere_cannot_hang_doctor(cuda):
    trace = Path("calls").resolve()
    stuck = "rm /proc/driver/nvidia/params; mkfifo /proc/driver/nvidia/params"
    hung = {"cuinit_delay_ms": 10**7, "nvml": "hang", "setup": stuck}
    visit = Visit(cuda, "--timeout", 3, status=1, trace=trace, **hung)
    assert visit.ids == ["slow-cuinit"] and "had not finished" in visit.causes[0]["evidence"]
    (pid,) = starts(trace)
    wait_until(lambda: is_gone(pid))


def test_a_probe_does_not_outlive_a_doctor_that_is_killed(cuda):
    trace = Path("calls").resolve()
    doctor = start("doctor", env=cuda.env(cuinit_delay_ms=10**7, trace=trace))
    wait_until(lambda: trace.exists() and starts(trace))
    doctor.kill()
    doctor.communicate()
    wait_until(lambda: all(map(is_gone, starts(trace))))


def test_saved_facts_hold_no_variables_and_no_home_folder(cuda, tmp_path):
    home = tmp_path / "alice"
    (home / "lib").mkdir(parents=True)
    (home / "lib/libcupti.so.13").write_text("not a library")
    env = {"HOME": home, "CONDA_PREFIX": home, "HF_TOKEN": "hunter2", "TMPDIR": home}
    text = json.dumps(Visit(cuda, env=env).facts)
    assert "~/lib/libcupti.so.13" in text
    assert not any(secret in text for secret in ("alice", "hunter2", f'"{os.uname().nodename}"'))
