//! Tables on disk.
//!
//! Most columns repeat a few values, and go through `dictionary`. Those that rarely repeat are
//! delta-encoded by the `parquet` crate. Every page is compressed with zstd.

mod dictionary;
mod read;
mod write;

use std::fs::File;
use std::io::{self, BufReader};

pub(crate) use read::{Wanted, count_rows, read_part};
use warplight_core::tables::Column;
pub(crate) use write::{TableWriters, write_empty};

/// The zstd level. Higher ones gain a few percent and halve the speed.
const LEVEL: i32 = 1;

/// The CRC-32 of a whole file. Parquet's own checksums leave out the footer and the pages' headers.
fn checksum(file: &File) -> io::Result<u32> {
    let mut sum = flate2::CrcWriter::new(io::sink());
    io::copy(&mut BufReader::with_capacity(1 << 16, file), &mut sum)?;
    Ok(sum.crc().sum())
}

fn is_delta_encoded(column: &Column) -> bool {
    ["start_ns", "duration_ns", "correlation", "payload_int", "payload_uint", "id", "parent", "held_ns"]
        .contains(&column.name)
}
