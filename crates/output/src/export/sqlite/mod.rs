//! An SQLite database with the tables of `schema.sql`. Times count from the start of the recording.

mod events;

use std::path::Path;

use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, OpenFlags};
use warplight_core::tables::GpuMetric;
use warplight_report::export_notes;

use super::{Export, Ids, Result, Source, notes};

/// A global id is a machine, a pid and a tid, the last two of this many bits.
const ID_BITS: u32 = 24;
const MACHINE: i64 = 1 << (2 * ID_BITS);

/// Adds a row, given as `column: value`.
macro_rules! insert {
    ($connection:expr, $table:ident { $first:ident: $first_value:expr $(, $column:ident: $value:expr)* $(,)? }) => {
        $connection
            .prepare_cached(concat!(
                "insert into ", stringify!($table), "(", stringify!($first), $(",", stringify!($column),)*
                ") values (?", $(insert!(@slot $column),)* ")"
            ))?
            .execute(rusqlite::params![$first_value $(, $value)*])?
    };
    (@slot $column:ident) => { ",?" };
}
use insert;

struct Database<'a> {
    export: &'a Export<'a>,
    connection: &'a Connection,
    strings: HashMap<Box<str>, i64>,
    gpu_ids: Ids,
    /// By host, and by UUID or else number.
    gpus: HashMap<(&'a str, std::result::Result<&'a str, u32>), u32>,
}

pub fn write(export: &Export<'_>, path: &Path) -> Result<()> {
    // SQLite would take a relative name that begins with `file:` for a URI.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    // The file has a temporary name until it is whole, so it needs no journal.
    connection.execute_batch("pragma journal_mode = off; pragma synchronous = off; begin")?;
    connection.execute_batch(include_str!("schema.sql"))?;
    let (strings, gpu_ids, gpus) = Default::default();
    let mut database = Database { export, connection: &connection, strings, gpu_ids, gpus };
    database.session()?;
    for source in &export.sources {
        database.process(source)?;
        database.events(source)?;
    }
    for report in export.reports {
        for sampler in &report.samplers {
            database.own_table::<GpuMetric>(&Source { report, process: sampler, pid: sampler.pid })?;
        }
    }
    Ok(connection.execute_batch("commit")?)
}

fn global_id(source: &Source<'_>, thread: u32) -> i64 {
    MACHINE | i64::from(source.pid) << ID_BITS | i64::from(thread % (1 << ID_BITS))
}

impl<'a> Database<'a> {
    fn string(&mut self, text: &str) -> Result<i64> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let id = self.strings.len() as i64 + 1;
        insert!(self.connection, StringIds { id: id, value: text });
        self.strings.insert(text.into(), id);
        Ok(id)
    }

    fn time(&self, time_ns: i64) -> i64 {
        time_ns.saturating_sub(self.export.origin_ns)
    }

    fn session(&self) -> Result<()> {
        for (name, value) in
            [("EXPORT_PRODUCT_NAME", "warplight"), ("EXPORT_PRODUCT_VERSION", env!("CARGO_PKG_VERSION"))]
        {
            insert!(self.connection, META_DATA_EXPORT { name: name, value: value });
        }
        for piece in notes::pieces(self.export)? {
            insert!(self.connection, META_DATA_EXPORT { name: export_notes::KEY, value: piece });
        }
        self.connection.execute(
            "insert into TARGET_INFO_SESSION_START_TIME values (?1, strftime(?2, ?1 / 1000000000, 'unixepoch'), \
             strftime(?2, ?1 / 1000000000, 'unixepoch', 'localtime'))",
            (self.export.origin_ns, "%Y-%m-%dT%H:%M:%S"),
        )?;
        let processes = || self.export.sources.iter().map(|source| source.process);
        let length = processes().map(|process| self.time(process.ended_ns)).max().unwrap_or(0);
        insert!(
            self.connection,
            ANALYSIS_DETAILS { globalVid: MACHINE, duration: length, startTime: 0, stopTime: length }
        );
        let hosts: HashSet<&String> = processes().map(|process| &process.host).collect();
        if let [host] = Vec::from_iter(hosts)[..] {
            insert!(
                self.connection,
                TARGET_INFO_SYSTEM_ENV { globalVid: MACHINE, name: "Hostname", value: host }
            );
        }
        Ok(())
    }

    fn process(&mut self, source: &Source<'a>) -> Result<()> {
        let (process, connection) = (source.process, self.connection);
        insert!(
            connection,
            PROCESSES { globalPid: global_id(source, 0), pid: source.pid, name: process.command }
        );
        if let Some(rank) = process.rank {
            insert!(connection, MPI_RANKS { globalTid: global_id(source, process.pid), rank: rank });
        }
        for thread in &process.threads {
            let name = self.string(&thread.name)?;
            insert!(connection, ThreadNames { nameId: name, globalTid: global_id(source, thread.id) });
        }
        for device in &process.devices {
            let key = (
                process.host.as_str(),
                if device.uuid.is_empty() { Err(device.id) } else { Ok(&*device.uuid) },
            );
            if !self.gpus.contains_key(&key) {
                let (id, [major, minor]) = (self.gpu_ids.claim(device.id), device.compute_capability);
                self.gpus.insert(key, id);
                insert!(
                    connection,
                    TARGET_INFO_GPU {
                        vmId: MACHINE,
                        id: id,
                        cuDevice: device.id,
                        name: device.name,
                        uuid: device.uuid.trim_start_matches("GPU-"),
                        l2CacheSize: device.l2_bytes,
                        totalMemory: device.memory_bytes.cast_signed(),
                        memoryBandwidth: device.memory_bandwidth_kb_per_s.saturating_mul(1000).cast_signed(),
                        clockRate: i64::from(device.clock_khz) * 1000,
                        smCount: device.sms,
                        maxRegistersPerBlock: device.registers_per_block,
                        maxRegistersPerSm: device.registers_per_sm,
                        maxShmemPerBlock: device.shared_bytes_per_block,
                        maxShmemPerSm: device.shared_bytes_per_sm,
                        threadsPerWarp: device.warp_size,
                        maxWarpsPerSm: device.warps_per_sm,
                        maxBlocksPerSm: device.blocks_per_sm,
                        maxThreadsPerBlock: device.threads_per_block,
                        computeMajor: major,
                        computeMinor: minor,
                        smMajor: major,
                        smMinor: minor,
                    }
                );
            }
            insert!(
                connection,
                TARGET_INFO_CUDA_DEVICE { gpuId: self.gpus[&key], cudaId: device.id, pid: source.pid }
            );
        }
        Ok(())
    }
}
