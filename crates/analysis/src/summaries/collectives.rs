//! `collective_sum`: communication by operation, group and size, with the bandwidth that it reached.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use warplight_core::collectives::Kind;
use warplight_report::{Report, Result};

use crate::collectives::{participants, transfer_times};
use crate::table::{Cell, Table, TimeUnit};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub operation: Rc<str>,
    pub group: Rc<str>,
    pub bytes: Option<i64>,
    pub ranks: Option<u32>,
}

/// Over all ranks.
#[derive(Default)]
pub struct Tally {
    pub time: i128,
    pub count: u64,
    /// Of the kernels that were matched with other ranks': their count, their transfer and their waiting.
    matched: u64,
    transfer: i128,
    wait: i128,
}

pub struct CollectiveRow {
    pub key: Key,
    pub tally: Tally,
}

impl CollectiveRow {
    /// In bytes a nanosecond, which is GB/s.
    pub fn algorithm_bandwidth(&self) -> Option<f64> {
        let Tally { time, count, matched, transfer, .. } = self.tally;
        let (count, time) = if matched > 0 { (matched, transfer) } else { (count, time) };
        self.key.bytes.filter(|_| time > 0).map(|bytes| bytes as f64 * count as f64 / time as f64)
    }

    pub fn bus_bandwidth(&self) -> Option<f64> {
        Some(self.algorithm_bandwidth()? * Kind::named(&self.key.operation)?.bus_factor(self.key.ranks)?)
    }

    pub fn wait(&self) -> Option<i128> {
        (self.tally.matched > 0).then_some(self.tally.wait)
    }
}

/// Longest first.
pub fn rows(reports: &[Report]) -> Result<Vec<CollectiveRow>> {
    let participants = participants(reports)?;
    let mut tallies: BTreeMap<Key, Tally> = BTreeMap::new();
    for (participant, transfers) in participants.iter().zip(transfer_times(&participants)) {
        for (kernel, transfer) in participant.kernels.iter().zip(transfers) {
            let details = &kernel.details;
            let key = Key {
                operation: kernel.operation.clone(),
                group: details.group.clone(),
                bytes: details.bytes(),
                ranks: details.ranks,
            };
            let tally = tallies.entry(key).or_default();
            tally.time += i128::from(kernel.duration_ns);
            tally.count += 1;
            if let Some(transfer) = transfer {
                tally.matched += 1;
                tally.transfer += i128::from(transfer);
                tally.wait += i128::from(kernel.duration_ns) - i128::from(transfer);
            }
        }
    }
    let mut rows: Vec<CollectiveRow> =
        tallies.into_iter().map(|(key, tally)| CollectiveRow { key, tally }).collect();
    rows.sort_by_key(|row| Reverse(row.tally.time));
    Ok(rows)
}

pub fn table(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let rows = rows(reports)?;
    let whole = rows.iter().map(|row| row.tally.time).sum();
    let headings = "Time (%),Total Time ({}),Instances,Bytes,Ranks,Alg BW (GB/s),Bus BW (GB/s),Wait Time ({}),Group,Operation";
    Ok(Table::new(headings, unit.symbol(), rows, move |row| {
        let CollectiveRow { key, tally } = row;
        vec![
            Cell::share(tally.time, whole),
            unit.whole(tally.time),
            Cell::Integer(tally.count.into()),
            key.bytes.map_or(Cell::Empty, |bytes| Cell::Integer(bytes.into())),
            key.ranks.map_or(Cell::Empty, Cell::Id),
            Cell::figure(row.algorithm_bandwidth()),
            Cell::figure(row.bus_bandwidth()),
            row.wait().map_or(Cell::Empty, |wait| unit.whole(wait)),
            Cell::text(&key.group),
            Cell::text(&key.operation),
        ]
    }))
}
