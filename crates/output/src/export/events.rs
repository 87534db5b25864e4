//! The rows of a process as the events of a timeline: placed, described, and joined by arrows.
//! Arguments have PyTorch's names where it has one.

use std::cmp::Reverse;
use std::ops;

use foldhash::HashMap;
use warplight_analysis::captured;
use warplight_analysis::projection::{Call, Launches, project};
use warplight_core::metrics::Metric;
use warplight_core::tables::labels::{Api, Direction, Launch, Memory, Style};
use warplight_core::tables::{
    Allocation, ApiCall, GpuWork, Graph, Kernel, Mark, Memcpy, Memset, Range, Row, Shape, Stream,
    Synchronization, Text, Texts, Track,
};
use warplight_core::tensors::element_bytes;
use warplight_core::{for_each_table, names};
use warplight_report::collectives::{CollectiveKernel, Details};
use warplight_report::sorter::{Key, Merge, Sorted};
use warplight_report::stacks::{StackId, StackIds, Stacks};

use super::cells::{Argument, Value, own_columns};
use super::{Export, Result, Source, is_spelled_out};

/// Deeper ranges of a capture share a rank.
const MAX_LEVEL: u32 = 1024;

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Kernel,
    Memcpy(Direction, Memory, Memory),
    Memset(Memory),
    Graph,
    Call(Api),
    Sync,
    /// A row of a table that no format has a name of its own for.
    Other(Shape, &'static Track),
    /// These two have their domain.
    Range(&'a str),
    Mark(&'a str),
    Projection,
    /// A new value of its track.
    Counter(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Thread(u32),
    /// The start/end ranges that a thread began.
    Spans(u32),
    /// What the sampler saw of a thread.
    Samples(u32),
    Stream(Stream),
    /// The ranges that launched a stream's work.
    Projected(Stream),
    /// With the device and, if one was waited for, the stream.
    Syncs(u32, Option<u32>),
    /// The track that a table declares.
    Track(&'static Track),
    /// With the device.
    Counter(u32, Metric),
}

pub struct Event<'a> {
    pub kind: Kind<'a>,
    pub place: Place,
    pub name: &'a str,
    pub start_ns: i64,
    pub duration_ns: i64,
    /// Of events whose times are equal, the lowest is outermost.
    pub rank: u32,
    /// A launch has an arrow for each operation, and the operation has the same id.
    pub arrows: ops::Range<u64>,
    pub stack: Option<(&'a Stacks, StackId)>,
    pub arguments: [&'a [Argument<'a>]; 2],
}

impl<'a> Event<'a> {
    pub fn of(
        row: &impl Row,
        kind: Kind<'a>,
        place: Place,
        name: &'a str,
        arguments: [&'a [Argument<'a>]; 2],
    ) -> Self {
        let (start_ns, duration_ns) = (row.start_ns(), row.duration_ns().max(0));
        Self {
            kind,
            place,
            name,
            start_ns,
            duration_ns,
            rank: u32::MAX,
            arrows: 0..0,
            stack: None,
            arguments,
        }
    }

    pub fn arguments(&self) -> impl Iterator<Item = (&'static str, Value<'a>)> {
        self.arguments.into_iter().flatten().filter_map(|&(name, value)| Some((name, value?)))
    }

    pub fn is_instant(&self) -> bool {
        matches!(self.kind, Kind::Mark(_) | Kind::Other(Shape::Instant, _))
    }
}

macro_rules! event {
    ($row:ident, $texts:ident, $kind:expr, $place:expr, $arguments:expr) => {
        Event::of($row, $kind, $place, &$texts[$row.name], $arguments)
    };
}

/// The arguments that ranges and marks share.
macro_rules! annotations {
    ($row:ident, $texts:ident) => {
        &[
            ("nvtx domain", text($texts, $row.domain)),
            ("nvtx category", text($texts, $row.category_name).or(unless_zero($row.category))),
            (
                "payload",
                ($row.payload_int.map(Value::Int))
                    .or($row.payload_uint.map(Value::Uint))
                    .or($row.payload_float.map(Value::Float)),
            ),
        ]
    };
}

fn int(number: impl Into<i64>) -> Option<Value<'static>> {
    Some(Value::Int(number.into()))
}

fn text(texts: &Texts, text: Text) -> Option<Value<'_>> {
    Some(&texts[text]).filter(|text| !text.is_empty()).map(Value::Text)
}

