//! CUPTI's clock beside ours, and whether it is still the clock that it was.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use warplight_cupti::Cupti;
use warplight_log::clock;

use crate::recorder::Recorder;

/// CUPTI keeps real time or, on WSL, raw monotonic time. A clock that has parted from both by this
/// much is another profiler's.
const MAX_DRIFT_NS: u64 = 50_000_000;

pub struct CuptiClock {
    first: Option<Offsets>,
    /// CUPTI's clock minus real time, as last logged.
    offset: AtomicI64,
}

/// CUPTI's clock minus each of the two.
#[derive(Clone, Copy)]
struct Offsets {
    from_realtime: i64,
    from_raw: i64,
}

impl Offsets {
    /// The quickest of a few tries, which nothing interrupted. CUPTI's clock is usually real time itself,
    /// and that offset is then exactly 0, so that GPU times pass through unchanged.
    fn read(cupti: &Cupti) -> Option<Self> {
        let attempt = |_| (clock::realtime(), cupti.now(), clock::monotonic_raw(), clock::realtime());
        let (before, time, raw, after) =
            (0..3).map(attempt).min_by_key(|(before, .., after)| after - before)?;
        if time == 0 {
            return None;
        }
        let from_realtime =
            if (before..=after).contains(&time) { 0 } else { time.wrapping_sub(before.midpoint(after)) };
        Some(Self { from_realtime, from_raw: time.wrapping_sub(raw) })
    }
}

impl CuptiClock {
    pub fn new(cupti: &Cupti) -> Self {
        Self { first: Offsets::read(cupti), offset: AtomicI64::new(0) }
    }

    pub fn offset(&self) -> i64 {
        self.offset.load(Relaxed)
    }

    /// Kineto registers a clock of its own, which counts the processor's cycles.
    pub fn was_replaced(&self, cupti: &Cupti) -> bool {
        Offsets::read(cupti).is_some_and(|now| self.has_parted(now))
    }

    fn has_parted(&self, now: Offsets) -> bool {
        self.first.is_some_and(|first| {
            now.from_realtime.abs_diff(first.from_realtime) > MAX_DRIFT_NS
                && now.from_raw.abs_diff(first.from_raw) > MAX_DRIFT_NS
        })
    }

    pub fn log_reading(&self, cupti: &Cupti, recorder: &Recorder) {
        let Some(now) = Offsets::read(cupti).filter(|now| !self.has_parted(*now)) else { return };
        self.offset.store(now.from_realtime, Relaxed);
        let mut reading = recorder.ticker.reading();
        reading.cupti = reading.realtime.wrapping_add(now.from_realtime);
        recorder.fact(0, &reading, b"");
    }
}
