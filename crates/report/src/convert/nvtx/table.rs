//! The ranges that were open when a log was left or read, less those that turn up in its records.

use foldhash::HashMap;
use warplight_log::open_ranges::OpenRange;
use warplight_log::records::{Place, WholeRange};

/// When a range began, its id, its thread, its place, and the edges before it if it began outside a window.
type Key = (u64, u64, u32, u32, Option<u32>);

#[derive(Default)]
pub struct OpenRangeTable(HashMap<Key, OpenRange>);

impl OpenRangeTable {
    pub fn new(ranges: &[OpenRange]) -> Self {
        Self(ranges.iter().map(|open| (key(&open.range, open.place), open.clone())).collect())
    }

    #[inline]
    pub fn remove(&mut self, range: &WholeRange, place: Place) {
        if !self.0.is_empty() {
            self.0.remove(&key(range, place));
        }
    }

    /// The ticks at which the latest of those that began inside a window did.
    pub fn latest_ticks(&self) -> Option<u64> {
        self.0.values().filter(|open| open.range.edges % 2 == 1).map(|open| open.range.began).max()
    }

    pub fn into_ranges(self) -> Vec<OpenRange> {
        let mut ranges: Vec<OpenRange> = self.0.into_values().collect();
        ranges
            .sort_unstable_by_key(|open| (open.range.thread, open.place.domain(), open.depth, open.range.id));
        ranges
    }
}

#[inline]
fn key(range: &WholeRange, place: Place) -> Key {
    // Outside a window times may be coarse, and alone would not tell two ranges apart.
    let edges = range.edges & !WholeRange::UNFINISHED;
    (range.began, range.id, range.thread, place.0, edges.is_multiple_of(2).then_some(edges))
}
