//! The protocols between a log's writers and readers, under every order of their steps that loom can find.

use std::io;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};

use loom::sync::atomic::{AtomicU64, fence};
use loom::sync::{Arc, Mutex};
use loom::thread;
use warplight_log::format::{self, CHUNK_HEAD_WORDS, ChunkHead, Status};
use warplight_log::open_ranges::{OpenRange, Owner, SLOT_WORDS, Slot, State, steady_copy};
use warplight_log::ring::{Extent, Medium, Retired, announce_reuse, read_unless_reused};
use warplight_log::word::Word;

#[derive(Default)]
struct Checked(AtomicU64);

impl Word for Checked {
    fn get(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    fn set(&self, value: u64, order: Ordering) {
        self.0.store(value, order);
    }

    fn replace_if(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, AcqRel, Relaxed).is_ok()
    }

    fn fence(order: Ordering) {
        fence(order);
    }
}

fn words<const N: usize>() -> Arc<[Checked; N]> {
    Arc::new(std::array::from_fn(|_| Checked::default()))
}

#[test]
fn a_reader_of_a_chunk_sees_every_word_that_is_committed() {
    loom::model(|| {
        let chunk = words::<{ CHUNK_HEAD_WORDS + 3 }>();
        let written = chunk.clone();
        let writer = thread::spawn(move || {
            for record in [CHUNK_HEAD_WORDS..CHUNK_HEAD_WORDS + 2, CHUNK_HEAD_WORDS + 2..CHUNK_HEAD_WORDS + 3]
            {
                record.clone().for_each(|place| written[place].set(place as u64, Relaxed));
                format::commit(&written[..], record.end);
            }
        });
        for place in CHUNK_HEAD_WORDS..format::committed(&chunk[..]) {
            assert_eq!(chunk[place].get(Relaxed), place as u64);
        }
        writer.join().unwrap();
    });
}

fn open(slot: Slot<'_, Checked>, state: State, name: &str, began: u64) {
    slot.write_name(name.as_bytes());
    slot.open(state, began, 1, None);
}

fn slot_with_first_range() -> (Arc<[Checked; SLOT_WORDS]>, State) {
    let words = words();
    let state = State::START.next();
    Slot(&words).assign(Owner { thread: 7, thread_name: [0; 16], domain: 0, depth: 0, id: 0 });
    open(Slot(&words), state, "first", 100);
    (words, state)
}

#[test]
fn a_reader_of_the_table_never_mixes_two_ranges_of_one_slot() {
    loom::model(|| {
        let (words, state) = slot_with_first_range();
        let written = words.clone();
        let writer = thread::spawn(move || {
            Slot(&written).close();
            open(Slot(&written), state.next(), "second", 200);
        });
        if let Some(found) = OpenRange::decode(&steady_copy(&words[..]).try_into().unwrap(), format::VERSION)
        {
            let found = (found.turn, String::from_utf8(found.name).unwrap(), found.range.began);
            assert!([(1, "first".into(), 100), (2, "second".into(), 200)].contains(&found), "{found:?}");
        }
        writer.join().unwrap();
    });
}

#[test]
fn of_two_threads_that_end_one_range_exactly_one_logs_it() {
    loom::model(|| {
        let (words, _) = slot_with_first_range();
        let end = |words: &[Checked; SLOT_WORDS]| {
            let slot = Slot(words);
            let has_won = slot.claim(slot.state());
            if has_won {
                slot.close();
            }
            has_won
        };
        let theirs = words.clone();
        let other = thread::spawn(move || end(&theirs));
        assert_ne!(end(&words), other.join().unwrap());
    });
}

const CHUNK_OFFSET: u64 = 4096;
const CHUNK_WORDS: usize = CHUNK_HEAD_WORDS + 2;

/// A file with one chunk. A system call may be seen half done, so each word after the header moves by itself.
#[derive(Default)]
struct Disk {
    kept_since: AtomicU64,
    head: Mutex<[u64; CHUNK_HEAD_WORDS]>,
    records: Mutex<[u64; CHUNK_WORDS - CHUNK_HEAD_WORDS]>,
}

impl Medium for Disk {
    fn read_words(&self, offset: u64, words: &mut [u64]) -> io::Result<bool> {
        assert_eq!(offset, CHUNK_OFFSET);
        let (head, records) = words.split_at_mut(CHUNK_HEAD_WORDS);
        head.copy_from_slice(&*self.head.lock().unwrap());
        for (place, word) in records.iter_mut().enumerate() {
            *word = self.records.lock().unwrap()[place];
        }
        Ok(true)
    }

    fn write_words(&self, offset: u64, words: &[u64]) -> io::Result<()> {
        if offset == Status::KeptSince.word() as u64 * 8 {
            self.kept_since.store(words[0], SeqCst);
            return Ok(());
        }
        let (head, records) = words.split_at(CHUNK_HEAD_WORDS);
        self.head.lock().unwrap().copy_from_slice(head);
        for (place, word) in records.iter().enumerate() {
            self.records.lock().unwrap()[place] = *word;
        }
        Ok(())
    }
}

/// Each of its records' words is ten more than its sequence number.
fn chunk(sequence: u32) -> Vec<u64> {
    let head = ChunkHead { bytes: format::BLOCK, stream: 5, sequence }.encode();
    [&head[..], &[u64::from(sequence) + 10; CHUNK_WORDS - CHUNK_HEAD_WORDS]].concat()
}

#[test]
fn a_reader_of_a_ring_gets_a_chunk_whole_or_learns_that_the_past_is_shorter() {
    loom::model(|| {
        let disk = Arc::new(Disk::default());
        disk.write_words(CHUNK_OFFSET, &chunk(0)).unwrap();
        let written = disk.clone();
        let writer = thread::spawn(move || {
            let extent = Extent { offset: CHUNK_OFFSET, bytes: format::BLOCK as u64 };
            announce_reuse(&*written, &[Retired { extent, at: 99 }]).unwrap();
            written.write_words(CHUNK_OFFSET, &chunk(1)).unwrap();
        });
        let mut found = [0; CHUNK_WORDS];
        if read_unless_reused(&*disk, CHUNK_OFFSET, (5, 0), &mut found).unwrap() {
            assert_eq!(found[..], chunk(0));
        } else {
            assert_eq!(disk.kept_since.load(SeqCst), 99);
        }
        writer.join().unwrap();
    });
}
