//! How long each GPU was busy: the union of its kernels, copies, memsets and graph launches.
//!
//! A union needs its intervals in order, and a report's are not. To keep memory flat, each pass
//! gathers only the earliest intervals that fit, and the next pass goes on from there. Passes skip
//! the row groups outside their stretch, so the work stays close to one reading.

use std::cell::Cell;

use warplight_core::tables::{Row, Select};
use warplight_core::{for_each_gpu_table, select};
use warplight_report::{Process, Report, Result};

const MAX_INTERVALS: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuBusy {
    pub host: String,
    /// Set for a trace that names no host: its GPU 0 need not be another trace's GPU 0.
    pub imported_from: Option<String>,
    /// Its number in the first process that used it. Others may know it by another.
    pub device: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub busy_ns: i64,
    /// From its first work's start to its last one's end.
    pub span_ns: i64,
}

/// The GPU's place in the list, a start and an end.
type Interval = (usize, i64, i64);

struct Pass<'a> {
    gpus: &'a mut Vec<GpuBusy>,
    intervals: Vec<Interval>,
    capacity: usize,
    from: i64,
    /// Intervals that start here or later wait for the next pass.
    until: &'a Cell<Option<i64>>,
}

pub fn gpu_busy(report: &Report) -> Result<Vec<GpuBusy>> {
    in_passes(MAX_INTERVALS, |pass| {
        for_each_gpu_table!(Work => {
            pass.scan(report, select!(Work { device, start_ns, duration_ns } => {
                (device, start_ns, start_ns.saturating_add(duration_ns))
            }))?;
        });
        Ok(())
    })
}

fn in_passes(capacity: usize, fill: impl Fn(&mut Pass<'_>) -> Result<()>) -> Result<Vec<GpuBusy>> {
    let (mut gpus, until) = (Vec::new(), Cell::new(Some(i64::MIN)));
    // For each GPU, its first start and how far its union has been counted.
    let mut reached: Vec<Option<(i64, i64)>> = Vec::new();
    while let Some(from) = until.take() {
        let mut pass = Pass { gpus: &mut gpus, intervals: Vec::new(), capacity, from, until: &until };
        fill(&mut pass)?;
        pass.merge();
        let intervals = pass.intervals;
        reached.resize(gpus.len(), None);
        for (gpu, start, end) in intervals {
            let (first, counted) = reached[gpu].get_or_insert((start, start));
            gpus[gpu].busy_ns += end.saturating_sub(start.max(*counted)).max(0);
            *counted = end.max(*counted);
            gpus[gpu].span_ns = counted.saturating_sub(*first);
        }
    }
    gpus.sort_by(|a, b| (&a.host, a.device).cmp(&(&b.host, b.device)));
    Ok(gpus)
}

impl Pass<'_> {
    /// `spans` gives a device, a start and an end.
    fn scan<R: Row>(
        &mut self,
        report: &Report,
        spans: Select<R, impl Fn(&R) -> (u32, i64, i64)>,
    ) -> Result<()> {
        let (from, until) = (self.from, self.until);
        let wanted = |first, last| last >= from && until.get().is_none_or(|until| first < until);
        report.scan_between(spans, &wanted, |process, batch| self.add(process, batch.rows()))
    }

    fn add(&mut self, process: &Process, spans: impl Iterator<Item = (u32, i64, i64)>) {
        let mut last = None;
        for (device, start, end) in spans {
            if start >= self.from && self.until.get().is_none_or(|until| start < until) {
                let gpu = match last {
                    Some((known, gpu)) if known == device => gpu,
                    _ => self.gpu(process, device),
                };
                last = Some((device, gpu));
                self.intervals.push((gpu, start, end));
            }
        }
        if self.intervals.len() > self.capacity {
            self.keep_the_earlier_half();
        }
    }

    fn gpu(&mut self, process: &Process, device: u32) -> usize {
        let known = process.device(device);
        let uuid = known.map(|known| &known.uuid).filter(|uuid| !uuid.is_empty());
        let imported_from = if process.host.is_empty() { process.imported_from.as_ref() } else { None };
        let same = |gpu: &GpuBusy| {
            gpu.host == process.host
                && gpu.imported_from.as_ref() == imported_from
                && uuid.zip(gpu.uuid.as_ref()).map_or(gpu.device == device, |(a, b)| a == b)
        };
        self.gpus.iter().position(same).unwrap_or_else(|| {
            let name = known.map(|known| known.name.clone());
            self.gpus.push(GpuBusy {
                host: process.host.clone(),
                imported_from: imported_from.cloned(),
                device,
                name,
                uuid: uuid.cloned(),
                busy_ns: 0,
                span_ns: 0,
            });
            self.gpus.len() - 1
        })
    }

    /// Sorts the intervals and joins those that touch.
    fn merge(&mut self) {
        self.intervals.sort_unstable();
        self.intervals.dedup_by(|next, kept| {
            let touches = next.0 == kept.0 && next.1 <= kept.2;
            kept.2 = if touches { kept.2.max(next.2) } else { kept.2 };
            touches
        });
    }

    fn keep_the_earlier_half(&mut self) {
        let middle = self.intervals.len() / 2;
        let (_, &mut (_, start, _), _) =
            self.intervals.select_nth_unstable_by_key(middle, |&(_, start, _)| start);
        // Every pass must get somewhere, even if all its intervals start together.
        let until = start.max(self.from.saturating_add(1));
        self.intervals.retain(|&(_, start, _)| start < until);
        self.until.set(Some(until));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn many_small_passes_give_the_plain_union(work in prop::collection::vec((0_u32..2, 0_i64..300, 0_i64..20), 1..80)) {
            let gpus = in_passes(6, |pass| {
                for few in work.chunks(4) {
                    pass.add(&Process::default(), few.iter().map(|&(device, start, length)| (device, start, start + length)));
                }
                Ok(())
            });
            for gpu in gpus.unwrap() {
                let own = || work.iter().filter(|work| work.0 == gpu.device).map(|&(_, start, length)| start..start + length);
                let busy = (0..320).filter(|moment| own().any(|span| span.contains(moment))).count();
                let span = own().map(|span| span.end).max().unwrap() - own().map(|span| span.start).min().unwrap();
                prop_assert_eq!((gpu.busy_ns, gpu.span_ns), (busy as i64, span));
            }
        }
    }
}
