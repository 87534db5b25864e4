//! Reading a group of processes into memory: their threads, and each GPU's work joined to its launches.

use foldhash::HashMap;
use warplight_core::kernel_classes::{KernelKind, KernelTraits};
use warplight_core::names::{PYTORCH_STEP, api_call, is_operator, without_addresses};
use warplight_core::tables::labels::Wait;
use warplight_core::tables::{
    ApiCall, GpuWork, Graph, Kernel, Memcpy, Memset, Operation, Range, Row, Select, Synchronization, Text,
    Texts,
};
use warplight_core::{for_each_gpu_table, select};
use warplight_report::ownership::Autograd;
use warplight_report::stacks::{StackIds, Stacks};
use warplight_report::{Process, Report, Result};

use super::cpu::{Cpu, Hold, SLOW_CALL_NS, Span, Stall, Thread};
use super::damage::{CallRole, Unmatched};
use super::names::{Name, NameGroups, Names, counters};
use super::process_groups::ProcessGroup;
use super::sampled::{Rows, Sampled};
use super::stretches::Stretches;
use super::work::{Geometry, Kind, Lane, Op, Shape, Transfer, geometry_columns};
use crate::numbering::Numbering;
use crate::operators::Operators;
use crate::projection::{Call, Launches};

/// Times stay within this of the origin, 73 years, so that no difference overflows.
const FAR: i64 = 1 << 61;
/// Past this many, a kernel's geometry is not kept.
const MAX_SHAPES: usize = 1 << 19;
/// A count of rows comes from the report, which may lie.
const MAX_RESERVED: u64 = 1 << 26;

#[derive(Default)]
pub struct LoadedTimeline {
    pub names: Names,
    pub stacks: Stacks,
    pub operators: Operators,
    /// By a kernel's name.
    traits: HashMap<Name, KernelTraits>,
    pub shapes: Numbering<Shape>,
    pub lanes: Numbering<Lane>,
    /// One for each member of the group.
    pub cpus: Vec<Cpu>,
    /// Each GPU's work, in order of start.
    pub gpus: Vec<Vec<Op>>,
    /// If a filter names ranges, when each GPU did other work.
    pub other_work: Vec<Vec<(i64, i64)>>,
    /// If the input was exported by range, when each GPU was neither busy with those ranges nor idle.
    pub left_out_by_export: Vec<Vec<(i64, i64)>>,
}

impl LoadedTimeline {
    pub fn load(report: &Report, group: &ProcessGroup<'_>) -> Result<Self> {
        let mut timeline = Self {
            gpus: vec![Vec::new(); group.gpus],
            other_work: vec![Vec::new(); group.gpus],
            left_out_by_export: vec![Vec::new(); group.gpus],
            ..Self::default()
        };
        for (process, gpus) in &group.members {
            let (cpu, threads, unmatched) = Default::default();
            let ids =
                if gpus.is_empty() { StackIds::default() } else { timeline.stacks.load(report, process)? };
            let cpu = Loader { report, process, gpus, timeline: &mut timeline, cpu, threads, unmatched, ids }
                .load()?;
            timeline.cpus.push(cpu);
        }
        timeline.operators.finish();
        for ops in &mut timeline.gpus {
            // Each table, and each stream in it, is mostly in order already.
            ops.sort_by_key(|op| (op.start, op.called));
            guess_missing_calls(ops, &timeline.lanes.values);
        }
        Ok(timeline)
    }

    pub fn shape(&self, op: &Op) -> &Shape {
        &self.shapes.values[op.shape as usize]
    }

    pub fn traits(&self, shape: &Shape) -> KernelTraits {
        self.traits.get(&shape.name).copied().unwrap_or_default()
    }

    pub fn lane(&self, op: &Op) -> &Lane {
        &self.lanes.values[op.lane as usize]
    }

    /// The process and thread that launched some work, if the call was recorded.
    pub fn launcher(&self, op: &Op) -> Option<(&Cpu, usize)> {
        let lane = self.lane(op);
        Some((&self.cpus[lane.process as usize], lane.thread? as usize))
    }

    pub fn samples_of_launcher(&self, op: &Op) -> Option<&Rows> {
        self.launcher(op).and_then(|(cpu, thread)| cpu.samples_of(thread))
    }
}

/// Work with no call was launched with the work before it, or before the recording began. Where
/// most has none, its own start is the better guess.
fn guess_missing_calls(ops: &mut [Op], lanes: &[Lane]) {
    let is_traced = |op: &Op| lanes[op.lane as usize].thread.is_some();
    if 2 * ops.iter().filter(|op| is_traced(op)).count() >= ops.len() {
        let mut latest = -FAR;
        for op in ops {
            if is_traced(op) {
                latest = latest.max(op.called);
            } else {
                op.called = latest;
            }
        }
    }
}

