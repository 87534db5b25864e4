//! The sampler on a thread of the launcher, which sees a program from its start and adds no thread to it.

use std::sync::Arc;

use warplight_core::config::Config;
use warplight_log::RAW_FOLDER;
use warplight_stacks::sampler::{Control, Root, Sampler, THREAD_NAME, may_read_descendants};

use crate::process::tree::ProcessTree;

/// Dropping it stops the sampler.
pub struct Sampling(Arc<Control>);

impl Sampling {
    /// Tells the job's processes whether they need a sampler of their own.
    pub fn announce(config: &mut Config) {
        if let Some(sampling) = &mut config.sources.sampling {
            sampling.by_launcher = may_read_descendants();
        }
    }

    /// If its log cannot be made, neither can the processes', and they say why.
    pub fn start(config: &Config, tree: &ProcessTree) -> Option<Self> {
        let (root, raw) = (
            Root::Children { except: tree.other_children(), witness: tree.witness },
            config.report.join(RAW_FOLDER),
        );
        let sampler =
            Sampler::new(config, config.sources.sampling?, root, &raw, config.windows.as_deref(), false)
                .ok()?;
        let control = Arc::new(Control::default());
        let (shared, name) = (control.clone(), THREAD_NAME.to_string_lossy().into_owned());
        std::thread::Builder::new().name(name).spawn(move || sampler.run(&shared)).ok()?;
        Some(Self(control))
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        self.0.stop();
    }
}
