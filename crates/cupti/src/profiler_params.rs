//! The parameters of the profiler's calls, as CUPTI 12.6 has them. Later releases accept these sizes.
//!
//! Pointers are held as addresses. `tests/headers.rs` holds every offset and size against the headers.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::mem::offset_of;

use crate::abi;
use crate::loading::Loaded;

/// A struct of parameters, as the headers can check it.
pub struct Layout {
    pub name: &'static str,
    /// What CUPTI calls the struct's size: where its last field ends.
    pub size: usize,
    /// Each with its offset and size.
    pub members: &'static [(&'static str, usize, usize)],
}

pub(crate) trait Params: Sized {
    const FUNCTION: &'static CStr;
    const LAYOUT: Layout;

    fn function(functions: &ProfilerFunctions) -> Option<Function>;
}

/// Each of the profiler's functions takes a pointer to its parameters.
type Function = unsafe extern "C" fn(*mut c_void) -> u32;

/// What CUPTI is given. The tail is for a later release that looks at a field beyond the size.
#[repr(C)]
struct Framed<P> {
    size: usize,
    private: usize,
    fields: P,
    tail: [u64; 8],
}

const HEAD: usize = offset_of!(Framed<u64>, fields);

macro_rules! params {
    ($($name:ident $function:literal $struct:literal { $($field:ident: $type:ty = $member:literal),* })*) => {
        $(
            #[derive(Default)]
            #[repr(C)]
            #[allow(dead_code, reason = "CUPTI reads them")]
            pub(crate) struct $name { $(pub $field: $type),* }

            impl Params for $name {
                const FUNCTION: &'static CStr = $function;
                const LAYOUT: Layout = {
                    let members: &[(&str, usize, usize)] = &[$(($member, HEAD + offset_of!($name, $field), size_of::<$type>())),*];
                    let size = match members.last() {
                        Some((_, offset, size)) => *offset + *size,
                        None => HEAD,
                    };
                    Layout { name: concat!("CUpti_", $struct, "_Params"), size, members }
                };

                fn function(functions: &ProfilerFunctions) -> Option<Function> {
                    functions.$name
                }
            }
        )*
        pub const LAYOUTS: &[Layout] = &[$($name::LAYOUT),*];

        /// Looked up when CUPTI is opened, like all its functions.
        #[allow(non_snake_case, reason = "each is named after its parameters")]
        pub(crate) struct ProfilerFunctions { $($name: Option<Function>),* }

        impl ProfilerFunctions {
            pub(crate) fn resolve(library: Loaded) -> Self {
                // SAFETY: every one of them has that signature.
                unsafe { Self { $($name: library.function($function)),* } }
            }
        }
    };
}

