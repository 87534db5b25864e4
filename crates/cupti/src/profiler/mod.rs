//! Hardware counters, through the Range Profiler of CUPTI 12.6 Update 2 and later.
//!
//! A [`Chip`] knows metrics and needs no GPU. It makes a [`Plan`], and a [`Session`] runs that plan
//! over one launch.
#![allow(unsafe_code)]

mod chip;
mod session;

use std::ffi::{CStr, c_char};
use std::fs;

pub use chip::{Chip, Metric, Plan};
pub use session::Session;

use crate::loading::Loaded;
pub use crate::profiler_params as params;
use crate::profiler_params::{DISABLED, Params, UNSUPPORTED};
use crate::{Code, Context, Cupti};

/// What libcupti needs beside it for counters.
pub const COMPANIONS: [&str; 2] = ["libnvperf_host.so", "libnvperf_target.so"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Call(&'static CStr, Code),
    /// One launch left this many ranges, and so no figure can be trusted to be its own.
    Ranges(usize),
}

/// Why a GPU has no counters to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsupported {
    Model,
    Sli,
    Virtual,
    Confidential,
    Wsl,
}

impl Failure {
    pub fn code(self) -> Option<u32> {
        match self {
            Self::Call(_, code) => Some(code.0),
            Self::Ranges(_) => None,
        }
    }

    pub fn describe(self, cupti: &Cupti) -> String {
        match self {
            Self::Call(call, code) => format!("{} gave {}", call.to_string_lossy(), cupti.describe(code)),
            Self::Ranges(count) => format!("CUPTI gave {count} whole sets of counters for one launch"),
        }
    }
}

impl Cupti {
    /// # Safety
    /// As for [`ProfilerFunctions::call`](params::ProfilerFunctions::call).
    unsafe fn send<P: Params>(&self, fields: P) -> Result<P, Failure> {
        // SAFETY: the caller vouches for the parameters.
        unsafe { self.profiler_functions.call(fields) }.map_err(|code| Failure::Call(P::FUNCTION, Code(code)))
    }

    pub fn has_range_profiler(&self) -> bool {
        params::Enable::function(&self.profiler_functions).is_some()
    }

    /// libcupti opens these by their bare names, which finds them only if they are loaded already or
    /// on the library path. Call it before anything else here, and never in a callback.
    pub fn load_companions(&self) {
        let places = [Some(self.path.clone()), fs::canonicalize(&self.path).ok()];
        for name in COMPANIONS {
            let mut beside = places.iter().flatten().map(|path| path.with_file_name(name));
            let _ = beside.find(|path| path.is_file()).map(|path| Loaded::open(&path));
        }
    }

    pub fn start_profiler(&self) -> Result<(), Failure> {
        // SAFETY: the call has no inputs.
        unsafe { self.send(params::Initialize {}) }.map(drop)
    }

    /// No session may be open.
    pub fn stop_profiler(&self) {
        // SAFETY: the call has no inputs.
        let _ = unsafe { self.send(params::Deinitialize {}) };
    }

    /// `None` if the GPU is supported, or if CUPTI will not say: the calls that follow then tell.
    pub fn unsupported(&self, device: i32) -> Option<Unsupported> {
        // SAFETY: the inputs are numbers.
        let found = unsafe { self.send(params::DeviceSupported { device, ..Default::default() }) }.ok()?;
        let reasons = [
            (found.vgpu, Unsupported::Virtual),
            (found.confidential, Unsupported::Confidential),
            (found.wsl, Unsupported::Wsl),
            (found.sli, Unsupported::Sli),
            (found.architecture, Unsupported::Model),
            (found.mining, Unsupported::Model),
        ];
        reasons.into_iter().find(|(level, _)| [UNSUPPORTED, DISABLED].contains(level)).map(|(_, why)| why)
    }

    /// Such as `GH100`.
    pub fn chip_name(&self, ordinal: u32) -> Result<String, Failure> {
        // SAFETY: the input is a number, and the output a string of CUPTI's.
        unsafe {
            self.send(params::ChipName { device: ordinal as usize, name: 0 }).map(|found| text(found.name))
        }
    }

    /// Which counters this context may read. Asking needs both the permission and the hardware.
    pub fn availability(&self, context: Context) -> Result<Vec<u8>, Failure> {
        // SAFETY: the context is live. With no image the call gives its size, and then fills one of that size.
        unsafe {
            let size = self.send(params::Availability { context: context.0, size: 0, image: 0 })?.size;
            let mut image = vec![0_u8; size];
            self.send(params::Availability { context: context.0, size, image: image.as_mut_ptr() as usize })?;
            Ok(image)
        }
    }

    pub fn chips(&self) -> Result<Vec<String>, Failure> {
        // SAFETY: the call has no inputs, and gives an array of strings with its length.
        unsafe { self.send(params::Chips::default()).map(|found| texts(found.names, found.count)) }
    }
}

/// # Safety
/// The address must be 0 or that of a C string.
unsafe fn text(address: usize) -> String {
    // SAFETY: the caller vouches for it.
    let found = (address != 0).then(|| unsafe { CStr::from_ptr(address as *const c_char) });
    found.unwrap_or_default().to_string_lossy().into_owned()
}

/// # Safety
/// The address must be that of `count` pointers to C strings.
unsafe fn texts(address: usize, count: usize) -> Vec<String> {
    // SAFETY: the caller vouches for them.
    (0..count).map(|index| unsafe { text((address as *const usize).add(index).read()) }).collect()
}
