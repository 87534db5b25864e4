//! Which process and thread an event belongs to.
//!
//! A GPU event has its device for a pid, and nothing says whose it is. PyTorch writes one process to
//! a file, so it is that one's. Where files have been joined, it goes to the process whose events
//! it follows, provided that one calls CUDA at all. SGLang's merged files say more: each pid begins with
//! its part's label, as in `[TP01] 200`.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::event::{Event, Field};
use crate::import::sorted_rows::Owner;
use crate::{Cuda, Device, Named, Process};

/// Pids and tids that are words get numbers from here on, above any that Linux gives.
const FIRST_INVENTED_ID: u32 = 1 << 22;
const MAX_PARTS: usize = 4096;

/// A place in [`Owners::parts`].
type Part = usize;

#[derive(Default)]
struct Seen {
    pid: u32,
    part: Part,
    events: u64,
    calls: u64,
    threads: BTreeSet<u32>,
    /// The devices and streams of the GPU events that followed its own.
    streams: BTreeSet<(u32, u32)>,
}

/// The process at place `n` of `seen` is the owner `2n`, and the GPU events that follow it are `2n + 1`.
pub struct Owners {
    /// The first stands for no process, and has the GPU events that come before any other.
    seen: Vec<Seen>,
    places: HashMap<(Part, u32), usize>,
    /// The labels of a merged file. The first is empty, and stands for none.
    parts: Vec<Vec<u8>>,
    /// By part, the place of the process that had the latest event.
    latest_of_part: Vec<Option<usize>>,
    latest: usize,
    invented: HashMap<Vec<u8>, u32>,
    process_names: HashMap<u32, String>,
    thread_names: HashMap<(u32, u32), String>,
}

impl Default for Owners {
    fn default() -> Self {
        Self {
            seen: vec![Seen::default()],
            places: HashMap::default(),
            parts: vec![Vec::new()],
            latest_of_part: vec![None],
            latest: 0,
            invented: HashMap::default(),
            process_names: HashMap::default(),
            thread_names: HashMap::default(),
        }
    }
}

impl Owners {
    /// The owner and thread of an event on the CPU.
    pub fn on_cpu(&mut self, event: &Event, is_call: bool) -> (Owner, u32) {
        let ((part, pid), thread) = (self.process(&event.head.pid), self.id(&event.head.tid));
        self.enter(part, pid);
        let seen = &mut self.seen[self.latest];
        (seen.events, seen.calls) = (seen.events + 1, seen.calls + u64::from(is_call));
        if seen.threads.insert(thread) && event.head.tid.number().is_none() && !event.head.tid.0.is_empty() {
            self.thread_names.entry((pid, thread)).or_insert_with(|| event.head.tid.text());
        }
        (2 * self.latest as Owner, thread)
    }

    /// The owner of an event that has a process and no thread.
    pub fn without_thread(&mut self, event: &Event) -> Owner {
        let (part, pid) = self.process(&event.head.pid);
        self.enter(part, pid);
        2 * self.latest as Owner
    }

    /// The owner of an event that has no real pid.
    pub fn on_gpu(&mut self, event: &Event, stream: Option<(u32, u32)>) -> Owner {
        if let Some(part) = self.part(&event.head.pid) {
            match self.latest_of_part[part] {
                Some(latest) => self.latest = latest,
                None => self.enter(part, 0),
            }
        }
        self.seen[self.latest].streams.extend(stream);
        2 * self.latest as Owner + 1
    }

    pub fn take_metadata(&mut self, event: &Event) {
        let ((_, pid), thread) = (self.process(&event.head.pid), self.id(&event.head.tid));
        match &event.head.name.0[..] {
            b"process_name" => self.process_names.insert(pid, event.args.name.text()),
            b"thread_name" => self.thread_names.insert((pid, thread), event.args.name.text()),
            _ => None,
        };
    }

    fn enter(&mut self, part: Part, pid: u32) {
        self.latest = *self.places.entry((part, pid)).or_insert_with(|| {
            self.seen.push(Seen { pid, part, ..Seen::default() });
            self.seen.len() - 1
        });
        self.latest_of_part[part] = Some(self.latest);
    }

