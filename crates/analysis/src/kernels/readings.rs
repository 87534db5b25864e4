//! A launch as named figures: its counters, what follows from its shape, and what follows from both.

use std::cell::LazyCell;

use warplight_core::tables::roofline;
use warplight_core::text::{duration, with_commas};
use warplight_counters::sets::{self, COMPUTED, DERIVED, SECTIONS, Section};
use warplight_counters::{Request, outcome};

use super::Launch;
use crate::occupancy::Limiter;

/// Scripts look for metrics that they named under this heading.
const NAMED: &str = "Command line profiler metrics";
const TRACE: &str = "Trace (not counters)";
const TRACED_DURATION: &str = "trace__duration";

pub struct Reading<'a> {
    pub section: &'a str,
    pub label: &'a str,
    /// CUPTI's name, or one that starts with `launch__`, `derived__` or `trace__`.
    pub name: &'a str,
    pub unit: String,
    /// `None` for a metric that is absent.
    pub value: Option<f64>,
}

/// A launch's arithmetic, and how it stands to its traffic.
#[derive(Clone)]
pub struct Arithmetic {
    pub operations: f64,
    /// The kind that did most of them, such as `FP32`, with its share of that kind's peak in percent.
    pub kind: String,
    pub of_peak: Option<f64>,
    /// Operations for each byte of DRAM traffic.
    pub intensity: Option<f64>,
}

