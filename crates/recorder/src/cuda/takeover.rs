//! Noticing that another profiler in the process has taken CUPTI's buffer callbacks or its clock.

use std::sync::atomic::Ordering::Relaxed;

use warplight_core::CauseId;
use warplight_cupti::abi::activity_attribute;
use warplight_cupti::driver::Driver;
use warplight_log::clock;
use warplight_log::format::Status;

use super::Tracer;
use super::buffers::{Deliveries, Held};
use super::requests::Flush;

/// A record may be delivered just before the callback that tells of its call.
const CANARY_SLACK_NS: i64 = 100_000_000;

impl Tracer {
    pub(super) fn is_taken_over(&self) -> bool {
        if !self.taken_over.load(Relaxed) && self.clock.was_replaced(&self.cupti) {
            self.give_way(
                "another profiler in the process replaced CUPTI's clock, so later times mean nothing",
            );
        }
        self.taken_over.load(Relaxed)
    }

    /// Whether the records of a delivery can be used. It proves that the buffer callbacks are still ours.
    pub(super) fn accepts_delivery(&self) -> bool {
        self.taken_over.store(false, Relaxed);
        !self.is_taken_over()
    }

    /// `canary` is when a call returned that must have left a record.
    pub(super) fn check_canary(&self, canary: i64, held: Held) {
        let last_delivery = self.buffers.deliveries().last;
        if held.since.is_none() && last_delivery + CANARY_SLACK_NS < canary && !self.explained.load(Relaxed) {
            self.give_way("another profiler in the process took over CUPTI's buffer callbacks");
            let log = &self.recorder.log;
            let silence = (clock::monotonic() - last_delivery).min(self.began.elapsed().as_nanos() as i64);
            let sure_up_to = clock::realtime() - silence;
            log.set(Status::CudaUpTo, log.get(Status::CudaUpTo).min(sure_up_to as u64));
        }
    }

    /// A buffer that the final flush did not bring back has gone to another profiler, or else a thread
    /// that is inside a call has it. Any other delivery shows that the callbacks are still ours.
    pub(super) fn explain_missing_buffer(&self, before_flush: Deliveries) {
        if self.explained.load(Relaxed) {
            return;
        }
        let is_silent = || self.buffers.deliveries() == before_flush;
        // This call leaves a record.
        if is_silent() && self.driver.map(Driver::count).is_some_and(|count| count.is_ok()) {
            self.collect(Some(Flush::Forced));
            if is_silent() {
                return self
                    .give_way("buffers that warplight lent to CUPTI were delivered to another profiler");
            }
        }
        self.explain(CauseId::ThreadInCallAtExit, "the flush at exit did not bring back every buffer");
    }

    fn give_way(&self, evidence: &str) {
        self.explain(CauseId::CuptiSubscriberConflict, evidence);
        self.taken_over.store(true, Relaxed);
        // The setting holds for the other profiler's buffers too, and those may not be zeroed.
        let _ = self.cupti.set(activity_attribute::ZEROED_BUFFERS, false);
    }
}
