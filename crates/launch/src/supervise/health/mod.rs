//! Sampling the power, clocks and heat of the job's GPUs. Nothing is started until a process uses one.

mod election;
mod sampler;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use warplight_core::config::Config;
use warplight_core::procfs;
use warplight_log::format::Status;
use warplight_report::logs::JobLog;
use warplight_report::{Run, present};

use self::election::Election;
use self::sampler::Sampler;
use crate::process::tree::ProcessTree;

pub struct Health {
    config: Config,
    election: Election,
    /// The UUIDs of the GPUs that this launcher's processes have used.
    gpus: Vec<u128>,
    /// By log, its count of facts about GPUs when it was last read.
    read: HashMap<PathBuf, u64>,
    sampler: Option<Sampler>,
}

impl Health {
    /// `None` where the launcher could not tell its child from the job.
    pub fn new(config: &Config, run: &Run, report: &Path) -> Option<Self> {
        let election = Election::new(run, report).ok().filter(|_| procfs::is_ours())?;
        Some(Self { config: config.clone(), election, gpus: Vec::new(), read: HashMap::new(), sampler: None })
    }

    /// Call it for the log of each live process of this host.
    pub fn look_at(&mut self, log: &mut JobLog) {
        let facts = log.reader.status(Status::GpuFacts);
        if facts == 0 || self.read.insert(log.path.clone(), facts) == Some(facts) {
            return;
        }
        for uuid in present::gpus_in_use(&mut log.reader)
            .unwrap_or_default()
            .iter()
            .filter_map(|gpu| gpu.uuid_number())
        {
            if !self.gpus.contains(&uuid) {
                self.gpus.push(uuid);
            }
        }
    }

    pub fn forget(&mut self, log: &Path) {
        self.read.remove(log);
    }

    /// Call it after each round of logs.
    pub fn sample(&mut self, tree: &ProcessTree) {
        if self.gpus.is_empty() {
            return;
        }
        // Where sockets are refused, each launcher samples its own.
        let gpus = self.election.share(&self.gpus).unwrap_or_else(|_| self.gpus.clone());
        if self.sampler.is_none() && !gpus.is_empty() {
            // If its log cannot be made, neither can the processes', and they say why.
            self.sampler = Sampler::start(&self.config, tree).ok();
        }
        if let Some(sampler) = &mut self.sampler {
            gpus.into_iter().for_each(|uuid| sampler.add_gpu(uuid));
            sampler.look();
        }
    }
}

impl Drop for Health {
    fn drop(&mut self) {
        if let Some(sampler) = self.sampler.take() {
            sampler.close();
        }
    }
}
