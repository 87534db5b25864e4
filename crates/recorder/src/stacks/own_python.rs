//! The calling thread's Python frames. They cannot change while it is here, so they are read without the GIL.
//!
//! Only Python's exit frees them under a running thread. So an `atexit` function waits for those that are reading,
//! and from then on every read goes through the kernel. So does each read until one walk has proved the layout.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use warplight_core::CauseId;
use warplight_stacks::memory::{Memory, Remote};
use warplight_stacks::python::{Codes, Interpreter, Stack};
use warplight_stacks::tree::{Frame, Tree};

use super::own_memory::OwnMemory;

type Object = *mut c_void;

const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const NO_ARGUMENTS: c_int = 4;
/// The lowest priority runs last.
const FINALISER_PRIORITY: c_int = c_int::MIN;

static API: OnceLock<Api> = OnceLock::new();
/// What a worker of `multiprocessing` calls last. It ends by `_exit`, which runs no exit handler.
pub static AT_WORKER_EXIT: OnceLock<fn()> = OnceLock::new();
/// How many threads are reading directly, and whether any more may.
static READING: AtomicUsize = AtomicUsize::new(0);
static IS_ENDING: AtomicBool = AtomicBool::new(false);

macro_rules! api {
    ($($field:ident = $symbol:literal: $type:ty,)*) => {
        struct Api {
            /// A forked child has none of the threads that were reading.
            pid: u32,
            $($field: $type,)*
        }

        impl Api {
            const SYMBOLS: &[&str] = &[$($symbol),*];

            /// # Safety
            /// `addresses` must be those of [`Api::SYMBOLS`] in a loaded CPython, or 0.
            unsafe fn new(addresses: &[u64]) -> Option<Self> {
                let mut addresses = addresses.iter().map(|&address| (address != 0).then_some(address as Object));
                // SAFETY: each field has the type that CPython declares.
                Some(unsafe {
                    Self { pid: std::process::id(), $($field: std::mem::transmute::<Object, $type>(addresses.next()??),)* }
                })
            }
        }
    };
}

api! {
    this_thread = "PyGILState_GetThisThreadState": unsafe extern "C" fn() -> u64,
    is_initialised = "Py_IsInitialized": unsafe extern "C" fn() -> c_int,
    add_pending_call = "Py_AddPendingCall": unsafe extern "C" fn(unsafe extern "C" fn(Object) -> c_int, Object) -> c_int,
    import = "PyImport_ImportModule": unsafe extern "C" fn(*const c_char) -> Object,
    modules = "PyImport_GetModuleDict": unsafe extern "C" fn() -> Object,
    item = "PyDict_GetItemString": unsafe extern "C" fn(Object, *const c_char) -> Object,
    new_function = "PyCMethod_New": unsafe extern "C" fn(*const Method, Object, Object, Object) -> Object,
    call_method = "PyObject_CallMethod": unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    build = "Py_BuildValue": unsafe extern "C" fn(*const c_char, ...) -> Object,
    release = "Py_DecRef": unsafe extern "C" fn(Object),
    error_matches = "PyErr_ExceptionMatches": unsafe extern "C" fn(usize) -> c_int,
    clear_error = "PyErr_Clear": unsafe extern "C" fn(),
    exception = "PyExc_Exception": Variable,
}

/// One of Python's global variables that holds an object.
#[repr(transparent)]
struct Variable(&'static usize);

/// A `PyMethodDef`.
#[repr(C)]
struct Method {
    name: *const c_char,
    function: unsafe extern "C" fn(Object, Object) -> Object,
    flags: c_int,
    doc: *const c_char,
}

pub struct OwnPython {
    pub interpreter: Interpreter,
    api: &'static Api,
    /// A walk has given frames with names, and Python has been asked to tell us of its exit.
    is_trusted: AtomicBool,
}

/// One look at the calling thread.
pub struct Reading<'a> {
    python: &'a OwnPython,
    memory: OwnMemory,
    state: u64,
    is_direct: bool,
    has_failed: bool,
}

impl OwnPython {
    /// As [`Interpreter::find`].
    pub fn find() -> Option<Result<Self, String>> {
        let found = Interpreter::find(Remote::of_this_process(), Api::SYMBOLS)?;
        Some(found.and_then(|interpreter| {
            // SAFETY: they are from this process's own interpreter.
            let api = unsafe { Api::new(&interpreter.symbols) }.ok_or("its Python hides its C interface")?;
            Ok(Self { interpreter, api: API.get_or_init(|| api), is_trusted: AtomicBool::new(false) })
        }))
    }

    /// Where the interpreter's binary begins.
    pub fn start(&self) -> u64 {
        self.interpreter.addresses.start
    }

    /// `None` if Python does not know this thread.
    #[inline]
    pub fn read_this_thread(&self) -> Option<Reading<'_>> {
        let mut reading = Reading {
            python: self,
            memory: OwnMemory::checked(),
            state: 0,
            is_direct: false,
            has_failed: false,
        };
        if self.is_trusted.load(Relaxed) {
            READING.fetch_add(1, SeqCst);
            reading.is_direct = true;
        }
        if reading.is_direct && !IS_ENDING.load(SeqCst) {
            // SAFETY: a walk follows only this thread's frames and what they keep alive, and the exit waits for it.
            reading.memory = unsafe { OwnMemory::direct_within(0..u64::MAX) };
        } else {
            // A program that embeds Python may have unloaded it.
            reading.memory.word(self.interpreter.state, 0)?;
        }
        // SAFETY: both may be called at any time, by any thread. The first is false once finalisation has begun.
        reading.state =
            unsafe { if (self.api.is_initialised)() == 0 { 0 } else { (self.api.this_thread)() } };
        (reading.state != 0).then_some(reading)
    }
}

