//! Dictionary-encoded column chunks, made and read here and not by the `parquet` crate.
//!
//! There are two reasons. Our texts are already numbered, and the crate would hash every string of
//! every row again. And the crate packs indices into as few bits as it can, which hides a training
//! loop's repeats from zstd; whole bytes show them. A chunk is a dictionary page and one data page.

use bytes::Bytes;
use foldhash::HashMap;
use parquet::basic::{CompressionCodec, Encoding};
use parquet::column::page::{CompressedPage, Page, PageReader, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use warplight_core::tables::Cells;

pub struct Encoder {
    compressor: zstd::bulk::Compressor<'static>,
    entries: Vec<u64>,
    places: HashMap<u64, u16>,
    indices: Vec<u16>,
}

impl Encoder {
    pub fn new() -> Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(super::LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self { compressor, entries: Vec::new(), places: HashMap::default(), indices: Vec::new() })
    }

    /// Encodes at most 65,536 rows. `plain` appends the value that a cell stands for.
    pub fn encode(
        &mut self,
        column: ColumnDescPtr,
        cells: &Cells,
        rows: usize,
        plain: impl Fn(u64, &mut Vec<u8>),
    ) -> Result<(Bytes, ColumnCloseResult)> {
        self.number(&cells.values);
        let mut dictionary = Vec::new();
        self.entries.iter().for_each(|&cell| plain(cell, &mut dictionary));
        let mut data = Vec::new();
        if column.max_def_level() > 0 {
            put_levels(cells, &mut data);
        }
        self.put_indices(cells.values.len(), &mut data);

        let pages = [
            Page::DictionaryPage {
                buf: self.compressor.compress(&dictionary)?.into(),
                num_values: self.entries.len() as u32,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            },
            Page::DataPage {
                buf: self.compressor.compress(&data)?.into(),
                num_values: rows as u32,
                encoding: Encoding::RLE_DICTIONARY,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            },
        ];
        let mut chunk = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut chunk);
        let (mut uncompressed, mut data_offset) = (0, 0);
        for (page, size) in pages.into_iter().zip([dictionary.len(), data.len()]) {
            let written = writer.write_page(CompressedPage::new(page, size))?;
            (uncompressed, data_offset) = (uncompressed + written.uncompressed_size, written.offset);
        }
        let chunk = chunk.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression_codec(CompressionCodec::ZSTD)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(rows as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(data_offset as i64)
            .build()?;
        let (bytes_written, rows_written) = (chunk.len() as u64, rows as u64);
        let close = ColumnCloseResult {
            bytes_written,
            rows_written,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((chunk.into(), close))
    }

    /// Fills `entries` and, unless there is only one, `indices`.
    fn number(&mut self, values: &[u64]) {
        self.entries.clear();
        self.indices.clear();
        // Some readers refuse an empty dictionary, even for a column of nulls.
        let first = values.first().copied().unwrap_or(0);
        if values.iter().fold(0, |differences, value| differences | (value ^ first)) == 0 {
            return self.entries.push(first);
        }
        self.places.clear();
        self.indices.extend(values.iter().map(|&value| {
            *self.places.entry(value).or_insert_with(|| {
                self.entries.push(value);
                (self.entries.len() - 1) as u16
            })
        }));
    }

    fn put_indices(&self, count: usize, data: &mut Vec<u8>) {
        let width = if self.entries.len() <= 256 { 1 } else { 2 };
        data.push(8 * width as u8);
        if self.indices.is_empty() {
            return put_run(count, 0, data);
        }
        put_varint(count.div_ceil(8) << 1 | 1, data);
        let end = data.len() + count.next_multiple_of(8) * width;
        match width {
            1 => data.extend(self.indices.iter().map(|&index| index as u8)),
            _ => data.extend(self.indices.iter().flat_map(|index| index.to_le_bytes())),
        }
        data.resize(end, 0);
    }
}

fn put_levels(cells: &Cells, data: &mut Vec<u8>) {
    let (rows, mut levels) = (cells.levels.len(), Vec::new());
    if cells.values.is_empty() || cells.values.len() == rows {
        put_run(rows, u8::from(!cells.values.is_empty()), &mut levels);
    } else {
        put_varint(rows.div_ceil(8) << 1 | 1, &mut levels);
        levels.extend(
            cells
                .levels
                .chunks(8)
                .map(|eight| eight.iter().rev().fold(0, |byte, &level| byte << 1 | level as u8)),
        );
    }
    data.extend((levels.len() as u32).to_le_bytes());
    data.extend(levels);
}

fn put_run(count: usize, value: u8, data: &mut Vec<u8>) {
    put_varint(count << 1, data);
    data.push(value);
}

fn put_varint(mut value: usize, data: &mut Vec<u8>) {
    while value >= 0x80 {
        data.push(value as u8 | 0x80);
        value >>= 7;
    }
    data.push(value as u8);
}

/// Reads a chunk that [`Encoder`] made. `entry` takes one value off a dictionary and gives its cell.
pub fn decode(
    mut pages: Box<dyn PageReader>,
    nullable: bool,
    rows: usize,
    mut entry: impl FnMut(&mut &[u8]) -> Option<u64>,
    cells: &mut Cells,
) -> Result<()> {
    let (dictionary, data) = (pages.get_next_page()?, pages.get_next_page()?);
    let attempt = || {
        let Page::DictionaryPage { buf, num_values, .. } = dictionary? else { return None };
        let mut plain = &buf[..];
        let entries: Vec<u64> = (0..num_values).map(|_| entry(&mut plain)).collect::<Option<_>>()?;
        let Page::DataPage { buf, encoding: Encoding::RLE_DICTIONARY, .. } = data? else { return None };
        let (mut data, mut count) = (&buf[..], rows);
        if nullable {
            count = take_levels(take_sized(&mut data)?, rows, &mut cells.levels)?;
        }
        take_indices(data, count, &entries, &mut cells.values)
    };
    attempt().ok_or_else(|| ParquetError::General("a column is not encoded as warplight writes it".into()))
}

/// Takes bytes that follow their 32-bit length.
pub fn take_sized<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(data.split_off(..4)?.try_into().ok()?);
    data.split_off(..length as usize)
}

