//! Sharing out a track's slices among lanes. Perfetto ends whichever slice of a track began last, so
//! two that partly overlap must never be on the same one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

/// The lanes that are searched for room. Past them a slice gets a lane to itself, from a heap.
const STACKS: usize = 8;

/// Closes the innermost slice of a lane at a time.
pub trait Close: FnMut(usize, i64) -> io::Result<()> {}
impl<F: FnMut(usize, i64) -> io::Result<()>> Close for F {}

pub struct Lanes {
    max_depth: usize,
    /// The ends of the open slices, outermost first.
    stacks: [Vec<i64>; STACKS],
    /// The end of each further lane's slice, with the lane.
    singles: BinaryHeap<Reverse<(i64, usize)>>,
}

impl Lanes {
    pub fn new(max_depth: usize) -> Self {
        Self { max_depth, stacks: Default::default(), singles: BinaryHeap::new() }
    }

    /// The lane for a slice that is to begin now. They must come by start, and the longer first.
    pub fn place(&mut self, start: i64, end: i64, close: &mut impl Close) -> io::Result<usize> {
        for (lane, open) in self.stacks.iter_mut().enumerate() {
            while let Some(ended) = open.pop_if(|end| *end <= start) {
                close(lane, ended)?;
            }
            if open.len() < self.max_depth && open.last().is_none_or(|&outer| end <= outer) {
                open.push(end);
                return Ok(lane);
            }
        }
        let lane = match self.singles.peek() {
            Some(&Reverse((ended, lane))) if ended <= start => {
                self.singles.pop();
                close(lane, ended).map(|()| lane)?
            }
            _ => STACKS + self.singles.len(),
        };
        self.singles.push(Reverse((end, lane)));
        Ok(lane)
    }

    pub fn finish(self, close: &mut impl Close) -> io::Result<()> {
        for (lane, open) in self.stacks.iter().enumerate() {
            open.iter().rev().try_for_each(|&end| close(lane, end))?;
        }
        self.singles.into_iter().try_for_each(|Reverse((end, lane))| close(lane, end))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_reader_that_sorts_by_time_gets_every_slice_back(
            slices in prop::collection::vec((0_i64..30, 0_i64..30), 0..80),
            max_depth in 1_usize..4,
        ) {
            let mut slices: Vec<_> = slices.into_iter().map(|(start, length)| (start, Reverse(start + length))).collect();
            slices.sort_unstable();
            let (edges, mut lanes) = (RefCell::new(Vec::new()), Lanes::new(max_depth));
            let mut close = |lane, time| {
                edges.borrow_mut().push((lane, time, false));
                Ok(())
            };
            for &(start, Reverse(end)) in &slices {
                let lane = lanes.place(start, end, &mut close).unwrap();
                edges.borrow_mut().push((lane, start, true));
            }
            lanes.finish(&mut close).unwrap();
            let (mut edges, mut open, mut found) = (edges.into_inner(), Vec::new(), Vec::new());
            edges.sort_by_key(|&(lane, time, _)| (lane, time));
            for (_, time, begins) in edges {
                if begins { open.push(time) } else { found.push((open.pop().unwrap(), Reverse(time))) }
                prop_assert!(open.len() <= max_depth);
            }
            found.sort_unstable();
            prop_assert_eq!(found, slices);
        }
    }
}
