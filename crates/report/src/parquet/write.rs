//! Writing one process's batches as Parquet parts.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::data_type::{BoolType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use warplight_core::tables::{Cells, Column, Storage, TABLES, Table, Text};

use super::dictionary::Encoder;
use super::{LEVEL, is_delta_encoded};
use crate::batch::{AnyBatch, BATCH_ROWS};
use crate::folder::{self, Draft};
use crate::threads::join;
use crate::{Error, Result};

/// A part's footer stays in memory until it is closed, so parts end at about eight million rows.
const GROUPS_PER_PART: usize = 128;
const PROCESS: Column = Column { name: "process", storage: Storage::Text, nullable: false, doc: "" };

pub struct TableWriters<'a> {
    report: &'a Path,
    process: &'a str,
    open: [Option<Part>; TABLES.len()],
    /// Finished parts, which keep their temporary names until all are done.
    finished: Vec<Draft>,
    /// Those of the finished parts, by table.
    checksums: [Vec<u32>; TABLES.len()],
    encoder: Encoder,
    cells: Vec<Cells>,
    sync: bool,
}

struct Part {
    draft: Draft,
    writer: SerializedFileWriter<File>,
}

impl<'a> TableWriters<'a> {
    /// With `sync`, each file is forced out, because a network file system reports a full disk only then.
    pub fn new(report: &'a Path, process: &'a str, sync: bool) -> Result<Self> {
        let encoder = Encoder::new().map_err(failure(report))?;
        Ok(Self {
            report,
            process,
            open: Default::default(),
            finished: Vec::new(),
            checksums: Default::default(),
            encoder,
            cells: Vec::new(),
            sync,
        })
    }

    /// Encodes on another thread the batches that `make` gives its sink.
    pub fn write_all<T>(
        &mut self,
        make: impl FnOnce(&mut dyn FnMut(Box<dyn AnyBatch>) -> Result<()>) -> Result<T>,
    ) -> Result<T> {
        let (sender, receiver) = mpsc::sync_channel::<Box<dyn AnyBatch>>(1);
        let here = Path::new("a conversion thread");
        thread::scope(|scope| {
            let encode = || receiver.into_iter().try_for_each(|batch| self.write(&*batch));
            let encoder = thread::Builder::new().spawn_scoped(scope, encode).map_err(Error::write(here))?;
            let mut send = move |batch| {
                sender.send(batch).map_err(|_| Error::write(here)(io::ErrorKind::BrokenPipe.into()))
            };
            let made = make(&mut send);
            drop(send);
            join(encoder).and(made)
        })
    }

    pub fn write(&mut self, batch: &dyn AnyBatch) -> Result<()> {
        let table = batch.table();
        let mut part = match self.open[table].take() {
            Some(part) => part,
            None => Part::create(self.report, self.process, table, self.checksums[table].len() as u32)?,
        };
        self.write_group(&mut part.writer, batch).map_err(failure(part.draft.path()))?;
        if part.writer.flushed_row_groups().len() == GROUPS_PER_PART {
            return self.close(table, part);
        }
        self.open[table] = Some(part);
        Ok(())
    }

    /// Gives the files their names, and returns the checksums of each table's parts.
    pub fn finish(mut self) -> Result<[Vec<u32>; TABLES.len()]> {
        for table in 0..TABLES.len() {
            self.open[table].take().map_or(Ok(()), |part| self.close(table, part))?;
        }
        self.finished.into_iter().try_for_each(Draft::publish)?;
        Ok(self.checksums)
    }

    fn close(&mut self, table: usize, part: Part) -> Result<()> {
        let draft = part.close(self.sync)?;
        let checksum = File::open(draft.hidden()).and_then(|file| super::checksum(&file));
        self.checksums[table].push(checksum.map_err(Error::write(draft.path()))?);
        self.finished.push(draft);
        Ok(())
    }

