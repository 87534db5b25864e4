//! A loaded CUPTI and the calls that tracing and callbacks need. All of them are the single-subscriber v1 API.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use crate::loading::{self, Loaded, functions};
use crate::profiler_params::ProfilerFunctions;
use crate::{Capability, Context, GraphNode, Launch, Version, abi};

/// A `CUptiResult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u32);

/// Takes user data, a domain, a callback id and the domain's data.
pub type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
/// Gives a buffer, its size and the most records that it may hold.
pub type BufferRequest = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
/// Takes a context, a stream, a buffer, its size and the size of its valid part.
pub type BufferComplete = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

#[derive(Clone, Copy)]
pub struct Subscriber(usize);

pub struct Cupti {
    pub path: PathBuf,
    pub version: Version,
    functions: Functions,
    pub(crate) profiler_functions: ProfilerFunctions,
    pub(crate) next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> u32,
}

functions! {
    cuptiActivityEnable(u32);
    cuptiActivityEnableDriverApi(u32, u8);
    cuptiActivityEnableRuntimeApi(u32, u8);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNumDroppedRecords(*mut c_void, u32, *mut usize);
    cuptiActivityRegisterCallbacks(BufferRequest, BufferComplete);
    cuptiActivitySetAttribute(u32, *mut usize, *mut u8);
    cuptiComputeCapabilitySupported(u32, u32, *mut c_int);
    cuptiEnableCallback(u32, usize, u32, u32);
    cuptiEnableDomain(u32, usize, u32);
    cuptiGetCallbackName(u32, u32, *mut *const c_char);
    cuptiGetDeviceId(usize, *mut u32);
    cuptiGetGraphNodeId(usize, *mut u64);
    cuptiGetResultString(u32, *mut *const c_char);
    cuptiGetStreamIdEx(*mut c_void, *mut c_void, u8, *mut u32);
    cuptiGetTimestamp(*mut i64);
    cuptiSetThreadIdType(u32);
    cuptiSubscribe(*mut usize, Callback, *mut c_void);
}

/// Calls a function. One that this release lacks is "not implemented".
macro_rules! call {
    ($cupti:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: each use passes only values, null where CUPTI allows it, and pointers to live locals.
        match $cupti.functions.$name.map(|function| unsafe { function($($argument),*) }) {
            Some(0) => Ok(()),
            code => Err(Code(code.unwrap_or(abi::error::NOT_IMPLEMENTED))),
        }
    };
}

impl Cupti {
    /// Loads a copy, for good. The error names the file and what is wrong with it.
    pub fn open(path: &Path) -> Result<Self, String> {
        let library = Loaded::open(path)?;
        Self::bind(library, path).ok_or_else(|| format!("{}: not a working CUPTI library", path.display()))
    }

    fn bind(library: Loaded, path: &Path) -> Option<Self> {
        let mut version = 0;
        // SAFETY: these are the two functions' C signatures, and `version` is a live local.
        let (status, next_record) = unsafe {
            let get_version: unsafe extern "C" fn(*mut u32) -> u32 = library.function("cuptiGetVersion")?;
            (get_version(&mut version), library.function("cuptiActivityGetNextRecord")?)
        };
        if status != 0 {
            return None;
        }
        let functions = Functions::resolve(library);
        let file = loading::file_of(functions.cuptiActivityFlushAll? as *const c_void);
        Some(Self {
            path: file.unwrap_or_else(|| path.to_owned()),
            version: Version(version),
            functions,
            profiler_functions: ProfilerFunctions::resolve(library),
            next_record,
        })
    }

    /// A code as users will search for it, such as `CUPTI_ERROR_INVALID_DEVICE (2)`.
    pub fn describe(&self, Code(code): Code) -> String {
        let mut name = null();
        let _ = call!(self, cuptiGetResultString(code, &mut name));
        format!("{} ({code})", text(name).unwrap_or_else(|| "CUPTI error".into()))
    }

    /// Whether this release knows GPUs of that capability, if it can say.
    pub fn knows(&self, Capability(major, minor): Capability) -> Option<bool> {
        let mut known = 0;
        call!(self, cuptiComputeCapabilitySupported(major, minor, &mut known)).ok().map(|()| known != 0)
    }

