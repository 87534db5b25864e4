//! Axes of time.

/// Round times from `from` to `to`, about `count` of them, each with its label.
pub fn time_ticks(from: f64, to: f64, count: f64) -> Vec<(f64, String)> {
    let (times, step) = ticks(from, to, count);
    times.map(|time| (time, on_axis(time, to, step))).collect()
}

/// Round numbers from `from` to `to`, about `count` of them, and the distance between two.
fn ticks(from: f64, to: f64, count: f64) -> (impl Iterator<Item = f64>, f64) {
    let rough = ((to - from) / count).max(1.0);
    let power = 10_f64.powf(rough.log10().floor());
    let step =
        [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&it| it >= rough).unwrap_or(10.0 * power);
    let first = (from / step).ceil();
    (
        (0..20).map(move |place| (first + f64::from(place)) * step + 0.0).take_while(move |&tick| tick <= to),
        step,
    )
}

/// A time on an axis that reaches `most`, with the decimals that tell ticks `step` apart.
fn on_axis(time: f64, most: f64, step: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| most >= *scale).unwrap_or((1.0, "ns"));
    let places = (-(step / scale).log10().floor()).max(0.0) as usize;
    format!("{:.places$} {unit}", time / scale)
}

/// The top of a scale that holds this value, and whose middle is round too.
pub fn round_top(value: f64) -> f64 {
    let power = 10_f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .map(|it| it * power)
        .into_iter()
        .find(|&top| top >= value)
        .unwrap_or(10.0 * power)
}
