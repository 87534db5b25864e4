//! A recorder in this very process, whose log is read back as a report.

use std::collections::BTreeSet;

use tempfile::TempDir;
use warplight_core::config::{Config, Keep, Mode};
use warplight_core::patterns::CapturePattern;
use warplight_core::tables::Range;
use warplight_log::Windows;
use warplight_report::{Losses, Report};

use super::stack::{INNER_SLOTS, OUTER_SLOTS};
use super::*;
use crate::nvtx::slots::MAX_NUMBERED;

struct Recording {
    folder: TempDir,
    recorder: &'static Recorder,
}

/// A name, a depth, and whether the range is unfinished.
type Found = BTreeSet<(String, u32, bool)>;

impl Recording {
    fn start(change: impl FnOnce(&mut Config)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::new(folder.path().to_owned());
        change(&mut config);
        Self { folder, recorder: Recorder::start(Box::leak(Box::new(config))).unwrap() }
    }

    /// With one window, which is not open yet.
    fn windowed(trigger: Trigger) -> Self {
        Self::start(|config| {
            let file = config.report.join("windows");
            Windows::create(&file, 1, false).unwrap().arm();
            config.windows = Some(file);
            config.trigger = trigger;
        })
    }

    fn thread(&self, id: u32) -> Thread {
        Thread::begin(self.recorder, id, b"worker", None)
    }

    fn read(&self) -> (Found, Losses) {
        let report = Report::open(self.folder.path(), &|_, _| {}).unwrap();
        let mut found = Found::new();
        let scanned = report.scan_whole::<Range>(&report.processes[0], |batch| {
            for row in &batch.rows {
                assert!(
                    found.insert((batch.texts[row.name].to_owned(), row.depth, row.unfinished)),
                    "a range came twice"
                );
            }
        });
        scanned.unwrap();
        (found, report.losses().counts)
    }
}

fn named(name: &str) -> Event<'_> {
    Event { name: name.as_bytes(), attributes: None }
}

fn found(ranges: &[(&str, u32, bool)]) -> Found {
    ranges.iter().map(|&(name, depth, unfinished)| (name.to_owned(), depth, unfinished)).collect()
}

#[test]
fn with_no_cap_a_stack_has_no_limit_on_its_depth() {
    const DEPTH: u32 = 10_000;
    const LEFT_OPEN: u32 = 5_000;
    let recording = Recording::start(|_| {});
    let mut thread = recording.thread(7);
    for depth in 0..DEPTH {
        assert_eq!(thread.push(0, named(&depth.to_string())), depth as i32);
    }
    for depth in (LEFT_OPEN..DEPTH).rev() {
        assert_eq!(thread.pop(0), depth as i32);
    }
    let expected: Found = (0..DEPTH).map(|depth| (depth.to_string(), depth, depth < LEFT_OPEN)).collect();
    assert!(recording.read() == (expected.clone(), Losses::default()));
    thread.end();
    assert!(recording.read() == (expected, Losses::default()));
}

#[test]
fn with_no_cap_any_number_of_started_ranges_can_end_on_another_thread() {
    let recording = Recording::start(|_| {});
    let mut ender = recording.thread(8);
    let mut starter = recording.thread(7);
    let ids: Vec<u64> =
        (0..2 * MAX_NUMBERED + 5).map(|index| starter.start(0, named(&index.to_string()))).collect();
    for &id in ids.iter().step_by(2) {
        ender.finish(id);
    }
    let expected = (0..ids.len()).map(|index| (index.to_string(), 0, index % 2 == 1)).collect();
    assert!(recording.read() == (expected, Losses::default()));
}

