//! `warplight profile`. The processes of a job record themselves; the launcher prepares, waits and
//! summarises.

mod args;
mod child;
mod contained;
mod family;
mod forward;
mod ignored;
pub mod library;
mod missed;
mod output;
mod ranks;
mod recording;
mod replaced;
mod schedule;
pub mod signals;
mod summary;
mod supervise;
mod watch;
mod witness;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use warplight_log::{Identity, LOG_EXTENSION, LogReader, RAW_FOLDER, Trigger, Windows, clock};
use warplight_report::folder::{self, RUNS};
use warplight_report::{Exit, FORMAT_VERSION, Knowledge, Run};

use self::args::CaptureRange;
pub use self::args::Variables as Assignments;
pub use self::args::{Args, Kill, Lane, Options, cupti_path, kill};
use self::child::Suspended;
use self::family::Family;
pub use self::forward::Forwarder;
pub use self::ignored::Ignored;
pub use self::output::{Output, Place};
pub use self::ranks::{Member, is_left_out, pass_on_local_rank};
use self::recording::Recording;
use self::schedule::Schedule;
use self::signals::Signals;
pub use self::summary::print as print_summary;
use self::supervise::{Job, Outcome};
use crate::container::Container;
use crate::export::Target;
use crate::{console, diagnosis, input, live, stats};

pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub type Variables = Vec<(OsString, Option<OsString>)>;

pub fn run(options: &Options, command: &[OsString]) -> Result<ExitCode> {
    crate::container::become_launcher_of_ranks(command);
    let member = ranks::Member::from_environment(command, options.ranks.as_ref());
    let trigger = check(options, member.as_ref().is_none_or(|member| member.rank == 0))?;
    let signals = Signals::block();
    // Orphans become our children, so that we can wait for daemons too.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let mut family = Family::before_fork();
    let mut forwarder = Forwarder::start(signals, command);
    family.witness = forwarder.witness_pid();
    let child = Suspended::fork(signals).context("cannot start a process")?;
    let (mut session, mut output) = match claim(options, member.as_ref(), child.pid) {
        Ok(claimed) => claimed,
        Err(error) => {
            drop(forwarder);
            let (member, suspended) = (member.as_ref(), child.pid);
            return Err(ranks::Unrecorded { member, options, command, signals, suspended }.exec(error));
        }
    };
    let exports = match ranks::plan_exports(member.as_ref(), options, &output.shown) {
        Ok(exports) => exports,
        Err(error) => {
            output.abandon();
            return Err(error);
        }
    };
    let mut run = describe(options, command, child.pid);
    ranks::describe(&mut run, member.as_ref(), options.ranks.as_ref());

    let staging = crate::container::staging_for(command, &output.own, &run.id);
    let windows = staging.with_logs().map_or_else(|| output.own.join(RUNS), Path::to_owned);
    // With no means to record, the program still runs: that is what its user needs most.
    let recording = Recording::prepare(options, trigger, &output, &run.id, &windows);
    let mut recording = recording.map_err(|problem| run.problems.push(problem)).ok();
    let mut variables =
        recording.as_mut().map(|recording| std::mem::take(&mut recording.variables)).unwrap_or_default();
    variables.extend(ranks::variables(&run));
    variables.extend(
        options
            .env_var
            .iter()
            .flat_map(|given| &given.0)
            .map(|(name, value)| (name.into(), Some(value.into()))),
    );
    variables.extend(session.variables());
    let pid = child.pid;
    let granted = options.kernels.is_some().then(|| crate::container::with_grant(command));
    let command = granted.as_deref().unwrap_or(command);
    let container = Container::prepare(command, &variables, &output.own, &mut run, staging);
    session.begin(options, &output, &run);
    let first_path = output.own.clone();
    forwarder.forget_sightings();
    let started = match &container {
        Some(container) => child.start(&container.command, &[]),
        None => child.start(command, &variables),
    };
    if let Err(error) = started {
        container.into_iter().for_each(|container| container.close(&output.own, true));
        output.abandon();
        let missing = error.kind() == io::ErrorKind::NotFound;
        let name = console::shell_word(Path::new(&command[0]));
        let reason = match (missing, Path::new(&command[0]).is_file()) {
            (true, false) => "command not found".to_owned(),
            (true, true) if name.contains('/') => "its interpreter was not found".to_owned(),
            (true, true) => {
                format!("command not found; to run the file here, write ./{name} or python {name}")
            }
            (false, _) => format!("cannot execute: {error}"),
        };
        console::error(format_args!("{}: {reason}", command[0].display()));
        return Ok(if missing { NOT_FOUND } else { CANNOT_EXECUTE }.into());
    }
    output.commit();
    session.announce();

    let mut schedule = recording.as_mut().and_then(|recording| recording.schedule.take());
    let engine = container.as_ref().and_then(|container| container.engine.as_ref());
    let job = Job {
        pid,
        family,
        report: &output.shown,
        logs: output.link().unwrap_or(&output.own),
        wait: options.wait,
        forwarder,
        recording: recording.as_mut(),
        schedule: schedule.as_mut(),
        engine,
        session: &session,
    };
    let Outcome { exit, mut knowledge, ended_by, .. } = contained::wait(job);
    knowledge.writers_ended = container.is_some() && knowledge.job_ended;
    (run.ended_ns, run.exit) = (clock::realtime(), Some(exit));
    run.windows = schedule.as_ref().map(|schedule| schedule.conclude(knowledge.job_ended));
    run.ended_by = ended_by;
    signals.allow_interruption();
    output.follow_rename();
    run.problems.extend(recording.iter_mut().flat_map(|recording| recording.problems(&output.own)));

    session.end(&mut run, &knowledge);
    let satisfied = if session.is_on_demand() {
        drop(container);
        true
    } else {
        conclude(options, &output, &exports, run, &knowledge, container).unwrap_or_else(|error| {
            console::error(format_args!("{error:#}"));
            options.kernels.is_none() && options.require.is_empty() && !options.stats && exports.is_empty()
        })
    };
    drop((session, recording));
    if let Some(Schedule { file, .. }) = &schedule {
        Windows::remove(&output.own.join(file.strip_prefix(first_path).unwrap_or(file)));
    }
    Ok(match exit {
        _ if !satisfied => OWN_FAILURE.into(),
        Exit::Code(code) => (code as u8).into(),
        Exit::Signal(number) => {
            signals::die_of(number);
            (128 + number as u8).into()
        }
    })
}

