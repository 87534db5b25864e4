//! One row as bytes, for a log and for a sorter's file. Each cell is a varint: 0 for null, or its value plus one.
//! Cells that are missing at the end are null, so a table can gain columns after its last.

use super::batch::{Text, Texts};
use super::column::Storage;
use super::declare::Row;

#[inline]
pub fn put_varint(mut value: u128, bytes: &mut Vec<u8>) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// Gives 0 if there are no bytes left.
#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> u128 {
    let mut value = 0;
    let mut shift = 0;
    while let Some(&byte) = bytes.split_off_first() {
        value |= u128::from(byte & 0x7f) << shift;
        shift += 7;
        if byte < 0x80 || shift >= u128::BITS {
            break;
        }
    }
    value
}

#[inline]
fn put_cell(cell: Option<u64>, bytes: &mut Vec<u8>) {
    match cell {
        None => bytes.push(0),
        Some(small @ ..0x7f) => bytes.push(small as u8 + 1),
        Some(cell) => put_varint(u128::from(cell) + 1, bytes),
    }
}

#[inline]
fn take_cell(bytes: &mut &[u8]) -> Option<u64> {
    if let [small @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return u64::from(*small).checked_sub(1);
    }
    take_varint(bytes).checked_sub(1).map(|cell| cell as u64)
}

/// Texts are written as their numbers.
#[inline]
pub fn encode<R: Row>(mut row: R, bytes: &mut Vec<u8>) {
    row.map_cells(|_, cell| {
        put_cell(cell, bytes);
        cell
    });
}

#[inline]
pub fn decode<R: Row>(mut bytes: &[u8]) -> R {
    let mut row = R::default();
    row.map_cells(|_, _| take_cell(&mut bytes));
    row
}

/// Each text is written as its length and its bytes.
pub fn encode_with_texts<R: Row>(mut row: R, texts: &Texts, bytes: &mut Vec<u8>) {
    row.map_cells(|storage, cell| {
        match (storage, cell) {
            (Storage::Text, Some(number)) => {
                let text = &texts[Text(number as u32)];
                put_cell(Some(text.len() as u64), bytes);
                bytes.extend_from_slice(text.as_bytes());
            }
            _ => put_cell(cell, bytes),
        }
        cell
    });
}

pub fn decode_with_texts<R: Row>(mut bytes: &[u8], mut add_text: impl FnMut(&[u8]) -> Text) -> R {
    let mut row = R::default();
    row.map_cells(|storage, _| {
        let cell = take_cell(&mut bytes)?;
        if storage != Storage::Text {
            return Some(cell);
        }
        let (text, rest) = bytes.split_at(cell.min(bytes.len() as u64) as usize);
        bytes = rest;
        Some(add_text(text).0.into())
    });
    row
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::Mark;

    fn decoded(bytes: &[u8]) -> (Mark, Texts) {
        let mut texts = Texts::default();
        (decode_with_texts(bytes, |text| texts.add(text)), texts)
    }

    #[test]
    fn a_row_comes_back_with_its_texts_and_its_nulls() {
        let mut texts = Texts::default();
        let (name, domain) = (texts.add("näme".as_bytes()), texts.add(b"io"));
        let row = Mark { name, domain, thread: 7, payload_uint: Some(u64::MAX), ..Mark::default() };
        let mut bytes = Vec::new();
        encode_with_texts(row, &texts, &mut bytes);
        let (found, texts) = decoded(&bytes);
        assert_eq!((&texts[found.name], &texts[found.domain]), ("näme", "io"));
        assert_eq!((found.thread, found.payload_int, found.payload_uint), (7, None, Some(u64::MAX)));

        // An earlier release wrote fewer columns.
        let (found, texts) = decoded(&bytes[..8]);
        assert_eq!((&texts[found.name], &texts[found.domain], found.payload_uint), ("näme", "", None));
    }

    #[test]
    fn a_text_that_claims_more_bytes_than_there_are_takes_the_rest() {
        let (found, texts) = decoded(b"\x01\x01\xff\xff\xff\x7fab");
        assert_eq!(&texts[found.name], "ab");
        assert_eq!(decoded(&[0xff; 99]).0.payload_int, None);
    }
}
