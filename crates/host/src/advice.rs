//! Narrower fixes than the catalogue's, for when the platform, the driver or the profiler is known.

use warplight_core::CauseId;
use warplight_core::causes::Entry;

macro_rules! tags {
    ($($tag:ident: $label:literal,)*) => {
        /// Something known about where a cause was found.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Tag { $($tag),* }

        impl Tag {
            pub fn label(self) -> &'static str {
                match self { $(Self::$tag => $label),* }
            }
        }
    };
}

tags! {
    Docker: "Docker",
    Podman: "Podman",
    Apptainer: "Apptainer",
    Kubernetes: "Kubernetes",
    Container: "a container",
    UserNamespace: "a user namespace",
    NotRoot: "a capability added for a user other than root",
    Rented: "a rented machine",
    Wsl: "WSL",
    NodeDriver: "driver 610 or later",
    PerfmonDriver: "driver 565 to 595",
    OldDriver: "a driver before 565, Linux before 5.8, or MIG",
    NoLease: "the profiler's node in sight but closed",
    LeaseOfOtherUser: "a lease for another of the container's users",
    CapabilitiesHidden: "/proc/driver/nvidia/capabilities hidden",
    JobRefused: "a Slurm job that was refused",
    JobUnasked: "a Slurm job that did not ask, where warplight-grant is set up",
    Hidden: "GPUs hidden by a variable",
    NoLibrary: "a kernel module but no libcuda",
    Stub: "a stub libcuda",
    Mismatch: "libcuda and the kernel module differ",
    PersistenceOff: "persistence mode off",
    PersistenceOn: "persistence mode on",
    SlowGpu: "only some GPUs are slow",
    Mig: "MIG",
    Mps: "MPS",
    Vgpu: "vGPU",
    Dcgm: "DCGM",
    DcgmRefused: "an error from DCGM itself",
    MiningGpu: "a CMP mining card",
    CuptiMemory: "CUPTI out of memory",
    NvtxCapture: "an NVTX capture range in Nsight Systems",
    TorchProfiler: "PyTorch's profiler",
    Injected: "another tool is injected",
    OtherCopy: "a suitable CUPTI is installed",
    Tmpdir: "TMPDIR",
    Nsys: "Nsight Systems",
    Ncu: "Nsight Compute",
    Nvprof: "nvprof",
    AncientCupti: "a CUPTI before 11",
    OtherTool: "another profiler's log",
}

/// The fix for a cause where all of `when` hold.
pub struct Narrower {
    pub id: CauseId,
    pub when: &'static [Tag],
    pub fix: &'static str,
}

macro_rules! narrower {
    ($($($id:ident)|+ { $($($tag:ident)+ => $fix:literal,)* })*) => {
        const GROUPS: &[(&[CauseId], &[(&[Tag], &str)])] = &[$((&[$(CauseId::$id),+], &[$((&[$(Tag::$tag),+], $fix)),*])),*];
    };
}

