//! How much GPU memory a process held, who held it, and the allocations that failed. Times count from the beginning of
//! the recording.

mod failures;
mod holders;
mod levels;

use std::cmp::Reverse;

use warplight_core::select;
use warplight_core::tables::{Allocation, Frame};
use warplight_report::{Process, Report, Result};

pub use self::failures::{Failure, PostMortem, failures, post_mortems};
pub use self::holders::{BEFORE_RECORDING, Holder, holders};
pub use self::levels::{Level, Levels, Moment, Peak};

/// A part of the path of a frame, and the library whose pool then stands between the program and the driver.
const POOLS: [(&str, &str); 8] = [
    ("libc10_cuda", "PyTorch"),
    ("/torch/", "PyTorch"),
    ("/cupy/", "CuPy"),
    ("/jaxlib/", "JAX"),
    ("/jax/", "JAX"),
    ("/tensorflow/", "TensorFlow"),
    ("librmm", "RMM"),
    ("/rmm/", "RMM"),
];

pub struct ProcessPeak<'a> {
    pub report: &'a Report,
    pub process: &'a Process,
    pub device: u32,
    pub peak: Peak,
}

/// Largest first.
pub fn peaks(reports: &[Report]) -> Result<Vec<ProcessPeak<'_>>> {
    let mut all = Vec::new();
    for report in reports {
        for process in report.processes.iter().filter(|it| it.stored::<Allocation>().rows > 0) {
            for (device, levels) in Levels::of(report, process)? {
                all.extend(levels.peak(report, process).map(|peak| ProcessPeak {
                    report,
                    process,
                    device,
                    peak,
                }));
            }
        }
    }
    all.sort_by_key(|it| Reverse(it.peak.bytes));
    Ok(all)
}

/// What a reader must know of the figures of this process.
pub fn notes(report: &Report, process: &Process, peak: &Peak) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    if peak.is_of_tensors {
        notes.push("The memory figures are PyTorch's tensors. They leave out CUDA's context and libraries such as NCCL.".into());
    } else if let Some(library) = pool_of(report, process)? {
        notes.push(format!(
            "The memory figures are the segments of {library}'s pool, and not tensors. A line is the one that made the pool grow."
        ));
    } else if process.stored::<Frame>().rows == 0 {
        notes.push("The memory figures are what the driver gave. Under a pool, such as PyTorch's, that is segments and not tensors.".into());
    }
    if peak.may_lack_earlier {
        notes.push("Memory that was allocated before the recording began is not known in full, so the true peak may be higher.".into());
    } else if peak.began_with > 0 {
        notes.push(
            "Some memory was allocated before the recording began. It counts in the peak, and has no line."
                .into(),
        );
    }
    Ok(notes)
}

/// The library whose pool the process's stacks show.
pub fn pool_of(report: &Report, process: &Process) -> Result<Option<&'static str>> {
    let mut found = None;
    report.scan_unfiltered(process, select!(Frame { file, binary } => [file, binary]), |batch| {
        for path in batch.rows().flatten().map(|path| &batch.texts[path]) {
            found = found
                .or_else(|| POOLS.iter().find(|(part, _)| path.contains(part)).map(|(_, library)| *library));
        }
    })?;
    Ok(found)
}
