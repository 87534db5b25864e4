//! What makes a job record itself, from before its start to its end.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::time::Instant;

use warplight_core::config::{Config, Launcher, Storage, Trigger};
use warplight_counters::Request;
use warplight_log::{COMPLETE_MARK, storage, suits_mappings, tail};
use warplight_report::folder::MARKER;
use warplight_report::{Problem, cause_of_write};

use super::missed::Missed;
use super::schedule::Schedule;
use super::watch;
use crate::claim::Output;
use crate::environment::Environment;
use crate::library::Library;
use crate::plan::Plan;
use crate::process::tree::ProcessTree;

pub struct Recording {
    pub environment: Environment,
    pub schedule: Option<Schedule>,
    library: Library,
    missed: Missed,

    last_look: Instant,
}

impl Recording {
    /// `windows` is where to put the file of capture windows, if there are any.
    pub fn prepare(plan: &Plan, output: &Output, run_id: &str, windows: &Path) -> Result<Self, Problem> {
        let library = Library::place(&output.own)?;
        let schedule =
            Schedule::new(&plan.capture, windows.join(format!("{run_id}.windows"))).map_err(|error| {
                let detail =
                    format!("the program ran unrecorded, with no file for its capture windows: {error}");
                Problem::new(cause_of_write(&error), detail)
            })?;
        let is_mapped = File::open(output.path.join(MARKER)).is_ok_and(|it| suits_mappings(&it));
        let local = if is_mapped { None } else { tail::make_job_folder(run_id) };
        let trigger = &plan.capture.trigger;
        let config = Config {
            report: output.own.clone(),
            complete_mark: output.rank_dir.as_ref().map(|_| output.way_to_report().join(COMPLETE_MARK)),
            sources: plan.sources,
            flush_interval: plan.flush_interval,
            windows: schedule.as_ref().map(|schedule| schedule.file.clone()),
            trigger: trigger.clone(),
            cupti: plan.cupti.clone(),
            mode: plan.session.mode.clone(),
            storage: Storage {
                reserve: storage::reserve_in(&output.own),
                local,
                ..Storage::from_environment()
            },
            launcher: output.link().map(|link| Launcher { run: run_id.into(), link: link.into() }),
            counters: plan.counters.as_ref().map(Request::encode),
        };
        let needs_cuda = plan.sources.cuda || *trigger == Trigger::ProfilerApi;
        let needs_nvtx = plan.sources.nvtx || matches!(trigger, Trigger::Range(_));
        let missed = Missed::new(config.launcher.as_ref(), library.for_cuda());
        let environment = Environment {
            cuda_hook: needs_cuda.then(|| library.for_cuda().into()),
            nvtx_hook: needs_nvtx.then(|| library.for_nvtx().into()),
            config,
            queue: None,
            others: Vec::new(),
        };
        tell_of_other_tools(&environment);
        Ok(Self { environment, schedule, library, missed, last_look: Instant::now() })
    }

    /// Call it often while the job runs. `logs` has the `raw` folder.
    pub fn look(&mut self, logs: &Path, tree: &ProcessTree) {
        self.missed.collect_failures(logs);
        if self.last_look.elapsed() >= watch::INTERVAL {
            self.last_look = Instant::now();
            self.library.restore();
            self.missed.look_for_other_users(tree);
        }
    }

    /// What went wrong while the job ran.
    pub fn problems(&mut self, logs: &Path) -> Vec<Problem> {
        self.missed.collect_failures(logs);
        self.library.restore();
        self.library.problem().into_iter().chain(self.missed.problem()).collect()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // This fails, as it should, while a process or a log still needs it.
        if let Some(local) = &self.environment.config.storage.local {
            let _ = fs::remove_dir(local);
        }
    }
}

/// Only one tool can have each of the variables that make the driver and NVTX load a library.
fn tell_of_other_tools(environment: &Environment) {
    for (name, _) in environment.hooks() {
        if let Some(other) = env::var_os(name).filter(|other| !other.is_empty()) {
            let other = other.display();
            log::info!(
                "{name} was already set, to {other}; it holds one path, so that tool will not see this run"
            );
        }
    }
}