/// Gives the count of rows that have a value.
fn take_levels(mut data: &[u8], rows: usize, levels: &mut Vec<i16>) -> Option<usize> {
    if take_run(&mut data, rows)? {
        levels.resize(rows, i16::from(*data.first()? & 1));
    } else {
        let bits = data.get(..rows.div_ceil(8))?;
        levels.extend((0..rows).map(|row| i16::from(bits[row / 8] >> (row % 8) & 1)));
    }
    Some(levels.iter().filter(|&&level| level == 1).count())
}

fn take_indices(mut data: &[u8], count: usize, entries: &[u64], values: &mut Vec<u64>) -> Option<()> {
    let bits = *data.split_off_first()?;
    let mut valid = true;
    let mut look_up = |index: usize| {
        valid &= index < entries.len();
        entries.get(index).copied().unwrap_or(0)
    };
    match (take_run(&mut data, count)?, bits) {
        (true, 8) => values.resize(count, look_up((*data.first()?).into())),
        (false, 8) => values.extend(data.get(..count)?.iter().map(|&index| look_up(index.into()))),
        (false, 16) => values.extend(
            data.as_chunks().0.get(..count)?.iter().map(|&index| look_up(u16::from_le_bytes(index).into())),
        ),
        _ => return None,
    }
    valid.then_some(())
}

/// Takes the head of a run that must hold all `count` values, and says whether they are one value.
fn take_run(data: &mut &[u8], count: usize) -> Option<bool> {
    let length = data.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1;
    let head =
        data.split_off(..length)?.iter().rev().fold(0, |head, byte| head << 7 | usize::from(byte & 0x7f));
    let repeated = head & 1 == 0;
    (head >> 1 == if repeated { count } else { count.div_ceil(8) }).then_some(repeated)
}
