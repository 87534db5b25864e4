//! The recorder of *this* process: made at first use, forgotten at a fork, and closed at exit.
//!
//! A forked child never touches its parent's recorder, not even to free it. Its locks may be held
//! by threads that no longer exist, and its chunks are mappings of the parent's log.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use warplight_core::config::{Config, variable};
use warplight_core::ranks;
use warplight_log::Mapping;

use crate::list::List;
use crate::recorder::Recorder;
use crate::threads::with_signals_blocked;
use crate::{flusher, guard_slow};

// The slot holds one of these, or the recorder's address.
const UNSTARTED: u64 = 0;
const STARTING: u64 = 1;
const FAILED: u64 = 2;

/// Points into a page that the kernel zeroes in a forked child.
static SLOT: AtomicPtr<AtomicU64> = AtomicPtr::new(std::ptr::null_mut());
/// Read once, so that a child records even if the program has cleared its environment since.
static CONFIG: List<Config> = List::new();

/// The recorder, if this process has one yet.
#[inline(always)]
pub fn started() -> Option<&'static Recorder> {
    let address = slot()?.load(Acquire);
    // SAFETY: any value above `FAILED` is the address of a leaked recorder.
    (address > FAILED).then(|| unsafe { &*(address as *const Recorder) })
}

/// The recorder, started if need be. `None` if this process cannot record.
#[inline(always)]
pub fn recorder() -> Option<&'static Recorder> {
    started().or_else(start)
}

/// As [`recorder`], also if an earlier try found no report named.
pub fn start_again() -> Option<&'static Recorder> {
    if let Some(slot) = slot() {
        let _ = slot.compare_exchange(FAILED, UNSTARTED, AcqRel, Acquire);
    }
    recorder()
}

/// Whether this very process has imported the Python package, which may start a recorder later.
pub fn may_record_later() -> bool {
    static PID: List<Option<u32>> = List::new();
    let read = || PID.push(std::env::var(variable::IMPORTED_BY).ok().and_then(|pid| pid.parse().ok()));
    *PID.iter().next().unwrap_or_else(read) == Some(std::process::id())
}

#[inline(always)]
fn slot() -> Option<&'static AtomicU64> {
    // SAFETY: it is null or points into a leaked mapping.
    unsafe { SLOT.load(Acquire).as_ref() }
}

#[cold]
fn start() -> Option<&'static Recorder> {
    let slot = slot().or_else(make_slot)?;
    if slot.compare_exchange(UNSTARTED, STARTING, AcqRel, Acquire).is_ok() {
        // A signal handler that called NVTX now would wait below for its own thread.
        with_signals_blocked(|| {
            let recorder = guard_slow(None, start_recorder);
            slot.store(recorder.map_or(FAILED, |recorder| std::ptr::from_ref(recorder) as u64), Release);
        });
    }
    while slot.load(Acquire) == STARTING {
        std::thread::yield_now();
    }
    started()
}

fn start_recorder() -> Option<&'static Recorder> {
    let recorder = Recorder::start(config()?)?;
    if !recorder.log.is_mapped() {
        recorder.log.flush();
        flusher::write_out_regularly(recorder);
    }
    Some(recorder)
}

fn make_slot() -> Option<&'static AtomicU64> {
    let page = Box::leak(Box::new(Mapping::anonymous(8).ok()?));
    page.wipe_on_fork();
    let word = std::ptr::from_ref(&page.words()[0]).cast_mut();
    if SLOT.compare_exchange(std::ptr::null_mut(), word, AcqRel, Acquire).is_ok() {
        crate::panics::install_hook();
        // SAFETY: the handlers never unwind, and the library is never unloaded.
        unsafe {
            libc::pthread_atfork(None, None, Some(forget_parent));
            libc::atexit(exit);
        }
    }
    slot()
}

/// For kernels that cannot wipe the page themselves.
extern "C" fn forget_parent() {
    crate::thread_table::forget_parent();
    if let Some(slot) = slot() {
        slot.store(UNSTARTED, Release);
    }
}

extern "C" fn exit() {
    guard_slow(None, || started().map(Recorder::exit));
}

/// `None` if no report is named, or this process's rank is left out.
pub fn config() -> Option<&'static Config> {
    if let Some(known) = CONFIG.iter().next() {
        return Some(known);
    }
    if !ranks::is_chosen() {
        return None;
    }
    Some(CONFIG.push(Config::from_environment()?))
}
