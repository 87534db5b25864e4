//! The offset between two clocks, from the NCCL collectives that a process on each took part in.
//!
//! Ranks enter an all-reduce at different times, and leave it nearly together. So the gap between
//! the two ends of the same collective estimates the offset. No rank can leave before every rank has
//! entered, so the estimate is wrong by no more than the collective lasted.
//!
//! Where their communicator and their number in it are known, they are paired by those. Otherwise they are paired by
//! their order among the kernels of one name. A pairing counts only if its gaps are as steady as two clocks would be.

use std::collections::BTreeMap;

use warplight_core::kernel_classes::ends_on_all_ranks_together;
use warplight_core::select;
use warplight_core::tables::{Collective, Kernel};

use crate::collectives::CollectiveKernel;
use crate::{Process, Report};

const MIN_PAIRS: usize = 3;
/// Bound the memory and the time for one process.
const MAX_COLLECTIVES: usize = 1 << 20;
const MAX_SERIES: usize = 6;
/// How far a pairing is tried on either side of each likely one, and on how many collectives.
const MAX_SLIP: isize = 32;
const SAMPLE: usize = 256;
/// A clock that nothing disciplines gains less than one part in this many.
const DRIFT: i64 = 10_000;
/// Beyond drift: how much the gap may change from one collective to the next on average, and how far
/// it may stray from the offset.
const MAX_WOBBLE_NS: i64 = 250_000;
const MAX_WANDER_NS: i64 = 1_000_000;
/// Sums and differences of a few such times cannot overflow.
const MAX_TIME: i64 = i64::MAX / 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    end: i64,
    length: i64,
}

pub struct Collectives {
    /// Each with its kernel's name, and in order of time.
    series: Vec<(String, Vec<Span>)>,
    /// The recording began with the process, so each series starts at the job's first collective.
    whole: bool,
    /// By communicator and number.
    numbered: BTreeMap<(String, u64), Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fit {
    /// To add to this side's times.
    pub offset_ns: i64,
    pub uncertainty_ns: i64,
    pub matched: usize,
}

impl Collectives {
    /// `None` if it has too few. A table that cannot be read has none, and fails the scan that needs it.
    pub fn of(report: &Report, process: &Process) -> Option<Self> {
        let mut by_name: BTreeMap<(String, u32), BTreeMap<u32, Vec<Span>>> = BTreeMap::new();
        let mut room = MAX_COLLECTIVES;
        let columns = select!(Kernel { name, device, stream, start_ns, duration_ns });
        let scanned = report.scan_process(process, columns, |batch| {
            let mut known = vec![None; batch.texts.len()];
            for kernel in batch.rows() {
                let is_collective = *known[kernel.name.index()]
                    .get_or_insert_with(|| ends_on_all_ranks_together(&batch.texts[kernel.name]));
                let is_sound =
                    [kernel.start_ns, kernel.duration_ns].iter().all(|time| (0..MAX_TIME).contains(time));
                if !is_collective || !is_sound || room == 0 {
                    continue;
                }
                let streams =
                    by_name.entry((batch.texts[kernel.name].to_owned(), kernel.device)).or_default();
                let span = Span { end: kernel.start_ns + kernel.duration_ns, length: kernel.duration_ns };
                streams.entry(kernel.stream).or_default().push(span);
                room -= 1;
            }
        });
        let mut series = Vec::new();
        for ((name, _), streams) in by_name {
            // A communicator usually has a stream to itself, but a CUDA graph spreads it over several.
            let merged = (streams.len() > 1).then(|| streams.values().flatten().copied().collect());
            series.extend(streams.into_values().chain(merged).map(|spans| (name.clone(), spans)));
        }
        series.retain(|(_, spans)| spans.len() >= MIN_PAIRS);
        series.sort_by_key(|(_, spans)| std::cmp::Reverse(spans.len()));
        series.truncate(MAX_SERIES);
        series.iter_mut().for_each(|(_, spans)| spans.sort_unstable());
        let whole = process.windows.is_none() && process.imported_from.is_none();
        let numbered = numbered(report, process);
        (scanned.is_ok() && (!series.is_empty() || numbered.len() >= MIN_PAIRS)).then_some(Self {
            series,
            whole,
            numbered,
        })
    }

