//! Reading one GPU's metrics. Each has a list of sources, best first. One that fails or proves slow makes way for the next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::*;
use nvml_wrapper::{Device, GpmSample, Nvml};
use warplight_core::metrics::Metric;

use super::raw;

/// A call that takes this long may hold the driver's lock against the program.
const SLOW: Duration = Duration::from_millis(20);
/// A source is dropped when it has been slow or has failed this many times in a row.
const MAX_FAULTS: u32 = 3;
/// NVML gives no activity for two samples that are closer than a tenth of a second.
const MIN_ACTIVITY_GAP: Duration = Duration::from_millis(110);
const MIB_IN_MB: f64 = 1.048_576;

type Outcome = Result<(), NvmlError>;
type Source = fn(&mut Reader<'_>) -> Outcome;

const SOURCES: [&[Source]; 12] = [
    &[instant_power, |it| it.put(Metric::Power, f64::from(it.gpu.power_usage()?) / 1e3)],
    &[|it| it.put(Metric::PowerLimit, f64::from(it.gpu.enforced_power_limit()?) / 1e3)],
    &[energy],
    &[|it| it.put(Metric::Temperature, it.gpu.temperature(TemperatureSensor::Gpu)?.into())],
    &[|it| it.put(Metric::SmClock, it.gpu.clock_info(Clock::SM)?.into())],
    &[|it| it.put(Metric::SmClockMax, it.gpu.max_clock_info(Clock::SM)?.into())],
    &[|it| it.put(Metric::MemoryClock, it.gpu.clock_info(Clock::Memory)?.into())],
    &[throttle_reasons],
    &[|it| it.put(Metric::Utilization, it.gpu.utilization_rates()?.gpu.into())],
    &[memory],
    &[activity, pcie_counters],
    &[nvlink_counters],
];

const ACTIVITY: [(GpmMetricId, Metric, f64); 6] = [
    (GpmMetricId::SmUtil, Metric::SmActive, 1.0),
    (GpmMetricId::SmOccupancy, Metric::SmOccupancy, 1.0),
    (GpmMetricId::AnyTensorUtil, Metric::TensorActive, 1.0),
    (GpmMetricId::DramBwUtil, Metric::DramActive, 1.0),
    (GpmMetricId::PcieTxPerSec, Metric::PcieTx, MIB_IN_MB),
    (GpmMetricId::PcieRxPerSec, Metric::PcieRx, MIB_IN_MB),
];

pub struct Gpu<'a> {
    reader: Reader<'a>,
    /// For each list, the sources that are left, and the first one's faults in a row.
    sources: [(&'static [Source], u32); SOURCES.len()],
}

struct Reader<'a> {
    gpu: Device<'a>,
    /// Set if the job has only this MIG instance of the GPU.
    instance: Option<Device<'a>>,
    values: Vec<(Metric, f64)>,
    first_energy: Option<u64>,
    counts: BTreeMap<Metric, (Instant, f64)>,
    activity: Option<(Instant, GpmSample<'a>)>,
}

impl<'a> Gpu<'a> {
    /// `uuid` is CUDA's, which begins with `GPU-` for a MIG instance too.
    pub fn find(nvml: &'a Nvml, uuid: &str) -> Result<Self, NvmlError> {
        let (gpu, instance) = match nvml.device_by_uuid(uuid) {
            Ok(gpu) => (gpu, None),
            Err(error) => {
                let instance = nvml.device_by_uuid(uuid.replacen("GPU-", "MIG-", 1)).map_err(|_| error)?;
                (instance.mig_parent_device()?, Some(instance))
            }
        };
        let reader = Reader {
            gpu,
            instance,
            values: Vec::new(),
            first_energy: None,
            counts: BTreeMap::new(),
            activity: None,
        };
        Ok(Self { reader, sources: SOURCES.map(|list| (list, 0)) })
    }

    pub fn sample(&mut self) -> Vec<(Metric, f64)> {
        for (sources, faults) in &mut self.sources {
            while let [source, rest @ ..] = *sources {
                let began = Instant::now();
                *faults = match source(&mut self.reader) {
                    Ok(()) if began.elapsed() < SLOW => 0,
                    Err(
                        NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FailedToLoadSymbol(_),
                    ) => MAX_FAULTS,
                    _ => *faults + 1,
                };
                if *faults < MAX_FAULTS {
                    break;
                }
                *sources = rest;
                *faults = 0;
            }
        }
        std::mem::take(&mut self.reader.values)
    }
}

impl Reader<'_> {
    fn put(&mut self, metric: Metric, value: f64) -> Outcome {
        if value.is_finite() && self.values.iter().all(|(known, _)| *known != metric) {
            self.values.push((metric, value));
        }
        Ok(())
    }

    fn field(&self, id: u32) -> Result<f64, NvmlError> {
        let sample = self.gpu.field_values_for(&[FieldId(id)])?.pop().ok_or(NvmlError::Unknown)??;
        sample.value.map(number)
    }

    /// Puts the rate of a count whose unit is `bytes`. One of 32 bits may have wrapped.
    fn put_rate(&mut self, metric: Metric, count: f64, bytes: f64) -> Outcome {
        let Some((then, before)) = self.counts.insert(metric, (Instant::now(), count)) else { return Ok(()) };
        let more = if count < before { count + 2_f64.powi(32) - before } else { count - before };
        if more < 0.0 { Ok(()) } else { self.put(metric, more * bytes / 1e6 / then.elapsed().as_secs_f64()) }
    }
}

fn number(value: SampleValue) -> f64 {
    match value {
        SampleValue::F64(number) => number,
        SampleValue::U32(number) => number.into(),
        SampleValue::U64(number) => number as f64,
        SampleValue::I64(number) => number as f64,
    }
}

/// On most cards the plain call gives the mean of the last second.
fn instant_power(it: &mut Reader<'_>) -> Outcome {
    it.put(Metric::Power, it.field(NVML_FI_DEV_POWER_INSTANT)? / 1e3)
}

fn energy(it: &mut Reader<'_>) -> Outcome {
    let millijoules = it.gpu.total_energy_consumption()?;
    let first = *it.first_energy.get_or_insert(millijoules);
    it.put(Metric::Energy, millijoules.saturating_sub(first) as f64 / 1e3)
}

fn throttle_reasons(it: &mut Reader<'_>) -> Outcome {
    let reasons = it.gpu.current_throttle_reasons()?;
    let is_hot =
        reasons.intersects(ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN);
    let is_braked = reasons.contains(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);
    let all = [
        (Metric::PowerCap, reasons.contains(ThrottleReasons::SW_POWER_CAP)),
        (Metric::Thermal, is_hot),
        (Metric::PowerBrake, is_braked),
        // The hardware sets this along with either of those.
        (Metric::Hardware, reasons.contains(ThrottleReasons::HW_SLOWDOWN) && !is_hot && !is_braked),
    ];
    all.into_iter().try_for_each(|(metric, holds)| it.put(metric, if holds { 100.0 } else { 0.0 }))
}

fn memory(it: &mut Reader<'_>) -> Outcome {
    let own = it.instance.as_ref().unwrap_or(&it.gpu);
    let used = match own.memory_info() {
        Err(NvmlError::FailedToLoadSymbol(_)) => raw::memory_used(own),
        outcome => outcome.map(|memory| memory.used),
    };
    match used {
        // A GPU with no memory of its own uses the host's.
        Err(NvmlError::NotSupported) => {
            it.put(Metric::HostAvailable, host_available_mb().ok_or(NvmlError::NotSupported)?)
        }
        used => it.put(Metric::MemoryUsed, used? as f64 / 1e6),
    }
}

fn host_available_mb() -> Option<f64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes: f64 = text.split_once("MemAvailable:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

fn activity(it: &mut Reader<'_>) -> Outcome {
    match &it.activity {
        // The whole GPU's activity would pass for the instance's.
        None if it.instance.is_some() || !it.gpu.gpm_support()? => return Err(NvmlError::NotSupported),
        Some((then, _)) if then.elapsed() < MIN_ACTIVITY_GAP => return Ok(()),
        _ => {}
    }
    let sample = it.gpu.gpm_sample()?;
    if let Some((_, before)) = it.activity.take() {
        let results = gpm_metrics_get(it.gpu.nvml(), &before, &sample, &ACTIVITY.map(|(id, ..)| id));
        it.activity = Some((Instant::now(), sample));
        for (result, (_, metric, scale)) in results?.into_iter().zip(ACTIVITY) {
            it.put(metric, result.map_or(f64::NAN, |found| found.value * scale))?;
        }
    } else {
        it.activity = Some((Instant::now(), sample));
    }
    Ok(())
}

fn pcie_counters(it: &mut Reader<'_>) -> Outcome {
    it.put_rate(Metric::PcieTx, it.field(NVML_FI_DEV_PCIE_COUNT_TX_BYTES)?, 1.0)?;
    it.put_rate(Metric::PcieRx, it.field(NVML_FI_DEV_PCIE_COUNT_RX_BYTES)?, 1.0)
}

fn nvlink_counters(it: &mut Reader<'_>) -> Outcome {
    it.put_rate(
        Metric::NvlinkTx,
        number(raw::of_all_links(&it.gpu, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX)?),
        1024.0,
    )?;
    it.put_rate(
        Metric::NvlinkRx,
        number(raw::of_all_links(&it.gpu, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX)?),
        1024.0,
    )
}
