//! What the test kernels showed of each GPU: whether it can be traced, and whether its records line up
//! with the host's.

use warplight_core::CauseId;

use super::{GpuTest, Machine, Test};
use crate::advice::Setting;
use crate::causes::Cause;

/// GPU times are interpolated, and ours are converted from ticks, so a little disagreement is normal.
const MAX_MISPLACED_NS: i64 = 100_000;

impl Test {
    /// The GPUs on which no kernel was recorded, by ordinal.
    pub(super) fn untraced_gpus(&self) -> impl Iterator<Item = (usize, &GpuTest)> {
        self.gpus.iter().enumerate().filter(|(_, gpu)| gpu.recorded == 0)
    }
}

impl Machine {
    /// For a machine on which some GPU could be traced.
    pub(super) fn gpu_causes(&self, test: &Test, setting: &Setting) -> Vec<Cause> {
        let mut causes = Vec::new();
        let mut add = |id, number: usize, what: String| {
            let model = self.cuda.gpus.get(number).map(|gpu| format!(" ({})", gpu.name)).unwrap_or_default();
            causes.push(Cause::within(id, format!("on GPU {number}{model}, {what}"), setting));
        };
        for (number, gpu) in test.untraced_gpus() {
            match &gpu.error {
                Some(error) => {
                    let id = if is_busy(error) { CauseId::GpuBusy } else { CauseId::DriverFault };
                    add(id, number, format!("the test kernel could not run: {error}"));
                }
                // CUPTI has said that it does not know the GPU.
                None if self.copy_cause().is_some() => {}
                None => {
                    add(CauseId::ToolOlderThanDriver, number, "a test kernel ran and left no record".into())
                }
            }
        }
        let microseconds = |nanos: i64| nanos / 1000;
        for (number, gpu) in test.gpus.iter().enumerate() {
            if gpu.kernel_misplaced_ns > MAX_MISPLACED_NS {
                let by = microseconds(gpu.kernel_misplaced_ns);
                add(
                    CauseId::ClockMismatch,
                    number,
                    format!("a kernel lies {by} µs outside the time from its launch to the wait for it"),
                );
            }
            if gpu.call_misplaced_ns > MAX_MISPLACED_NS {
                let by = microseconds(gpu.call_misplaced_ns);
                add(
                    CauseId::ClockMismatch,
                    number,
                    format!("a launch call lies {by} µs outside the NVTX range around it"),
                );
            }
            if gpu.on_other_thread > 0 {
                add(
                    CauseId::ThreadIdMismatch,
                    number,
                    "a launch call is on another thread than its NVTX range".into(),
                );
            }
            if gpu.without_call > 0 {
                add(
                    CauseId::CuptiError,
                    number,
                    "a kernel was recorded, and its launch call or range was not".into(),
                );
            }
        }
        causes
    }
}

/// Whether the driver's error says that the GPU is full or reserved.
pub(super) fn is_busy(error: &str) -> bool {
    ["OUT_OF_MEMORY", "UNAVAILABLE"].iter().any(|word| error.contains(word))
}
