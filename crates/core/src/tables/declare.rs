//! What a table's declaration gives: its row type, its columns, and its place in the lists of tables.

use super::batch::Text;
use super::column::{Cells, Column, Storage};

/// What kind of thing a row is. Filters and exporters are written for shapes, so a new table needs none.
///
/// The columns `thread`, `correlation` and `device` say where a row belongs. A filter by range keeps a row
/// that starts inside the range on its `thread` or, if it has none, whose `correlation` is of a call there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It keeps a GPU busy, and has a `device`, a `stream` and a `correlation`.
    GpuWork,
    /// It lasts some time on the CPU's side.
    Span,
    /// It has no duration.
    Instant,
    /// It describes an event, and is not drawn on a timeline itself.
    Measurement,
    /// It is a `value` that holds for its duration, and is drawn as a curve.
    Series,
    /// It is a frame that other rows name by their `stack`. It has no time, and no filter leaves it out.
    Stack,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Track {
    /// The name of the track in a timeline.
    pub title: &'static str,
    /// The category of its events.
    pub category: &'static str,
}

pub struct Table {
    /// The name of its folder in a report.
    pub name: &'static str,
    /// Its rows have this number in a log, so it never changes.
    pub number: u32,
    pub shape: Shape,
    pub track: Track,
    pub doc: &'static str,
    /// Every table also has `process`, which is the same throughout a file.
    pub columns: &'static [Column],
}

/// A row of one of the tables.
pub trait Row: Copy + Default + Send + Sync + 'static {
    const TABLE: &'static Table;
    /// The table's place in [`TABLES`](super::TABLES).
    const INDEX: usize;

    fn start_ns(&self) -> i64;
    fn duration_ns(&self) -> i64;
    fn name(&self) -> Text;
    fn set_times(&mut self, start_ns: i64, duration_ns: i64);

    fn device(&self) -> Option<u32> {
        None
    }

    fn thread(&self) -> Option<u32> {
        None
    }

    fn correlation(&self) -> Option<u32> {
        None
    }

    fn stack(&self) -> Option<u32> {
        None
    }

    /// Appends the rows to `columns`, which matches the table's.
    fn gather(rows: &[Self], columns: &mut [Cells]);
    /// Sets one field of every row.
    fn scatter(rows: &mut [Self], column: usize, cells: &Cells);
    /// Replaces each cell of one row, in the order of the columns. No cell gives a field its default.
    fn map_cells(&mut self, map: impl FnMut(Storage, Option<u64>) -> Option<u64>);
}

/// A row of a table whose shape is [`Shape::GpuWork`].
pub trait GpuWork: Row {
    fn operation(&self) -> Operation;
}

/// What all work on a GPU has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub start_ns: i64,
    pub end_ns: i64,
    pub stream: Stream,
    pub correlation: u32,
    /// For a node of a CUDA graph, the stack of its capture.
    pub stack: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stream {
    pub device: u32,
    pub id: u32,
}