impl Launch<'_> {
    /// Those that the request asks for or, if it names none, all that there are. With `inputs`, also
    /// the metrics that only go into other figures.
    pub fn readings<'a>(&'a self, request: &'a Request, inputs: bool) -> Vec<Reading<'a>> {
        let everything = request.sections.is_empty() && request.metrics.is_empty();
        let mut readings = Vec::new();
        if self.outcome == outcome::TRACED {
            let value = self.duration_ns.map(|duration| duration as f64);
            readings.push(Reading {
                section: TRACE,
                label: "Duration",
                name: TRACED_DURATION,
                unit: "ns".into(),
                value,
            });
        }
        let mut shown: Vec<&str> = Vec::new();
        for section in SECTIONS {
            // Without counters, the launch's shape is all that there is to show.
            if everything || request.sections.contains(&section) || self.outcome != outcome::COUNTED {
                self.add_computed(section, &mut readings, inputs);
            }
            // Of a section that was asked for, one pass may have given only a part.
            let is_asked_for = request.sections.contains(&section) && self.outcome == outcome::COUNTED;
            if is_asked_for || everything && self.has(section) {
                for (metric, found) in
                    section.metrics.iter().filter_map(|it| Some((it, self.find(it.names)?)))
                {
                    if !metric.label.is_empty() || inputs && !shown.contains(&&*found.metric) {
                        let label = if metric.label.is_empty() { &*found.metric } else { metric.label };
                        let (name, unit, value) = (&*found.metric, short(&found.unit), found.value);
                        // CUPTI calls a stall's unit an instruction, but it is cycles for each one issued.
                        let unit = if section.id == "stalls" { "cycle".into() } else { unit };
                        readings.push(Reading { section: section.title, label, name, unit, value });
                    }
                    shown.push(&found.metric);
                }
                if self.has(section) {
                    self.add_derived(section, &mut readings);
                }
            }
        }
        let left_over =
            self.metrics.iter().map(|it| &*it.metric).filter(|it| everything && !shown.contains(it));
        for name in request.metrics.iter().map(String::as_str).chain(left_over) {
            let (unit, value) = match (self.find(name), sets::computed(name)) {
                (Some(found), _) => (short(&found.unit), found.value),
                (None, Some(computed)) => (
                    short(computed.unit),
                    self.computed(name).or_else(|| self.derived(name, || self.arithmetic())),
                ),
                (None, None) if name == TRACED_DURATION && self.outcome == outcome::TRACED => continue,
                (None, None) => (String::new(), None),
            };
            readings.push(Reading { section: NAMED, label: name, name, unit, value });
        }
        readings
    }

    /// Whether the section was collected, even if the chip lacks some of it.
    pub fn has(&self, section: &Section) -> bool {
        section.metrics.iter().all(|metric| self.find(metric.names).is_some())
    }

    fn add_computed(&self, section: &'static Section, readings: &mut Vec<Reading<'_>>, inputs: bool) {
        for computed in
            COMPUTED.iter().filter(|it| it.section == section.id && (inputs || !it.label.is_empty()))
        {
            let (label, name) =
                (if computed.label.is_empty() { computed.name } else { computed.label }, computed.name);
            let (unit, value) = (short(computed.unit), self.computed(name));
            readings.push(Reading { section: section.title, label, name, unit, value });
        }
    }

    fn computed(&self, name: &str) -> Option<f64> {
        let (row, shape) = (&self.row, self.shape());
        let limit = |limiter: Limiter| {
            Some(self.occupancy()?.limits[limiter as usize]).filter(|&limit| limit != u32::MAX)
        };
        let whole = match name.strip_prefix("launch__")? {
            "grid_size" => return Some(shape.blocks as f64),
            "block_size" => return Some(shape.threads_per_block as f64),
            "thread_count" => return Some(shape.blocks as f64 * shape.threads_per_block as f64),
            "waves_per_multiprocessor" => return Some(self.occupancy()?.waves),
            "theoretical_occupancy" => return Some(self.occupancy()?.percent),
            "registers_per_thread" => row.registers?,
            "shared_mem_per_block_static" => row.static_shared_bytes?,
            "shared_mem_per_block_dynamic" => row.dynamic_shared_bytes,
            "local_mem_per_thread" => row.local_bytes_per_thread?,
            "sm_count" => self.device()?.sms,
            "grid_dim_x" => row.grid_x,
            "grid_dim_y" => row.grid_y,
            "grid_dim_z" => row.grid_z,
            "block_dim_x" => row.block_x,
            "block_dim_y" => row.block_y,
            "block_dim_z" => row.block_z,
            "occupancy_limit_warps" => limit(Limiter::Warps)?,
            "occupancy_limit_registers" => limit(Limiter::Registers)?,
            "occupancy_limit_shared_mem" => limit(Limiter::SharedMemory)?,
            "occupancy_limit_blocks" => limit(Limiter::Blocks)?,
            _ => return None,
        };
        Some(whole.into())
    }

    fn add_derived(&self, section: &'static Section, readings: &mut Vec<Reading<'_>>) {
        let arithmetic = LazyCell::new(|| self.arithmetic());
        for derived in DERIVED.iter().filter(|it| it.section == section.id) {
            let (label, name, unit) = (derived.label, derived.name, short(derived.unit));
            let value = self.derived(name, || arithmetic.clone());
            readings.push(Reading { section: section.title, label, name, unit, value });
        }
    }

    fn derived(&self, name: &str, arithmetic: impl Fn() -> Option<Arithmetic>) -> Option<f64> {
        match name.strip_prefix("derived__")? {
            "dram_bandwidth" => self.dram_bandwidth(),
            "sectors_per_global_load" => self.ratio(sets::LOAD_SECTORS, sets::LOAD_REQUESTS),
            "sectors_per_global_store" => self.ratio(sets::STORE_SECTORS, sets::STORE_REQUESTS),
            "flops" => Some(arithmetic()?.operations),
            "flops_per_second" => self.per_second(Some(arithmetic()?.operations)),
            "flops_of_peak" => arithmetic()?.of_peak,
            "arithmetic_intensity" => arithmetic()?.intensity,
            _ => None,
        }
    }

    pub(super) fn ratio(&self, above: &str, below: &str) -> Option<f64> {
        Some(self.value(above)? / self.value(below)?).filter(|ratio| ratio.is_finite())
    }

    pub fn per_second(&self, amount: Option<f64>) -> Option<f64> {
        Some(amount? * 1e9 / self.value(sets::DURATION)?).filter(|rate| rate.is_finite())
    }

    pub fn dram_bandwidth(&self) -> Option<f64> {
        self.per_second(self.value(sets::DRAM_BYTES))
    }

    /// `None` unless the whole roofline section was collected: a part of it would undercount.
    pub fn arithmetic(&self) -> Option<Arithmetic> {
        let mut kinds: Vec<(roofline::Arithmetic, f64)> = Vec::new();
        for metric in sets::section("roofline")?.metrics {
            let found = self.find(metric.names)?;
            let Some((meaning, count)) = roofline::arithmetic(&found.metric).zip(found.value) else {
                continue;
            };
            let operations = count * meaning.weight;
            match kinds.iter_mut().find(|(known, _)| known.kind == meaning.kind) {
                Some((_, sum)) => *sum += operations,
                None => kinds.push((meaning, operations)),
            }
        }
        let operations: f64 = kinds.iter().map(|(_, sum)| sum).sum();
        let (main, sum) = kinds.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let finite = |ratio: Option<f64>| ratio.filter(|ratio| ratio.is_finite());
        let values = self.metrics.iter().filter_map(|found| Some((&*found.metric, found.value?)));
        let rate_and_peak = self.per_second(Some(sum)).zip(main.peak(values));
        Some(Arithmetic {
            operations,
            of_peak: finite(rate_and_peak.map(|(rate, peak)| 100.0 * rate / peak)),
            intensity: finite(self.value(sets::DRAM_BYTES).map(|bytes| operations / bytes)),
            kind: main.kind,
        })
    }
}

