//! The few CUDA driver calls that warplight makes itself.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use crate::loading::{self, Loaded, functions};
use crate::{Capability, Context, Gpu, Launch, abi};

const SONAME: &str = "libcuda.so.1";

#[derive(Clone, Copy)]
pub struct Driver(&'static Functions);

/// A kernel of a loaded module.
#[derive(Clone, Copy)]
pub struct Function(*mut c_void);

/// An address on the GPU.
#[derive(Clone, Copy)]
pub struct DevicePointer(pub u64);

functions! {
    cuCtxGetDevice(*mut c_int);
    cuCtxSetCurrent(*mut c_void);
    cuCtxSynchronize();
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetAttribute(*mut u32, u32, c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut u8, c_int, c_int);
    cuDeviceGetUuid(*mut [u8; 16], c_int);
    cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuDevicePrimaryCtxRetain(*mut *mut c_void, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDriverGetVersion(*mut u32);
    cuFuncGetAttribute(*mut u32, u32, usize);
    cuFuncGetName(*mut *const c_char, usize);
    cuGetErrorName(u32, *mut *const c_char);
    cuInit(u32);
    cuKernelGetAttribute(*mut u32, u32, usize, c_int);
    cuKernelGetName(*mut *const c_char, usize);
    cuLaunchKernel(*mut c_void, u32, u32, u32, u32, u32, u32, u32, *mut c_void, *const *const u64, *const c_void);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemcpyDtoH_v2(*mut f32, u64, usize);
    cuMemcpyHtoD_v2(u64, *const f32, usize);
    cuMemsetD32_v2(u64, u32, usize);
    cuModuleGetFunction(*mut *mut c_void, *mut c_void, *const c_char);
    cuModuleLoadData(*mut *mut c_void, *const c_char);
    cuStreamGetGreenCtx(usize, *mut usize);
    cuStreamIsCapturing(usize, *mut u32);
}

/// Calls a function. The error names the call and its result.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: each use passes only values, handles that the driver gave, and pointers to live
        // memory of the size that it passes along.
        match $driver.0.$name.map(|function| unsafe { function($($argument),*) }) {
            Some(0) => Ok(()),
            code => Err($driver.failure(stringify!($name), code)),
        }
    };
}

impl Driver {
    pub fn open() -> Result<Self, String> {
        Loaded::open(Path::new(SONAME)).map(Self::bind)
    }

    /// The driver, if this process has loaded it.
    pub fn existing() -> Option<Self> {
        Loaded::existing(SONAME).map(Self::bind)
    }

    fn bind(library: Loaded) -> Self {
        Self(Box::leak(Box::new(Functions::resolve(library))))
    }

    /// The file that the loader found.
    pub fn path(self) -> Option<PathBuf> {
        loading::file_of(self.0.cuInit? as *const c_void)
    }

    /// The driver's CUDA version, such as 12040. It is the only call allowed inside `cuInit`.
    pub fn version(self) -> Result<u32, String> {
        let mut version = 0;
        call!(self, cuDriverGetVersion(&mut version)).map(|()| version)
    }

    pub fn init(self) -> Result<(), String> {
        call!(self, cuInit(0))
    }

    /// The visible GPUs. It needs no context, and fails until `cuInit` has finished.
    pub fn gpus(self) -> Result<Vec<Gpu>, String> {
        (0..self.count()?).map(|ordinal| self.gpu(self.device(ordinal)?)).collect()
    }

    pub fn count(self) -> Result<c_int, String> {
        let mut count = 0;
        call!(self, cuDeviceGetCount(&mut count)).map(|()| count)
    }

    /// The free bytes and all the bytes of the current GPU.
    pub fn memory_info(self) -> Result<(usize, usize), String> {
        let (mut free, mut total) = (0, 0);
        call!(self, cuMemGetInfo_v2(&mut free, &mut total)).map(|()| (free, total))
    }

    /// The GPU of this thread's context.
    pub fn current_device(self) -> Result<u32, String> {
        let mut device = 0;
        call!(self, cuCtxGetDevice(&mut device)).map(|()| device.cast_unsigned())
    }

    /// The `CUdevice` of a visible GPU.
    pub fn device(self, ordinal: c_int) -> Result<c_int, String> {
        let mut device = 0;
        call!(self, cuDeviceGet(&mut device, ordinal)).map(|()| device)
    }

