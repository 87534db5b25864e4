//! The functions that the driver and CUPTI call.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use warplight_core::CauseId;
use warplight_cupti::abi::{domain, driver_call, event, runtime_call};
use warplight_cupti::{Activities, Call, Code, Context, GraphNode, MemoryEvent};
use warplight_log::clock;
use warplight_log::records::{CudaReady, StreamName};

use super::buffers::Buffer;
use super::requests::Flush;
use super::{Tracer, choose, counters, setup, sizing, tracer};
use crate::{guard_slow, lock, process};

const SLOW_CUINIT: Duration = Duration::from_secs(5);

/// Calls that destroy a context, and with it the records that CUPTI still holds.
pub const DESTRUCTIVE: [(u32, u32); 5] = [
    (domain::RUNTIME, runtime_call::DEVICE_RESET),
    (domain::DRIVER, driver_call::CTX_DESTROY),
    (domain::DRIVER, driver_call::CTX_DESTROY_V2),
    (domain::DRIVER, driver_call::PRIMARY_CTX_RESET),
    (domain::DRIVER, driver_call::PRIMARY_CTX_RESET_V2),
];
pub const RELEASES: [(u32, u32); 2] = [
    (domain::DRIVER, driver_call::PRIMARY_CTX_RELEASE),
    (domain::DRIVER, driver_call::PRIMARY_CTX_RELEASE_V2),
];

/// Calls that always leave a record, and are slow enough that a callback adds nothing. If they
/// happen and no record comes, somebody else is getting our buffers.
pub const CANARY_CALLS: [(u32, u32); 5] = [
    (domain::RUNTIME, runtime_call::DEVICE_SYNCHRONIZE),
    (domain::DRIVER, driver_call::CTX_SYNCHRONIZE),
    (domain::DRIVER, driver_call::CTX_SYNCHRONIZE_V2),
    (domain::DRIVER, driver_call::STREAM_SYNCHRONIZE),
    (domain::DRIVER, driver_call::STREAM_SYNCHRONIZE_PTSZ),
];

#[repr(C)]
struct StateData {
    result: u32,
    message: *const c_char,
}

/// The driver calls this inside the first `cuInit`, and again in a forked child. It always answers
/// 1, because 0 would unload the library.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    /// The address of the last recorder that CUDA started under.
    static STARTED_UNDER: AtomicUsize = AtomicUsize::new(0);
    guard_slow(None, || {
        let recorder = process::recorder()?;
        let address = std::ptr::from_ref(recorder) as usize;
        let before = STARTED_UNDER.swap(address, Relaxed);
        (before != address).then(|| setup::start(recorder, before != 0))
    });
    1
}

/// # Safety
/// `data` must be what CUPTI passes for that domain.
pub unsafe extern "C" fn on_event(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    guard_slow(None, || {
        let tracer = tracer().filter(|_| !data.is_null())?;
        match (domain, id) {
            (domain::DRIVER | domain::RUNTIME, _) => {
                // SAFETY: that is this call's data, and it is not kept.
                let call = unsafe { Call::new(if domain == domain::DRIVER { id } else { 0 }, data) };
                if domain == domain::DRIVER {
                    counters::on_call(call);
                    if tracer.recorder.config.sources.allocations && MemoryEvent::CALLS.contains(&id) {
                        tracer.on_memory_call(call);
                    }
                }
                if let Some(call_stacks) = &tracer.call_stacks {
                    call_stacks.on_call((domain, id), call.correlation(), call.is_entering());
                }
                tracer.on_call((domain, id), call.is_entering());
            }
            (domain::RESOURCE, event::CUINIT_FINISHED) => tracer.on_ready(),
            (domain::RESOURCE, event::CONTEXT_CREATED) => {
                // SAFETY: that is this event's data.
                let device = tracer.cupti.device_of(unsafe { Context::of_resource(data) });
                lock(&tracer.devices).in_use.extend(device);
            }
            (domain::RESOURCE, event::CONTEXT_DESTROY_STARTING) => tracer.before_last_release_ends(),
            (domain::RESOURCE, event::NODE_CREATED) => {
                // SAFETY: that is this event's data.
                let [node, _] = unsafe { GraphNode::of_resource(data) };
                tracer.call_stacks.as_ref()?.on_node_created(&tracer.cupti, node?);
            }
            (domain::RESOURCE, event::NODE_CLONED) => {
                // SAFETY: that is this event's data.
                let [node, original] = unsafe { GraphNode::of_resource(data) };
                tracer.call_stacks.as_ref()?.on_node_cloned(&tracer.cupti, node?, original?);
            }
            (domain::STATE, event::FATAL_ERROR) => {
                // SAFETY: that is the state domain's data, and its message is null or a C string.
                let (code, message) = unsafe {
                    let state = &*data.cast::<StateData>();
                    (state.result, if state.message.is_null() { c"" } else { CStr::from_ptr(state.message) })
                };
                let (label, error) = (choose::label(&tracer.cupti), tracer.cupti.describe(Code(code)));
                let evidence = format!("{label} stopped tracing after {error} {}", message.to_string_lossy());
                tracer.explain(CauseId::CuptiError, evidence.trim_end());
            }
            _ => {}
        }
        Some(())
    });
}