/// CUPTI's units, as scripts expect them.
fn short(unit: &str) -> String {
    let word = |word| match word {
        "percent" => "%",
        "nanosecond" => "ns",
        "instruction" => "inst",
        // Such as gpc_cycle and l2_sector.
        _ => str::rsplit(word, '_').next().unwrap_or(word),
    };
    unit.split('/').map(word).collect::<Vec<_>>().join("/")
}

/// A figure as people read it, and the unit that goes after it.
pub fn scaled(value: f64, unit: &str) -> (String, String) {
    if unit == "ns" {
        let text = duration(value);
        let (number, unit) = text.split_once(' ').unwrap_or_default();
        return (number.into(), unit.into());
    }
    let symbol = match unit {
        "byte" => "B",
        "byte/second" => "B/s",
        "cycle/second" => "Hz",
        "FLOP" => "FLOP",
        "FLOP/second" => "FLOP/s",
        _ => return (plain(value), unit.into()),
    };
    let steps = ((value.abs().max(1.0) * 1.0005).log10() as i32 / 3).min(5);
    let (value, prefix) = (value / 1000_f64.powi(steps), ["", "k", "M", "G", "T", "P"][steps as usize]);
    let places = if steps == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    (format!("{value:.places$}"), format!("{prefix}{symbol}"))
}

/// Such as `2.45 TB/s`.
pub fn amount(value: f64, unit: &str) -> String {
    let (number, unit) = scaled(value, unit);
    format!("{number} {unit}")
}

pub fn plain(value: f64) -> String {
    with_commas(if value.fract() == 0.0 || value.abs() >= 1e4 {
        format!("{value:.0}")
    } else {
        format!("{value:.2}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_as_people_write_them() {
        let figures = [
            (2.4512e12, "byte/second"),
            (999_600.0, "byte"),
            (0.0, "byte"),
            (41_234.0, "ns"),
            (1234.5, "warp"),
        ];
        assert_eq!(
            figures.map(|(value, unit)| amount(value, unit)),
            ["2.45 TB/s", "1.00 MB", "0 B", "41.2 µs", "1,234.50 warp"]
        );
        assert_eq!(
            ["gpc_cycle/second", "percent", "l2_sector", ""].map(short),
            ["cycle/second", "%", "sector", ""]
        );
    }
}
