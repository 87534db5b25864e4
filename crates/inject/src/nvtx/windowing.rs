//! Ranges and capture windows: the range that opens one, and ranges that begin outside one.
//!
//! Outside a window nothing reaches the log. An open range waits in memory instead, and is logged
//! if it lasts into a window. The conversion then cuts it at the window's edges.

use std::collections::BTreeMap;

use warplight_core::config::Trigger;
use warplight_log::records::Attributes;

use super::{Event, registry};

/// The most that may wait, in one thread's domain or among start/end ranges. A program that never
/// ends its ranges cannot make us grow.
const WAITING_BYTES: usize = 1 << 20;

/// The range of `-p NAME[@DOMAIN]`.
pub struct TriggerRange(String);

impl TriggerRange {
    pub fn new(trigger: &Trigger) -> Option<Self> {
        match trigger {
            Trigger::Range(range) => Some(Self(range.0.clone())),
            _ => None,
        }
    }

    /// Both a name and a domain may hold an `@`, so every way to split counts.
    pub fn matches(&self, domain: u32, name: &[u8]) -> bool {
        match self.0.as_bytes().strip_prefix(name) {
            Some([]) => domain == 0,
            Some([b'@', wanted @ ..]) => wanted == b"*" || wanted == registry::domain_name(domain),
            _ => false,
        }
    }
}

/// The beginning of a range that is not in the log.
#[derive(Clone, Copy)]
pub struct Unlogged {
    pub ticks: u64,
    pub thread: u64,
    pub domain: u32,
    pub depth: u32,
    /// The count of window edges when it began.
    pub edges: u32,
    pub attributes: Option<(u32, Attributes)>,
}

/// The unlogged pushes of one thread in one domain. They are always the top of its stack.
#[derive(Default)]
pub struct UnloggedPushes {
    /// Each with the place in `names` where its name starts.
    pushes: Vec<(Unlogged, usize)>,
    names: Vec<u8>,
    /// The depth of the lowest, whether or not there was room to keep it.
    floor: Option<u32>,
}

impl UnloggedPushes {
    pub fn push(&mut self, push: Unlogged, name: &[u8]) {
        self.floor.get_or_insert(push.depth);
        if self.names.len() + self.pushes.len() * size_of::<Unlogged>() < WAITING_BYTES {
            self.pushes.push((push, self.names.len()));
            self.names.extend_from_slice(name);
        }
    }

    /// Forgets the push at `depth`, and says whether it was unlogged.
    pub fn pop(&mut self, depth: u32) -> bool {
        if let Some((_, start)) = self.pushes.pop_if(|(push, _)| push.depth == depth) {
            self.names.truncate(start);
        }
        let unlogged = self.floor.is_some();
        self.floor.take_if(|floor| *floor == depth);
        unlogged
    }

    pub fn drain(&mut self, mut log: impl FnMut(&Unlogged, Event<'_>)) {
        let ends = self.pushes.iter().skip(1).map(|(_, start)| *start).chain([self.names.len()]);
        for ((push, start), end) in self.pushes.iter().zip(ends) {
            log(push, Event { name: &self.names[*start..end], attributes: push.attributes });
        }
        self.pushes.clear();
        self.names.clear();
        self.floor = None;
    }
}

/// The unlogged start/end ranges of a process, by id.
#[derive(Default)]
pub struct UnloggedStarts {
    starts: BTreeMap<u64, (Unlogged, Box<[u8]>)>,
    bytes: usize,
}

impl UnloggedStarts {
    pub fn insert(&mut self, id: u64, start: Unlogged, name: &[u8]) {
        if self.bytes < WAITING_BYTES {
            self.bytes += size_of::<Unlogged>() + name.len();
            self.starts.insert(id, (start, name.into()));
        }
    }

    pub fn remove(&mut self, id: u64) -> Option<(Unlogged, Box<[u8]>)> {
        self.starts.remove(&id).inspect(|(_, name)| self.bytes -= size_of::<Unlogged>() + name.len())
    }

    pub fn ids(&self) -> Vec<u64> {
        self.starts.keys().copied().collect()
    }
}
