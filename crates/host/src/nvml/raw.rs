//! The two calls that `nvml-wrapper` cannot make.
#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::FieldValueSample;
use nvml_wrapper_sys::bindings::{nvmlFieldValue_t, nvmlMemory_t};

/// A field, summed over all the links. The wrapper asks only for the first.
pub fn of_all_links(gpu: &Device<'_>, field: u32) -> Result<SampleValue, NvmlError> {
    let get = nvml_sym(gpu.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: zeros are a valid request, the handle is live, and NVML fills the one struct that it is told of.
    let value = unsafe {
        let mut value = nvmlFieldValue_t { fieldId: field, scopeId: u32::MAX, ..std::mem::zeroed() };
        nvml_try(get(gpu.handle(), 1, &mut value))?;
        value
    };
    FieldValueSample::try_from(value)?.value
}

/// The bytes in use, from the call that drivers before 510 have.
pub fn memory_used(gpu: &Device<'_>) -> Result<u64, NvmlError> {
    let get = nvml_sym(gpu.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: the handle is live, and NVML fills the struct.
    nvml_try(unsafe { get(gpu.handle(), &mut memory) })?;
    Ok(memory.used)
}
