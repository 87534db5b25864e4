//! What signs add up to. A cause takes the score of its best rule, and causes are given by score.

use super::signs::Sign::{self, *};
use crate::advice::Tag;

/// From here up a rule names its cause outright, and silences the guesses.
pub const SURE: u8 = 70;
/// Below this a cause is an aside: it is always given, and always last.
pub const GUESS: u8 = 20;

pub struct Rule {
    pub id: &'static str,
    pub score: u8,
    pub needs: &'static [Sign],
    pub unless: &'static [Sign],
    /// What the quoted lines do not say. For a guess, what would decide.
    pub note: &'static str,
}

macro_rules! rules {
    ($($id:literal { $($score:literal: $($needs:ident)+ $(!$unless:ident)* $(=> $note:expr)?,)* })*) => {
        pub const RULES: &[Rule] = &[$($(Rule {
            id: $id,
            score: $score,
            needs: &[$($needs),+],
            unless: &[$($unless),*],
            note: [$($note,)? ""][0],
        },)*)*];
    };
}

const ASK_DOCTOR: &str = "one of several causes of this; `warplight doctor` on that machine decides";
const COMPARE: &str =
    "one of several causes of this; compare the tool's version with the driver's and the GPU's";
const NO_GPU: &str = "PyTorch finds no GPU; if `nvidia-smi` works there, its build does not suit the driver";
const UNUSED_DRIVER: &str = "there is a driver, but PyTorch finds no GPU";
const IN_NAMESPACE: &str = "capabilities count only outside a user namespace";