// The first that holds is given.
narrower! {
    NoDriver {
        Wsl => "install the NVIDIA driver in Windows, none inside WSL, and run `wsl --update`",
        NoLibrary => "install the driver's libraries (Ubuntu: libnvidia-compute-VERSION), then run `sudo ldconfig`",
        Container => "check that `nvidia-smi` works on the host, then start the container with `--gpus all` (Apptainer: `--nv`)",
        OtherTool => "`nvidia-smi` must work first: install the NVIDIA driver, or in a container add `--gpus all`",
    }
    GpuNotVisible {
        Hidden => "unset CUDA_VISIBLE_DEVICES, or set it to a number that `nvidia-smi -L` lists",
        Docker => "add `--gpus all` to `docker run`; the host needs the NVIDIA Container Toolkit",
        Podman => "add `--device nvidia.com/gpu=all` to `podman run`; the host needs the NVIDIA Container Toolkit",
        Apptainer => "add `--nv` to `apptainer exec`",
        Kubernetes => "give the container `resources: {limits: {nvidia.com/gpu: 1}}`",
    }
    ToolOlderThanDriver | ToolDriverIncompatible | GpuUnsupportedByTool | CuptiError
    | CuptiLibraryNotFound {
        OtherCopy => "add `--cupti {copy}`",
    }
    ToolOlderThanDriver {
        Nsys => "install {nsys}; its .run installer unpacks into your home folder\n\
                 or use warplight: {install} && warplight profile -- CMD",
        Ncu => "install a newer Nsight Compute, to match the driver and not the program's toolkit;\n\
                its .run installer unpacks into your home folder",
        OtherTool => "upgrade the profiler or framework to a build for the CUDA version that `nvidia-smi` shows\n\
                      or use warplight: {install} && warplight profile -- CMD",
    }
    ToolDriverIncompatible {
        Stub => "take {folder} out of LD_LIBRARY_PATH: its libcuda is only for linking",
        Mismatch => "take any CUDA `compat` folder out of LD_LIBRARY_PATH; if the driver was just upgraded, reboot",
        OtherTool => "use a release for the CUDA version that `nvidia-smi` shows, or upgrade the driver\n\
                      and check that no `stubs` folder is in LD_LIBRARY_PATH",
    }
    GpuUnsupportedByTool {
        MiningGpu => "no release of CUPTI supports these cards: profile on another GPU, or time the work with CUDA events",
        Nvprof => "nvprof cannot profile this GPU: use `warplight profile -- CMD`",
        OtherTool => "use a release that lists this GPU; Pascal and Volta need one for CUDA 12 or earlier\n\
                      or use warplight: {install} && warplight profile -- CMD",
    }
    CuptiLibraryNotFound {
        AncientCupti => "add extras/CUPTI/lib64 of the CUDA release that it asks for to LD_LIBRARY_PATH;\n\
                         no wheel has that release, and a link to another version of libcupti is not safe",
        OtherTool => "in the program's environment: pip install {wheel}\n\
                      or add extras/CUPTI/lib64 of the CUDA release that it asks for to LD_LIBRARY_PATH;\n\
                      a link to another version of libcupti is not safe",
    }
    CuptiError {
        CuptiMemory => "leave CUPTI some memory on the GPU and the host: use a smaller batch or memory pool, or profile fewer steps",
        OtherTool => "look for an earlier CUDA error, and use a profiler built for the CUDA version that `nvidia-smi` shows\n\
                      `warplight doctor` on that machine tests whether CUPTI can trace there",
    }
    WindowMissed {
        NvtxCapture => "add `-e NSYS_NVTX_PROFILER_REGISTER_ONLY=0`, without which only registered strings start a capture,\n\
                        and check the name in `--nvtx-capture`: a range in a domain is NAME@DOMAIN",
        TorchProfiler => "run the work between the profiler's start and stop; with a schedule, call `prof.step()` after each step,\n\
                          and run more steps than `skip_first + wait + warmup`",
        OtherTool => "check that the program reaches `cudaProfilerStart()` (`torch.cuda.profiler.start()`), and outlasts any delay;\n\
                      to see what it does, record once with no capture range",
    }
    ReportUnwritable {
        OtherTool => "create the trace's folder on every host, and check that it is writable and has space",
    }
    CuptiSubscriberConflict {
        Injected => "unset CUDA_INJECTION64_PATH, unless you want that tool: a process can have one profiler",
        OtherTool => "use one profiler a process: turn off the framework's own, or run without the outer profiler\n\
                      or sanitizer, and check that CUDA_INJECTION64_PATH is not set",
    }
    CountersAdminOnly | CapabilityNotEffective {
        DcgmRefused => "run nv-hostengine as root on the host; a container that embeds it needs `--cap-add SYS_ADMIN`,\n\
                        which is as good as root, so prefer the host's engine: `dcgm-exporter -r HOST:5555`\n\
                        or leave out the DCGM_FI_PROF_ fields",
        Rented => "only the provider can grant counters: ask them, or rent a whole virtual machine\n\
                   a timeline needs no grant: `warplight profile -- CMD`",
        JobRefused => "`warplight-grant status` on this node, outside any container, says why the job was refused",
        JobUnasked => "submit the job with `--exclusive -C gpucounters`, or the `slurm_constraint` of /etc/warplight/grant.toml;\n\
                       if that file does not list you or a group of yours, ask your administrator",
        NoLease => "{lease}",
        NodeDriver Apptainer => "{lease}\nthen, if the container has `--contain`, add `-B /dev/nvidia-caps`",
        NodeDriver Container => "{lease}\n\
                                 then start the container with `--device $node -v /dev/nvidia-caps:/dev/nvidia-caps`",
        NodeDriver => "{lease}",
        PerfmonDriver UserNamespace => "no capability counts in a user namespace, so before driver 610 there is no grant for one user\n\
                                        {reload}\nor, for every user of the host, {unrestrict}",
        OldDriver UserNamespace => "no capability counts in a user namespace, so before driver 610 there is no grant for one user\n\
                                    {reload}\nor, for every user of the host, {unrestrict}",
        NotRoot => "`--cap-add` reaches only root: start the container as root, and run the profiler as your user with\n\
                    `setpriv --reuid UID --regid GID --clear-groups --inh-caps +{cap} --ambient-caps +{cap} CMD`",
        PerfmonDriver Kubernetes => "give the container `securityContext: {capabilities: {add: [PERFMON]}}`\n{perfmon}",
        PerfmonDriver Container => "start the container with `--cap-add PERFMON`\n{perfmon}",
        PerfmonDriver => "ask your administrator for `warplight-perfmon`, which `warplight-grant plan` sets up;\n\
                          or, if you have sudo, give CAP_PERFMON to one command:\n\
                          sudo setpriv --reuid $(id -u) --regid $(id -g) --init-groups --inh-caps +perfmon --ambient-caps +perfmon CMD\n\
                          {perfmon}",
        OldDriver Kubernetes => "give the container `securityContext: {capabilities: {add: [SYS_ADMIN]}}`, which is as good as root\n\
                                 or, for every user of the host, {unrestrict}",
        OldDriver Container => "start the container with `--cap-add SYS_ADMIN`, which is as good as root\n\
                                or, for every user of the host, {unrestrict}",
        OldDriver => "there is no grant for one user here\n{reload}\nor, for every user of the host, {unrestrict}",
    }
    GrantNotVisible {
        CapabilitiesHidden => "the container toolkit hides it in its legacy mode; pass the GPUs in through CDI, with\n\
                               `--device nvidia.com/gpu=all` in place of `--gpus`, or use `apptainer exec --nv`",
        LeaseOfOtherUser => "run as the user who has the lease: with rootless Podman, add `--userns keep-id` or `--user 0`",
        Apptainer => "with `--contain`, add `-B /dev/nvidia-caps`; without it, bind nothing under /dev, which disables the node\n\
                      `warplight kernels -- apptainer ...` passes the node in by itself",
    }
    PerfmonHeldByOther {
        DcgmRefused => "wait for any profiler to end, then run `dcgmi profile --resume`\n\
                        keep one nv-hostengine a machine: dcgm-exporter starts its own unless it is given `-r HOST:5555`",
        Dcgm => "on the host, {pause}",
    }
    SlowCuinit {
        SlowGpu => "hide the slow GPUs: export CUDA_VISIBLE_DEVICES={fast}\nthen {dmesg}",
        PersistenceOff => "on the host: sudo nvidia-smi -pm 1",
        PersistenceOn => "{dmesg}\n`strace -f -T -e trace=openat,ioctl CMD` shows which driver call is slow\n\
                          `warplight profile` waits for a slow driver",
        OtherTool => "`warplight doctor` times cuInit, for each GPU if it is slow, and says what is ruled out\n\
                      `warplight profile -- CMD` waits for a slow driver",
    }
    KilledBeforeFlush {
        Nsys => "let the program exit normally, or lose less with `--cuda-flush-interval 100`",
        OtherTool => "let the program exit normally, or stop the profiler before it is killed\n\
                      `warplight profile -- CMD` flushes as it goes, and keeps what it had at a kill",
    }
    WorkloadOutsideProcessTree {
        OtherTool => "put the profiler directly before the GPU program, inside the container, job or remote shell\n\
                      for a process that something else starts, `warplight env -o NAME` prints variables that record it",
    }
    LauncherError {
        OtherTool => "run the command without the profiler, and fix the error that it gives",
    }
    TegraPermissions {
        OtherTool => "run the profiler with `sudo`",
    }
    TmpdirUnusable {
        Tmpdir => "use a folder with free space that allows execution: mkdir -p ~/tmp && export TMPDIR=~/tmp",
    }
    SharedGpuMode {
        Mps => "run without MPS; its owner stops it with `echo quit | nvidia-cuda-mps-control`",
        Vgpu => "the hypervisor's administrator must set the vGPU parameter `enable_profiling=1` for this machine;\n\
                 on a rented machine ask the provider",
        Mig => "counters of shared units need a whole GPU, or a compute instance as large as its GPU instance;\n\
                Nsight Compute also needs `--clock-control none`",
    }
}

