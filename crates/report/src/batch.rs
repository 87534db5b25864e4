//! Collecting the rows of all tables into batches.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::HashMap;
use warplight_core::tables::{Batch, Cells, Row, TABLES, Text, Texts};

use crate::Result;

/// A batch becomes one Parquet row group.
pub(crate) const BATCH_ROWS: usize = 1 << 16;
const BATCH_TEXT_BYTES: usize = 8 << 20;

/// A batch of any table.
pub(crate) trait AnyBatch: Any + Send {
    fn table(&self) -> usize;
    fn rows(&self) -> usize;
    fn texts(&self) -> &Texts;
    fn gather(&self, columns: &mut [Cells]);
}

impl<R: Row> AnyBatch for Batch<R> {
    fn table(&self) -> usize {
        R::INDEX
    }

    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn texts(&self) -> &Texts {
        &self.texts
    }

    fn gather(&self, columns: &mut [Cells]) {
        R::gather(&self.rows, columns);
    }
}

/// A string that many rows use, with its place in the last batch that needed it.
#[derive(Clone, Default)]
pub(crate) struct Name {
    pub text: String,
    found: std::cell::Cell<(u64, Text)>,
}

impl Name {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), found: Default::default() }
    }

    /// Makes it another name, in the room that it has.
    pub fn replace(&mut self, text: &str) {
        self.text.clear();
        self.text.push_str(text);
        self.found.take();
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Adds strings to the batch that a row is being made for.
pub(crate) struct Interner<'a> {
    texts: &'a mut Texts,
    /// By their hashes.
    known: &'a mut HashMap<u64, Text>,
    batch: u64,
}

impl Interner<'_> {
    #[inline]
    pub fn text(&mut self, text: &[u8]) -> Text {
        if text.is_empty() {
            return Text::default();
        }
        let hash = self.known.hasher().hash_one(text);
        let is_same = |known: &str| known.as_bytes() == text || known == String::from_utf8_lossy(text);
        match self.known.entry(hash) {
            Entry::Occupied(known) if is_same(&self.texts[*known.get()]) => *known.get(),
            entry => *entry.insert_entry(self.texts.add(text)).get(),
        }
    }

    #[inline]
    pub fn name(&mut self, name: &Name) -> Text {
        if name.found.get().0 != self.batch {
            name.found.set((self.batch, self.text(name.text.as_bytes())));
        }
        name.found.get().1
    }
}

struct Open {
    batch: Box<dyn AnyBatch>,
    known: HashMap<u64, Text>,
    number: u64,
}

/// Collects rows of all tables, and hands each batch on as it fills.
pub(crate) struct Batcher<'a> {
    open: [Option<Open>; TABLES.len()],
    counts: [u64; TABLES.len()],
    wanted: [bool; TABLES.len()],
    batches: u64,
    sink: &'a mut dyn FnMut(Box<dyn AnyBatch>) -> Result<()>,
}

impl<'a> Batcher<'a> {
    /// Rows of tables that are not `wanted` are only counted.
    pub fn new(
        wanted: impl FnMut(usize) -> bool,
        sink: &'a mut dyn FnMut(Box<dyn AnyBatch>) -> Result<()>,
    ) -> Self {
        Self {
            open: Default::default(),
            counts: Default::default(),
            wanted: std::array::from_fn(wanted),
            batches: 0,
            sink,
        }
    }

    pub fn wants<R: Row>(&self) -> bool {
        self.wanted[R::INDEX]
    }

    #[inline(always)]
    pub fn push<R: Row>(&mut self, make: impl FnOnce(&mut Interner<'_>) -> R) -> Result<()> {
        self.counts[R::INDEX] += 1;
        if !self.wants::<R>() {
            return Ok(());
        }
        let open = self.open[R::INDEX].get_or_insert_with(|| {
            self.batches += 1;
            let room = if self.counts[R::INDEX] > 1 { BATCH_ROWS } else { 0 };
            let batch = Batch::<R> { rows: Vec::with_capacity(room), texts: Texts::default() };
            Open { batch: Box::new(batch), known: HashMap::default(), number: self.batches }
        });
        let batch: &mut Batch<R> =
            (&mut *open.batch as &mut dyn Any).downcast_mut().expect("a slot holds its own table");
        let row = make(&mut Interner { texts: &mut batch.texts, known: &mut open.known, batch: open.number });
        batch.rows.push(row);
        if batch.rows.len() == BATCH_ROWS || batch.texts.bytes() > BATCH_TEXT_BYTES {
            self.hand_on(R::INDEX)?;
        }
        Ok(())
    }

    /// Hands on the rest, and gives each table's count of rows.
    pub fn finish(mut self) -> Result<[u64; TABLES.len()]> {
        (0..TABLES.len()).try_for_each(|table| self.hand_on(table))?;
        Ok(self.counts)
    }

    fn hand_on(&mut self, table: usize) -> Result<()> {
        self.open[table].take().map_or(Ok(()), |open| (self.sink)(open.batch))
    }
}