    /// The steadiest fit of any two series of the same name.
    pub fn fit_to(&self, reference: &Self) -> Option<Fit> {
        let mut pairs: Vec<(Span, Span)> = self
            .numbered
            .iter()
            .filter_map(|(key, ours)| Some((*ours, *reference.numbered.get(key)?)))
            .collect();
        pairs.sort_unstable();
        let (ours, theirs): (Vec<Span>, Vec<Span>) = pairs.into_iter().unzip();
        if let Some(fit) = Pairing::at(&theirs, &ours, 0).and_then(|pairing| pairing.fit()) {
            return Some(fit);
        }
        let alike = self.series.iter().flat_map(|(name, ours)| {
            reference
                .series
                .iter()
                .filter(move |(other, _)| other == name)
                .map(move |(_, theirs)| (theirs, ours))
        });
        let fits = alike.filter_map(|(theirs, ours)| {
            let pairing = Pairing::find(theirs, ours, self.whole && reference.whole)?;
            Some((pairing.wobble(), pairing.fit()?))
        });
        fits.min_by_key(|(wobble, _)| *wobble).map(|(_, fit)| fit)
    }
}

fn numbered(report: &Report, process: &Process) -> BTreeMap<(String, u64), Span> {
    if process.stored::<Collective>().rows == 0 {
        return BTreeMap::new();
    }
    let kernels = report.collective_kernels(process).unwrap_or_default();
    let entry = |kernel: &CollectiveKernel| {
        let (details, length) = (&kernel.details, kernel.duration_ns);
        let is_sound = [kernel.start_ns, length].iter().all(|time| (0..MAX_TIME).contains(time));
        // Each launch of a graph has the numbers of its capture.
        let sequence = details.sequence.filter(|_| is_sound && !kernel.is_in_graph)?;
        details
            .kind?
            .ends_together()
            .then(|| ((details.group.to_string(), sequence), Span { end: kernel.start_ns + length, length }))
    };
    kernels.iter().filter_map(entry).take(MAX_COLLECTIVES).collect()
}

/// Two series of the same length, taken to be the same collectives.
#[derive(Clone, Copy)]
struct Pairing<'a> {
    theirs: &'a [Span],
    ours: &'a [Span],
}

impl<'a> Pairing<'a> {
    /// Pairs our first with their collective of that number, which is negative if ours begin earlier.
    fn at(theirs: &'a [Span], ours: &'a [Span], lag: isize) -> Option<Self> {
        let needed = MIN_PAIRS.max(theirs.len().min(ours.len()) / 2);
        let theirs = theirs.get(lag.max(0).unsigned_abs()..)?;
        let ours = ours.get(lag.min(0).unsigned_abs()..)?;
        let pairs = theirs.len().min(ours.len());
        (pairs >= needed).then(|| Self { theirs: &theirs[..pairs], ours: &ours[..pairs] })
    }

    /// Recordings of part of a run may begin at different collectives. No two steps take quite the same
    /// time, so the right pairing is much steadier than the others; if none is, none is chosen.
    fn find(theirs: &'a [Span], ours: &'a [Span], whole: bool) -> Option<Self> {
        let (plain, even) = (Self::at(theirs, ours, 0)?, theirs.len() == ours.len());
        if whole && even && plain.fit().is_some() {
            return Some(plain);
        }
        let before =
            |series: &[Span], other: &[Span]| series.partition_point(|it| it.end < other[0].end) as isize;
        let likely =
            [0, before(theirs, ours) - before(ours, theirs), theirs.len() as isize - ours.len() as isize];
        let mut lags: Vec<isize> = likely.iter().flat_map(|lag| lag - MAX_SLIP..=lag + MAX_SLIP).collect();
        lags.sort_unstable();
        lags.dedup();
        let tried: Vec<(Self, i64)> = lags
            .into_iter()
            .filter_map(|lag| Self::at(theirs, ours, lag))
            .map(|it| (it, it.wobble()))
            .collect();
        let as_good = tried.iter().map(|(_, wobble)| *wobble).min()?.saturating_mul(2).saturating_add(1000);
        let mut best = tried.into_iter().filter(|(_, wobble)| *wobble <= as_good);
        match (best.next(), best.next()) {
            (Some((only, _)), None) => Some(only),
            _ => Some(plain).filter(|plain| (whole || even) && plain.wobble() <= as_good),
        }
    }

    fn gap(&self, index: usize) -> i64 {
        self.theirs[index].end - self.ours[index].end
    }

    fn change(&self, index: usize) -> i64 {
        self.gap(index).saturating_sub(self.gap(index - 1))
    }