rules! {
    "counters-admin-only" {
        85: Denied,
        85: DcgmNotRoot,
        71: DcgmUnprivileged,
        35: Restricted !Trouble => "this limits counters, and never a timeline",
        33: Unknown Restricted => ASK_DOCTOR,
        28: Unknown => "one of several causes of this; it is ruled out if root on the host fails too",
    }
    "capability-not-effective" {
        96: Denied Namespace => IN_NAMESPACE,
        95: Denied CapAdded NotRoot => "an added capability does not reach a user other than root",
        86: Denied CapAdded !Rented => "the capability was added and still refused: is the engine rootless, or the user not root?",
        72: Denied Apptainer => "being root inside Apptainer does not help",
    }
    "tool-older-than-driver" {
        97: OlderThanGpu Trouble Ptrace
            => "one user credited SYS_PTRACE for a cure, but changed the image too; tracing needs no capability",
        97: OlderThanGpu Trouble,
        97: OlderThanGpu InvalidDevice,
        97: OlderThanGpu DeviceUnsupported,
        90: DriverUnsupported NoGpuRows,
        88: UnknownCall => "the trace holds calls that this version does not know",
        88: InvalidDevice !RetiredGpu => "CUPTI does not know this GPU",
        78: OlderThanDriver Trouble => "versions alone prove little; `warplight doctor` runs a test kernel",
        76: DeviceUnsupported !RetiredGpu !WslRefused !LegacyProfiler !MiningGpu => "if the GPU is newer than the tool",
        76: DriverUnsupported !Kernels => "this warning is harmless if the trace holds kernels",
        50: NoGpuRows !UpToDate !Ncu => COMPARE,
        48: ImportFailed !UpToDate => COMPARE,
        46: Unknown !UpToDate => COMPARE,
        42: CuptiUnknown !UpToDate => COMPARE,
        40: NotInitialized !UpToDate => COMPARE,
        40: CuptiUnsupported !UpToDate => COMPARE,
        40: CuptiFailed !UpToDate => COMPARE,
    }
    "tool-driver-incompatible" {
        92: StubLoaded,
        92: Mismatch,
        92: NewerThanDriver Trouble,
        89: Incompatible,
        44: NotInitialized => "one of several causes of this; a CUPTI 13 needs driver 580, and a CUPTI 12 driver 525",
        44: Unknown => COMPARE,
        38: CuptiUnknown => COMPARE,
        38: CuptiUnsupported => COMPARE,
    }
    "gpu-unsupported-by-tool" {
        97: LegacyProfiler,
        97: MiningGpu,
        97: Dropped Trouble,
        94: RetiredGpu DeviceUnsupported,
        94: RetiredGpu InvalidDevice,
        90: Nvprof Ampere Trouble !Nsys !Ncu => "nvprof stops at compute capability 7.5",
        77: DeviceUnsupported !WslRefused => "the tool's list of chips (`--list-chips`) decides",
    }
    "cupti-library-not-found" {
        91: StillMissing,
        48: CuptiUnknown !CuptiRan => "one of several causes of this; XLA gives 999 when it cannot load libcupti, and \
                             TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=dso_loader=2 shows whether it could",
    }
    "cupti-library-shadowed" {
        93: NotInitialized Stubs,
        90: WrongCupti,
        75: Stubs Trouble,
        52: NotInitialized => "one of several causes of this; it is the one if the error goes with LD_LIBRARY_PATH unset",
        42: CuptiFailed => ASK_DOCTOR,
        36: CuptiUnknown => ASK_DOCTOR,
    }
    "cupti-subscriber-conflict" {
        98: Subscribers,
        74: Injected Trouble,
        30: CuptiUnsupported => "one of several causes of this; try with only one profiler",
    }
    "perfmon-held-by-other" {
        94: Busy,
        94: DcgmInUse,
        78: DcgmLibraryError => "the usual reason; with no other client, the host engine's debug log gives the real one",
        72: Unknown Dcgm,
        30: Unknown => "one of several causes of this; look for DCGM or another profiler on the host",
    }
    "ncu-lock-file" {
        99: Lock,
        55: LockPath !Replayed => "this file makes a second Nsight Compute wait in silence",
    }
    "slow-cuinit" {
        84: LaunchTimeout => "a launcher gives up like this when the driver is slow to start",
        84: Timeout Profiler => "a launcher gives up like this when the driver is slow to start",
    }
    "no-driver" {
        92: NoDriver,
        88: CudaUnavailable Trouble !DriverRelease !Hidden !CpuBuild => NO_GPU,
        76: CpuOnlyProfile !DriverRelease !Hidden !CpuBuild => NO_GPU,
        32: NotInitialized => "one of several causes of this; it is ruled out if `nvidia-smi` works there",
        32: CuptiUnknown => "one of several causes of this; it is ruled out if `nvidia-smi` works there",
    }
    "gpu-not-visible" {
        95: NoDriver WithoutGpus !WithGpus => "the container was started without its GPUs",
        93: NoDevice Hidden,
        91: NoDevice,
        82: Hidden Trouble,
        82: Hidden CpuOnlyProfile,
        77: NoNvml DcgmNamed !Mismatch !NoDriver => "DCGM cannot reach the driver; does `nvidia-smi` work beside it?",
        73: CudaUnavailable Trouble DriverRelease !CpuBuild => UNUSED_DRIVER,
        73: CpuOnlyProfile DriverRelease !CpuBuild => UNUSED_DRIVER,
    }
    "driver-fault" {
        90: DriverFault,
    }
    "killed-before-flush" {
        82: Unflushed Killed,
        80: NoGpuRows Killed,
        73: Unflushed,
        34: NoGpuRows !Ncu => "one of several causes of this; it is ruled out if the program exited normally",
    }
    "fork-without-exec" {
        88: ForkError,
        81: NoGpuRows Fork,
        36: NoGpuRows => "one of several causes of this; it is ruled out if the first process uses the GPU itself",
    }
    "workload-outside-process-tree" {
        93: NoGpuRows Client => "that command hands the work to a process that the profiler did not start",
        60: Client !Kernels !Replayed => "that command hands the work to a process that the profiler did not start",
        45: NoGpuRows => "one of several causes of this; is the GPU program a descendant of the profiled command?",
    }
    "launcher-error" {
        83: NoProgram,
        71: AppFailed NoKernels !Unknown !Denied !Busy !Lock !Incompatible !DeviceUnsupported !StubLoaded,
        49: AppFailed !Unknown => "it is the cause if the command fails without the profiler too",
        25: AppFailed => "it is the cause if the command fails without the profiler too",
    }
    "replay-deadlocks-collectives" {
        90: Stuck,
    }
    "cuda-graph-opaque" {
        91: GraphLaunch Empty !GraphNodes,
        79: OnlyGraphs GraphLaunch !GraphNodes,
        47: GraphLaunch Profiler !GraphNodes !Kernels !PlainLaunch => "if its kernels are missing from the trace",
    }
    "tmpdir-unusable" {
        89: TmpFailed !Lock,
        87: TmpTrouble Profiler !Lock,
        58: NoSpace Profiler => "if the full disk is the one that holds TMPDIR; `df -h` decides",
    }
    "remote-deploy-failed" {
        95: DeployFailed,
        95: DeployTrouble Profiler,
    }
    "importer-missing" {
        95: NoImporter,
    }
    "report-version-skew" {
        95: NewerReport,
    }
    "cpu-sampling-denied" {
        10: NoSampling,
    }
    "wsl-limits" {
        98: WslRefused,
        96: Denied Wsl,
        80: DeviceUnsupported Wsl,
        75: Trouble Wsl,
    }
    "tegra-permissions" {
        97: Denied Jetson,
        96: NeedsRoot,
        75: Trouble Jetson,
    }
    "shared-gpu-mode" {
        98: VgpuRefused,
        98: MigRefused,
        98: MpsRefused,
        98: ModeRefused,
        90: Denied Vgpu,
        87: Denied Mig,
        80: DeviceUnsupported Vgpu,
        80: DeviceUnsupported Mig,
        80: DeviceUnsupported Mps,
        80: Busy Mps,
        74: Trouble Vgpu,
        74: Trouble Mig,
        74: Trouble Mps,
    }
    "sandbox-blocks-ioctls" {
        98: IoctlBlocked,
        97: Denied Gvisor,
        95: Busy Gvisor,
        94: Trouble Gvisor,
        89: InvalidDevice Gvisor,
        80: DeviceUnsupported Gvisor,
    }
    "cupti-error" {
        80: CuptiMemory,
        62: CuptiError !Trouble,
    }
    "window-missed" {
        86: NoReport CaptureRange !Trouble !AppFailed => "the capture never started",
        79: NoKernels ProfileFromStartOff !AppFailed => "the program must call cudaProfilerStart",
        72: NothingInWindow !Trouble,
        47: NoGpuRows CaptureRange => "one of several causes of this; it is ruled out if a capture of the whole run is empty too",
        39: NoReport => "if the command has a capture range or a delay, which the program never reached",
    }
    "report-unwritable" {
        84: TraceUnwritten,
    }
    "torch-profiler-thread" {
        90: OtherThread,
        89: InitThread NotRunning,
        74: NotRunning !AlreadyRunning => "if it was started on another thread",
        15: InitThread => "this message is harmless if the trace is complete",
    }
    "torch-profiler-buffer-limit" {
        91: BufferLimit,
    }
    "framework-built-without-cupti" {
        90: NoKineto,
        90: CpuBuild CpuOnlyProfile,
        90: CpuBuild Trouble,
    }
    "profiler-already-running" {
        87: AlreadyRunning,
    }
    "profiler-not-running" {
        75: NotRunning !OtherThread,
        75: NotStarted,
    }
    "torch-profiler-stacks" {
        86: StackTracer,
        74: Undecodable ProfilerFrame => "the name of an event is damaged, usually that of a Python frame",
    }
    "torch-profiler-internal-error" {
        73: ProfilerAssert !NotRunning,
        72: Crash KinetoFrame,
        14: Unassociated => "some events have lost their operators",
    }
    "torch-profiler-results" {
        83: NoResults,
        83: AlreadySaved,
    }
    "torch-profiler-options" {
        83: BadOptions,
    }
    "server-profiling-disabled" {
        88: ServerDisabled,
    }
    "server-profile-timeout" {
        72: StillStopping CallTimeout,
    }
    "trace-invalid-json" {
        90: ViewerJson,
        85: BadJson TraceFile,
        71: Undecodable TraceFile !ProfilerFrame => "a name in the trace is not UTF-8",
    }
    "trace-too-large" {
        90: ViewerMemory,
        85: WasmMemory TraceFile,
    }
    "dcgm-profiling-unavailable" {
        76: DcgmUnsupported,
        76: DcgmNoModule,
    }
    "dcgm-multi-pass" {
        90: DcgmMultiPass,
    }
    "dcgm-unreachable" {
        75: DcgmUnreachable,
    }
    "dcgm-version-mismatch" {
        88: DcgmMissing,
        88: ApiMismatch DcgmNamed,
    }
    "compose-project-name" {
        95: ProjectName,
    }
    "compose-no-services" {
        94: NoServices,
    }
    "compose-missing-volume" {
        93: NoVolume,
    }
}

