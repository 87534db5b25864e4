//! What a container is given: the library, a folder for its logs, and the host's copies of CUPTI.
//!
//! The container may run as any user, so the folder of logs is open to all. The report around it is
//! closed to all but the caller, which keeps the host's other users out: only the mount leads in.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use warplight_cupti::search;
use warplight_log::{RAW_FOLDER, variable};

use crate::profile::Variables;
use crate::profile::library::GATE_EXTENSION;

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

pub struct Luggage {
    pub mounts: Vec<Mount>,
    /// With paths as the container sees them.
    pub variables: Vec<(OsString, OsString)>,
    /// The library's path inside.
    pub library: Option<OsString>,
}

impl Luggage {
    /// Translates the variables that would record on the host. Everything is mounted under `root`;
    /// with none, the container is expected to see the host's own paths.
    pub fn pack(root: Option<&str>, on_host: &Variables, reach: Reach) -> Self {
        let mut luggage = Self { mounts: Vec::new(), variables: Vec::new(), library: None };
        let mut cupti_wanted = false;
        for (name, value) in on_host.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
            let (path, name) = (Path::new(value), name.to_string_lossy());
            let inside = match (&*name, root) {
                (variable::REPORT, Some(root)) => {
                    luggage.mount(Some(root), &path.join(RAW_FOLDER), &format!("report/{RAW_FOLDER}"), true);
                    format!("{root}/report").into()
                }
                (variable::LOCAL | warplight_queue::variable::FILE, _) if reach == Reach::OtherHosts => {
                    continue;
                }
                (variable::WINDOWS, _) => luggage.mount(root, path, "windows", true),
                (variable::LOCAL, _) => luggage.mount(root, path, "local", true),
                (variable::LAUNCHER, _) => continue,
                (variable::CUDA_HOOK | variable::NVTX_HOOK, _) if path.is_file() => {
                    luggage.mount_library(root, path)
                }
                (warplight_queue::variable::FILE, _) => luggage.mount(root, path, "queue", false),
                // A file that the host lacks is the image's own.
                (variable::CUPTI, _) if path.is_file() => luggage.mount_cupti(root, path, 0),
                _ => value.clone(),
            };
            cupti_wanted |= name == variable::CUDA_HOOK;
            luggage.variables.push((name.into_owned().into(), inside));
        }
        if cupti_wanted && luggage.variables.iter().all(|(name, _)| name != variable::CUPTI) {
            let copies = search::candidates().filter(|copy| !copy.is_bare_name()).take(MAX_CUPTI_COPIES);
            let inside: Vec<OsString> =
                copies.zip(1..).map(|(copy, number)| luggage.mount_cupti(root, &copy.path, number)).collect();
            if !inside.is_empty() {
                luggage.variables.push((search::FALLBACK_VARIABLE.into(), inside.join(":".as_ref())));
            }
        }
        if luggage.variables.iter().any(|(name, _)| name == warplight_counters::VARIABLE) {
            luggage.mount_companions();
        }
        luggage
    }

    /// `path` is the recorder, or the gate that loads the recorder from beside itself.
    fn mount_library(&mut self, root: Option<&str>, path: &Path) -> OsString {
        if path.extension().is_some_and(|it| it == GATE_EXTENSION) {
            self.mount_library(root, &path.with_extension(""));
            return self.mount(root, path, &format!("{RECORDER}.{GATE_EXTENSION}"), false);
        }
        let inside = self.mount(root, path, RECORDER, false);
        self.library.insert(inside).clone()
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
    fn mount_cupti(&mut self, root: Option<&str>, path: &Path, number: u32) -> OsString {
        let name = path.file_name().unwrap_or_default().to_string_lossy().replace(|c| !is_plain(c), "_");
        self.mount(root, path, &format!("cupti/{number}/{name}"), false)
    }

    fn mount(&mut self, root: Option<&str>, source: &Path, name: &str, writable: bool) -> OsString {
        let Some(root) = root else { return source.into() };
        let target = format!("{root}/{name}");
        if self.mounts.iter().all(|mount| mount.target != target) {
            let source = fs::canonicalize(source).unwrap_or_else(|_| source.to_owned());
            self.mounts.push(Mount { source, target: target.clone(), writable });
        }
        target.into()
    }
}

/// The variables for logs that are written on another disk than the report's. What the launcher chose
/// for that one does not hold: its reserve could be larger than this whole disk.
pub fn for_another_disk(variables: &Variables) -> Variables {
    let mut kept = variables.clone();
    kept.retain(|(name, _)| name != variable::LOCAL);
    // The launcher's own comes before any that `-e` gives.
    if env::var_os(variable::RESERVE).is_none()
        && let Some(first) = kept.iter().position(|(name, _)| name == variable::RESERVE)
    {
        kept.remove(first);
    }
    kept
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
pub struct Opened {
    before: Permissions,
}

impl Opened {
    pub fn open(report: &Path, luggage: &Luggage) -> io::Result<Self> {
        let before = fs::metadata(report)?.permissions();
        fs::set_permissions(report, Permissions::from_mode(before.mode() & !0o077))?;
        for mount in luggage.mounts.iter().filter(|mount| mount.writable) {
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
