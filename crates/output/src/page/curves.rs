//! Memory, power, clocks and heat over time. Each chart has one metric, with a line for each GPU.

use askama::Template;
use std::collections::BTreeMap;
use warplight_analysis::curve::Point;
use warplight_core::metrics::Metric;
use warplight_core::text::{duration, with_commas};

use super::axis::{round_top, time_ticks};
use super::text::label;
use super::{Drawn, Section};

const SHOWN: [(Metric, &str); 12] = [
    (Metric::Allocated, "Memory that the process holds"),
    (Metric::MemoryUsed, "Memory in use by all processes"),
    (Metric::HostAvailable, "The host's available memory"),
    (Metric::Power, "Power"),
    (Metric::Temperature, "Temperature"),
    (Metric::SmClock, "SM clock"),
    (Metric::SmActive, "SMs active"),
    (Metric::TensorActive, "Tensor cores active"),
    (Metric::DramActive, "DRAM active"),
    (Metric::PcieRx, "PCIe, received"),
    (Metric::PcieTx, "PCIe, sent"),
    (Metric::NvlinkTx, "NVLink, sent"),
];
/// Each chart's size in the units of its lines.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 200.0;
/// How many stretches of a chart have values to hover over.
const STRIPS: i64 = 50;
const ENVELOPE_POINTS: i64 = 200;

#[derive(Template)]
#[template(path = "curves.html")]
struct Curves {
    is_dense: bool,
    charts: Vec<Chart>,
    ticks: Vec<(f64, String)>,
}

struct Chart {
    title: String,
    /// From the top down.
    scale: [String; 3],
    /// Each with its GPU.
    lines: Vec<(String, String)>,
    strips: Vec<String>,
}

pub fn section(drawn: &Drawn<'_>) -> Option<Section> {
    let from = drawn.gpus().map(|gpu| gpu.span.0).min()?;
    let length = (drawn.gpus().map(|gpu| gpu.span.1).max()? - from).max(1);
    let across = |time: i64| (time - from) as f64 / length as f64;
    let mut charts = Vec::new();
    for (metric, title) in SHOWN {
        let curves: Vec<(&str, &Vec<Point>)> = drawn
            .analysis
            .gpus
            .iter()
            .filter_map(|gpu| Some((gpu.label.as_str(), gpu.condition.curves.get(&metric)?)))
            .collect();
        let highest =
            curves.iter().flat_map(|(_, points)| *points).map(|point| point.high).fold(0.0, f64::max);
        if highest <= 0.0 {
            continue;
        }
        let top = round_top(highest);
        let line = |(gpu, points): &(&str, &Vec<Point>)| (label(gpu), outline(points, across, top));
        let strip = |place: i64| {
            hover_text(
                &curves,
                metric,
                (from + length / STRIPS * place, from + length / STRIPS * (place + 1)),
            )
        };
        charts.push(Chart {
            title: format!("{title} ({})", metric.unit()),
            scale: [top, top / 2.0, 0.0].map(with_commas),
            lines: if drawn.is_dense() {
                let [least, most] = envelope(&curves, from, length);
                [("least", &least), ("greatest", &most)].iter().map(line).collect()
            } else {
                curves.iter().map(line).collect()
            },
            strips: (0..STRIPS).map(strip).collect(),
        });
    }
    let ticks = time_ticks(from as f64, (from + length) as f64, 4.0).into_iter();
    let ticks = ticks.map(|(time, label)| (100.0 * across(time as i64), label)).collect();
    (!charts.is_empty()).then(|| Section::of(Curves { is_dense: drawn.is_dense(), charts, ticks }))
}

/// The least and the greatest of many curves.
fn envelope(curves: &[(&str, &Vec<Point>)], from: i64, length: i64) -> [Vec<Point>; 2] {
    let width = length / ENVELOPE_POINTS + 1;
    let mut bounds: BTreeMap<i64, (f64, f64)> = BTreeMap::new();
    for point in curves.iter().flat_map(|(_, points)| *points) {
        let [first, last] =
            [point.start, point.end].map(|time| ((time - from) / width).clamp(0, ENVELOPE_POINTS - 1));
        for place in first..=last {
            let (low, high) = bounds.entry(place).or_insert((point.low, point.high));
            *low = low.min(point.low);
            *high = high.max(point.high);
        }
    }
    let point = |place: i64, value: f64| Point {
        start: from + place * width,
        end: from + (place + 1) * width,
        low: value,
        high: value,
    };
    [
        bounds.iter().map(|(&place, &(low, _))| point(place, low)).collect(),
        bounds.iter().map(|(&place, &(_, high))| point(place, high)).collect(),
    ]
}

/// Steps at each point's greatest value. It breaks where nothing was sampled.
fn outline(points: &[Point], across: impl Fn(i64) -> f64, top: f64) -> String {
    let (mut path, mut last) = (String::new(), None);
    for point in points {
        let [left, right] = [point.start, point.end].map(|time| (WIDTH * across(time)).round());
        let height = (HEIGHT * (1.0 - point.high / top)).round();
        path += &if last == Some(left) {
            format!("V{height}H{right}")
        } else {
            format!("M{left} {height}H{right}")
        };
        last = Some(right);
    }
    path
}

/// The greatest value in a stretch and, of several GPUs, whose it is and the least.
fn hover_text(curves: &[(&str, &Vec<Point>)], metric: Metric, (from, to): (i64, i64)) -> String {
    let highest = |(gpu, points): &(&str, &Vec<Point>)| {
        let inside = points.iter().filter(|point| point.end > from && point.start <= to);
        Some((inside.map(|point| point.high).reduce(f64::max)?, label(gpu)))
    };
    let mut values: Vec<(f64, String)> = curves.iter().filter_map(highest).collect();
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let shown = |value: &f64| format!("{} {}", with_commas((value * 10.0).round() / 10.0), metric.unit());
    let words = match &values[..] {
        [] => "no sample".into(),
        [(value, _)] => shown(value),
        [(least, low), .., (most, high)] => {
            format!("from {} on {low} to {} on {high}", shown(least), shown(most))
        }
    };
    format!("{}: {words}", duration(from as f64))
}
