//! The latest work of each GPU, and the last few seconds of it.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::names;
use warplight_core::tables::labels::{Direction, MEMSET};
use warplight_log::Record;
use warplight_log::records::{self as log, Body, Work};

use super::{Facts, GpuNow, RECENT_NS, Timeline, WorkNow};

/// What is kept reaches this much further back than is shown, since deliveries come in no strict order.
const SLACK_NS: i64 = 5_000_000_000;

#[derive(Default)]
pub struct Recent {
    streams: HashMap<u32, Definitions>,
    devices: BTreeMap<u32, Device>,
}

#[derive(Default)]
struct Definitions {
    names: HashMap<u32, Rc<[u8]>>,
    shapes: HashMap<u32, log::KernelShape>,
}

#[derive(Default)]
struct Device {
    latest: Option<(Work, What)>,
    /// Starts and ends on CUPTI's clock.
    spans: Vec<(i64, i64)>,
    /// How many spans there were after the last weeding.
    weeded: usize,
}

enum What {
    Kernel(Option<Rc<[u8]>>),
    Copy(u32),
    Memset,
    Graph,
}

pub fn is_work(record: Record<'_>) -> bool {
    [log::Kernel::KIND, log::Memcpy::KIND, log::Memset::KIND, log::Graph::KIND].contains(&record.kind)
}

impl Recent {
    pub fn know_names(&mut self, facts: &Facts) {
        for (stream, id, name) in facts.lasting_names::<log::KernelName>() {
            self.streams.entry(stream).or_default().names.insert(id, name.into());
        }
    }

    pub fn take<'a>(&mut self, stream: u32, records: impl Iterator<Item = Record<'a>>) {
        let known = self.streams.entry(stream).or_default();
        let mut add = |work: Work, what: &dyn Fn() -> What| {
            if work.start != 0 && work.end >= work.start {
                self.devices.entry(work.device).or_default().add(work, what);
            }
        };
        for record in records {
            if let Some((kernel, _)) = record.get::<log::Kernel>() {
                if let Some(shape) = known.shapes.get(&record.aux) {
                    add(kernel.work(shape), &|| What::Kernel(known.names.get(&shape.name).cloned()));
                }
            } else if let Some((copy, _)) = record.get::<log::Memcpy>() {
                add(copy.work, &|| What::Copy(copy.copy_kind));
            } else if let Some((set, _)) = record.get::<log::Memset>() {
                add(set.work, &|| What::Memset);
            } else if let Some((log::Graph { work }, _)) = record.get() {
                add(work, &|| What::Graph);
            } else if let Some((shape, _)) = record.get() {
                known.shapes.insert(record.aux, shape);
            } else if let Some((_, name)) = record.get::<log::KernelName>() {
                known.names.insert(record.aux, name.into());
            }
        }
    }

    /// `known` is the stretch of the timeline in which no work is missing from the log.
    pub fn summarise(
        &mut self,
        facts: &Facts,
        timeline: &Timeline,
        known: (i64, i64),
        stepped: i64,
    ) -> Vec<GpuNow> {
        let (from, until) = (known.0.max(known.1 - RECENT_NS).min(known.1), known.1);
        let time = |time| timeline.cupti(time, i64::MAX);
        let summary = |(&device, found): (&u32, &mut Device)| {
            found.spans.sort_unstable();
            let (mut busy_ns, mut reached) = (0, from);
            for &(start, end) in &found.spans {
                let (start, end) = (time(start).max(reached), time(end).min(until));
                busy_ns += end.saturating_sub(start).max(0);
                reached = reached.max(end);
            }
            let (work, what) = found.latest.as_ref()?;
            let name = match what {
                What::Kernel(name) => {
                    names::demangle(&String::from_utf8_lossy(name.as_deref().unwrap_or_default()))
                }
                What::Copy(kind) => Direction::from_code(*kind).operation(),
                What::Memset => MEMSET.into(),
                What::Graph => format!("Graph {}", work.graph),
            };
            let [start_ns, end_ns] = [work.start, work.end].map(|at| time(at).saturating_add(stepped));
            Some(GpuNow {
                device,
                name: facts.devices.get(&device).map(|device| device.name.clone()),
                uuid: facts.devices.get(&device).map(|device| device.uuid.clone()),
                latest: WorkNow { name, stream: work.stream, start_ns, end_ns },
                span_ns: until - from,
                busy_ns,
            })
        };
        self.devices.iter_mut().filter_map(summary).collect()
    }
}

impl Device {
    #[inline]
    fn add(&mut self, work: Work, what: &dyn Fn() -> What) {
        if self.latest.as_ref().is_none_or(|(latest, _)| latest.end < work.end) {
            self.latest = Some((work, what()));
        }
        self.spans.push((work.start, work.end));
        if self.spans.len() > 2 * self.weeded + 1024 {
            self.spans.retain(|(_, end)| *end > work.end.saturating_sub(RECENT_NS + SLACK_NS));
            self.weeded = self.spans.len();
        }
    }
}
