//! Turning tracing on, inside the process's first `cuInit`, in the order that CUPTI needs.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use warplight_core::CauseId;
use warplight_core::config::Trigger;
use warplight_cupti::abi::{activity_attribute, domain, driver_call, event, kind, runtime_call};
use warplight_cupti::driver::Driver;
use warplight_cupti::{Code, MemoryEvent, Subscriber, Version};
use warplight_log::clock;
use warplight_log::format::Status;
use warplight_log::records::{CudaStarted, CuptiLoaded};

use super::call_stacks::CallStacks;
use super::choose::{self, Rejection};
use super::clock::CuptiClock;
use super::{TRACER, Tracer, callbacks, counters, flush};
use crate::recorder::Recorder;
use crate::sampling;

/// Copies and memsets come first: tracing the kernels of a graph without them leaks GPU memory.
const ESSENTIAL: [u32; 3] = [kind::MEMCPY, kind::MEMSET, kind::CONCURRENT_KERNEL];

/// Calls that only read a variable. Frameworks make several for each launch.
const IGNORED_CALLS: [(u32, u32); 11] = [
    (domain::RUNTIME, runtime_call::GET_DEVICE),
    (domain::RUNTIME, runtime_call::GET_LAST_ERROR),
    (domain::RUNTIME, runtime_call::PEEK_AT_LAST_ERROR),
    (domain::DRIVER, driver_call::CTX_GET_CURRENT),
    (domain::DRIVER, driver_call::CTX_GET_DEVICE),
    (domain::DRIVER, driver_call::CTX_GET_DEVICE_V2),
    (domain::DRIVER, driver_call::KERNEL_GET_ATTRIBUTE),
    (domain::DRIVER, driver_call::KERNEL_GET_NAME),
    (domain::DRIVER, driver_call::PRIMARY_CTX_GET_STATE),
    (domain::DRIVER, driver_call::GET_PROC_ADDRESS),
    (domain::DRIVER, driver_call::GET_PROC_ADDRESS_V2),
];

pub fn start(recorder: &'static Recorder, forked_after_cuda: bool) {
    let _ = crate::nvtx::STREAM_NAMER.set(super::callbacks::name_stream);
    let began = Instant::now();
    let driver = Driver::existing();
    let driver_version = driver.and_then(|driver| driver.version().ok());
    recorder.fact(0, &CudaStarted { driver_version: driver_version.unwrap_or(0).into() }, b"");
    sampling::start(recorder);
    if forked_after_cuda {
        return recorder
            .problem(CauseId::ForkAfterCuinit, "the process was forked after its parent had started CUDA");
    }
    let request = crate::launch_scope::request();
    let named = recorder.config.cupti.as_deref();
    let (cupti, subscriber) =
        match choose::subscribe(named, driver_version, request.is_some(), callbacks::on_event) {
            Ok(chosen) => chosen,
            Err(Rejection { cause, evidence }) => return recorder.problem(cause, evidence),
        };
    recorder.fact(0, &CuptiLoaded { version: cupti.version.0.into() }, cupti.path.as_os_str().as_bytes());
    let tracer = TRACER.push(Tracer {
        recorder,
        clock: CuptiClock::new(&cupti),
        call_stacks: CallStacks::new(recorder, &cupti),
        cupti,
        driver,
        began,
        buffers: Default::default(),
        sinks: Default::default(),
        requests: Default::default(),
        devices: Default::default(),
        memory: Default::default(),
        holds_window: Default::default(),
        asked_for_window: Default::default(),
        last_wanted_call: Default::default(),
        last_canary: Default::default(),
        ready: Default::default(),
        taken_over: Default::default(),
        is_release_early: Default::default(),
        explained: Default::default(),
    });
    tracer.listen(subscriber);
    if let Some(request) = request {
        counters::start(tracer, subscriber, request);
    } else if recorder.config.sources.cuda {
        tracer.trace(subscriber);
    }
}

impl Tracer {
    fn listen(&self, subscriber: Subscriber) {
        if self.cupti.version >= Version::UNTESTED {
            self.recorder.problem(CauseId::CuptiUntested, choose::label(&self.cupti));
        }
        if self.cupti.version >= Version::STATE_DOMAIN {
            let _ = self.cupti.enable_domain(subscriber, domain::STATE);
        }
        let _ = self.cupti.enable_callback(subscriber, domain::RESOURCE, event::CUINIT_FINISHED);
        if self.recorder.config.trigger == Trigger::ProfilerApi {
            for call in [driver_call::PROFILER_START, driver_call::PROFILER_STOP] {
                self.check(
                    "watching cudaProfilerStart and Stop",
                    self.cupti.enable_callback(subscriber, domain::DRIVER, call),
                );
            }
        }
    }