    fn part(&mut self, pid: &Field) -> Option<Part> {
        let label = pid.0.strip_prefix(b"[")?.split(|&byte| byte == b']').next()?;
        let is_latest = self.parts.last().is_some_and(|last| last == label);
        let known =
            if is_latest { Some(self.parts.len() - 1) } else { self.parts.iter().position(|it| it == label) };
        if known.is_none() && self.parts.len() < MAX_PARTS {
            self.parts.push(label.to_vec());
            self.latest_of_part.push(None);
            return Some(self.parts.len() - 1);
        }
        known
    }

    fn process(&mut self, pid: &Field) -> (Part, u32) {
        match self.part(pid) {
            Some(part) => (part, pid.last_number().unwrap_or_else(|| self.id(pid))),
            None => (0, self.id(pid)),
        }
    }

    /// A label that is one number, such as `TP03`, is the rank. Other labels count in their order.
    fn rank(&self, part: Part) -> u32 {
        let number = |label: &Vec<u8>| {
            str::from_utf8(label).ok()?.trim_start_matches(char::is_alphabetic).parse().ok()
        };
        let earlier = self.parts[1..].iter().filter(|label| **label < self.parts[part]);
        number(&self.parts[part]).unwrap_or_else(|| earlier.count() as u32)
    }

    fn id(&mut self, field: &Field) -> u32 {
        match field.number() {
            Some(number) => number as u32,
            None if field.0.is_empty() => 0,
            None => {
                let next = FIRST_INVENTED_ID + self.invented.len() as u32;
                *self.invented.entry(field.0.clone()).or_insert(next)
            }
        }
    }

    pub fn into_processes(
        self,
        common: &Process,
        cuda: &Cuda,
        devices: &[Device],
    ) -> Vec<(Process, Vec<Owner>)> {
        // For each part, and for the events that are in none.
        let mut busiest = vec![0; self.parts.len()];
        let activity = |place: usize| (self.seen[place].calls, self.seen[place].events);
        for (place, seen) in self.seen.iter().enumerate().skip(1) {
            for part in [0, seen.part] {
                if activity(place) >= activity(busiest[part]) {
                    busiest[part] = place;
                }
            }
        }
        let mut followers = vec![Vec::new(); self.seen.len()];
        for (place, seen) in self.seen.iter().enumerate() {
            followers[if seen.calls > 0 { place } else { busiest[seen.part] }].push(place);
        }
        let describe = |(place, (seen, followers)): (usize, (&Seen, Vec<usize>))| {
            let streams: BTreeSet<_> =
                followers.iter().flat_map(|&place| &self.seen[place].streams).collect();
            let stream_names: BTreeMap<u32, &String> = streams
                .iter()
                .filter_map(|&lane| Some((lane.1, self.thread_names.get(lane)?)))
                .filter(|(stream, name)| **name != format!("stream {stream}"))
                .collect();
            let thread_name = |&id: &u32| {
                let name = self.thread_names.get(&(seen.pid, id))?;
                Some(Named { id, name: own_name(name).to_owned() })
            };
            let used: BTreeSet<u32> = streams.iter().map(|lane| lane.0).collect();
            let process = Process {
                pid: seen.pid,
                rank: if seen.part == 0 { common.rank } else { Some(self.rank(seen.part)) },
                merged_part: (seen.part != 0)
                    .then(|| String::from_utf8_lossy(&self.parts[seen.part]).into_owned()),
                command: self.process_names.get(&seen.pid).cloned().unwrap_or_default(),
                cuda: (seen.calls > 0 || !used.is_empty()).then(|| cuda.clone()),
                devices: devices.iter().filter(|device| used.contains(&device.id)).cloned().collect(),
                threads: seen.threads.iter().filter_map(thread_name).collect(),
                streams: stream_names
                    .into_iter()
                    .map(|(id, name)| Named { id, name: name.clone() })
                    .collect(),
                ..common.clone()
            };
            let owners = followers.iter().map(|place| 2 * place + 1).chain([2 * place]);
            (process, owners.map(|owner| owner as Owner).collect())
        };
        self.seen
            .iter()
            .zip(followers)
            .enumerate()
            .skip(usize::from(self.seen.len() > 1))
            .map(describe)
            .collect()
    }
}

/// `python` for `thread 12 (python)`.
fn own_name(name: &str) -> &str {
    let inner = || name.strip_prefix("thread ")?.split_once(" (")?.1.strip_suffix(')');
    inner().unwrap_or(name)
}
