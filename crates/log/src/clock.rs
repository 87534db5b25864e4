//! The clocks of a recording: cheap ticks for events, and readings that tie them to real time.
#![allow(unsafe_code)]

use crate::records::ClockReading;

/// Where ticks come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ticker {
    CycleCounter,
    Monotonic,
}

impl Ticker {
    /// The cycle counter if the kernel itself keeps time by it, which means that it is steady and
    /// the same on every core.
    pub fn choose() -> Self {
        let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
        if cfg!(target_arch = "x86_64") && std::fs::read(source).is_ok_and(|s| s == b"tsc\n") {
            Self::CycleCounter
        } else {
            Self::Monotonic
        }
    }

    #[inline(always)]
    pub fn now(self) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self == Self::CycleCounter {
            // SAFETY: the instruction touches no memory, and the kernel's own clock runs it in
            // user space, so it is permitted.
            return unsafe { std::arch::x86_64::_rdtsc() };
        }
        monotonic() as u64
    }

    /// Reads the clocks together. Of a few tries it keeps the quickest, which nothing interrupted.
    pub fn reading(self) -> ClockReading {
        let attempt = || {
            let first = monotonic();
            let before = self.now();
            let realtime = realtime();
            let after = self.now();
            let spread = monotonic() - first;
            let reading = ClockReading {
                ticks: before.midpoint(after),
                realtime,
                monotonic: first + spread / 2,
                cupti: 0,
            };
            (spread, reading)
        };
        let mut best = attempt();
        for _ in 0..3 {
            best = std::cmp::min_by_key(best, attempt(), |(spread, _)| *spread);
        }
        best.1
    }
}

/// Nanoseconds since the Unix epoch.
#[inline]
pub fn realtime() -> i64 {
    read(libc::CLOCK_REALTIME)
}

#[inline]
pub fn monotonic() -> i64 {
    read(libc::CLOCK_MONOTONIC)
}

/// Monotonic time that is never slewed.
pub fn monotonic_raw() -> i64 {
    read(libc::CLOCK_MONOTONIC_RAW)
}

#[inline]
fn read(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
