//! The CUDA tables of an export.

use foldhash::{HashMap, HashSet};
use warplight_core::names;
use warplight_core::tables::labels::{Api, Direction, Launch, MEMSET, Memory, MemoryOperation, Wait};
use warplight_core::tables::{
    Allocation, ApiCall, Graph, Kernel, Memcpy, Memset, Overhead, Synchronization, Text,
};

use super::database::Value;
use super::{CALLS, Import, KERNELS, MEMCPYS, MEMSETS, SYNCS, process_of, thread_of, times};
use crate::Result;
use crate::import::sorted_rows::Owner;

const RUNTIME_CLASS: i64 = 0;
const DRIVER_CLASS: i64 = 1;

/// Imports a table of work on a GPU. Each further column is bound to a name for the row's fields.
macro_rules! gpu_work {
    ($import:ident, $table:expr, [$($value:ident = $column:literal),* $(,)?], $row:ident { $($fields:tt)* }) => {
        $import.database.each(
            $table,
            ["start", "end", "globalPid", "deviceId", "contextId", "streamId", "correlationId", $($column),*],
            |[start, end, process, device, context, stream, correlation, $($value),*]| {
                let row = $row {
                    device: device.number(),
                    context: context.number(),
                    stream: stream.number(),
                    correlation: correlation.number(),
                    $($fields)*
                    ..$row::default()
                };
                let owner = $import.user_of(process, device);
                $import.store.push(owner, times(start, end), row)
            },
        )
    };
}

impl Import<'_, '_> {
    pub fn cuda(&mut self) -> Result<()> {
        self.kernels()?;
        self.copies()?;
        self.calls()?;
        self.syncs()?;
        self.allocations()?;
        gpu_work!(
            self,
            "CUPTI_ACTIVITY_KIND_GRAPH_TRACE",
            [graph = "graphId"],
            Graph {
                name: self.store.text(format!("Graph {}", graph.number()).as_bytes())?,
                graph: graph.number(),
            }
        )
    }

    #[rustfmt::skip]
    fn kernels(&mut self) -> Result<()> {
        gpu_work!(self, KERNELS, [
            demangled = "demangledName", short = "shortName", mangled = "mangledName",
            grid_x = "gridX", grid_y = "gridY", grid_z = "gridZ",
            block_x = "blockX", block_y = "blockY", block_z = "blockZ",
            cluster_x = "clusterX", cluster_y = "clusterY", cluster_z = "clusterZ",
            registers = "registersPerThread", local = "localMemoryPerThread",
            fixed = "staticSharedMemory", dynamic = "dynamicSharedMemory", executed = "sharedMemoryExecuted",
            launch = "launchType", graph = "graphId", node = "graphNodeId",
        ], Kernel {
            name: self.first_text(&[demangled, short, mangled])?,
            mangled_name: self.first_text(&[mangled, demangled, short])?,
            grid_x: grid_x.number(), grid_y: grid_y.number(), grid_z: grid_z.number(),
            block_x: block_x.number(), block_y: block_y.number(), block_z: block_z.number(),
            cluster_x: cluster_x.number(), cluster_y: cluster_y.number(), cluster_z: cluster_z.number(),
            registers: registers.number(), local_bytes_per_thread: local.number(),
            static_shared_bytes: fixed.number(), dynamic_shared_bytes: dynamic.number(),
            shared_executed_bytes: executed.number(),
            // An export's codes are CUPTI's plus one.
            launch_type: Launch::from_code(launch.number().saturating_sub(1)),
            graph: graph_of(graph, node), graph_node: node_of(node),
        })
    }

    #[rustfmt::skip]
    fn copies(&mut self) -> Result<()> {
        gpu_work!(self, MEMCPYS, [
            bytes = "bytes", kind = "copyKind", source = "srcKind", destination = "dstKind",
            from = "srcDeviceId", to = "dstDeviceId", graph = "graphId", node = "graphNodeId",
            count = "copyCount",
        ], Memcpy {
            name: self.store.text(Direction::from_code(kind.number()).operation().as_bytes())?,
            bytes: bytes.integer().unwrap_or(0), direction: Direction::from_code(kind.number()),
            source_kind: memory(source), destination_kind: memory(destination),
            source_device: from.id(), destination_device: to.id(),
            batch_size: count.id().filter(|&count| count > 1),
            graph: graph_of(graph, node), graph_node: node_of(node),
        })?;
        gpu_work!(self, MEMSETS, [
            bytes = "bytes", value = "value", kind = "memKind", graph = "graphId", node = "graphNodeId",
        ], Memset {
            name: self.store.text(MEMSET.as_bytes())?,
            bytes: bytes.integer().unwrap_or(0), value: value.number(), memory_kind: memory(kind),
            graph: graph_of(graph, node), graph_node: node_of(node),
        })
    }

    fn calls(&mut self) -> Result<()> {
        let known = self.call_names()?;
        let columns = ["start", "end", "globalTid", "nameId", "eventClass", "correlationId", "returnValue"];
        self.database.each(CALLS, columns, |[start, end, thread, name, class, correlation, result]| {
            let (name, api) = name.integer().and_then(|id| known.get(&id).copied()).unwrap_or_default();
            let api = match class.integer() {
                Some(RUNTIME_CLASS) => Api::Runtime,
                Some(DRIVER_CLASS) => Api::Driver,
                _ => api,
            };
            let process = self.process(thread);
            process.calls_cuda = true;
            let (owner, thread) = (process.owner, thread_of(thread));
            let (correlation, result) = (correlation.number(), result.number());
            self.store.push(
                owner,
                times(start, end),
                ApiCall { name, api, thread, correlation, result, ..ApiCall::default() },
            )
        })
    }

