//! Profiling through a container tool. The user's command gains mounts and variables, and nothing else:
//! no capability, and no change to the image.

mod address;
mod clients;
mod engine;
mod exec;
mod flags;
mod granted;
mod helper;
mod inner_shell;
mod line;
mod mirror;
pub mod mounts;
mod per_rank;
mod probe;
mod pyxis;
mod staging;
mod start;
mod wrappers;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use warplight_core::{CauseId, shell};
use warplight_report::folder::RUNS;
use warplight_report::{Problem, Report, Run, cause_of_write};

pub use self::engine::Engine;
use self::exec::Exec;
use self::flags::is_among;
pub use self::granted::with_grant;
use self::line::{Line, Tool};
use self::mounts::{ContainerMounts, Mount, Reach, WritableByAll};
pub use self::per_rank::become_launcher_of_ranks;
pub use self::staging::Staging;
use self::start::Started;
use self::wrappers::Wrapper;
pub use self::wrappers::starts_ranks;
use crate::environment::Environment;

/// Where the mounts appear inside.
const ROOT: &str = "/.warplight";

/// The command with a variable set inside the container that it runs or enters, if any.
pub fn with_variable(command: &[OsString], name: &str, value: &str) -> Vec<OsString> {
    let runs = |line: &Line| is_among("run exec shell", line.verb()) || line.starts_container();
    let Some(line) = Line::parse(command).filter(runs) else { return command.to_vec() };
    let flag = if line.tool == Tool::Apptainer { "--env" } else { "-e" };
    line.with_flags(&[flag.into(), format!("{name}={value}").into()])
}

/// Where a command's container is given its files from. It is chosen before the capture windows are
/// made, because they may have to be there.
pub fn staging_for(command: &[OsString], report: &Path, run_id: &str) -> Staging {
    let wrappers = wrappers::read(command);
    if pyxis::srun_of(&wrappers).is_some() {
        // Every node must see it, and a home is shared as a rule.
        let root = match env::var_os("HOME") {
            Some(home) if staging::as_plain(report).is_none() => PathBuf::from(home),
            _ => report.join(RUNS),
        };
        return Staging::under(&root, run_id);
    }
    let line = Line::parse(command).filter(Line::starts_container);
    let other_user = line.as_ref().and_then(Line::other_user).and_then(user_id);
    let mut staging = Staging::on_this_host(run_id, other_user);
    if line.is_some_and(|line| line.mounts_as_another_user()) && staging.must_stage(report) {
        // If this fails, the mount is found to be out of reach when it is made.
        let _ = staging.take_logs(report);
    }
    staging
}

fn user_id(user: &str) -> Option<u32> {
    match user.strip_prefix('#') {
        Some(id) => id.parse().ok(),
        None => helper::answer(&["id".into()], &["-u", "--", user])?.parse().ok(),
    }
}

/// A command that runs in a container, rewritten to record there.
pub struct Container {
    pub command: Vec<OsString>,
    pub engine: Option<Engine>,
    route: Route,
    staging: Staging,
}

enum Route {
    Started(Box<Started>, WritableByAll),
    Entered,
    Pyxis { nodes: Option<usize> },
}

impl Container {
    /// `None` if the command is to run as it is. `environment` is what would record on the host.
    pub fn prepare(
        command: &[OsString],
        environment: &Environment,
        report: &Path,
        run: &mut Run,
        staging: Staging,
    ) -> Option<Self> {
        // With nothing to record, or no program to run, there is nothing to carry.
        if !run.problems.is_empty() || !is_installed(&command[0]) {
            return None;
        }
        let (wrappers, line) = (wrappers::read(command), Line::parse(command));
        let is_live = environment.config.mode.keep().is_some();
        let on_this_host = !wrappers.iter().any(Wrapper::starts_ranks);
        let container = match (pyxis::srun_of(&wrappers), &line) {
            (Some(srun), _) => Self::for_pyxis(command, &wrappers, srun, environment, &run.id, staging),
            (None, Some(line)) if on_this_host && line.starts_container() => {
                if let Some(host) = address::remote_host(line) {
                    let reason = format!("its engine is on {host}, which cannot mount this machine's files");
                    log::info!(
                        "cannot record in this container: {reason}; log in there, and run the same warplight command"
                    );
                    run.problems.push(Problem::new(CauseId::WorkloadOutsideProcessTree, reason));
                    return None;
                }
                Self::for_start(line, environment, report, &run.id, staging)
            }
            (None, Some(line)) if on_this_host && line.enters_container() && !is_live => {
                Self::for_exec(line, environment, &run.id, staging)
            }
            _ => {
                if let Some(advice) = clients::advice(command, line.as_ref()) {
                    log::info!("{advice}");
                }
                return None;
            }
        };
        run.container = true;
        match container {
            Ok(container) => {
                log::info!("running {}", shell::command_line(&container.command));
                Some(container)
            }
            Err(error) => {
                let reason = format!("the recorder cannot be put into the container: {error}");
                log::info!("the command runs unrecorded, because {reason}");
                let id = match error.raw_os_error() {
                    Some(_) => cause_of_write(&error),
                    None => CauseId::WorkloadOutsideProcessTree,
                };
                run.problems.push(Problem::new(id, reason));
                None
            }
        }
    }

