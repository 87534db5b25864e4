//! From an instruction to its line, by the table that a code object holds. Its format changed in 3.10 and 3.11.

/// `offset` is in bytes. `None` if the instruction has no line.
pub fn line_at(minor: u32, table: &[u8], first_line: i32, offset: i64) -> Option<u32> {
    let line = match minor {
        _ if offset < 0 => first_line.into(),
        9 => of_3_9(table, first_line.into(), offset),
        10 => of_3_10(table, first_line.into(), offset)?,
        _ => of_3_11(table, first_line.into(), offset)?,
    };
    line.try_into().ok()
}

/// Each pair says how far on the next change of line is, and how large.
fn of_3_9(table: &[u8], mut line: i64, offset: i64) -> i64 {
    let mut start = 0;
    for &[bytes, change] in table.as_chunks().0 {
        start += i64::from(bytes);
        if start > offset {
            break;
        }
        line += i64::from(change.cast_signed());
    }
    line
}

/// Each pair has the length of a stretch, and its change of line.
fn of_3_10(table: &[u8], mut line: i64, offset: i64) -> Option<i64> {
    let mut end = 0;
    for &[bytes, change] in table.as_chunks().0 {
        let has_line = change.cast_signed() != i8::MIN;
        if has_line {
            line += i64::from(change.cast_signed());
        }
        end += i64::from(bytes);
        if offset < end {
            return has_line.then_some(line);
        }
    }
    None
}

/// Only the first byte of an entry has its top bit set. It holds the entry's form and the length of its stretch.
fn of_3_11(table: &[u8], mut line: i64, offset: i64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        end += 2 * i64::from((entry[0] & 7) + 1);
        if offset < end {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits a byte, the lowest first, with the sign in the lowest of all.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (&byte, shift) in bytes.iter().zip([0, 6, 12, 18, 24, 30]) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
}
