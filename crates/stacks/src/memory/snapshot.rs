//! A copy of the pieces of memory that a walk is expected to need, taken in one system call.

use std::ops::Range;

use foldhash::HashMap;

use super::{Memory, Remote};

const BLOCK: u64 = 512;
/// No more blocks than this are copied ahead. It is the most stretches that the kernel takes at once.
const MAX_AHEAD: usize = 1024;

pub struct Snapshot {
    remote: Remote,
    /// By a block's number, where it is in `bytes` and whether it has been read.
    places: HashMap<u64, (usize, bool)>,
    bytes: Vec<u8>,
    frame_blocks: Vec<u64>,
}

impl Snapshot {
    /// `blocks` is what [`Snapshot::used_blocks`] gave for a similar walk.
    pub fn take(remote: Remote, blocks: &[u64]) -> Self {
        let blocks = &blocks[..blocks.len().min(MAX_AHEAD)];
        let runs = blocks.chunk_by(|a, b| a + 1 == *b);
        let stretches: Vec<Range<u64>> =
            runs.map(|run| run[0] * BLOCK..(run[run.len() - 1] + 1) * BLOCK).collect();
        let mut bytes = vec![0; blocks.len() * BLOCK as usize];
        let copied = if blocks.is_empty() { 0 } else { remote.copy(&stretches, &mut bytes).unwrap_or(0) };
        let starts = (0..copied / BLOCK as usize).map(|index| (index * BLOCK as usize, false));
        Self { remote, places: blocks.iter().copied().zip(starts).collect(), bytes, frame_blocks: Vec::new() }
    }

    /// In order.
    pub fn used_blocks(&self) -> Vec<u64> {
        let used = self.places.iter().filter(|(_, (_, is_used))| *is_used);
        let mut blocks: Vec<u64> = used.map(|(block, _)| *block).collect();
        blocks.sort_unstable();
        blocks
    }

    /// Those that held frames, in order.
    pub fn take_frame_blocks(&mut self) -> Vec<u64> {
        let mut blocks = std::mem::take(&mut self.frame_blocks);
        blocks.retain(|block| self.places.contains_key(block));
        blocks.sort_unstable();
        blocks.dedup();
        blocks
    }

    /// Takes the contents of a later copy of some of its blocks.
    pub fn update(&mut self, later: &Self) {
        for (block, &(from, _)) in &later.places {
            if let Some(&(to, _)) = self.places.get(block) {
                self.bytes[to..][..BLOCK as usize].copy_from_slice(&later.bytes[from..][..BLOCK as usize]);
            }
        }
    }

    #[inline]
    fn place_of(&mut self, block: u64) -> Option<usize> {
        if let Some((place, is_used)) = self.places.get_mut(&block) {
            *is_used = true;
            return Some(*place);
        }
        let copy: [u8; BLOCK as usize] = self.remote.bytes(block.checked_mul(BLOCK)?, 0)?;
        let place = self.bytes.len();
        self.bytes.extend_from_slice(&copy);
        self.places.insert(block, (place, true));

        Some(place)
    }
}

impl Memory for Snapshot {
    #[inline]
    fn note_frame(&mut self, address: u64, bytes: u32) {
        self.frame_blocks.extend(address / BLOCK..=address.saturating_add(bytes.into()) / BLOCK);
    }

    #[inline]
    fn read(&mut self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let inside = (address % BLOCK) as usize;
            let length = into.len().min(BLOCK as usize - inside);
            let start = self.place_of(address / BLOCK)? + inside;
            into.split_off_mut(..length)?.copy_from_slice(&self.bytes[start..start + length]);
            address += length as u64;
        }
        Some(())
    }
}
