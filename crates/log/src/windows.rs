//! The stretches of time in which a job records, shared by its processes through a mapped file.
//!
//! Word 0 is the state, word 1 the rules, and the rest are the times of the edges: the opening of
//! window 0, its closing, the opening of window 1, and so on. Every change is one
//! compare-and-swap of the state, so a process that dies at any point blocks nobody.

use std::fs::{self, File};
use std::io::{self, Write};

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use warplight_core::Identity;

use crate::format::{EDGES, edges_of};

use crate::{Mapping, check_size_limit, clock, copies_on_write, tail};

pub const MAX_WINDOWS: u32 = 100_000;

const FIRST_EDGE: usize = 2;
const HOLDER: u64 = 1 << 24;
const HOLDERS: u64 = 0xffff_ffff * HOLDER;
const ARMED: u64 = 1 << 62;
const FINISHED: u64 = 1 << 63;
// The rules.
const IGNORE_RELEASE: u64 = 1;
const ENDS_PROGRAM: u64 = 2;
const UNSAVED: u64 = 4;
/// The rest of that word is a session's clock.
const COARSE_CLOCK: u64 = !0xff;

/// A window stays open until all who asked for it have released it, so that the first rank to
/// finish does not cut the others short.
pub struct Windows(Mapping);

#[derive(Clone, Copy)]
pub struct WindowState<'a>(&'a [AtomicU64; 2]);

impl WindowState<'_> {
    /// That of a job without windows.
    pub fn always_open() -> WindowState<'static> {
        static OPEN: [AtomicU64; 2] = [AtomicU64::new(1), AtomicU64::new(0)];
        WindowState(&OPEN)
    }

    /// As [`Windows::edges`].
    #[inline(always)]
    pub fn edges(self) -> u32 {
        edges_of(self.0[0].load(Acquire))
    }

    /// The real time of the last [`Windows::set_coarse_clock`], to within a microsecond.
    #[inline(always)]
    pub fn coarse_clock(self) -> u64 {
        self.0[1].load(Relaxed)
    }
}

impl Windows {
    /// Makes the file for at most `limit` windows. None opens before [`Windows::arm`].
    pub fn create(path: &Path, limit: u32, ignore_release: bool) -> io::Result<Self> {
        let mut bytes = vec![0; (FIRST_EDGE + 2 * limit.min(MAX_WINDOWS) as usize) * 8];
        let rules = u64::from(ignore_release) * IGNORE_RELEASE;
        bytes[8..16].copy_from_slice(&rules.to_ne_bytes());
        check_size_limit(bytes.len() as u64)?;
        // Where a full disk would make the mapping raise SIGBUS, `path` is a link to local memory.
        let is_unsafe =
            File::open(path.parent().unwrap_or(path)).is_ok_and(|folder| copies_on_write(&folder));
        if is_unsafe && let Some(folder) = tail::own_folder() {
            let local = folder.join(Identity::of_this_process().id()).with_extension("windows");
            std::os::unix::fs::symlink(&local, path)?;
            File::create_new(local)?.write_all(&bytes)?;
        } else {
            File::create_new(path)?.write_all(&bytes)?;
        }
        Self::open(path)
    }

    pub fn remove(path: &Path) {
        if let Ok(local) = fs::read_link(path)
            && tail::is_in_own_folder(&local)
        {
            let _ = fs::remove_file(local);
        }
        let _ = fs::remove_file(path);
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let bytes = file.metadata()?.len() as usize;
        if bytes < (FIRST_EDGE + 2) * 8 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Mapping::shared(&file, 0, bytes).map(Self)
    }

    /// How many edges there have been. It is odd while a window is open.
    #[inline]
    pub fn edges(&self) -> u32 {
        (self.state().load(Acquire) & EDGES) as u32
    }

    /// The time of an edge below [`Windows::edges`], in `CLOCK_REALTIME` nanoseconds.
    pub fn edge(&self, index: u32) -> i64 {
        self.edge_word(index.into()).map_or(0, |word| word.load(Acquire) as i64)
    }

