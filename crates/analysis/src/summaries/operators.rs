//! `op_sum`, `module_sum` and `kernel_kind_sum`: GPU work by what it was for.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::kernel_classes::{KernelKind, KernelTraits};
use warplight_core::tables::labels::FrameKind;
use warplight_core::tables::{Kernel, Operation, Row};
use warplight_core::{for_each_gpu_table, select};
use warplight_report::stacks::{StackId, Stacks};
use warplight_report::{Process, Report, Result};

use crate::operators::{NO_CALL, Operators};
use crate::projection::Launches;
use crate::table::{Cell, Table, TimeUnit};

const NO_OPERATOR: &str = "(no operator)";
const NO_MODULE: &str = "(no module)";
/// A sum that lacks the calls of more of the time than this would mislead.
const MAX_UNKNOWN: f64 = 0.01;

/// An amount, and the time of the calls for which it is known.
#[derive(Clone, Copy, Default)]
struct Known(f64, f64);

impl Known {
    fn add(&mut self, amount: Option<f64>, time_ns: i64) {
        if let Some(amount) = amount {
            *self = Self(self.0 + amount, self.1 + time_ns as f64);
        }
    }

    fn per_nanosecond(self) -> Option<f64> {
        (self.1 > 0.0).then(|| self.0 / self.1)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub time: i128,
    /// Of a module, with the modules inside it.
    pub with_inner: i128,
    calls: u64,
    has_uncounted_calls: bool,
    pub operations: u64,
    flops: Known,
    bytes: Known,
}

impl Tally {
    pub fn calls(&self) -> Option<u64> {
        (!self.has_uncounted_calls).then_some(self.calls)
    }

    pub fn gigaflops(&self) -> Option<f64> {
        (self.flops.1 > 0.0 && self.flops.1 >= (1.0 - MAX_UNKNOWN) * self.time as f64)
            .then_some(self.flops.0 / 1e9)
    }

    pub fn teraflops_per_second(&self) -> Option<f64> {
        self.flops.per_nanosecond().map(|rate| rate / 1e3)
    }

