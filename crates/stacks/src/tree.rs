//! Numbering stacks as the nodes of a tree, and writing each node to a log's facts once.

use std::fmt::Display;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use warplight_core::CauseId;
use warplight_core::config::Mode;
use warplight_core::tables::labels::FrameKind;
use warplight_log::Stream;
use warplight_log::records::{FrameName, FrameSymbol, StackFrame, StackProblem};

use crate::native::Binary;
use crate::symbols::Symbols;

/// The number of the stack with no frames.
pub const EMPTY: u32 = 0;
/// A record's `aux` holds no higher number.
const MAX_NUMBER: u32 = (1 << 24) - 1;
/// Past this many, the known frames are forgotten. Those that come again get new numbers.
const MAX_KNOWN: usize = 200_000;
/// A log with a cap keeps its facts for good, so frames may take only this much, or this share of a flight recorder.
const LASTING_BYTES: u64 = 16 << 20;
const LASTING_SHARE: u64 = 4;
const RECORD_BYTES: u64 = 24;
/// The most debug information that is read into a profiled program's memory.
const MAX_DEBUG_BYTES: u64 = 24 << 20;
const MAX_PROBLEMS: usize = 8;

/// A log's stream of facts.
pub type Facts = Arc<Mutex<Stream>>;

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// It is 0 if the log had no room for the name.
    pub name: u32,
    /// As in [`StackFrame`].
    pub value: u64,
}

pub struct Tree {
    facts: Facts,
    /// By a hash of the kind and both texts.
    names: HashMap<u64, u32>,
    stacks: HashMap<(u32, Frame), u32>,
    last_name: u32,
    last_stack: u32,
    room_bytes: u64,
    problems: HashSet<String>,
    /// Set if native frames are to be named in the log: those that have been noted, and those still to name.
    symbols: Option<(HashSet<Frame>, Unnamed)>,
}

/// Native frames that have yet to be named, by the number of their binary's name.
#[derive(Default)]
pub struct Unnamed(HashMap<u32, (PathBuf, String, Vec<u64>)>);

impl Tree {
    /// With `logs_symbols`, call [`Unnamed::log`] regularly. It is for files that the log's reader may not see.
    pub fn new(facts: Facts, mode: &Mode, logs_symbols: bool) -> Self {
        let room_bytes = match mode {
            Mode::KeepAll => u64::MAX,
            Mode::OnDemand { .. } => LASTING_BYTES,
            Mode::FlightRecorder { keep, .. } => LASTING_BYTES.min(keep.bytes / LASTING_SHARE),
        };
        Self {
            facts,
            names: HashMap::default(),
            stacks: HashMap::default(),
            last_name: 0,
            last_stack: EMPTY,
            room_bytes,
            problems: HashSet::default(),
            symbols: logs_symbols.then(Default::default),
        }
    }

    /// The number of a name. [`FrameName`] says what the two texts are.
    pub fn name(&mut self, kind: FrameKind, first: &[u8], second: &[u8]) -> u32 {
        let key = FixedState::default().hash_one((kind, first, second));
        if let Some(&known) = self.names.get(&key) {
            return known;
        }
        let text = [first, second].join(&0);
        if !self.take_room(self.last_name, text.len()) {
            return 0;
        }
        if self.names.len() >= MAX_KNOWN {
            self.names.clear();
        }
        self.last_name += 1;
        self.names.insert(key, self.last_name);
        lock(&self.facts).append(self.last_name, &FrameName { kind: kind as u64 }, &text);
        self.last_name
    }

    pub fn note(&mut self, text: &str) -> Frame {
        Frame { name: self.name(FrameKind::Note, text.as_bytes(), b""), value: 0 }
    }

    /// `address` is as the binary's own headers count.
    pub fn native(&mut self, binary: &Binary, address: u64) -> Frame {
        let path = binary.path.as_os_str().as_encoded_bytes();
        let frame =
            Frame { name: self.name(FrameKind::Native, path, binary.identity.as_bytes()), value: address };
        if let Some((noted, unnamed)) = &mut self.symbols
            && frame.name != 0
            && noted.len() < MAX_KNOWN
            && noted.insert(frame)
        {
            let new = || (binary.path.clone(), binary.identity.clone(), Vec::new());
            unnamed.0.entry(frame.name).or_insert_with(new).2.push(address);
        }
        frame
    }

    /// The stack that has these frames, outermost first, inside `stack`. With no room left it is the part that is known.
    pub fn extend(&mut self, mut stack: u32, frames: &[Frame]) -> u32 {
        for &frame in frames {
            if let Some(&known) = self.stacks.get(&(stack, frame)) {
                stack = known;
                continue;
            }
            if frame.name == 0 || !self.take_room(self.last_stack, 0) {
                break;
            }
            if self.stacks.len() >= MAX_KNOWN {
                self.stacks.clear();
            }
            self.last_stack += 1;
            self.stacks.insert((stack, frame), self.last_stack);
            let record = StackFrame { parent: stack, name: frame.name, value: frame.value };
            lock(&self.facts).append(self.last_stack, &record, b"");
            stack = self.last_stack;
        }
        stack
    }

    /// Logs why some stacks lack frames, unless it has been said.
    pub fn problem(&mut self, cause: CauseId, evidence: impl Display) {
        let text = format!("{cause} {evidence}");
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&text) {
            lock(&self.facts).append(0, &StackProblem {}, text.as_bytes());
            self.problems.insert(text);
        }
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    pub fn take_unnamed(&mut self) -> Unnamed {
        self.symbols.as_mut().map(|(_, unnamed)| std::mem::take(unnamed)).unwrap_or_default()
    }

    fn take_room(&mut self, last_number: u32, text_bytes: usize) -> bool {
        match self.room_bytes.checked_sub(RECORD_BYTES + text_bytes as u64) {
            Some(left) if last_number < MAX_NUMBER => {
                self.room_bytes = left;
                true
            }
            _ => {
                self.room_bytes = 0;
                self.problem(CauseId::StacksCut, "its log has no room for more different frames");
                false
            }
        }
    }
}

impl Unnamed {
    /// Looks the frames up in their files, and logs what is there. That can take a second, so hold no lock.
    pub fn log(self, facts: &Facts) {
        for (name, (path, identity, addresses)) in self.0 {
            let Ok(symbols) = Symbols::look_up(&path, &identity, &addresses, MAX_DEBUG_BYTES) else {
                continue;
            };
            let mut facts = lock(facts);
            for (address, places) in addresses.into_iter().zip(symbols.places) {
                for place in places {
                    let text = [place.function, place.file].join("\0");
                    facts.append(name, &FrameSymbol { address, line: place.line.into() }, text.as_bytes());
                }
            }
        }
    }
}
