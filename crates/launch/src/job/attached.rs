//! A session for a process that is already running, as `import warplight` needs one. The process sets the variables
//! itself and samples itself. This one only looks after the session, until that process ends.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use warplight_core::{Identity, Liveness};
use warplight_host::placement;
use warplight_report::folder::RUNS;

use crate::library::{self, GATE};
use crate::plan::Plan;
use crate::process::tree::ProcessTree;
use crate::supervise::health::Health;
use crate::supervise::recording::Recording;
use crate::supervise::watch::{self, Watch};

impl Plan {
    /// `announce` is given the variables that make the process `pid` record, but for those that name the library.
    pub fn attend(
        self,
        pid: u32,
        announce: impl FnOnce(Vec<(&'static str, Option<OsString>)>) -> Result<()>,
    ) -> Result<()> {
        let (process, tree) = (Identity::of_child(pid), ProcessTree::before_fork());
        let (mut session, output) = self.claim_names(None, pid)?;
        let run = self.describe(pid);
        let recording = Recording::prepare(&self, &output, &run.id, &output.own.join(RUNS));
        let mut recording = recording.map_err(|problem| anyhow!(problem.detail))?;
        recording.environment.config.windows = session.windows_file();
        session.begin(&self, &output, &run);
        output.commit();
        announce(recording.environment.config.to_variables())?;
        session.announce();

        let config = &recording.environment.config;
        let mut health = if self.samples_gpus { Health::new(config, &run, &output.path) } else { None };
        let mut watch = Watch::new();
        while process.liveness() == Liveness::Running {
            watch.look(&output.own, &tree, health.as_mut());
            std::thread::sleep(watch::INTERVAL);
        }
        Ok(())
    }
}

/// Puts the recorder where it outlasts this process. Gives its path, and that of the library which NVTX is to load.
pub fn place_recorder() -> Result<[PathBuf; 2]> {
    let temporary = std::env::temp_dir().join(format!("warplight-{}", rustix::process::geteuid().as_raw()));
    let fix = "set XDG_CACHE_HOME to a folder of yours that allows execution";
    let placed = placement::place(library::NAME, library::RECORDER, &temporary).ok();
    let placed = placed.filter(|placed| !placed.is_in_memory());
    let recorder = placed.with_context(|| format!("no folder can hold warplight's library; {fix}"))?.path;
    ensure!(!GATE.is_empty(), "recording from Python needs glibc");
    let gate = library::place_gate(&recorder)
        .with_context(|| format!("cannot write beside {}; {fix}", recorder.display()))?;
    Ok([recorder, gate])
}
