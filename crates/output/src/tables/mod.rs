//! Writing tables as aligned text, CSV or JSON.

mod aligned;

use std::io::{self, Write};

use warplight_analysis::{Cell, Table};
use warplight_core::text;

use crate::csv::CsvWriter;
use crate::json::compact;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// With the width that lines should fit.
    Table(usize),
    Csv,
    Json,
}

/// In JSON one table is an array of rows, and several are an object of such arrays by name. In the
/// other formats a blank line stands between tables.
pub fn write_tables(tables: &[Table], format: Format, out: &mut dyn Write) -> io::Result<()> {
    let keyed = format == Format::Json && tables.len() != 1;
    if keyed {
        writeln!(out, "{{")?;
    }
    for (index, table) in tables.iter().enumerate() {
        if keyed {
            write!(out, "{}{}: ", if index > 0 { ",\n" } else { "" }, compact(&table.name))?;
        } else if index > 0 {
            writeln!(out)?;
        }
        match format {
            Format::Table(width) => aligned::write(table, width, out),
            Format::Csv => csv(table, out),
            Format::Json => json(table, out),
        }?;
    }
    if format == Format::Json {
        writeln!(out, "{}", if keyed { "\n}" } else { "" })?;
    }
    out.flush()
}

fn number(cell: &Cell) -> String {
    match cell {
        Cell::Integer(value) => value.to_string(),
        Cell::Decimal(value, places) => format!("{value:.places$}"),
        Cell::Id(value) => value.to_string(),
        Cell::Duration(nanoseconds) => nanoseconds.to_string(),
        Cell::Text(_) | Cell::Empty => String::new(),
    }
}

fn csv(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = CsvWriter::new(out);
    writer.row(&table.headings)?;
    for row in table.rows() {
        let field = |cell: &Cell| match cell {
            Cell::Text(name) => text::for_spreadsheet(name).into_owned(),
            _ => number(cell),
        };
        writer.row(row.iter().map(field))?;
    }
    writer.finish()
}

fn json(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let keys: Vec<String> = table.headings.iter().map(|heading| compact(&heading)).collect();
    write!(out, "[")?;
    for (index, row) in table.rows().enumerate() {
        let member = |(key, cell): (&String, &Cell)| match cell {
            Cell::Text(name) => format!("{key}: {}", compact(&name)),
            Cell::Empty => format!("{key}: null"),
            _ => format!("{key}: {}", number(cell)),
        };
        let members: Vec<String> = keys.iter().zip(&row).map(member).collect();
        write!(out, "{}\n  {{{}}}", if index > 0 { "," } else { "" }, members.join(", "))?;
    }
    write!(out, "{}]", if table.rows().len() == 0 { "" } else { "\n" })
}
