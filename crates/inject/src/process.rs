//! The recorder of *this* process: made at first use, forgotten at a fork, and closed at exit.
//!
//! A forked child never touches its parent's recorder, not even to free it. Its locks may be held
//! by threads that no longer exist, and its chunks are mappings of the parent's log.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use warplight_core::config::Config;
use warplight_core::ranks;
use warplight_log::Mapping;

use crate::guard_slow;
use crate::list::List;
use crate::recorder::Recorder;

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
            let recorder = guard_slow(None, || Recorder::start(config()?));
            slot.store(recorder.map_or(FAILED, |recorder| std::ptr::from_ref(recorder) as u64), Release);
        });
    }
    while slot.load(Acquire) == STARTING {
        std::thread::yield_now();
    }
    started()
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
    
    if let Some(slot) = slot() {
        slot.store(UNSTARTED, Release);
    }
}

extern "C" fn exit() {
    guard_slow(None, || started().map(Recorder::exit));
}

/// Starts a thread that none of the program's signals will be delivered to. One of the standard
/// library's would begin by taking the loader's lock, and so could not run during a library constructor.
pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    type Task = (&'static CStr, Box<dyn FnOnce() + Send>);
    extern "C" fn run(task: *mut c_void) -> *mut c_void {
        // SAFETY: the box was leaked for this thread alone.
        let (name, body) = *unsafe { Box::from_raw(task.cast::<Task>()) };
        // SAFETY: the name is a C string, and nobody joins this thread.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            libc::pthread_detach(libc::pthread_self());
        }
        guard_slow((), body);
        std::ptr::null_mut()
    }
    let task: *mut Task = Box::into_raw(Box::new((name, Box::new(body))));
    let mut thread = 0;
    // SAFETY: `thread` is a live local, and `run` never unwinds or is unloaded.
    let create = || unsafe { libc::pthread_create(&mut thread, std::ptr::null(), run, task.cast()) };
    match with_signals_blocked(create) {
        0 => Ok(()),
        error => {
            // SAFETY: no thread was made, so the box is still ours.
            drop(unsafe { Box::from_raw(task) });
            Err(std::io::Error::from_raw_os_error(error))
        }
    }
}

fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a valid signal set, and both sets are live locals.
    let before = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let result = body();
    // SAFETY: the set is a live local.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    result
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