fn json(texts: &Texts, text: Text) -> Option<Value<'_>> {
    Some(&texts[text]).filter(|text| !text.is_empty()).map(Value::Json)
}

fn unless_zero(number: u32) -> Option<Value<'static>> {
    if number == 0 { None } else { int(number) }
}

fn flag(is_set: bool) -> Option<Value<'static>> {
    is_set.then_some(Value::Int(1))
}

/// One process's walk. Calls must come before GPU work: arrows and PyTorch's format both rely on it.
struct Walk<'a, V> {
    export: &'a Export<'a>,
    source: &'a Source<'a>,
    launches: Launches,
    /// For each call, the end of its arrows' ids. Its work takes them from there downwards.
    arrow_ends: Vec<u32>,
    first_arrow: u64,
    /// Set if the format has stacks, with the process's own numbers for them.
    stacks: Option<(&'a Stacks, StackIds)>,
    visit: V,
}

/// Visits every event, one process after another. Ranges of the domains that `projects` accepts come
/// again for each stream that they launched work on.
pub fn walk(
    export: &Export<'_>,
    mut stacks: Option<&mut Stacks>,
    projects: fn(&str) -> bool,
    mut visit: impl FnMut(&Source<'_>, &Event<'_>) -> Result<()>,
) -> Result<()> {
    let mut first_arrow = 1;
    for source in &export.sources {
        let launches = Launches::of(source.report, source.process)?;
        let visit = |event: &Event<'_>| visit(source, event);
        let ids = stacks.as_mut().map(|stacks| stacks.load(source.report, source.process)).transpose()?;
        let stacks = stacks.as_deref().zip(ids);
        let mut walk = Walk { export, source, launches, arrow_ends: Vec::new(), first_arrow, stacks, visit };
        let projections = walk.project()?;
        first_arrow += walk.count_arrows()?;
        walk.ranges(projections.merge([0])?, projects)?;
        walk.captured_ranges()?;
        walk.calls()?;
        walk.gpu_work()?;
        walk.waits_and_allocations()?;
        for_each_table!(Other => {
            if !is_spelled_out::<Other>() && ![Shape::Measurement, Shape::Series].contains(&Other::TABLE.shape) {
                walk.by_shape::<Other>()?;
            }
        });
    }
    Ok(())
}

