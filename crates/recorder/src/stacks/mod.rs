//! The calling thread's stack, as a number: Python's frames, and inside them the native ones.
//!
//! Each capture walks the frames afresh, and looks the whole stack up by a hash. Only a new one has its names read.

mod backward;
mod own_memory;
mod own_python;
mod own_stack;

use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError, RwLock, RwLockWriteGuard};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use warplight_core::CauseId;
use warplight_core::tables::labels::{FrameKind, MISSING_FRAMES};
use warplight_stacks::memory::Remote;
use warplight_stacks::native::{self, Unwinder};
use warplight_stacks::python::{self, Codes};
use warplight_stacks::tree::{EMPTY, Frame, Tree};

pub use self::own_python::AT_WORKER_EXIT;
use self::own_python::OwnPython;
use self::own_stack::{Loader, OwnStack};
use crate::lock;
use crate::recorder::Recorder;

/// Past this many, the stacks that are known by their hash are forgotten.
const MAX_KNOWN: usize = 100_000;
const SYMBOLS_INTERVAL: Duration = Duration::from_millis(500);
/// The frames that lie between a program and our callback are in these libraries, and in our own.
const DRIVER_LIBRARIES: [&str; 2] = ["libcuda.so", "libcupti.so"];

/// A push/pop range that is open.
pub struct PushedRange {
    pub domain: &'static [u8],
    pub name: Vec<u8>,
    /// Higher for a later range of the same thread.
    pub turn: u64,
}

pub struct Stacks {
    recorder: &'static Recorder,
    python: Option<OwnPython>,
    loader: Loader,
    known: RwLock<Known>,
    waiter: backward::Waiter,
    /// Held while symbols are looked up, so that the process does not exit in the middle.
    naming: Mutex<()>,
}

struct Known {
    tree: Tree,
    unwinder: Unwinder,
    codes: Codes,
    by_hash: HashMap<u64, u32>,
}

/// Which frames are wanted.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub python: bool,
    pub native: bool,
}

impl Stacks {
    /// It takes the loader's lock, so it is not for a callback.
    pub fn new(recorder: &'static Recorder, wants_python: bool) -> Self {
        let mut tree = Tree::new(recorder.facts.clone(), &recorder.config.mode, !recorder.has_launcher);
        let remote = Remote::of_this_process();
        let mut python = None;
        if remote.is_refused() {
            tree.problem(CauseId::StackReadRefused, "it may not read its own memory through the kernel");
        } else if wants_python {
            match OwnPython::find() {
                Some(Ok(found)) => python = Some(found),
                Some(Err(evidence)) => tree.problem(CauseId::PythonUnknown, evidence),
                None => {}
            }
        }
        let known = Known {
            tree,
            unwinder: Unwinder::new(remote),
            codes: Codes::default(),
            by_hash: HashMap::default(),
        };
        Self {
            recorder,
            python,
            loader: Loader::find(),
            known: RwLock::new(known),
            waiter: backward::Waiter::default(),
            naming: Mutex::default(),
        }
    }

    /// Where the log's reader may not see this process's files, a thread names the native frames.
    pub fn start_naming(&'static self) {
        if !self.recorder.has_launcher {
            let _ = crate::threads::spawn(c"warplight-names", move || {
                loop {
                    std::thread::sleep(SYMBOLS_INTERVAL);
                    self.name_native_frames();
                }
            });
        }
    }

    pub fn name_native_frames(&self) {
        let _naming = lock(&self.naming);
        let unnamed = self.known_mut().tree.take_unnamed();
        unnamed.log(&self.recorder.facts);
    }

    #[inline(never)]
    pub fn capture(&self, wanted: Wanted) -> u32 {
        let registers = own_stack::registers();
        let python = if wanted.python { self.python.as_ref() } else { None };
        let borrowed = python.map_or(EMPTY, |python| self.borrowed_stack(python));
        let mut reading = python.and_then(OwnPython::read_this_thread);
        let frames = reading.as_mut().and_then(|reading| reading.walk()).unwrap_or_default();
        let interpreter = if frames.frames.is_empty() { None } else { python.map(OwnPython::start) };
        let mut target = OwnStack::new(&self.loader, registers, interpreter);
        {
            let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
            let mut native = Ok(native::Stack::default());
            if wanted.native {
                native = known.unwinder.try_walk(&mut target, registers);
            }
            if let Ok(native) = native
                && let Some(&stack) = known.by_hash.get(&known.hash(borrowed, &frames, &native))
            {
                return stack;
            }
        }

        let known = &mut *self.known_mut();
        let native = if wanted.native {
            known.unwinder.walk(&mut target, registers)
        } else {
            native::Stack::default()
        };
        let mut all = Vec::new();
        if let Some(reading) = &mut reading {
            all = reading.describe(&frames, &mut known.codes, &mut known.tree);
        }
        all.extend(known.native_frames(&native));
        let stack = known.tree.extend(borrowed, &all);
        if known.by_hash.len() >= MAX_KNOWN {
            known.by_hash.clear();
        }
        known.by_hash.insert(known.hash(borrowed, &frames, &native), stack);
        stack
    }

    /// The stack with these ranges inside it, outermost first. There they do not multiply its frames.
    pub fn with_ranges(&self, stack: u32, ranges: &[PushedRange]) -> u32 {
        let tree = &mut self.known_mut().tree;
        let frame = |range: &PushedRange| Frame {
            name: tree.name(FrameKind::Range, &range.name, range.domain),
            value: range.turn,
        };
        let frames: Vec<Frame> = ranges.iter().map(frame).collect();
        tree.extend(stack, &frames)
    }

    fn known_mut(&self) -> RwLockWriteGuard<'_, Known> {
        self.known.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Known {
    #[inline]
    fn hash(&self, borrowed: u32, python: &python::Stack, native: &native::Stack) -> u64 {
        let seed = FixedState::default();
        let add = |hash: u64, &(binary, address): &(u32, u64)| {
            seed.hash_one((hash ^ address, self.unwinder.binary(binary).digest))
        };
        native.frames.iter().fold(seed.hash_one((borrowed, python.digest(), native.lacks_outer)), add)
    }

    /// Outermost first, and without those of the driver and the profiler.
    fn native_frames(&mut self, stack: &native::Stack) -> Vec<Frame> {
        let ours = stack.frames.first().map(|&(binary, _)| binary);
        let is_the_programs = |&(binary, _): &(u32, u64)| {
            let name = self.unwinder.binary(binary).path.file_name().unwrap_or_default().to_string_lossy();
            Some(binary) != ours && !DRIVER_LIBRARIES.iter().any(|library| name.starts_with(library))
        };
        let first = stack.frames.iter().position(is_the_programs).unwrap_or(stack.frames.len());
        let mut frames = Vec::new();
        if stack.lacks_outer {
            frames.push(self.tree.note(MISSING_FRAMES));
        }
        for &(binary, address) in stack.frames[first..].iter().rev() {
            frames.push(self.tree.native(self.unwinder.binary(binary), address));
        }
        frames
    }
}
