//! The writer's side of the [table of open ranges](crate::open_ranges).

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::{Disk, Log};
use crate::descriptor::Descriptor;
use crate::format::{CHUNK_HEAD_WORDS, ChunkHead, Status, TABLE_STREAM};
use crate::open_ranges::{PREVIOUS_WORD, SLOT_WORDS, Slot, steady_copy};
use crate::ring::Medium;
use crate::word::copy_of;
use crate::{Mapping, Undisturbed};

#[derive(Default)]
pub(super) struct Table(Vec<TableChunk>);

struct TableChunk {
    memory: &'static Mapping,
    offset: u64,
    /// In an unmapped log, what the file holds.
    written: Vec<u64>,
}

impl Log {
    /// More slots for open ranges. There are none on a full disk.
    pub fn new_slots(&self) -> impl Iterator<Item = Slot<'static>> + use<> {
        let _undisturbed = Undisturbed::begin();
        let mut words = &[][..];
        if self.takes_chunks() {
            match self.add_table_chunk(&mut self.disk()) {
                Ok(memory) => words = memory.words(),
                Err(error) => self.stop(&error),
            }
        }
        words.as_chunks::<SLOT_WORDS>().0.iter().skip(1).map(Slot)
    }

    fn add_table_chunk(&self, disk: &mut Disk) -> io::Result<&'static Mapping> {
        let count = disk.table.0.len();
        let bytes = (self.page << (count / 4).min(4)).min(self.share_of_one(1)).next_multiple_of(self.page);
        let head = ChunkHead { bytes, stream: TABLE_STREAM, sequence: count as u32 };
        let (memory, offset) = self.claim(disk, head, self.page)?;

        // Reused space still holds old records, which could pass for ranges.
        let previous = self.get(Status::LastTableChunk);
        let mut first = vec![0; memory.words().len()];
        first[..CHUNK_HEAD_WORDS].copy_from_slice(&copy_of(&memory.words()[..CHUNK_HEAD_WORDS]));
        first[PREVIOUS_WORD] = previous;
        disk.descriptor.file()?.write_words(offset, &first)?;

        let memory = &*Box::leak(Box::new(memory));
        memory.words()[PREVIOUS_WORD].store(previous, Relaxed);
        disk.table.0.push(TableChunk {
            memory,
            offset,
            written: if self.mapped { Vec::new() } else { first },
        });
        self.set(Status::LastTableChunk, offset);
        Ok(memory)
    }
}

impl Table {
    /// Take this before writing out the other chunks and write it after them. A range that ends meanwhile
    /// is then in both, and never in neither.
    pub fn copy(&self) -> Vec<Vec<u64>> {
        self.0.iter().map(|chunk| steady_copy(chunk.memory.words())).collect()
    }

    pub fn write(&mut self, descriptor: &mut Descriptor, copy: Vec<Vec<u64>>) -> io::Result<()> {
        for (chunk, words) in self.0.iter_mut().zip(copy) {
            if chunk.written != words {
                descriptor.file()?.write_words(chunk.offset, &words)?;
                chunk.written = words;
            }
        }
        Ok(())
    }
}
