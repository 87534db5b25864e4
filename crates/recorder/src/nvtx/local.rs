//! Finding the calling thread's state, at any point of a thread's or a process's life.
//!
//! Rust's own thread-local destructors run before `atexit` handlers, which may still use NVTX. So
//! the thread-locals here have no destructor, and a pthread key cleans up when a thread ends.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::sync::atomic::{Ordering, compiler_fence};

use warplight_log::format::Status;

use super::thread::Thread;
use crate::list::List;
use crate::recorder::Recorder;
use crate::{guard, process, thread_table};

struct Local {
    /// Set while a call is under way, when a signal handler or an allocator may call too.
    is_busy: Cell<bool>,
    thread: UnsafeCell<Thread>,
}

/// Stands for the state while it is being made or taken apart.
const CHANGING: *const Local = std::ptr::dangling();

thread_local! {
    static LOCAL: Cell<*const Local> = const { Cell::new(std::ptr::null()) };
    /// The key's destructor has run, and may not run again.
    static IS_ENDING: Cell<bool> = const { Cell::new(false) };
}
static KEY: List<libc::pthread_key_t> = List::new();

impl Local {
    /// `None` if the call has interrupted another.
    #[inline(always)]
    fn borrow<T>(&self, body: impl FnOnce(&mut Thread) -> T) -> Option<T> {
        if self.is_busy.get() {
            return None;
        }
        self.is_busy.set(true);
        compiler_fence(Ordering::SeqCst);
        // SAFETY: only this thread has it, and `is_busy` keeps it from being borrowed twice.
        let result = body(unsafe { &mut *self.thread.get() });
        compiler_fence(Ordering::SeqCst);
        self.is_busy.set(false);
        Some(result)
    }
}

#[inline(always)]
fn from_table<'a>() -> Option<&'a Local> {
    // SAFETY: the entry is this thread's own box, which `end` takes out of the table before it frees it.
    thread_table::get().map(|address| unsafe { &*(address as *const Local) })
}

/// Runs `body` on this thread's state if that can be found at once. `body` must not panic.
#[inline(always)]
pub fn try_with_thread<T>(body: impl FnOnce(&mut Thread) -> Option<T>) -> Option<T> {
    from_table()?.borrow(body)?
}

/// Runs `body` on this thread's state, or gives `fallback` if the call cannot be recorded.
#[inline(always)]
pub fn with_thread<T>(fallback: T, body: impl FnOnce(&mut Thread) -> T) -> T {
    let Some(local) = from_table().or_else(find) else { return fallback };
    match local.borrow(|thread| guard(None, || Some(body(thread)))) {
        Some(result) => result.unwrap_or(fallback),
        None => {
            count_abandoned();
            fallback
        }
    }
}

#[cold]
fn count_abandoned() {
    if let Some(recorder) = process::started() {
        recorder.log.add(Status::Abandoned, 1);
    }
}

/// The thread's state in this process, made if need be.
#[inline(never)]
fn find<'a>() -> Option<&'a Local> {
    let mut local = LOCAL.replace(CHANGING);
    if local == CHANGING {
        count_abandoned();
        return None;
    }
    compiler_fence(Ordering::SeqCst);
    let found = guard(None, || {
        let recorder = process::recorder()?;
        // SAFETY: it is null or this thread's own box.
        let known = unsafe { local.as_ref() };
        if let Some(busy) = known.filter(|known| known.is_busy.get()) {
            return Some(busy);
        }
        // SAFETY: it is not busy, and `CHANGING` keeps a signal handler from it.
        let thread = known.map(|known| unsafe { &*known.thread.get() });
        if !thread.is_some_and(|thread| std::ptr::eq(thread.recorder, recorder)) {
            local = begin(recorder, thread);
        }
        // SAFETY: as above, and no longer null.
        Some(unsafe { &*local })
    });
    compiler_fence(Ordering::SeqCst);
    LOCAL.set(local);
    found
}

/// State that came through a fork is leaked: dropping it would hand the parent's chunk to the child.
#[cold]
fn begin(recorder: &'static Recorder, inherited: Option<&Thread>) -> *const Local {
    // SAFETY: the key is a live local, and its destructor never unwinds or is unloaded.
    let has_destructor = unsafe {
        let mut key = 0;
        let create = || (libc::pthread_key_create(&mut key, Some(end)) == 0).then(|| KEY.push(key));
        let key = KEY.iter().next().or_else(create);
        key.is_some_and(|key| libc::pthread_setspecific(*key, CHANGING.cast()) == 0)
    };
    let (id, name) = crate::threads::id_and_name();
    let thread = Thread::begin(recorder, id, &name, inherited);
    let local = Box::into_raw(Box::new(Local { is_busy: Cell::new(false), thread: UnsafeCell::new(thread) }));
    if has_destructor && !IS_ENDING.get() {
        thread_table::insert(local as usize);
    }
    local
}

extern "C" fn end(_: *mut c_void) {
    IS_ENDING.set(true);
    thread_table::remove();
    let local = LOCAL.replace(CHANGING);
    compiler_fence(Ordering::SeqCst);
    if !local.is_null() && local != CHANGING {
        // SAFETY: it came from `begin`, and nothing leads to it any more.
        let local = unsafe { Box::from_raw(local.cast_mut()) };
        let thread = local.thread.into_inner();
        let is_ours = process::started().is_some_and(|recorder| std::ptr::eq(thread.recorder, recorder));
        // A signal handler may have ended the thread in the middle of a call.
        if is_ours && !local.is_busy.get() {
            guard((), || thread.end());
        } else {
            std::mem::forget(thread);
        }
    }
    LOCAL.set(std::ptr::null());
}
