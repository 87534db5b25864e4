//! `warplight now`: what each process of a job is doing, read from its log.

mod compare;
mod finished;
mod show;

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use warplight_log::format::Status;
use warplight_log::{Identity, Liveness, clock};
use warplight_report::present::{Observer, Present};

use super::logs::{self, JobLog, State};
use super::registry::Kind;
use super::save;
use super::sessions::{Job, Target};
use crate::console;
use crate::input::seconds;
use crate::stdout::print;

/// CUPTI's records lag by a flush interval and the queue of work. If none of them comes for this long,
/// the GPU is not finishing something.
const OVERDUE_NS: i64 = 2_000_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Show it again at every interval, until the job ends
    #[arg(long)]
    watch: bool,
    /// The interval of --watch
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds, requires = "watch")]
    interval: Duration,
    /// Print JSON; with --watch, an object a line
    #[arg(long)]
    json: bool,
    /// Show every process and range, however many there are
    #[arg(long)]
    all: bool,
}

struct Process {
    identity: Identity,
    state: State,
    /// The moment that `present` is of: now, or the last sign of one that has ended or is silent.
    as_of: i64,
    /// How long CUPTI has delivered nothing complete, if that is too long.
    gpu_overdue_ns: Option<i64>,
    uses_cuda: bool,
    /// Its log has been converted and removed, so `present` is empty.
    is_converted: bool,
    present: Present,
}

struct View {
    /// The session or the report.
    title: String,
    time: i64,
    /// The launcher has gone, and with it the clock of ranges that begin outside a window.
    times_are_bounds: bool,
    processes: Vec<Process>,
}

impl Process {
    fn rank(&self) -> Option<u32> {
        self.identity.rank.try_into().ok()
    }

    fn look(log: &mut JobLog, observer: &mut Observer) -> Result<Self> {
        let state = log.state();
        let present = observer.look(&mut log.reader, &log.path)?;
        // Another host's clock may be ahead of ours.
        let as_of = log.last_seen().max(if state.is_alive() { clock::realtime() } else { 0 });
        let is_remote = log.identity().liveness() == Liveness::OtherHost;
        let heard = log.time(Status::WrittenUpTo).filter(|_| is_remote).unwrap_or(as_of);
        let lag = log.time(Status::CudaUpTo).map(|time| heard - time);
        let is_moving = log.time(Status::CudaMovedAt).is_some_and(|time| heard - time <= OVERDUE_NS);
        Ok(Self {
            identity: *log.identity(),
            state,
            as_of,
            gpu_overdue_ns: lag.filter(|&lag| lag > OVERDUE_NS && !is_moving && state == State::Running),
            uses_cuda: lag.is_some(),
            is_converted: false,
            present,
        })
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let job = args.target.find(None)?;
    let mut observers = HashMap::new();
    loop {
        let view = look(&job, &mut observers)?;
        let odd = compare::odd_ones_out(&view.processes);
        let text = match (args.json, args.watch) {
            (true, true) => format!("{}\n", show::json(&view, &odd)),
            (true, false) => format!("{:#}\n", show::json(&view, &odd)),
            (false, true) if io::stdout().is_terminal() => {
                show::screenful(&show::text(&view, &odd, args.all))
            }
            (false, watch) => show::text(&view, &odd, args.all) + if watch { "\n" } else { "" },
        };
        if !print(&text)? || !args.watch {
            return Ok(ExitCode::SUCCESS);
        }
        let has_processes = view.processes.iter().any(|process| process.state.is_alive());
        if !has_processes && job.session.as_ref().is_none_or(|session| !session.is_alive()) {
            console::notice("the job has ended");
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(args.interval.max(Duration::from_millis(10)));
    }
}

fn look(job: &Job, observers: &mut HashMap<PathBuf, Observer>) -> Result<View> {
    let (mut earlier, mut processes) = (std::mem::take(observers), Vec::new());
    for mut log in job.reports.iter().flat_map(|report| logs::all(report)) {
        let mut observer = earlier.remove(&log.path).unwrap_or_default();
        processes.push(Process::look(&mut log, &mut observer)?);
        if !log.reader.is_live() {
            observers.insert(log.path, observer);
        }
    }
    // An unmapped log does not show that an exec has ended it, but the next image's log does.
    processes.sort_by_key(|process| std::cmp::Reverse(process.identity.began_ns));
    let mut seen = std::collections::HashSet::new();
    processes.retain(|Process { identity: it, .. }| {
        seen.insert((it.host, it.pid_namespace, it.pid, it.forked_at))
    });
    processes.extend(finished::ranks(&job.reports, &processes));
    processes.sort_by_key(|process| (process.rank(), process.identity.began_ns));
    let title = match &job.session {
        Some(session) => format!("session {}", session.name()),
        None => console::shell_word(&save::shown(&job.reports[0])),
    };
    let on_demand = job.session.as_ref().filter(|session| session.about().kind == Kind::OnDemand);
    let times_are_bounds =
        on_demand.is_some_and(|session| session.members().iter().any(|it| !it.has_launcher()));
    Ok(View { title, time: clock::realtime(), times_are_bounds, processes })
}
