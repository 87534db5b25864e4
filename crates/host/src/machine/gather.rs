//! Reading facts from files and variables. Nothing here judges them.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::fs::Access;

use super::{Capabilities, Folder, Lock, Module, Platform, System};
use crate::container::{in_first_pid_namespace, in_user_namespace, runtime};
use crate::facts::DriverFacts;
use crate::grants::{Grants, NodeAccess};

const CAPABILITY_BITS: [(&str, u32); 2] = [("sys_admin", 21), ("perfmon", 38)];

impl System {
    pub fn gather() -> Self {
        let names = rustix::system::uname();
        // A container, or `hidepid`, hides the host's daemons.
        let sees_all = in_first_pid_namespace() && read("/proc/1/comm").is_some();
        let commands = commands();
        let runs = |daemons: &[&str]| {
            let found = commands.iter().any(|command| daemons.contains(&command.trim_end()));
            (found || sees_all).then_some(found)
        };
        let mps_pipes = variable("CUDA_MPS_PIPE_DIRECTORY").unwrap_or("/tmp/nvidia-mps".into());
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        Self {
            kernel: Some(names.release().to_string_lossy().into_owned()),
            architecture: Some(names.machine().to_string_lossy().into_owned()),
            platform: platform(),
            container: runtime(),
            root: Some(rustix::process::geteuid().is_root()),
            user_namespace: in_user_namespace(),
            capabilities: read("/proc/self/status").and_then(|status| capabilities(&status)),
            perf_event_paranoid: read("/proc/sys/kernel/perf_event_paranoid")
                .and_then(|it| it.trim().parse().ok()),
            dcgm: runs(&["nv-hostengine", "dcgm-exporter"]),
            mps: runs(&["nvidia-cuda-mps"]).or_else(|| mps_pipes.join("control").exists().then_some(true)),
            gpu_node: Some(DriverFacts::gather().device_node),
            injected: variable("CUDA_INJECTION64_PATH")
                .and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()))
                .filter(|name| !name.starts_with("libwarplight")),
            stub_folders: on_library_path(|folder| folder.ends_with("stubs") && holds(folder, "libcuda.so")),
            cupti_folders: on_library_path(|folder| holds(folder, "libcupti.so")),
            temporary: Some(folder(&temporary_folder())),
            cache: cache.and_then(|cache| cache.ancestors().take(2).find(|it| it.exists()).map(folder)),
            locks: locks(),
        }
    }
}

impl Module {
    /// A sick driver can block these reads, so call it in a child process.
    pub fn gather() -> Self {
        let version = read("/proc/driver/nvidia/version").and_then(|text| {
            let is_version =
                |word: &&str| word.contains('.') && word.split('.').all(|it| it.parse::<u32>().is_ok());
            Some(text.lines().next()?.split_whitespace().find(is_version)?.to_owned())
        });
        let grants = Grants::gather();
        Self {
            loaded: Path::new("/proc/self").exists().then(|| Path::new("/proc/driver/nvidia").exists()),
            version,
            admin_only: read("/proc/driver/nvidia/params")
                .and_then(|text| Some(field(&text, "RmProfilingAdminOnly:")?.parse::<u32>().ok()? != 0)),
            profiler_node_readable: grants.node.map(|access| access == NodeAccess::Opens),
            grants,
            fault: None,
        }
    }
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn temporary_folder() -> PathBuf {
    variable("TMPDIR").unwrap_or("/tmp".into())
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn is_named(entry: &fs::DirEntry, prefix: &str) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
}

fn holds(folder: &Path, prefix: &str) -> bool {
    entries(folder).any(|entry| is_named(&entry, prefix))
}

fn on_library_path(wanted: impl Fn(&Path) -> bool) -> Vec<String> {
    let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&path).filter(|folder| wanted(folder)).map(|it| it.display().to_string()).collect()
}

/// The names of running programs. Their arguments are never read: that can block, and hold secrets.
fn commands() -> Vec<String> {
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    entries(Path::new("/proc"))
        .filter(is_process)
        .filter_map(|entry| read(entry.path().join("comm")))
        .collect()
}

fn platform() -> Option<Platform> {
    let exists = |path: &str| Path::new(path).exists();
    let kernel = read("/proc/version");
    let says = |words: &str| kernel.as_ref().is_some_and(|kernel| kernel.contains(words));
    if warplight_core::sandbox::is_gvisor() {
        Some(Platform::Gvisor)
    } else if exists("/dev/dxg") || says("microsoft") || says("Microsoft") {
        Some(Platform::Wsl)
    } else if exists("/etc/nv_tegra_release") || says("-tegra") {
        Some(Platform::Jetson)
    } else {
        kernel.map(|_| Platform::Linux)
    }
}

fn capabilities(status: &str) -> Option<Capabilities> {
    let set = |name| {
        let bits = u64::from_str_radix(field(status, name)?, 16).ok()?;
        Some(
            CAPABILITY_BITS
                .iter()
                .filter(|(_, bit)| bits >> bit & 1 == 1)
                .map(|(name, _)| name.to_string())
                .collect(),
        )
    };
    Some(Capabilities { effective: set("CapEff:")?, bounding: set("CapBnd:")? })
}

fn folder(path: &Path) -> Folder {
    let disk = rustix::fs::statvfs(path).ok();
    let written = tempfile::tempfile_in(path).and_then(|mut file| file.write_all(b"x"));
    Folder {
        path: path.display().to_string(),
        // A file system with no size of its own, such as ramfs, says that it has no blocks.
        free_bytes: disk
            .as_ref()
            .filter(|it| it.f_blocks > 0)
            .map(|it| it.f_bavail.saturating_mul(it.f_frsize)),
        write_error: written.err().map(|error| match error.kind() {
            std::io::ErrorKind::NotFound => "it does not exist".into(),
            kind => kind.to_string(),
        }),
        noexec: disk.as_ref().is_some_and(crate::placement::is_noexec),
    }
}

/// It never takes a lock to test it, which could turn a profiler away.
fn locks() -> Vec<Lock> {
    let root = temporary_folder();
    let by_gpu = entries(&root.join("nvidia/nsight_compute")).filter(|entry| is_named(entry, "lock"));
    let held = read("/proc/locks");
    let describe = |path: PathBuf| {
        let meta = fs::metadata(&path).ok()?;
        let (major, minor) = (rustix::fs::major(meta.dev() as _), rustix::fs::minor(meta.dev() as _));
        let file = format!(" {major:02x}:{minor:02x}:{} ", meta.ino());
        Some(Lock {
            path: path.display().to_string(),
            owner: meta.uid(),
            mode: format!("{:04o}", meta.mode() & 0o7777),
            writable: rustix::fs::access(&path, Access::WRITE_OK).is_ok(),
            held: held.as_ref().map(|locks| locks.contains(&file)),
        })
    };
    by_gpu.map(|entry| entry.path()).chain([root.join("nsight-compute-lock")]).filter_map(describe).collect()
}
