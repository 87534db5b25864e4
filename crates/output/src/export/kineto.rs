//! Chrome trace JSON with the categories, names and arguments that PyTorch's profiler writes.

use std::fmt::{self, Display};
use std::io::{self, Write};

use foldhash::{HashMap, HashSet};
use serde_json::json;
use warplight_core::tables::labels::{Api, Wait};
use warplight_report::{Device, export_notes};

use super::cells::Value;
use super::events::{Event, Kind, Place, walk};
use super::{Export, Ids, Out, Result, Source, name_of, notes, series};

/// The domains that an import gives to PyTorch's other categories of range.
const OWN_CATEGORIES: [&str; 2] = ["cpu_op", "python_function"];

struct Writer<'a, 'b> {
    out: &'a mut Out<'b>,
    origin_ns: i64,
    separator: &'static str,
    pids: Ids,
    /// A GPU is a process of its own. By the pid of its user and its number.
    gpus: HashMap<(u32, u32), u32>,
    named: HashSet<(u32, i64)>,
}

/// Nanoseconds, shown as microseconds without passing through a float.
struct Micros(i64);

impl Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, size) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(out, "{sign}{}.{:03}", size / 1000, size % 1000)
    }
}

pub fn write(export: &Export<'_>, out: &mut Out<'_>) -> Result<()> {
    write_head(export, &notes::pieces(export)?, out)?;
    let (pids, (gpus, named)) = (export.pids.clone(), Default::default());
    let mut writer = Writer { out, origin_ns: export.origin_ns, separator: "", pids, gpus, named };
    for source in &export.sources {
        writer.metadata("process_name", (source.pid, 0), &source.process.command)?;
    }
    if let Some(first) = export.sources.first() {
        // HolisticTraceAnalysis 0.5 keeps row numbers in the narrowest type that holds the correlation
        // ids, and fails under pandas 3 when they do not fit. One wide id, which means "none", prevents that.
        writer.begin("X", "Recording began", (first.pid, -1), 0)?;
        write!(writer.out, ",\"cat\":\"recording\",\"dur\":0,\"args\":{{\"correlation\":{}}}}}", u32::MAX)?;
    }
    walk(
        export,
        None,
        |domain| !OWN_CATEGORIES.contains(&domain),
        |source, event| Ok(writer.event(source, event)?),
    )?;
    series::walk(export, |source, event| Ok(writer.event(source, event)?))?;
    Ok(out.write_all(b"\n]}\n")?)
}

fn write_head(export: &Export<'_>, notes: &[String], out: &mut Out<'_>) -> io::Result<()> {
    let processes = || export.sources.iter().map(|source| source.process);
    let mut ids = HashSet::default();
    let devices = processes().flat_map(|process| &process.devices).filter(|device| ids.insert(device.id));
    writeln!(out, "{{\n\"schemaVersion\": 1,\n\"displayTimeUnit\": \"ms\",")?;
    writeln!(out, "\"deviceProperties\": {},", json!(devices.map(properties).collect::<Vec<_>>()))?;
    let ranks: HashSet<u32> = processes().filter_map(|process| process.rank).collect();
    if let [rank] = Vec::from_iter(ranks)[..] {
        // HolisticTraceAnalysis finds the rank with a pattern that needs the space.
        writeln!(out, "\"distributedInfo\": {{\"rank\": {rank}}},")?;
    }
    let hosts: HashSet<&String> = processes().map(|process| &process.host).collect();
    if let [host] = Vec::from_iter(hosts)[..] {
        writeln!(out, "\"host_name\": {},", json!(host))?;
    }
    writeln!(out, "\"{}\": {},", export_notes::KEY, json!(notes))?;
    write!(out, "\"baseTimeNanoseconds\": {},\n\"traceEvents\": [", export.origin_ns)
}

fn properties(device: &Device) -> serde_json::Value {
    json!({
        "id": device.id, "name": device.name, "totalGlobalMem": device.memory_bytes,
        "computeMajor": device.compute_capability[0], "computeMinor": device.compute_capability[1],
        "maxThreadsPerBlock": device.threads_per_block,
        "maxThreadsPerMultiprocessor": device.warps_per_sm.saturating_mul(device.warp_size),
        "regsPerBlock": device.registers_per_block, "regsPerMultiprocessor": device.registers_per_sm,
        "sharedMemPerBlock": device.shared_bytes_per_block, "sharedMemPerMultiprocessor": device.shared_bytes_per_sm,
        "warpSize": device.warp_size, "numSms": device.sms,
    })
}

