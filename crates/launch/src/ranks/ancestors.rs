//! What `/proc` says about how this process was started.

use std::collections::HashMap;
use std::fs;

use warplight_core::procfs::Stat;

pub type Environment = HashMap<String, String>;

/// The variables that each ancestor started with, the parent's first. The list ends before the first
/// that this user may not read, such as a scheduler's daemon.
pub fn environments() -> Vec<Environment> {
    let mut found = Vec::new();
    let mut parent = Stat::read("self").map(|stat| stat.parent);
    while let Some(pid) = parent {
        let Ok(bytes) = fs::read(format!("/proc/{pid}/environ")) else { break };
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
        found.push(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect());
        parent = Stat::read(pid).map(|stat| stat.parent);
    }
    found
}

/// Whether an interactive shell started this command. Such a shell has a terminal, and gives each
/// command a process group of its own. A task that was itself given the terminal leads its session.
pub fn was_typed() -> bool {
    // A session that began outside our PID namespace has the id 0.
    Stat::read("self").is_some_and(|it| it.has_terminal && (it.group != it.session || it.session == 0))
}
