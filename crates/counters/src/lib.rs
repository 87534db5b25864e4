//! What `warplight kernels` asks of a job: which metrics, for which launches.
//!
//! [`sets`] is the catalogue of metrics. A [`Request`] travels from the launcher to every process in one
//! variable. Nothing here touches a GPU, so reading a report needs it as much as recording does.

mod pattern;
mod request;
pub mod sets;
mod waiting;

pub use pattern::{NameBase, OpenRange, Pattern, RangeFilter};
pub use request::{Request, Tally, VARIABLE};
pub use waiting::Waiting;

/// What became of a launch: the words of `selections.outcome`.
pub mod outcome {
    pub const COUNTED: &str = "counted";
    pub const TRACED: &str = "traced";
    pub const FAILED: &str = "failed";
    pub const GRAPH: &str = "graph";
    pub const CAPTURED: &str = "captured";
    pub const NCCL: &str = "nccl";
    pub const MULTI_DEVICE: &str = "multi-device";
    pub const GREEN_CONTEXT: &str = "green-context";
    pub const GPU_BUSY: &str = "gpu-busy";
}

/// Why counters were not read, by the causes' ids in the catalogue.
pub mod cause {
    pub const NO_PERMISSION: &str = "counters-admin-only";
    pub const BUSY: &str = "perfmon-held-by-other";
    pub const SHARED_GPU: &str = "shared-gpu-mode";
    pub const WSL: &str = "wsl-limits";
    pub const CUPTI_TOO_OLD: &str = "cupti-too-old-for-counters";
    pub const UNSUPPORTED: &str = "counters-unsupported";
    pub const FAILED: &str = "counters-failed";
    pub const REPLAY_UNSAFE: &str = "replay-unsafe";
    pub const QUEUE_TIMEOUT: &str = "queue-timeout";
    pub const QUEUE_UNSHARED: &str = "queue-not-shared";
}
