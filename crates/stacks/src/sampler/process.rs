//! One sampled process: its threads, and the reading of their stacks.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use warplight_core::CauseId;
use warplight_core::procfs::{self, Stat};
use warplight_core::tables::labels::{MISSING_FRAMES, ThreadState};
use warplight_core::tables::{Sample, Texts};

use super::activity::Wait;
use super::output::Output;
use super::thread::{Change, Observation, Run, Thread};
use super::{SECOND, THREAD_NAME};
use crate::memory::{Memory, Remote, Snapshot};
use crate::native::{Binary, Target, Unwinder};
use crate::python::{Codes, Interpreter, OtherThread};
use crate::tree::{EMPTY, Frame, Tree};

/// How the names of warplight's own threads begin.
const OWN_THREADS: &str = "warplight-";
/// A process that has run is checked for an `exec` and for Python at intervals that double up to this.
const MAX_CHECK_INTERVAL_NS: i64 = SECOND / 10;
/// Python's list of threads is read no more often than this, for threads that may never be in it.
const LIST_INTERVAL_NS: i64 = SECOND / 10;
/// So many walks may fail, with none succeeding, before the interpreter is taken for an unknown one.
const MAX_FAILED_WALKS: u32 = 50;

/// What holds for all the processes of a sampler.
#[derive(Clone, Copy)]
pub struct Settings {
    pub has_python: bool,
    pub may_read_others: bool,
}

pub struct Process {
    pid: u32,
    /// Its pid and its parent's, as its own PID namespace counts.
    own_pids: (u32, u32),
    is_in_other_namespace: bool,
    pub threads: BTreeMap<u32, Thread>,
    settings: Settings,
    image: Image,
    has_run: bool,
    check_due: i64,
}

/// What an `exec` replaces.
struct Image {
    command: String,
    command_line: Option<Range<u64>>,
    began: i64,
    may_read: bool,
    unwinder: Unwinder,
    python: Option<Python>,
    search_due: i64,
}

struct Python {
    interpreter: Interpreter,
    codes: Codes,
    list_due: i64,
    /// Unset once a walk has found a frame.
    failed_walks: Option<u32>,
}

impl Image {
    fn new(stat: Stat, settings: Settings, now: i64) -> Self {
        Self {
            may_read: settings.may_read_others || stat.pid == std::process::id(),
            unwinder: Unwinder::new(Remote { pid: stat.pid }),
            command: stat.name,
            command_line: stat.command_line,
            began: now,
            python: None,
            search_due: now,
        }
    }
}

impl Process {
    pub fn new(pid: u32, settings: Settings, now: i64) -> Option<Self> {
        let stat = Stat::read(pid).filter(|stat| !stat.is_dead)?;
        let own_pid = innermost_id(&pid.to_string()).unwrap_or(pid);
        let is_in_other_namespace = own_pid != pid;
        let parent = if is_in_other_namespace { innermost_id(&stat.parent.to_string()) } else { None };
        Some(Self {
            pid,
            own_pids: (own_pid, parent.unwrap_or(stat.parent)),
            is_in_other_namespace,
            threads: BTreeMap::new(),
            settings,
            image: Image::new(stat, settings, now),
            has_run: true,
            check_due: now,
        })
    }

    /// Adds new threads. `free_files` is how many more of them may keep their files open.
    pub fn list_threads(&mut self, now: i64, free_files: &mut usize) {
        for id in procfs::numbered_entries(&format!("/proc/{}/task", self.pid)) {
            let thread = self.threads.entry(id).or_insert_with(|| {
                let folder = format!("{}/task/{id}", self.pid);
                let own_id = if self.is_in_other_namespace { innermost_id(&folder) } else { None };
                let keeps_files = *free_files > 0;
                *free_files = free_files.saturating_sub(1);
                Thread::new(self.pid, id, own_id.unwrap_or(id), keeps_files, now)
            });
            thread.update_name(now);
        }
    }

    /// Whether it has a sampler of its own, and is not this process.
    pub fn samples_itself(&self) -> bool {
        let is_sampler = |thread: &Thread| thread.name.as_bytes() == THREAD_NAME.to_bytes();
        self.pid != std::process::id() && self.threads.values().any(is_sampler)
    }