pub fn narrower_fixes() -> impl Iterator<Item = Narrower> {
    GROUPS.iter().flat_map(|&(ids, fixes)| {
        ids.iter().flat_map(move |&id| fixes.iter().map(move |&(when, fix)| Narrower { id, when, fix }))
    })
}

/// What each `{word}` in a fix stands for, unless the setting knows better.
const WORDS: [(&str, &str); 12] = [
    (
        "unrestrict",
        "an administrator runs this and reboots:\n\
         echo 'options nvidia NVreg_RestrictProfilingToAdminUsers=0' | sudo tee /etc/modprobe.d/nvidia-profiling.conf",
    ),
    (
        "lease",
        "ask your administrator for this, on the host (`warplight-grant plan` prints the set-up):\n\
         sudo warplight-grant lease --user $USER --for 1h --id $USER\n\
         or for the same by hand, which has no end and is undone by a reload of the module:\n\
         sudo nvidia-modprobe -f /proc/driver/nvidia/capabilities/profiler-device\n\
         echo 'DeviceFileModify: 0' | sudo tee /proc/driver/nvidia/capabilities/profiler-device\n\
         node=/dev/nvidia-caps/nvidia-cap$(awk '$1 == \"profiler-device\" {print $2}' /proc/driver/nvidia-caps/sys-minors)\n\
         sudo setfacl -m u:$USER:r $node",
    ),
    (
        "reload",
        "under Slurm, ask your administrator for `warplight-grant plan --route reload`: counters for exclusive jobs",
    ),
    ("perfmon", "this also allows CPU sampling of the whole host, which can expose other users' secrets"),
    ("pause", "run `dcgmi profile --pause` first and `dcgmi profile --resume` afterwards"),
    ("dmesg", "read the host's kernel log: sudo dmesg | grep -iE 'nvrm|xid|uvm|iommu'"),
    ("nsys", "an Nsight Systems at least as new as the driver"),
    ("folder", "any `stubs` folder or second libcupti"),
    ("lock", "/tmp/nsight-compute-lock"),
    ("cap", "perfmon"),
    ("copy", "FILE"),
    ("fast", "LIST"),
];

