//! What `warplight kernels` asks of a job: which metrics, for which launches.
//!
//! [`sets`] is the catalogue of metrics. A [`Request`] travels from the launcher to every process in one
//! variable. Nothing here touches a GPU, so reading a report needs it as much as recording does.

mod request;
pub mod sets;
mod waiting;

pub use request::{Request, Tally};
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
