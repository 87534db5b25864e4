//! Where the sampler's rows and stacks go.

use std::io;
use std::path::Path;

use warplight_core::config::Config;
use warplight_log::{SamplerLog, records};

use crate::tree::Tree;

pub struct Output {
    pub tree: Tree,
    pub log: SamplerLog,
}

impl Output {
    pub fn create(
        config: &Config,
        raw: &Path,
        windows: Option<&Path>,
        frequency: u32,
        is_inside: bool,
        logs_symbols: bool,
    ) -> io::Result<Self> {
        let log = SamplerLog::create(config, raw, windows)?;
        let cores = rustix::thread::sched_getaffinity(None).map_or(0, |cores| cores.count());
        log.fact(is_inside.into(), &records::Sampler { frequency, cores }, b"");
        Ok(Self { tree: Tree::new(log.facts.clone(), &config.mode, logs_symbols), log })
    }

    /// Call it once every sample from before `now` has been appended.
    pub fn flush(&mut self, now: i64) {
        self.tree.take_unnamed().log(&self.log.facts);
        self.log.flush(now, now);
    }

    pub fn close(self) {
        self.log.close(self.tree.has_problems());
    }
}
