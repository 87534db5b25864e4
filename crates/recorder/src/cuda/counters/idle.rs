//! Waiting for a GPU's earlier work, for a limited time. That work may itself be waiting for this
//! thread, as a persistent kernel does.
//!
//! Drivers before CUDA 12.5 cannot be asked whether a context is idle. So another thread makes the
//! blocking call, and is left in it if the time runs out.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use warplight_cupti::Context;
use warplight_cupti::driver::Driver;

use crate::lock;

/// The limit halves each time that it is reached, so that a program with such a kernel in every step
/// is not held up in every step.
const FIRST_LIMIT: Duration = Duration::from_secs(10);
const LEAST_LIMIT: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct IdleWait(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    stage: Stage,
    timeouts: u32,
}

#[derive(Default)]
enum Stage {
    #[default]
    Unused,
    Starting,
    Waiting,
    Ended(Result<(), String>),
}

impl IdleWait {
    /// Whether the work finished in time. Only one thread may wait at once.
    pub fn wait(&self, driver: Driver, context: Context) -> Result<bool, String> {
        let (state, changed) = &*self.0;
        let mut guard = lock(state);
        if matches!(guard.stage, Stage::Waiting) {
            return Ok(false);
        }
        let shared = self.0.clone();
        let advance = move |stage| {
            lock(&shared.0).stage = stage;
            shared.1.notify_all();
        };
        let synchronise = move || {
            advance(Stage::Waiting);
            advance(Stage::Ended(driver.synchronize_context(context)));
        };
        crate::threads::spawn(c"warplight-sync", synchronise)
            .map_err(|error| format!("no thread to wait for the GPU with: {error}"))?;
        guard.stage = Stage::Starting;
        let started = changed.wait_while(guard, |state| matches!(state.stage, Stage::Starting));
        guard = started.unwrap_or_else(PoisonError::into_inner);

        let limit = (FIRST_LIMIT / 2_u32.saturating_pow(guard.timeouts)).max(LEAST_LIMIT);
        let waited = changed.wait_timeout_while(guard, limit, |state| matches!(state.stage, Stage::Waiting));
        guard = waited.unwrap_or_else(PoisonError::into_inner).0;
        if let Stage::Ended(outcome) = &guard.stage {
            return outcome.clone().map(|()| true);
        }
        guard.timeouts += 1;
        Ok(false)
    }
}
