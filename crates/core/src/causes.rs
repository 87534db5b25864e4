//! The catalogue of causes: why a profile is empty or incomplete, and what to type. A new cause is one
//! more entry here.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub struct Entry {
    pub id: CauseId,
    /// What is wrong, as the end of a recording puts it.
    pub title: &'static str,
    /// The same for `doctor` and `explain`, which speak of no recording and of any profiler.
    pub meaning: &'static str,
    /// The fix where the machine suggests no narrower one. The `host` crate fills in the `{words}`.
    pub fix: &'static str,
    /// Whether it can leave a recording with no GPU work at all.
    pub empties_gpu_lane: bool,
}

macro_rules! catalogue {
    ($($name:ident $id:literal $(($empties:ident))?: $title:literal $(| $meaning:literal)? => $fix:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum CauseId {
            $($name,)*
            /// A cause that a later release has written into a report.
            Unknown(&'static str),
        }

        impl CauseId {
            /// The id as users see it, and as reports hold it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => $id,)*
                    Self::Unknown(id) => id,
                }
            }

            pub fn known(id: &str) -> Option<Self> {
                match id {
                    $($id => Some(Self::$name),)*
                    _ => None,
                }
            }
        }

        pub const CATALOGUE: &[Entry] = &[$(Entry {
            id: CauseId::$name,
            title: $title,
            meaning: [$($meaning,)? $title][0],
            fix: $fix,
            empties_gpu_lane: !stringify!($($empties)?).is_empty(),
        }),*];
    };
}

