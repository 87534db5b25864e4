//! A launch from its plan to its end. The processes of a job record themselves; the launcher prepares,
//! waits and collects.

mod attached;
mod finished;
mod unrecorded;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use warplight_core::Identity;
use warplight_log::clock;
use warplight_queue::Queue;
use warplight_report::folder::RUNS;
use warplight_report::{FORMAT_VERSION, Run};

pub use self::attached::place_recorder;
pub use self::finished::{Collected, Finished, Summary};
use self::unrecorded::Unrecorded;
use crate::claim::{self, Output};
use crate::container::{self, Container};
use crate::environment::assignments;
use crate::plan::{Lane, Plan};
use crate::process::CannotStart;
use crate::process::child::Suspended;
use crate::process::forward::Forwarder;
use crate::process::tree::ProcessTree;
use crate::queue;
use crate::ranks::{self, Member, Restarts};
use crate::session::SessionOwner;
use crate::signals::Signals;
use crate::supervise::Supervisor;
use crate::supervise::health::Health;
use crate::supervise::recording::Recording;
#[cfg(target_os = "linux")]
use crate::supervise::sampling::Sampling;

/// The report has its name and the command its process, but the command has not started.
pub struct Prepared {
    plan: Plan,
    member: Option<Member>,
    queue: Option<Queue>,
    signals: Signals,
    tree: ProcessTree,
    forwarder: Forwarder,
    child: Suspended,
    session: SessionOwner,
    output: Output,
}

/// The command has started.
pub struct Running {
    plan: Plan,
    run: Run,
    signals: Signals,
    tree: ProcessTree,
    forwarder: Forwarder,
    session: SessionOwner,
    output: Output,
    recording: Option<Recording>,
    container: Option<Container>,
}

impl Plan {
    /// The process must have only one thread. This may replace it: with the starter of a job's ranks, if each
    /// needs a launcher of its own, or with the command itself, in a rank that has nowhere to record.
    pub fn prepare(self) -> Result<Prepared> {
        let queue = self.counters.as_ref().map(|_| queue::open()).transpose()?;
        container::become_launcher_of_ranks(&self.command);
        let member = Member::from_environment(&self.command, self.ranks.as_ref());
        if member.as_ref().is_none_or(|member| member.rank == 0) {
            for notice in &self.notices {
                log::info!("{notice}");
            }
        }

        let signals = Signals::block();
        // Orphans become our children, so that we can wait for daemons too.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        let mut tree = ProcessTree::before_fork();
        let forwarder = Forwarder::start(signals, &self.command);
        tree.witness = forwarder.witness_pid();
        let child = Suspended::fork(signals).context("cannot start a process")?;

        match self.claim_names(member.as_ref(), child.pid) {
            Ok((session, output)) => {
                Ok(Prepared { plan: self, member, queue, signals, tree, forwarder, child, session, output })
            }
            Err(error) => {
                drop(forwarder);
                Err(Unrecorded { member: member.as_ref(), plan: &self, signals, suspended: child.pid }
                    .exec(error))
            }
        }
    }

    /// Takes the session's name, if there is one, and the report's. `pid` is the command's.
    fn claim_names(&self, member: Option<&Member>, pid: u32) -> Result<(SessionOwner, Output)> {
        let session = SessionOwner::open(self, pid, member.map(|it| (&*it.job.id, it.rank)))?;
        let output = match session.spool() {
            Some(spool) => Output::claim(spool, pid, false.into())?,
            None => claim::claim_for_rank(member, self, pid)?,
        };
        Ok((session, output))
    }

    fn describe(&self, pid: u32) -> Run {
        let identity = Identity::of_this_process();
        let lanes = Lane::ALL.into_iter().filter(|&lane| self.traces(lane));
        Run {
            format_version: FORMAT_VERSION,
            warplight_version: env!("CARGO_PKG_VERSION").into(),
            id: identity.id(),
            host: identity.host(),
            command: Path::new(&self.command[0])
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            pid,
            began_ns: identity.began_ns,
            traced: lanes.map(|lane| lane.name().into()).collect(),
            ..Run::default()
        }
    }
}

impl Prepared {
    /// The report, as the user would write it.
    pub fn report(&self) -> &Path {
        &self.output.shown
    }

    /// Whether refusing to run would end a whole job: this is one of its ranks, or it has been restarted.
    pub fn must_run(&self) -> bool {
        self.member.is_some() || Restarts::from_environment().total() > 0
    }

    /// Of a job's ranks, one says what holds for all.
    pub fn speaks_for_job(&self) -> bool {
        self.member.as_ref().is_none_or(|member| member.rank == 0)
    }

    /// Puts everything back as it was.
    pub fn abandon(self) {
        self.output.abandon();
    }