impl<'a, V: FnMut(&Event<'_>) -> Result<()>> Walk<'a, V> {
    /// Projections, grouped by their range's place in a scan. Its name is met again there, so none is held.
    fn project(&self) -> Result<Sorted> {
        let mut sorter = self.export.sorter()?;
        let mut places = 0..;
        let mut outcome = Ok(());
        let tag = |_: &Texts, _: &Range| places.next().unwrap_or(u32::MAX);
        project(self.source.report, self.source.process, &self.launches, tag, |range| {
            for (stream, extent) in range.streams {
                let duration_ns = Reverse(extent.end_ns.saturating_sub(extent.start_ns).max(0));
                let key = Key { group: range.tag, start_ns: extent.start_ns, duration_ns, rank: 0 };
                let body = [stream.device, stream.id, extent.operations as u32].map(u32::to_le_bytes);
                if outcome.is_ok() {
                    outcome = sorter.push(0, key, body.as_flattened());
                }
            }
        })?;
        Ok(outcome.and_then(|()| sorter.finish())?)
    }

    fn count_arrows(&mut self) -> Result<u64> {
        self.arrow_ends = vec![0; self.launches.calls().len()];
        self.source.report.scan_operations(self.source.process, |operation| {
            if let Some(call) = self.launches.find(operation.correlation, operation.start_ns) {
                self.arrow_ends[call] += 1;
            }
        })?;
        let add_up = |sum, end: &mut u32| {
            *end += sum;
            *end
        };
        Ok(self.arrow_ends.iter_mut().fold(0, add_up).into())
    }

    fn ranges(&mut self, mut projections: Merge<'_>, projects: fn(&str) -> bool) -> Result<()> {
        let mut scanned = 0;
        self.export.each(self.source, |row: &Range, texts| {
            let (domain, nests) = (&texts[row.domain], row.style == Style::PushPop);
            let own = [
                ("nvtx style", (!nests).then(|| Value::Text(row.style.label()))),
                ("end thread", row.end_thread.and_then(int)),
                ("unfinished", flag(row.unfinished)),
                ("cut", flag(row.cut)),
                ("Input Dims", json(texts, row.input_shapes)),
                ("Input type", json(texts, row.input_types)),
                ("Concrete Inputs", json(texts, row.input_values)),
            ];
            let place = if nests { Place::Thread(row.thread) } else { Place::Spans(row.thread) };
            let arguments = [annotations!(row, texts), &own[..]];
            (self.visit)(&Event {
                rank: row.depth,
                ..event!(row, texts, Kind::Range(domain), place, arguments)
            })?;
            while let Some((key, body)) = projections.next_if(|key| key.group == scanned)? {
                let (words, _) = body.as_chunks();
                let [device, id, operations] = [0, 1, 2].map(|place| u32::from_le_bytes(words[place]));
                if projects(domain) {
                    (self.visit)(&Event {
                        kind: Kind::Projection,
                        place: Place::Projected(Stream { device, id }),
                        name: &texts[row.name],
                        start_ns: key.start_ns,
                        duration_ns: key.duration_ns.0,
                        // Ranges often launch the very same work, and the longer belongs on top.
                        rank: !(row.duration_ns as f32).to_bits(),
                        arrows: 0..0,
                        stack: None,
                        arguments: [arguments[0], &[("operations", int(operations))]],
                    })?;
                }
            }
            scanned += 1;
            Ok(())
        })?;
        self.export.each(self.source, |row: &Mark, texts| {
            let (kind, place) = (Kind::Mark(&texts[row.domain]), Place::Thread(row.thread));
            (self.visit)(&event!(row, texts, kind, place, [annotations!(row, texts), &[]]))
        })
    }

    /// The ranges of graphs' captures, on the streams of each launch.
    fn captured_ranges(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        captured::each_range(self.source.report, self.source.process, &self.launches, |range| {
            for (&stream, extent) in &range.streams {
                let domain = (!range.domain.is_empty()).then_some(Value::Text(range.domain));
                let event = Event {
                    kind: Kind::Projection,
                    place: Place::Projected(stream),
                    name: range.name,
                    start_ns: extent.start_ns,
                    duration_ns: extent.end_ns.saturating_sub(extent.start_ns).max(0),
                    // It lies inside any range that launched the same work.
                    rank: u32::MAX - MAX_LEVEL + range.level.min(MAX_LEVEL),
                    arrows: 0..0,
                    stack: None,
                    arguments: [
                        &[("nvtx domain", domain), ("operations", Some(Value::Uint(extent.operations)))],
                        &[],
                    ],
                };
                if outcome.is_ok() {
                    outcome = (self.visit)(&event);
                }
            }
        })?;
        outcome
    }

    fn stack(&self, id: Option<u32>) -> Option<(&'a Stacks, StackId)> {
        self.stacks.as_ref().map(|(stacks, ids)| (*stacks, ids.get(id)))
    }

    fn calls(&mut self) -> Result<()> {
        // A call inside another can have the same times, and only one of them is the launch.
        let mut met = vec![false; self.arrow_ends.len()];
        self.export.each(self.source, |row: &ApiCall, texts| {
            let outermost = self.launches.find(row.correlation, row.start_ns);
            let launch = outermost.filter(|&call| {
                self.launches.calls()[call]
                    == Call {
                        stack: row.stack,
                        ..Call::new(row.start_ns, row.duration_ns, row.thread, row.correlation)
                    }
                    && !std::mem::replace(&mut met[call], true)
            });
            let end = |call: Option<usize>| {
                self.first_arrow + call.map_or(0, |call| u64::from(self.arrow_ends[call]))
            };
            let arrows = launch.map_or(0..0, |call| end(call.checked_sub(1))..end(Some(call)));
            // Tools that join on the id expect one call to have it, and would count a launch twice.
            let id_name = if launch == outermost { "correlation" } else { "outer correlation" };
            let own = [
                (id_name, int(row.correlation)),
                ("result", unless_zero(row.result)),
                // An import must not merge `cudaMalloc_v3020` with a twin of it named `cudaMalloc`.
                ("keeps suffix", flag(names::api_call(&texts[row.name]) != &texts[row.name])),
            ];
            let event = event!(row, texts, Kind::Call(row.api), Place::Thread(row.thread), [&own, &[]]);
            let stack = self.stack(row.stack);
            (self.visit)(&Event {
                arrows,
                stack,
                rank: u32::MAX - u32::from(row.api == Api::Runtime),
                ..event
            })
        })
    }

    fn gpu_work(&mut self) -> Result<()> {
        macro_rules! work {
            ($table:ty, |$row:ident, $texts:ident| $kind:expr, $own:expr) => {
                self.export.each(self.source, |$row: &$table, $texts| {
                    let common = [
                        ("device", int($row.device)),
                        ("context", int($row.context)),
                        ("stream", int($row.stream)),
                        ("correlation", int($row.correlation)),
                        ("graph id", Option::<u32>::from($row.graph).and_then(int)),
                    ];
                    let (place, arrows) = (Place::Stream($row.operation().stream), self.take_arrow($row));
                    let stack = self.stack(self.launches.stack_of(&$row.operation()));
                    (self.visit)(&Event {
                        arrows,
                        stack,
                        ..event!($row, $texts, $kind, place, [&common, &$own])
                    })
                })
            };
        }
        let collectives = self.source.report.collective_kernels(self.source.process)?;
        let by_launch = |it: &'_ CollectiveKernel| (it.correlation, it.start_ns);
        let collectives: HashMap<_, _> = collectives.iter().map(|it| (by_launch(it), &it.details)).collect();
        work!(
            Kernel,
            |row, texts| Kind::Kernel,
            kernel_arguments(row, texts, collectives.get(&(row.correlation, row.start_ns)).copied())
        )?;
        work!(
            Memcpy,
            |row, texts| Kind::Memcpy(row.direction, row.source_kind, row.destination_kind),
            [
                ("bytes", int(row.bytes)),
                bandwidth(row.bytes, row.duration_ns),
                ("source", Some(Value::Text(row.source_kind.label()))),
                ("destination", Some(Value::Text(row.destination_kind.label()))),
                ("fromDevice", row.source_device.and_then(int)),
                ("toDevice", row.destination_device.and_then(int)),
                ("graph node id", row.graph_node.map(Value::Uint)),
            ]
        )?;
        work!(
            Memset,
            |row, texts| Kind::Memset(row.memory_kind),
            [
                ("bytes", int(row.bytes)),
                bandwidth(row.bytes, row.duration_ns),
                ("value", int(row.value)),
                ("graph node id", row.graph_node.map(Value::Uint)),
            ]
        )?;
        work!(Graph, |row, texts| Kind::Graph, [])
    }

    fn take_arrow(&mut self, row: &impl GpuWork) -> ops::Range<u64> {
        let operation = row.operation();
        self.launches.find(operation.correlation, operation.start_ns).map_or(0..0, |call| {
            self.arrow_ends[call] = self.arrow_ends[call].saturating_sub(1);
            let id = self.first_arrow + u64::from(self.arrow_ends[call]);
            id..id + 1
        })
    }

    fn waits_and_allocations(&mut self) -> Result<()> {
        self.export.each(self.source, |row: &Synchronization, texts| {
            let own = [
                ("device", row.device.and_then(int)),
                ("context", int(row.context)),
                ("stream", int(row.stream.map_or(-1, i64::from))),
                ("correlation", int(row.correlation)),
                ("wait_on_cuda_event_id", row.event.and_then(int)),
            ];
            let place = Place::Syncs(row.device.unwrap_or(0), row.stream);
            (self.visit)(&event!(row, texts, Kind::Sync, place, [&own, &[]]))
        })?;
        self.export.each(self.source, |row: &Allocation, texts| {
            let own = [
                ("device", row.device.and_then(int)),
                ("address", Some(Value::Uint(row.address))),
                ("bytes", int(row.bytes)),
                ("memory", Some(Value::Text(row.memory_kind.label()))),
                ("outer correlation", unless_zero(row.correlation)),
                ("pooled", flag(row.pooled)),
                ("Total Allocated", row.total_bytes.and_then(int)),
                ("Total Reserved", row.reserved_bytes.and_then(int)),
            ];
            let track = &Allocation::TABLE.track;
            let place = row.thread.map_or(Place::Track(track), Place::Thread);
            let event = event!(row, texts, Kind::Other(Shape::Instant, track), place, [&own, &[]]);
            let stack = self.stack(row.stack);
            (self.visit)(&Event { stack, ..event })
        })
    }

    /// A row goes on its thread's track if it has a thread, and otherwise on its table's.
    fn by_shape<R: Row>(&mut self) -> Result<()> {
        let track = &R::TABLE.track;
        self.export.each(self.source, |row: &R, texts| {
            let place = row.thread().map_or(Place::Track(track), Place::Thread);
            let mut own = own_columns(*row, texts);
            own.retain(|(name, _)| *name != "stack");
            let event =
                Event::of(row, Kind::Other(R::TABLE.shape, track), place, &texts[row.name()], [&own, &[]]);
            let stack = self.stack(row.stack());
            (self.visit)(&Event { stack, ..event })
        })
    }
}

