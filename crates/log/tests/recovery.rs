//! Whatever happens to a log's file, a reader gets every record before the damage, no false
//! record, and word of the loss.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warplight_core::Identity;
use warplight_core::config::Storage;
use warplight_log::clock::Ticker;
use warplight_log::format::{BLOCK, MAX_TEXT, Status};
use warplight_log::records::Mark;
use warplight_log::{Log, LogReader, Stream};

type Event = (u32, u64, Vec<u8>);
const STREAMS: u32 = 3;

fn write(folder: &Path, events: &[(u32, Vec<u8>)], mapped: bool) -> std::path::PathBuf {
    let identity = Identity::of_this_process();
    let log = Arc::new(
        Log::create(
            folder,
            identity,
            Ticker::Monotonic,
            &Storage { never_map: !mapped, ..Storage::default() },
            None,
        )
        .unwrap(),
    );
    let mut streams: Vec<Stream> = (0..STREAMS).map(|_| Stream::new(log.clone())).collect();
    for (index, (stream, text)) in events.iter().enumerate() {
        streams[*stream as usize].append(7, &Mark { ticks: stamp(index) }, text);
    }
    log.flush();
    folder.join(format!("{}.log", identity.id()))
}

/// A value that is easy to find in the file.
fn stamp(index: usize) -> u64 {
    0x00aa_0000_0000_0000 + index as u64
}

fn read(path: &Path) -> Option<(Vec<Event>, bool)> {
    let mut reader = LogReader::open(path).ok()?;
    let (mut events, mut buffer) = (Vec::new(), Vec::new());
    for chunk in reader.index().unwrap() {
        for record in reader.read(chunk, &mut buffer).unwrap() {
            let (mark, text) = record.get::<Mark>().unwrap();
            assert_eq!(record.aux, 7);
            events.push((chunk.stream, mark.ticks, text.to_vec()));
        }
    }
    events.sort_by_key(|event| event.1);
    Some((events, reader.damage().is_some()))
}

fn check(
    events: &[(u32, Vec<u8>)],
    mapped: bool,
    at: prop::sample::Index,
    harm: impl Fn(&mut Vec<u8>, usize),
) {
    let folder = tempfile::tempdir().unwrap();
    let path = write(folder.path(), events, mapped);
    let (all, damaged) = read(&path).unwrap();
    let written =
        events.iter().enumerate().map(|(index, (stream, text))| (*stream, stamp(index), text.clone()));
    assert_eq!((&all, damaged), (&written.collect(), false));

    let whole = fs::read(&path).unwrap();
    let at = at.index(whole.len());
    let mut bytes = whole.clone();
    harm(&mut bytes, at);
    fs::write(&path, bytes).unwrap();
    let Some((found, damaged)) = read(&path) else {
        assert!(at < BLOCK, "only harm to the header may make a log unreadable");
        return;
    };
    assert!(found.iter().all(|event| all.contains(event)), "a record was invented");
    assert!(damaged || found == all, "records were lost without a word");
    for event in all.iter().filter(|event| !found.contains(event)) {
        let word = whole.chunks(8).position(|word| word == event.1.to_le_bytes()).unwrap();
        let end = word * 8 + 8 + event.2.len().next_multiple_of(8);
        assert!(end > at, "a record that ends at {end} was lost to damage at {at}");
    }
}

fn events() -> impl Strategy<Value = Vec<(u32, Vec<u8>)>> {
    prop::collection::vec((0..STREAMS, prop::collection::vec(1_u8..=255, 0..120)), 1..400)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_truncated_log_yields_all_before_the_cut(events in events(), mapped: bool, at: prop::sample::Index) {
        check(&events, mapped, at, |bytes, at| bytes.truncate(at));
    }

    #[test]
    fn a_changed_byte_loses_nothing_before_it(events in events(), mapped: bool, at: prop::sample::Index, flip in 1_u8..) {
        check(&events, mapped, at, |bytes, at| bytes[at] ^= flip);
    }

    #[test]
    fn an_overwritten_stretch_loses_nothing_before_it(
        events in events(), mapped: bool, at: prop::sample::Index, length in 1_usize..9000, fill: u8,
    ) {
        check(&events, mapped, at, |bytes, at| {
            // The header's status words carry no check, so leave them to the other tests.
            bytes.iter_mut().skip(at.max(BLOCK)).take(length).for_each(|byte| *byte = fill);
        });
    }
}

#[test]
fn repeated_records_take_one_word_and_read_back_exactly() {
    let folder = tempfile::tempdir().unwrap();
    let identity = Identity::of_this_process();
    let mut stream = Stream::new(Arc::new(
        Log::create(folder.path(), identity, Ticker::Monotonic, &Storage::default(), None).unwrap(),
    ));
    let names = ["", "a", "b", "eight ch", "a longer name, 1", "a longer name, 2", "a longer name, 21"];
    // Now and then too long a pause for a repeat to span.
    let event = |index: u64| {
        (0, index * 100 + (index / 9000) * (1 << 24), names[(index * index % 11 % 7) as usize].into())
    };
    let events: Vec<Event> = (0..200_000).map(event).collect();
    for (_, ticks, name) in &events {
        stream.append_stamped(7, &Mark { ticks: *ticks }, name);
    }
    let path = folder.path().join(format!("{}.log", identity.id()));
    assert!(read(&path).unwrap() == (events, false));
    // Whole, these average over three words. Two of the names share a slot and keep evicting each other.
    assert!(fs::metadata(path).unwrap().len() < 200_000 * 14);
}

#[test]
fn an_overlong_text_is_cut_and_counted() {
    let folder = tempfile::tempdir().unwrap();
    let path = write(folder.path(), &[(1, vec![b'x'; MAX_TEXT + 1])], true);
    assert_eq!(read(&path).unwrap().0[0].2.len(), MAX_TEXT);
    assert_eq!(LogReader::open(&path).unwrap().status(Status::CutTexts), 1);
}
