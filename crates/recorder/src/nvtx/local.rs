//! Finding the calling thread's state, at any point of a thread's or a process's life.
//!
//! Rust's own thread-local destructors run before `atexit` handlers, which may still use NVTX. So
//! the thread-local here has no destructor, and a pthread key cleans up when a thread ends.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{Ordering, compiler_fence};

use warplight_log::format::Status;

use super::thread::Thread;
use crate::list::List;
use crate::recorder::Recorder;
use crate::{guard, process};

/// Stands in the slot while a call is under way, when a signal handler or an allocator may call too.
const BUSY: *mut Thread = std::ptr::dangling_mut();

thread_local! {
    static SLOT: Cell<*mut Thread> = const { Cell::new(std::ptr::null_mut()) };
}
static KEY: List<libc::pthread_key_t> = List::new();

/// Runs `body` on this thread's state, or gives `fallback` if the call cannot be recorded.
#[inline(always)]
pub fn with_thread<T>(fallback: T, body: impl FnOnce(&mut Thread) -> T) -> T {
    SLOT.with(|slot| {
        let mut thread = slot.replace(BUSY);
        if thread == BUSY {
            if let Some(recorder) = process::started() {
                recorder.log.add(Status::Abandoned, 1);
            }
            return fallback;
        }
        compiler_fence(Ordering::SeqCst);
        let result = guard(None, || {
            let recorder = process::recorder()?;
            // SAFETY: it is null or this thread's own box, and `BUSY` keeps it from being borrowed twice.
            match unsafe { thread.as_mut() } {
                Some(state) if std::ptr::eq(state.recorder, recorder) => {}
                inherited => thread = begin(recorder, inherited.as_deref()),
            }
            // SAFETY: as above, and no longer null.
            Some(body(unsafe { &mut *thread }))
        });
        compiler_fence(Ordering::SeqCst);
        slot.set(thread);
        result.unwrap_or(fallback)
    })
}

/// State that came through a fork is leaked: dropping it would hand the parent's chunk to the child.
#[cold]
fn begin(recorder: &'static Recorder, inherited: Option<&Thread>) -> *mut Thread {
    let mut name = [0_u8; 17];
    // SAFETY: the kernel writes at most 16 bytes of name, the key is a live local, and its
    // destructor never unwinds or is unloaded.
    let id = unsafe {
        libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
        let mut key = 0;
        let create = || (libc::pthread_key_create(&mut key, Some(end)) == 0).then(|| KEY.push(key));
        if let Some(key) = KEY.iter().next().or_else(create) {
            libc::pthread_setspecific(*key, BUSY.cast());
        }
        libc::syscall(libc::SYS_gettid)
    };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default();
    Box::into_raw(Box::new(Thread::begin(recorder, id as u32, name.to_bytes(), inherited)))
}

extern "C" fn end(_: *mut c_void) {
    let thread = SLOT.replace(BUSY);
    if !thread.is_null() && thread != BUSY {
        // SAFETY: it came from `begin`, and the slot no longer holds it.
        let thread = unsafe { Box::from_raw(thread) };
        if process::started().is_some_and(|recorder| std::ptr::eq(thread.recorder, recorder)) {
            guard((), || thread.end());
        } else {
            std::mem::forget(thread);
        }
    }
    SLOT.set(std::ptr::null_mut());
}
