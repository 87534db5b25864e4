//! Kernels against the two things that can bound them: arithmetic and memory bandwidth.

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::select;
use warplight_core::tables::Counter;
use warplight_core::tables::roofline::{DRAM_BYTES, DURATION, PEAK, PEAK_DRAM_BYTES_PER_SECOND, arithmetic};
use warplight_report::{Report, Result};

use super::names::{Name, Names};

/// One model of GPU.
pub struct Roofline {
    pub device: String,
    pub bytes_per_second: f64,
    /// Longest first.
    pub points: Vec<Point>,
    /// Its points are operators, by their shapes. Otherwise they are kernels, by their counters.
    pub is_from_shapes: bool,
}

/// A kernel's counted launches together.
pub struct Point {
    pub kernel: String,
    pub launches: u64,
    pub time_ns: f64,
    pub operations: f64,
    pub bytes: f64,
    /// The kind of arithmetic that it does most of, and that kind's peak in operations a second.
    pub kind: String,
    pub peak: f64,
}

impl Point {
    pub fn intensity(&self) -> f64 {
        self.operations / self.bytes
    }

    pub fn rate(&self) -> f64 {
        self.operations / self.time_ns * 1e9
    }
}

impl Roofline {
    pub fn is_memory_bound(&self, point: &Point) -> bool {
        point.intensity() * self.bytes_per_second < point.peak
    }

    pub fn percent_of_roof(&self, point: &Point) -> f64 {
        100.0 * point.rate() / point.peak.min(point.intensity() * self.bytes_per_second)
    }
}

/// For each metric, the sum of its values and their count.
type Metrics = BTreeMap<Name, (f64, f64)>;

pub fn rooflines(reports: &[Report]) -> Result<Vec<Roofline>> {
    let (mut names, mut kernels) = (Names::default(), HashMap::<(Name, Name), Metrics>::default());
    for report in reports {
        report.scan(select!(Counter { name, device, metric, value }), |process, batch| {
            for (row, value) in
                batch.rows().filter_map(|row| Some((row, row.value.filter(|it| it.is_finite())?)))
            {
                let metric = &batch.texts[row.metric];
                if [DURATION, DRAM_BYTES].contains(&metric)
                    || metric.ends_with(PEAK)
                    || arithmetic(metric).is_some()
                {
                    let device =
                        names.number(process.device(row.device).map_or("GPU", |device| &device.name));
                    let metrics = kernels.entry((device, names.number(&batch.texts[row.name]))).or_default();
                    let (sum, count) = metrics.entry(names.number(metric)).or_default();
                    (*sum, *count) = (*sum + value, *count + 1.0);
                }
            }
        })?;
    }
    let mut rooflines: BTreeMap<&str, Roofline> = BTreeMap::new();
    for ((device, kernel), metrics) in kernels {
        let Some((point, bandwidth)) = point(&names, kernel, &metrics) else { continue };
        let device = names.text(device);
        let new = || Roofline {
            device: device.to_owned(),
            bytes_per_second: 0.0,
            points: Vec::new(),
            is_from_shapes: false,
        };
        let roofline = rooflines.entry(device).or_insert_with(new);
        roofline.bytes_per_second = roofline.bytes_per_second.max(bandwidth);
        roofline.points.push(point);
    }
    for roofline in rooflines.values_mut() {
        roofline.points.sort_by(|a, b| b.time_ns.total_cmp(&a.time_ns).then(a.kernel.cmp(&b.kernel)));
    }
    Ok(rooflines.into_values().collect())
}

/// With the peak bandwidth. Means are used, since some launches may lack some metrics.
fn point(names: &Names, kernel: Name, metrics: &Metrics) -> Option<(Point, f64)> {
    let find = |wanted: &str| {
        metrics.iter().find(|(metric, _)| names.text(**metric) == wanted).map(|(_, found)| *found)
    };
    let mean = |wanted: &str| find(wanted).map(|(sum, count)| sum / count).filter(|&mean| mean > 0.0);
    let mut kinds: BTreeMap<String, (f64, Option<f64>)> = BTreeMap::new();
    for (meaning, (sum, count)) in
        metrics.iter().filter_map(|(metric, found)| Some((arithmetic(names.text(*metric))?, found)))
    {
        let (operations, peak) = kinds.entry(meaning.kind.clone()).or_default();
        *operations += sum / count * meaning.weight;
        *peak = meaning.peak(metrics.iter().map(|(name, (sum, count))| (names.text(*name), sum / count)));
    }
    let operations =
        Some(kinds.values().map(|(operations, _)| operations).sum::<f64>()).filter(|&all| all > 0.0)?;
    let (kind, (_, peak)) = kinds.into_iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    let (_, launches) = find(DURATION)?;
    let point = Point {
        kernel: names.text(kernel).to_owned(),
        launches: launches as u64,
        time_ns: mean(DURATION)? * launches,
        operations: operations * launches,
        bytes: mean(DRAM_BYTES)? * launches,
        kind,
        peak: peak?,
    };
    Some((point, mean(PEAK_DRAM_BYTES_PER_SECOND)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_stands_under_the_roof_of_its_main_arithmetic() {
        let (single, double) = (
            "sm__sass_thread_inst_executed_op_ffma_pred_on.sum",
            "sm__sass_thread_inst_executed_op_dadd_pred_on.sum",
        );
        let peak = format!("{single}{PEAK}");
        let each_launch = [
            (DURATION, 1e6),
            (DRAM_BYTES, 1e9),
            (PEAK_DRAM_BYTES_PER_SECOND, 2e12),
            (single, 1.5e9),
            (double, 1e9),
            (&peak, 1e13),
        ];
        let mut names = Names::default();
        let mut metrics: Metrics =
            each_launch.iter().map(|&(metric, value)| (names.number(metric), (2.0 * value, 2.0))).collect();
        let (found, bytes_per_second) = point(&names, 0, &metrics).unwrap();
        assert_eq!((found.launches, &*found.kind, found.peak), (2, "FP32", 2e13));
        assert_eq!((found.intensity(), found.rate()), (4.0, 4e12));
        let roofline =
            Roofline { device: String::new(), bytes_per_second, points: Vec::new(), is_from_shapes: false };
        assert!(roofline.is_memory_bound(&found) && roofline.percent_of_roof(&found) == 50.0);
        metrics.remove(&names.number(DRAM_BYTES));
        assert!(point(&names, 0, &metrics).is_none());
    }
}
