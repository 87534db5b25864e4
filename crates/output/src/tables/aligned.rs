//! A table for a person: it fits the line, and has no empty column.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;
use warplight_analysis::{Cell, Table};
use warplight_core::text;

use super::number;
use crate::grid::{Align, GAP, Grid};

/// Columns go before the widest text is cut to less than this.
const MIN_NAME_WIDTH: usize = 32;
/// Any column of numbers but the first few goes before a text is cut to less than this.
const MIN_TEXT_WIDTH: usize = 20;
/// The least that a text is cut to, once no column can go.
const LEAST_WIDTH: usize = 10;
/// The headings with these words go first, in this order. After them, numbers go from the right.
const LEAST_NEEDED: [&str; 9] =
    ["StdDev", "Style", "Min", "Avg Num Child", "Avg Range Lvl", "Avg GPU Ops", "Avg", "P90", "Max"];

struct Column<'a> {
    place: usize,
    heading: &'a str,
    width: usize,
    is_text: bool,
    is_empty: bool,
}

pub fn write(table: &Table, line_width: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut columns = measure(table);
    let dropped = fit(&mut columns, line_width);
    let grid = Grid::new(
        0,
        columns.iter().map(|it| (if it.is_text { Align::Left } else { Align::Right }, it.width)),
    );
    let headings: Vec<&str> = columns.iter().map(|column| column.heading).collect();
    let rules: Vec<String> = columns.iter().map(|column| "-".repeat(column.width)).collect();
    writeln!(out, "{}\n", text::wrapped("", &format!("{} ({})", table.title, table.name), line_width))?;
    writeln!(out, "{}\n{}", grid.line(&headings), grid.line(&rules))?;
    for row in table.rows() {
        let cells: Vec<String> = columns.iter().map(|it| shown(&row[it.place], it.width)).collect();
        writeln!(out, "{}", grid.line(&cells))?;
    }
    if table.left_out > 0 {
        writeln!(out, "and {}", text::counted(table.left_out as u64, "more row", "more rows"))?;
    }
    if !dropped.is_empty() {
        writeln!(out, "{}", text::wrapped("", &format!("No room for {}.", dropped.join(", ")), line_width))?;
    }
    Ok(())
}

fn measure(table: &Table) -> Vec<Column<'_>> {
    let mut columns = Vec::new();
    for (place, heading) in table.headings.iter().enumerate() {
        let is_empty = table.rows().len() > 0;
        columns.push(Column { place, heading, width: heading.width(), is_text: false, is_empty });
    }
    for row in table.rows() {
        for (column, cell) in columns.iter_mut().zip(&row) {
            let width = shown(cell, usize::MAX).width();
            column.width = column.width.max(width);
            column.is_empty &= width == 0;
            column.is_text |= matches!(cell, Cell::Text(_));
        }
    }
    columns.retain(|column| !column.is_empty);
    columns
}

/// Gives the headings of the columns that had to go.
fn fit<'a>(columns: &mut Vec<Column<'a>>, line_width: usize) -> Vec<&'a str> {
    let width_if_cut_to = |columns: &[Column<'_>], most: usize| {
        let width =
            |it: &Column<'_>| if it.is_text { it.width.min(most.max(it.heading.width())) } else { it.width };
        columns.iter().map(|column| width(column) + GAP).sum::<usize>().saturating_sub(GAP)
    };
    let mut dropped = Vec::new();
    while width_if_cut_to(columns, MIN_NAME_WIDTH) > line_width {
        let named =
            LEAST_NEEDED.iter().find_map(|word| columns.iter().position(|it| it.heading.contains(word)));
        let last_number = columns.iter().rposition(|it| !it.is_text && it.place > 2 && it.heading != "Line");
        let needs_a_number = width_if_cut_to(columns, MIN_TEXT_WIDTH) > line_width;
        let Some(next) = named.or(last_number.filter(|_| needs_a_number)) else { break };
        dropped.push(columns.remove(next).heading);
    }
    let fits = |most: &usize| width_if_cut_to(columns, *most) <= line_width;
    let most = (LEAST_WIDTH..=line_width).rev().find(fits).unwrap_or(LEAST_WIDTH);
    for column in columns.iter_mut().filter(|column| column.is_text) {
        column.width = column.width.min(most.max(column.heading.width()));
    }
    dropped
}

fn shown(cell: &Cell, width: usize) -> String {
    match cell {
        Cell::Text(name) => text::shortened(name, width),
        Cell::Duration(nanoseconds) => text::duration(*nanoseconds),
        Cell::Id(_) => number(cell),
        _ => text::with_commas(number(cell)),
    }
}