    pub fn gigabytes_per_second(&self) -> Option<f64> {
        self.bytes.per_nanosecond()
    }
}

/// By an operator's name and shapes, or by a module's class. Longest first.
pub type Rows = Vec<((Rc<str>, Rc<str>), Tally)>;

fn ranked(tallies: BTreeMap<(Rc<str>, Rc<str>), Tally>, rest: &str) -> Rows {
    let mut rows = Vec::from_iter(tallies);
    rows.sort_by_key(|(_, tally)| Reverse(tally.time));
    if rows.iter().all(|((name, _), _)| &**name == rest) { Vec::new() } else { rows }
}

/// A process's operators, and its work that has none.
fn operators_of(report: &Report, process: &Process) -> Result<(Operators, Tally)> {
    let (mut operators, mut stacks, mut rest) = (Operators::default(), Stacks::default(), Tally::default());
    let (ids, launches) = (stacks.load(report, process)?, Launches::unfiltered(report, process)?);
    operators.add_process(report, process)?;
    for_each_gpu_table!(Work => {
        report.scan_process(process, Operation::columns::<Work>().and(select!(Work { name } => name)), |batch| {
            let mut known = vec![None; batch.texts.len()];
            for (work, name) in batch.rows() {
                let kernel = (Work::INDEX == Kernel::INDEX).then(|| *known[name.index()].get_or_insert_with(|| KernelTraits::of(&batch.texts[name])));
                let (stack, time) = (ids.get(launches.stack_of(&work)), work.end_ns.saturating_sub(work.start_ns));
                if operators.add_work(launches.call_of(&work), &stacks, stack, time, kernel) == NO_CALL {
                    rest.time += i128::from(time);
                    rest.operations += 1;
                }
            }
        })?;
    });
    operators.finish();
    Ok((operators, rest))
}

/// With the count of operators whose shapes could not be read.
pub fn operator_rows(reports: &[Report], by_shapes: bool) -> Result<(Rows, u64)> {
    let (mut tallies, mut malformed): (BTreeMap<_, Tally>, _) = (BTreeMap::new(), 0);
    for report in reports {
        for process in report.processes.iter().filter(|process| process.has_gpu_work()) {
            let (operators, rest) = operators_of(report, process)?;
            malformed += operators.malformed;
            if rest.operations > 0 {
                let tally = tallies.entry((NO_OPERATOR.into(), Rc::default())).or_default();
                *tally = Tally {
                    time: tally.time + rest.time,
                    operations: tally.operations + rest.operations,
                    has_uncounted_calls: true,
                    ..*tally
                };
            }
            for call in operators.calls.iter().filter(|call| call.operations > 0) {
                let variant = operators.variant_of(call);
                let shapes = if by_shapes { variant.shapes.clone() } else { Rc::default() };
                let tally = tallies.entry((variant.name.clone(), shapes)).or_default();
                tally.time += i128::from(call.gpu_ns);
                tally.calls += 1;
                tally.has_uncounted_calls |= !call.is_single;
                tally.operations += u64::from(call.operations);
                tally.flops.add(operators.cost(call).and_then(|cost| cost.flops), call.gpu_ns);
                tally.bytes.add(operators.cost(call).and_then(|cost| cost.bytes), call.gpu_ns);
            }
        }
    }
    Ok((ranked(tallies, NO_OPERATOR), malformed))
}

pub fn operators(reports: &[Report], unit: TimeUnit, by_shapes: bool) -> Result<Table> {
    let (rows, malformed) = operator_rows(reports, by_shapes)?;
    let whole = rows.iter().map(|(_, tally)| tally.time).sum();
    let headings = "Time (%),Total Time ({}),Calls,GPU Ops,GFLOP,TFLOP/s,GB/s,Input Shapes,Name";
    let mut table = Table::new(headings, unit.symbol(), rows, move |((name, shapes), tally)| {
        vec![
            Cell::share(tally.time, whole),
            unit.whole(tally.time),
            tally.calls().map_or(Cell::Empty, |calls| Cell::Integer(calls.into())),
            Cell::Integer(tally.operations.into()),
            Cell::figure(tally.gigaflops()),
            Cell::figure(tally.teraflops_per_second()),
            Cell::figure(tally.gigabytes_per_second()),
            Cell::text(shapes),
            Cell::text(name),
        ]
    });
    table.notes.extend(crate::analyze::malformed_shapes(malformed));
    Ok(table)
}

pub fn module_rows(reports: &[Report]) -> Result<Rows> {
    let (mut stacks, mut by_stack) = (Stacks::default(), HashMap::<StackId, (i128, u64)>::default());
    for report in reports {
        for process in &report.processes {
            let ids = stacks.load(report, process)?;
            crate::stacked::each_operation(report, process, &ids, |_, work, stack| {
                let (time, count) = by_stack.entry(stack).or_default();
                *time += i128::from(work.end_ns.saturating_sub(work.start_ns));
                *count += 1;
            })?;
        }
    }
    let mut tallies: BTreeMap<_, Tally> = BTreeMap::new();
    for (stack, (time, count)) in by_stack {
        let frames = stacks.outwards(stack).filter(|(_, frame)| frame.kind == FrameKind::Module);
        let mut classes: Vec<Rc<str>> = frames.map(|(_, frame)| frame.name.clone()).collect();
        if classes.is_empty() {
            classes.push(NO_MODULE.into());
        }
        let own = tallies.entry((classes[0].clone(), Rc::default())).or_default();
        own.time += time;
        own.operations += count;
        classes.sort_unstable();
        classes.dedup();
        classes
            .into_iter()
            .for_each(|class| tallies.entry((class, Rc::default())).or_default().with_inner += time);
    }
    Ok(ranked(tallies, NO_MODULE))
}

pub fn modules(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let rows = module_rows(reports)?;
    let whole = rows.iter().map(|(_, tally)| tally.time).sum();
    Ok(Table::new(
        "Time (%),Total Time ({}),Inclusive Time ({}),GPU Ops,Name",
        unit.symbol(),
        rows,
        move |((name, _), tally)| {
            let times =
                [Cell::share(tally.time, whole), unit.whole(tally.time), unit.whole(tally.with_inner)];
            [&times[..], &[Cell::Integer(tally.operations.into()), Cell::text(name)]].concat()
        },
    ))
}

pub fn kernel_kinds(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let mut tallies = KernelKind::ALL.map(|kind| (kind, 0_i128, 0_u64));
    for report in reports {
        report.scan(select!(Kernel { name, duration_ns }), |_, batch| {
            let mut known = vec![None; batch.texts.len()];
            for kernel in batch.rows() {
                let kind = *known[kernel.name.index()]
                    .get_or_insert_with(|| KernelKind::of(&batch.texts[kernel.name]));
                tallies[kind as usize].1 += i128::from(kernel.duration_ns);
                tallies[kind as usize].2 += 1;
            }
        })?;
    }
    let mut rows: Vec<_> = tallies.into_iter().filter(|(.., count)| *count > 0).collect();
    rows.sort_by_key(|(_, time, _)| Reverse(*time));
    let whole = rows.iter().map(|(_, time, _)| time).sum();
    Ok(Table::new(
        "Time (%),Total Time ({}),Instances,Kind",
        unit.symbol(),
        rows,
        move |&(kind, time, count)| {
            vec![
                Cell::share(time, whole),
                unit.whole(time),
                Cell::Integer(count.into()),
                Cell::text(kind.name()),
            ]
        },
    ))
}