impl Writer<'_, '_> {
    fn event(&mut self, source: &Source<'_>, event: &Event<'_>) -> io::Result<()> {
        let (lane, start_ns) =
            (self.lane(source, event.place)?, event.start_ns.saturating_sub(self.origin_ns));
        if let (Kind::Counter(value), Place::Counter(_, metric)) = (event.kind, event.place) {
            self.begin("C", event.name, lane, start_ns)?;
            return write!(
                self.out,
                ",\"cat\":\"{}\",\"args\":{}}}",
                category(event.kind),
                json!({ metric.unit(): value })
            );
        }
        let (phase, name) = (if event.is_instant() { "i" } else { "X" }, own_name(event));
        self.begin(phase, name.as_deref().unwrap_or(event.name), lane, start_ns)?;
        self.texts(&[",\"cat\":\"", category(event.kind), "\""])?;
        if !event.is_instant() {
            write!(self.out, ",\"dur\":{}", Micros(event.duration_ns))?;
        }
        self.out.write_all(b",\"args\":{")?;
        let implied = matches!(event.kind, Kind::Range(domain) if OWN_CATEGORIES.contains(&domain));
        for (place, (name, value)) in
            event.arguments().filter(|(name, _)| !implied || *name != "nvtx domain").enumerate()
        {
            self.texts(&[if place == 0 { "\"" } else { ",\"" }, name, "\":"])?;
            match value {
                Value::Int(number) => serde_json::to_writer(&mut *self.out, &number),
                Value::Uint(number) => serde_json::to_writer(&mut *self.out, &number),
                Value::Float(number) => serde_json::to_writer(&mut *self.out, &number),
                Value::Json(text) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                    Ok(self.out.write_all(text.as_bytes())?)
                }
                Value::Text(text) | Value::Json(text) => serde_json::to_writer(&mut *self.out, text),
                Value::Dimensions(sizes) => serde_json::to_writer(&mut *self.out, &sizes),
            }?;
        }
        self.out.write_all(b"}}")?;
        let (phase, binding) =
            if let Kind::Call(_) = event.kind { ("s", "") } else { ("f", ",\"bp\":\"e\"") };
        event.arrows.clone().try_for_each(|id| {
            self.begin(phase, "ac2g", lane, start_ns)?;
            write!(self.out, ",\"cat\":\"ac2g\",\"id\":{id}{binding}}}")
        })
    }

    /// The pid and tid of a place, which is named when it is first used.
    fn lane(&mut self, source: &Source<'_>, place: Place) -> io::Result<(u32, i64)> {
        let process = source.process;
        let (pid, id, names) = match place {
            Place::Thread(thread) | Place::Spans(thread) | Place::Samples(thread) => {
                (source.pid, Some(thread), &process.threads)
            }
            Place::Stream(on) | Place::Projected(on) => {
                (self.gpu(source, on.device)?, Some(on.id), &process.streams)
            }
            Place::Syncs(device, stream) => (self.gpu(source, device)?, stream, &process.streams),
            Place::Counter(device, _) => (self.gpu(source, device)?, None, &process.streams),
            Place::Track(_) => (source.pid, None, &process.threads),
        };
        let lane = (pid, id.map_or(-1, i64::from));
        if let Some(id) = id
            && self.named.insert(lane)
        {
            match (pid == source.pid, name_of(names, id)) {
                (true, Some(name)) => self.metadata("thread_name", lane, &format!("thread {id} ({name})"))?,
                (true, None) => {}
                (false, name) => {
                    self.metadata("thread_name", lane, name.unwrap_or(&format!("stream {id}")))?
                }
            }
        }
        Ok(lane)
    }

    fn gpu(&mut self, source: &Source<'_>, device: u32) -> io::Result<u32> {
        if let Some(&pid) = self.gpus.get(&(source.pid, device)) {
            return Ok(pid);
        }
        let pid = *self.gpus.entry((source.pid, device)).or_insert(self.pids.claim(device));
        self.metadata("process_name", (pid, 0), &format!("{} GPU {device}", source.process.command))?;
        Ok(pid)
    }

    /// It is several times quicker than `write!`.
    #[inline]
    fn texts(&mut self, texts: &[&str]) -> io::Result<()> {
        texts.iter().try_for_each(|text| self.out.write_all(text.as_bytes()))
    }

    fn metadata(&mut self, what: &str, lane: (u32, i64), name: &str) -> io::Result<()> {
        self.begin("M", what, lane, 0)?;
        write!(self.out, ",\"args\":{}}}", json!({ "name": name }))
    }

    fn begin(&mut self, phase: &str, name: &str, (pid, tid): (u32, i64), start_ns: i64) -> io::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",");
        self.texts(&[separator, "\n{\"ph\":\"", phase, "\",\"pid\":"])?;
        serde_json::to_writer(&mut *self.out, &pid)?;
        self.texts(&[",\"tid\":"])?;
        serde_json::to_writer(&mut *self.out, &tid)?;
        write!(self.out, ",\"ts\":{},\"name\":", Micros(start_ns))?;
        Ok(serde_json::to_writer(&mut *self.out, name)?)
    }
}

fn category(kind: Kind<'_>) -> &str {
    match kind {
        Kind::Range(domain) | Kind::Mark(domain) if OWN_CATEGORIES.contains(&domain) => domain,
        Kind::Range(_) | Kind::Mark(_) => "user_annotation",
        Kind::Projection => "gpu_user_annotation",
        Kind::Call(Api::Runtime) => "cuda_runtime",
        Kind::Call(Api::Driver) => "cuda_driver",
        Kind::Kernel => "kernel",
        Kind::Memcpy(..) => "gpu_memcpy",
        Kind::Memset(_) => "gpu_memset",
        Kind::Graph => "gpu_graph",
        Kind::Sync => "cuda_sync",
        Kind::Counter(_) => "gpu_metric",
        Kind::Other(_, track) => track.category,
    }
}

/// PyTorch's name for an event, where that is not ours.
fn own_name(event: &Event<'_>) -> Option<String> {
    Some(match event.kind {
        Kind::Memcpy(direction, from, to) => {
            let initials = |words: &str| words.split(' ').map(|word| &word[..1]).collect::<String>();
            let ends = direction.label().split_once("-to-");
            let letters = ends.map(|(from, to)| format!("{}to{}", initials(from), initials(to)));
            format!("Memcpy {} ({} -> {})", letters.as_deref().unwrap_or("Unknown"), from.label(), to.label())
        }
        Kind::Memset(memory) => format!("Memset ({})", memory.label()),
        Kind::Sync if event.name == Wait::StreamWaitEvent.label() => "Stream Wait Event".to_owned(),
        Kind::Sync => event.name.replace(" sync", " Sync"),
        _ => return None,
    })
}
