//! The user's side of `warplight-grant`: finding a grant of counters that this process can use.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::Access;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::container::{Runtime, in_user_namespace, runtime};

const HELPER: &str = "warplight-perfmon";
const HELPER_FOLDER: &str = "/usr/local/bin";
const POLICY: &str = "/etc/warplight/grant.toml";
const RECORDS: &str = "/run/warplight-grant";
const CAPABILITY_FILE: &str = "/proc/driver/nvidia/capabilities/profiler-device";
const NODES: &str = "/dev/nvidia-caps";

/// What happens when this process opens the profiler's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeAccess {
    Opens,
    /// It has not been made yet.
    Unmade,
    /// This is a container with a `/dev` of its own, which lacks it.
    LeftOut,
    /// The ACL allows it, and the device cgroup or a `nodev` mount does not.
    Blocked,
    /// A container engine made this node, so it has no ACL.
    Copy,
    /// The ACL names a user of this namespace, but not the present one.
    OtherUser,
    #[serde(other)]
    Denied,
}

/// The signs of a grant. They only choose advice: the kernel does the deciding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grants {
    pub node: Option<NodeAccess>,
    /// The driver's file that names the node is missing, as where NVIDIA's container toolkit in its
    /// legacy mode covers `/proc/driver/nvidia`.
    pub capability_file_hidden: bool,
    /// `warplight-perfmon` says that it would run a command for this user.
    pub helper: bool,
    /// This host has a policy for `warplight-grant`.
    pub policy: bool,
    /// Whether this user has a lease, if the records of `warplight-grant` are in sight.
    pub leased: Option<bool>,
    pub slurm_job: bool,
    /// What Slurm's prolog decided, if this job asked for counters.
    pub job_granted: Option<bool>,
}

impl Grants {
    pub fn gather() -> Self {
        let node = node_path().map(|path| access(&path));
        Self {
            node,
            capability_file_hidden: node.is_some() && !Path::new(CAPABILITY_FILE).exists(),
            helper: usable_helper().is_some(),
            policy: Path::new(POLICY).exists(),
            leased: is_leased(),
            slurm_job: env::var_os("SLURM_JOB_ID").is_some(),
            job_granted: job_granted(),
        }
    }
}

/// Where the profiler's node belongs. Drivers list it long before they honour it.
pub fn node_path() -> Option<PathBuf> {
    let minors = fs::read_to_string("/proc/driver/nvidia-caps/sys-minors").ok()?;
    let minor: u32 =
        minors.lines().find_map(|it| it.strip_prefix("profiler-device ")?.trim().parse().ok())?;
    Some(format!("{NODES}/nvidia-cap{minor}").into())
}

/// The helper, if it is installed and admits this user now.
pub fn usable_helper() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [HELPER_FOLDER.into()].into_iter().chain(env::split_paths(&path));
    // A copy that came with a user's own installation has no capability.
    let has_capability =
        |file: &PathBuf| rustix::fs::getxattr(file, "security.capability", &mut [0u8; 0]).is_ok();
    let helper = folders.map(|folder| folder.join(HELPER)).find(has_capability)?;
    let mut check = Command::new(&helper);
    check.arg("--check").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    check.status().ok()?.success().then_some(helper)
}

/// From the prolog's records, or from what a site's own task prolog passed into a container.
fn job_granted() -> Option<bool> {
    if let Some(answer) = env::var_os("WARPLIGHT_GRANT") {
        return Some(answer == "granted");
    }
    let job: u32 = env::var("SLURM_JOB_ID").ok()?.parse().ok()?;
    let has = |folder: &str| Path::new(RECORDS).join(folder).join(format!("slurm-{job}")).exists();
    if has("leases") {
        return Some(true);
    }
    if has("refusals") {
        return Some(false);
    }
    has("reloads").then_some(true)
}

fn is_leased() -> Option<bool> {
    let line = format!("uid={}", uid_on_host()?);
    let mut records = fs::read_dir(Path::new(RECORDS).join("leases"))
        .ok()?
        .flatten()
        .flat_map(|it| fs::read_to_string(it.path()));
    Some(records.any(|record| record.lines().any(|it| it == line)))
}

/// Under `--fakeroot`, the user who passes for root.
fn uid_on_host() -> Option<u32> {
    let own = rustix::process::geteuid().as_raw();
    let Ok(map) = fs::read_to_string("/proc/self/uid_map") else { return Some(own) };
    map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().map(|word| word.parse::<u32>().ok());
        let (inside, outside, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        outside.checked_add(own.checked_sub(inside).filter(|&offset| offset < count)?)
    })
}

fn access(node: &Path) -> NodeAccess {
    let Err(error) = File::open(node) else { return NodeAccess::Opens };
    let device = |path: &Path| fs::metadata(path).ok().map(|meta| meta.dev());
    match Errno::from_io_error(&error) {
        Some(Errno::NOENT) if has_own_devices() => NodeAccess::LeftOut,
        Some(Errno::NOENT) => NodeAccess::Unmade,
        Some(Errno::PERM) => NodeAccess::Blocked,
        _ if rustix::fs::access(node, Access::READ_OK).is_ok() => NodeAccess::Blocked,
        _ if has_own_devices() && device(node) == device(Path::new("/dev")) => NodeAccess::Copy,
        _ if names_a_mapped_user(node) => NodeAccess::OtherUser,
        _ => NodeAccess::Denied,
    }
}

/// Engines give a container a new tmpfs for `/dev`. Apptainer shows it the host's, or with
/// `--contain` a folder of its own.
fn has_own_devices() -> bool {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let Some(mount) = mounts.lines().rfind(|line| line.split(' ').nth(4) == Some("/dev")) else {
        return false;
    };
    let is_whole = mount.split(' ').nth(3) == Some("/");
    match runtime() {
        None | Some(Runtime::None) => false,
        Some(Runtime::Apptainer) => !is_whole,
        Some(_) => is_whole && !mount.contains(" devtmpfs "),
    }
}

/// In a user namespace, the entries of the host's other users read as having no id.
fn names_a_mapped_user(node: &Path) -> bool {
    const USER_TAG: [u8; 2] = 2u16.to_le_bytes();
    let mut acl = [0u8; 4096];
    let size = rustix::fs::getxattr(node, "system.posix_acl_access", &mut acl).unwrap_or(0);
    let entries = acl.get(4..size).unwrap_or_default().as_chunks::<8>().0;
    let is_other = |id: &[u8]| id != [0xff; 4] && id != rustix::process::geteuid().as_raw().to_le_bytes();
    in_user_namespace() == Some(true)
        && entries.iter().any(|entry| entry[..2] == USER_TAG && is_other(&entry[4..]))
}
