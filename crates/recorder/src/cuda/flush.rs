//! The thread that makes CUPTI deliver: at each interval, before a context goes, and at exit.
//!
//! CUPTI's own flush period delivers only full buffers. An unforced flush also delivers partly
//! filled ones, so a kill loses at most an interval and the buffers that a busy GPU holds back.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use warplight_core::CauseId;
use warplight_cupti::Version;
use warplight_log::format::Status;
use warplight_log::{Windows, clock};

use super::Tracer;
use super::buffers::Held;
use super::requests::{Answer, Flush};
use crate::flusher::{WINDOW_POLL, wait_for_next_flush};

/// How long the program waits for a flush that delivers nothing.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the GPU gets to finish its work before a kill or a reset takes the records.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How often the final flush is repeated for a buffer that a thread was writing to.
const FINAL_RETRIES: u32 = 3;

pub fn start(tracer: &'static Tracer) {
    match crate::threads::spawn(c"warplight-cuda", || tracer.run_flusher()) {
        Ok(()) => tracer.requests.flusher_started(),
        Err(error) => {
            tracer.recorder.problem(CauseId::CuptiError, format!("no thread to flush CUPTI with: {error}"))
        }
    }
}

/// The program's side.
impl Tracer {
    /// `occasion` ends the sentence that says when CUPTI hung. Gives false if it did.
    pub(super) fn ask_for_flush(&self, flush: Flush, occasion: &str) -> bool {
        match self.requests.ask(flush, FLUSH_TIMEOUT, || self.buffers.deliveries().count) {
            Answer::Done => true,
            Answer::NoFlusher => {
                self.do_flush(flush);
                true
            }
            Answer::TimedOut => {
                let seconds = FLUSH_TIMEOUT.as_secs();
                let evidence = format!("CUPTI did not answer the flush {occasion} within {seconds} s");
                self.recorder.problem(CauseId::FlushHung, evidence);
                false
            }
            Answer::StillStuck => false,
        }
    }

    /// Libraries release a context all the time, and only the last release destroys it. The runtime
    /// makes that one after our exit handler, when CUPTI may be gone.
    pub(super) fn before_release(&self) {
        let began = clock::realtime();
        if !self.requests.is_exiting()
            && self.has_undelivered()
            && self.ask_for_flush(Flush::Complete, "before a context was released")
        {
            self.is_release_early.store(self.buffers.held(began).since.is_some(), Relaxed);
        }
    }

    /// Only now is a release known to be the last. The driver may hold locks, so this is kept for the
    /// records that would otherwise be lost.
    pub(super) fn before_last_release_ends(&self) {
        if self.is_release_early.swap(false, Relaxed) {
            self.before_destruction();
        }
    }

    pub(super) fn before_destruction(&self) {
        if self.has_undelivered() {
            self.drain(|flush| self.ask_for_flush(flush, "before a context was destroyed"));
        }
    }

    /// The parent of such workers comes here too, before its exit, so this flush is not the final one.
    pub(super) fn before_worker_ends(&self) {
        if self.flushes_regularly() && self.has_undelivered() {
            self.ask_for_flush(Flush::Complete, "before a worker ended");
        }
    }

    /// Exit handlers that were registered before ours run after the final flush, and may still use the
    /// GPU. If CUPTI has taken a buffer for their records, it is alive.
    pub(super) fn after_synchronisation(&self) {
        if self.requests.is_exiting() && self.has_undelivered() {
            self.ask_for_flush(Flush::Complete, "in an exit handler");
        }
    }

    fn has_undelivered(&self) -> bool {
        self.buffers.held(clock::realtime()).since.is_some() && self.buffers.has_reachable()
    }

    /// Gets everything recorded so far, before a kill or a reset. Only then is a forced flush right:
    /// it gives unfinished records zero times, but saves their neighbours.
    fn drain(&self, flush: impl Fn(Flush) -> bool) {
        let (closed, began) = (clock::realtime(), Instant::now());
        while flush(Flush::Complete)
            && !self.taken_over.load(Relaxed)
            && self.buffers.held(closed).since.is_some()
        {
            if began.elapsed() > DRAIN_TIMEOUT {
                flush(Flush::Forced);
                return;
            }
            std::thread::sleep(WINDOW_POLL);
        }
    }
}

