//! Finding a thread's state by its thread pointer. In a shared library a thread-local costs a call, which is
//! as much as all the rest of a push between a session's windows.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use warplight_log::Mapping;

const TABLE_BITS: u32 = 10;

/// A thread pointer, and the address of that thread's state.
type ThreadTableEntry = [AtomicU64; 2];
type Table = [ThreadTableEntry; 1 << TABLE_BITS];

/// Stands for the table until there is one. It stays empty.
static EMPTY: Table = [const { [const { AtomicU64::new(0) }; _] }; _];
const NO_TABLE: *mut Table = (&raw const EMPTY).cast_mut();
/// Points to a table that the kernel zeroes in a forked child.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(NO_TABLE);

#[inline(always)]
fn thread_pointer() -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        let pointer;
        // SAFETY: the ABI keeps the thread pointer's own value at its address.
        unsafe { std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly)) };
        pointer
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::pthread_self() as u64
    }
}

#[inline(always)]
fn entry_of(thread: u64) -> &'static ThreadTableEntry {
    // SAFETY: it is a static, or a leaked mapping of that size.
    let table = unsafe { &*TABLE.load(Acquire) };
    &table[((thread as u32).wrapping_mul(0x61c8_8647) >> (32 - TABLE_BITS)) as usize]
}

/// The address that this thread has [inserted](insert).
#[inline(always)]
pub fn get() -> Option<usize> {
    let me = thread_pointer();
    let [owner, address] = entry_of(me);
    (owner.load(Relaxed) == me).then(|| address.load(Relaxed) as usize)
}

/// It does nothing if another thread has the entry. The thread must [`remove`] it before it ends, since a later
/// thread may get the same pointer.
pub fn insert(state: usize) {
    if TABLE.load(Acquire) == NO_TABLE {
        let Ok(table) = Mapping::anonymous(size_of::<Table>()) else { return };
        table.wipe_on_fork();
        let start = table.words().as_ptr().cast_mut().cast();
        if TABLE.compare_exchange(NO_TABLE, start, AcqRel, Acquire).is_ok() {
            std::mem::forget(table);
        }
    }
    let me = thread_pointer();
    let [owner, address] = entry_of(me);
    // The owner is odd until the entry is ready, and no thread pointer is.
    if owner.compare_exchange(0, me | 1, AcqRel, Acquire).is_ok() {
        address.store(state as u64, Relaxed);
        owner.store(me, Release);
    }
}

pub fn remove() {
    let me = thread_pointer();
    let [owner, _] = entry_of(me);
    let _ = owner.compare_exchange(me, 0, AcqRel, Relaxed);
}

/// For a forked child, on kernels that cannot wipe the table themselves.
pub fn forget_parent() {
    TABLE.store(NO_TABLE, Release);
}
