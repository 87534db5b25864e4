//! Lining cells up in columns. Every table in a terminal is laid out here.

use unicode_width::UnicodeWidthStr;

pub(crate) const GAP: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// Columns with their widths. A cell that is too wide pushes the rest of its line along, and is never cut.
pub struct Grid {
    indent: usize,
    columns: Vec<(Align, usize)>,
}

impl Grid {
    /// Each column has a least width.
    pub fn new(indent: usize, columns: impl IntoIterator<Item = (Align, usize)>) -> Self {
        Self { indent, columns: columns.into_iter().collect() }
    }

    /// Widens the columns to hold these cells.
    pub fn fit(&mut self, cells: &[impl AsRef<str>]) {
        for ((_, width), cell) in self.columns.iter_mut().zip(cells) {
            *width = cell.as_ref().width().max(*width);
        }
    }

    pub fn width(&self, column: usize) -> usize {
        self.columns[column].1
    }

    /// Narrows a column to at most this width.
    pub fn limit(&mut self, column: usize, width: usize) {
        self.columns[column].1 = width.min(self.width(column));
    }

    /// What the other columns leave of a line for this one.
    pub fn room_for(&self, column: usize, line_width: usize) -> usize {
        let all: usize = self.columns.iter().map(|(_, width)| width + GAP).sum();
        line_width.saturating_sub(self.indent + all - self.width(column) - GAP)
    }

    /// One row, with no space at its end. The cells must be fit for a terminal already.
    pub fn line(&self, cells: &[impl AsRef<str>]) -> String {
        let mut line = " ".repeat(self.indent);
        for (&(align, width), cell) in self.columns.iter().zip(cells) {
            let cell = cell.as_ref();
            let padding = width.saturating_sub(cell.width());
            let (before, after) = if align == Align::Left { (0, padding) } else { (padding, 0) };
            line.extend(std::iter::repeat_n(' ', before));
            line += cell;
            line.extend(std::iter::repeat_n(' ', after + GAP));
        }
        line.truncate(line.trim_end().len());
        line
    }

    /// All the rows, in columns that fit them, each ending in a line break.
    pub fn lines<C: AsRef<str>>(mut self, rows: &[impl AsRef<[C]>]) -> String {
        rows.iter().for_each(|row| self.fit(row.as_ref()));
        rows.iter().map(|row| self.line(row.as_ref()) + "\n").collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Align::{Left, Right};
    use super::*;

    #[test]
    fn wide_characters_take_two_columns_and_no_line_ends_in_a_space() {
        let grid = Grid::new(1, [(Left, 0), (Right, 3), (Left, 0)]);
        assert_eq!(grid.lines(&[["前向", "1", "x"], ["a", "2000", ""]]), " 前向     1  x\n a     2000\n");
    }

    #[test]
    fn a_column_has_the_room_that_the_others_and_the_gaps_leave() {
        let grid = Grid::new(2, [(Right, 5), (Left, 99), (Right, 3)]);
        assert_eq!((grid.room_for(1, 40), grid.room_for(1, 4)), (26, 0));
    }
}
