//! Our own threads, which the program's signals never reach, and the names of the program's.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

use crate::guard_slow;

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

/// The calling thread's, as the kernel has them.
pub fn id_and_name() -> (u32, Vec<u8>) {
    let mut name = [0_u8; 17];
    // SAFETY: the kernel writes at most 16 bytes of name, and the other call takes no argument.
    let id = unsafe {
        libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
        libc::syscall(libc::SYS_gettid)
    };
    (id as u32, CStr::from_bytes_until_nul(&name).unwrap_or_default().to_bytes().to_vec())
}

pub fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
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
