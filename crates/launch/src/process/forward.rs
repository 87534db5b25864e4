//! Deciding which of the launcher's signals to pass on, so that the program gets each as often as it
//! would with no launcher.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::time::Duration;

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGWINCH, c_int};
use warplight_core::Identity;

use super::witness::{Sighting, Witness, now};
use crate::signals::{self, LAST_STANDARD, Received, Signals};

/// How long after the launcher the witness may get its copy of a signal, from a sender that goes through
/// the job's processes one by one. A signal for the launcher alone is late by this much.
const HOLD: Duration = Duration::from_millis(100);
/// How long before the launcher it may get it.
const LEAD: Duration = Duration::from_millis(300);
/// `timeout` signals its child and then its group, within this time. The kernel makes one of the two.
const TOGETHER: Duration = Duration::from_millis(25);
const FROM_TERMINAL: [c_int; 6] = [SIGINT, SIGQUIT, SIGHUP, SIGTSTP, SIGCONT, SIGWINCH];

pub struct Forwarder {
    signals: Signals,
    /// With none, as when the user may start no more processes, everything is passed on.
    witness: Option<Witness>,
    witness_has_left: bool,
    held: VecDeque<Held>,
    seen: Vec<Sighting>,
    /// The last time at which no signal was waiting.
    last_quiet: Duration,
    asked_to_stop: bool,
}

struct Held {
    signal: Received,
    /// It came between these two times, which are far apart if the launcher was held up.
    earliest: Duration,
    taken: Duration,
}

impl Forwarder {
    /// Call it before the program's process is made, so that `pgrep -n` finds the program.
    pub fn start(signals: Signals, command: &[OsString]) -> Self {
        let witness = Witness::start(command).ok();
        let (held, seen) = Default::default();
        Self {
            signals,
            witness,
            witness_has_left: false,
            held,
            seen,
            last_quiet: now(),
            asked_to_stop: false,
        }
    }

    /// Call it just before the program starts, which has not had what the witness had until now.
    pub fn forget_sightings(&mut self) {
        if let Some(witness) = &mut self.witness {
            witness.sightings();
        }
    }

    pub fn witness_pid(&self) -> Option<u32> {
        self.witness.as_ref().map(|witness| witness.pid)
    }

    /// Waits for a signal, and gives its number. `program` is `None` once the command has ended.
    pub fn receive(
        &mut self,
        timeout: Duration,
        program: Option<u32>,
        is_in_job: impl Fn(u32) -> bool,
    ) -> Option<c_int> {
        let began = now();
        self.stop_with(program);
        let until_due = self.held.front().map(|first| (first.taken + HOLD).saturating_sub(began));
        let signal = self.signals.next(timeout.min(until_due.unwrap_or(timeout)));
        let other_group = program.and_then(signals::other_group);
        if other_group.is_some() {
            self.move_witness_out();
        }
        let Some(signal) = signal else {
            self.last_quiet = began;
            return None;
        };
        let number = signal.number;
        if [SIGTSTP, SIGCONT].contains(&number) {
            self.asked_to_stop = number == SIGTSTP;
        }
        let must_decide = match signal.sender {
            _ if number == SIGCHLD => false,
            // A member of the job that signals its parent does not mean itself.
            Some(sender) => sender != std::process::id() && !is_in_job(sender),
            // The kernel's others are for our whole group, or concern only us, as SIGXCPU does.
            None => number == SIGALRM || [SIGHUP, SIGCONT].contains(&number) && signals::leads_session(),
        };
        if must_decide {
            self.hold(Held { signal, earliest: self.last_quiet, taken: now() });
        } else if let Some(group) = other_group
            && signal.sender.is_none()
            && FROM_TERMINAL.contains(&number)
            // With no launcher the program would lead our group, which it could then not leave.
            && signals::leads_group()
        {
            signals::send_to_group(group, number);
        }
        Some(number)
    }

    fn hold(&mut self, new: Held) {
        let is_same = |old: &Held| old.signal == new.signal && new.taken < old.taken + TOGETHER;
        if new.signal.number > LAST_STANDARD || !self.held.iter().any(is_same) {
            self.held.push_back(new);
        }
    }

    /// The next signal that has turned out to be for the launcher alone.
    pub fn due(&mut self) -> Option<c_int> {
        while let Some(held) = self.held.pop_front_if(|first| first.taken + HOLD <= now()) {
            let number = held.signal.number;
            self.seen.extend(self.witness.iter_mut().flat_map(Witness::sightings));
            self.seen.retain(|sighting| sighting.time + LEAD > held.earliest);
            let Some(index) = self.seen.iter().position(|sighting| sighting.number == number) else {
                return Some(number);
            };
            let sighting = self.seen.remove(index);
            // On a busy machine, the two signals of `timeout` may have come further apart.
            if number <= LAST_STANDARD {
                self.held
                    .retain(|later| later.signal != held.signal || later.taken > sighting.time + TOGETHER);
            }
        }
        None
    }

    /// Our group's signals no longer reach the program, so they must not reach the witness.
    fn move_witness_out(&mut self) {
        if let Some(witness) = &mut self.witness
            && !self.witness_has_left
        {
            witness.leave_group();
            witness.sightings();
            self.witness_has_left = true;
        }
    }

    /// A shell learns of Ctrl-Z from the launcher, which stops only if the program has.
    fn stop_with(&mut self, program: Option<u32>) {
        let is_stopped = || program.is_none_or(|pid| Identity::of_child(pid).is_stopped());
        if self.asked_to_stop && is_stopped() {
            self.asked_to_stop = false;
            self.signals.stop_if(is_stopped);
        }
    }
}
