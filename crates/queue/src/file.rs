//! Which file to lock. Every GPU container runtime mounts the host's `libnvidia-ml.so.1`, so all of
//! them should see one inode. `libcuda` would not do: an image may bring its own.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::variable;

const LIBRARY: &str = "libnvidia-ml.so.1";
/// Where Apptainer, distributions, GKE, WSL and NixOS put it. `ARCH` stands for the machine's.
const FOLDERS: [&str; 9] = [
    "/.singularity.d/libs",
    "/usr/lib/ARCH-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/local/nvidia/lib64",
    "/usr/lib/ARCH-linux-gnu/nvidia",
    "/usr/lib64/nvidia",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
];
/// Everybody in a container can open this, and nobody outside it.
const LAST_RESORT: &str = "/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub path: PathBuf,
    /// Whether other containers, and the host, can be expected to lock the same file.
    pub shared: bool,
}

impl Place {
    pub fn from_environment() -> Self {
        let named = env::var_os(variable::FILE).filter(|path| !path.is_empty());
        named.map_or_else(Self::search, |path| Self { path: path.into(), shared: true })
    }

    /// The fixed folders come first, so that users with different library paths still agree.
    pub fn search() -> Self {
        let fixed = FOLDERS.iter().map(|folder| PathBuf::from(folder.replace("ARCH", env::consts::ARCH)));
        let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let on_path = env::split_paths(&library_path).filter(|it| it.is_absolute() && !it.ends_with("stubs"));
        let files = fixed.chain(on_path).filter_map(|folder| fs::canonicalize(folder.join(LIBRARY)).ok());
        let readable = files.filter(|file| File::open(file).is_ok());
        // An image's own copy is the next best, since containers that are started from this one get it.
        let best = readable
            .map(|path| Self { shared: !belongs_to_an_image(&path), path })
            .min_by_key(|it| !it.shared);
        best.unwrap_or_else(|| Self { path: LAST_RESORT.into(), shared: false })
    }

    /// A description of its own, since that is what owns a lock. A FIFO must not block us.
    pub fn open(&self) -> io::Result<File> {
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)
    }

    /// What a user must be told about a queue that is not shared.
    pub fn limitation(&self) -> Option<String> {
        if warplight_core::sandbox::is_gvisor() {
            return Some("the queue covers only this sandbox: gVisor keeps file locks to itself".into());
        }
        (!self.shared).then(|| {
            // Some runtimes leave no mark.
            let (host, file) = (if in_container() { "" } else { ", or this host without its containers" }, variable::FILE);
            format!("the queue covers only this container{host}: no shared {LIBRARY} was found. {file} names a file to share")
        })
    }
}

fn in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv", "/.singularity.d"].iter().any(|mark| Path::new(mark).exists())
        || ["container", "KUBERNETES_SERVICE_HOST"].iter().any(|name| env::var_os(name).is_some())
}

/// In a container, only a file on a mount of its own, or under one, can be the host's.
fn belongs_to_an_image(file: &Path) -> bool {
    let mounts = || fs::read("/proc/self/mountinfo").unwrap_or_default();
    let holds =
        |line: &str| line.split(' ').nth(4).is_some_and(|point| point != "/" && file.starts_with(point));
    in_container() && !String::from_utf8_lossy(&mounts()).lines().any(holds)
}
