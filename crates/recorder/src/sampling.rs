//! The sampler on a thread of this process, for when no launcher can read it.

use warplight_core::config::Config;
use warplight_core::procfs::Stat;
use warplight_stacks::sampler::{Control, Root, Sampler, THREAD_NAME};

use crate::recorder::Recorder;

/// No chain of parents is longer, unless pids were reused while it was followed.
const MAX_ANCESTORS: usize = 256;

/// Starts one, if one is needed. The recorder stops it at exit.
pub fn start(recorder: &'static Recorder) {
    if recorder.sampler.get().is_none()
        && let Some(control) = spawn(recorder)
    {
        let _ = recorder.sampler.set(control);
    }
}

fn spawn(recorder: &'static Recorder) -> Option<&'static Control> {
    let config = recorder.config;
    let sampling = config.sources.sampling?;
    if sampling.by_launcher && recorder.has_launcher && descends_from_launcher(config) {
        return None;
    }
    let (folder, windows) = (&recorder.folder, recorder.windows_file.as_deref());
    let sampler =
        Sampler::new(config, sampling, Root::ThisProcess, folder, windows, !recorder.has_launcher).ok()?;
    let control: &'static Control = Box::leak(Box::default());
    crate::threads::spawn(THREAD_NAME, move || sampler.run(control)).ok()?;
    Some(control)
}

fn descends_from_launcher(config: &Config) -> bool {
    let Some(launcher) = config.launcher.as_ref().and_then(|launcher| launcher.pid()) else { return false };
    let parent = |pid: &u32| Some(Stat::read(pid)?.parent);
    std::iter::successors(Some(std::process::id()), parent).take(MAX_ANCESTORS).any(|pid| pid == launcher)
}
