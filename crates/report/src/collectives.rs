//! Each communication kernel of a process, with what is known of its collective. Every command goes by this.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::collectives::Kind;
use warplight_core::kernel_classes::is_communication;
use warplight_core::tables::{ApiCall, Collective, Kernel, Range, Texts, whole_rows};
use warplight_core::tensors::{self, Size};
use warplight_core::{names, select};

use crate::ownership::holds;
use crate::{Process, Report, Result, TextPool};

/// The GPU has a clock of its own, so a kernel can seem to start this long before its launch.
const SKEW_NS: i64 = 1_000_000_000;

/// What a row of `collectives` says.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub kind: Option<Kind>,
    pub function: Rc<str>,
    pub group: Rc<str>,
    pub data_type: Rc<str>,
    pub ranks: Option<u32>,
    pub sequence: Option<u64>,
    pub message_bytes: Option<i64>,
    /// A rank's input and output.
    pub buffers: [Option<i64>; 2],
}

#[derive(Clone, Debug)]
pub struct CollectiveKernel {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub device: u32,
    pub stream: u32,
    pub correlation: u32,
    pub is_in_graph: bool,
    /// Such as `AllReduce`, or else the kernel's own name.
    pub operation: Rc<str>,
    pub details: Details,
}

impl Details {
    fn of(row: &Collective, texts: &Texts, pool: &mut TextPool) -> Self {
        Self {
            kind: Kind::named(&texts[row.name]),
            function: pool.get(&texts[row.function]),
            group: pool.get(&texts[row.group_name]),
            data_type: pool.get(&texts[row.data_type]),
            ranks: row.ranks,
            sequence: row.sequence,
            message_bytes: row.message_bytes,
            buffers: [row.input_bytes, row.output_bytes],
        }
    }

    pub fn bytes(&self) -> Option<i64> {
        self.kind.unwrap_or_default().size(self.buffers)
    }

    pub fn set_ranks(&mut self, ranks: u32) {
        self.ranks = Some(ranks);
        if let Some((kind, bytes)) = self.kind.zip(self.message_bytes) {
            self.buffers = kind.buffers(bytes, self.ranks);
        }
    }
}

/// A call or an annotation, on its thread.
struct Span {
    thread: u32,
    times: (i64, i64),
    details: Details,
}

impl Report {
    /// Those that the filter keeps, in order of start.
    pub fn collective_kernels(&self, process: &Process) -> Result<Vec<CollectiveKernel>> {
        let mut pool = TextPool::default();
        let mut kernels = self.communication(process, &mut pool)?;
        if kernels.is_empty() {
            return Ok(kernels);
        }
        let (mut spans, mut of_kernels) = (Vec::new(), HashMap::default());
        self.tables.scan(process, whole_rows::<Collective>(), |batch| {
            for row in batch.rows() {
                let details = Details::of(&row, batch.texts, &mut pool);
                match (row.thread, row.correlation) {
                    (Some(thread), _) => spans.push(Span {
                        thread,
                        times: (row.start_ns, row.start_ns.saturating_add(row.duration_ns)),
                        details,
                    }),
                    (None, correlation) => drop(of_kernels.insert((correlation, row.start_ns), details)),
                }
            }
        })?;
        if spans.is_empty() && of_kernels.is_empty() && process.imported_from.is_some() {
            spans = self.annotations(process, &mut pool)?;
        }
        self.join_calls(process, spans, &mut kernels)?;
        for kernel in &mut kernels {
            if let Some(details) = of_kernels.remove(&(Some(kernel.correlation), kernel.start_ns)) {
                kernel.details = details;
            }
            match kernel.details.kind {
                Some(kind) => kernel.operation = pool.get(kind.name()),
                None => kernel.details.kind = Kind::named(&kernel.operation),
            }
        }
        Ok(kernels)
    }