    /// By string id, each call's name and the API that the name suggests.
    ///
    /// An export with backtraces lists a call twice, as `cudaMalloc` and `cudaMalloc_v3020`. Such a
    /// name keeps its suffix, or the two would be counted as one name called twice as often.
    fn call_names(&mut self) -> Result<HashMap<i64, (Text, Api)>> {
        let mut ids = HashSet::default();
        self.database.each(CALLS, ["nameId"], |[id]| {
            ids.extend(id.integer());
            Ok(())
        })?;
        let found = ids.into_iter().map(|id| Ok((id, self.database.string_by_id(id)?)));
        let found: Vec<(i64, String)> = found.collect::<Result<_>>()?;
        let all: HashSet<&str> = found.iter().map(|(_, name)| name.as_str()).collect();
        let describe = |(id, name): &(i64, String)| {
            let name = Some(names::api_call(name)).filter(|bare| !all.contains(bare)).unwrap_or(name);
            let api = if name.starts_with("cuda") { Api::Runtime } else { Api::Driver };
            Ok((*id, (self.store.text(name.as_bytes())?, api)))
        };
        found.iter().map(describe).collect()
    }

    fn syncs(&mut self) -> Result<()> {
        let columns = [
            "start",
            "end",
            "globalPid",
            "deviceId",
            "contextId",
            "streamId",
            "correlationId",
            "syncType",
            "eventId",
        ];
        self.database.each(
            SYNCS,
            columns,
            |[start, end, process, device, context, stream, correlation, kind, event]| {
                let row = Synchronization {
                    name: self.store.text(Wait::from_code(kind.number()).label().as_bytes())?,
                    device: device.id(),
                    context: context.number(),
                    stream: stream.id(),
                    event: event.id(),
                    correlation: correlation.number(),
                    ..Synchronization::default()
                };
                let owner = self.user_of(process, device);
                self.store.push(owner, times(start, end), row)
            },
        )
    }

    #[rustfmt::skip]
    fn allocations(&mut self) -> Result<()> {
        let columns = [
            "start", "globalPid", "deviceId", "contextId", "streamId", "correlationId",
            "address", "bytes", "memKind", "memoryOperationType", "pooled", "totalBytes", "reservedBytes",
        ];
        self.database.each("CUDA_GPU_MEMORY_USAGE_EVENTS", columns, |values| {
            let [start, process, device, context, stream, correlation, address, bytes, kind, operation, pooled, total, reserved] = values;
            let operation = match operation.id() {
                None if total.integer().is_some() => MemoryOperation::Total,
                code => MemoryOperation::from_code(code.map_or(0, |code| code + 1)),
            };
            let row = Allocation {
                name: self.store.text(operation.label().as_bytes())?,
                device: device.id(), context: context.id(), stream: stream.id(),
                correlation: correlation.number(),
                address: address.integer().unwrap_or(0).cast_unsigned(),
                bytes: bytes.integer().unwrap_or(0), memory_kind: memory(kind),
                pooled: pooled.integer() == Some(1), total_bytes: total.integer(), reserved_bytes: reserved.integer(),
                ..Allocation::default()
            };
            let owner = self.user_of(process, device);
            self.store.push(owner, times(start, start), row)
        })
    }

    /// Comes last, because overhead alone does not make a process worth listing.
    pub fn overheads(&mut self) -> Result<()> {
        ["PROFILER_OVERHEAD", "CUPTI_ACTIVITY_KIND_OVERHEAD"].into_iter().try_for_each(|table| {
            self.database.each(
                table,
                ["start", "end", "globalTid", "nameId"],
                |[start, end, thread, name]| {
                    let Some(process) = self.processes.get(&process_of(thread)) else { return Ok(()) };
                    let name = self.database.text(name, self.store)?;
                    self.store.push(
                        process.owner,
                        times(start, end),
                        Overhead { name, ..Overhead::default() },
                    )
                },
            )
        })
    }

    fn user_of(&mut self, process: Value<'_>, device: Value<'_>) -> Owner {
        let process = self.process(process);
        process.devices.extend(device.id());
        process.owner
    }

    /// The first of these that is not empty.
    pub fn first_text(&mut self, values: &[Value<'_>]) -> Result<Text> {
        let mut texts = values.iter().map(|&value| self.database.text(value, self.store));
        texts.find(|text| !matches!(text, Ok(Text(0)))).unwrap_or(Ok(Text::default()))
    }
}

/// An export's codes are CUPTI's less one.
fn memory(kind: Value<'_>) -> Memory {
    Memory::from_code(kind.id().map_or(0, |code| code + 1))
}

fn node_of(node: Value<'_>) -> Option<u64> {
    node.integer().filter(|&node| node != 0).map(i64::cast_unsigned)
}

/// Older exports have only the node's id, whose upper half is the graph's.
fn graph_of(graph: Value<'_>, node: Value<'_>) -> Option<u32> {
    graph.id().or_else(|| node_of(node).map(|node| (node >> 32) as u32)).filter(|&graph| graph != 0)
}
