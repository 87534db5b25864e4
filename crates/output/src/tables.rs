//! Writing tables as aligned text, CSV or JSON.

use std::io::{self, Write};

use warplight_analysis::{Cell, Table};
use warplight_core::text;

use crate::csv::CsvWriter;
use crate::grid::{Align, Grid};
use crate::json::compact;

/// Names get at least this many columns, even if lines must then wrap.
const MIN_NAME_WIDTH: usize = 48;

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
            Format::Table(width) => aligned(table, width, out),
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
        Cell::Text(_) | Cell::Empty => String::new(),
    }
}

fn aligned(table: &Table, line_width: usize, out: &mut dyn Write) -> io::Result<()> {
    let columns = 0..table.headings.len();
    let mut grid = Grid::new(0, columns.clone().map(|_| (Align::Right, 0)));
    let mut is_text = vec![false; columns.len()];
    grid.fit(&table.headings);
    for row in table.rows() {
        grid.fit(&row.iter().map(|cell| shown(cell, usize::MAX)).collect::<Vec<_>>());
        for (column, cell) in row.iter().enumerate() {
            if matches!(cell, Cell::Text(_)) {
                is_text[column] = true;
                grid.align(column, Align::Left);
            }
        }
    }
    // The longest texts are the names, and they get the room that is left.
    if let Some(names) =
        columns.clone().filter(|&column| is_text[column]).max_by_key(|&column| grid.width(column))
    {
        grid.limit(names, grid.room_for(names, line_width).max(MIN_NAME_WIDTH));
    }
    let rules: Vec<String> = columns.map(|column| "-".repeat(grid.width(column))).collect();
    writeln!(
        out,
        "{} ({})\n\n{}\n{}",
        table.title,
        table.name,
        grid.line(&table.headings),
        grid.line(&rules)
    )?;
    for row in table.rows() {
        let cells: Vec<String> =
            row.iter().enumerate().map(|(column, cell)| shown(cell, grid.width(column))).collect();
        writeln!(out, "{}", grid.line(&cells))?;
    }
    Ok(())
}

fn shown(cell: &Cell, width: usize) -> String {
    match cell {
        Cell::Text(name) => text::shortened(name, width),
        Cell::Id(_) => number(cell),
        _ => text::with_commas(number(cell)),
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