    pub fn gpu(self, device: c_int) -> Result<Gpu, String> {
        let mut name = [0_u8; 256];
        call!(self, cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
        let attribute = |which| self.attribute(device, which);
        Ok(Gpu {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            capability: Capability(
                attribute(abi::attribute::CAPABILITY_MAJOR)?,
                attribute(abi::attribute::CAPABILITY_MINOR)?,
            ),
        })
    }

    /// `which` is one of [`abi::attribute`].
    pub fn attribute(self, device: c_int, which: u32) -> Result<u32, String> {
        let mut value = 0;
        call!(self, cuDeviceGetAttribute(&mut value, which, device)).map(|()| value)
    }

    /// Under MIG it is the instance's, which has counters of its own.
    pub fn uuid(self, device: c_int) -> Result<[u8; 16], String> {
        let mut uuid = [0; 16];
        call!(self, cuDeviceGetUuid_v2(&mut uuid, device))
            .or_else(|_| call!(self, cuDeviceGetUuid(&mut uuid, device)))
            .map(|()| uuid)
    }

    pub fn memory_bytes(self, device: c_int) -> Result<usize, String> {
        let mut bytes = 0;
        call!(self, cuDeviceTotalMem_v2(&mut bytes, device)).map(|()| bytes)
    }

    /// `which` is one of [`abi::function_attribute`]. From CUDA 12 a launch may name a `CUkernel`, which
    /// has calls of its own.
    pub fn function_attribute(self, launch: &Launch<'_>, device: c_int, which: u32) -> Option<u32> {
        let (mut value, function) = (0, launch.function);
        call!(self, cuFuncGetAttribute(&mut value, which, function))
            .or_else(|_| call!(self, cuKernelGetAttribute(&mut value, which, function, device)))
            .ok()
            .map(|()| value)
    }

    /// The mangled name, for a launch whose callback gave none. It needs CUDA 12.3.
    pub fn function_name(self, launch: &Launch<'_>) -> Option<Vec<u8>> {
        let (mut name, function) = (null(), launch.function);
        call!(self, cuFuncGetName(&mut name, function))
            .or_else(|_| call!(self, cuKernelGetName(&mut name, function)))
            .ok()?;
        // SAFETY: on success it is a string that lives as long as the function.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes().to_vec())
    }

    /// Whether the launch would go into a graph, and not run.
    pub fn is_captured(self, launch: &Launch<'_>) -> bool {
        let mut status = 0;
        let asked = call!(self, cuStreamIsCapturing(launch.stream, &mut status));
        asked.is_ok() && status != 0
    }

    /// Whether the launch would run in a green context, which owns only some of the SMs.
    pub fn is_green(self, launch: &Launch<'_>) -> bool {
        let mut green_context = 0;
        let asked = call!(self, cuStreamGetGreenCtx(launch.stream, &mut green_context));
        asked.is_ok() && green_context != 0
    }

    /// Gives back what [`Driver::use_gpu`] took.
    pub fn release_gpu(self, ordinal: c_int) -> Result<(), String> {
        let device = self.device(ordinal)?;
        call!(self, cuDevicePrimaryCtxRelease_v2(device))
    }

    /// Makes a GPU's primary context current on this thread.
    pub fn use_gpu(self, ordinal: c_int) -> Result<(), String> {
        let (device, mut context) = (self.device(ordinal)?, null_mut());
        call!(self, cuDevicePrimaryCtxRetain(&mut context, device))?;
        call!(self, cuCtxSetCurrent(context))
    }

    /// Compiles `ptx` for the current GPU and returns the named kernels.
    pub fn load(self, ptx: &CStr, kernels: &[&CStr]) -> Result<Vec<Function>, String> {
        let mut module = null_mut();
        call!(self, cuModuleLoadData(&mut module, ptx.as_ptr()))?;
        let find = |name: &&CStr| {
            let mut function = null_mut();
            call!(self, cuModuleGetFunction(&mut function, module, name.as_ptr()))
                .map(|()| Function(function))
        };
        kernels.iter().map(find).collect()
    }

    /// Memory for `count` floats, zeroed.
    pub fn zeros(self, count: usize) -> Result<DevicePointer, String> {
        let mut address = 0;
        call!(self, cuMemAlloc_v2(&mut address, count * 4))?;
        call!(self, cuMemsetD32_v2(address, 0, count)).map(|()| DevicePointer(address))
    }

    pub fn upload(self, to: DevicePointer, from: &[f32]) -> Result<(), String> {
        call!(self, cuMemcpyHtoD_v2(to.0, from.as_ptr(), size_of_val(from)))
    }

    pub fn download(self, to: &mut [f32], from: DevicePointer) -> Result<(), String> {
        call!(self, cuMemcpyDtoH_v2(to.as_mut_ptr(), from.0, size_of_val(to)))
    }

    /// Launches a one-dimensional grid on the default stream.
    ///
    /// # Safety
    /// The kernel must take exactly `arguments.len()` parameters, none wider than 64 bits.
    pub unsafe fn launch(
        self,
        kernel: Function,
        blocks: u32,
        threads: u32,
        arguments: &[u64],
    ) -> Result<(), String> {
        let pointers: Vec<*const u64> = arguments.iter().map(std::ptr::from_ref).collect();
        call!(
            self,
            cuLaunchKernel(kernel.0, blocks, 1, 1, threads, 1, 1, 0, null_mut(), pointers.as_ptr(), null())
        )
    }

    pub fn synchronize(self) -> Result<(), String> {
        call!(self, cuCtxSynchronize())
    }

    /// Waits for a context's work, on a thread that the program does not use.
    pub fn synchronize_context(self, context: Context) -> Result<(), String> {
        call!(self, cuCtxSetCurrent(context.0 as *mut c_void))?;
        self.synchronize()
    }

    fn failure(self, call: &str, code: Option<u32>) -> String {
        let Some(code) = code else { return format!("{SONAME} has no {call}") };
        let mut name: *const c_char = null();
        // SAFETY: `name` is a live local, and the call gives null or a static string.
        let name = unsafe {
            let is_known = self.0.cuGetErrorName.is_some_and(|get| get(code, &mut name) == 0);
            if is_known && !name.is_null() { CStr::from_ptr(name) } else { c"an error" }
        };
        format!("{call} gave {} ({code})", name.to_string_lossy())
    }
}