#[test]
fn under_a_cap_the_oldest_inner_ranges_are_dropped_and_counted() {
    let keep = Keep { bytes: 10_000_000, time: None };
    let recording = Recording::start(|config| config.mode = Mode::FlightRecorder { keep, slow: Vec::new() });
    let mut thread = recording.thread(7);
    for _ in 0..OUTER_SLOTS + INNER_SLOTS + 3 {
        thread.push(0, named("leak"));
    }
    let (ranges, losses) = recording.read();
    let depths: Vec<u32> = ranges.iter().map(|(_, depth, _)| *depth).collect();
    assert_eq!(
        depths,
        (0..OUTER_SLOTS).chain((OUTER_SLOTS + 3..).take(INNER_SLOTS as usize)).collect::<Vec<_>>()
    );
    assert_eq!(losses.log_dropped, 3);
}

#[test]
fn a_long_name_is_whole_whether_or_not_its_range_ends() {
    let [open, ended, started] = ["o", "e", "s"].map(|letter| letter.repeat(NAME_BYTES + 100));
    let recording = Recording::start(|_| {});
    let mut thread = recording.thread(7);
    thread.push(0, named(&open));
    thread.push(0, named(&ended));
    thread.pop(0);
    let id = thread.start(0, named(&started));
    thread.finish(id);
    assert_eq!(recording.read().0, found(&[(&open, 0, true), (&ended, 1, false), (&started, 0, false)]));
}

#[test]
fn a_range_on_a_thread_that_sleeps_through_a_window_is_in_it() {
    let recording = Recording::windowed(Trigger::Range(CapturePattern("step".into())));
    let mut sleeper = recording.thread(8);
    let mut worker = recording.thread(7);
    sleeper.push(0, named("hung"));
    for name in ["before", "step", "after"] {
        worker.push(0, named(name));
        worker.pop(0);
    }
    assert_eq!(recording.read().0, found(&[("hung", 0, false), ("step", 0, false)]));
}

#[test]
fn an_end_with_no_beginning_is_counted_unless_that_was_a_parents() {
    let recording = Recording::start(|_| {});
    let mut parent = recording.thread(7);
    parent.push(0, named("outer"));
    let id = parent.start(0, named("once"));
    parent.finish(id);
    parent.finish(id);
    parent.finish(12345);

    let mut child = Thread::begin(recording.recorder, 8, b"child", Some(&parent));
    assert_eq!([child.push(0, named("own")), child.pop(0), child.pop(0), child.pop(0)], [1, 1, 0, -1]);
    let (ranges, losses) = recording.read();
    assert_eq!(ranges, found(&[("outer", 0, true), ("once", 0, false), ("own", 0, false)]));
    assert_eq!(losses.unmatched_ends, 3);
}

/// As the entry points do it: the fast path first.
fn quick_range(thread: &mut Thread, name: &str) {
    let write_name = |slot: Slot<'_>| {
        slot.write_name(name.as_bytes());
        true
    };
    let level = thread.try_push(0, None, write_name).unwrap_or_else(|| thread.push(0, named(name)));
    assert_eq!(
        thread.try_pop(0).or_else(|| thread.try_pop_in_window(0)).unwrap_or_else(|| thread.pop(0)),
        level
    );
}

#[test]
fn the_fast_path_logs_each_range_once_under_its_own_name_and_thread() {
    let names = ["", "a", "eight..!", "eight..!+", "a name of more than two words"];
    let recording = Recording::start(|_| {});
    // The second thread takes over the first one's stream, with equal records in its chunk.
    for id in [7, 8] {
        let mut thread = recording.thread(id);
        for name in names.iter().cycle().take(1000 * names.len()) {
            quick_range(&mut thread, name);
        }
        thread.end();
    }
    let report = Report::open(recording.folder.path(), &|_, _| {}).unwrap();
    let mut counts = std::collections::BTreeMap::new();
    let scanned = report.scan_whole::<Range>(&report.processes[0], |batch| {
        for row in &batch.rows {
            *counts.entry((row.thread, batch.texts[row.name].to_owned())).or_insert(0) += 1;
        }
    });
    scanned.unwrap();
    let expected = [7, 8].into_iter().flat_map(|id| names.map(|name| ((id, name.to_owned()), 1000)));
    assert_eq!(counts, expected.collect());
}
