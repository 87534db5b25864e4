//! Writing tables as aligned text, CSV or JSON.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;
use warplight_core::text;

use crate::table::{Cell, Table};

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
            write!(out, "{}{}: ", if index > 0 { ",\n" } else { "" }, quoted(table.name))?;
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
    let mut widths: Vec<usize> = table.headings.iter().map(|heading| heading.width()).collect();
    let mut is_text = vec![false; widths.len()];
    for row in table.rows() {
        for (column, cell) in row.iter().enumerate() {
            widths[column] = widths[column].max(shown(cell, usize::MAX).width());
            is_text[column] |= matches!(cell, Cell::Text(_));
        }
    }
    // The longest texts are the names, and they get the room that is left.
    if let Some(names) =
        (0..widths.len()).filter(|&column| is_text[column]).max_by_key(|&column| widths[column])
    {
        let others = widths.iter().map(|width| width + 2).sum::<usize>() - widths[names] - 2;
        widths[names] = widths[names].min(line_width.saturating_sub(others).max(MIN_NAME_WIDTH));
    }
    writeln!(out, "{} ({})\n", table.title, table.name)?;
    let mut line = |cells: &mut dyn Iterator<Item = String>| {
        let padded = |(column, cell): (usize, String)| {
            let padding = " ".repeat(widths[column].saturating_sub(cell.width()));
            if is_text[column] { cell + &padding } else { padding + &cell }
        };
        writeln!(out, "{}", cells.enumerate().map(padded).collect::<Vec<_>>().join("  ").trim_end())
    };
    line(&mut table.headings.iter().cloned())?;
    line(&mut widths.iter().map(|&width| "-".repeat(width)))?;
    table
        .rows()
        .try_for_each(|row| line(&mut row.iter().zip(&widths).map(|(cell, &width)| shown(cell, width))))
}

fn shown(cell: &Cell, width: usize) -> String {
    match cell {
        Cell::Text(name) => text::shortened(name, width),
        Cell::Id(_) => number(cell),
        _ => text::with_commas(number(cell)),
    }
}

fn csv(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let keep_kind = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(&table.headings).map_err(keep_kind)?;
    for row in table.rows() {
        let field = |cell: &Cell| match cell {
            Cell::Text(name) => text::for_spreadsheet(name).into_owned(),
            _ => number(cell),
        };
        writer.write_record(row.iter().map(field)).map_err(keep_kind)?;
    }
    writer.flush()
}

fn json(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let keys: Vec<String> = table.headings.iter().map(|heading| quoted(heading)).collect();
    write!(out, "[")?;
    for (index, row) in table.rows().enumerate() {
        let member = |(key, cell): (&String, &Cell)| match cell {
            Cell::Text(name) => format!("{key}: {}", quoted(name)),
            Cell::Empty => format!("{key}: null"),
            _ => format!("{key}: {}", number(cell)),
        };
        let members: Vec<String> = keys.iter().zip(&row).map(member).collect();
        write!(out, "{}\n  {{{}}}", if index > 0 { "," } else { "" }, members.join(", "))?;
    }
    write!(out, "{}]", if table.rows().len() == 0 { "" } else { "\n" })
}

fn quoted(name: &str) -> String {
    printable(serde_json::Value::from(name).to_string())
}

pub(crate) fn pretty(value: &serde_json::Value) -> String {
    printable(format!("{value:#}\n"))
}

/// JSON that is also safe to print: JSON itself leaves some control characters bare.
fn printable(json: String) -> String {
    let is_bare = |c| text::is_active(c) && c != '\n';
    if !json.contains(is_bare) {
        return json;
    }
    json.chars().map(|c| if is_bare(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() }).collect()
}
