//! From a machine's facts to its causes: first what stops tracing, then what slows it, then what
//! stops counters or other profilers.

use warplight_core::CauseId;

use super::{Cuda, Fault, Machine, Platform, Runtime, SLOW_SECONDS};
use crate::advice::{Setting, Tag};
use crate::causes::Cause;

/// With less room in the temporary folder, profilers that stage their reports there fail.
const LEAST_FREE_BYTES: u64 = 64_000_000;

impl Machine {
    pub fn causes(&self) -> Vec<Cause> {
        let mut found = Vec::from_iter(self.driver_cause());
        let has_driver = self.cuda.library.is_some();
        if has_driver || self.cupti.iter().any(|copy| copy.named) {
            found.extend(self.copy_cause());
        }
        found.extend(self.test.iter().flat_map(|test| self.test_causes(test)));
        found.extend(self.slowness());
        if self.cuda.started() {
            found.extend(self.counter_causes());
        }
        found.extend(self.environment_causes());
        let mut causes: Vec<Cause> = Vec::new();
        for cause in found {
            if causes.iter().all(|earlier| earlier.id != cause.id) {
                causes.push(cause);
            }
        }
        causes
    }

    pub(super) fn setting(&self) -> Setting {
        let runtime = match self.system.container {
            Some(Runtime::Docker) => Some(Tag::Docker),
            Some(Runtime::Podman) => Some(Tag::Podman),
            Some(Runtime::Apptainer) => Some(Tag::Apptainer),
            Some(Runtime::Kubernetes) => Some(Tag::Kubernetes),
            _ => None,
        };
        // Apptainer drops every capability, so for a grant it is as good as a user namespace.
        let powerless = self.system.user_namespace == Some(true) || runtime == Some(Tag::Apptainer);
        let known = [
            (self.in_container(), Tag::Container),
            (powerless, Tag::UserNamespace),
            (self.is_on(Platform::Wsl), Tag::Wsl),
            (self.persistence() == Some(true), Tag::PersistenceOn),
            (self.persistence() == Some(false), Tag::PersistenceOff),
            (self.system.mps == Some(true), Tag::Mps),
            (self.any_gpu(|gpu| gpu.mig) == Some(true), Tag::Mig),
            (self.any_gpu(|gpu| gpu.vgpu) == Some(true), Tag::Vgpu),
        ];
        let known = known.into_iter().filter_map(|(holds, tag)| holds.then_some(tag));
        Setting::for_driver(self.cuda.version).with(known.chain(runtime).chain(self.grant()))
    }

    /// Why the driver did not start.
    fn driver_cause(&self) -> Option<Cause> {
        let cuda = &self.cuda;
        let cause =
            |id, evidence: String, tag: Option<Tag>| Cause::within(id, evidence, &self.setting().with(tag));
        let fault = |seen: String| {
            let sandbox = self
                .platform_cause(&seen)
                .filter(|_| self.is_on(Platform::Gvisor) || self.is_on(Platform::Wsl));
            sandbox.unwrap_or_else(|| cause(CauseId::DriverFault, seen, None))
        };
        let error = match (&cuda.error, &cuda.fault) {
            _ if cuda.started() => return None,
            (None, Some(Fault::HungForSeconds(_))) if cuda.is_slow() => return self.slowness(),
            (None, Some(how)) => return Some(fault(format!("a process that only starts the driver {how}"))),
            (None, None) if cuda.library.is_some() => "the driver lists no GPU",
            (error, _) => error.as_deref().unwrap_or("libcuda was not loaded"),
        };
        let (loaded, no_node) = (self.module.loaded == Some(true), self.system.gpu_node == Some(false));
        if cuda.library.is_none() {
            return Some(if loaded && (self.in_container() || no_node) {
                cause(
                    CauseId::GpuNotVisible,
                    format!("the host has an NVIDIA driver, but here {error}"),
                    None,
                )
            } else if loaded {
                cause(
                    CauseId::NoDriver,
                    format!("the kernel module is loaded, but {error}"),
                    Some(Tag::NoLibrary),
                )
            } else {
                cause(CauseId::NoDriver, format!("no NVIDIA kernel module is in sight, and {error}"), None)
            });
        }
        let gave = |codes: &[u32]| codes.iter().any(|code| error.ends_with(&format!("({code})")));
        let library = cuda.library.as_deref().unwrap_or_default();
        Some(if gave(&[34]) {
            let folder = library.rsplit_once('/').map_or(library, |(folder, _)| folder);
            let setting = self.setting().with([Tag::Stub]).with_quoted("folder", folder);
            Cause::within(CauseId::ToolDriverIncompatible, format!("{library} is a stub: {error}"), &setting)
        } else if gave(&[35, 803, 804]) {
            let module = self.driver_version().unwrap_or("of an unknown version");
            let evidence = format!("{error}; the library is {library} and the kernel module is {module}");
            cause(CauseId::ToolDriverIncompatible, evidence, Some(Tag::Mismatch))
        } else if cuda.error.is_some() && !gave(&[100, 101]) {
            fault(error.to_owned())
        } else if let Some(list) =
            cuda.visible_devices.as_ref().filter(|it| !(loaded && no_node) || it.is_empty())
        {
            cause(
                CauseId::GpuNotVisible,
                format!("{error}, and CUDA_VISIBLE_DEVICES is \"{list}\""),
                Some(Tag::Hidden),
            )
        } else if self.module.loaded == Some(false) && no_node && self.system.container == Some(Runtime::None)
        {
            cause(CauseId::NoDriver, format!("{error}, and the NVIDIA kernel module is not loaded"), None)
        } else {
            cause(
                CauseId::GpuNotVisible,
                format!("{error}{}", if no_node { ", and /dev has no GPU" } else { "" }),
                None,
            )
        })
    }

