//! A cause that was found: its entry in the catalogue, the evidence, and the narrowest fix for this machine.

use std::path::Path;

use warplight_core::CauseId;

use crate::advice::Setting;
use crate::facts::DriverFacts;

/// A cause that was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub id: CauseId,
    /// What is wrong, in general.
    pub title: &'static str,
    /// What was seen, in this case.
    pub evidence: String,
    pub fix: String,
}

/// Programs that hand the work to a process that is not their descendant, or that drop our variables.
const CLIENTS: [&str; 11] = [
    "docker",
    "podman",
    "nerdctl",
    "enroot",
    "docker-compose",
    "kubectl",
    "sbatch",
    "qsub",
    "ssh",
    "sudo",
    "systemctl",
];

impl Cause {
    /// `driver_version` is the driver's CUDA version, such as 12040. An id from a later release
    /// gets a title but no fix.
    pub fn new(id: CauseId, evidence: impl ToString, driver_version: Option<u32>) -> Self {
        let cause = Self::within(id, evidence, &Setting::for_driver(driver_version));
        Self { title: id.entry().map_or(cause.title, |entry| entry.title), ..cause }
    }

    /// A cause with the narrowest fix for this setting.
    pub fn within(id: CauseId, evidence: impl ToString, setting: &Setting) -> Self {
        let (title, fix) = id
            .entry()
            .map_or(("something went wrong", String::new()), |entry| (entry.meaning, setting.fix(entry)));
        Self { id, title, evidence: evidence.to_string(), fix }
    }

    /// Why no process of a job started CUDA. `failure` is how its command failed, if it did.
    pub fn of_unstarted_cuda(facts: &DriverFacts, command: &str, failure: Option<&str>) -> Self {
        let program = Path::new(command).file_name().and_then(|name| name.to_str()).unwrap_or(command);
        // These start their programs on other nodes, so this one's driver says nothing.
        let is_here =
            !["srun", "salloc", "mpirun", "mpiexec"].contains(&program.split('.').next().unwrap_or(program));
        let (id, evidence) = if CLIENTS.contains(&program) {
            (
                CauseId::WorkloadOutsideProcessTree,
                format!("{program} runs its workload out of warplight's reach"),
            )
        } else if is_here && !facts.kernel_driver && !facts.library_on_path {
            (CauseId::NoDriver, "this machine has no NVIDIA driver, so no GPU can be used".to_owned())
        } else if let Some(failure) = failure {
            (CauseId::LauncherError, format!("{program} {failure} before it called cuInit"))
        } else if let Some(hidden) = facts.invisible_gpus()
            && is_here
        {
            (CauseId::GpuNotVisible, format!("no process started CUDA, and {hidden}"))
        } else {
            (CauseId::CudaNotStarted, format!("neither {program} nor its children called cuInit"))
        };
        Self::new(id, evidence, None)
    }

    /// Why a job's `cuInit` never succeeded.
    pub fn of_failed_cuinit(facts: &DriverFacts) -> Self {
        match facts.invisible_gpus() {
            Some(hidden) => Self::new(CauseId::GpuNotVisible, hidden, None),
            None => Self::new(
                CauseId::CuinitFailed,
                "the program called cuInit, and it was not seen to succeed",
                None,
            ),
        }
    }

    /// Why a job that started CUDA launched nothing.
    pub fn of_idle_gpu(facts: &DriverFacts) -> Self {
        match facts.invisible_gpus() {
            Some(hidden) => Self::new(CauseId::GpuNotVisible, hidden, None),
            None => {
                Self::new(CauseId::NoGpuWork, "CUPTI was tracing, and saw no kernel, copy or memset", None)
            }
        }
    }
}

impl DriverFacts {
    fn invisible_gpus(&self) -> Option<&'static str> {
        if self.gpus_hidden {
            Some("CUDA_VISIBLE_DEVICES hides every GPU")
        } else {
            (self.kernel_driver && !self.device_node)
                .then_some("the host has an NVIDIA driver but /dev has no GPU")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_names_the_wheel_that_this_driver_can_run() {
        let fix = |id, driver| Cause::new(id, "", Some(driver)).fix;
        assert!(fix(CauseId::CuptiLibraryNotFound, 12040).starts_with("pip install nvidia-cuda-cupti-cu12 "));
        assert!(fix(CauseId::ToolOlderThanDriver, 13000).ends_with("/nvidia/cu13/lib/libcupti.so.13`"));
        assert!(fix(CauseId::GpuUnsupportedByTool, 13000).contains("-cu12 "));
    }

    #[test]
    fn a_job_that_never_started_cuda_gets_the_likeliest_reason() {
        let healthy = DriverFacts { kernel_driver: true, device_node: true, ..DriverFacts::default() };
        let id = |facts: &DriverFacts, command, failure| Cause::of_unstarted_cuda(facts, command, failure).id;
        assert_eq!(id(&DriverFacts::default(), "python", None), CauseId::NoDriver);
        assert_eq!(id(&DriverFacts::default(), "srun", None), CauseId::CudaNotStarted);
        assert_eq!(id(&healthy, "/usr/bin/sbatch", None), CauseId::WorkloadOutsideProcessTree);
        assert_eq!(id(&healthy, "python", Some("exited with 1")), CauseId::LauncherError);
        assert_eq!(
            id(&DriverFacts { device_node: false, ..healthy.clone() }, "python", None),
            CauseId::GpuNotVisible
        );
        assert_eq!(id(&healthy, "python", None), CauseId::CudaNotStarted);
    }
}
