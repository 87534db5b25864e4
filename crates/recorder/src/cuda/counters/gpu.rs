//! One launch on one GPU: waiting for its turn, starting the counters, and saying why that failed.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use warplight_core::CauseId;
use warplight_core::sandbox::is_gvisor;
use warplight_counters::Waiting;
use warplight_cupti::abi::{error, function_attribute};
use warplight_cupti::profiler::{COMPANIONS, Chip, Failure, Plan, Session, Unsupported};
use warplight_cupti::{Capability, Context, Cupti, Launch};
use warplight_log::clock;
use warplight_log::format::Status;
use warplight_log::records::{NONE, Selection};
use warplight_queue::{GpuUuid, Obstacle, Place, Queue, Refusal, Turn};

use super::idle::IdleWait;
use super::{Counter, alone, shared};
use crate::cuda::{choose, devices};
use crate::lock;

/// How long a tool outside the queue is waited for, without `--queue-timeout`. DCGM never lets go.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const BUSY_RETRY: Duration = Duration::from_millis(200);
const OLDEST: Capability = Capability(7, 5);

#[derive(Default)]
pub struct Gpu {
    /// Held for reading by every launch, and for writing by one that is counted.
    pub launches: RwLock<()>,
    /// The same for calls that change memory. It is taken later, since running kernels may need such calls.
    pub memory: RwLock<()>,
    facts: OnceLock<Result<Facts, String>>,
    has_counters: OnceLock<Result<(), Trouble>>,
    idle: IdleWait,
    plans: Mutex<Plans>,
}

#[derive(Default)]
struct Plans {
    whole: Option<Arc<Plan<'static>>>,
    one_pass: Option<Arc<Plan<'static>>>,
}

/// What the driver says of a GPU.
struct Facts {
    handle: i32,
    uuid: GpuUuid,
    model: warplight_cupti::Gpu,
}

/// A launch that is being counted. Fields are dropped in this order, so the hardware is free before the turn is.
pub struct Counting {
    session: Session<'static>,
    plan: Arc<Plan<'static>>,
    _memory: RwLockWriteGuard<'static, ()>,
    _profiler: RwLockReadGuard<'static, bool>,
    _turn: Option<Turn>,
}

pub struct Counted {
    pub plan: Arc<Plan<'static>>,
    pub values: Vec<f64>,
}

#[derive(Clone)]
pub struct Trouble {
    pub cause: CauseId,
    pub evidence: String,
    /// The next launch would meet it too.
    pub lasting: bool,
}

/// Shows the launcher that the process is waiting, until it is dropped.
struct Wait<'a> {
    counter: &'a Counter,
    device: u32,
    since: i64,
    shown: Option<Waiting>,
}

impl Gpu {
    /// Logs the GPU's limits, once. Tracing gives them only if it was on when the driver started.
    pub fn describe(&self, counter: &Counter, id: u32) {
        let _ = self.facts(counter, id);
    }

    fn facts(&self, counter: &Counter, id: u32) -> Result<&Facts, Trouble> {
        let facts = self.facts.get_or_init(|| log_limits(counter, id));
        facts.as_ref().map_err(|evidence| Trouble::lasting(CauseId::CountersFailed)(evidence.clone()))
    }

