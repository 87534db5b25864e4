//! The stack that PyTorch's autograd threads borrow: that of the thread which waits for them in `backward()`.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use warplight_core::names::AUTOGRAD_THREAD;
use warplight_core::tables::labels::BORROWED_FRAME;
use warplight_log::clock;
use warplight_stacks::memory::Remote;
use warplight_stacks::python::OtherThread;
use warplight_stacks::tree::EMPTY;

use super::Stacks;
use super::own_python::OwnPython;
use crate::{lock, threads};

/// A second backward pass may follow the first with no call between them, so a stack is read again after this long.
const FRESH_NS: i64 = 2_000_000;
/// No more threads than this are looked at.
const MAX_CANDIDATES: usize = 64;

thread_local! {
    /// The thread's id, and whether it is one of autograd's.
    static THREAD: Cell<Option<(u32, bool)>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct Waiter {
    /// The other thread that made a call last, and whether it has made one since its stack was read.
    last_caller: AtomicU32,
    has_moved: AtomicBool,
    borrowed: Mutex<Borrowed>,
}

#[derive(Default)]
struct Borrowed {
    stack: u32,
    read_at: i64,
    /// The waiting thread's id and state.
    thread: Option<(u32, u64)>,
    reader: OtherThread,
}

impl Stacks {
    /// It is empty on any thread but autograd's.
    #[inline]
    pub(super) fn borrowed_stack(&self, python: &OwnPython) -> u32 {
        let (id, is_autograd) = THREAD.get().unwrap_or_else(identify);
        let waiter = &self.waiter;
        if !is_autograd {
            if waiter.last_caller.load(Relaxed) != id || !waiter.has_moved.load(Relaxed) {
                waiter.last_caller.store(id, Relaxed);
                waiter.has_moved.store(true, Relaxed);
            }
            return EMPTY;
        }
        let borrowed = &mut *lock(&waiter.borrowed);
        let now = clock::monotonic();
        if waiter.has_moved.swap(false, Relaxed) || now - borrowed.read_at > FRESH_NS {
            borrowed.stack = self.find_waiter(python, borrowed, id).unwrap_or(EMPTY);
            borrowed.read_at = clock::monotonic();
        }
        borrowed.stack
    }

    #[cold]
    fn find_waiter(&self, python: &OwnPython, borrowed: &mut Borrowed, own_id: u32) -> Option<u32> {
        if let Some(stack) =
            borrowed.thread.and_then(|thread| self.stack_if_waiting(python, thread, borrowed))
        {
            return Some(stack);
        }
        let mut states = python.interpreter.threads(&mut Remote::of_this_process());
        states.reverse();
        states.sort_by_key(|state| state.thread != self.waiter.last_caller.load(Relaxed));
        let others = states.iter().filter(|state| state.thread != own_id).take(MAX_CANDIDATES);
        others
            .map(|state| (state.thread, state.address))
            .find_map(|thread| self.stack_if_waiting(python, thread, borrowed))
    }

    fn stack_if_waiting(
        &self,
        python: &OwnPython,
        (id, state): (u32, u64),
        borrowed: &mut Borrowed,
    ) -> Option<u32> {
        let (interpreter, mut remote) = (&python.interpreter, Remote::of_this_process());
        let runtime = &interpreter.runtime;
        let stack = borrowed
            .reader
            .stack(runtime, remote, state, |memory| interpreter.thread_of(memory, state) == Some(id))?;
        let known = &mut *self.known_mut();
        if !known.codes.waits_for_backward(runtime, &mut remote, &stack, &mut known.tree) {
            return None;
        }
        let mut frames = known.codes.describe(runtime, &mut remote, &stack, &mut known.tree)?;
        frames.push(known.tree.note(BORROWED_FRAME));
        borrowed.thread = Some((id, state));
        Some(known.tree.extend(EMPTY, &frames))
    }
}

#[cold]
fn identify() -> (u32, bool) {
    let (id, name) = threads::id_and_name();
    let found = (id, name.starts_with(AUTOGRAD_THREAD.as_bytes()));
    THREAD.set(Some(found));
    found
}
