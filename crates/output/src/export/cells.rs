//! The values of any table's row, for the exporters that go by shape.

use warplight_core::tables::{Row, Storage, Text, Texts};

/// Every table begins with `start_ns`, `duration_ns` and `name`.
pub const COMMON_COLUMNS: usize = 3;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Int(i64),
    Uint(u64),
    Float(f64),
    Text(&'a str),
    Dimensions([u32; 3]),
    /// A list that a trace has written as JSON, and may have written badly.
    Json(&'a str),
}

/// A name, and its value unless that is null.
pub type Argument<'a> = (&'static str, Option<Value<'a>>);

/// The columns that the row's table declares.
pub fn own_columns<'a, R: Row>(mut row: R, texts: &'a Texts) -> Vec<Argument<'a>> {
    let mut values = Vec::new();
    row.map_cells(|storage, cell| {
        values.push(cell.map(|cell| match storage {
            Storage::Signed | Storage::Flag => Value::Int(cell.cast_signed()),
            Storage::Unsigned => Value::Uint(cell),
            Storage::Float => Value::Float(f64::from_bits(cell)),
            Storage::Text => Value::Text(&texts[Text(cell as u32)]),
            Storage::Label(words) => Value::Text(words[cell as usize]),
        }));
        cell
    });
    R::TABLE.columns.iter().map(|column| column.name).zip(values).skip(COMMON_COLUMNS).collect()
}
