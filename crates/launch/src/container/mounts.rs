//! What a container is given: the library, a folder for its logs, and the host's copies of CUPTI.
//!
//! The container may run as any user, so the folder of logs is open to all. The report around it is
//! closed to all but the caller, which keeps the host's other users out: only the mount leads in.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use warplight_core::config::Storage;
use warplight_cupti::search;
use warplight_log::RAW_FOLDER;

use crate::environment::Environment;
use crate::library::GATE_EXTENSION;

/// More than one, because only the process inside can tell which suits its driver and its GPU.
const MAX_CUPTI_COPIES: usize = 6;
const RECORDER: &str = "libwarplight.so";

/// Where the container runs. Memory and locks are shared only through a mount on this host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    ThisHost,
    OtherHosts,
}

pub struct Mount {
    pub source: PathBuf,
    pub target: String,
    pub writable: bool,
}

pub struct ContainerMounts {
    pub mounts: Vec<Mount>,
    /// With paths as the container sees them.
    pub variables: Vec<(OsString, OsString)>,
    /// The library's path inside.
    pub library: Option<OsString>,
}

impl ContainerMounts {
    /// Everything is mounted under `root`. With none, the container is expected to see the host's own paths.
    pub fn new(root: Option<&str>, on_host: &Environment, reach: Reach) -> Self {
        let mut given = Self { mounts: Vec::new(), variables: Vec::new(), library: None };
        let mut inside = on_host.clone();
        for hook in [&mut inside.cuda_hook, &mut inside.nvtx_hook].into_iter().flatten() {
            if hook.is_file() {
                *hook = given.mount_library(root, hook);
            }
        }

        let config = &mut inside.config;
        config.launcher = None;
        if let Some(root) = root {
            given.mount(Some(root), &config.report.join(RAW_FOLDER), &format!("report/{RAW_FOLDER}"), true);
            config.report = format!("{root}/report").into();
            config.complete_mark = None;
        }
        if reach == Reach::OtherHosts {
            config.storage.local = None;
            inside.queue = None;
        }
        config.windows = config.windows.take().map(|file| given.mount(root, &file, "windows", true));
        config.storage.local =
            config.storage.local.take().map(|folder| given.mount(root, &folder, "local", true));
        inside.queue = inside.queue.take().map(|file| given.mount(root, &file, "queue", false));

        let mut fallbacks = Vec::new();
        match &mut config.cupti {
            Some(named) if named.is_file() => *named = given.mount_cupti(root, named, 0),
            None if inside.cuda_hook.is_some() => {
                let copies = search::candidates().filter(|copy| !copy.is_bare_name()).take(MAX_CUPTI_COPIES);
                for (copy, number) in copies.zip(1..) {
                    fallbacks.push(given.mount_cupti(root, &copy.path, number).into_os_string());
                }
            }
            // A file that the host lacks is the image's own.
            _ => {}
        }
        if config.counters.is_some() {
            given.mount_companions();
        }

        given.variables = inside.set_variables();
        if !fallbacks.is_empty() {
            given.variables.push((search::FALLBACK_VARIABLE.into(), fallbacks.join(":".as_ref())));
        }
        given
    }

    /// `path` is the recorder, or the gate that loads the recorder from beside itself.
    fn mount_library(&mut self, root: Option<&str>, path: &Path) -> PathBuf {
        if path.extension().is_some_and(|it| it == GATE_EXTENSION) {
            self.mount_library(root, &path.with_extension(""));
            return self.mount(root, path, &format!("{RECORDER}.{GATE_EXTENSION}"), false);
        }
        let inside = self.mount(root, path, RECORDER, false);
        self.library = Some(inside.clone().into());
        inside
    }

    /// Counters need two more libraries beside each copy of CUPTI.
    fn mount_companions(&mut self) {
        let copies = self.mounts.iter().filter(|mount| mount.target.contains("/cupti/"));
        let beside = |mount: &Mount, name: &str| {
            let target = Path::new(&mount.target).with_file_name(name).to_string_lossy().into_owned();
            Mount { source: mount.source.with_file_name(name), target, writable: false }
        };
        let companions =
            copies.flat_map(|mount| warplight_cupti::profiler::COMPANIONS.map(|name| beside(mount, name)));
        let present: Vec<Mount> = companions.filter(|mount| mount.source.is_file()).collect();
        self.mounts.extend(present);
    }

    /// The file alone, under its own name, which tells its version. Its folder may hold a whole libc.
    fn mount_cupti(&mut self, root: Option<&str>, path: &Path, number: u32) -> PathBuf {
        let name = path.file_name().unwrap_or_default().to_string_lossy().replace(|c| !is_plain(c), "_");
        self.mount(root, path, &format!("cupti/{number}/{name}"), false)
    }

    fn mount(&mut self, root: Option<&str>, source: &Path, name: &str, writable: bool) -> PathBuf {
        let Some(root) = root else { return source.into() };
        let target = format!("{root}/{name}");
        if self.mounts.iter().all(|mount| mount.target != target) {
            let source = fs::canonicalize(source).unwrap_or_else(|_| source.to_owned());
            self.mounts.push(Mount { source, target: target.clone(), writable });
        }
        target.into()
    }
}

/// The environment for logs that are written on another disk than the report's. What the launcher chose
/// for that one does not hold: its reserve could be larger than this whole disk.
pub fn for_another_disk(environment: &Environment) -> Environment {
    let mut changed = environment.clone();
    changed.config.storage = Storage { local: None, ..Storage::from_environment() };
    changed
}

/// Whether a character means nothing to any tool's syntax for mounts. Pyxis passes them through a shell.
pub fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "/._-+@%=~".contains(c)
}

impl Mount {
    /// Whether a copy would do as well. The queue is read-only too, but its locks are on the file itself.
    pub fn is_library(&self) -> bool {
        !self.writable && !self.target.ends_with("/queue")
    }

    pub fn is_recorder(&self) -> bool {
        self.target.contains(RECORDER)
    }

    /// Under SELinux a container can use only files that are labelled for it, or the system's own.
    pub fn needs_label(&self) -> bool {
        let is_ours =
            fs::metadata(&self.source).is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
        let is_system = !self.writable && ["/usr", "/opt"].iter().any(|root| self.source.starts_with(root));
        Path::new("/sys/fs/selinux/enforce").exists() && is_ours && !is_system
    }
}

/// A report whose logs any user of a container can write. Dropping this leaves it so.
pub struct WritableByAll {
    before: Permissions,
}

impl WritableByAll {
    pub fn open(report: &Path, given: &ContainerMounts) -> io::Result<Self> {
        let before = fs::metadata(report)?.permissions();
        fs::set_permissions(report, Permissions::from_mode(before.mode() & !0o077))?;
        for mount in given.mounts.iter().filter(|mount| mount.writable) {
            let mode = if mount.source.is_dir() { 0o777 } else { 0o666 };
            fs::set_permissions(&mount.source, Permissions::from_mode(mode))?;
        }
        Ok(Self { before })
    }

    /// For when nothing writes any more.
    pub fn close(self, report: &Path) {
        let raw = report.join(RAW_FOLDER);
        if !raw.exists() || fs::set_permissions(raw, self.before.clone()).is_ok() {
            let _ = fs::set_permissions(report, self.before);
        }
    }
}
