//! Whether a timeline can be recorded. Versions only suggest an answer; the test kernel gives it.

use warplight_core::CauseId;
use warplight_cupti::Version;

use super::each_gpu::is_busy;
use super::{CuptiCopy, Machine, Platform, Test, Verdict};
use crate::advice::{Setting, Tag};
use crate::causes::Cause;

impl CuptiCopy {
    pub fn label(&self) -> String {
        match self.version {
            Some(version) => format!("CUPTI {} ({})", Version(version), self.path),
            None => self.path.clone(),
        }
    }
}

impl Machine {
    pub fn tracing(&self) -> Verdict {
        match &self.test {
            Some(test @ Test { recorded: 1.., fault: None, error: None, cupti, .. }) => {
                let copy = self.cupti.iter().find(|copy| Some(&copy.path) == cupti.as_ref());
                let by = copy.map(|copy| format!(" by {}", copy.label())).unwrap_or_default();
                let untraced: Vec<String> =
                    test.untraced_gpus().map(|(number, _)| number.to_string()).collect();
                let gpus = match test.gpus.len() {
                    _ if !untraced.is_empty() => format!(", but not on GPU {}", untraced.join(" or ")),
                    0 | 1 => String::new(),
                    count => format!(", on each of the {count} GPUs"),
                };
                Verdict::new(Some(true), format!("a test kernel was recorded{by}{gpus}"))
            }
            Some(Test { launched: 1.., recorded: 0, .. }) => {
                Verdict::new(Some(false), "a test kernel ran and left no record")
            }
            Some(_) => Verdict::new(Some(false), "the run of a test kernel failed"),
            None => Verdict::new(Some(false), "the driver did not start"),
        }
    }

    /// Why a copy cannot trace here: a cause's id, and the end of a sentence about the copy.
    pub fn obstacle(&self, copy: &CuptiCopy) -> Option<(CauseId, String)> {
        let by_name = warplight_cupti::search::Candidate::new(copy.path.clone().into()).major;
        let needs = copy.version.map(|version| Version(version).needs_driver_major()).or(by_name);
        if let Some((needs, driver)) =
            needs.zip(self.cuda.version).filter(|(needs, driver)| *needs > driver / 1000)
        {
            let why = format!("needs a CUDA {needs} driver, and this one is for CUDA {}", driver / 1000);
            return Some((CauseId::ToolDriverIncompatible, why));
        }
        let Some(version) = copy.version.map(Version) else {
            let why = copy.error.clone().or(copy.fault.as_ref().map(|fault| format!("its probe {fault}")));
            return Some((
                CauseId::CuptiLibraryNotFound,
                format!("cannot be loaded: {}", why.unwrap_or_default()),
            ));
        };
        if version < Version::OLDEST {
            return Some((
                CauseId::ToolOlderThanDriver,
                "is older than 11.8, the oldest that warplight reads".into(),
            ));
        }
        let gpu = self.cuda.gpus.iter().find(|gpu| copy.does_not_know.contains(&gpu.capability))?.described();
        Some(if gpu.capability.is_retired() {
            (CauseId::GpuUnsupportedByTool, format!("has dropped this GPU ({gpu})"))
        } else {
            let needed =
                gpu.capability.first_cupti().map(|first| format!(", which needs CUPTI {first} or later"));
            (
                CauseId::ToolOlderThanDriver,
                format!("is older than this GPU ({gpu}){}", needed.unwrap_or_default()),
            )
        })
    }

    /// The copy that the user named, or else the one that the test used.
    fn chosen_copy(&self) -> Option<&CuptiCopy> {
        let used = self.test.as_ref().and_then(|test| test.cupti.as_ref());
        self.cupti.iter().find(|copy| copy.named).or(self.cupti.iter().find(|copy| Some(&copy.path) == used))
    }

    /// The setting, with a better copy than the chosen one if the machine has it.
    fn setting_for_cupti(&self) -> Setting {
        let suitable = self.cupti.iter().filter(|copy| self.obstacle(copy).is_none());
        match (self.chosen_copy(), suitable.max_by_key(|copy| copy.version)) {
            (Some(chosen), Some(best))
                if best.version > chosen.version || self.obstacle(chosen).is_some() =>
            {
                self.setting().with([Tag::OtherCopy]).with_quoted("copy", &best.path)
            }
            _ => self.setting(),
        }
    }

