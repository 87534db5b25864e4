//! The single samples in a row of `samples`.
//!
//! A sample says what a thread did at one instant, and weighs as much as the time until the next. So the share of a
//! stretch is told by the instants in it. Overlaps would blur a short stretch with whatever is next to it.

use std::ops::Range;

use super::Sample;

impl Sample {
    pub fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    /// When one of its samples was taken, counting from 0. Past the last it is the row's end.
    pub fn instant(&self, number: u32) -> i64 {
        if number >= self.samples {
            return self.end_ns();
        }
        let held = i128::from(self.held_ns.min(self.duration_ns).max(0));
        let offset = held * i128::from(number) / i128::from((self.samples - 1).max(1));
        self.start_ns.saturating_add(offset as i64)
    }

    /// The numbers of the samples that were taken from `from` until before `to`.
    pub fn taken_in(&self, from: i64, to: i64) -> Range<u32> {
        let count_before = |time: i64| {
            let (mut low, mut high) = (0, self.samples);
            while low < high {
                let middle = low.midpoint(high);
                if self.instant(middle) < time {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
            low
        };
        count_before(from)..count_before(to)
    }

    /// The time that its samples in a stretch stand for.
    pub fn weight_in(&self, from: i64, to: i64) -> i64 {
        if self.samples == 0 {
            return self.end_ns().min(to).saturating_sub(self.start_ns.max(from)).max(0);
        }
        let taken = self.taken_in(from, to);
        self.instant(taken.end).saturating_sub(self.instant(taken.start)).max(0)
    }

    /// The row with only its samples in a stretch, if it has any there. It ends with the stretch at the latest.
    pub fn within(&self, from: i64, to: i64) -> Option<Self> {
        if self.samples == 0 {
            let duration_ns = self.weight_in(from, to);
            return (duration_ns > 0).then(|| Self {
                start_ns: self.start_ns.max(from),
                duration_ns,
                ..*self
            });
        }
        let taken = self.taken_in(from, to);
        if taken.is_empty() {
            return None;
        }
        let start_ns = self.instant(taken.start);
        Some(Self {
            start_ns,
            duration_ns: self.instant(taken.end).min(to).saturating_sub(start_ns),
            samples: taken.end - taken.start,
            held_ns: self.instant(taken.end - 1).saturating_sub(start_ns),
            ..*self
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(samples: u32) -> Sample {
        Sample { start_ns: 100, duration_ns: 40, held_ns: 30, samples, ..Sample::default() }
    }

    #[test]
    fn a_stretch_between_two_samples_has_none_of_their_weight() {
        assert_eq!(row(4).weight_in(101, 110), 0);
        assert_eq!(row(4).within(101, 110), None);
        assert_eq!(row(4).weight_in(109, 111), 10);
    }

    #[test]
    fn a_part_keeps_its_own_samples_and_ends_with_the_stretch() {
        let part = row(4).within(105, 125).unwrap();
        assert_eq!((part.start_ns, part.duration_ns, part.samples, part.held_ns), (110, 15, 2, 10));
        assert_eq!(row(4).within(i64::MIN, i64::MAX), Some(row(4)));
    }

    #[test]
    fn an_exact_row_weighs_its_overlap() {
        assert_eq!(row(0).weight_in(101, 110), 9);
        assert_eq!(row(0).within(135, 200).map(|part| (part.start_ns, part.duration_ns)), Some((135, 5)));
    }
}
