//! Every call into NVML. It can hang or crash, so only a [probe](crate::probe) makes them.

mod gpu;
mod raw;
pub mod sampler;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::machine::{self, GpuModes};
use crate::probe::answer;

fn start() -> Result<Nvml, String> {
    Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(error) => error.to_string(),
        other => format!("nvmlInit failed: {other}"),
    })
}

/// Finds the modes of every GPU that this process may open, whatever `CUDA_VISIBLE_DEVICES` says.
pub fn read_modes(found: &mut machine::Nvml) -> Result<(), String> {
    let nvml = start()?;
    found.driver_version = nvml.sys_driver_version().ok();
    answer(found);
    let gpus = (0..nvml.device_count().unwrap_or(0)).filter_map(|index| nvml.device_by_index(index).ok());
    found.gpus = gpus.map(|gpu| modes(&gpu)).collect();
    Ok(())
}

/// `nvml-wrapper` has two of these questions only on Linux.
#[cfg(not(target_os = "linux"))]
fn modes(_: &Device<'_>) -> GpuModes {
    GpuModes::default()
}

#[cfg(target_os = "linux")]
fn modes(gpu: &Device<'_>) -> GpuModes {
    use nvml_wrapper::enum_wrappers::device::GpuVirtualizationMode;

    // A GPU that does not support a mode is not in it.
    let known = |outcome| match outcome {
        Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => Some(false),
        outcome => outcome.ok(),
    };
    GpuModes {
        persistence: gpu.is_in_persistent_mode().ok(),
        mig: known(gpu.mig_mode().map(|mode| mode.current == 1)),
        vgpu: known(gpu.virtualization_mode().map(|mode| mode == GpuVirtualizationMode::Vgpu)),
    }
}
