//! The rows of a process, in the database's tables and codes.

use foldhash::{HashMap, HashSet};
use rusqlite::types::Value as SqlValue;
use warplight_core::tables::labels::{Memory, MemoryOperation, Style, Wait};
use warplight_core::tables::{
    Allocation, ApiCall, Graph, Kernel, Mark, Memcpy, Memset, Overhead, Range, Row, Synchronization,
};
use warplight_core::{for_each_table, names};

use super::{Database, global_id, insert};
use crate::export::cells::{COMMON_COLUMNS, Value, own_columns};
use crate::export::{Result, Source, is_spelled_out};

// The types of NVTX event.
const CATEGORY: u32 = 33;
const MARK: u32 = 34;
const PUSH_POP: u32 = 59;
const START_END: u32 = 60;
const DOMAIN: u32 = 75;
/// A synchronisation's stream or event, where it has none.
const NONE: u32 = u32::MAX;

impl Database<'_> {
    pub fn events(&mut self, source: &Source<'_>) -> Result<()> {
        self.gpu_work(source)?;
        self.calls(source)?;
        self.nvtx(source)?;
        // Queries expect the profiler's overhead under another name, so `calls` has written it.
        for_each_table!(Other => {
            if !is_spelled_out::<Other>() && Other::INDEX != Overhead::INDEX {
                self.own_table::<Other>(source)?;
            }
        });
        Ok(())
    }

    /// A table that the schema has no counterpart of keeps its name and its columns. It is there only if it has rows.
    pub fn own_table<R: Row>(&self, source: &Source<'_>) -> Result<()> {
        if source.process.stored::<R>().rows == 0 {
            return Ok(());
        }
        let own = R::TABLE.columns[COMMON_COLUMNS..].iter().map(|column| column.name);
        let columns: Vec<&str> = ["start", "end", "globalPid", "name"].into_iter().chain(own).collect();
        let table = R::TABLE.name;
        self.connection
            .execute(&format!("create table if not exists {table} ({})", columns.join(", ")), ())?;
        let slots = vec!["?"; columns.len()].join(", ");
        let mut insert = self.connection.prepare(&format!("insert into {table} values ({slots})"))?;
        self.export.each(source, |row: &R, texts| {
            let (start, end) = self.span(row.start_ns(), row.duration_ns());
            let common = [
                Value::Int(start),
                Value::Int(end),
                Value::Int(global_id(source, 0)),
                Value::Text(&texts[row.name()]),
            ];
            let own = own_columns(*row, texts).into_iter().map(|(_, value)| value);
            insert.execute(rusqlite::params_from_iter(
                common.into_iter().map(Some).chain(own).map(sql_value),
            ))?;
            Ok(())
        })
    }

    fn span(&self, start_ns: i64, duration_ns: i64) -> (i64, i64) {
        (self.time(start_ns), self.time(start_ns).saturating_add(duration_ns))
    }

    #[rustfmt::skip]
    fn gpu_work(&mut self, source: &Source<'_>) -> Result<()> {
        let (export, connection) = (self.export, self.connection);
        macro_rules! work {
            ($row:ident, $table:ident { $($columns:tt)* }) => {{
                let (start, end) = self.span($row.start_ns, $row.duration_ns);
                insert!(connection, $table {
                    start: start, end: end, deviceId: $row.device, contextId: $row.context, streamId: $row.stream,
                    correlationId: $row.correlation, globalPid: global_id(source, 0), graphId: $row.graph, $($columns)*
                });
                Ok(())
            }};
        }
        // By the id of the whole name, which takes long to parse.
        let mut short_names = HashMap::default();
        export.each(source, |row: &Kernel, texts| {
            let (name, mangled) = (self.string(&texts[row.name])?, self.string(&texts[row.mangled_name])?);
            let short = match short_names.get(&name) {
                Some(&short) => short,
                None => *short_names.entry(name).or_insert(self.string(names::base(&texts[row.name]))?),
            };
            work!(row, CUPTI_ACTIVITY_KIND_KERNEL {
                demangledName: name, shortName: short, mangledName: mangled,
                launchType: row.launch_type as u32 + 1, registersPerThread: row.registers,
                gridX: row.grid_x, gridY: row.grid_y, gridZ: row.grid_z,
                blockX: row.block_x, blockY: row.block_y, blockZ: row.block_z,
                clusterX: row.cluster_x, clusterY: row.cluster_y, clusterZ: row.cluster_z,
                staticSharedMemory: row.static_shared_bytes, dynamicSharedMemory: row.dynamic_shared_bytes,
                sharedMemoryExecuted: row.shared_executed_bytes, localMemoryPerThread: row.local_bytes_per_thread,
                graphNodeId: row.graph_node.map(u64::cast_signed),
            })
        })?;
        export.each(source, |row: &Memcpy, _| work!(row, CUPTI_ACTIVITY_KIND_MEMCPY {
            bytes: row.bytes, copyKind: row.direction as u32, copyCount: row.batch_size.unwrap_or(1),
            srcKind: memory(row.source_kind), dstKind: memory(row.destination_kind),
            srcDeviceId: row.source_device, dstDeviceId: row.destination_device,
            graphNodeId: row.graph_node.map(u64::cast_signed),
        }))?;
        export.each(source, |row: &Memset, _| work!(row, CUPTI_ACTIVITY_KIND_MEMSET {
            bytes: row.bytes, value: row.value, memKind: memory(row.memory_kind),
            graphNodeId: row.graph_node.map(u64::cast_signed),
        }))?;
        export.each(source, |row: &Graph, _| work!(row, CUPTI_ACTIVITY_KIND_GRAPH_TRACE {}))
    }

    #[rustfmt::skip]
    fn calls(&mut self, source: &Source<'_>) -> Result<()> {
        let (export, connection, process) = (self.export, self.connection, global_id(source, 0));
        export.each(source, |row: &ApiCall, texts| {
            let ((start, end), name) = (self.span(row.start_ns, row.duration_ns), self.string(&texts[row.name])?);
            insert!(connection, CUPTI_ACTIVITY_KIND_RUNTIME {
                start: start, end: end, eventClass: row.api as u32, globalTid: global_id(source, row.thread),
                correlationId: row.correlation, nameId: name, returnValue: row.result,
            });
            Ok(())
        })?;
        export.each(source, |row: &Synchronization, texts| {
            let (start, end) = self.span(row.start_ns, row.duration_ns);
            insert!(connection, CUPTI_ACTIVITY_KIND_SYNCHRONIZATION {
                start: start, end: end, deviceId: row.device, contextId: row.context,
                streamId: row.stream.unwrap_or(NONE), eventId: row.event.unwrap_or(NONE),
                correlationId: row.correlation, globalPid: process,
                syncType: Wait::from_label(texts[row.name].as_bytes()) as u32,
            });
            Ok(())
        })?;
        export.each(source, |row: &Allocation, texts| {
            let operation = MemoryOperation::from_label(texts[row.name].as_bytes());
            insert!(connection, CUDA_GPU_MEMORY_USAGE_EVENTS {
                start: self.time(row.start_ns), globalPid: process, deviceId: row.device, contextId: row.context,
                streamId: row.stream, correlationId: row.correlation, address: row.address.cast_signed(),
                bytes: row.bytes, memKind: memory(row.memory_kind),
                memoryOperationType: (operation as u32).checked_sub(1).filter(|&code| code <= 1),
                pooled: row.pooled, totalBytes: row.total_bytes, reservedBytes: row.reserved_bytes,
            });
            Ok(())
        })?;
        export.each(source, |row: &Overhead, texts| {
            let ((start, end), name) = (self.span(row.start_ns, row.duration_ns), self.string(&texts[row.name])?);
            insert!(connection, PROFILER_OVERHEAD {
                start: start, end: end, globalTid: process, nameId: name, returnValue: 0,
            });
            Ok(())
        })
    }

    /// Names are written in place, since every range may have one of its own.
    #[rustfmt::skip]
    fn nvtx(&self, source: &Source<'_>) -> Result<()> {
        let connection = self.connection;
        let mut domains: HashMap<Box<str>, u32> = [("".into(), 0)].into_iter().collect();
        let mut categories = HashSet::default();
        macro_rules! annotation {
            ($row:ident, $texts:ident, { $($columns:tt)* }) => {{
                let (start, thread) = (self.time($row.start_ns), global_id(source, $row.thread));
                let (domain_name, category_name) = (&$texts[$row.domain], &$texts[$row.category_name]);
                if !domains.contains_key(domain_name) {
                    let id = domains.len() as u32;
                    domains.insert(domain_name.into(), id);
                    insert!(connection, NVTX_EVENTS {
                        start: start, eventType: DOMAIN, text: domain_name, globalTid: thread, domainId: id,
                    });
                }
                let domain = domains[domain_name];
                if !category_name.is_empty() && categories.insert((domain, $row.category)) {
                    insert!(connection, NVTX_EVENTS {
                        start: start, eventType: CATEGORY, text: category_name, globalTid: thread,
                        domainId: domain, category: $row.category,
                    });
                }
                insert!(connection, NVTX_EVENTS {
                    start: start, text: &$texts[$row.name], globalTid: thread, domainId: domain,
                    category: Some($row.category).filter(|&category| category != 0), color: $row.color,
                    int64Value: $row.payload_int, uint64Value: $row.payload_uint.map(u64::cast_signed),
                    doubleValue: $row.payload_float, $($columns)*
                });
                Ok(())
            }};
        }
        self.export.each(source, |row: &Range, texts| annotation!(row, texts, {
            end: self.span(row.start_ns, row.duration_ns).1,
            eventType: if row.style == Style::PushPop { PUSH_POP } else { START_END },
            endGlobalTid: row.end_thread.map(|thread| global_id(source, thread)),
            inputShapes: unless_empty(&texts[row.input_shapes]), inputTypes: unless_empty(&texts[row.input_types]),
            inputValues: unless_empty(&texts[row.input_values]),
        }))?;
        self.export.each(source, |row: &Mark, texts| annotation!(row, texts, { eventType: MARK }))
    }
}

/// The database's codes are CUPTI's less one, with the unknown kind last.
fn memory(kind: Memory) -> u32 {
    (kind as u32).checked_sub(1).unwrap_or(Memory::ManagedStatic as u32)
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn sql_value(value: Option<Value<'_>>) -> SqlValue {
    match value {
        None => SqlValue::Null,
        Some(Value::Int(number)) => SqlValue::Integer(number),
        Some(Value::Uint(number)) => SqlValue::Integer(number.cast_signed()),
        Some(Value::Float(number)) => SqlValue::Real(number),
        Some(Value::Text(text) | Value::Json(text)) => SqlValue::Text(text.into()),
        Some(Value::Dimensions([x, y, z])) => SqlValue::Text(format!("{x}, {y}, {z}")),
    }
}
