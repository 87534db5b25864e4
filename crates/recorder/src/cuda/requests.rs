//! How the program's threads ask the flusher for a flush. They never call CUPTI's flush themselves, so
//! they can give up on one that hangs.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock;

/// Each does all that the ones before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flush {
    /// The buffers whose records are all complete.
    Complete,
    /// Every buffer, with zero times in its unfinished records.
    Forced,
    /// The one at exit.
    Final,
}

#[derive(Default)]
pub struct Requests {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    has_flusher: bool,
    wanted: Option<Flush>,
    begun: u64,
    ended: u64,
    /// The value of `ended` when somebody last gave up. Nobody waits again until it has changed.
    stuck_at: Option<u64>,
    exiting: bool,
}

pub enum Answer {
    Done,
    NoFlusher,
    TimedOut,
    /// An earlier request timed out, and the flusher has not moved since.
    StillStuck,
}

impl Requests {
    pub fn flusher_started(&self) {
        lock(&self.state).has_flusher = true;
    }

    /// Whether the final flush has been asked for.
    pub fn is_exiting(&self) -> bool {
        lock(&self.state).exiting
    }

    /// Waits for a flush that begins after this call. It gives up when `timeout` has passed with no
    /// change in `progress`.
    pub fn ask(&self, flush: Flush, timeout: Duration, progress: impl Fn() -> u64) -> Answer {
        let mut seen = progress();
        let mut state = lock(&self.state);
        state.exiting |= flush == Flush::Final;
        if !state.has_flusher {
            return Answer::NoFlusher;
        }
        let is_stuck = state.stuck_at == Some(state.ended);
        if !is_stuck || flush == Flush::Final {
            state.wanted = state.wanted.max(Some(flush));
        }
        if is_stuck {
            return Answer::StillStuck;
        }
        let ours = state.begun + 1;
        self.changed.notify_all();
        loop {
            let waited = self.changed.wait_timeout_while(state, timeout, |state| state.ended < ours);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if state.ended >= ours {
                return Answer::Done;
            }
            if std::mem::replace(&mut seen, progress()) == seen {
                // A forced flush that came late would zero the times of work that is running.
                if state.wanted == Some(Flush::Forced) {
                    state.wanted = Some(Flush::Complete);
                }
                state.stuck_at = Some(state.ended);
                return Answer::TimedOut;
            }
        }
    }

    /// The flusher's sleep. It ends early, with true, if there is a request.
    pub fn wait(&self, time: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.state), time, |state| state.wanted.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.wanted.is_some()
    }

    /// Runs one turn of the flusher, which is told what was asked for.
    pub fn serve(&self, turn: impl FnOnce(Option<Flush>)) {
        let wanted = {
            let mut state = lock(&self.state);
            state.begun += 1;
            state.wanted.take()
        };
        crate::guard((), || turn(wanted));
        lock(&self.state).ended += 1;
        self.changed.notify_all();
    }
}