/// Errors that several causes give, so that the place or a version decides.
pub const VAGUE: [Sign; 6] =
    [NotInitialized, CuptiUnknown, CuptiUnsupported, Unknown, CuptiFailed, NoGpuRows];

/// Signs that narrow the fix.
pub const TAGS: &[(Sign, &[Tag])] = &[
    (Docker, &[Tag::Docker, Tag::Container]),
    (Podman, &[Tag::Podman, Tag::Container]),
    (Apptainer, &[Tag::Apptainer, Tag::Container, Tag::UserNamespace]),
    (Kubernetes, &[Tag::Kubernetes, Tag::Container]),
    (Namespace, &[Tag::UserNamespace]),
    (Rented, &[Tag::Rented]),
    (Wsl, &[Tag::Wsl]),
    (Hidden, &[Tag::Hidden]),
    (StubLoaded, &[Tag::Stub]),
    (Mismatch, &[Tag::Mismatch]),
    (PersistenceOn, &[Tag::PersistenceOn]),
    (PersistenceOff, &[Tag::PersistenceOff]),
    (Mig, &[Tag::Mig]),
    (MigRefused, &[Tag::Mig]),
    (Mps, &[Tag::Mps]),
    (MpsRefused, &[Tag::Mps]),
    (Vgpu, &[Tag::Vgpu]),
    (VgpuRefused, &[Tag::Vgpu]),
    (Dcgm, &[Tag::Dcgm]),
    (DcgmNotRoot, &[Tag::DcgmRefused]),
    (DcgmUnprivileged, &[Tag::DcgmRefused]),
    (DcgmInUse, &[Tag::DcgmRefused]),
    (DcgmLibraryError, &[Tag::DcgmRefused]),
    (MiningGpu, &[Tag::MiningGpu]),
    (CuptiMemory, &[Tag::CuptiMemory]),
    (NvtxCapture, &[Tag::NvtxCapture]),
    (NoReport, &[Tag::Nsys]),
    (NothingInWindow, &[Tag::TorchProfiler]),
    (Nsys, &[Tag::Nsys]),
    (Ncu, &[Tag::Ncu]),
    (Nvprof, &[Tag::Nvprof]),
    (AncientCupti, &[Tag::AncientCupti]),
    (LegacyProfiler, &[Tag::Nvprof]),
    (TmpFailed, &[Tag::Tmpdir]),
    (TmpTrouble, &[Tag::Tmpdir]),
    (NoSpace, &[Tag::Tmpdir]),
];
