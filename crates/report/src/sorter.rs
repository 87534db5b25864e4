//! An external sort of events, for importers and exporters: by start, and the longer first, so that a range
//! comes before those inside it.
//!
//! Events gather in memory and are spilled in order, as one run for each partition. A run is a row of blocks.
//! A block is its size on disk, its size in memory, and records, each of them varints and then a body.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use warplight_core::tables::encoding::{put_varint, take_varint};
use zstd::bulk::Decompressor;

use crate::threads::Task;

const BLOCK_BYTES: usize = 32 << 10;
/// Runs grow from the first size to the second, so that little is left to sort when the events end.
const FIRST_RUN_BYTES: usize = 1 << 20;
const RUN_BYTES: usize = 24 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub group: u32,
    pub start_ns: i64,
    pub duration_ns: Reverse<i64>,
    /// Orders events whose times are equal. If it is equal too, they keep the order in which they came.
    pub rank: u32,
}

/// It has the key's fields and not the key, which makes it a fifth smaller.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    partition: u32,
    group: u32,
    start_ns: i64,
    duration_ns: Reverse<i64>,
    rank: u32,
    /// Where its body begins, with the body's length first.
    offset: u32,
}

pub struct Sorter {
    run_bytes: usize,
    gathered: Gathered,
    /// Sorts and writes the events before those, and gives their room back.
    spilling: Option<Task<io::Result<(Sorted, Gathered)>>>,
}

#[derive(Default)]
struct Gathered {
    entries: Vec<Entry>,
    bodies: Vec<u8>,
}

/// The runs on disk.
pub struct Sorted {
    file: File,
    length: u64,
    /// By partition.
    runs: HashMap<u32, Vec<Range<u64>>>,
}

impl Sorter {
    pub fn new(file: File) -> Self {
        let sorted = Sorted { file, length: 0, runs: HashMap::default() };
        Self {
            run_bytes: FIRST_RUN_BYTES,
            gathered: Gathered::default(),
            spilling: Some(Task::done(Ok((sorted, Gathered::default())))),
        }
    }

    /// Each partition can be read back without the others.
    #[inline]
    pub fn push(&mut self, partition: u32, key: Key, body: &[u8]) -> io::Result<()> {
        let Key { group, start_ns, duration_ns, rank } = key;
        let Gathered { entries, bodies } = &mut self.gathered;
        entries.push(Entry { partition, group, start_ns, duration_ns, rank, offset: bodies.len() as u32 });
        put_varint(body.len() as u128, bodies);
        bodies.extend_from_slice(body);
        if size_of_val(&entries[..]) + bodies.len() > self.run_bytes {
            self.spill()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        let (mut sorted, _) = self.last_spill()?;
        self.gathered.spill(&mut sorted)?;
        Ok(sorted)
    }

    fn last_spill(&mut self) -> io::Result<(Sorted, Gathered)> {
        self.spilling
            .take()
            .ok_or_else(|| io::Error::other("a temporary file could not be written"))?
            .result()
    }

    fn spill(&mut self) -> io::Result<()> {
        let (mut sorted, empty) = self.last_spill()?;
        self.run_bytes = (self.run_bytes + self.run_bytes / 4).min(RUN_BYTES);
        let mut full = std::mem::replace(&mut self.gathered, empty);
        self.spilling = Some(Task::start(move || full.spill(&mut sorted).map(|()| (sorted, full))));
        Ok(())
    }
}

impl Gathered {
    fn spill(&mut self, sorted: &mut Sorted) -> io::Result<()> {
        // A partition's events mostly come in order, and sorting them apart notices that.
        self.entries.sort_by_key(|entry| entry.partition);
        self.entries.chunk_by_mut(|a, b| a.partition == b.partition).for_each(<[Entry]>::sort_unstable);
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        let mut block = Vec::new();
        for run in self.entries.chunk_by(|a, b| a.partition == b.partition) {
            let from = sorted.length;
            let mut previous_start = 0;
            for (index, entry) in run.iter().enumerate() {
                put_varint(entry.group.into(), &mut block);
                put_varint(entry.start_ns.wrapping_sub(previous_start).cast_unsigned().into(), &mut block);
                put_varint(entry.duration_ns.0.cast_unsigned().into(), &mut block);
                // Most ranks are either small or near the top.
                put_varint(entry.rank.wrapping_add(2).into(), &mut block);
                let mut body = &self.bodies[entry.offset as usize..];
                let length = take_varint(&mut body);
                put_varint(length, &mut block);
                block.extend_from_slice(&body[..length as usize]);
                previous_start = entry.start_ns;
                if block.len() >= BLOCK_BYTES || index + 1 == run.len() {
                    sorted.append(&compressor.compress(&block)?, block.len())?;
                    block.clear();
                }
            }
            sorted.runs.entry(run[0].partition).or_default().push(from..sorted.length);
        }
        self.entries.clear();
        self.bodies.clear();
        Ok(())
    }
}

impl Sorted {
    fn append(&mut self, stored: &[u8], bytes_in_memory: usize) -> io::Result<()> {
        let sizes = [stored.len(), bytes_in_memory].map(|size| (size as u32).to_le_bytes());
        let block = [sizes.as_flattened(), stored].concat();
        self.length += block.len() as u64;
        self.file.write_all(&block)
    }

