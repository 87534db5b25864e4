//! Registered strings.
//!
//! Events copy their string into the log, so a log never needs its parent's to be read. That means
//! keeping every string for good, and Python's `nvtx` registers each name that it sees. So all but
//! the first few blocks move to nameless files as they fill, which a fork inherits like memory.
//! A session or a flight recorder may run for ever, so there the oldest of those are forgotten instead.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use foldhash::fast::FixedState;
use warplight_log::format::MAX_TEXT;
use warplight_log::{Mapping, Undisturbed, suits_mappings};

use crate::list::List;

const BLOCK_WORDS: usize = 1 << 17;
const RESIDENT_BLOCKS: usize = 4;
/// How many of the latest blocks a session or a flight recorder keeps besides.
const LATEST_BLOCKS: usize = 12;
const RECENT: usize = 1 << 12;
/// Marks a handle, and the length word that it leads to, as ours.
const TAG: usize = 0x5741 << 48;

static BLOCKS: [AtomicPtr<Mapping>; 4096] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];
/// The next free word, counted across all blocks.
static NEXT: AtomicUsize = AtomicUsize::new(0);
/// The words from the resident blocks up to this one read as zeros.
static FORGOTTEN_BELOW: AtomicUsize = AtomicUsize::new(0);
/// The blocks that now live in files.
static MOVED: List<&'static Mapping> = List::new();

/// Handles by hash, so that a program that registers one string again and again stores it once.
/// Holding it gives the right to register.
#[derive(Default)]
pub struct Recent {
    handles: Vec<usize>,
    /// How many strings this process has stored.
    pub stored: u64,
}

impl Recent {
    pub const EMPTY: Self = Self { handles: Vec::new(), stored: 0 };

    /// A handle for `text`, or `None` when memory or the 4 GiB of blocks have run out.
    pub fn register(&mut self, text: &[u8], folder: &Path) -> Option<usize> {
        // One byte over the limit, so that the log counts the cut.
        let text = &text[..text.len().min(MAX_TEXT + 1)];
        self.handles.resize(RECENT, 0);
        let recent = &mut self.handles[FixedState::default().hash_one(text) as usize % RECENT];
        if get(*recent) != Some(text) {
            *recent = store(text, folder)?;
            self.stored += 1;
        }
        Some(*recent)
    }
}

fn store(text: &[u8], folder: &Path) -> Option<usize> {
    let length = 1 + text.len().div_ceil(8);
    let mut at = NEXT.load(Acquire);
    if at % BLOCK_WORDS + length > BLOCK_WORDS {
        at = at.next_multiple_of(BLOCK_WORDS);
    }
    let index = at / BLOCK_WORDS;
    if block(index).is_none() {
        let fresh = Box::new(Mapping::anonymous(BLOCK_WORDS * 8).ok()?);
        BLOCKS.get(index)?.store(Box::into_raw(fresh), Release);
        NEXT.store(at, Release);
        if crate::process::config().is_none_or(|config| config.mode.keep().is_none()) {
            if index > RESIDENT_BLOCKS && crate::process::started().is_some() {
                move_out(block(index - 1)?, folder);
            }
        } else if index >= RESIDENT_BLOCKS + LATEST_BLOCKS {
            FORGOTTEN_BELOW.store((index - LATEST_BLOCKS + 1) * BLOCK_WORDS, Release);
            block(index - LATEST_BLOCKS)?.evict();
        }
    }
    let words = &block(index)?.words()[at % BLOCK_WORDS..];
    words[0].store((TAG | text.len()) as u64, Relaxed);
    for (slot, bytes) in words[1..].iter().zip(text.chunks(8)) {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        slot.store(u64::from_ne_bytes(word), Relaxed);
    }
    NEXT.store(at + length, Release);
    Some(TAG | at)
}

/// The string behind a handle. A value that we never issued gives `None`.
#[inline]
pub fn get(handle: usize) -> Option<&'static [u8]> {
    let at = handle ^ TAG;
    if at >= NEXT.load(Acquire) {
        return None;
    }
    let (head, rest) = block(at / BLOCK_WORDS)?.words()[at % BLOCK_WORDS..].split_first()?;
    let length = head.load(Relaxed) as usize ^ TAG;
    // SAFETY: the bytes lie within a leaked block. Words below `NEXT` change only by being forgotten,
    // and a reader that meets that copies zeros.
    (length <= rest.len() * 8).then(|| unsafe { std::slice::from_raw_parts(rest.as_ptr().cast(), length) })
}

pub fn is_forgotten(handle: usize) -> bool {
    (RESIDENT_BLOCKS * BLOCK_WORDS..FORGOTTEN_BELOW.load(Acquire)).contains(&(handle ^ TAG))
}

/// As [`get`], for a string that is always in memory, and so needs no [`evict`].
#[inline(always)]
pub fn get_resident(handle: usize) -> Option<&'static [u8]> {
    if handle ^ TAG < RESIDENT_BLOCKS * BLOCK_WORDS { get(handle) } else { None }
}

/// Gives back the memory that using old strings has brought in again.
pub fn evict() {
    MOVED.iter().for_each(|block| block.evict());
}

#[inline]
fn block(index: usize) -> Option<&'static Mapping> {
    // SAFETY: it is null or a leaked mapping.
    unsafe { BLOCKS.get(index)?.load(Acquire).as_ref() }
}

/// Where no folder has room outside the reserve, the block simply stays in memory.
fn move_out(block: &'static Mapping, folder: &Path) {
    let _undisturbed = Undisturbed::begin();
    let name = format!("warplight-{}-{}.strings", std::process::id(), warplight_log::clock::realtime());
    let attempt = |folder: &Path| {
        let file = File::create_new(folder.join(&name)).ok()?;
        fs::remove_file(folder.join(&name)).ok()?;
        if !suits_mappings(&file)
            || !warplight_log::storage::has_room(
                &crate::process::config()?.storage,
                &file,
                BLOCK_WORDS as u64 * 8,
            )
        {
            return None;
        }
        block.move_to(&file).ok()
    };
    if attempt(folder).or_else(|| attempt(&std::env::temp_dir())).is_some() {
        MOVED.push(block);
    }
}