    /// The mean change of the gap from one collective to the next, but for the largest twentieth.
    fn wobble(&self) -> i64 {
        let mut changes: Vec<i64> =
            (1..self.ours.len().min(SAMPLE)).map(|index| self.change(index).saturating_abs()).collect();
        let kept = changes.len() - changes.len() / 20;
        changes.select_nth_unstable(kept - 1);
        changes[..kept].iter().fold(0_i64, |sum, change| sum.saturating_add(*change)) / kept as i64
    }

    fn fit(&self) -> Option<Fit> {
        let matched = self.ours.len();
        let drift = |from: usize, to: usize| (self.ours[to].end - self.ours[from].end) / DRIFT;
        // By the clocks as they stood one collective earlier, the two must have run at the same time.
        let overlaps = |&index: &usize| {
            let slack = drift(index - 1, index);
            (-self.ours[index].length - slack..=self.theirs[index].length + slack)
                .contains(&self.change(index))
        };
        let mut gaps: Vec<i64> = (0..matched).map(|index| self.gap(index)).collect();
        let offset_ns = *gaps.select_nth_unstable(matched / 2).1;
        gaps.iter_mut().for_each(|gap| *gap = gap.saturating_sub(offset_ns).saturating_abs());
        let wander = *gaps.select_nth_unstable(matched - 1 - matched / 50).1;
        let all_drift = drift(0, matched - 1);
        let steady = (1..matched).filter(overlaps).count() * 10 >= (matched - 1) * 9
            && self.wobble() <= MAX_WOBBLE_NS + all_drift / matched as i64
            && wander <= MAX_WANDER_NS + all_drift;
        let shortest = |spans: &[Span]| spans.iter().map(|span| span.length).min().unwrap_or(0);
        steady.then(|| Fit {
            offset_ns,
            uncertainty_ns: shortest(self.theirs).max(shortest(self.ours)) + wander,
            matched,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// For each step: its length, and on each side the wait for the other and how late it leaves.
    type Step = (i64, [(i64, i64); 2]);

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let side = (0_i64..2_000_000, 0_i64..10_000);
        prop::collection::vec((20_000_000_i64..22_000_000, [side.clone(), side]), 40..120)
    }

    fn recorded(steps: &[Step], side: usize, clock: impl Fn(i64) -> i64, whole: bool) -> Collectives {
        let mut now = 1_700_000_000_000_000_000;
        let span = |(length, sides): &Step| {
            now += length;
            let (wait, late) = sides[side];
            Span { end: clock(now + late), length: 30_000 + wait + late }
        };
        Collectives {
            series: vec![("AllReduce".into(), steps.iter().map(span).collect())],
            whole,
            numbered: BTreeMap::new(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn skew_is_found_through_drift_and_missing_ends_and_the_uncertainty_covers_it(
            steps in steps(),
            skew in -9_000_000_000_i64..9_000_000_000,
            ppm in -50_i64..50,
            (head, tail) in (0_usize..12, 0_usize..12),
        ) {
            let error = |time: i64| skew + (time - 1_700_000_000_000_000_000) * ppm / 1_000_000;
            let theirs = recorded(&steps, 0, |time| time, false);
            let mut ours = recorded(&steps, 1, |time| time + error(time), false);
            let kept = head..steps.len() - tail;
            ours.series[0].1 = ours.series[0].1[kept.clone()].to_vec();
            let fit = ours.fit_to(&theirs).unwrap();
            prop_assert_eq!(fit.matched, kept.len());
            for span in &theirs.series[0].1[kept] {
                prop_assert!((fit.offset_ns + error(span.end)).abs() <= fit.uncertainty_ns);
            }
            prop_assert!(fit.uncertainty_ns < 1_000_000);
        }

        #[test]
        fn two_runs_of_one_program_do_not_match(first in steps(), second in steps(), whole: bool) {
            let pairs = first.len().min(second.len());
            let [ours, theirs] = [first, second].map(|steps| recorded(&steps[..pairs], 0, |time| time, whole));
            prop_assert_eq!(ours.fit_to(&theirs), None);
        }

        #[test]
        fn no_times_overflow(times in prop::collection::vec((0..MAX_TIME, 0..MAX_TIME), 6..12)) {
            let side = |times: &[(i64, i64)]| {
                let mut spans: Vec<Span> = times.iter().map(|&(start, length)| Span { end: start + length, length }).collect();
                spans.sort_unstable();
                Collectives { series: vec![(String::new(), spans)], whole: true, numbered: BTreeMap::new() }
            };
            prop_assert_eq!(side(&times[..3]).fit_to(&side(&times[3..])), None);
        }
    }
}
