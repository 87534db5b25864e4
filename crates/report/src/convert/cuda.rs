//! Turning CUDA records into rows.

use foldhash::HashMap;
use warplight_core::tables::labels::{
    Api, Direction, Launch, MEMSET, Memory, MemoryOperation, Wait, overhead_name,
};
use warplight_core::tables::{
    Allocation, ApiCall, Collective, Graph, Kernel, Memcpy, Memset, Overhead, Row, Sample, Shape,
    Synchronization, Text, encoding,
};
use warplight_core::{for_each_table, names};
use warplight_log::Record;
use warplight_log::records::{self as log, DRIVER_API, NONE, REAL_TIME, Work};

use super::{Output, queries};
use crate::Result;
use crate::batch::Name;

/// What carries over between the records of one stream.
#[derive(Default)]
pub struct Deliveries {
    /// Demangled and mangled.
    kernels: HashMap<u32, (Name, Name)>,
    shapes: HashMap<u32, log::KernelShape>,
    /// Each name, and whether the call is a query.
    calls: HashMap<u32, (Name, bool)>,
    next_result: u32,
    next_stack: Option<u32>,
    copies: HashMap<Direction, Name>,
    delivered: Option<i64>,
    selections: super::counters::Selections,
}

const DAY_NS: i64 = 86_400_000_000_000;
const YEAR_NS: i64 = 365 * DAY_NS;

/// Fills the columns that all work on a GPU shares.
macro_rules! on_gpu {
    ($row:ident { $($rest:tt)* }, $work:expr, $times:expr) => {
        $row {
            start_ns: $times.0,
            duration_ns: $times.1,
            device: $work.device,
            context: $work.context,
            stream: $work.stream,
            correlation: $work.correlation,
            $($rest)*
        }
    };
}

impl Deliveries {
    #[inline]
    pub fn take(&mut self, record: Record<'_>, out: &mut Output<'_>) -> Result<()> {
        if let Some((kernel, _)) = record.get::<log::Kernel>() {
            self.kernel(&kernel, record.aux, out)?;
        } else if let Some((call, _)) = record.get::<log::ApiCall>() {
            self.call(&call, record.aux, out)?;
        } else if record.get::<log::HasStack>().is_some() {
            self.next_stack = Some(record.aux);
        } else if let Some((copy, _)) = record.get::<log::Memcpy>() {
            self.memcpy(&copy, out)?;
        } else if let Some((set, _)) = record.get::<log::Memset>() {
            self.memset(&set, out)?;
        } else if let Some((log::Graph { work }, _)) = record.get() {
            self.graph(&work, out)?;
        } else if let Some((sync, _)) = record.get::<log::Synchronization>() {
            self.sync(&sync, record.aux, out)?;
        } else if let Some((allocation, _)) = record.get::<log::Allocation>() {
            self.allocation(&allocation, out)?;
        } else if let Some((times, cells)) = record.get::<log::TableRow>() {
            self.table_row(record.aux, &times, cells, out)?;
        } else if let Some((overhead, _)) = record.get::<log::Overhead>() {
            self.overhead(&overhead, out)?;
        } else if let Some((log::Delivery { ticks }, _)) = record.get() {
            self.delivered = Some(out.timeline.ticks(ticks));
        } else if let Some((_, name)) = record.get::<log::KernelName>() {
            self.name_kernel(record.aux, name, out);
        } else if let Some((shape, _)) = record.get() {
            self.shapes.insert(record.aux, shape);
        } else if let Some((log::ApiResult { result }, _)) = record.get() {
            self.next_result = result as u32;
        } else if let Some((_, name)) = record.get::<log::ApiName>() {
            self.name_call(record.aux, name);
        } else {
            self.selections.take(record, out)?;
        }
        Ok(())
    }

    pub fn name_kernel(&mut self, id: u32, name: &[u8], out: &Output<'_>) {
        let mangled = String::from_utf8_lossy(name);
        let demangled = if out.rows.wants::<Kernel>() { names::demangle(&mangled) } else { String::new() };
        self.kernels.insert(id, (Name::new(&demangled), Name::new(&mangled)));
    }