/// Its first argument is `$`, which it needs to define the macros that go through all tables.
macro_rules! tables {
    ($d:tt $(
        $(#[doc = $doc:literal])+
        $number:literal => $row:ident in $table:ident: $shape:ident as $category:literal on $title:literal {
            $($(#[doc = $field_doc:literal])* $field:ident: $type:ty),* $(,)?
        }
    )*) => {
        #[allow(non_camel_case_types)]
        enum Index { $($table),* }

        pub const TABLES: &[&Table] = &[$(<$row as Row>::TABLE),*];

        /// Runs a block once for each table, with a name for its row type: `for_each_table!(R => { … })`.
        #[macro_export]
        macro_rules! for_each_table {
            ($d name:ident => $d body:block) => {
                $({
                    type $d name = ::warplight_core::tables::$row;
                    $d body
                })*
            };
        }

        /// As [`for_each_table`], for the tables whose shape is [`Shape::GpuWork`].
        #[macro_export]
        macro_rules! for_each_gpu_table {
            ($d name:ident => $d body:block) => {
                $(::warplight_core::if_gpu_work!($shape, {
                    type $d name = ::warplight_core::tables::$row;
                    $d body
                });)*
            };
        }

        $(
            $(#[doc = $doc])+
            #[derive(Clone, Copy, Debug, Default, PartialEq)]
            pub struct $row {
                /// Nanoseconds since the Unix epoch.
                pub start_ns: i64,
                pub duration_ns: i64,
                pub name: Text,
                $($(#[doc = $field_doc])* pub $field: $type),*
            }

            declare::row! {
                $row $table $number $shape $category $title [$($doc)+]
                [] start_ns: i64, [] duration_ns: i64, [] name: Text, $([$($field_doc)*] $field: $type),*
            }
            declare::gpu_work!($shape $row);
        )*
    };
}

macro_rules! row {
    (
        $row:ident $table:ident $number:literal $shape:ident $category:literal $title:literal [$($doc:literal)+]
        $([$($field_doc:literal)*] $field:ident: $type:ty),* $(,)?
    ) => {
        impl Row for $row {
            const TABLE: &'static Table = &Table {
                name: stringify!($table),
                number: $number,
                shape: Shape::$shape,
                track: Track { title: $title, category: $category },
                doc: concat!($($doc),+),
                columns: &[$(Column {
                    name: stringify!($field),
                    storage: <$type as Value>::STORAGE,
                    nullable: <$type as Value>::NULLABLE,
                    doc: concat!($($field_doc),*),
                }),*],
            };
            const INDEX: usize = Index::$table as usize;

            #[inline]
            fn start_ns(&self) -> i64 {
                self.start_ns
            }

            #[inline]
            fn duration_ns(&self) -> i64 {
                self.duration_ns
            }

            #[inline]
            fn name(&self) -> Text {
                self.name
            }

            #[inline]
            fn set_times(&mut self, start_ns: i64, duration_ns: i64) {
                self.start_ns = start_ns;
                self.duration_ns = duration_ns;
            }

            $(declare::location!($field $field);)*

            #[inline]
            fn gather(rows: &[Self], columns: &mut [Cells]) {
                let [$($field),*] = columns else { unreachable!("one column for each field") };
                // A block of rows stays in the cache while each of its fields is taken.
                for block in rows.chunks(256) {
                    $($field.gather(block.iter().map(|row| row.$field));)*
                }
            }

            #[inline]
            fn scatter(rows: &mut [Self], column: usize, cells: &Cells) {
                let fields: &[fn(&mut [Self], &Cells)] =
                    &[$(|rows, cells| cells.scatter(rows.iter_mut().map(|row| &mut row.$field))),*];
                fields[column](rows, cells);
            }

            #[inline]
            fn map_cells(&mut self, mut map: impl FnMut(Storage, Option<u64>) -> Option<u64>) {
                $(self.$field = map(<$type>::STORAGE, self.$field.to_cell()).map(Value::from_cell).unwrap_or_default();)*
            }
        }
    };
}

/// Defines the method of [`Row`] that has a field's name, if there is one.
macro_rules! location {
    (device $field:ident) => { declare::location!(@method $field); };
    (thread $field:ident) => { declare::location!(@method $field); };
    (correlation $field:ident) => { declare::location!(@method $field); };
    (stack $field:ident) => {
        declare::location!(@method $field);
    };
    (@method $field:ident) => {
        #[inline]
        fn $field(&self) -> Option<u32> {
            self.$field.into()
        }
    };
    ($other:ident $field:ident) => {};
}

macro_rules! gpu_work {
    (GpuWork $row:ident) => {
        impl GpuWork for $row {
            #[inline]
            fn operation(&self) -> Operation {
                Operation {
                    start_ns: self.start_ns,
                    end_ns: self.start_ns.saturating_add(self.duration_ns),
                    stream: Stream { device: self.device, id: self.stream },
                    correlation: self.correlation,
                    stack: Row::stack(self),
                }
            }
        }
    };
    ($shape:ident $row:ident) => {};
}

#[doc(hidden)]
#[macro_export]
macro_rules! if_gpu_work {
    (GpuWork, $body:block) => {
        $body
    };
    ($shape:ident, $body:block) => {};
}

pub(super) use gpu_work;
pub(super) use location;
pub(super) use row;
pub(super) use tables;