    pub(super) fn trace(&'static self, subscriber: Subscriber) {
        self.check("asking for system thread ids", self.cupti.use_system_thread_ids());
        // Without either, tracing only costs more or takes its chance.
        let _ = self.cupti.set(activity_attribute::ZEROED_BUFFERS, true);
        if self.cupti.version == Version::FIRST_13_0 {
            let _ = self.cupti.set(activity_attribute::PINNED_BUFFERS, true);
            self.warn_of_unsafe_flush();
        }
        if !self.check(
            "registering buffers",
            self.cupti.register_buffers(callbacks::on_request, callbacks::on_complete),
        ) {
            return;
        }
        self.clock.log_reading(&self.cupti, self.recorder);
        self.recorder.log.set(Status::CudaUpTo, clock::realtime() as u64);
        if !ESSENTIAL
            .iter()
            .all(|&kind| self.check("tracing kernels, copies and memsets", self.cupti.enable(kind)))
        {
            self.explained.store(true, Relaxed);
        }
        let (config, version) = (self.recorder.config, self.cupti.version);
        let optional = [
            (kind::MEMCPY2, "tracing copies between GPUs", true),
            (kind::RUNTIME, "tracing runtime calls", true),
            (kind::DRIVER, "tracing driver calls", true),
            (kind::SYNCHRONIZATION, "tracing synchronisation", !version.sync_records_stall_streams()),
            (kind::INTERNAL_LAUNCH, "tracing the driver's own launches", true),
            (kind::GREEN_CONTEXT, "listing green contexts", version >= Version::GREEN_CONTEXT_RECORDS),
            (kind::DEVICE, "listing devices", true),
            (kind::CONTEXT, "listing contexts", true),
            (kind::OVERHEAD, "tracing overheads", true),
            (kind::MEMORY2, "tracing allocations", config.sources.allocations),
            (kind::GRAPH_TRACE, "tracing whole graphs", config.sources.whole_graphs),
        ];
        for (kind, what, _) in optional.into_iter().filter(|(_, _, wanted)| *wanted) {
            if !self.check(what, self.cupti.enable(kind)) && [kind::RUNTIME, kind::DRIVER].contains(&kind) {
                // API tracing is off, so missing API records do not mean that another profiler took our buffers.
                self.explained.store(true, Relaxed);
            }
        }
        for (domain, call) in IGNORED_CALLS {
            let _ = self.cupti.silence(domain, call);
        }
        for (domain, call) in
            [&callbacks::DESTRUCTIVE[..], &callbacks::RELEASES, &callbacks::CANARY_CALLS].concat()
        {
            let _ = self.cupti.enable_callback(subscriber, domain, call);
        }
        for event in [event::CONTEXT_CREATED, event::CONTEXT_DESTROY_STARTING] {
            let _ = self.cupti.enable_callback(subscriber, domain::RESOURCE, event);
        }
        if config.sources.allocations {
            for call in MemoryEvent::CALLS {
                let _ = self.cupti.enable_callback(subscriber, domain::DRIVER, call);
            }
        }
        if let Some(call_stacks) = &self.call_stacks {
            call_stacks.subscribe(&self.cupti, subscriber);
        }
        flush::start(self);
        callbacks::flush_at_exit();
        self.recorder.log.flush();
    }

    fn warn_of_unsafe_flush(&self) {
        let outcome = if self.flushes_regularly() {
            "a session or a flight recorder has to flush it all the same"
        } else {
            "so records were collected only as buffers filled and at exit, and a kill loses more"
        };
        let evidence = format!("{} is the first release of 13.0; {outcome}", choose::label(&self.cupti));
        self.recorder.problem(CauseId::CuptiFlushUnsafe, evidence);
    }

    /// Logs the first cause of missing records.
    pub(super) fn explain(&self, cause: CauseId, evidence: impl std::fmt::Display) {
        if !self.explained.swap(true, Relaxed) {
            self.recorder.problem(cause, evidence);
        }
    }

    pub(super) fn check(&self, what: &str, outcome: Result<(), Code>) -> bool {
        let complain = |&code: &Code| {
            let evidence =
                format!("{what} failed in {} with {}", choose::label(&self.cupti), self.cupti.describe(code));
            self.recorder.problem(choose::cause_of(code), evidence);
        };
        outcome.inspect_err(complain).is_ok()
    }
}