    pub fn name_call(&mut self, id: u32, name: &[u8]) {
        let name = String::from_utf8_lossy(name);
        self.calls.insert(id, (Name::new(names::api_call(&name)), queries::is_query(&name)));
    }

    /// As `any_times`, and `None` for what starts outside the stretch that a capped log stands for.
    #[inline]
    fn times(&self, start: i64, end: i64, out: &mut Output<'_>) -> Option<(i64, i64)> {
        self.any_times(start, end, out).filter(|(start, _)| out.stretch.is_none_or(|it| it.holds(*start)))
    }

    /// The start and duration on the timeline. Impossible times are counted and give `None`.
    #[inline]
    fn any_times(&self, start: i64, end: i64, out: &mut Output<'_>) -> Option<(i64, i64)> {
        if start == 0 || end == 0 {
            out.losses.zero_time += 1;
            return None;
        }
        let (start, end) = (self.time(start, out), self.time(end, out));
        if start < out.began_ns.saturating_sub(DAY_NS) || end.saturating_sub(start) > YEAR_NS {
            out.losses.impossible_time += 1;
            return None;
        }
        out.losses.inverted_time += u64::from(end < start);
        out.last_time = out.last_time.max(end);
        (end >= start).then(|| (start, end.saturating_sub(start)))
    }

    #[inline]
    fn time(&self, time: i64, out: &Output<'_>) -> i64 {
        out.timeline.cupti(time, self.delivered.unwrap_or(i64::MAX))
    }

    /// As `times`, and `None` for work that was launched outside every window.
    #[inline]
    fn work_times(&self, work: &Work, out: &mut Output<'_>) -> Option<(i64, i64)> {
        // A flight recorder may have lost the launch, so there the work's own start decides.
        if out.stretch.is_some_and(|stretch| stretch.window.is_none()) {
            return self.times(work.start, work.end, out);
        }
        if let Some(windows) = &out.windows {
            let times = (work.end != 0).then(|| (self.time(work.start, out), self.time(work.end, out)));
            windows.launched_inside(work.correlation, times).then_some(())?;
        }
        self.any_times(work.start, work.end, out)
    }

