//! A recorder's part in a log with a cap: which facts it keeps for good, and which ranges ran long.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use warplight_core::config::{Mode, SlowRule};
use warplight_log::clock::Ticker;
use warplight_log::format::Status;
use warplight_log::records::{
    Body, CategoryName, ClockReading, Context, StreamName, ThreadName, WindowCalls,
};
use warplight_log::{Log, Stream, clock};

use crate::lock;

/// The first readings stay, to give old times their rate.
const LASTING_READINGS: u64 = 4;
/// The most that names and kernels' names may each take for good, and their share of a smaller log.
const LASTING_BYTES: u64 = 2 << 20;
const LASTING_SHARE: u64 = 8;

pub struct RingLogState {
    cap_bytes: u64,
    slow_rules: &'static [SlowRule],
    /// No range of fewer ticks can break a rule: no clock ticks slower than this allows for.
    pub quick_ticks: u64,
    log: Arc<Log>,
    ticker: Ticker,
    first: ClockReading,
    passing: Mutex<Stream>,
    readings: AtomicU64,
    name_bytes: AtomicU64,
    kernel_name_bytes: AtomicU64,
}

impl RingLogState {
    /// The log must have exactly one stream so far. `None` if it has no cap.
    pub fn new(mode: &'static Mode, log: &Arc<Log>, ticker: Ticker, first: ClockReading) -> Option<Self> {
        let limits = mode.slow_rules().iter().map(|rule| rule.limit.as_nanos() as u64);
        Some(Self {
            cap_bytes: mode.keep()?.bytes,
            slow_rules: mode.slow_rules(),
            quick_ticks: limits.min().map_or(u64::MAX, |limit| limit / 2),
            log: log.clone(),
            ticker,
            first,
            passing: Mutex::new(Stream::new(log.clone())),
            readings: AtomicU64::new(0),
            name_bytes: AtomicU64::new(0),
            kernel_name_bytes: AtomicU64::new(0),
        })
    }

    /// Logs a fact of which there may be no end, and says whether this was one.
    pub fn let_pass<B: Body>(&self, aux: u32, body: &B, text: &[u8]) -> bool {
        let passes = match B::KIND {
            ClockReading::KIND => self.readings.fetch_add(1, Relaxed) >= LASTING_READINGS,
            WindowCalls::KIND => true,
            ThreadName::KIND | StreamName::KIND | CategoryName::KIND | Context::KIND => {
                !self.affords(&self.name_bytes, text)
            }
            _ => false,
        };
        if passes {
            lock(&self.passing).append(aux, body, text);
        }
        passes
    }

    /// Whether there is room to keep one more kernel's name for good.
    pub fn affords_kernel_name(&self, name: &[u8]) -> bool {
        self.affords(&self.kernel_name_bytes, name)
    }

    fn affords(&self, used: &AtomicU64, text: &[u8]) -> bool {
        let bytes = text.len() as u64 + 64;
        used.fetch_add(bytes, Relaxed) + bytes <= LASTING_BYTES.min(self.cap_bytes / LASTING_SHARE)
    }

    /// Tells the launcher, through the log's header, if a range that has just ended broke a rule. Its name may be
    /// padded with zeros.
    #[inline(always)]
    pub fn check_slow_rules(&self, domain: impl FnOnce() -> &'static [u8], name: &[u8], ticks: u64) {
        if ticks > self.quick_ticks {
            self.find_broken_rule(domain(), name, ticks);
        }
    }

    #[cold]
    fn find_broken_rule(&self, domain: &[u8], name: &[u8], ticks: u64) {
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        let passed = (clock::monotonic() - self.first.monotonic) as f64;
        let lasted = ticks as f64 * passed / self.ticker.now().wrapping_sub(self.first.ticks) as f64;
        let is_broken = |rule: &SlowRule| lasted > rule.limit.as_nanos() as f64 && rule.matches(domain, name);
        if let Some(index) = self.slow_rules.iter().position(is_broken) {
            self.log.set(Status::SlowRule, index as u64);
            self.log.set(Status::SlowLasted, lasted as u64);
            self.log.set(Status::SlowAt, clock::realtime() as u64);
        }
    }
}
