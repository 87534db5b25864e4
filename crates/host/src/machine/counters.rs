//! Whether this process can read GPU counters. The driver's own rules for permission say whether to
//! try and what the fix is; reading one gives the answer.

use warplight_core::CauseId;
use warplight_cupti::Capability;

use super::{CounterTest, CuptiCopy, Machine, Platform, Runtime};
use crate::advice::{Tag, grant_for};
use crate::causes::Cause;

/// Its updates share this number, so only a probe tells them apart.
const CUPTI_12_6: u32 = 24;
const BY_HELPER: &str =
    "through `warplight-perfmon`, which `warplight kernels` uses by itself; put it before any other program";
const NODE_UNNAMED: &str = "this user can read the profiler's device node, but /proc/driver/nvidia/capabilities, which names it, is hidden";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passed {
    /// The profiler's node, which a container needs mounted.
    Node,
    /// `warplight-perfmon`, which goes before the command.
    Helper,
}

/// Yes, no or unknown, and why.
pub struct Verdict {
    pub answer: Option<bool>,
    pub why: String,
}

impl Verdict {
    pub(super) fn new(answer: Option<bool>, why: impl ToString) -> Self {
        Self { answer, why: why.to_string() }
    }
}

impl CounterTest {
    /// The id of the cause and its evidence, unless the counter was read.
    fn refusal(&self) -> Option<(CauseId, String)> {
        if self.read {
            return None;
        }
        // These say nothing about counters.
        let asides =
            [CauseId::SlowCuinit, CauseId::QueueNotShared, CauseId::CuptiUntested, CauseId::CuptiFlushUnsafe];
        let problem = self.problems.iter().find(|problem| !asides.contains(&problem.id));
        Some(match (problem, &self.fault, &self.error) {
            (Some(problem), ..) => (problem.id, problem.detail.clone()),
            (_, Some(fault), _) => (CauseId::CountersFailed, format!("the test {fault}")),
            (_, _, Some(error)) => {
                (CauseId::CountersFailed, format!("the test kernel could not run: {error}"))
            }
            _ => (
                CauseId::CountersFailed,
                "the test kernel ran, and its duration counter gave no number".into(),
            ),
        })
    }
}

impl Machine {
    pub fn counters(&self) -> Verdict {
        let expected = self.counters_by_rules();
        let Some(test) = &self.counter_test else {
            return match expected.answer {
                Some(true) => Verdict::new(None, format!("{}, but no counter was read", expected.why)),
                _ => expected,
            };
        };
        let refusal = test.refusal().map(|(id, _)| id);
        match refusal {
            None if expected.answer == Some(true) => {
                Verdict::new(Some(true), format!("one was read on GPU {}; {}", test.gpu, expected.why))
            }
            None => Verdict::new(Some(true), format!("one was read on GPU {}", test.gpu)),
            Some(CauseId::QueueTimeout) => {
                Verdict::new(None, "others are using them, and the turn did not come")
            }
            Some(_) if self.tracing().answer != Some(true) => {
                Verdict::new(Some(false), "they need tracing to work")
            }
            Some(_) => Verdict::new(Some(false), format!("reading one on GPU {} failed", test.gpu)),
        }
    }

    /// What can be told without trying.
    pub fn counters_by_rules(&self) -> Verdict {
        let mig = self.any_gpu(|gpu| gpu.mig) == Some(true);
        let gpus = &self.cuda.gpus;
        let too_old = !gpus.is_empty() && gpus.iter().all(|gpu| gpu.described().capability.is_retired());
        match self.permission().0 {
            _ if !self.cuda.started() => Verdict::new(Some(false), "the driver did not start"),
            _ if self.system.mps == Some(true) => Verdict::new(Some(false), "there are none under MPS"),
            Verdict { answer: Some(true), why } if too_old => {
                Verdict::new(Some(false), format!("{why}, but `warplight kernels` needs Turing or later"))
            }
            Verdict { answer: Some(true), why } if self.copy_too_old().is_some() => {
                Verdict::new(Some(false), format!("{why}, but CUPTI is too old for `warplight kernels`"))
            }
            Verdict { answer: Some(true), why } if mig => {
                Verdict::new(Some(true), format!("{why}; under MIG, not those of shared units"))
            }
            verdict => verdict,
        }
    }