/// `search` in the CUPTI crate looks here.
const CUPTI_HOME: &str = "~/.local/share/warplight";

/// What is known about where a cause was found.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// The driver's CUDA version, such as 12040.
    cuda_version: Option<u32>,
    tags: Vec<Tag>,
    words: Vec<(&'static str, String)>,
}

impl Setting {
    pub fn for_driver(cuda_version: Option<u32>) -> Self {
        Self { cuda_version, ..Self::default() }
    }

    pub fn with(mut self, tags: impl IntoIterator<Item = Tag>) -> Self {
        self.tags.extend(tags);
        self
    }

    pub fn with_word(mut self, name: &'static str, value: impl ToString) -> Self {
        self.words.push((name, value.to_string()));
        self
    }

    /// Gives a word some text from outside, quoted so that the fix is safe to paste.
    pub fn with_quoted(self, name: &'static str, value: &str) -> Self {
        let (home, rest) = value.strip_prefix("~/").map_or(("", value), |rest| ("~/", rest));
        let is_plain = |c: char| c.is_alphanumeric() || "/._-+,".contains(c);
        match shlex::try_quote(rest) {
            _ if rest.chars().all(is_plain) => self.with_word(name, value),
            Ok(quoted) if !rest.contains(char::is_control) => self.with_word(name, format!("{home}{quoted}")),
            _ => self,
        }
    }

    pub(crate) fn fix(&self, entry: &Entry) -> String {
        let holds = |it: &Narrower| it.id == entry.id && it.when.iter().all(|tag| self.tags.contains(tag));
        self.filled(entry.id, narrower_fixes().find(holds).map_or(entry.fix, |it| it.fix))
    }

    /// Replaces the `{words}` of a fix for the cause `id`, in one pass so that values stay text.
    pub fn filled(&self, id: CauseId, fix: &str) -> String {
        let major = self.cuda_version.map_or(13, |version| version / 1000);
        let (wheel, library) =
            cupti_wheel(if id == CauseId::GpuUnsupportedByTool { major.min(12) } else { major });
        let word = |name: &str| match (self.words.iter().find(|(known, _)| *known == name), name) {
            (Some((_, value)), _) => Some(value.clone()),
            (None, "wheel") => Some(wheel.into()),
            (None, "install") => Some(format!("pip install {wheel} --upgrade --target {CUPTI_HOME}")),
            (None, "library") => Some(format!("{CUPTI_HOME}/nvidia/{library}")),
            (None, _) => WORDS.iter().find(|(known, _)| *known == name).map(|(_, text)| text.to_string()),
        };
        let mut pieces = fix.split('{');
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |done, piece| {
            let replaced = piece.split_once('}').and_then(|(name, rest)| Some(word(name)? + rest));
            done + &replaced.unwrap_or_else(|| format!("{{{piece}"))
        })
    }
}

/// The wheel for a CUDA major version, and where it puts the library.
pub(crate) fn cupti_wheel(major: u32) -> (&'static str, &'static str) {
    match major {
        ..=11 => ("nvidia-cuda-cupti-cu11", "cuda_cupti/lib/libcupti.so.11.8"),
        12 => ("nvidia-cuda-cupti-cu12", "cuda_cupti/lib/libcupti.so.12"),
        _ => ("nvidia-cuda-cupti", "cu13/lib/libcupti.so.13"),
    }
}

/// Which grant of counters a driver release, such as 580, understands.
pub fn grant_for(release: u32, perfmon_counts: bool) -> Tag {
    match release {
        610.. => Tag::NodeDriver,
        565.. if perfmon_counts => Tag::PerfmonDriver,
        _ => Tag::OldDriver,
    }
}
