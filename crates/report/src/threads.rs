//! Working on several threads.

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
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