catalogue! {
    NoDriver "no-driver" (empties): "no process started CUDA" | "there is no NVIDIA driver"
        => "run on a machine with an NVIDIA GPU and driver",
    GpuNotVisible "gpu-not-visible" (empties): "no GPU is visible"
        => "unset CUDA_VISIBLE_DEVICES, or start the container with `--gpus all` (Apptainer: `--nv`)",
    WorkloadOutsideProcessTree "workload-outside-process-tree" (empties): "no process started CUDA"
        | "the GPU work runs outside the profiler's reach"
        => "put `warplight profile` directly before the GPU program, inside the container, job or remote shell",
    LauncherError "launcher-error" (empties): "no process started CUDA" | "the program failed before it ran a kernel"
        => "run the command without warplight, and fix the error that it gives",
    CudaNotStarted "cuda-not-started" (empties): "no process started CUDA"
        => "check that the program uses the GPU and passes its environment on to its workers",
    NoGpuWork "no-gpu-work" (empties): "CUDA started, but nothing ran on a GPU"
        => "check that the program found its GPU (`nvidia-smi -L` lists them) and launched something",
    CuinitFailed "cuinit-failed" (empties): "CUDA failed to start"
        => "run `warplight doctor`, which shows the driver's own error",
    WindowMissed "window-missed" (empties): "the program's work fell outside the capture window"
        => "check `--delay`, `--duration`, `--capture-range` and `-p` against what the program does",
    CuptiLibraryNotFound "cupti-library-not-found" (empties): "no usable CUPTI library was found"
        => "{install}\nor name a copy with `--cupti FILE`",
    ToolOlderThanDriver "tool-older-than-driver" (empties): "CUPTI is older than the GPU"
        | "the profiler or its CUPTI is older than the GPU or driver"
        => "{install}\nthen add `--cupti {library}`",
    ToolDriverIncompatible "tool-driver-incompatible" (empties): "CUPTI is newer than the driver"
        | "the profiler or a CUDA library does not match the driver"
        => "{install}\nthen add `--cupti {library}`",
    GpuUnsupportedByTool "gpu-unsupported-by-tool" (empties): "CUPTI 13 no longer supports this GPU"
        | "this profiler or CUPTI does not support this GPU"
        => "{install}\nthen add `--cupti {library}`",
    CuptiSubscriberConflict "cupti-subscriber-conflict" (empties): "another subscriber is using CUPTI in the same process"
        => "turn off the other profiler (torch.profiler, JAX's or TensorFlow's profiler, compute-sanitizer)",
    TegraPermissions "tegra-permissions" (empties): "CUPTI may not trace here" | "a Jetson lets only root profile"
        => "on a Jetson, tracing needs root: run `sudo warplight profile ...`\n\
            anywhere else, `warplight doctor` says what refuses it",
    CuptiError "cupti-error" (empties): "CUPTI reported an error"
        => "try another release: {install}\nthen add `--cupti {library}`",
    CuptiUntested "cupti-untested": "this CUPTI is newer than any whose records warplight has been checked against"
        => "upgrade warplight, or name a CUPTI 13 with `--cupti FILE`",
    ForkAfterCuinit "fork-after-cuinit" (empties): "CUDA cannot be traced, or used, in a child forked after CUDA started"
        => "start workers before CUDA, or with the spawn method",
    KilledBeforeFlush "killed-before-flush" (empties): "a process was killed, or left without exit handlers, before a flush"
        => "let it exit normally, or lose less with `--cuda-flush-interval 50`",
    FlushHung "flush-hung" (empties): "CUPTI hung, and the program went on without its last records"
        => "synchronise the GPU before exit, or try another release: {install}\nthen add `--cupti {library}`",
    CuptiFlushUnsafe "cupti-flush-unsafe": "this CUPTI can crash the program when it is asked for its records"
        => "{install}\nwarplight then finds that release by itself",
    ThreadInCallAtExit "thread-in-call-at-exit": "a thread was inside a CUDA call at exit, and CUPTI kept its last records"
        => "stop and join the threads that use CUDA before the program exits",
    RecorderFault "recorder-fault" (empties): "warplight's recorder has a bug, and the program ran on without some records"
        => "please report it, with this message and the output of `warplight doctor --save FILE`",
    PythonUnknown "python-unknown": "the stacks have no Python frames" | "warplight cannot read this Python's stacks"
        => "use a release build of CPython 3.9 to 3.15, or a later warplight",
    StackReadRefused "stack-read-refused": "some threads have a state and no stack"
        | "the kernel does not let warplight read a process's memory"
        => "run the program as the same user as warplight, with no setuid program in between, and with\n\
            `kernel.yama.ptrace_scope` at 0 or 1",
    SymbolsMissing "symbols-missing": "some native frames have no name"
        | "a program or library was stripped, or has changed or gone since it ran"
        => "build it with `-g`, do not strip it, and leave it in place until the recording has ended",
    StacksCut "stacks-cut": "later stacks lack their inner frames" | "the program has too many different stacks"
        => "give `--keep-last` a larger size, or record less with `--cudabacktrace none` or `-s none`",
    NvmlUnavailable "nvml-unavailable": "some samples of the GPUs' power, clocks and heat are missing"
        | "NVML is missing, or does not answer"
        => "see whether `nvidia-smi` works here; a container needs `NVIDIA_DRIVER_CAPABILITIES=compute,utility`.\n\
            `--gpu-metrics-devices none` does without those samples",
    ClockMismatch "clock-mismatch": "the times of GPU work do not agree with the host's"
        => "durations are right, but gaps between a launch and its kernel are not; stop whatever steps the clock,\n\
            or try another release: {install}\nthen add `--cupti {library}`",
    ThreadIdMismatch "thread-id-mismatch": "CUDA calls and NVTX ranges name the same thread differently"
        => "GPU work cannot be matched to ranges; try another release: {install}\nthen add `--cupti {library}`",
    SlowCuinit "slow-cuinit": "the driver was slow to start"
        => "if `nvidia-smi -q` shows persistence mode off, run `sudo nvidia-smi -pm 1`; otherwise read `dmesg`",
    NvtxLimit "nvtx-limit": "the program went past a limit on NVTX objects"
        => "create domains, schemas and registered strings once, and reuse them",
    NvtxNamesGrow "nvtx-names-grow": "the program makes a new NVTX name at each step, and Python's `nvtx` keeps each for good"
        => "keep the name fixed and put the number in the payload: `nvtx.annotate(\"step\", payload=step)`",
    WindowTooLarge "window-too-large": "a session's window reached its size limit, and later events were dropped"
        => "run `warplight stop` sooner, or launch with a larger `--window-limit`, such as 4GB",
    RecorderRemoved "recorder-removed" (empties): "warplight's library was deleted while the job ran"
        => "do not clear the cache during a run, or set XDG_CACHE_HOME to a folder that nothing clears",
    OtherUser "other-user" (empties): "processes ran as another user, who cannot load warplight's library"
        => "start warplight as that user, or record them with `warplight env --any-user`",
    ReportDamaged "report-damaged": "a file of the report is missing"
        => "if the report was copied, copy it again, whole",
    DiskFull "disk-full" (empties): "the disk is full, but for what warplight leaves to the program"
        => "free some space, put the report elsewhere with `-o FOLDER/NAME`, or leave less with WARPLIGHT_RESERVE=BYTES",
    FileSizeLimit "file-size-limit" (empties): "the file size limit was reached"
        => "raise it with `ulimit -f unlimited`",
    ReportUnwritable "report-unwritable" (empties): "a process could not write to the report"
        => "put the report where every process of the job can write, with `-o FOLDER/NAME`",
    TmpdirUnusable "tmpdir-unusable" (empties): "a folder that warplight would load its library from is unusable"
        | "a temporary folder is unusable"
        => "set XDG_CACHE_HOME to a folder of yours that is writable and not mounted noexec",
    LogDamaged "log-damaged" (empties): "a log is damaged"
        => "if the report was copied, copy it again; otherwise record again",
    RankMissing "rank-missing": "some of the job's ranks are missing or incomplete"
        => "read the launcher's own messages about those ranks, and give -o a folder that every host shares\n\
            if they wrote other reports, name them all as inputs; to record only some ranks, say `--ranks LIST`",
    DriverFault "driver-fault": "the driver failed"
        => "run `nvidia-smi`, and look for NVRM and Xid lines in `sudo dmesg`\n\
            after a driver upgrade, a suspend or an Xid, reboot",
    GpuBusy "gpu-busy": "the GPU is full, or reserved by another process"
        => "`nvidia-smi` shows who has it; wait, or choose another with CUDA_VISIBLE_DEVICES",
    CuptiLibraryShadowed "cupti-library-shadowed": "a stub or a second copy on the library path hides the real library"
        => "take {folder} out of LD_LIBRARY_PATH; `LD_DEBUG=libs CMD 2>&1 | grep 'init.*libcu'` shows what loads",
    ForkWithoutExec "fork-without-exec": "CUDA runs in forked workers, which the profiler does not follow"
        => "start workers with `multiprocessing.set_start_method(\"spawn\")`\n\
            or record with `warplight profile -- CMD`, which follows workers forked before CUDA starts",
    CudaGraphOpaque "cuda-graph-opaque": "a CUDA graph is traced as a whole, which hides its kernels"
        => "add `--cuda-graph-trace=node`",
    CountersAdminOnly "counters-admin-only": "the driver keeps GPU counters for administrators"
        => "`warplight doctor` on that machine gives the narrowest grant for its driver:\n\
            from 610, read access to one device node; from 565, CAP_PERFMON (Docker: `--cap-add PERFMON`)\n\
            an administrator's `warplight-grant plan` sets that up for chosen users\n\
            on any driver, for every user of the host, {unrestrict}\n\
            a timeline needs no grant: `warplight profile -- CMD`",
    CapabilityNotEffective "capability-not-effective": "root or a capability here does not count with the driver"
        => "the grant must be made on the host: from driver 610, read access to one device node (`warplight doctor`)\n\
            an administrator's `warplight-grant plan` sets that up for chosen users\n\
            on any driver, for every user of the host, {unrestrict}\n\
            a timeline needs no grant: `warplight profile -- CMD`",
    GrantNotVisible "grant-not-visible": "a grant of counters does not reach this container"
        => "put `warplight kernels` before `podman run` or `docker run`, which passes the node in; or add\n\
            `--device /dev/nvidia-caps/nvidia-capN -v /dev/nvidia-caps:/dev/nvidia-caps`, where N is\n\
            the number of profiler-device in /proc/driver/nvidia-caps/sys-minors",
    CuptiTooOldForCounters "cupti-too-old-for-counters": "this CUPTI can trace, but is too old for warplight's counters"
        => "{install}\nthen add `--cupti {library}`",
    PerfmonHeldByOther "perfmon-held-by-other": "another client holds the GPU's counters"
        => "wait for the other profiler to end; profilers that run as `warplight queue -- CMD` take turns\n\
            if DCGM runs on the host, {pause}",
    NcuLockFile "ncu-lock-file": "Nsight Compute cannot take its lock file"
        => "run each profiler as `warplight queue -- CMD`, so that they take turns, even across containers\n\
            `fuser -v {lock}` names a holder to wait for; with none, its owner or root runs `chmod a+rw {lock}`\n\
            if it is still refused in a sticky folder such as /tmp, they remove it\n\
            keep one TMPDIR for all users: the lock is what stops two profilers from sharing the counters",
    ReplayDeadlocksCollectives "replay-deadlocks-collectives": "replaying a collective kernel waits for ranks that never come"
        => "profile only other kernels: `--kernel-name 'regex:^(?!nccl)'`, or use `warplight kernels`, which skips them\n\
            to time the collectives, record a timeline: `warplight profile -- CMD`",
    RemoteDeployFailed "remote-deploy-failed": "the profiler could not copy itself to the remote machine"
        => "its hint about permissions is unreliable: on that machine check `df -h FOLDER`, `quota -s` and\n\
            `findmnt -T FOLDER` (noexec), and empty the deployment folder in case a transfer broke\n\
            or use `warplight profile --remote HOST -- CMD`, which finds a folder that works or says why none does",
    ImporterMissing "importer-missing": "this Nsight Systems can record, but lacks the importer that makes a report"
        => "install the full package, or convert where it is installed, with the same version:\n\
            `QdstrmImporter -i FILE.qdstrm`, from its host-linux folder",
    ReportVersionSkew "report-version-skew": "the report is newer than the viewer"
        => "install a viewer at least as new as the profiler that made the report",
    CpuSamplingDenied "cpu-sampling-denied": "CPU sampling is denied, which never explains missing GPU rows"
        => "ignore it for GPU work; `--sample=none --cpuctxsw=none` silences it",
    WslLimits "wsl-limits": "WSL limits profiling, even for root"
        => "in Windows, update the NVIDIA driver (525 or later) and run `wsl --update`; install no driver inside WSL\n\
            for counters: NVIDIA Control Panel, Developer, Manage GPU Performance Counters, allow all users",
    SharedGpuMode "shared-gpu-mode": "the GPU is shared or virtual, which limits profiling"
        => "use a whole GPU, with no MIG, MPS, vGPU or confidential computing; on a rented machine ask the provider",
    SandboxBlocksIoctls "sandbox-blocks-ioctls": "gVisor blocks the driver calls that profiling needs"
        => "only the sandbox's operator can allow them, with a runsc from after April 2026 and\n\
            `--nvproxy-allowed-driver-capabilities=all,profiling`; on a rented machine ask the provider\n\
            a timeline usually needs neither: `warplight profile -- CMD`",
    CountersUnsupported "counters-unsupported": "this GPU has no counters that warplight can read"
        => "counters need Turing (compute capability 7.5) or later, and no SLI; `warplight profile` works on any GPU",
    CountersFailed "counters-failed": "a kernel's counters could not be read"
        => "replay saves the GPU's memory, so leave some free; ask for fewer metrics; leave the kernel out with `-k`\n\
            if the program fails without warplight too, fix that first",
    ReplayUnsafe "replay-unsafe": "some counters were left out, because replay could undo what other GPUs or processes write"
        => "count the kernel in a run on one GPU, or name other metrics that fit in one pass with `--metrics`\n\
            if nothing writes into this GPU's memory while the kernel runs, add `--replay-mode kernel`",
    QueueTimeout "queue-timeout": "the turn on the GPU's counters did not come in time"
        => "`warplight queue --status` shows the line; raise `--queue-timeout`, or use another GPU\n\
            `lslocks` may name the owner of a foreign lock; failing that, all set WARPLIGHT_QUEUE_FILE to another file",
    QueueNotShared "queue-not-shared": "the queue for the GPU's counters is not shared with other containers"
        => "mount one readable file of the host into each container, and name it in WARPLIGHT_QUEUE_FILE\n\
            meanwhile, a run that finds the hardware busy tries again",
    TorchProfilerThread "torch-profiler-thread": "PyTorch's profiler was used from more than one thread"
        => "start and stop PyTorch's profiler on one thread, at best the one that imported torch\n\
            or record every thread from outside, with that profiler off: `warplight profile -- CMD`",
    TorchProfilerBufferLimit "torch-profiler-buffer-limit": "PyTorch's profiler filled its GPU buffers, and recorded no GPU work after that"
        => "profile fewer steps, or raise the limit of 128 MB:\n\
            echo ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=2048 > kineto.conf && export KINETO_CONFIG=$PWD/kineto.conf\n\
            or turn that profiler off and use `warplight profile -- CMD`, which writes to disk as it goes",
    FrameworkBuiltWithoutCupti "framework-built-without-cupti": "this build of the framework cannot trace GPU work"
        => "install a CUDA build of PyTorch, or build it with USE_KINETO=1 where CMake finds CUPTI;\n\
            `torch.profiler.supported_activities()` then lists CUDA\n\
            if the program does run on the GPU, `warplight profile -- CMD` needs no support from the framework",
    ProfilerAlreadyRunning "profiler-already-running": "the framework's profiler was started while it was already running"
        => "stop the first profile before the next starts (a server: POST /stop_profile), and nest none:\n\
            a trainer's own profiler and `emit_nvtx` count too; in a notebook, restart the kernel",
    ProfilerNotRunning "profiler-not-running": "the framework's profiler was stopped when it was not running"
        => "stop it once for each start, on the same thread (a server: POST /start_profile first)\n\
            look for a second profiler, such as a trainer's own, or a step limit that stopped it earlier",
    TorchProfilerStacks "torch-profiler-stacks": "PyTorch's profiler failed while tracing Python stacks"
        => "pass `with_stack=False` (SGLang: `\"with_stack\": false` in /start_profile; vLLM: turn off\n\
            `torch_profiler_with_stack`), or upgrade PyTorch and Python",
    TorchProfilerInternalError "torch-profiler-internal-error": "PyTorch's profiler crashed, or failed to put its events together"
        => "upgrade PyTorch, or turn off `with_stack`, `profile_memory` and `experimental_config` in turn\n\
            or turn that profiler off and use `warplight profile -- CMD`",
    TorchProfilerResults "torch-profiler-results": "PyTorch's profiler was asked for results that it does not have yet, or has already saved"
        => "read or export them once, after the `with` block or in `on_trace_ready`, but not in both\n\
            with a schedule, call `prof.step()` after each step, and run more steps than `skip_first + wait + warmup`",
    TorchProfilerOptions "torch-profiler-options": "PyTorch's profiler lacks an option that it needs, or has a wrong schedule"
        => "give `torch.profiler.profile` the options that the message names, and `activities` that this build supports\n\
            a schedule needs `active` of 1 or more and no negative count, and must end each recording with RECORD_AND_SAVE",
    ServerProfilingDisabled "server-profiling-disabled": "the inference server was started with its profiler off"
        => "start vLLM with `--profiler-config.profiler=torch --profiler-config.torch_profiler_dir=FOLDER`;\n\
            a release without that flag reads VLLM_TORCH_PROFILER_DIR=FOLDER",
    ServerProfileTimeout "server-profile-timeout": "the inference server timed out while its profiler wrote the trace"
        => "profile a few short requests, with Python stacks off, or allow more time:\n\
            VLLM_RPC_TIMEOUT=1800000 for vLLM, `--watchdog-timeout 1800` for SGLang",
    TraceInvalidJson "trace-invalid-json": "the trace is not valid JSON, usually because its writer did not escape a name"
        => "`warplight export -o fixed.pftrace TRACE.json` rewrites such a trace for Perfetto (`-o fixed.json` for other readers)\n\
            in PyTorch, such names mostly come from `with_stack=True`",
    TraceTooLarge "trace-too-large": "the trace is too large for the viewer's memory"
        => "`warplight stats TRACE` and `warplight analyze TRACE` need no viewer\n\
            `warplight view --from TIME --to TIME TRACE` opens a part of it",
    DcgmProfilingUnavailable "dcgm-profiling-unavailable": "DCGM's profiling module is not loaded, or does not support this GPU"
        => "the DCGM_FI_PROF_ fields (1001 and up) need a data-centre GPU from Volta on; on any other, leave them out\n\
            on such a GPU, run a current nv-hostengine as root, from NVIDIA's packages: a build from source lacks the module\n\
            `dcgmi modules -l` shows whether it loaded",
    DcgmMultiPass "dcgm-multi-pass": "DCGM cannot collect these profiling metrics together"
        => "watch fewer at once; `dcgmi profile -l` lists the groups that the GPU can collect together",
    DcgmUnreachable "dcgm-unreachable": "DCGM's host engine is not running, or cannot be reached"
        => "run `sudo systemctl start nvidia-dcgm`, and restart its clients; `journalctl -u nvidia-dcgm` says why it stopped\n\
            it listens on 127.0.0.1:5555, which a container or another host cannot reach without `nv-hostengine -b ADDRESS`",
    DcgmVersionMismatch "dcgm-version-mismatch": "the DCGM library or host engine that this client needs is missing, or is another release"
        => "install the DCGM release that the client was built for (the first half of dcgm-exporter's image tag),\n\
            and restart the host engine; compare `dcgmi --version` with `nv-hostengine --version`",
    ComposeProjectName "compose-project-name": "the Compose project name is not lower case"
        => "use lower-case letters, digits, - and _ (AI Workbench: `meta.name` in .project/spec.yaml)\n\
            `warplight compose` checks the project",
    ComposeNoServices "compose-no-services": "the Compose file has no valid `services:` block"
        => "put each service, indented, under a top-level `services:` line\n\
            `warplight compose` checks the project",
    ComposeMissingVolume "compose-missing-volume": "the Compose file names a volume that does not exist"
        => "`docker volume ls` lists the real ones; correct the name, which may be an old project's, or remove it\n\
            `warplight compose` checks the project",
    ComposeNeedlessPrivilege "compose-needless-privilege": "a service has privileges that tracing does not need"
        => "remove them, unless the program itself needs them; `warplight compose --counters` adds what counters need",
    LibraryCannotLoad "library-cannot-load" (empties): "warplight's recorder cannot load in this container"
        => "use an image with glibc and libgcc_s (Debian, Ubuntu, Rocky, any of NVIDIA's) for this machine's architecture,\n\
            and run warplight on the machine that runs the container",
}

impl CauseId {
    /// The text of an unknown id is kept until the process ends.
    pub fn parse(id: &str) -> Self {
        Self::known(id).unwrap_or_else(|| Self::Unknown(id.to_owned().leak()))
    }

    pub fn entry(self) -> Option<&'static Entry> {
        CATALOGUE.iter().find(|entry| entry.id == self)
    }
}

impl Default for CauseId {
    fn default() -> Self {
        Self::Unknown("")
    }
}

impl fmt::Display for CauseId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl Serialize for CauseId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for CauseId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::parse(&String::deserialize(deserializer)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_reads_back_and_one_from_a_later_release_keeps_its_text() {
        for entry in CATALOGUE {
            assert_eq!(CauseId::parse(entry.id.as_str()), entry.id);
        }
        let later = CauseId::parse("from-the-future");
        assert_eq!(later.as_str(), "from-the-future");
        assert!(later.entry().is_none());
    }
}
