//! Reading Python's strings, bytes and names of types.

use super::layout::Layout;
use crate::memory::Memory;

const MAX_CHARACTERS: u64 = 4096;
const MAX_TYPE_NAME: usize = 128;

/// Where the contents of a string or of bytes are.
#[derive(Clone, Copy)]
pub struct Contents {
    pub address: u64,
    /// In characters or bytes.
    pub length: u64,
    /// The bytes of each.
    pub width: u64,
}

impl Layout {
    #[inline]
    pub(super) fn string(&self, memory: &mut impl Memory, object: u64) -> Option<Contents> {
        let state = memory.int(object, self.string_state)?.cast_unsigned();
        let width = u64::from(state >> self.string_kind_bit & 7);
        if state >> self.string_compact_bit & 1 == 0 || !width.is_power_of_two() {
            return None;
        }
        let is_ascii = state >> self.string_ascii_bit & 1 == 1;
        let data = if is_ascii { self.string_ascii_data } else { self.string_wide_data };
        let length = memory.word(object, self.string_length)?;
        Some(Contents { address: object.checked_add(data.into())?, length, width })
    }

    #[inline]
    pub(super) fn bytes(&self, memory: &mut impl Memory, object: u64) -> Option<Contents> {
        let length = memory.word(object, self.object_size)?;
        Some(Contents { address: object.checked_add(self.bytes_data.into())?, length, width: 1 })
    }

    pub(super) fn text(&self, memory: &mut impl Memory, object: u64) -> Option<String> {
        let Contents { address, length, width } = self.string(memory, object)?;
        let bytes = memory.vec(address, (length.min(MAX_CHARACTERS) * width) as usize)?;
        let character = |unit: &[u8]| {
            let code = unit.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte));
            char::from_u32(code).filter(|&c| c != '\0').unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(bytes.chunks(width as usize).map(character).collect())
    }

    /// Whether a string is this ASCII text.
    #[inline]
    pub(super) fn is_text<const N: usize>(
        &self,
        memory: &mut impl Memory,
        object: u64,
        text: &[u8; N],
    ) -> bool {
        memory.word(object, self.string_length) == Some(N as u64)
            && self.string(memory, object).is_some_and(|found| memory.bytes(found.address, 0) == Some(*text))
    }

    /// Gives each byte of a type's name to `visit`. Nothing past its end is read.
    #[inline]
    pub(super) fn type_name(
        &self,
        memory: &mut impl Memory,
        class: u64,
        mut visit: impl FnMut(u8),
    ) -> Option<()> {
        let name = memory.word(class, self.type_name)?;
        for index in 0..MAX_TYPE_NAME as u32 {
            match memory.bytes(name, index)? {
                [0] => break,
                [byte] => visit(byte),
            }
        }
        Some(())
    }
}
