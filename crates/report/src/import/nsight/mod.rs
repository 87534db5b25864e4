//! Nsight Systems' SQLite exports, known from its manual and from exports that users have published.

mod cuda;
mod database;
mod facts;
mod nvtx;
mod own_tables;
mod row_batches;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use warplight_core::tables::{AllocationFailure, Collective};

use self::database::{Database, Value};
use super::Advance;
use super::sorted_rows::Owner;
use super::store::{Found, Refusal, Store, Times};
use crate::Result;

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const MEMCPYS: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const SYNCS: &str = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION";
const NVTX: &str = "NVTX_EVENTS";
/// The calls are read twice.
const LARGE_TABLES: [&str; 7] = [KERNELS, MEMCPYS, MEMSETS, CALLS, CALLS, SYNCS, NVTX];
const OTHER_SIGNS: [&str; 4] =
    ["StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA", "TARGET_INFO_SESSION_START_TIME"];
const GRAPHICS: [(&str, &str); 3] =
    [("VULKAN_WORKLOAD", "Vulkan"), ("OPENGL_WORKLOAD", "OpenGL"), ("DX12_WORKLOAD", "Direct3D")];
/// A global id is a machine, a pid and a tid, the last two of this many bits.
const ID_BITS: u32 = 24;
const ID_MASK: i64 = (1 << ID_BITS) - 1;

struct Import<'a, 'b> {
    database: &'a Database<'a>,
    store: &'a mut Store<'b>,
    /// By machine and pid, the processes that have events.
    processes: BTreeMap<i64, Seen>,
}

#[derive(Default)]
struct Seen {
    owner: Owner,
    calls_cuda: bool,
    devices: BTreeSet<u32>,
    thread_names: BTreeMap<u32, String>,
}

pub fn read(path: &Path, store: &mut Store<'_>, advance: Advance<'_>) -> Result<Found> {
    let database = Database::open(path, &LARGE_TABLES, advance)?;
    if database.has("StringTable") {
        return Ok(Err(Refusal::GpuWork(
            "it is a database of nvprof's, not an Nsight Systems export".into(),
        )));
    }
    if !LARGE_TABLES.iter().chain(&OTHER_SIGNS).any(|table| database.has(table)) {
        return Ok(Err(Refusal::NoTrace(
            "it is an SQLite database, but has none of the tables of an Nsight Systems export".into(),
        )));
    }
    if let Some((_, api)) = GRAPHICS.iter().find(|(table, _)| database.has(table))
        && ![KERNELS, MEMCPYS, MEMSETS].iter().any(|table| database.has(table))
    {
        return Ok(Err(Refusal::GpuWork(format!("its GPU work is {api}'s, and only CUDA's can be read"))));
    }
    let mut import = Import { database: &database, store, processes: BTreeMap::new() };
    import.cuda()?;
    import.nvtx()?;
    import.overheads()?;
    import.own_table::<Collective>()?;
    import.own_table::<AllocationFailure>()?;
    import.into_trace().map(Ok)
}

impl Import<'_, '_> {
    fn process(&mut self, global_id: Value<'_>) -> &mut Seen {
        let owner = self.processes.len() as Owner;
        self.processes.entry(process_of(global_id)).or_insert_with(|| Seen { owner, ..Seen::default() })
    }
}

fn process_of(global_id: Value<'_>) -> i64 {
    global_id.integer().unwrap_or(0) >> ID_BITS
}

fn thread_of(global_id: Value<'_>) -> u32 {
    (global_id.integer().unwrap_or(0) & ID_MASK) as u32
}

fn times(start: Value<'_>, end: Value<'_>) -> Times {
    (start.integer(), start.integer().zip(end.integer()).and_then(|(start, end)| end.checked_sub(start)))
}
