//! A GPU's memory and health, as the detectors need them and as the few figures that are kept.

use std::collections::BTreeMap;

use warplight_core::metrics::Metric;
use warplight_core::text::{bytes, scaled};
use warplight_report::{Process, Report, Result};

use super::model::StepTimes;
use crate::curve::{self, Point};
use crate::health::Health;
use crate::memory::{self, Failure, Levels, Peak};

/// The memory is that of the process which launched most of the GPU's work.
pub struct Readings<'a> {
    pub report: &'a Report,
    pub process: &'a Process,
    pub device: u32,
    pub levels: Levels,
    pub failures: Vec<Failure>,
    pub health: Health,
}

#[derive(Default)]
pub struct Condition {
    pub peak: Option<Peak>,
    /// These are means over the steady state, where that lasts a second or more.
    pub watts: Option<f64>,
    pub joules_per_step: Option<f64>,
    pub sm_clock_mhz: Option<f64>,
    /// What held its clocks down for longest.
    pub throttled_by: Option<&'static str>,
    pub curves: BTreeMap<Metric, Vec<Point>>,
}

impl<'a> Readings<'a> {
    pub fn of(report: &'a Report, process: &'a Process, device: u32) -> Result<Self> {
        let mut levels = Levels::of(report, process)?;
        let mut failures = memory::failures(report, process, &levels)?;
        failures.retain(|failure| failure.device == device);
        let (levels, health) =
            (levels.remove(&device).unwrap_or_default(), Health::of(report, process, device)?);
        Ok(Self { report, process, device, levels, failures, health })
    }

    pub fn condition(&self, span: (i64, i64), window: (i64, i64), steps: Option<&StepTimes>) -> Condition {
        let health = &self.health;
        let watts = if health.covers(Metric::Power, window) { health.watts(window) } else { None };
        let has_clock = health.covers(Metric::SmClock, window);
        let mut curves = BTreeMap::new();
        for (&metric, readings) in &health.0 {
            let inside = readings.iter().filter(|it| it.weight(span) > 0.0);
            curves.insert(
                metric,
                curve::thinned(inside.map(|it| (it.start.max(span.0), it.end.min(span.1), it.value)), span),
            );
        }
        if !self.levels.all.is_empty() {
            curves.insert(Metric::Allocated, self.levels.curve(span));
        }
        curves.retain(|_, points| !points.is_empty());
        Condition {
            peak: self.levels.peak(self.report, self.process),
            watts,
            joules_per_step: watts.zip(steps).map(|(watts, steps)| watts * steps.mean.value / 1e9),
            sm_clock_mhz: if has_clock { health.mean(Metric::SmClock, window) } else { None },
            throttled_by: health.throttling(window).first().map(|(_, reason, _)| *reason),
            curves,
        }
    }
}

impl Condition {
    /// Such as `Memory peaks at 1.20 GB. It draws 412 W, or 20.6 J a step.`
    pub fn in_words(&self) -> Option<String> {
        let mut sentences = Vec::new();
        if let Some(peak) = self.peak.filter(|peak| peak.bytes > 0) {
            let reserved = peak
                .reserved
                .map(|size| format!(", with {} reserved", bytes(size as f64)))
                .unwrap_or_default();
            let least = if peak.may_lack_earlier { " or more" } else { "" };
            sentences.push(format!("Memory peaks at {}{least}{reserved}.", bytes(peak.bytes as f64)));
        }
        if let Some(watts) = self.watts {
            let energy =
                self.joules_per_step.map(|joules| format!(", or {} a step", joules_in_words(joules)));
            sentences.push(format!("The GPU draws {watts:.0} W{}.", energy.unwrap_or_default()));
        }
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }
}

pub fn joules_in_words(joules: f64) -> String {
    scaled(joules, &[(1e3, "kJ"), (1.0, "J"), (1e-3, "mJ")]).unwrap_or_else(|| format!("{joules:.6} J"))
}
