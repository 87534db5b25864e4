//! The fast path of pushes and pops. It does what [`calls`] does, on the same state, in the usual case only, and
//! leaves any other case to it untouched. It cannot panic.
//!
//! Without it and its assembly, a range between a session's windows costs several times its target of 10 ns.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

use warplight_log::open_ranges::{NAME_BYTES, Slot};

use super::calls::{self, Domain, Extended, Narrow, Plain};
use super::local::try_with_thread;

/// Says whether the whole name had room.
#[inline(always)]
fn copy(slot: Slot<'_>, name: &[u8]) -> bool {
    let fits = name.len() <= NAME_BYTES;
    if fits {
        slot.write_name(name);
    }
    fits
}

/// Finds a C string's end while it copies it, sixteen bytes at a time.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn copy_c_string(slot: Slot<'_>, name: *const c_char) -> bool {
    let mut done = 0;
    // Reading past a string's end is harmless only within a page. A page's first byte is refused too, so that one
    // comparison also refuses null.
    while done < NAME_BYTES && name.addr().wrapping_add(done).wrapping_sub(1) % 4096 < 4096 - 16 {
        let zeros: u32;
        // SAFETY: the bytes read lie in the same page as a byte of the string, as the C library's own
        // functions rely on. Those written lie in the slot's name, which only this thread writes.
        unsafe {
            std::arch::asm!(
                "movdqu {text}, [{from}]",
                "movdqu [{to}], {text}",
                "pxor {zero}, {zero}",
                "pcmpeqb {text}, {zero}",
                "pmovmskb {zeros:e}, {text}",
                from = in(reg) name.wrapping_add(done),
                to = in(reg) slot.name_words().as_ptr().wrapping_byte_add(done),
                text = out(xmm_reg) _, zero = out(xmm_reg) _, zeros = lateout(reg) zeros,
                options(nostack, preserves_flags),
            );
        }
        if zeros != 0 {
            return true;
        }
        // So that a short name runs straight through.
        super::unlikely();
        done += 16;
    }
    false
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn copy_c_string(slot: Slot<'_>, name: *const c_char) -> bool {
    copy(slot, Narrow(name).bytes())
}

#[inline(always)]
fn try_push_extended(domain: Domain, event: Extended) -> Option<c_int> {
    if super::nccl::is_nccl(domain.id()) {
        return None;
    }
    let (name, attributes) = event.plain()?;
    try_with_thread(|thread| {
        thread.try_push(domain.id(), attributes, |slot| match name {
            Plain::CString(name) => copy_c_string(slot, name),
            Plain::Bytes(name) => copy(slot, name),
        })
    })
}

pub extern "C" fn push_narrow(name: Narrow) -> c_int {
    let level = try_with_thread(|thread| thread.try_push(0, None, |slot| copy_c_string(slot, name.0)));
    level.unwrap_or_else(|| any_push(name))
}

pub extern "C" fn push_extended(event: Extended) -> c_int {
    push_in(Domain::DEFAULT, event)
}

pub extern "C" fn push_in(domain: Domain, event: Extended) -> c_int {
    try_push_extended(domain, event).unwrap_or_else(|| any_push_in(domain, event))
}

pub extern "C" fn pop() -> c_int {
    try_with_thread(|thread| thread.try_pop(0)).unwrap_or_else(|| pop_in_window(Domain::DEFAULT))
}

pub extern "C" fn pop_in(domain: Domain) -> c_int {
    try_with_thread(|thread| thread.try_pop(domain.id())).unwrap_or_else(|| pop_in_window(domain))
}

// These stay apart, so that the functions above need no stack frame.
#[inline(never)]
extern "C" fn any_push(name: Narrow) -> c_int {
    calls::push(name)
}

#[inline(never)]
extern "C" fn any_push_in(domain: Domain, event: Extended) -> c_int {
    calls::push_in(domain, event)
}

#[inline(never)]
extern "C" fn pop_in_window(domain: Domain) -> c_int {
    try_with_thread(|thread| thread.try_pop_in_window(domain.id())).unwrap_or_else(|| any_pop_in(domain))
}

#[inline(never)]
extern "C" fn any_pop_in(domain: Domain) -> c_int {
    calls::pop_in(domain)
}
