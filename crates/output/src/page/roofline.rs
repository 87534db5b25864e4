//! The roofline chart, on two logarithmic axes, and its table.

use std::collections::BTreeMap;

use askama::Template;
use warplight_analysis::analyze::roofline::{Point, Roofline};
use warplight_core::text::{bytes, duration, flop_rate, shortened};

use super::Section;
use super::tables::{Cell, Row, Table};
use super::text::{NameBudget, label};

const MAX_POINTS: usize = 30;
const MAX_ROOFS: usize = 6;
const NUMBERED: usize = 10;
const NAME_WIDTH: usize = 70;
const WHOLE_NAME_BYTES: usize = 30_000;
// The plot's edges, in a drawing of 1000 by 420.
const LEFT: f64 = 96.0;
const RIGHT: f64 = 965.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 372.0;

#[derive(Template)]
#[template(path = "roofline.html")]
struct Chart {
    is_from_shapes: bool,
    device: String,
    bandwidth: String,
    /// The grid's lines, each with its place and its label.
    columns: Vec<(f64, f64)>,
    levels: Vec<(f64, String)>,
    /// Where the slope meets the left edge.
    slope_start: f64,
    roofs: Vec<Roof>,
    /// The largest is last, and so on top.
    dots: Vec<Dot>,
    table: Table,
}

struct Roof {
    kind: String,
    peak: String,
    ridge: f64,
    level: f64,
}

struct Dot {
    x: f64,
    y: f64,
    radius: f64,
    name: String,
    time: String,
    number: Option<usize>,
}

/// Whole powers of ten, laid between two places in the drawing.
struct Axis {
    powers: (i32, i32),
    ends: (f64, f64),
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone, ends: (f64, f64)) -> Self {
        let power = |value: f64| value.log10().clamp(-12.0, 24.0);
        let least = values.clone().fold(f64::INFINITY, f64::min);
        let most = values.fold(0.0, f64::max);
        Self { powers: ((power(least) - 0.2).floor() as i32, (power(most) + 0.2).ceil() as i32), ends }
    }

    fn place(&self, value: f64) -> f64 {
        let along = (value.log10() - f64::from(self.powers.0)) / f64::from(self.powers.1 - self.powers.0);
        (self.ends.0 + along.clamp(0.0, 1.0) * (self.ends.1 - self.ends.0)).round()
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.powers.0..=self.powers.1).map(|power| format!("1e{power}").parse().unwrap_or(1.0))
    }
}

pub fn section(roofline: &Roofline) -> Section {
    let points = &roofline.points[..roofline.points.len().min(MAX_POINTS)];
    let bandwidth = roofline.bytes_per_second;
    let peaks: BTreeMap<&str, f64> = points.iter().map(|point| (point.kind.as_str(), point.peak)).collect();
    let ridges = peaks.values().map(|peak| 3.0 * peak / bandwidth);
    let x = Axis::around(points.iter().map(Point::intensity).chain(ridges).chain([1.0]), (LEFT, RIGHT));
    let lowest_roof = x.ticks().next().unwrap_or(1.0) * bandwidth;
    let rates = points.iter().map(Point::rate).chain(peaks.values().copied()).chain([2.0 * lowest_roof]);
    let y = Axis::around(rates, (BOTTOM, TOP));

    let roofs = peaks.iter().take(MAX_ROOFS).map(|(kind, &peak)| Roof {
        kind: label(kind),
        peak: flop_rate(peak),
        ridge: x.place(peak / bandwidth),
        level: y.place(peak),
    });
    let dots = points.iter().enumerate().rev().map(|(place, point)| Dot {
        x: x.place(point.intensity()),
        y: y.place(point.rate()),
        radius: 4.0 + 8.0 * (point.time_ns / points[0].time_ns).sqrt(),
        name: label(&shortened(&point.kernel, NAME_WIDTH)),
        time: duration(point.time_ns),
        number: (place < NUMBERED).then_some(place + 1),
    });
    let round_rate = |tick| flop_rate(tick).replace(".00 ", " ").replace(".0 ", " ");
    Section::of(Chart {
        is_from_shapes: roofline.is_from_shapes,
        device: label(&roofline.device),
        bandwidth: bytes(bandwidth),
        columns: x.ticks().map(|tick| (x.place(tick), tick)).collect(),
        levels: y.ticks().map(|tick| (y.place(tick), round_rate(tick))).collect(),
        slope_start: y.place(lowest_roof),
        roofs: roofs.collect(),
        dots: dots.collect(),
        table: table(roofline, points),
    })
}

fn table(roofline: &Roofline, points: &[Point]) -> Table {
    let mut names = NameBudget::new(WHOLE_NAME_BYTES);
    let rows = points.iter().zip(1..).map(|(point, number)| {
        let is_memory_bound = roofline.is_memory_bound(point);
        let roof = if is_memory_bound { "memory".into() } else { label(&point.kind) };
        let cells = vec![
            Cell::time(point.time_ns),
            Cell::count(point.launches),
            Cell::new(point.intensity(), format!("{:.2}", point.intensity())),
            Cell::new(point.rate(), flop_rate(point.rate())),
            Cell::new(is_memory_bound.into(), roof),
            Cell::share(roofline.percent_of_roof(point) / 100.0),
        ];
        let name = format!("{number}. {}", shortened(&point.kernel, NAME_WIDTH));
        Row { name: label(&name), whole_name: names.take(&point.kernel), cells }
    });
    Table {
        headings: if roofline.is_from_shapes {
            &["Operator", "Time", "Calls", "FLOP/byte", "Rate", "Roof", "Reached"]
        } else {
            &["Kernel", "Time", "Launches", "FLOP/byte", "Rate", "Roof", "Reached"]
        },
        rows: rows.collect(),
    }
}
