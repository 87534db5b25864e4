//! Which of CUPTI's records are worth logging when the job records only inside windows.
//!
//! The kinds stay on throughout, because turning kernels off can deadlock CUPTI 13.0. GPU work
//! belongs to the window in which it was launched, and its launch may arrive in a later buffer. So
//! this keeps what might belong, notes the ids of each window's calls, and the conversion decides.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use warplight_log::format::Status;
use warplight_log::records::{WindowCalls, Work, issued_by};

use super::Tracer;

/// GPU times are interpolated, so work can seem to run before its launch.
const SKEW_NS: i64 = 1_000_000;

/// The judge of one buffer's records.
pub struct Gate<'a> {
    tracer: &'a Tracer,
    offset: i64,
    /// Every call from before this time has been seen.
    calls_known_to: i64,
    calls: BTreeMap<u32, (u32, u32)>,
}

impl<'a> Gate<'a> {
    pub fn new(tracer: &'a Tracer) -> Self {
        let calls_known_to = tracer.recorder.log.get(Status::CudaUpTo).cast_signed();
        Self { tracer, calls_known_to, offset: tracer.clock.offset(), calls: BTreeMap::new() }
    }

    /// The window that is open at a time on CUPTI's clock. A job without windows is all window 0.
    #[inline]
    pub fn window_at(&self, time: i64) -> Option<u32> {
        let Some(windows) = &self.tracer.recorder.windows else { return Some(0) };
        let time = time.wrapping_sub(self.offset);
        let (window, closed) = windows.last_opened_by(time)?;
        closed.is_none_or(|closed| time <= closed).then_some(window)
    }

    #[inline]
    pub fn admits_call(&mut self, start: i64, correlation: u32) -> bool {
        let Some(window) = self.window_at(start) else { return false };
        if self.tracer.recorder.windows.is_some() && correlation != 0 {
            let (first, last) = self.calls.entry(window).or_insert((correlation, correlation));
            *first = if issued_by(correlation, *first) { correlation } else { *first };
            *last = if issued_by(*last, correlation) { correlation } else { *last };
        }
        true
    }

    #[inline]
    pub fn admits_work(&self, work: &Work) -> bool {
        // Between a session's windows, the last few seconds' work tells `now` what the GPU is doing.
        let windows = self
            .tracer
            .recorder
            .windows
            .as_ref()
            .filter(|_| !self.tracer.recorder.config.mode.is_on_demand());
        let Some(windows) = windows else { return true };
        // Work without times is logged to be counted.
        let end =
            if work.end == 0 { i64::MAX } else { work.end.wrapping_sub(self.offset).saturating_add(SKEW_NS) };
        let Some((_, closed)) = windows.last_opened_by(end) else { return false };
        let last_call = self.tracer.last_wanted_call.load(Relaxed);
        closed.is_none_or(|closed| {
            self.calls_known_to <= closed || work.start.wrapping_sub(self.offset) <= closed
        }) || last_call != 0 && issued_by(work.correlation, last_call)
    }

    /// Logs the calls admitted so far, and the edges of their windows.
    pub fn log_calls(&mut self) {
        self.tracer.recorder.edges();
        for (window, (first, last)) in std::mem::take(&mut self.calls) {
            self.tracer.recorder.fact(0, &WindowCalls { window: window.into(), first, last }, b"");
            let later = |known| (known == 0 || issued_by(known, last)).then_some(last);
            let _ = self.tracer.last_wanted_call.fetch_update(Relaxed, Relaxed, later);
        }
    }
}
