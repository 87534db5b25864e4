//! Exact statistics of a stream of integers. Memory follows the count of distinct values, which for
//! durations in nanoseconds stays far below the count of events.

const MIN_PENDING: usize = 4096;
/// How many slots of `dense` each distinct value may pay for.
const SLOTS_PER_VALUE: u64 = 8;

#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// A count for each value from `dense_from`. Most values land here, and need no sorting.
    dense: Vec<u32>,
    dense_from: i64,
    pending: Vec<i64>,
    /// Rising values, each with how often it came.
    counted: Vec<(i64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread {
    pub min: i64,
    pub max: i64,
    /// The mean of the middle two, for an even count.
    pub median: f64,
    /// The least values that 90% and 99% of them do not exceed.
    pub p90: i64,
    pub p99: i64,
    /// Divides by n - 1, and is 0 for one value.
    pub deviation: f64,
}

impl Distribution {
    #[inline]
    pub fn add(&mut self, value: i64) {
        match self.dense.get_mut(value.wrapping_sub(self.dense_from) as usize) {
            Some(count) if *count < u32::MAX => *count += 1,
            _ => {
                self.pending.push(value);
                if self.pending.len() >= MIN_PENDING.max(self.counted.len()) {
                    self.count_all();
                    self.place_dense();
                }
            }
        }
    }

    pub fn absorb(&mut self, mut other: Self) {
        other.count_all();
        self.count(other.counted.into_iter());
    }

    fn count_all(&mut self) {
        let (mut pending, dense) = (std::mem::take(&mut self.pending), std::mem::take(&mut self.dense));
        pending.sort_unstable();
        self.count(pending.chunk_by(i64::eq).map(|run| (run[0], run.len() as u64)));
        let (from, filled) = (self.dense_from, dense.iter().enumerate().filter(|(_, count)| **count > 0));
        self.count(filled.map(|(slot, &count)| (from + slot as i64, count.into())));
    }

    fn count(&mut self, rising: impl Iterator<Item = (i64, u64)>) {
        let mut old = std::mem::take(&mut self.counted).into_iter().peekable();
        self.counted.reserve_exact(old.len());
        for (value, count) in rising {
            self.counted.extend(std::iter::from_fn(|| old.next_if(|(known, _)| *known < value)));
            let before = old.next_if(|(known, _)| *known == value).map_or(0, |(_, count)| count);
            self.counted.push((value, before + count));
        }
        self.counted.extend(old);
    }

    /// Covers as many of the values seen so far as the slots that they pay for can.
    fn place_dense(&mut self) {
        let slots = SLOTS_PER_VALUE * self.counted.len() as u64;
        let (mut first, mut covered, mut best) = (0, 0, (0, 0, 0));
        for &(high, count) in &self.counted {
            covered += count;
            while high.abs_diff(self.counted[first].0) >= slots {
                covered -= self.counted[first].1;
                first += 1;
            }
            best = best.max((covered, self.counted[first].0, high));
        }
        let (_, low, high) = best;
        self.dense_from = low;
        self.dense = vec![0; high.abs_diff(low) as usize + 1];
    }

    pub fn spread(mut self) -> Spread {
        self.count_all();
        let (Some(&(min, _)), Some(&(max, _))) = (self.counted.first(), self.counted.last()) else {
            return Spread::default();
        };
        let count: u64 = self.counted.iter().map(|(_, count)| count).sum();
        let total: i128 =
            self.counted.iter().map(|&(value, count)| i128::from(value) * i128::from(count)).sum();
        let mean = total as f64 / count as f64;
        let squares: f64 =
            self.counted.iter().map(|&(value, count)| (value as f64 - mean).powi(2) * count as f64).sum();
        let nth = |rank: u64| {
            let mut seen = 0;
            let reaches = |(_, count): &&(i64, u64)| {
                seen += count;
                seen > rank
            };
            self.counted.iter().find(reaches).map_or(max, |(value, _)| *value)
        };
        let deviation = if count > 1 { (squares / (count - 1) as f64).sqrt() } else { 0.0 };
        let [p90, p99] = [90, 99].map(|percent| nth((count * percent).div_ceil(100) - 1));
        let median = (nth((count - 1) / 2) as f64).midpoint(nth(count / 2) as f64);
        Spread { min, max, median, p90, p99, deviation }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn spread(values: &[i64]) -> Spread {
        let (mut first, mut second) = (Distribution::default(), Distribution::default());
        let (some, others) = values.split_at(values.len() / 3);
        some.iter().for_each(|&value| first.add(value));
        others.iter().for_each(|&value| second.add(value));
        first.absorb(second);
        first.spread()
    }

    #[test]
    fn the_median_averages_the_middle_two_and_the_deviation_divides_by_n_minus_one() {
        assert_eq!(spread(&[7]), Spread { min: 7, max: 7, median: 7.0, p90: 7, p99: 7, deviation: 0.0 });
        assert_eq!(
            spread(&[9, 1, 1, 2]),
            Spread { min: 1, max: 9, median: 1.5, p90: 9, p99: 9, deviation: (44.75_f64 / 3.0).sqrt() }
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 30, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn counting_in_steps_gives_the_median_of_a_plain_sort(mut values in prop::collection::vec(prop_oneof![30 => 0_i64..9000, 1 => -9_000_000_i64..9_000_000], 1..30_000)) {
            let found = spread(&values);
            values.sort_unstable();
            let middle = values[(values.len() - 1) / 2] + values[values.len() / 2];
            prop_assert_eq!((found.min, found.median, found.max), (values[0], middle as f64 / 2.0, values[values.len() - 1]));
        }
    }
}
