//! Which GPUs a running process uses, and the latest metrics of each.

use std::collections::BTreeMap;
use std::io;

use warplight_core::metrics::Metric;
use warplight_core::tables::{GpuMetric, Row, Texts, encoding};
use warplight_log::records::{REAL_TIME, TableRow};
use warplight_log::{Chunk, LogReader};

use super::{Facts, holds_facts};
use crate::Device;

/// A sample of all of a host's GPUs lies within this many chunks.
const LAST_CHUNKS: usize = 2;

#[derive(Clone, Default)]
pub struct SampledMetrics {
    pub uuid: String,
    pub sampled_ns: i64,
    pub values: BTreeMap<Metric, f64>,
}

fn facts(reader: &mut LogReader, chunks: &[Chunk]) -> io::Result<Facts> {
    let (mut facts, mut buffer) = (Facts::default(), Vec::new());
    for &chunk in chunks {
        if holds_facts(reader, &chunk) {
            reader.read(chunk, &mut buffer)?.for_each(|record| facts.take(record));
        }
    }
    Ok(facts)
}

/// Those on which a process has had a context.
pub fn gpus_in_use(reader: &mut LogReader) -> io::Result<Vec<Device>> {
    let chunks = reader.index()?;
    let Facts { devices, context_devices, .. } = facts(reader, &chunks)?;
    Ok(devices
        .into_values()
        .filter(|device| context_devices.values().any(|&used| used == device.id))
        .collect())
}

/// From a sampler's log.
pub fn latest_metrics(reader: &mut LogReader) -> io::Result<Vec<SampledMetrics>> {
    let chunks = reader.index()?;
    let of_rows: Vec<Chunk> = chunks.iter().copied().filter(|chunk| !holds_facts(reader, chunk)).collect();
    let (mut latest, mut buffer) = (BTreeMap::<u32, SampledMetrics>::new(), Vec::new());
    for &chunk in &of_rows[of_rows.len().saturating_sub(LAST_CHUNKS)..] {
        for record in
            reader.read(chunk, &mut buffer)?.filter(|it| it.aux == GpuMetric::TABLE.number | REAL_TIME)
        {
            let Some((TableRow { end, .. }, cells)) = record.get() else { continue };
            let mut texts = Texts::default();
            let row: GpuMetric = encoding::decode_with_texts(cells, |text| texts.add(text));
            let gpu = latest.entry(row.gpu).or_default();
            gpu.sampled_ns = end;
            gpu.values.extend(Metric::named(&texts[row.name]).map(|metric| (metric, row.value)));
        }
    }
    if latest.is_empty() {
        return Ok(Vec::new());
    }
    let devices = facts(reader, &chunks)?.devices;
    let named = |(gpu, found): (u32, SampledMetrics)| {
        Some(SampledMetrics { uuid: devices.get(&gpu)?.uuid.clone(), ..found })
    };
    Ok(latest.into_iter().filter_map(named).collect())
}