    /// The caller holds `launches` for writing. It fills in what the driver knows of the function, and
    /// gives `None` if the GPU's earlier work does not finish.
    pub fn count(
        &'static self,
        counter: &'static Counter,
        launch: &Launch<'_>,
        context: Context,
        record: &mut Selection,
    ) -> Result<Option<Counting>, Trouble> {
        let (driver, cupti) = (counter.driver, &counter.tracer.cupti);
        let facts = self.facts(counter, record.device)?;
        [record.registers, record.static_shared, record.local_per_thread] =
            [function_attribute::REGISTERS, function_attribute::STATIC_SHARED, function_attribute::LOCAL]
                .map(|which| driver.function_attribute(launch, facts.handle, which).unwrap_or(NONE));
        self.has_counters.get_or_init(|| examine(counter, record.device, facts)).clone()?;
        // Earlier work may be waiting for another rank, and that rank for a turn. So none is held yet.
        let becomes_idle =
            || self.idle.wait(driver, context).map_err(Trouble::passing(CauseId::CountersFailed));
        if !becomes_idle()? {
            return Ok(None);
        }

        let began = Instant::now();
        let mut wait = Wait { counter, device: record.device, since: clock::realtime(), shown: None };
        let turn = wait.for_turn(facts.uuid)?;
        let time_limit = counter.request.queue_timeout.unwrap_or_else(|| began.elapsed() + BUSY_TIMEOUT);
        loop {
            record.queued = began.elapsed().as_nanos() as i64;
            let initialised = initialise(counter);
            let (profiler, memory) = (shared(&counter.profiler), alone(&self.memory));
            if counter.tracing.load(SeqCst) {
                return Err(Trouble::lasting(CauseId::CountersFailed)(
                    "another GPU's counters could not be read".into(),
                ));
            }
            if !becomes_idle()? {
                return Ok(None);
            }
            let plan = initialised.and_then(|()| self.plan(counter, context, record.device));
            match plan.and_then(|plan| Ok((Session::start(plan.clone(), context)?, plan))) {
                Ok((session, plan)) => {
                    record.start = clock::realtime();
                    return Ok(Some(Counting {
                        session,
                        plan,
                        _memory: memory,
                        _profiler: profiler,
                        _turn: turn,
                    }));
                }
                Err(failure) if failure.code() != Some(error::HARDWARE_BUSY) => {
                    return Err(Trouble::of(failure, cupti));
                }
                Err(failure) if began.elapsed() >= time_limit => {
                    let (seconds, said) = (began.elapsed().as_secs_f64(), failure.describe(cupti));
                    let evidence = format!(
                        "{said} for {seconds:.1} s: a tool outside the queue has GPU {}",
                        record.device
                    );
                    return Err(Trouble::lasting(CauseId::PerfmonHeldByOther)(evidence));
                }
                Err(_) => drop((profiler, memory)),
            }
            wait.show(Waiting::Busy);
            std::thread::sleep(BUSY_RETRY);
        }
    }

    fn plan(
        &self,
        counter: &'static Counter,
        context: Context,
        device: u32,
    ) -> Result<Arc<Plan<'static>>, Failure> {
        let (cupti, sharing) = (&counter.tracer.cupti, counter.sharing.get());
        let mut plans = lock(&self.plans);
        let plan = if sharing.is_some() { &mut plans.one_pass } else { &mut plans.whole };
        if let Some(plan) = &*plan {
            return Ok(plan.clone());
        }
        // A chip that CUPTI knows by name can do without the image.
        let availability = cupti.availability(context).or_else(|failure| {
            let telling =
                [error::HARDWARE_BUSY, error::INSUFFICIENT_PRIVILEGES].map(Some).contains(&failure.code());
            if telling { Err(failure) } else { Ok(Vec::new()) }
        })?;
        let chip = Chip::open(cupti, &cupti.chip_name(device)?, availability)?;
        let mut made = chip.plan(&counter.request.wanted())?;
        if let Some(sharing) = sharing
            && made.passes > 1
        {
            let left_out;
            (made, left_out) = chip.plan_one_pass(&counter.request.wanted_in_groups())?;
            let evidence =
                format!("{sharing}, so from then on one pass was counted, without {}", listed(&left_out));
            counter.say(CauseId::ReplayUnsafe, &evidence);
        }
        Ok(plan.insert(Arc::new(made)).clone())
    }
}

fn listed(metrics: &[String]) -> String {
    const NAMED: usize = 8;
    match metrics.split_at_checked(NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => metrics.join(", "),
    }
}

fn log_limits(counter: &Counter, id: u32) -> Result<Facts, String> {
    let (handle, facts, gpu) = devices::log_from_driver(counter.tracer.recorder, counter.driver, id)?;
    Ok(Facts { handle, uuid: GpuUuid(facts.uuid), model: gpu })
}

fn initialise(counter: &Counter) -> Result<(), Failure> {
    // Writing would wait for the counts of other GPUs.
    if *shared(&counter.profiler) {
        return Ok(());
    }
    let (cupti, mut initialised) = (&counter.tracer.cupti, alone(&counter.profiler));
    if !*initialised && !counter.tracing.load(SeqCst) {
        cupti.start_profiler()?;
        *initialised = true;
    }
    Ok(())
}

/// Finds what can be known without a turn, so that nobody queues only to be refused.
fn examine(counter: &Counter, id: u32, facts: &Facts) -> Result<(), Trouble> {
    let (cupti, gpu) = (&counter.tracer.cupti, &facts.model);
    if gpu.capability < OLDEST {
        return Err(Trouble::lasting(CauseId::CountersUnsupported)(format!(
            "GPU {id} ({gpu}) is older than Turing (7.5)"
        )));
    }
    if let Some(failure) = initialise(counter).err().filter(|it| it.code() != Some(error::HARDWARE_BUSY)) {
        return Err(Trouble::of(failure, cupti));
    }
    let (cause, why) = match cupti.unsupported(facts.handle) {
        None => return Ok(()),
        Some(Unsupported::Model) => (CauseId::CountersUnsupported, "is of a model that it cannot count on"),
        Some(Unsupported::Sli) => (CauseId::CountersUnsupported, "is in an SLI group"),
        Some(Unsupported::Virtual) => (CauseId::SharedGpuMode, "is a vGPU without profiling"),
        Some(Unsupported::Confidential) => (CauseId::SharedGpuMode, "is in confidential computing mode"),
        Some(Unsupported::Wsl) => (CauseId::WslLimits, "has no counters under this WSL"),
    };
    Err(Trouble::lasting(cause)(format!("{} says that GPU {id} ({gpu}) {why}", choose::label(cupti))))
}

