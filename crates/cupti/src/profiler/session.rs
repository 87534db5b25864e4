//! The counters of one launch.
//!
//! A session lasts from a launch's entry to its exit. So none is ever open across a graph launch, a
//! capture, a fork or the end of a context, and the hardware is free whenever the program is not launching.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::params::{self, AUTO_RANGE, KERNEL_REPLAY};
use super::{Failure, Plan};
use crate::Context;

/// More than the one that is expected, so that a stray launch shows as a second range.
const RANGES: usize = 4;

/// Dropping it frees the hardware.
pub struct Session<'a> {
    /// CUPTI keeps pointers to the plan's config image, and to `data`.
    plan: Arc<Plan<'a>>,
    data: Vec<u8>,
    profiler: usize,
    started: bool,
}

impl<'a> Session<'a> {
    /// Until [`Session::finish`], CUPTI replays every kernel that is launched in the context.
    pub fn start(plan: Arc<Plan<'a>>, context: Context) -> Result<Self, Failure> {
        let cupti = plan.chip.cupti();
        // SAFETY: the context is live.
        let profiler = unsafe { cupti.send(params::Enable { context: context.0, profiler: 0 }) }?.profiler;
        let mut session = Self { plan, data: Vec::new(), profiler, started: false };
        let ((names, count), config) = (session.plan.names.array(), &session.plan.config);
        let measure =
            params::DataSize { profiler, names, count, ranges: RANGES, nodes: RANGES as u32, size: 0 };
        // SAFETY: the profiler is live, and both images have the sizes that are passed and outlive it.
        unsafe {
            let size = cupti.send(measure)?.size;
            session.data = vec![0; size];
            let data = session.data.as_mut_ptr() as usize;
            cupti.send(params::ClearData { profiler, size, data })?;
            cupti.send(params::Configure {
                profiler,
                config_size: config.len(),
                config: config.as_ptr() as usize,
                data_size: size,
                data,
                range: AUTO_RANGE,
                replay: KERNEL_REPLAY,
                ranges: RANGES,
                levels: 1,
                first_level: 1,
                pass: 0,
                // As in NVIDIA's examples that push no range of their own.
                level: 0,
            })?;
            cupti.send(params::Start { profiler })?;
        }
        session.started = true;
        Ok(session)
    }

    /// A value for each of the plan's metrics, NaN where there is none.
    pub fn finish(mut self) -> Result<Vec<f64>, Failure> {
        let (cupti, profiler) = (self.plan.chip.cupti(), self.profiler);
        self.started = false;
        // SAFETY: the profiler is live, and the data image has the size that is passed.
        let (dropped, ranges) = unsafe {
            cupti.send(params::Stop { profiler, ..Default::default() })?;
            let dropped = cupti.send(params::Decode { profiler, dropped: 0 })?.dropped;
            let info =
                params::DataInfo { data: self.data.as_ptr() as usize, size: self.data.len(), ranges: 0 };
            (dropped, cupti.send(info)?.ranges)
        };
        if (ranges, dropped) == (1, 0) {
            self.plan.evaluate(&self.data)
        } else {
            Err(Failure::Ranges(ranges))
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let (cupti, profiler) = (self.plan.chip.cupti(), self.profiler);
        // SAFETY: the profiler is live, and is not used again.
        unsafe {
            let _ = self.started.then(|| cupti.send(params::Stop { profiler, ..Default::default() }));
            let _ = cupti.send(params::Disable { profiler });
        }
    }
}