    pub fn subscribe(&self, callback: Callback) -> Result<Subscriber, Code> {
        let mut handle = 0;
        call!(self, cuptiSubscribe(&mut handle, callback, null_mut())).map(|()| Subscriber(handle))
    }

    pub fn enable_domain(&self, subscriber: Subscriber, domain: u32) -> Result<(), Code> {
        call!(self, cuptiEnableDomain(1, subscriber.0, domain))
    }

    pub fn enable_callback(&self, subscriber: Subscriber, domain: u32, id: u32) -> Result<(), Code> {
        call!(self, cuptiEnableCallback(1, subscriber.0, domain, id))
    }

    /// Makes records carry the kernel's thread ids, as NVTX's do. The default is `pthread_self`.
    pub fn use_system_thread_ids(&self) -> Result<(), Code> {
        call!(self, cuptiSetThreadIdType(abi::setting::SYSTEM_THREAD_IDS))
    }

    /// `attribute` is one of [`abi::activity_attribute`], each of which is a flag of one byte.
    pub fn set(&self, attribute: u32, on: bool) -> Result<(), Code> {
        let (mut size, mut value) = (1, on.into());
        call!(self, cuptiActivitySetAttribute(attribute, &mut size, &mut value))
    }

    pub fn register_buffers(&self, request: BufferRequest, complete: BufferComplete) -> Result<(), Code> {
        call!(self, cuptiActivityRegisterCallbacks(request, complete))
    }

    pub fn enable(&self, kind: u32) -> Result<(), Code> {
        call!(self, cuptiActivityEnable(kind))
    }

    /// Stops one API call from leaving records. It needs 12.5, and its kind must be on already.
    pub fn silence(&self, domain: u32, id: u32) -> Result<(), Code> {
        if domain == abi::domain::DRIVER {
            call!(self, cuptiActivityEnableDriverApi(id, 0))
        } else {
            call!(self, cuptiActivityEnableRuntimeApi(id, 0))
        }
    }

    /// The name of an API call, such as `cudaLaunchKernel_v7000`.
    pub fn call_name(&self, domain: u32, id: u32) -> Option<String> {
        let mut name = null();
        call!(self, cuptiGetCallbackName(domain, id, &mut name)).ok()?;
        text(name)
    }

    /// The id that records give a stream.
    ///
    /// # Safety
    /// `stream` must be a live `CUstream`, or one of the handles for a default stream.
    pub unsafe fn stream_id(&self, stream: *mut c_void) -> Option<u32> {
        let mut id = 0;
        call!(self, cuptiGetStreamIdEx(null_mut(), stream, 0, &mut id)).ok().map(|()| id)
    }

    /// The id that records give a launch's stream.
    pub fn stream_of(&self, launch: &Launch<'_>) -> Option<u32> {
        // SAFETY: the program is about to launch into this stream.
        unsafe { self.stream_id(launch.stream as *mut c_void) }
    }

    /// The ordinal of a context's GPU among the visible ones.
    pub fn device_of(&self, context: Context) -> Result<u32, Code> {
        let mut id = 0;
        call!(self, cuptiGetDeviceId(context.0, &mut id)).map(|()| id)
    }

    /// The id that records give a graph's node.
    pub fn node_id(&self, node: GraphNode) -> Option<u64> {
        let mut id = 0;
        call!(self, cuptiGetGraphNodeId(node.0, &mut id)).ok().map(|()| id)
    }

    /// Delivers the buffers whose records are all complete or, if `forced`, every buffer, with zero
    /// times in its unfinished records. In a forked child it never returns.
    pub fn flush(&self, forced: bool) -> bool {
        let flags = if forced { abi::setting::FORCED_FLUSH } else { 0 };
        call!(self, cuptiActivityFlushAll(flags)).is_ok()
    }

    /// How many records were dropped since the last call.
    pub fn take_dropped(&self) -> u64 {
        let mut count = 0;
        // A null context names the global queue.
        let _ = call!(self, cuptiActivityGetNumDroppedRecords(null_mut(), 0, &mut count));
        count as u64
    }

    /// Now on the clock of the records, or 0.
    pub fn now(&self) -> i64 {
        let mut time = 0;
        let _ = call!(self, cuptiGetTimestamp(&mut time));
        time
    }
}

fn text(name: *const c_char) -> Option<String> {
    // SAFETY: both callers pass null or a static string of CUPTI's.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
}