/// Takes the session's name, if there is one, and the report's. `pid` is the command's.
fn claim(options: &Options, member: Option<&Member>, pid: u32) -> Result<(live::Host, Output)> {
    let session = live::Host::open(options, pid, member.map(|it| (&*it.job.id, it.rank)))?;
    let output = match session.spool() {
        Some(spool) => Output::claim(spool, pid, false)?,
        None => ranks::claim(member, options, pid)?,
    };
    Ok((session, output))
}

/// Refuses flags that contradict each other, and says which ones are ignored if it `speaks` for its job.
fn check(options: &Options, speaks: bool) -> Result<Trigger> {
    live::mode(options)?;
    for (lane, name) in [(Lane::Cuda, "cuda"), (Lane::Nvtx, "nvtx")] {
        if options.require.contains(&lane) && !options.traces(lane) {
            bail!("`--require {name}` can never be met, because -t leaves {name} out");
        }
    }
    let trigger = match (options.capture_range, &options.nvtx_capture) {
        (CaptureRange::Nvtx, Some(range)) => Trigger::Range(range.clone()),
        (CaptureRange::Nvtx, None) => bail!("`-c nvtx` needs the range to capture: add `-p RANGE[@DOMAIN]`"),
        (CaptureRange::CudaProfilerApi, _) => Trigger::ProfilerApi,
        (CaptureRange::None, _) => Trigger::None,
    };
    if !speaks {
        return Ok(trigger);
    }
    if options.nvtx_capture.is_some() && options.capture_range != CaptureRange::Nvtx {
        console::notice("ignoring -p: it needs `-c nvtx`");
    }
    let untraceable = options.untraceable();
    if !untraceable.is_empty() {
        console::notice(format_args!(
            "not tracing {}: warplight records CUDA and NVTX, whichever library calls them",
            untraceable.join(", ")
        ));
    }
    options.ignored.0.iter().for_each(console::notice);
    Ok(trigger)
}

