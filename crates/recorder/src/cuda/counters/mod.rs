//! `warplight kernels` inside a process: replaying chosen launches under the Range Profiler.
//!
//! `calls` says what each driver call means here, `choice` picks launches and logs them, and `gpu` takes
//! a turn and reads the counters. Where counters cannot be had, tracing is turned on in their place; the
//! two never run together, because replay leaves traced kernels without times.
//!
//! Replay saves the GPU's memory, and restores it before each pass. So while a launch is counted, other
//! threads wait with their launches, copies and captures. That takes locks that last from a call's entry to
//! its exit, and this is the one place where a lock of ours is held across CUPTI. Other GPUs and
//! processes cannot be made to wait, so once they can write into this process's memory, nothing is replayed.

mod calls;
mod choice;
mod gpu;
mod idle;

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use warplight_core::CauseId;
use warplight_counters::{Request, outcome};
use warplight_cupti::abi::{cuda_error, domain};
use warplight_cupti::driver::Driver;
use warplight_cupti::{Call, Context, Launch, Subscriber};
use warplight_log::format::Status;

use self::calls::Role;
use self::choice::{Choice, Chooser};
use self::gpu::{Counting, Gpu, Trouble};
use super::{Tracer, choose};
use crate::list::List;
use crate::{launch_scope, lock};

/// More than any machine has.
const GPUS: usize = 64;
/// After this many launches in a row have failed to be counted, the rest are traced.
const MAX_FAILURES: u32 = 3;

/// At most one, like the tracer.
static COUNTER: List<Counter> = List::new();

struct Counter {
    tracer: &'static Tracer,
    subscriber: Subscriber,
    request: &'static Request,
    driver: Driver,
    roles: Vec<Option<Role>>,
    chooser: Mutex<Chooser>,
    gpus: [Gpu; GPUS],
    /// Whether the profiler has been initialised. A count holds it for reading.
    profiler: RwLock<bool>,
    tracing: AtomicBool,
    /// Between `cudaProfilerStart` and `Stop`, or always.
    started: AtomicBool,
    /// Stream captures under way. Synchronising would break them, whichever thread they are on.
    captures: AtomicU32,
    /// A bit for each GPU that has been used.
    used_gpus: AtomicU64,
    has_managed: AtomicBool,
    /// What first let others write into this process's memory, unless the user wants replay all the same.
    sharing: OnceLock<String>,
    failures: AtomicU32,
    /// The causes that are in the log.
    said: Mutex<Vec<CauseId>>,
}

/// What a thread holds from a call's entry to its exit. Fields are dropped in this order.
#[derive(Default)]
struct Open {
    counting: Option<Counting>,
    choice: Option<Choice>,
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _alone: Option<RwLockWriteGuard<'static, ()>>,
}

thread_local! {
    /// How many watched calls this thread is inside. Only the outermost counts.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// With no destructor, since exit handlers launch kernels too.
    static OPEN: Cell<ManuallyDrop<Option<Box<Open>>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

pub fn start(tracer: &'static Tracer, subscriber: Subscriber, request: &'static Request) {
    let Some(driver) = tracer.driver else { return tracer.trace(subscriber) };
    let counter = COUNTER.push(Counter {
        tracer,
        subscriber,
        request,
        driver,
        roles: calls::watch(tracer, subscriber),
        chooser: Mutex::new(Chooser::new(tracer.recorder)),
        gpus: std::array::from_fn(|_| Gpu::default()),
        profiler: RwLock::new(false),
        tracing: AtomicBool::new(false),
        started: AtomicBool::new(!request.wait_for_start),
        captures: AtomicU32::new(0),
        used_gpus: AtomicU64::new(0),
        has_managed: AtomicBool::new(false),
        sharing: OnceLock::new(),
        failures: AtomicU32::new(0),
        said: Mutex::default(),
    });
    if tracer.cupti.has_range_profiler() {
        tracer.cupti.load_companions();
    } else {
        let label = choose::label(&tracer.cupti);
        counter.say(
            CauseId::CuptiTooOldForCounters,
            &format!("{label} has no Range Profiler, which came with 12.6 Update 2"),
        );
        counter.trace_instead();
    }
}

/// The caller has made sure that this is not a forked child.
pub fn on_call(call: Call<'_>) {
    let Some(counter) = COUNTER.iter().next() else { return };
    let Some(&Some(role)) = counter.roles.get(call.id as usize) else { return };
    if call.is_entering() {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            OPEN.set(ManuallyDrop::new(counter.enter(role, call).map(Box::new)));
        }
    } else if DEPTH.replace(DEPTH.get().saturating_sub(1)) == 1 {
        counter.leave(role, call, ManuallyDrop::into_inner(OPEN.take()));
    }
}

