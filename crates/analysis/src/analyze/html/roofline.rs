//! The roofline chart, on two logarithmic axes, and its table.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use warplight_core::text::{bytes, duration, scaled, shortened};

use super::super::roofline::{Point, Roofline};
use super::label;
use super::tables::{count, share, table, time};

const MAX_POINTS: usize = 30;
const MAX_ROOFS: usize = 6;
const NUMBERED: usize = 10;
/// The plot's left, right, top and bottom in a drawing of 1000 by 420.
const FRAME: [f64; 4] = [96.0, 965.0, 12.0, 372.0];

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
        self.ends.0 + along.clamp(0.0, 1.0) * (self.ends.1 - self.ends.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.powers.0..=self.powers.1).map(|power| format!("1e{power}").parse().unwrap_or(1.0))
    }
}

fn rate(operations_per_second: f64) -> String {
    let units = [(1e15, "PFLOP/s"), (1e12, "TFLOP/s"), (1e9, "GFLOP/s"), (1e6, "MFLOP/s")];
    scaled(operations_per_second, &units).unwrap_or_else(|| format!("{operations_per_second:.0} FLOP/s"))
}

pub fn section(roofline: &Roofline, out: &mut Formatter<'_>) -> fmt::Result {
    let points = &roofline.points[..roofline.points.len().min(MAX_POINTS)];
    write!(
        out,
        "<section class=\"roofline\"><h2>Roofline of {}</h2><p class=\"hint\">From hardware counters. Memory bandwidth caps a \
         kernel under the slope, and arithmetic one under a flat roof. One far below its roof is held back by something \
         else. A larger dot took more time.</p>",
        label(&roofline.device)
    )?;
    chart(points, roofline.bytes_per_second, out)?;
    let names: Vec<String> = points
        .iter()
        .zip(1..)
        .map(|(point, number)| format!("{number}. {}", shortened(&point.kernel, 70)))
        .collect();
    let rows = points.iter().zip(&names).map(|(point, name)| {
        let is_memory = roofline.is_memory_bound(point);
        let bound =
            (f64::from(is_memory), if is_memory { "memory".into() } else { label(&point.kind).to_string() });
        let speeds =
            [(point.intensity(), format!("{:.2}", point.intensity())), (point.rate(), rate(point.rate()))];
        let reached = share(roofline.percent_of_roof(point) / 100.0);
        (
            name.as_str(),
            [&[time(point.time_ns), count(point.launches)][..], &speeds, &[bound, reached]].concat(),
        )
    });
    table(&["Kernel", "Time", "Launches", "FLOP/byte", "Rate", "Roof", "Reached"], rows, out)?;
    writeln!(out, "</section>")
}

fn chart(points: &[Point], bandwidth: f64, out: &mut Formatter<'_>) -> fmt::Result {
    let [left, right, top, bottom] = FRAME;
    let roofs: BTreeMap<&str, f64> = points.iter().map(|point| (point.kind.as_str(), point.peak)).collect();
    let ridges = roofs.values().map(|peak| 3.0 * peak / bandwidth);
    let x = Axis::around(points.iter().map(Point::intensity).chain(ridges).chain([1.0]), (left, right));
    let lowest_roof = x.ticks().next().unwrap_or(1.0) * bandwidth;
    let y = Axis::around(
        points.iter().map(Point::rate).chain(roofs.values().copied()).chain([2.0 * lowest_roof]),
        (bottom, top),
    );
    write!(out, "<svg viewBox=\"0 0 1000 420\" role=\"img\" aria-label=\"Roofline\">")?;
    for (tick, at) in x.ticks().map(|tick| (tick, x.place(tick))) {
        write!(
            out,
            "<path class=\"grid\" d=\"M{at:.0} {top}V{bottom}\"/><text x=\"{at:.0}\" y=\"390\" text-anchor=\"middle\">{tick}</text>"
        )?;
    }
    for (tick, at) in
        y.ticks().map(|tick| (rate(tick).replace(".00 ", " ").replace(".0 ", " "), y.place(tick)))
    {
        write!(
            out,
            "<path class=\"grid\" d=\"M{left} {at:.0}H{right}\"/><text x=\"88\" y=\"{at:.0}\" dy=\"4\" text-anchor=\"end\">{tick}</text>"
        )?;
    }
    write!(
        out,
        "<text x=\"540\" y=\"412\" text-anchor=\"middle\">Operations for each byte of DRAM traffic. The slope is {}/s.</text>",
        bytes(bandwidth)
    )?;
    for (kind, &peak) in roofs.iter().take(MAX_ROOFS) {
        let (from, ridge, level) = (y.place(lowest_roof), x.place(peak / bandwidth), y.place(peak));
        write!(out, "<path class=\"roof\" d=\"M{left} {from:.0}L{ridge:.0} {level:.0}H{right}\"/>")?;
        write!(
            out,
            "<text x=\"{right}\" y=\"{level:.0}\" dx=\"-4\" dy=\"-6\" text-anchor=\"end\">{}: {}</text>",
            label(kind),
            rate(peak)
        )?;
    }
    for (place, point) in points.iter().enumerate().rev() {
        let (across, up) = (x.place(point.intensity()), y.place(point.rate()));
        let radius = 4.0 + 8.0 * (point.time_ns / points[0].time_ns).sqrt();
        let (name, time) = (shortened(&point.kernel, 70), duration(point.time_ns));
        write!(
            out,
            "<circle cx=\"{across:.0}\" cy=\"{up:.0}\" r=\"{radius:.1}\"><title>{}: {time}</title></circle>",
            label(&name)
        )?;
        if place < NUMBERED {
            write!(out, "<text x=\"{:.0}\" y=\"{up:.0}\" dy=\"14\">{}</text>", across + radius, place + 1)?;
        }
    }
    write!(out, "</svg>")
}
