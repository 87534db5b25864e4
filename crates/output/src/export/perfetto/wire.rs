//! Protobuf's wire format, and the numbers of the fields of Perfetto's that we write. Slices are
//! encoded before they are sorted and get their track afterwards, so messages here are plain bytes.

pub mod trace {
    pub const PACKET: u32 = 1;
}

pub mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    /// A value of the flags.
    pub const STATE_CLEARED: u64 = 1;
}

pub mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
    pub const CHILD_ORDERING: u32 = 11;
    pub const RANK: u32 = 12;
    /// A value of the ordering.
    pub const BY_RANK: u64 = 3;
    // Within a process or thread.
    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
}

pub mod event {
    pub const CATEGORY_ID: u32 = 3;
    pub const ARGUMENT: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const CATEGORY: u32 = 22;
    pub const NAME: u32 = 23;
    pub const FLOW: u32 = 47;
    // Values of the type.
    pub const BEGIN: u8 = 1;
    pub const END: u8 = 2;
    pub const INSTANT: u8 = 3;
}

pub mod argument {
    pub const NAME_ID: u32 = 1;
    pub const UINT: u32 = 3;
    pub const INT: u32 = 4;
    pub const DOUBLE: u32 = 5;
    pub const STRING: u32 = 6;
    pub const NAME: u32 = 10;
    pub const STRING_ID: u32 = 17;
}

pub mod interned {
    pub const CATEGORIES: u32 = 1;
    pub const NAMES: u32 = 2;
    pub const ARGUMENT_NAMES: u32 = 3;
    pub const ARGUMENT_STRINGS: u32 = 29;
    // Within an entry.
    pub const ID: u32 = 1;
    pub const TEXT: u32 = 2;
}

#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn number(&mut self, field: u32, value: impl Into<u64>) -> &mut Self {
        self.varint(u64::from(field) << 3).varint(value.into())
    }

    pub fn fixed(&mut self, field: u32, value: u64) -> &mut Self {
        self.varint(u64::from(field) << 3 | 1).raw(&value.to_le_bytes())
    }

    pub fn text(&mut self, field: u32, text: &str) -> &mut Self {
        self.nested(field, |message| message.raw(text.as_bytes()))
    }

    pub fn nested(&mut self, field: u32, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        // Most lengths take the one byte that is left for them here.
        let start = self.varint(u64::from(field) << 3 | 2).raw(&[0]).0.len();
        let end = fill(self).0.len();
        self.varint((end - start) as u64);
        self.0.swap(start - 1, end);
        self.0.remove(end);
        let further = self.0.len() - end;
        self.0[start..].rotate_right(further);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_comes_before_its_content_however_many_bytes_it_takes() {
        for (length, head) in [
            (0, &[0x12, 0][..]),
            (127, &[0x12, 127]),
            (300, &[0x12, 0xac, 2]),
            (16384, &[0x12, 0x80, 0x80, 1]),
        ] {
            let text: String = ('a'..='z').cycle().take(length).collect();
            assert_eq!(Message::default().text(2, &text).0, [head, text.as_bytes()].concat());
        }
    }
}
