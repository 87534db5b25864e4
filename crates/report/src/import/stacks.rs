//! Stacks for an imported trace, from PyTorch's `python_function` events or from the `Call stack` of 2021.
//!
//! One sweep over a process's ranges and calls keeps each thread's open frames. A call gets the stack that is
//! open around it, and each stretch of one stack becomes a row of `samples`.

use foldhash::HashMap;
use warplight_core::names::PYTHON_DOMAIN;
use warplight_core::names::{waits_for_backward, without_addresses};
use warplight_core::tables::labels::{BORROWED_FRAME, FrameKind};
use warplight_core::tables::{Frame, Sample};

use crate::Result;
use crate::batch::Batcher;
use crate::ownership::is_backward_operator;

const OPERATOR_DOMAIN: &str = "cpu_op";
/// Past this many frames, a new stack is the part of it that is known.
const MAX_FRAMES: usize = 1 << 20;

/// A frame as an event or a `Call stack` names it.
#[derive(Clone, Copy)]
struct Parsed<'a> {
    kind: FrameKind,
    name: &'a str,
    file: &'a str,
    line: Option<u32>,
}

impl<'a> Parsed<'a> {
    fn plain(kind: FrameKind, name: &'a str) -> Self {
        Self { kind, name, file: "", line: None }
    }

    /// From `file(line): function`, `nn.Module: Linear_0` or `<built-in function len>`.
    fn of_python(text: &'a str) -> Self {
        if let Some(instance) = text.strip_prefix("nn.Module: ") {
            let class = instance.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok());
            return Self::plain(FrameKind::Module, class.map_or(instance, |(class, _)| class));
        }
        let located = || {
            let (place, name) = text.rsplit_once("): ")?;
            let (file, line) = place.rsplit_once('(')?;
            Some(Self { kind: FrameKind::Python, name, file, line: Some(line.parse().ok()?) })
        };
        located().unwrap_or(Self::plain(FrameKind::Python, text))
    }
}

