//! Giving walked frames their names and lines. Each code object is read once.

use foldhash::HashMap;
use warplight_core::names::waits_for_backward;
use warplight_core::tables::labels::{FrameKind, MISSING_FRAMES};

use super::lines::line_at;
use super::walk::{RawFrame, Runtime, Stack};
use crate::memory::Memory;
use crate::tree::{Frame, Tree};

/// The size at which what is known starts afresh, and what each entry adds besides its table.
const CACHE_BYTES: usize = 2 << 20;
const ENTRY_BYTES: usize = 96;
const MAX_TABLE_BYTES: u64 = 1 << 20;
/// How many frames may lie inside the one that calls `backward`.
const BACKWARD_DEPTH: usize = 4;

struct Code {
    name: u32,
    first_line: i32,
    lines: Vec<u8>,
    /// Its first variable is `self`.
    is_method: bool,
    waits_for_backward: bool,
}

/// What is known of one process's code objects.
#[derive(Default)]
pub struct Codes {
    /// By address and signature.
    known: HashMap<(u64, u64), Code>,
    /// By the hash of a class's name, the number of that name.
    classes: HashMap<u64, u32>,
    bytes: usize,
}

impl Codes {
    /// The stack's frames, outermost first. `None` if a code object has gone meanwhile, or is garbage.
    pub fn describe(
        &mut self,
        runtime: &Runtime,
        memory: &mut impl Memory,
        stack: &Stack,
        tree: &mut Tree,
    ) -> Option<Vec<Frame>> {
        if self.bytes > CACHE_BYTES {
            *self = Self::default();
        }
        let mut frames = Vec::with_capacity(stack.frames.len() + 2);
        if stack.lacks_outer {
            frames.push(tree.note(MISSING_FRAMES));
        }
        for raw in stack.frames.iter().rev() {
            let code = self.code(runtime, memory, raw, tree)?;
            let line = line_at(runtime.layout.minor, &code.lines, code.first_line, raw.offset);
            let frame = Frame { name: code.name, value: line.unwrap_or(0).into() };
            if code.is_method
                && let Some(name) = raw.class.and_then(|class| self.class(runtime, memory, class, tree))
            {
                frames.push(Frame { name, value: 0 });
            }
            frames.push(frame);
        }
        if stack.lacks_inner {
            frames.push(tree.note(MISSING_FRAMES));
        }
        Some(frames)
    }

    /// Whether the stack is that of a thread which waits for PyTorch's backward pass.
    pub fn waits_for_backward(
        &mut self,
        runtime: &Runtime,
        memory: &mut impl Memory,
        stack: &Stack,
        tree: &mut Tree,
    ) -> bool {
        let mut innermost = stack.frames.iter().take(BACKWARD_DEPTH);
        innermost.any(|raw| self.code(runtime, memory, raw, tree).is_some_and(|code| code.waits_for_backward))
    }

    fn code(
        &mut self,
        runtime: &Runtime,
        memory: &mut impl Memory,
        raw: &RawFrame,
        tree: &mut Tree,
    ) -> Option<&Code> {
        let key = (raw.code, raw.signature);
        if !self.known.contains_key(&key) {
            let code = read_code(runtime, memory, raw, tree)?;
            self.bytes += code.lines.len() + ENTRY_BYTES;
            self.known.insert(key, code);
        }
        self.known.get(&key)
    }

    fn class(
        &mut self,
        runtime: &Runtime,
        memory: &mut impl Memory,
        (class, hash): (u64, u64),
        tree: &mut Tree,
    ) -> Option<u32> {
        if !self.classes.contains_key(&hash) {
            let mut name = Vec::new();
            runtime.layout.type_name(memory, class, |byte| name.push(byte))?;
            self.bytes += ENTRY_BYTES;
            self.classes.insert(hash, tree.name(FrameKind::Module, &name, b""));
        }
        self.classes.get(&hash).copied()
    }
}

fn read_code(runtime: &Runtime, memory: &mut impl Memory, raw: &RawFrame, tree: &mut Tree) -> Option<Code> {
    let layout = &runtime.layout;
    let [name, file, table, variables] =
        [layout.code_full_name, layout.code_file, layout.code_lines, layout.code_variables]
            .map(|field| memory.word(raw.code, field));
    // A subclass of `str` keeps its text elsewhere.
    let name = layout.text(memory, name?).unwrap_or_else(|| "?".into());
    let file = layout.text(memory, file?).unwrap_or_else(|| "<unknown>".into());
    let table = layout.bytes(memory, table?)?;
    let lines = memory.vec(table.address, table.length.min(MAX_TABLE_BYTES) as usize)?;
    let first_line = memory.int(raw.code, layout.code_first_line)?;
    let is_method = memory.int(raw.code, layout.code_arguments)? > 0
        && memory
            .word(variables?, layout.tuple_items)
            .is_some_and(|first| layout.is_text(memory, first, b"self"));
    // Another thread's code object may have been freed since the walk.
    if memory.word(raw.code, layout.object_type)? != runtime.code_type
        || runtime.signature(memory, raw.code)? != raw.signature
    {
        return None;
    }
    Some(Code {
        name: tree.name(FrameKind::Python, name.as_bytes(), file.as_bytes()),
        first_line,
        lines,
        is_method,
        waits_for_backward: waits_for_backward(&name),
    })
}