fn shared<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

fn alone<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

impl Counter {
    fn enter(&'static self, role: Role, call: Call<'_>) -> Option<Open> {
        match role {
            Role::Start | Role::Stop if self.request.wait_for_start => {
                self.started.store(role == Role::Start, Relaxed)
            }
            Role::BeginCapture => {
                self.captures.fetch_add(1, SeqCst);
                // Every count that began before this is waited for. Later ones see the capture.
                self.gpus.iter().for_each(|gpu| drop(shared(&gpu.launches)));
            }
            _ => {}
        }
        let device = call.context().and_then(|context| self.device_of(context));
        self.watch_for_sharing(role, call, device);
        let (context, device) = (call.context()?, device?);
        let gpu = self.gpus.get(device as usize)?;
        let unnamed = |name, why| {
            let choice =
                self.is_watching(device).then(|| lock(&self.chooser).unnamed(self.request, name, why));
            choice.flatten().map(|choice| choice.at(call, device))
        };
        let (choice, gate) = match role {
            Role::Launch => return Some(self.enter_launch(call, &call.launch()?, context, device, gpu)),
            Role::Graph => (unnamed("graph launch", outcome::GRAPH), &gpu.launches),
            Role::MultiDevice => (unnamed("multi-device launch", outcome::MULTI_DEVICE), &gpu.launches),
            Role::Memory | Role::Copy | Role::Managed | Role::Share | Role::SetAccess => (None, &gpu.memory),
            _ => return None,
        };
        Some(Open { choice, _shared: Some(shared(gate)), ..Open::default() })
    }

    fn device_of(&self, context: Context) -> Option<u32> {
        let cupti = &self.tracer.cupti;
        let from_driver = |code| {
            let first = format!("cuptiGetDeviceId gave {}", cupti.describe(code));
            self.driver.current_device().map_err(|second| format!("{first}, and {second}"))
        };
        match cupti.device_of(context).or_else(from_driver) {
            Ok(device) => Some(device),
            Err(errors) => {
                self.say(
                    CauseId::CountersFailed,
                    &format!("the GPU of a launch could not be told: {errors}"),
                );
                None
            }
        }
    }

    fn watch_for_sharing(&self, role: Role, call: Call<'_>, device: Option<u32>) {
        let own = device.and_then(|device| 1_u64.checked_shl(device)).unwrap_or(0);
        let other_gpus = self.used_gpus.fetch_or(own, Relaxed) & !own;
        let has_managed = self.has_managed.fetch_or(role == Role::Managed, Relaxed) || role == Role::Managed;
        let name = || self.tracer.cupti.call_name(domain::DRIVER, call.id).unwrap_or_default();
        let cause = match role {
            Role::Share => Some(name()),
            Role::SetAccess if call.grants_access_beyond(device) => Some(name()),
            // The call does not say which GPU owns the memory.
            Role::SetAccess | Role::Copy if other_gpus != 0 => {
                Some(format!("{} while it used several GPUs", name()))
            }
            _ if has_managed && other_gpus != 0 => Some("cuMemAllocManaged and used several GPUs".into()),
            _ => None,
        };
        if let Some(cause) = cause
            && !self.request.always_replay
        {
            self.sharing.get_or_init(|| format!("the process called {cause}"));
            // Every replay that began before this is waited for. Later counts see the sharing.
            self.gpus.iter().for_each(|gpu| drop(shared(&gpu.memory)));
        }
    }

    fn is_watching(&self, device: u32) -> bool {
        self.started.load(Relaxed)
            && self.request.matches_device(device)
            && launch_scope::admits(self.request)
    }

