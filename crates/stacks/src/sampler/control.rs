//! Stopping a sampler from another thread.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A read blocks while the driver holds a process's address space, and nobody is kept waiting for that.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Control {
    stage: Mutex<Stage>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Running,
    Stopping,
    Stopped,
}

/// Says that the sampler has stopped when it is dropped, even by a panic.
pub(super) struct Running<'a>(&'a Control);

impl Control {
    /// Returns once the sampler has closed its log.
    pub fn stop(&self) {
        let mut stage = self.lock();
        if *stage == Stage::Running {
            *stage = Stage::Stopping;
            self.changed.notify_all();
        }
        drop(self.changed.wait_timeout_while(stage, STOP_TIMEOUT, |stage| *stage != Stage::Stopped));
    }

    pub(super) fn running(&self) -> Running<'_> {
        Running(self)
    }

    /// Sleeps, and says whether to stop.
    pub(super) fn wait(&self, time: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), time, |stage| *stage == Stage::Running);
        *waited.unwrap_or_else(PoisonError::into_inner).0 != Stage::Running
    }

    fn lock(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        *self.0.lock() = Stage::Stopped;
        self.0.changed.notify_all();
    }
}
