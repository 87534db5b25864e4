//! Recording through `docker exec`. A running container takes no new mounts, so the recorder is copied
//! into a folder of this run's own, the logs are copied out, and the folder is removed.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use warplight_core::config::variable;
use warplight_core::shell;
use warplight_log::RAW_FOLDER;
use warplight_report::{Problem, cause_of_write};

use super::inner_shell::Shell;
use super::line::{Line, Tool};
use super::mirror::Mirror;
use super::mounts::{ContainerMounts, Reach, for_another_disk};
use super::{helper, probe};
use crate::environment::Environment;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The launcher cannot see the logs, and so cannot tell when they have been flushed for a kill.
const FLUSH_TIME: Duration = Duration::from_secs(3);

pub struct Exec {
    pub container: String,
    pub shell_pid: u32,
    /// The variables that make the user's command record.
    pub variables: Vec<(OsString, OsString)>,
    line: Line,
    /// In the container.
    folder: String,
    library: Option<OsString>,
    waits_for: Cell<Processes>,
    state: Arc<Mutex<State>>,
}

/// Which of the processes that the command started.
#[derive(Clone, Copy)]
enum Processes {
    All,
    Recording,
}

struct State {
    shell: Shell,
    windows: Option<Mirror>,
    problem: Option<Problem>,
}

impl Exec {
    pub fn prepare(line: &Line, environment: &Environment, run_id: &str) -> io::Result<Self> {
        let uses_sudo = line.wrappers.iter().any(|wrapper| wrapper.changes_user());
        if uses_sudo {
            // The one time that `sudo` may ask for a password, as it would for the command itself.
            let words = [&line.words[..=line.verb], &same_place(line), &["true".into()]].concat();
            helper::quietly(&words).status()?;
        }
        let mut shell = Shell::open(&exec_words(line), uses_sudo)?;
        let folder = make_folder(&mut shell, run_id)?;
        let given = ContainerMounts::new(Some(&folder), &for_another_disk(environment), Reach::OtherHosts);
        let windows = match copy_in(&mut shell, &given) {
            Ok(windows) => windows,
            Err(error) => {
                let _ = shell.ask(&format!("rm -rf {}", shell::quote(&folder)));
                return Err(error);
            }
        };
        let (shell_pid, has_windows) = (shell.pid, windows.is_some());
        let state = Arc::new(Mutex::new(State { shell, windows, problem: None }));
        if has_windows {
            let state = Arc::clone(&state);
            thread::Builder::new().spawn(move || {
                while lock(&state).exchange_windows() {
                    thread::sleep(POLL_INTERVAL);
                }
            })?;
        }
        Ok(Self {
            container: same_place(line)
                .last()
                .map(|it| it.to_string_lossy().into_owned())
                .unwrap_or_default(),
            shell_pid,
            variables: given.variables,
            line: line.clone(),
            folder,
            library: given.library,
            waits_for: Cell::new(Processes::All),
            state,
        })
    }

    /// From now on, a daemon that records nothing is no part of the job. A detached command still is,
    /// since it may have yet to start CUDA.
    pub fn wait_only_for_recording(&self) {
        if !self.line.has("-d --detach") {
            self.waits_for.set(Processes::Recording);
        }
    }

    /// A script that prints the pids of the job's processes. One that records has the recorder mapped. The
    /// others are known by their variables, which a process overwrites if it sets its title.
    fn list_pids(&self, which: Processes) -> String {
        let is_recording = format!("grep -qF {} $p/maps", shell::quote(&self.folder));
        let mark = shell::quote(&format!("{}={}/report", variable::REPORT, self.folder));
        let test = match which {
            Processes::Recording => is_recording,
            Processes::All => {
                format!("{{ {is_recording} || cat $p/environ | tr '\\0' '\\n' | grep -qxF {mark}; }}")
            }
        };
        format!("for p in /proc/[0-9]*; do {test} && echo ${{p#/proc/}}; done 2>/dev/null")
    }

    fn wait_script(&self, which: Processes) -> String {
        format!("while [ -n \"$({})\" ]; do sleep 1; done", self.list_pids(which))
    }

    fn any_left(&self, which: Processes) -> bool {
        let script = format!("{}; true", self.list_pids(which));
        lock(&self.state).shell.ask(&script).is_ok_and(|pids| !pids.is_empty())
    }

    pub fn is_running(&self) -> bool {
        self.any_left(self.waits_for.get())
    }

    pub fn has_left_any(&self) -> bool {
        self.any_left(Processes::All)
    }

