//! Putting a moment's slices into rows, and joining short neighbours until there are few enough.

use std::cmp::Reverse;

use super::{Lane, Layer, Moment, Slice};

const MAX_ROWS: usize = 16;
/// Of those of threads, and of those of streams.
const MAX_LANES: usize = 12;

pub fn arrange(moment: &mut Moment, most: usize) {
    for is_stream in [false, true] {
        let of_kind = moment.lanes.iter().filter(|(lane, _)| matches!(lane, Lane::Stream(_)) == is_stream);
        let mut sizes: Vec<(Reverse<usize>, Lane)> =
            of_kind.map(|(&lane, slices)| (Reverse(slices.len()), lane)).collect();
        sizes.sort_unstable();
        for (_, lane) in sizes.iter().skip(MAX_LANES) {
            moment.lanes.remove(lane);
            moment.lanes_left_out += 1;
        }
    }
    for (lane, slices) in &mut moment.lanes {
        if !matches!(lane, Lane::Thread(_, Layer::Frames)) {
            stack_in_rows(slices);
        }
        slices.retain(|slice| slice.row < MAX_ROWS);
        slices.sort_by_key(|slice| (slice.row, slice.start));
    }
    let mut grain = (moment.span.1.saturating_sub(moment.span.0) >> 20).max(1);
    while moment.lanes.values().map(Vec::len).sum::<usize>() > most && grain < i64::MAX {
        moment.lanes.values_mut().for_each(|slices| join_short(slices, grain));
        grain = grain.saturating_add(grain / 2 + 1);
    }
}

/// Each slice takes the first row that is free, so an inner range lies under its outer one.
fn stack_in_rows(slices: &mut [Slice]) {
    slices.sort_by_key(|slice| (slice.start, Reverse(slice.end)));
    let mut ends = [i64::MIN; MAX_ROWS];
    for slice in slices {
        slice.row = ends.iter().position(|&end| end <= slice.start).unwrap_or(MAX_ROWS);
        if let Some(end) = ends.get_mut(slice.row) {
            *end = slice.end;
        }
    }
}

/// No joined slice is longer than `grain`, so any longer gap still shows.
fn join_short(slices: &mut Vec<Slice>, grain: i64) {
    slices.dedup_by(|next, kept| {
        let fits = next.row == kept.row && next.end.saturating_sub(kept.start) <= grain;
        if fits {
            kept.end = kept.end.max(next.end);
            kept.count += next.count;
        }
        fits
    });
}