    /// What the copies of CUPTI say of themselves.
    pub(super) fn copy_cause(&self) -> Option<Cause> {
        let copy = match self.chosen_copy() {
            Some(chosen) => chosen,
            None if self.cupti.iter().any(|copy| self.obstacle(copy).is_none()) => return None,
            None if self.cupti.is_empty() => {
                let evidence = "no libcupti is in the active Python or conda environment, on the library path \
                                or in a CUDA toolkit";
                return Some(Cause::within(CauseId::CuptiLibraryNotFound, evidence, &self.setting()));
            }
            None => self.cupti.iter().max_by_key(|copy| copy.version)?,
        };
        let (id, why) = self.obstacle(copy)?;
        Some(Cause::within(id, format!("{} {why}", copy.label()), &self.setting_for_cupti()))
    }

    /// What the test showed, where the copies of CUPTI do not explain it.
    pub(super) fn test_causes(&self, test: &Test) -> Vec<Cause> {
        let setting = self.setting_for_cupti();
        // These are judged with more evidence elsewhere. The recorder takes any refusal for a Jetson's.
        // Nor can it always tell a GPU that is too old from one that is too new.
        let is_dropped = self.copy_cause().is_some_and(|cause| cause.id == CauseId::GpuUnsupportedByTool);
        let is_left_out = |id: CauseId| {
            id == CauseId::SlowCuinit
                || id == CauseId::TegraPermissions
                || is_dropped && id == CauseId::ToolOlderThanDriver
        };
        let problems = test.problems.iter().filter(|it| !is_left_out(it.id));
        let mut causes: Vec<Cause> = problems.map(|it| Cause::within(it.id, &it.detail, &setting)).collect();
        if self.tracing().answer == Some(true) {
            causes.extend(self.gpu_causes(test, &setting));
            return causes;
        }
        let refusal = test.problems.iter().find(|it| it.id == CauseId::TegraPermissions);
        let seen =
            match (refusal.or(test.problems.iter().find(|it| !is_left_out(it.id))), &test.fault, &test.error)
            {
                (Some(problem), ..) => problem.detail.clone(),
                (_, Some(fault), _) => {
                    format!("the driver starts by itself, but under the tracer the test {fault}")
                }
                (_, _, Some(error)) => format!("the test kernel could not run: {error}"),
                _ => "a test kernel ran and CUPTI gave no record of it, as one does that is too old".into(),
            };
        let is_vague = causes.iter().all(|cause| cause.id == CauseId::CuptiError);
        if test.error.as_deref().is_some_and(is_busy) {
            causes.insert(0, Cause::within(CauseId::GpuBusy, seen, &setting));
        } else if is_vague && self.copy_cause().is_none() {
            let likeliest = self.platform_cause(&seen).or_else(|| self.shadowing(&seen));
            let otherwise = match test {
                _ if refusal.is_some() => likeliest.is_none().then_some(CauseId::CountersAdminOnly),
                _ if !causes.is_empty() => None,
                Test { fault: Some(_), .. } => Some(CauseId::CuptiError),
                Test { error: Some(_), .. } => Some(CauseId::DriverFault),
                _ => Some(CauseId::ToolOlderThanDriver),
            };
            causes.splice(
                ..0,
                likeliest.into_iter().chain(otherwise.map(|id| Cause::within(id, &seen, &setting))),
            );
        }
        causes
    }

    /// The platform's own limit, for a failure that nothing more exact explains.
    pub(super) fn platform_cause(&self, seen: &str) -> Option<Cause> {
        let (id, place) = match self.system.platform? {
            Platform::Gvisor => (CauseId::SandboxBlocksIoctls, "this is gVisor"),
            Platform::Wsl => (CauseId::WslLimits, "this is WSL"),
            Platform::Jetson if self.system.root != Some(true) => {
                (CauseId::TegraPermissions, "this is a Jetson, without root")
            }
            _ if self.any_gpu(|gpu| gpu.vgpu) == Some(true) => (CauseId::SharedGpuMode, "this is a vGPU"),
            _ => return None,
        };
        Some(Cause::within(id, format!("{place}, and {seen}"), &self.setting()))
    }

    fn shadowing(&self, seen: &str) -> Option<Cause> {
        let folders = &self.system.cupti_folders;
        let second_copy = folders.first().filter(|_| self.cupti.len() > 1);
        let folder =
            self.system.stub_folders.first().or(second_copy).filter(|_| seen.contains("NOT_INITIALIZED"))?;
        let evidence = format!("{seen}, and {folder} is on the library path");
        Some(Cause::within(
            CauseId::CuptiLibraryShadowed,
            evidence,
            &self.setting().with_quoted("folder", folder),
        ))
    }
}
