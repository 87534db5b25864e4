//! Finding the processes and threads to sample, as they come and go.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, getrlimit};
use warplight_core::procfs;

use super::output::Output;
use super::proc_file::ProcFile;
use super::process::{Process, Settings};
use super::{SECOND, cpu_time, may_read_descendants};
use crate::tree::lock;

/// Looking for new threads takes no more than one part in this many of a core.
const SEARCH_SHARE: i64 = 200;
/// They are looked for this often even if the kernel seems to have started none.
const MAX_SEARCH_INTERVAL_NS: i64 = SECOND;

pub enum Root {
    /// This process and its descendants.
    ThisProcess,
    /// This process's descendants, but for these children and theirs.
    Children { except: Arc<Mutex<Vec<u32>>>, witness: Option<u32> },
}

pub struct Processes {
    root: Root,
    settings: Settings,
    known: BTreeMap<u32, Process>,
    /// How many threads may keep their files open. Inside a program none may, since the descriptors are its own.
    max_kept: usize,
    /// It ends in the last pid that the kernel gave out.
    load: ProcFile,
    last_pid: String,
    last_search: i64,
    search_due: i64,
}

impl Processes {
    pub fn new(root: Root, has_python: bool) -> Self {
        let max_kept = match root {
            Root::ThisProcess => 0,
            Root::Children { .. } => (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4) as usize,
        };
        Self {
            root,
            settings: Settings { has_python, may_read_others: may_read_descendants() },
            known: BTreeMap::new(),
            max_kept,
            load: ProcFile::new("/proc/loadavg".into(), max_kept > 0),
            last_pid: String::new(),
            last_search: 0,
            search_due: 0,
        }
    }

    pub fn sample(&mut self, now: i64, output: &mut Output) {
        let is_overdue = !(0..MAX_SEARCH_INTERVAL_NS).contains(&(now - self.last_search));
        if now < self.last_search || now >= self.search_due && (self.has_kernel_started_any() || is_overdue) {
            let began = cpu_time();
            self.search(now, output);
            self.last_search = now;
            self.search_due = now + (SEARCH_SHARE * (cpu_time() - began)).min(MAX_SEARCH_INTERVAL_NS);
        }
        self.known.retain(|_, process| {
            process.sample(now, output);
            !process.threads.is_empty()
        });
    }

    pub fn end_runs(&mut self, end: i64, output: &mut Output) {
        for process in self.known.values_mut() {
            process.end_runs(end, output);
        }
    }

    fn has_kernel_started_any(&mut self) -> bool {
        let mut buffer = [0; 128];
        let last_pid = self.load.read(&mut buffer).ok().and_then(|text| text.split_whitespace().next_back());
        // A sandbox may give 0 for ever.
        let Some(last_pid) = last_pid.filter(|pid| *pid != "0") else { return true };
        last_pid != std::mem::replace(&mut self.last_pid, last_pid.to_owned())
    }

    fn search(&mut self, now: i64, output: &mut Output) {
        let children = Children::new();
        let own_pid = std::process::id();
        let mut pending = match &self.root {
            Root::ThisProcess => vec![own_pid],
            Root::Children { except, witness } => {
                let mut own = children.of(own_pid, procfs::numbered_entries("/proc/self/task"));
                let except = lock(except);
                own.retain(|child| !except.contains(child) && Some(*child) != *witness);
                own
            }
        };
        let threads: usize = self.known.values().map(|process| process.threads.len()).sum();
        let mut free_files = self.max_kept.saturating_sub(threads);
        let mut earlier = std::mem::take(&mut self.known);
        while let Some(pid) = pending.pop() {
            if self.known.contains_key(&pid) {
                continue;
            }
            let Some(mut process) = earlier.remove(&pid).or_else(|| Process::new(pid, self.settings, now))
            else {
                continue;
            };
            process.list_threads(now, &mut free_files);
            if process.samples_itself() {
                process.end_runs(now, output);
            } else {
                pending.extend(children.of(pid, process.threads.keys().copied()));
                self.known.insert(pid, process);
            }
        }
        for mut gone in earlier.into_values() {
            gone.end_runs(now, output);
        }
    }
}

/// Each process's pid and its parent's, where the kernel has no list of a thread's children.
struct Children(Option<Vec<(u32, u32)>>);

impl Children {
    fn new() -> Self {
        let is_listed = Path::new("/proc/thread-self/children").exists();
        Self((!is_listed).then(|| procfs::all().map(|stat| (stat.pid, stat.parent)).collect()))
    }

    fn of(&self, pid: u32, threads: impl Iterator<Item = u32>) -> Vec<u32> {
        if let Some(all) = &self.0 {
            return all.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| *child).collect();
        }
        let mut children = Vec::new();
        for thread in threads {
            let list = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
            children.extend(list.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
        children
    }
}
