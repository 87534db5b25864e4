//! One pass over a GPU's work, which gives every moment of its span to exactly one activity.

use super::model::{Activity, Parts};
use super::stretches::Stretches;
use super::timeline::LoadedTimeline;
use super::work::{Kind, Op};

/// How many slices of its span a GPU's utilisation is kept in.
const SLICES: i64 = 320;

/// A shape's work inside the window.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub count: u64,
    pub total: f64,
    /// For a kernel, while no other kernel computed. For a copy or communication, while nothing hid it.
    pub alone: f64,
    /// The start and end of its longest instance.
    pub longest: (i64, i64),
}

pub struct Swept {
    pub whole: Parts,
    pub in_window: Parts,
    pub slice_ns: i64,
    pub slices: Vec<Parts>,
    /// By shape.
    pub usage: Vec<Usage>,
}

/// Of the work of one kind that has started, what ends last.
#[derive(Clone, Copy)]
struct Running {
    until: i64,
    shape: u32,
    /// When the rest of it ends.
    others_until: i64,
}

impl Running {
    fn add(&mut self, op: &Op) {
        self.others_until = self.others_until.max(self.until.min(op.end));
        if op.end > self.until {
            (self.until, self.shape) = (op.end, op.shape);
        }
    }
}

impl Swept {
    /// Takes stretches of idle time out, as if they had never been.
    pub fn leave_out(&mut self, stretches: &Stretches, span: (i64, i64), window: (i64, i64)) {
        self.whole[Activity::Idle] -= stretches.between(span.0, span.1);
        self.in_window[Activity::Idle] -= stretches.between(window.0, window.1);
    }
}

pub fn overlap(a: (i64, i64), b: (i64, i64)) -> i64 {
    (a.1.min(b.1) - a.0.max(b.0)).max(0)
}

pub fn sweep(timeline: &LoadedTimeline, ops: &[Op], span: (i64, i64), window: (i64, i64)) -> Swept {
    let slice_ns = (span.1 - span.0) / SLICES + 1;
    let mut swept = Swept {
        whole: Parts::default(),
        in_window: Parts::default(),
        slice_ns,
        slices: vec![Parts::default(); ((span.1 - span.0 + slice_ns - 1) / slice_ns) as usize],
        usage: vec![Usage::default(); timeline.shapes.values.len()],
    };
    let [mut compute, mut communication, mut copies] =
        [Running { until: span.0, shape: 0, others_until: span.0 }; 3];
    let (mut now, mut slice, mut slice_end) = (span.0, 0, span.0 + slice_ns);
    for op in ops.iter().map(Some).chain([None]) {
        let next = op.map_or(span.1, |op| op.start);
        while now < next {
            let (activity, alone) = match [compute, communication, copies].map(|kind| kind.until > now) {
                [true, true, _] => (Activity::Overlapped, None),
                [true, false, _] => {
                    (Activity::Compute, (compute.others_until <= now).then_some(compute.shape))
                }
                [false, true, _] => (Activity::Exposed, Some(communication.shape)),
                [false, false, true] => (Activity::Copies, Some(copies.shape)),
                [false, false, false] => (Activity::Idle, None),
            };
            let edges = [compute.until, compute.others_until, communication.until, copies.until, slice_end];
            let until = edges.into_iter().filter(|&edge| edge > now).fold(next, i64::min);
            let inside = overlap((now, until), window);
            swept.whole[activity] += until - now;
            swept.slices[slice][activity] += until - now;
            swept.in_window[activity] += inside;
            alone.into_iter().for_each(|shape| swept.usage[shape as usize].alone += inside as f64);
            now = until;
            if now == slice_end {
                (slice, slice_end) = (slice + 1, slice_end + slice_ns);
            }
        }
        let Some(op) = op else { break };
        match timeline.shape(op).kind {
            Kind::Kernel(_) | Kind::Graph => compute.add(op),
            Kind::Communication => communication.add(op),
            Kind::Copy(_) | Kind::Memset => copies.add(op),
        }
        if (window.0..window.1).contains(&op.start) {
            let usage = &mut swept.usage[op.shape as usize];
            usage.count += 1;
            usage.total += op.duration() as f64;
            if op.duration() >= usage.longest.1 - usage.longest.0 {
                usage.longest = (op.start, op.end);
            }
        }
    }
    swept
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::work::Shape;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn every_moment_goes_where_the_definition_puts_it(mut work in prop::collection::vec((0_i64..900, 0_i64..90, 0_u32..3), 1..40)) {
            let mut timeline = LoadedTimeline::default();
            for kind in [Kind::Graph, Kind::Communication, Kind::Memset] {
                timeline.shapes.number(Shape { name: 0, kind, in_graph: false });
            }
            work.sort_unstable();
            let ops: Vec<Op> = work.iter().map(|&(start, length, shape)| Op { start, end: start + length, called: 0, shape, lane: 0, stack: Default::default(), operator: 0 }).collect();
            let span = (ops[0].start, ops.iter().map(|op| op.end).max().unwrap());
            let (mut parts, mut alone) = (Parts::default(), 0.0);
            for moment in span.0..span.1 {
                let running = |shape| ops.iter().filter(|op| op.shape == shape && (op.start..op.end).contains(&moment)).count();
                parts[match [0, 1, 2].map(running) {
                    [0, 0, 0] => Activity::Idle,
                    [0, 0, _] => Activity::Copies,
                    [0, _, _] => Activity::Exposed,
                    [_, 0, _] => Activity::Compute,
                    _ => Activity::Overlapped,
                }] += 1;
                alone += f64::from(running(0) == 1 && running(1) == 0);
            }
            let swept = sweep(&timeline, &ops, span, span);
            prop_assert_eq!((swept.whole, swept.in_window, swept.usage[0].alone), (parts, parts, alone));
            prop_assert_eq!(swept.slices.iter().map(Parts::total).sum::<i64>(), span.1 - span.0);
        }
    }
}