impl Tracer {
    pub(super) fn on_ready(&self) {
        let took = self.began.elapsed();
        self.ready.store(true, Relaxed);
        self.recorder.fact(0, &CudaReady { after_ns: took.as_nanos() as i64 }, b"");
        if took > SLOW_CUINIT {
            self.recorder.problem(CauseId::SlowCuinit, format!("cuInit took {:.1} s", took.as_secs_f64()));
        }
    }

    fn on_call(&self, call: (u32, u32), entering: bool) {
        match call {
            _ if !entering && CANARY_CALLS.contains(&call) => {
                self.last_canary.store(clock::monotonic(), Relaxed);
                self.after_synchronisation();
            }
            _ if !entering && RELEASES.contains(&call) => self.is_release_early.store(false, Relaxed),
            _ if !entering => {}
            (domain::DRIVER, driver_call::PROFILER_START) => {
                self.asked_for_window.store(true, Relaxed);
                if !self.holds_window.swap(true, Relaxed) {
                    self.holds_window.store(self.recorder.hold_window(), Relaxed);
                }
            }
            (domain::DRIVER, driver_call::PROFILER_STOP) => {
                let held = self.holds_window.swap(false, Relaxed);
                // A process that never started may stop what another one did.
                if held || !self.asked_for_window.load(Relaxed) {
                    self.recorder.release_window(held);
                }
                // Servers kill their workers soon after this call.
                self.ask_for_flush(Flush::Complete, "at cudaProfilerStop");
            }
            _ if RELEASES.contains(&call) => self.before_release(),
            _ if DESTRUCTIVE.contains(&call) => self.before_destruction(),
            _ => {}
        }
    }
}

/// Never refuses: CUPTI before 12.9 crashes if it gets no buffer.
///
/// # Safety
/// The three pointers must be writable.
pub unsafe extern "C" fn on_request(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let lent = guard_slow(None, || Some(tracer()?.buffers.lend()));
    let Buffer { start, bytes } = lent.unwrap_or_else(|| Buffer::allocate(sizing::SMALLEST));
    // SAFETY: the caller vouches for the pointers.
    unsafe { (*buffer, *size, *max_records) = (start as *mut u8, bytes, 0) };
}

/// # Safety
/// `buffer` must hold `valid` bytes of records that CUPTI is delivering.
pub unsafe extern "C" fn on_complete(_: *mut c_void, _: u32, buffer: *mut u8, _: usize, valid: usize) {
    guard_slow(None, || {
        let tracer = tracer().filter(|_| !buffer.is_null())?;
        let _returning = tracer.buffers.receive(buffer as usize, valid);
        // SAFETY: the caller vouches for the buffer, and the records are read before we return.
        tracer.deliver(unsafe { Activities::new(&tracer.cupti, std::slice::from_raw_parts(buffer, valid)) });
        Some(())
    });
}

/// Call it after CUPTI is loaded, so that the handler runs before CUPTI's own.
pub fn flush_at_exit() {
    extern "C" fn at_exit() {
        guard_slow(None, || {
            let tracer = tracer()?;
            tracer.ask_for_flush(Flush::Final, "at exit");
            tracer.call_stacks.as_ref()?.stacks.name_native_frames();
            Some(())
        });
    }
    fn at_worker_exit() {
        guard_slow(None, || {
            let tracer = tracer()?;
            tracer.before_worker_ends();
            tracer.call_stacks.as_ref()?.stacks.name_native_frames();
            Some(())
        });
    }
    let _ = crate::stacks::AT_WORKER_EXIT.set(at_worker_exit);
    // SAFETY: the handler never unwinds, and the library is never unloaded.
    unsafe { libc::atexit(at_exit) };
}

/// # Safety
/// `stream` must be a live CUDA stream.
pub unsafe fn name_stream(stream: *mut c_void, name: &[u8]) {
    let Some(tracer) = tracer() else { return };
    // SAFETY: the caller vouches for the stream.
    if let Some(id) = unsafe { tracer.cupti.stream_id(stream) } {
        tracer.recorder.fact(0, &StreamName { stream: id.into() }, name);
    }
}
