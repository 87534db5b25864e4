//! What makes a job record itself, from before its start to its end.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warplight_log::{Contact, Settings, Storage, Trigger, suits_mappings, tail, variable};
use warplight_report::{Problem, cause};

use super::args::GraphTrace;
use super::family::Family;
use super::library::Library;
use super::missed::Missed;
use super::schedule::Schedule;
use super::{Lane, Options, Output, Variables, watch};
use crate::console;

pub struct Recording {
    pub variables: Variables,
    pub schedule: Option<Schedule>,
    library: Library,
    missed: Missed,
    /// The job's folder in local memory, if its logs cannot be mapped in the report.
    local: Option<PathBuf>,
    last_look: Instant,
}

impl Recording {
    /// `windows` is where to put the file of capture windows, if there are any.
    pub fn prepare(
        options: &Options,
        trigger: Trigger,
        output: &Output,
        run_id: &str,
        windows: &Path,
    ) -> Result<Self, Problem> {
        let library = Library::place(&output.own)?;
        let schedule =
            Schedule::new(options, windows.join(format!("{run_id}.windows"))).map_err(|error| {
                let detail =
                    format!("the program ran unrecorded, with no file for its capture windows: {error}");
                Problem::new(cause::of_write(&error), detail)
            })?;
        let mut variables = hooks(options, &trigger, &library);
        let flush_ms = if options.cuda_flush_interval == 0 { u32::MAX } else { options.cuda_flush_interval };
        let settings = Settings {
            report: output.own.clone(),
            cuda: options.traces(Lane::Cuda),
            nvtx: options.traces(Lane::Nvtx),
            whole_graphs: options.cuda_graph_trace == GraphTrace::Graph,
            allocations: options.cuda_memory_usage,
            flush_interval: Duration::from_millis(flush_ms.into()),
            windows: schedule.as_ref().map(|schedule| schedule.file.clone()),
            trigger,
            cupti: options.cupti(),
        };
        let contact = output.link().map(|link| Contact { run: run_id.into(), link: link.into() });
        let is_mapped = File::open(output.path.join(warplight_report::folder::MARKER))
            .is_ok_and(|it| suits_mappings(&it));
        let local = if is_mapped { None } else { tail::make_job_folder(run_id) };
        let reserve = Storage::reserve_in(&output.own).map(|bytes| bytes.to_string().into());
        let storage: [(&str, Option<OsString>); 3] = [
            (variable::RESERVE, reserve),
            (variable::LOCAL, local.clone().map(Into::into)),
            (variable::LAUNCHER, contact.as_ref().map(|contact| contact.encode(&output.own))),
        ];
        variables.extend(
            settings.to_variables().into_iter().chain(storage).map(|(name, value)| (name.into(), value)),
        );
        let missed = Missed::new(contact.as_ref(), library.for_cuda());
        Ok(Self { variables, schedule, library, missed, local, last_look: Instant::now() })
    }

    /// Call it often while the job runs. `logs` has the `raw` folder.
    pub fn look(&mut self, logs: &Path, family: &Family) {
        self.missed.collect_failures(logs);
        if self.last_look.elapsed() >= watch::INTERVAL {
            self.last_look = Instant::now();
            self.library.restore();
            self.missed.look_for_other_users(family);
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
        if let Some(local) = &self.local {
            let _ = fs::remove_dir(local);
        }
    }
}

/// The variables that make the driver and NVTX load the library.
fn hooks(options: &Options, trigger: &Trigger, library: &Library) -> Variables {
    let wanted = [
        (
            variable::CUDA_HOOK,
            library.for_cuda(),
            options.traces(Lane::Cuda) || *trigger == Trigger::ProfilerApi,
        ),
        (
            variable::NVTX_HOOK,
            library.for_nvtx(),
            options.traces(Lane::Nvtx) || matches!(trigger, Trigger::Range(_)),
        ),
    ];
    let mut variables = Variables::new();
    for (name, path, _) in wanted.into_iter().filter(|(.., is_wanted)| *is_wanted) {
        if let Some(other) = env::var_os(name).filter(|other| !other.is_empty()) {
            console::notice(format_args!(
                "{name} was already set, to {}; it holds one path, so that tool will not see this run",
                other.display()
            ));
        }
        variables.push((name.into(), Some(path.into())));
    }
    variables
}