/// What has been worked out about each text of a batch.
struct Memo<T>(Vec<Option<T>>);

impl<T: Copy> Memo<T> {
    fn new(texts: &Texts) -> Self {
        Self(vec![None; texts.len()])
    }

    fn get(&mut self, text: Text, work_out: impl FnOnce() -> T) -> T {
        *self.0[text.index()].get_or_insert_with(work_out)
    }
}

struct Loader<'a> {
    report: &'a Report,
    process: &'a Process,
    gpus: &'a [(u32, usize)],
    timeline: &'a mut LoadedTimeline,
    cpu: Cpu,
    threads: HashMap<u32, u32>,
    unmatched: Unmatched,
    ids: StackIds,
}

impl Loader<'_> {
    fn load(mut self) -> Result<Cpu> {
        if !self.gpus.is_empty() {
            let launches = self.calls()?;
            self.timeline.operators.add_process(self.report, self.process)?;
            self.work(&launches)?;
            if self.timeline.shapes.values.iter().any(|shape| shape.kind == Kind::Communication) {
                self.cpu.collectives = self.report.collective_kernels(self.process)?;
                self.cpu.origin_ns = self.report.origin_ns();
            }
            self.left_out(&launches)?;
            self.stream_waits()?;
        }
        self.ranges()?;
        if !self.gpus.is_empty() {
            let LoadedTimeline { stacks, names, .. } = &mut *self.timeline;
            self.cpu.sampled = Sampled::load(self.report, self.process, &self.ids, stacks, names)?;
        }
        let autograd =
            if self.threads.len() > 1 { self.report.autograd(self.process)? } else { Autograd::default() };
        for (&id, &place) in &self.threads {
            let (thread, waiter) = (&mut self.cpu.threads[place as usize], autograd.waiter_of(id));
            thread.waiter =
                waiter.and_then(|waiter| self.threads.get(&waiter)).map(|&waiter| waiter as usize);
            let is_autograd = self.cpu.sampled.autograd.contains(&id);
            thread.sampled_as = waiter.unwrap_or(if is_autograd { self.process.pid } else { id });
        }
        for thread in &mut self.cpu.threads {
            thread.stalls.retain_mut(|stall| {
                let returns_at_once = stall.hold == Hold::AsyncCopy;
                stall.hold = if returns_at_once { Hold::Slow } else { stall.hold };
                !returns_at_once || stall.end - stall.start >= SLOW_CALL_NS
            });
            thread.order_ranges();
        }
        self.cpu.find_main();
        let windows = self.process.windows.as_deref().unwrap_or_default().windows(2);
        let holes =
            windows.filter_map(|pair| Some((self.time(pair[0].end_ns?), self.time(pair[1].start_ns))));
        self.cpu.holes = holes.collect();
        Ok(self.cpu)
    }

    fn time(&self, since_epoch: i64) -> i64 {
        since_epoch.saturating_sub(self.report.origin_ns()).clamp(-FAR, FAR)
    }

    fn times(&self, start_ns: i64, duration_ns: i64) -> (i64, i64) {
        (self.time(start_ns), self.time(start_ns.saturating_add(duration_ns.max(0))))
    }

    fn room<R: Row>(&self) -> usize {
        self.process.stored::<R>().rows.min(MAX_RESERVED) as usize
    }

    /// A device's place among the timeline's GPUs.
    fn gpu(&self, device: u32) -> Option<usize> {
        self.gpus.iter().find(|(own, _)| *own == device).map(|&(_, gpu)| gpu)
    }

    fn thread(&mut self, id: u32) -> usize {
        *self.threads.entry(id).or_insert_with(|| {
            self.cpu.threads.push(Thread::default());
            self.cpu.threads.len() as u32 - 1
        }) as usize
    }

    fn calls(&mut self) -> Result<Launches> {
        let mut calls = Vec::with_capacity(self.room::<ApiCall>());
        let columns = select!(ApiCall { name, start_ns, duration_ns, thread, correlation, result, stack });
        self.report.scan_process(self.process, columns, |batch| {
            let mut known = Memo::new(batch.texts);
            for row in batch.rows() {
                let whole_call = Call {
                    stack: row.stack,
                    ..Call::new(row.start_ns, row.duration_ns, row.thread, row.correlation)
                };
                calls.push(whole_call);
                let text = &batch.texts[row.name];
                let (call, hold, role) = known.get(row.name, || {
                    (self.timeline.names.number(api_call(text)), Hold::of(text), CallRole::of(text))
                });
                self.unmatched.add_call(&whole_call, row.result, role);
                let Some(hold) = hold.or((row.duration_ns >= SLOW_CALL_NS).then_some(Hold::Slow)) else {
                    continue;
                };
                let ((start, end), thread) =
                    (self.times(row.start_ns, row.duration_ns), self.thread(row.thread));
                match hold {
                    Hold::StreamWait => self.cpu.threads[thread].stream_waits.push(start),
                    _ => self.cpu.threads[thread].stalls.push(Stall {
                        start,
                        end,
                        call,
                        hold,
                        stack: self.ids.get(row.stack),
                    }),
                }
            }
        })?;
        self.cpu.threads.iter_mut().for_each(Thread::order_calls);
        Ok(Launches::new(calls))
    }

    fn work(&mut self, launches: &Launches) -> Result<()> {
        if let [(_, only)] = self.gpus {
            let mut room = 0;
            for_each_gpu_table!(Work => { room += self.room::<Work>() });
            self.timeline.gpus[*only].reserve(room);
        }
        let kernels = select!(Kernel { name, graph } => (name, graph.is_some())).and(geometry_columns());
        self.table(launches, kernels, Kind::Kernel)?;
        let copies = select!(Memcpy { name, graph } => (name, graph.is_some())).and(Transfer::columns());
        self.table(launches, copies, Kind::Copy)?;
        self.table(launches, select!(Memset { name, graph } => ((name, graph.is_some()), ())), |()| {
            Kind::Memset
        })?;
        self.table(launches, select!(Graph { name } => ((name, true), ())), |()| Kind::Graph)
    }

    /// `columns` gives a name, whether the work is a graph's, and the details from which `kind_of` tells its kind.
    fn table<R: GpuWork, D>(
        &mut self,
        launches: &Launches,
        columns: Select<R, impl Fn(&R) -> ((Text, bool), D)>,
        kind_of: impl Fn(D) -> Kind,
    ) -> Result<()> {
        self.report.scan_process(self.process, Operation::columns().and(columns), |batch| {
            let mut known = Memo::<(Name, Option<KernelTraits>)>::new(batch.texts);
            for (work, ((text, in_graph), details)) in batch.rows() {
                let kind = kind_of(details);
                let (name, traits) = known.get(text, || {
                    let name = self.timeline.names.number(&without_addresses(&batch.texts[text]));
                    let of_kernel = || {
                        *self
                            .timeline
                            .traits
                            .entry(name)
                            .or_insert_with(|| KernelTraits::of(&batch.texts[text]))
                    };
                    (name, (R::INDEX == Kernel::INDEX).then(of_kernel))
                });
                let communicates = traits.is_some_and(|traits| traits.kind == KernelKind::Communication);
                let kind = match kind {
                    Kind::Kernel(_) if communicates => Kind::Communication,
                    Kind::Kernel(_) if self.timeline.shapes.values.len() > MAX_SHAPES => {
                        Kind::Kernel(Geometry::default())
                    }
                    other => other,
                };
                self.unmatched.add_work(work.correlation);
                let in_graph = in_graph || self.unmatched.is_of_a_graph(work.correlation);
                self.add(work, launches, Shape { name, kind, in_graph }, traits);
            }
        })
    }

    fn add(&mut self, work: Operation, launches: &Launches, shape: Shape, traits: Option<KernelTraits>) {
        // A log that is still being written may have gained a GPU since the group was made.
        let Some(gpu) = self.gpu(work.stream.device) else { return };
        let (start, end) = (self.time(work.start_ns), self.time(work.end_ns.max(work.start_ns)));
        let call = launches.call_of(&work);
        let called = call.map_or(start, |call| self.time(call.start_ns));
        let thread = call.map(|call| self.thread(call.thread));
        // A copy of pageable memory blocks, whatever its call is named.
        if let (Kind::Copy(copy), Some(thread)) = (shape.kind, thread)
            && copy.pageable
            && let stalls = &mut self.cpu.threads[thread].stalls
            && let Ok(place) = stalls.binary_search_by_key(&called, |stall| stall.start)
            && stalls[place].hold == Hold::AsyncCopy
        {
            stalls[place].hold = Hold::Sync;
        }
        let process = self.timeline.cpus.len() as u32;
        let lane = Lane { process, thread: thread.map(|thread| thread as u32), stream: work.stream.id };
        let (shape, lane) = (self.timeline.shapes.number(shape), self.timeline.lanes.number(lane));
        let stack = self.ids.get(work.stack.or(call.and_then(|call| call.stack)));
        let operator =
            self.timeline.operators.add_work(call, &self.timeline.stacks, stack, end - start, traits);
        self.timeline.gpus[gpu].push(Op { start, end, called, shape, lane, stack, operator });
    }

    /// Accounts for the work that a filter drops, and then finds the launches that have none.
    fn left_out(&mut self, launches: &Launches) -> Result<()> {
        if !self.report.filter().ranges.is_empty() {
            let times = self.report.times_in_ranges(self.process).into_iter();
            self.cpu.in_ranges =
                Some(Stretches::of(times.map(|(from, to)| (self.time(from), self.time(to))).collect()));
        }
        if self.cpu.in_ranges.is_some() || !self.unmatched.is_empty() {
            self.report.scan_left_out(self.process, |work| {
                self.unmatched.add_work(work.correlation);
                if self.cpu.in_ranges.is_some()
                    && let Some(gpu) = self.gpu(work.stream.device)
                {
                    let times = (self.time(work.start_ns), self.time(work.end_ns));
                    self.timeline.other_work[gpu].push(times);
                }
            })?;
        }
        if let Some(exported) = &self.process.export_filter {
            for &(device, start, end) in &exported.left_out {
                if let Some(gpu) = self.gpu(device) {
                    let times = (self.time(start), self.time(end));
                    self.timeline.left_out_by_export[gpu].push(times);
                }
            }
        }
        self.cpu.launches = self.unmatched.launches;
        let mut times = std::mem::take(&mut self.unmatched).times(launches);
        if let Some(exported) = self.process.export_filter.as_ref().filter(|it| it.drops_events) {
            times.retain(|time| exported.without_record.binary_search(time).is_ok());
        }
        self.cpu.without_record = times.into_iter().map(|time| self.time(time)).collect();
        self.cpu.without_record.sort_unstable();
        Ok(())
    }

    fn stream_waits(&mut self) -> Result<()> {
        let mut waits = Vec::new();
        self.report.scan_process(
            self.process,
            select!(Synchronization { name, start_ns, stream }),
            |batch| {
                let of_streams =
                    batch.rows().filter(|row| &batch.texts[row.name] == Wait::StreamWaitEvent.label());
                waits.extend(of_streams.filter_map(|row| Some((row.stream?, self.time(row.start_ns)))));
            },
        )?;
        waits.sort_unstable();
        self.cpu.stream_waits = waits;
        Ok(())
    }

    fn ranges(&mut self) -> Result<()> {
        #[derive(Clone, Copy)]
        struct Known {
            domain: Text,
            name: Name,
            is_operator: bool,
            is_profiler_step: bool,
            counters: Option<[u32; 2]>,
        }
        let mut name_groups = NameGroups::default();
        let columns = select!(Range {
            name,
            domain,
            start_ns,
            duration_ns,
            thread,
            unfinished,
            cut,
            payload_int,
            payload_uint
        });
        self.report.scan_process(self.process, columns, |batch| {
            let mut known: Vec<Option<Known>> = vec![None; batch.texts.len()];
            for row in batch.rows() {
                let slot = &mut known[row.name.index()];
                slot.take_if(|known| known.domain != row.domain);
                let Known { name, is_operator, is_profiler_step, counters, .. } =
                    *slot.get_or_insert_with(|| {
                        let (domain, name) = (&batch.texts[row.domain], &batch.texts[row.name]);
                        let is_operator = is_operator(domain, name);
                        Known {
                            domain: row.domain,
                            name: name_groups.variant(domain, name),
                            is_operator,
                            is_profiler_step: name.starts_with(PYTORCH_STEP),
                            counters: if is_operator { None } else { counters(name) },
                        }
                    });
                name_groups.count(name);
                let ((start, end), thread) =
                    (self.times(row.start_ns, row.duration_ns), self.thread(row.thread));
                let (thread, is_whole) = (&mut self.cpu.threads[thread], !row.unfinished && !row.cut);
                thread.spans.push(Span { start, end, name, is_operator, is_profiler_step, is_whole });
                let payload = row.payload_uint.or(row.payload_int.map(i64::cast_unsigned));
                let counters = counters.or_else(|| Some([payload?.try_into().ok()?; 2]));
                thread.counters.extend(counters.map(|counters| (name, start, counters)));
            }
        })?;
        let names = name_groups.resolve(&mut self.timeline.names);
        for thread in &mut self.cpu.threads {
            thread.spans.iter_mut().for_each(|span| span.name = names[span.name as usize]);
            thread.counters.iter_mut().for_each(|(name, ..)| *name = names[*name as usize]);
        }
        Ok(())
    }
}
