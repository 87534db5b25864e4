//! Running a query on a second thread, while the first makes rows of its cells.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::{io, thread};

use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::{Null, ValueRef};

/// An aggregate function. SQLite gives it cells faster than it gives them as rows of a result.
pub const GATHER: &str = "gather_rows";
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

/// Gives `take` the batches of a query that passes its columns to [`GATHER`]. Texts are cut to `longest` bytes.
/// `take` may stop early.
pub fn with_batches<T>(
    connection: &mut Connection,
    query: &str,
    longest: usize,
    take: impl FnOnce(mpsc::IntoIter<rusqlite::Result<Batch>>) -> T,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::sync_channel(4);
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            let sender = Arc::new(sender);
            let gather = Gather { sender: Arc::downgrade(&sender), longest };
            let outcome = connection
                .create_aggregate_function(GATHER, -1, FunctionFlags::SQLITE_DIRECTONLY, gather)
                .and_then(|()| connection.query_row(query, [], |_| Ok(())));
            if let Err(error) = outcome {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(take(receiver.into_iter()))
    })
}

struct Gather {
    /// Weak, since SQLite keeps the function after the query, and the batches end when the sender goes.
    sender: Weak<SyncSender<rusqlite::Result<Batch>>>,
    longest: usize,
}

impl Gather {
    fn send(&self, batch: Batch) -> rusqlite::Result<()> {
        let sent = self.sender.upgrade().and_then(|sender| sender.send(Ok(batch)).ok());
        sent.ok_or_else(|| rusqlite::Error::UserFunctionError("no more rows are wanted".into()))
    }
}

impl Aggregate<Batch, Null> for Gather {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<Batch> {
        Ok(Batch::default())
    }

    fn step(&self, row: &mut Context<'_>, batch: &mut Batch) -> rusqlite::Result<()> {
        for column in 0..row.len() {
            batch.push(row.get_raw(column), self.longest);
        }
        if batch.cells.len() < BATCH_CELLS && batch.bytes.len() < BATCH_TEXT_BYTES {
            return Ok(());
        }
        let next = Batch {
            cells: Vec::with_capacity(batch.cells.len()),
            bytes: Vec::with_capacity(batch.bytes.len()),
        };
        self.send(std::mem::replace(batch, next))
    }

    fn finalize(&self, _: &mut Context<'_>, batch: Option<Batch>) -> rusqlite::Result<Null> {
        self.send(batch.unwrap_or_default()).map(|()| Null)
    }
}