    #[inline]
    fn kernel(&mut self, launch: &log::Kernel, shape: u32, out: &mut Output<'_>) -> Result<()> {
        let stack = self.next_stack.take();
        // Only damage can have taken its shape.
        let Some(kernel) = self.shapes.get(&shape) else { return Ok(()) };
        let work = launch.work(kernel);
        let Some(times) = self.work_times(&work, out) else { return Ok(()) };
        let ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) = (kernel.grid, kernel.block);
        let [cluster_x, cluster_y, cluster_z] = kernel.cluster;
        let stack = out.facts.stacks.claim(stack);
        if let Some((function, call)) = stack.and_then(|stack| out.facts.stacks.collective(stack)) {
            let row = Collective {
                start_ns: times.0,
                duration_ns: times.1,
                correlation: Some(work.correlation),
                ..Collective::default()
            };
            super::collectives::push(&call, function.as_bytes(), row, out)?;
        }
        out.rows.push(|texts| {
            let names =
                self.kernels.get(&kernel.name).map(|(name, mangled)| (texts.name(name), texts.name(mangled)));
            let (name, mangled_name) = names.unwrap_or_default();
            let (graph, graph_node) = graph_of(&work);
            on_gpu!(
                Kernel {
                    name,
                    mangled_name,
                    stack,
                    graph,
                    graph_node,
                    grid_x,
                    grid_y,
                    grid_z,
                    block_x,
                    block_y,
                    block_z,
                    cluster_x,
                    cluster_y,
                    cluster_z,
                    registers: kernel.registers.into(),
                    static_shared_bytes: kernel.static_shared,
                    dynamic_shared_bytes: kernel.dynamic_shared,
                    shared_executed_bytes: kernel.shared_executed,
                    local_bytes_per_thread: kernel.local_per_thread,
                    launch_type: Launch::from_code(kernel.launch_type.into()),
                },
                work,
                times
            )
        })
    }

    fn memcpy(&mut self, copy: &log::Memcpy, out: &mut Output<'_>) -> Result<()> {
        let stack = self.next_stack.take();
        let Some(times) = self.work_times(&copy.work, out) else { return Ok(()) };
        let stack = out.facts.stacks.claim(stack);
        let (direction, (graph, graph_node)) = (Direction::from_code(copy.copy_kind), graph_of(&copy.work));
        let name = self.copies.entry(direction).or_insert_with(|| Name::new(&direction.operation()));
        out.rows.push(|texts| {
            on_gpu!(
                Memcpy {
                    direction,
                    stack,
                    graph,
                    graph_node,
                    name: texts.name(name),
                    bytes: copy.bytes.cast_signed(),
                    source_kind: Memory::from_code(copy.source_kind.into()),
                    destination_kind: Memory::from_code(copy.destination_kind.into()),
                    source_device: known(copy.source_device),
                    destination_device: known(copy.destination_device),
                    batch_size: (copy.work.copies > 1).then_some(copy.work.copies),
                },
                copy.work,
                times
            )
        })
    }

    fn memset(&mut self, set: &log::Memset, out: &mut Output<'_>) -> Result<()> {
        let stack = self.next_stack.take();
        let Some(times) = self.work_times(&set.work, out) else { return Ok(()) };
        let stack = out.facts.stacks.claim(stack);
        let (graph, graph_node) = graph_of(&set.work);
        let (bytes, value, memory_kind) =
            (set.bytes.cast_signed(), set.value, Memory::from_code(set.memory_kind));
        out.rows.push(|texts| {
            let name = texts.text(MEMSET.as_bytes());
            on_gpu!(Memset { name, bytes, value, memory_kind, graph, graph_node, stack }, set.work, times)
        })
    }

    fn graph(&self, work: &Work, out: &mut Output<'_>) -> Result<()> {
        let Some(times) = self.work_times(work, out) else { return Ok(()) };
        out.rows.push(|texts| {
            let name = texts.text(format!("Graph {}", work.graph).as_bytes());
            on_gpu!(Graph { name, graph: work.graph }, work, times)
        })
    }

    #[inline]
    fn call(&mut self, call: &log::ApiCall, name: u32, out: &mut Output<'_>) -> Result<()> {
        let result = std::mem::take(&mut self.next_result);
        let stack = self.next_stack.take();
        let function = self.calls.get(&name);
        if let Some((_, true)) = function {
            out.queries.add_call(call.correlation);
        }
        let Some((start_ns, duration_ns)) = self.times(call.start, call.end, out) else { return Ok(()) };
        let stack = out.facts.stacks.claim(stack);
        out.rows.push(|texts| ApiCall {
            start_ns,
            duration_ns,
            name: function.map_or_else(Text::default, |(name, _)| texts.name(name)),
            api: if name & DRIVER_API == 0 { Api::Runtime } else { Api::Driver },
            thread: call.thread,
            correlation: call.correlation,
            result,
            stack,
        })
    }

    fn sync(&self, sync: &log::Synchronization, kind: u32, out: &mut Output<'_>) -> Result<()> {
        let Some((start_ns, duration_ns)) = self.times(sync.start, sync.end, out) else { return Ok(()) };
        let row = Synchronization {
            start_ns,
            duration_ns,
            name: Text::default(),
            device: out.facts.context_devices.get(&sync.context).copied(),
            context: sync.context,
            stream: known(sync.stream),
            event: known(sync.event),
            correlation: sync.correlation,
        };
        match out.queries.add_record(Wait::from_code(kind), row) {
            Some((kind, row)) => push_wait(kind, row, out),
            None => Ok(()),
        }
    }

    fn allocation(&self, found: &log::Allocation, out: &mut Output<'_>) -> Result<()> {
        let Some((start_ns, duration_ns)) = self.times(found.time, found.time, out) else { return Ok(()) };
        out.rows.push(|texts| Allocation {
            start_ns,
            duration_ns,
            name: texts.text(MemoryOperation::from_code(found.operation).label().as_bytes()),
            device: known(found.device),
            context: known(found.context),
            stream: known(found.stream),
            correlation: found.correlation,
            address: found.address,
            bytes: found.bytes.cast_signed(),
            memory_kind: Memory::from_code(found.memory_kind),
            ..Allocation::default()
        })
    }

    /// A table that only a later release knows is passed over.
    fn table_row(&self, aux: u32, times: &log::TableRow, cells: &[u8], out: &mut Output<'_>) -> Result<()> {
        let found = if aux & REAL_TIME == 0 {
            self.times(times.start, times.end, out)
        } else {
            real_times(times, out)
        };
        let Some((start_ns, duration_ns)) = found else { return Ok(()) };
        let table = aux & !REAL_TIME;
        if table == Sample::TABLE.number {
            return push_sample((start_ns, duration_ns), cells, out);
        }
        let mut inside = (start_ns, duration_ns);
        if let Some(windows) = &out.windows
            && aux & REAL_TIME != 0
        {
            let Some((from, to, _)) = windows.pieces(start_ns, start_ns.saturating_add(duration_ns)).next()
            else {
                return Ok(());
            };
            inside = (from, to - from);
        }
        for_each_table!(Known => {
            if Known::TABLE.number == table {
                let (start_ns, duration_ns) = if Known::TABLE.shape == Shape::Series { inside } else { (start_ns, duration_ns) };
                out.facts.stacks.claim(Row::stack(&encoding::decode_with_texts::<Known>(cells, |_| Text::default())));
                return out.rows.push(|texts| {
                    let mut row: Known = encoding::decode_with_texts(cells, |text| texts.text(text));
                    row.set_times(start_ns, duration_ns);
                    row
                });
            }
        });
        Ok(())
    }

    /// Only versions 1 and 2 of the log have this record.
    fn overhead(&self, overhead: &log::Overhead, out: &mut Output<'_>) -> Result<()> {
        // One without times costs the timeline nothing, so it is not a loss.
        let timed = overhead.start != 0 && overhead.end >= overhead.start;
        let Some((start_ns, duration_ns)) =
            timed.then(|| self.times(overhead.start, overhead.end, out)).flatten()
        else {
            return Ok(());
        };
        let name = overhead_name(overhead.kind);
        out.rows.push(|texts| Overhead { start_ns, duration_ns, name: texts.text(name.as_bytes()) })
    }
}

