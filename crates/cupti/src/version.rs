//! CUPTI's version numbers, and the releases that they stand for.

use std::fmt;

/// What `cuptiGetVersion` gives: a small number up to CUDA 12, then 130001 and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    /// CUPTI 11.8. Older kernel records end before fields that we read.
    pub const OLDEST: Self = Self(18);
    /// CUPTI 12.2, which began to report fatal errors through a callback.
    pub const STATE_DOMAIN: Self = Self(20);
    /// CUPTI 12.8, in which one copy record began to stand for a batch.
    pub const BATCHED_COPIES: Self = Self(25);
    /// The first release of 13.0. It can crash in a flush, and in a long run with graphs.
    pub const FIRST_13_0: Self = Self(130_000);
    /// CUPTI 13.2, which gave green contexts records of their own.
    pub const GREEN_CONTEXT_RECORDS: Self = Self(130_200);
    /// CUPTI 14, whose layouts nobody has checked.
    pub const UNTESTED: Self = Self(140_000);

    /// In 12.8, tracing synchronisation also times events on the GPU, which can make a stream wait
    /// for another.
    pub fn sync_records_stall_streams(self) -> bool {
        matches!(self.0, 25 | 26)
    }

    /// The oldest CUDA major version of a driver that can run this release.
    pub fn needs_driver_major(self) -> u32 {
        match self.0 {
            0..=18 => 11,
            19..10_000 => 12,
            number => number / 10_000,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0..18 => f.write_str("11.7 or older"),
            18 | 19 => f.write_str("11.8 to 12.1"),
            number @ 20..=24 => write!(f, "12.{}", number - 18),
            25 | 26 => f.write_str("12.8"),
            27..10_000 => f.write_str("12.9"),
            number => write!(f, "{}.{}", number / 10_000, number / 100 % 100),
        }
    }
}
