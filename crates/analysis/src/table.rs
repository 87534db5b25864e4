//! A result as headings and cells, before any format is chosen.

use crate::distribution::Spread;

/// Cells are made a row at a time, as they are written, because a trace has millions of rows.
pub struct Table {
    pub name: &'static str,
    pub title: &'static str,
    pub headings: Vec<String>,
    /// What its reader should know.
    pub notes: Vec<String>,
    /// How many rows [`Self::keep_first`] has taken off.
    pub left_out: usize,
    length: usize,
    row: Box<dyn Fn(usize) -> Vec<Cell>>,
}

impl Table {
    /// `headings` are separated by commas, and `unit` goes where they have `({})`. An empty one leaves no brackets.
    pub fn new<T: 'static>(
        headings: &str,
        unit: &str,
        items: Vec<T>,
        row: impl Fn(&T) -> Vec<Cell> + 'static,
    ) -> Self {
        let unit = if unit.is_empty() { String::new() } else { format!(" ({unit})") };
        let headings = headings.split(',').map(|heading| heading.replace(" ({})", &unit)).collect();
        Self {
            name: "",
            title: "",
            headings,
            notes: Vec::new(),
            left_out: 0,
            length: items.len(),
            row: Box::new(move |index| row(&items[index])),
        }
    }

    pub fn keep_first(&mut self, rows: usize) {
        self.left_out += self.length.saturating_sub(rows);
        self.length = self.length.min(rows);
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Vec<Cell>> {
        (0..self.length).map(&self.row)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Integer(i128),
    /// A number that names something, and so is not written in thousands.
    Id(u32),
    /// With its count of decimal places.
    Decimal(f64, usize),
    /// Nanoseconds, to be shown in whichever unit suits them.
    Duration(f64),
    /// Possibly the user's, and so possibly hostile.
    Text(String),
}

impl Cell {
    pub fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }

    /// In percent.
    pub fn share(part: i128, whole: i128) -> Self {
        Self::Decimal(100.0 * part as f64 / whole.max(1) as f64, 1)
    }

    /// With at least three decimal places and four digits, or empty if it is not known.
    pub fn figure(value: Option<f64>) -> Self {
        let places = |value: f64| {
            if value > 0.0 { (3.0 - value.log10().floor()).clamp(3.0, 12.0) as usize } else { 3 }
        };
        value
            .filter(|value| value.is_finite())
            .map_or(Self::Empty, |value| Self::Decimal(value, places(value)))
    }

    pub fn megabytes(bytes: f64) -> Self {
        Self::Decimal(bytes / 1e6, 3)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeUnit {
    #[default]
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    /// Each time has the unit that suits it.
    Readable,
}

impl TimeUnit {
    pub fn symbol(self) -> &'static str {
        ["ns", "us", "ms", "s", ""][self as usize]
    }

    /// A whole count of nanoseconds. No unit loses any of them.
    pub fn whole(self, nanoseconds: i128) -> Cell {
        if self == Self::Nanoseconds {
            Cell::Integer(nanoseconds)
        } else {
            self.fractional(nanoseconds as f64)
        }
    }

    /// The unit for moments, which need all their digits.
    pub fn of_moments(self) -> Self {
        if self == Self::Readable { Self::Seconds } else { self }
    }

    /// The mean, median, least, greatest and deviation.
    pub(crate) fn statistics(self, mean: f64, spread: Spread) -> [Cell; 5] {
        let (min, max) = (self.whole(spread.min.into()), self.whole(spread.max.into()));
        [self.fractional(mean), self.fractional(spread.median), min, max, self.fractional(spread.deviation)]
    }

    pub fn fractional(self, nanoseconds: f64) -> Cell {
        if self == Self::Readable {
            return Cell::Duration(nanoseconds);
        }
        let digits = 3 * self as usize;
        Cell::Decimal(nanoseconds / 10_f64.powi(digits as i32), digits.max(1))
    }
}
