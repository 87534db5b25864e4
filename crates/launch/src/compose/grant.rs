//! The least that lets a container's root read GPU counters under this host's driver.

use std::fs;
use std::path::Path;

use warplight_host::advice::{Tag, grant_for};

pub enum Grant {
    /// The driver lets every user read them.
    Nothing,
    Node(String),
    Capability(&'static str),
}

impl Grant {
    /// The grant, and why it is that one.
    pub fn for_this_host() -> (Self, String) {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        if read("/proc/driver/nvidia/params").lines().any(|line| line.trim() == "RmProfilingAdminOnly: 0") {
            return (Self::Nothing, "nothing, since this driver lets every user read them".into());
        }
        let version = read("/proc/driver/nvidia/version");
        let release = version.split_whitespace().find_map(|word| word.split_once('.')?.0.parse::<u32>().ok());
        let Some(release) = release else {
            let why = "PERFMON, which assumes driver 565 or later: no driver is visible from here";
            return (Self::Capability("PERFMON"), why.into());
        };
        let minors = read("/proc/driver/nvidia-caps/sys-minors");
        let minor = minors.lines().find_map(|line| line.strip_prefix("profiler-device "));
        let node = minor.map(|minor| format!("/dev/nvidia-caps/nvidia-cap{}", minor.trim()));
        match (grant_for(release, true), node.filter(|node| Path::new(node).exists())) {
            (Tag::NodeDriver, Some(node)) => (Self::Node(node.clone()), format!("read access to {node}")),
            (Tag::OldDriver, _) => (
                Self::Capability("SYS_ADMIN"),
                format!("SYS_ADMIN, which is as good as root: driver {release} accepts no less"),
            ),
            _ => (
                Self::Capability("PERFMON"),
                "PERFMON, which also allows CPU sampling of the whole host".into(),
            ),
        }
    }

    pub fn capability(&self) -> Option<&'static str> {
        if let Self::Capability(name) = self { Some(name) } else { None }
    }
}
