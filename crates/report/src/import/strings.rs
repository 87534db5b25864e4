//! The names of a trace, kept in a file, since every one of a hundred million ranges may have its own.
//!
//! While a row waits in the store, its [`Text`]s are places in this file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use warplight_core::tables::Text;

use crate::batch::Name;

/// Names start at multiples of this, so that 32 bits reach 32 GiB.
const UNIT: usize = 8;
/// The size at which a cache starts afresh, and what each entry adds besides its text.
const CACHE_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 64;

pub struct Writer {
    file: BufWriter<File>,
    /// Zero stands for the empty string.
    next: u32,
    known: HashMap<Box<[u8]>, Text>,
    cached_bytes: usize,
}

impl Writer {
    pub fn new(file: File) -> Self {
        Self { file: BufWriter::new(file), next: 1, known: HashMap::default(), cached_bytes: 0 }
    }

    /// The same name gives the same place, unless very many others have come between.
    pub fn add(&mut self, name: &[u8]) -> io::Result<Text> {
        if name.is_empty() {
            return Ok(Text::default());
        }
        if let Some(&known) = self.known.get(name) {
            return Ok(known);
        }
        let (text, size) = (Text(self.next), (4 + name.len()).next_multiple_of(UNIT));
        self.next = self.next.checked_add((size / UNIT) as u32).ok_or(io::ErrorKind::FileTooLarge)?;
        for bytes in [&(name.len() as u32).to_le_bytes(), name, &[0; UNIT][..size - 4 - name.len()]] {
            self.file.write_all(bytes)?;
        }
        self.cached_bytes += name.len() + ENTRY_BYTES;
        if self.cached_bytes > CACHE_BYTES {
            self.known.clear();
            self.cached_bytes = 0;
        }
        self.known.insert(name.into(), text);
        Ok(text)
    }

    pub fn finish(self) -> io::Result<File> {
        Ok(self.file.into_inner()?)
    }
}

/// Serves one `Batcher`, because a [`Name`] remembers its place in that one's batches.
pub struct Reader<'a> {
    file: &'a File,
    known: HashMap<Text, Name>,
    cached_bytes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, known: HashMap::default(), cached_bytes: 0 }
    }

    /// `text` is not the empty string.
    pub fn get(&mut self, text: Text) -> io::Result<&Name> {
        if !self.known.contains_key(&text) {
            let (place, mut length) = (u64::from(text.0 - 1) * UNIT as u64, [0; 4]);
            self.file.read_exact_at(&mut length, place)?;
            let mut name = vec![0; u32::from_le_bytes(length) as usize];
            self.file.read_exact_at(&mut name, place + 4)?;
            self.cached_bytes += name.len() + ENTRY_BYTES;
            if self.cached_bytes > CACHE_BYTES {
                self.known.clear();
                self.cached_bytes = 0;
            }
            self.known.insert(text, Name::new(&String::from_utf8_lossy(&name)));
        }
        Ok(&self.known[&text])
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
