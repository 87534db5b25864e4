//! What NVML said of a GPU. Times count from the beginning of the recording.

use std::collections::{BTreeMap, BTreeSet};

use warplight_core::metrics::{Metric, THROTTLE_REASONS};
use warplight_core::select;
use warplight_core::tables::GpuMetric;
use warplight_core::text::percent;
use warplight_report::{Process, Report, Result};

/// NVML's values are too coarse to speak for a shorter stretch.
pub const MIN_STRETCH_NS: i64 = 1_000_000_000;
pub const ALL_TIME: (i64, i64) = (i64::MIN, i64::MAX);

#[derive(Clone, Copy)]
pub struct Reading {
    pub start: i64,
    pub end: i64,
    pub value: f64,
}

impl Reading {
    /// How much of it lies in a stretch.
    pub fn weight(&self, (from, to): (i64, i64)) -> f64 {
        self.end.min(to).saturating_sub(self.start.max(from)).max(0) as f64
    }
}

/// Each metric's readings, in order.
#[derive(Default)]
pub struct Health(pub BTreeMap<Metric, Vec<Reading>>);

/// The samplers that know a process's GPU, each with its own number for it.
pub fn samplers_of<'a>(
    report: &'a Report,
    process: &'a Process,
    device: u32,
) -> impl Iterator<Item = (&'a Process, u32)> {
    let uuid = process.device(device).map(|device| &device.uuid);
    let on_host = report.samplers.iter().filter(|sampler| sampler.host == process.host);
    on_host.filter_map(move |sampler| {
        Some((sampler, sampler.devices.iter().find(|it| Some(&it.uuid) == uuid)?.id))
    })
}

/// Each GPU that was sampled, as the first process that worked on it and its number there.
pub fn sampled_gpus(report: &Report) -> Result<Vec<(&Process, u32)>> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    if report.samplers.iter().all(|sampler| sampler.stored::<GpuMetric>().rows == 0) {
        return Ok(found);
    }
    let mut candidates = Vec::new();
    for process in &report.processes {
        candidates.extend(report.devices_used(process)?.into_iter().map(|device| (process, device)));
    }
    if candidates.is_empty() {
        candidates.extend(
            report.processes.iter().flat_map(|it| it.devices.iter().map(move |device| (it, device.id))),
        );
    }
    let chosen = &report.filter().devices;
    for (process, device) in candidates {
        let is_chosen = chosen.is_empty() || chosen.contains(&device);
        if is_chosen
            && samplers_of(report, process, device).next().is_some()
            && seen.insert((&process.host, process.device(device).map(|it| &it.uuid)))
        {
            found.push((process, device));
        }
    }
    Ok(found)
}

impl Health {
    pub fn of(report: &Report, process: &Process, device: u32) -> Result<Self> {
        let mut health = Self::default();
        for (sampler, own) in samplers_of(report, process, device) {
            report.scan_process(
                sampler,
                select!(GpuMetric { name, gpu, start_ns, duration_ns, value }),
                |batch| {
                    for row in batch.rows().filter(|row| row.gpu == own && row.value.is_finite()) {
                        let Some(metric) = Metric::named(&batch.texts[row.name]) else { continue };
                        let start = row.start_ns.saturating_sub(report.origin_ns());
                        let reading =
                            Reading { start, end: start.saturating_add(row.duration_ns), value: row.value };
                        health.0.entry(metric).or_default().push(reading);
                    }
                },
            )?;
        }
        for readings in health.0.values_mut() {
            readings.sort_by_key(|reading| reading.start);
        }
        Ok(health)
    }

    pub fn readings(&self, metric: Metric) -> &[Reading] {
        self.0.get(&metric).map_or(&[], Vec::as_slice)
    }

    /// Whether samples cover enough of a stretch to speak for it.
    pub fn covers(&self, metric: Metric, stretch: (i64, i64)) -> bool {
        self.readings(metric).iter().map(|reading| reading.weight(stretch)).sum::<f64>()
            >= MIN_STRETCH_NS as f64
    }

    pub fn mean(&self, metric: Metric, stretch: (i64, i64)) -> Option<f64> {
        mean(self.readings(metric).iter().copied(), stretch)
    }

    /// The least and the greatest value.
    pub fn extremes(&self, metric: Metric, stretch: (i64, i64)) -> Option<(f64, f64)> {
        let inside = self.readings(metric).iter().filter(|it| it.end >= stretch.0 && it.start <= stretch.1);
        inside.map(|it| (it.value, it.value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The mean power: from the count of energy, which misses no spike, or else from the samples of power.
    pub fn watts(&self, stretch: (i64, i64)) -> Option<f64> {
        let pairs = self.readings(Metric::Energy).windows(2);
        // The count starts again when another sampler takes over.
        let rates =
            pairs.filter(|pair| pair[1].value >= pair[0].value && pair[1].end > pair[0].end).map(|pair| {
                let seconds = (pair[1].end - pair[0].end) as f64 / 1e9;
                Reading { value: (pair[1].value - pair[0].value) / seconds, ..pair[1] }
            });
        mean(rates, stretch).filter(|&watts| watts > 0.0).or_else(|| self.mean(Metric::Power, stretch))
    }

    /// Each reason for which the clocks were held down, with its share of the time, largest first.
    pub fn throttling(&self, stretch: (i64, i64)) -> Vec<(Metric, &'static str, f64)> {
        let share = |(metric, words)| Some((metric, words, self.mean(metric, stretch)? / 100.0));
        let mut reasons: Vec<_> =
            THROTTLE_REASONS.into_iter().filter_map(share).filter(|it| it.2 > 0.0).collect();
        reasons.sort_by(|a, b| b.2.total_cmp(&a.2));
        reasons
    }

    /// Such as `412 W on average, up to 71 °C`. Empty if there is nothing to say.
    pub fn in_words(&self, stretch: (i64, i64)) -> String {
        let mut parts = Vec::new();
        parts.extend(self.watts(stretch).map(|watts| format!("{watts:.0} W on average")));
        parts.extend(
            self.extremes(Metric::Temperature, stretch).map(|(_, most)| format!("up to {most:.0} °C")),
        );
        if let Some((_, reason, share)) = self.throttling(stretch).first() {
            parts.push(format!("throttled by {reason} {} of the time", percent(*share)));
        }
        parts.join(", ")
    }
}

/// Each reading counts by its time in the stretch.
pub fn mean(readings: impl Iterator<Item = Reading>, stretch: (i64, i64)) -> Option<f64> {
    let (mut sum, mut time) = (0.0, 0.0);
    for reading in readings {
        sum += reading.value * reading.weight(stretch);
        time += reading.weight(stretch);
    }
    (time > 0.0).then(|| sum / time)
}
