//! How to get from a function's registers to its caller's, by its entry in `.eh_frame`.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, LittleEndian, Register, RegisterRule, UnwindContext,
    UnwindSection, Vendor,
};

use super::{Binary, Registers};
use crate::memory::Memory;

const IS_X86: bool = cfg!(target_arch = "x86_64");
const STACK_POINTER: Register = Register(if IS_X86 { 7 } else { 31 });
const FRAME_POINTER: Register = Register(if IS_X86 { 6 } else { 29 });
const RETURN_ADDRESS: Register = Register(if IS_X86 { 16 } else { 30 });
/// Arm signs a return address in the bits above these.
const ADDRESS_BITS: u64 = (1 << 48) - 1;
/// The version and encodings of the index that every linker writes: a count, and then pairs of 32-bit offsets.
const INDEX_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const INDEX_HEAD_BYTES: u64 = 12;
const MAX_ENTRY_BYTES: usize = 1 << 20;
const PROLOGUE_BYTES: usize = 64;

/// Offsets count from the frame's address, which is the stack pointer of its caller.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// The frame's address is this far from the frame pointer, or else from the stack pointer.
    offset: i32,
    is_from_frame_pointer: bool,
    /// How far it is likely to be from the stack pointer, for when the frame pointer is not known.
    likely_size: Option<i32>,
    /// Unset in a thread's outermost function.
    return_address: Option<i32>,
    saved_frame_pointer: Option<i32>,
}

pub enum Caller {
    At(Registers),
    Nobody,
}

impl Rule {
    /// `None` if there is no entry, or it needs more than these two registers.
    pub fn at(memory: &mut impl Memory, binary: &Binary, address: u64) -> Option<Self> {
        let entry = find_entry(memory, binary.index?, address)?;
        // The entry and the common part that it points back to are put together as a section of their own.
        let mut own = read_entry(memory, entry)?;
        let back = u32::from_ne_bytes(own.get(4..8)?.try_into().ok()?);
        let mut bytes = read_entry(memory, (entry + 4).checked_sub(back.into())?)?;
        let offset = bytes.len();
        own[4..8].copy_from_slice(&(offset as u32 + 4).to_ne_bytes());
        bytes.extend(own);

        let bases = BaseAddresses::default().set_eh_frame(entry.checked_sub(offset as u64)?);
        let mut section = EhFrame::new(&bytes, LittleEndian);
        section.set_vendor(if IS_X86 { Vendor::Default } else { Vendor::AArch64 });
        let function =
            section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()?;
        let mut context = Box::new(UnwindContext::new());
        let row = function.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
        let &CfaRule::RegisterAndOffset { register: base @ (STACK_POINTER | FRAME_POINTER), offset } =
            row.cfa()
        else {
            return None;
        };
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => i32::try_from(offset).ok(),
            _ => None,
        };
        let return_address = match row.register(RETURN_ADDRESS) {
            Some(RegisterRule::Undefined) => None,
            _ => Some(saved(RETURN_ADDRESS)?),
        };
        let mut likely_size = None;
        if IS_X86 && base == FRAME_POINTER {
            let pushed = row.registers().filter_map(|(register, _)| saved(*register)).min().unwrap_or(0);
            let prologue: Option<[u8; PROLOGUE_BYTES]> = memory.bytes(function.initial_address(), 0);
            let own_code = prologue.as_ref().map(|code| &code[..PROLOGUE_BYTES.min(function.len() as usize)]);
            likely_size = own_code.and_then(|code| reserved_by(code).checked_sub(pushed));
        }
        Some(Self {
            offset: offset.try_into().ok()?,
            is_from_frame_pointer: base == FRAME_POINTER,
            likely_size,
            return_address,
            saved_frame_pointer: saved(FRAME_POINTER),
        })
    }

    #[inline(always)]
    pub fn caller(self, memory: &mut impl Memory, registers: Registers) -> Option<Caller> {
        let Some(return_address) = self.return_address else { return Some(Caller::Nobody) };
        let (base, offset, is_guess) = match (self.is_from_frame_pointer, registers.frame) {
            (false, _) => (registers.stack, self.offset, false),
            (true, Some(frame)) => (frame, self.offset, false),
            (true, None) => (registers.stack, self.likely_size?, true),
        };
        let stack = base.checked_add_signed(offset.into()).filter(|&caller| caller > registers.stack)?;
        let mut saved = |offset: i32| memory.word(stack.checked_add_signed(offset.into())?, 0);
        let frame = match self.saved_frame_pointer {
            Some(offset) => Some(saved(offset)?),
            None => registers.frame,
        };
        let instruction = saved(return_address)? & ADDRESS_BITS;
        if is_guess && !follows_a_call(memory.bytes(instruction.checked_sub(6)?, 0)?) {
            return None;
        }
        Some(if instruction == 0 {
            Caller::Nobody
        } else {
            Caller::At(Registers { instruction, stack, frame })
        })
    }
}

/// The address of the last entry whose function begins at or before `address`.
fn find_entry(memory: &mut impl Memory, index: u64, address: u64) -> Option<u64> {
    if memory.bytes(index, 0)? != INDEX_FORMAT {
        return None;
    }
    let (mut low, mut high) = (0, u64::from(memory.int(index, 8)?.cast_unsigned()));
    let mut cell = |row: u64, column: u32| {
        let offset = memory.int(index.checked_add(INDEX_HEAD_BYTES + 8 * row)?, 4 * column)?;
        index.checked_add_signed(offset.into())
    };
    while low < high {
        let middle = low.midpoint(high);
        if cell(middle, 0)? <= address {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    cell(low.checked_sub(1)?, 1)
}

fn read_entry(memory: &mut impl Memory, address: u64) -> Option<Vec<u8>> {
    let length = usize::try_from(memory.int(address, 0)?).ok().filter(|&length| length <= MAX_ENTRY_BYTES)?;
    memory.vec(address, length + 4)
}

/// What the first `sub rsp` of an x86 function takes.
fn reserved_by(code: &[u8]) -> i32 {
    let at = |start: usize| match code[start..] {
        [0x48, 0x83, 0xec, size, ..] => Some(size.cast_signed().into()),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => Some(i32::from_le_bytes([a, b, c, d])),
        _ => None,
    };
    (0..code.len()).find_map(at).unwrap_or(0)
}

/// Whether these bytes end in an x86 `call`, direct or through a register or memory.
fn follows_a_call(code: [u8; 6]) -> bool {
    let is_indirect = |start: usize| code[start] == 0xff && code[start + 1] >> 3 & 7 == 2;
    code[1] == 0xe8 || [0, 2, 3, 4].into_iter().any(is_indirect)
}