    fn write_group(
        &mut self,
        writer: &mut SerializedFileWriter<File>,
        batch: &dyn AnyBatch,
    ) -> parquet::errors::Result<()> {
        let (columns, rows) = (TABLES[batch.table()].columns, batch.rows());
        self.cells.resize_with(self.cells.len().max(columns.len() + 1), Cells::default);
        self.cells.iter_mut().for_each(Cells::clear);
        batch.gather(&mut self.cells[..columns.len()]);
        self.cells[columns.len()].values.resize(rows, 0);

        let descriptions = writer.schema_descr().columns().to_vec();
        let mut group = writer.next_row_group()?;
        for ((column, cells), description) in
            columns.iter().chain([&PROCESS]).zip(&self.cells).zip(descriptions)
        {
            if column.storage == Storage::Flag || is_delta_encoded(column) {
                write_with_crate(group.next_column()?.expect("the schema has this column"), column, cells)?;
                continue;
            }
            let (chunk, close) = self.encoder.encode(description, cells, rows, |cell, plain| {
                let text = match column.storage {
                    Storage::Text if column.name == PROCESS.name => self.process,
                    Storage::Text => &batch.texts()[Text(cell as u32)],
                    Storage::Label(labels) => labels[cell as usize],
                    _ => return plain.extend(cell.to_le_bytes()),
                };
                plain.extend((text.len() as u32).to_le_bytes());
                plain.extend(text.as_bytes());
            })?;
            group.append_column(&chunk, close)?;
        }
        group.close().map(drop)
    }
}

fn write_with_crate(
    mut writer: SerializedColumnWriter<'_>,
    column: &Column,
    cells: &Cells,
) -> parquet::errors::Result<()> {
    let levels = column.nullable.then_some(&cells.levels[..]);
    if column.storage == Storage::Flag {
        let flags: Vec<bool> = cells.values.iter().map(|&cell| cell != 0).collect();
        writer.typed::<BoolType>().write_batch(&flags, levels, None)?;
    } else {
        let numbers: Vec<i64> = cells.values.iter().map(|cell| cell.cast_signed()).collect();
        writer.typed::<Int64Type>().write_batch(&numbers, levels, None)?;
    }
    writer.close()
}

/// Writes a part with no rows, so that a query over the table's folder finds its columns.
pub fn write_empty(report: &Path, owner: &str, table: usize) -> Result<()> {
    Part::create(report, owner, table, 0)?.close(false)?.publish()
}

impl Part {
    fn create(report: &Path, process: &str, table: usize, number: u32) -> Result<Self> {
        let &Table { name, columns, .. } = TABLES[table];
        let (draft, file) = Draft::create(folder::part(report, name, process, number))?;
        let start =
            || SerializedFileWriter::new(file, schema(name, columns)?.into(), properties(columns)?.into());
        Ok(Self { writer: start().map_err(failure(draft.path()))?, draft })
    }

    fn close(mut self, sync: bool) -> Result<Draft> {
        self.writer.finish().map_err(failure(self.draft.path()))?;
        if sync {
            self.writer.inner().sync_data().map_err(Error::write(self.draft.path()))?;
        }
        Ok(self.draft)
    }
}

fn schema(table: &str, columns: &[Column]) -> parquet::errors::Result<Type> {
    let field = |column: &Column| {
        let (physical, logical) = match column.storage {
            Storage::Signed => (Physical::INT64, None),
            Storage::Unsigned => (Physical::INT64, Some(LogicalType::integer(64, false))),
            Storage::Float => (Physical::DOUBLE, None),
            Storage::Flag => (Physical::BOOLEAN, None),
            Storage::Text | Storage::Label(_) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let repetition = if column.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        Type::primitive_type_builder(column.name, physical)
            .with_logical_type(logical)
            .with_repetition(repetition)
            .build()
            .map(Arc::new)
    };
    let fields = columns.iter().chain([&PROCESS]).map(field).collect::<parquet::errors::Result<_>>()?;
    Type::group_type_builder(table).with_fields(fields).build()
}

fn properties(columns: &[Column]) -> parquet::errors::Result<WriterProperties> {
    let common = WriterProperties::builder()
        .set_created_by(concat!("warplight version ", env!("CARGO_PKG_VERSION")).into())
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(LEVEL)?))
        .set_dictionary_enabled(false)
        .set_data_page_row_count_limit(BATCH_ROWS)
        .set_write_batch_size(BATCH_ROWS)
        .set_offset_index_disabled(true)
        .set_statistics_enabled(EnabledStatistics::None)
        // Lets any reader pass over the row groups outside a time window.
        .set_column_statistics_enabled("start_ns".into(), EnabledStatistics::Chunk);
    let delta = columns.iter().filter(|column| is_delta_encoded(column));
    Ok(delta
        .fold(common, |builder, column| {
            builder.set_column_encoding(column.name.into(), Encoding::DELTA_BINARY_PACKED)
        })
        .build())
}

/// Keeps the system's own error, which tells a full disk from a size limit.
fn failure(path: &Path) -> impl FnOnce(ParquetError) -> Error {
    move |error| {
        Error::write(path)(match error {
            ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |error| *error),
            other => io::Error::other(other),
        })
    }
}