/// The start and duration on the timeline of a row that a sampler wrote.
fn real_times(times: &log::TableRow, out: &mut Output<'_>) -> Option<(i64, i64)> {
    let (start, duration) = (out.timeline.realtime(times.start), times.end.checked_sub(times.start)?);
    let is_possible = start >= out.began_ns.saturating_sub(DAY_NS) && (0..=YEAR_NS).contains(&duration);
    is_possible.then_some((start, duration))
}

/// A row keeps only those of its samples that were taken inside a window.
fn push_sample((start_ns, duration_ns): (i64, i64), cells: &[u8], out: &mut Output<'_>) -> Result<()> {
    let whole = Sample { start_ns, duration_ns, ..encoding::decode_with_texts(cells, |_| Text::default()) };
    let parts: Vec<Sample> = match &out.windows {
        Some(windows) => windows
            .pieces(start_ns, whole.end_ns())
            .filter_map(|(from, to, _)| whole.within(from, to))
            .collect(),
        None => vec![whole],
    };
    for part in parts {
        let stack = out.facts.stacks.claim(part.stack);
        out.last_time = out.last_time.max(part.end_ns());
        out.rows.push(|texts| {
            let Sample { name, command, blocked_on, .. } =
                encoding::decode_with_texts(cells, |text| texts.text(text));
            Sample { name, command, blocked_on, stack, ..part }
        })?;
    }
    Ok(())
}

/// Gives the rows that were held back, once the whole log has been read.
pub fn finish(out: &mut Output<'_>) -> Result<()> {
    std::mem::take(&mut out.queries).finish().try_for_each(|(kind, row)| push_wait(kind, row, out))
}

fn push_wait(kind: Wait, row: Synchronization, out: &mut Output<'_>) -> Result<()> {
    out.rows.push(|texts| Synchronization { name: texts.text(kind.label().as_bytes()), ..row })
}

fn known(id: u32) -> Option<u32> {
    (id != NONE).then_some(id)
}

fn graph_of(work: &Work) -> (Option<u32>, Option<u64>) {
    ((work.graph != 0).then_some(work.graph), (work.graph_node != 0).then_some(work.graph_node))
}