impl Wait<'_> {
    /// `None` if there can be no queue here. "Hardware busy" then keeps order by itself.
    fn for_turn(&mut self, gpu: GpuUuid) -> Result<Option<Turn>, Trouble> {
        static QUEUE: OnceLock<Queue> = OnceLock::new();
        let (counter, device) = (self.counter, self.device);
        let queue = QUEUE.get_or_init(|| {
            let mut queue = Queue::from_environment();
            // The launcher's file may be missing here, as on another node.
            if queue.place.open().is_err() {
                queue.place = Place::search();
            }
            if let Some(evidence) = queue.place.limitation() {
                counter.say(CauseId::QueueNotShared, &evidence);
            }
            queue
        });
        let taken = queue.take(gpu, counter.request.queue_timeout, |obstacle| match obstacle {
            Obstacle::Ahead(count) => self.show(Waiting::Behind(count)),
            Obstacle::Foreign(lock) => self.show(Waiting::ForeignLock(lock.pid.unwrap_or(0))),
        });
        match taken {
            Ok(turn) => Ok(Some(turn)),
            Err(refusal @ Refusal::Broken(_)) => {
                counter.say(CauseId::QueueNotShared, &queue.explain(&refusal));
                Ok(None)
            }
            Err(refusal) => {
                let waited = (clock::realtime() - self.since) as f64 / 1e9;
                let evidence =
                    format!("gave up on GPU {device} after {waited:.1} s: {}", queue.explain(&refusal));
                Err(Trouble::lasting(CauseId::QueueTimeout)(evidence))
            }
        }
    }

    fn show(&mut self, waiting: Waiting) {
        if self.shown.replace(waiting) != Some(waiting) {
            self.set(self.since as u64, waiting.to_word(self.device));
        }
    }

    fn set(&self, since: u64, word: u64) {
        let log = &self.counter.tracer.recorder.log;
        log.set(Status::WaitingSince, since);
        log.set(Status::WaitingFor, word);
        log.flush();
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.shown.is_some() {
            self.set(0, 0);
        }
    }
}

impl Counting {
    pub fn finish(self, cupti: &Cupti) -> Result<Counted, Trouble> {
        let values = self.session.finish().map_err(|failure| Trouble::of(failure, cupti))?;
        Ok(Counted { plan: self.plan, values })
    }
}

impl Trouble {
    fn lasting(cause: CauseId) -> impl Fn(String) -> Self {
        move |evidence| Self { cause, evidence, lasting: true }
    }

    fn passing(cause: CauseId) -> impl Fn(String) -> Self {
        move |evidence| Self { cause, evidence, lasting: false }
    }

    fn of(failure: Failure, cupti: &Cupti) -> Self {
        let evidence = format!("{} in {}", failure.describe(cupti), choose::label(cupti));
        let has_companion = || cupti.path.with_file_name(COMPANIONS[0]).exists();
        let cause = match failure.code().unwrap_or(0) {
            // The sandbox's refusal of a driver call reaches CUPTI as any of these.
            error::INSUFFICIENT_PRIVILEGES | error::NOT_SUPPORTED | error::UNKNOWN if is_gvisor() => {
                return Self::lasting(CauseId::SandboxBlocksIoctls)(format!(
                    "this is gVisor, and {evidence}"
                ));
            }
            error::INSUFFICIENT_PRIVILEGES => CauseId::CountersAdminOnly,
            error::MULTIPLE_SUBSCRIBERS => CauseId::CuptiSubscriberConflict,
            error::VIRTUALIZED | error::VIRTUALIZED_PRIVILEGES | error::CONFIDENTIAL | error::MIG => {
                CauseId::SharedGpuMode
            }
            error::NOT_INITIALIZED if !has_companion() => {
                let evidence = format!("{evidence}, which has no {} beside it", COMPANIONS[0]);
                return Self::lasting(CauseId::CuptiLibraryNotFound)(evidence);
            }
            error::HARDWARE_BUSY => return Self::passing(CauseId::PerfmonHeldByOther)(evidence),
            _ => return Self::passing(CauseId::CountersFailed)(evidence),
        };
        Self::lasting(cause)(evidence)
    }
}
