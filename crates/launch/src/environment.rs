//! What a job's processes are given so that they record.

use std::ffi::OsString;
use std::path::PathBuf;

use warplight_core::config::{Config, variable};

/// The variables to set, and with `None` those to remove.
pub type Variables = Vec<(OsString, Option<OsString>)>;

#[derive(Clone)]
pub struct Environment {
    /// The libraries that the driver and NVTX are to load.
    pub cuda_hook: Option<PathBuf>,
    pub nvtx_hook: Option<PathBuf>,
    pub config: Config,
    /// The file of the queue for the GPUs' counters.
    pub queue: Option<PathBuf>,
    /// Variables that hold no path of warplight's, and so are the same in a container.
    pub others: Vec<(String, String)>,
}

impl Environment {
    pub fn hooks(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let hooks = [(variable::CUDA_HOOK, &self.cuda_hook), (variable::NVTX_HOOK, &self.nvtx_hook)];
        hooks.into_iter().filter_map(|(name, path)| Some((name, path.as_ref()?)))
    }

    pub fn variables(&self) -> Variables {
        let mut variables: Variables =
            self.hooks().map(|(name, path)| (name.into(), Some(path.into()))).collect();
        variables.extend(self.config.to_variables().into_iter().map(|(name, value)| (name.into(), value)));
        if let Some(queue) = &self.queue {
            variables.push((warplight_queue::variable::FILE.into(), Some(queue.into())));
        }
        variables.extend(assignments(&self.others));
        variables
    }

    /// The variables to set where none of ours is inherited.
    pub fn set_variables(&self) -> Vec<(OsString, OsString)> {
        self.variables().into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

pub fn assignments(pairs: &[(String, String)]) -> Variables {
    pairs.iter().map(|(name, value)| (name.into(), Some(value.into()))).collect()
}