    /// The last window that had opened by `time`, with its closing time if it has one.
    pub fn last_opened_by(&self, time: i64) -> Option<(u32, Option<i64>)> {
        let edges = self.edges();
        let (mut low, mut high) = (0, edges.div_ceil(2));
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.edge(2 * middle) <= time { (middle + 1, high) } else { (low, middle) };
        }
        let window = low.checked_sub(1)?;
        Some((window, (2 * window + 1 < edges).then(|| self.edge(2 * window + 1))))
    }

    /// Whether no window will open again.
    pub fn is_finished(&self) -> bool {
        self.state().load(Acquire) & FINISHED != 0
    }

    /// Whether this is the closing of the last window that there will be.
    pub fn is_last_edge(&self, index: u32) -> bool {
        self.is_finished() && index + 1 == self.edges()
    }

    /// Whether the launcher will kill the program once the windows are finished.
    pub fn ends_program(&self) -> bool {
        self.rules() & ENDS_PROGRAM != 0
    }

    pub fn announce_kill(&self) {
        self.0.words()[1].fetch_or(ENDS_PROGRAM, AcqRel);
    }

    /// Sets the clock that ranges outside a window are timed by. Reading any real one costs more than
    /// all else that they do.
    pub fn set_coarse_clock(&self) {
        let now = clock::realtime() as u64 & COARSE_CLOCK;
        let _ = self.0.words()[1].fetch_update(AcqRel, Acquire, |rules| Some(rules & !COARSE_CLOCK | now));
    }

    /// The state and the coarse clock, for reading them with nothing in between.
    pub fn window_state(&self) -> WindowState<'_> {
        WindowState(self.0.words().first_chunk().expect("`open` has checked the size"))
    }

    /// While this is set, logs with a cap keep the latest window.
    pub fn set_unsaved(&self, unsaved: bool) {
        let rules = &self.0.words()[1];
        let _ = if unsaved { rules.fetch_or(UNSAVED, AcqRel) } else { rules.fetch_and(!UNSAVED, AcqRel) };
    }

    /// When the latest window opened, if it has yet to be saved.
    pub fn unsaved_since(&self) -> Option<i64> {
        (self.rules() & UNSAVED != 0).then(|| self.edge(self.edges().saturating_sub(1) & !1))
    }

    pub fn arm(&self) {
        self.state().fetch_or(ARMED, AcqRel);
    }

    /// Opens a window or joins the open one. After `true`, call [`Windows::release`] once.
    pub fn hold(&self) -> bool {
        self.change(|state| match state & (ARMED | FINISHED | 1) {
            ARMED => {
                let opening = self.edge_word(state & EDGES)?;
                let _ = opening.compare_exchange(0, clock::realtime() as u64, AcqRel, Relaxed);
                Some(state + 1 + HOLDER)
            }
            flags => (flags == ARMED | 1).then_some(state + HOLDER),
        })
    }

    pub fn release(&self) {
        if self.rules() & IGNORE_RELEASE == 0 {
            self.change(|state| match (state & HOLDERS) / HOLDER {
                0 | 1 => Some(self.closed(state)),
                _ => Some(state - HOLDER),
            });
        }
    }

    /// Forgets the holds of a process that has ended. The window stays open, as a program that never
    /// stops it intends, but the next release no longer waits for that process.
    pub fn forget(&self, holds: u64) {
        self.change(|state| (holds > 0).then(|| state - holds.min((state & HOLDERS) / HOLDER) * HOLDER));
    }

    /// The times of the edges in a file, which need not be writable.
    pub fn read_edges(path: &Path) -> io::Result<Vec<i64>> {
        let bytes = fs::read(path)?;
        let mut words = bytes.as_chunks::<8>().0.iter().map(|word| u64::from_ne_bytes(*word));
        let edges = words.next().unwrap_or(0) & EDGES;
        Ok(words.skip(FIRST_EDGE - 1).take(edges as usize).map(u64::cast_signed).collect())
    }

    /// Closes any open window, whoever holds it, and allows no more.
    pub fn finish(&self) {
        self.change(|state| Some(self.closed(state) | FINISHED));
    }

    fn closed(&self, state: u64) -> u64 {
        let edges = state & EDGES;
        let Some(closing) = self.edge_word(edges).filter(|_| edges % 2 == 1) else {
            return state;
        };
        // An attempt that lost its race may have left an earlier time here.
        closing.fetch_max(clock::realtime() as u64, AcqRel);
        let was_last = self.edge_word(edges + 1).is_none();
        ((state & !HOLDERS) + 1) | if was_last { FINISHED } else { 0 }
    }

    fn change(&self, step: impl FnMut(u64) -> Option<u64>) -> bool {
        self.state().fetch_update(AcqRel, Acquire, step).is_ok()
    }

    #[inline]
    fn state(&self) -> &AtomicU64 {
        &self.0.words()[0]
    }

    fn rules(&self) -> u64 {
        self.0.words()[1].load(Acquire)
    }

    fn edge_word(&self, index: u64) -> Option<&AtomicU64> {
        self.0.words().get(FIRST_EDGE + index as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(limit: u32, ignore_release: bool) -> (Windows, Windows) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("windows");
        (Windows::create(&path, limit, ignore_release).unwrap(), Windows::open(&path).unwrap())
    }

    #[test]
    fn a_window_closes_when_its_last_holder_lets_go() {
        let (a, b) = pair(2, false);
        assert!(!a.hold(), "not armed yet");
        a.arm();
        assert!(a.hold() && b.hold());
        a.release();
        assert_eq!(b.last_opened_by(clock::realtime()), Some((0, None)));
        b.release();
        assert_eq!(a.last_opened_by(a.edge(0)), Some((0, Some(a.edge(1)))));
        assert_eq!(a.last_opened_by(a.edge(0) - 1), None);
        assert!(!a.is_finished() && b.hold());
        b.release();
        assert!(a.is_finished() && !a.hold());
        assert_eq!(a.edges(), 4);
    }

    #[test]
    fn only_finishing_closes_a_window_whose_end_is_ignored() {
        let (a, b) = pair(1, true);
        a.arm();
        assert!(b.hold());
        b.release();
        assert_eq!(a.edges(), 1);
        a.finish();
        assert_eq!((b.edges(), b.is_finished()), (2, true));
    }
}
