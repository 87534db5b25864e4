//! Giving any bytes to the readers of logs and of JSON. The fuzz targets in `fuzz` use this too.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use warplight_core::config::{Keep, Storage};
use warplight_core::{Identity, for_each_table};
use warplight_log::clock::Ticker;
use warplight_log::records::{Body, ClockReading};
use warplight_log::{Cap, Log, Stream};
use warplight_report::{Filter, Report};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The made-up process begins at this real time, and at this count of ticks.
const BEGAN_NS: u64 = 1_700_000_000_000_000_000;
const FIRST_TICKS: u64 = 1_000_000;
const STATUS_OFFSET: u64 = 2048;

/// Gives how many rows there were, unless the input was refused.
pub fn json(bytes: &[u8]) -> Option<usize> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    fs::write(&path, bytes).unwrap();
    read(&path)
}

/// Random bytes would stop at the first checksum. So they are a script for the real writer, which says what
/// records to append, with any content, and then which words of the file to overwrite.
pub fn log(script: &[u8]) -> Option<usize> {
    let folder = tempfile::tempdir().unwrap();
    File::create(folder.path().join("WARPLIGHT")).unwrap();
    let raw = folder.path().join("raw");
    let mut script = Script(script);
    let identity = Identity { began_ns: BEGAN_NS as i64, ..Identity::of_this_process() };
    let keep = Keep { bytes: 200_000, time: None };
    let cap = (script.byte() % 2 == 1).then_some(Cap { keep, windows: None, window_limit: u64::MAX });
    let log = Arc::new(Log::create(&raw, identity, Ticker::Monotonic, &Storage::default(), cap).unwrap());
    let mut streams = [(); 4].map(|()| Stream::new(log.clone()));
    for later in [0, 1_000_000] {
        let (ticks, realtime) = (FIRST_TICKS + later, (BEGAN_NS + later) as i64);
        streams[0].append(
            0,
            &ClockReading { ticks, realtime, monotonic: ticks as i64, cupti: realtime },
            b"",
        );
    }
    let mut overwritten = Vec::new();
    while !script.0.is_empty() {
        match script.byte() {
            0 => overwritten.push((STATUS_OFFSET + 8 * u64::from(script.byte() % 32), script.word())),
            255 => overwritten.push((8 * (script.word() % 4096), script.word())),
            kind => {
                let stream = &mut streams[if kind < 32 { 0 } else { 2 + usize::from(kind >> 7) }];
                let aux = script.word() as u32 & 0xff_ffff;
                let words: Vec<u64> = (0..script.byte() % 16).map(|_| script.word()).collect();
                append(stream, kind & 0x7f, aux, words.as_bytes());
            }
        }
    }
    log.flush();
    log.remove_tail();
    drop((streams, log));
    let file = File::options().write(true).open(raw.join(format!("{}.log", identity.id()))).unwrap();
    for (offset, word) in overwritten {
        file.write_all_at(&word.to_le_bytes(), offset).unwrap();
    }
    read(folder.path())
}

fn read(input: &Path) -> Option<usize> {
    let mut report = Report::open(input, &|_, _| {}).ok()?;
    report.losses();
    let mut rows = 0;
    for process in &report.processes {
        for_each_table!(Row => {
            report.scan_whole::<Row>(process, |batch| rows += batch.rows.len()).ok()?;
        });
    }
    report.restrict(&Filter { from_ns: Some(1), ranges: vec!["*".into()], ..Filter::default() }).ok()?;
    report.work_of_other_threads().ok()?;
    Some(rows)
}

struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// Likely values take two bytes.
    fn word(&mut self) -> u64 {
        let (form, small) = (self.byte(), u64::from(self.byte()));
        match form % 8 {
            0 => small,
            1 => BEGAN_NS + 1000 * small,
            2 => FIRST_TICKS + 1000 * small,
            3 => small << 32 | u64::from(form / 8),
            4 => u64::MAX - small,
            5 => (1 << 63) - 128 + small,
            6 => 1 << (small % 64),
            _ => u64::from_le_bytes([(); 8].map(|()| self.byte())),
        }
    }
}

/// A record whose whole content is given as its text.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Raw<const KIND: u8>;

impl<const KIND: u8> Body for Raw<KIND> {
    const KIND: u8 = KIND;
}

fn append(stream: &mut Stream, kind: u8, aux: u32, content: &[u8]) {
    macro_rules! kinds {
        ($($kind:literal)*) => {
            match kind {
                $($kind => stream.append(aux, &Raw::<$kind>, content),)*
                _ => stream.append(aux, &Raw::<127>, content),
            }
        };
    }
    kinds!(
        1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 24 32 33 34 35 36 37 38 39 40 41 42 43 44 45
        64 65 66 67 68 69 70 71 72 73 74 75 76 77 96 97 98
    );
}
