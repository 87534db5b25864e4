//! Waiting for the job: reaping, forwarding signals and keeping the schedule. Nothing here has a
//! time-out on the program, however slow its driver is.

use warplight_core::procfs::Stat;
use warplight_core::{Identity, Liveness};
use warplight_report::logs;

use self::health::Health;
use self::recording::Recording;
use self::schedule::Schedule;
use self::watch::Watch;
use crate::plan::Wait;
use crate::process::forward::Forwarder;
use crate::process::tree::ProcessTree;
use crate::session::SessionOwner;
use crate::signals::{self, ENDING};
mod contained;
pub mod counting;
pub mod health;
mod missed;
pub mod recording;
#[cfg(target_os = "linux")]
pub mod sampling;
pub mod schedule;
pub mod watch;

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{self, WaitOptions};
use warplight_core::text::{counted, for_terminal};
use warplight_log::clock;
use warplight_report::{EndedBy, Exit, KnownExits};

use crate::container::Engine;

const SCHEDULE_TICK: Duration = Duration::from_millis(5);
const IDLE_TICK: Duration = Duration::from_millis(200);
/// How long stragglers get to start recording, or to end if the job was told to. We name them after it.
pub const GRACE: Duration = Duration::from_secs(2);

pub struct Supervisor<'a> {
    pub pid: u32,
    pub tree: ProcessTree,
    pub report: &'a Path,
    /// The folder that has this launcher's `raw` folder.
    pub logs: &'a Path,
    pub wait: Wait,
    pub forwarder: Forwarder,
    pub recording: Option<&'a mut Recording>,
    pub schedule: Option<&'a mut Schedule>,
    pub health: Option<Health>,
    /// Set if the command is the client of a container engine.
    pub engine: Option<&'a Engine>,
    pub session: &'a SessionOwner,
}

pub struct Outcome {
    pub exit: Exit,
    pub known: KnownExits,
    /// By a signal, a schedule or a session.
    pub told_to_end: bool,
    /// Set if the schedule signalled the command while it ran.
    pub ended_by: Option<EndedBy>,
}

/// How things stand once the command has ended and its descendants have not.
struct Stragglers {
    exit: Exit,
    since: Instant,
    last_awaited: Instant,
    announced: bool,
}

