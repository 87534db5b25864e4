//! A capped log that has wrapped gives an unbroken recent past, to a reader that races its writer and to one
//! that finds it damaged.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warplight_core::Identity;
use warplight_core::config::{Keep, Storage};
use warplight_log::clock::{self, Ticker};
use warplight_log::format::{BLOCK, Status};
use warplight_log::records::Mark;
use warplight_log::{Cap, Excerpt, Log, LogReader, Stream};

const KEEP: Keep = Keep { bytes: 200_000, time: None };

/// A log with its two streams of facts taken.
fn create(folder: &Path, mapped: bool) -> (Arc<Log>, PathBuf) {
    let identity = Identity::of_this_process();
    let log = Arc::new(
        Log::create(
            folder,
            identity,
            Ticker::Monotonic,
            &Storage { never_map: !mapped, ..Storage::default() },
            Some(Cap { keep: KEEP, windows: None, window_limit: u64::MAX }),
        )
        .unwrap(),
    );
    drop([Stream::new(log.clone()), Stream::new(log.clone())]);
    (log, folder.join(format!("{}.log", identity.id())))
}

/// Numbered marks, whose texts follow from their numbers.
fn write(log: &Arc<Log>, count: u64) {
    let mut stream = Stream::new(log.clone());
    for number in 0..count {
        stream.append(number as u32, &Mark { ticks: clock::realtime() as u64 }, &text(number as u32));
    }
    log.flush();
}

fn text(number: u32) -> Vec<u8> {
    vec![number as u8 | 1; number as usize % 50]
}

/// By stream, the numbers of the marks from the time that the log claims to be whole.
fn read(reader: &mut LogReader) -> BTreeMap<u32, Vec<u32>> {
    let (mut numbers, mut buffer) = (BTreeMap::<u32, Vec<u32>>::new(), Vec::new());
    let (since, until) = (reader.status(Status::KeptSince), reader.status(Status::Until).wrapping_sub(1));
    for chunk in reader.index().unwrap() {
        for record in reader.read(chunk, &mut buffer).unwrap() {
            let (mark, found) = record.get::<Mark>().unwrap();
            assert_eq!(found, text(record.aux), "a record was invented");
            numbers
                .entry(chunk.stream)
                .or_default()
                .extend((since..until).contains(&mark.ticks).then_some(record.aux));
        }
    }
    numbers
}

fn is_unbroken(numbers: &[u32]) -> bool {
    numbers.windows(2).all(|pair| pair[0] + 1 == pair[1])
}

#[test]
fn an_excerpt_made_during_the_writing_has_no_gap() {
    for mapped in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let ((log, path), copy) = (create(folder.path(), mapped), folder.path().join("copy"));
        let excerpt = || {
            let (all, file) =
                (Excerpt { until: clock::realtime(), ..Excerpt::default() }, File::create(&copy));
            all.copy(&mut LogReader::open(&path).unwrap(), &file.unwrap()).unwrap();
            let mut reader = LogReader::open(&copy).unwrap();
            let streams = read(&mut reader);
            assert!(streams.values().all(|numbers| is_unbroken(numbers)) && reader.damage().is_none());
            streams.into_values().filter_map(|numbers| numbers.last().copied()).max()
        };
        std::thread::scope(|scope| {
            let writers = [(); 2].map(|()| scope.spawn(|| write(&log, 400_000)));
            while !writers.iter().all(|writer| writer.is_finished()) {
                excerpt();
            }
        });
        assert_eq!(excerpt(), Some(399_999));
        assert!(fs::metadata(&path).unwrap().len() <= KEEP.bytes);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn damage_invents_nothing_and_a_gap_is_owned_up_to(
        count in 1_u64..20_000, at: prop::sample::Index, length in 1_usize..9000, fill: u8, mapped: bool,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (log, path) = create(folder.path(), mapped);
        assert_eq!(log.new_slots().count() % 16, 15);
        write(&log, count);
        drop(log);
        let mut bytes = fs::read(&path).unwrap();
        let at = at.index(bytes.len()).max(BLOCK);
        bytes.iter_mut().skip(at).take(length).for_each(|byte| *byte = fill);
        fs::write(&path, bytes).unwrap();
        let mut reader = LogReader::open(&path).unwrap();
        reader.open_ranges().unwrap();
        let streams = read(&mut reader);
        prop_assert!(streams.values().all(|numbers| is_unbroken(numbers)) || reader.damage().is_some());
    }
}