fn describe(options: &Options, command: &[OsString], pid: u32) -> Run {
    let identity = Identity::of_this_process();
    let lanes =
        [(Lane::Cuda, "cuda"), (Lane::Nvtx, "nvtx")].into_iter().filter(|(lane, _)| options.traces(*lane));
    Run {
        format_version: FORMAT_VERSION,
        warplight_version: env!("CARGO_PKG_VERSION").into(),
        id: identity.id(),
        host: identity.host(),
        command: Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy().into_owned(),
        pid,
        began_ns: identity.began_ns,
        traced: lanes.map(|(_, name)| name.into()).collect(),
        ..Run::default()
    }
}

/// Converts, summarises and exports, and says whether `--require` is met.
fn conclude(
    options: &Options,
    output: &Output,
    exports: &[Target],
    mut run: Run,
    knowledge: &Knowledge,
    container: Option<Container>,
) -> Result<bool> {
    let mut report = match run.rank {
        // One rank's word on its progress is enough.
        Some(1..) => warplight_report::Report::open(&output.own, knowledge, &|_, _| {})?,
        _ => input::open(&output.own, knowledge)?,
    };
    if let Some(container) = container {
        run.problems.extend(container.problem(&report, &run, knowledge.job_ended));
        container.close(&output.own, knowledge.job_ended);
    }
    if knowledge.job_ended {
        let _ = fs::remove_dir_all(output.own.join(library::FOLDER));
        let _ = fs::remove_dir(output.own.join(RAW_FOLDER));
    }
    let left_out = ranks::is_left_out(&report, &run);
    let satisfied = left_out
        || options.require.iter().all(|lane| match lane {
            Lane::Cuda => diagnosis::has_gpu_work(&report),
            Lane::Nvtx => diagnosis::has_nvtx(&report),
        });
    if output.seat.is_some() {
        run.gpus = ranks::busy(&report)?;
    }
    let concluded = folder::conclude(&output.path, &run);
    if let Some(seat) = &output.seat {
        if !satisfied {
            console::error(format_args!("rank {} left a lane of --require empty", seat.member.rank));
        }
        if !seat.leave()? {
            return Ok(satisfied);
        }
    } else if left_out {
        return Ok(satisfied);
    }
    if !folder::is_open_to_others(&output.own) {
        folder::mark_if_complete(&output.path);
    }
    // Which ranks are missing can be told only now, and from the whole report.
    if output.seat.is_some() || options.ranks.is_some() {
        report = input::open(&output.path, &Knowledge::default())?;
    }
    report.add_run(&run);
    if let Some(kernels) = &options.kernels {
        let _ = concluded.inspect_err(|error| console::say(format_args!("warning: {error}")));
        return kernels.conclude(&report, &run, &output.shown);
    }
    summary::print(&report, &run, &output.shown, options.require.contains(&Lane::Cuda))?;
    if options.require.contains(&Lane::Nvtx) && !diagnosis::has_nvtx(&report) {
        console::error("`--require nvtx` is not met: no range or mark was recorded");
    }
    if let Err(error) = concluded {
        console::say(format_args!("warning: {error}"));
    }
    if options.stats {
        stats::print_defaults(&report)?;
    }
    exports.iter().try_for_each(|export| export.write(std::slice::from_ref(&report), false))?;
    Ok(satisfied)
}

fn log_paths(report: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(report.join(RAW_FOLDER)).into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    files.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == LOG_EXTENSION))
}

fn logs_in(report: &Path) -> impl Iterator<Item = LogReader> + use<> {
    log_paths(report).filter_map(|path| LogReader::open(&path).ok())
}