pub fn is_python_frame(name: &[u8]) -> bool {
    str::from_utf8(name).is_ok_and(|name| Parsed::of_python(name).line.is_some())
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Stack {
    id: Option<u32>,
    has_python: bool,
    is_borrowed: bool,
    /// The part of it that a `Call stack` gave.
    given: Option<u32>,
}

#[derive(Default)]
struct Thread {
    /// Each with its end, outermost first.
    open: Vec<(i64, Stack)>,
    /// When its stack last changed.
    since: i64,
}

pub struct Sweep {
    pid: u32,
    origin_ns: i64,
    threads: HashMap<u32, Thread>,
    /// By a parent and a frame's text.
    children: HashMap<Option<u32>, HashMap<Box<str>, u32>>,
    frames: usize,
    /// The stack with which a thread last called `backward`.
    waiting: Option<Stack>,
}

impl Sweep {
    /// Give it all in order of start, and outer ones first.
    pub fn new(pid: u32, origin_ns: i64) -> Self {
        Self {
            pid,
            origin_ns,
            threads: HashMap::default(),
            children: HashMap::default(),
            frames: 0,
            waiting: None,
        }
    }

    pub fn add_range(
        &mut self,
        thread: u32,
        (start, end): (i64, i64),
        domain: &str,
        name: &str,
        rows: &mut Batcher<'_>,
    ) -> Result<()> {
        let is_backward = domain == OPERATOR_DOMAIN && is_backward_operator(name);
        let is_operator = is_backward || domain == OPERATOR_DOMAIN && name.contains("::");
        if !is_operator && domain != PYTHON_DOMAIN {
            return Ok(());
        }
        let mut stack = self.stack_at(thread, start, rows)?;
        if is_backward
            && stack.id.is_none()
            && let Some(waiting) = self.waiting
        {
            stack =
                self.child(waiting, BORROWED_FRAME, Parsed::plain(FrameKind::Note, BORROWED_FRAME), rows)?;
            stack.is_borrowed = true;
        }
        let name = without_addresses(name);
        let frame =
            if is_operator { Parsed::plain(FrameKind::Operator, &name) } else { Parsed::of_python(&name) };
        stack = self.child(stack, &name, frame, rows)?;
        self.open(thread, (start, end), stack, rows)
    }

    /// `frames` has the innermost first, with semicolons between.
    pub fn add_call_stack(
        &mut self,
        thread: u32,
        (start, end): (i64, i64),
        frames: &str,
        rows: &mut Batcher<'_>,
    ) -> Result<()> {
        let outer = self.stack_at(thread, start, rows)?;
        let mut stack = Stack::default();
        for text in frames.rsplit(';').map(str::trim).filter(|text| !text.is_empty()) {
            stack = self.child(stack, text, Parsed::of_python(text), rows)?;
        }
        // An operator inside another has the same Python frames, and keeps the outer one among its own.
        if stack.id == outer.given || outer.is_borrowed {
            return Ok(());
        }
        self.open(thread, (start, end), Stack { given: stack.id, ..stack }, rows)
    }

    pub fn stack_of_call(&mut self, thread: u32, start: i64, rows: &mut Batcher<'_>) -> Result<Option<u32>> {
        Ok(self.stack_at(thread, start, rows)?.id)
    }

    pub fn finish(mut self, rows: &mut Batcher<'_>) -> Result<()> {
        let mut threads: Vec<u32> = self.threads.keys().copied().collect();
        threads.sort_unstable();
        threads.into_iter().try_for_each(|thread| self.stack_at(thread, i64::MAX, rows).map(drop))
    }

    fn open(
        &mut self,
        thread: u32,
        (start, end): (i64, i64),
        stack: Stack,
        rows: &mut Batcher<'_>,
    ) -> Result<()> {
        let outer = self.threads.entry(thread).or_default().open.last().copied();
        self.end_stretch(thread, outer.map(|(_, outer)| outer).unwrap_or_default(), start, rows)?;
        let end = outer.map_or(end, |(outer_end, _)| end.min(outer_end));
        self.threads.entry(thread).or_default().open.push((end, stack));
        Ok(())
    }

    /// Closes the frames that have ended by then.
    fn stack_at(&mut self, thread: u32, time: i64, rows: &mut Batcher<'_>) -> Result<Stack> {
        loop {
            let open = &mut self.threads.entry(thread).or_default().open;
            match open.pop_if(|(end, _)| *end <= time) {
                Some((end, stack)) => self.end_stretch(thread, stack, end, rows)?,
                None => return Ok(open.last().map(|(_, stack)| *stack).unwrap_or_default()),
            }
        }
    }

    fn end_stretch(&mut self, thread: u32, stack: Stack, end: i64, rows: &mut Batcher<'_>) -> Result<()> {
        let since = std::mem::replace(&mut self.threads.entry(thread).or_default().since, end);
        if !stack.has_python || end <= since {
            return Ok(());
        }
        let (start_ns, pid) = (self.origin_ns + since, self.pid);
        rows.push(|_| Sample {
            start_ns,
            duration_ns: end - since,
            pid,
            thread,
            stack: stack.id,
            ..Sample::default()
        })
    }

    fn child(
        &mut self,
        parent: Stack,
        text: &str,
        frame: Parsed<'_>,
        rows: &mut Batcher<'_>,
    ) -> Result<Stack> {
        let siblings = self.children.entry(parent.id).or_default();
        let id = match siblings.get(text) {
            Some(&known) => known,
            None if self.frames == MAX_FRAMES => return Ok(parent),
            None => {
                self.frames += 1;
                let id = self.frames as u32;
                siblings.insert(text.into(), id);
                rows.push(|texts| Frame {
                    start_ns: self.origin_ns,
                    name: texts.text(frame.name.as_bytes()),
                    id,
                    parent: parent.id,
                    kind: frame.kind,
                    file: texts.text(frame.file.as_bytes()),
                    line: frame.line,
                    ..Frame::default()
                })?;
                id
            }
        };
        let stack = Stack { id: Some(id), has_python: parent.has_python || frame.line.is_some(), ..parent };
        // `grad` is also the name of a tensor's property.
        let is_autograds = frame.file.contains("autograd/") || frame.name.ends_with("backward");
        if frame.line.is_some() && is_autograds && waits_for_backward(frame.name) && !stack.is_borrowed {
            self.waiting = Some(stack);
        }
        Ok(stack)
    }
}
