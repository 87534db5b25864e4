//! What `/proc/PID/stat` says about a process.

use std::fmt::Display;
use std::fs;
use std::ops::Range;

/// The kernel's `PF_EXITING`.
const EXITING: u64 = 4;

pub struct Stat {
    pub pid: u32,
    pub name: String,
    pub parent: u32,
    /// Like the session, it is 0 if its leader is outside our PID namespace.
    pub group: u32,
    pub session: u32,
    pub has_terminal: bool,
    /// It only waits to be reaped. A zombie with more threads has lost just its main one.
    pub is_dead: bool,
    /// It has begun to exit, or has done so.
    pub is_exiting: bool,
    /// On a core, or waiting for one.
    pub is_running: bool,
    /// By a signal or a debugger.
    pub is_stopped: bool,
    /// In the kernel's ticks since boot.
    pub forked_at: u64,
    /// Where its command line lies in its memory, if the kernel says.
    pub command_line: Option<Range<u64>>,
}

impl Stat {
    /// `process` is a pid, or `self`.
    pub fn read(process: impl Display) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{process}/stat")).ok()?;
        Self::parse(&String::from_utf8_lossy(&bytes))
    }

    fn parse(text: &str) -> Option<Self> {
        // The name may hold any character, brackets too.
        let (pid, rest) = text.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        let state = *fields.first()?;
        // Fields are numbered as in proc(5), where the state is the third.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            pid: pid.parse().ok()?,
            name: name.to_owned(),
            parent: field(4)? as u32,
            group: field(5).unwrap_or(0) as u32,
            session: field(6).unwrap_or(0) as u32,
            has_terminal: field(7) != Some(0),
            is_dead: state == "Z" && field(20) == Some(1),
            is_running: state == "R",
            is_exiting: field(9).is_some_and(|flags| flags & EXITING != 0),
            is_stopped: state.eq_ignore_ascii_case("T"),
            forked_at: field(22)?,
            command_line: field(48).zip(field(49)).map(|(start, end)| start..end),
        })
    }
}

/// Every process that `/proc` shows.
pub fn all() -> impl Iterator<Item = Stat> {
    numbered_entries("/proc").filter_map(Stat::read)
}

/// The processes or threads in a folder of `/proc`.
pub fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// False if `/proc` belongs to another PID namespace, and so has other processes under our pids.
pub fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*std::process::id().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        let stat = Stat::parse("7 (a) Z (b) Z 1 2 3 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0\n").unwrap();
        assert_eq!((stat.pid, &*stat.name, stat.parent, stat.group, stat.session), (7, "a) Z (b", 1, 2, 3));
        assert!(stat.is_dead && !stat.has_terminal);
        assert_eq!((stat.forked_at, stat.command_line), (99, None));
    }
}