    fn enter_launch(
        &'static self,
        call: Call<'_>,
        launch: &Launch<'_>,
        context: Context,
        device: u32,
        gpu: &'static Gpu,
    ) -> Open {
        let name = launch.name.is_empty().then(|| self.driver.function_name(launch)).flatten();
        let name = name.as_deref().unwrap_or(launch.name);
        if !self.request.always_replay
            && self.sharing.get().is_none()
            && lock(&self.chooser).is_collective(self.request, name)
        {
            self.sharing.get_or_init(|| "the process launched a collective kernel".into());
        }
        let wanted =
            self.is_watching(device).then(|| lock(&self.chooser).consider(self.request, name)).flatten();
        let untouched = |choice| Open { choice, _shared: Some(shared(&gpu.launches)), ..Open::default() };
        let Some(mut choice) = wanted.map(|choice| choice.at(call, device).shaped(launch)) else {
            return untouched(None);
        };
        if choice.outcome == outcome::NCCL {
            return untouched(Some(choice));
        }
        let exclusive = alone(&gpu.launches);
        let mut counting = None;
        if self.captures.load(SeqCst) > 0 || self.driver.is_captured(launch) {
            choice.outcome = outcome::CAPTURED;
        } else if !self.tracing.load(SeqCst) && self.driver.is_green(launch) {
            choice.outcome = outcome::GREEN_CONTEXT;
        } else if lock(&self.chooser).skips(self.request) {
            drop(exclusive);
            return untouched(None);
        } else {
            counting = self.begin_count(launch, context, gpu, &mut choice);
            if choice.outcome != outcome::GPU_BUSY && !lock(&self.chooser).select(self.request, &mut choice) {
                drop((counting, exclusive));
                return untouched(None);
            }
        }
        if counting.is_some() {
            return Open { counting, choice: Some(choice), _shared: None, _alone: Some(exclusive) };
        }
        drop(exclusive);
        untouched(Some(choice))
    }

    /// Sets the outcome that the launch will have unless its counters are read.
    fn begin_count(
        &'static self,
        launch: &Launch<'_>,
        context: Context,
        gpu: &'static Gpu,
        choice: &mut Choice,
    ) -> Option<Counting> {
        choice.record.stream = self.tracer.cupti.stream_of(launch).unwrap_or_default();
        if !self.tracing.load(SeqCst) {
            match gpu.count(self, launch, context, &mut choice.record) {
                Ok(Some(counting)) => return Some(counting),
                Ok(None) => {
                    choice.outcome = outcome::GPU_BUSY;
                    return None;
                }
                Err(trouble) => {
                    // Where counters have never started, this launch is better traced than lost.
                    let unproven = self.tracer.recorder.log.get(Status::Counted) == 0;
                    self.fail(&Trouble { lasting: trouble.lasting || unproven, ..trouble });
                }
            }
        } else if self.tracer.cupti.has_range_profiler() {
            gpu.describe(self, choice.record.device);
        }
        choice.outcome = if self.tracing.load(SeqCst) { outcome::TRACED } else { outcome::FAILED };
        None
    }

    fn leave(&'static self, role: Role, call: Call<'_>, open: Option<Box<Open>>) {
        let ended =
            [0, cuda_error::CAPTURE_INVALIDATED, cuda_error::CAPTURE_UNJOINED].contains(&call.result());
        if role == Role::BeginCapture && call.result() != 0 || role == Role::EndCapture && ended {
            let _ = self.captures.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
        let Some(mut open) = open else { return };
        let Some(mut choice) = open.choice.take() else { return };
        let mut counted = None;
        match open.counting.take() {
            _ if call.result() != 0 && choice.is_selected() => {
                choice.outcome = outcome::FAILED;
                self.say(
                    CauseId::CountersFailed,
                    &format!("the driver refused a launch with error {}", call.result()),
                );
            }
            Some(counting) => counted = counting.finish(&self.tracer.cupti).map_err(|it| self.fail(&it)).ok(),
            None => {}
        }
        if counted.is_some() {
            self.failures.store(0, Relaxed);
            self.tracer.recorder.log.add(Status::Counted, 1);
        }
        lock(&self.chooser).log(choice, counted);
    }

    fn fail(&'static self, trouble: &Trouble) {
        self.say(trouble.cause, &trouble.evidence);
        if trouble.lasting || self.failures.fetch_add(1, Relaxed) + 1 >= MAX_FAILURES {
            self.trace_instead();
        }
    }

    /// Logs the first evidence of each cause.
    fn say(&self, cause: CauseId, evidence: &str) {
        let mut said = lock(&self.said);
        if !said.contains(&cause) {
            said.push(cause);
            self.tracer.recorder.problem(cause, evidence);
        }
    }

    /// The calling thread must have no count under way. Those of other GPUs end first.
    fn trace_instead(&'static self) {
        let mut initialised = alone(&self.profiler);
        if std::mem::take(&mut *initialised) {
            self.tracer.cupti.stop_profiler();
        }
        if !self.tracing.swap(true, SeqCst) {
            self.tracer.trace(self.subscriber);
        }
    }
}
