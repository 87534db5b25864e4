//! Everything that `doctor` learns about a machine, as it is saved and judged. `None` is "unknown".
//!
//! Readers ignore keys that they do not know and default those that are missing, so keys can be added.

mod counters;
mod each_gpu;
mod gather;
mod granted;
mod judge;
mod tracing;

use serde::{Deserialize, Serialize};
use warplight_core::CauseId;

pub use self::counters::{Passed, Verdict};
pub use crate::container::Runtime;
use crate::grants::Grants;

pub const FORMAT_VERSION: u32 = 1;
/// A `cuInit` that takes longer is a cause.
pub const SLOW_SECONDS: f64 = 5.0;

macro_rules! saved {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)] #[serde(default)] $item)*
    };
}

saved! {
    pub struct Machine {
        pub format_version: u32,
        pub warplight_version: String,
        pub system: System,
        pub module: Module,
        pub nvml: Nvml,
        pub cuda: Cuda,
        /// `cuInit` with one GPU visible at a time. It is tried only when the driver is slow.
        pub each_gpu: Vec<Cuda>,
        pub cupti: Vec<CuptiCopy>,
        /// Unset if the driver did not get far enough to try.
        pub test: Option<Test>,
        /// Unset if the other facts rule counters out.
        pub counter_test: Option<CounterTest>,
    }

    /// What can be seen without touching the driver.
    pub struct System {
        pub kernel: Option<String>,
        pub architecture: Option<String>,
        pub platform: Option<Platform>,
        pub container: Option<Runtime>,
        pub root: Option<bool>,
        /// Whether this is a user namespace other than the first.
        pub user_namespace: Option<bool>,
        pub capabilities: Option<Capabilities>,
        pub perf_event_paranoid: Option<i32>,
        pub dcgm: Option<bool>,
        pub mps: Option<bool>,
        pub gpu_node: Option<bool>,
        /// The file name in `CUDA_INJECTION64_PATH`, unless it is ours.
        pub injected: Option<String>,
        /// The folders of the library path that hold a stub libcuda, and those that hold a CUPTI.
        pub stub_folders: Vec<String>,
        pub cupti_folders: Vec<String>,
        pub temporary: Option<Folder>,
        pub cache: Option<Folder>,
        pub locks: Vec<Lock>,
    }

    /// Of `sys_admin` and `perfmon`, those in each set.
    pub struct Capabilities {
        pub effective: Vec<String>,
        pub bounding: Vec<String>,
    }

    pub struct Folder {
        pub path: String,
        pub free_bytes: Option<u64>,
        pub write_error: Option<String>,
        pub noexec: bool,
    }

    /// A lock file of Nsight Compute's.
    pub struct Lock {
        pub path: String,
        pub owner: u32,
        pub mode: String,
        pub writable: bool,
        pub held: Option<bool>,
    }

    /// What the kernel's driver says in `/proc`.
    pub struct Module {
        pub loaded: Option<bool>,
        pub version: Option<String>,
        pub admin_only: Option<bool>,
        pub profiler_node_readable: Option<bool>,
        pub grants: Grants,
        pub fault: Option<Fault>,
    }

    pub struct Nvml {
        pub driver_version: Option<String>,
        pub gpus: Vec<GpuModes>,
        pub error: Option<String>,
        pub fault: Option<Fault>,
    }

    pub struct GpuModes {
        pub persistence: Option<bool>,
        pub mig: Option<bool>,
        pub vgpu: Option<bool>,
    }

    /// One start of the driver, with no profiler attached.
    pub struct Cuda {
        pub visible_devices: Option<String>,
        pub library: Option<String>,
        /// Such as 12040.
        pub version: Option<u32>,
        pub init_seconds: Option<f64>,
        pub gpus: Vec<Gpu>,
        pub error: Option<String>,
        pub fault: Option<Fault>,
    }

    pub struct Gpu {
        pub name: String,
        pub capability: [u32; 2],
    }

    pub struct CuptiCopy {
        pub path: String,
        /// The user named it, so no other is used.
        pub named: bool,
        /// What `cuptiGetVersion` gives.
        pub version: Option<u32>,
        /// The capabilities of this machine's GPUs that it knows, and those that it does not.
        pub knows: Vec<[u32; 2]>,
        pub does_not_know: Vec<[u32; 2]>,
        /// Whether it has the interface through which `kernels` reads counters.
        pub range_profiler: Option<bool>,
        pub error: Option<String>,
        pub fault: Option<Fault>,
    }

    /// The test kernels, run under `warplight profile`.
    pub struct Test {
        pub init_seconds: Option<f64>,
        pub launched: u64,
        pub recorded: u64,
        /// One for each visible GPU, in order, as far as the test came.
        pub gpus: Vec<GpuTest>,
        pub cupti: Option<String>,
        /// What the recorder complained of.
        pub problems: Vec<Problem>,
        pub error: Option<String>,
        pub fault: Option<Fault>,
    }

    pub struct GpuTest {
        pub launched: u64,
        pub recorded: u64,
        pub error: Option<String>,
        /// The most by which a kernel seemed to start before its launch call, or to end after the wait for it.
        pub kernel_misplaced_ns: i64,
        /// The most by which a launch call lay outside the NVTX range around it.
        pub call_misplaced_ns: i64,
        /// Kernels whose launch call was not recorded, and those whose call is on another thread than its range.
        pub without_call: u64,
        pub on_other_thread: u64,
    }

    /// One counter of a test kernel, read under `warplight kernels`.
    pub struct CounterTest {
        pub gpu: u32,
        pub read: bool,
        pub problems: Vec<Problem>,
        pub error: Option<String>,
        pub fault: Option<Fault>,
    }

    pub struct Problem {
        pub id: CauseId,
        pub detail: String,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Wsl,
    Jetson,
    Gvisor,
    #[serde(other)]
    Linux,
}

/// How a child process failed to finish its probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    HungForSeconds(f64),
    /// Such as "was killed by SIGSEGV".
    Died(String),
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::HungForSeconds(seconds) => write!(f, "had not finished after {seconds:.1} s"),
            Self::Died(how) => f.write_str(how),
        }
    }
}

