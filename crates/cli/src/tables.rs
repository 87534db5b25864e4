//! Printing the summaries of `stats`, which `profile` and `stop` can print too.

use std::io::{self, BufWriter};

use anyhow::{Context, Result};
use warplight_analysis::summaries::{SUMMARIES, Summary};
use warplight_analysis::{Table, TimeUnit};
use warplight_output::tables::{Format, write_tables};
use warplight_report::Report;

use crate::console;

/// The width of a table that goes to a file or a pipe.
pub const WIDE: usize = 240;

/// What `profile --stats true` prints.
pub fn print_defaults(report: &Report) -> Result<()> {
    let format = Format::Table(WIDE);
    print(tables(&defaults(), std::slice::from_ref(report), TimeUnit::Readable, format)?, format)
}

pub fn defaults() -> Vec<&'static Summary> {
    SUMMARIES.iter().filter(|summary| summary.by_default).collect()
}

pub fn tables(
    summaries: &[&Summary],
    reports: &[Report],
    unit: TimeUnit,
    format: Format,
) -> Result<Vec<Table>> {
    let build = if matches!(format, Format::Table(_)) { Summary::readable_table } else { Summary::table };
    Ok(summaries.iter().map(|summary| build(summary, reports, unit)).collect::<Result<_, _>>()?)
}

/// A person is not shown empty tables.
pub fn print(mut tables: Vec<Table>, mut format: Format) -> Result<()> {
    if let Format::Table(width) = &mut format {
        *width = console::width(io::stdout(), *width);
        tables.retain(|table| table.rows().len() > 0);
    }
    match write_tables(&tables, format, &mut BufWriter::new(io::stdout().lock())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
