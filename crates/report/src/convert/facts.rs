//! The first pass over a log: everything that its events need to be understood.

use std::collections::BTreeMap;

use foldhash::HashMap;
use warplight_core::CauseId;
use warplight_log::Record;
use warplight_log::records::{self as log, Body, ClockReading, WindowCalls};

use crate::batch::Name;
use crate::{Cuda, Device, Problem, Sampler, gpu_uuid};

#[derive(Clone, Default)]
pub struct Facts {
    pub readings: Vec<ClockReading>,
    pub domains: HashMap<u32, Name>,
    /// By domain and category.
    pub categories: HashMap<(u32, u32), Name>,
    pub thread_names: BTreeMap<u32, String>,
    pub stream_names: BTreeMap<u32, String>,
    pub devices: BTreeMap<u32, Device>,
    pub context_devices: HashMap<u32, u32>,
    pub cuda: Option<Cuda>,
    pub problems: Vec<Problem>,
    pub stack_problems: Vec<Problem>,
    pub stacks: super::stacks::Definitions,
    pub sampler: Option<Sampler>,
    pub communicators: super::collectives::Communicators,
    /// The id of NCCL's domain.
    pub nccl_domain: Option<u32>,
    /// In real time. Set if the process recorded only inside windows.
    pub edges: Option<Vec<i64>>,
    /// In real time. Set once the job has nothing more to record.
    pub last_window_closed: Option<i64>,
    /// In the report's folder of runs, for as long as the job lasts.
    pub windows_file: Option<String>,
    pub window_calls: Vec<WindowCalls>,
    pub first_range_id: u64,
    lasting_names: Vec<(log::LastingName, u32, Box<[u8]>)>,
}

impl Facts {
    pub fn take(&mut self, record: Record<'_>) {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if let Some((reading, _)) = record.get::<ClockReading>() {
            self.readings.push(reading);
        } else if let Some((_, name)) = record.get::<log::DomainName>() {
            self.domains.insert(record.aux, Name::new(&text(name)));
            if name == warplight_core::collectives::NCCL_DOMAIN.as_bytes() {
                self.nccl_domain = Some(record.aux);
            }
        } else if let Some((log::Communicator { id, ranks }, _)) = record.get() {
            self.communicators.add(id, ranks as u32);
        } else if let Some((log::CategoryName { category }, name)) = record.get() {
            self.categories.insert((record.aux, category as u32), Name::new(&text(name)));
        } else if let Some((log::ThreadName { thread }, name)) = record.get() {
            self.thread_names.insert(thread as u32, text(name));
        } else if let Some((log::StreamName { stream }, name)) = record.get() {
            self.stream_names.insert(stream as u32, text(name));
        } else if let Some((found, name)) = record.get::<log::Device>() {
            self.devices.insert(found.id, device(&found, text(name)));
        } else if let Some((log::Context { context, device }, _)) = record.get() {
            self.context_devices.insert(context, device);
        } else if let Some((log::CudaStarted { driver_version }, _)) = record.get() {
            self.cuda.get_or_insert_default().driver_version =
                Some(driver_version as u32).filter(|&version| version != 0);
        } else if let Some((log::CuptiLoaded { version }, path)) = record.get() {
            let cuda = self.cuda.get_or_insert_default();
            (cuda.cupti_version, cuda.cupti_path) = (Some(version as u32), Some(text(path)));
        } else if let Some((_, problem)) = record.get::<log::Problem>() {
            self.problems.extend(parse_problem(&text(problem)));
        } else if let Some((_, problem)) = record.get::<log::StackProblem>() {
            self.stack_problems.extend(parse_problem(&text(problem)));
        } else if let Some((log::Sampler { frequency, cores }, _)) = record.get() {
            self.sampler = Some(Sampler { frequency, cores, in_process: record.aux == 1 });
        } else if let Some((log::CudaReady { after_ns }, _)) = record.get() {
            self.cuda.get_or_insert_default().cuinit_ns = Some(after_ns);
        } else if let Some((_, file)) = record.get::<log::Windowed>() {
            self.windows_file = Some(text(file)).filter(|name| !name.contains('/'));
            self.edges.get_or_insert_default();
        } else if let Some((log::WindowEdge { index, realtime }, _)) = record.get() {
            // After a gap, no later edge can be placed.
            let edges = self.edges.get_or_insert_default();
            edges.extend((edges.len() as u64 == index).then_some(realtime));
            self.last_window_closed = (record.aux == 1).then_some(realtime);
        } else if let Some((calls, _)) = record.get::<WindowCalls>() {
            self.window_calls.push(calls);
        } else if let Some((log::FirstRangeId { id }, _)) = record.get() {
            self.first_range_id = id;
        } else if let Some((lasting, name)) = record.get() {
            self.lasting_names.push((lasting, record.aux, name.into()));
        } else {
            self.stacks.take(record);
        }
    }

    /// The names of kind `B` that a capped log keeps here, each after its stream and its number.
    pub fn lasting_names<B: Body>(&self) -> impl Iterator<Item = (u32, u32, &[u8])> {
        let of_kind = self.lasting_names.iter().filter(|(lasting, ..)| lasting.kind == u32::from(B::KIND));
        of_kind.map(|(lasting, id, name)| (lasting.stream, *id, &**name))
    }
}

fn parse_problem(text: &str) -> Option<Problem> {
    text.split_once(' ').map(|(id, detail)| Problem::new(CauseId::parse(id), detail))
}

fn device(found: &log::Device, name: String) -> Device {
    Device {
        id: found.id,
        name,
        uuid: gpu_uuid(u128::from_be_bytes(found.uuid)),
        compute_capability: found.capability,
        memory_bytes: found.memory_bytes,
        memory_bandwidth_kb_per_s: found.bandwidth_kb_per_s,
        l2_bytes: found.l2_bytes,
        clock_khz: found.clock_khz,
        sms: found.sms,
        warp_size: found.warp_size,
        warps_per_sm: found.warps_per_sm,
        blocks_per_sm: found.blocks_per_sm,
        shared_bytes_per_sm: found.shared_per_sm,
        registers_per_sm: found.registers_per_sm,
        shared_bytes_per_block: found.shared_per_block,
        registers_per_block: found.registers_per_block,
        threads_per_block: found.threads_per_block,
    }
}
