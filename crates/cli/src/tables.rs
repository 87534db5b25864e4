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
    print(&tables(&defaults(), std::slice::from_ref(report), TimeUnit::default())?, Format::Table(WIDE))
}

pub fn defaults() -> Vec<&'static Summary> {
    SUMMARIES.iter().filter(|summary| summary.by_default).collect()
}

pub fn tables(summaries: &[&Summary], reports: &[Report], unit: TimeUnit) -> Result<Vec<Table>> {
    Ok(summaries.iter().map(|summary| summary.table(reports, unit)).collect::<Result<_, _>>()?)
}

pub fn print(tables: &[Table], format: Format) -> Result<()> {
    let format = if let Format::Table(wide) = format {
        Format::Table(console::width(io::stdout(), wide))
    } else {
        format
    };
    match write_tables(tables, format, &mut BufWriter::new(io::stdout().lock())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
