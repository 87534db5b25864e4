//! How large a thread's next buffer should be.
//!
//! A GPU that always has work queued holds the current buffer back, so records come only as buffers
//! fill. A slow program therefore needs small ones, and a fast one large ones to keep the cost down.

use foldhash::HashMap;

/// About 25 launches.
pub const SMALLEST: usize = 8 << 10;
const LARGEST: usize = 1 << 20;
/// At a steady rate, a thread fills between this many buffers a second and twice as many.
const BUFFERS_A_SECOND: f64 = 16.0;
/// The rate is an average over about this long, so that a burst does not win a buffer that takes
/// minutes to fill afterwards.
const AVERAGE_OVER_NS: f64 = 1e9;
/// A thread that needs no buffer for this long, after a flush has taken its last one, starts small again.
const IDLE_NS: i64 = 100_000_000;
/// From 13.0 each thread has a buffer of its own. They share this much.
const SHARED_BYTES: usize = 8 << 20;
const FORGET_AFTER_NS: i64 = 5_000_000_000;

#[derive(Default)]
pub struct Sizing {
    threads: HashMap<usize, Usage>,
}

#[derive(Default)]
struct Usage {
    bytes_a_second: f64,
    at: i64,
    /// When a buffer came back with room to spare, if none was asked for since.
    flushed_at: Option<i64>,
}

impl Sizing {
    /// A power of two. It counts as used until [`Sizing::refund`] says otherwise.
    pub fn next(&mut self, thread: usize, now: i64) -> usize {
        let share = SHARED_BYTES / self.threads.len().max(1);
        let usage = self.threads.entry(thread).or_default();
        if usage.flushed_at.take().is_some_and(|flushed| now - flushed > IDLE_NS) {
            usage.bytes_a_second = 0.0;
        }
        usage.bytes_a_second *= 1.0 - ((now - usage.at) as f64 / AVERAGE_OVER_NS).clamp(0.0, 1.0);
        let wanted = (usage.bytes_a_second / BUFFERS_A_SECOND) as usize;
        let bytes = 1 << wanted.min(share).clamp(SMALLEST, LARGEST).ilog2();
        usage.bytes_a_second += bytes as f64;
        usage.at = now;
        bytes
    }

    pub fn refund(&mut self, thread: usize, unused: usize, now: i64) {
        if let Some(usage) = self.threads.get_mut(&thread) {
            usage.bytes_a_second = (usage.bytes_a_second - unused as f64).max(0.0);
            if unused > SMALLEST / 2 {
                usage.flushed_at = Some(now);
            }
        }
    }

    pub fn forget_idle_threads(&mut self, now: i64) {
        self.threads.retain(|_, usage| now - usage.at < FORGET_AFTER_NS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAUNCH_BYTES: f64 = 300.0;

    /// Fills buffers with that many launches, and gives the last one's size.
    fn fill(sizing: &mut Sizing, thread: usize, now: &mut i64, launches: f64, a_second: f64) -> usize {
        let (mut left, mut bytes) = (launches, 0);
        while left > 0.0 {
            bytes = sizing.next(thread, *now);
            let held = bytes as f64 / LAUNCH_BYTES;
            *now += (held.min(left) / a_second * 1e9) as i64;
            left -= held;
        }
        bytes
    }

    #[test]
    fn a_slow_thread_keeps_small_buffers_beside_a_fast_one() {
        let (mut sizing, mut now) = (Sizing::default(), 0);
        assert_eq!(fill(&mut sizing, 1, &mut now, 1e5, 2e5), LARGEST);
        assert_eq!(fill(&mut sizing, 2, &mut now, 1000.0, 100.0), SMALLEST);
    }

    #[test]
    fn after_a_burst_that_fills_the_launch_queue_a_buffer_still_fills_within_two_seconds() {
        let bytes = fill(&mut Sizing::default(), 1, &mut 0, 2000.0, 2e5);
        assert!(bytes as f64 / LAUNCH_BYTES <= 200.0, "{bytes}");
    }

    #[test]
    fn a_thread_that_has_been_idle_since_a_flush_starts_small_again() {
        for (pause, expected) in [(IDLE_NS / 2, LARGEST), (2 * IDLE_NS, SMALLEST)] {
            let (mut sizing, mut now) = (Sizing::default(), 0);
            fill(&mut sizing, 1, &mut now, 2e5, 1e6);
            sizing.refund(1, LARGEST / 2, now);
            assert_eq!(sizing.next(1, now + pause), expected);
        }
    }

    #[test]
    fn buffers_that_come_back_nearly_empty_do_not_grow() {
        let mut sizing = Sizing::default();
        for flush in 0..1000 {
            assert_eq!(sizing.next(1, flush * 1_000_000), SMALLEST);
            sizing.refund(1, SMALLEST - 40, flush * 1_000_000);
        }
    }

    #[test]
    fn a_hundred_fast_threads_hold_under_32_mb() {
        let (mut sizing, mut now) = (Sizing::default(), 0);
        let held: usize = (0..100).map(|thread| fill(&mut sizing, thread, &mut now, 1e5, 1e7)).sum();
        assert!(held < 32_000_000, "{held}");
    }
}
