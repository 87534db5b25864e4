//! What a process holds on each GPU at chosen times, from changes that arrive late and out of order.

use std::collections::BTreeMap;

/// Without flushes nothing is known to be complete, and past this many changes they are taken to be.
const MAX_PENDING: usize = 1 << 18;

/// Times are on CUPTI's clock.
#[derive(Default)]
pub struct Totals {
    /// By GPU, without the pending changes.
    settled: BTreeMap<u32, i64>,
    /// Each a time, a GPU and a number of bytes.
    pending: Vec<(i64, u32, i64)>,
    last_failure: Option<i64>,
    /// The first edge that opens a window whose total has not been taken.
    pub next_edge: u32,
}

impl Totals {
    pub fn add(&mut self, time: i64, device: u32, change: i64) {
        if self.pending.len() == MAX_PENDING {
            self.settle(i64::MAX);
        }
        self.pending.push((time, device, change));
    }

    /// A crash may follow, so its totals are taken at the next chance, even if some change has yet to arrive.
    pub fn add_failure(&mut self, time: i64) {
        self.last_failure = Some(time);
    }

    /// Gives a time, a GPU and its total for each of these times. No time before `complete` will be asked for again.
    pub fn take(&mut self, mut times: Vec<i64>, complete: i64) -> Vec<(i64, u32, i64)> {
        times.extend(self.last_failure.take());
        let mut found = Vec::new();
        for time in times {
            let mut totals = self.settled.clone();
            for &(_, device, change) in self.pending.iter().filter(|(at, ..)| *at <= time) {
                add(&mut totals, device, change);
            }
            found.extend(totals.into_iter().map(|(device, total)| (time, device, total)));
        }
        self.settle(complete);
        found
    }

    fn settle(&mut self, before: i64) {
        for (_, device, change) in self.pending.extract_if(.., |(time, ..)| *time < before) {
            add(&mut self.settled, device, change);
        }
    }
}

fn add(totals: &mut BTreeMap<u32, i64>, device: u32, change: i64) {
    let total = totals.entry(device).or_default();
    *total = total.saturating_add(change);
}