/// The flusher's side.
impl Tracer {
    /// A flush can crash the first release of 13.0, so there it is risked only to save records from
    /// certain loss, or for a session or a flight recorder, which cannot work without it.
    pub(super) fn flushes_regularly(&self) -> bool {
        self.cupti.version != Version::FIRST_13_0 || self.recorder.ring.is_some()
    }

    fn is_flush_due(&self) -> bool {
        let up_to = self.recorder.log.get(Status::CudaUpTo).cast_signed();
        let has_closed_since = |windows: &Windows| {
            let edges = windows.edges();
            edges > 0 && edges.is_multiple_of(2) && up_to <= windows.edge(edges - 1)
        };
        self.flushes_regularly() || self.recorder.windows.as_ref().is_some_and(has_closed_since)
    }

    fn run_flusher(&self) {
        let (mut drained, mut canary) = (false, 0);
        loop {
            wait_for_next_flush(self.recorder, |time| self.requests.wait(time));
            self.requests.serve(|wanted| match wanted {
                Some(flush) => self.do_flush(flush),
                None if self.requests.is_exiting() => {}
                None => {
                    let windows = self.recorder.windows.as_ref();
                    if !drained
                        && windows.is_some_and(|windows| windows.is_finished() && windows.ends_program())
                    {
                        drained = true;
                        self.drain(|flush| {
                            self.do_flush(flush);
                            true
                        });
                    }
                    let held = self.collect(self.is_flush_due().then_some(Flush::Complete));
                    self.check_devices(held);
                    self.check_canary(std::mem::replace(&mut canary, self.last_canary.load(Relaxed)), held);
                }
            });
        }
    }

    fn do_flush(&self, flush: Flush) {
        if flush == Flush::Final {
            self.final_flush();
        } else {
            self.collect(Some(flush));
        }
    }

    /// Makes the flush, if any, and logs how far the deliveries reach.
    pub(super) fn collect(&self, flush: Option<Flush>) -> Held {
        let (log, began) = (&self.recorder.log, clock::realtime());
        self.recorder.edges();
        // Once another profiler has the buffers, a flush would call it when it does not expect that.
        if log.get(Status::CudaUpTo) == 0 || self.is_taken_over() {
            return Held::default();
        }
        self.clock.log_reading(&self.cupti, self.recorder);
        let succeeded = flush.is_none_or(|flush| self.cupti.flush(flush != Flush::Complete));
        let held = self.buffers.held(began);
        log.add(Status::CuptiDropped, self.cupti.take_dropped());
        if succeeded && !self.explained.load(Relaxed) {
            let up_to = held.since.unwrap_or(began) as u64;
            // With no flush, a buffer that stays out says nothing about the GPU.
            if up_to != log.get(Status::CudaUpTo) || flush.is_none() {
                log.set(Status::CudaMovedAt, began as u64);
            }
            self.log_totals(up_to.cast_signed());
            log.set(Status::CudaUpTo, up_to);
        }
        log.flush();
        held
    }

    fn final_flush(&self) {
        let (began, canary) = (clock::realtime(), self.last_canary.load(Relaxed));
        let deliveries_before = self.buffers.deliveries();
        let mut held = self.collect_all(began);
        for _ in 0..FINAL_RETRIES {
            if held.since.is_none() || self.taken_over.load(Relaxed) {
                break;
            }
            std::thread::sleep(WINDOW_POLL);
            held = self.collect_all(began);
        }
        self.check_devices(held);
        self.check_canary(canary, held);
        if held.since.is_some() {
            self.explain_missing_buffer(deliveries_before);
            self.buffers.give_up_on_lent();
        }
        self.recorder.log.flush();
    }

    /// A forced flush, and the wait for the deliveries that other threads are making meanwhile.
    fn collect_all(&self, before: i64) -> Held {
        self.collect(Some(Flush::Forced));
        loop {
            match self.buffers.held(before) {
                Held { arriving: true, .. } => std::thread::sleep(Duration::from_millis(1)),
                held => return held,
            }
        }
    }
}