impl Gpu {
    pub fn described(&self) -> warplight_cupti::Gpu {
        let [major, minor] = self.capability;
        warplight_cupti::Gpu {
            name: self.name.clone(),
            capability: warplight_cupti::Capability(major, minor),
        }
    }
}

impl Cuda {
    pub fn started(&self) -> bool {
        self.error.is_none() && !self.gpus.is_empty()
    }

    pub fn is_slow(&self) -> bool {
        match self.init_seconds {
            Some(seconds) => seconds > SLOW_SECONDS,
            None => matches!(self.fault, Some(Fault::HungForSeconds(_))),
        }
    }

    /// How `cuInit` went, as the end of a sentence about it.
    pub fn timing(&self) -> String {
        match (self.init_seconds, &self.fault) {
            (Some(seconds), _) if self.error.is_some() => format!("failed after {seconds:.2} s"),
            (Some(seconds), _) => format!("took {seconds:.2} s"),
            (None, Some(fault)) => fault.to_string(),
            (None, None) => "was not reached".into(),
        }
    }
}

impl Machine {
    /// What files tell, with no call to the driver: enough to judge permission.
    pub fn at_a_glance() -> Self {
        Self { system: System::gather(), module: Module::gather(), ..Self::default() }
    }

    pub fn driver_version(&self) -> Option<&str> {
        self.module.version.as_deref().or(self.nvml.driver_version.as_deref())
    }

    /// Whether any GPU is in a mode.
    pub fn any_gpu(&self, mode: fn(&GpuModes) -> Option<bool>) -> Option<bool> {
        let modes: Vec<_> = self.nvml.gpus.iter().map(mode).collect();
        let all_known = !modes.is_empty() && !modes.contains(&None);
        if modes.contains(&Some(true)) { Some(true) } else { all_known.then_some(false) }
    }

    /// Whether every GPU is in persistence mode.
    pub fn persistence(&self) -> Option<bool> {
        self.any_gpu(|gpu| gpu.persistence.map(|on| !on)).map(|any_off| !any_off)
    }

    fn in_container(&self) -> bool {
        self.system.container.is_some_and(|runtime| runtime != Runtime::None)
    }

    fn is_on(&self, platform: Platform) -> bool {
        self.system.platform == Some(platform)
    }
}
