//! Stepping through a query on a second thread, while the first makes rows of its cells.

use std::sync::mpsc::{self, SyncSender};
use std::{io, thread};

use rusqlite::Connection;
use rusqlite::types::ValueRef;

const BATCH_CELLS: usize = 1 << 14;
const BATCH_TEXT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    /// Where it lies in the batch's bytes.
    Bytes(u32, u32),
}

/// The cells of some whole rows.
#[derive(Default)]
pub struct Batch {
    cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Batch {
    pub fn cells(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub fn get(&self, place: usize) -> ValueRef<'_> {
        match self.cells[place] {
            Cell::Null => ValueRef::Null,
            Cell::Integer(number) => ValueRef::Integer(number),
            Cell::Real(number) => ValueRef::Real(number),
            Cell::Bytes(start, end) => ValueRef::Text(&self.bytes[start as usize..end as usize]),
        }
    }

    #[inline]
    fn push(&mut self, value: ValueRef<'_>, longest: usize) {
        self.cells.push(match value {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(number) => Cell::Integer(number),
            ValueRef::Real(number) => Cell::Real(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                let start = self.bytes.len() as u32;
                self.bytes.extend_from_slice(&bytes[..bytes.len().min(longest)]);
                Cell::Bytes(start, self.bytes.len() as u32)
            }
        });
    }
}

/// Gives `take` the query's batches, in which texts are cut to `longest` bytes. It may stop early.
pub fn with_batches<T>(
    connection: &mut Connection,
    query: &str,
    longest: usize,
    take: impl FnOnce(mpsc::IntoIter<rusqlite::Result<Batch>>) -> T,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::sync_channel(4);
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            if let Err(error) = step(connection, query, longest, &sender) {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(take(receiver.into_iter()))
    })
}

fn step(
    connection: &Connection,
    query: &str,
    longest: usize,
    sender: &SyncSender<rusqlite::Result<Batch>>,
) -> rusqlite::Result<()> {
    let mut statement = connection.prepare(query)?;
    let (columns, mut batch) = (statement.column_count(), Batch::default());
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        for column in 0..columns {
            batch.push(row.get_ref(column)?, longest);
        }
        if batch.cells.len() >= BATCH_CELLS || batch.bytes.len() >= BATCH_TEXT_BYTES {
            let next = Batch {
                cells: Vec::with_capacity(batch.cells.len()),
                bytes: Vec::with_capacity(batch.bytes.len()),
            };
            if sender.send(Ok(std::mem::replace(&mut batch, next))).is_err() {
                return Ok(());
            }
        }
    }
    let _ = sender.send(Ok(batch));
    Ok(())
}
