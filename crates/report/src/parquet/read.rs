//! Reading a Parquet part back as batches. Columns are found by name, and one that the file lacks
//! keeps its default.

use std::fs::File;
use std::path::Path;

use parquet::column::reader::ColumnReader;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::file::statistics::Statistics;
use warplight_core::tables::{Batch, Cells, Column, ColumnSet, Row, Storage, Texts};

use super::{dictionary, is_delta_encoded};
use crate::batch::BATCH_ROWS;
use crate::{Error, Result};

/// What a scan needs. Both parts only save work: it may be given more than it asks for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub columns: ColumnSet,
    /// Given the first and last start in a group of rows, whether to read it.
    pub starts: &'a dyn Fn(i64, i64) -> bool,
}

impl Wanted<'_> {
    pub fn at_any_time(columns: ColumnSet) -> Self {
        Self { columns, starts: &|_, _| true }
    }
}

pub fn read_part<R: Row>(
    path: &Path,
    checksum: Option<u32>,
    wanted: Wanted<'_>,
    visit: &mut dyn FnMut(&mut Batch<R>),
) -> Result<()> {
    let file = File::open(path).map_err(Error::read(path))?;
    if let Some(expected) = checksum
        && super::checksum(&file).map_err(Error::read(path))? != expected
    {
        return Err(Error::damaged(
            path,
            "its checksum is not the one that was written; copy the report again",
        ));
    }
    read_groups(file, wanted, visit).map_err(|error| Error::damaged(path, error))
}

pub fn count_rows(path: &Path) -> Result<u64> {
    let reader = SerializedFileReader::new(File::open(path).map_err(Error::read(path))?);
    let reader = reader.map_err(|error| Error::damaged(path, error))?;
    Ok(reader.metadata().file_metadata().num_rows().try_into().unwrap_or(0))
}

fn read_groups<R: Row>(
    file: File,
    wanted: Wanted<'_>,
    visit: &mut dyn FnMut(&mut Batch<R>),
) -> parquet::errors::Result<()> {
    let reader = SerializedFileReader::new(file)?;
    let stored = reader.metadata().file_metadata().schema_descr().columns();
    let place = |name: &str| stored.iter().position(|column| column.name() == name);
    let chosen = R::TABLE.columns.iter().enumerate().filter(|(field, _)| wanted.columns.contains(*field));
    let chosen: Vec<_> =
        chosen.filter_map(|(field, column)| Some((field, column, place(column.name)?))).collect();
    let (mut batch, mut cells) = (Batch::<R>::default(), Cells::default());
    for index in 0..reader.num_row_groups() {
        let group = reader.get_row_group(index)?;
        let rows = usize::try_from(group.metadata().num_rows()).ok().filter(|&rows| rows <= BATCH_ROWS);
        let rows =
            rows.ok_or_else(|| ParquetError::General("a row group is larger than warplight writes".into()))?;
        if let Some(Statistics::Int64(starts)) =
            place("start_ns").and_then(|place| group.metadata().column(place).statistics())
            && let (Some(&first), Some(&last)) = (starts.min_opt(), starts.max_opt())
            && !(wanted.starts)(first, last)
        {
            continue;
        }
        batch.texts = Texts::default();
        batch.rows.resize(rows, R::default());
        for &(field, column, place) in &chosen {
            cells.clear();
            read_column(&*group, place, column, rows, &mut batch.texts, &mut cells)?;
            R::scatter(&mut batch.rows, field, &cells);
        }
        visit(&mut batch);
    }
    Ok(())
}

fn read_column(
    group: &dyn RowGroupReader,
    place: usize,
    column: &Column,
    rows: usize,
    texts: &mut Texts,
    cells: &mut Cells,
) -> parquet::errors::Result<()> {
    let nullable = group.metadata().column(place).column_descr().max_def_level() > 0;
    if column.storage != Storage::Flag && !is_delta_encoded(column) {
        let entry = |plain: &mut &[u8]| match column.storage {
            Storage::Text => Some(texts.add(dictionary::take_sized(plain)?).0.into()),
            Storage::Label(labels) => {
                let label = dictionary::take_sized(plain)?;
                Some(labels.iter().position(|known| known.as_bytes() == label).unwrap_or(0) as u64)
            }
            _ => Some(u64::from_le_bytes(plain.split_off(..8)?.try_into().ok()?)),
        };
        return dictionary::decode(group.get_column_page_reader(place)?, nullable, rows, entry, cells);
    }
    let levels = nullable.then_some(&mut cells.levels);
    let (read, ..) = match group.get_column_reader(place)? {
        ColumnReader::Int64ColumnReader(mut reader) => {
            let mut numbers = Vec::with_capacity(rows);
            let counts = reader.read_records(rows, levels, None, &mut numbers)?;
            cells.values.extend(numbers.iter().map(|number| number.cast_unsigned()));
            counts
        }
        ColumnReader::BoolColumnReader(mut reader) => {
            let mut flags = Vec::with_capacity(rows);
            let counts = reader.read_records(rows, levels, None, &mut flags)?;
            cells.values.extend(flags.iter().map(|&flag| u64::from(flag)));
            counts
        }
        _ => (0, 0, 0),
    };
    if read == rows {
        Ok(())
    } else {
        Err(ParquetError::General(format!("column {} is incomplete", column.name)))
    }
}