    /// Which grant this driver and kernel understand.
    pub(super) fn grant(&self) -> Option<Tag> {
        let numbers = |version: &str| {
            let mut parts = version.split(['.', '-']).map(|part| part.parse::<u32>().ok());
            Some((parts.next()??, parts.next().flatten().unwrap_or(0)))
        };
        let old_kernel = self.system.kernel.as_deref().and_then(numbers).is_some_and(|it| it < (5, 8));
        let (release, _) = numbers(self.driver_version()?)?;
        Some(grant_for(release, !old_kernel && self.any_gpu(|gpu| gpu.mig) != Some(true)))
    }

    fn has_node_grant(&self) -> bool {
        self.grant() == Some(Tag::NodeDriver) && self.module.profiler_node_readable == Some(true)
    }

    /// The newest copy that `kernels` could choose, if none of them can read counters.
    fn copy_too_old(&self) -> Option<&CuptiCopy> {
        let any_named = self.cupti.iter().any(|copy| copy.named);
        let usable = || self.cupti.iter().filter(|it| it.named == any_named && self.obstacle(it).is_none());
        let is_old = |copy: &CuptiCopy| {
            copy.range_profiler.map_or(copy.version.is_some_and(|it| it < CUPTI_12_6), |has| !has)
        };
        usable().max_by_key(|copy| copy.version).filter(|_| usable().all(is_old))
    }

    /// The verdict on permission alone, and for a refusal its cause.
    fn permission(&self) -> (Verdict, Option<CauseId>) {
        let open = |why: &str| (Verdict::new(Some(true), why), None);
        let unknown = |why: &str| (Verdict::new(None, why), None);
        match (self.system.platform, self.system.root) {
            (Some(Platform::Wsl), _) => return unknown("under WSL, a setting in Windows decides"),
            (Some(Platform::Gvisor), _) => return unknown("under gVisor, the sandbox's operator decides"),
            (Some(Platform::Jetson), Some(true)) => return open("this is root on a Jetson"),
            (Some(Platform::Jetson), _) => return unknown("a Jetson may keep them for root"),
            _ if self.any_gpu(|gpu| gpu.vgpu) == Some(true) => {
                return unknown("on a vGPU, the hypervisor decides");
            }
            _ => {}
        }
        let grant = self.grant();
        if self.module.admin_only == Some(false) {
            return open("the driver allows every user (RmProfilingAdminOnly: 0)");
        }
        if self.has_node_grant() && !self.module.grants.capability_file_hidden {
            return open("this user can read the profiler's device node");
        }
        let (Some(sets), Some(in_namespace)) = (&self.system.capabilities, self.system.user_namespace) else {
            return unknown("this process's capabilities cannot be seen");
        };
        let counts = |name: &&String| *name == "sys_admin" || grant.is_some_and(|it| it != Tag::OldDriver);
        let best =
            |set: &[String]| set.iter().find(counts).map(|name| format!("CAP_{}", name.to_uppercase()));
        if let Some(held) = best(&sets.effective)
            && !in_namespace
        {
            return open(&format!("this process has {held}"));
        }
        if self.module.grants.helper && counts(&&"perfmon".to_owned()) {
            return open(BY_HELPER);
        }
        if self.has_node_grant() {
            return unknown(NODE_UNNAMED);
        }
        if let Some(why) = self.hidden_grant() {
            return (Verdict::new(Some(false), why), Some(CauseId::GrantNotVisible));
        }
        if self.module.admin_only.is_none() {
            return unknown("/proc/driver/nvidia/params cannot be seen");
        }
        // On a host every process has a full bounding set. In these containers someone added to it.
        let was_added =
            matches!(self.system.container, Some(Runtime::Docker | Runtime::Podman | Runtime::Kubernetes));
        let (id, why) = match best(&sets.bounding) {
            _ if self.lacks_lease() => (CauseId::CountersAdminOnly, self.why_no_lease().to_owned()),
            _ if in_namespace => (
                CauseId::CapabilityNotEffective,
                "this is a user namespace, where no capability counts".to_owned(),
            ),
            Some(added) if was_added => (
                CauseId::CapabilityNotEffective,
                format!("the container has {added}, but this user's process does not"),
            ),
            _ if !sets.effective.is_empty() => {
                (CauseId::CountersAdminOnly, "CAP_PERFMON is not enough here".into())
            }
            _ => (CauseId::CountersAdminOnly, "this process has no capability that counts".into()),
        };
        (Verdict::new(Some(false), format!("RmProfilingAdminOnly is 1, and {why}")), Some(id))
    }