    /// Gives what the command has left running this long to start recording.
    pub fn wait_for_late_starter(&self, limit: Duration) {
        let began = Instant::now();
        while began.elapsed() < limit && !self.is_running() && self.has_left_any() {
            thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn watch(&self) -> Option<u32> {
        helper::start(&exec_words(&self.line), &["sh", "-c", &self.wait_script(self.waits_for.get())])
    }

    /// The engine's client passes no signal on to what it started.
    pub fn signal(&self, number: i32) -> bool {
        if lock(&self.state).exchange_windows() {
            thread::sleep(FLUSH_TIME);
        }
        let script = format!(
            "pids=$({}); [ -n \"$pids\" ] && {{ kill -{number} $pids; true; }}",
            self.list_pids(Processes::All)
        );
        lock(&self.state).shell.ask(&script).is_ok()
    }

    /// Brings the logs into the report, and removes the folder now or once the job has ended.
    pub fn collect(&self, report: &Path) {
        let raw = fs::canonicalize(report).unwrap_or_else(|_| report.to_owned()).join(RAW_FOLDER);
        let ended = !self.has_left_any();
        let mut state = lock(&self.state);
        let State { shell, windows, problem } = &mut *state;
        if let Some(mut windows) = windows.take() {
            let _ = windows.exchange_all(shell);
        }
        let logs = format!("{}/report/{RAW_FOLDER}", self.folder);
        match copy_out(shell, &logs, &raw) {
            Ok(0) => *problem = self.library.as_ref().and_then(|library| probe::ask_shell(shell, library)),
            Ok(_) => {}
            Err(error) => {
                *problem = self.copy_from_stopped(&logs, &raw, &error);
                return;
            }
        }
        let remove = format!("rm -rf {}", shell::quote(&self.folder));
        let _ = if ended {
            shell.ask(&remove)
        } else {
            shell.ask(&format!(
                "(trap '' HUP; {}; {remove}) >/dev/null 2>&1 &",
                self.wait_script(Processes::All)
            ))
        };
    }

    /// The shell is of no more use, but the engine can still read the container's files.
    fn copy_from_stopped(&self, logs: &str, raw: &Path, error: &io::Error) -> Option<Problem> {
        let mut copy = helper::words_up_to(&self.line, self.line.verb);
        copy.extend(["cp".into(), format!("{}:{logs}/.", self.container).into(), raw.into()]);
        if helper::answer(&copy, &[]).is_some() {
            log::info!("{} is left in {}, because {error}", self.folder, self.container);
            return None;
        }
        let copy = shell::command_line(&copy);
        let detail =
            format!("the logs could not be copied out: {error}; if the container still exists, run {copy}");
        Some(Problem::new(cause_of_write(error), detail))
    }

    pub fn problem(&self) -> Option<Problem> {
        lock(&self.state).problem.take()
    }
}

impl State {
    /// False once there are none to exchange.
    fn exchange_windows(&mut self) -> bool {
        self.windows.as_mut().is_some_and(|windows| windows.exchange(&mut self.shell).is_ok())
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The flags and the name that choose the command's container and its user.
fn same_place(line: &Line) -> Vec<OsString> {
    let mut words: Vec<OsString> = Vec::new();
    if line.tool == Tool::Compose {
        words.push("-T".into());
    }
    for (names, flag) in [("-u --user", "--user"), ("--index", "--index")] {
        words.extend(line.values(names, false).last().map(|value| format!("{flag}={value}").into()));
    }
    words.push(if line.has("-l --latest") { "--latest".into() } else { line.words[line.target].clone() });
    words
}

/// A command that runs its arguments where the user's runs, and gives them its standard input.
fn exec_words(line: &Line) -> Vec<OsString> {
    let mut words = helper::words_up_to(line, line.verb + 1);
    if line.tool == Tool::Engine {
        words.push("-i".into());
    }
    words.extend(same_place(line));
    words
}

/// Makes a new folder in the first place that can be written to and allows execution.
fn make_folder(shell: &mut Shell, run_id: &str) -> io::Result<String> {
    shell.ask(
        "missing=; for tool in cat chmod dd grep head mkdir rm sleep tr wc; do command -v $tool >/dev/null || \
         missing=\"$missing $tool\"; done; echo \"it lacks$missing\"; [ -z \"$missing\" ]",
    )?;
    let name = shell::quote(&format!(".warplight-{run_id}"));
    shell.ask(&format!(
        "umask 022; found=; for root in /tmp /var/tmp /dev/shm \"$HOME\" \"$PWD\"; do \
           folder=${{root%/}}/{name}; mkdir \"$folder\" 2>/dev/null || continue; \
           echo '#!/bin/sh' >\"$folder/try\" && chmod +x \"$folder/try\" && \"$folder/try\" 2>/dev/null \
             && found=$folder && break; \
           rm -rf \"$folder\"; \
         done; echo \"${{found:-it has no folder that allows both writing and execution, as --tmpfs /tmp:exec would}}\"; [ -n \"$found\" ]"
    ))
}

fn copy_in(shell: &mut Shell, given: &ContainerMounts) -> io::Result<Option<Mirror>> {
    let mut windows = None;
    for mount in &given.mounts {
        let target = shell::quote(&mount.target);
        // The command may become another user.
        if mount.source.is_dir() {
            shell.ask(&format!("mkdir -p {target} && chmod 1777 {target}"))?;
            continue;
        }
        shell.ask(&format!("file={target}; mkdir -p \"${{file%/*}}\""))?;
        shell.put(&mount.source, &target)?;
        if mount.writable {
            shell.ask(&format!("chmod 666 {target}"))?;
            windows = Some(Mirror::new(&mount.source, target)?);
        }
    }
    Ok(windows)
}

/// Gives the number of files. Their names come from the container, so only plain ones are taken.
fn copy_out(shell: &mut Shell, logs: &str, raw: &Path) -> io::Result<usize> {
    let listed = shell.ask(&format!(
        "cd {} && for file in *; do [ -f \"$file\" ] && echo $(wc -c <\"$file\") \"$file\"; done; cd /",
        shell::quote(logs)
    ))?;
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let mut count = 0;
    for (bytes, name) in listed.lines().filter_map(|line| line.split_once(' ')) {
        let (Ok(bytes), true) = (bytes.parse(), is_plain(name)) else { continue };
        // A reader of the report skips a hidden file, and so never converts half a log.
        let draft = raw.join(format!(".{name}"));
        shell.get(&shell::quote(&format!("{logs}/{name}")), bytes, &mut File::create(&draft)?)?;
        fs::rename(draft, raw.join(name))?;
        count += 1;
    }
    Ok(count)
}
