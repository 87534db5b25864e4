//! Whether CUPTI knows the GPUs that the program uses. It may accept one that it does not, and then
//! stay silent about it. A GPU that is never used, such as a display card, does not matter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use warplight_cupti::Gpu;

use super::Tracer;
use super::buffers::Held;
use super::choose::{self, Rejection};
use crate::lock;

#[derive(Default)]
pub struct Devices {
    /// By ordinal.
    pub visible: BTreeMap<u32, Gpu>,
    /// Those that have had a context.
    pub in_use: BTreeSet<u32>,
    pub with_logged_context: BTreeSet<u32>,
    judged: BTreeSet<u32>,
    asked_driver: bool,
}

impl Tracer {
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
