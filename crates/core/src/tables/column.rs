//! How the value of a field is stored in a column.

use super::batch::Text;

/// How a column's cells are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Signed,
    Unsigned,
    Float,
    Flag,
    /// A cell is a [`Text`] of its batch.
    Text,
    /// A cell is an index into these words.
    Label(&'static [&'static str]),
}

/// A field's type. A cell is its value as 64 bits.
pub trait Value: Copy + Default {
    const STORAGE: Storage;
    const NULLABLE: bool = false;

    fn to_cell(self) -> Option<u64>;
    fn from_cell(cell: u64) -> Self;
}

macro_rules! values {
    ($($type:ty: $storage:ident, $to:expr, $from:expr;)*) => {$(
        impl Value for $type {
            const STORAGE: Storage = Storage::$storage;

            #[inline(always)]
            fn to_cell(self) -> Option<u64> {
                Some($to(self))
            }

            #[inline(always)]
            fn from_cell(cell: u64) -> Self {
                $from(cell)
            }
        }
    )*};
}

values! {
    i64: Signed, i64::cast_unsigned, u64::cast_signed;
    u32: Signed, u64::from, |cell| cell as u32;
    u64: Unsigned, u64::from, u64::from;
    f64: Float, f64::to_bits, f64::from_bits;
    bool: Flag, u64::from, |cell| cell != 0;
    Text: Text, |text: Text| text.0.into(), |cell| Text(cell as u32);
}

impl<T: Value> Value for Option<T> {
    const STORAGE: Storage = T::STORAGE;
    const NULLABLE: bool = true;

    #[inline(always)]
    fn to_cell(self) -> Option<u64> {
        self?.to_cell()
    }

    #[inline(always)]
    fn from_cell(cell: u64) -> Self {
        Some(T::from_cell(cell))
    }
}

/// One column of a batch. A nullable one has a level for each row, 1 where it has a value.
#[derive(Default)]
pub struct Cells {
    pub values: Vec<u64>,
    pub levels: Vec<i16>,
}

impl Cells {
    pub fn clear(&mut self) {
        self.values.clear();
        self.levels.clear();
    }

    #[inline(always)]
    pub fn gather<T: Value>(&mut self, fields: impl Iterator<Item = T> + Clone) {
        if T::NULLABLE {
            self.levels.extend(fields.clone().map(|field| i16::from(field.to_cell().is_some())));
            self.values.extend(fields.filter_map(T::to_cell));
        } else {
            self.values.extend(fields.map(|field| field.to_cell().unwrap_or(0)));
        }
    }

    #[inline(always)]
    pub fn scatter<'a, T: Value + 'a>(&self, fields: impl Iterator<Item = &'a mut T>) {
        let mut values = self.values.iter().map(|&cell| T::from_cell(cell));
        if self.levels.is_empty() {
            fields.zip(values).for_each(|(field, value)| *field = value);
        } else {
            for (field, &level) in fields.zip(&self.levels) {
                *field = if level == 0 { None } else { values.next() }.unwrap_or_default();
            }
        }
    }
}

/// A column as a file and the reference page see it.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    pub storage: Storage,
    pub nullable: bool,
    /// Empty if that of the column before it covers this one too.
    pub doc: &'static str,
}