    pub fn sample(&mut self, now: i64, output: &mut Output) {
        if self.has_run && now >= self.check_due {
            self.check(now, output);
        }
        let mut threads = std::mem::take(&mut self.threads);
        let mut lacks_state = false;
        threads.retain(|_, thread| {
            if thread.name.starts_with(OWN_THREADS) {
                return true;
            }
            let observation = match thread.look(now, self.image.may_read) {
                Change::None => None,
                Change::Running => Some(self.observe(thread, ThreadState::Running, None, &mut output.tree)),
                Change::Runnable => Some(self.observe(thread, ThreadState::Runnable, None, &mut output.tree)),
                Change::Blocked(wait) => {
                    Some(self.observe(thread, ThreadState::Blocked, Some(wait), &mut output.tree))
                }
                Change::Ended => {
                    self.end_run(thread, now, output);
                    return false;
                }
            };
            if observation.is_some() {
                self.has_run = true;
                lacks_state |= thread.python.is_none();
                thread.update_name(now);
                thread.latest = observation;
            }
            self.add_sample(thread, now, output);
            true
        });
        self.threads = threads;
        if lacks_state {
            self.find_python_threads(now);
        }
    }

    pub fn end_runs(&mut self, end: i64, output: &mut Output) {
        let mut threads = std::mem::take(&mut self.threads);
        for thread in threads.values_mut() {
            self.end_run(thread, end, output);
        }
        self.threads = threads;
    }

    fn add_sample(&self, thread: &mut Thread, now: i64, output: &mut Output) {
        match &mut thread.run {
            Some(run) if Some(&run.observation) == thread.latest.as_ref() => {
                run.last = now;
                run.samples += 1;
            }
            _ => {
                self.end_run(thread, now, output);
                thread.run = thread.latest.clone().map(|observation| Run {
                    observation,
                    first: now,
                    last: now,
                    samples: 1,
                });
            }
        }
    }

    fn end_run(&self, thread: &mut Thread, end: i64, output: &mut Output) {
        let Some(Run { observation, first, last, samples }) = thread.run.take() else { return };
        let mut texts = Texts::default();
        let row = Sample {
            start_ns: first,
            duration_ns: end.max(last) - first,
            name: texts.add(thread.name.as_bytes()),
            pid: self.own_pids.0,
            parent_pid: self.own_pids.1,
            thread: thread.own_id,
            command: texts.add(self.image.command.as_bytes()),
            state: observation.state,
            blocked_on: texts.add(observation.blocked_on.as_bytes()),
            stack: (observation.stack != EMPTY).then_some(observation.stack),
            samples,
            held_ns: last - first,
        };
        output.log.append(row, &texts);
    }

    /// Notices an `exec`, a refusal to be read, and an interpreter that has been loaded.
    fn check(&mut self, now: i64, output: &mut Output) {
        self.has_run = false;
        let Some(stat) = Stat::read(self.pid).filter(|stat| !stat.is_dead) else { return };
        if stat.command_line != self.image.command_line {
            self.end_runs(now, output);
            self.image = Image::new(stat, self.settings, now);
            for thread in self.threads.values_mut() {
                thread.restart(now);
            }
        } else {
            self.image.command = stat.name;
        }
        let image = &mut self.image;
        self.check_due = now + (now - image.began).min(MAX_CHECK_INTERVAL_NS);
        if now < image.search_due {
            return;
        }
        image.search_due = now + (now - image.began).min(20 * MAX_CHECK_INTERVAL_NS);
        let remote = Remote { pid: self.pid };
        // A process that is exiting refuses too.
        let is_exiting = || Stat::read(self.pid).is_none_or(|stat| stat.is_exiting);
        if !image.may_read || remote.is_refused() && !is_exiting() {
            let why =
                if image.may_read { "is another user's, or is not dumpable" } else { "is guarded by Yama" };
            output.tree.problem(CauseId::StackReadRefused, format_args!("{} {why}", image.command));
            image.may_read = false;
            image.search_due = i64::MAX;
        } else if self.settings.has_python && image.python.is_none() {
            match Interpreter::find(remote, &[]) {
                Some(Ok(interpreter)) => {
                    let codes = Codes::default();
                    image.python = Some(Python { interpreter, codes, list_due: now, failed_walks: Some(0) });
                    self.find_python_threads(now);
                }
                Some(Err(evidence)) => {
                    output
                        .tree
                        .problem(CauseId::PythonUnknown, format_args!("{}: {evidence}", image.command));
                    image.search_due = i64::MAX;
                }
                None => {}
            }
        }
    }