    fn communication(&self, process: &Process, pool: &mut TextPool) -> Result<Vec<CollectiveKernel>> {
        let mut kernels = Vec::new();
        let columns = select!(Kernel { name, start_ns, duration_ns, device, stream, correlation, graph });
        self.scan_process(process, columns, |batch| {
            let mut known = vec![None; batch.texts.len()];
            for row in batch.rows() {
                let operation = known[row.name.index()].get_or_insert_with(|| {
                    let name = &batch.texts[row.name];
                    is_communication(name).then(|| {
                        let function = names::base(name);
                        pool.get(Kind::in_name(function).map_or(function, |kind| kind.name()))
                    })
                });
                kernels.extend(operation.clone().map(|operation| CollectiveKernel {
                    start_ns: row.start_ns,
                    duration_ns: row.duration_ns,
                    device: row.device,
                    stream: row.stream,
                    correlation: row.correlation,
                    is_in_graph: row.graph.is_some(),
                    operation,
                    details: Details::default(),
                }));
            }
        })?;
        kernels.sort_by_key(|kernel| kernel.start_ns);
        Ok(kernels)
    }

    /// PyTorch's traces of 2023 have only the input of a range such as `nccl:all_reduce`.
    fn annotations(&self, process: &Process, pool: &mut TextPool) -> Result<Vec<Span>> {
        let mut spans = Vec::new();
        let columns = select!(Range { name, thread, start_ns, duration_ns, input_shapes, input_types });
        self.tables.scan(process, columns, |batch| {
            for row in batch.rows() {
                let Some(function) = batch.texts[row.name].strip_prefix("nccl:") else { continue };
                let data_type = tensors::strings(&batch.texts[row.input_types]).next().unwrap_or_default();
                let input_bytes = || match tensors::sizes(&batch.texts[row.input_shapes])?.first()? {
                    Size::Tensor(dimensions) => {
                        let width = i64::from(tensors::element_bytes(data_type)?);
                        dimensions
                            .iter()
                            .try_fold(width, |bytes, &size| bytes.checked_mul(size.try_into().ok()?))
                    }
                    Size::List(_) => None,
                };
                let details = Details {
                    kind: Kind::in_name(function),
                    function: pool.get(function),
                    buffers: [input_bytes(), None],
                    ..Details::default()
                };
                spans.push(Span {
                    thread: row.thread,
                    times: (row.start_ns, row.start_ns.saturating_add(row.duration_ns)),
                    details,
                });
            }
        })?;
        Ok(spans)
    }

    /// Gives each kernel the details of the span that holds its launch.
    fn join_calls(
        &self,
        process: &Process,
        mut spans: Vec<Span>,
        kernels: &mut [CollectiveKernel],
    ) -> Result<()> {
        if spans.is_empty() {
            return Ok(());
        }
        spans.sort_by_key(|span| (span.thread, span.times));
        // By correlation id and the start of its call.
        let mut launches: BTreeMap<(u32, i64), usize> = BTreeMap::new();
        self.tables.scan(process, select!(ApiCall { thread, start_ns, correlation }), |batch| {
            for call in batch.rows() {
                let after =
                    spans.partition_point(|it| (it.thread, it.times.0) <= (call.thread, call.start_ns));
                if spans[..after]
                    .last()
                    .is_some_and(|it| it.thread == call.thread && holds(it.times, call.start_ns))
                {
                    launches.insert((call.correlation, call.start_ns), after - 1);
                }
            }
        })?;
        let span_of = |kernel: &CollectiveKernel| {
            let calls = (kernel.correlation, i64::MIN)
                ..=(kernel.correlation, kernel.start_ns.saturating_add(SKEW_NS));
            launches.range(calls).next_back().map(|(_, &span)| span)
        };
        // One thread may drive several GPUs in one group, which then has the sum of their sizes.
        let mut devices = vec![Vec::new(); spans.len()];
        for kernel in kernels.iter() {
            if let Some(span) = span_of(kernel).filter(|&span| !devices[span].contains(&kernel.device)) {
                devices[span].push(kernel.device);
            }
        }
        for kernel in kernels {
            let Some(span) = span_of(kernel) else { continue };
            let details = spans[span].details.clone();
            let share = |bytes: Option<i64>| bytes.map(|bytes| bytes / devices[span].len() as i64);
            kernel.details = Details {
                message_bytes: share(details.message_bytes),
                buffers: details.buffers.map(share),
                ..details
            };
        }
        Ok(())
    }
}