    fn slowness(&self) -> Option<Cause> {
        let again = self.test.as_ref().and_then(|test| test.init_seconds);
        let slow_again = again.is_some_and(|seconds| seconds > SLOW_SECONDS);
        if !self.cuda.is_slow() && !slow_again {
            return None;
        }
        let mut evidence = format!("cuInit {}", self.cuda.timing());
        evidence.extend(again.map(|seconds| format!(", then {seconds:.2} s under the tracer")));
        let name = |gpu: &Cuda| gpu.visible_devices.clone().unwrap_or_default();
        evidence.extend(
            self.each_gpu.iter().map(|gpu| format!("; with GPU {} alone it {}", name(gpu), gpu.timing())),
        );
        let fast: Vec<String> =
            self.each_gpu.iter().filter(|gpu| gpu.started() && !gpu.is_slow()).map(name).collect();
        let some_are_slow = !fast.is_empty() && self.each_gpu.iter().any(Cuda::is_slow);
        // A slow start followed by quick ones is the driver warming up, whichever GPU came first.
        let blames_gpus = some_are_slow && again.is_none_or(|_| slow_again);
        let ruled_out = [
            (self.cuda.is_slow(), "a profiler (none was attached)"),
            (self.cuda.is_slow() && slow_again, "a cold start (the second was slow too)"),
            (self.persistence() == Some(true), "persistence mode (it is on)"),
            (
                self.each_gpu.len() > 1 && self.each_gpu.iter().all(Cuda::is_slow),
                "one sick GPU (each is slow)",
            ),
            (
                self.each_gpu.len() > 1 && fast.len() == self.each_gpu.len(),
                "one sick GPU (each is quick alone)",
            ),
        ];
        let ruled_out: Vec<&str> =
            ruled_out.iter().filter(|(holds, _)| *holds).map(|(_, what)| *what).collect();
        if self.persistence() == Some(false) {
            evidence += "; persistence mode is off";
        }
        if !ruled_out.is_empty() {
            evidence += &format!("; ruled out: {}", ruled_out.join(", "));
        }
        let setting =
            self.setting().with(blames_gpus.then_some(Tag::SlowGpu)).with_quoted("fast", &fast.join(","));
        Some(Cause::within(CauseId::SlowCuinit, evidence, &setting))
    }

    /// What warplight works around, and other profilers do not.
    fn environment_causes(&self) -> Vec<Cause> {
        let system = &self.system;
        let injected = system.injected.iter().map(|name| {
            let evidence = format!("CUDA_INJECTION64_PATH is already set, to {name}");
            Cause::within(CauseId::CuptiSubscriberConflict, evidence, &self.setting().with([Tag::Injected]))
        });
        let stubs = system.stub_folders.iter().map(|folder| {
            let evidence = format!("{folder} is on the library path, and holds a stub libcuda");
            Cause::within(
                CauseId::CuptiLibraryShadowed,
                evidence,
                &self.setting().with_quoted("folder", folder),
            )
        });
        let temporary = system.temporary.iter().filter_map(|folder| {
            let full = folder.free_bytes.filter(|&free| free < LEAST_FREE_BYTES);
            let faults = [
                folder.write_error.as_ref().map(|error| format!("cannot be written ({error})")),
                full.map(|free| format!("has {} MB free", free / 1_000_000)),
                folder.noexec.then(|| "is mounted noexec".to_owned()),
            ];
            let faults = faults.into_iter().flatten().reduce(|all, next| format!("{all} and {next}"))?;
            let setting = self.setting().with([Tag::Tmpdir]);
            Some(Cause::within(CauseId::TmpdirUnusable, format!("{} {faults}", folder.path), &setting))
        });
        injected.chain(stubs).chain(temporary).collect()
    }
}
