//! An import's rows in the sorter, with a partition for each owner and table.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::marker::PhantomData;

use warplight_core::tables::{Row, TABLES, encoding};

use crate::sorter::{Key, Merge, Sorted, Sorter};

/// A group of rows that all belong to one process.
pub type Owner = u32;

fn partition<R: Row>(owner: Owner) -> u32 {
    owner * TABLES.len() as u32 + R::INDEX as u32
}

pub struct RowSorter {
    sorter: Sorter,
    body: Vec<u8>,
}

impl RowSorter {
    pub fn new(file: File) -> Self {
        Self { sorter: Sorter::new(file), body: Vec::new() }
    }

    /// The row's own start and duration stay zero, and are given back beside it.
    pub fn push<R: Row>(&mut self, owner: Owner, start_ns: i64, duration_ns: i64, row: R) -> io::Result<()> {
        self.body.clear();
        encoding::encode(row, &mut self.body);
        let key = Key { start_ns, duration_ns: Reverse(duration_ns), ..Key::default() };
        self.sorter.push(partition::<R>(owner), key, &self.body)
    }

    pub fn finish(self) -> io::Result<Sorted> {
        self.sorter.finish()
    }
}

/// The rows of one table that some owners have, in order.
pub struct SortedRows<'a, R>(Merge<'a>, PhantomData<R>);

impl<'a, R: Row> SortedRows<'a, R> {
    pub fn of(sorted: &'a Sorted, owners: &[Owner]) -> io::Result<Self> {
        Ok(Self(sorted.merge(owners.iter().copied().map(partition::<R>))?, PhantomData))
    }

    /// The next start, duration and row.
    pub fn take(&mut self) -> io::Result<Option<(i64, i64, R)>> {
        let next = self.0.next_if(|_| true)?;
        Ok(next.map(|(key, body)| (key.start_ns, key.duration_ns.0, encoding::decode(body))))
    }
}
