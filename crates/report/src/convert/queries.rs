//! Telling waits from queries. Asking whether an event or a stream has finished leaves the same record
//! as waiting for it, and only the API call with that correlation id says which it was.

use std::collections::VecDeque;

use foldhash::HashSet;
use warplight_core::tables::Synchronization;
use warplight_core::tables::labels::Wait;

/// A record and its call are written one after the other, but may be delivered in either order, and many
/// buffers apart. So this many records wait for their calls, and this many queries for their records.
const MAX_UNDECIDED: usize = 1 << 14;
const MAX_QUERIES: usize = 1 << 19;
const QUERY_CALLS: [&str; 4] = ["cuEventQuery", "cuStreamQuery", "cudaEventQuery", "cudaStreamQuery"];

pub fn is_query(call: &str) -> bool {
    QUERY_CALLS.iter().any(|query| call.starts_with(query))
}

#[derive(Default)]
pub struct Queries {
    correlations: HashSet<u32>,
    oldest_first: VecDeque<u32>,
    undecided: VecDeque<(Wait, Synchronization)>,
}

impl Queries {
    pub fn add_call(&mut self, correlation: u32) {
        if self.correlations.insert(correlation) {
            self.oldest_first.push_back(correlation);
        }
        self.undecided.pop_back_if(|(_, row)| row.correlation == correlation);
        if self.oldest_first.len() > MAX_QUERIES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.correlations.remove(&oldest);
        }
    }

    /// Holds a record back, and may give an earlier one that has proved to be a wait.
    pub fn add_record(&mut self, kind: Wait, row: Synchronization) -> Option<(Wait, Synchronization)> {
        if self.correlations.contains(&row.correlation) {
            return None;
        }
        self.undecided.push_back((kind, row));
        if self.undecided.len() <= MAX_UNDECIDED {
            return None;
        }
        self.undecided.pop_front().filter(|(_, row)| !self.correlations.contains(&row.correlation))
    }

    /// The waits among the records that are still held back.
    pub fn finish(self) -> impl Iterator<Item = (Wait, Synchronization)> {
        self.undecided.into_iter().filter(move |(_, row)| !self.correlations.contains(&row.correlation))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_finds_its_call_across_many_buffers_of_other_queries() {
        let record = |correlation| Synchronization { correlation, ..Synchronization::default() };
        let mut queries = Queries::default();
        queries.add_call(1);
        let mut waits = Vec::from_iter(queries.add_record(Wait::Event, record(2)));
        waits.extend(queries.add_record(Wait::Event, record(3)));
        for correlation in 10..200_000 {
            waits.extend(queries.add_record(Wait::Event, record(correlation)));
            queries.add_call(correlation);
        }
        waits.extend(queries.add_record(Wait::Event, record(1)));
        queries.add_call(2);
        waits.extend(queries.finish());
        assert_eq!(waits.iter().map(|(_, row)| row.correlation).collect::<Vec<_>>(), [3]);
    }
}
