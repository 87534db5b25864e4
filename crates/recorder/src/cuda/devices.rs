//! Whether CUPTI knows the GPUs that the program uses. It may accept one that it does not, and then
//! stay silent about it. A GPU that is never used, such as a display card, does not matter.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use warplight_cupti::Gpu;
use warplight_cupti::abi::attribute;
use warplight_cupti::driver::Driver;
use warplight_log::records;

use super::Tracer;
use super::buffers::Held;
use super::choose::{self, Rejection};
use crate::lock;
use crate::recorder::Recorder;

#[derive(Default)]
pub struct Devices {
    /// By ordinal.
    pub visible: BTreeMap<u32, Gpu>,
    /// Those that have had a context.
    pub in_use: BTreeSet<u32>,
    pub with_logged_context: BTreeSet<u32>,
    /// Set if tracing began after `cuInit`, when CUPTI describes no older context. These are known from their kernels.
    late_contexts: Option<BTreeSet<u32>>,
    judged: BTreeSet<u32>,
    asked_driver: bool,
}

impl Tracer {
    /// For when tracing began after `cuInit`, which is when CUPTI describes the GPUs.
    pub(super) fn describe_late(&self, driver: Driver) {
        lock(&self.devices).late_contexts = Some(BTreeSet::new());
        for id in 0..driver.count().unwrap_or(0).cast_unsigned() {
            if let Ok((.., gpu)) = log_from_driver(self.recorder, driver, id) {
                lock(&self.devices).visible.insert(id, gpu);
            }
        }
    }

    pub(super) fn note_context_of_kernel(&self, context: u32, device: u32) {
        let is_new = lock(&self.devices).late_contexts.as_mut().is_some_and(|known| known.insert(context));
        if is_new {
            self.log_context(context, device);
        }
    }

    /// Call it after a flush, which has delivered any records of the devices unless some are `held`.
    pub(super) fn check_devices(&self, held: Held) {
        if held.since.is_none() {
            self.ask_driver_if_undescribed();
        }
        let mut devices = lock(&self.devices);
        let unjudged = devices.visible.iter().filter(|(id, _)| !devices.judged.contains(id));
        let unjudged: Vec<(u32, Gpu, bool)> =
            unjudged.map(|(&id, gpu)| (id, gpu.clone(), devices.in_use.contains(&id))).collect();
        let visible = devices.visible.len();
        drop(devices);

        let verdicts =
            unjudged.into_iter().map(|(id, gpu, used)| (id, choose::unknown_gpu(&self.cupti, &[gpu]), used));
        let verdicts: Vec<(u32, Option<Rejection>, bool)> = verdicts.collect();
        // CUPTI may not even tell of a context on a GPU that it does not know.
        let knows_none = verdicts.iter().filter(|(_, rejection, _)| rejection.is_some()).count() == visible;
        let mut first = None;
        devices = lock(&self.devices);
        for (id, rejection, used) in verdicts {
            if rejection.is_none() || used || knows_none {
                devices.judged.insert(id);
                first = first.or(rejection);
            }
        }
        drop(devices);
        if let Some(Rejection { cause, evidence }) = first {
            self.recorder.problem(cause, evidence);
        }
    }

    /// Once at most, and never during `cuInit`: CUPTI takes these calls for the program's.
    fn ask_driver_if_undescribed(&self) {
        let mut devices = lock(&self.devices);
        if !self.ready.load(Relaxed) || !devices.visible.is_empty() || devices.asked_driver {
            return;
        }
        devices.asked_driver = true;
        drop(devices);
        if let Some(Ok(gpus)) = self.driver.map(|driver| driver.gpus()) {
            lock(&self.devices).visible.extend((0..).zip(gpus));
        }
    }
}

/// Logs a GPU's limits where CUPTI gives no record of it. Gives its handle too.
pub fn log_from_driver(
    recorder: &Recorder,
    driver: Driver,
    id: u32,
) -> Result<(c_int, records::Device, Gpu), String> {
    let handle = driver.device(id as i32)?;
    let gpu = driver.gpu(handle)?;
    let get = |which| driver.attribute(handle, which).unwrap_or(0);
    let facts = records::Device {
        memory_bytes: driver.memory_bytes(handle).unwrap_or(0) as u64,
        // Two transfers a cycle, and eight bits a byte.
        bandwidth_kb_per_s: u64::from(get(attribute::MEMORY_CLOCK)) * u64::from(get(attribute::BUS_WIDTH))
            / 4,
        uuid: driver.uuid(handle).unwrap_or_default(),
        id,
        l2_bytes: get(attribute::L2),
        warp_size: get(attribute::WARP_SIZE),
        clock_khz: get(attribute::CLOCK),
        sms: get(attribute::SMS),
        warps_per_sm: get(attribute::THREADS_PER_SM) / 32,
        blocks_per_sm: get(attribute::BLOCKS_PER_SM),
        shared_per_sm: get(attribute::SHARED_PER_SM),
        registers_per_sm: get(attribute::REGISTERS_PER_SM),
        registers_per_block: get(attribute::REGISTERS_PER_BLOCK),
        shared_per_block: get(attribute::SHARED_PER_BLOCK),
        threads_per_block: get(attribute::THREADS_PER_BLOCK),
        capability: [gpu.capability.0, gpu.capability.1],
    };
    recorder.fact(0, &facts, gpu.name.as_bytes());
    Ok((handle, facts, gpu))
}