    pub fn spawn(self) -> Result<Running, CannotStart> {
        let Self { plan, member, queue, signals, tree, mut forwarder, child, mut session, output } = self;
        let mut run = plan.describe(child.pid);
        ranks::describe(&mut run, member.as_ref(), plan.ranks.as_ref());
        let mut others = ranks::variables(&run);
        others.extend(plan.variables.iter().cloned());
        if let Some(queue) = queue.as_ref().filter(|queue| !queue.held.is_empty()) {
            others.push((warplight_queue::variable::HELD.into(), queue.held.to_string()));
        }

        let staging = container::staging_for(&plan.command, &output.own, &run.id);
        let windows: PathBuf = staging.with_logs().map_or_else(|| output.own.join(RUNS), Path::to_owned);
        let command =
            if plan.counters.is_some() { container::with_grant(&plan.command) } else { plan.command.clone() };
        let (recording, variables, container) = match Recording::prepare(&plan, &output, &run.id, &windows) {
            Ok(mut recording) => {
                let environment = &mut recording.environment;
                environment.others = others;
                #[cfg(target_os = "linux")]
                Sampling::announce(&mut environment.config);
                environment.queue = queue.filter(|queue| queue.place.shared).map(|queue| queue.place.path);
                if let Some(windows) = session.windows_file() {
                    environment.config.windows = Some(windows);
                }
                let container = Container::prepare(&command, environment, &output.own, &mut run, staging);
                let mut variables = environment.variables();
                if let Some((ranges, library)) = plan.operator_ranges.zip(environment.nvtx_hook.as_ref()) {
                    if container.is_some() {
                        log::info!(
                            "ignoring --pytorch: it would replace the image's PYTHONPATH, so run warplight inside the container"
                        );
                    } else {
                        ranges.add_to(&mut variables, library);
                    }
                }
                (Some(recording), variables, container)
            }
            // With no means to record, the program still runs: that is what its user needs most.
            Err(problem) => {
                run.problems.push(problem);
                (None, assignments(&others), None)
            }
        };

        session.begin(&plan, &output, &run);
        forwarder.forget_sightings();
        let started = match &container {
            Some(container) => child.start(&container.command, &[]),
            None => child.start(&command, &variables),
        };
        if let Err(error) = started {
            if let Some(container) = container {
                container.close(&output.own, true);
            }
            output.abandon();
            return Err(CannotStart { program: command[0].clone(), error });
        }
        output.commit();
        session.announce();
        Ok(Running { plan, run, signals, tree, forwarder, session, output, recording, container })
    }
}

impl Running {
    /// Waits for the job to end. From then on, a further Ctrl-C or SIGTERM ends the launcher.
    pub fn supervise(self) -> Finished {
        let Self {
            plan,
            mut run,
            signals,
            tree,
            forwarder,
            mut session,
            mut output,
            mut recording,
            container,
        } = self;
        // An engine's container is no descendant, and its client is of no interest.
        #[cfg(target_os = "linux")]
        let sampling = match &recording {
            Some(recording) if container.as_ref().is_none_or(|container| container.engine.is_none()) => {
                Sampling::start(&recording.environment.config, &tree)
            }
            _ => None,
        };
        let health = match &recording {
            Some(recording) if plan.samples_gpus => {
                Health::new(&recording.environment.config, &run, &output.path)
            }
            _ => None,
        };
        let mut schedule = recording.as_mut().and_then(|recording| recording.schedule.take());
        let supervisor = Supervisor {
            pid: run.pid,
            tree,
            report: &output.shown,
            logs: output.link().unwrap_or(&output.own),
            wait: plan.wait,
            forwarder,
            recording: recording.as_mut(),
            schedule: schedule.as_mut(),
            health,
            engine: container.as_ref().and_then(|container| container.engine.as_ref()),
            session: &session,
        };
        let outcome = supervisor.wait();
        #[cfg(target_os = "linux")]
        drop(sampling);
        let mut known = outcome.known;
        known.writers_ended = container.is_some() && known.job_ended;
        run.ended_ns = clock::realtime();
        run.exit = Some(outcome.exit);
        run.ended_by = outcome.ended_by;
        run.windows = schedule.as_ref().map(|schedule| schedule.conclude(known.job_ended));

        signals.allow_interruption();
        let windows_file =
            schedule.map(|it| it.file.strip_prefix(&output.own).unwrap_or(&it.file).to_owned());
        output.follow_rename();
        if let Some(recording) = &mut recording {
            run.problems.extend(recording.problems(&output.own));
        }
        run.removed_processes = session.stop_work();
        Finished { plan, exit: outcome.exit, run, known, container, session, recording, windows_file, output }
    }
}
