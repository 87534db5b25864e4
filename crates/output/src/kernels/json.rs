//! All that `warplight kernels` knows, as JSON with a line for each kernel and launch.

use std::collections::HashSet;
use std::io::{self, Write};

use serde::Serialize;
use warplight_analysis::kernels::{Group, Launch, Launches, Verdict, groups};
use warplight_counters::Request;

use super::capability;
use crate::json::{Object, compact};

pub const BEGINNING: &str = "{\"kernels\": ";

pub fn write(launches: &Launches<'_>, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    array(BEGINNING, groups(&launches.selected).iter().map(KernelJson::new), out)?;
    let each = launches.selected.iter().enumerate().map(|(id, launch)| LaunchJson::new(id, launch, request));
    array(", \"launches\": ", each, out)?;
    let skipped =
        launches.skipped.iter().map(|((reason, name), &launches)| Skipped { reason, name, launches });
    array(", \"skipped\": ", skipped, out)?;
    writeln!(out, "}}")
}

/// Each item is made as it is written, since there may be millions.
fn array(before: &str, items: impl Iterator<Item = impl Serialize>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{before}[")?;
    for (index, item) in items.enumerate() {
        write!(out, "{}\n  {}", if index > 0 { "," } else { "" }, compact(&item))?;
    }
    write!(out, "\n]")
}

#[derive(Serialize)]
struct KernelJson<'a> {
    name: &'a str,
    grid: [u32; 3],
    block: [u32; 3],
    source: &'a str,
    launches: u64,
    total_ns: i64,
    median_launch: usize,
    verdicts: Vec<Verdict>,
}

impl<'a> KernelJson<'a> {
    fn new(group: &Group<'a>) -> Self {
        let typical = group.typical;
        Self {
            name: &typical.name,
            grid: typical.grid(),
            block: typical.block(),
            source: typical.outcome,
            launches: group.launches,
            total_ns: group.total_ns.clamp(0, i64::MAX.into()) as i64,
            median_launch: group.typical_id,
            verdicts: typical.verdicts(),
        }
    }
}

#[derive(Serialize)]
struct LaunchJson<'a> {
    id: usize,
    name: &'a str,
    mangled_name: &'a str,
    source: &'a str,
    pid: u32,
    host: &'a str,
    rank: Option<u32>,
    device: u32,
    compute_capability: Option<String>,
    context: u32,
    stream: u32,
    grid: [u32; 3],
    block: [u32; 3],
    duration_ns: Option<i64>,
    passes: u32,
    occupancy_limiter: Option<&'static str>,
    verdicts: Vec<Verdict>,
    metrics: Object<&'a str, Metric>,
}

#[derive(Serialize)]
struct Metric {
    value: Option<f64>,
    unit: String,
}

impl<'a> LaunchJson<'a> {
    fn new(id: usize, launch: &'a Launch<'_>, request: &'a Request) -> Self {
        // A metric can be in two sections, and a key may come only once.
        let mut names = HashSet::new();
        let readings =
            launch.readings(request, true).into_iter().filter(|reading| names.insert(reading.name));
        Self {
            id,
            name: &launch.name,
            mangled_name: &launch.mangled_name,
            source: launch.outcome,
            pid: launch.process.pid,
            host: &launch.process.host,
            rank: launch.process.rank,
            device: launch.row.device,
            compute_capability: capability(launch),
            context: launch.row.context,
            stream: launch.row.stream,
            grid: launch.grid(),
            block: launch.block(),
            duration_ns: launch.duration_ns,
            passes: launch.row.passes,
            occupancy_limiter: launch.occupancy().map(|occupancy| occupancy.limiter.label()),
            verdicts: launch.verdicts(),
            metrics: readings.map(|it| (it.name, Metric { value: it.value, unit: it.unit })).collect(),
        }
    }
}

#[derive(Serialize)]
struct Skipped<'a> {
    reason: &'a str,
    name: &'a str,
    launches: u64,
}