    fn find_python_threads(&mut self, now: i64) {
        let Some(python) = self.image.python.as_mut().filter(|python| now >= python.list_due) else { return };
        let youngest = self.threads.values().map(|thread| now - thread.seen_at).min().unwrap_or(0);
        python.list_due = now + youngest.min(LIST_INTERVAL_NS);
        let states = python.interpreter.threads(&mut Remote { pid: self.pid });
        for thread in self.threads.values_mut().filter(|thread| thread.python.is_none()) {
            if let Some(state) = states.iter().rfind(|state| state.thread == thread.own_id) {
                thread.python = Some((state.clone(), OtherThread::default()));
                // A blocked thread would otherwise keep a sample with no Python frames.
                thread.latest = None;
            }
        }
    }

    fn observe(
        &mut self,
        thread: &mut Thread,
        state: ThreadState,
        wait: Option<Wait>,
        tree: &mut Tree,
    ) -> Observation {
        let mut observation = Observation { state, blocked_on: String::new(), stack: EMPTY };
        let mut frames = Vec::new();
        if self.image.may_read {
            frames = self.python_frames(thread, tree).unwrap_or_default();
        }
        if let Some(wait) = wait {
            let gil = thread.python.as_ref().map(|(state, _)| &state.gil);
            if wait.futex().zip(gil).is_some_and(|(futex, gil)| gil.contains(&futex)) {
                observation.state = ThreadState::Gil;
            } else {
                observation.blocked_on = wait.describe(self.pid);
                let native = self.native_frames(wait, !frames.is_empty(), tree);
                if !native.is_empty() && thread.is_still_in(wait) {
                    frames.extend(native);
                }
            }
        }
        observation.stack = tree.extend(EMPTY, &frames);
        observation
    }

    fn python_frames(&mut self, thread: &mut Thread, tree: &mut Tree) -> Option<Vec<Frame>> {
        let Python { interpreter, codes, failed_walks, .. } = self.image.python.as_mut()?;
        let (state, reader) = thread.python.as_mut()?;
        let (mut remote, address, id) = (Remote { pid: self.pid }, state.address, thread.own_id);
        let is_same_thread = |memory: &mut Snapshot| interpreter.thread_of(memory, address) == Some(id);
        let Some(stack) = reader.stack(&interpreter.runtime, remote, address, is_same_thread) else {
            if interpreter.thread_of(&mut remote, address) != Some(id) {
                thread.python = None;
            }
            // The process may have become another program.
            self.check_due = 0;
            *failed_walks = failed_walks.map(|count| count + 1);
            if *failed_walks == Some(MAX_FAILED_WALKS) {
                let (command, minor) = (&self.image.command, interpreter.runtime.layout.minor);
                tree.problem(
                    CauseId::PythonUnknown,
                    format_args!("{command}: its Python 3.{minor} is no usual build"),
                );
            }
            return None;
        };
        if !stack.frames.is_empty() {
            *failed_walks = None;
        }
        codes.describe(&interpreter.runtime, &mut Snapshot::take(remote, &[]), &stack, tree)
    }

    /// Outermost first. Below Python's frames they are those that the interpreter has called.
    fn native_frames(&mut self, wait: Wait, is_below_python: bool, tree: &mut Tree) -> Vec<Frame> {
        let Some(registers) = wait.registers() else { return Vec::new() };
        let python = if is_below_python { self.image.python.as_ref() } else { None };
        let mut target = Blocked {
            memory: Snapshot::take(Remote { pid: self.pid }, &[]),
            interpreter: python.map(|python| python.interpreter.addresses.start),
        };
        let unwinder = &mut self.image.unwinder;
        let stack = unwinder.walk(&mut target, registers);
        let mut frames = Vec::new();
        if stack.lacks_outer && !stack.frames.is_empty() {
            frames.push(tree.note(MISSING_FRAMES));
        }
        frames.extend(
            stack.frames.iter().rev().map(|&(binary, address)| tree.native(unwinder.binary(binary), address)),
        );
        frames
    }
}

/// A blocked thread's stack, for unwinding.
struct Blocked {
    memory: Snapshot,
    /// Where the binary begins whose frames Python's stand for.
    interpreter: Option<u64>,
}

impl Memory for Blocked {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        self.memory.read(address, into)
    }
}

impl Target for Blocked {
    fn is_loaded(&mut self, binary: &Binary) -> bool {
        binary.is_loaded_in(&mut self.memory)
    }

    fn ends_at(&self, binary: &Binary) -> bool {
        self.interpreter == Some(binary.addresses.start)
    }
}

/// A process's or thread's id in its own PID namespace.
fn innermost_id(folder: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{folder}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find(|line| line.starts_with("NSpid:"))?.split_whitespace().next_back()?.parse().ok()
}
