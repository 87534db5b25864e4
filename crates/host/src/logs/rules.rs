//! What signs add up to. A cause takes the score of its best rule, and causes are given by score.

use warplight_core::CauseId;

use super::signs::Sign::{self, *};
use crate::advice::Tag;

/// From here up a rule names its cause outright, and silences the guesses.
pub const SURE: u8 = 70;
/// Below this a cause is an aside: it is always given, and always last.
pub const GUESS: u8 = 20;

pub struct Rule {
    pub id: CauseId,
    pub score: u8,
    pub needs: &'static [Sign],
    pub unless: &'static [Sign],
    /// What the quoted lines do not say. For a guess, what would decide.
    pub note: &'static str,
}

macro_rules! rules {
    ($($id:ident { $($score:literal: $($needs:ident)+ $(!$unless:ident)* $(=> $note:expr)?,)* })*) => {
        pub const RULES: &[Rule] = &[$($(Rule {
            id: CauseId::$id,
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
    CountersAdminOnly {
        85: Denied,
        85: DcgmNotRoot,
        71: DcgmUnprivileged,
        35: Restricted !Trouble => "this limits counters, and never a timeline",
        33: Unknown Restricted => ASK_DOCTOR,
        28: Unknown => "one of several causes of this; it is ruled out if root on the host fails too",
    }
    CapabilityNotEffective {
        96: Denied Namespace => IN_NAMESPACE,
        95: Denied CapAdded NotRoot => "an added capability does not reach a user other than root",
        86: Denied CapAdded !Rented => "the capability was added and still refused: is the engine rootless, or the user not root?",
        72: Denied Apptainer => "being root inside Apptainer does not help",
    }
    ToolOlderThanDriver {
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
    ToolDriverIncompatible {
        92: StubLoaded,
        92: Mismatch,
        92: NewerThanDriver Trouble,
        89: Incompatible,
        44: NotInitialized => "one of several causes of this; a CUPTI 13 needs driver 580, and a CUPTI 12 driver 525",
        44: Unknown => COMPARE,
        38: CuptiUnknown => COMPARE,
        38: CuptiUnsupported => COMPARE,
    }
    GpuUnsupportedByTool {
        97: LegacyProfiler,
        97: MiningGpu,
        97: Dropped Trouble,
        94: RetiredGpu DeviceUnsupported,
        94: RetiredGpu InvalidDevice,
        90: Nvprof Ampere Trouble !Nsys !Ncu => "nvprof stops at compute capability 7.5",
        77: DeviceUnsupported !WslRefused => "the tool's list of chips (`--list-chips`) decides",
    }
    CuptiLibraryNotFound {
        91: StillMissing,
        48: CuptiUnknown !CuptiRan => "one of several causes of this; XLA gives 999 when it cannot load libcupti, and \
                             TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=dso_loader=2 shows whether it could",
    }
    CuptiLibraryShadowed {
        93: NotInitialized Stubs,
        90: WrongCupti,
        75: Stubs Trouble,
        52: NotInitialized => "one of several causes of this; it is the one if the error goes with LD_LIBRARY_PATH unset",
        42: CuptiFailed => ASK_DOCTOR,
        36: CuptiUnknown => ASK_DOCTOR,
    }
    CuptiSubscriberConflict {
        98: Subscribers,
        74: Injected Trouble,
        30: CuptiUnsupported => "one of several causes of this; try with only one profiler",
    }
    PerfmonHeldByOther {
        94: Busy,
        94: DcgmInUse,
        78: DcgmLibraryError => "the usual reason; with no other client, the host engine's debug log gives the real one",
        72: Unknown Dcgm,
        30: Unknown => "one of several causes of this; look for DCGM or another profiler on the host",
    }
    NcuLockFile {
        99: Lock,
        55: LockPath !Replayed => "this file makes a second Nsight Compute wait in silence",
    }
    SlowCuinit {
        84: LaunchTimeout => "a launcher gives up like this when the driver is slow to start",
        84: Timeout Profiler => "a launcher gives up like this when the driver is slow to start",
    }
    NoDriver {
        92: NoDriver,
        88: CudaUnavailable Trouble !DriverRelease !Hidden !CpuBuild => NO_GPU,
        76: CpuOnlyProfile !DriverRelease !Hidden !CpuBuild => NO_GPU,
        32: NotInitialized => "one of several causes of this; it is ruled out if `nvidia-smi` works there",
        32: CuptiUnknown => "one of several causes of this; it is ruled out if `nvidia-smi` works there",
    }
    GpuNotVisible {
        95: NoDriver WithoutGpus !WithGpus => "the container was started without its GPUs",
        93: NoDevice Hidden,
        91: NoDevice,
        82: Hidden Trouble,
        82: Hidden CpuOnlyProfile,
        77: NoNvml DcgmNamed !Mismatch !NoDriver => "DCGM cannot reach the driver; does `nvidia-smi` work beside it?",
        73: CudaUnavailable Trouble DriverRelease !CpuBuild => UNUSED_DRIVER,
        73: CpuOnlyProfile DriverRelease !CpuBuild => UNUSED_DRIVER,
    }
    DriverFault {
        90: DriverFault,
    }
    KilledBeforeFlush {
        82: Unflushed Killed,
        80: NoGpuRows Killed,
        73: Unflushed,
        34: NoGpuRows !Ncu => "one of several causes of this; it is ruled out if the program exited normally",
    }
    ForkWithoutExec {
        88: ForkError,
        81: NoGpuRows Fork,
        36: NoGpuRows => "one of several causes of this; it is ruled out if the first process uses the GPU itself",
    }
    WorkloadOutsideProcessTree {
        93: NoGpuRows Client => "that command hands the work to a process that the profiler did not start",
        60: Client !Kernels !Replayed => "that command hands the work to a process that the profiler did not start",
        45: NoGpuRows => "one of several causes of this; is the GPU program a descendant of the profiled command?",
    }
    LauncherError {
        83: NoProgram,
        71: AppFailed NoKernels !Unknown !Denied !Busy !Lock !Incompatible !DeviceUnsupported !StubLoaded,
        49: AppFailed !Unknown => "it is the cause if the command fails without the profiler too",
        25: AppFailed => "it is the cause if the command fails without the profiler too",
    }
    ReplayDeadlocksCollectives {
        90: Stuck,
    }
    CudaGraphOpaque {
        91: GraphLaunch Empty !GraphNodes,
        79: OnlyGraphs GraphLaunch !GraphNodes,
        47: GraphLaunch Profiler !GraphNodes !Kernels !PlainLaunch => "if its kernels are missing from the trace",
    }
    TmpdirUnusable {
        89: TmpFailed !Lock,
        87: TmpTrouble Profiler !Lock,
        58: NoSpace Profiler => "if the full disk is the one that holds TMPDIR; `df -h` decides",
    }
    RemoteDeployFailed {
        95: DeployFailed,
        95: DeployTrouble Profiler,
    }
    ImporterMissing {
        95: NoImporter,
    }
    ReportVersionSkew {
        95: NewerReport,
    }
    CpuSamplingDenied {
        10: NoSampling,
    }
    WslLimits {
        98: WslRefused,
        96: Denied Wsl,
        80: DeviceUnsupported Wsl,
        75: Trouble Wsl,
    }
    TegraPermissions {
        97: Denied Jetson,
        96: NeedsRoot,
        75: Trouble Jetson,
    }
    SharedGpuMode {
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
    SandboxBlocksIoctls {
        98: IoctlBlocked,
        97: Denied Gvisor,
        95: Busy Gvisor,
        94: Trouble Gvisor,
        89: InvalidDevice Gvisor,
        80: DeviceUnsupported Gvisor,
    }
    CuptiError {
        80: CuptiMemory,
        62: CuptiError !Trouble,
    }
    WindowMissed {
        86: NoReport CaptureRange !Trouble !AppFailed => "the capture never started",
        79: NoKernels ProfileFromStartOff !AppFailed => "the program must call cudaProfilerStart",
        72: NothingInWindow !Trouble,
        47: NoGpuRows CaptureRange => "one of several causes of this; it is ruled out if a capture of the whole run is empty too",
        39: NoReport => "if the command has a capture range or a delay, which the program never reached",
    }
    ReportUnwritable {
        84: TraceUnwritten,
    }
    TorchProfilerThread {
        90: OtherThread,
        89: InitThread NotRunning,
        74: NotRunning !AlreadyRunning => "if it was started on another thread",
        15: InitThread => "this message is harmless if the trace is complete",
    }
    TorchProfilerBufferLimit {
        91: BufferLimit,
    }
    FrameworkBuiltWithoutCupti {
        90: NoKineto,
        90: CpuBuild CpuOnlyProfile,
        90: CpuBuild Trouble,
    }
    ProfilerAlreadyRunning {
        87: AlreadyRunning,
    }
    ProfilerNotRunning {
        75: NotRunning !OtherThread,
        75: NotStarted,
    }
    TorchProfilerStacks {
        86: StackTracer,
        74: Undecodable ProfilerFrame => "the name of an event is damaged, usually that of a Python frame",
    }
    TorchProfilerInternalError {
        73: ProfilerAssert !NotRunning,
        72: Crash KinetoFrame,
        14: Unassociated => "some events have lost their operators",
    }
    TorchProfilerResults {
        83: NoResults,
        83: AlreadySaved,
    }
    TorchProfilerOptions {
        83: BadOptions,
    }
    ServerProfilingDisabled {
        88: ServerDisabled,
    }
    ServerProfileTimeout {
        72: StillStopping CallTimeout,
    }
    TraceInvalidJson {
        90: ViewerJson,
        85: BadJson TraceFile,
        71: Undecodable TraceFile !ProfilerFrame => "a name in the trace is not UTF-8",
    }
    TraceTooLarge {
        90: ViewerMemory,
        85: WasmMemory TraceFile,
    }
    DcgmProfilingUnavailable {
        76: DcgmUnsupported,
        76: DcgmNoModule,
    }
    DcgmMultiPass {
        90: DcgmMultiPass,
    }
    DcgmUnreachable {
        75: DcgmUnreachable,
    }
    DcgmVersionMismatch {
        88: DcgmMissing,
        88: ApiMismatch DcgmNamed,
    }
    ComposeProjectName {
        95: ProjectName,
    }
    ComposeNoServices {
        94: NoServices,
    }
    ComposeMissingVolume {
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