impl Reading<'_> {
    #[inline]
    pub fn walk(&mut self) -> Option<Stack> {
        let stack = self.python.interpreter.runtime.walk(&mut self.memory, self.state);
        self.has_failed = stack.is_none();
        stack
    }

    /// The frames of what [`Reading::walk`] gave, outermost first.
    pub fn describe(&mut self, stack: &Stack, codes: &mut Codes, tree: &mut Tree) -> Vec<Frame> {
        let python = self.python;
        let frames = codes.describe(&python.interpreter.runtime, &mut self.memory, stack, tree);
        if !python.is_trusted.load(Relaxed) {
            if self.has_failed || frames.is_none() {
                let minor = python.interpreter.runtime.layout.minor;
                tree.problem(CauseId::PythonUnknown, format_args!("its Python 3.{minor} is no usual build"));
            } else if !stack.frames.is_empty() {
                // SAFETY: any thread may call it without the GIL. Python makes pending calls before it runs `atexit`.
                let is_queued = unsafe { (python.api.add_pending_call)(register_at_exit, null_mut()) } == 0;
                python.is_trusted.store(is_queued, Relaxed);
            }
        }
        frames.unwrap_or_default()
    }
}

impl Drop for Reading<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_direct {
            READING.fetch_sub(1, SeqCst);
        }
    }
}

/// Python's main thread calls this, with the GIL.
unsafe extern "C" fn register_at_exit(_: Object) -> c_int {
    let Some(api) = API.get() else { return 0 };
    // SAFETY: the GIL is held, and each object is checked before its use.
    unsafe {
        let module = (api.import)(c"atexit".as_ptr());
        let mut result = null_mut();
        if !module.is_null() {
            let function = new_function(api, c"warplight_at_exit", at_exit);
            if !function.is_null() {
                result = (api.call_method)(module, c"register".as_ptr(), c"O".as_ptr(), function);
            }
            (api.release)(function);
            (api.release)(module);
        }
        if result.is_null() {
            stop_direct_reads(api);
        } else {
            (api.release)(result);
            if register_at_worker_exit(api) {
                return 0;
            }
        }
        // A KeyboardInterrupt that came meanwhile is the program's.
        if (api.error_matches)(*api.exception.0) == 0 {
            return -1;
        }
        (api.clear_error)();
    }
    0
}

/// Gives false if Python has raised an exception.
///
/// # Safety
/// The GIL must be held.
unsafe fn register_at_worker_exit(api: &Api) -> bool {
    // SAFETY: the caller holds the GIL, the module is borrowed, and each object is checked before its use.
    unsafe {
        let module = (api.item)((api.modules)(), c"multiprocessing.util".as_ptr());
        if module.is_null() {
            return true;
        }
        let function = new_function(api, c"warplight_at_worker_exit", at_worker_exit);
        if function.is_null() {
            return false;
        }
        // `Finalize(None, function, (), None, priority)`
        let (name, format, none) = (c"Finalize".as_ptr(), c"zO()zi".as_ptr(), null::<c_char>());
        let result = (api.call_method)(module, name, format, none, function, none, FINALISER_PRIORITY);
        (api.release)(function);
        (api.release)(result);
        !result.is_null()
    }
}

/// # Safety
/// The GIL must be held.
unsafe fn new_function(
    api: &Api,
    name: &'static CStr,
    function: unsafe extern "C" fn(Object, Object) -> Object,
) -> Object {
    let method = Method { name: name.as_ptr(), function, flags: NO_ARGUMENTS, doc: null() };
    // SAFETY: the caller holds the GIL, and the method's description is leaked.
    unsafe { (api.new_function)(Box::leak(Box::new(method)), null_mut(), null_mut(), null_mut()) }
}

unsafe extern "C" fn at_worker_exit(_: Object, _: Object) -> Object {
    let Some(api) = API.get() else { return null_mut() };
    if let Some(action) = AT_WORKER_EXIT.get() {
        action();
    }
    // SAFETY: the GIL is held, and an empty format gives `None`.
    unsafe { (api.build)(c"".as_ptr()) }
}

unsafe extern "C" fn at_exit(_: Object, _: Object) -> Object {
    let Some(api) = API.get() else { return null_mut() };
    stop_direct_reads(api);
    // SAFETY: the GIL is held, and an empty format gives `None`.
    unsafe { (api.build)(c"".as_ptr()) }
}

fn stop_direct_reads(api: &Api) {
    IS_ENDING.store(true, SeqCst);
    let began = Instant::now();
    while READING.load(SeqCst) > 0 && api.pid == std::process::id() && began.elapsed() < EXIT_TIMEOUT {
        std::thread::sleep(Duration::from_micros(50));
    }
}
