//! An output under its temporary name, which is removed if the command fails or is interrupted.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use tempfile::NamedTempFile;

/// The paths of the drafts: a packed database has two. None is freed, since a handler may be using it.
static PATHS: [AtomicPtr<c_char>; 2] = [const { AtomicPtr::new(null_mut()) }; _];

pub struct Draft {
    pub file: NamedTempFile,
    _registered: Registered,
}

struct Registered(Option<&'static AtomicPtr<c_char>>);

impl Draft {
    pub fn new(file: NamedTempFile) -> Self {
        let slot = PATHS.iter().find(|slot| slot.load(SeqCst).is_null());
        if let (Some(slot), Ok(path)) = (slot, CString::new(file.path().as_os_str().as_bytes())) {
            slot.store(path.into_raw(), SeqCst);
        }
        for number in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
            // SAFETY: zeros are a valid `sigaction`, and the handler makes only calls that a handler may.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(number, null_mut(), &mut action);
                if action.sa_sigaction == libc::SIG_DFL {
                    action.sa_sigaction = remove_and_die as extern "C" fn(c_int) as libc::sighandler_t;
                    libc::sigaction(number, &action, null_mut());
                }
            }
        }
        Self { file, _registered: Registered(slot) }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.store(null_mut(), SeqCst);
        }
    }
}

extern "C" fn remove_and_die(number: c_int) {
    // SAFETY: each path is null or a C string that is never freed, and all three calls are safe in a handler.
    unsafe {
        for path in PATHS.iter().map(|slot| slot.load(SeqCst)).filter(|path| !path.is_null()) {
            libc::unlink(path);
        }
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
    }
}