params! {
    Initialize c"cuptiProfilerInitialize" "Profiler_Initialize" {}
    Deinitialize c"cuptiProfilerDeInitialize" "Profiler_DeInitialize" {}
    DeviceSupported c"cuptiProfilerDeviceSupported" "Profiler_DeviceSupported" {
        device: i32 = "cuDevice", overall: u32 = "isSupported", architecture: u32 = "architecture", sli: u32 = "sli",
        vgpu: u32 = "vGpu", confidential: u32 = "confidentialCompute", mining: u32 = "cmp", wsl: u32 = "wsl",
        api: u32 = "api"
    }
    ChipName c"cuptiDeviceGetChipName" "Device_GetChipName" { device: usize = "deviceIndex", name: usize = "pChipName" }
    Availability c"cuptiProfilerGetCounterAvailability" "Profiler_GetCounterAvailability" {
        context: usize = "ctx", size: usize = "counterAvailabilityImageSize", image: usize = "pCounterAvailabilityImage"
    }

    HostOpen c"cuptiProfilerHostInitialize" "Profiler_Host_Initialize" {
        kind: u32 = "profilerType", chip: usize = "pChipName", availability: usize = "pCounterAvailabilityImage",
        host: usize = "pHostObject"
    }
    HostClose c"cuptiProfilerHostDeinitialize" "Profiler_Host_Deinitialize" { host: usize = "pHostObject" }
    Chips c"cuptiProfilerHostGetSupportedChips" "Profiler_Host_GetSupportedChips" {
        count: usize = "numChips", names: usize = "ppChipNames"
    }
    BaseMetrics c"cuptiProfilerHostGetBaseMetrics" "Profiler_Host_GetBaseMetrics" {
        host: usize = "pHostObject", kind: u32 = "metricType", names: usize = "ppMetricNames", count: usize = "numMetrics"
    }
    Properties c"cuptiProfilerHostGetMetricProperties" "Profiler_Host_GetMetricProperties" {
        host: usize = "pHostObject", name: usize = "pMetricName", description: usize = "pDescription",
        hardware: usize = "pHwUnit", unit: usize = "pDimUnit", kind: u32 = "metricType"
    }
    AddMetrics c"cuptiProfilerHostConfigAddMetrics" "Profiler_Host_ConfigAddMetrics" {
        host: usize = "pHostObject", names: usize = "ppMetricNames", count: usize = "numMetrics"
    }
    ConfigSize c"cuptiProfilerHostGetConfigImageSize" "Profiler_Host_GetConfigImageSize" {
        host: usize = "pHostObject", size: usize = "configImageSize"
    }
    ConfigImage c"cuptiProfilerHostGetConfigImage" "Profiler_Host_GetConfigImage" {
        host: usize = "pHostObject", size: usize = "configImageSize", image: usize = "pConfigImage"
    }
    Passes c"cuptiProfilerHostGetNumOfPasses" "Profiler_Host_GetNumOfPasses" {
        size: usize = "configImageSize", image: usize = "pConfigImage", passes: usize = "numOfPasses"
    }
    Evaluate c"cuptiProfilerHostEvaluateToGpuValues" "Profiler_Host_EvaluateToGpuValues" {
        host: usize = "pHostObject", data: usize = "pCounterDataImage", size: usize = "counterDataImageSize",
        range: usize = "rangeIndex", names: usize = "ppMetricNames", count: usize = "numMetrics",
        values: usize = "pMetricValues"
    }

    Enable c"cuptiRangeProfilerEnable" "RangeProfiler_Enable" { context: usize = "ctx", profiler: usize = "pRangeProfilerObject" }
    Disable c"cuptiRangeProfilerDisable" "RangeProfiler_Disable" { profiler: usize = "pRangeProfilerObject" }
    DataSize c"cuptiRangeProfilerGetCounterDataSize" "RangeProfiler_GetCounterDataSize" {
        profiler: usize = "pRangeProfilerObject", names: usize = "pMetricNames", count: usize = "numMetrics",
        ranges: usize = "maxNumOfRanges", nodes: u32 = "maxNumRangeTreeNodes", size: usize = "counterDataSize"
    }
    ClearData c"cuptiRangeProfilerCounterDataImageInitialize" "RangeProfiler_CounterDataImage_Initialize" {
        profiler: usize = "pRangeProfilerObject", size: usize = "counterDataSize", data: usize = "pCounterData"
    }
    Configure c"cuptiRangeProfilerSetConfig" "RangeProfiler_SetConfig" {
        profiler: usize = "pRangeProfilerObject", config_size: usize = "configSize", config: usize = "pConfig",
        data_size: usize = "counterDataImageSize", data: usize = "pCounterDataImage", range: u32 = "range",
        replay: u32 = "replayMode", ranges: usize = "maxRangesPerPass", levels: u16 = "numNestingLevels",
        first_level: u16 = "minNestingLevel", pass: usize = "passIndex", level: u16 = "targetNestingLevel"
    }
    Start c"cuptiRangeProfilerStart" "RangeProfiler_Start" { profiler: usize = "pRangeProfilerObject" }
    Stop c"cuptiRangeProfilerStop" "RangeProfiler_Stop" {
        profiler: usize = "pRangeProfilerObject", pass: usize = "passIndex", level: usize = "targetNestingLevel",
        finished: u8 = "isAllPassSubmitted"
    }
    Decode c"cuptiRangeProfilerDecodeData" "RangeProfiler_DecodeData" {
        profiler: usize = "pRangeProfilerObject", dropped: usize = "numOfRangeDropped"
    }
    DataInfo c"cuptiRangeProfilerGetCounterDataInfo" "RangeProfiler_GetCounterDataInfo" {
        data: usize = "pCounterDataImage", size: usize = "counterDataImageSize", ranges: usize = "numTotalRanges"
    }
}

/// The values of the enums among those fields, by their C names.
pub const ENUMS: &[(&str, u32)] = &[
    ("CUPTI_AutoRange", AUTO_RANGE),
    ("CUPTI_KernelReplay", KERNEL_REPLAY),
    ("CUPTI_PROFILER_CONFIGURATION_UNSUPPORTED", UNSUPPORTED),
    ("CUPTI_PROFILER_CONFIGURATION_DISABLED", DISABLED),
    ("CUPTI_PROFILER_RANGE_PROFILING", 0),
    ("CUPTI_PROFILER_TYPE_RANGE_PROFILER", 0),
    ("CUPTI_METRIC_TYPE_COUNTER", 0),
    ("CUPTI_METRIC_TYPE_RATIO", 1),
    ("CUPTI_METRIC_TYPE_THROUGHPUT", 2),
];
pub(crate) const AUTO_RANGE: u32 = 1;
pub(crate) const KERNEL_REPLAY: u32 = 2;
pub(crate) const UNSUPPORTED: u32 = 1;
pub(crate) const DISABLED: u32 = 2;

impl ProfilerFunctions {
    /// Makes the call, and gives the parameters back with their outputs, or else CUPTI's error.
    ///
    /// # Safety
    /// Every address among the inputs must be what that call expects: a live handle, a C string, or
    /// memory of the size that is passed along.
    pub(crate) unsafe fn call<P: Params>(&self, fields: P) -> Result<P, u32> {
        let mut framed = Framed { size: P::LAYOUT.size, private: 0, fields, tail: [0; _] };
        let code = match P::function(self) {
            // SAFETY: these are that function's parameters, and the caller vouches for them.
            Some(function) => unsafe { function((&raw mut framed).cast()) },
            None => abi::error::NOT_IMPLEMENTED,
        };
        if code == 0 { Ok(framed.fields) } else { Err(code) }
    }
}
