//! What an export says about its machine, processes, threads and GPUs.

use std::collections::BTreeMap;

use super::{ID_MASK, Import, Seen, process_of, thread_of};
use crate::import::store::Trace;
use crate::{Cuda, Device, Named, Process, Result, export_notes};

impl Import<'_, '_> {
    pub fn into_trace(mut self) -> Result<Trace> {
        let database = self.database;
        let (mut origin_ns, mut host) = (0, String::new());
        database.each("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"], |[start]| {
            origin_ns = start.integer().unwrap_or(0);
            Ok(())
        })?;
        database.each_where(
            "TARGET_INFO_SYSTEM_ENV",
            ["name", "value"],
            "name = 'Hostname'",
            |[_, name]| database.string(name).map(|name| host = name),
        )?;
        let (mut commands, mut ranks) = (BTreeMap::new(), BTreeMap::new());
        database.each("PROCESSES", ["globalPid", "name"], |[process, name]| {
            database.string(name).map(|name| commands.extend([(process_of(process), name)]))
        })?;
        database.each("MPI_RANKS", ["globalTid", "rank"], |[thread, rank]| {
            ranks.extend(rank.id().map(|rank| (process_of(thread), rank)));
            Ok(())
        })?;
        // A name given through NVTX is there already, and stays.
        database.each("ThreadNames", ["globalTid", "nameId"], |[thread, name]| {
            if let Some(process) = self.processes.get_mut(&process_of(thread)) {
                process.thread_names.entry(thread_of(thread)).or_insert(database.string(name)?);
            }
            Ok(())
        })?;
        let mut renumbered = BTreeMap::new();
        database.each("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"], |[pid, device, gpu]| {
            renumbered.extend(gpu.id().map(|gpu| ((pid.number(), device.number()), gpu)));
            Ok(())
        })?;
        let gpus = self.gpus()?;
        let mut notes = Vec::new();
        let is_note = format!("name = '{}'", export_notes::KEY);
        database.each_where("META_DATA_EXPORT", ["name", "value"], &is_note, |[_, piece]| {
            notes.extend(piece.bytes().unwrap_or_default());
            Ok(())
        })?;

        let describe = |(key, seen): (i64, Seen)| {
            let pid = (key & ID_MASK) as u32;
            let device = |&id: &u32| {
                let gpu = gpus.get(renumbered.get(&(pid, id)).unwrap_or(&id))?;
                Some(Device { id, ..gpu.clone() })
            };
            let named_rank =
                || seen.thread_names.values().find_map(|name| name.strip_prefix("MPI Rank ")?.parse().ok());
            let command = commands.get(&key).and_then(|path| path.rsplit('/').next());
            let process = Process {
                host: host.clone(),
                pid,
                rank: ranks.get(&key).copied().or_else(named_rank),
                command: command.unwrap_or_default().to_owned(),
                cuda: (seen.calls_cuda || !seen.devices.is_empty()).then(Cuda::default),
                devices: seen.devices.iter().filter_map(device).collect(),
                threads: seen.thread_names.into_iter().map(|(id, name)| Named { id, name }).collect(),
                ..Process::default()
            };
            (process, vec![seen.owner])
        };
        Ok(Trace {
            origin_ns,
            began_at_origin: true,
            processes: self.processes.into_iter().map(describe).collect(),
            notes,
        })
    }

    /// By their number on the machine.
    #[rustfmt::skip]
    fn gpus(&self) -> Result<BTreeMap<u32, Device>> {
        let columns = [
            "id", "name", "uuid", "computeMajor", "computeMinor", "totalMemory", "memoryBandwidth", "l2CacheSize",
            "clockRate", "smCount", "threadsPerWarp", "maxWarpsPerSm", "maxBlocksPerSm", "maxShmemPerSm",
            "maxRegistersPerSm", "maxShmemPerBlock", "maxRegistersPerBlock", "maxThreadsPerBlock",
        ];
        let mut gpus = BTreeMap::new();
        self.database.each("TARGET_INFO_GPU", columns, |values| {
            let [id, name, uuid, major, minor, memory, bandwidth, l2, clock, counts @ ..] = values;
            let [
                sms, warp_size, warps_per_sm, blocks_per_sm, shared_bytes_per_sm,
                registers_per_sm, shared_bytes_per_block, registers_per_block, threads_per_block,
            ] = counts.map(|count| count.number());
            let [memory_bytes, bandwidth, clock] =
                [memory, bandwidth, clock].map(|value| value.integer().unwrap_or(0).cast_unsigned());
            let uuid = self.database.string(uuid)?;
            gpus.insert(id.number(), Device {
                id: id.number(),
                name: self.database.string(name)?,
                uuid: if uuid.is_empty() || uuid.starts_with("GPU-") { uuid } else { format!("GPU-{uuid}") },
                compute_capability: [major.number(), minor.number()],
                memory_bandwidth_kb_per_s: bandwidth / 1000, clock_khz: (clock / 1000) as u32,
                memory_bytes, l2_bytes: l2.number(),
                sms, warp_size, warps_per_sm, blocks_per_sm, shared_bytes_per_sm,
                registers_per_sm, shared_bytes_per_block, registers_per_block, threads_per_block,
            });
            Ok(())
        })?;
        Ok(gpus)
    }
}
