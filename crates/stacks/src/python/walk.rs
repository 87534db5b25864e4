//! Following a thread's chain of frames. It reads no name, so that a stack that has been seen before costs little.

use super::layout::{Layout, NO};
use super::objects::Contents;
use crate::memory::Memory;

/// Of a deeper stack, or a cycle, the innermost frames are kept.
const MAX_FRAMES: usize = 2048;
const MAX_CELLS: u64 = 64;
/// Values of a frame's `owner`. From the second on, a frame only marks a call from C.
const OWNED_BY_GENERATOR: u8 = 1;
const OWNED_BY_INTERPRETER: u8 = 3;
/// From 3.14 on, a reference in a frame has a tag in these bits. With both set it is a number.
const TAG: u64 = 3;
/// How much of each of a code object's texts tells it from another, before 3.12.
const SIGNED_WORDS: u64 = 4;

/// What a walk must know of an interpreter.
#[derive(Clone, Copy)]
pub struct Runtime {
    pub layout: Layout,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawFrame {
    pub(super) address: u64,
    pub(super) code: u64,
    /// Tells the code object from earlier ones at its address.
    pub(super) signature: u64,
    /// The instruction, in bytes. It is negative before the first.
    pub(super) offset: i64,
    /// In a function named `forward`, the address of the first argument's type and a hash of its name.
    pub(super) class: Option<(u64, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<RawFrame>,
    pub lacks_outer: bool,
    pub lacks_inner: bool,
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    (product as u64 ^ (product >> 64) as u64).rotate_left(23)
}

impl Stack {
    /// It is equal for stacks that read the same.
    pub fn digest(&self) -> u64 {
        let add = |hash, frame: &RawFrame| {
            let class = frame.class.map_or(0, |(_, name)| name);
            mix(mix(mix(hash, frame.code), frame.signature ^ class), frame.offset.cast_unsigned())
        };
        self.frames.iter().fold(u64::from(self.lacks_outer), add)
    }
}

impl Runtime {
    /// `None` if some frame is not what it should be.
    pub fn walk(&self, memory: &mut impl Memory, thread_state: u64) -> Option<Stack> {
        let layout = &self.layout;
        memory.note_frame(thread_state, layout.thread_frame);
        let mut address = memory.word(thread_state, layout.thread_frame)?;
        if layout.c_frame_current != NO {
            memory.note_frame(address, layout.c_frame_current);
            address = memory.word(address, layout.c_frame_current)?;
        }
        let mut stack = Stack::default();
        if address != 0 {
            stack.frames.reserve(48);
        }
        for _ in 0..MAX_FRAMES {
            if address == 0 {
                return Some(stack);
            }
            memory.note_frame(address, layout.frame_instruction);
            stack.frames.extend(self.frame(memory, address)?);
            address = memory.word(address, layout.frame_previous)?;
        }
        stack.lacks_outer = true;
        Some(stack)
    }

    /// The inner `None` is for a frame that Python's own tracebacks leave out.
    #[inline(always)]
    fn frame(&self, memory: &mut impl Memory, address: u64) -> Option<Option<RawFrame>> {
        let layout = &self.layout;
        let [owner] =
            if layout.frame_owner == NO { [0] } else { memory.bytes(address, layout.frame_owner)? };
        if owner >= OWNED_BY_INTERPRETER {
            return Some(None);
        }
        let code = memory.word(address, layout.frame_code)? & !TAG;
        if memory.word(code, layout.object_type)? != self.code_type {
            return None;
        }
        let offset = match layout.minor {
            9 => memory.int(address, layout.frame_instruction)?.into(),
            10 => 2 * i64::from(memory.int(address, layout.frame_instruction)?),
            _ => {
                let instruction = memory.word(address, layout.frame_instruction)?;
                let offset =
                    instruction.wrapping_sub(self.instructions(memory, address, code)?).cast_signed();
                let first_traceable = 2 * i64::from(memory.int(code, layout.code_first_traceable)?);
                if owner != OWNED_BY_GENERATOR && offset < first_traceable {
                    return Some(None);
                }
                offset
            }
        };
        let signature = self.signature(memory, code)?;
        Some(Some(RawFrame { address, code, signature, offset, class: self.class(memory, address, code) }))
    }

    /// Where the frame's instructions begin. Free-threaded builds from 3.14 on give each thread a copy.
    #[inline(always)]
    fn instructions(&self, memory: &mut impl Memory, frame: u64, code: u64) -> Option<u64> {
        let layout = &self.layout;
        if layout.code_copies != NO
            && let copy @ 1.. = memory.int(frame, layout.frame_copy_index)?
        {
            let copies = memory.word(code, layout.code_copies)?;
            // The array begins with its length.
            return memory.word(copies.checked_add(8 * copy as u64)?, 8);
        }
        code.checked_add(layout.code_instructions.into())
    }

    #[inline(always)]
    pub(super) fn signature(&self, memory: &mut impl Memory, code: u64) -> Option<u64> {
        let layout = &self.layout;
        let mut hash = mix(0, memory.int(code, layout.code_first_line)? as u64);
        if layout.code_version != NO {
            return Some(mix(hash, memory.int(code, layout.code_version)? as u64));
        }
        for field in [layout.code_full_name, layout.code_file] {
            let object = memory.word(code, field)?;
            hash = mix(hash, object);
            if let Some(text) = layout.string(memory, object) {
                hash = mix_in_end(memory, hash, text)?;
            }
        }
        let table = memory.word(code, layout.code_lines)?;
        let table = layout.bytes(memory, table)?;
        mix_in_end(memory, hash, table)
    }

    #[inline(always)]
    fn class(&self, memory: &mut impl Memory, frame: u64, code: u64) -> Option<(u64, u64)> {
        let layout = &self.layout;
        let name = memory.word(code, layout.code_name)?;
        if !layout.is_text(memory, name, b"forward") || memory.int(code, layout.code_arguments)? < 1 {
            return None;
        }
        let mut argument = memory.word(frame, layout.frame_locals).filter(|word| word & TAG != TAG)? & !TAG;
        // An argument that an inner function uses is in a cell.
        if argument == 0 && layout.code_cells != NO {
            argument = self.cell_of_self(memory, frame, code)?;
        }
        for _ in 0..2 {
            if argument == 0 {
                break;
            }
            let class = memory.word(argument, layout.object_type)?;
            let mut hash = 0;
            layout.type_name(memory, class, |byte| hash = mix(hash, byte.into()))?;
            if hash != b"cell".iter().fold(0, |hash, &byte| mix(hash, byte.into())) {
                return Some((class, hash));
            }
            argument = memory.word(argument, layout.cell_value)?;
        }
        None
    }

    /// Before 3.11 the cells follow the other variables.
    fn cell_of_self(&self, memory: &mut impl Memory, frame: u64, code: u64) -> Option<u64> {
        let layout = &self.layout;
        let names = memory.word(code, layout.code_cells)?;
        let count = memory.word(names, layout.object_size)?.min(MAX_CELLS) as u32;
        let place = (0..count).find(|place| {
            memory
                .word(names, layout.tuple_items + 8 * place)
                .is_some_and(|name| layout.is_text(memory, name, b"self"))
        })?;
        let locals = u64::try_from(memory.int(code, layout.code_local_count)?).ok()?;
        memory.word(frame.checked_add(8 * locals)?, layout.frame_locals + 8 * place)
    }
}

/// Mixes in the length and the last bytes, which is where generated names and files differ.
#[inline(always)]
fn mix_in_end(memory: &mut impl Memory, mut hash: u64, contents: Contents) -> Option<u64> {
    let bytes = contents.length.checked_mul(contents.width)?;
    let end = contents.address.checked_add(bytes)?;
    hash = mix(hash, bytes);
    // The first word of a short text reaches back into its object's header, and that part is shifted out.
    for words in 1..=bytes.div_ceil(8).min(SIGNED_WORDS) {
        let word = memory.word(end.checked_sub(8 * words)?, 0)?;
        hash = mix(hash, word >> (8 * (8 * words).saturating_sub(bytes)));
    }
    Some(hash)
}