    /// Reads the first of these blocks, and leaves the rest.
    fn take_block(
        &self,
        blocks: &mut Range<u64>,
        block: &mut Vec<u8>,
        unpacker: &mut Decompressor<'_>,
    ) -> io::Result<()> {
        let mut sizes = [[0; 4]; 2];
        self.file.read_exact_at(sizes.as_flattened_mut(), blocks.start)?;
        blocks.start += size_of_val(&sizes) as u64;
        let [on_disk, in_memory] = sizes.map(|size| u32::from_le_bytes(size) as usize);
        block.resize(on_disk, 0);
        self.file.read_exact_at(block, blocks.start)?;
        blocks.start += on_disk as u64;
        *block = unpacker.decompress(block, in_memory)?;
        Ok(())
    }

    /// The events of these partitions, in one order.
    pub fn merge(&self, partitions: impl IntoIterator<Item = u32>) -> io::Result<Merge<'_>> {
        let mut merge = Merge {
            sorted: self,
            unpacker: Decompressor::new()?,
            cursors: Vec::new(),
            heads: BinaryHeap::new(),
            is_head_given: false,
        };
        for blocks in partitions.into_iter().filter_map(|partition| self.runs.get(&partition)).flatten() {
            let mut cursor = Cursor { blocks: blocks.clone(), block: Vec::new(), body: 0..0, start_ns: 0 };
            if let Some(key) = cursor.step(self, &mut merge.unpacker)? {
                merge.heads.push(Reverse((key, merge.cursors.len())));
            }
            merge.cursors.push(cursor);
        }
        Ok(merge)
    }
}

pub struct Merge<'a> {
    sorted: &'a Sorted,
    unpacker: Decompressor<'static>,
    cursors: Vec<Cursor>,
    /// The next key of each run, with the run's cursor.
    heads: BinaryHeap<Reverse<(Key, usize)>>,
    /// The first head's body is lent out, so its cursor moves on only at the next call.
    is_head_given: bool,
}

impl Merge<'_> {
    /// The next event, if `wanted` accepts it.
    #[inline]
    pub fn next_if(&mut self, wanted: impl FnOnce(&Key) -> bool) -> io::Result<Option<(Key, &[u8])>> {
        if std::mem::take(&mut self.is_head_given)
            && let Some(mut head) = self.heads.peek_mut()
        {
            let Reverse((key, run)) = &mut *head;
            match self.cursors[*run].step(self.sorted, &mut self.unpacker)? {
                Some(next) => *key = next,
                None => drop(PeekMut::pop(head)),
            }
        }
        match self.heads.peek() {
            Some(&Reverse((key, run))) if wanted(&key) => {
                self.is_head_given = true;
                let cursor = &self.cursors[run];
                Ok(Some((key, &cursor.block[cursor.body.clone()])))
            }
            _ => Ok(None),
        }
    }
}

struct Cursor {
    /// What is left of the run in the file.
    blocks: Range<u64>,
    block: Vec<u8>,
    /// The body and the start of the record that it is at.
    body: Range<usize>,
    start_ns: i64,
}

impl Cursor {
    #[inline]
    fn step(&mut self, sorted: &Sorted, unpacker: &mut Decompressor<'_>) -> io::Result<Option<Key>> {
        if self.body.end == self.block.len() {
            if self.blocks.is_empty() {
                return Ok(None);
            }
            sorted.take_block(&mut self.blocks, &mut self.block, unpacker)?;
            self.body = 0..0;
        }
        let mut bytes = &self.block[self.body.end..];
        let group = take_varint(&mut bytes) as u32;
        self.start_ns = self.start_ns.wrapping_add(take_varint(&mut bytes) as i64);
        let duration_ns = Reverse(take_varint(&mut bytes) as i64);
        let rank = (take_varint(&mut bytes) as u32).wrapping_sub(2);
        let length = take_varint(&mut bytes) as usize;
        let from = self.block.len() - bytes.len();
        self.body = from..from + length;
        Ok(Some(Key { group, start_ns: self.start_ns, duration_ns, rank }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn events_come_back_whole_and_in_order_however_often_they_were_spilled(
            events in prop::collection::vec(
                (0..3_u32, 0..3_u32, prop_oneof![-3..3_i64, any::<i64>()], 0..3_i64, prop_oneof![0..2_u32, any::<u32>()], any::<Vec<u8>>()),
                0..3000,
            ),
            run_bytes in prop_oneof![500..20_000_usize, Just(RUN_BYTES)],

        ) {

            let mut sorter = Sorter { run_bytes, ..Sorter::new(tempfile::tempfile()?) };
            let mut expected = Vec::new();
            for (partition, group, start_ns, duration, rank, body) in events {
                let key = Key { group, start_ns, duration_ns: Reverse(duration), rank };
                sorter.push(partition, key, &body)?;
                if partition == 1 {
                    expected.push((key, body));
                }
            }
            let sorted = sorter.finish()?;
            let mut merge = sorted.merge([1])?;
            let mut found = Vec::new();
            for group in 0..3 {
                while let Some((key, body)) = merge.next_if(|key| key.group == group)? {
                    found.push((key, body.to_vec()));
                }
            }
            expected.sort_by_key(|(key, _)| *key);
            prop_assert_eq!(found, expected);
        }
    }
}
