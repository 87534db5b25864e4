//! Choosing the columns that a scan reads. A scan gives only what was chosen, so a column that was misspelt
//! or left out is an error of the compiler and never a zero.

use std::marker::PhantomData;

use super::batch::{Batch, Texts};
use super::declare::{GpuWork, Operation, Row};

/// Chooses columns of a table.
///
/// `select!(Kernel { name, duration_ns })` gives rows that have only those two fields.
/// `select!(Kernel { grid_x, grid_y } => grid_x * grid_y)` gives what the expression makes of them.
#[macro_export]
macro_rules! select {
    ($row:ident { $($field:ident),+ $(,)? }) => {{
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types)]
        struct Selected<$($field),+> { $($field: $field),+ }
        $crate::select!($row { $($field),+ } => Selected { $($field),+ })
    }};
    ($row:ident { $($field:ident),+ $(,)? } => $value:expr) => {
        $crate::tables::Select::new(
            $crate::tables::ColumnSet::named::<$row>(&[$(stringify!($field)),+]),
            |&$row { $($field,)+ .. }: &$row| $value,
        )
    };
}

/// Some columns of one table, by their places.
#[derive(Clone, Copy, Debug)]
pub struct ColumnSet(u64);

impl ColumnSet {
    pub const ALL: Self = Self(u64::MAX);
    pub const NONE: Self = Self(0);

    /// Those of the names that the table has.
    pub fn named<R: Row>(names: &[&str]) -> Self {
        const { assert!(R::TABLE.columns.len() <= u64::BITS as usize) };
        let mut bits = 0;
        for (place, column) in R::TABLE.columns.iter().enumerate() {
            if names.contains(&column.name) {
                bits |= 1 << place;
            }
        }
        Self(bits)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contains(self, place: usize) -> bool {
        self.0 >> place & 1 == 1
    }
}

/// Columns of the table `R`, and the function that takes them from a row. [`select!`] makes one.
pub struct Select<R, F> {
    pub columns: ColumnSet,
    pick: F,
    table: PhantomData<R>,
}

impl<R: Row, T, F: Fn(&R) -> T> Select<R, F> {
    #[doc(hidden)]
    pub fn new(columns: ColumnSet, pick: F) -> Self {
        Self { columns, pick, table: PhantomData }
    }

    /// Gives both choices, as a pair.
    pub fn and<U>(self, other: Select<R, impl Fn(&R) -> U>) -> Select<R, impl Fn(&R) -> (T, U)> {
        Select::new(self.columns.union(other.columns), move |row: &R| ((self.pick)(row), (other.pick)(row)))
    }

    /// The batch must have been read with these columns.
    pub fn view<'a>(&'a self, batch: &'a Batch<R>) -> Rows<'a, R, F> {
        Rows { rows: &batch.rows, texts: &batch.texts, pick: &self.pick }
    }
}

/// All the columns of a table.
pub fn whole_rows<R: Row>() -> Select<R, impl Fn(&R) -> R> {
    Select::new(ColumnSet::ALL, |row: &R| *row)
}

impl Operation {
    pub fn columns<R: GpuWork>() -> Select<R, impl Fn(&R) -> Self> {
        let columns =
            ColumnSet::named::<R>(&["start_ns", "duration_ns", "device", "stream", "correlation", "stack"]);
        Select::new(columns, R::operation)
    }
}

/// The chosen columns of a batch.
pub struct Rows<'a, R, F> {
    rows: &'a [R],
    pub texts: &'a Texts,
    pick: &'a F,
}

impl<'a, R, T, F: Fn(&R) -> T> Rows<'a, R, F> {
    #[inline]
    pub fn rows(&self) -> impl ExactSizeIterator<Item = T> + use<'a, R, T, F> {
        self.rows.iter().map(self.pick)
    }
}