fn kernel_arguments<'a>(
    row: &Kernel,
    texts: &'a Texts,
    collective: Option<&'a Details>,
) -> [Argument<'a>; 17] {
    let collective = collective.filter(|it| !it.function.is_empty());
    let width = collective.and_then(|it| element_bytes(&it.data_type));
    let elements = |which: usize| int(collective?.buffers[which]? / i64::from(width.unwrap_or(1)));
    // A group's function does not say what it did.
    let name = |it: &'a Details| {
        if it.function.starts_with("nccl") { it.kind.unwrap_or_default().name() } else { &it.function }
    };
    let cluster = [row.cluster_x, row.cluster_y, row.cluster_z];
    let is_mangled = texts[row.mangled_name] != texts[row.name];
    [
        ("grid", Some(Value::Dimensions([row.grid_x, row.grid_y, row.grid_z]))),
        ("block", Some(Value::Dimensions([row.block_x, row.block_y, row.block_z]))),
        ("cluster", (cluster != [0; 3]).then_some(Value::Dimensions(cluster))),
        ("registers per thread", int(row.registers)),
        ("shared memory", int(i64::from(row.static_shared_bytes) + i64::from(row.dynamic_shared_bytes))),
        ("dynamic shared memory", unless_zero(row.dynamic_shared_bytes)),
        ("local memory per thread", unless_zero(row.local_bytes_per_thread)),
        ("launch type", (row.launch_type != Launch::Regular).then(|| Value::Text(row.launch_type.label()))),
        ("graph node id", row.graph_node.map(Value::Uint)),
        ("mangled name", if is_mangled { text(texts, row.mangled_name) } else { None }),
        ("Collective name", collective.map(name).map(Value::Text)),
        ("In msg nelems", elements(0)),
        ("Out msg nelems", elements(1)),
        ("dtype", collective.map(|it| Value::Text(if width.is_some() { &it.data_type } else { "Byte" }))),
        ("Group size", collective.and_then(|it| int(it.ranks?))),
        ("Process Group Name", collective.filter(|it| !it.group.is_empty()).map(|it| Value::Text(&it.group))),
        ("Seq", collective.and_then(|it| it.sequence).map(Value::Uint)),
    ]
}

fn bandwidth(bytes: i64, duration_ns: i64) -> Argument<'static> {
    ("memory bandwidth (GB/s)", (duration_ns > 0).then(|| Value::Float(bytes as f64 / duration_ns as f64)))
}
