//! The summaries with a row for each event. Starts count from the earliest input's origin.
//!
//! Sorting needs every event in memory, so what events share is kept once and each holds little more
//! than its times.

use std::hash::Hash;
use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::tables::labels::Memory;
use warplight_core::tables::{ApiCall, Graph, Kernel, Memcpy, Memset, Row, Text};
use warplight_report::{Process, Report, Result};

use crate::table::{Cell, Table, TimeUnit};

const GPU: &str = "Start ({}),Duration ({}),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,StcSMem (MB),DymSMem (MB),\
    Bytes (MB),Throughput (MB/s),SrcMemKd,DstMemKd,Device,Ctx,GreenCtx,Strm,Name";
const CALLS: &str = "Start ({}),Duration ({}),Name,Result,CorrID,Pid,Tid,T-Pri,Thread Name";

struct Event<D> {
    start_ns: i64,
    duration_ns: i64,
    correlation: u32,
    shared: Rc<Shared<D>>,
}

struct Shared<D> {
    name: String,
    /// The name of its device or its thread.
    place: String,
    details: D,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Work {
    /// The grid, the block and the registers; then the static and dynamic shared memory.
    launch: Option<([u32; 7], [u32; 2])>,
    bytes: Option<i64>,
    memories: [Option<Memory>; 2],
    device: u32,
    context: u32,
    stream: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Call {
    result: u32,
    pid: u32,
    thread: u32,
}

/// A row's start, duration, correlation id and name, and what else is shown of it.
type Parts<D> = (i64, i64, u32, Text, D);

fn gather<R: Row, D: Copy + Eq + Hash>(
    reports: &[Report],
    events: &mut Vec<Event<D>>,
    parts: impl Fn(&Process, &R) -> Parts<D>,
    place: impl Fn(&Process, &D) -> String,
) -> Result<()> {
    let mut processes =
        reports.iter().flat_map(|report| report.processes.iter().map(move |process| (report, process)));
    processes.try_for_each(|(report, process)| {
        report.scan_whole::<R>(process, |batch| {
            let mut known: HashMap<(Text, D), Rc<Shared<D>>> = HashMap::default();
            events.extend(batch.rows.iter().map(|row| {
                let (start_ns, duration_ns, correlation, name, details) = parts(process, row);
                let new = || {
                    Rc::new(Shared {
                        name: batch.texts[name].to_owned(),
                        place: place(process, &details),
                        details,
                    })
                };
                Event {
                    start_ns,
                    duration_ns,
                    correlation,
                    shared: known.entry((name, details)).or_insert_with(new).clone(),
                }
            }));
        })
    })
}

/// Puts the events in order, outer before inner, and gives each row its first two cells.
fn table<D: 'static>(
    headings: &str,
    reports: &[Report],
    unit: TimeUnit,
    mut events: Vec<Event<D>>,
    rest: impl Fn(&Event<D>) -> Vec<Cell> + 'static,
) -> Table {
    events.sort_unstable_by_key(|event| {
        (event.start_ns, std::cmp::Reverse(event.duration_ns), event.correlation)
    });
    let origin = i128::from(reports.iter().map(Report::origin_ns).min().unwrap_or(0));
    let headings = headings.replace("Start ({})", &format!("Start ({})", unit.of_moments().symbol()));
    Table::new(&headings, unit.symbol(), events, move |event| {
        [
            vec![
                unit.of_moments().whole(i128::from(event.start_ns) - origin),
                unit.whole(event.duration_ns.into()),
            ],
            rest(event),
        ]
        .concat()
    })
}

pub fn gpu(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let mut events = Vec::new();
    let device = |process: &Process, work: &Work| match process
        .device(work.device)
        .filter(|device| !device.name.is_empty())
    {
        Some(device) => format!("{} ({})", device.name, work.device),
        None => work.device.to_string(),
    };
    macro_rules! add {
        ($table:ty, |$row:ident| $($field:ident: $value:expr),*) => {
            let parts = |_: &Process, $row: &$table| {
                let work = Work { $($field: $value,)* device: $row.device, context: $row.context, stream: $row.stream, ..Work::default() };
                ($row.start_ns, $row.duration_ns, $row.correlation, $row.name, work)
            };
            gather(reports, &mut events, parts, device)?;
        };
    }
    add!(Kernel, |row| launch: Some((
        [row.grid_x, row.grid_y, row.grid_z, row.block_x, row.block_y, row.block_z, row.registers],
        [row.static_shared_bytes, row.dynamic_shared_bytes],
    )));
    add!(Memcpy, |row| bytes: Some(row.bytes), memories: [Some(row.source_kind), Some(row.destination_kind)]);
    add!(Memset, |row| bytes: Some(row.bytes), memories: [Some(row.memory_kind), None]);
    add!(Graph, |row| launch: None);
    Ok(table(GPU, reports, unit, events, |event| {
        let Shared { name, place, details: work } = &*event.shared;
        let or_empty = |cell: Option<Cell>| cell.unwrap_or(Cell::Empty);
        let bytes = work.bytes.map(|bytes| bytes as f64);
        let each_second = if event.duration_ns > 0 {
            bytes.map(|bytes| bytes * 1e9 / event.duration_ns as f64)
        } else {
            None
        };
        let mut row = vec![Cell::Id(event.correlation)];
        row.extend(
            (0..7).map(|index| or_empty(work.launch.map(|(shape, _)| Cell::Integer(shape[index].into())))),
        );
        let shared = [0, 1].map(|index| work.launch.map(|(_, shared)| f64::from(shared[index])));
        row.extend(
            shared.into_iter().chain([bytes, each_second]).map(|bytes| or_empty(bytes.map(Cell::megabytes))),
        );
        row.extend(work.memories.map(|memory| or_empty(memory.map(|memory| Cell::text(memory.label())))));
        row.extend([
            Cell::text(place),
            Cell::Id(work.context),
            Cell::Empty,
            Cell::Id(work.stream),
            Cell::text(name),
        ]);
        row
    }))
}

pub fn calls(reports: &[Report], unit: TimeUnit) -> Result<Table> {
    let mut events = Vec::new();
    let parts = |process: &Process, row: &ApiCall| {
        (
            row.start_ns,
            row.duration_ns,
            row.correlation,
            row.name,
            Call { result: row.result, pid: process.pid, thread: row.thread },
        )
    };
    let thread = |process: &Process, call: &Call| {
        process
            .threads
            .iter()
            .find(|thread| thread.id == call.thread)
            .map(|thread| thread.name.clone())
            .unwrap_or_default()
    };
    gather(reports, &mut events, parts, thread)?;
    Ok(table(CALLS, reports, unit, events, |event| {
        let Shared { name, place, details: call } = &*event.shared;
        let ids = [call.result, event.correlation, call.pid, call.thread].map(Cell::Id);
        [&[Cell::text(name)][..], &ids, &[Cell::Empty, Cell::text(place)]].concat()
    }))
}