    /// The grant that a launcher has to pass on for its command to use it.
    pub fn grant_to_pass_on(&self) -> Option<Passed> {
        if self.has_node_grant() {
            return (self.module.admin_only != Some(false)).then_some(Passed::Node);
        }
        (self.permission().0.why == BY_HELPER).then_some(Passed::Helper)
    }

    /// Why this process may not read counters.
    fn permission_cause(&self) -> Option<Cause> {
        let (Verdict { why, .. }, id) = self.permission();
        let not_root = id? == CauseId::CapabilityNotEffective && self.system.user_namespace == Some(false);
        let mut setting = self.setting().with(not_root.then_some(Tag::NotRoot));
        let has_perfmon =
            self.system.capabilities.iter().flat_map(|it| &it.bounding).any(|it| it == "perfmon");
        if !has_perfmon || self.grant() == Some(Tag::OldDriver) {
            setting = setting.with_word("cap", "sys_admin");
        }
        Some(Cause::within(id?, why, &setting.with(self.grant_tags())))
    }

    /// What stands in the way of counters and not of a timeline.
    pub(super) fn counter_causes(&self) -> Vec<Cause> {
        let mut causes = Vec::from_iter(self.permission_cause());
        let setting = self.setting();
        causes.extend(self.copy_too_old().map(|copy| {
            let evidence = format!("{} has no Range Profiler, which came with 12.6 Update 2", copy.label());
            Cause::within(CauseId::CuptiTooOldForCounters, evidence, &setting)
        }));
        let modes = [
            (self.system.mps, "MPS is running"),
            (self.any_gpu(|gpu| gpu.vgpu), "NVML shows a vGPU"),
            (self.any_gpu(|gpu| gpu.mig), "NVML shows a GPU in MIG mode"),
        ];
        let modes: Vec<&str> =
            modes.iter().filter(|(on, _)| *on == Some(true)).map(|(_, what)| *what).collect();
        if !modes.is_empty() {
            causes.push(Cause::within(CauseId::SharedGpuMode, modes.join("; "), &setting));
        }
        // From Hopper on, DCGM reads the GPU by other means.
        let before_hopper =
            self.cuda.gpus.iter().map(super::Gpu::described).find(|it| it.capability < Capability(9, 0));
        if let Some(gpu) = before_hopper
            && self.system.dcgm == Some(true)
        {
            let evidence =
                format!("DCGM is running, and holds the counters while it watches this GPU ({gpu})");
            causes.push(Cause::within(
                CauseId::PerfmonHeldByOther,
                evidence,
                &setting.clone().with([Tag::Dcgm]),
            ));
        }
        let refusal = self.counter_test.as_ref().and_then(CounterTest::refusal);
        if let Some((id, evidence)) = refusal
            && self.tracing().answer == Some(true)
        {
            let is_denied = id == CauseId::CountersAdminOnly;
            if is_denied && self.permission().0.why == NODE_UNNAMED {
                let setting = setting.clone().with([Tag::CapabilitiesHidden]);
                causes.push(Cause::within(
                    CauseId::GrantNotVisible,
                    format!("{evidence}; {NODE_UNNAMED}"),
                    &setting,
                ));
            } else {
                let of_platform = self.platform_cause(&evidence).filter(|_| is_denied);
                causes.push(of_platform.unwrap_or_else(|| Cause::within(id, evidence, &setting)));
            }
        }
        if let Some(lock) = self.system.locks.iter().find(|lock| !lock.writable || lock.held == Some(true)) {
            let state = if lock.writable { "is held by a process" } else { "cannot be written by this user" };
            let evidence = format!("{} (owner {}, mode {}) {state}", lock.path, lock.owner, lock.mode);
            causes.push(Cause::within(
                CauseId::NcuLockFile,
                evidence,
                &setting.with_quoted("lock", &lock.path),
            ));
        }
        causes
    }
}
