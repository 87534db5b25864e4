//! The names of a trace, kept in a file, since every one of a hundred million ranges may have its own.
//!
//! While a row waits in the store, its [`Text`]s are places in this file.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use warplight_core::tables::Text;

use crate::batch::Name;

/// Names start at multiples of this, so that 32 bits reach 32 GiB.
const UNIT: usize = 8;
/// The size at which a cache starts afresh.
const CACHE_BYTES: usize = 16 << 20;
/// So few that the writer's table of them stays in the processor's cache.
const CACHED_NAMES: usize = 1 << 15;
/// Names that were written together are mostly read together.
const BLOCK_BYTES: usize = 16 << 10;
const CACHED_BLOCKS: usize = 256;

pub struct Writer {
    file: BufWriter<File>,
    /// Zero stands for the empty string.
    next: u32,
    /// By hash, a name's place in the file and in `cached`.
    known: HashMap<u64, (Text, Range<u32>)>,
    cached: Vec<u8>,
}

impl Writer {
    pub fn new(file: File) -> Self {
        Self {
            file: BufWriter::with_capacity(1 << 16, file),
            next: 1,
            known: HashMap::default(),
            cached: Vec::new(),
        }
    }

    /// `name` is not empty. The same name gives the same place, unless very many others have come between.
    pub fn add(&mut self, name: &[u8]) -> io::Result<Text> {
        let hash = self.known.hasher().hash_one(name);
        if let Some((known, place)) = self.known.get(&hash)
            && self.cached[place.start as usize..place.end as usize] == *name
        {
            return Ok(*known);
        }
        let (text, size) = (Text(self.next), (4 + name.len()).next_multiple_of(UNIT));
        self.next = self.next.checked_add((size / UNIT) as u32).ok_or(io::ErrorKind::FileTooLarge)?;
        for bytes in [&(name.len() as u32).to_le_bytes(), name, &[0; UNIT][..size - 4 - name.len()]] {
            self.file.write_all(bytes)?;
        }
        if self.cached.len() > CACHE_BYTES || self.known.len() == CACHED_NAMES {
            self.known.clear();
            self.cached.clear();
        }
        let start = self.cached.len() as u32;
        self.cached.extend_from_slice(name);
        self.known.insert(hash, (text, start..self.cached.len() as u32));
        Ok(text)
    }

    pub fn finish(self) -> io::Result<File> {
        Ok(self.file.into_inner()?)
    }
}

/// Serves one `Batcher`, because a [`Name`] remembers its place in that one's batches.
pub struct Reader<'a> {
    file: &'a File,
    /// A name or a block has one slot that it can be in, by its number.
    names: Vec<(Text, Name)>,
    blocks: Vec<(u64, Vec<u8>)>,
    cached_bytes: usize,
    bytes: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a File) -> Self {
        Self {
            file,
            names: Vec::new(),
            blocks: vec![Default::default(); CACHED_BLOCKS],
            cached_bytes: 0,
            bytes: Vec::new(),
        }
    }

    /// `text` is not the empty string.
    #[inline]
    pub fn get(&mut self, text: Text) -> io::Result<&Name> {
        let slot = text.0 as usize % CACHED_NAMES;
        if self.names.get(slot).is_none_or(|(known, _)| *known != text) {
            self.load(text, slot)?;
        }
        Ok(&self.names[slot].1)
    }

    fn load(&mut self, text: Text, slot: usize) -> io::Result<()> {
        let place = u64::from(text.0 - 1) * UNIT as u64;
        self.read(place, 4)?;
        let length = u32::from_le_bytes([0, 1, 2, 3].map(|byte| self.bytes[byte]));
        self.read(place + 4, length as usize)?;
        if self.cached_bytes > CACHE_BYTES {
            self.names.clear();
            self.cached_bytes = 0;
        }
        self.names.resize_with(self.names.len().max(slot + 1), Default::default);
        let (known, name) = &mut self.names[slot];
        self.cached_bytes -= name.text.capacity();
        name.replace(&String::from_utf8_lossy(&self.bytes));
        self.cached_bytes += name.text.capacity();
        *known = text;
        Ok(())
    }

    /// Fills `bytes`.
    fn read(&mut self, from: u64, length: usize) -> io::Result<()> {
        self.bytes.clear();
        while self.bytes.len() < length {
            let place = from + self.bytes.len() as u64;
            let (number, offset) = (place / BLOCK_BYTES as u64, place as usize % BLOCK_BYTES);
            let (known, block) = &mut self.blocks[number as usize % CACHED_BLOCKS];
            if *known != number || block.len() <= offset {
                block.resize(BLOCK_BYTES, 0);
                let count = self.file.read_at(block, number * BLOCK_BYTES as u64)?;
                block.truncate(count);
                *known = number;
            }
            let rest =
                block.get(offset..).filter(|rest| !rest.is_empty()).ok_or(io::ErrorKind::UnexpectedEof)?;
            self.bytes.extend_from_slice(&rest[..rest.len().min(length - self.bytes.len())]);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warplight_core::tables::{Batch, Overhead};

    use super::*;
    use crate::batch::{AnyBatch, Batcher};

    #[test]
    fn names_come_back_after_the_caches_have_overflowed() {
        let names: Vec<String> = (0..40).map(|n| format!("{n}{}", "x".repeat(900_000 + n))).collect();
        let mut writer = Writer::new(tempfile::tempfile().unwrap());
        let texts: Vec<Text> = names.iter().map(|name| writer.add(name.as_bytes()).unwrap()).collect();
        let (file, mut found) = (writer.finish().unwrap(), Vec::new());
        let mut sink = |batch: Box<dyn AnyBatch>| {
            let batch: &Batch<Overhead> = (&*batch as &dyn std::any::Any).downcast_ref().unwrap();
            found.extend(batch.rows.iter().map(|row| batch.texts[row.name].to_owned()));
            Ok(())
        };
        let (mut reader, mut rows) = (Reader::new(&file), Batcher::new(|_| true, &mut sink));
        for text in texts {
            rows.push(|texts| Overhead {
                name: texts.name(reader.get(text).unwrap()),
                ..Overhead::default()
            })
            .unwrap();
        }
        rows.finish().unwrap();
        assert!(found == names);
    }
}
