//! Working on several threads.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

/// The demangler recurses.
const STACK_BYTES: usize = 64 << 20;

/// Runs `work` on up to `count` new threads, and then on this one, in case none could start.
pub(crate) fn run_on_threads<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, &work).ok();
        let workers: Vec<_> = (0..count).filter_map(spawn).collect();
        let mut results: Vec<T> = workers.into_iter().map(join).collect();
        results.push(work());
        results
    })
}

pub(crate) fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Work that goes on in the background. If no thread can start, it is done when its result is asked for.
pub struct Task<T>(Box<dyn FnOnce() -> T + Send>);

impl<T: Send + 'static> Task<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let work = Arc::new(Mutex::new(Some(work)));
        let run = move || work.lock().unwrap_or_else(PoisonError::into_inner).take().expect("it runs once")();
        match thread::Builder::new().spawn(run.clone()) {
            Ok(thread) => Self(Box::new(|| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))),
            Err(_) => Self(Box::new(run)),
        }
    }

    pub fn done(result: T) -> Self {
        Self(Box::new(|| result))
    }

    pub fn result(self) -> T {
        self.0()
    }
}
