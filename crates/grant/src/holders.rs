//! The processes that have a device open. The profiler's node has its ACL checked at `open`, so its
//! holders outlive their lease. A GPU's holders keep the module from being unloaded.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::{fmt, fs};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, makedev, statx};
use rustix::io::Errno;

use crate::accounts::User;
use crate::driver;
use crate::node::Node;

pub struct Holder {
    pub pid: u32,
    pub uid: u32,
    pub command: String,
}

impl Holder {
    /// Whether systemd runs it as part of this service.
    pub fn is_in_service(&self, service: &str) -> bool {
        let unit = format!("{}.service", service.strip_suffix(".service").unwrap_or(service));
        let groups = driver::read(&format!("/proc/{}/cgroup", self.pid));
        groups
            .lines()
            .filter_map(|line| line.split_once(":/system.slice/"))
            .any(|(_, group)| group.split('/').any(|part| part == unit))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} ({}) of {}", self.pid, self.command, User::label(self.uid))
    }
}

/// By inode and not by name, which a container's mount can change.
pub fn of(node: &Node) -> Vec<Holder> {
    find(|file| file.inode == (node.meta.dev(), node.meta.ino()))
}

/// By device number, since a container has nodes of its own.
pub fn of_gpus() -> Vec<Holder> {
    let nodes =
        entries(Path::new("/dev")).filter(|it| it.file_name().as_encoded_bytes().starts_with(b"nvidia"));
    let devices: Vec<u64> = nodes.filter_map(|node| OpenFile::at(&node.path())?.device).collect();
    find(|file| file.device.is_some_and(|device| devices.contains(&device)))
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn find(is_wanted: impl Fn(&OpenFile) -> bool) -> Vec<Holder> {
    let holder = |process: fs::DirEntry| {
        let pid: u32 = process.file_name().to_str()?.parse().ok()?;
        entries(&process.path().join("fd")).filter_map(|open| OpenFile::at(&open.path())).find(&is_wanted)?;
        let status = driver::read(&format!("/proc/{pid}/status"));
        let uid =
            status.lines().find_map(|it| it.strip_prefix("Uid:")?.split_whitespace().next()?.parse().ok())?;
        Some(Holder { pid, uid, command: driver::read(&format!("/proc/{pid}/comm")).trim_end().to_owned() })
    };
    entries(Path::new("/proc")).filter_map(holder).collect()
}

struct OpenFile {
    /// Its file system, and its number there.
    inode: (u64, u64),
    /// The numbers of a character device.
    device: Option<u64>,
}

impl OpenFile {
    /// It asks no server, because a file open on a dead one would hang the epilog.
    fn at(path: &Path) -> Option<Self> {
        match statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO | StatxFlags::TYPE) {
            Err(Errno::NOSYS) => fs::metadata(path).ok().map(|meta| Self {
                inode: (meta.dev(), meta.ino()),
                device: meta.file_type().is_char_device().then(|| meta.rdev()),
            }),
            found => found.ok().map(|it| Self {
                inode: (makedev(it.stx_dev_major, it.stx_dev_minor), it.stx_ino),
                device: (FileType::from_raw_mode(it.stx_mode.into()) == FileType::CharacterDevice)
                    .then(|| makedev(it.stx_rdev_major, it.stx_rdev_minor)),
            }),
        }
    }
}