    fn for_start(
        line: &Line,
        environment: &Environment,
        report: &Path,
        run_id: &str,
        mut staging: Staging,
    ) -> io::Result<Self> {
        let label = format!("warplight.run={run_id}");
        let (command, started, given) = start::rewrite(line, environment, &label, &mut staging)?;
        let route = Route::Started(Box::new(started), WritableByAll::open(report, &given)?);
        let engine = line.tool.has_engine().then(|| Engine::for_run(line, label));
        Ok(Self { command, engine, route, staging })
    }

    fn for_exec(line: &Line, environment: &Environment, run_id: &str, staging: Staging) -> io::Result<Self> {
        let exec = Exec::prepare(line, environment, run_id)?;
        let command = line.with_flags(&variable_flags(&exec.variables));
        Ok(Self { command, engine: Some(Engine::Exec(Box::new(exec))), route: Route::Entered, staging })
    }

    fn for_pyxis(
        command: &[OsString],
        wrappers: &[Wrapper],
        srun: &Wrapper,
        environment: &Environment,
        run_id: &str,
        mut staging: Staging,
    ) -> io::Result<Self> {
        // A step may join a running container, and must not find the mounts of the run that started it.
        let mut given =
            ContainerMounts::new(Some(&format!("{ROOT}/{run_id}")), environment, Reach::OtherHosts);
        // The cache that holds the recorder may be this host's own.
        if staging.allows_execution() {
            staging.copy_libraries(&mut given, Mount::is_recorder)?;
        }
        if command[srun.words.end..].iter().any(|word| word == ":") {
            log::info!("only the ranks before the `:` are recorded");
        }
        let command = pyxis::rewrite(command, wrappers, srun, &given, &mut staging)?;
        let route = Route::Pyxis { nodes: pyxis::node_count(wrappers, srun) };
        Ok(Self { command, engine: None, route, staging })
    }

    /// Why the container recorded nothing, or no GPU work, where the reason lies at its boundary.
    pub fn problem(&self, report: &Report, run: &Run, ended: bool) -> Option<Problem> {
        match (&self.route, &self.engine) {
            (Route::Started(started, _), _) => started.problem(report, run, ended),
            (Route::Pyxis { nodes }, _) => pyxis::problem(report, run, *nodes),
            (Route::Entered, Some(Engine::Exec(exec))) => exec.problem(),
            (Route::Entered, _) => None,
        }
    }

    /// Gives the report its logs and its usual permissions back, unless the container may still write.
    /// `report` is its present path: the user may have renamed it during the run.
    pub fn close(self, report: &Path, ended: bool) {
        let Self { route, mut staging, .. } = self;
        if !ended {
            staging.keep();
            return;
        }
        staging.follow(report);
        drop(staging);
        if let Route::Started(_, opened) = route {
            opened.close(report);
        }
    }
}

/// An `-e` flag for each variable.
fn variable_flags(variables: &[(OsString, OsString)]) -> Vec<OsString> {
    variables.iter().flat_map(|(name, value)| ["-e".into(), assignment("", name, value)]).collect()
}

fn assignment(prefix: &str, name: &OsStr, value: &OsStr) -> OsString {
    [prefix.as_ref(), name, "=".as_ref(), value].into_iter().collect()
}

fn is_installed(program: &OsStr) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    if program.as_bytes().contains(&b'/') {
        Path::new(program).exists()
    } else {
        env::split_paths(&path).any(|folder| folder.join(program).exists())
    }
}
