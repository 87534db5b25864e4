//! A value over time, in few enough points to draw.

const POINTS: usize = 400;

/// A stretch of time, with the least and the greatest value in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub start: i64,
    pub end: i64,
    pub low: f64,
    pub high: f64,
}

/// `values` are each a start, an end and a value, in order and within `span`. Short ones are joined, which loses no peak.
pub fn thinned(values: impl Iterator<Item = (i64, i64, f64)>, span: (i64, i64)) -> Vec<Point> {
    let width = span.1.saturating_sub(span.0) / POINTS as i64 + 1;
    let mut points: Vec<Point> = Vec::new();
    for (start, end, value) in values {
        match points.last_mut() {
            Some(last) if end.saturating_sub(last.start) < width => {
                *last =
                    Point { start: last.start, end, low: last.low.min(value), high: last.high.max(value) };
            }
            _ => points.push(Point { start, end, low: value, high: value }),
        }
    }
    points
}