impl Supervisor<'_> {
    pub fn wait(mut self) -> Outcome {
        match self.engine {
            Some(engine) => contained::wait(self, engine),
            None => self.wait_for_descendants(),
        }
    }

    /// Waits for the command, and for those of its descendants that count.
    fn wait_for_descendants(&mut self) -> Outcome {
        let mut known = KnownExits::default();
        let mut stragglers: Option<Stragglers> = None;
        let mut told_to_end: Option<Instant> = None;
        let mut has_killed = false;
        let mut ended_by = None;
        let mut watch = Watch::new();
        loop {
            known.job_ended = reap(&mut known, &mut self.tree);
            if let Some(&(exit, _)) = known.exits.get(&self.pid) {
                known.job_ended = known.job_ended || self.tree.only_inherited_remain();
                let now = Instant::now();
                let stragglers = stragglers.get_or_insert(Stragglers {
                    exit,
                    since: now,
                    last_awaited: now,
                    announced: false,
                });
                let waited_enough =
                    told_to_end.is_some_and(|told| told.max(stragglers.since).elapsed() > GRACE);
                if waited_enough && !known.job_ended {
                    let left = in_words(&self.tree.members());
                    log::info!("the job was told to end; not waiting for {left}");
                }
                if known.job_ended || waited_enough || !self.waits_for(stragglers, &watch) {
                    let told_to_end = told_to_end.is_some();
                    return Outcome { exit: stragglers.exit, known, told_to_end, ended_by };
                }
            }
            let program = stragglers.is_none().then_some(self.pid);
            // A program that runs on has taken the signal for something else, such as a reload.
            told_to_end.take_if(|told| program.is_some() && !has_killed && told.elapsed() > GRACE);
            let left_holds = watch.look(self.logs, &self.tree, self.health.as_mut());
            if let Some(recording) = &mut self.recording {
                recording.look(self.logs, &self.tree);
            }
            if let Some(schedule) = &self.schedule {
                schedule.forget(left_holds);
            }
            let schedule = self.schedule.as_mut().filter(|schedule| !schedule.is_over());
            let timeout = if schedule.is_some() { SCHEDULE_TICK } else { IDLE_TICK };
            let due = schedule.and_then(|schedule| schedule.tick(self.report, self.logs));
            match due {
                Some((_, reason)) if program.is_some() => ended_by = Some(reason),
                Some(_) => self.announce_end_of_stragglers(),
                None => {}
            }
            if let Some(number) = due.map(|(number, _)| number).or_else(|| self.session.asked_signal()) {
                self.kill(number, program);
                (told_to_end, has_killed) = (Some(Instant::now()), true);
            }
            let is_in_job = |sender| self.tree.members().iter().any(|member| member.pid == sender);
            let is_ending = |number| ENDING.contains(&number) && !signals::is_ignored(number);
            if self.forwarder.receive(timeout, program, is_in_job).is_some_and(is_ending) {
                told_to_end.get_or_insert_with(Instant::now);
            }
            while let Some(number) = self.forwarder.due() {
                match program {
                    Some(pid) => signals::send(pid, number),
                    None => self.signal_stragglers(number),
                }
            }
        }
    }

    /// Says whether to wait any longer, and tells the user.
    fn waits_for(&self, stragglers: &mut Stragglers, watch: &Watch) -> bool {
        // What an engine's client leaves behind, such as Podman's monitor, is no part of the job.
        if self.engine.is_some() {
            return false;
        }
        if self.wait == Wait::Primary {
            log::info!(
                "the command left processes running, which go on recording; this summary lacks what they do \
                 later, and `warplight stats` will have it",
            );
            return false;
        }
        // A session's server may put itself in the background long before it starts CUDA.
        let is_starting =
            self.session.is_on_demand() && stragglers.exit == Exit::Code(0) && !watch.has_seen_a_log();
        if self.wait == Wait::All || is_starting || logs::alive(self.logs).next().is_some() {
            stragglers.last_awaited = Instant::now();
            if stragglers.since.elapsed() > GRACE && !stragglers.announced {
                stragglers.announced = true;
                log::info!(
                    "the command has ended; waiting for {}. Ctrl-C stops waiting, and `--wait primary` never waits",
                    in_words(&self.awaited())
                );
            }
        } else if stragglers.last_awaited.elapsed() > GRACE {
            log::info!(
                "the command has ended, and nothing is recording; not waiting for {}. `--wait all` would",
                in_words(&self.tree.members())
            );
            return false;
        }
        true
    }

    /// The processes that stand for the program once the command has ended.
    fn awaited(&self) -> Vec<Stat> {
        let mut members = self.tree.members();
        let writers: Vec<Identity> = logs::alive(self.logs).map(|log| *log.identity()).collect();
        let pids_are_ours = writers.iter().all(|writer| writer.liveness() == Liveness::Running);
        let is_starting = self.session.is_on_demand() && writers.is_empty();
        if self.wait == Wait::Recording && pids_are_ours && !is_starting {
            members.retain(|member| writers.iter().any(|writer| writer.pid == member.pid));
        }
        members
    }

    fn announce_end_of_stragglers(&self) {
        let awaited = self.awaited();
        if !awaited.is_empty() {
            log::info!(
                "the command has ended, and recording is over; ending {}. `--kill none` would not",
                in_words(&awaited)
            );
        }
    }

    fn signal_stragglers(&self, number: i32) {
        self.awaited().iter().for_each(|member| signals::send(member.pid, number));
    }

    /// Signals the program's process group, but for the launcher and its neighbours in a pipeline.
    fn kill(&self, number: i32, program: Option<u32>) {
        if self.engine.is_some_and(|engine| engine.signal(number)) {
            return;
        }
        let Some(pid) = program else { return self.signal_stragglers(number) };
        let tree = self.tree.members();
        let group = tree.iter().find(|member| member.pid == pid).map(|member| member.group);
        signals::send(pid, number);
        for member in tree.iter().filter(|member| member.pid != pid && Some(member.group) == group) {
            signals::send(member.pid, number);
        }
    }
}

/// Notes how each finished child ended, and says whether none is left.
fn reap(known: &mut KnownExits, tree: &mut ProcessTree) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                tree.reaped(pid.as_raw_pid() as u32);
                let exit =
                    status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal));
                known.exits.extend(exit.map(|exit| (pid.as_raw_pid() as u32, (exit, clock::realtime()))));
            }
            Ok(None) => return false,
            Err(error) => return error == rustix::io::Errno::CHILD,
        }
    }
}

fn in_words(members: &[Stat]) -> String {
    let count = counted(members.len() as u64, "process", "processes");
    match members.first() {
        Some(first) => {
            format!("{count} that it left running, such as {} (pid {})", for_terminal(&first.name), first.pid)
        }
        None => "the processes that it left running".into(),
    }
}
